//! The consumer's decisions, without I/O.
//!
//! Nothing here spawns a task, reads a clock, calls the cluster, logs, wakes anyone or copies
//! records. Inputs and the time go in, and [`Actions`] come out.

mod actions;
mod assignment;
mod budget;
mod commit;
mod context;
mod delivery;
mod fetch;
mod group_requests;
mod notices;
mod offers;
mod partition;
mod partitions;
mod poll_timer;
mod position;
mod retries;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

pub(super) use self::actions::{Actions, LeaderHint, Log};
use self::assignment::Assignments;
pub(super) use self::assignment::RevocationAnswer;
use self::budget::Budget;
use self::commit::{CommitReply, Commits};
use self::context::Context;
pub(super) use self::context::Settings;
use self::delivery::Delivery;
pub(super) use self::delivery::{DecompressionJob, Output, ReadKind, WaiterId, Yield};
use self::fetch::Scheduler;
pub(super) use self::fetch::{
    Answer, EndOffset, EndOffsetQuery, Fetch, Fetched, Link, PartitionFetch, Plan, SessionEntry,
    has_raised_sizes,
};
pub(super) use self::group_requests::{CommitRequest, GroupRequest, Offsets, SentCommit};
pub(super) use self::notices::{Notice, RevocationId};
pub(super) use self::partition::{Need, QueueId, StreamCounter};
use self::partitions::PartitionId;
use self::poll_timer::PollTimer;
use self::position::Positions;
pub(super) use self::position::{Lookup, LookupAnswers, LookupKind, Question};
use self::retries::Retries;
use self::timers::Timers;
use super::batch::{Decompressed, KeptAlive, Unreadable};
use super::group::{MemberEvent, Subscription};
use super::offset::{AssignmentEpoch, Offset};
use super::position::Position;
use super::status::PartitionStatus;
use crate::cluster::{Backoff, LogId, Metadata};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// All the state of one consumer. It lies behind the consumer's one mutex.
///
/// # Order of calls
///
/// Each hold of the lock is [`set_time`](Self::set_time), some inputs, and then
/// [`take_actions`](Self::take_actions), whose result is carried out after the unlock. Work that
/// takes time leaves as a value, such as a [`Plan`], a [`Lookup`], a [`DecompressionJob`] or a
/// [`CommitRequest`], and its outcome is a later input. Anything may happen in between.
///
/// # Invariants
///
/// - A partition's records are delivered in order, each once, until a seek or a reset. An outcome
///   from before one, or from an earlier assignment epoch, is ignored.
/// - A partition that is paused, offered or being revoked delivers nothing.
/// - No commit passes a record that is not done, unless the application names the offset.
/// - Commits, releases and the close reach the group in the order in which they were decided.
/// - Whoever waits is woken when there is something for it. The parts do not call on each other for
///   that: each looks at the partitions that have changed, in [`review`](Self::review).
/// - Once it has ended it has no partitions, and every call that can fail gives the same error.
pub(super) struct Core {
    cx: Context,
    assignments: Assignments,
    positions: Positions,
    scheduler: Scheduler,
    delivery: Delivery,
    commits: Commits,
    retries: Retries,
    poll_timer: PollTimer,
    timers: Timers,
    ended: Option<Error>,
}

/// What the driver task is to start, and when it is to come back at the latest.
pub(super) struct DueWork {
    pub(super) fetchers: Vec<i32>,
    pub(super) lookups: Vec<Lookup>,
    pub(super) next_at: Option<Instant>,
}

impl Core {
    pub(super) fn new(
        settings: Settings,
        metadata: Arc<Metadata>,
        backoff: Backoff,
        now: Instant,
    ) -> Self {
        // Responses get four sixths of the buffer, and decompressed records one. The last is for
        // the spare capacity of the reused buffers that responses are read into.
        let sixth = settings.consumer.buffer_bytes / 6;
        let mut cx = Context::new(settings, metadata, now);
        Self {
            assignments: Assignments::default(),
            positions: Positions::default(),
            scheduler: Scheduler::new(&mut cx, Budget::new(4 * sixth)),
            delivery: Delivery::new(Budget::new(sixth), now),
            commits: Commits::default(),
            retries: Retries::new(backoff),
            poll_timer: PollTimer::new(now),
            timers: Timers::new(&cx.settings, now),
            ended: None,
            cx,
        }
    }

    pub(super) fn kept_alive(&self) -> KeptAlive {
        self.cx.kept_alive.clone()
    }

    pub(super) fn set_time(&mut self, now: Instant) {
        self.cx.now = now;
    }

    pub(super) fn take_actions(&mut self) -> Actions {
        self.review();
        let cx = &mut self.cx;
        self.scheduler.wake_those_with_room(&mut cx.actions);
        cx.actions.wake_committer |= cx.group.take_has_new();
        cx.actions.track_topics |= cx.partitions.take_topics_changed();
        std::mem::take(&mut cx.actions)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }

    pub(super) fn check_group(&self) -> Result<()> {
        self.check_open()?;
        let error = || Error::new(ErrorKind::InvalidInput, "the consumer has no group");
        if self.cx.settings.has_group { Ok(()) } else { Err(error().advise("set group.id")) }
    }

    pub(super) fn check_assigned(&self, name: &TopicPartition) -> Result<()> {
        self.check_open()?;
        self.cx.partitions.id_of(name).map(drop)
    }

    /// Stops delivery now, and has the committer commit and leave within `timeout`.
    pub(super) fn close(&mut self, timeout: Duration) {
        if self.ended.is_none() {
            let last_commit = self.commits.commit_before_close(&mut self.cx);
            self.cx.group.push(GroupRequest::Close { last_commit, timeout });
        }
        self.cx.notices.clear();
        self.end(Error::consumer_closed());
    }

    /// Stops everything. Readers get what is left of the notices, and then `error`.
    pub(super) fn end(&mut self, error: Error) {
        if self.ended.is_none() {
            self.ended = Some(error);
            self.assignments.clear(&mut self.cx);
            self.delivery.wake_all(&mut self.cx.actions);
            (self.cx.actions.wake_driver, self.cx.actions.wake_committer) = (true, true);
        }
    }

    /// Shows each part the partitions that have changed, so that it can sort them and wake whoever
    /// has work because of them.
    fn review(&mut self) {
        let cx = &mut self.cx;
        if cx.notices.take_has_new() {
            self.delivery.on_new_notice(cx);
        }
        while let Some(id) = cx.partitions.pop_changed() {
            self.positions.on_partition_changed(cx, id);
            self.delivery.on_partition_changed(cx, id);
            self.scheduler.on_partition_changed(cx, id);
        }
    }
}

/// The application's calls.
impl Core {
    pub(super) fn subscribe(&mut self, subscription: Subscription) -> Result<()> {
        self.check_group()?;
        self.assignments.subscribe(&mut self.cx, subscription)?;
        self.poll_timer.note_read(&mut self.cx);
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self) {
        self.assignments.unsubscribe(&mut self.cx);
    }

    pub(super) fn assign(&mut self, starts: BTreeMap<TopicPartition, Position>) -> Result<()> {
        self.check_open()?;
        self.assignments.assign(&mut self.cx, &self.delivery, starts)
    }

    pub(super) fn unassign(&mut self, names: &[TopicPartition]) -> Result<()> {
        names.first().map_or(Ok(()), |_| self.check_open())?;
        self.assignments.unassign(&mut self.cx, &mut self.commits, names)
    }

    pub(super) fn assignment(&self) -> Vec<TopicPartition> {
        self.cx.partitions.names()
    }

    /// The application has answered an `Assigned` event, so its partitions may deliver.
    pub(super) fn accept_assignment(&mut self, names: &[TopicPartition], epoch: AssignmentEpoch) {
        for name in names {
            if let Some(partition) = self.cx.partitions.change_named(name) {
                partition.assignment.accept(epoch);
            }
        }
    }

    pub(super) fn answer_revocation(&mut self, id: RevocationId, answer: RevocationAnswer) {
        self.assignments.answer(&mut self.cx, id, answer);
    }

    pub(super) fn seek(&mut self, name: TopicPartition, position: Position) -> Result<()> {
        self.check_open()?;
        self.assignments.seek(&mut self.cx, name, position)
    }

    /// Like [`seek`](Self::seek), but commits no longer wait for the records delivered so far.
    pub(super) fn skip_to(&mut self, name: &TopicPartition, position: Position) -> Result<()> {
        self.check_assigned(name)?;
        if let Some(partition) = self.cx.partitions.change_named(name) {
            partition.skip_to(position, self.cx.now);
        }
        Ok(())
    }

    /// Moves the position back to a delivered record, unless its assignment or its log has ended.
    pub(super) fn give_back(&mut self, name: &TopicPartition, from: &Offset) {
        if let Some(partition) = self.cx.partitions.change_named(name)
            && from.origin == Some(partition.origin())
        {
            partition.skip_to(Position::Offset(from.offset()), self.cx.now);
        }
    }

    pub(super) fn seek_all(&mut self, position: Position) -> Result<()> {
        self.check_open()?;
        self.assignments.seek_all(&mut self.cx, position);
        Ok(())
    }

    pub(super) fn skip_corrupt(&mut self, name: &TopicPartition) -> Result<i64> {
        self.check_open()?;
        position::skip_corrupt(&mut self.cx, name)
    }

    /// It acts on those that are assigned, even if it fails for others.
    pub(super) fn set_paused(&mut self, names: &[TopicPartition], is_paused: bool) -> Result<()> {
        self.check_open()?;
        for name in names {
            if let Some(partition) = self.cx.partitions.change_named(name) {
                partition.set_paused(is_paused, self.cx.now);
            }
        }
        names.iter().try_for_each(|name| self.check_assigned(name))
    }

    pub(super) fn poll_position(
        &mut self,
        name: &TopicPartition,
        waker: &Waker,
    ) -> Poll<Result<i64>> {
        self.check_open()?;
        let id = self.cx.partitions.id_of(name)?;
        self.positions.poll_position(&mut self.cx, id, waker)
    }

    pub(super) fn status(&mut self) -> Vec<PartitionStatus> {
        let (mut all, has_group) = (Vec::new(), self.cx.settings.has_group);
        self.cx.partitions.read_all(|partition| all.push(partition.status(has_group)));
        all
    }

    pub(super) fn status_of(&mut self, name: &TopicPartition) -> Option<PartitionStatus> {
        let partition = self.cx.partitions.read_named(name)?;
        Some(partition.status(self.cx.settings.has_group))
    }

    pub(super) fn commit_done(&mut self, reply: CommitReply) -> Result<()> {
        self.check_group()?;
        self.commits.commit_done(&mut self.cx, reply);
        Ok(())
    }

    pub(super) fn commit_offsets(&mut self, offsets: Offsets, reply: CommitReply) -> Result<()> {
        self.check_group()?;
        let has_left = self.poll_timer.is_stalled();
        let may_commit = |cx: &Context, name: &_| self.assignments.may_commit(cx, name, has_left);
        self.commits.commit_offsets(&mut self.cx, offsets, may_commit, reply)
    }

    pub(super) fn done_offsets(&mut self) -> Offsets {
        commit::done_offsets(&mut self.cx)
    }

    pub(super) fn is_of_old_log(&self, name: &TopicPartition, offset: &Offset) -> bool {
        commit::is_of_old_log(&self.cx, name, offset)
    }

    /// The log that the application believes it is reading, for each partition.
    pub(super) fn logs_as_reported(&self) -> BTreeMap<TopicPartition, LogId> {
        self.cx.partitions.iter().map(|(_, it)| (it.name().clone(), it.log.as_reported())).collect()
    }

    pub(super) fn split(&mut self, names: &[TopicPartition]) -> QueueId {
        self.delivery.split(&mut self.cx, names)
    }

    pub(super) fn merge(&mut self, queue: QueueId, names: &[TopicPartition]) {
        self.delivery.merge(&mut self.cx, queue, names);
        self.scheduler.on_queue_gone(queue);
    }
}

/// A reader's calls.
impl Core {
    /// Counts one read, and says whether a reader that can should first let other tasks run.
    pub(super) fn begin_read(&mut self, queue: QueueId, can_yield: bool) -> Option<Yield> {
        self.poll_timer.note_read(&mut self.cx);
        can_yield.then(|| self.delivery.should_yield(queue, self.cx.now)).flatten()
    }

    pub(super) fn next_output(&mut self, queue: QueueId, read: ReadKind) -> Output {
        if queue == QueueId::MAIN
            && let Some(notice) = self.cx.notices.pop()
        {
            return Output::Notice(notice);
        }
        if let Err(error) = self.check_open() {
            return Output::Notice(Notice::Failed(error));
        }
        self.review();
        let output = self.delivery.next(&mut self.cx, &mut self.commits, queue, read);
        match output {
            Output::Empty => self.scheduler.on_queue_empty(queue, &mut self.cx.actions),
            Output::Records(_) | Output::StreamRecords(..) => {
                self.scheduler.on_records_delivered(self.cx.now)
            }
            _ => {}
        }
        output
    }

    pub(super) fn on_decompressed(
        &mut self,
        job: &DecompressionJob,
        outcome: Result<Decompressed, Unreadable>,
    ) {
        self.delivery.on_decompressed(&mut self.cx, job, outcome);
    }

    pub(super) fn wait(&mut self, queue: QueueId, waker: Waker) -> WaiterId {
        // Otherwise the changes that the reader has just made would wake it.
        self.review();
        self.delivery.wait(queue, waker)
    }

    pub(super) fn stop_waiting(&mut self, queue: QueueId, waiter: WaiterId) {
        self.delivery.stop_waiting(&mut self.cx, queue, waiter);
    }
}

/// The driver's and the committer's calls.
impl Core {
    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        self.cx.partitions.topics()
    }

    pub(super) fn on_metadata(&mut self, metadata: Arc<Metadata>) {
        let cx = &mut self.cx;
        cx.metadata = metadata;
        cx.partitions.change_all(|partition| {
            partition.on_metadata(&cx.metadata, cx.now);
            // Refreshes that follow one another move on to other brokers, which may know more.
            cx.actions.refresh_metadata |= partition.wants_newer_metadata(cx.now);
        });
        self.retries.note_leaderless(cx);
    }

    pub(super) fn on_member_event(&mut self, event: MemberEvent) {
        let cx = &mut self.cx;
        match event {
            MemberEvent::Revoking { release, .. } if self.ended.is_some() => {
                cx.group.push(GroupRequest::Release(release));
            }
            _ if self.ended.is_some() => {}
            MemberEvent::Assigned { partitions, epoch } => {
                self.assignments.on_assigned(cx, &self.delivery, partitions, epoch);
            }
            MemberEvent::Revoking { partitions, release, deadline } => {
                self.assignments.on_revoking(cx, partitions, release, deadline);
            }
            MemberEvent::Lost(partitions) => self.assignments.on_lost(cx, partitions),
            MemberEvent::Failed(error) if error.is_fatal() => self.end(error),
            MemberEvent::Failed(error) => cx.notices.push(Notice::Failed(error)),
        }
    }

    /// Does what the timers call for. Returns nothing once the consumer has ended.
    pub(super) fn run_due(&mut self) -> Option<DueWork> {
        self.check_open().ok()?;
        let now = self.cx.now;
        if self.timers.tick.fire(now) {
            self.tick();
        }
        if self.timers.auto_commit.fire(now) {
            self.commits.auto_commit(&mut self.cx);
        }
        let revocation_at = self.assignments.check_revocation(&mut self.cx, &mut self.commits);
        self.review();
        if self.timers.end_offsets.fire(now) {
            self.scheduler.refresh_end_offsets(&mut self.cx);
        }
        let (lookups, retry_at) = self.positions.start_lookups(&self.cx, &self.commits);
        // The driver has just been given all that it could be woken for.
        self.cx.actions.wake_driver = false;
        let next_at = [self.timers.next_due(), revocation_at, retry_at].into_iter().flatten().min();
        Some(DueWork { fetchers: self.scheduler.take_unstarted(), lookups, next_at })
    }

    pub(super) fn on_lookup(&mut self, lookup: Lookup, answers: &Result<LookupAnswers>) {
        self.positions.on_answers(&mut self.cx, &mut self.retries, lookup, answers);
    }

    pub(super) fn take_group_requests(&mut self) -> Vec<GroupRequest> {
        self.cx.group.take()
    }

    /// Returns what a caller who waits for the commit is to be told.
    pub(super) fn on_commit(&mut self, sent: SentCommit, outcome: Result<()>) -> Result<()> {
        self.commits.on_outcome(&mut self.cx, sent, outcome, self.ended.is_some())
    }

    fn tick(&mut self) {
        let cx = &mut self.cx;
        // A stream that is slowly working through one batch is reading too.
        if cx.partitions.update_positions() {
            self.poll_timer.note_read(cx);
        }
        let Settings { api_timeout, max_poll_interval, .. } = cx.settings;
        cx.partitions.change_all(|partition| {
            partition.route.expire_follower(cx.now);
            partition.failures.repeat_stop(api_timeout, cx.now);
            if cx.settings.consumer.auto_commit && !cx.settings.consumer.serves_handlers {
                cx.actions.logs.extend(partition.check_commit_point(max_poll_interval, cx.now));
            }
        });
        cx.actions.refresh_metadata |= self.retries.note_leaderless(cx);
        self.positions.wake_waiters(&mut cx.actions);
        if self.assignments.is_subscribed() {
            self.poll_timer.check(cx, &mut self.commits, self.delivery.waited_at(cx.now));
        }
    }
}

/// A fetcher's calls.
impl Core {
    pub(super) fn plan_fetch(&mut self, broker: i32, link: Link, waker: &Waker) -> Plan {
        if self.ended.is_some() {
            return Plan::Stop;
        }
        self.review();
        self.scheduler.plan(&mut self.cx, broker, link, waker)
    }

    /// Returns whether any partition moved on.
    pub(super) fn on_fetched(&mut self, broker: i32, fetched: Fetched) -> bool {
        self.scheduler.on_fetched(&mut self.cx, &mut self.retries, broker, fetched)
    }

    pub(super) fn on_fetch_failed(&mut self, broker: i32, asked: &[PartitionFetch], error: &Error) {
        self.scheduler.on_fetch_failed(&mut self.cx, &mut self.retries, broker, asked, error);
    }

    pub(super) fn on_end_offsets(&mut self, leader: i32, answers: Vec<EndOffset>) {
        fetch::on_end_offsets(&mut self.cx, leader, answers);
    }

    pub(super) fn on_copied(&mut self, copies: &[(PartitionId, Bytes, Bytes)]) {
        self.scheduler.on_copied(&mut self.cx, copies);
    }
}

//! All that the consumer knows about one assigned partition.

mod assignment;
mod buffer;
mod commit;
mod commit_point;
mod delivery;
mod failures;
mod fetch;
mod log;
mod position;
mod route;

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use self::assignment::AssignmentState;
use self::buffer::Buffer;
pub(super) use self::buffer::Segment;
pub(crate) use self::buffer::StreamCounter;
pub(super) use self::commit::CommitId;
use self::commit::CommitState;
use self::delivery::DeliveryState;
pub(crate) use self::delivery::QueueId;
use self::failures::Failures;
use self::fetch::FetchState;
pub(super) use self::log::LastRead;
use self::log::LogState;
pub(crate) use self::position::Need;
use self::position::{FetchPosition, Transition};
use self::route::Route;
use super::actions::Log;
use super::budget::Charge;
use crate::cluster::{LogId, Metadata};
use crate::config::ConsumerSettings;
use crate::consumer::batch::{Decompressed, Unreadable};
use crate::consumer::offset::{AssignmentEpoch, Offset, OffsetAndEpoch, Origin};
use crate::consumer::position::Position;
use crate::consumer::reset::{Reset, ResetReason};
use crate::consumer::status::PartitionStatus;
use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;

/// One partition during one assignment epoch, in small structs that each keep their own fields.
///
/// A part of the core may change its own struct directly. A change that spans several is a method
/// here, and keeps these true:
///
/// - The commit point, the position and the fetch position come in that order in the log. Between
///   the last two lies exactly what is buffered.
/// - Whatever throws data away or makes the position jump raises `changes`, so that the answers to
///   requests under way no longer count.
/// - All offsets count in the log that `log` names. When that changes, they are all forgotten.
pub(crate) struct Partition {
    name: TopicPartition,
    changes: u64,
    fetch_position: FetchPosition,
    pub(super) assignment: AssignmentState,
    pub(super) log: LogState,
    pub(super) route: Route,
    pub(super) fetch: FetchState,
    pub(super) failures: Failures,
    pub(super) buffer: Buffer,
    pub(super) delivery: DeliveryState,
    pub(super) commit: CommitState,
}

/// What a partition has for a reader besides records.
pub(super) enum PartitionEvent {
    Reset(Reset),
    Failed(Error),
    End(i64),
}

impl Partition {
    /// It has no route or position until [`on_metadata`](Self::on_metadata) and
    /// [`seek`](Self::seek).
    pub(super) fn new(
        name: TopicPartition,
        origin: Origin,
        last_read: Option<LastRead>,
        queue: QueueId,
        settings: &ConsumerSettings,
        now: Instant,
    ) -> Self {
        Self {
            fetch_position: FetchPosition::new(settings.reset_for(name.topic())),
            name,
            changes: 0,
            assignment: AssignmentState::new(origin.assignment),
            log: LogState::new(origin.log, last_read),
            route: Route::default(),
            fetch: FetchState::new(now),
            failures: Failures::default(),
            buffer: Buffer::default(),
            delivery: DeliveryState::new(queue, settings.end_of_partition_events),
            commit: CommitState::default(),
        }
    }

    pub(super) fn name(&self) -> &TopicPartition {
        &self.name
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    pub(super) fn epoch(&self) -> AssignmentEpoch {
        self.assignment.epoch()
    }

    pub(super) fn origin(&self) -> Origin {
        Origin { assignment: self.epoch(), log: self.log.current() }
    }

    /// What the application last knew of the partition, unless reading never began.
    pub(super) fn last_read(&self) -> Option<LastRead> {
        let position = self.buffer.position().map(|at| at.offset);
        let read = || LastRead { log: self.log.current(), position };
        self.log.unreported().or_else(|| self.fetch_position.has_started().then(read))
    }

    pub(super) fn status(&mut self, has_group: bool) -> PartitionStatus {
        let done = self.done().filter(|_| has_group);
        PartitionStatus {
            partition: self.name.clone(),
            start: self.buffer.start(),
            position: self.buffer.position().map(|at| at.offset),
            fetched: self.buffer.end().map(|at| at.offset),
            done: done.map(|at| at.offset),
            committed: self.commit.committed(),
            watermarks: self.fetch.watermarks(),
            broker: self.route.broker(),
            buffered_bytes: self.buffer.bytes(),
            paused: self.assignment.is_paused(),
        }
    }
}

/// What the application and the group do to it.
impl Partition {
    pub(super) fn seek(&mut self, position: Position, now: Instant) {
        self.forget_position();
        self.fetch.note_activity(now);
        if position != Position::Committed {
            self.log.note_reported();
        }
        let transition = self.fetch_position.seek(position);
        self.follow(transition, now);
    }

    pub(super) fn skip_to(&mut self, position: Position, now: Instant) {
        self.seek(position, now);
        self.commit.forget_from(0);
    }

    pub(super) fn set_paused(&mut self, is_paused: bool, now: Instant) {
        if is_paused && !self.assignment.is_paused() {
            self.buffer.update_position();
            self.fetch.note_activity(now);
        }
        self.assignment.set_paused(is_paused);
    }

    pub(super) fn start_revoking(&mut self) {
        self.discard();
        if self.assignment.is_offered() {
            // The application never agreed to this position, so it is not committed.
            self.buffer.forget_position();
        }
        self.assignment.start_revoking();
    }
}

/// Finding and validating the position.
impl Partition {
    pub(super) fn need(&self) -> Need {
        match self.assignment.is_revoking() {
            true => Need::Nothing,
            false => self.fetch_position.need(self.route.leader_epoch()),
        }
    }

    pub(super) fn on_metadata(&mut self, metadata: &Metadata, now: Instant) {
        let log = LogId::of(metadata, self.name.topic());
        match self.log.change_to(log) {
            Some(reason) => self.start_over_in(log, reason, now),
            None => self.log.learn(log),
        }
        let known = metadata.partition(&self.name);
        let leader_epoch = known.and_then(|known| known.leader_epoch);
        if self.route.set_leader(known.and_then(|known| known.leader), leader_epoch) {
            self.fetch.note_activity(now);
            self.failures.end_retries();
        }
    }

    /// Takes the answer to the lookup that [`need`](Self::need) names. Returns the log line for any
    /// reset that comes of it.
    pub(super) fn on_lookup(&mut self, found: Option<Offset>, now: Instant) -> Option<Log> {
        self.failures.end_retries();
        let at = found
            .as_ref()
            .map(|it| OffsetAndEpoch { offset: it.offset(), epoch: it.leader_epoch() });
        let transition = match self.need() {
            Need::CommittedOffset => {
                found.into_iter().for_each(|committed| self.commit.on_found(committed));
                self.fetch_position.on_committed_offset(at, self.log.unreported_change())
            }
            Need::Offset(_) => {
                let transition = self.fetch_position.on_offset(at.map(|at| at.offset));
                if let Transition::To(start, Some(reason)) = &transition
                    && matches!(reason, ResetReason::NoCommit | ResetReason::ClusterChanged)
                    && !self.fetch_position.skips_old_records()
                {
                    self.commit.start_by_default(start.offset);
                }
                transition
            }
            Need::EpochEnd(_) => {
                let divergence = self.fetch_position.divergence(at, self.route.leader_epoch())?;
                if !self.buffer.is_empty() {
                    // The cut may lie in records that nobody has seen. The position is checked next.
                    self.discard();
                    return None;
                }
                self.fetch_position.on_truncation(divergence)
            }
            Need::Records(_) | Need::Nothing => return None,
        };
        self.follow(transition, now)
    }

    /// Whether the leader may be a former one, whose answers must not reset the position yet.
    pub(super) fn suspect_stale_leader(&mut self, patience: Duration, now: Instant) -> bool {
        self.fetch_position.suspect_stale_leader(self.route.leader_epoch(), patience, now)
    }

    pub(super) fn wants_newer_metadata(&self, now: Instant) -> bool {
        self.fetch_position.wants_newer_metadata(self.route.leader_epoch(), now)
    }

    pub(super) fn has_fetched_beyond(&self, offset: i64) -> bool {
        self.fetch_position.is_beyond(offset)
    }

    /// Forgets all that was known of the log that the partition's name used to mean.
    fn start_over_in(&mut self, log: LogId, reason: ResetReason, now: Instant) {
        self.discard();
        self.log =
            LogState::new(log, self.last_read().filter(|_| !self.fetch_position.is_seeking()));
        self.forget_position();
        (self.route, self.commit) = (Route::default(), CommitState::default());
        self.fetch = FetchState::new(now);
        let transition = self.fetch_position.on_new_log(reason);
        self.follow(transition, now);
    }

    fn forget_position(&mut self) {
        self.discard();
        self.buffer.forget_position();
        self.delivery.forget_events();
        self.failures = Failures::default();
    }

    /// Makes delivery follow the fetch position. Only the answer to a lookup can be a reset.
    fn follow(&mut self, transition: Transition, now: Instant) -> Option<Log> {
        let (at, reason) = match transition {
            Transition::To(at, reason) => (at, reason),
            Transition::Pending => return None,
            Transition::Stop(error) => {
                self.stop(error, None, now);
                return None;
            }
        };
        self.changes += 1;
        self.fetch.set_answered(false);
        self.commit.restart_at(at.offset);
        let from = self.buffer.jump_to(at).map(|from| from.offset);
        let from = self.log.unreported().map_or(from, |last| last.position);
        let reset = Reset { partition: self.name.clone(), reason: reason?, from, to: at.offset };
        self.delivery.report_reset(reset.clone());
        Some(Log::Reset { reset, skips_old_records: self.fetch_position.skips_old_records() })
    }

    fn stop(&mut self, error: Error, resume_at: Option<i64>, now: Instant) {
        self.discard();
        // After a change of log, the position that is missing is the one in the old log.
        let last = self.log.unreported().and_then(|last| last.position);
        let last = last.filter(|_| error.kind() == ErrorKind::NoOffset);
        let error = last.into_iter().fold(error, Error::at_offset).in_partition(&self.name);
        self.failures.stop(error, resume_at, now);
    }
}

/// Fetching.
impl Partition {
    /// Takes the data of a fetch that was made at the current fetch position and leader epoch.
    pub(super) fn on_fetched(&mut self, segments: impl Iterator<Item = Segment>, now: Instant) {
        self.failures.end_retries();
        self.fetch.set_answered(true);
        self.fetch_position.note_fetched();
        for segment in segments {
            self.fetch.note_activity(now);
            self.fetch_position.advance(segment.next, self.route.leader_epoch());
            self.buffer.push(segment);
        }
    }

    /// The leader says that the fetch position is outside its log.
    pub(super) fn on_out_of_range(&mut self, now: Instant) {
        if self.buffer.is_empty() {
            self.discard();
            let transition = self.fetch_position.on_out_of_range();
            self.follow(transition, now);
        } else {
            // What is buffered was in the log, and may be the last copy, so it is delivered first.
            self.fetch.set_waits_for_reader(true);
        }
    }

    /// A fetch has met something unreadable. What lies before it is delivered first, and then the
    /// next fetch meets it again.
    pub(super) fn on_unreadable_fetch(&mut self, unreadable: Unreadable, now: Instant) {
        if self.buffer.is_empty() {
            self.stop_at(unreadable, now);
        } else {
            self.fetch.set_waits_for_reader(true);
        }
    }

    /// Drops what is buffered, and fetches it again only when a reader asks.
    pub(super) fn evict(&mut self) {
        self.discard();
        self.fetch.set_waits_for_reader(true);
    }

    /// Lets go of a response by keeping a copy of the partition's part of it.
    pub(super) fn move_to_copy(&mut self, original: &Bytes, copy: &Bytes, charge: Charge) {
        // The open run may point into the response too.
        self.drop_run();
        self.buffer.move_to_copy(original, copy, charge);
    }

    /// Drops all that was fetched and not delivered, and disowns all requests under way.
    fn discard(&mut self) {
        self.drop_run();
        self.changes += 1;
        self.fetch.set_answered(false);
        self.fetch.set_waits_for_reader(false);
        if let Some(position) = self.buffer.position().filter(|_| !self.buffer.is_empty()) {
            self.fetch_position.rewind(position);
        }
        self.buffer.clear();
    }
}

/// Delivery.
impl Partition {
    /// Whether a reader of its queue has something to do here.
    pub(super) fn has_output(&self) -> bool {
        self.assignment.may_deliver()
            && (!self.buffer.is_empty()
                || self.failures.has_unreported()
                || self.delivery.has_reset()
                || self.fetch.waits_for_reader()
                || self.unreported_end().is_some())
    }

    /// A reader has come. Resets and errors go before the records, and the end after them.
    pub(super) fn take_event(&mut self) -> Option<PartitionEvent> {
        if let Some(reset) = self.delivery.take_reset() {
            self.log.note_reported();
            return Some(PartitionEvent::Reset(reset));
        }
        if let Some(error) = self.failures.take_unreported() {
            if self.failures.stop_error().is_some() {
                self.log.note_reported();
            }
            return Some(PartitionEvent::Failed(error));
        }
        if self.buffer.is_empty() {
            self.fetch.set_waits_for_reader(false);
        }
        let end = self.unreported_end()?;
        self.delivery.note_end_event(end);
        Some(PartitionEvent::End(end))
    }

    /// Takes the decompressed front of the buffer. Commits wait for its records from now on.
    pub(super) fn open_run(&mut self, run: Decompressed, charge: Option<Charge>) {
        if let (Some(bits), Some(start)) = (run.batch.done_bits(), run.batch.start()) {
            self.commit.track(bits.clone(), start.offset..run.next.offset, start.epoch);
        }
        self.buffer.open_run(run, charge);
    }

    /// Frees the decompressed records that are not handed over. The next reader makes them again.
    pub(super) fn drop_run(&mut self) {
        if let (true, Some(position)) = (self.buffer.drop_run(), self.buffer.position()) {
            self.commit.forget_from(position.offset);
        }
    }

    pub(super) fn stop_at(&mut self, unreadable: Unreadable, now: Instant) {
        self.fetch_position.stop();
        self.stop(unreadable.error, Some(unreadable.resume_at), now);
    }

    fn unreported_end(&self) -> Option<i64> {
        let offset = self.buffer.position()?.offset;
        (self.delivery.wants_end_event_at(offset)
            && self.fetch.is_answered()
            && self.buffer.is_empty()
            && offset >= self.fetch.watermarks()?.end)
            .then_some(offset)
    }
}

/// Commits.
impl Partition {
    /// The offset up to which all work is done.
    pub(super) fn done(&mut self) -> Option<OffsetAndEpoch> {
        let position = self.accepted_position()?;
        self.commit.done(position)
    }

    /// What to commit so that the group holds what is done, if anything.
    pub(super) fn due_commit(&mut self, now: Instant) -> Option<Offset> {
        let (position, origin) = (self.accepted_position()?, self.origin());
        self.commit.due(position, origin, now)
    }

    pub(super) fn due_auto_commit(&mut self, now: Instant) -> Option<Offset> {
        self.due_commit(now).filter(|due| !self.commit.is_default_start(due.offset()))
    }

    pub(super) fn on_explicit_commit(&mut self, offset: &Offset) {
        self.buffer.update_position();
        self.commit.on_explicit(offset, self.buffer.position().map_or(i64::MAX, |at| at.offset));
    }

    /// Returns a warning once for each record that holds up the commits for longer than `patience`.
    pub(super) fn check_commit_point(&mut self, patience: Duration, now: Instant) -> Option<Log> {
        let (done, position) = (self.done(), self.buffer.position());
        let unfinished =
            done.map(|at| at.offset).filter(|&at| Some(at) != position.map(|it| it.offset));
        let is_dropped = self.commit.check_stuck(unfinished, patience, now)?;
        Some(Log::CommitsHeldUp { partition: self.name.clone(), offset: unfinished?, is_dropped })
    }

    /// The position, unless the application may still choose another to start from.
    fn accepted_position(&mut self) -> Option<OffsetAndEpoch> {
        self.buffer.update_position();
        self.buffer.position().filter(|_| !self.assignment.is_offered())
    }
}

//! One group member of a handler consumer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Summary;
use super::assignment::{AssignedPartition, Hold, Phase};
use super::co_partitioning::CoPartitioning;
use super::engine::Engine;
use super::hooks::{Hooks, MemberHooks};
use super::lanes::Lanes;
use super::member_state::MemberState;
use super::tables::MemberTables;
use crate::consumer::{Assignment, Consumer, Event, Revocation};
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::sync::lock;
use crate::table::Table;
use crate::topic::TopicPartition;

/// The most of the shutdown timeout that is kept for committing and leaving.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// How often a member with `stop_at_end` checks whether it has reached the end.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The time for a revoked partition to be assigned to its next owner: a heartbeat or two.
const REASSIGNMENT_TIME: Duration = Duration::from_secs(10);

/// The task that answers one consumer's rebalances.
///
/// Invariants:
///
/// - It runs no handler or hook, and waits for none. Whatever takes time has a task of its own, so
///   it is always ready for the next event.
/// - A new partition delivers only after the `on_assigned` hook, and once its tables have caught
///   up.
/// - A revocation is released only when its partitions are drained or the grace period is over, and
///   after the `on_revoked` hook. Their assignments end first, so a late result is never committed,
///   and what at-most-once has committed beyond its calls is given back.
/// - Once it is leaving, it pauses newly assigned partitions and starts no lane for them.
pub(super) struct Member {
    engine: Arc<Engine>,
    state: Arc<MemberState>,
    lanes: Lanes,
    hooks: MemberHooks,
    tables: MemberTables,
    co_partitioning: CoPartitioning,
    /// The assignments, revocations and seeks that are under way.
    tasks: JoinSet<()>,
    /// When the assignment can be taken as final, for `stop_at_end`. `None` before the first
    /// assignment, and from a revocation or loss until the next.
    stable_at: Option<Instant>,
    /// Whether partitions were revoked or lost since the last assignment.
    had_revocation: bool,
    is_leaving: bool,
}

impl Member {
    pub(super) fn new(
        engine: Arc<Engine>,
        client: &crate::Client,
        consumer: Consumer,
        number: usize,
        hooks: &Hooks,
        tables: &[Table],
    ) -> Self {
        let state = Arc::new(MemberState::new(consumer));
        engine.control.add_member(state.clone());
        Self {
            lanes: Lanes::new(engine.clone(), state.clone(), number),
            hooks: MemberHooks::new(engine.clone(), hooks.clone()),
            tables: MemberTables::new(engine.clone(), tables),
            co_partitioning: CoPartitioning::new(engine.clone(), client, state.clone(), tables),
            engine,
            state,
            tasks: JoinSet::new(),
            stable_at: None,
            had_revocation: false,
            is_leaving: false,
        }
    }

    pub(super) async fn run(mut self) {
        let (engine, consumer) = (self.engine.clone(), self.state.consumer.clone());
        self.serve_until(engine.control.stopping()).await;

        let timeout = engine.options.shutdown_timeout;
        let (deadline, closing_time) = (Instant::now() + timeout, closing_time(timeout));
        self.is_leaving = true;
        let assignments = self.state.assignments();
        // When the lanes end, their records would arrive in this task's events and be dropped.
        assignments.iter().for_each(|it| it.set_hold(&consumer, Hold::Leaving, true));
        self.serve_until(timeout_at(deadline - closing_time, drain(assignments.clone()))).await;

        let busy = assignments.iter().filter(|it| it.has_records_in_flight()).map(|it| it.name());
        let busy = Vec::from_iter(busy);
        if !busy.is_empty() {
            tracing::warn!(partitions = ?busy, "cancelling handlers that outlasted the shutdown timeout");
        }
        assignments.iter().for_each(|assigned| assigned.give_back(&consumer));
        let mut abandoned = consumer.status();
        abandoned.retain(|status| busy.binary_search(&status.partition()).is_ok());
        engine.count(Summary { abandoned, ..Summary::default() });
        assignments.iter().for_each(|assigned| assigned.advance_to(Phase::Ended));
        let last_hook = self.hooks.revoke_all(deadline - closing_time / 2);
        self.serve_until(last_hook).await;

        self.state.note_leaving();
        let time_left = deadline.saturating_duration_since(Instant::now());
        if let Err(error) = consumer.close_within(time_left).await {
            engine.fail(error);
        }
    }

    /// Handles the consumer's events until `end`, or under `stop_at_end` until nothing is left to
    /// read.
    async fn serve_until(&mut self, end: impl Future) {
        let mut end = pin!(end);
        let mut events = self.state.consumer.events();
        let stops_at_end = self.engine.options.stop_at_end && !self.is_leaving;
        loop {
            tokio::select! {
                biased;
                _ = &mut end => return,
                () = self.state.sought() => self.restart_sought_partitions(),
                Some(event) = events.next() => match event {
                    Ok(event) => self.on_event(event),
                    Err(error) => self.on_error(error),
                },
                Some(()) = self.lanes.next_ended() => {}
                Some(ended) = self.tasks.join_next() => {
                    ended.unwrap_or_else(|end| self.engine.fail(Error::from_join(end)));
                }
                () = self.co_partitioning.check_is_due() => self.co_partitioning.check(),
                () = tokio::time::sleep(END_CHECK_INTERVAL),
                    if stops_at_end && self.stable_at.is_some() =>
                {
                    if self.stable_at <= Some(Instant::now()) && self.is_at_end() {
                        if let Some(error) = self.state.consumer.member_health().topic_error {
                            tracing::warn!(%error, "stopping at the end without one of the topics");
                        }
                        return;
                    }
                }
            }
        }
    }

    fn is_at_end(&self) -> bool {
        let retry_topic = self.engine.options.on_failure.retry_topic.as_deref();
        // Held throughout the check. A failed record stays in flight until its retry is listed
        // here, so the check sees one or the other.
        let last_retries = lock(&self.engine.last_retries);
        self.state.active().iter().all(|assigned| {
            let name = assigned.name();
            let last_retry = last_retries.get(&name.partition()).copied();
            assigned.is_processed_to_end(last_retry.filter(|_| Some(name.topic()) == retry_topic))
        })
    }

    /// How long to wait before taking an assignment as final. A cooperative rebalance first revokes
    /// a partition and only later assigns it, and no member is told that the second step is coming.
    /// If the old and the new owner both stopped in between, nobody would read it.
    fn time_until_stable(&self) -> Duration {
        if !self.state.consumer.is_cooperative() {
            Duration::ZERO
        } else if self.state.active().is_empty() {
            self.engine.consumer_config.grace + REASSIGNMENT_TIME
        } else if self.had_revocation {
            REASSIGNMENT_TIME
        } else {
            Duration::ZERO
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Assigned(assignment) if self.is_leaving => {
                let _gone = self.state.consumer.pause(assignment.partitions());
            }
            Event::Assigned(assignment) => self.on_assigned(assignment),
            Event::Revoked(revocation) => self.on_revoked(revocation),
            Event::Lost(partitions) => self.on_lost(&partitions),
            Event::Committed(report) => {
                report.error().inspect(|&error| self.engine.on_consumer_error(error.clone()));
            }
            Event::Records(_) | Event::EndOfPartition { .. } | Event::Reset(_) => {}
        }
    }

    fn on_error(&mut self, mut error: Error) {
        if error.kind() == ErrorKind::CoPartitioning {
            return self.co_partitioning.check();
        }
        if error.is_fatal() {
            self.state.assignments().iter().for_each(|assigned| assigned.advance_to(Phase::Ended));
            self.hooks.note_loss();
        }
        if error.has_code(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) {
            error = error.advise("set partition.assignment.strategy to what the others use");
        }
        self.engine.on_consumer_error(error);
    }

    fn on_assigned(&mut self, assignment: Assignment) {
        let names = assignment.partitions();
        let added: Vec<_> = names.iter().map(|name| self.add(name, None)).collect();
        self.co_partitioning.check();
        self.lanes.update(names);
        self.stable_at = Some(Instant::now() + self.time_until_stable());
        self.had_revocation = false;

        let hook = self.hooks.assign(&self.state.consumer, added);
        let tables = self.tables.load(names);
        if hook.is_some() || tables.is_some() {
            let waiting = self.state.begin_waiting();
            self.tasks.spawn(async move {
                // The tables are being read meanwhile.
                OptionFuture::from(hook).await;
                OptionFuture::from(tables).await;
                drop((assignment, waiting));
            });
        }
        self.state.note_assignment();
    }

    /// Begins a new assignment of the partition, which must not be able to deliver yet.
    fn add(&mut self, name: &TopicPartition, hold: Option<Hold>) -> AssignedPartition {
        let (assigned, consumer) = (self.lanes.new_assignment(name), &self.state.consumer);
        hold.into_iter().for_each(|hold| assigned.set_hold(consumer, hold, true));
        self.engine.control.apply_pauses(consumer, &assigned, || self.state.add(assigned.clone()));
        assigned.apply_holds(consumer);
        assigned
    }

    fn on_revoked(&mut self, revocation: Revocation) {
        let names = revocation.partitions();
        let assignments = self.take_from_lanes(names, Phase::Draining);
        let (deadline, grace) =
            (Instant::from_std(revocation.deadline()), self.engine.consumer_config.grace);
        let (hook, tables) = (self.hooks.revoke(names, deadline), self.tables.release(names));
        let consumer = self.state.consumer.clone();
        self.tasks.spawn(async move {
            drain_and_end(&consumer, &assignments, deadline.min(Instant::now() + grace)).await;
            hook.await;
            // This commits what is done, and lets the rebalance go on.
            drop((revocation, tables));
        });
    }

    fn on_lost(&mut self, names: &[TopicPartition]) {
        self.take_from_lanes(names, Phase::Ended);
        self.hooks.note_loss();
        let deadline = Instant::now() + self.engine.consumer_config.max_poll_interval;
        let (hook, tables) = (self.hooks.revoke(names, deadline), self.tables.release(names));
        drop(tables);
        self.tasks.spawn(hook);
    }

    /// Moves these partitions to `phase`. They stay listed until they are replaced or drained, so
    /// that a loss or a shutdown during a revocation can still cancel their calls.
    fn take_from_lanes(
        &mut self,
        names: &[TopicPartition],
        phase: Phase,
    ) -> Vec<AssignedPartition> {
        (self.stable_at, self.had_revocation) = (None, true);
        let removed = self.state.assignments_of(names);
        removed.iter().for_each(|assigned| assigned.advance_to(phase));
        self.lanes.update(names);
        removed
    }

    /// Gives each a new assignment, which delivers once the calls of the old one have ended.
    fn restart_sought_partitions(&mut self) {
        let mut sought = self.state.active();
        sought.retain(|assigned| assigned.is_sought());
        for old in &sought {
            // The new one is listed first, so that another seek always finds one that is active.
            let new = self.add(old.name(), Some(Hold::EarlierCalls));
            old.advance_to(Phase::Draining);
            new.apply_holds(&self.state.consumer);
            let (old, consumer) = (old.clone(), self.state.consumer.clone());
            let deadline = Instant::now() + self.engine.consumer_config.grace;
            // A revocation or a shutdown knows only the new one, and must wait for the old too.
            let in_flight = new.in_flight();
            self.tasks.spawn(async move {
                tokio::select! {
                    biased;
                    () = new.reaches(Phase::Ended) => old.advance_to(Phase::Ended),
                    () = drain_and_end(&consumer, std::slice::from_ref(&old), deadline) => {}
                }
                new.set_hold(&consumer, Hold::EarlierCalls, false);
                drop(in_flight);
            });
        }
        self.co_partitioning.check();
        self.lanes.update(&Vec::from_iter(sought.iter().map(|it| it.name().clone())));
    }
}

/// The last part of the shutdown timeout, which running calls may not use.
pub(super) fn closing_time(shutdown_timeout: Duration) -> Duration {
    CLOSING_TIME.min(shutdown_timeout / 5)
}

/// Lets running calls finish, and waits until they have.
pub(super) async fn drain(assignments: Vec<AssignedPartition>) {
    assignments.iter().for_each(|assigned| assigned.advance_to(Phase::Draining));
    for assigned in &assignments {
        assigned.drained().await;
    }
}

/// Lets running calls finish until the deadline, and cancels the rest.
pub(super) async fn drain_and_end(
    consumer: &Consumer,
    assignments: &[AssignedPartition],
    deadline: Instant,
) {
    if timeout_at(deadline, drain(assignments.to_vec())).await.is_err() {
        let busy = assignments.iter().filter(|assigned| assigned.has_records_in_flight());
        let partitions = Vec::from_iter(busy.map(AssignedPartition::name));
        tracing::warn!(?partitions, "cancelling handlers that outlasted the grace period");
    }
    for assigned in assignments {
        assigned.give_back(consumer);
        assigned.advance_to(Phase::Ended);
    }
}

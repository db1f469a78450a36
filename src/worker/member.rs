//! One group member of a handler consumer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::assignment::{AssignedPartition, Phase, PollLock};
use super::engine::{Engine, Mode};
use super::handler::HandlerPool;
use super::reader::{LaneAssignment, LaneReader};
use super::{keyed, lane};
use crate::consumer::{Consumer, Event, Revocation};
use crate::error::{Error, ErrorCode};
use crate::sync::lock;
use crate::topic::TopicPartition;

/// The most of the shutdown timeout that is kept for committing and leaving.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// How often a member with `stop_at_end` checks whether it has reached the end.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The time for a revoked partition to be assigned to its next owner: a heartbeat or two.
const REASSIGNMENT_TIME: Duration = Duration::from_secs(10);

pub(super) type AssignedPartitions = Arc<Mutex<BTreeMap<TopicPartition, AssignedPartition>>>;

/// The task that answers one consumer's rebalances, and starts and ends its lanes.
///
/// Invariants:
///
/// - It never runs a handler. Revocations wait for the lanes in tasks of their own, so it is always
///   ready for the next event.
/// - Every active partition belongs to exactly one lane, and a lane has at most one task running.
/// - A revocation is released only when its partitions are drained or the grace period is over.
///   Their assignments end first, so a late result is never committed.
/// - An assignment stays in `assignments` while records are in flight under it, unless the
///   partition is assigned again.
/// - Once it is leaving, it pauses newly assigned partitions and starts no lane for them.
pub(super) struct Member {
    engine: Arc<Engine>,
    consumer: Consumer,
    assignments: AssignedPartitions,
    lanes: BTreeMap<LaneKey, Lane>,
    /// The lanes, which give their keys when they end, and the revocations that wait for them.
    tasks: JoinSet<Option<LaneKey>>,
    next_worker_id: usize,
    /// Key-ordered lanes share their handler instances, and the read-ahead window.
    shared_pool: Arc<HandlerPool>,
    lane_count: Arc<()>,
    /// When the assignment can be taken as final, for `stop_at_end`. `None` before the first
    /// assignment, and from a revocation or loss until the next.
    stable_at: Option<Instant>,
    /// Whether partitions were revoked or lost since the last assignment.
    had_revocation: bool,
    is_leaving: bool,
}

/// Partitions with the same `LaneKey` share a lane. It is `None` when one lane reads them all.
type LaneKey = Option<TopicPartition>;

#[derive(Default)]
struct Lane {
    /// Dropping it ends the lane's task.
    assignment: Option<watch::Sender<Arc<LaneAssignment>>>,
    /// Held by the lane's task. If a blocking call outlives its assignment, the lane's next task
    /// waits for it here.
    task_lock: Arc<tokio::sync::Mutex<()>>,
    poll_lock: PollLock,
}

impl Member {
    pub(super) fn new(engine: Arc<Engine>, consumer: Consumer, number: usize) -> Self {
        Self {
            engine,
            consumer,
            assignments: AssignedPartitions::default(),
            lanes: BTreeMap::new(),
            tasks: JoinSet::new(),
            next_worker_id: number,
            shared_pool: HandlerPool::numbered_from(0),
            lane_count: Arc::default(),
            stable_at: None,
            had_revocation: false,
            is_leaving: false,
        }
    }

    pub(super) fn stats_source(&self) -> (Consumer, AssignedPartitions) {
        (self.consumer.clone(), self.assignments.clone())
    }

    pub(super) async fn run(mut self) {
        let engine = self.engine.clone();
        self.serve_until(engine.stopping.wait()).await;

        let timeout = engine.options.shutdown_timeout;
        let deadline = Instant::now() + timeout;
        self.is_leaving = true;
        let assignments = lock(&self.assignments).clone();
        // When the lanes end, their records would arrive in this task's events and be dropped.
        let _gone = self.consumer.pause(assignments.keys());
        let draining = drain(assignments.values().cloned().collect());
        self.serve_until(timeout_at(deadline - CLOSING_TIME.min(timeout / 5), draining)).await;

        let mut abandoned = self.consumer.status();
        abandoned.retain(|status| {
            assignments
                .get(status.partition())
                .is_some_and(AssignedPartition::has_records_in_flight)
        });
        engine.count(|summary| summary.abandoned.append(&mut abandoned));
        assignments.values().for_each(|assigned| assigned.advance_to(Phase::Ended));
        let time_left = deadline.saturating_duration_since(Instant::now());
        if let Err(error) = self.consumer.close_within(time_left).await {
            engine.fail(error);
        }
    }

    /// Handles the consumer's events until `end`, or under `stop_at_end` until nothing is left to
    /// read.
    async fn serve_until(&mut self, end: impl Future) {
        let mut end = pin!(end);
        let mut events = self.consumer.events();
        let stops_at_end = self.engine.options.stop_at_end && !self.is_leaving;
        loop {
            tokio::select! {
                biased;
                _ = &mut end => return,
                Some(event) = events.next() => match event {
                    Ok(event) => self.on_event(event),
                    Err(error) => self.on_error(error),
                },
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok(lane) => lane.into_iter().for_each(|key| self.forget_if_unused(&key)),
                    Err(end) => self.engine.fail(Error::from_join(end)),
                },
                () = tokio::time::sleep(END_CHECK_INTERVAL),
                    if stops_at_end && self.stable_at.is_some() =>
                {
                    if self.stable_at <= Some(Instant::now()) && self.is_at_end() {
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
        lock(&self.assignments).iter().filter(|(_, assigned)| assigned.is_active()).all(
            |(name, assigned)| {
                let last_retry = last_retries.get(&name.partition()).copied();
                assigned
                    .is_processed_to_end(last_retry.filter(|_| Some(name.topic()) == retry_topic))
            },
        )
    }

    /// How long to wait before taking an assignment as final. A cooperative rebalance first revokes
    /// a partition and only later assigns it, and no member is told that the second step is coming.
    /// If the old and the new owner both stopped in between, nobody would read it.
    fn time_until_stable(&self) -> Duration {
        if !self.consumer.is_cooperative() {
            Duration::ZERO
        } else if !lock(&self.assignments).values().any(AssignedPartition::is_active) {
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
                let _gone = self.consumer.pause(assignment.partitions());
            }
            Event::Assigned(assignment) => {
                for partition in assignment.partitions() {
                    let lane = self.lanes.entry(self.lane_of(partition)).or_default();
                    let assigned = AssignedPartition::new(lane.poll_lock.clone());
                    lock(&self.assignments).insert(partition.clone(), assigned);
                }
                self.update_lanes(assignment.partitions());
                self.stable_at = Some(Instant::now() + self.time_until_stable());
                self.had_revocation = false;
            }
            Event::Revoked(revocation) => {
                let assignments = self.revoke_or_lose(revocation.partitions(), Phase::Draining);
                let finished =
                    finish_revocation(revocation, assignments, self.engine.consumer_config.grace);
                self.tasks.spawn(finished.map(|()| None));
            }
            Event::Lost(partitions) => drop(self.revoke_or_lose(&partitions, Phase::Ended)),
            Event::Committed(report) => {
                report.error().inspect(|&error| self.engine.on_consumer_error(error.clone()));
            }
            Event::Records(_) | Event::EndOfPartition { .. } | Event::Reset(_) => {}
        }
    }

    fn on_error(&mut self, mut error: Error) {
        if error.is_fatal() {
            lock(&self.assignments).values().for_each(|assigned| assigned.advance_to(Phase::Ended));
        }
        if error.has_code(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) {
            error = error.advise("set partition.assignment.strategy to what the others use");
        }
        self.engine.on_consumer_error(error);
    }

    /// Moves these partitions to `phase` and takes them from their lanes. They stay listed until
    /// they are replaced or drained, so that a loss or a shutdown during a revocation can still
    /// cancel their calls.
    fn revoke_or_lose(
        &mut self,
        partitions: &[TopicPartition],
        phase: Phase,
    ) -> Vec<AssignedPartition> {
        (self.stable_at, self.had_revocation) = (None, true);
        let removed: Vec<AssignedPartition> = {
            let assignments = lock(&self.assignments);
            partitions.iter().filter_map(|partition| assignments.get(partition).cloned()).collect()
        };
        removed.iter().for_each(|assigned| assigned.advance_to(phase));
        self.update_lanes(partitions);
        removed
    }

    fn lane_of(&self, partition: &TopicPartition) -> LaneKey {
        let sets = &self.engine.consumer_config.co_partitioned;
        match self.engine.options.mode {
            Mode::Batched | Mode::Transactional => None,
            Mode::KeyOrdered => Some(partition.clone()),
            Mode::Throttled => {
                let set = sets.iter().find(|set| set.contains(partition.topic()));
                let topic =
                    set.and_then(|set| set.first()).map_or(partition.topic(), String::as_str);
                Some(TopicPartition::new(topic, partition.partition()))
            }
        }
    }

    /// Sends the lanes of these partitions their current assignment, starting or ending lanes as
    /// needed.
    fn update_lanes(&mut self, changed: &[TopicPartition]) {
        let mut by_lane: BTreeMap<LaneKey, BTreeMap<TopicPartition, AssignedPartition>> =
            changed.iter().map(|partition| (self.lane_of(partition), BTreeMap::new())).collect();
        lock(&self.assignments).retain(|partition, assigned| {
            let is_active = assigned.is_active();
            if is_active && let Some(of_lane) = by_lane.get_mut(&self.lane_of(partition)) {
                of_lane.insert(partition.clone(), assigned.clone());
            }
            is_active || assigned.has_records_in_flight()
        });

        for (key, assignments) in by_lane {
            let lane = self.lanes.entry(key.clone()).or_default();
            if assignments.is_empty() {
                lane.assignment = None;
                self.forget_if_unused(&key);
                continue;
            }
            let queue = self.consumer.queue(assignments.keys());
            let lane_assignment =
                Arc::new(LaneAssignment { queue, assignments, poll_lock: lane.poll_lock.clone() });
            match &lane.assignment {
                Some(sender) => drop(sender.send_replace(lane_assignment)),
                None => {
                    let assignment_updates =
                        lane.assignment.insert(watch::Sender::new(lane_assignment)).subscribe();
                    let task_lock = lane.task_lock.clone();
                    self.start_lane(key, assignment_updates, task_lock);
                }
            }
        }
    }

    fn forget_if_unused(&mut self, key: &LaneKey) {
        let is_unused =
            |lane: &Lane| lane.assignment.is_none() && Arc::strong_count(&lane.task_lock) == 1;
        if self.lanes.get(key).is_some_and(is_unused) {
            self.lanes.remove(key);
        }
    }

    fn start_lane(
        &mut self,
        key: LaneKey,
        assignment_updates: watch::Receiver<Arc<LaneAssignment>>,
        task_lock: Arc<tokio::sync::Mutex<()>>,
    ) {
        let (engine, consumer) = (self.engine.clone(), self.consumer.clone());
        let reader = LaneReader::new(engine.clone(), consumer.clone(), assignment_updates);
        let lane_count = self.lane_count.clone();
        let pool = match engine.options.mode {
            Mode::KeyOrdered => self.shared_pool.clone(),
            _ => HandlerPool::numbered_from(self.next_worker_id),
        };
        self.next_worker_id += usize::from(engine.options.mode == Mode::Throttled);
        self.tasks.spawn(async move {
            let _task_lock = task_lock.lock_owned().await;
            match engine.options.mode {
                Mode::KeyOrdered => keyed::run(engine, reader, pool, lane_count).await,
                _ => lane::run(engine, consumer, reader, pool).await,
            }
            Some(key)
        });
    }
}

/// Lets running calls finish, and waits until they have.
pub(super) async fn drain(assignments: Vec<AssignedPartition>) {
    assignments.iter().for_each(|assigned| assigned.advance_to(Phase::Draining));
    join_all(assignments.iter().map(AssignedPartition::drained)).await;
}

/// Drains the partitions within the grace period. Dropping the revocation then commits what is
/// done, and lets the rebalance go on.
pub(super) async fn finish_revocation(
    revocation: Revocation,
    assignments: Vec<AssignedPartition>,
    grace: Duration,
) {
    let deadline = Instant::from_std(revocation.deadline()).min(Instant::now() + grace);
    if timeout_at(deadline, drain(assignments.clone())).await.is_err() {
        let partitions = revocation.partitions();
        tracing::warn!(
            ?partitions,
            "cancelling handlers that outlasted a revocation's grace period"
        );
    }
    assignments.iter().for_each(|assigned| assigned.advance_to(Phase::Ended));
}

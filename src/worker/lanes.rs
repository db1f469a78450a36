//! A member's lanes: which partitions each one reads, and starting and ending its task.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::assignment::{AssignedPartition, PollLock};
use super::engine::{Engine, Mode};
use super::handler::HandlerPool;
use super::member_state::MemberState;
use super::reader::{LaneAssignment, LaneReader};
use super::{keyed, lane};
use crate::error::Error;
use crate::topic::TopicPartition;

/// Every active partition belongs to exactly one lane, and a lane has at most one task running.
pub(super) struct Lanes {
    engine: Arc<Engine>,
    member: Arc<MemberState>,
    lanes: BTreeMap<LaneKey, Lane>,
    /// Each gives its key when it ends.
    tasks: JoinSet<LaneKey>,
    next_worker_id: usize,
    /// Key-ordered lanes share their handler instances, and the read-ahead window.
    shared_pool: Arc<HandlerPool>,
    lane_count: Arc<()>,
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

impl Lanes {
    pub(super) fn new(engine: Arc<Engine>, member: Arc<MemberState>, number: usize) -> Self {
        Self {
            engine,
            member,
            lanes: BTreeMap::new(),
            tasks: JoinSet::new(),
            next_worker_id: number,
            shared_pool: HandlerPool::numbered_from(0),
            lane_count: Arc::default(),
        }
    }

    /// An assignment for the partition's lane, which gets it with the next [`update`](Self::update).
    pub(super) fn new_assignment(&mut self, partition: &TopicPartition) -> AssignedPartition {
        let lane = self.lanes.entry(self.lane_of(partition)).or_default();
        let is_at_most_once = self.engine.consumer_config.at_most_once;
        AssignedPartition::new(partition.clone(), lane.poll_lock.clone(), is_at_most_once)
    }

    /// Sends the lanes of these partitions their current assignment, starting or ending lanes as
    /// needed.
    pub(super) fn update(&mut self, changed: &[TopicPartition]) {
        let mut by_lane: BTreeMap<LaneKey, BTreeMap<TopicPartition, AssignedPartition>> =
            changed.iter().map(|partition| (self.lane_of(partition), BTreeMap::new())).collect();
        self.member.forget_drained();
        for assigned in self.member.active() {
            if let Some(of_lane) = by_lane.get_mut(&self.lane_of(assigned.name())) {
                of_lane.insert(assigned.name().clone(), assigned);
            }
        }

        for (key, assignments) in by_lane {
            let lane = self.lanes.entry(key.clone()).or_default();
            if assignments.is_empty() {
                lane.assignment = None;
                self.forget_if_unused(&key);
                continue;
            }
            let queue = self.member.consumer.queue(assignments.keys());
            let lane_assignment =
                Arc::new(LaneAssignment { queue, assignments, poll_lock: lane.poll_lock.clone() });
            match &lane.assignment {
                // A key-ordered lane remembers which keys it has left unfinished, so it serves one
                // assignment only.
                Some(sender) if self.engine.options.mode != Mode::KeyOrdered => {
                    drop(sender.send_replace(lane_assignment));
                }
                _ => {
                    let assignment_updates =
                        lane.assignment.insert(watch::Sender::new(lane_assignment)).subscribe();
                    let task_lock = lane.task_lock.clone();
                    self.start(key, assignment_updates, task_lock);
                }
            }
        }
    }

    /// Clears up after the next lane that ends. Without lanes it gives `None` at once. Cancel-safe.
    pub(super) async fn next_ended(&mut self) -> Option<()> {
        match self.tasks.join_next().await? {
            Ok(key) => self.forget_if_unused(&key),
            Err(end) => self.engine.fail(Error::from_join(end)),
        }
        Some(())
    }

    fn lane_of(&self, partition: &TopicPartition) -> LaneKey {
        let sets = &self.engine.consumer_config.co_partitioned;
        match self.engine.options.mode {
            Mode::Batched | Mode::Transactional => None,
            Mode::KeyOrdered => Some(partition.clone()),
            Mode::Queued => unreachable!("a queue consumer has no lanes of partitions"),
            Mode::Throttled => {
                let set = sets.iter().find(|set| set.contains(partition.topic()));
                let topic =
                    set.and_then(|set| set.first()).map_or(partition.topic(), String::as_str);
                Some(TopicPartition::new(topic, partition.partition()))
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

    fn start(
        &mut self,
        key: LaneKey,
        assignment_updates: watch::Receiver<Arc<LaneAssignment>>,
        task_lock: Arc<tokio::sync::Mutex<()>>,
    ) {
        let (engine, consumer) = (self.engine.clone(), self.member.consumer.clone());
        let reader = LaneReader::new(engine.clone(), consumer.clone(), assignment_updates);
        let lane_count = self.lane_count.clone();
        let pool = match engine.options.mode {
            Mode::KeyOrdered => self.shared_pool.clone(),
            _ => HandlerPool::numbered_from(self.next_worker_id),
        };
        self.next_worker_id += usize::from(engine.options.mode == Mode::Throttled);
        self.tasks.spawn(async move {
            let _task_lock = task_lock.lock_owned().await;
            // Boxed, so that each of thousands of lanes takes only the memory of its own kind.
            match engine.options.mode {
                Mode::KeyOrdered => Box::pin(keyed::run(engine, reader, pool, lane_count)).await,
                _ => Box::pin(lane::run(engine, consumer, reader, pool)).await,
            }
            key
        });
    }
}

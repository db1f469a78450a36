//! The queues that readers wait at: the main one, and those split off for some partitions.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use crate::consumer::core::actions::Actions;
use crate::consumer::core::partition::QueueId;
use crate::consumer::core::partitions::PartitionId;
use crate::topic::TopicPartition;

/// A reader that always finds data gives its runtime a turn this often, so that fetches and
/// heartbeats on the same thread go on.
const TIME_SLICE: Duration = Duration::from_millis(2);
const MAX_STREAK: u32 = 128;
/// A streak that has run this far past its time slice shows that the application works long on
/// what it reads.
const LONG_STREAK: Duration = Duration::from_millis(5);

/// To whom a reader should give way before it reads on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Yield {
    /// To the tasks that are ready to run.
    ToTasks,
    /// To timers and sockets too. A busy tokio thread checks them only once in 61 turns.
    ToTimersAndSockets,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WaiterId(u64);

/// The order within a queue. Counting up puts a partition at the back, and down at the front.
type Turn = i64;

/// A partition is ready in one queue at most, and making it ready wakes that queue's readers.
pub(super) struct Queues {
    queues: BTreeMap<QueueId, Queue>,
    /// The partitions that have something to hand over, and the same the other way round.
    ready: BTreeMap<(QueueId, Turn), PartitionId>,
    turns: BTreeMap<PartitionId, (QueueId, Turn)>,
    last_turn: Turn,
    /// Kept apart from the partitions, because a split outlives their assignments.
    splits: BTreeMap<TopicPartition, QueueId>,
    last_queue: QueueId,
    last_waiter: u64,
    /// When a reader last stopped waiting, or was woken.
    waited_at: Instant,
}

#[derive(Default)]
struct Queue {
    waiters: Vec<(WaiterId, Waker)>,
    /// When the present run of reads without a wait began, and its length.
    streak: Option<(Instant, u32)>,
}

impl Queues {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            queues: BTreeMap::from([(QueueId::MAIN, Queue::default())]),
            ready: BTreeMap::new(),
            turns: BTreeMap::new(),
            last_turn: 0,
            splits: BTreeMap::new(),
            last_queue: QueueId::MAIN,
            last_waiter: 0,
            waited_at: now,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queues.len()
    }

    pub(super) fn queue_of(&self, partition: &TopicPartition) -> QueueId {
        self.splits.get(partition).copied().unwrap_or(QueueId::MAIN)
    }

    pub(super) fn split(&mut self, partitions: &[TopicPartition]) -> QueueId {
        self.last_queue = self.last_queue.next();
        let queue = self.last_queue;
        self.queues.insert(queue, Queue::default());
        self.splits.extend(partitions.iter().map(|partition| (partition.clone(), queue)));
        queue
    }

    /// No reader waits there, since each keeps its queue alive.
    pub(super) fn merge(&mut self, queue: QueueId, partitions: &[TopicPartition]) {
        self.queues.remove(&queue);
        for partition in partitions {
            if self.queue_of(partition) == queue {
                self.splits.remove(partition);
            }
        }
    }

    /// The partition whose turn it is.
    pub(super) fn first_ready(&self, queue: QueueId) -> Option<PartitionId> {
        let ((found_in, _), id) = self.ready.range((queue, Turn::MIN)..).next()?;
        (*found_in == queue).then_some(*id)
    }

    /// A partition that is ready there already keeps its turn.
    pub(super) fn push_back(&mut self, queue: QueueId, id: PartitionId) {
        if self.turns.get(&id).is_none_or(|(listed_in, _)| *listed_in != queue) {
            self.insert(queue, id, 1);
        }
    }

    pub(super) fn push_front(&mut self, queue: QueueId, id: PartitionId) {
        self.insert(queue, id, -1);
    }

    pub(super) fn remove(&mut self, id: PartitionId) {
        if let Some(turn) = self.turns.remove(&id) {
            self.ready.remove(&turn);
        }
    }

    /// Counts one read, and says whether the reader should let other tasks run first.
    pub(super) fn should_yield(&mut self, queue: QueueId, now: Instant) -> Option<Yield> {
        let Queue { streak, .. } = self.queues.get_mut(&queue)?;
        let (since, length) = streak.get_or_insert((now, 0));
        *length += 1;
        let to_whom = match now.saturating_duration_since(*since) {
            time if time >= LONG_STREAK => Yield::ToTimersAndSockets,
            time if time >= TIME_SLICE || *length > MAX_STREAK => Yield::ToTasks,
            _ => return None,
        };
        *streak = None;
        self.first_ready(queue).map(|_| to_whom)
    }

    pub(super) fn wait(&mut self, queue: QueueId, waker: Waker) -> WaiterId {
        self.last_waiter += 1;
        let queue = self.queues.entry(queue).or_default();
        queue.streak = None;
        queue.waiters.push((WaiterId(self.last_waiter), waker));
        WaiterId(self.last_waiter)
    }

    pub(super) fn stop_waiting(
        &mut self,
        queue: QueueId,
        id: WaiterId,
        now: Instant,
    ) -> Option<Waker> {
        let waiters = &mut self.queues.get_mut(&queue)?.waiters;
        let index = waiters.iter().position(|(waiter, _)| *waiter == id)?;
        self.waited_at = now;
        Some(waiters.remove(index).1)
    }

    /// When a reader was last waiting. One that has been woken and has not come back is not.
    pub(super) fn waited_at(&self, now: Instant) -> Instant {
        if self.queues.values().any(|it| !it.waiters.is_empty()) { now } else { self.waited_at }
    }

    pub(super) fn wake(&mut self, queue: QueueId, actions: &mut Actions, now: Instant) {
        if let Some(queue) = self.queues.get_mut(&queue).filter(|it| !it.waiters.is_empty()) {
            actions.wake.extend(queue.waiters.drain(..).map(|(_, waker)| waker));
            self.waited_at = now;
        }
    }

    pub(super) fn wake_all(&mut self, actions: &mut Actions) {
        for queue in self.queues.values_mut() {
            actions.wake.extend(queue.waiters.drain(..).map(|(_, waker)| waker));
        }
    }

    fn insert(&mut self, queue: QueueId, id: PartitionId, direction: Turn) {
        self.last_turn += 1;
        let turn = (queue, direction * self.last_turn);
        if let Some(old) = self.turns.insert(id, turn) {
            self.ready.remove(&old);
        }
        self.ready.insert(turn, id);
    }
}

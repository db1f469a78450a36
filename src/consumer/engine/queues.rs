//! The queues that readers wait at: the main one, and those split off for some partitions.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::Partition;
use crate::topic::TopicPartition;

/// A reader that always finds data gives its runtime a turn this often, so that fetches and
/// heartbeats on the same thread go on.
const TIME_SLICE: Duration = Duration::from_millis(2);
const MAX_STREAK: u32 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u64);

impl QueueId {
    pub(crate) const MAIN: Self = Self(0);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct WaiterId(u64);

#[derive(Default)]
pub(super) struct Line {
    /// Partitions with something to hand over, in the order of their turns.
    pub(super) ready: VecDeque<TopicPartition>,
    waiters: Vec<(WaiterId, Waker)>,
    /// When the present run of reads without a wait began, and its length.
    streak: Option<(Instant, u32)>,
}

impl Line {
    pub(super) fn should_yield(&mut self, now: Instant) -> bool {
        let (since, length) = self.streak.get_or_insert((now, 0));
        *length += 1;
        let due = *length > MAX_STREAK || now.saturating_duration_since(*since) >= TIME_SLICE;
        if due {
            self.streak = None;
        }
        due && !self.ready.is_empty()
    }
}

pub(crate) struct Queues {
    lines: BTreeMap<QueueId, Line>,
    /// Kept apart from the partitions, because a split outlives their assignments.
    splits: BTreeMap<TopicPartition, QueueId>,
    last_id: u64,
    /// Callers that wait for a position to be looked up.
    position_waiters: Vec<Waker>,
    woken: Vec<Waker>,
    /// When a reader last came, or last stopped waiting.
    pub(super) progress_at: Instant,
}

impl Queues {
    pub(super) fn new() -> Self {
        Self {
            lines: BTreeMap::from([(QueueId::MAIN, Line::default())]),
            splits: BTreeMap::new(),
            last_id: 0,
            position_waiters: Vec::new(),
            woken: Vec::new(),
            progress_at: Instant::now(),
        }
    }

    pub(super) fn line(&mut self, queue: QueueId) -> &mut Line {
        self.lines.entry(queue).or_default()
    }

    pub(super) fn queue_of(&self, partition: &TopicPartition) -> QueueId {
        self.splits.get(partition).copied().unwrap_or(QueueId::MAIN)
    }

    pub(super) fn split(&mut self, partitions: &[TopicPartition]) -> QueueId {
        self.last_id += 1;
        let queue = QueueId(self.last_id);
        self.splits.extend(partitions.iter().map(|partition| (partition.clone(), queue)));
        queue
    }

    pub(super) fn merge(&mut self, queue: QueueId, partitions: &[TopicPartition]) {
        self.lines.remove(&queue);
        for partition in partitions {
            if self.queue_of(partition) == queue {
                self.splits.remove(partition);
            }
        }
    }

    /// Whether the queue's readers have nothing to do.
    pub(crate) fn is_dry(&self, queue: QueueId) -> bool {
        self.lines.get(&queue).is_none_or(|line| line.ready.is_empty())
    }

    pub(super) fn list(&mut self, partition: &mut Partition) {
        if !std::mem::replace(&mut partition.listed, true) {
            self.line(partition.queue).ready.push_back(partition.name.clone());
        }
        self.wake(partition.queue);
    }

    pub(super) fn unlist(&mut self, partition: &mut Partition) {
        if std::mem::take(&mut partition.listed)
            && let Some(line) = self.lines.get_mut(&partition.queue)
            && let Some(index) = line.ready.iter().position(|name| *name == partition.name)
        {
            line.ready.remove(index);
        }
    }

    pub(super) fn wait(&mut self, queue: QueueId, waker: &Waker) -> WaiterId {
        self.last_id += 1;
        let id = WaiterId(self.last_id);
        let line = self.line(queue);
        line.streak = None;
        line.waiters.push((id, waker.clone()));
        id
    }

    pub(super) fn stop_waiting(&mut self, queue: QueueId, id: WaiterId) -> Option<Waker> {
        let waiters = &mut self.lines.get_mut(&queue)?.waiters;
        let index = waiters.iter().position(|(waiter, _)| *waiter == id)?;
        self.progress_at = Instant::now();
        Some(waiters.remove(index).1)
    }

    /// A reader that has been woken and has not come back does not count.
    pub(super) fn has_waiters(&self) -> bool {
        self.lines.values().any(|line| !line.waiters.is_empty())
    }

    pub(super) fn wake(&mut self, queue: QueueId) {
        if let Some(line) = self.lines.get_mut(&queue).filter(|line| !line.waiters.is_empty()) {
            self.woken.extend(line.waiters.drain(..).map(|(_, waker)| waker));
            self.progress_at = Instant::now();
        }
    }

    pub(super) fn wake_all(&mut self) {
        for line in self.lines.values_mut() {
            self.woken.extend(line.waiters.drain(..).map(|(_, waker)| waker));
        }
        self.wake_position_waiters();
    }

    pub(super) fn wait_for_position(&mut self, waker: &Waker) {
        if !self.position_waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            self.position_waiters.push(waker.clone());
        }
    }

    pub(super) fn wake_position_waiters(&mut self) {
        self.woken.append(&mut self.position_waiters);
    }

    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }
}

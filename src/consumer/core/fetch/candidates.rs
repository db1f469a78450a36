//! One broker's partitions, sorted by what a fetch should do about them.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::consumer::core::partition::QueueId;
use crate::consumer::core::partitions::PartitionId;

/// Where a partition stands with the scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// Not known to have records waiting at the broker. It is in every fetch, so that new ones
    /// arrive at once.
    CaughtUp,
    /// It has records waiting there, and room for them. It is fetched when its turn comes.
    Behind {
        /// The number of the response that last had records for it.
        turn: u64,
        /// Its queue, if that has none of its records to hand over.
        empty_in: Option<QueueId>,
    },
    /// A request has failed, and the next may go at this time.
    BackingOff(Instant),
    /// It is paused, full, or waiting for a lookup, and was last active at this time.
    Held(Instant),
    /// It is held for being full while it has a backlog, so it wants a fetch once it is read.
    Full(Instant),
    /// Its data was evicted, or it has met something that must wait until a reader has caught up.
    /// It wants a fetch as soon as one asks.
    WaitsForReader,
    /// It is stopped, or being revoked.
    Stopped,
}

/// Each partition is in the set that its status names. A queue is in `starving` only while it has
/// a partition in `empty`.
#[derive(Default)]
pub(super) struct Candidates {
    len: usize,
    caught_up: BTreeSet<PartitionId>,
    behind: BTreeSet<(u64, PartitionId)>,
    /// Those of `behind` that have nothing buffered, by queue.
    empty: BTreeSet<(QueueId, u64, PartitionId)>,
    backing_off: BTreeSet<(Instant, PartitionId)>,
    held: BTreeSet<(Instant, PartitionId)>,
    waiting_for_readers: usize,
    /// The queues where a reader has found nothing, and this broker has sent nothing since, each
    /// with its number in the order of their asking. Then the same the other way round.
    starving: BTreeMap<QueueId, u64>,
    starving_in_order: BTreeMap<u64, QueueId>,
    last_starving: u64,
}

impl Candidates {
    pub(super) fn insert(&mut self, id: PartitionId, status: Status) {
        self.len += 1;
        match status {
            Status::CaughtUp => _ = self.caught_up.insert(id),
            Status::Behind { turn, empty_in } => {
                self.behind.insert((turn, id));
                self.empty.extend(empty_in.map(|queue| (queue, turn, id)));
            }
            Status::BackingOff(until) => _ = self.backing_off.insert((until, id)),
            Status::Held(active_at) => _ = self.held.insert((active_at, id)),
            Status::Full(active_at) => {
                self.held.insert((active_at, id));
                self.waiting_for_readers += 1;
            }
            Status::WaitsForReader => self.waiting_for_readers += 1,
            Status::Stopped => {}
        }
    }

    pub(super) fn remove(&mut self, id: PartitionId, status: Status) {
        self.len -= 1;
        match status {
            Status::CaughtUp => _ = self.caught_up.remove(&id),
            Status::Behind { turn, empty_in } => {
                self.behind.remove(&(turn, id));
                if let Some(queue) = empty_in {
                    self.empty.remove(&(queue, turn, id));
                    if self.empty_in(queue).next().is_none() {
                        self.note_fed(queue);
                    }
                }
            }
            Status::BackingOff(until) => _ = self.backing_off.remove(&(until, id)),
            Status::Held(active_at) => _ = self.held.remove(&(active_at, id)),
            Status::Full(active_at) => {
                self.held.remove(&(active_at, id));
                self.waiting_for_readers -= 1;
            }
            Status::WaitsForReader => self.waiting_for_readers -= 1,
            Status::Stopped => {}
        }
    }

    /// A reader has found the queue empty. Says whether that gives this broker something new to do.
    pub(super) fn note_starving(&mut self, queue: QueueId) -> bool {
        let is_new = !self.starving.contains_key(&queue) && self.empty_in(queue).next().is_some();
        if is_new {
            self.last_starving += 1;
            self.starving.insert(queue, self.last_starving);
            self.starving_in_order.insert(self.last_starving, queue);
        }
        is_new
    }

    /// The queue has records from this broker. Those of another broker do not end its claim here,
    /// or a quick broker would shut out a slow one.
    pub(super) fn note_fed(&mut self, queue: QueueId) {
        if let Some(number) = self.starving.remove(&queue) {
            self.starving_in_order.remove(&number);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn caught_up(&self) -> &BTreeSet<PartitionId> {
        &self.caught_up
    }

    /// In turn: first those whose last records came longest ago.
    pub(super) fn behind(&self) -> impl ExactSizeIterator<Item = PartitionId> {
        self.behind.iter().map(|&(_, id)| id)
    }

    pub(super) fn starving_queues(&self) -> usize {
        self.starving.len()
    }

    /// The partitions with a backlog that a reader waits for, in the order in which they asked.
    pub(super) fn awaited(&self) -> impl Iterator<Item = PartitionId> {
        self.starving_in_order.values().flat_map(|&queue| self.empty_in(queue))
    }

    /// The partition whose backoff ends first, and when.
    pub(super) fn next_retry(&self) -> Option<(Instant, PartitionId)> {
        self.backing_off.first().copied()
    }

    /// When one of the held partitions was last active.
    pub(super) fn held_active_at(&self) -> Option<Instant> {
        self.held.last().map(|&(active_at, _)| active_at)
    }

    pub(super) fn waits_for_readers(&self) -> bool {
        self.waiting_for_readers > 0
    }

    fn empty_in(&self, queue: QueueId) -> impl Iterator<Item = PartitionId> {
        let all = (queue, 0, PartitionId::MIN)..=(queue, u64::MAX, PartitionId::MAX);
        self.empty.range(all).map(|&(_, _, id)| id)
    }
}

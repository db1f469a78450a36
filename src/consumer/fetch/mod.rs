//! Fetching: one source for each broker, all drawing on one byte budget.

mod plan;
mod relief;
mod response;
mod scan;
mod session;
mod source;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

pub(super) use source::Source;

use super::engine::{Budget, Lease, Partition, QueueId};
use crate::config::ConsumerSettings;

/// The sources, and the rules by which they share the budget.
pub(super) struct Sources {
    budget: Budget,
    max_fetch: usize,
    max_partition_fetch: usize,
    /// A fetch size at which all partitions can be full, with a quarter of the budget still free.
    share: usize,
    running: BTreeMap<i32, Arc<Notify>>,
    unstarted: Vec<(i32, Arc<Notify>)>,
    /// The sources that wait for budget, first come first served, and since when.
    starved: VecDeque<(i32, Instant)>,
    responses: u64,
    /// The largest batch in the data that came last, as a guess for partitions that have had none.
    usual_batch: usize,
    driver: Arc<Notify>,
}

impl Sources {
    pub(super) fn new(budget: Budget, settings: &ConsumerSettings, driver: Arc<Notify>) -> Self {
        Self {
            share: budget.limit(),
            budget,
            max_fetch: settings.fetch_max_bytes,
            max_partition_fetch: settings.partition_fetch_bytes,
            running: BTreeMap::new(),
            unstarted: Vec::new(),
            starved: VecDeque::new(),
            responses: 0,
            usual_batch: 0,
            driver,
        }
    }

    pub(super) fn share_among(&mut self, partitions: usize) {
        // A partition is fetched for while it holds less than one fetch, so it can hold two.
        self.share = self.budget.limit() / 8 * 3 / partitions.max(1);
    }

    /// Calls the partition's source, if the partition has room.
    pub(super) fn offer(&mut self, partition: &Partition) {
        let Some(broker) = partition.route.broker().filter(|_| self.has_room(partition)) else {
            return;
        };
        let source = self.running.entry(broker).or_insert_with(|| {
            let called = Arc::new(Notify::new());
            self.unstarted.push((broker, called.clone()));
            self.driver.notify_one();
            called
        });
        // One that waits for budget would only find that it must wait on.
        if !self.starved.iter().any(|(starved, _)| *starved == broker) {
            source.notify_one();
        }
    }

    pub(super) fn take_unstarted(&mut self) -> Vec<(i32, Arc<Notify>)> {
        std::mem::take(&mut self.unstarted)
    }

    /// Calls the source whose turn it is, once there is enough for it.
    pub(super) fn pass_on_budget(&self) {
        if let Some((broker, _)) = self.starved.front()
            && self.budget.free() >= self.smallest_fetch()
            && let Some(source) = self.running.get(broker)
        {
            source.notify_one();
        }
    }

    fn has_room(&self, partition: &Partition) -> bool {
        !partition.paused
            && !partition.waits_for_reader
            && partition.buffer.bytes() < self.fetch_size(partition)
    }

    fn fetch_size(&self, partition: &Partition) -> usize {
        // Small fetches waste the cut-off batch at their end. The main queue takes its partitions
        // in turn, so they may borrow from one another's shares.
        let efficient =
            if partition.queue == QueueId::MAIN { self.budget.limit() / 128 } else { 1 };
        // A batch over the limit comes only as the first of a response, one to a round trip.
        let batch = if partition.served == 0 { self.usual_batch } else { partition.largest_batch };
        self.share.max(efficient).max(batch + batch / 8).min(self.max_partition_fetch)
    }

    fn smallest_fetch(&self) -> usize {
        (self.budget.limit() / 8 / self.running.len().max(1)).max(1)
    }

    /// Sets aside room for a response of up to `wanted` bytes, or joins the line for it.
    fn reserve(&mut self, broker: i32, wanted: usize, now: Instant) -> Option<Lease> {
        let free = self.budget.free();
        let is_first = self.starved.front().is_none_or(|(first, _)| *first == broker);
        if !is_first || free < self.smallest_fetch() {
            if !self.starved.iter().any(|(starved, _)| *starved == broker) {
                self.starved.push_back((broker, now));
            }
            return None;
        }
        self.starved.pop_front();
        // A broker with nothing to send holds its part for a whole long poll.
        let sources = self.running.len().max(1);
        let part = (free / sources).min(self.budget.limit() / (2 * sources).max(4));
        Some(self.budget.charge(part.max(self.smallest_fetch()).min(wanted).min(self.max_fetch)))
    }

    fn leave_line(&mut self, broker: i32) {
        self.starved.retain(|(starved, _)| *starved != broker);
    }
}

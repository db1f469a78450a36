//! What a handler consumer reports, while it runs and when it ends.

use crate::consumer::PartitionStatus;
use crate::metrics::{Distribution, Metrics};
use crate::topic::TopicPartition;

/// What became of the records of one run.
#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub(super) handled: u64,
    pub(super) retried: u64,
    pub(super) skipped: u64,
    pub(super) dead_lettered: u64,
    pub(super) abandoned: Vec<PartitionStatus>,
}

impl Summary {
    /// Records that the handler finished.
    pub fn handled(&self) -> u64 {
        self.handled
    }

    /// Failures of records that led to a retry, in place or through the retry topic.
    pub fn retried(&self) -> u64 {
        self.retried
    }

    /// Failed records that were skipped.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Failed records that went to the dead-letter topic.
    pub fn dead_lettered(&self) -> u64 {
        self.dead_lettered
    }

    /// The partitions whose calls were cancelled because the shutdown timeout ran out. Each will be
    /// read again from its [`done`](PartitionStatus::done) offset.
    pub fn abandoned(&self) -> &[PartitionStatus] {
        &self.abandoned
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.handled += other.handled;
        self.retried += other.retried;
        self.skipped += other.skipped;
        self.dead_lettered += other.dead_lettered;
    }
}

/// What the engine counts as it goes.
#[derive(Debug, Clone, Default)]
pub(super) struct RunMetrics {
    pub(super) summary: Summary,
    pub(super) records_per_call: Distribution,
    pub(super) handler_micros: Distribution,
}

/// A snapshot of the metrics, for [`on_stats`](super::Builder::on_stats). Counts start with the
/// run.
#[derive(Debug, Clone)]
pub struct Stats {
    pub(super) metrics: RunMetrics,
    pub(super) workers: usize,
    pub(super) partitions: Vec<PartitionStatus>,
    pub(super) paused: Vec<TopicPartition>,
    pub(super) client: Metrics,
}

impl Stats {
    /// What has become of the records so far.
    pub fn summary(&self) -> &Summary {
        &self.metrics.summary
    }

    /// How many records each call was given.
    pub fn records_per_call(&self) -> &Distribution {
        &self.metrics.records_per_call
    }

    /// How long each call took, in microseconds.
    pub fn handler_micros(&self) -> &Distribution {
        &self.metrics.handler_micros
    }

    /// The group members that are running.
    pub fn workers_alive(&self) -> usize {
        self.workers
    }

    /// The offsets between the first unfinished record and the end, over all assigned partitions.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().filter_map(PartitionStatus::done_lag).fold(0, u64::saturating_add)
    }

    /// Every assigned partition.
    pub fn partitions(&self) -> &[PartitionStatus] {
        &self.partitions
    }

    /// The partitions that are waiting for the handler, or for a retry to become due.
    pub fn paused(&self) -> &[TopicPartition] {
        &self.paused
    }

    /// The client's own metrics.
    pub fn client(&self) -> &Metrics {
        &self.client
    }
}

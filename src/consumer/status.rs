//! What a consumer knows about its partitions.

use crate::topic::TopicPartition;

/// The start and end offsets of a partition's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Watermarks {
    pub(super) low: i64,
    pub(super) high: i64,
    pub(super) end: i64,
}

impl Watermarks {
    /// The offset at which the log starts.
    pub fn low(&self) -> i64 {
        self.low
    }

    /// The high watermark: the offset after the last replicated record.
    pub fn high(&self) -> i64 {
        self.high
    }

    /// How far this consumer can read. Under `read_committed` that is the start of the oldest open
    /// transaction, and otherwise the high watermark.
    pub fn end(&self) -> i64 {
        self.end
    }
}

/// A snapshot of one assigned partition, from [`Consumer::status`](crate::consumer::Consumer::status).
#[derive(Debug, Clone)]
pub struct PartitionStatus {
    pub(super) partition: TopicPartition,
    pub(super) start: Option<i64>,
    pub(super) position: Option<i64>,
    pub(super) fetched: Option<i64>,
    pub(super) done: Option<i64>,
    pub(super) committed: Option<i64>,
    pub(super) watermarks: Option<Watermarks>,
    pub(super) broker: Option<i32>,
    pub(super) buffered_bytes: usize,
    pub(super) paused: bool,
}

impl PartitionStatus {
    /// In a share group, only the broker keeps offsets.
    pub(crate) fn without_offsets(partition: TopicPartition, paused: bool) -> Self {
        Self {
            partition,
            start: None,
            position: None,
            fetched: None,
            done: None,
            committed: None,
            watermarks: None,
            broker: None,
            buffered_bytes: 0,
            paused,
        }
    }

    /// The partition described.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Where delivery began after the last assignment, seek or reset, or `None` while that is being
    /// looked up.
    pub fn start(&self) -> Option<i64> {
        self.start
    }

    /// The offset that delivery has reached, or `None` while it is being looked up.
    pub fn position(&self) -> Option<i64> {
        self.position
    }

    /// The offset that fetching has reached. What lies between the position and this is buffered.
    pub fn fetched(&self) -> Option<i64> {
        self.fetched
    }

    /// The offset that a commit would store now. It is `None` without a group.
    pub fn done(&self) -> Option<i64> {
        self.done
    }

    /// The offset that this consumer last committed, or found committed.
    pub fn committed(&self) -> Option<i64> {
        self.committed
    }

    /// The ends of the log as of the last fetch. While the partition is paused or its buffer is
    /// full, the leader is asked for [`Watermarks::end`] every 5 seconds.
    pub fn watermarks(&self) -> Option<Watermarks> {
        self.watermarks
    }

    /// How many offsets lie between the position and [`Watermarks::end`]. Records that were handed
    /// over do not count, even if they are not done.
    pub fn lag(&self) -> Option<u64> {
        self.lag_behind(self.position?)
    }

    /// Like [`lag`](Self::lag), from the first record that is not done.
    pub(crate) fn done_lag(&self) -> Option<u64> {
        self.lag_behind(self.done.or(self.position)?)
    }

    fn lag_behind(&self, offset: i64) -> Option<u64> {
        Some(u64::try_from(self.watermarks?.end.saturating_sub(offset)).unwrap_or(0))
    }

    /// The broker that the partition is fetched from.
    pub fn broker(&self) -> Option<i32> {
        self.broker
    }

    /// The fetched data that waits to be read, as the broker sent it.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// Whether the application has paused the partition.
    pub fn is_paused(&self) -> bool {
        self.paused
    }
}

//! What the core wants done once the lock is released.

use std::task::Waker;

use crate::cluster::Broker;
use crate::consumer::reset::Reset;
use crate::error::Error;
use crate::topic::TopicPartition;

/// None of these depends on the order in which two threads carry theirs out. What must reach the
/// group in order goes through [`GroupRequests`](super::group_requests::GroupRequests).
#[derive(Default)]
#[must_use]
pub(crate) struct Actions {
    /// Of readers and fetchers.
    pub(crate) wake: Vec<Waker>,
    /// A reader's waker is the application's code even when it is only dropped.
    pub(crate) drop: Vec<Waker>,
    pub(crate) wake_driver: bool,
    pub(crate) wake_committer: bool,
    pub(crate) refresh_metadata: bool,
    /// The set of assigned topics has changed.
    pub(crate) track_topics: bool,
    pub(crate) leader_hints: Vec<LeaderHint>,
    pub(crate) logs: Vec<Log>,
}

/// A new leader that a fetch response has named (KIP-951).
pub(crate) struct LeaderHint {
    pub(crate) partition: TopicPartition,
    pub(crate) leader: i32,
    pub(crate) epoch: i32,
    pub(crate) broker: Option<Broker>,
}

/// A line for the log. The tracing subscriber is the application's code, so the core does not call
/// it.
pub(crate) enum Log {
    Reset { reset: Reset, skips_old_records: bool },
    Retrying(TopicPartition, Error),
    CannotRead(TopicPartition, Error),
    SkippedBatch { partition: TopicPartition, resumed_at: i64 },
    Evicted(TopicPartition),
    EvictingOften { bytes: usize },
    FetchesCapped { setting: &'static str, wanted: usize, limit: &'static str, needed: usize },
    CommitsHeldUp { partition: TopicPartition, offset: i64, is_dropped: bool },
    AutoCommitFailed(Error),
    RenewalFailed(Error),
    Stalled(Error),
}

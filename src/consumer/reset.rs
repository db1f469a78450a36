//! Positions that the consumer chose by itself.

use crate::topic::TopicPartition;

/// A position that neither a commit nor the application chose.
#[derive(Debug, Clone)]
pub struct Reset {
    pub(super) partition: TopicPartition,
    pub(super) reason: ResetReason,
    pub(super) from: Option<i64>,
    pub(super) to: i64,
}

impl Reset {
    /// The partition that moved.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Why it moved.
    pub fn reason(&self) -> ResetReason {
        self.reason
    }

    /// The position before, if there was one.
    pub fn previous(&self) -> Option<i64> {
        self.from
    }

    /// The new position.
    pub fn offset(&self) -> i64 {
        self.to
    }
}

/// Why a position was reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetReason {
    /// The partition has no committed offset.
    NoCommit,
    /// The position was outside the log, usually because retention deleted its records.
    OutOfRange,
    /// A new leader lacks records that were already read. Reading goes on where the logs part.
    Truncated,
    /// The topic was deleted and recreated. Reading goes on at the new topic's beginning, unless
    /// another member has had the partition since and committed it.
    TopicRecreated,
    /// The bootstrap address has come to lead to another cluster. Reading goes on at the commit that
    /// the group has there, or else where the reset policy says.
    ClusterChanged,
}

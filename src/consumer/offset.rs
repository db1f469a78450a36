//! Offsets, and what tells whether one may still be committed.

use crate::cluster::LogId;
use crate::group_offset::GroupOffset;
use crate::topic::TopicPartition;

/// An offset in a log, with the leader epoch of the record before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OffsetAndEpoch {
    pub(crate) offset: i64,
    pub(crate) epoch: Option<i32>,
}

/// One period of owning a partition, from its assignment until it is given up. A partition that
/// goes and comes back has another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AssignmentEpoch {
    /// The member counts the assignments that its group gives it.
    Group(u64),
    /// The core counts the calls of `assign`.
    Manual(u64),
}

impl AssignmentEpoch {
    pub(crate) fn is_from_group(self) -> bool {
        matches!(self, Self::Group(_))
    }
}

/// Where a record came from, which decides whether its offset may still be committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) assignment: AssignmentEpoch,
    pub(crate) log: LogId,
}

/// An offset to commit, or one that was committed. It names the next record to read.
#[doc(alias = "OffsetAndMetadata")]
#[derive(Debug, Clone)]
pub struct Offset {
    offset: i64,
    leader_epoch: Option<i32>,
    metadata: String,
    /// Set on offsets that come from records, so that a late commit cannot rewind a later owner,
    /// or reach another log.
    pub(super) origin: Option<Origin>,
}

impl Offset {
    /// An offset with no leader epoch and no metadata.
    pub fn new(offset: i64) -> Self {
        Self { offset, leader_epoch: None, metadata: String::new(), origin: None }
    }

    /// Adds the leader epoch of the last record read, which lets the next reader detect a log that
    /// was truncated in the meantime.
    #[must_use]
    pub fn with_leader_epoch(self, leader_epoch: i32) -> Self {
        Self { leader_epoch: (leader_epoch >= 0).then_some(leader_epoch), ..self }
    }

    /// Adds text that the broker stores with the commit.
    #[must_use]
    pub fn with_metadata(self, metadata: impl Into<String>) -> Self {
        Self { metadata: metadata.into(), ..self }
    }

    /// The offset of the next record to read.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The leader epoch of the last record read, if it is known.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// The text stored with the commit, which is empty by default.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }

    pub(super) fn at(at: OffsetAndEpoch, origin: Origin) -> Self {
        Self { leader_epoch: at.epoch, origin: Some(origin), ..Self::new(at.offset) }
    }

    pub(super) fn with_origin(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }

    pub(super) fn with_epoch_if_known(self, leader_epoch: Option<i32>) -> Self {
        Self { leader_epoch, ..self }
    }
}

impl From<i64> for Offset {
    fn from(offset: i64) -> Self {
        Self::new(offset)
    }
}

/// Lets a transaction take [`done_offsets`](super::Consumer::done_offsets) as they are.
impl<P: Into<TopicPartition>> From<(P, Offset)> for GroupOffset {
    fn from((partition, offset): (P, Offset)) -> Self {
        let log = offset.origin.map(|origin| origin.log);
        Self { log, ..Self::new(partition, offset.offset) }
            .with_leader_epoch(offset.leader_epoch)
            .with_metadata(offset.metadata)
    }
}

impl PartialEq for Offset {
    fn eq(&self, other: &Self) -> bool {
        (self.offset, self.leader_epoch, &self.metadata)
            == (other.offset, other.leader_epoch, &other.metadata)
    }
}

impl Eq for Offset {}

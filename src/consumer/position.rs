//! Places in a partition: where to read from, and what to commit.

use super::engine::{Origin, Place};
use super::group::Committed;
use crate::error::{Error, ErrorKind, Result};
use crate::group_offset::GroupOffset;
use crate::topic::TopicPartition;

/// Where to read a partition from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Position {
    /// The group's committed offset. Without one, the [`ResetPolicy`](super::ResetPolicy) decides.
    #[default]
    Committed,
    /// The oldest record still in the log.
    Beginning,
    /// The end of the log, so that only newer records are read.
    End,
    /// This many offsets before the end, or the beginning if the log is shorter.
    BeforeEnd(u64),
    /// This offset.
    Offset(i64),
    /// The first record at or after this time, in milliseconds since the Unix epoch, or the end if
    /// there is none.
    Time(i64),
}

impl Position {
    pub(super) fn check(self) -> Result<Self> {
        match self {
            Self::Offset(..0) | Self::Time(..0) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("cannot read from {self:?}: offsets and times are not negative"),
            )),
            _ => Ok(self),
        }
    }
}

/// An offset to commit, or one that was committed. It names the next record to read.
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

    pub(super) fn at(place: Place, origin: Origin) -> Self {
        Self { leader_epoch: place.epoch, origin: Some(origin), ..Self::new(place.offset) }
    }

    pub(super) fn with_origin(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }

    pub(super) fn from_committed(committed: Committed) -> Self {
        let Committed { offset, leader_epoch, metadata } = committed;
        Self { offset, leader_epoch, metadata, origin: None }
    }

    pub(super) fn to_committed(&self) -> Committed {
        let metadata = self.metadata.clone();
        Committed { offset: self.offset, leader_epoch: self.leader_epoch, metadata }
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

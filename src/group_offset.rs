//! A consumer's progress, as a transactional producer commits it.

use crate::cluster::LogId;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{self, TopicPartition};

/// Where a group should go on reading a partition: the offset after the last record handled.
#[derive(Debug, Clone)]
pub struct GroupOffset {
    pub(crate) partition: TopicPartition,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) metadata: String,
    /// Known for an offset that comes from a consumer.
    pub(crate) log: Option<LogId>,
}

impl GroupOffset {
    /// `offset` is the next to read.
    pub fn new(partition: impl Into<TopicPartition>, offset: i64) -> Self {
        let partition = partition.into();
        Self { partition, offset, leader_epoch: None, metadata: String::new(), log: None }
    }

    /// Adds the leader epoch of the last record handled, so that log truncation can be noticed.
    #[must_use]
    pub fn with_leader_epoch(mut self, epoch: impl Into<Option<i32>>) -> Self {
        self.leader_epoch = epoch.into();
        self
    }

    /// Adds text to be stored with the offset.
    #[must_use]
    pub fn with_metadata(mut self, metadata: impl Into<String>) -> Self {
        self.metadata = metadata.into();
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        topic::check_name(self.partition.topic())?;
        if self.offset < 0 || self.partition.partition() < 0 {
            let error = Error::new(ErrorKind::InvalidInput, "a negative offset or partition");
            return Err(error.in_partition(&self.partition).at_offset(self.offset));
        }
        Ok(())
    }
}

impl PartialEq for GroupOffset {
    fn eq(&self, other: &Self) -> bool {
        (&self.partition, self.offset, self.leader_epoch, &self.metadata)
            == (&other.partition, other.offset, other.leader_epoch, &other.metadata)
    }
}

impl Eq for GroupOffset {}

impl<P: Into<TopicPartition>> From<(P, i64)> for GroupOffset {
    fn from((partition, offset): (P, i64)) -> Self {
        Self::new(partition, offset)
    }
}

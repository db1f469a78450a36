//! Which log a partition's name means, and whether the application knows.
//!
//! The consumer can learn of a new log while the application is still at work on records of the old
//! one. Until it has been told, the offsets that it gives as bare numbers count in the old log.

use std::sync::Arc;

use super::State;
use crate::cluster::{LogChange, LogId};
use crate::consumer::{Offset, ResetReason};
use crate::error::Result;
use crate::group_metadata::GroupMetadata;
use crate::topic::TopicPartition;

#[derive(Default)]
pub(super) struct LogWatch {
    current: LogId,
    /// Set from a change of log until the application has been told, or has chosen a position.
    untold: Option<LastRead>,
}

/// The log that the application last read under a partition's name, and how far.
#[derive(Clone, Copy)]
pub(super) struct LastRead {
    pub(super) log: LogId,
    pub(super) position: Option<i64>,
}

impl LogWatch {
    pub(super) fn new(log: LogId, last_read: Option<LastRead>) -> Self {
        Self { current: log, untold: last_read.filter(|last| last.log.change_to(log).is_some()) }
    }

    pub(super) fn current(&self) -> LogId {
        self.current
    }

    pub(super) fn as_told(&self) -> LogId {
        self.untold.map_or(self.current, |last| last.log)
    }

    pub(super) fn untold(&self) -> Option<LastRead> {
        self.untold
    }

    pub(super) fn untold_change(&self) -> Option<ResetReason> {
        self.untold?.log.change_to(self.current).map(reason)
    }

    pub(super) fn change_to(&self, log: LogId) -> Option<ResetReason> {
        self.current.change_to(log).map(reason)
    }

    /// Takes a new description of the same log.
    pub(super) fn learn(&mut self, log: LogId) {
        self.current = log.or(self.current);
    }

    pub(super) fn note_told(&mut self) {
        self.untold = None;
    }
}

impl State {
    pub(crate) fn group_metadata(&self) -> Result<GroupMetadata> {
        let identity = self.member()?.group_metadata();
        let logs = self.partitions.iter().map(|(name, it)| (name.clone(), it.log.as_told()));
        Ok(GroupMetadata { logs: Arc::new(logs.collect()), ..identity })
    }

    /// A bare number is taken to count in the log that the application believes it is reading.
    pub(super) fn log_of(&self, name: &TopicPartition, offset: &Offset) -> LogId {
        match (offset.origin, self.partitions.get(name)) {
            (Some(origin), _) => origin.log,
            (None, Some(partition)) => partition.log.as_told(),
            (None, None) => LogId::of(&self.cluster.metadata(), name.topic()).of_any_topic(),
        }
    }

    pub(crate) fn is_of_old_log(&self, name: &TopicPartition, offset: &Offset) -> bool {
        let current = self.partitions.get(name).map(|partition| partition.log.current());
        current.is_some_and(|current| self.log_of(name, offset).change_to(current).is_some())
    }
}

fn reason(change: LogChange) -> ResetReason {
    match change {
        LogChange::TopicRecreated => ResetReason::TopicRecreated,
        LogChange::ClusterChanged => ResetReason::ClusterChanged,
    }
}

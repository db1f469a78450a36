//! Which log a partition's name means, and whether the application knows.
//!
//! The consumer can learn of a new log while the application is still at work on records of the old
//! one. Until it has been told, the offsets that it gives as bare numbers count in the old log.

use crate::cluster::{LogChange, LogId};
use crate::consumer::reset::ResetReason;

pub(crate) struct LogState {
    current: LogId,
    /// Set from a change of log until the application has been told, or has chosen a position.
    unreported: Option<LastRead>,
}

/// The log that the application last read under a partition's name, and how far.
#[derive(Clone, Copy)]
pub(crate) struct LastRead {
    pub(super) log: LogId,
    pub(super) position: Option<i64>,
}

impl LogState {
    pub(super) fn new(log: LogId, last_read: Option<LastRead>) -> Self {
        Self {
            current: log,
            unreported: last_read.filter(|last| last.log.change_to(log).is_some()),
        }
    }

    pub(crate) fn current(&self) -> LogId {
        self.current
    }

    /// The log that the application believes it is reading.
    pub(crate) fn as_reported(&self) -> LogId {
        self.unreported.map_or(self.current, |last| last.log)
    }

    pub(super) fn unreported(&self) -> Option<LastRead> {
        self.unreported
    }

    pub(super) fn unreported_change(&self) -> Option<ResetReason> {
        self.unreported?.log.change_to(self.current).map(reason)
    }

    pub(super) fn change_to(&self, log: LogId) -> Option<ResetReason> {
        self.current.change_to(log).map(reason)
    }

    /// Takes a new description of the same log.
    pub(super) fn learn(&mut self, log: LogId) {
        self.current = log.or(self.current);
    }

    pub(super) fn note_reported(&mut self) {
        self.unreported = None;
    }
}

fn reason(change: LogChange) -> ResetReason {
    match change {
        LogChange::TopicRecreated => ResetReason::TopicRecreated,
        LogChange::ClusterChanged => ResetReason::ClusterChanged,
    }
}

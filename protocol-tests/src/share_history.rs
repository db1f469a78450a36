//! The part of a history that only a share group has.

use std::time::Duration;

use crate::history::{Content, Id, Partition};

/// A share group and its config. A run has at most one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShareGroup {
    /// Its id.
    pub name: &'static str,
    /// `share.record.lock.duration.ms`
    pub lock: Duration,
    /// `share.delivery.count.limit`
    pub delivery_limit: u32,
    /// `share.partition.max.record.locks`
    pub max_locks: u32,
    /// `share.isolation.level`
    pub read_committed: bool,
    /// Whether both the brokers and the config let a lock be renewed.
    pub can_renew: bool,
    /// Whether its members must set `share.auto.offset.reset`, to start at the earliest record.
    pub needs_reset: bool,
}

/// One thing that happened in a share group. Each delivery of a record has an id of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum ShareEvent {
    /// The group is set up, for a run with faults or without any. Its members keep a record waiting
    /// for no longer than `max_poll`.
    Configured { group: ShareGroup, has_faults: bool, max_poll: Duration },
    /// The leader has a record in this state, and has counted so many deliveries of it.
    Became { partition: Partition, offset: i64, state: RecordState, count: u32 },
    /// From now on a queue consumer has this many lanes.
    Lanes { member: Id, lanes: usize },
    /// A queue consumer's pause or resume has returned.
    Paused { member: Id, partition: Partition, paused: bool },
    /// Some member begins to close, and so releases the records that it has not delivered.
    Closing,
    /// The application has a record in hand, and is told this delivery count.
    Delivered {
        delivery: Id,
        member: Id,
        partition: Partition,
        offset: i64,
        content: Content,
        count: u32,
    },
    /// The application lets its lock run out, or lets its shutdown time out.
    Neglected { delivery: Id },
    /// The application is through with a record. This comes before the acknowledgement.
    Ended { delivery: Id, verdict: Verdict },
    /// The consumer says that the broker has taken the acceptance or the rejection.
    Confirmed { delivery: Id },
}

/// What an application, or its failure policy, wants done with a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The work is finished.
    Accept,
    /// It is not to come again.
    Reject,
    /// It is to be written to the dead-letter topic, and then accepted.
    DeadLetter,
    /// It is to come again.
    Release,
    /// The application had no say, since its work was dropped half way.
    Cancelled,
}

/// A record's state in its share-partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum RecordState {
    /// A member may acquire it.
    #[default]
    Available,
    /// A member holds its lock.
    Acquired,
    /// A member has accepted it.
    Accepted,
    /// A member has rejected it.
    Rejected,
    /// A member has said that there is no record.
    Gap,
    /// The broker has dropped it, at the delivery limit or because its transaction was aborted.
    Archived,
}

impl RecordState {
    /// Whether the broker is through with it.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Available | Self::Acquired)
    }
}

//! What passes between the scheduler and a broker's fetcher task.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use uuid::Uuid;

use crate::cluster::{Broker, LogId};
use crate::consumer::batch::Scan;
use crate::consumer::core::partitions::{PartitionId, Version};
use crate::consumer::status::Watermarks;
use crate::error::ErrorCode;
use crate::topic::TopicPartition;

/// What a fetcher is to do next. It brings back the outcome before it asks again.
pub(crate) enum Plan {
    Fetch(Fetch),
    /// Ask the broker where these partitions end.
    ListEndOffsets(Vec<EndOffsetQuery>),
    /// Copy this data, so that the responses which hold it can be freed.
    Copy(Vec<(PartitionId, Bytes)>),
    /// Until the waker is called, or this time.
    Wait(Option<Instant>),
    /// No partition has led to this broker for a while, or the consumer has ended.
    Stop,
}

/// What a fetcher has learnt about the link to its broker.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    /// The largest response that it carries in good time.
    pub(crate) limit: usize,
    /// The size of a response that keeps it busy, for which the usual sizes may be too small.
    pub(crate) to_fill: usize,
    pub(crate) round_trip: Duration,
}

/// A fetch, as a change to the last one. So neither side visits the partitions that stay idle.
pub(crate) struct Fetch {
    /// These are applied first, since a partition may have gone and come back.
    pub(crate) removed: Vec<TopicPartition>,
    pub(crate) updated: Vec<PartitionFetch>,
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    pub(crate) accepts_follower: bool,
}

/// One partition of a fetch.
#[derive(Debug, Clone)]
pub(crate) struct PartitionFetch {
    pub(crate) name: TopicPartition,
    pub(crate) entry: SessionEntry,
    /// The broker fills a response in order, so the lowest turn should go first.
    pub(crate) turn: u64,
    pub(crate) lacks_watermarks: bool,
    pub(super) version: Version,
    /// The watermarks say that the broker has records for it.
    pub(super) expects_records: bool,
    pub(super) is_awaited: bool,
}

/// What a broker's fetch session remembers about one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SessionEntry {
    pub(crate) topic_id: Option<Uuid>,
    pub(crate) offset: i64,
    pub(crate) max_bytes: usize,
    pub(crate) leader_epoch: Option<i32>,
}

/// A response whose batch headers are already walked, so that the lock is held briefly.
#[derive(Default)]
pub(crate) struct Fetched {
    /// For each partition that the response names, and each that the fetch updated.
    pub(crate) answers: Vec<(PartitionFetch, Answer)>,
    /// The size of the records alone, and what the whole response takes in memory.
    pub(crate) record_bytes: usize,
    pub(crate) size: usize,
    /// A throttled broker sends nothing at all, which does not mean that nothing is new.
    pub(crate) is_throttled: bool,
    /// The addresses of the new leaders that the answers name.
    pub(crate) brokers: Vec<Broker>,
}

pub(crate) enum Answer {
    /// A session leaves out the partitions that have nothing new.
    Unchanged,
    Data {
        data: Bytes,
        scan: Scan,
        watermarks: Option<Watermarks>,
        follower: Option<i32>,
    },
    Refused {
        code: ErrorCode,
        new_leader: Option<(i32, i32)>,
    },
}

pub(crate) struct EndOffsetQuery {
    pub(crate) name: TopicPartition,
    /// No fetch has told where the log starts, so that is wanted too.
    pub(crate) needs_start: bool,
    pub(super) id: PartitionId,
    pub(super) log: LogId,
}

pub(crate) struct EndOffset {
    pub(crate) query: EndOffsetQuery,
    pub(crate) start: Option<i64>,
    /// Under the consumer's isolation level.
    pub(crate) end: i64,
}

#[cfg(test)]
impl PartitionFetch {
    pub(crate) fn example(name: TopicPartition, entry: SessionEntry, turn: u64) -> Self {
        let version = Version::EXAMPLE;
        Self {
            name,
            entry,
            turn,
            lacks_watermarks: false,
            version,
            expects_records: false,
            is_awaited: false,
        }
    }
}

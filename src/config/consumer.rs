//! Settings for fetching, positions and commits.

use std::sync::Arc;
use std::time::Duration;

use regex_lite::Regex;

use super::{Key, Value};
use crate::error::{Error, Result};

/// Where a consumer starts when a partition has no committed offset, or its position is outside
/// the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ResetPolicy {
    /// The oldest record still in the log.
    #[default]
    Earliest,
    /// The end of the log. This skips whatever was written before the partition was assigned.
    Latest,
    /// Nowhere: the partition stops with an error until the application seeks.
    Error,
}

/// Which records of transactions a consumer sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Isolation {
    /// Hides aborted transactions, and waits for open ones to end.
    #[default]
    ReadCommitted,
    /// Shows every record.
    ReadUncommitted,
}

/// What a consumer commits, and so what a crash costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Guarantee {
    /// Commits records that are marked done. A crash repeats records and loses none.
    #[default]
    AtLeastOnce,
    /// Commits each batch before handing it over. A crash loses records and repeats none.
    AtMostOnce,
    /// Commits whatever has been handed over, marked or not. A crash can do both.
    HandedOver,
}

#[derive(Debug, Clone)]
pub(crate) struct ConsumerSettings {
    pub(crate) reset: ResetPolicy,
    /// Whether the application has chosen `reset`, which means nothing to a share group.
    pub(crate) has_own_reset: bool,
    /// A topic that starts at its beginning whatever `reset` says.
    pub(crate) retry_topic: Option<Arc<str>>,
    /// A handler consumer marks every record itself, and its calls may take as long as they like.
    pub(crate) serves_handlers: bool,
    /// The group only offers partitions. The application assigns those, or any others.
    pub(crate) assigns_itself: bool,
    /// A broker's refusal of a fetch is reported each time, unless new metadata should cure it.
    pub(crate) reports_each_refusal: bool,
    /// A subscription leaves out the topics that this matches.
    pub(crate) excluded_topics: Option<Regex>,
    pub(crate) isolation: Isolation,
    pub(crate) guarantee: Guarantee,
    pub(crate) auto_commit: bool,
    pub(crate) auto_commit_interval: Duration,
    /// `None` leaves it to the kind of consumer.
    pub(crate) revocation_grace: Option<Duration>,
    pub(crate) max_poll_records: usize,
    pub(crate) buffer_bytes: usize,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) partition_fetch_bytes: usize,
    /// Whether the application has chosen that size, which then holds on a long link too.
    pub(crate) has_own_partition_fetch_bytes: bool,
    pub(crate) fetch_max_wait: Duration,
    pub(crate) max_decompressed_bytes: usize,
    pub(crate) check_crcs: bool,
    pub(crate) auto_create_topics: bool,
    pub(crate) end_of_partition_events: bool,
    pub(crate) commit_events: bool,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            reset: ResetPolicy::default(),
            has_own_reset: false,
            retry_topic: None,
            serves_handlers: false,
            assigns_itself: false,
            reports_each_refusal: false,
            excluded_topics: None,
            isolation: Isolation::default(),
            guarantee: Guarantee::default(),
            auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            revocation_grace: None,
            max_poll_records: 500,
            buffer_bytes: 32 << 20,
            fetch_min_bytes: 1,
            fetch_max_bytes: 50 << 20,
            partition_fetch_bytes: 1 << 20,
            has_own_partition_fetch_bytes: false,
            fetch_max_wait: Duration::from_millis(500),
            max_decompressed_bytes: 128 << 20,
            check_crcs: true,
            auto_create_topics: false,
            end_of_partition_events: false,
            commit_events: false,
        }
    }
}

const MAX_SIZE: usize = i32::MAX as usize;
const MIN_BUFFER: usize = 1024;

impl ConsumerSettings {
    pub(crate) fn reset_for(&self, topic: &str) -> ResetPolicy {
        if self.retry_topic.as_deref() == Some(topic) { ResetPolicy::Earliest } else { self.reset }
    }

    pub(crate) fn grace(&self) -> Duration {
        self.revocation_grace.unwrap_or(Duration::from_secs(5))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let sizes = [
            ("max.poll.records", self.max_poll_records, 1),
            ("consumer.buffer.bytes", self.buffer_bytes, MIN_BUFFER),
            ("fetch.min.bytes", self.fetch_min_bytes, 0),
            ("fetch.max.bytes", self.fetch_max_bytes, 1),
            ("max.partition.fetch.bytes", self.partition_fetch_bytes, 1),
            ("max.decompressed.batch.bytes", self.max_decompressed_bytes, 1),
        ];
        if let Some((name, _, least)) = sizes.iter().find(|(_, size, least)| size < least) {
            return Err(Error::config(format!("{name} must be at least {least}")));
        }
        if self.auto_commit && self.auto_commit_interval.is_zero() {
            return Err(Error::config("auto.commit.interval.ms must be above zero")
                .advise("set enable.auto.commit=false to commit only on request"));
        }
        Ok(())
    }
}

pub(super) const KEYS: &[Key<ConsumerSettings>] = &[
    Key {
        names: &["auto.offset.reset"],
        default: "earliest",
        about: "Where to start without a committed offset, or when the position is outside the \
                log: `earliest`, `latest` or `none`.",
        apply: |settings, value| {
            use ResetPolicy::{Earliest, Error, Latest};
            settings.reset = value.choice(&[
                ("earliest", Earliest),
                ("latest", Latest),
                ("none", Error),
                ("smallest", Earliest),
                ("beginning", Earliest),
                ("largest", Latest),
                ("end", Latest),
                ("error", Error),
            ])?;
            settings.has_own_reset = true;
            Ok(())
        },
    },
    Key {
        names: &["isolation.level"],
        default: "read_committed",
        about: "`read_committed` hides aborted and open transactions; `read_uncommitted` does not.",
        apply: |settings, value| {
            settings.isolation = value.choice(&[
                ("read_committed", Isolation::ReadCommitted),
                ("read_uncommitted", Isolation::ReadUncommitted),
            ])?;
            Ok(())
        },
    },
    Key {
        names: &["commit.guarantee"],
        default: "at_least_once",
        about: "What is committed: records marked done (`at_least_once`), each batch before it is \
                handed over (`at_most_once`), or all that was handed over (`handed_over`).",
        apply: |settings, value| {
            settings.guarantee = value.choice(&[
                ("at_least_once", Guarantee::AtLeastOnce),
                ("at_most_once", Guarantee::AtMostOnce),
                ("handed_over", Guarantee::HandedOver),
            ])?;
            Ok(())
        },
    },
    Key {
        names: &["enable.auto.commit"],
        default: "true",
        about: "Commit periodically, before giving up a partition, and on close.",
        apply: |settings, value| value.bool().map(|on| settings.auto_commit = on),
    },
    Key {
        names: &["auto.commit.interval.ms"],
        default: "5000",
        about: "The time between automatic commits.",
        apply: |settings, value| value.millis().map(|time| settings.auto_commit_interval = time),
    },
    Key {
        names: &["revocation.grace.ms"],
        default: "5000",
        about: "How long a revocation that the application does not answer itself waits for \
                records that other tasks still hold. For a handler consumer the default is 30000.",
        apply: |settings, value| value.millis().map(|time| settings.revocation_grace = Some(time)),
    },
    Key {
        names: &["max.poll.records"],
        default: "500",
        about: "The most records in one batch handed to the application, and the most that a share \
                consumer acquires ahead of its work.",
        apply: |settings, value| value.number(1..=MAX_SIZE).map(|n| settings.max_poll_records = n),
    },
    Key {
        names: &["consumer.buffer.bytes"],
        default: "33554432",
        about: "The budget for all that one consumer buffers, whatever its partition count.",
        apply: |settings, value| {
            value.number(MIN_BUFFER..=usize::MAX).map(|n| settings.buffer_bytes = n)
        },
    },
    Key {
        names: &["queued.max.messages.kbytes"],
        default: "32768",
        about: "`consumer.buffer.bytes` in units of 1,024 bytes.",
        apply: |settings, value| {
            value.number(1..=usize::MAX / 1024).map(|n| settings.buffer_bytes = n * 1024)
        },
    },
    Key {
        names: &["fetch.min.bytes"],
        default: "1",
        about: "The broker holds a fetch until it has this much data, or `fetch.max.wait.ms` ends.",
        apply: |settings, value| value.number(0..=MAX_SIZE).map(|n| settings.fetch_min_bytes = n),
    },
    Key {
        names: &["fetch.max.bytes"],
        default: "52428800",
        about: "The most data asked for in one fetch, which also takes at most a sixth of \
                `consumer.buffer.bytes`, or half on a long link. A larger first batch still \
                arrives.",
        apply: |settings, value| value.number(1..=MAX_SIZE).map(|n| settings.fetch_max_bytes = n),
    },
    Key {
        names: &["max.partition.fetch.bytes", "fetch.message.max.bytes"],
        default: "1048576",
        about: "The most data asked of one partition in one fetch. A larger batch still arrives. \
                Unless it is set, a backlog is fetched in larger pieces over a long link.",
        apply: |settings, value| {
            settings.has_own_partition_fetch_bytes = true;
            value.number(1..=MAX_SIZE).map(|n| settings.partition_fetch_bytes = n)
        },
    },
    Key {
        names: &["fetch.max.wait.ms", "fetch.wait.max.ms"],
        default: "500",
        about: "The longest that a broker holds a fetch while waiting for data.",
        apply: |settings, value| value.millis().map(|time| settings.fetch_max_wait = time),
    },
    Key {
        names: &["max.decompressed.batch.bytes"],
        default: "134217728",
        about: "A record batch that decompresses past this size stops its partition with an error.",
        apply: |settings, value| {
            value.number(1..=MAX_SIZE).map(|n| settings.max_decompressed_bytes = n)
        },
    },
    Key {
        names: &["check.crcs"],
        default: "true",
        about: "Verify the checksum of every record batch.",
        apply: |settings, value| value.bool().map(|on| settings.check_crcs = on),
    },
    Key {
        names: &["allow.auto.create.topics"],
        default: "false",
        about: "Let brokers create a missing topic when a consumer asks for it.",
        apply: |settings, value| value.bool().map(|on| settings.auto_create_topics = on),
    },
    Key {
        names: &["enable.partition.eof"],
        default: "false",
        about: "Send an event whenever the consumer reaches the end of a partition.",
        apply: |settings, value| value.bool().map(|on| settings.end_of_partition_events = on),
    },
    Key {
        names: &["topic.blacklist"],
        default: "",
        about: "Comma-separated regular expressions. A subscription leaves out each topic in whose \
                name one of them is found.",
        apply: |settings, value| {
            let patterns = Vec::from_iter(value.list().map(Value::text));
            let regex = (!patterns.is_empty()).then(|| Regex::new(&patterns.join("|")));
            settings.excluded_topics = regex.transpose().map_err(|error| error.to_string())?;
            Ok(())
        },
    },
];

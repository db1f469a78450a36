//! Settings for producers.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Compression, Key};
use crate::error::{Error, Result};

/// Which brokers must hold a record before it counts as written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Acks {
    /// None: it counts once it is on the socket. Receipts have no offset, and losses go unseen.
    None,
    /// The partition's leader. The record is lost if the leader fails before it is copied.
    Leader,
    /// Every in-sync replica.
    #[default]
    All,
}

/// How a key chooses its partition. Use the rule of the other clients that write to the topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum KeyHash {
    /// The Java client's rule, and librdkafka's `murmur2_random`.
    #[default]
    Murmur2,
    /// librdkafka's default, `consistent_random`. As there, an empty key counts as no key.
    Crc32,
    /// sarama's default, and librdkafka's `fnv1a_random`.
    Fnv1a,
    /// The rule of Azure Event Hubs and its own clients.
    EventHubs,
    /// Keys play no part: every record is placed as if it had none.
    Ignore,
}

/// Where a record without a key goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Unkeyed {
    /// To one partition until its batch is full or sent, then to the next.
    #[default]
    Sticky,
    /// To each partition in turn, starting at 0.
    RoundRobin,
    /// To a random partition each time.
    Random,
    /// Wherever an empty key hashes to, so all to the same partition.
    AsEmptyKey,
}

#[derive(Debug, Clone)]
pub(crate) struct ProducerSettings {
    pub(crate) acks: Acks,
    /// `None` is on, unless another setting rules it out.
    pub(crate) idempotence: Option<bool>,
    pub(crate) allow_reordering: bool,
    pub(crate) compression: Compression,
    pub(crate) compression_level: Option<i32>,
    pub(crate) allow_uncompressed: bool,
    pub(crate) gzip_level: Option<i32>,
    pub(crate) lz4_level: Option<i32>,
    pub(crate) zstd_level: Option<i32>,
    /// `None` adapts to the traffic.
    pub(crate) linger: Option<Duration>,
    /// `None` adapts to the backlog.
    pub(crate) batch_bytes: Option<usize>,
    pub(crate) batch_records: usize,
    pub(crate) max_request_bytes: usize,
    /// `None` adapts to the link.
    pub(crate) max_in_flight: Option<usize>,
    pub(crate) buffer_bytes: usize,
    pub(crate) buffer_records: Option<usize>,
    pub(crate) max_block: Duration,
    /// `None` never gives up.
    pub(crate) delivery_timeout: Option<Duration>,
    pub(crate) retries: u32,
    pub(crate) key_hash: KeyHash,
    pub(crate) unkeyed: Unkeyed,
    pub(crate) auto_create_topics: bool,
    pub(crate) wait_out_refusals: bool,
    /// See [`ProducerBuilder::librdkafka_rules`](crate::producer::ProducerBuilder::librdkafka_rules).
    pub(crate) librdkafka_rules: bool,
    /// A batch that fails ends the producer, so that nothing is written behind the gap.
    pub(crate) gapless: bool,
    pub(crate) topic_max_idle: Duration,
    pub(crate) transactional_id: Option<String>,
    pub(crate) transaction_timeout: Duration,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotence: None,
            allow_reordering: false,
            compression: Compression::None,
            compression_level: None,
            allow_uncompressed: false,
            gzip_level: None,
            lz4_level: None,
            zstd_level: None,
            linger: None,
            batch_bytes: None,
            batch_records: i32::MAX as usize,
            max_request_bytes: 1_000_000,
            max_in_flight: None,
            buffer_bytes: 32 << 20,
            buffer_records: None,
            max_block: Duration::from_secs(60),
            delivery_timeout: Some(Duration::from_secs(120)),
            retries: i32::MAX as u32,
            key_hash: KeyHash::Murmur2,
            unkeyed: Unkeyed::Sticky,
            auto_create_topics: true,
            wait_out_refusals: false,
            librdkafka_rules: false,
            gapless: false,
            topic_max_idle: Duration::from_secs(300),
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

const REQUEST_BYTES: RangeInclusive<usize> = 1000..=1_000_000_000;

impl ProducerSettings {
    /// The longest that a batch waits for more records.
    pub(crate) fn max_linger(&self) -> Duration {
        self.linger.unwrap_or(Duration::from_millis(5))
    }

    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence != Some(false) && self.obstacle_to_idempotence().is_none()
    }

    /// Whether a backed-up partition may have larger batches. A topic may refuse those, so the
    /// producer must hear of that, and be able to send the halves in their place in the order.
    pub(crate) fn grows_batches(&self) -> bool {
        self.batch_bytes.is_none()
            && self.acks != Acks::None
            && (self.is_idempotent() || !self.allow_reordering)
    }

    pub(crate) fn level(&self) -> Option<i32> {
        self.compression_level.or(match self.compression {
            Compression::Gzip => self.gzip_level,
            Compression::Lz4 => self.lz4_level,
            Compression::Zstd => self.zstd_level,
            Compression::None | Compression::Snappy => None,
        })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let transactional = self.transactional_id.is_some();
        if transactional && self.idempotence == Some(false) {
            return Err(Error::config("transactional.id needs enable.idempotence=true"));
        }
        if let Some(need) = self.obstacle_to_idempotence() {
            if transactional {
                return Err(Error::config(format!("transactional.id needs {need}")));
            }
            if self.idempotence == Some(true) {
                return Err(Error::config(format!("enable.idempotence=true needs {need}")));
            }
        }
        let id_len = self.transactional_id.as_ref().map_or(1, String::len);
        let rules = [
            ((1..=i16::MAX as usize).contains(&id_len), "transactional.id needs 1 to 32,767 bytes"),
            (
                REQUEST_BYTES.contains(&self.max_request_bytes),
                "max.request.size must be from 1,000 to 1,000,000,000",
            ),
            (!self.gapless || self.is_idempotent(), "a gapless producer needs idempotence"),
            (
                self.max_in_flight != Some(0),
                "max.in.flight.requests.per.connection must be above zero",
            ),
            (self.batch_records > 0, "batch.num.messages must be above zero"),
            (self.buffer_bytes > 0, "buffer.memory must be above zero"),
            (self.buffer_records != Some(0), "the limit on buffered records must be above zero"),
            (!self.transaction_timeout.is_zero(), "transaction.timeout.ms must be above zero"),
            (
                self.delivery_timeout.is_none_or(|timeout| timeout > self.max_linger()),
                "delivery.timeout.ms must be longer than linger.ms",
            ),
        ];
        match rules.iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::config(*rule)),
            None => Ok(()),
        }
    }

    fn obstacle_to_idempotence(&self) -> Option<&'static str> {
        if self.acks != Acks::All {
            Some("acks=all")
        } else if self.retries == 0 {
            Some("retries above zero")
        } else if self.allow_reordering {
            Some("allow.reordering=false")
        } else {
            None
        }
    }
}

const PARTITIONERS: &[(&str, (KeyHash, Unkeyed))] = &[
    ("murmur2_random", (KeyHash::Murmur2, Unkeyed::Sticky)),
    ("murmur2", (KeyHash::Murmur2, Unkeyed::AsEmptyKey)),
    ("consistent_random", (KeyHash::Crc32, Unkeyed::Sticky)),
    ("consistent", (KeyHash::Crc32, Unkeyed::AsEmptyKey)),
    ("fnv1a_random", (KeyHash::Fnv1a, Unkeyed::Sticky)),
    ("fnv1a", (KeyHash::Fnv1a, Unkeyed::AsEmptyKey)),
    ("event_hubs", (KeyHash::EventHubs, Unkeyed::Sticky)),
    ("random", (KeyHash::Ignore, Unkeyed::Random)),
    ("round_robin", (KeyHash::Ignore, Unkeyed::RoundRobin)),
];

const MAX: usize = i32::MAX as usize;

/// Both Java and librdkafka write -1 for the codec's own default.
fn level(level: i32) -> Option<i32> {
    (level != -1).then_some(level)
}

pub(super) const KEYS: &[Key<ProducerSettings>] = &[
    Key {
        names: &["acks", "request.required.acks"],
        default: "all",
        about: "Who must hold a record before it counts as written: `all` (or -1), the leader (1) \
                or nobody (0).",
        apply: |s, v| {
            use Acks::{All, Leader, None};
            v.choice(&[("all", All), ("-1", All), ("1", Leader), ("0", None)]).map(|a| s.acks = a)
        },
    },
    Key {
        names: &["enable.idempotence"],
        default: "true",
        about: "Numbers batches so that a retry is never written twice. When unset, it gives way \
                to `acks`, `retries=0` and `allow.reordering`.",
        apply: |s, v| v.bool().map(|on| s.idempotence = Some(on)),
    },
    Key {
        names: &["allow.reordering"],
        default: "false",
        about: "Keeps several batches of a partition in flight without idempotence, so a retry \
                may land behind later records.",
        apply: |s, v| v.bool().map(|on| s.allow_reordering = on),
    },
    Key {
        names: &["enable.gapless.guarantee"],
        default: "false",
        about: "A batch that fails ends the producer, so that nothing is written behind the gap.",
        apply: |s, v| v.bool().map(|on| s.gapless = on),
    },
    Key {
        names: &["compression.type", "compression.codec"],
        default: "none",
        about: "`none`, `gzip`, `snappy`, `lz4` or `zstd`.",
        apply: |s, v| {
            use Compression::{Gzip, Lz4, None, Snappy, Zstd};
            let codecs =
                [("none", None), ("gzip", Gzip), ("snappy", Snappy), ("lz4", Lz4), ("zstd", Zstd)];
            // With this, a topic in librdkafka takes the client's codec.
            if v.text() == "inherit" {
                return Ok(());
            }
            v.choice(&codecs).map(|codec| s.compression = codec)
        },
    },
    Key {
        names: &["compression.level"],
        default: "-1",
        about: "The level of whichever codec is in use. -1 is the codec's default.",
        apply: |s, v| v.number(-131_072..=22).map(|n| s.compression_level = level(n)),
    },
    Key {
        names: &["compression.gzip.level"],
        default: "-1",
        about: "The level of gzip, where `compression.level` gives none.",
        apply: |s, v| v.number(-1..=9).map(|n| s.gzip_level = level(n)),
    },
    Key {
        names: &["compression.lz4.level"],
        default: "-1",
        about: "The level of LZ4, where `compression.level` gives none.",
        apply: |s, v| v.number(-1..=17).map(|n| s.lz4_level = level(n)),
    },
    Key {
        names: &["compression.zstd.level"],
        default: "-1",
        about: "The level of Zstandard, where `compression.level` gives none.",
        apply: |s, v| v.number(-131_072..=22).map(|n| s.zstd_level = level(n)),
    },
    Key {
        names: &["linger.ms", "queue.buffering.max.ms"],
        default: "",
        about: "How long a batch waits for more records. When unset it waits up to 5 ms, and not \
                at all if it is awaited, or follows a pause, while its broker is idle.",
        apply: |s, v| {
            // librdkafka takes fractions.
            let millis =
                v.text().parse().ok().filter(|ms| (0.0..=f64::from(i32::MAX)).contains(ms));
            let time =
                millis.map_or_else(|| v.millis(), |ms| Ok(Duration::from_secs_f64(ms / 1e3)));
            time.map(|time| s.linger = Some(time))
        },
    },
    Key {
        names: &["batch.size"],
        default: "262144",
        about: "The bytes, before compression, at which a batch is full. Unless it is set, a \
                partition that is backed up may have batches of up to 1,000,000 bytes.",
        apply: |s, v| v.number(0..=MAX).map(|bytes| s.batch_bytes = Some(bytes)),
    },
    Key {
        names: &["batch.num.messages"],
        default: "2147483647",
        about: "The number of records at which a batch is full.",
        apply: |s, v| v.number(1..=MAX).map(|count| s.batch_records = count),
    },
    Key {
        names: &["max.request.size", "message.max.bytes"],
        default: "1000000",
        about: "The largest produce request, and so the largest record before compression.",
        apply: |s, v| v.number(REQUEST_BYTES).map(|bytes| s.max_request_bytes = bytes),
    },
    Key {
        names: &["max.in.flight.requests.per.connection", "max.in.flight"],
        default: "5",
        about: "Produce requests that may await one broker's answer. Under idempotence at most \
                five of them hold batches of the same partition. Unless it is set, full requests \
                may go beyond five on a long link, up to 64.",
        apply: |s, v| v.number(1..=MAX).map(|count| s.max_in_flight = Some(count)),
    },
    Key {
        names: &["buffer.memory"],
        default: "33554432",
        about: "The memory for batches that await their outcome, with their spare capacity and \
                bookkeeping. When it is used up, sending has to wait.",
        apply: |s, v| {
            let bytes = v.number(1..=u64::MAX);
            bytes.map(|bytes| s.buffer_bytes = usize::try_from(bytes).unwrap_or(usize::MAX))
        },
    },
    Key {
        names: &["queue.buffering.max.kbytes"],
        default: "32768",
        about: "`buffer.memory`, in KiB.",
        apply: |s, v| v.number(1..=MAX).map(|kib| s.buffer_bytes = kib.saturating_mul(1024)),
    },
    Key {
        names: &["queue.buffering.max.messages"],
        default: "0",
        about: "The number of records that may wait for their outcome. 0 is no limit.",
        apply: |s, v| v.number(0..=MAX).map(|n| s.buffer_records = (n > 0).then_some(n)),
    },
    Key {
        names: &["max.block.ms"],
        default: "60000",
        about: "How long sending waits for room in the buffer.",
        apply: |s, v| v.millis().map(|time| s.max_block = time),
    },
    Key {
        names: &["delivery.timeout.ms", "message.timeout.ms"],
        default: "120000",
        about: "The time from enqueueing a record to its outcome: metadata, linger and retries \
                together. 0 is no limit.",
        apply: |s, v| v.millis().map(|t| s.delivery_timeout = (!t.is_zero()).then_some(t)),
    },
    Key {
        names: &["retries", "message.send.max.retries"],
        default: "2147483647",
        about: "How often a batch is sent again. Prefer `delivery.timeout.ms`.",
        apply: |s, v| v.number(0..=i32::MAX as u32).map(|count| s.retries = count),
    },
    Key {
        names: &["partitioner"],
        default: "murmur2_random",
        about: "librdkafka's `murmur2_random` (Java's rule), `consistent_random`, `fnv1a_random`, \
                `murmur2`, `consistent`, `fnv1a` or `random`, or else `event_hubs` or \
                `round_robin`.",
        apply: |s, v| v.choice(PARTITIONERS).map(|rule| (s.key_hash, s.unkeyed) = rule),
    },
    Key {
        names: &["partitioner.class"],
        default: "",
        about: "Java's `RoundRobinPartitioner`, `UniformStickyPartitioner` or \
                `DefaultPartitioner`. Another class is an error, as it would place records elsewhere.",
        apply: |s, v| {
            let class = v.text().strip_prefix("org.apache.kafka.clients.producer.");
            (s.key_hash, s.unkeyed) = match class {
                _ if v.text().is_empty() => return Ok(()),
                Some("RoundRobinPartitioner") => (KeyHash::Ignore, Unkeyed::RoundRobin),
                Some("UniformStickyPartitioner") => (KeyHash::Ignore, Unkeyed::Sticky),
                Some("internals.DefaultPartitioner") => (KeyHash::Murmur2, Unkeyed::Sticky),
                _ => {
                    return Err("that Java class cannot run here; write it as a Partitioner".into());
                }
            };
            Ok(())
        },
    },
    Key {
        names: &["partitioner.ignore.keys"],
        default: "false",
        about: "Places every record as if it had no key.",
        apply: |s, v| {
            s.key_hash = match (v.bool()?, s.key_hash) {
                (true, _) => KeyHash::Ignore,
                (false, KeyHash::Ignore) => KeyHash::default(),
                (false, hash) => hash,
            };
            Ok(())
        },
    },
    Key {
        names: &["allow.auto.create.topics"],
        default: "true",
        about: "Whether producing to a missing topic asks the brokers to create it.",
        apply: |s, v| v.bool().map(|on| s.auto_create_topics = on),
    },
    Key {
        names: &["metadata.max.idle.ms"],
        default: "300000",
        about: "How long a producer follows the metadata of a topic that it no longer writes to.",
        apply: |s, v| v.millis().map(|time| s.topic_max_idle = time),
    },
    Key {
        names: &["transactional.id"],
        default: "",
        about: "Makes the producer transactional, and fences earlier producers with the same id.",
        apply: |s, v| {
            s.transactional_id = v.optional();
            Ok(())
        },
    },
    Key {
        names: &["transaction.timeout.ms"],
        default: "60000",
        about: "How long a transaction may stay open before its coordinator aborts it.",
        apply: |s, v| v.millis().map(|time| s.transaction_timeout = time),
    },
    Key {
        names: &["transaction.two.phase.commit.enable"],
        default: "false",
        about: "Only `false` is accepted: there is no two-phase commit.",
        apply: |_, v| {
            if v.bool()? { Err("two-phase commit is not supported".into()) } else { Ok(()) }
        },
    },
];

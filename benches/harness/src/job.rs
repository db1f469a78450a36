//! One run of one client. The Go and Java peers repeat the figures here.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

/// How much a client may hold: records to be sent, or records fetched and not yet read.
pub const BUFFER_BYTES: usize = 32 * 1024 * 1024;
/// The most that one fetch may bring from one partition.
pub const PARTITION_FETCH_BYTES: usize = 1024 * 1024;

/// What a client does. Producers use acks=all and idempotence. Consumers are in a new group, read
/// committed records, check CRCs and commit. [`Job::defaults`] lifts all of that but the group.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Send the records in whichever way costs least, and see each acknowledged.
    Produce,
    /// Read the records in whichever way costs least.
    Consume,
    /// Send the records from many tasks, each of which awaits its own acknowledgements.
    Shared,
    /// Read the records one by one from an asynchronous stream.
    Stream,
    /// Read the records as the one member of a share group, accept them all, and see that confirmed.
    /// The group must be set to start at the earliest offset.
    ShareGroup,
    /// Send a record and await it, over and over.
    Awaited,
    /// Send a record every millisecond, and time its way to a consumer.
    EndToEnd,
    /// The same, while a second consumer joins the group.
    Rebalance,
    /// Pass a record from a producer to a consumer, then leave both with nothing to do.
    Idle,
    /// Send a burst of records every millisecond, await none, and time their way to a consumer.
    Steady,
    /// Begin a transaction, send some records and commit, over and over.
    Transactions,
}

/// One of milena's other ways to produce or to consume.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Call {
    /// Many records in one call.
    EnqueueAll,
    /// The batch consumer, with `run`.
    Batch,
    /// The batch consumer, with `run_each`.
    BatchEach,
    /// The throttled consumer, with `run`.
    Throttled,
    /// The throttled consumer, with `run_each`.
    ThrottledEach,
    /// The key-ordered consumer, with `run`.
    KeyOrdered,
    /// The key-ordered consumer, with `run_each`.
    KeyOrderedEach,
}

/// One run of one client.
#[derive(Debug, clap::Args)]
pub struct Job {
    /// What to do.
    pub scenario: Scenario,
    /// The bootstrap addresses.
    #[arg(long)]
    pub brokers: String,
    /// A topic that exists.
    #[arg(long)]
    pub topic: String,
    /// A group that has no commits.
    #[arg(long, default_value_t = format!("bench-{:016x}", fastrand::u64(..)), hide_default_value = true)]
    pub group: String,
    /// How many records.
    #[arg(long)]
    pub records: u64,
    /// A file with one value on each line, which a producer goes round and round.
    #[arg(long)]
    pub corpus: PathBuf,
    /// The producer's codec.
    #[arg(long, default_value = "none", value_parser = ["none", "gzip", "lz4", "zstd"])]
    pub compression: String,
    /// The largest batch that a producer may form.
    #[arg(long, default_value_t = 256 * 1024)]
    pub batch_bytes: usize,
    /// How long a producer may wait for a batch to fill.
    #[arg(long, default_value_t = 5)]
    pub linger_ms: u64,
    /// The time between heartbeats in a classic group.
    #[arg(long, default_value_t = 3000)]
    pub heartbeat_ms: u64,
    /// How long a broker may hold a fetch that finds nothing.
    #[arg(long, default_value_t = 500)]
    pub fetch_wait_ms: u16,
    /// How long a poll may wait for records, in a client whose poll takes a timeout.
    #[arg(long, default_value_t = 1000)]
    pub poll_timeout_ms: u64,
    /// How many records each millisecond brings, at a steady rate.
    #[arg(long, default_value = "1")]
    pub burst: NonZeroUsize,
    /// Have the first record acknowledged before the rest are produced, and note when that was.
    #[arg(long)]
    pub await_first: bool,
    /// Set only the brokers, the group and the earliest offset, and leave the rest to the client.
    #[arg(long)]
    pub defaults: bool,
    /// The call to use in place of the cheapest. Only milena heeds it.
    #[arg(long)]
    pub call: Option<Call>,
    /// Use TLS, and trust the authority in this PEM file.
    #[arg(long)]
    pub ca: Option<String>,
    /// Count allocations, which slows them down.
    #[arg(long)]
    pub count_allocations: bool,
    /// Whether tokio runs on one thread, over the contender's own choice.
    #[arg(long)]
    pub one_thread: Option<bool>,
    /// A client property, over the contender's own tuning.
    #[arg(short = 'X', value_name = "KEY=VALUE", value_parser = parse_property)]
    pub properties: Vec<(String, String)>,
}

impl Job {
    /// `linger_ms` as a duration.
    pub fn linger(&self) -> Duration {
        Duration::from_millis(self.linger_ms)
    }

    /// `heartbeat_ms` as a duration.
    pub fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.heartbeat_ms)
    }

    /// `poll_timeout_ms` as a duration.
    pub fn poll_timeout(&self) -> Duration {
        Duration::from_millis(self.poll_timeout_ms)
    }

    /// A contender's properties, unless it is to keep its defaults, followed by those of `-X`.
    pub fn over(&self, own: &[(&str, &dyn ToString)]) -> Vec<(String, String)> {
        let own = if self.defaults { &[] } else { own };
        let own = own.iter().map(|(key, value)| ((*key).to_owned(), value.to_string()));
        own.chain(self.properties.iter().cloned()).collect()
    }

    /// One setting of a client that takes no properties: from `-X`, or else the contender's own.
    pub fn tuned<T: FromStr>(&self, name: &str, own: T) -> Result<T> {
        let Some((_, text)) = self.properties.iter().rfind(|(key, _)| key == name) else {
            return Ok(own);
        };
        text.parse().ok().with_context(|| format!("{name} cannot be {text}"))
    }
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

//! What all the members and lanes of one run share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::OnFailure;
use super::control::Control;
use super::gathering::GatheringWindow;
use super::handler::DynHandler;
use super::read_ahead::ReadAhead;
use super::stats::Summary;
use super::turns::Turns;
use crate::error::{Error, ErrorKind};
use crate::producer::Producer;
use crate::sync::lock;
use crate::warning_limit::WarningLimit;

/// In an outage every record fails, and a warning for each would drown the log.
const RETRY_WARNINGS_IN_INTERVAL: u64 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// One lane for all of a member's partitions.
    Batched,
    /// Like `Batched`, with each call in a transaction.
    Transactional,
    /// A lane for each partition, or for each number of co-partitioned topics.
    Throttled,
    /// A lane for each partition, which runs its keys side by side.
    KeyOrdered,
    /// A member of a share group, with a task for each record.
    Queued,
}

#[derive(Debug, Clone)]
pub(super) struct Options {
    pub(super) mode: Mode,
    pub(super) members: usize,
    pub(super) batch_records: usize,
    pub(super) batch_bytes: usize,
    pub(super) max_wait: Duration,
    /// Whether the application has set any of those three. If so, they alone close a batch.
    pub(super) has_own_batching: bool,
    pub(super) call_timeout: Option<Duration>,
    pub(super) co_partitioning_timeout: Duration,
    pub(super) on_failure: OnFailure,
    pub(super) shutdown_timeout: Duration,
    pub(super) stop_at_end: bool,
}

/// The settings of the underlying consumer that the engine depends on.
pub(super) struct ConsumerConfig {
    pub(super) at_most_once: bool,
    pub(super) grace: Duration,
    pub(super) max_poll_interval: Duration,
    /// Those of the declared topics that are read.
    pub(super) co_partitioned: Vec<BTreeSet<String>>,
}

/// The state that all members and lanes of one run share. Its methods take records through the
/// handler, the retries and the failure policy.
///
/// Invariants:
///
/// - A record is marked done only after the handler or the failure policy has finished with it, and
///   never once its assignment has [ended](super::assignment::Phase::Ended). In a transactional run, its transaction
///   must have committed too.
/// - Every call is preceded by [`admit`](Self::admit), which applies the limits and
///   [`may_start`](Self::may_start).
/// - The first error passed to [`fail`](Self::fail) is the result of the run. No call is admitted
///   after it.
/// - A stop is never taken back, and none of the engine's blocking mutexes is held while the
///   handler runs.
pub(super) struct Engine {
    pub(super) options: Options,
    pub(super) consumer_config: ConsumerConfig,
    pub(super) prototype: Box<dyn DynHandler>,
    /// For retry and dead-letter topics, and for transactions.
    pub(super) producer: Option<Producer>,
    pub(super) control: Arc<Control>,
    pub(super) turns: Turns,
    /// What waits only for its turn. No lane reads while this is full.
    pub(super) read_ahead: Arc<ReadAhead>,
    /// What key-ordered lanes hold that are paused or retrying. That may last, so it must not stop
    /// the other lanes. While this is full, they only read no more than they have room for.
    pub(super) held_by_stuck_lanes: Arc<ReadAhead>,
    pub(super) retry_warnings: Mutex<WarningLimit>,
    pub(super) outage_warnings: Mutex<WarningLimit>,
    /// For a throttled consumer whose application has left the batching to it.
    pub(super) gathering: Option<GatheringWindow>,
    /// The offset of the last record that this run wrote to each partition of the retry topic.
    pub(super) last_retries: Mutex<BTreeMap<i32, i64>>,
    started: (Instant, SystemTime),
}

impl Engine {
    pub(super) fn new(
        options: Options,
        consumer_config: ConsumerConfig,
        prototype: Box<dyn DynHandler>,
        producer: Option<Producer>,
        control: Arc<Control>,
    ) -> Self {
        Self {
            gathering: (options.mode == Mode::Throttled && !options.has_own_batching)
                .then(GatheringWindow::default),
            options,
            consumer_config,
            prototype,
            producer,
            control,
            turns: Turns::default(),
            read_ahead: Arc::default(),
            held_by_stuck_lanes: Arc::default(),
            retry_warnings: WarningLimit::new(RETRY_WARNINGS_IN_INTERVAL, WARNING_INTERVAL).into(),
            outage_warnings: WarningLimit::new(1, WARNING_INTERVAL).into(),
            last_retries: Mutex::default(),
            started: (Instant::now(), wall_time()),
        }
    }

    /// Shuts down, and makes the first such error the run's result.
    pub(super) fn fail(&self, error: Error) {
        self.control.fail(error);
    }

    /// Logs a consumer error that is transient or caused by a rebalance. Any other ends the run.
    pub(super) fn on_consumer_error(&self, error: Error) {
        if error.is_retriable() || error.kind() == ErrorKind::NotAssigned {
            tracing::warn!(%error, "the consumer goes on");
        } else {
            self.fail(error);
        }
    }

    pub(super) fn count(&self, more: Summary) {
        lock(&self.control.metrics).add(more);
    }

    /// The most records and bytes in the next call.
    pub(super) fn batch_limits(&self) -> (usize, usize) {
        let (records, bytes) = self.control.limiter.one_second();
        (self.options.batch_records.min(records), self.options.batch_bytes.min(bytes))
    }

    /// Milliseconds since 1970, advancing with tokio's clock.
    pub(super) fn now_millis(&self) -> u64 {
        let (instant, time) = self.started;
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        (since_1970 + instant.elapsed()).as_millis() as u64
    }
}

/// The system's time, shifted as far as tokio's clock is from the system's. Runs that start at
/// different moments of a paused clock then agree on when a retry is due.
fn wall_time() -> SystemTime {
    let (clock, real, time) =
        (Instant::now().into_std(), std::time::Instant::now(), SystemTime::now());
    time + clock.saturating_duration_since(real) - real.saturating_duration_since(clock)
}

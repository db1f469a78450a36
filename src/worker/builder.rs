//! The settings that all handler consumers share.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::engine::{Mode, Options};
use super::limiter::Limits;
use super::{OnFailure, Stats};
use crate::Client;
use crate::config::bounded;
use crate::consumer::{ConsumerBuilder, Guarantee};
use crate::producer::ProducerBuilder;

/// The default revocation grace. It is longer than the consumer's own, which is meant for a quick
/// poll loop.
const GRACE: Duration = Duration::from_secs(30);

/// The settings of a handler consumer, which `run` checks and then starts. `M` is the kind.
#[must_use = "a consumer does nothing until it is run"]
pub struct Builder<M> {
    pub(super) settings: RunSettings,
    kind: PhantomData<M>,
}

pub(super) type StatsCallback = Box<dyn FnMut(Stats) + Send>;

/// Everything that a [`Builder`] has collected, not yet validated.
pub(super) struct RunSettings {
    pub(super) client: Client,
    pub(super) consumer: ConsumerBuilder,
    pub(super) producer: ProducerBuilder,
    pub(super) topics: Vec<String>,
    pub(super) has_pattern: bool,
    pub(super) options: Options,
    pub(super) shutdown: Vec<BoxFuture<'static, ()>>,
    pub(super) on_signal: bool,
    pub(super) on_stats: Option<(Duration, StatsCallback)>,
}

impl<M> Builder<M> {
    pub(super) fn new(client: &Client, group: &str, mode: Mode) -> Self {
        let mut consumer = client.consumer().group(group);
        consumer.config.consumer.revocation_grace.get_or_insert(GRACE);
        let options = Options {
            mode,
            members: 1,
            batch_size: 500,
            batch_bytes: 16 << 20,
            max_wait: Duration::from_millis(100),
            has_own_batching: false,
            limits: Limits::default(),
            on_failure: OnFailure::stop(),
            shutdown_timeout: Duration::from_secs(25),
            stop_at_end: false,
        };
        let settings = RunSettings {
            client: client.clone(),
            consumer,
            producer: client.producer(),
            topics: Vec::new(),
            has_pattern: false,
            options,
            shutdown: Vec::new(),
            on_signal: false,
            on_stats: None,
        };
        Self { settings, kind: PhantomData }
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.settings.options);
        self
    }

    /// Reads these topics.
    pub fn topics(mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.settings.topics.extend(topics.into_iter().map(|topic| topic.as_ref().to_owned()));
        self
    }

    /// Reads every topic, present or future, whose whole name matches this regular expression.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.settings.has_pattern = true;
        self.consumer(|consumer| consumer.pattern(pattern))
    }

    /// Declares that one member must get partition N of each of these topics. In a throttled
    /// consumer they also share a lane, and so a clone of the handler.
    pub fn co_partitioned(self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.consumer(|consumer| consumer.co_partitioned(topics))
    }

    /// The most records in one call. The default is 500, and 1 for a key-ordered consumer.
    pub fn batch_size(self, records: usize) -> Self {
        self.with(|options| (options.batch_size, options.has_own_batching) = (records, true))
    }

    /// The most bytes in one call, unless its only record is larger. The default is 16 MiB.
    pub fn batch_bytes(self, bytes: usize) -> Self {
        self.with(|options| (options.batch_bytes, options.has_own_batching) = (bytes, true))
    }

    /// What to do when the handler fails. The default is to stop with its error.
    pub fn on_failure(self, policy: OnFailure) -> Self {
        self.with(|options| options.on_failure = policy)
    }

    /// How long a running call may go on once its partition is revoked, before it is cancelled.
    /// The default is 30 seconds, and it always ends before the rebalance would time out.
    pub fn revocation_grace(self, grace: Duration) -> Self {
        self.consumer(|consumer| consumer.revocation_grace(grace))
    }

    /// Shuts down when `signal` completes, such as a cancellation token's `cancelled_owned()`:
    /// running calls finish, their offsets are committed, and the group is left.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.settings.shutdown.push(signal.map(drop).boxed());
        self
    }

    /// Shuts down on Ctrl-C or SIGTERM. As always with tokio, those signals then no longer end the
    /// process by themselves, even after `run` has returned.
    pub fn shutdown_on_signal(mut self) -> Self {
        self.settings.on_signal = true;
        self
    }

    /// The time for a whole shutdown, even if a handler hangs. Its last fifth, or its last 5
    /// seconds if that is less, is kept for committing and leaving. The default is 25 seconds,
    /// which is within the 30 that Kubernetes allows.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.shutdown_timeout = bounded(timeout))
    }

    /// Has each member leave once it has handled all that its partitions hold, for a job that
    /// should end.
    ///
    /// Under cooperative-sticky and KIP-848, a member that gets no partitions first waits for the
    /// [`revocation_grace`](Self::revocation_grace) and 10 seconds more, since another member may
    /// still be revoking the partitions meant for it. One that has just had some revoked waits 10
    /// seconds.
    pub fn stop_at_end(self) -> Self {
        self.with(|options| options.stop_at_end = true)
    }

    /// Calls `report` with the metrics at this interval, and once more at the end. It should not
    /// block.
    pub fn on_stats(
        mut self,
        interval: Duration,
        report: impl FnMut(Stats) + Send + 'static,
    ) -> Self {
        self.settings.on_stats = Some((bounded(interval), Box::new(report)));
        self
    }

    /// Sets a consumer property by its Java or librdkafka name. `enable.auto.commit`,
    /// `max.poll.records` and `enable.partition.eof` are the handler consumer's to decide.
    pub fn set(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.consumer(|consumer| consumer.set(key, value))
    }

    /// Reaches the typed settings of the consumer underneath.
    ///
    /// ```no_run
    /// # use milena::consumer::ResetPolicy;
    /// # fn example(kafka: milena::Client) {
    /// let builder = kafka.batch_consumer("audit").consumer(|c| c.reset(ResetPolicy::Latest));
    /// # }
    /// ```
    pub fn consumer(mut self, change: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        self.settings.consumer = change(self.settings.consumer);
        self
    }

    /// Reaches the settings of the producer that writes retries, dead letters, and the output of an
    /// exactly-once consumer.
    pub fn producer(mut self, change: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        self.settings.producer = change(self.settings.producer);
        self
    }

    pub(super) fn guarantee(self, guarantee: Guarantee) -> Self {
        self.consumer(|consumer| consumer.guarantee(guarantee))
    }
}

impl<M> fmt::Debug for Builder<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("topics", &self.settings.topics)
            .field("options", &self.settings.options)
            .finish_non_exhaustive()
    }
}

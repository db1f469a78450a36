//! The settings that all handler consumers share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::control::Control;
use super::engine::{Mode, Options};
use super::hooks::Hooks;
use super::limiter::Limits;
use super::{Assigned, Handle, HandlerResult, OnFailure, Revoked, Stats};
use crate::Client;
use crate::config::bounded;
use crate::consumer::{ConsumerBuilder, Guarantee};
use crate::producer::ProducerBuilder;
use crate::table::Table;

/// The default revocation grace. It is longer than the consumer's own, which is meant for a quick
/// poll loop.
const GRACE: Duration = Duration::from_secs(30);

/// The settings of a handler consumer, which `run` checks and then starts. `M` is the kind.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::worker::OnFailure;
///
/// let summary = kafka
///     .throttled_consumer("billing")
///     .topics(["orders"])
///     .batch_records(100)
///     .concurrency(8)
///     .on_failure(OnFailure::retry(3).then_dead_letter("orders.dead"))
///     .shutdown_on_signal()
///     .run(|batch| async move {
///         println!("{} orders", batch.len());
///         Ok(())
///     })
///     .await?;
/// println!("{} records handled", summary.handled());
/// # Ok(()) }
/// ```
#[must_use = "a consumer does nothing until it is run"]
pub struct Builder<M> {
    pub(super) settings: RunSettings,
    /// Only a [`Typed`](super::Typed) kind has a value, which holds its codecs.
    pub(super) kind: Option<M>,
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
    pub(super) on_stats: Vec<(Duration, StatsCallback)>,
    pub(super) hooks: Hooks,
    pub(super) tables: Vec<Table>,
    pub(super) control: Arc<Control>,
}

impl<M> Builder<M> {
    pub(super) fn new(client: &Client, group: &str, mode: Mode) -> Self {
        let mut consumer = client.consumer().group(group);
        consumer.config.consumer.revocation_grace.get_or_insert(GRACE);
        let options = Options {
            mode,
            members: 1,
            batch_records: 500,
            batch_bytes: 16 << 20,
            max_wait: Duration::from_millis(100),
            has_own_batching: false,
            call_timeout: None,
            co_partitioning_timeout: Duration::from_secs(600),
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
            on_stats: Vec::new(),
            hooks: Hooks::default(),
            tables: Vec::new(),
            control: Arc::new(Control::new(client)),
        };
        Self { settings, kind: None }
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.settings.options);
        self
    }

    pub(super) fn with_limits(self, change: impl FnOnce(&mut Limits)) -> Self {
        self.settings.control.change_limits(change);
        self
    }

    /// The handle with which to control and monitor this consumer, from now until after its run.
    pub fn handle(&self) -> Handle {
        Handle::new(self.settings.control.clone())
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
    /// consumer they also share a clone of the handler, and so take turns.
    pub fn co_partitioned(self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.consumer(|consumer| consumer.co_partitioned(topics))
    }

    /// How long to wait while co-partitioned topics or tables differ in their number of partitions,
    /// or an assignment splits them, before the run ends with an error. Their records are held back
    /// meanwhile. The default is 10 minutes.
    pub fn co_partitioning_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.co_partitioning_timeout = bounded(timeout))
    }

    /// Delivers a newly assigned partition only once this table has caught up. A
    /// [co-partitioned](crate::table::TableBuilder::co_partitioned) table holds the partitions with
    /// the same numbers as those assigned, and reads each from its beginning.
    pub fn table(mut self, table: &Table) -> Self {
        self.settings.tables.push(table.clone());
        self
    }

    /// Calls a clone of `hook` with each member's new partitions. They deliver nothing until it has
    /// returned, and it can [choose](Assigned::seek) where they start. An error ends the run.
    ///
    /// A member's hooks run one at a time, in order. Each that is added is called.
    #[doc(alias = "onPartitionsAssigned")]
    pub fn on_assigned<F, Fut>(mut self, hook: F) -> Self
    where
        F: FnOnce(Assigned) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        self.settings.hooks.on_assigned(hook);
        self
    }

    /// Calls a clone of `hook` with the partitions that a member gives up, loses, or still has at a
    /// shutdown, once their calls have finished or been cancelled. An error ends the run.
    ///
    /// The rebalance waits for it, and it fails if it takes longer than the group or the
    /// [`shutdown_timeout`](Self::shutdown_timeout) allows. It cannot hold back a commit: records
    /// whose call has returned `Ok` are committed whatever it does.
    #[doc(alias("onPartitionsRevoked", "onPartitionsLost"))]
    pub fn on_revoked<F, Fut>(mut self, hook: F) -> Self
    where
        F: FnOnce(Revoked) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        self.settings.hooks.on_revoked(hook);
        self
    }

    /// Cancels a call that takes longer than this, and lets its records follow the
    /// [failure policy](Self::on_failure). A blocking call is only signalled, and fails when it
    /// returns. By default there is no limit.
    pub fn call_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.call_timeout = Some(bounded(timeout)))
    }

    /// The most records in one call. The default is 500, and 1 for a key-ordered consumer.
    pub fn batch_records(self, records: usize) -> Self {
        self.with(|options| (options.batch_records, options.has_own_batching) = (records, true))
    }

    /// Another name for [`batch_records`](Self::batch_records). It counts records, whereas the
    /// producer's `batch.size` counts bytes.
    pub fn batch_size(self, records: usize) -> Self {
        self.batch_records(records)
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
    #[doc(alias = "revocation.grace.ms")]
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
    /// block. Each callback that is added has an interval of its own.
    pub fn on_stats(
        mut self,
        interval: Duration,
        report: impl FnMut(Stats) + Send + 'static,
    ) -> Self {
        self.settings.on_stats.push((bounded(interval), Box::new(report)));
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

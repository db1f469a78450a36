//! Setting up a producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::accumulator::Accumulator;
use super::driver::Driver;
use super::handle::SendHook;
use super::report::Handlers;
use super::{Failed, PartitionCountChange, Partitioner, Producer, Record, Written};
use crate::client::Client;
use crate::cluster::Cluster;
use crate::config::{Acks, Compression, Config, KeyHash, ProducerSettings, Unkeyed, bounded};
use crate::error::{Error, Result};

impl Client {
    /// Starts setting up a producer, from this client's configuration.
    pub fn producer(&self) -> ProducerBuilder {
        let builder = ProducerBuilder {
            cluster: self.cluster().clone(),
            config: self.config().clone(),
            partitioner: None,
            handlers: Handlers::default(),
            hooks: Vec::new(),
            error: None,
        };
        #[cfg(feature = "opentelemetry")]
        if self.propagates_traces() {
            return builder.before_send(super::trace::add_context);
        }
        builder
    }
}

/// The settings of a [`Producer`]. Mistakes are reported by [`build`](Self::build).
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use std::time::Duration;
/// use milena::Compression;
///
/// let producer = kafka
///     .producer()
///     .compression(Compression::Zstd)
///     .linger(Duration::from_millis(20))
///     .on_failure(|failed| eprintln!("{} records failed: {}", failed.count(), failed.error()))
///     .build()?;
/// # Ok(()) }
/// ```
#[must_use = "a builder does nothing until `build` is called"]
pub struct ProducerBuilder {
    cluster: Cluster,
    config: Config,
    partitioner: Option<Arc<dyn Partitioner>>,
    handlers: Handlers,
    hooks: Vec<SendHook>,
    error: Option<Error>,
}

impl ProducerBuilder {
    /// Sets a property by its name in the Java client or in librdkafka. Those of connections and
    /// metadata are refused: set them on the client.
    #[doc(alias(
        "retries",
        "message.send.max.retries",
        "allow.auto.create.topics",
        "metadata.max.idle.ms",
        "transaction.two.phase.commit.enable"
    ))]
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.error = self.error.or(self.config.set_for_role(key, value).err());
        self
    }

    /// Who must hold a record before it counts as written. The default is [`Acks::All`], and any
    /// other turns idempotence off.
    #[doc(alias = "request.required.acks")]
    pub fn acks(self, acks: Acks) -> Self {
        self.with(|settings| settings.acks = acks)
    }

    /// Whether batches are numbered, so that a retry is never written twice. It is on by default.
    /// Without it, order is kept by sending one batch of a partition at a time.
    #[doc(alias = "enable.idempotence")]
    pub fn idempotence(self, on: bool) -> Self {
        self.with(|settings| settings.idempotence = Some(on))
    }

    /// Gives up order and idempotence, so that a partition's batches never wait for one another.
    #[doc(alias = "allow.reordering")]
    pub fn allow_reordering(self, allow: bool) -> Self {
        self.with(|settings| settings.allow_reordering = allow)
    }

    /// How batches are compressed. By default they are not.
    #[doc(alias("compression.type", "compression.codec"))]
    pub fn compression(self, compression: Compression) -> Self {
        self.with(|settings| settings.compression = compression)
    }

    /// The codec's level, in place of its default.
    #[doc(alias(
        "compression.level",
        "compression.gzip.level",
        "compression.lz4.level",
        "compression.zstd.level"
    ))]
    pub fn compression_level(self, level: i32) -> Self {
        self.with(|settings| settings.compression_level = Some(level))
    }

    /// Sends batches uncompressed to a broker whose produce requests cannot carry the codec, as
    /// librdkafka does. By default their records fail with [`Unsupported`](crate::ErrorKind::Unsupported).
    pub fn allow_uncompressed(self, allow: bool) -> Self {
        self.with(|settings| settings.allow_uncompressed = allow)
    }

    /// Makes a batch wait this long for more records, unless it fills up, is flushed, or can share
    /// a request with one that is ready.
    ///
    /// By default it waits up to 5 ms, and not at all if its broker is idle and the batch is
    /// awaited or follows a pause.
    #[doc(alias("linger.ms", "queue.buffering.max.ms"))]
    pub fn linger(self, linger: Duration) -> Self {
        self.with(|settings| settings.linger = Some(bounded(linger)))
    }

    /// The bytes, before compression, at which a batch is full.
    ///
    /// By default that is 256 KiB, and up to 1,000,000 bytes while the partition is backed up.
    #[doc(alias = "batch.size")]
    pub fn batch_bytes(self, bytes: usize) -> Self {
        self.with(|settings| settings.batch_bytes = Some(bytes))
    }

    /// The number of records at which a batch is full. By default only bytes count.
    #[doc(alias = "batch.num.messages")]
    pub fn batch_records(self, records: usize) -> Self {
        self.with(|settings| settings.batch_records = records)
    }

    /// The largest request, which also limits a record. The default is 1,000,000 bytes.
    #[doc(alias("max.request.size", "message.max.bytes"))]
    pub fn max_request_bytes(self, bytes: usize) -> Self {
        self.with(|settings| settings.max_request_bytes = bytes)
    }

    /// How many requests may await one broker's answer.
    ///
    /// By default five may. On a long link full requests may go beyond that, up to one for each
    /// millisecond of the round trip, and 64 at most.
    #[doc(alias("max.in.flight.requests.per.connection", "max.in.flight"))]
    pub fn max_in_flight(self, requests: usize) -> Self {
        self.with(|settings| settings.max_in_flight = Some(requests))
    }

    /// The memory for batches that await their outcome, with their spare capacity and bookkeeping.
    /// The default is 32 MiB.
    #[doc(alias("buffer.memory", "queue.buffering.max.kbytes"))]
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        self.with(|settings| settings.buffer_bytes = bytes)
    }

    /// The number of records that may await their outcome. By default only bytes count.
    #[doc(alias = "queue.buffering.max.messages")]
    pub fn buffer_records(self, records: usize) -> Self {
        self.with(|settings| settings.buffer_records = Some(records))
    }

    /// How long sending waits for room in the buffer. The default is 60 s.
    #[doc(alias = "max.block.ms")]
    pub fn max_block(self, time: Duration) -> Self {
        self.with(|settings| settings.max_block = bounded(time))
    }

    /// The time from enqueueing a record to its outcome. The default is 120 s, and `None` retries
    /// for ever.
    #[doc(alias("delivery.timeout.ms", "message.timeout.ms"))]
    pub fn delivery_timeout(self, time: impl Into<Option<Duration>>) -> Self {
        self.with(|settings| settings.delivery_timeout = time.into().map(bounded))
    }

    /// Keeps records waiting until the delivery timeout when the cluster refuses the connection
    /// itself (credentials, TLS, another protocol), as librdkafka does. By default, records that
    /// need metadata or a producer id then fail at once.
    pub fn wait_out_refusals(self, wait: bool) -> Self {
        self.with(|settings| settings.wait_out_refusals = wait)
    }

    /// Follows librdkafka where milena otherwise differs. This is for the rdkafka drop-in.
    ///
    /// - Topic names and timestamps before 1970 are left for the broker to judge.
    /// - A produce request times out with the delivery timeout, if that is the shorter.
    /// - An attempt that did not reach the partition's leader does not count against `retries`.
    /// - With a delivery timeout of 0.5 s or less, records do not wait for a missing topic.
    /// - A transactional id that has expired costs one abort, and not the producer.
    /// - [`Producer::begin`] does not wait for a new epoch. The transaction's records do.
    #[doc(hidden)]
    pub fn librdkafka_rules(self, on: bool) -> Self {
        self.with(|settings| settings.librdkafka_rules = on)
    }

    /// Ends the producer when a batch fails, so that no later record of its partition is written.
    /// It needs idempotence, and has no effect on a transactional producer.
    #[doc(alias = "enable.gapless.guarantee")]
    pub fn gapless(self, on: bool) -> Self {
        self.with(|settings| settings.gapless = on)
    }

    /// How keys choose partitions. The default is the Java client's [`KeyHash::Murmur2`].
    #[doc(alias("partitioner", "partitioner.ignore.keys"))]
    pub fn key_hash(self, hash: KeyHash) -> Self {
        self.with(|settings| settings.key_hash = hash)
    }

    /// Where records without a key go. The default is [`Unkeyed::Sticky`].
    #[doc(alias("partitioner", "partitioner.class"))]
    pub fn unkeyed(self, unkeyed: Unkeyed) -> Self {
        self.with(|settings| settings.unkeyed = unkeyed)
    }

    /// Your own rule for placing records, which comes before the built-in ones.
    #[doc(alias = "partitioner.class")]
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Makes the producer transactional: it then sends only between [`Producer::begin`] and the
    /// transaction's end, and fences earlier producers with the same id.
    #[doc(alias = "transactional.id")]
    pub fn transactional_id(self, id: impl Into<String>) -> Self {
        self.with(|settings| settings.transactional_id = Some(id.into()))
    }

    /// How long a transaction may stay open before its coordinator aborts it. The default is 60 s.
    #[doc(alias = "transaction.timeout.ms")]
    pub fn transaction_timeout(self, time: Duration) -> Self {
        self.with(|settings| settings.transaction_timeout = bounded(time))
    }

    /// Passes each record through `hook` once, on the caller's thread, before it gets a partition.
    /// Hooks run in the order in which they were added.
    ///
    /// ```no_run
    /// # fn example(kafka: milena::Client) -> milena::Result<()> {
    /// let producer = kafka.producer().before_send(|record| record.header("app", "shop")).build()?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "ProducerInterceptor")]
    pub fn before_send(
        mut self,
        hook: impl for<'a> Fn(Record<'a>) -> Record<'a> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    /// Calls `handler` with the records of each batch that is written, as the broker confirms it.
    /// That is each partition's order, unless a batch is confirmed only when it is sent again.
    ///
    /// Handlers run on the producer's task, before a `flush` that covers their records returns.
    /// Nothing is sent meanwhile, so they should not block.
    pub fn on_success(mut self, handler: impl FnMut(Written) + Send + 'static) -> Self {
        self.handlers.success = Some(Box::new(handler));
        self
    }

    /// Calls `handler` with the records that fail after they were enqueued, awaited or not. `flush`
    /// and `close` then no longer report them. It runs as [`on_success`](Self::on_success) does.
    pub fn on_failure(mut self, handler: impl FnMut(Failed) + Send + 'static) -> Self {
        self.handlers.failure = Some(Box::new(handler));
        self
    }

    /// Calls `handler` when the number of partitions of a topic in use changes, which moves keys.
    /// It runs as [`on_success`](Self::on_success) does.
    pub fn on_partition_count_change(
        mut self,
        handler: impl FnMut(PartitionCountChange) + Send + 'static,
    ) -> Self {
        self.handlers.partition_count = Some(Box::new(handler));
        self
    }

    /// Checks the settings and starts the producer. It connects when it is first used.
    pub fn build(self) -> Result<Producer> {
        let cluster = self.cluster.clone();
        let (producer, driver) = self.assemble()?;
        cluster.spawn(driver.run());
        Ok(producer)
    }

    /// The producer, and its task before it is started.
    pub(super) fn assemble(self) -> Result<(Producer, Driver)> {
        let Self { cluster, config, partitioner, handlers, hooks, error } = self;
        error.map_or(Ok(()), Err)?;
        let settings = config.producer;
        settings.validate()?;
        let (client, runtime) = (cluster.settings(), cluster.runtime());
        let accumulator = Arc::new(Accumulator::new(&settings, client, partitioner, runtime));
        let driver = Driver::new(cluster.clone(), settings.clone(), accumulator.clone(), handlers)?;
        cluster.meters().watch_partitions(Arc::downgrade(&accumulator) as _);
        Ok((Producer::new(cluster, settings, accumulator, hooks), driver))
    }

    fn with(mut self, change: impl FnOnce(&mut ProducerSettings)) -> Self {
        change(&mut self.config.producer);
        self
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProducerBuilder").field(&self.config.producer).finish()
    }
}

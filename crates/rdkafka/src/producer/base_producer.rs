//! The producers that report deliveries to a context.

use std::ffi::c_void;
use std::fmt;
use std::iter::once;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_util::future::select;
use milena::producer::{Delivery, Purge, Unkeyed};

use super::deliveries::{DeliveryTracker, Outcome, Reporting};
use super::partitioner::BorrowedPartitioner;
pub use super::record::BaseRecord;
use super::record::RawMessage;
pub use super::threaded::ThreadedProducer;
use super::transactions::{AbortCause, Transactions};
use super::{
    DefaultProducerContext, NoCustomPartitioner, Partitioner, Producer, ProducerContext,
    PurgeConfig,
};
use crate::TopicPartitionList;
use crate::client::{Client, creation};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use crate::consumer::ConsumerGroupMetadata;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
pub use crate::message::DeliveryResult;
use crate::message::ToBytes;
use crate::types::RDKafkaType;
use crate::util::{IntoOpaque, Timeout};
use crate::wait::{Deadline, surviving_panics};

/// A purge needs no broker. Only a callback that blocks the client's thread can take this long.
pub(super) const PURGE_LIMIT: Duration = Duration::from_secs(10);

/// The longest that rdkafka's polling thread takes to notice that its producer is being dropped.
const DROP_GRACE: Duration = Duration::from_millis(100);
/// While nothing has failed, so that whatever rdkafka would have delivered by then is delivered.
const FURTHER_DROP_GRACE: Duration = Duration::from_millis(400);

/// A producer whose callbacks run when the application calls [`poll`](Self::poll) or
/// [`flush`](Producer::flush). A message takes up room in the queue until then.
pub struct BaseProducer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    native: milena::producer::Producer,
    deliveries: Arc<DeliveryTracker>,
    transactions: Arc<Transactions>,
    reports_successes: bool,
    /// Where callbacks run, if one thread does all the polling.
    pub(super) poller: OnceLock<ThreadId>,
    _partitioner: Option<BorrowedPartitioner>,
    client: Client<C>,
    rule: PhantomData<fn() -> Part>,
}

impl<C, Part> BaseProducer<C, Part>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    /// Runs callbacks as they become due, for the whole of `timeout`. Zero runs those due now.
    /// Before rdkafka 0.38, it returns as soon as it has run any.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        match timeout.into() {
            Timeout::After(Duration::ZERO) => _ = self.serve(),
            timeout => self.serve_until(Deadline::after(timeout), |ran| ran && cfg!(before_0_38)),
        }
    }

    /// Copies a message into the queue, without waiting for anything. A message that is refused,
    /// as with `QueueFull`, is handed back and gets no report.
    #[allow(clippy::result_large_err, clippy::type_complexity, reason = "rdkafka's signature")]
    pub fn send<'a, K, P>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Result<(), (KafkaError, BaseRecord<'a, K, P, C::DeliveryOpaque>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        let (message, opaque) = record.split();
        let token = opaque.into_ptr().expose_provenance() as u64;
        match self.enqueue_with_token(&message.raw(), token) {
            Ok(()) => Ok(()),
            Err(error) => Err((error, BaseRecord::joined(message, Self::opaque_from_token(token)))),
        }
    }

    pub(super) fn new(
        config: &ClientConfig,
        context: C,
        reporting: Reporting,
    ) -> KafkaResult<Self> {
        let role = RDKafkaType::RD_KAFKA_PRODUCER;
        let client = Client::new(config, config.create_native_config()?, role, context)?;
        let config = &client.inner.config;
        let deliveries = Arc::new(DeliveryTracker::new(&client.inner, reporting));
        let (on_success, on_failure) = (deliveries.clone(), deliveries.clone());
        let abort_cause = AbortCause::default();
        let cause_of_batch = abort_cause.clone();
        let mut builder = (client.inner.kafka.producer())
            .librdkafka_rules(true)
            .gapless(config.flag("enable.gapless.guarantee"))
            .wait_out_refusals(true)
            .allow_uncompressed(true)
            .on_success(move |batch| on_success.on_batch_complete(Outcome::Written(batch)))
            .on_failure(move |batch| {
                cause_of_batch.note(batch.error());
                on_failure.on_batch_complete(Outcome::Failed(batch));
            });

        let is_sticky = config.number("sticky.partitioning.linger.ms") > 0;
        if !is_sticky && config.text("partitioner").ends_with("random") {
            builder = builder.unkeyed(Unkeyed::Random);
        }
        // SAFETY: the partitioner is dropped with the producer, which cannot outlive what `C`
        // borrows. As with rdkafka, a producer that is leaked must not have a context that borrows.
        #[allow(unsafe_code, reason = "rdkafka lets a context with a partitioner borrow")]
        let borrow = |_| unsafe { BorrowedPartitioner::new(client.context().clone(), is_sticky) };
        let partitioner = client.context().get_custom_partitioner().map(borrow);
        if let Some(borrowed) = &partitioner {
            builder = builder.partitioner(borrowed.partitioner());
        }

        let native = builder.build().map_err(creation)?;
        let transactions =
            Arc::new(Transactions::new(native.clone(), client.inner.events.clone(), abort_cause));
        let mut eos = config.flag("enable.idempotence").then(Default::default);
        let watched = (native.clone(), deliveries.clone(), transactions.clone());
        client.inner.start_monitoring(move |statistics| {
            let (native, deliveries, transactions) = &watched;
            deliveries.describe(native, statistics);
            eos = eos.as_ref().map(|before| transactions.describe(before));
            statistics.eos = eos.clone();
        });
        Ok(Self {
            reports_successes: !config.flag("delivery.report.only.error"),
            poller: OnceLock::new(),
            _partitioner: partitioner,
            rule: PhantomData,
            native,
            deliveries,
            transactions,
            client,
        })
    }

    pub(super) fn enqueue(&self, message: &RawMessage<'_>) -> KafkaResult<Delivery> {
        self.deliveries.send(message, 0, |record| self.native.try_enqueue(record))
    }

    fn enqueue_with_token(&self, message: &RawMessage<'_>, token: u64) -> KafkaResult<()> {
        self.deliveries.send(message, token, |record| self.native.try_enqueue_all(once(record)))
    }

    /// `should_stop` is told whether any callback has just run.
    pub(super) fn serve_until(&self, deadline: Deadline, should_stop: impl Fn(bool) -> bool) {
        loop {
            let work = self.client.inner.events.notifier.listen();
            if should_stop(self.serve()) || deadline.has_passed() {
                return;
            }
            deadline.block_on(work);
        }
    }

    /// Gives the messages under way a moment to arrive, without ending their linger.
    ///
    /// rdkafka's threaded producers do so by accident, and programs that never flush rely on it.
    pub(super) fn wait_before_dropping(&self) {
        let client = &self.client.inner;
        self.wait_for_reports(DROP_GRACE);
        let linger: f64 = client.config.text("linger.ms").parse().unwrap_or_default();
        let is_failing =
            client.kafka.metrics().brokers().iter().any(|it| it.last_error().is_some());
        if linger < DROP_GRACE.as_millis() as f64 && !is_failing {
            self.wait_for_reports(FURTHER_DROP_GRACE);
        }
    }

    fn wait_for_reports(&self, time: Duration) {
        let deadline = Deadline::after(time);
        loop {
            let progress = self.deliveries.progress.notified();
            if self.deliveries.unreported() == 0 || deadline.block_on(progress).is_none() {
                return;
            }
        }
    }

    /// Returns whether there was anything to serve.
    fn serve(&self) -> bool {
        let events = &self.client.inner.events;
        let count = events.len();
        for _ in 0..count {
            if let Some(event) = events.pop() {
                self.deliveries.progress.notify_waiters();
                self.client.serve(event);
            }
        }
        let has_reported = self.deliveries.report(|result, token| {
            let opaque = Self::opaque_from_token(token);
            if self.reports_successes || result.is_err() {
                self.client.context().delivery(result, opaque);
            }
        });
        has_reported || count > 0
    }

    #[allow(unsafe_code, reason = "`IntoOpaque` gives a value back only through a pointer")]
    fn opaque_from_token(token: u64) -> C::DeliveryOpaque {
        let pointer = std::ptr::with_exposed_provenance_mut::<c_void>(token as usize);
        // SAFETY: `send` made the token from this type. It comes here once: from `send` if milena
        // refused the record, or else from the delivery tracker, which reports each record once. A
        // future producer's tokens never reach those reports, and it does not call `send`.
        unsafe { C::DeliveryOpaque::from_ptr(pointer) }
    }

    fn drain(&self, deadline: Deadline) -> KafkaResult<()> {
        let serves = self.poller.get().is_none_or(|poller| *poller == thread::current().id());
        loop {
            let work = pin!(self.client.inner.events.notifier.listen());
            let progress = pin!(self.deliveries.progress.notified());
            // Sends without waiting for `linger.ms`. It is repeated because callbacks may have sent
            // more messages.
            drop(self.native.flush());
            if serves {
                self.serve();
            }
            if self.in_flight_count() == 0 {
                return Ok(());
            }
            if deadline.has_passed() {
                return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            }
            deadline.block_on(select(work, progress));
        }
    }
}

impl FromClientConfig for BaseProducer<DefaultProducerContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultProducerContext)
    }
}

impl<C, Part> FromClientConfigAndContext<C> for BaseProducer<C, Part>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Self::new(config, context, Reporting::Callbacks)
    }
}

impl<C, Part> Producer<C, Part> for BaseProducer<C, Part>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    fn client(&self) -> &Client<C> {
        &self.client
    }

    fn in_flight_count(&self) -> i32 {
        let count = self.deliveries.unreported() + self.client.inner.events.len();
        count.try_into().unwrap_or(i32::MAX)
    }

    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.drain(Deadline::after(timeout))
    }

    fn purge(&self, flags: PurgeConfig) {
        let purged = self.native.purge(match (flags.queue, flags.inflight) {
            (true, true) => Purge::All,
            (true, false) => Purge::Queued,
            (false, true) => Purge::InFlight,
            (false, false) => return,
        });
        if !flags.non_blocking {
            Deadline::after(PURGE_LIMIT).block_on(purged);
        }
    }

    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.transactions.init(Deadline::after(timeout))
    }

    fn begin_transaction(&self) -> KafkaResult<()> {
        self.transactions.begin()
    }

    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()> {
        self.transactions.send_offsets(offsets, cgm, Deadline::after(timeout))
    }

    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        // As in rdkafka, each step has the whole time.
        let timeout = timeout.into();
        self.flush(timeout)?;
        self.transactions.commit(Deadline::after(timeout))
    }

    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.transactions.abort(Deadline::after(timeout))
    }
}

impl<C, Part> fmt::Debug for BaseProducer<C, Part>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BaseProducer").field("name", &self.client.inner.name).finish()
    }
}

/// Discards what has no outcome yet, and reports every message.
impl<C, Part: Partitioner> Drop for BaseProducer<C, Part>
where
    C: ProducerContext<Part>,
{
    fn drop(&mut self) {
        let discarded = Deadline::after(PURGE_LIMIT).block_on(self.native.close_now());
        let (unsent, unknown) = discarded.map_or((0, 0), |it| (it.not_written(), it.unknown()));
        if unsent + unknown > 0 {
            let text = format!(
                "Producer dropped with {} message(s) undelivered, which are discarded ({unknown} \
                 may have been written): call flush() first",
                unsent + unknown
            );
            self.client.inner.events.log(RDKafkaLogLevel::Warning, "TERMINATE", text);
        }
        // A callback that panics still consumes its report, so this loop ends.
        while !surviving_panics(|| _ = self.serve()) && self.deliveries.unreported() > 0 {}
    }
}

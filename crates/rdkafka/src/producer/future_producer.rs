//! The producer that reports each delivery through a future.

use std::error::Error;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use milena::producer::{Receipt, Record};

use super::deliveries::Reporting;
pub use super::record::FutureRecord;
use super::{
    BaseProducer, DeliveryResult, NoCustomPartitioner, PARTITION_UA, Partitioner, Producer,
    ProducerContext, ThreadedProducer,
};
use crate::client::{ClientContext, DefaultClientContext, OAuthToken};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode, delivery_code};
use crate::message::{Message, OwnedMessage, Produced, Timestamp, ToBytes};
use crate::statistics::Statistics;
use crate::topic_partition_list::INVALID;
use crate::util::{AsyncRuntime, DefaultRuntime, Timeout};
use crate::wait::Deadline;

const QUEUE_RETRY: Duration = Duration::from_millis(100);

/// The partition and the offset at which a message was written.
#[cfg(before_0_38)]
type Delivery = (i32, i64);

/// Where a message was written.
#[cfg(not(before_0_38))]
#[derive(Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The partition.
    pub partition: i32,
    /// The offset, or -1001 under `acks=0`.
    pub offset: i64,
    /// The message's time in the log.
    pub timestamp: Timestamp,
}

/// Where a message was written, or the message and why it was not.
pub type OwnedDeliveryResult = Result<Delivery, (KafkaError, OwnedMessage)>;

/// A producer for async code, on any executor. Clones share it, and dropping the last one discards
/// what is not delivered within half a second at most. Its context's callbacks run on a plain
/// thread of its own.
#[must_use = "dropping the producer discards its messages"]
pub struct FutureProducer<C = DefaultClientContext, R = DefaultRuntime, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ClientContext + 'static,
{
    producer: Arc<ThreadedProducer<FutureProducerContext<C>, Part>>,
    runtime: PhantomData<R>,
}

impl<C, R> FutureProducer<C, R>
where
    C: ClientContext + 'static,
    R: AsyncRuntime,
{
    /// Queues a message and waits for its outcome. `queue_timeout` limits only the wait for room
    /// in the queue; `message.timeout.ms` limits the rest.
    ///
    /// Nothing happens until the first poll. Once the message is queued, cancelling abandons only
    /// the wait.
    pub async fn send<K, P, T>(
        &self,
        mut record: FutureRecord<'_, K, P>,
        queue_timeout: T,
    ) -> OwnedDeliveryResult
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
        T: Into<Timeout>,
    {
        let (timeout, mut deadline) = (queue_timeout.into(), None);
        loop {
            let error;
            (error, record) = match self.send_result(record) {
                Ok(mut delivery) => return std::future::poll_fn(|cx| delivery.outcome(cx)).await,
                Err(refusal) => refusal,
            };
            let left = deadline.get_or_insert_with(|| Deadline::after(timeout)).remaining();
            if left.is_zero() || error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err((error, unsent(record)));
            }
            R::delay_for(QUEUE_RETRY.min(left)).await;
        }
    }

    /// Queues a message now, or hands it back. Dropping the future does not stop the message.
    #[allow(clippy::result_large_err, reason = "rdkafka's signature")]
    pub fn send_result<'a, K, P>(
        &self,
        record: FutureRecord<'a, K, P>,
    ) -> Result<DeliveryFuture, (KafkaError, FutureRecord<'a, K, P>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        match self.base().enqueue(&record.raw()) {
            Ok(delivery) => Ok(DeliveryFuture(Some(delivery))),
            Err(error) => Err((error, record)),
        }
    }

    /// Runs callbacks on this thread as well, which is never needed.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.producer.poll(timeout);
    }
}

impl<C: ClientContext + 'static, R, Part: Partitioner> FutureProducer<C, R, Part> {
    fn base(&self) -> &BaseProducer<FutureProducerContext<C>, Part> {
        self.producer.base()
    }
}

fn unsent<K: ToBytes + ?Sized, P: ToBytes + ?Sized>(it: FutureRecord<'_, K, P>) -> OwnedMessage {
    OwnedMessage::new(
        it.payload.map(|payload| payload.to_bytes().to_vec()),
        it.key.map(|key| key.to_bytes().to_vec()),
        it.topic.to_owned(),
        it.timestamp.map_or(Timestamp::NotAvailable, Timestamp::CreateTime),
        it.partition.unwrap_or(PARTITION_UA),
        0,
        it.headers,
    )
}

impl<C: ClientContext + 'static, R> Clone for FutureProducer<C, R> {
    fn clone(&self) -> Self {
        Self { producer: self.producer.clone(), runtime: PhantomData }
    }
}

impl<R: AsyncRuntime> FromClientConfig for FutureProducer<DefaultClientContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultClientContext)
    }
}

impl<C, R> FromClientConfigAndContext<C> for FutureProducer<C, R>
where
    C: ClientContext + 'static,
    R: AsyncRuntime,
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let context = FutureProducerContext(context);
        let producer = ThreadedProducer::new(config, context, Reporting::Futures)?;
        Ok(Self { producer: Arc::new(producer), runtime: PhantomData })
    }
}

impl<C, R, Part> Producer<FutureProducerContext<C>, Part> for FutureProducer<C, R, Part>
where
    C: ClientContext + 'static,
    R: AsyncRuntime,
    Part: Partitioner,
{
    by_base_producer!(FutureProducerContext<C>);
}

/// The outcome of a queued message. It is never [`Canceled`](oneshot::Canceled), unless it is
/// polled again after its end.
pub struct DeliveryFuture(Option<milena::producer::Delivery>);

impl DeliveryFuture {
    #[inline]
    fn outcome(&mut self, cx: &mut Context<'_>) -> Poll<OwnedDeliveryResult> {
        let Some(delivery) = &mut self.0 else { return Poll::Pending };
        let outcome = ready!(delivery.poll_unpin(cx));
        let delivery = self.0.take();
        Poll::Ready(outcome.map(written).map_err(|error| failed(&error, delivery)))
    }
}

impl Future for DeliveryFuture {
    type Output = Result<OwnedDeliveryResult, oneshot::Canceled>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.0.is_none() {
            Poll::Ready(Err(oneshot::Canceled))
        } else {
            self.outcome(cx).map(Ok)
        }
    }
}

#[inline]
fn written(receipt: Receipt) -> Delivery {
    let timestamp = Timestamp::from_native(Some(receipt.timestamp()), receipt.timestamp_type());
    delivery(receipt.partition(), receipt.offset().unwrap_or(INVALID), timestamp)
}

#[cfg(not(before_0_38))]
#[inline]
fn delivery(partition: i32, offset: i64, timestamp: Timestamp) -> Delivery {
    Delivery { partition, offset, timestamp }
}

#[cfg(before_0_38)]
#[inline]
fn delivery(partition: i32, offset: i64, _: Timestamp) -> Delivery {
    (partition, offset)
}

#[cold]
fn failed(
    error: &milena::Error,
    delivery: Option<milena::producer::Delivery>,
) -> (KafkaError, OwnedMessage) {
    // A delivery that has ended gives its outcome again at once.
    let rejected = delivery.and_then(|delivery| delivery.or_record().now_or_never()?.err());
    let record = rejected.map_or(Record::to(""), |rejected| rejected.into_record());
    let message = Produced::new(&record, None, None).message().detach();
    (KafkaError::MessageProduction(delivery_code(error)), message)
}

/// The context of a [`FutureProducer`], around the application's own.
#[derive(Clone)]
pub struct FutureProducerContext<C: ClientContext + 'static>(C);

impl<C: ClientContext + 'static> ClientContext for FutureProducerContext<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        self.0.log(level, fac, log_message);
    }

    fn stats(&self, statistics: Statistics) {
        self.0.stats(statistics);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.0.stats_raw(statistics);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.0.generate_oauth_token(config)
    }
}

/// A [`FutureProducer`] does not need this itself, since its futures are woken without a channel.
impl<C, Part> ProducerContext<Part> for FutureProducerContext<C>
where
    C: ClientContext + 'static,
    Part: Partitioner,
{
    type DeliveryOpaque = Box<oneshot::Sender<OwnedDeliveryResult>>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Self::DeliveryOpaque) {
        let outcome =
            result.as_ref().map(|it| delivery(it.partition(), it.offset(), it.timestamp()));
        // Nobody need be waiting.
        let _ = waiter.send(outcome.map_err(|(error, it)| (error.clone(), it.detach())));
    }
}

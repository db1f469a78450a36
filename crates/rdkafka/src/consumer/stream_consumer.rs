//! The consumer that is polled from async code.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::base_consumer::PartitionQueue;
use super::queue::{MessageQueue, Wait};
use super::serve::Step;
use super::{BaseConsumer, ConsumerContext, DefaultConsumerContext};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult};
use crate::message::BorrowedMessage;
use crate::util::{AsyncRuntime, DefaultRuntime};

/// A consumer for async code, on any executor. Callbacks run inside the task that reads it, and a
/// task that is waiting for a message keeps it in its group. Dropping it is as with a
/// [`BaseConsumer`].
#[must_use = "dropping the consumer closes it"]
pub struct StreamConsumer<C = DefaultConsumerContext, R = DefaultRuntime>
where
    C: ConsumerContext,
{
    pub(super) base: Arc<BaseConsumer<C>>,
    runtime: PhantomData<R>,
}

impl<C, R> StreamConsumer<C, R>
where
    C: ConsumerContext + 'static,
{
    /// The messages and errors, without end. Several streams may share them.
    pub fn stream(&self) -> MessageStream<'_, C> {
        MessageStream { consumer: &self.base, queue: &self.base.queues.main, wait: None }
    }

    /// The next message or error. It is cancel-safe.
    pub async fn recv(&self) -> Result<BorrowedMessage<'_>, KafkaError> {
        let mut stream = self.stream();
        poll_fn(|cx| stream.poll_item(cx)).await
    }

    /// See [`BaseConsumer::split_partition_queue`].
    pub fn split_partition_queue(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> Option<StreamPartitionQueue<C, R>> {
        let partition_queue = self.base.split_partition_queue(topic, partition)?;
        Some(StreamPartitionQueue { partition_queue, runtime: PhantomData })
    }
}

impl<R: AsyncRuntime> FromClientConfig for StreamConsumer<DefaultConsumerContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultConsumerContext)
    }
}

impl<C, R> FromClientConfigAndContext<C> for StreamConsumer<C, R>
where
    C: ConsumerContext + 'static,
    R: AsyncRuntime,
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let base = Arc::new(BaseConsumer::from_config_and_context(config, context)?);
        Ok(Self { base, runtime: PhantomData })
    }
}

/// One partition's messages, from [`StreamConsumer::split_partition_queue`].
pub struct StreamPartitionQueue<C, R = DefaultRuntime>
where
    C: ConsumerContext,
{
    partition_queue: PartitionQueue<C>,
    runtime: PhantomData<R>,
}

impl<C: ConsumerContext, R> StreamPartitionQueue<C, R> {
    /// See [`StreamConsumer::stream`].
    pub fn stream(&self) -> MessageStream<'_, C> {
        MessageStream {
            consumer: &self.partition_queue.consumer,
            queue: &self.partition_queue.queue,
            wait: None,
        }
    }

    /// The next message or error. It is cancel-safe.
    pub async fn recv(&self) -> Result<BorrowedMessage<'_>, KafkaError> {
        let mut stream = self.stream();
        poll_fn(|cx| stream.poll_item(cx)).await
    }
}

/// A queue's messages and errors. It never ends, and dropping it loses nothing.
pub struct MessageStream<'a, C: ConsumerContext> {
    consumer: &'a BaseConsumer<C>,
    queue: &'a MessageQueue,
    wait: Option<Wait<'a>>,
}

impl<'a, C: ConsumerContext> MessageStream<'a, C> {
    #[inline]
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<KafkaResult<BorrowedMessage<'a>>> {
        loop {
            match (self.consumer.step(self.queue), &mut self.wait) {
                (Step::Item(item), wait) => {
                    *wait = None;
                    return Poll::Ready(item);
                }
                (Step::Idle, None) => self.wait = Some(self.queue.wait()),
                (Step::Idle, Some(wait)) => {
                    ready!(Pin::new(wait).poll(cx));
                    self.wait = None;
                }
                // Yield after a callback. It may have woken other work of this task, or be due
                // again at once, and looping here would starve that work.
                (Step::Interrupted | Step::Served, _) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }
}

impl<'a, C: ConsumerContext> Stream for MessageStream<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_item(cx).map(Some)
    }
}

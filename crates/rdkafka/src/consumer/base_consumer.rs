//! The consumer that is polled from a thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use milena::TopicPartition;

use super::inner::{CLOSE_LIMIT, ConsumerInner};
use super::queue::{MessageQueue, Queues};
use super::serve::{ASKED_TO_CLOSE, OPEN, Step};
use super::{ConsumerContext, DefaultConsumerContext};
use crate::client::{Client, creation};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::message::BorrowedMessage;
use crate::types::RDKafkaType;
use crate::util::Timeout;
use crate::wait::{Callback, Deadline, surviving_panics};

/// A consumer that the application polls. In a group, it must do so within every
/// `max.poll.interval.ms`.
///
/// Dropping it runs the revoke callback, commits if that is automatic, and leaves the group. It
/// waits at most ten seconds for the brokers.
pub struct BaseConsumer<C = DefaultConsumerContext>
where
    C: ConsumerContext,
{
    pub(super) queues: Arc<Queues>,
    pub(super) stage: AtomicU8,
    pub(super) inner: Arc<ConsumerInner>,
    pub(super) client: Client<C>,
}

impl<C: ConsumerContext> BaseConsumer<C> {
    /// Waits for a message or an error, and runs the callbacks that become due meanwhile. Unless
    /// the timeout is [`Never`](Timeout::Never), a rebalance or an automatic commit ends the wait
    /// early, with `None`.
    #[inline]
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.poll_queue(&self.queues.main, timeout.into())
    }

    /// Polls for ever.
    pub fn iter(&self) -> Iter<'_, C> {
        Iter(self)
    }

    /// Gives a partition a queue of its own from now on, whether or not it is assigned yet. The
    /// consumer must still be polled, for its callbacks.
    pub fn split_partition_queue(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> Option<PartitionQueue<C>> {
        if partition < 0 || topic.contains('\0') {
            return None;
        }
        let queue = self.queues.split(&self.inner, TopicPartition::new(topic, partition));
        Some(PartitionQueue { queue, consumer: self.clone() })
    }

    /// Starts to close the consumer. Poll it until it is [`closed`](Self::closed).
    pub fn close_queue(&self) -> KafkaResult<()> {
        if !self.inner.has_group {
            return Err(KafkaError::ConsumerQueueClose(RDKafkaErrorCode::UnknownGroup));
        }
        if self.stage.compare_exchange(OPEN, ASKED_TO_CLOSE, SeqCst, SeqCst).is_ok() {
            self.inner.events.notifier.notify();
        }
        Ok(())
    }

    /// Whether it has committed and left its group.
    pub fn closed(&self) -> bool {
        self.inner.is_closed.load(SeqCst)
    }

    /// Calls `f` whenever the main queue was empty and gets something. It runs on the client's own
    /// thread, so it should only wake whoever polls.
    pub fn set_nonempty_callback<F>(&mut self, f: F)
    where
        F: Fn() + Send + Sync + 'static,
    {
        self.call_when_ready(&self.queues.main, Arc::new(f));
    }

    fn call_when_ready(&self, queue: &MessageQueue, callback: Callback) {
        queue.set_callback(Some((callback, self.inner.runtime.clone())));
    }

    #[inline]
    fn poll_queue(
        &self,
        queue: &MessageQueue,
        timeout: Timeout,
    ) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        // Created lazily, so that a poll which finds a message ready reads no clock and allocates
        // nothing.
        let (mut deadline, mut wait) = (None, None);
        loop {
            let is_idle = match self.step(queue) {
                Step::Item(item) => return Some(item),
                Step::Interrupted if timeout != Timeout::Never => return None,
                Step::Interrupted | Step::Served => false,
                Step::Idle => true,
            };
            if timeout == Timeout::After(Duration::ZERO) {
                return None;
            }
            let deadline = *deadline.get_or_insert_with(|| Deadline::after(timeout));
            if deadline.has_passed() {
                return None;
            }
            match wait.take() {
                Some(wait) if is_idle => drop(deadline.block_on(wait)),
                None if is_idle => wait = Some(queue.wait()),
                _ => {}
            }
        }
    }
}

impl FromClientConfig for BaseConsumer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultConsumerContext)
    }
}

impl<C: ConsumerContext> FromClientConfigAndContext<C> for BaseConsumer<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let role = RDKafkaType::RD_KAFKA_CONSUMER;
        let client = Client::new(config, config.create_native_config()?, role, context)?;
        if config.get("group.id") == Some("") {
            return Err(creation("rdkafka consumer queue not available"));
        }
        let inner = ConsumerInner::start(&client.inner)?;
        let queues = Arc::new(Queues::new(&inner));
        inner.queues.get_or_init(|| Arc::downgrade(&queues));
        Ok(Self { queues, stage: AtomicU8::new(OPEN), inner, client })
    }
}

impl<C: ConsumerContext> fmt::Debug for BaseConsumer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client = &self.client.inner;
        f.debug_struct("BaseConsumer")
            .field("name", &client.name)
            .field("group_id", &self.inner.has_group.then(|| client.config.text("group.id")))
            .finish()
    }
}

/// Closing polls no messages, so it cannot commit one that the application never saw.
impl<C: ConsumerContext> Drop for BaseConsumer<C> {
    fn drop(&mut self) {
        self.queues.main.set_callback(None);
        if self.close_queue().is_err() {
            return;
        }
        surviving_panics(|| _ = self.start_closing());
        let deadline = Deadline::after(CLOSE_LIMIT);
        loop {
            let notified = self.inner.events.notifier.listen();
            let is_over = self.closed() || deadline.has_passed();
            for _ in 0..self.inner.events.len() {
                surviving_panics(|| _ = self.inner.events.pop().map(|event| self.serve(event)));
            }
            if is_over {
                return;
            }
            deadline.block_on(notified);
        }
    }
}

/// The iterator of [`BaseConsumer::iter`]. It never ends.
pub struct Iter<'a, C: ConsumerContext>(&'a BaseConsumer<C>);

impl<'a, C: ConsumerContext> Iterator for Iter<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.poll(Timeout::Never)
    }
}

impl<'a, C: ConsumerContext> IntoIterator for &'a BaseConsumer<C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;
    type IntoIter = Iter<'a, C>;

    fn into_iter(self) -> Iter<'a, C> {
        self.iter()
    }
}

/// One partition's messages, from [`BaseConsumer::split_partition_queue`]. While there is no such
/// handle, they wait.
pub struct PartitionQueue<C: ConsumerContext> {
    pub(super) queue: Arc<MessageQueue>,
    pub(super) consumer: Arc<BaseConsumer<C>>,
}

impl<C: ConsumerContext> PartitionQueue<C> {
    /// Waits for a message or an error of this partition.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll_queue(&self.queue, timeout.into())
    }

    /// See [`BaseConsumer::set_nonempty_callback`].
    pub fn set_nonempty_callback<F>(&mut self, f: F)
    where
        F: Fn() + Send + Sync + 'static,
    {
        self.consumer.call_when_ready(&self.queue, Arc::new(f));
    }
}

impl<C: ConsumerContext> Drop for PartitionQueue<C> {
    fn drop(&mut self) {
        // The other reference is the consumer's. A handle from a later split keeps its callback.
        if Arc::strong_count(&self.queue) == 2 {
            self.queue.set_callback(None);
        }
    }
}

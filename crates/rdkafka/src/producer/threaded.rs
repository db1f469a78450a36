//! A base producer with a thread that polls it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use futures_channel::oneshot;

use super::base_producer::PURGE_LIMIT;
use super::deliveries::Reporting;
use super::{
    BaseProducer, BaseRecord, DefaultProducerContext, NoCustomPartitioner, Partitioner, Producer,
    ProducerContext,
};
use crate::client::creation;
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult};
use crate::message::ToBytes;
use crate::util::Timeout;
use crate::wait::{Deadline, surviving_panics};

/// A producer whose callbacks run on a plain thread of its own. Clones share it, and dropping the
/// last one discards what is not delivered within half a second at most.
#[must_use = "dropping the producer discards its messages"]
pub struct ThreadedProducer<C, Part: Partitioner = NoCustomPartitioner>(
    Arc<PollingThread<C, Part>>,
)
where
    C: ProducerContext<Part> + 'static;

struct PollingThread<C: ProducerContext<Part>, Part: Partitioner> {
    producer: Arc<BaseProducer<C, Part>>,
    should_stop: Arc<AtomicBool>,
    ended: oneshot::Receiver<()>,
}

impl<C, Part> ThreadedProducer<C, Part>
where
    Part: Partitioner,
    C: ProducerContext<Part> + 'static,
{
    /// See [`BaseProducer::send`].
    #[allow(clippy::result_large_err, clippy::type_complexity, reason = "rdkafka's signature")]
    pub fn send<'a, K, P>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Result<(), (KafkaError, BaseRecord<'a, K, P, C::DeliveryOpaque>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.base().send(record)
    }

    /// Runs callbacks on this thread as well, which is never needed.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.base().poll(timeout);
    }

    pub(super) fn base(&self) -> &BaseProducer<C, Part> {
        &self.0.producer
    }

    pub(super) fn new(config: &ClientConfig, context: C, reporting: Reporting) -> KafkaResult<Self>
    where
        Part: 'static,
    {
        let producer = Arc::new(BaseProducer::new(config, context, reporting)?);
        let should_stop = Arc::new(AtomicBool::new(false));
        let (running, ended) = oneshot::channel::<()>();
        let (polled, stop) = (producer.clone(), should_stop.clone());
        let poll = move || {
            let serve =
                || polled.serve_until(Deadline::after(Timeout::Never), |_| stop.load(SeqCst));
            while !surviving_panics(serve) {}
            // Drop the producer before signalling, so that the thread waiting in `drop` holds the
            // last reference.
            drop((polled, running));
        };
        let builder = thread::Builder::new().name("producer polling thread".to_owned());
        let thread = builder.spawn(poll).map_err(creation)?;
        producer.poller.get_or_init(|| thread.thread().id());
        Ok(Self(Arc::new(PollingThread { producer, should_stop, ended })))
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> Drop for PollingThread<C, Part> {
    fn drop(&mut self) {
        let is_own_thread = self.producer.poller.get() == Some(&thread::current().id());
        if !is_own_thread {
            self.producer.wait_before_dropping();
        }
        self.should_stop.store(true, SeqCst);
        self.producer.client().inner.events.notifier.notify();
        // A thread that is held up in a callback is left to drop the producer itself.
        if !is_own_thread {
            Deadline::after(PURGE_LIMIT).block_on(&mut self.ended);
        }
    }
}

impl FromClientConfig for ThreadedProducer<DefaultProducerContext, NoCustomPartitioner> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultProducerContext)
    }
}

impl<C, Part> FromClientConfigAndContext<C> for ThreadedProducer<C, Part>
where
    Part: Partitioner + Send + Sync + 'static,
    C: ProducerContext<Part> + 'static,
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Self::new(config, context, Reporting::Callbacks)
    }
}

impl<C, Part> Producer<C, Part> for ThreadedProducer<C, Part>
where
    Part: Partitioner,
    C: ProducerContext<Part> + 'static,
{
    by_base_producer!(C);
}

impl<C: ProducerContext + 'static> Clone for ThreadedProducer<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

//! Writing messages.
//!
//! - [`BaseProducer`] reports deliveries to its context when the application polls it.
//! - [`ThreadedProducer`] has a thread that does the polling.
//! - [`FutureProducer`] gives a future for each message.
//!
//! Dropping a producer discards what it has not delivered, so [`flush`](Producer::flush) it first.

/// Implements [`Producer`]'s calls by those of `self.base()`.
macro_rules! by_base_producer {
    ($context:ty) => {
        fn client(&self) -> &$crate::client::Client<$context> {
            self.base().client()
        }

        fn in_flight_count(&self) -> i32 {
            self.base().in_flight_count()
        }

        fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.base().flush(timeout)
        }

        fn purge(&self, flags: $crate::producer::PurgeConfig) {
            self.base().purge(flags);
        }

        fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.base().init_transactions(timeout)
        }

        fn begin_transaction(&self) -> KafkaResult<()> {
            self.base().begin_transaction()
        }

        fn send_offsets_to_transaction<T: Into<Timeout>>(
            &self,
            offsets: &$crate::TopicPartitionList,
            cgm: &$crate::consumer::ConsumerGroupMetadata,
            timeout: T,
        ) -> KafkaResult<()> {
            self.base().send_offsets_to_transaction(offsets, cgm, timeout)
        }

        fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.base().commit_transaction(timeout)
        }

        fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.base().abort_transaction(timeout)
        }
    };
}

pub mod base_producer;
pub mod future_producer;

mod deliveries;
mod partitioner;
mod record;
mod threaded;
mod transactions;

use std::sync::Arc;

pub use base_producer::{BaseProducer, BaseRecord, DeliveryResult, ThreadedProducer};
pub use future_producer::{DeliveryFuture, FutureProducer, FutureRecord};
pub use partitioner::{NoCustomPartitioner, PARTITION_UA, Partitioner};

use crate::TopicPartitionList;
use crate::client::{Client, ClientContext};
use crate::consumer::ConsumerGroupMetadata;
use crate::error::KafkaResult;
use crate::util::{IntoOpaque, Timeout};

/// The callbacks of a producer.
pub trait ProducerContext<Part: Partitioner = NoCustomPartitioner>: ClientContext {
    /// A value that goes in with each message and comes out with its report.
    type DeliveryOpaque: IntoOpaque;

    /// Takes the outcome of a message. Every message that was accepted has exactly one.
    fn delivery(&self, delivery_result: &DeliveryResult<'_>, delivery_opaque: Self::DeliveryOpaque);

    /// A rule for placing messages, in place of the `partitioner` property.
    fn get_custom_partitioner(&self) -> Option<&Part> {
        None
    }
}

/// A context that logs, and ignores deliveries.
#[derive(Clone)]
pub struct DefaultProducerContext;

impl ClientContext for DefaultProducerContext {}

impl ProducerContext<NoCustomPartitioner> for DefaultProducerContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// What all three producers can do. The calls with a timeout block the thread.
pub trait Producer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    /// The client underneath.
    fn client(&self) -> &Client<C>;

    /// The application's callbacks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// Messages whose delivery has not been reported, and other callbacks that wait for a poll.
    fn in_flight_count(&self) -> i32;

    /// Sends without lingering, and waits until every message has been reported.
    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Discards messages, which are reported with `PurgeQueue` or `PurgeInflight`.
    fn purge(&self, flags: PurgeConfig);

    /// Fences earlier producers with this `transactional.id`, and ends what they left open. It
    /// comes once, before any other transactional call.
    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Opens a transaction, to which every message belongs until it ends.
    fn begin_transaction(&self) -> KafkaResult<()>;

    /// Commits a group's offsets, each the next to read, if the transaction commits.
    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()>;

    /// Flushes, and commits the transaction. The error says whether to try again or to abort.
    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Discards what is not yet sent, and aborts the transaction.
    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;
}

/// What [`Producer::purge`] discards. By default, nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct PurgeConfig {
    queue: bool,
    inflight: bool,
    non_blocking: bool,
}

impl PurgeConfig {
    /// Discards messages that are not on their way to a broker.
    pub fn queue(self) -> Self {
        Self { queue: true, ..self }
    }

    /// Gives up on those that are. They may be written.
    pub fn inflight(self) -> Self {
        Self { inflight: true, ..self }
    }

    /// Returns before the messages are discarded.
    pub fn non_blocking(self) -> Self {
        Self { non_blocking: true, ..self }
    }

    /// Undoes [`queue`](Self::queue).
    pub fn no_queue(self) -> Self {
        Self { queue: false, ..self }
    }

    /// Undoes [`inflight`](Self::inflight).
    pub fn no_inflight(self) -> Self {
        Self { inflight: false, ..self }
    }

    /// Undoes [`non_blocking`](Self::non_blocking).
    pub fn blocking(self) -> Self {
        Self { non_blocking: false, ..self }
    }
}

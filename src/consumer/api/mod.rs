//! What the application holds: the consumer, its queues and streams, and its events.
//!
//! Each call takes the core's lock briefly, or waits for a request on the client's runtime.

mod builder;
mod control;
mod event;
mod offsets;
mod queue;
mod reader;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::ConsumerBuilder;
pub use self::event::{Assignment, CommitReport, Event, Revocation};
pub use self::offsets::PendingCommit;
pub use self::queue::{EventStream, Queue, RecordStream};
use self::reader::Reader;
use super::batch::Batch;
use super::core::QueueId;
use super::tasks::{Locked, Shared, close_timed_out};
use crate::cluster::Cluster;
use crate::config::bounded;
use crate::error::Result;
use crate::topic::TopicPartition;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads partitions that a group assigns to it, or that the application does.
///
/// Clones are handles to one consumer, and every method may be called from any task or executor.
/// Dropping the last handle, queue and stream starts a [`close`](Self::close) in the background,
/// which a program that then exits does not wait for.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// let consumer = kafka.consumer().group("billing").topics(["orders"]).build()?;
/// loop {
///     let batch = match consumer.recv().await {
///         Ok(batch) => batch,
///         Err(error) if error.is_fatal() => return Err(error),
///         Err(error) => {
///             eprintln!("{error}");
///             continue;
///         }
///     };
///     for record in &batch {
///         println!("{}: {:?}", record.offset(), record.value());
///     }
///     batch.done(); // Only records that are marked done are committed.
/// }
/// # }
/// ```
#[doc(alias("KafkaConsumer", "StreamConsumer", "BaseConsumer"))]
#[derive(Clone)]
pub struct Consumer(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.lock().close(CLOSE_TIMEOUT);
    }
}

impl Consumer {
    /// Waits for the next records. Mark them [`done`](Batch::done) to have them committed.
    ///
    /// It answers rebalances by itself, and coming back here is what lets one go ahead. A member
    /// that does not come back within `max.poll.interval.ms` leaves its group until it does.
    ///
    /// An error that is not [fatal](crate::Error::is_fatal) leaves the consumer usable, and other
    /// partitions go on. Retriable failures are retried, and reported only once they have
    /// lasted for the client's [`api_timeout`](crate::ClientBuilder::api_timeout).
    ///
    /// Cancel-safe: records leave the consumer only in the poll that returns them.
    #[doc(alias = "poll")]
    pub async fn recv(&self) -> Result<Batch> {
        queue::recv(self.reader(QueueId::MAIN)).await
    }

    /// Like [`recv`](Self::recv), but also returns rebalances and other events. Cancel-safe.
    pub async fn next_event(&self) -> Result<Event> {
        queue::next_event(self.reader(QueueId::MAIN)).await
    }

    /// Like [`next_event`](Self::next_event), but returns `None` instead of waiting.
    pub fn try_next_event(&self) -> Result<Option<Event>> {
        queue::try_next_event(self.reader(QueueId::MAIN))
    }

    /// The records, one at a time. Mark each [`done`](super::Record::done) to have it committed.
    pub fn records(&self) -> RecordStream {
        RecordStream::new(self.reader(QueueId::MAIN), self.clone(), None)
    }

    /// The events as a stream, which can also be polled by hand.
    pub fn events(&self) -> EventStream {
        EventStream::new(self.reader(QueueId::MAIN), self.clone(), None)
    }

    /// Gives these partitions a queue of their own, now and whenever they are assigned later. A
    /// partition that already has one moves to the new queue.
    #[doc(alias = "split_partition_queue")]
    pub fn queue(&self, partitions: impl IntoIterator<Item: Into<TopicPartition>>) -> Queue {
        Queue::new(self.clone(), partitions.into_iter().map(Into::into).collect())
    }

    /// [`close_within`](Self::close_within) 30 seconds. Cancel-safe.
    pub async fn close(&self) -> Result<()> {
        self.close_within(CLOSE_TIMEOUT).await
    }

    /// Stops delivery, commits what is done if commits are automatic, and leaves the group. No
    /// [`Event::Revoked`] is sent. Other calls, on any handle, then fail at once.
    ///
    /// Cancel-safe: once polled, closing goes on in the background.
    pub async fn close_within(&self, timeout: Duration) -> Result<()> {
        let timeout = bounded(timeout);
        self.core().close(timeout);
        let shared = self.shared().clone();
        // An earlier call may have set a later deadline.
        let bounded = async move {
            tokio::time::timeout(timeout, shared.closed())
                .await
                .unwrap_or_else(|_| Err(close_timed_out()))
        };
        self.cluster().run(bounded).await
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    fn core(&self) -> Locked<'_> {
        self.shared().lock()
    }

    fn cluster(&self) -> &Cluster {
        self.shared().cluster()
    }

    fn reader(&self, queue: QueueId) -> Reader {
        Reader::new(self.shared().clone(), queue)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("assignment", &self.assignment()).finish_non_exhaustive()
    }
}

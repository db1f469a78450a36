//! Reading records, alone or in a group.
//!
//! ```no_run
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! let consumer = kafka.consumer().group("billing").topics(["orders"]).build()?;
//! loop {
//!     let batch = consumer.recv().await?;
//!     for record in &batch {
//!         println!("{}: {:?}", record.offset(), record.value());
//!     }
//!     batch.done();
//! }
//! # }
//! ```

pub mod assignor;

mod batch;
mod builder;
mod control;
mod engine;
mod event;
mod fetch;
mod group;
mod offsets;
mod position;
mod queue;
mod record;
mod status;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use batch::{Batch, IntoIter, Iter};
pub use builder::ConsumerBuilder;
pub use event::{Assignment, CommitReport, Event, Reset, ResetReason, Revocation};
pub use offsets::PendingCommit;
pub use position::{Offset, Position};
pub use queue::{EventStream, Queue, RecordStream};
pub use record::{Record, RecordRef};
pub use status::{PartitionStatus, Watermarks};

use self::engine::{Locked, QueueId, Reader, Shared};
use crate::cluster::Cluster;
use crate::config::bounded;
pub use crate::config::{Guarantee, Isolation, ResetPolicy};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads partitions that a group assigns to it, or that the application does.
///
/// Clones are handles to one consumer, and every method may be called from any task or executor.
/// Dropping the last handle, queue and stream starts a [`close`](Self::close) in the background,
/// which a program that then exits does not wait for.
#[derive(Clone)]
pub struct Consumer(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        let _unawaited = self.0.lock().close(CLOSE_TIMEOUT);
    }
}

impl Consumer {
    /// Waits for the next records. Mark them [`done`](Batch::done) to have them committed.
    ///
    /// It answers rebalances by itself, and coming back here is what lets one go ahead. A member
    /// that does not come back within `max.poll.interval.ms` leaves its group until it does.
    ///
    /// An error that is not [fatal](Error::is_fatal) leaves the consumer usable, and other
    /// partitions go on. Failures that may pass are retried, and reported only once they have
    /// lasted for the client's [`api_timeout`](crate::ClientBuilder::api_timeout).
    ///
    /// Cancel-safe: records leave the consumer only in the poll that returns them.
    pub async fn recv(&self) -> Result<Batch> {
        queue::recv(self.reader(QueueId::MAIN)).await
    }

    /// Like [`recv`](Self::recv), but also returns rebalances and other news. Cancel-safe.
    pub async fn next_event(&self) -> Result<Event> {
        queue::next_event(self.reader(QueueId::MAIN)).await
    }

    /// Like [`next_event`](Self::next_event), but returns `None` instead of waiting.
    pub fn try_next_event(&self) -> Result<Option<Event>> {
        queue::try_next_event(self.reader(QueueId::MAIN))
    }

    /// The records, one at a time. Mark each [`done`](Record::done) to have it committed.
    pub fn records(&self) -> RecordStream {
        RecordStream::new(self.reader(QueueId::MAIN), self.clone(), None)
    }

    /// The events as a stream, which can also be polled by hand.
    pub fn events(&self) -> EventStream {
        EventStream::new(self.reader(QueueId::MAIN), self.clone(), None)
    }

    /// Gives these partitions a queue of their own, now and whenever they are assigned later. A
    /// partition that already has one moves to the new queue.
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
        let closing = self.state().close(timeout);
        // An earlier call may have set a later deadline.
        let bounded = async move {
            tokio::time::timeout(timeout, closing).await.unwrap_or_else(|_| Err(close_timed_out()))
        };
        self.cluster().run(bounded).await
    }

    fn state(&self) -> Locked<'_> {
        self.0.0.lock()
    }

    fn cluster(&self) -> &Cluster {
        &self.0.0.cluster
    }

    fn reader(&self, queue: QueueId) -> Reader {
        Reader::new(self.0.0.clone(), queue)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("assignment", &self.assignment()).finish_non_exhaustive()
    }
}

fn close_timed_out() -> Error {
    Error::new(ErrorKind::Timeout, "the consumer could not commit and leave its group in time")
}

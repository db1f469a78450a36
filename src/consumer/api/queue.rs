//! The ways to read: by batch, by event or as a stream, from the consumer or from a split queue.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_core::{FusedStream, Stream};

use super::Consumer;
use super::event::Event;
use super::reader::{Read, Reader};
use crate::consumer::batch::{Batch, Record};
use crate::consumer::core::{QueueId, StreamCounter};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// Some partitions' records, read apart from the rest so that neither holds up the other.
///
/// A queue also gets its partitions' errors, resets and end-of-partition events. Rebalances stay
/// with the consumer, so in a group something must go on reading that too. When the last clone of
/// a queue is dropped, its partitions go back to the consumer with whatever was unread.
///
/// ```no_run
/// # async fn example(consumer: milena::consumer::Consumer) -> milena::Result<()> {
/// let alerts = consumer.queue([("alerts", 0)]);
/// loop {
///     let result = tokio::select! {
///         biased; // Alerts go first.
///         result = alerts.recv() => result,
///         result = consumer.recv() => result,
///     };
///     match result {
///         Ok(batch) => {
///             println!("{} records of {}", batch.len(), batch.topic());
///             batch.done();
///         }
///         Err(error) if error.is_fatal() => return Err(error),
///         Err(error) => eprintln!("{error}"),
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Queue(Arc<Split>);

struct Split {
    consumer: Consumer,
    id: QueueId,
    partitions: Vec<TopicPartition>,
}

impl Drop for Split {
    fn drop(&mut self) {
        self.consumer.core().merge(self.id, &self.partitions);
    }
}

impl Queue {
    pub(super) fn new(consumer: Consumer, partitions: Vec<TopicPartition>) -> Self {
        let id = consumer.core().split(&partitions);
        Self(Arc::new(Split { consumer, id, partitions }))
    }

    /// The partitions that the queue was made for, assigned or not.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.0.partitions
    }

    /// Like [`Consumer::recv`]. Cancel-safe.
    pub async fn recv(&self) -> Result<Batch> {
        recv(self.reader()).await
    }

    /// Like [`Consumer::next_event`]. Cancel-safe.
    pub async fn next_event(&self) -> Result<Event> {
        next_event(self.reader()).await
    }

    /// Like [`Consumer::try_next_event`].
    pub fn try_next_event(&self) -> Result<Option<Event>> {
        try_next_event(self.reader())
    }

    /// Like [`Consumer::records`].
    pub fn records(&self) -> RecordStream {
        RecordStream::new(self.reader(), self.0.consumer.clone(), Some(self.clone()))
    }

    /// Like [`Consumer::events`].
    pub fn events(&self) -> EventStream {
        EventStream::new(self.reader(), self.0.consumer.clone(), Some(self.clone()))
    }

    fn reader(&self) -> Reader {
        self.0.consumer.reader(self.0.id)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.0.partitions).finish()
    }
}

/// A consumer's events as a [`Stream`], which ends when the consumer is closed, or after a fatal
/// error. Dropping it loses nothing.
#[must_use = "streams do nothing unless polled"]
pub struct EventStream(StreamReader);

impl EventStream {
    pub(super) fn new(reader: Reader, consumer: Consumer, queue: Option<Queue>) -> Self {
        Self(StreamReader { reader, consumer, _queue: queue, has_ended: false })
    }

    /// Makes the next batches smaller than `max.poll.records` allows.
    pub(crate) fn set_max_records(&mut self, count: usize) {
        self.0.reader.set_max_records(count);
    }
}

impl Stream for EventStream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.0.has_ended {
            return Poll::Ready(None);
        }
        Poll::Ready(match ready!(poll_event(&mut self.0.reader, Some(cx.waker()))) {
            Ok(event) => Some(Ok(event)),
            Err(error) => self.0.pass_on(error).map(Err),
        })
    }
}

impl FusedStream for EventStream {
    fn is_terminated(&self) -> bool {
        self.0.has_ended
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}

/// A consumer's records as a [`Stream`], which ends when the consumer is closed, or after a fatal
/// error.
///
/// It answers rebalances as [`Consumer::recv`] does. It holds no records of its own, so a pause or
/// a seek applies to the very next one, and dropping it loses nothing.
///
/// ```no_run
/// # async fn example(consumer: milena::consumer::Consumer) -> milena::Result<()> {
/// use futures_util::StreamExt;
///
/// let mut records = consumer.records();
/// while let Some(result) = records.next().await {
///     match result {
///         Ok(record) => {
///             println!("{}: {:?}", record.offset(), record.value());
///             record.done();
///         }
///         Err(error) if error.is_fatal() => return Err(error),
///         Err(error) => eprintln!("{error}"),
///     }
/// }
/// # Ok(()) }
/// ```
#[doc(alias = "MessageStream")]
#[must_use = "streams do nothing unless polled"]
pub struct RecordStream {
    source: StreamReader,
    current: Option<CurrentBatch>,
}

/// The records that the stream may take without the lock, and their number and size at first.
struct CurrentBatch {
    rest: Batch,
    counter: Arc<StreamCounter>,
    len: usize,
    size: usize,
}

impl RecordStream {
    /// With [`take_ready`](Self::take_ready), reads one record at a time and leaves the events to
    /// the caller, rebalances included. `Ok(None)` says that a record is ready.
    ///
    /// `Pending` arranges to wake `waker`. Without one, it says that there is nothing now.
    pub fn poll_event(&mut self, waker: Option<&Waker>) -> Poll<Result<Option<Event>>> {
        if self.current.as_ref().is_some_and(|it| !it.rest.is_empty() && !it.counter.is_closed()) {
            return Poll::Ready(Ok(None));
        }
        self.end_batch();
        self.source.reader.poll(waker).map_ok(|read| match read {
            Read::Event(event) => Some(event),
            Read::StreamRecords(rest, counter) => {
                self.current =
                    Some(CurrentBatch { len: rest.len(), size: rest.size(), rest, counter });
                None
            }
        })
    }

    /// The next record, if one is at hand and no event comes before it. Otherwise, ask
    /// [`poll_event`](Self::poll_event).
    #[inline]
    pub fn take_ready(&mut self) -> Option<Record> {
        let current = self
            .current
            .as_mut()
            .filter(|current| !current.rest.is_empty() && current.counter.take_one())?;
        current.rest.pop_front()
    }

    pub(super) fn new(reader: Reader, consumer: Consumer, queue: Option<Queue>) -> Self {
        Self { source: EventStream::new(reader.for_stream(), consumer, queue).0, current: None }
    }

    fn end_batch(&mut self) {
        if let Some(CurrentBatch { rest, len, size, .. }) = self.current.take() {
            let meters = self.source.consumer.cluster().meters();
            meters.records_delivered(len - rest.len(), size - rest.size());
        }
    }

    fn poll_next_batch(&mut self, waker: &Waker) -> Poll<Option<Result<Record>>> {
        while !self.source.has_ended {
            let event = ready!(self.poll_event(Some(waker)));
            if let Err(error) = event.and_then(|event| event.map(answer).transpose()) {
                return Poll::Ready(self.source.pass_on(error).map(Err));
            }
            if let Some(record) = self.take_ready() {
                return Poll::Ready(Some(Ok(record)));
            }
        }
        Poll::Ready(None)
    }
}

impl Stream for RecordStream {
    type Item = Result<Record>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.take_ready() {
            Some(record) => Poll::Ready(Some(Ok(record))),
            None => self.poll_next_batch(cx.waker()),
        }
    }
}

impl FusedStream for RecordStream {
    fn is_terminated(&self) -> bool {
        self.source.has_ended
    }
}

impl Drop for RecordStream {
    fn drop(&mut self) {
        self.end_batch();
    }
}

impl fmt::Debug for RecordStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordStream").finish_non_exhaustive()
    }
}

/// What both streams need: a reader, and the handles that keep its queue open.
struct StreamReader {
    reader: Reader,
    consumer: Consumer,
    _queue: Option<Queue>,
    has_ended: bool,
}

impl StreamReader {
    fn pass_on(&mut self, error: Error) -> Option<Error> {
        let is_closed = error.kind() == ErrorKind::Closed;
        self.has_ended = error.is_fatal() && self.consumer.core().check_open().is_err();
        (!(is_closed && self.has_ended)).then_some(error)
    }
}

pub(super) async fn recv(mut reader: Reader) -> Result<Batch> {
    loop {
        let event = poll_fn(|cx| poll_event(&mut reader, Some(cx.waker()))).await?;
        if let Some(batch) = answer(event)? {
            return Ok(batch);
        }
    }
}

pub(super) async fn next_event(mut reader: Reader) -> Result<Event> {
    poll_fn(|cx| poll_event(&mut reader, Some(cx.waker()))).await
}

pub(super) fn try_next_event(mut reader: Reader) -> Result<Option<Event>> {
    match poll_event(&mut reader, None) {
        Poll::Ready(event) => event.map(Some),
        Poll::Pending => Ok(None),
    }
}

fn poll_event(reader: &mut Reader, waker: Option<&Waker>) -> Poll<Result<Event>> {
    reader.poll(waker).map_ok(|read| match read {
        Read::Event(event) => event,
        Read::StreamRecords(..) => unreachable!("only a record stream's reader is given these"),
    })
}

/// What an application that reads only records would do with an event.
fn answer(event: Event) -> Result<Option<Batch>> {
    match event {
        Event::Records(batch) => return Ok(Some(batch)),
        Event::Revoked(revocation) => revocation.release_when_done(),
        // The next commit mends one that timed out, and a lost partition is no longer ours.
        Event::Committed(report) => match report.error().cloned() {
            Some(error) if !error.is_retriable() && error.kind() != ErrorKind::NotAssigned => {
                return Err(error);
            }
            _ => {}
        },
        Event::Assigned(_) | Event::Lost(_) | Event::EndOfPartition { .. } | Event::Reset(_) => {}
    }
    Ok(None)
}

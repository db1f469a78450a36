//! The outcome of a batch, which its records share.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use super::accumulator::Accumulator;
use super::commands::DriverCommands;
use super::owner::{OwnerId, Owners};
use super::record::Rejected;
use super::report::{AppendInfo, Failed};
use super::unreported::{UnreportedCount, UnreportedFailures};
use crate::error::{Error, Result};
use crate::record::TimestampType;
use crate::sync::lock;
use crate::topic::TopicPartition;

/// Where a record was written.
#[doc(alias = "RecordMetadata")]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    partition: TopicPartition,
    offset: Option<i64>,
    timestamp: i64,
    timestamp_type: TimestampType,
}

impl Receipt {
    /// The topic.
    pub fn topic(&self) -> &str {
        self.partition.topic()
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.partition.partition()
    }

    /// The offset. There is none under [`Acks::None`](super::Acks::None), or where a broker
    /// recognised a retry and no longer knew the offset.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The record's time in the log, in milliseconds since the Unix epoch.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// Whether that time is the producer's or the broker's.
    pub fn timestamp_type(&self) -> TimestampType {
        self.timestamp_type
    }
}

/// The outcome of an enqueued record: a future of its [`Receipt`], on any executor.
///
/// Dropping it abandons only the wait. The record is still sent, and a failure then goes to the
/// failure handler, or else to [`flush`](super::Producer::flush) or `close`.
///
/// ```no_run
/// # async fn example(producer: milena::producer::Producer) -> milena::Result<()> {
/// use milena::producer::Record;
///
/// // Both records are enqueued before either is awaited, so they can share a request.
/// let placed = producer.enqueue(Record::to("orders").key("u1").value("placed")).await?;
/// let paid = producer.enqueue(Record::to("orders").key("u1").value("paid")).await?;
/// println!("at {:?} and {:?}", placed.await?.offset(), paid.await?.offset());
/// # Ok(()) }
/// ```
#[doc(alias = "DeliveryFuture")]
pub struct Delivery {
    pending: PendingRecord,
    timestamp: i64,
    /// This future's index among the completion's wakers.
    waker: Option<usize>,
    reported: bool,
}

impl Delivery {
    #[inline]
    pub(super) fn new(pending: PendingRecord, timestamp: i64) -> Self {
        Self { pending, timestamp, waker: None, reported: false }
    }

    /// Waits for the receipt, and on failure hands the record back. It is cancel-safe in the same
    /// way as the delivery itself.
    pub async fn or_record(mut self) -> Result<Receipt, Rejected<'static>> {
        poll_fn(|cx| self.poll_outcome(cx)).await.map_err(|failed| {
            let index = self.pending.index;
            Rejected::new(failed.error().clone(), failed.record(index).into_owned())
        })
    }

    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Result<Receipt, Failed>> {
        loop {
            match ready!(self.pending.completion.poll(cx, &mut self.waker)) {
                Outcome::Written(append_info) => {
                    return Poll::Ready(Ok(Receipt {
                        partition: append_info.partition.clone(),
                        offset: append_info.offset_of(self.pending.index),
                        timestamp: append_info.append_time.unwrap_or(self.timestamp),
                        timestamp_type: match append_info.append_time {
                            Some(_) => TimestampType::LogAppendTime,
                            None => TimestampType::CreateTime,
                        },
                    }));
                }
                Outcome::Failed(failed, unreported) => {
                    if !std::mem::replace(&mut self.reported, true) {
                        let run =
                            unreported.partition_point(|(run, _)| run.end <= self.pending.index);
                        let own = unreported
                            .get(run)
                            .filter(|(run, _)| run.contains(&self.pending.index));
                        own.iter().for_each(|(_, unreported)| unreported.mark_one_reported());
                    }
                    return Poll::Ready(Err(failed.clone()));
                }
                Outcome::Moved(moved) => {
                    self.pending = moved[self.pending.index].clone();
                    self.waker = None;
                }
            }
        }
    }
}

impl Future for Delivery {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_outcome(cx).map_err(|failed| failed.error().clone())
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}

pub(crate) enum Outcome {
    Written(AppendInfo),
    /// Also holds, in order, the ranges of records that a flush will report unless their deliveries
    /// are awaited first.
    Failed(Failed, Vec<(Range<usize>, Arc<UnreportedCount>)>),
    /// The records went into other batches: they got their partitions, or the batch was split.
    Moved(Vec<PendingRecord>),
}

/// Where one record's outcome will appear: its batch's completion, and its index in that batch.
#[derive(Clone)]
pub(crate) struct PendingRecord {
    completion: Arc<Completion>,
    index: usize,
}

/// What appending a record gives its caller. One that will not wait for the outcome takes `()`,
/// which saves counting a reference up and down.
pub(crate) trait Appended {
    fn at(promise: &Promise, index: usize) -> Self;
}

impl Appended for PendingRecord {
    #[inline]
    fn at(promise: &Promise, index: usize) -> Self {
        Self { completion: promise.completion.clone(), index }
    }
}

impl Appended for () {
    #[inline]
    fn at(_: &Promise, _: usize) {}
}

struct Completion {
    outcome: OnceLock<Outcome>,
    wakers: Mutex<Vec<Waker>>,
    commands: Arc<DriverCommands>,
}

impl Completion {
    fn poll(&self, cx: &mut Context<'_>, waker_index: &mut Option<usize>) -> Poll<&Outcome> {
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome);
        }
        let mut wakers = lock(&self.wakers);
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome);
        }
        let first = wakers.is_empty();
        match waker_index.and_then(|waker_index| wakers.get_mut(waker_index)) {
            Some(waker) => waker.clone_from(cx.waker()),
            None => {
                *waker_index = Some(wakers.len());
                wakers.push(cx.waker().clone());
            }
        }
        drop(wakers);
        if first {
            self.commands.note_awaited();
        }
        Poll::Pending
    }
}

/// The writing end of a batch's completion. The first outcome that it is given counts.
pub(crate) struct Promise {
    completion: Arc<Completion>,
    unreported: Arc<UnreportedFailures>,
    owners: Owners,
}

impl Promise {
    pub(super) fn new(accumulator: &Accumulator) -> Self {
        let commands = accumulator.commands.clone();
        let completion =
            Completion { outcome: OnceLock::new(), wakers: Mutex::default(), commands };
        let (completion, owners) = (Arc::new(completion), Owners::default());
        Self { completion, unreported: accumulator.unreported.clone(), owners }
    }

    /// Takes in the batch's next record, which is at `index`.
    #[inline]
    pub(super) fn add<T: Appended>(&mut self, index: usize, owner: &OwnerId) -> T {
        self.owners.push(index, owner);
        T::at(self, index)
    }

    #[inline]
    pub(super) fn owners(&self) -> &Owners {
        &self.owners
    }

    pub(super) fn complete(&self, outcome: Outcome) {
        if self.completion.outcome.set(outcome).is_ok() {
            let wakers = std::mem::take(&mut *lock(&self.completion.wakers));
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

/// Only a panic in the driver drops a batch that has no outcome. The batch then fails, so that no
/// delivery hangs and no flush takes it for written.
impl Drop for Promise {
    fn drop(&mut self) {
        if self.completion.outcome.get().is_none() {
            let error = Error::task_ended(true).maybe_written(true);
            self.owners.all().for_each(|owner| drop(self.unreported.add(owner, &error, 1)));
            self.complete(Outcome::Failed(Failed::without_records(error), Vec::new()));
        }
    }
}

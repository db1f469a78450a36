//! The outcome of a batch, which its records share.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use super::buffer::Buffer;
use super::mailbox::Mailbox;
use super::owner::{OwnerId, Owners};
use super::record::Rejected;
use super::report::{Failed, Placement};
use super::unseen::{Unseen, UnseenFailures};
use crate::error::{Error, Result};
use crate::record::TimestampType;
use crate::sync::lock;
use crate::topic::TopicPartition;

/// Where a record was written.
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
pub struct Delivery {
    slot: Slot,
    timestamp: i64,
    /// This future's place among the completion's wakers.
    waker: Option<usize>,
    seen: bool,
}

impl Delivery {
    #[inline]
    pub(super) fn new(slot: Slot, timestamp: i64) -> Self {
        Self { slot, timestamp, waker: None, seen: false }
    }

    /// Waits for the receipt, and on failure hands the record back. It is cancel-safe in the same
    /// way as the delivery itself.
    pub async fn or_record(mut self) -> Result<Receipt, Rejected<'static>> {
        poll_fn(|cx| self.poll_outcome(cx)).await.map_err(|failed| {
            let index = self.slot.index;
            Rejected::new(failed.error().clone(), failed.record(index).into_owned())
        })
    }

    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Result<Receipt, Failed>> {
        loop {
            match ready!(self.slot.completion.poll(cx, &mut self.waker)) {
                Outcome::Written(placement) => {
                    return Poll::Ready(Ok(Receipt {
                        partition: placement.partition.clone(),
                        offset: placement.offset_of(self.slot.index),
                        timestamp: placement.append_time.unwrap_or(self.timestamp),
                        timestamp_type: match placement.append_time {
                            Some(_) => TimestampType::LogAppendTime,
                            None => TimestampType::CreateTime,
                        },
                    }));
                }
                Outcome::Failed(failed, unseen) => {
                    if !std::mem::replace(&mut self.seen, true) {
                        let run = unseen.partition_point(|(run, _)| run.end <= self.slot.index);
                        let own = unseen.get(run).filter(|(run, _)| run.contains(&self.slot.index));
                        own.iter().for_each(|(_, unseen)| unseen.mark_one_seen());
                    }
                    return Poll::Ready(Err(failed.clone()));
                }
                Outcome::Moved(slots) => {
                    self.slot = slots[self.slot.index].clone();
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
    Written(Placement),
    /// With the runs of its records that a flush reports unless they are awaited, in order.
    Failed(Failed, Vec<(Range<usize>, Arc<Unseen>)>),
    /// The records went into other batches: they got their partitions, or the batch was divided.
    Moved(Vec<Slot>),
}

/// One record's place in a batch.
#[derive(Clone)]
pub(crate) struct Slot {
    completion: Arc<Completion>,
    index: usize,
}

struct Completion {
    outcome: OnceLock<Outcome>,
    wakers: Mutex<Vec<Waker>>,
    mailbox: Arc<Mailbox>,
}

impl Completion {
    fn poll(&self, cx: &mut Context<'_>, place: &mut Option<usize>) -> Poll<&Outcome> {
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome);
        }
        let mut wakers = lock(&self.wakers);
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome);
        }
        let first = wakers.is_empty();
        match place.and_then(|place| wakers.get_mut(place)) {
            Some(waker) => waker.clone_from(cx.waker()),
            None => {
                *place = Some(wakers.len());
                wakers.push(cx.waker().clone());
            }
        }
        drop(wakers);
        if first {
            self.mailbox.note_awaited();
        }
        Poll::Pending
    }
}

/// The duty to give a batch its outcome.
pub(crate) struct Promise {
    completion: Arc<Completion>,
    unseen: Arc<UnseenFailures>,
    owners: Owners,
}

impl Promise {
    pub(super) fn new(buffer: &Buffer) -> Self {
        let mailbox = buffer.mailbox.clone();
        let completion = Completion { outcome: OnceLock::new(), wakers: Mutex::default(), mailbox };
        let (completion, owners) = (Arc::new(completion), Owners::default());
        Self { completion, unseen: buffer.unseen.clone(), owners }
    }

    /// Takes in the batch's next record, which is at `index`.
    #[inline]
    pub(super) fn add(&mut self, index: usize, owner: &OwnerId) -> Slot {
        self.owners.push(index, owner);
        Slot { completion: self.completion.clone(), index }
    }

    #[inline]
    pub(super) fn owners(&self) -> &Owners {
        &self.owners
    }

    pub(super) fn keep(&self, outcome: Outcome) {
        if self.completion.outcome.set(outcome).is_ok() {
            let wakers = std::mem::take(&mut *lock(&self.completion.wakers));
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

/// Only a panic in the producer's task drops a batch unsettled. Nobody must hang over it, and no
/// flush may pass it for written.
impl Drop for Promise {
    fn drop(&mut self) {
        if self.completion.outcome.get().is_none() {
            let error = Error::task_ended(true).maybe_written(true);
            self.owners.all().for_each(|owner| drop(self.unseen.add(owner, &error, 1)));
            self.keep(Outcome::Failed(Failed::without_records(error), Vec::new()));
        }
    }
}

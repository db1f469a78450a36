//! One caller's reading of a queue: the step from the core's output to the application's event.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::event::{Assignment, CommitReport, Event, Revocation};
use crate::consumer::batch::Batch;
use crate::consumer::core::{Notice, Output, QueueId, ReadKind, StreamCounter, WaiterId, Yield};
use crate::consumer::tasks::Shared;
use crate::error::Result;

pub(super) enum Read {
    Event(Event),
    /// Records that must each be counted before they are handed over.
    StreamRecords(Batch, Arc<StreamCounter>),
}

/// It holds no records, so dropping it at any moment loses none.
pub(super) struct Reader {
    shared: Arc<Shared>,
    queue: QueueId,
    /// A record stream can yield only when it comes back here. So its limit starts at one record,
    /// and doubles for as long as the application is quick.
    read: ReadKind,
    waiter: Option<WaiterId>,
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>, queue: QueueId) -> Self {
        Self {
            shared,
            queue,
            read: ReadKind { is_stream: false, max_records: usize::MAX },
            waiter: None,
        }
    }

    /// Makes records come as [`Read::StreamRecords`].
    pub(super) fn for_stream(mut self) -> Self {
        self.read = ReadKind { is_stream: true, max_records: 1 };
        self
    }

    pub(super) fn set_max_records(&mut self, count: usize) {
        self.read.max_records = count.max(1);
    }

    /// Without a waker, `Pending` means that there is nothing now.
    pub(super) fn poll(&mut self, waker: Option<&Waker>) -> Poll<Result<Read>> {
        // Cloning and dropping a waker are the application's code, so both happen outside the lock.
        let mut waker = waker.cloned();
        let mut core = self.shared.lock();
        if let Some(waiter) = self.waiter.take() {
            core.stop_waiting(self.queue, waiter);
        }
        if let Some(to_whom) = core.begin_read(self.queue, waker.is_some()) {
            drop(core);
            waker.into_iter().for_each(|waker| self.wake_after(to_whom, waker));
            return Poll::Pending;
        }
        // A stream without a waker cannot yield, so it gains nothing from coming back.
        let mut read = self.read;
        if read.is_stream && waker.is_none() {
            read.max_records = usize::MAX;
        }
        loop {
            match core.next_output(self.queue, read) {
                Output::Decompress(job) => {
                    drop(core);
                    let outcome = self.shared.decompress(&job.work);
                    core = self.shared.lock();
                    core.on_decompressed(&job, outcome);
                }
                Output::Empty | Output::AwaitingCommit => {
                    self.waiter = waker.take().map(|waker| core.wait(self.queue, waker));
                    return Poll::Pending;
                }
                Output::StreamRecords(batch, counter) => {
                    self.read.max_records = self.read.max_records.saturating_mul(2);
                    return Poll::Ready(Ok(Read::StreamRecords(batch, counter)));
                }
                Output::Records(batch) => {
                    drop(core);
                    self.shared.cluster().meters().records_delivered(batch.len(), batch.size());
                    return Poll::Ready(Ok(Read::Event(Event::Records(batch))));
                }
                Output::Notice(notice) => {
                    drop(core);
                    return Poll::Ready(self.event_of(notice).map(Read::Event));
                }
            }
        }
    }

    fn wake_after(&mut self, to_whom: Yield, waker: Waker) {
        if to_whom == Yield::ToTasks {
            return waker.wake();
        }
        if self.read.is_stream {
            self.read.max_records = 1;
        }
        // Only tokio's own yield waits for timers and sockets. It is made in a task, because here
        // it would never end if another executor were blocking a tokio thread to poll this reader.
        let wake = WakeOnDrop(waker);
        self.shared.cluster().spawn(async move {
            tokio::task::yield_now().await;
            drop(wake);
        });
    }

    fn event_of(&self, notice: Notice) -> Result<Event> {
        let shared = self.shared.clone();
        Ok(match notice {
            Notice::Assigned(partitions, epoch) => {
                Event::Assigned(Assignment::new(shared, partitions, epoch))
            }
            Notice::Revoked { id, partitions, deadline } => {
                Event::Revoked(Revocation::new(shared, id, partitions, deadline))
            }
            Notice::Lost(partitions) => Event::Lost(partitions),
            Notice::Committed(offsets, error) => {
                Event::Committed(CommitReport::new(offsets, error))
            }
            Notice::Reset(reset) => Event::Reset(reset),
            Notice::EndOfPartition(partition, offset) => {
                Event::EndOfPartition { partition, offset }
            }
            Notice::Failed(error) => return Err(error),
        })
    }
}

/// Wakes the reader even if the runtime shuts down and drops the task.
struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(waiter) = self.waiter {
            self.shared.lock().stop_waiting(self.queue, waiter);
        }
    }
}

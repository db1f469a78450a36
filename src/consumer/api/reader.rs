//! One caller's reading of a queue: the step from the core's output to the application's event.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::event::{Assignment, CommitReport, Event, Revocation};
use crate::consumer::batch::Batch;
use crate::consumer::core::{Notice, Output, QueueId, StreamCounter, WaiterId};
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
    is_stream: bool,
    waiter: Option<WaiterId>,
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>, queue: QueueId) -> Self {
        Self { shared, queue, is_stream: false, waiter: None }
    }

    /// Makes records come as [`Read::StreamRecords`].
    pub(super) fn for_stream(mut self) -> Self {
        self.is_stream = true;
        self
    }

    /// Without a waker, `Pending` means that there is nothing now.
    pub(super) fn poll(&mut self, waker: Option<&Waker>) -> Poll<Result<Read>> {
        // Cloning and dropping a waker are the application's code, so both happen outside the lock.
        let mut waker = waker.cloned();
        let mut core = self.shared.lock();
        if let Some(waiter) = self.waiter.take() {
            core.stop_waiting(self.queue, waiter);
        }
        if core.begin_read(self.queue, waker.is_some()) {
            drop(core);
            waker.into_iter().for_each(Waker::wake);
            return Poll::Pending;
        }
        loop {
            match core.next_output(self.queue, self.is_stream) {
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

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(waiter) = self.waiter {
            self.shared.lock().stop_waiting(self.queue, waiter);
        }
    }
}

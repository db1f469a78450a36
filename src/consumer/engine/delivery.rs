//! Hands records and events to readers.
//!
//! The position moves only in the poll that returns the records, so every read is cancel-safe.

use std::sync::Arc;
use std::task::{Poll, Waker};

use tokio::time::Instant;

use super::buffer::{Loan, Open};
use super::expand::{Expanded, Job, Unreadable};
use super::queues::WaiterId;
use super::{Partition, QueueId, Shared, State, Tenure};
use crate::config::Guarantee;
use crate::consumer::{Assignment, Batch, Event};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::topic::TopicPartition;

/// How much is expanded at a time: enough to spread the cost of the lock and the allocations, and
/// little enough to be still in the processor's cache when it is read.
const RUN_BYTES: usize = 256 << 10;
/// Errors and commit reports that nobody reads are dropped beyond this many, oldest first.
const MAX_REPORTS: usize = 64;

pub(super) enum Notice {
    /// Becomes an [`Assignment`] outside the lock, which dropping one takes.
    Assigned(Vec<TopicPartition>, Tenure),
    Event(Event),
    Failed(Error),
}

pub(crate) enum Delivery {
    Event(Event),
    /// Records that must each be claimed from the loan before they are handed over.
    Lent(Batch, Arc<Loan>),
}

enum Step {
    Notice(Notice),
    Lent(Batch, Arc<Loan>),
    Expand(Job),
    Idle,
}

/// One caller's place at a queue.
pub(crate) struct Reader {
    shared: Arc<Shared>,
    queue: QueueId,
    borrows: bool,
    waiter: Option<WaiterId>,
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>, queue: QueueId) -> Self {
        Self { shared, queue, borrows: false, waiter: None }
    }

    /// Makes records come as [`Delivery::Lent`].
    pub(crate) fn borrowing(mut self) -> Self {
        self.borrows = true;
        self
    }

    /// Without a waker, `Pending` means that there is nothing now.
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Poll<Result<Delivery>> {
        let now = Instant::now();
        // Declared before the lock, so that it is dropped after it.
        let _old_waker;
        let mut state = self.shared.lock();
        _old_waker = self.waiter.take().and_then(|id| state.queues.stop_waiting(self.queue, id));
        state.note_progress(now);
        if let Some(waker) = waker
            && state.queues.line(self.queue).should_yield(now)
        {
            drop(state);
            waker.wake_by_ref();
            return Poll::Pending;
        }
        loop {
            let event = match state.next_step(self.queue, self.borrows) {
                Step::Expand(job) => {
                    drop(state);
                    let mut decompressor =
                        lock(&self.shared.decompressors).pop().unwrap_or_default();
                    let outcome = job.run(&mut decompressor);
                    lock(&self.shared.decompressors).push(decompressor);
                    state = self.shared.lock();
                    state.install(&job, outcome);
                    continue;
                }
                Step::Idle => {
                    self.waiter = waker.map(|waker| state.queues.wait(self.queue, waker));
                    return Poll::Pending;
                }
                Step::Lent(batch, loan) => return Poll::Ready(Ok(Delivery::Lent(batch, loan))),
                Step::Notice(Notice::Failed(error)) => return Poll::Ready(Err(error)),
                Step::Notice(Notice::Event(event)) => event,
                Step::Notice(Notice::Assigned(partitions, tenure)) => {
                    Event::Assigned(Assignment { partitions, tenure, shared: self.shared.clone() })
                }
            };
            drop(state);
            if let Event::Records(batch) = &event {
                self.shared.cluster.meters().records_delivered(batch.len(), batch.size());
            }
            return Poll::Ready(Ok(Delivery::Event(event)));
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(id) = self.waiter {
            let _waker = self.shared.lock().queues.stop_waiting(self.queue, id);
        }
    }
}

impl State {
    /// Queues a notice for the main queue, ahead of all records.
    pub(super) fn announce(&mut self, notice: Notice) {
        let is_report = |notice: &Notice| {
            matches!(notice, Notice::Failed(_) | Notice::Event(Event::Committed(_)))
        };
        if self.notices.iter().filter(|notice| is_report(notice)).count() >= MAX_REPORTS
            && let Some(oldest) = self.notices.iter().position(is_report)
        {
            self.notices.remove(oldest);
        }
        self.notices.push_back(notice);
        // A stream in the middle of a loan must come back for it.
        self.update_all(|partition| _ = partition.settle());
        self.queues.wake(QueueId::MAIN);
    }

    fn next_step(&mut self, queue: QueueId, borrows: bool) -> Step {
        if queue == QueueId::MAIN
            && let Some(notice) = self.notices.pop_front()
        {
            return Step::Notice(notice);
        }
        if let Some(error) = &self.ended {
            return Step::Notice(Notice::Failed(error.clone()));
        }
        while let Some(name) = self.queues.line(queue).ready.pop_front() {
            let Some(partition) = self.partitions.get_mut(&name) else { continue };
            let was_open = partition.buffer.open.is_some();
            partition.settle();
            let turn_is_over = was_open && partition.buffer.open.is_none();
            let step = match partition.has_output() && !turn_is_over {
                true => self.step_of(&name, borrows),
                false => None,
            };
            // A partition keeps its turn while it has expanded records, so that those of only
            // one are in memory.
            let Some(partition) = self.partitions.get_mut(&name) else { continue };
            partition.listed = step.is_some() && partition.buffer.open.is_some();
            if partition.listed {
                self.queues.line(queue).ready.push_front(name.clone());
            }
            if !matches!(step, Some(Step::Expand(_) | Step::Idle)) {
                self.update(&name, |_| {});
            }
            if let Some(step) = step {
                return step;
            }
        }
        Step::Idle
    }

    fn step_of(&mut self, name: &TopicPartition, borrows: bool) -> Option<Step> {
        let event = |event| Some(Step::Notice(Notice::Event(event)));
        let partition = self.partitions.get_mut(name)?;
        if let Some(reset) = partition.reset.take() {
            partition.log.note_told();
            return event(Event::Reset(reset));
        }
        if let Some(error) = partition.error.take() {
            if partition.stop.is_some() {
                partition.log.note_told();
            }
            return Some(Step::Notice(Notice::Failed(error)));
        }
        if partition.buffer.is_empty() {
            partition.waits_for_reader = false;
            let offset = partition.unreported_end()?;
            partition.reported_end = Some(offset);
            return event(Event::EndOfPartition { partition: name.clone(), offset });
        }
        let Some(open) = &partition.buffer.open else {
            return self.job_for(&self.partitions[name]).map(Step::Expand);
        };

        let mut rest = open.rest.clone();
        let batch = rest.take_front(self.settings.max_poll_records);
        if self.settings.guarantee == Guarantee::AtMostOnce {
            let end = rest.start().unwrap_or(open.next);
            if !self.commit_ahead(name, end) {
                return Some(Step::Idle);
            }
        }
        let partition = self.partitions.get_mut(name)?;
        let open = partition.buffer.open.as_mut()?;
        if borrows {
            return Some(Step::Lent(batch, open.loan.insert(Arc::default()).clone()));
        }
        open.rest = rest;
        partition.settle();
        event(Event::Records(batch))
    }

    fn job_for(&self, partition: &Partition) -> Option<Job> {
        // Every split queue may have a run open at the same time.
        let runs = if partition.queue == QueueId::MAIN { 2 } else { 2 * self.partitions.len() };
        Some(Job {
            partition: partition.name.clone(),
            origin: partition.origin(),
            version: partition.version(),
            data: partition.buffer.front()?.clone(),
            from: partition.position?.offset,
            enough: (self.expansions.limit() / runs).clamp(1, RUN_BYTES),
            max_batch_bytes: self.settings.max_expanded_bytes,
            check_crcs: self.settings.check_crcs,
            with_marks: self.member.is_some() && self.settings.guarantee == Guarantee::AtLeastOnce,
        })
    }

    fn install(&mut self, job: &Job, outcome: Result<Expanded, Unreadable>) {
        let allocated = outcome.as_ref().map_or(0, |expanded| expanded.allocated);
        if allocated > self.expansions.free() {
            self.update_all(|partition| {
                if partition.buffer.open.as_ref().is_some_and(|open| open.lease.is_some()) {
                    partition.close_open();
                }
            });
        }
        let Some(partition) = self.partitions.get_mut(&job.partition) else { return };
        // A seek may have come in between, or another reader of the same queue.
        let is_current = partition.version() == job.version
            && partition.buffer.open.is_none()
            && partition.position.is_some_and(|place| place.offset == job.from)
            && partition.buffer.front().is_some_and(|data| data.len() == job.data.len());
        match outcome {
            _ if !is_current => {}
            Ok(Expanded { batch, size, next, allocated }) => {
                if let (Some(marks), Some(start)) = (batch.marks(), batch.start()) {
                    let offsets = start.offset..next.offset;
                    partition.ledger.point.track(marks.clone(), offsets, start.epoch);
                }
                let lease = (allocated > 0).then(|| self.expansions.charge(allocated));
                partition.buffer.open = Some(Open { rest: batch, size, next, loan: None, lease });
                partition.settle();
                self.queues.unlist(partition);
                partition.listed = true;
                self.queues.line(partition.queue).ready.push_front(job.partition.clone());
            }
            Err(unreadable) => partition.stop_at(unreadable),
        }
        self.update(&job.partition, |_| {});
    }
}

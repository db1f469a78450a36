//! One partition's batches, before the producer's task takes them.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Buffer, Buffered, Permit, Ticket};
use crate::error::{Error, ErrorKind};
use crate::producer::delivery::{Promise, Slot};
use crate::producer::owner::OwnerId;
use crate::record::{BatchWriter, Header, NewRecord};
use crate::sync::{AtomicBool, AtomicUsize, lock};
use crate::topic::TopicPartition;

/// With this many batches waiting, a partition is passed over for records that can go anywhere.
const BACKED_UP: usize = 3;

/// Aligned so that threads that write to different partitions share no cache line.
#[repr(align(128))]
pub(crate) struct Inbox {
    /// `None` holds the records of a topic whose partitions are not known yet.
    lane: Option<(usize, TopicPartition)>,
    state: Mutex<State>,
    available: AtomicBool,
    backlog: AtomicUsize,
}

struct State {
    /// Only the last can be open.
    batches: VecDeque<OpenBatch>,
    /// What the producer's task has taken and not yet settled.
    taken: Buffered,
    limit: usize,
    /// The size of the largest recent batch, which the next one is given room for.
    usual_size: usize,
}

pub(crate) struct OpenBatch {
    pub(crate) writer: BatchWriter,
    pub(crate) claim: Claim,
    /// The partitions that the records asked for, while the batch has no partition itself.
    pub(crate) explicit: Vec<Option<i32>>,
    closed: bool,
    /// Unkeyed records are sticking to this batch.
    sticky: bool,
}

/// All that a batch holds besides its records.
pub(crate) struct Claim {
    /// Dropped before the ticket, so that a flush learns of a batch that a panic has lost.
    pub(crate) promise: Promise,
    pub(crate) permit: Permit,
    pub(crate) ticket: Ticket,
    pub(crate) opened: Instant,
    /// Stops after the last token that is not zero.
    pub(crate) tokens: Vec<u64>,
}

/// A record and what travels with it.
pub(crate) struct Entry<'a, H> {
    pub(crate) record: NewRecord<'a, H>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) partition: Option<i32>,
    pub(crate) token: u64,
    pub(crate) owner: &'a OwnerId,
}

/// Who pays for a record's room.
pub(crate) enum Funds<'a> {
    Budget,
    /// The sender waited for it.
    Reserved(&'a mut Permit),
    /// The record was accepted into another batch, and keeps its room, age and generation.
    Moved(&'a mut Claim),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stick {
    No,
    Start,
    /// Only to the batch that is sticky already.
    Continue,
}

pub(crate) enum Denial {
    NoRoom,
    Refused(Error),
}

impl Denial {
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::NoRoom => Error::new(ErrorKind::BufferFull, "the producer's buffer is full"),
            Self::Refused(error) => error,
        }
    }
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Inbox {
    pub(super) fn new(lane: Option<(usize, TopicPartition)>, limit: usize) -> Self {
        let state =
            State { batches: VecDeque::new(), taken: Buffered::default(), limit, usual_size: 0 };
        Self { lane, state: Mutex::new(state), available: false.into(), backlog: 0.into() }
    }

    /// Encodes the record into the open batch. `None` answers only [`Stick::Continue`].
    #[inline]
    pub(super) fn append<'a, H: Iterator<Item = Header<'a>> + Clone>(
        &self,
        buffer: &Buffer,
        entry: &Entry<'a, H>,
        funds: &mut Funds<'_>,
        stick: Stick,
    ) -> Result<Option<Slot>, Denial> {
        let mut state = lock(&self.state);
        let limit = state.limit;
        let open = state.batches.back_mut().filter(|batch| !batch.closed);
        let fitted = open.map(|batch| (batch.writer.fit(&entry.record), batch));
        let (fit, batch, mut news) = match fitted.filter(|(fit, _)| fit.batch_size <= limit) {
            Some((_, batch)) if stick == Stick::Continue && !batch.sticky => return Ok(None),
            None if stick == Stick::Continue => return Ok(None),
            Some((fit, batch)) => {
                funds.pay(&mut batch.claim.permit, fit.batch_size)?;
                (fit, batch, None)
            }
            None => {
                let follows_full = !state.batches.is_empty();
                let batch = self.open(&mut state, buffer, entry.record.size_alone(), funds)?;
                (batch.writer.fit(&entry.record), batch, Some(follows_full))
            }
        };

        let index = batch.writer.count();
        batch.writer.append_as(&entry.record, fit);
        batch.sticky |= stick == Stick::Start;
        if entry.token != 0 {
            batch.claim.tokens.resize(index, 0);
            batch.claim.tokens.push(entry.token);
        }
        if self.lane.is_none() {
            batch.explicit.push(entry.partition);
        }
        if let Funds::Moved(from) = funds {
            batch.claim.inherit(from);
        }
        if index + 1 >= buffer.batch_records || batch.writer.size() >= limit {
            batch.closed = true;
            news = Some(true);
        }
        let slot = batch.claim.promise.add(index, entry.owner);
        let generation = batch.claim.ticket.generation();
        drop(state);

        if let Some(full) = news {
            let is_due = || full || generation < buffer.ledger.generation();
            buffer.mailbox.touch(self.lane.as_ref().map(|(lane, _)| *lane), is_due);
        }
        Ok(Some(slot))
    }

    #[cold]
    fn open<'s>(
        &self,
        state: &'s mut State,
        buffer: &Buffer,
        size: usize,
        funds: &mut Funds<'_>,
    ) -> Result<&'s mut OpenBatch, Denial> {
        let ticket = match funds {
            Funds::Moved(from) => from.ticket.clone(),
            Funds::Budget | Funds::Reserved(_) => buffer.ledger.admit()?,
        };
        let mut permit = Permit::empty(&buffer.budget);
        funds.pay(&mut permit, size)?;
        if let Some(last) = state.batches.back_mut() {
            last.closed = true;
            state.usual_size = state.usual_size.max(last.writer.size());
        }
        let promise = Promise::new(buffer);
        let index = state.batches.len();
        state.batches.push_back(OpenBatch {
            writer: BatchWriter::new(buffer.pool.take(size.max(state.usual_size.min(state.limit)))),
            claim: Claim { promise, permit, ticket, opened: Instant::now(), tokens: Vec::new() },
            explicit: Vec::new(),
            closed: false,
            sticky: false,
        });
        self.backlog.store(index + 1, Relaxed);
        Ok(&mut state.batches[index])
    }

    /// When the first batch should leave.
    pub(crate) fn due(&self, linger: Duration) -> Option<Instant> {
        lock(&self.state).batches.front().map(|batch| {
            let ready = batch.closed || batch.claim.ticket.is_hurried();
            if ready { batch.claim.opened } else { batch.claim.opened + linger }
        })
    }

    pub(crate) fn oldest(&self) -> Option<Instant> {
        lock(&self.state).batches.front().map(|batch| batch.claim.opened)
    }

    pub(crate) fn take(&self) -> Option<OpenBatch> {
        self.take_if(|_| true)
    }

    pub(crate) fn take_if(&self, wanted: impl FnOnce(&OpenBatch) -> bool) -> Option<OpenBatch> {
        let mut state = lock(&self.state);
        state.batches.front().filter(|batch| wanted(batch))?;
        let batch = state.batches.pop_front()?;
        // It falls slowly, since a busy partition's batch often leaves early with another's.
        state.usual_size = batch.writer.size().max(state.usual_size / 8 * 7);
        state.taken = state.taken.plus(batch.writer.count(), batch.writer.size());
        self.backlog.store(state.batches.len(), Relaxed);
        Some(batch)
    }

    /// A batch expires as a whole, so an old one must not take in new records.
    pub(crate) fn close_if_older_than(&self, age: Duration, now: Instant) {
        if let Some(batch) = lock(&self.state).batches.back_mut() {
            batch.closed |= batch.claim.opened + age <= now;
        }
    }

    /// Makes later batches smaller, after the broker has refused one for its size.
    pub(crate) fn lower_limit(&self, limit: usize) {
        let mut state = lock(&self.state);
        state.limit = state.limit.min(limit);
    }

    pub(crate) fn set_taken(&self, taken: Buffered) {
        lock(&self.state).taken = taken;
    }

    pub(super) fn buffered(&self) -> Buffered {
        let state = lock(&self.state);
        let writers = state.batches.iter().map(|batch| &batch.writer);
        writers.fold(state.taken, |sum, writer| sum.plus(writer.count(), writer.size()))
    }

    pub(super) fn partition(&self) -> Option<&TopicPartition> {
        self.lane.as_ref().map(|(_, partition)| partition)
    }

    pub(crate) fn set_available(&self, available: bool) {
        self.available.store(available, Relaxed);
    }

    pub(crate) fn is_available(&self) -> bool {
        self.available.load(Relaxed)
    }

    /// Zero for a partition that keeps up, and higher the worse it does.
    #[inline]
    pub(crate) fn congestion(&self) -> usize {
        let excess = self.backlog.load(Relaxed).saturating_sub(BACKED_UP - 1);
        if self.is_available() { excess } else { excess.saturating_add(usize::MAX / 2) }
    }
}

impl Claim {
    pub(crate) fn token(&self, index: usize) -> u64 {
        self.tokens.get(index).copied().unwrap_or(0)
    }

    fn inherit(&mut self, from: &Self) {
        self.opened = self.opened.min(from.opened);
        if from.ticket.is_older_than(&self.ticket) {
            self.ticket = from.ticket.clone();
        }
    }
}

impl Funds<'_> {
    #[inline]
    fn pay(&mut self, permit: &mut Permit, size: usize) -> Result<(), Denial> {
        match self {
            Self::Budget => return permit.try_cover(size).then_some(()).ok_or(Denial::NoRoom),
            Self::Reserved(source) => permit.cover_from(source, size, 1),
            Self::Moved(from) => permit.cover_from(&mut from.permit, size, 1),
        }
        Ok(())
    }
}

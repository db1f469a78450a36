//! One partition's batches, before the producer's task takes them.
//!
//! Where partitions are few, each batch gets a buffer for its usual size, which is fastest.
//! Otherwise it starts small and grows by pages. Buffers that grew by doubling would come in so many
//! sizes that the allocator's holes between them took as much memory again.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::cost::{self, Notes};
use super::pool::whole_capacity;
use super::{Buffer, Buffered, Claim, Denial, Funds, Permit};
use crate::producer::delivery::{Promise, Slot};
use crate::producer::owner::OwnerId;
use crate::record::{BatchWriter, Header, NewRecord, PAGE_SIZE};
use crate::sync::{AtomicBool, AtomicUsize, lock};
use crate::topic::TopicPartition;

/// With this many batches waiting, a partition is passed over for records that can go anywhere.
const BACKED_UP: usize = 3;
/// An empty inbox keeps room for this many batches, however many it once had.
const KEPT_PLACES: usize = 8;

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
    /// Only the last can be open. They are boxed, so that empty places take little memory.
    batches: VecDeque<Box<OpenBatch>>,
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

/// A record and what travels with it.
pub(crate) struct Entry<'a, H> {
    pub(crate) record: NewRecord<'a, H>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) partition: Option<i32>,
    pub(crate) token: u64,
    pub(crate) owner: &'a OwnerId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stick {
    No,
    Start,
    /// Only to the batch that is sticky already.
    Continue,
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
        let open = state.batches.back_mut().map(Box::as_mut).filter(|batch| !batch.closed);
        let fitted = open.map(|batch| (batch.writer.fit(&entry.record), batch));
        let (fit, batch, mut news) = match fitted.filter(|(fit, _)| fit.batch_size <= limit) {
            Some((_, batch)) if stick == Stick::Continue && !batch.sticky => return Ok(None),
            None if stick == Stick::Continue => return Ok(None),
            Some((fit, batch)) => {
                let notes = self.notes_with(entry, Some(batch));
                let cost = cost::of_batch(batch.writer.room_for(fit.batch_size), notes);
                funds.pay(&mut batch.claim.permit, cost)?;
                (fit, batch, None)
            }
            None => {
                let follows_full = !state.batches.is_empty();
                let (size, notes) = (entry.record.size_alone(), self.notes_with(entry, None));
                let batch = self.open(&mut state, buffer, size, notes, funds)?;
                (batch.writer.fit(&entry.record), batch, Some(follows_full))
            }
        };

        let index = batch.writer.count();
        batch.writer.add_pages(fit.batch_size, || buffer.pool.take(PAGE_SIZE));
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

    /// What the batch, or a new one, notes once it has `entry`.
    #[inline]
    fn notes_with<H>(&self, entry: &Entry<'_, H>, batch: Option<&OpenBatch>) -> Notes {
        let count = batch.map_or(0, |batch| batch.writer.count()) + 1;
        let tokens = batch.map_or(0, |batch| batch.claim.tokens.len());
        let changes = |batch: &OpenBatch| batch.claim.promise.owners().changes_with(entry.owner);
        Notes {
            tokens: if entry.token == 0 { tokens } else { count },
            partitions: if self.lane.is_none() { count } else { 0 },
            owner_changes: batch.map_or(0, changes),
        }
    }

    #[cold]
    fn open<'s>(
        &self,
        state: &'s mut State,
        buffer: &Buffer,
        size: usize,
        notes: Notes,
        funds: &mut Funds<'_>,
    ) -> Result<&'s mut OpenBatch, Denial> {
        let ticket = match funds {
            Funds::Moved(from) => from.ticket.clone(),
            Funds::Budget | Funds::Reserved(_) => buffer.ledger.admit()?,
        };
        let last_size = state.batches.back().map_or(0, |last| last.writer.size());
        let usual_size = state.usual_size.max(last_size);
        // Records that wait for their topic's partitions may be spread over many of them, and can
        // then pass their pages on.
        let has_waited = self.lane.is_none() || matches!(funds, Funds::Moved(_));
        let is_whole = !has_waited && buffer.has_few_lanes();
        let expected = if usual_size == 0 { state.limit } else { usual_size };
        let capacity = Some(whole_capacity(size, expected, state.limit))
            .filter(|&capacity| is_whole && capacity <= buffer.budget.slack())
            .unwrap_or(whole_capacity(size, size, PAGE_SIZE).min(PAGE_SIZE));
        let pages = size.saturating_sub(capacity).div_ceil(PAGE_SIZE);
        let (mut permit, cost) =
            (Permit::empty(&buffer.budget), cost::of_batch((capacity, pages), notes));
        // A record that fits the budget is sent, though its batch may then need all of it and more.
        funds.pay(&mut permit, cost.min(buffer.budget.capacity()))?;
        permit.overdraw(cost);

        state.usual_size = usual_size;
        if let Some(last) = state.batches.back_mut() {
            last.closed = true;
        }
        let promise = Promise::new(buffer);
        let index = state.batches.len();
        state.batches.push_back(Box::new(OpenBatch {
            writer: BatchWriter::new(buffer.pool.take(capacity)),
            claim: Claim { promise, permit, ticket, opened: Instant::now(), tokens: Vec::new() },
            explicit: Vec::new(),
            closed: false,
            sticky: false,
        }));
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
        if state.batches.is_empty() {
            state.batches.shrink_to(KEPT_PLACES);
        }
        Some(*batch)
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

//! One partition's batches, before the driver takes them.
//!
//! Where partitions are few, each batch gets a buffer for its usual size, which is fastest.
//! Otherwise it starts small and grows by pages. Buffers that grew by doubling would come in so many
//! sizes that the allocator's holes between them took as much memory again.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::compressors::EarlyCompression;
use super::cost::{self, BatchExtras};
use super::deadlines::Deadlines;
use super::pool::contiguous_capacity;
use super::{Accumulator, AppendError, BatchContext, Buffered, MemorySource, Permit};
use crate::producer::delivery::{Appended, Promise};
use crate::producer::owner::OwnerId;
use crate::producer::record::SendOptions;
use crate::record::{BatchWriter, Header, NewRecord, PAGE_SIZE};
use crate::sync::{AtomicBool, AtomicUsize, MutexGuard, lock};
use crate::topic::TopicPartition;

/// With this many batches waiting, a partition is *backed up*. The partitioner avoids it for
/// records without a key, its batches may grow, and other threads may compress them.
const BACKED_UP: usize = 3;
/// A smaller batch takes less time to compress than to pass to another thread and back.
const WORTH_A_THREAD: usize = 8 << 10;
/// How far into a queue those threads look for a batch.
const COMPRESSED_AHEAD: usize = 8;
/// A forwarded record of this size is compressed, whatever the producer's own setting.
const LARGE_FORWARDED_RECORD: usize = 16 << 10;
/// An empty queue shrinks to this capacity.
const KEPT_QUEUE_CAPACITY: usize = 8;

/// The batches of one partition, or of one unrouted topic, oldest first.
///
/// Invariants:
///
/// - Only the last batch can take more records, and no batch is empty.
/// - A batch passes the size limit only if it has a single record, or if the limit was lowered
///   after it had grown.
/// - The driver is told of each new batch and each full one, after the lock is released.
///
/// It is aligned so that threads that write to different partitions share no cache line.
#[repr(align(128))]
pub(crate) struct BatchQueue {
    /// The index of the driver's sender for the partition, and its name. `None` in an unrouted
    /// queue.
    partition: Option<(usize, TopicPartition)>,
    state: Mutex<State>,
    available: AtomicBool,
    backlog: AtomicUsize,
}

struct State {
    /// Boxed, so that the deque's spare capacity takes little memory.
    batches: VecDeque<Box<OpenBatch>>,
    /// What the driver has taken and has no outcome yet, for `Producer::buffered`.
    taken: Buffered,
    /// A limit on batches that the broker's refusals have shown.
    limit: usize,
    /// The queue is on the compressors' list.
    is_offered: bool,
    /// The size of the largest recent batch, which the next one is given room for.
    usual_size: usize,
}

impl State {
    fn next_to_compress(&mut self) -> Option<&mut OpenBatch> {
        let mut first = self.batches.iter_mut().take(COMPRESSED_AHEAD).map(Box::as_mut);
        first.find(|batch| batch.can_be_compressed_early())
    }
}

pub(crate) struct OpenBatch {
    pub(crate) writer: BatchWriter,
    pub(crate) context: BatchContext,
    /// The partitions that the records asked for, while the batch has no partition itself.
    pub(crate) explicit: Vec<Option<i32>>,
    pub(crate) deadlines: Option<Box<Deadlines>>,
    pub(crate) compression: Option<Arc<EarlyCompression>>,
    /// The size at which it is full.
    limit: usize,
    /// Up to this size it is not full, and the budget has been charged for all that it needs.
    paid_room: usize,
    closed: bool,
    /// The sticky partitioner is filling this batch.
    sticky: bool,
}

impl OpenBatch {
    fn new(writer: BatchWriter, context: BatchContext, limit: usize) -> Self {
        Self {
            writer,
            context,
            explicit: Vec::new(),
            deadlines: None,
            compression: None,
            limit,
            paid_room: 0,
            closed: false,
            sticky: false,
        }
    }

    /// A batch that takes no more records.
    pub(super) fn closed(
        writer: BatchWriter,
        context: BatchContext,
        explicit: Vec<Option<i32>>,
    ) -> Self {
        Self { explicit, closed: true, ..Self::new(writer, context, 0) }
    }

    /// A record's deadline can still take it out of a closed batch.
    fn can_be_compressed_early(&self) -> bool {
        self.closed
            && self.compression.is_none()
            && self.deadlines.is_none()
            && self.writer.size() >= WORTH_A_THREAD
    }

    /// Returns the record's deadline, if it is the batch's earliest.
    fn apply(&mut self, options: &SendOptions, index: usize, size: usize) -> Option<Instant> {
        self.context.must_compress |= options.is_forwarded && size >= LARGE_FORWARDED_RECORD;
        options.deadline.filter(|&deadline| self.add_deadline(index, deadline))
    }
}

/// A record that is being appended, with what the partitioner and the delivery report need.
pub(crate) struct IncomingRecord<'a, H> {
    pub(crate) record: NewRecord<'a, H>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) partition: Option<i32>,
    pub(crate) token: u64,
    pub(crate) owner: &'a OwnerId,
    pub(crate) options: Option<&'a SendOptions>,
}

/// The sticky partitioner's part in an append.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stick {
    No,
    Start,
    /// Append only if the sticky batch is still open and has room.
    Continue,
}

impl BatchQueue {
    pub(super) fn new(partition: Option<(usize, TopicPartition)>) -> Self {
        let (batches, taken) = (VecDeque::new(), Buffered::default());
        let state = State { batches, taken, limit: usize::MAX, is_offered: false, usual_size: 0 };
        Self { partition, state: Mutex::new(state), available: false.into(), backlog: 0.into() }
    }

    /// Encodes the record into the open batch, or into a new one. Returns `None` only for
    /// [`Stick::Continue`], when the partitioner must move to another partition.
    #[inline(always)]
    pub(super) fn append<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        accumulator: &Accumulator,
        incoming: &IncomingRecord<'a, H>,
        memory: &mut MemorySource<'_>,
        stick: Stick,
    ) -> Result<Option<T>, AppendError> {
        let mut state = lock(&self.state);
        // Most records change nothing about their batch but its bytes.
        if let Some(batch) = state.batches.back_mut()
            && let (index, fit) = (batch.writer.count(), batch.writer.fit(&incoming.record))
            && fit.batch_size <= batch.paid_room
            && index + 1 < accumulator.batch_records
            && !batch.closed
            && (stick == Stick::No || batch.sticky)
            && incoming.token == 0
            && incoming.options.is_none()
            && matches!(memory, MemorySource::Budget)
            && batch.context.promise.owners().last() == incoming.owner
        {
            batch.writer.append_as(&incoming.record, fit);
            return Ok(Some(T::at(&batch.context.promise, index)));
        }
        self.append_and_account(state, accumulator, incoming, memory, stick)
    }

    /// Does the same as [`append`](Self::append), without a copy of its short cut in the caller.
    pub(super) fn append_rarely<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        accumulator: &Accumulator,
        incoming: &IncomingRecord<'a, H>,
        memory: &mut MemorySource<'_>,
        stick: Stick,
    ) -> Result<Option<T>, AppendError> {
        self.append_and_account(lock(&self.state), accumulator, incoming, memory, stick)
    }

    /// For a record that may need memory, open or fill a batch, or add to its lists.
    #[inline(never)]
    fn append_and_account<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        mut state: MutexGuard<'_, State>,
        accumulator: &Accumulator,
        incoming: &IncomingRecord<'a, H>,
        memory: &mut MemorySource<'_>,
        stick: Stick,
    ) -> Result<Option<T>, AppendError> {
        let open = state.batches.back_mut().map(Box::as_mut).filter(|batch| !batch.closed);
        let fitted = open.map(|batch| (batch.writer.fit(&incoming.record), batch));
        let (fit, batch, mut notify_full) =
            match fitted.filter(|(fit, it)| fit.batch_size <= it.limit) {
                Some((_, batch)) if stick == Stick::Continue && !batch.sticky => return Ok(None),
                None if stick == Stick::Continue => return Ok(None),
                Some((fit, batch)) => {
                    let extras = self.extras_with(incoming, Some(batch));
                    let cost = cost::of_batch(batch.writer.room_for(fit.batch_size), extras);
                    memory.charge(&mut batch.context.permit, cost)?;
                    (fit, batch, None)
                }
                None => {
                    let follows_full = !state.batches.is_empty();
                    let (size, extras) =
                        (incoming.record.size_alone(), self.extras_with(incoming, None));
                    let batch = self.open(&mut state, accumulator, size, extras, memory)?;
                    (batch.writer.fit(&incoming.record), batch, Some(follows_full))
                }
            };

        let index = batch.writer.count();
        batch.writer.add_pages(fit.batch_size, || accumulator.pool.take(PAGE_SIZE));
        batch.writer.append_as(&incoming.record, fit);
        batch.sticky |= stick == Stick::Start;
        if incoming.token != 0 {
            batch.context.tokens.resize(index, 0);
            batch.context.tokens.push(incoming.token);
        }
        if self.partition.is_none() {
            batch.explicit.push(incoming.partition);
        }
        let earliest_deadline = (incoming.options)
            .and_then(|options| batch.apply(options, index, incoming.record.size_alone()));
        if let MemorySource::Moved(from) = memory {
            batch.context.inherit(from);
        }
        if index + 1 >= accumulator.batch_records || batch.writer.size() >= batch.limit {
            batch.closed = true;
            notify_full = Some(true);
        }
        if self.partition.is_some() && !accumulator.budget.counts_records() {
            batch.paid_room = batch.writer.room().min(batch.limit.saturating_sub(1));
        }
        let pending = batch.context.promise.add(index, incoming.owner);
        let generation = batch.context.flush_guard.generation();
        drop(state);

        if let Some(deadline) = earliest_deadline {
            accumulator.commands.note_deadline(self.sender_index(), deadline);
        } else if let Some(full) = notify_full {
            let is_due = || full || generation < accumulator.flush_tracker.generation();
            accumulator.commands.note_batch(self.sender_index(), is_due);
        }
        Ok(Some(pending))
    }

    /// The extras of `batch`, or of a new batch, once `incoming` is in it.
    #[inline]
    fn extras_with<H>(
        &self,
        incoming: &IncomingRecord<'_, H>,
        batch: Option<&OpenBatch>,
    ) -> BatchExtras {
        let count = batch.map_or(0, |batch| batch.writer.count()) + 1;
        let tokens = batch.map_or(0, |batch| batch.context.tokens.len());
        let changes =
            |batch: &OpenBatch| batch.context.promise.owners().changes_with(incoming.owner);
        BatchExtras {
            tokens: if incoming.token == 0 { tokens } else { count },
            partitions: if self.partition.is_none() { count } else { 0 },
            owner_changes: batch.map_or(0, changes),
            deadlines: batch.map_or(0, OpenBatch::deadline_count),
        }
    }

    #[cold]
    fn open<'s>(
        &self,
        state: &'s mut State,
        accumulator: &Accumulator,
        size: usize,
        extras: BatchExtras,
        memory: &mut MemorySource<'_>,
    ) -> Result<&'s mut OpenBatch, AppendError> {
        let flush_guard = match memory {
            MemorySource::Moved(from) => from.flush_guard.clone(),
            MemorySource::Budget | MemorySource::Reserved(_) => {
                accumulator.flush_tracker.register_batch()?
            }
        };
        let last_size = state.batches.back().map_or(0, |last| last.writer.size());
        let usual_size = state.usual_size.max(last_size);
        // Unrouted records may be spread over many partitions later. Keeping them in pages lets
        // those partitions' batches reuse the same pages.
        let has_waited = self.partition.is_none() || matches!(memory, MemorySource::Moved(_));
        let is_contiguous = !has_waited && accumulator.has_few_partitions();
        let is_backed_up = self.partition.is_some() && state.batches.len() + 1 >= BACKED_UP;
        let limit = state.limit.min(match is_backed_up {
            true => accumulator.backed_up_batch_bytes(),
            false => accumulator.batch_bytes,
        });
        let has_grown = limit > accumulator.batch_bytes && last_size > accumulator.batch_bytes / 2;
        let expected = if usual_size == 0 || has_grown { limit } else { usual_size };
        let capacity = Some(contiguous_capacity(size, expected, limit))
            .filter(|&capacity| is_contiguous && capacity <= accumulator.budget.max_preallocation())
            .unwrap_or(contiguous_capacity(size, size, PAGE_SIZE).min(PAGE_SIZE));
        let pages = size.saturating_sub(capacity).div_ceil(PAGE_SIZE);
        let (mut permit, cost) =
            (Permit::empty(&accumulator.budget), cost::of_batch((capacity, pages), extras));
        // A record that fits the budget is sent, though its batch may then need all of it and more.
        memory.charge(&mut permit, cost.min(accumulator.budget.capacity()))?;
        permit.overdraw(cost);

        state.usual_size = usual_size;
        if let Some(last) = state.batches.back_mut() {
            last.closed = true;
        }
        let context = BatchContext {
            promise: Promise::new(accumulator),
            permit,
            flush_guard,
            opened: Instant::now(),
            tokens: Vec::new(),
            must_compress: false,
        };
        let (index, writer) =
            (state.batches.len(), BatchWriter::new(accumulator.pool.take(capacity)));
        state.batches.push_back(Box::new(OpenBatch::new(writer, context, limit)));
        self.backlog.store(index + 1, Relaxed);
        Ok(&mut state.batches[index])
    }

    /// When the first batch should leave. There is no such time while another thread compresses it,
    /// and that thread tells the driver when it is done.
    pub(crate) fn due(&self, linger: Duration) -> Option<Instant> {
        let state = lock(&self.state);
        let first = state.batches.front();
        first.filter(|it| !it.compression.as_ref().is_some_and(|it| it.is_running())).map(|batch| {
            let ready = batch.closed || batch.context.flush_guard.is_flushing();
            let opened = batch.context.opened;
            // Lingering must leave a record time to be sent before its deadline.
            let most = batch.earliest_deadline().map_or(linger, |at| (at - opened) / 2);
            if ready { opened } else { opened + linger.min(most) }
        })
    }

    pub(crate) fn oldest(&self) -> Option<Instant> {
        lock(&self.state).batches.front().map(|batch| batch.context.opened)
    }

    pub(crate) fn take(&self) -> Option<OpenBatch> {
        self.take_if(|_| true)
    }

    pub(crate) fn take_if(&self, wanted: impl FnOnce(&OpenBatch) -> bool) -> Option<OpenBatch> {
        let mut state = lock(&self.state);
        state.batches.front().filter(|batch| wanted(batch))?;
        let batch = state.batches.pop_front()?;
        // Let the estimate fall slowly. A busy partition's batch is often small only because it was
        // sent early, in a request that another partition triggered.
        state.usual_size = batch.writer.size().max(state.usual_size / 8 * 7);
        state.taken = state.taken.plus(batch.writer.count(), batch.writer.size());
        self.backlog.store(state.batches.len(), Relaxed);
        if state.batches.is_empty() {
            state.batches.shrink_to(KEPT_QUEUE_CAPACITY);
        }
        Some(*batch)
    }

    /// Takes out the records whose deadline has passed, and tells when to look again.
    pub(crate) fn take_past_deadline(
        &self,
        accumulator: &Accumulator,
        now: Instant,
    ) -> (Vec<OpenBatch>, Option<Instant>) {
        let (mut state, mut late) = (lock(&self.state), Vec::new());
        let is_due = |batch: &OpenBatch| batch.next_split().is_some_and(|at| at <= now);
        if state.batches.iter().any(|batch| is_due(batch)) {
            for batch in std::mem::take(&mut state.batches) {
                if is_due(&batch) {
                    let [kept, passed] = batch.split_at_deadline(accumulator, now);
                    state.batches.extend(kept.map(Box::new));
                    late.extend(passed);
                } else {
                    state.batches.push_back(batch);
                }
            }
            self.backlog.store(state.batches.len(), Relaxed);
        }
        (late, state.batches.iter().filter_map(|batch| batch.next_split()).min())
    }

    /// A batch expires as a whole, so an old one must not take in new records.
    pub(crate) fn close_if_older_than(&self, age: Duration, now: Instant) {
        if let Some(batch) = lock(&self.state).batches.back_mut() {
            batch.closed |= batch.context.opened + age <= now;
        }
    }

    /// Makes later batches smaller, after the broker has refused one for its size. Returns the
    /// limit that now holds, which an earlier refusal may have set lower.
    pub(crate) fn lower_limit(&self, limit: usize) -> usize {
        let mut state = lock(&self.state);
        state.limit = state.limit.min(limit);
        if let Some(last) = state.batches.back_mut() {
            (last.limit, last.paid_room) = (last.limit.min(limit), 0);
        }
        state.limit
    }

    /// Splits the first batch if it was filled before the limit was lowered. The broker would refuse
    /// it, and those in flight behind it would have to be sent again.
    pub(crate) fn fit_first_to_limit(&self, accumulator: &Accumulator) {
        let mut state = lock(&self.state);
        let limit = state.limit;
        let is_over = |it: &OpenBatch| it.writer.size() > limit && it.writer.count() > 1;
        if state.batches.front().is_some_and(|first| is_over(first))
            && let Some(first) = state.batches.pop_front()
        {
            for part in first.split_by_size(accumulator, limit).into_iter().rev() {
                state.batches.push_front(Box::new(part));
            }
            self.backlog.store(state.batches.len(), Relaxed);
        }
    }

    /// Whether the queue should now go on the compressors' list. It stays there until
    /// [`begin_compression`](Self::begin_compression) finds nothing.
    pub(super) fn offer_for_compression(&self) -> bool {
        if self.backlog.load(Relaxed) < BACKED_UP {
            return false;
        }
        let mut state = lock(&self.state);
        let has_work = state.next_to_compress().is_some();
        has_work && !std::mem::replace(&mut state.is_offered, true)
    }

    /// Gives `compression` to the first batch that can use it, and copies that batch's records to
    /// `payload`. Returns whether there was one.
    pub(super) fn begin_compression(
        &self,
        compression: &Arc<EarlyCompression>,
        payload: &mut Vec<u8>,
    ) -> bool {
        let mut state = lock(&self.state);
        let Some(batch) = state.next_to_compress() else {
            state.is_offered = false;
            return false;
        };
        batch.writer.copy_payload(payload);
        batch.compression = Some(compression.clone());
        true
    }

    pub(crate) fn set_taken(&self, taken: Buffered) {
        lock(&self.state).taken = taken;
    }

    pub(super) fn buffered(&self) -> Buffered {
        let state = lock(&self.state);
        let writers = state.batches.iter().map(|batch| &batch.writer);
        // The driver takes a topic's unrouted batches only to pass them on to its partitions.
        let taken = if self.partition().is_some() { state.taken.all_sent() } else { state.taken };
        writers.fold(taken, |sum, writer| sum.plus(writer.count(), writer.size()))
    }

    pub(super) fn sender_index(&self) -> Option<usize> {
        self.partition.as_ref().map(|(sender_index, _)| *sender_index)
    }

    pub(super) fn partition(&self) -> Option<&TopicPartition> {
        self.partition.as_ref().map(|(_, partition)| partition)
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

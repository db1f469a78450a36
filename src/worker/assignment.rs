//! One assignment of one partition as the lanes see it, and the records read under it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use futures_util::future::select_all;

use super::started::Started;
use crate::consumer::{self, Consumer, Position};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{AtomicBool, AtomicI64, AtomicUsize, Notify, lock};
use crate::topic::TopicPartition;
use crate::watch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) enum Phase {
    #[default]
    Active,
    /// The partition is being revoked or sought, or the member is shutting down. Running calls may
    /// finish.
    Draining,
    /// Running calls are cancelled, and their results do not count.
    Ended,
}

/// A reason to keep a partition paused in the consumer. It is resumed when none is left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    /// Through the handle. This alone also stops the calls for records that are read already.
    Paused,
    /// The lane has records of it that must go first.
    RecordsWaiting,
    CoPartitioning,
    /// It has been sought, and is about to be replaced.
    Sought,
    /// It has replaced one that was sought, whose calls have not ended.
    EarlierCalls,
    Leaving,
}

/// Shared by a lane and its [`AssignedPartition`]s.
///
/// Records that the consumer has delivered are not counted until they are
/// [tracked](AssignedPartition::track). A revocation that began in between would not wait for them,
/// and at-most-once, which has committed them already, would lose them. So a lane polls and tracks
/// under this lock, and an assignment takes it before leaving [`Phase::Active`].
#[derive(Clone, Default)]
pub(super) struct PollLock(Arc<Mutex<()>>);

impl PollLock {
    pub(super) fn during<T>(&self, step: impl FnOnce() -> T) -> T {
        let _held = lock(&self.0);
        step()
    }
}

/// One assignment epoch of one partition, shared by the member and the partition's lane.
///
/// Invariants:
///
/// - The [`Phase`] only moves forward. A partition that is assigned again or sought gets a new
///   `AssignedPartition`.
/// - Every [`RecordSlice`] read under it holds an [`InFlight`]. It is
///   [drained](Self::drained) exactly when none of those is left.
/// - Records are polled and tracked in one step, under the [`PollLock`], so a revocation cannot
///   miss any.
/// - In a key-ordered lane, once a record may have been left to the next owner, no call begins
///   above the highest offset already started. See [`RecordSlice::decide_if_overtaken`].
#[derive(Clone)]
pub(super) struct AssignedPartition {
    state: Arc<PartitionState>,
    /// Each read holds a receiver.
    reads: watch::Sender<()>,
    poll_lock: PollLock,
    is_at_most_once: bool,
}

const NOT_AT_END: i64 = i64::MIN;

/// The part of an [`AssignedPartition`] that can be held without keeping it from draining.
pub(super) struct PartitionState {
    name: TopicPartition,
    phase: AtomicUsize,
    phase_changed: Notify,
    /// A bit for each [`Hold`]. The phase leaves `Active` under this lock, so that an old
    /// assignment never pauses or moves a later one.
    holds: Mutex<u8>,
    /// A copy of one of those bits, since it is read for each call.
    is_paused: AtomicBool,
    /// The application has moved the position, so the records read so far are not wanted.
    is_sought: AtomicBool,
    started: Mutex<Started>,
    /// The offset of the last end-of-partition event, or `NOT_AT_END` if records have come since.
    end: AtomicI64,
}

impl PartitionState {
    pub(super) fn phase(&self) -> Phase {
        [Phase::Active, Phase::Draining, Phase::Ended][self.phase.load(Ordering::SeqCst)]
    }

    pub(super) fn is_active(&self) -> bool {
        self.phase() == Phase::Active
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::SeqCst)
    }

    pub(super) fn is_sought(&self) -> bool {
        self.is_sought.load(Ordering::SeqCst)
    }

    /// Waits for the phase `wanted`, or a later one.
    pub(super) async fn reaches(&self, wanted: Phase) {
        loop {
            let changed = self.phase_changed.notified();
            if self.phase() >= wanted {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn set_hold(&self, consumer: &Consumer, hold: Hold, is_held: bool) {
        let (mut holds, bit) = (lock(&self.holds), 1 << hold as u8);
        let was_held = *holds != 0;
        *holds = if is_held { *holds | bit } else { *holds & !bit };
        if hold == Hold::Paused {
            self.is_paused.store(is_held, Ordering::SeqCst);
        }
        if was_held != (*holds != 0) {
            self.apply(consumer, *holds);
        }
    }

    /// Sets the consumer right, whatever an earlier assignment of the partition has left there.
    pub(super) fn apply_holds(&self, consumer: &Consumer) {
        self.apply(consumer, *lock(&self.holds));
    }

    fn apply(&self, consumer: &Consumer, holds: u8) {
        if self.is_active() {
            // This fails only if the partition is gone, which the member is about to hear.
            let _gone = if holds == 0 {
                consumer.resume([&self.name])
            } else {
                consumer.pause([&self.name])
            };
        }
    }

    /// Moves the position of a partition that has delivered nothing yet.
    pub(super) fn start_at(&self, consumer: &Consumer, position: Position) -> Result<()> {
        let _holds = lock(&self.holds);
        match self.is_active().then(|| consumer.seek(&self.name, position)) {
            Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => Err(error),
            // If the partition has gone meanwhile, nothing will be read from it.
            _ => Ok(()),
        }
    }

    /// Moves the position, and gives up what has been read. The partition delivers nothing more
    /// until the member has replaced this assignment.
    pub(super) fn seek(&self, consumer: &Consumer, position: Position) -> Result<()> {
        let position = position.check()?;
        self.set_hold(consumer, Hold::Sought, true);
        let _holds = lock(&self.holds);
        if !self.is_active() {
            return Err(not_assigned(&self.name));
        }
        self.is_sought.store(true, Ordering::SeqCst);
        consumer.skip_to(&self.name, position)
    }
}

pub(super) fn not_assigned(partition: &TopicPartition) -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition is not assigned to this consumer")
        .in_partition(partition)
}

impl std::ops::Deref for AssignedPartition {
    type Target = PartitionState;

    fn deref(&self) -> &PartitionState {
        &self.state
    }
}

impl AssignedPartition {
    pub(super) fn new(name: TopicPartition, poll_lock: PollLock, is_at_most_once: bool) -> Self {
        let state = PartitionState {
            name,
            phase: (Phase::Active as usize).into(),
            phase_changed: Notify::default(),
            holds: Mutex::default(),
            is_paused: false.into(),
            is_sought: false.into(),
            started: Mutex::default(),
            end: NOT_AT_END.into(),
        };
        Self { state: Arc::new(state), reads: watch::Sender::default(), poll_lock, is_at_most_once }
    }

    pub(super) fn name(&self) -> &TopicPartition {
        &self.state.name
    }

    /// Ties records to this assignment, which is not drained until the slice is dropped.
    pub(super) fn track(&self, records: consumer::Batch) -> RecordSlice {
        if self.is_at_most_once {
            lock(&self.started).note_committed(&records);
        }
        let slice = RecordSlice { records, failures: 0, in_flight: self.in_flight() };
        self.end.store(NOT_AT_END, Ordering::SeqCst);
        slice
    }

    /// Under at-most-once, takes back the commit of the records that lie beyond all calls so far, so
    /// that the next owner reads them. No call begins with them afterwards. The partition must not be
    /// able to deliver.
    pub(super) fn give_back(&self, consumer: &Consumer) {
        let from = lock(&self.started).give_up_committed();
        if let Some(from) = from.filter(|_| !self.is_sought()) {
            consumer.give_back(&self.name, &from);
        }
    }

    /// Keeps the assignment from draining, as its records do.
    pub(super) fn in_flight(&self) -> InFlight {
        InFlight(Arc::new(Read { _counted: self.reads.subscribe(), state: self.state.clone() }))
    }

    /// Moves to `next`, unless the phase is later already. If the consumer had stopped delivering
    /// the partition, then on return every delivered record is tracked. It may block for one poll
    /// of the lane.
    pub(super) fn advance_to(&self, next: Phase) {
        if self.is_active() {
            self.poll_lock.during(|| {});
        }
        let holds = lock(&self.holds);
        self.phase.fetch_max(next as usize, Ordering::SeqCst);
        drop(holds);
        self.phase_changed.notify_waiters();
    }

    pub(super) fn has_records_in_flight(&self) -> bool {
        self.reads.receiver_count() > 0
    }

    pub(super) async fn drained(&self) {
        self.reads.closed().await;
    }

    pub(super) fn reached_end(&self, offset: i64) {
        self.end.store(offset, Ordering::SeqCst);
    }

    /// Whether the partition has been read to its end and all its records are processed. If
    /// `expected` is given, that end must lie beyond this offset.
    pub(super) fn is_processed_to_end(&self, expected: Option<i64>) -> bool {
        self.end.load(Ordering::SeqCst) > expected.unwrap_or(NOT_AT_END)
            && !self.has_records_in_flight()
            && !self.is_sought()
    }
}

/// Counts as records in flight. All slices that are cut from one read share it.
#[derive(Clone)]
pub(super) struct InFlight(Arc<Read>);

struct Read {
    _counted: watch::Receiver<()>,
    state: Arc<PartitionState>,
}

impl InFlight {
    /// Whether the slice is of the same read.
    pub(super) fn covers(&self, slice: &RecordSlice) -> bool {
        Arc::ptr_eq(&self.0, &slice.in_flight.0)
    }
}

/// Consecutive records of one partition that are not finished yet.
#[derive(Clone)]
pub(super) struct RecordSlice {
    pub(super) records: consumer::Batch,
    /// How often the records have failed since they were fetched.
    pub(super) failures: u32,
    in_flight: InFlight,
}

impl RecordSlice {
    pub(super) fn partition(&self) -> &Arc<PartitionState> {
        &self.in_flight.0.state
    }

    pub(super) fn phase(&self) -> Phase {
        self.partition().phase()
    }

    pub(super) fn in_flight(&self) -> InFlight {
        self.in_flight.clone()
    }

    pub(super) fn take_front(&mut self, count: usize) -> Self {
        let records = self.records.take_front(count);
        self.with(records)
    }

    pub(super) fn take_front_within(&mut self, count: usize, size: usize) -> Self {
        let records = self.records.take_front_within(count, size);
        self.with(records)
    }

    /// Notes that a call begins, unless it would overtake records that were left unfinished.
    pub(super) fn try_start(&self) -> bool {
        let offset = self.first_offset();
        lock(&self.partition().started).try_start(offset, &self.records)
    }

    /// Whether a call has started with later records. If so and this slice stayed unfinished, the
    /// commit could not pass it, and the next owner would repeat those records. Asking makes the
    /// answer final: [`try_start`](Self::try_start) refuses calls on other threads that were about
    /// to overtake.
    pub(super) fn decide_if_overtaken(&self) -> bool {
        let offset = self.first_offset();
        lock(&self.partition().started).decide_if_overtaken(offset)
    }

    pub(super) fn first_offset(&self) -> i64 {
        self.records.first_offset().unwrap_or(0)
    }

    fn with(&self, records: consumer::Batch) -> Self {
        Self { records, failures: self.failures, in_flight: self.in_flight() }
    }
}

pub(super) fn count(slices: &[RecordSlice]) -> usize {
    slices.iter().map(|slice| slice.records.len()).sum()
}

pub(super) fn size(slices: &[RecordSlice]) -> usize {
    slices.iter().map(|slice| slice.records.size()).sum()
}

/// Waits until one of the slices is in the phase `wanted`, or a later one. Without slices, it never
/// ends.
pub(super) async fn any_reaches(slices: &[RecordSlice], wanted: Phase) {
    any_partition_reaches(slices.iter().map(RecordSlice::partition), wanted).await;
}

/// Waiting for a single partition allocates nothing.
pub(super) fn any_partition_reaches<'a>(
    partitions: impl Iterator<Item = &'a Arc<PartitionState>>,
    wanted: Phase,
) -> impl Future<Output = ()> + Send + 'a {
    let (mut last, mut others) = (None, Vec::new());
    for partition in partitions {
        others.extend(last.replace(partition).filter(|before| !Arc::ptr_eq(before, partition)));
    }
    async move {
        match last {
            None => std::future::pending().await,
            Some(only) if others.is_empty() => only.reaches(wanted).await,
            Some(last) => {
                others.push(last);
                select_all(others.into_iter().map(|it| Box::pin(it.reaches(wanted)))).await;
            }
        }
    }
}

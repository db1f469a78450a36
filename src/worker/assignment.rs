//! One assignment of one partition as the lanes see it, and the records read under it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use futures_util::future::select_all;

use crate::consumer;
use crate::sync::{AtomicI64, AtomicUsize, lock};
use crate::watch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) enum Phase {
    #[default]
    Active,
    /// The partition is being revoked, or the member is shutting down. Running calls may finish.
    Draining,
    /// Running calls are cancelled, and their results do not count.
    Ended,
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
/// - The [`Phase`] only moves forward. A partition that is assigned again gets a new
///   `AssignedPartition`.
/// - Every [`RecordSlice`] read under it holds an [`InFlight`]. It is
///   [drained](Self::drained) exactly when none of those is left.
/// - Records are polled and tracked in one step, under the [`PollLock`], so a revocation cannot
///   miss any.
/// - In a key-ordered lane, once a record may have been left to the next owner, no call begins
///   above the highest offset already started. See [`RecordSlice::decide_if_overtaken`].
#[derive(Clone)]
pub(super) struct AssignedPartition {
    phase: watch::Sender<Phase>,
    poll_lock: PollLock,
    progress: Arc<Progress>,
}

const NOT_AT_END: i64 = i64::MIN;

struct Progress {
    /// A copy of the phase as a number, since it is read for each call and the channel has a lock.
    phase: AtomicUsize,
    started: Mutex<Started>,
    /// The offset of the last end-of-partition event, or `NOT_AT_END` if records have come since.
    end: AtomicI64,
}

#[derive(Default)]
struct Started {
    /// The highest offset at which a call has begun.
    highest: i64,
    /// Set once records above `highest` may have been left to the next owner. It then rises no
    /// further.
    is_final: bool,
}

impl AssignedPartition {
    pub(super) fn new(poll_lock: PollLock) -> Self {
        let progress = Progress {
            phase: (Phase::Active as usize).into(),
            started: Mutex::default(),
            end: NOT_AT_END.into(),
        };
        Self { phase: watch::Sender::default(), poll_lock, progress: Arc::new(progress) }
    }

    /// Ties records to this assignment, which is not drained until the slice is dropped.
    pub(super) fn track(&self, records: consumer::Batch) -> RecordSlice {
        let read = Read { phase: self.phase.subscribe(), progress: self.progress.clone() };
        let slice = RecordSlice { records, in_flight: InFlight(Arc::new(read)) };
        self.progress.end.store(NOT_AT_END, Ordering::SeqCst);
        slice
    }

    /// Moves to `next`, unless the phase is later already. If the consumer had stopped delivering
    /// the partition, then on return every delivered record is tracked. It may block for one poll
    /// of the lane.
    pub(super) fn advance_to(&self, next: Phase) {
        if self.is_active() {
            self.poll_lock.during(|| {});
        }
        self.progress.phase.fetch_max(next as usize, Ordering::SeqCst);
        self.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    pub(super) fn is_active(&self) -> bool {
        *self.phase.borrow() == Phase::Active
    }

    pub(super) fn has_records_in_flight(&self) -> bool {
        self.phase.receiver_count() > 0
    }

    pub(super) async fn drained(&self) {
        self.phase.closed().await;
    }

    pub(super) fn reached_end(&self, offset: i64) {
        self.progress.end.store(offset, Ordering::SeqCst);
    }

    /// Whether the partition has been read to its end and all its records are processed. If
    /// `expected` is given, that end must lie beyond this offset.
    pub(super) fn is_processed_to_end(&self, expected: Option<i64>) -> bool {
        self.progress.end.load(Ordering::SeqCst) > expected.unwrap_or(NOT_AT_END)
            && !self.has_records_in_flight()
    }
}

/// Counts as records in flight. All slices that are cut from one read share it.
#[derive(Clone)]
pub(super) struct InFlight(Arc<Read>);

struct Read {
    phase: watch::Receiver<Phase>,
    progress: Arc<Progress>,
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
    in_flight: InFlight,
}

impl RecordSlice {
    pub(super) fn phase(&self) -> Phase {
        let phases = [Phase::Active, Phase::Draining, Phase::Ended];
        phases[self.in_flight.0.progress.phase.load(Ordering::SeqCst)]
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
        let (offset, mut started) = (self.first_offset(), lock(&self.in_flight.0.progress.started));
        if !started.is_final {
            started.highest = started.highest.max(offset);
        }
        offset <= started.highest
    }

    /// Whether a call has started with later records. If so and this slice stayed unfinished, the
    /// commit could not pass it, and the next owner would repeat those records. Asking makes the
    /// answer final: [`try_start`](Self::try_start) refuses calls on other threads that were about
    /// to overtake.
    pub(super) fn decide_if_overtaken(&self) -> bool {
        let mut started = lock(&self.in_flight.0.progress.started);
        started.is_final = true;
        self.first_offset() < started.highest
    }

    fn first_offset(&self) -> i64 {
        self.records.first().map_or(0, |record| record.offset())
    }

    fn with(&self, records: consumer::Batch) -> Self {
        Self { records, in_flight: self.in_flight() }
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
pub(super) async fn any_reaches<'a>(slices: impl Iterator<Item = &'a RecordSlice>, wanted: Phase) {
    let mut phases: Vec<watch::Receiver<Phase>> = Vec::new();
    for slice in slices {
        if !phases.last().is_some_and(|last| last.same_channel(&slice.in_flight.0.phase)) {
            phases.push(slice.in_flight.0.phase.clone());
        }
    }
    if phases.is_empty() {
        return std::future::pending().await;
    }
    let waits = phases.iter().map(|phase| Box::pin(phase.wait_for(move |phase| *phase >= wanted)));
    select_all(waits).await;
}

//! A member's right to work on one partition, and the records that are taken under it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use futures_util::future::select_all;

use crate::consumer;
use crate::sync::{AtomicI64, lock};
use crate::watch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) enum Phase {
    #[default]
    Active,
    /// The partition is about to go. Calls that are running may finish.
    Draining,
    /// Running calls are cancelled, and their results do not count.
    Over,
}

/// Shared by a lane and the leases of its partitions.
///
/// Records that have left the consumer hold no lease until they are [covered](Lease::cover). A
/// hand-over that began in between would not wait for them, and under at-most-once they are
/// committed already. So a lane takes and covers under this lock, and a lease needs it to stop
/// being active.
#[derive(Clone, Default)]
pub(super) struct IntakeLock(Arc<Mutex<()>>);

impl IntakeLock {
    pub(super) fn during<T>(&self, step: impl FnOnce() -> T) -> T {
        let _held = lock(&self.0);
        step()
    }
}

/// One assignment of one partition. Every [`Part`] holds it, so the member can wait for them all.
#[derive(Clone)]
pub(super) struct Lease {
    phase: watch::Sender<Phase>,
    intake_lock: IntakeLock,
    progress: Arc<Progress>,
}

const NOT_AT_END: i64 = i64::MIN;

struct Progress {
    started: Mutex<Started>,
    /// Where the partition ran out, unless records have come since.
    end: AtomicI64,
}

#[derive(Default)]
struct Started {
    /// The highest offset at which a call has begun.
    highest: i64,
    /// Records above it may have been left to the next owner, so it must rise no further.
    is_final: bool,
}

impl Lease {
    pub(super) fn new(intake_lock: IntakeLock) -> Self {
        let progress = Progress { started: Mutex::default(), end: NOT_AT_END.into() };
        Self { phase: watch::Sender::default(), intake_lock, progress: Arc::new(progress) }
    }

    pub(super) fn cover(&self, records: consumer::Batch) -> Part {
        let part = Part { records, phase: self.phase.subscribe(), progress: self.progress.clone() };
        self.progress.end.store(NOT_AT_END, Ordering::SeqCst);
        part
    }

    /// Once the consumer has stopped delivering the partition and this has returned, every record
    /// that was taken holds the lease. It may block for as long as one read of the lane takes.
    pub(super) fn enter(&self, next: Phase) {
        if self.is_active() {
            self.intake_lock.during(|| {});
        }
        self.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    pub(super) fn is_active(&self) -> bool {
        *self.phase.borrow() == Phase::Active
    }

    pub(super) fn is_held(&self) -> bool {
        self.phase.receiver_count() > 0
    }

    pub(super) async fn released(&self) {
        self.phase.closed().await;
    }

    pub(super) fn reached_end(&self, offset: i64) {
        self.progress.end.store(offset, Ordering::SeqCst);
    }

    /// Whether all that the partition holds has been handled, with the record `expected` there.
    pub(super) fn is_exhausted(&self, expected: Option<i64>) -> bool {
        self.progress.end.load(Ordering::SeqCst) > expected.unwrap_or(NOT_AT_END) && !self.is_held()
    }
}

/// Consecutive records of one partition that are not finished yet.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) records: consumer::Batch,
    phase: watch::Receiver<Phase>,
    progress: Arc<Progress>,
}

impl Part {
    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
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
        let mut started = lock(&self.progress.started);
        if !started.is_final {
            started.highest = started.highest.max(self.first_offset());
        }
        self.first_offset() <= started.highest
    }

    /// Whether later records have been started. Left unfinished, this part would have the next
    /// owner repeat those. Asking makes the answer final: calls on other threads that were about to
    /// overtake are refused by [`try_start`](Self::try_start).
    pub(super) fn decide_if_overtaken(&self) -> bool {
        let mut started = lock(&self.progress.started);
        started.is_final = true;
        self.first_offset() < started.highest
    }

    fn first_offset(&self) -> i64 {
        self.records.first().map_or(0, |record| record.offset())
    }

    fn with(&self, records: consumer::Batch) -> Self {
        Self { records, phase: self.phase.clone(), progress: self.progress.clone() }
    }
}

pub(super) fn count(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.records.len()).sum()
}

pub(super) fn size(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.records.size()).sum()
}

/// Waits until the phase of one of the parts is `wanted`, or later. Without parts, it never ends.
pub(super) async fn any_reaches<'a>(parts: impl Iterator<Item = &'a Part>, wanted: Phase) {
    let mut phases: Vec<watch::Receiver<Phase>> = Vec::new();
    for part in parts {
        if !phases.last().is_some_and(|last| last.same_channel(&part.phase)) {
            phases.push(part.phase.clone());
        }
    }
    if phases.is_empty() {
        return std::future::pending().await;
    }
    let waits = phases.iter().map(|phase| Box::pin(phase.wait_for(move |phase| *phase >= wanted)));
    select_all(waits).await;
}

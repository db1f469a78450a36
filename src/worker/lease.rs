//! A member's right to work on one partition, and the records that are taken under it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::select_all;

use crate::consumer;
use crate::sync::AtomicI64;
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

/// One assignment of one partition. Every [`Part`] holds it, so the member can wait for them all.
#[derive(Clone)]
pub(super) struct Lease {
    phase: watch::Sender<Phase>,
    progress: Arc<Progress>,
}

const NOT_AT_END: i64 = i64::MIN;

struct Progress {
    /// The highest offset at which a call has begun.
    started: AtomicI64,
    /// Where the partition ran out, unless records have come since.
    end: AtomicI64,
}

impl Lease {
    pub(super) fn new() -> Self {
        let progress = Progress { started: 0.into(), end: NOT_AT_END.into() };
        Self { phase: watch::Sender::default(), progress: Arc::new(progress) }
    }

    pub(super) fn cover(&self, records: consumer::Batch) -> Part {
        let part = Part { records, phase: self.phase.subscribe(), progress: self.progress.clone() };
        self.progress.end.store(NOT_AT_END, Ordering::SeqCst);
        part
    }

    pub(super) fn enter(&self, next: Phase) {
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

    pub(super) fn note_start(&self) {
        self.progress.started.fetch_max(self.first_offset(), Ordering::Relaxed);
    }

    /// Whether later records have been started. Left unfinished, this part would have the next
    /// owner repeat those.
    pub(super) fn is_overtaken(&self) -> bool {
        self.first_offset() < self.progress.started.load(Ordering::Relaxed)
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

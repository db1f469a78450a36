//! One group's progress in one partition: the start offset, and the records in flight after it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::{GroupConfig, ShareRecord, ShareRecordState as RecordState};

/// Bounds what is remembered for tests about the records before the start offset.
const MAX_FINISHED_SPANS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct SharePartition {
    /// Unknown until the first fetch applies `share.auto.offset.reset`.
    pub(super) start: Option<i64>,
    /// These follow each other without holes, from the start offset on.
    pub(super) in_flight: Vec<Span>,
    /// Whether the present leader has served a fetch, before which it takes no acknowledgements.
    pub(super) loaded: bool,
    finished: VecDeque<Span>,
}

/// Neighbouring offsets in one state. A batch may cover billions, so none is tracked by itself.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) offsets: Range<i64>,
    /// The offsets that were first acquired together with these. They are redelivered together.
    pub(super) batch: Range<i64>,
    pub(super) state: RecordState,
    pub(super) delivery_count: i16,
    /// Present while it is acquired.
    pub(super) lock: Option<Lock>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Lock {
    pub(super) member_id: Arc<str>,
    pub(super) expiry: Instant,
}

impl Span {
    pub(super) fn len(&self) -> i64 {
        self.offsets.end - self.offsets.start
    }

    pub(super) fn is_held_by(&self, member_id: &str) -> bool {
        self.lock.as_ref().is_some_and(|lock| *lock.member_id == *member_id)
    }

    pub(super) fn finish(&mut self, state: RecordState) {
        (self.state, self.lock) = (state, None);
    }

    pub(super) fn release(&mut self, config: &GroupConfig) {
        let spent = self.delivery_count >= config.delivery_limit();
        self.finish(if spent { RecordState::DeliveryLimitReached } else { RecordState::Available });
    }

    /// Takes in the span that follows, if nothing but their batches tells them apart.
    fn absorb(&mut self, next: &Self) -> bool {
        let alike = self.offsets.end == next.offsets.start
            && (self.state, self.delivery_count) == (next.state, next.delivery_count)
            && self.lock == next.lock;
        if alike {
            self.offsets.end = next.offsets.end;
        }
        alike
    }
}

/// Splits spans at both ends of a range, and gives those inside it.
pub(super) fn isolate(spans: &mut Vec<Span>, offsets: Range<i64>) -> &mut [Span] {
    let [first, end] = [offsets.start, offsets.end.max(offsets.start)].map(|offset| {
        let index = spans.partition_point(|span| span.offsets.end <= offset);
        let Some(span) = spans.get_mut(index).filter(|span| span.offsets.start < offset) else {
            return index;
        };
        let later = Span { offsets: offset..span.offsets.end, ..span.clone() };
        span.offsets.end = offset;
        spans.insert(index + 1, later);
        index + 1
    });
    &mut spans[first..end]
}

impl SharePartition {
    /// A negative offset leaves the start to `share.auto.offset.reset`.
    pub(crate) fn starting_at(offset: i64) -> Self {
        Self { start: (offset >= 0).then_some(offset), ..Self::default() }
    }

    pub(crate) fn start(&self) -> Option<i64> {
        self.start
    }

    /// How many offsets before the end of the log are still to be finished.
    pub(crate) fn lag(&self, log_end: i64) -> Option<i64> {
        let finished = self.in_flight.iter().filter(|span| span.state.is_final());
        Some((log_end - self.start?).saturating_sub(finished.map(Span::len).sum()).max(0))
    }

    pub(crate) fn records(&self) -> Vec<ShareRecord> {
        let records = self.finished.iter().chain(&self.in_flight).flat_map(|span| {
            let Span { state, delivery_count, .. } = *span;
            span.offsets.clone().map(move |offset| ShareRecord { offset, state, delivery_count })
        });
        records.collect()
    }

    /// The offsets in flight, which is what `share.partition.max.record.locks` limits.
    pub(super) fn window(&self) -> Range<i64> {
        let start = self.start.unwrap_or_default();
        start..self.in_flight.last().map_or(start, |span| span.offsets.end)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.in_flight.iter().filter_map(|span| Some(span.lock.as_ref()?.expiry)).min()
    }

    /// Releases the records whose locks are chosen, and says whether there were any.
    pub(super) fn release(&mut self, config: &GroupConfig, chosen: impl Fn(&Lock) -> bool) -> bool {
        let mut any = false;
        for span in self.in_flight.iter_mut().filter(|it| it.lock.as_ref().is_some_and(&chosen)) {
            span.release(config);
            any = true;
        }
        self.tidy();
        any
    }

    /// Loses what only the leader knew. Kafka stores nothing when a record is acquired.
    pub(super) fn unload(&mut self) {
        self.loaded = false;
        for span in self.in_flight.iter_mut().filter(|span| span.lock.is_some()) {
            span.delivery_count -= 1;
            span.finish(RecordState::Available);
        }
        let untouched =
            |it: &mut Span| it.state == RecordState::Available && it.delivery_count == 0;
        while self.in_flight.pop_if(untouched).is_some() {}
    }

    /// Gives up the records before the start of the log.
    pub(super) fn skip_to(&mut self, log_start: i64) {
        let passed = isolate(&mut self.in_flight, 0..log_start).iter_mut();
        passed.filter(|it| !it.state.is_final()).for_each(|it| it.finish(RecordState::Skipped));
        self.tidy();
        self.start = self.start.max(Some(log_start));
    }

    /// Joins the spans that were split, and moves the start offset past those that are finished.
    pub(super) fn tidy(&mut self) {
        self.in_flight.dedup_by(|next, span| span.batch == next.batch && span.absorb(next));
        let count = self.in_flight.iter().take_while(|span| span.state.is_final()).count();
        for span in self.in_flight.drain(..count) {
            self.start = Some(span.offsets.end);
            if !self.finished.back_mut().is_some_and(|last| last.absorb(&span)) {
                self.finished.push_back(span);
            }
        }
        self.finished.drain(..self.finished.len().saturating_sub(MAX_FINISHED_SPANS));
    }
}

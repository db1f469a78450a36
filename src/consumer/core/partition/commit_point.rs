//! How far one partition may be committed: up to the earliest record that is not done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::consumer::batch::DoneBits;
use crate::consumer::offset::OffsetAndEpoch;

/// The unfinished work of one partition during one assignment epoch.
#[derive(Default)]
pub(crate) struct CommitPoint {
    /// In offset order, without overlaps.
    spans: VecDeque<Span>,
    /// The length at which the spans behind the first are next compacted.
    compact_at: usize,
}

/// Offsets among which some record may be unfinished.
struct Span {
    offsets: Range<i64>,
    epoch: Option<i32>,
    /// `None` once the application has dropped every record, so that no mark can follow.
    bits: Option<Arc<DoneBits>>,
}

impl Span {
    /// Moves the start up to the first unfinished record, and says whether there is one.
    fn trim(&mut self) -> bool {
        if let Some(bits) = &mut self.bits {
            // Asked first: a mark made just before the last drop must still be seen below.
            let abandoned = Arc::get_mut(bits).is_some();
            let Range { start, end } = self.offsets;
            self.offsets.start = bits.first_unfinished(start).unwrap_or(end);
            if abandoned && !self.offsets.is_empty() {
                self.offsets.end = bits.last_unfinished(end).map_or(end, |last| last + 1);
                self.bits = None;
            }
        }
        !self.offsets.is_empty()
    }
}

impl CommitPoint {
    /// Starts waiting for the records of a run.
    pub(crate) fn track(&mut self, bits: Arc<DoneBits>, offsets: Range<i64>, epoch: Option<i32>) {
        if self.spans.len() >= self.compact_at {
            self.compact();
        }
        self.spans.push_back(Span { offsets, epoch, bits: Some(bits) });
    }

    /// What to commit when delivery has reached `position`.
    pub(crate) fn at(&mut self, position: OffsetAndEpoch) -> OffsetAndEpoch {
        while self.spans.front_mut().is_some_and(|span| !span.trim()) {
            self.spans.pop_front();
        }
        match self.spans.front() {
            Some(span) if span.offsets.start < position.offset => {
                OffsetAndEpoch { offset: span.offsets.start, epoch: span.epoch }
            }
            _ => position,
        }
    }

    /// Stops waiting for records from `offset` on, because they will be delivered anew.
    pub(crate) fn forget_from(&mut self, offset: i64) {
        self.spans.retain_mut(|span| {
            span.offsets.end = span.offsets.end.min(offset);
            !span.offsets.is_empty()
        });
    }

    /// Counts everything before `offset` as done, because the application committed it.
    pub(crate) fn finish_before(&mut self, offset: i64) {
        self.spans.retain_mut(|span| {
            span.offsets.start = span.offsets.start.max(offset);
            !span.offsets.is_empty()
        });
    }

    /// Whether the application still holds a run with an unfinished record.
    pub(crate) fn is_working(&mut self) -> bool {
        self.compact();
        self.spans.iter().any(|span| span.bits.is_some())
    }

    /// Whether the earliest unfinished record was dropped, and so can never be marked.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.spans.front().is_some_and(|span| span.bits.is_none())
    }

    /// Drops finished spans and joins abandoned ones. Memory then follows the records that the
    /// application holds, even if it never marks any.
    fn compact(&mut self) {
        self.spans.retain_mut(Span::trim);
        let mut spans = Vec::from(std::mem::take(&mut self.spans));
        spans.dedup_by(|later, earlier| {
            let join = earlier.bits.is_none() && later.bits.is_none();
            if join {
                earlier.offsets.end = later.offsets.end;
            }
            join
        });
        self.compact_at = spans.len() * 2 + 4;
        self.spans = spans.into();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn point_at(point: &mut CommitPoint, position: i64) -> i64 {
        point.at(OffsetAndEpoch { offset: position, epoch: None }).offset
    }

    fn deliver(point: &mut CommitPoint, offsets: Range<i64>) -> Arc<DoneBits> {
        let bits = Arc::new(DoneBits::consecutive(offsets.start, offsets.clone().count()));
        point.track(bits.clone(), offsets, None);
        bits
    }

    #[test]
    fn a_mark_from_before_a_seek_does_not_finish_the_repeat() {
        let mut point = CommitPoint::default();
        let first = deliver(&mut point, 0..10);
        point.forget_from(4);
        let again = deliver(&mut point, 4..10);
        assert_eq!(point_at(&mut point, 10), 0);
        first.mark_range(0..10);
        assert_eq!(point_at(&mut point, 10), 4);
        again.mark_range(0..6);
        assert_eq!(point_at(&mut point, 10), 10);
    }

    #[test]
    fn an_application_that_never_marks_costs_no_memory() {
        let mut point = CommitPoint::default();
        for start in 0..10_000 {
            deliver(&mut point, start * 10..start * 10 + 10);
        }
        assert!(point.spans.len() < 10, "{} spans", point.spans.len());
        assert_eq!(point_at(&mut point, 100_000), 0);
        assert!(point.is_abandoned() && !point.is_working());
    }

    #[test]
    fn committing_past_a_dropped_record_frees_the_finished_ones_behind_it() {
        let mut point = CommitPoint::default();
        deliver(&mut point, 0..100).mark_range(1..100);
        for start in 1..50 {
            deliver(&mut point, start * 100..start * 100 + 100).mark_range(0..100);
        }
        assert_eq!(point_at(&mut point, 5000), 0);
        point.finish_before(1);
        assert_eq!(point_at(&mut point, 5000), 5000);
    }

    proptest! {
        #[test]
        fn the_point_is_the_earliest_unfinished_record(
            runs in prop::collection::vec(prop::collection::vec(1..4i64, 1..150), 1..8),
            steps in prop::collection::vec((0..8usize, 0..150usize, 1..150usize), 0..60),
        ) {
            let mut point = CommitPoint::default();
            let mut next = 0;
            let mut unfinished = std::collections::BTreeSet::new();
            let mut held = Vec::new();
            for gaps in runs {
                let offsets: Vec<i64> = gaps.iter().map(|gap| { next += gap; next }).collect();
                let bits = Arc::new(DoneBits::listed(offsets.clone().into()));
                point.track(bits.clone(), offsets[0]..next + 1, None);
                unfinished.extend(offsets.iter().copied());
                held.push((bits, offsets));
            }
            // The position lies past a trailing transaction marker.
            let position = next + 2;
            for (run, start, count) in steps {
                let (bits, offsets) = &held[run % held.len()];
                let start = if start % 3 == 0 { 0 } else { start % offsets.len() };
                let range = start..offsets.len().min(start + count);
                bits.mark_range(range.clone());
                unfinished.retain(|offset| !offsets[range.clone()].contains(offset));
                let expected = unfinished.first().copied().unwrap_or(position);
                prop_assert_eq!(point_at(&mut point, position), expected);
            }
        }
    }
}

#[cfg(test)]
mod models {
    use super::*;
    use crate::sync::model::{self, spawn};

    /// The bits in one word of [`DoneBits`].
    const WORD: usize = u64::BITS as usize;

    /// A run of records from offset 0 that the application holds, and what would be committed.
    fn deliver(len: usize) -> (Arc<DoneBits>, impl FnMut() -> i64) {
        let (bits, mut point) = (Arc::new(DoneBits::consecutive(0, len)), CommitPoint::default());
        point.track(bits.clone(), 0..len as i64, None);
        (bits, move || point.at(OffsetAndEpoch { offset: len as i64, epoch: None }).offset)
    }

    #[test]
    fn marks_that_share_a_word_do_not_undo_each_other() {
        model::check_all(|| {
            let (bits, mut commit_point) = deliver(WORD + 2);
            let theirs = bits.clone();
            let other = spawn(move || theirs.mark_range(1..WORD + 1));
            bits.mark(0);
            bits.mark(WORD + 1);
            other.join().unwrap();
            assert_eq!(commit_point(), WORD as i64 + 2);
        });
    }

    #[test]
    fn the_commit_point_neither_passes_an_unfinished_record_nor_goes_back() {
        model::check_all(|| {
            let (bits, mut commit_point) = deliver(WORD + 3);
            let unfinished = WORD + 1;
            let application = spawn(move || {
                bits.mark(unfinished + 1);
                bits.mark_range(0..unfinished);
            });
            let during = [commit_point(), commit_point()];
            application.join().unwrap();
            let points = [during[0], during[1], commit_point()];
            assert!(points.is_sorted() && points[2] == unfinished as i64, "{points:?}");
        });
    }

    #[test]
    fn a_mark_made_just_before_the_last_drop_counts() {
        model::check_all(|| {
            let (bits, mut commit_point) = deliver(1);
            let application = spawn(move || bits.mark(0));
            commit_point();
            application.join().unwrap();
            assert_eq!(commit_point(), 1);
        });
    }
}

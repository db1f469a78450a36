//! How far one partition may be committed: up to the earliest record that is not done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Marks, Place};

/// The unfinished work of one partition during one period of owning it.
#[derive(Default)]
pub(crate) struct CommitPoint {
    /// In offset order, without overlaps.
    spans: VecDeque<Span>,
    /// The length at which the spans behind the first are next tidied.
    tidy_at: usize,
}

/// Offsets among which some record may be unfinished.
struct Span {
    offsets: Range<i64>,
    epoch: Option<i32>,
    /// `None` once the application has dropped every record, so that no mark can follow.
    marks: Option<Arc<Marks>>,
}

impl Span {
    /// Moves the start up to the first unfinished record, and says whether there is one.
    fn trim(&mut self) -> bool {
        if let Some(marks) = &mut self.marks {
            // Asked first: a mark made just before the last drop must still be seen below.
            let abandoned = Arc::get_mut(marks).is_some();
            let Range { start, end } = self.offsets;
            self.offsets.start = marks.first_unfinished(start).unwrap_or(end);
            if abandoned && !self.offsets.is_empty() {
                self.offsets.end = marks.last_unfinished(end).map_or(end, |last| last + 1);
                self.marks = None;
            }
        }
        !self.offsets.is_empty()
    }
}

impl CommitPoint {
    /// Starts waiting for the records of a run.
    pub(crate) fn track(&mut self, marks: Arc<Marks>, offsets: Range<i64>, epoch: Option<i32>) {
        if self.spans.len() >= self.tidy_at {
            self.tidy();
        }
        self.spans.push_back(Span { offsets, epoch, marks: Some(marks) });
    }

    /// What to commit when delivery has reached `position`.
    pub(crate) fn at(&mut self, position: Place) -> Place {
        while self.spans.front_mut().is_some_and(|span| !span.trim()) {
            self.spans.pop_front();
        }
        match self.spans.front() {
            Some(span) if span.offsets.start < position.offset => {
                Place { offset: span.offsets.start, epoch: span.epoch }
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
        self.tidy();
        self.spans.iter().any(|span| span.marks.is_some())
    }

    /// Whether the earliest unfinished record was dropped, and so can never be marked.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.spans.front().is_some_and(|span| span.marks.is_none())
    }

    /// Drops finished spans and joins abandoned ones. Memory then follows the records that the
    /// application holds, even if it never marks any.
    fn tidy(&mut self) {
        self.spans.retain_mut(Span::trim);
        let mut spans = Vec::from(std::mem::take(&mut self.spans));
        spans.dedup_by(|later, earlier| {
            let join = earlier.marks.is_none() && later.marks.is_none();
            if join {
                earlier.offsets.end = later.offsets.end;
            }
            join
        });
        self.tidy_at = spans.len() * 2 + 4;
        self.spans = spans.into();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn point_at(point: &mut CommitPoint, position: i64) -> i64 {
        point.at(Place { offset: position, epoch: None }).offset
    }

    fn deliver(point: &mut CommitPoint, offsets: Range<i64>) -> Arc<Marks> {
        let marks = Arc::new(Marks::consecutive(offsets.start, offsets.clone().count()));
        point.track(marks.clone(), offsets, None);
        marks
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
                let marks = Arc::new(Marks::listed(offsets.clone().into()));
                point.track(marks.clone(), offsets[0]..next + 1, None);
                unfinished.extend(offsets.iter().copied());
                held.push((marks, offsets));
            }
            // The position lies past a trailing transaction marker.
            let position = next + 2;
            for (run, start, count) in steps {
                let (marks, offsets) = &held[run % held.len()];
                let start = if start % 3 == 0 { 0 } else { start % offsets.len() };
                let range = start..offsets.len().min(start + count);
                marks.mark_range(range.clone());
                unfinished.retain(|offset| !offsets[range.clone()].contains(offset));
                let expected = unfinished.first().copied().unwrap_or(position);
                prop_assert_eq!(point_at(&mut point, position), expected);
            }
        }
    }
}

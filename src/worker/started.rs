//! How far into a partition calls have begun, which decides what is left to its next owner.

use crate::consumer::{Batch, Offset};

#[derive(Default)]
pub(super) struct Started {
    /// The highest offset at which a call has begun.
    highest: Option<i64>,
    /// Set once records above `highest` may have been left to the next owner. It then rises no
    /// further.
    is_final: bool,
    /// Only at-most-once needs this, and finding a batch's last record takes time.
    committed_ahead: Option<CommittedAhead>,
}

/// The records that have been read, and so committed, above all those that calls have had.
struct CommittedAhead {
    from: Offset,
    end: i64,
}

impl Started {
    /// At-most-once has committed these records.
    pub(super) fn note_committed(&mut self, records: &Batch) {
        let Some((from, last)) = records.start_offset().zip(records.last()) else { return };
        self.committed_ahead.get_or_insert(CommittedAhead { from, end: 0 }).end = last.offset() + 1;
    }

    /// Notes that a call begins, unless it would overtake records that were left unfinished.
    pub(super) fn try_start(&mut self, first_offset: i64, records: &Batch) -> bool {
        if self.is_final {
            return Some(first_offset) <= self.highest;
        }
        self.highest = self.highest.max(Some(first_offset));
        if let Some(ahead) = &mut self.committed_ahead
            && let Some(last) = records.last().filter(|last| last.offset() >= ahead.from.offset())
        {
            ahead.from = last.next_offset();
        }
        true
    }

    /// Whether a call has begun above `offset`. Asking makes the answer final.
    pub(super) fn decide_if_overtaken(&mut self, offset: i64) -> bool {
        self.is_final = true;
        Some(offset) < self.highest
    }

    /// The first of the committed records that no call has had or passed, and now never will.
    pub(super) fn give_up_committed(&mut self) -> Option<Offset> {
        self.is_final = true;
        self.committed_ahead.take().filter(|it| it.from.offset() < it.end).map(|it| it.from)
    }
}

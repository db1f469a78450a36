//! Records that have a deadline of their own, and how they leave their batch when it passes.

use tokio::time::Instant;

use super::{Accumulator, OpenBatch};
use crate::error::{Error, ErrorKind};
use crate::producer::delivery::Outcome;

/// The deadlines within one batch. Most batches have none.
pub(crate) struct Deadlines {
    /// Each record's index and deadline, in the order of the records.
    list: Vec<(usize, Instant)>,
    earliest: Instant,
    /// Taking records out copies the batch, so that is not done for each one in turn.
    no_split_before: Option<Instant>,
}

pub(crate) fn deadline_passed() -> Error {
    Error::new(ErrorKind::Timeout, "the record was still unsent at its deadline")
}

impl OpenBatch {
    /// Returns whether this is the batch's earliest deadline so far.
    pub(super) fn add_deadline(&mut self, index: usize, deadline: Instant) -> bool {
        let first = || Deadlines { list: Vec::new(), earliest: deadline, no_split_before: None };
        let deadlines = self.deadlines.get_or_insert_with(|| Box::new(first()));
        let is_earliest = deadlines.list.is_empty() || deadline < deadlines.earliest;
        deadlines.earliest = deadlines.earliest.min(deadline);
        deadlines.list.push((index, deadline));
        is_earliest
    }

    pub(super) fn deadline_count(&self) -> usize {
        self.deadlines.as_ref().map_or(0, |deadlines| deadlines.list.len())
    }

    pub(crate) fn earliest_deadline(&self) -> Option<Instant> {
        self.deadlines.as_ref().map(|deadlines| deadlines.earliest)
    }

    /// When to take records out of the batch, unless it is sent before.
    pub(super) fn next_split(&self) -> Option<Instant> {
        self.deadlines.as_ref().and_then(|it| it.no_split_before.max(Some(it.earliest)))
    }

    /// Splits the batch into the records that may still be sent, and those whose deadline has
    /// passed. Their deliveries follow them.
    pub(crate) fn split_at_deadline(
        self,
        accumulator: &Accumulator,
        now: Instant,
    ) -> [Option<Self>; 2] {
        if self.earliest_deadline().is_none_or(|earliest| earliest > now) {
            return [Some(self), None];
        }
        let Self { writer, mut context, explicit, deadlines, .. } = self;
        let records = writer.into_records();
        let deadline_of = |index| deadlines.as_ref()?.of(index);
        let mut moved = vec![None; records.len()];
        let mut parts = [false, true].map(|has_passed| {
            let belongs = |index| deadline_of(index).is_some_and(|at| at <= now) == has_passed;
            let indexes: Vec<usize> = (0..records.len()).filter(|&index| belongs(index)).collect();
            indexes.first()?;
            let members = records.iter().enumerate().filter(|(index, _)| belongs(*index));
            let (writer, context) = context.split_off(accumulator, members, &mut moved);
            let explicit = indexes.iter().filter_map(|&index| explicit.get(index).copied());
            let mut part = Self::closed(writer, context, explicit.collect());
            for (new_index, &index) in indexes.iter().enumerate() {
                deadline_of(index).map(|deadline| part.add_deadline(new_index, deadline));
            }
            Some(part)
        });
        if let Some(deadlines) = parts[0].as_mut().and_then(|kept| kept.deadlines.as_mut()) {
            deadlines.no_split_before = Some(now + (now - context.opened) / 16);
        }
        context.promise.complete(Outcome::Moved(moved.into_iter().flatten().collect()));
        parts
    }
}

impl Deadlines {
    pub(crate) fn of(&self, index: usize) -> Option<Instant> {
        let found = self.list.binary_search_by_key(&index, |(index, _)| *index).ok()?;
        Some(self.list[found].1)
    }
}

//! Records that have a deadline of their own, and how they leave their batch when it passes.

use tokio::time::Instant;

use super::split::Splitter;
use super::{Accumulator, OpenBatch};
use crate::error::{Error, ErrorKind};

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
        let waited = now - self.context.opened;
        let (mut splitter, records) = Splitter::new(self);
        let is_late = |index| splitter.deadline_of(index).is_some_and(|at| at <= now);
        let late = Vec::from_iter((0..records.len()).map(is_late));
        let mut parts = [false, true].map(|has_passed| {
            let members =
                records.iter().enumerate().filter(|(index, _)| late[*index] == has_passed);
            splitter.part(accumulator, &mut members.peekable(), usize::MAX)
        });
        if let Some(deadlines) = parts[0].as_mut().and_then(|kept| kept.deadlines.as_mut()) {
            deadlines.no_split_before = Some(now + waited / 16);
        }
        splitter.finish();
        parts
    }
}

impl Deadlines {
    pub(crate) fn of(&self, index: usize) -> Option<Instant> {
        let found = self.list.binary_search_by_key(&index, |(index, _)| *index).ok()?;
        Some(self.list[found].1)
    }
}

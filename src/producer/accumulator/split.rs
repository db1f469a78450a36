//! Moving the records of a batch that has not been sent into several new ones.

use std::iter::{Peekable, from_fn};

use tokio::time::Instant;

use super::deadlines::Deadlines;
use super::{Accumulator, BatchContext, OpenBatch};
use crate::producer::delivery::{Outcome, PendingRecord};
use crate::record::{RecordView, Records};

/// What is left of a batch while its records move. Each must go into exactly one part.
pub(super) struct Splitter {
    context: BatchContext,
    explicit: Vec<Option<i32>>,
    deadlines: Option<Box<Deadlines>>,
    moved: Vec<Option<PendingRecord>>,
}

impl Splitter {
    pub(super) fn new(batch: OpenBatch) -> (Self, Records) {
        let OpenBatch { writer, context, explicit, deadlines, .. } = batch;
        let moved = vec![None; writer.count()];
        (Self { context, explicit, deadlines, moved }, writer.into_records())
    }

    pub(super) fn deadline_of(&self, index: usize) -> Option<Instant> {
        self.deadlines.as_ref()?.of(index)
    }

    /// A closed batch of the next of these records that fit in `limit` bytes, if there are any.
    pub(super) fn part<'a>(
        &mut self,
        accumulator: &Accumulator,
        members: &mut Peekable<impl Iterator<Item = (usize, RecordView<'a>)>>,
        limit: usize,
    ) -> Option<OpenBatch> {
        let mut indexes = Vec::new();
        let (writer, context) =
            self.context.split_off(accumulator, members, limit, |index, place| {
                self.moved[index] = Some(place);
                indexes.push(index);
            })?;
        let explicit = indexes.iter().filter_map(|&index| self.explicit.get(index).copied());
        let mut part = OpenBatch::closed(writer, context, explicit.collect());
        for (new_index, &index) in indexes.iter().enumerate() {
            self.deadline_of(index).map(|deadline| part.add_deadline(new_index, deadline));
        }
        Some(part)
    }

    /// Makes the records' deliveries follow them.
    pub(super) fn finish(self) {
        self.context.promise.complete(Outcome::Moved(self.moved.into_iter().flatten().collect()));
    }
}

impl OpenBatch {
    /// Splits it, in order, into batches that have at most `limit` bytes or a single record.
    pub(super) fn split_by_size(self, accumulator: &Accumulator, limit: usize) -> Vec<Self> {
        let (mut splitter, records) = Splitter::new(self);
        let mut rest = records.iter().enumerate().peekable();
        let parts = Vec::from_iter(from_fn(|| splitter.part(accumulator, &mut rest, limit)));
        splitter.finish();
        parts
    }
}

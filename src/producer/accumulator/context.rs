//! What a batch holds besides its records, and where its memory comes from.

use std::iter::Peekable;

use tokio::time::Instant;

use super::cost::{self, BatchExtras};
use super::{Accumulator, FlushGuard, Permit};
use crate::error::{Error, ErrorKind};
use crate::producer::delivery::{PendingRecord, Promise};
use crate::record::{BatchWriter, RecordView};

/// Everything but the records that stays with a batch from its first record to its outcome.
pub(crate) struct BatchContext {
    /// Declared before `flush_guard`, and so dropped first. If a panic loses the batch, its failure
    /// is recorded before a waiting flush wakes.
    pub(crate) promise: Promise,
    pub(crate) permit: Permit,
    pub(crate) flush_guard: FlushGuard,
    pub(crate) opened: Instant,
    /// Each record's token, up to the last that is not zero.
    pub(crate) tokens: Vec<u64>,
    /// It holds a large forwarded record, which may fit its topic only when compressed.
    pub(crate) must_compress: bool,
}

impl BatchContext {
    pub(crate) fn token(&self, index: usize) -> u64 {
        self.tokens.get(index).copied().unwrap_or(0)
    }

    /// Makes a new batch of some of this one's records, each given with its index. It takes one, and
    /// then as many as fit in `limit` bytes. `on_moved` gets each one's index and its new place.
    pub(crate) fn split_off<'a>(
        &mut self,
        accumulator: &Accumulator,
        members: &mut Peekable<impl Iterator<Item = (usize, RecordView<'a>)>>,
        limit: usize,
        mut on_moved: impl FnMut(usize, PendingRecord),
    ) -> Option<(BatchWriter, Self)> {
        members.peek()?;
        let mut promise = Promise::new(accumulator);
        let (mut writer, mut tokens) = (BatchWriter::new(Vec::new()), Vec::new());
        while let Some((index, record)) = members.next_if(|(_, record)| {
            writer.count() == 0 || writer.fit(&record.clone().into()).batch_size <= limit
        }) {
            on_moved(index, promise.add(writer.count(), self.promise.owners().of(index)));
            tokens.push(self.token(index));
            writer.append(&record.into());
        }
        let extras = BatchExtras { tokens: tokens.len(), ..BatchExtras::default() };
        let cost = cost::of_batch(writer.room_for(writer.size()), extras);
        let context = Self {
            permit: self.permit.split_off(cost, writer.count()),
            flush_guard: self.flush_guard.clone(),
            opened: self.opened,
            must_compress: self.must_compress,
            promise,
            tokens,
        };
        Some((writer, context))
    }

    pub(super) fn inherit(&mut self, from: &Self) {
        self.must_compress |= from.must_compress;
        self.opened = self.opened.min(from.opened);
        if from.flush_guard.is_older_than(&self.flush_guard) {
            self.flush_guard = from.flush_guard.clone();
        }
    }
}

/// Where the memory for a record comes from.
pub(crate) enum MemorySource<'a> {
    Budget,
    /// The caller has waited for this permit.
    Reserved(&'a mut Permit),
    /// The record is being moved out of this batch, and keeps its memory, age and flush generation.
    Moved(&'a mut BatchContext),
}

impl MemorySource<'_> {
    /// Grows `permit` for one more record, in a batch that then takes `cost` bytes.
    #[inline]
    pub(super) fn charge(&mut self, permit: &mut Permit, cost: usize) -> Result<(), AppendError> {
        match self {
            Self::Budget => {
                return permit.try_cover(cost).then_some(()).ok_or(AppendError::BufferFull);
            }
            Self::Reserved(source) => permit.cover_from(source, cost, 1),
            Self::Moved(from) => permit.cover_from(&mut from.permit, cost, 1),
        }
        permit.overdraw(cost);
        Ok(())
    }
}

pub(crate) enum AppendError {
    BufferFull,
    Refused(Error),
}

impl AppendError {
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::BufferFull => Error::new(ErrorKind::BufferFull, "the producer's buffer is full"),
            Self::Refused(error) => error,
        }
    }
}

impl From<Error> for AppendError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

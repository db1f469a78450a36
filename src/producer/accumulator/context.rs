//! What a batch holds besides its records, and where its memory comes from.

use tokio::time::Instant;

use super::{FlushGuard, Permit};
use crate::error::{Error, ErrorKind};
use crate::producer::delivery::Promise;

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
}

impl BatchContext {
    pub(crate) fn token(&self, index: usize) -> u64 {
        self.tokens.get(index).copied().unwrap_or(0)
    }

    pub(super) fn inherit(&mut self, from: &Self) {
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

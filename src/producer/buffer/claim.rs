//! What a batch holds besides its records, and how its room is paid for.

use tokio::time::Instant;

use super::{Permit, Ticket};
use crate::error::{Error, ErrorKind};
use crate::producer::delivery::Promise;

/// All that a batch holds besides its records.
pub(crate) struct Claim {
    /// Dropped before the ticket, so that a flush learns of a batch that a panic has lost.
    pub(crate) promise: Promise,
    pub(crate) permit: Permit,
    pub(crate) ticket: Ticket,
    pub(crate) opened: Instant,
    /// Stops after the last token that is not zero.
    pub(crate) tokens: Vec<u64>,
}

impl Claim {
    pub(crate) fn token(&self, index: usize) -> u64 {
        self.tokens.get(index).copied().unwrap_or(0)
    }

    pub(super) fn inherit(&mut self, from: &Self) {
        self.opened = self.opened.min(from.opened);
        if from.ticket.is_older_than(&self.ticket) {
            self.ticket = from.ticket.clone();
        }
    }
}

/// Who pays for a record's room.
pub(crate) enum Funds<'a> {
    Budget,
    /// The sender waited for it.
    Reserved(&'a mut Permit),
    /// The record was accepted into another batch, and keeps its room, age and generation.
    Moved(&'a mut Claim),
}

impl Funds<'_> {
    /// Pays for one more record, in a batch that then costs `cost`.
    #[inline]
    pub(super) fn pay(&mut self, permit: &mut Permit, cost: usize) -> Result<(), Denial> {
        match self {
            Self::Budget => return permit.try_cover(cost).then_some(()).ok_or(Denial::NoRoom),
            Self::Reserved(source) => permit.cover_from(source, cost, 1),
            Self::Moved(from) => permit.cover_from(&mut from.permit, cost, 1),
        }
        permit.overdraw(cost);
        Ok(())
    }
}

pub(crate) enum Denial {
    NoRoom,
    Refused(Error),
}

impl Denial {
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::NoRoom => Error::new(ErrorKind::BufferFull, "the producer's buffer is full"),
            Self::Refused(error) => error,
        }
    }
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

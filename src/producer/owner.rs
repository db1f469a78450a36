//! Which of a producer's handles enqueued each record, so that its failure can go back there.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::error::Error;
use crate::sync::lock;

/// One handle of a producer. Its clones are the same handle, and `default` makes another.
#[derive(Clone)]
pub(crate) struct Owner {
    last_report: Arc<Mutex<LastReport>>,
    id: OwnerId,
}

#[derive(Default)]
struct LastReport {
    number: u64,
    error: Option<Error>,
}

impl Default for Owner {
    fn default() -> Self {
        let last_report = Arc::default();
        Self { id: OwnerId(Arc::downgrade(&last_report)), last_report }
    }
}

impl Owner {
    #[inline]
    pub(super) fn id(&self) -> &OwnerId {
        &self.id
    }

    /// How many flushes of this handle have failed so far.
    pub(super) fn reports(&self) -> u64 {
        lock(&self.last_report).number
    }

    /// Stores `found` so that the handle's concurrent flushes report it too, and returns it. If
    /// this flush found nothing, returns what another has found since the count of reports was
    /// `earlier`.
    pub(super) fn share_report(&self, found: Option<Error>, earlier: u64) -> Option<Error> {
        let mut last = lock(&self.last_report);
        if found.is_some() {
            *last = LastReport { number: last.number + 1, error: found };
        }
        last.error.clone().filter(|_| last.number > earlier)
    }
}

/// Names a handle without keeping it alive. The default names none.
#[derive(Clone, Default)]
pub(crate) struct OwnerId(Weak<Mutex<LastReport>>);

impl OwnerId {
    pub(super) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// No other handle has this number for as long as this id exists.
    pub(super) fn number(&self) -> usize {
        self.0.as_ptr().addr()
    }
}

impl PartialEq for OwnerId {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// The owners of a batch's records, as runs of records that have the same one.
#[derive(Default)]
pub(crate) struct Owners {
    /// Most batches have only this run, and allocate nothing.
    first: OwnerId,
    /// Each with the index of its first record.
    later: Vec<(usize, OwnerId)>,
}

impl Owners {
    /// Records must be added in order, from index 0.
    #[inline]
    pub(super) fn push(&mut self, index: usize, owner: &OwnerId) {
        if index == 0 {
            self.first = owner.clone();
        } else if self.last() != owner {
            self.later.push((index, owner.clone()));
        }
    }

    /// How often the owner changes from one record to the next, once `owner` has added another.
    #[inline]
    pub(super) fn changes_with(&self, owner: &OwnerId) -> usize {
        self.later.len() + usize::from(self.last() != owner)
    }

    #[inline]
    pub(super) fn last(&self) -> &OwnerId {
        self.later.last().map_or(&self.first, |(_, owner)| owner)
    }

    pub(super) fn of(&self, index: usize) -> &OwnerId {
        let started = &self.later[..self.later.partition_point(|(start, _)| *start <= index)];
        started.last().map_or(&self.first, |(_, owner)| owner)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &OwnerId> {
        [&self.first].into_iter().chain(self.later.iter().map(|(_, owner)| owner))
    }

    /// The runs of a batch of `count` records.
    pub(super) fn runs(&self, count: usize) -> impl Iterator<Item = (Range<usize>, &OwnerId)> {
        let changes = || self.later.iter().map(|(start, _)| *start);
        let ranges = [0].into_iter().chain(changes()).zip(changes().chain([count]));
        ranges.map(|(start, end)| start..end).zip(self.all())
    }
}

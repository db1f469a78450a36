//! Failures that the application has not seen, kept for `flush` and `close`.
//!
//! A failure goes to the first flush of any handle, so that it is heard even if the handle that
//! enqueued the record is dropped or never flushed. It is also kept until that handle flushes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::owner::{Owner, OwnerId};
use crate::error::{Error, Result};
use crate::sync::{AtomicUsize, lock};

/// The number of records that failed together. Their deliveries count themselves off when awaited.
pub(crate) struct Unseen(AtomicUsize);

impl Unseen {
    pub(super) fn mark_one_seen(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |records| records.checked_sub(1));
    }

    fn records(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct UnseenFailures(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    failures: Vec<Failure>,
    compact_at: usize,
}

struct Failure {
    owner: OwnerId,
    /// Another handle has been told of it, so it waits only for its owner.
    reported: bool,
    error: Error,
    maybe_written: bool,
    unseen: Arc<Unseen>,
}

impl UnseenFailures {
    /// Keeps the failure of `records` records of one owner.
    pub(super) fn add(&self, owner: &OwnerId, error: &Error, records: usize) -> Arc<Unseen> {
        self.keep(owner, error, records, false)
    }

    /// Like [`add`](Self::add), where another handle than the owner knows of the failure already.
    pub(super) fn add_reported(
        &self,
        owner: &OwnerId,
        error: &Error,
        records: usize,
    ) -> Arc<Unseen> {
        self.keep(owner, error, records, true)
    }

    fn keep(&self, owner: &OwnerId, error: &Error, records: usize, reported: bool) -> Arc<Unseen> {
        let mut state = lock(&self.0);
        if state.failures.len() >= state.compact_at {
            state.compact();
            state.compact_at = state.failures.len() * 2 + 8;
        }
        let unseen = Arc::new(Unseen(records.into()));
        state.failures.push(Failure {
            owner: owner.clone(),
            reported,
            error: error.clone(),
            maybe_written: error.may_have_been_written(),
            unseen: unseen.clone(),
        });
        unseen
    }

    /// The outcome of a flush that began when `owner` had had `earlier` reports. It also fails if
    /// another flush of the same handle has failed meanwhile, since both waited for those records.
    pub(super) fn take(&self, owner: &Owner, earlier: u64) -> Result<()> {
        // Under one lock, or a flush on another thread could find the failure in neither place.
        let mut state = lock(&self.0);
        owner.share_report(state.take(owner.id()), earlier).map_or(Ok(()), Err)
    }

    /// Forgets what a flush of `owner` would report, because it has learnt of it in another way.
    pub(super) fn dismiss(&self, owner: &OwnerId) {
        lock(&self.0).take(owner);
    }
}

impl State {
    fn take(&mut self, owner: &OwnerId) -> Option<Error> {
        let (mut first, mut records, mut maybe_written) = (None, 0usize, false);
        self.failures.retain_mut(|failure| {
            let (is_own, unseen) = (failure.owner == *owner, failure.unseen.records());
            if unseen > 0 && (is_own || !failure.reported) {
                first.get_or_insert_with(|| failure.error.clone());
                records = records.saturating_add(unseen);
                maybe_written |= failure.maybe_written;
            }
            failure.reported = true;
            !is_own && failure.is_awaited()
        });
        first.map(|first| match records {
            1 => first,
            _ => first
                .context(format_args!("{records} records failed, among them this"))
                .maybe_written(maybe_written),
        })
    }

    /// Merges the failures that no delivery can see any more. That leaves two at most for each
    /// handle that is alive, and one for all the others.
    fn compact(&mut self) {
        let mut places = BTreeMap::new();
        for mut failure in std::mem::take(&mut self.failures) {
            let has_deliveries = Arc::get_mut(&mut failure.unseen).is_none();
            if !failure.is_awaited() {
                continue;
            }
            if has_deliveries {
                self.failures.push(failure);
                continue;
            }
            let owner = failure.owner.is_alive().then(|| failure.owner.number());
            match places.entry((owner, failure.reported)) {
                Entry::Vacant(place) => {
                    place.insert(self.failures.len());
                    self.failures.push(failure);
                }
                Entry::Occupied(place) => self.failures[*place.get()].absorb(&failure),
            }
        }
    }
}

impl Failure {
    /// Whether some flush may yet have to report it.
    fn is_awaited(&self) -> bool {
        self.unseen.records() > 0 && (!self.reported || self.owner.is_alive())
    }

    fn absorb(&mut self, other: &Self) {
        let records = self.unseen.records().saturating_add(other.unseen.records());
        self.unseen.0.store(records, Relaxed);
        self.maybe_written |= other.maybe_written;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn failures_take_bounded_memory_however_many_handles_come_and_go() {
        let (failures, lasting) = (UnseenFailures::default(), Owner::default());
        let error = Error::new(ErrorKind::Timeout, "too late");
        for round in 0..10_000 {
            failures.add(lasting.id(), &error, 1);
            failures.add(Owner::default().id(), &error, 1);
            if round == 5000 {
                failures.take(&Owner::default(), 0).unwrap_err();
            }
            assert!(lock(&failures.0).failures.len() < 20);
        }
        let report = failures.take(&lasting, 0).unwrap_err().to_string();
        assert!(report.contains("14999 records"), "{report}");
        assert!(lock(&failures.0).failures.is_empty());
    }
}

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

/// How many records of one failure the application has not been told about. Awaiting a delivery
/// subtracts one.
pub(crate) struct UnreportedCount(AtomicUsize);

impl UnreportedCount {
    pub(super) fn mark_one_reported(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |records| records.checked_sub(1));
    }

    fn records(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct UnreportedFailures(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    failures: Vec<Failure>,
    compact_at: usize,
}

struct Failure {
    owner: OwnerId,
    /// Another handle has been told of it, so it waits only for its owner.
    reported_elsewhere: bool,
    error: Error,
    maybe_written: bool,
    unreported: Arc<UnreportedCount>,
}

impl UnreportedFailures {
    /// Keeps the failure of `records` records of one owner.
    pub(super) fn add(
        &self,
        owner: &OwnerId,
        error: &Error,
        records: usize,
    ) -> Arc<UnreportedCount> {
        self.insert(owner, error, records, false)
    }

    /// Like [`add`](Self::add), where another handle than the owner knows of the failure already.
    pub(super) fn add_reported(
        &self,
        owner: &OwnerId,
        error: &Error,
        records: usize,
    ) -> Arc<UnreportedCount> {
        self.insert(owner, error, records, true)
    }

    fn insert(
        &self,
        owner: &OwnerId,
        error: &Error,
        records: usize,
        reported_elsewhere: bool,
    ) -> Arc<UnreportedCount> {
        let mut state = lock(&self.0);
        if state.failures.len() >= state.compact_at {
            state.compact();
            state.compact_at = state.failures.len() * 2 + 8;
        }
        let unreported = Arc::new(UnreportedCount(records.into()));
        state.failures.push(Failure {
            owner: owner.clone(),
            reported_elsewhere,
            error: error.clone(),
            maybe_written: error.may_have_been_written(),
            unreported: unreported.clone(),
        });
        unreported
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
            let (is_own, unreported) = (failure.owner == *owner, failure.unreported.records());
            if unreported > 0 && (is_own || !failure.reported_elsewhere) {
                first.get_or_insert_with(|| failure.error.clone());
                records = records.saturating_add(unreported);
                maybe_written |= failure.maybe_written;
            }
            failure.reported_elsewhere = true;
            !is_own && failure.needs_report()
        });
        first.map(|first| match records {
            1 => first,
            _ => first
                .context(format_args!("{records} records failed, among them this"))
                .maybe_written(maybe_written),
        })
    }

    /// Merges the failures whose deliveries have all been dropped. That leaves at most two of them
    /// for each live handle, and one for all dropped handles.
    fn compact(&mut self) {
        let mut indexes = BTreeMap::new();
        for mut failure in std::mem::take(&mut self.failures) {
            let has_deliveries = Arc::get_mut(&mut failure.unreported).is_none();
            if !failure.needs_report() {
                continue;
            }
            if has_deliveries {
                self.failures.push(failure);
                continue;
            }
            let owner = failure.owner.is_alive().then(|| failure.owner.number());
            match indexes.entry((owner, failure.reported_elsewhere)) {
                Entry::Vacant(entry) => {
                    entry.insert(self.failures.len());
                    self.failures.push(failure);
                }
                Entry::Occupied(entry) => self.failures[*entry.get()].merge(&failure),
            }
        }
    }
}

impl Failure {
    /// Whether some flush may yet have to report it.
    fn needs_report(&self) -> bool {
        self.unreported.records() > 0 && (!self.reported_elsewhere || self.owner.is_alive())
    }

    fn merge(&mut self, other: &Self) {
        let records = self.unreported.records().saturating_add(other.unreported.records());
        self.unreported.0.store(records, Relaxed);
        self.maybe_written |= other.maybe_written;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn failures_take_bounded_memory_however_many_handles_come_and_go() {
        let (failures, lasting) = (UnreportedFailures::default(), Owner::default());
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

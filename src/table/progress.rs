//! Which partitions a table should have, and how far it has read each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::consumer::ReadStamp;
use crate::error::{Error, Result};
use crate::sync::lock;

pub(super) struct Progress {
    is_whole: bool,
    state: Mutex<State>,
    changed: Notify,
    claims_changed: Notify,
}

#[derive(Default)]
struct State {
    claims: BTreeMap<i32, usize>,
    /// For each partition that is being read, the offset before which all records are in the rows.
    applied: BTreeMap<i32, i64>,
    /// For one partition, or for `None` all, the latest read before which it is known to have caught
    /// up. The lock lets calls that miss together share one catching up.
    freshness: BTreeMap<Option<i32>, Arc<tokio::sync::Mutex<ReadStamp>>>,
    mark: Mark,
    last_passing_error: Option<Error>,
    failure: Option<Error>,
}

/// Tells what has happened since a wait began.
#[derive(Default, Clone, Copy)]
pub(super) struct Mark {
    restarts: u64,
    passing_errors: u64,
}

/// Keeps one partition in a co-partitioned table.
pub(crate) struct PartitionClaim {
    progress: Arc<Progress>,
    partition: i32,
}

impl Drop for PartitionClaim {
    fn drop(&mut self) {
        self.progress.update(|state| {
            let left = state.claims.remove(&self.partition).unwrap_or(1) - 1;
            state.claims.extend((left > 0).then_some((self.partition, left)));
        });
        self.progress.claims_changed.notify_one();
    }
}

impl Progress {
    pub(super) fn new(is_whole: bool) -> Self {
        Self {
            is_whole,
            state: Mutex::default(),
            changed: Notify::new(),
            claims_changed: Notify::new(),
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub(super) fn is_wanted(&self, partition: i32) -> bool {
        self.is_whole || lock(&self.state).claims.contains_key(&partition)
    }

    pub(super) fn claim(self: &Arc<Self>, partition: i32) -> PartitionClaim {
        *lock(&self.state).claims.entry(partition).or_default() += 1;
        self.claims_changed.notify_one();
        PartitionClaim { progress: self.clone(), partition }
    }

    /// Cancel-safe.
    pub(super) async fn claims_changed(&self) {
        self.claims_changed.notified().await;
    }

    /// Takes the topic's partition count, and returns the partitions to drop and those to add.
    pub(super) fn plan(&self, count: i32) -> [BTreeSet<i32>; 2] {
        let mut state = lock(&self.state);
        let wanted: BTreeSet<i32> = match self.is_whole {
            true => (0..count).collect(),
            false => state.claims.keys().copied().filter(|&number| number < count).collect(),
        };
        let read: BTreeSet<i32> = state.applied.keys().copied().collect();
        let [dropped, added] = [&read - &wanted, &wanted - &read];
        state.applied.retain(|number, _| wanted.contains(number));
        state.applied.extend(added.iter().map(|&number| (number, 0)));
        state.freshness.retain(|number, _| number.is_none_or(|it| !dropped.contains(&it)));
        [dropped, added]
    }

    pub(super) fn note_applied(&self, partition: i32, offset: i64) {
        self.update(|state| state.applied.get_mut(&partition).map(|applied| *applied = offset));
    }

    /// The partition is to be read from its beginning again.
    pub(super) fn note_restart(&self, partition: i32) {
        self.update(|state| {
            state.applied.entry(partition).and_modify(|applied| *applied = 0);
            state.freshness.clear();
            state.mark.restarts += 1;
        });
    }

    pub(super) fn note_passing_error(&self, error: Error) {
        self.update(|state| {
            state.last_passing_error = Some(error);
            state.mark.passing_errors += 1;
        });
    }

    pub(super) fn fail(&self, error: Error) {
        self.update(|state| _ = state.failure.get_or_insert(error));
    }

    pub(super) fn freshness(&self, partition: Option<i32>) -> Arc<tokio::sync::Mutex<ReadStamp>> {
        lock(&self.state).freshness.entry(partition).or_default().clone()
    }

    pub(super) fn mark(&self) -> Result<Mark> {
        let state = lock(&self.state);
        state.failure.clone().map_or(Ok(state.mark), Err)
    }

    /// Waits until each partition has reached its offset, or is no longer wanted. It gives `false`
    /// if one has restarted, since the offsets may be those of another log.
    pub(super) async fn reaches(&self, mut ends: Vec<(i32, i64)>, since: Mark) -> Result<bool> {
        self.wait_for(|state| {
            let has_reached = |&(number, end): &(i32, i64)| {
                state.applied.get(&number).copied().unwrap_or(0) >= end
                    || !(self.is_whole || state.claims.contains_key(&number))
            };
            while ends.last().is_some_and(has_reached) {
                ends.pop();
            }
            match &state.failure {
                Some(error) => Some(Err(error.clone())),
                None if state.mark.restarts != since.restarts => Some(Ok(false)),
                None if ends.is_empty() => Some(Ok(true)),
                None if state.mark.passing_errors == since.passing_errors => None,
                None => state.last_passing_error.clone().map(Err),
            }
        })
        .await
    }

    pub(super) async fn failed(&self) -> Error {
        self.wait_for(|state| state.failure.clone()).await
    }

    async fn wait_for<T>(&self, mut outcome: impl FnMut(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let found = outcome(&lock(&self.state));
            match found {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) {
        change(&mut lock(&self.state));
        self.changed.notify_waiters();
    }
}

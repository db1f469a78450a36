//! A bounded cache that is read without a lock, and loads each entry once however many wait for it.

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use milena::{Error, Result};

/// The most text that a cache's entries may have been made from.
const MAX_BYTES: usize = 64 << 20;
/// How long a failure answers for its key, so that a run of records costs one request and not one
/// each. An outage is looked at sooner, since records wait for its end.
const FAILURE_LASTS: Duration = Duration::from_secs(3);
const OUTAGE_LASTS: Duration = Duration::from_millis(500);

/// A value, and the size of the text that it was made from.
pub(crate) type Loaded<V> = (Arc<V>, usize);
type Load<V> = Shared<BoxFuture<'static, Result<Loaded<V>>>>;

/// When it is full, the oldest entry goes.
pub(crate) struct Cache<K, V> {
    /// It is replaced whole, under the lock of `state`.
    entries: ArcSwap<BTreeMap<K, Entry<V>>>,
    state: Mutex<State<K, V>>,
    capacity: usize,
    lifetime: Option<Duration>,
}

struct Entry<V> {
    loaded: Loaded<V>,
    stale_at: Option<Instant>,
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        Self { loaded: self.loaded.clone(), stale_at: self.stale_at }
    }
}

impl<V> Entry<V> {
    #[inline]
    fn is_fresh(&self) -> bool {
        self.stale_at.is_none_or(|at| Instant::now() < at)
    }
}

struct State<K, V> {
    oldest_first: VecDeque<K>,
    /// A load whose callers have all been cancelled stays here for the next.
    loads: BTreeMap<K, Load<V>>,
    /// These are kept apart, so that records with made-up ids push out no schema.
    failures: BTreeMap<K, (Error, Instant)>,
}

impl<K: Ord + Clone, V: Send + Sync + 'static> Cache<K, V> {
    pub(crate) fn new(capacity: usize, lifetime: Option<Duration>) -> Self {
        let state = State {
            oldest_first: VecDeque::new(),
            loads: BTreeMap::new(),
            failures: BTreeMap::new(),
        };
        Self { entries: ArcSwap::default(), state: Mutex::new(state), capacity, lifetime }
    }

    /// Calls `read` with the value, if it is here. Otherwise it gives `read` back.
    #[inline]
    pub(crate) fn read<Q, T, F>(&self, key: &Q, read: F) -> Result<T, F>
    where
        K: Borrow<Q>,
        Q: Ord + ?Sized,
        F: FnOnce(&Arc<V>) -> T,
    {
        match self.entries.load().get(key) {
            Some(entry) if entry.is_fresh() => Ok(read(&entry.loaded.0)),
            _ => Err(read),
        }
    }

    /// `load` is dropped unpolled if the key is here, has just failed, or is being loaded.
    pub(crate) async fn get(
        &self,
        key: K,
        load: impl Future<Output = Result<Loaded<V>>> + Send + 'static,
    ) -> Result<Arc<V>> {
        let load = {
            let mut state = self.state();
            if let Some(entry) = self.entries.load().get(&key).filter(|entry| entry.is_fresh()) {
                return Ok(entry.loaded.0.clone());
            }
            if let Some((error, _)) = state.failures.get(&key).filter(|it| Instant::now() < it.1) {
                return Err(error.clone());
            }
            if state.loads.len() >= self.capacity {
                state.loads.retain(|_, load| load.strong_count() != Some(1));
            }
            state.loads.entry(key.clone()).or_insert_with(|| load.boxed().shared()).clone()
        };
        let outcome = match (load.clone().await, self.entries.load().get(&key)) {
            // A stale value serves for another lifetime while the registry is down.
            (Err(error), Some(stale)) if error.is_retriable() => Ok(stale.loaded.clone()),
            (outcome, _) => outcome,
        };

        let mut state = self.state();
        if state.loads.get(&key).is_some_and(|current| current.ptr_eq(&load)) {
            state.loads.remove(&key);
            match &outcome {
                Ok(loaded) => self.insert(&mut state, key, loaded.clone()),
                Err(error) => self.note_failure(&mut state, key, error.clone()),
            }
        }
        outcome.map(|(value, _)| value)
    }

    fn insert(&self, state: &mut State<K, V>, key: K, loaded: Loaded<V>) {
        let mut entries = BTreeMap::clone(&self.entries.load());
        let stale_at = self.lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
        if entries.insert(key.clone(), Entry { loaded, stale_at }).is_none() {
            state.oldest_first.push_back(key);
        }
        let mut bytes: usize = entries.values().map(|entry| entry.loaded.1).sum();
        while (entries.len() > self.capacity || bytes > MAX_BYTES)
            && let Some(oldest) = state.oldest_first.pop_front()
        {
            bytes -= entries.remove(&oldest).map_or(0, |entry| entry.loaded.1);
        }
        self.entries.store(Arc::new(entries));
    }

    fn note_failure(&self, state: &mut State<K, V>, key: K, error: Error) {
        if state.failures.len() >= self.capacity {
            state.failures.clear();
        }
        let lasts = if error.is_retriable() { OUTAGE_LASTS } else { FAILURE_LASTS };
        state.failures.insert(key, (error, Instant::now() + lasts));
    }

    fn state(&self) -> MutexGuard<'_, State<K, V>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn load(cache: &Cache<u32, u32>, key: u32, outcome: Result<(u32, usize)>) -> Result<u32> {
        let loaded = outcome.map(|(value, size)| (Arc::new(value), size));
        cache.get(key, ready(loaded)).now_or_never().unwrap().map(|value| *value)
    }

    fn keys(cache: &Cache<u32, u32>) -> Vec<u32> {
        cache.entries.load().keys().copied().collect()
    }

    #[test]
    fn the_oldest_entries_go_when_there_are_too_many_or_too_large() {
        let cache = Cache::new(3, None);
        for key in [9, 1, 2, 3] {
            load(&cache, key, Ok((key, 1))).unwrap();
        }
        assert_eq!(keys(&cache), [1, 2, 3]);
        load(&cache, 4, Ok((4, MAX_BYTES - 1))).unwrap();
        assert_eq!(keys(&cache), [3, 4]);
    }

    #[test]
    fn failures_and_abandoned_loads_are_bounded_and_push_out_no_entry() {
        let cache = Cache::new(3, None);
        load(&cache, 0, Ok((0, 1))).unwrap();
        for key in 1..100 {
            load(&cache, key, Err(Error::schema("unknown"))).unwrap_err();
            assert!(cache.get(key + 100, pending()).now_or_never().is_none());
        }
        assert_eq!(keys(&cache), [0]);
        let state = cache.state();
        assert!(state.failures.len() <= 3 && state.loads.len() <= 3);
    }

    #[test]
    fn a_stale_entry_is_loaded_again_and_serves_through_an_outage() {
        let cache = Cache::new(3, Some(Duration::ZERO));
        assert_eq!(load(&cache, 0, Ok((1, 1))).unwrap(), 1);
        assert_eq!(load(&cache, 0, Ok((2, 1))).unwrap(), 2);
        assert_eq!(load(&cache, 0, Err(Error::registry_outage("down"))).unwrap(), 2);
        load(&cache, 0, Err(Error::schema("deleted"))).unwrap_err();
    }
}

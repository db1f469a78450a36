//! The order in which a key-ordered lane's records may be handled.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState};

use super::assignment::{self, RecordSlice};
use super::engine::Engine;

/// A hash stands for each key, since the key itself would keep its whole fetch response in memory.
/// Two keys with one hash would only be handled in order with each other.
type KeyHash = u64;

/// Passes a [`KeyHash`] through, so that the map does not hash it again.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The records for one call.
pub(super) struct Job {
    pub(super) slices: Vec<RecordSlice>,
    pub(super) taken: Taken,
}

/// Goes back to [`KeyQueues::finish`] when the job's records have been processed.
pub(super) struct Taken {
    key: Option<KeyHash>,
    records: usize,
    bytes: usize,
}

/// One partition's records, from the lane's read until they are processed.
///
/// A key has at most one job, ready or taken, and is in `by_key` for as long as it does. Its later
/// records wait behind that job, in order. A record without a key is a job of its own.
#[derive(Default)]
pub(super) struct KeyQueues {
    /// Records whose keys have not been looked at yet.
    unsorted: VecDeque<RecordSlice>,
    ready: VecDeque<Job>,
    /// The queue is `None` after a job was left unfinished, since handling a later record of that
    /// key would break its order.
    by_key: HashMap<KeyHash, Option<VecDeque<RecordSlice>>, BuildHasherDefault<Prehashed>>,
    hasher: RandomState,
    records: usize,
    bytes: usize,
}

impl KeyQueues {
    /// How many records have been added and not finished, and their size.
    pub(super) fn held(&self) -> (usize, usize) {
        (self.records, self.bytes)
    }

    /// Whether [`take`](Self::take) may give a job.
    pub(super) fn may_have_job(&self) -> bool {
        !self.ready.is_empty() || !self.unsorted.is_empty()
    }

    pub(super) fn add(&mut self, slice: RecordSlice, engine: &Engine) {
        self.records += slice.records.len();
        self.bytes += slice.records.size();
        self.unsorted.push_back(slice);
        // A key's records can only share a call if they are found before it is made.
        while engine.options.batch_size > 1 && self.sort_one() {}
    }

    pub(super) fn take(&mut self) -> Option<Job> {
        while self.ready.is_empty() && self.sort_one() {}
        self.ready.pop_front()
    }

    pub(super) fn finish(&mut self, taken: Taken, is_finished: bool, engine: &Engine) {
        self.forget(taken.records, taken.bytes);
        let Some(key) = taken.key else { return };
        let Some(mut queue) = self.by_key.remove(&key).flatten() else { return };
        // Leave the key's queued records to the next owner. At-most-once cannot: they are committed
        // already, so the next owner would skip them.
        if !is_finished && !engine.consumer_config.at_most_once {
            self.forget(queue.len(), assignment::size(queue.make_contiguous()));
            self.by_key.insert(key, None);
        } else if !queue.is_empty() {
            let mut size = 0;
            let fitting = queue.iter().take(engine.options.batch_size).take_while(|slice| {
                size += slice.records.size();
                size <= engine.options.batch_bytes
            });
            let slices = queue.drain(..fitting.count().max(1)).collect();
            self.make_ready(Some(key), slices);
            self.by_key.insert(key, Some(queue));
        }
    }

    /// Makes a job of the next record, or puts it behind its key's. Says whether there was one.
    fn sort_one(&mut self) -> bool {
        let Some(front) = self.unsorted.front_mut() else { return false };
        let key = front.records.first().and_then(|it| it.key()).map(|it| self.hasher.hash_one(it));
        let record = front.take_front(1);
        if front.records.is_empty() {
            self.unsorted.pop_front();
        }
        match key.map(|key| self.by_key.entry(key)) {
            Some(Entry::Occupied(entry)) => match entry.into_mut() {
                Some(queue) => queue.push_back(record),
                None => self.forget(1, record.records.size()),
            },
            Some(Entry::Vacant(entry)) => {
                entry.insert(Some(VecDeque::new()));
                self.make_ready(key, vec![record]);
            }
            None => self.make_ready(None, vec![record]),
        }
        true
    }

    fn make_ready(&mut self, key: Option<KeyHash>, slices: Vec<RecordSlice>) {
        let taken = Taken { key, records: slices.len(), bytes: assignment::size(&slices) };
        self.ready.push_back(Job { slices, taken });
    }

    fn forget(&mut self, records: usize, bytes: usize) {
        self.records -= records;
        self.bytes -= bytes;
    }
}

//! The order in which a key-ordered lane's records may be handled.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState};

use super::assignment::{self, RecordSlice};
use super::engine::Engine;

/// How many emptied queues are kept for the next keys that need one, and up to what capacity.
const SPARE_QUEUES: usize = 64;
const SPARE_QUEUE_CAPACITY: usize = 16;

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

/// Goes back to [`KeyQueues::finish`] when a job's records have been processed.
pub(super) struct Taken {
    key: Option<KeyHash>,
    records: usize,
    bytes: usize,
}

/// One partition's records, from the lane's read until they are processed.
///
/// A *job* is the records for one call. A key has at most one job, ready or taken, and is in `by_key` for as long as it does. Its later
/// records wait behind that job, in order. A record without a key is a job of its own.
#[derive(Default)]
pub(super) struct KeyQueues {
    /// Records whose keys have not been looked at yet.
    unsorted: VecDeque<RecordSlice>,
    /// The first record of each job that may start.
    ready: VecDeque<(Option<KeyHash>, RecordSlice)>,
    /// The queue is `None` after a job was left unfinished, since handling a later record of that
    /// key would break its order.
    by_key: HashMap<KeyHash, Option<VecDeque<RecordSlice>>, BuildHasherDefault<Prehashed>>,
    spare_queues: Vec<VecDeque<RecordSlice>>,
    hasher: RandomState,
    /// Whether every record here has memory of its own.
    is_copied: bool,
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

    /// With `must_copy`, all the records here stop keeping their responses alive. Each is copied by
    /// itself, since any one of them may wait for long.
    pub(super) fn add(&mut self, slice: RecordSlice, must_copy: bool, engine: &Engine) {
        self.records += slice.records.len();
        self.bytes += slice.records.size();
        self.unsorted.push_back(slice);
        if must_copy && !self.is_copied {
            let behind_keys = self.by_key.values_mut().flatten().flatten();
            let ready = self.ready.iter_mut().map(|(_, record)| record);
            ready.chain(behind_keys).for_each(|record| record.records.detach());
        }
        self.is_copied = must_copy;
        // A key's records can only share a call if they are found before it is made.
        while (must_copy || engine.options.batch_records > 1) && self.sort_one() {}
    }

    /// Puts the next job's records in `slices`.
    pub(super) fn take(&mut self, slices: &mut Vec<RecordSlice>, engine: &Engine) -> Option<Taken> {
        while self.ready.is_empty() && self.sort_one() {}
        let (key, first) = self.ready.pop_front()?;
        let mut bytes = first.records.size();
        slices.push(first);
        if engine.options.batch_records > 1
            && let Some(Some(queue)) = key.and_then(|key| self.by_key.get_mut(&key))
        {
            let (max_records, max_bytes) = engine.batch_limits();
            while slices.len() < max_records
                && queue.front().is_some_and(|next| bytes + next.records.size() <= max_bytes)
            {
                slices.extend(queue.pop_front().inspect(|next| bytes += next.records.size()));
            }
        }
        Some(Taken { key, records: slices.len(), bytes })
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
        } else if let Some(next) = queue.pop_front() {
            self.ready.push_back((Some(key), next));
            self.by_key.insert(key, Some(queue));
        } else if (1..=SPARE_QUEUE_CAPACITY).contains(&queue.capacity())
            && self.spare_queues.len() < SPARE_QUEUES
        {
            self.spare_queues.push(queue);
        }
    }

    /// Makes a job of the next record, or puts it behind its key's. Says whether there was one.
    fn sort_one(&mut self) -> bool {
        let Some(front) = self.unsorted.front_mut() else { return false };
        let key = front.records.first().and_then(|it| it.key()).map(|it| self.hasher.hash_one(it));
        let mut record = front.take_front(1);
        if front.records.is_empty() {
            self.unsorted.pop_front();
        }
        if self.is_copied {
            record.records.detach();
        }
        match key.map(|key| self.by_key.entry(key)) {
            Some(Entry::Occupied(entry)) => match entry.into_mut() {
                Some(queue) => {
                    if queue.capacity() == 0 {
                        *queue = self.spare_queues.pop().unwrap_or_default();
                    }
                    queue.push_back(record);
                }
                None => self.forget(1, record.records.size()),
            },
            Some(Entry::Vacant(entry)) => {
                entry.insert(Some(VecDeque::new()));
                self.ready.push_back((key, record));
            }
            None => self.ready.push_back((None, record)),
        }
        true
    }

    fn forget(&mut self, records: usize, bytes: usize) {
        self.records -= records;
        self.bytes -= bytes;
    }
}

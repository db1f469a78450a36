//! A key-ordered lane: one partition, with a task for each key that has records to handle.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinSet;

use super::assignment::{self, RecordSlice};
use super::engine::Engine;
use super::handler::HandlerPool;
use super::reader::LaneReader;
use crate::error::Error;

/// How far all lanes together read ahead, to find other keys behind a busy one.
const WINDOW_RECORDS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;

/// The member and each lane hold a clone of `lane_count`. Its reference count tells among how many
/// lanes the read-ahead window is divided.
pub(super) async fn run(
    engine: Arc<Engine>,
    reader: LaneReader,
    pool: Arc<HandlerPool>,
    lane_count: Arc<()>,
) {
    let mut lane = KeyedLane {
        engine,
        pool,
        queued_by_key: HashMap::new(),
        calls: JoinSet::new(),
        records: 0,
        bytes: 0,
    };
    let mut reader = Some(reader);
    while reader.is_some() || !lane.calls.is_empty() {
        let has_room = lane.has_room(Arc::strong_count(&lane_count).saturating_sub(1).max(1));
        tokio::select! {
            biased;
            Some(result) = lane.calls.join_next() => match result {
                Ok(result) => lane.on_processed(result),
                Err(end) => return lane.engine.fail(Error::from_join(end)),
            },
            slice = async { reader.as_mut()?.next().await }, if reader.is_some() && has_room => {
                match slice {
                    Some(slice) => lane.add(slice),
                    None => reader = None,
                }
            }
        }
    }
}

struct KeyedLane {
    engine: Arc<Engine>,
    pool: Arc<HandlerPool>,
    /// For each key with a call in progress, the records queued behind that call. It is `None`
    /// after a call was left unfinished, since handling a later record of that key would break its
    /// order.
    queued_by_key: HashMap<Bytes, Option<VecDeque<RecordSlice>>>,
    calls: JoinSet<KeyResult>,
    /// The records that have been read and are not yet processed, and their size.
    records: usize,
    bytes: usize,
}

struct KeyResult {
    key: Option<Bytes>,
    finished: bool,
    records: usize,
    bytes: usize,
}

impl KeyedLane {
    fn has_room(&self, lanes: usize) -> bool {
        let options = &self.engine.options;
        let calls = options.limits.calls.unwrap_or(0);
        // At-most-once commits every record that is read, and a crash loses them. So read no more
        // than the calls can hold.
        let window = match self.engine.consumer_config.at_most_once {
            true => calls.saturating_mul(options.batch_size),
            false => WINDOW_RECORDS.max(calls.saturating_mul(2)),
        };
        self.calls.is_empty()
            || (self.records < window / lanes && self.bytes < WINDOW_BYTES / lanes)
    }

    fn add(&mut self, mut slice: RecordSlice) {
        while let Some(key) = slice.records.first().map(|record| record.key_bytes()) {
            let record = slice.take_front(1);
            let queue = match key.clone().map(|key| self.queued_by_key.entry(key)) {
                Some(Entry::Occupied(entry)) => match entry.into_mut() {
                    Some(queue) => Some(queue),
                    None => continue,
                },
                Some(Entry::Vacant(entry)) => {
                    entry.insert(Some(VecDeque::new()));
                    None
                }
                None => None,
            };
            self.records += 1;
            self.bytes += record.records.size();
            match queue {
                Some(queue) => queue.push_back(record),
                None => self.start(key, vec![record]),
            }
        }
    }

    fn start(&mut self, key: Option<Bytes>, slices: Vec<RecordSlice>) {
        let (engine, pool) = (self.engine.clone(), self.pool.clone());
        self.calls.spawn(async move {
            let (records, bytes) = (assignment::count(&slices), assignment::size(&slices));
            KeyResult { key, finished: engine.process(&pool, slices).await, records, bytes }
        });
    }

    fn on_processed(&mut self, result: KeyResult) {
        self.records -= result.records;
        self.bytes -= result.bytes;
        let Some(key) = result.key else { return };
        let Some(mut queue) = self.queued_by_key.remove(&key).flatten() else { return };
        // Leave the key's queued records to the next owner. At-most-once cannot: they are committed
        // already, so the next owner would skip them.
        if !result.finished && !self.engine.consumer_config.at_most_once {
            self.records -= queue.len();
            self.bytes -= assignment::size(queue.make_contiguous());
            self.queued_by_key.insert(key, None);
            return;
        }

        let options = &self.engine.options;
        let mut size = 0;
        let fitting = queue.iter().take(options.batch_size).take_while(|slice| {
            size += slice.records.size();
            size <= options.batch_bytes
        });
        let count = fitting.count().max(1).min(queue.len());
        let slices: Vec<RecordSlice> = queue.drain(..count).collect();
        // Take the key from these records, because the old `Bytes` keeps its whole fetch response
        // in memory.
        if let Some(key) = slices.first().and_then(|slice| slice.records.first()?.key_bytes()) {
            self.queued_by_key.insert(key.clone(), Some(queue));
            self.start(Some(key), slices);
        }
    }
}

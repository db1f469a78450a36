//! A table's keys and values.

use std::collections::{BTreeSet, HashMap};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::Bytes;

/// About what a row takes besides its key and value: its share of the map, and its allocations.
const ROW_OVERHEAD: usize = 192;

#[derive(Default)]
pub(super) struct Rows(RwLock<State>);

#[derive(Default)]
struct State {
    /// A key has rows in several partitions only if its place has changed, as when the topic was
    /// grown. Partitions are read in any order and dropped one by one, so all those rows are kept,
    /// and the one with the latest timestamp counts.
    by_key: HashMap<Box<[u8]>, Vec<Row>>,
    bytes: usize,
}

struct Row {
    partition: i32,
    timestamp: i64,
    value: Bytes,
}

impl Rows {
    pub(super) fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.read().by_key.get(key).and_then(|rows| latest(rows))
    }

    pub(super) fn len(&self) -> usize {
        self.read().by_key.len()
    }

    pub(super) fn entries(&self) -> Vec<(Bytes, Bytes)> {
        let entry =
            |(key, rows): (&[u8], &[Row])| Some((Bytes::copy_from_slice(key), latest(rows)?));
        let mut all: Vec<_> =
            self.read().by_key.iter().filter_map(|(key, rows)| entry((key, rows))).collect();
        all.sort_unstable();
        all
    }

    /// Takes the key, value and timestamp of each of a partition's next records, and returns the
    /// table's size. Values are copied, so that none keeps a fetch response alive.
    pub(super) fn apply<'a>(
        &self,
        partition: i32,
        records: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>, i64)>,
    ) -> usize {
        let State { by_key, bytes } = &mut *self.write();
        for (key, value, timestamp) in records {
            let (owned_key, mut rows) =
                by_key.remove_entry(key).unwrap_or_else(|| (key.into(), Vec::new()));
            *bytes -= size(key, &rows);
            rows.retain(|row| {
                row.partition != partition && (value.is_some() || row.timestamp > timestamp)
            });
            if let Some(value) = value {
                rows.reserve_exact(1);
                rows.push(Row { partition, timestamp, value: Bytes::copy_from_slice(value) });
            }
            *bytes += size(key, &rows);
            if !rows.is_empty() {
                by_key.insert(owned_key, rows);
            }
        }
        *bytes
    }

    pub(super) fn remove_partitions(&self, partitions: &BTreeSet<i32>) {
        if partitions.is_empty() {
            return;
        }
        let State { by_key, bytes } = &mut *self.write();
        by_key.retain(|key, rows| {
            *bytes -= size(key, rows);
            rows.retain(|row| !partitions.contains(&row.partition));
            *bytes += size(key, rows);
            !rows.is_empty()
        });
        by_key.shrink_to_fit();
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

fn latest(rows: &[Row]) -> Option<Bytes> {
    rows.iter().max_by_key(|row| (row.timestamp, row.partition)).map(|row| row.value.clone())
}

fn size(key: &[u8], rows: &[Row]) -> usize {
    rows.iter().map(|row| key.len() + row.value.len() + ROW_OVERHEAD).sum()
}

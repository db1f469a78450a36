//! One partition's log, which all of its replicas share.

mod batch;
mod compression;
mod producers;
mod record;

use std::collections::{BTreeSet, VecDeque};
use std::io;

use bytes::Bytes;

pub use batch::Batch;
pub(crate) use batch::Rejection;
pub(crate) use producers::Aborted;
use producers::Producers;
pub use record::Record;

pub(crate) struct Log {
    pub(crate) producers: Producers,
    batches: VecDeque<Batch>,
    start: i64,
    end: i64,
    /// Each leader epoch with its first offset, in order. Never empty.
    epochs: Vec<(i32, i64)>,
    bytes: usize,
    retention_bytes: Option<usize>,
}

/// Stored bytes for a fetch, shared with the log.
#[derive(Default)]
pub(crate) struct Slice {
    pub(crate) chunks: Vec<Bytes>,
    pub(crate) bytes: usize,
    pub(crate) next_offset: i64,
}

impl Log {
    pub(crate) fn new(retention_bytes: Option<usize>) -> Self {
        Self {
            producers: Producers::default(),
            batches: VecDeque::new(),
            start: 0,
            end: 0,
            epochs: vec![(0, 0)],
            bytes: 0,
            retention_bytes,
        }
    }

    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    pub(crate) fn end(&self) -> i64 {
        self.end
    }

    pub(crate) fn last_stable(&self) -> i64 {
        self.producers.first_open_offset().map_or(self.end, |offset| offset.max(self.start))
    }

    /// Where the log ends for a reader at this isolation level.
    pub(crate) fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed { self.last_stable() } else { self.end }
    }

    pub(crate) fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.batches.iter()
    }

    /// The batch that holds this offset, and those after it.
    pub(crate) fn batches_from(&self, offset: i64) -> impl Iterator<Item = &Batch> {
        self.batches.range(self.batches.partition_point(|batch| batch.next_offset <= offset)..)
    }

    /// Appends a well-formed batch and gives its first offset.
    pub(crate) fn append(&mut self, batch: Batch) -> i64 {
        let mut batch = self.place(batch);
        batch.stamp();
        self.push(batch)
    }

    /// Appends bytes without touching them.
    pub(crate) fn append_raw(&mut self, batch: Batch) -> i64 {
        self.push(self.place(batch))
    }

    /// Reads from the batch that holds `offset` up to `until`, and cuts the bytes off at `limit`.
    /// A first batch over the limit comes whole if `oversized` allows it, or else not at all.
    pub(crate) fn read(&self, offset: i64, until: i64, limit: usize, oversized: bool) -> Slice {
        let mut slice = Slice { next_offset: offset, ..Slice::default() };
        for batch in self.batches_from(offset).take_while(|batch| batch.base_offset < until) {
            let room = limit.saturating_sub(slice.bytes);
            let size = match (batch.bytes.len(), slice.chunks.is_empty()) {
                (size, _) if size <= room => size,
                (size, true) if oversized => size,
                (_, true) => break,
                (_, false) => room,
            };
            slice.chunks.push(batch.bytes.slice(..size));
            slice.bytes += size;
            slice.next_offset = batch.next_offset;
            if slice.bytes >= limit {
                break;
            }
        }
        slice
    }

    /// The first record at or after this time.
    pub(crate) fn find_time(&self, timestamp: i64) -> Option<Record> {
        let late_enough = self.batches().filter(|batch| batch.max_timestamp() >= timestamp);
        late_enough
            .flat_map(|batch| batch.records().unwrap_or_default())
            .find(|record| record.timestamp() >= timestamp && record.offset >= self.start)
    }

    pub(crate) fn max_timestamp(&self) -> Option<i64> {
        self.batches().map(Batch::max_timestamp).max()
    }

    /// The data batches that a reader at this isolation level is given.
    pub(crate) fn visible(&self, read_committed: bool) -> Vec<Batch> {
        let end = self.visible_end(read_committed);
        let data = self.batches().filter(|batch| !batch.is_control() && batch.base_offset < end);
        data.filter(|batch| !(read_committed && self.is_aborted(batch))).cloned().collect()
    }

    /// Whether a batch holds the records of an aborted transaction.
    pub(crate) fn is_aborted(&self, batch: &Batch) -> bool {
        let mut overlapping = self.producers.aborted(batch.base_offset, batch.next_offset);
        batch.is_transactional()
            && !batch.is_control()
            && overlapping.any(|aborted| aborted.producer_id == batch.producer_id())
    }

    pub(crate) fn begin_epoch(&mut self, epoch: i32) {
        self.epochs.retain(|&(_, start)| start < self.end);
        self.epochs.push((epoch, self.end));
    }

    pub(crate) fn epoch_at(&self, offset: i64) -> i32 {
        self.epochs.iter().rfind(|&&(_, start)| start <= offset).map_or(-1, |&(epoch, _)| epoch)
    }

    /// The latest epoch up to `epoch`, and the offset at which it ended.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        let later = self.epochs.partition_point(|&(known, _)| known <= epoch);
        let found = self.epochs[..later].last().map_or(epoch, |&(known, _)| known);
        match self.epochs.get(later) {
            _ if epoch < 0 => None,
            Some(&(_, start)) => Some((found, start.max(self.start))),
            None => (found == epoch).then_some((epoch, self.end)),
        }
    }

    pub(crate) fn delete_before(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
        while self.batches.front().is_some_and(|batch| batch.next_offset <= self.start) {
            self.bytes -= self.batches.pop_front().map_or(0, |batch| batch.bytes.len());
        }
        self.producers.forget_before(self.start);
    }

    /// Removes the batch that holds `offset` and all after it. A new epoch must begin next.
    pub(crate) fn truncate(&mut self, offset: i64) {
        let kept = self.batches.partition_point(|batch| batch.next_offset <= offset);
        self.end = self.batches.get(kept).map_or(self.end, |batch| batch.base_offset);
        self.start = self.start.min(self.end);
        self.batches.truncate(kept);
        self.bytes = self.batches().map(|batch| batch.bytes.len()).sum();
        self.producers = Producers::default();
        self.batches.iter().for_each(|batch| self.producers.observe(batch));
    }

    /// Removes the records at these offsets. A batch keeps its header, even when it is emptied.
    pub(crate) fn remove(&mut self, offsets: &BTreeSet<i64>) -> io::Result<()> {
        for batch in &mut self.batches {
            if offsets.range(batch.base_offset..batch.next_offset).next().is_some() {
                let mut records = batch.records()?;
                records.retain(|record| !offsets.contains(&record.offset));
                self.bytes -= batch.bytes.len();
                *batch = batch.with_records(&records);
                self.bytes += batch.bytes.len();
            }
        }
        Ok(())
    }

    fn place(&self, batch: Batch) -> Batch {
        Batch {
            base_offset: self.end,
            next_offset: self.end.saturating_add(batch.next_offset),
            leader_epoch: self.epoch_at(self.end),
            bytes: batch.bytes,
        }
    }

    fn push(&mut self, batch: Batch) -> i64 {
        let base_offset = batch.base_offset;
        self.producers.observe(&batch);
        self.end = batch.next_offset;
        self.bytes += batch.bytes.len();
        self.batches.push_back(batch);
        while self.batches.len() > 1 && self.retention_bytes.is_some_and(|cap| self.bytes > cap) {
            self.delete_before(self.batches[0].next_offset);
        }
        base_offset
    }
}

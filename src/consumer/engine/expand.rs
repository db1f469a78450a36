//! Checks and decompresses fetched data. The reader does this itself, outside the lock.

use bytes::Bytes;

use super::{Origin, Place, Version};
use crate::consumer::Batch;
use crate::error::Error;
use crate::record::{self, Batches, Decompressor, RawBatch, Records};
use crate::topic::TopicPartition;

pub(super) struct Job {
    pub(super) partition: TopicPartition,
    pub(super) origin: Origin,
    pub(super) version: Version,
    pub(super) data: Bytes,
    pub(super) from: i64,
    /// Record batches are opened until they hold this many bytes.
    pub(super) enough: usize,
    pub(super) max_batch_bytes: usize,
    pub(super) check_crcs: bool,
    pub(super) with_marks: bool,
}

pub(super) struct Expanded {
    /// Empty if compaction left nothing.
    pub(super) batch: Batch,
    /// How much of the data was read, and the place after that.
    pub(super) size: usize,
    pub(super) next: Place,
    /// The memory taken by decompression and conversion.
    pub(super) allocated: usize,
}

/// A record batch that cannot be read.
pub(crate) struct Unreadable {
    pub(super) error: Error,
    /// Where to go on, should the application choose to skip it.
    pub(super) resume_at: i64,
}

impl Unreadable {
    pub(crate) fn new(
        error: Error,
        batch: &RawBatch,
        mut following: Batches,
        position: i64,
        max_batch_bytes: usize,
    ) -> Self {
        // A damaged header could make a skip lose sound batches, so it is believed last. If the
        // records can be parsed after all, the damage is likely to be there.
        let next = following.next().and_then(Result::ok).and_then(|next| next.base_offset());
        let end = next.or_else(|| {
            let records = batch.open(&mut Decompressor::default(), false, max_batch_bytes).ok()?;
            Some(records.last_offset()? + 1)
        });
        let resume_at = end.unwrap_or(batch.next_offset()).max(position.saturating_add(1));
        Self { error, resume_at }
    }

    /// Where it ends is unknown, so skipping goes one offset at a time.
    pub(crate) fn unframed(error: Error, position: i64) -> Self {
        Self { error, resume_at: position.saturating_add(1) }
    }
}

impl Job {
    /// Fails only on the first record batch, so that good records come before the error.
    pub(super) fn run(&self, decompressor: &mut Decompressor) -> Result<Expanded, Unreadable> {
        let mut batches = record::batches(self.data.clone());
        let mut parts = Vec::new();
        let mut next = Place { offset: self.from, epoch: None };
        let (mut size, mut opened, mut allocated) = (0, 0, 0);
        while opened < self.enough {
            let raw = match batches.next_joined(self.check_crcs, self.enough - opened) {
                Some(Ok(raw)) => raw,
                Some(Err(error)) if size == 0 => {
                    return Err(Unreadable::unframed(error, self.from));
                }
                _ => break,
            };
            // Records share their run's leader epoch.
            if !parts.is_empty() && raw.leader_epoch() != next.epoch {
                break;
            }
            // A dropped expansion leaves batches in the data that were read already.
            let records = if raw.next_offset() <= self.from {
                Ok(Records::default())
            } else {
                raw.open(decompressor, self.check_crcs, self.max_batch_bytes)
            };
            let mut records = match records {
                Ok(records) => records,
                Err(_) if size > 0 => break,
                Err(error) => {
                    return Err(Unreadable::new(
                        error,
                        &raw,
                        batches,
                        self.from,
                        self.max_batch_bytes,
                    ));
                }
            };
            size += raw.size();
            opened += records.size();
            allocated += raw.allocated_for(&records);
            if raw.base_offset().is_none_or(|base| base < next.offset) {
                records.skip_to(next.offset);
            }
            if !records.is_empty() {
                if parts.is_empty() {
                    let room = self.data.len() / raw.size();
                    parts.reserve(room.min(self.enough / records.size()) + 1);
                }
                parts.push(records);
            }
            next = Place { offset: next.offset.max(raw.next_offset()), epoch: raw.leader_epoch() };
        }
        let partition = self.partition.clone();
        let batch = Batch::new(partition, self.origin, next.epoch, parts, self.with_marks);
        Ok(Expanded { batch, size, next, allocated })
    }
}

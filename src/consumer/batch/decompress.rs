//! Checks and decompresses fetched data. The reader does this itself, outside the lock.

use bytes::Bytes;

use super::run::Run;
use super::{Batch, KeptAlive, Memory};
use crate::consumer::offset::{OffsetAndEpoch, Origin};
use crate::error::Error;
use crate::record::{self, Batches, Decompressor, RawBatch, Records};
use crate::topic::TopicPartition;

/// The work of making one run from the front of `data`.
pub(crate) struct Decompression {
    pub(crate) partition: TopicPartition,
    pub(crate) origin: Origin,
    pub(crate) data: Bytes,
    /// The response that `data` is part of.
    pub(crate) data_memory: Option<Memory>,
    pub(crate) kept_alive: KeptAlive,
    pub(crate) from: i64,
    /// Record batches are opened until they hold this many bytes.
    pub(crate) enough: usize,
    pub(crate) max_batch_bytes: usize,
    pub(crate) check_crcs: bool,
    pub(crate) with_done_bits: bool,
}

pub(crate) struct Decompressed {
    /// Empty if compaction left nothing.
    pub(crate) batch: Batch,
    /// How much of the data was read, and the offset after that.
    pub(crate) size: usize,
    pub(crate) next: OffsetAndEpoch,
    /// The memory taken by decompression and conversion.
    pub(crate) allocated: usize,
    pub(crate) memory: Option<Memory>,
}

/// A record batch that cannot be read.
pub(crate) struct Unreadable {
    pub(crate) error: Error,
    /// Where to go on, should the application choose to skip it.
    pub(crate) resume_at: i64,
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

impl Decompression {
    /// Fails only on the first record batch, so that good records come before the error.
    pub(crate) fn run(&self, decompressor: &mut Decompressor) -> Result<Decompressed, Unreadable> {
        let mut batches = record::batches(self.data.clone());
        let mut parts = Vec::new();
        let mut next = OffsetAndEpoch { offset: self.from, epoch: None };
        let (mut size, mut opened, mut allocated) = (0, 0, 0);
        let mut points_into_data = false;
        while opened < self.enough {
            let raw = match batches.next_joined(self.check_crcs, self.enough - opened) {
                Some(Ok(raw)) => raw,
                Some(Err(error)) if size == 0 => {
                    return Err(Unreadable::unframed(error, self.from));
                }
                _ => break,
            };
            // The records of a run share one leader epoch.
            if !parts.is_empty() && raw.leader_epoch() != next.epoch {
                break;
            }
            // A run that was dropped to make room leaves batches in the data that were read already.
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
            let own_memory = raw.allocated_for(&records);
            allocated += own_memory;
            points_into_data |= own_memory == 0;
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
            next = OffsetAndEpoch {
                offset: next.offset.max(raw.next_offset()),
                epoch: raw.leader_epoch(),
            };
        }
        let partition = self.partition.clone();
        let memory = (allocated > 0).then(|| self.kept_alive.track());
        let run = Run::new(partition, self.origin, next.epoch, parts, self.with_done_bits)
            .holding([self.data_memory.clone().filter(|_| points_into_data), memory.clone()]);
        Ok(Decompressed { batch: Batch::new(run), size, next, allocated, memory })
    }
}

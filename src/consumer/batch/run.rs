//! The records that were decompressed together, and ways to point into them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Memory;
use super::done_bits::DoneBits;
use crate::consumer::offset::{Offset, OffsetAndEpoch, Origin};
use crate::record::{Cursor, RecordView, Records};
use crate::topic::TopicPartition;

/// Consecutive record batches of one partition and one leader epoch, decompressed together. Every
/// `Batch` and `Record` that is cut from them shares this, so it is the unit of allocation.
pub(super) struct Run {
    pub(super) partition: TopicPartition,
    origin: Origin,
    pub(super) leader_epoch: Option<i32>,
    /// One for each record batch. None of them is empty.
    pub(super) parts: Vec<Records>,
    /// The offset of the first record, if the others follow it without a gap.
    pub(super) consecutive_from: Option<i64>,
    pub(super) done_bits: Option<Arc<DoneBits>>,
    /// The done bit of the first record. A copy of some records shares the bits of the original.
    first_bit: usize,
    pub(super) read_at: ReadStamp,
    /// The response and the decompressed data that the parts point into. A copy has neither.
    memory: [Option<Memory>; 2],
}

/// Tells which of two reads came first, in any of the process's consumers, without a clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(crate) struct ReadStamp(u64);

impl ReadStamp {
    pub(crate) fn now() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Relaxed) + 1)
    }
}

impl Run {
    pub(super) fn new(
        partition: TopicPartition,
        origin: Origin,
        leader_epoch: Option<i32>,
        parts: Vec<Records>,
        with_done_bits: bool,
    ) -> Self {
        let consecutive_from = consecutive_from(&parts);
        let has_done_bits = with_done_bits && !parts.is_empty();
        Self {
            partition,
            origin,
            leader_epoch,
            done_bits: has_done_bits.then(|| Arc::new(done_bits_for(&parts, consecutive_from))),
            parts,
            consecutive_from,
            first_bit: 0,
            read_at: ReadStamp::now(),
            memory: [None, None],
        }
    }

    pub(super) fn holding(self, memory: [Option<Memory>; 2]) -> Self {
        Self { memory, ..self }
    }

    /// The `count` records from `start` on, in memory of their own.
    pub(super) fn copy(&self, start: RunCursor, mut count: usize) -> Self {
        let (mut parts, mut at) = (Vec::with_capacity(1), start);
        while let Some(part) = self.parts.get(at.part).filter(|_| count > 0) {
            let taken = count.min(at.left);
            parts.extend((taken > 0).then(|| part.copy(at.cursor, taken)));
            count -= taken;
            at.leave_part(self);
        }
        Self {
            partition: self.partition.clone(),
            parts,
            consecutive_from: self.consecutive_from.map(|first| first + start.index as i64),
            done_bits: self.done_bits.clone(),
            first_bit: self.first_bit + start.index,
            memory: [None, None],
            ..*self
        }
    }

    pub(super) fn start(&self) -> RunCursor {
        RunCursor { left: self.parts.first().map_or(0, Records::len), ..RunCursor::default() }
    }

    pub(super) fn end(&self) -> Prefix {
        let parts = || self.parts.iter();
        Prefix { records: parts().map(Records::len).sum(), bytes: parts().map(Records::size).sum() }
    }

    #[inline]
    pub(super) fn mark(&self, location: RecordLocation) {
        if let Some(done_bits) = &self.done_bits {
            done_bits.mark(self.first_bit + location.index);
        }
    }

    pub(super) fn mark_range(&self, indexes: Range<usize>) {
        if let Some(done_bits) = &self.done_bits {
            done_bits.mark_range(self.first_bit + indexes.start..self.first_bit + indexes.end);
        }
    }

    pub(super) fn is_copy(&self) -> bool {
        self.memory.iter().all(Option::is_none)
    }

    pub(super) fn offset_after(&self, offset: i64) -> Offset {
        Offset::at(OffsetAndEpoch { offset: offset + 1, epoch: self.leader_epoch }, self.origin)
    }
}

fn consecutive_from(parts: &[Records]) -> Option<i64> {
    let count: usize = parts.iter().map(Records::len).sum();
    let (first, last) = (parts.first()?.first_offset()?, parts.last()?.last_offset()?);
    (usize::try_from(last - first) == Ok(count - 1)).then_some(first)
}

fn done_bits_for(parts: &[Records], consecutive_from: Option<i64>) -> DoneBits {
    match consecutive_from {
        Some(first) => DoneBits::consecutive(first, parts.iter().map(Records::len).sum()),
        None => {
            DoneBits::listed(parts.iter().flat_map(Records::iter).map(|it| it.offset).collect())
        }
    }
}

/// Where one record is in the memory of its run.
#[derive(Clone, Copy)]
pub(super) struct RecordLocation {
    pub(super) index: usize,
    pub(super) part: usize,
    pub(super) cursor: Cursor,
}

/// How many records and bytes of a run lie before some cursor.
#[derive(Clone, Copy)]
pub(super) struct Prefix {
    pub(super) records: usize,
    pub(super) bytes: usize,
}

/// Points between two records of a run, and moves forward.
#[derive(Clone, Copy, Default)]
pub(super) struct RunCursor {
    pub(super) index: usize,
    pub(super) part: usize,
    pub(super) cursor: Cursor,
    /// The records that remain in the part.
    pub(super) left: usize,
    /// The size of the parts before.
    bytes: usize,
}

impl RunCursor {
    pub(super) fn prefix(&self) -> Prefix {
        Prefix { records: self.index, bytes: self.bytes + self.cursor.position() }
    }

    #[inline(always)]
    pub(super) fn read<'a>(&mut self, run: &'a Run) -> Option<(RecordLocation, RecordView<'a>)> {
        if self.left == 0 {
            self.leave_part(run);
        }
        let location = RecordLocation { index: self.index, part: self.part, cursor: self.cursor };
        let view = run.parts.get(self.part)?.read(&mut self.cursor)?;
        (self.index, self.left) = (self.index + 1, self.left - 1);
        Some((location, view))
    }

    #[inline]
    fn leave_part(&mut self, run: &Run) {
        *self = Self {
            index: self.index + self.left,
            part: self.part + 1,
            cursor: Cursor::default(),
            left: run.parts.get(self.part + 1).map_or(0, Records::len),
            bytes: self.bytes + run.parts.get(self.part).map_or(0, Records::size),
        };
    }

    /// Steps over whole parts without reading them. The run must have `count` more records.
    pub(super) fn skip(&mut self, run: &Run, count: usize) {
        let end = self.index + count;
        while self.index < end && self.index + self.left <= end {
            self.leave_part(run);
        }
        if let Some(part) = run.parts.get(self.part) {
            part.skip(&mut self.cursor, self.left, end - self.index);
            (self.index, self.left) = (end, self.left - (end - self.index));
        }
    }
}

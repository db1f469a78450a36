//! Which records of a run are done: one bit for each, set from any task without a lock.

use std::ops::Range;
use std::sync::atomic::Ordering;

use crate::sync::AtomicU64;

const WORD: usize = u64::BITS as usize;

pub(crate) struct DoneBits {
    offsets: Offsets,
    len: usize,
    bits: Box<[AtomicU64]>,
}

enum Offsets {
    From(i64),
    /// Compaction left gaps, so each record's offset is listed, in rising order.
    Listed(Box<[i64]>),
}

impl DoneBits {
    pub(crate) fn consecutive(first: i64, len: usize) -> Self {
        Self::new(Offsets::From(first), len)
    }

    pub(crate) fn listed(offsets: Box<[i64]>) -> Self {
        let len = offsets.len();
        Self::new(Offsets::Listed(offsets), len)
    }

    fn new(offsets: Offsets, len: usize) -> Self {
        Self { offsets, len, bits: (0..len.div_ceil(WORD)).map(|_| 0.into()).collect() }
    }

    #[inline]
    pub(crate) fn mark(&self, index: usize) {
        self.bits[index / WORD].fetch_or(1 << (index % WORD), Ordering::Release);
    }

    pub(crate) fn mark_range(&self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (WORD - start % WORD).min(end - start);
            let mask = u64::MAX >> (WORD - count) << (start % WORD);
            self.bits[start / WORD].fetch_or(mask, Ordering::Release);
            start += count;
        }
    }

    /// The offset of the first record at or after `from` that is not done.
    pub(crate) fn first_unfinished(&self, from: i64) -> Option<i64> {
        let mut index = self.index_of(from);
        while index < self.len {
            let unfinished = !self.bits[index / WORD].load(Ordering::Acquire) >> (index % WORD);
            if unfinished != 0 {
                index += unfinished.trailing_zeros() as usize;
                return (index < self.len).then(|| self.offset_of(index));
            }
            index += WORD - index % WORD;
        }
        None
    }

    /// The offset of the last record before `to` that is not done.
    pub(crate) fn last_unfinished(&self, to: i64) -> Option<i64> {
        let is_done = |i: usize| self.bits[i / WORD].load(Ordering::Acquire) >> (i % WORD) & 1 == 1;
        (0..self.index_of(to)).rfind(|&index| !is_done(index)).map(|index| self.offset_of(index))
    }

    /// How many records lie before `offset`.
    fn index_of(&self, offset: i64) -> usize {
        match &self.offsets {
            Offsets::From(first) => {
                offset.saturating_sub(*first).clamp(0, self.len as i64) as usize
            }
            Offsets::Listed(offsets) => offsets.partition_point(|&listed| listed < offset),
        }
    }

    fn offset_of(&self, index: usize) -> i64 {
        match &self.offsets {
            Offsets::From(first) => first + index as i64,
            Offsets::Listed(offsets) => offsets[index],
        }
    }
}

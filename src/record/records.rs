//! The decompressed records of one batch.

use std::iter::{FusedIterator, repeat_n};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::rewrite::Rewriter;
use super::view::BatchBase;
use super::{RecordView, SharedRecord, varint};

/// A batch of more records than this is likely to be cut up, since it is the default of
/// `max.poll.records`. It gets marks, so that finding a cut does not walk its records once more.
const MARKED_ABOVE: usize = 500;
const RECORDS_PER_MARK: usize = 32;

/// A run of records from one batch. They were checked when it was opened, so reading them cannot
/// fail. Cloning costs a reference count.
#[derive(Debug, Clone, Default)]
pub(crate) struct Records {
    encoded: Bytes,
    base: BatchBase,
    count: usize,
    /// Means nothing once `count` is zero.
    last_offset: i64,
    /// The size of the last `n * RECORDS_PER_MARK` records is at index `n`.
    marks: Option<Arc<[u32]>>,
}

impl Records {
    /// Checks that `encoded` is exactly `count` records, and makes their offsets rise up to
    /// `max_offset` at most.
    pub(super) fn check(
        encoded: Bytes,
        base: BatchBase,
        count: usize,
        max_offset: i64,
    ) -> Result<Self, String> {
        let mut rest = &encoded[..];
        let mut last_offset = base.offset - 1;
        // The count is the peer's word, and no record is shorter than a byte.
        let mut marks: Option<Arc<[u32]>> = (MARKED_ABOVE + 1..=encoded.len())
            .contains(&count)
            .then(|| repeat_n(0, count / RECORDS_PER_MARK + 1).collect());
        let sizes = marks.as_mut().and_then(Arc::get_mut).unwrap_or_default();
        for index in 0..count {
            let left = count - index;
            if left.is_multiple_of(RECORDS_PER_MARK)
                && let Some(size) = sizes.get_mut(left / RECORDS_PER_MARK)
            {
                *size = rest.len() as u32;
            }
            let Some((record, following)) = RecordView::parse(rest, &base) else {
                return Err(unreadable(rest, index, count));
            };
            let offset = record.offset;
            if offset <= last_offset {
                return Self::renumbered(&encoded, base, count, max_offset);
            }
            if !record.headers.are_well_formed() {
                return Err(bad_headers(offset));
            }
            last_offset = offset;
            rest = following;
        }
        // The offsets rise, so only the last can be too high.
        if count > 0 && last_offset > max_offset {
            return Self::renumbered(&encoded, base, count, max_offset);
        }
        if !rest.is_empty() {
            return Err(left_over(rest, count));
        }
        Ok(Self { encoded, base, count, last_offset, marks })
    }

    /// Gives consecutive offsets to records whose own are out of order or out of range. A broker
    /// can store an uncompressed batch without correcting them. It still tells the producer that
    /// the records got consecutive offsets, so those are the ones to seek to and commit.
    ///
    /// The count runs back from the batch's end. Should compaction remove some records, the others
    /// then move up, which can repeat them but cannot put one behind a commit.
    #[cold]
    fn renumbered(
        encoded: &[u8],
        base: BatchBase,
        count: usize,
        max_offset: i64,
    ) -> Result<Self, String> {
        let first = max_offset + 1 - count as i64;
        if first < base.offset {
            return Err(format!("states {count} records, more than it has offsets"));
        }
        let (mut rest, mut rewriter) = (encoded, Rewriter::new(base, encoded.len()));
        for (index, offset) in (first..=max_offset).enumerate() {
            let (record, following) =
                RecordView::parse(rest, &base).ok_or_else(|| unreadable(rest, index, count))?;
            rewriter.push(&RecordView { offset, ..record });
            rest = following;
        }
        if !rest.is_empty() {
            return Err(left_over(rest, count));
        }
        Self::check(rewriter.finish(), base, count, max_offset)
    }

    /// For records that we encoded ourselves. Their offsets count from zero.
    pub(super) fn written(encoded: Bytes, base_timestamp: i64, count: usize) -> Self {
        let base = BatchBase { timestamp: base_timestamp, ..BatchBase::default() };
        Self { encoded, base, count, last_offset: count as i64 - 1, marks: None }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The encoded size, without compression.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.encoded.len()
    }

    #[inline]
    pub(crate) fn first_offset(&self) -> Option<i64> {
        self.iter().next().map(|record| record.offset)
    }

    #[inline]
    pub(crate) fn last_offset(&self) -> Option<i64> {
        (!self.is_empty()).then_some(self.last_offset)
    }

    #[inline]
    pub(crate) fn iter(&self) -> RecordsIter<'_> {
        self.iter_from(Cursor::default(), self.count)
    }

    /// The last `count` records, which begin at `cursor`.
    #[inline]
    pub(crate) fn iter_from(&self, cursor: Cursor, count: usize) -> RecordsIter<'_> {
        let rest = self.encoded.get(cursor.position()..).unwrap_or_default();
        RecordsIter { rest, size: self.size(), base: self.base, count }
    }

    /// The record at `cursor`, which then moves past it.
    #[inline(always)]
    pub(crate) fn read(&self, cursor: &mut Cursor) -> Option<RecordView<'_>> {
        let (record, rest) = RecordView::parse(self.encoded.get(cursor.position()..)?, &self.base)?;
        cursor.0 = (self.size() - rest.len()) as u32;
        Some(record)
    }

    /// Moves `cursor`, from which `left` records remain, past `count` of them.
    pub(crate) fn skip(&self, cursor: &mut Cursor, left: usize, mut count: usize) {
        let mark = (left - count).div_ceil(RECORDS_PER_MARK);
        if let Some(jumped @ 1..) = left.checked_sub(mark * RECORDS_PER_MARK)
            && let Some(&size) = self.marks.as_ref().and_then(|marks| marks.get(mark))
        {
            (cursor.0, count) = (self.size() as u32 - size, count - jumped);
        }
        self.step_over(cursor, count);
    }

    /// Moves `cursor` past `count` records, reading only their lengths.
    fn step_over(&self, cursor: &mut Cursor, count: usize) {
        let following = |rest, _| varint::read_bytes(rest).map(|(_, following)| following);
        let rest = self.encoded.get(cursor.position()..).unwrap_or_default();
        let rest = (0..count).try_fold(rest, following).unwrap_or_default();
        cursor.0 = (self.size() - rest.len()) as u32;
    }

    /// The `count` records from `cursor` on, in a buffer of their own.
    pub(crate) fn copy(&self, cursor: Cursor, count: usize) -> Self {
        let mut end = cursor;
        self.step_over(&mut end, count.saturating_sub(1));
        let last_offset = self.read(&mut end).map_or(self.last_offset, |last| last.offset);
        let encoded = Bytes::copy_from_slice(&self.encoded[cursor.position()..end.position()]);
        Self { encoded, base: self.base, count, last_offset, marks: None }
    }

    /// Numbers records that we encoded ourselves from `offset` on.
    #[cfg(feature = "test-util")]
    pub(crate) fn starting_at(mut self, offset: i64) -> Self {
        self.base.offset = offset;
        self.last_offset = self.last_offset.saturating_add(offset);
        self
    }

    /// Drops the records below `offset`.
    pub(crate) fn skip_to(&mut self, offset: i64) {
        let mut kept = self.iter();
        let mut ahead = kept.clone();
        while ahead.next().is_some_and(|record| record.offset < offset) {
            kept = ahead.clone();
        }
        let (count, size) = (kept.count, kept.rest.len());
        self.encoded.advance(self.size() - size);
        self.count = count;
    }

    /// Whether the records are part of `bytes`, and so take no memory of their own.
    pub(super) fn is_slice_of(&self, bytes: &[u8]) -> bool {
        bytes.as_ptr_range().contains(&self.encoded.as_ptr())
    }

    /// Where a key or value of this run is, so that it can be had again without parsing.
    #[inline]
    pub(crate) fn span_of(&self, field: Option<&[u8]>) -> Span {
        field.map_or(Span::NULL, |field| {
            let start = field.as_ptr().addr().wrapping_sub(self.encoded.as_ptr().addr()) as u32;
            Span { start, end: start.wrapping_add(field.len() as u32) }
        })
    }

    #[inline]
    pub(crate) fn field(&self, span: Span) -> Option<&[u8]> {
        self.encoded.get(span.start as usize..span.end as usize)
    }

    /// `record` must be from this run.
    #[inline]
    pub(crate) fn share(&self, record: &RecordView<'_>) -> SharedRecord {
        let share = |part| self.encoded.slice_ref(part);
        SharedRecord { key: record.key.map(share), value: record.value.map(share) }
    }
}

/// A byte position in one [`Records`], valid until [`Records::skip_to`] is called. The default is
/// the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Cursor(u32);

impl Cursor {
    /// The encoded size of the records before it.
    #[inline]
    pub(crate) fn position(self) -> usize {
        self.0 as usize
    }
}

/// The place of a key or value in one [`Records`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// It ends before it starts, so it finds nothing.
    const NULL: Self = Self { start: 1, end: 0 };
}

// Out of line, so that the loops above need not keep their state in memory for the formatter.
#[cold]
fn unreadable(rest: &[u8], index: usize, count: usize) -> String {
    match rest {
        [] => format!("states {count} records but holds {index}"),
        _ => format!("has a malformed record after {index} valid ones"),
    }
}

#[cold]
fn left_over(rest: &[u8], count: usize) -> String {
    format!("has {} bytes after the {count} records it states", rest.len())
}

#[cold]
fn bad_headers(offset: i64) -> String {
    format!("has malformed headers at offset {offset}")
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RecordsIter<'a> {
    rest: &'a [u8],
    /// Of the whole run, which `rest` is the end of.
    size: usize,
    base: BatchBase,
    count: usize,
}

impl RecordsIter<'_> {
    /// The position of the next record.
    #[inline]
    pub(crate) fn cursor(&self) -> Cursor {
        Cursor((self.size - self.rest.len()) as u32)
    }
}

impl<'a> Iterator for RecordsIter<'a> {
    type Item = RecordView<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordView<'a>> {
        let count = self.count.checked_sub(1)?;
        let (record, rest) = RecordView::parse(self.rest, &self.base)?;
        (self.count, self.rest) = (count, rest);
        Some(record)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for RecordsIter<'_> {}

impl FusedIterator for RecordsIter<'_> {}

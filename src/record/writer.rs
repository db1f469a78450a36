//! Building a batch.
//!
//! A batch starts in one buffer. The caller may add fixed-size pages, so that it grows without
//! copying and its memory is easy to reuse. Without pages the buffer itself grows.

use bytes::Bytes;

use super::layout::{self, BATCH_OVERHEAD, set};
use super::{Header, Headers, RecordView, Records, SealedBatch, varint};

pub(crate) const PAGE_SIZE: usize = 2 << 10;

/// A batch's memory is seldom in the CPU cache. Zeroing this much at a time loads it in bulk.
/// Otherwise each record would have a cache miss while its partition's lock is held.
const MAX_ZEROED_AHEAD: usize = 8 << 10;

/// A record on its way into a batch, measured once.
#[derive(Debug, Clone)]
pub(crate) struct NewRecord<'a, H> {
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: H,
    header_count: usize,
    /// The size of the parts that do not depend on the record's place in a batch.
    fixed_size: usize,
}

impl<'a, H: Iterator<Item = Header<'a>> + Clone> NewRecord<'a, H> {
    #[inline(always)]
    pub(crate) fn new(
        timestamp: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: H,
    ) -> Self {
        let mut size = varint::nullable_size(key).saturating_add(varint::nullable_size(value));
        let mut header_count = 0;
        for header in headers.clone() {
            header_count += 1;
            size = size
                .saturating_add(varint::nullable_size(Some(header.key_bytes())))
                .saturating_add(varint::nullable_size(header.value()));
        }
        // Headers may borrow the same bytes many times. The cap is over every limit on a batch,
        // and keeps later sums from overflowing.
        let fixed_size = size.min(i32::MAX as usize) + 1 + varint::size(header_count as i64);
        Self { timestamp, key, value, headers, header_count, fixed_size }
    }

    /// At least its [`size_alone`](Self::size_alone), and cheaper to work out.
    #[inline]
    pub(crate) fn size_bound(&self) -> usize {
        // Two deltas of zero, and a length of up to five bytes.
        BATCH_OVERHEAD + self.fixed_size + 7
    }

    /// The size of an uncompressed batch that holds only this record.
    #[inline]
    pub(crate) fn size_alone(&self) -> usize {
        BATCH_OVERHEAD + with_length(self.body_size(0, 0))
    }

    /// `room` must be zeroed.
    #[inline(always)]
    fn encode(&self, room: &mut [u8], fit: Fit, offset_delta: i64) {
        let mut rest = varint::write(room, fit.body_size as i64);
        rest = &mut rest[1..]; // The record's attributes, which are unused.
        rest = varint::write(rest, fit.timestamp_delta);
        rest = varint::write(rest, offset_delta);
        rest = varint::write_nullable(rest, self.key);
        rest = varint::write_nullable(rest, self.value);
        if self.header_count == 0 {
            rest[0] = 0;
            return;
        }
        rest = varint::write(rest, self.header_count as i64);
        for header in self.headers.clone() {
            rest = varint::write_nullable(rest, Some(header.key_bytes()));
            rest = varint::write_nullable(rest, header.value());
        }
    }

    #[inline]
    fn body_size(&self, timestamp_delta: i64, offset_delta: i64) -> usize {
        self.fixed_size + varint::size(timestamp_delta) + varint::size(offset_delta)
    }
}

impl<'a> From<RecordView<'a>> for NewRecord<'a, Headers<'a>> {
    fn from(record: RecordView<'a>) -> Self {
        Self::new(record.timestamp, record.key, record.value, record.headers)
    }
}

#[inline]
fn with_length(body_size: usize) -> usize {
    varint::size(body_size as i64) + body_size
}

/// A record's timestamp delta and size at the end of one batch. They are computed once, for both
/// the size check and the encoding.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fit {
    timestamp_delta: i64,
    body_size: usize,
    /// The size of the batch with the record in it.
    pub(crate) batch_size: usize,
}

/// An open batch. Its user keeps it under 2 GiB, as any limit on a request does.
#[derive(Debug)]
pub(crate) struct BatchWriter {
    /// Has zeros beyond `size`.
    buffer: Vec<u8>,
    /// What follows once `buffer` is full to its capacity. The last has zeros beyond `size`.
    pages: Vec<Vec<u8>>,
    /// Where in the batch the last page starts.
    last_page_start: usize,
    size: usize,
    count: usize,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchWriter {
    /// Uses `buffer` for its capacity only.
    pub(crate) fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(BATCH_OVERHEAD, 0);
        Self {
            buffer,
            pages: Vec::new(),
            last_page_start: 0,
            size: BATCH_OVERHEAD,
            count: 0,
            base_timestamp: -1,
            max_timestamp: -1,
        }
    }

    /// The size so far, with the batch's header. Sealing never adds to it.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// The size to which it can grow without more memory.
    pub(crate) fn room(&self) -> usize {
        self.buffer.capacity() + self.pages.len() * PAGE_SIZE
    }

    /// The capacity of its first buffer, and the number of pages with which it can hold `size` bytes.
    #[inline]
    pub(crate) fn room_for(&self, size: usize) -> (usize, usize) {
        let capacity = self.buffer.capacity();
        (capacity, size.saturating_sub(capacity).div_ceil(PAGE_SIZE))
    }

    /// Takes as many empty pages from `source` as it lacks to hold `size` bytes.
    #[inline]
    pub(crate) fn add_pages(&mut self, size: usize, mut source: impl FnMut() -> Vec<u8>) {
        let (capacity, pages) = self.room_for(size);
        while self.pages.len() < pages {
            let mut page = source();
            page.resize(PAGE_SIZE, 0);
            self.buffer.resize(capacity, 0);
            self.last_page_start = capacity + self.pages.len() * PAGE_SIZE;
            self.pages.push(page);
        }
    }

    /// Measures `record` as the next record of this batch.
    #[inline(always)]
    pub(crate) fn fit<'a, H>(&self, record: &NewRecord<'a, H>) -> Fit
    where
        H: Iterator<Item = Header<'a>> + Clone,
    {
        let is_first = self.count == 0;
        let timestamp_delta =
            if is_first { 0 } else { record.timestamp.wrapping_sub(self.base_timestamp) };
        let body_size = record.body_size(timestamp_delta, self.count as i64);
        Fit { timestamp_delta, body_size, batch_size: self.size + with_length(body_size) }
    }

    pub(crate) fn append<'a, H>(&mut self, record: &NewRecord<'a, H>)
    where
        H: Iterator<Item = Header<'a>> + Clone,
    {
        self.append_as(record, self.fit(record));
    }

    /// `fit` must be this record's, with nothing appended since.
    #[inline(always)]
    pub(crate) fn append_as<'a, H>(&mut self, record: &NewRecord<'a, H>, fit: Fit)
    where
        H: Iterator<Item = Header<'a>> + Clone,
    {
        let offset_delta = self.count as i64;
        if self.count == 0 {
            self.base_timestamp = record.timestamp;
            self.max_timestamp = record.timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        self.count += 1;

        let start = std::mem::replace(&mut self.size, fit.batch_size);
        let room = match self.pages.last_mut() {
            Some(page) if start >= self.last_page_start => {
                &mut page[start - self.last_page_start..]
            }
            Some(_) => return self.append_across_pages(record, fit, start),
            None => {
                if self.size > self.buffer.len() {
                    self.grow();
                }
                &mut self.buffer[start..]
            }
        };
        record.encode(room, fit, offset_delta);
    }

    #[cold]
    fn grow(&mut self) {
        let ahead = self.buffer.len() + self.buffer.len().min(MAX_ZEROED_AHEAD);
        self.buffer.resize(self.size.max(ahead.min(self.buffer.capacity())), 0);
    }

    #[inline(never)]
    fn append_across_pages<'a, H>(&mut self, record: &NewRecord<'a, H>, fit: Fit, start: usize)
    where
        H: Iterator<Item = Header<'a>> + Clone,
    {
        let mut encoded = vec![0; self.size - start];
        record.encode(&mut encoded, fit, self.count as i64 - 1);
        // From the back, so that the pages before the record cost nothing.
        let (mut rest, mut end) = (&encoded[..], self.size - self.last_page_start);
        for piece in self.pages.iter_mut().rev().chain([&mut self.buffer]) {
            let end = std::mem::replace(&mut end, usize::MAX).min(piece.len());
            let (earlier, part) = rest.split_at(rest.len().saturating_sub(end));
            piece[end - part.len()..end].copy_from_slice(part);
            rest = earlier;
            if rest.is_empty() {
                break;
            }
        }
    }

    /// Replaces what `copy` holds with the encoded records.
    pub(crate) fn copy_payload(&self, copy: &mut Vec<u8>) {
        let first = &self.buffer[BATCH_OVERHEAD..self.size.min(self.buffer.len())];
        copy.clear();
        copy.extend_from_slice(first);
        self.pages.iter().for_each(|page| copy.extend_from_slice(page));
        copy.truncate(self.size - BATCH_OVERHEAD);
    }

    /// Cuts off the zeros beyond the last record.
    fn trim(&mut self) {
        let last = self.pages.last_mut().unwrap_or(&mut self.buffer);
        last.truncate(self.size - self.last_page_start);
    }

    /// Closes the batch, and leaves it uncompressed.
    pub(crate) fn seal(mut self) -> SealedBatch {
        self.trim();
        let header = &mut self.buffer[..];
        layout::set_size(header, self.size);
        set(header, layout::LEADER_EPOCH, (-1i32).to_be_bytes());
        set(header, layout::MAGIC, [layout::CURRENT_MAGIC]);
        set(header, layout::LAST_OFFSET_DELTA, (self.count as i32 - 1).to_be_bytes());
        set(header, layout::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(header, layout::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(header, layout::COUNT, (self.count as i32).to_be_bytes());
        SealedBatch::new(self.buffer, self.pages, self.count)
    }

    /// The records of a batch that will not be sent. Their offsets count from zero.
    pub(crate) fn into_records(mut self) -> Records {
        self.trim();
        self.buffer.reserve_exact(self.size - self.buffer.len());
        self.pages.iter().for_each(|page| self.buffer.extend_from_slice(page));
        let encoded = Bytes::from(self.buffer).slice(BATCH_OVERHEAD..self.size);
        Records::written(encoded, self.base_timestamp, self.count)
    }
}

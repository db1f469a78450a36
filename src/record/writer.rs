//! Building a batch.

use bytes::{Bytes, BytesMut};

use super::copy::into_empty_buffer;
use super::layout::{self, BATCH_OVERHEAD, attribute, get, set};
use super::{Compressor, Header, Headers, RecordView, Records, codec, varint};

/// A batch's memory is seldom in the cache. Zeroing this much at a time brings it in at full speed,
/// where each record would wait for its own lines before its lock could be released.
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
    #[inline]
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

    /// The size of an uncompressed batch that holds only this record.
    #[inline]
    pub(crate) fn size_alone(&self) -> usize {
        BATCH_OVERHEAD + with_length(self.body_size(0, 0))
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

/// A record's place in a batch, worked out once for the check of its room and for writing it.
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
        Self { buffer, size: BATCH_OVERHEAD, count: 0, base_timestamp: -1, max_timestamp: -1 }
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

    /// How `record` would lie at the end of the batch as it is now.
    #[inline]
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
        let Fit { timestamp_delta, body_size, batch_size } = fit;
        let offset_delta = self.count as i64;
        if self.count == 0 {
            self.base_timestamp = record.timestamp;
            self.max_timestamp = record.timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        self.count += 1;

        let start = std::mem::replace(&mut self.size, batch_size);
        if self.size > self.buffer.len() {
            self.grow();
        }
        let mut rest = varint::write(&mut self.buffer[start..], body_size as i64);
        rest = &mut rest[1..]; // The record's attributes, which are unused.
        rest = varint::write(rest, timestamp_delta);
        rest = varint::write(rest, offset_delta);
        rest = varint::write_nullable(rest, record.key);
        rest = varint::write_nullable(rest, record.value);
        if record.header_count == 0 {
            rest[0] = 0;
            return;
        }
        rest = varint::write(rest, record.header_count as i64);
        for header in record.headers.clone() {
            rest = varint::write_nullable(rest, Some(header.key_bytes()));
            rest = varint::write_nullable(rest, header.value());
        }
    }

    #[cold]
    fn grow(&mut self) {
        let ahead = self.buffer.len() + self.buffer.len().min(MAX_ZEROED_AHEAD);
        self.buffer.resize(self.size.max(ahead.min(self.buffer.capacity())), 0);
    }

    /// Closes the batch. It stays uncompressed if the codec does not make it smaller.
    pub(crate) fn seal(mut self, compressor: &mut Compressor) -> SealedBatch {
        self.buffer.truncate(self.size);
        let header = &mut self.buffer[..];
        set_length(header);
        set(header, layout::LEADER_EPOCH, (-1i32).to_be_bytes());
        set(header, layout::MAGIC, [layout::CURRENT_MAGIC]);
        set(header, layout::LAST_OFFSET_DELTA, (self.count as i32 - 1).to_be_bytes());
        set(header, layout::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(header, layout::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(header, layout::COUNT, (self.count as i32).to_be_bytes());

        let codec = codec::id(compressor.compression());
        let (header, payload) = self.buffer.split_at(BATCH_OVERHEAD);
        let (wire, plain) = match compressor.compress_after(header, payload) {
            Some(mut compressed) => {
                set(&mut compressed, layout::ATTRIBUTES, codec.to_be_bytes());
                set_length(&mut compressed);
                (compressed, Some(self.buffer.into()))
            }
            None => (self.buffer, None),
        };
        SealedBatch { wire: wire.into(), plain, count: self.count, stamp: None }
    }

    /// The records of a batch that will not be sent. Their offsets count from zero.
    pub(crate) fn into_records(self) -> Records {
        let encoded = Bytes::from(self.buffer).slice(BATCH_OVERHEAD..self.size);
        Records::written(encoded, self.base_timestamp, self.count)
    }
}

fn set_length(batch: &mut [u8]) {
    let length = (batch.len() - layout::LEADER_EPOCH) as i32;
    set(batch, layout::LENGTH, length.to_be_bytes());
}

/// Who sends a batch, and where it stands among that producer's batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) producer_id: i64,
    pub(crate) epoch: i16,
    pub(crate) base_sequence: i32,
    pub(crate) transactional: bool,
}

impl Stamp {
    /// For a producer without idempotence.
    pub(crate) const NONE: Self =
        Self { producer_id: -1, epoch: -1, base_sequence: -1, transactional: false };
}

/// A batch whose records can no longer change.
#[derive(Debug)]
pub(crate) struct SealedBatch {
    wire: Bytes,
    /// The writer's buffer, if `wire` is a compressed copy. Keeping it means that handing records
    /// back cannot fail.
    plain: Option<Bytes>,
    count: usize,
    stamp: Option<Stamp>,
}

impl SealedBatch {
    /// The size on the wire.
    pub(crate) fn size(&self) -> usize {
        self.wire.len()
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Drops the compressed copy, if there is one, so that the records are sent as they are.
    pub(crate) fn uncompress(&mut self) {
        if let Some(plain) = self.plain.take() {
            (self.wire, self.stamp) = (plain, None);
        }
    }

    /// The bytes to send. Repeating a stamp is free. A new one costs a checksum, and also a copy if
    /// bytes from an earlier call are still in use.
    pub(crate) fn stamp(&mut self, stamp: Stamp) -> Bytes {
        if self.stamp.replace(stamp) != Some(stamp) {
            let mut wire = BytesMut::from(std::mem::take(&mut self.wire));
            let mut attributes = u16::from_be_bytes(get(&wire, layout::ATTRIBUTES));
            attributes &= attribute::CODEC;
            if stamp.transactional {
                attributes |= attribute::TRANSACTIONAL;
            }
            set(&mut wire, layout::ATTRIBUTES, attributes.to_be_bytes());
            set(&mut wire, layout::PRODUCER_ID, stamp.producer_id.to_be_bytes());
            set(&mut wire, layout::PRODUCER_EPOCH, stamp.epoch.to_be_bytes());
            set(&mut wire, layout::BASE_SEQUENCE, stamp.base_sequence.to_be_bytes());
            let checksum = layout::checksum(&wire);
            set(&mut wire, layout::CRC, checksum.to_be_bytes());
            self.wire = wire.freeze();
        }
        self.wire.clone()
    }

    /// The records, without a copy. Their offsets count from zero.
    pub(crate) fn records(&self) -> Records {
        let plain = self.plain.as_ref().unwrap_or(&self.wire);
        let base_timestamp = i64::from_be_bytes(get(plain, layout::BASE_TIMESTAMP));
        Records::written(plain.slice(BATCH_OVERHEAD..), base_timestamp, self.count)
    }

    /// The writer's buffer, for the next batch, unless something still borrows from it.
    pub(crate) fn into_buffer(self) -> Option<Vec<u8>> {
        into_empty_buffer(self.plain.unwrap_or(self.wire))
    }
}

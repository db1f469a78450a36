//! Encodes fetched records anew, where they cannot be read as they came: those of the old formats,
//! and those whose offsets are wrong. Reading then has one layout to know, and no case to test for.

use bytes::Bytes;

use super::view::BatchBase;
use super::{RecordView, varint};

/// Records in the current format, with offsets of the caller's choice.
pub(super) struct Rewriter {
    encoded: Vec<u8>,
    base: BatchBase,
}

impl Rewriter {
    pub(super) fn new(base: BatchBase, capacity: usize) -> Self {
        Self { encoded: Vec::with_capacity(capacity), base }
    }

    pub(super) fn push(&mut self, record: &RecordView<'_>) {
        let timestamp_delta = record.timestamp.wrapping_sub(self.base.timestamp);
        let offset_delta = record.offset.wrapping_sub(self.base.offset);
        let (header_count, headers) = record.headers.encoded();
        let numbers = [timestamp_delta, offset_delta, header_count.into()].map(varint::size);
        let data = [record.key, record.value].map(varint::nullable_size);
        let body_size = 1 + numbers.iter().chain(&data).sum::<usize>() + headers.len();

        let start = self.encoded.len();
        self.encoded.resize(start + varint::size(body_size as i64) + body_size, 0);
        let mut rest = varint::write(&mut self.encoded[start..], body_size as i64);
        rest = &mut rest[1..]; // The record's attributes, which are unused.
        rest = varint::write(rest, timestamp_delta);
        rest = varint::write(rest, offset_delta);
        rest = varint::write_nullable(rest, record.key);
        rest = varint::write_nullable(rest, record.value);
        varint::write(rest, header_count.into()).copy_from_slice(headers);
    }

    /// Keeps no spare room, since the consumer's budget goes by the records' size.
    pub(super) fn finish(self) -> Bytes {
        self.encoded.into_boxed_slice().into()
    }
}

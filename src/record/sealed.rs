//! A finished batch, from its first send to its outcome.

use bytes::Bytes;

use super::copy::into_empty_buffer;
use super::layout::{self, BATCH_OVERHEAD, attribute, get, set};
use super::{Compressor, Records, codec};
use crate::config::Compression;

/// The header fields that are set when a batch is sent, and that can change between attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProducerStamp {
    pub(crate) producer_id: i64,
    pub(crate) epoch: i16,
    pub(crate) base_sequence: i32,
    pub(crate) transactional: bool,
}

impl ProducerStamp {
    /// For a producer without idempotence.
    pub(crate) const NONE: Self =
        Self { producer_id: -1, epoch: -1, base_sequence: -1, transactional: false };
}

/// The records of a batch in one codec.
pub(crate) struct CompressedPayload {
    compression: Compression,
    /// With room for the batch's header in front. `None` if the codec did not make them smaller.
    bytes: Option<Vec<u8>>,
}

impl CompressedPayload {
    pub(crate) fn new(payload: &[u8], compressor: &mut Compressor) -> Self {
        let bytes = compressor.compress_after(&[0; BATCH_OVERHEAD], payload);
        Self { compression: compressor.compression(), bytes }
    }
}

/// A batch as one attempt sends it. Only the header is its own, so a later attempt with another
/// stamp neither copies the records nor changes bytes that are still being written.
#[derive(Debug)]
pub(crate) struct StampedBatch {
    header: [u8; BATCH_OVERHEAD],
    payload_start: Bytes,
    pages: Vec<Bytes>,
}

impl StampedBatch {
    pub(crate) fn size(&self) -> usize {
        layout::size(&self.header)
    }

    pub(crate) fn count(&self) -> usize {
        i32::from_be_bytes(get(&self.header, layout::COUNT)) as usize
    }

    pub(crate) fn header(&self) -> &[u8] {
        &self.header
    }

    /// The pieces that follow the header.
    pub(crate) fn payload(&self) -> impl Iterator<Item = &Bytes> {
        [&self.payload_start].into_iter().chain(&self.pages)
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        self.header.iter().chain(self.payload().flatten()).copied().collect()
    }
}

/// A batch whose records can no longer change.
#[derive(Debug)]
pub(crate) struct SealedBatch {
    wire: Bytes,
    /// The writer's buffer, if `wire` is a compressed copy. Keeping it means that handing records
    /// back cannot fail.
    plain: Option<Bytes>,
    /// What follows the writer's buffer.
    pages: Vec<Bytes>,
    count: usize,
}

impl SealedBatch {
    /// `buffer` starts with a complete header.
    pub(super) fn new(buffer: Vec<u8>, pages: Vec<Vec<u8>>, count: usize) -> Self {
        let pages = pages.into_iter().map(Bytes::from).collect();
        Self { wire: buffer.into(), plain: None, pages, count }
    }

    /// Takes this codec if it makes the batch smaller than it is.
    pub(crate) fn compress(&mut self, compressor: &mut Compressor) {
        if compressor.compression() != Compression::None {
            let whole = self.in_one_piece();
            self.take_if_smaller(CompressedPayload::new(&whole[BATCH_OVERHEAD..], compressor));
        }
    }

    /// `payload` must be made of this batch's records.
    pub(crate) fn take_if_smaller(&mut self, payload: CompressedPayload) {
        let CompressedPayload { compression, bytes } = payload;
        if let Some(mut compressed) = bytes.filter(|it| it.len() < self.size()) {
            compressed[..BATCH_OVERHEAD].copy_from_slice(&self.wire[..BATCH_OVERHEAD]);
            let size = compressed.len();
            set(&mut compressed, layout::ATTRIBUTES, codec::id(compression).to_be_bytes());
            layout::set_size(&mut compressed, size);
            let before = std::mem::replace(&mut self.wire, compressed.into());
            self.plain.get_or_insert(before);
        }
    }

    /// The size on the wire.
    pub(crate) fn size(&self) -> usize {
        layout::size(&self.wire)
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// The size of the compressed copy, which is held beside the writer's buffer.
    pub(crate) fn copy_size(&self) -> usize {
        if self.plain.is_some() { self.wire.len() } else { 0 }
    }

    /// Drops the compressed copy, if there is one, so that the records are sent as they are.
    pub(crate) fn drop_compressed_copy(&mut self) {
        if let Some(plain) = self.plain.take() {
            self.wire = plain;
        }
    }

    /// The batch with `stamp` in its header, and the checksum that goes with it.
    pub(crate) fn stamp(&self, stamp: ProducerStamp) -> StampedBatch {
        let mut header: [u8; BATCH_OVERHEAD] = get(&self.wire, 0);
        let mut attributes = u16::from_be_bytes(get(&header, layout::ATTRIBUTES));
        if stamp.transactional {
            attributes |= attribute::TRANSACTIONAL;
        }
        set(&mut header, layout::ATTRIBUTES, attributes.to_be_bytes());
        set(&mut header, layout::PRODUCER_ID, stamp.producer_id.to_be_bytes());
        set(&mut header, layout::PRODUCER_EPOCH, stamp.epoch.to_be_bytes());
        set(&mut header, layout::BASE_SEQUENCE, stamp.base_sequence.to_be_bytes());
        let pages = if self.plain.is_some() { Vec::new() } else { self.pages.clone() };
        let payload_start = self.wire.slice(BATCH_OVERHEAD..);
        let mut batch = StampedBatch { header, payload_start, pages };
        let add = |checksum, piece: &Bytes| crc32c::crc32c_append(checksum, piece);
        let checksum = batch.payload().fold(layout::checksum(&header), add);
        set(&mut batch.header, layout::CRC, checksum.to_be_bytes());
        batch
    }

    /// The records, which are copied only out of pages. Their offsets count from zero.
    pub(crate) fn records(&self) -> Records {
        let plain = self.in_one_piece();
        let base_timestamp = i64::from_be_bytes(get(&plain, layout::BASE_TIMESTAMP));
        Records::written(plain.slice(BATCH_OVERHEAD..), base_timestamp, self.count)
    }

    /// The uncompressed batch.
    fn in_one_piece(&self) -> Bytes {
        let start = self.plain.as_ref().unwrap_or(&self.wire);
        if self.pages.is_empty() {
            return start.clone();
        }
        let pieces = [start].into_iter().chain(&self.pages);
        let mut whole = Vec::with_capacity(pieces.clone().map(Bytes::len).sum());
        pieces.for_each(|piece| whole.extend_from_slice(piece));
        whole.into()
    }

    /// The writer's buffer and pages, for later batches, unless something still borrows from them.
    pub(crate) fn into_buffers(self) -> impl Iterator<Item = Vec<u8>> {
        [self.plain.unwrap_or(self.wire)]
            .into_iter()
            .chain(self.pages)
            .filter_map(into_empty_buffer)
    }
}

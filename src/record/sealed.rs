//! A finished batch, from its first send to its outcome.

use bytes::{Bytes, BytesMut};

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
    stamp: Option<ProducerStamp>,
}

impl SealedBatch {
    /// `buffer` starts with a complete header. The batch stays uncompressed if the codec does not
    /// make it smaller.
    pub(super) fn new(
        buffer: Vec<u8>,
        pages: Vec<Vec<u8>>,
        count: usize,
        compressor: &mut Compressor,
    ) -> Self {
        let pages = pages.into_iter().map(Bytes::from).collect();
        let mut batch = Self { wire: buffer.into(), plain: None, pages, count, stamp: None };
        batch.compress(compressor);
        batch
    }

    /// Takes this codec if it makes the batch smaller than it is.
    pub(crate) fn compress(&mut self, compressor: &mut Compressor) {
        let compression = compressor.compression();
        if compression == Compression::None {
            return;
        }
        let whole = self.in_one_piece();
        let (header, payload) = whole.split_at(BATCH_OVERHEAD);
        let compressed = compressor.compress_after(header, payload);
        if let Some(mut compressed) = compressed.filter(|it| it.len() < self.size()) {
            let size = compressed.len();
            set(&mut compressed, layout::ATTRIBUTES, codec::id(compression).to_be_bytes());
            layout::set_size(&mut compressed, size);
            let before = std::mem::replace(&mut self.wire, compressed.into());
            self.plain.get_or_insert(before);
            self.stamp = None;
        }
    }

    /// The size on the wire.
    pub(crate) fn size(&self) -> usize {
        layout::LEADER_EPOCH + i32::from_be_bytes(get(&self.wire, layout::LENGTH)) as usize
    }

    /// What is sent after the bytes that [`stamp`](Self::stamp) gives.
    pub(crate) fn pages(&self) -> &[Bytes] {
        if self.plain.is_some() { &[] } else { &self.pages }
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
            (self.wire, self.stamp) = (plain, None);
        }
    }

    /// Writes `stamp` into the header, and returns the bytes that go before [`pages`](Self::pages).
    /// Repeating a stamp is free. A new one costs a checksum, and also a copy if bytes from an
    /// earlier call are still in use.
    pub(crate) fn stamp(&mut self, stamp: ProducerStamp) -> Bytes {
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
            let add = |checksum, page: &Bytes| crc32c::crc32c_append(checksum, page);
            let checksum = self.pages().iter().fold(layout::checksum(&wire), add);
            set(&mut wire, layout::CRC, checksum.to_be_bytes());
            self.wire = wire.freeze();
        }
        self.wire.clone()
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

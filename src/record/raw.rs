//! Batches as a fetch returns them: framed, but neither checked nor decompressed.

use std::fmt::Display;
use std::io;

use bytes::Bytes;

use super::codec::{self, Failure};
use super::layout::{self, BATCH_OVERHEAD, attribute, get};
use super::legacy::{self, Message};
use super::view::BatchBase;
use super::{Decompressor, Records, TimestampType};
use crate::config::Compression;
use crate::error::{Error, ErrorKind, Result};

/// Far more than the one small record of a control batch needs.
const MAX_CONTROL_SIZE: usize = 64 * 1024;

/// The batches in one partition's fetched data. Only their headers are read.
pub(crate) fn batches(data: Bytes) -> Batches {
    Batches { rest: data }
}

/// Ends after the first error, and quietly at a batch that the fetch's byte limit cut short.
#[derive(Debug, Clone, Default)]
pub(crate) struct Batches {
    rest: Bytes,
}

impl Batches {
    /// Like `next`, for a batch that is about to be opened. In the old formats every uncompressed
    /// record is a batch, so this joins about `enough` bytes of them, to be converted in one piece.
    pub(crate) fn next_joined(
        &mut self,
        check_crc: bool,
        enough: usize,
    ) -> Option<Result<RawBatch>> {
        if *self.rest.get(layout::MAGIC)? < layout::CURRENT_MAGIC
            && let Some((size, last_offset)) = legacy::plain_run(&self.rest, check_crc, enough)
        {
            let bytes = self.rest.split_to(size);
            return Some(Ok(RawBatch { bytes, next_offset: last_offset + 1 }));
        }
        self.next()
    }

    fn take_batch(&mut self) -> Result<Option<RawBatch>> {
        let Some(&magic) = self.rest.get(layout::MAGIC) else { return Ok(None) };
        let offset = i64::from_be_bytes(get(&self.rest, layout::BASE_OFFSET));
        let corrupt = |message| Error::new(ErrorKind::CorruptData, message).at_offset(offset);
        let min_size = match magic {
            layout::CURRENT_MAGIC => BATCH_OVERHEAD,
            0 | 1 => legacy::MIN_SIZE,
            _ => {
                let cause = format!("it has the unknown format version {magic}");
                let cause = io::Error::new(io::ErrorKind::Unsupported, cause);
                return Err(corrupt("a batch cannot be read".to_owned()).caused_by(cause));
            }
        };

        let length = i32::from_be_bytes(get(&self.rest, layout::LENGTH));
        let size = usize::try_from(length).unwrap_or(0) + layout::LEADER_EPOCH;
        if size < min_size {
            return Err(corrupt(format!("a batch states the impossible length {length}")));
        }
        if size > self.rest.len() {
            return Ok(None);
        }

        // The old formats state their last offset, where a batch states its first.
        let delta = match magic {
            layout::CURRENT_MAGIC => i32::from_be_bytes(get(&self.rest, layout::LAST_OFFSET_DELTA)),
            _ => 0,
        };
        match offset.checked_add(i64::from(delta) + 1) {
            Some(next_offset) if offset >= 0 && delta >= 0 => {
                Ok(Some(RawBatch { bytes: self.rest.split_to(size), next_offset }))
            }
            _ => Err(corrupt(format!("a batch has impossible offsets (its last is {delta:+})"))),
        }
    }
}

impl Iterator for Batches {
    type Item = Result<RawBatch>;

    fn next(&mut self) -> Option<Result<RawBatch>> {
        self.take_batch().inspect_err(|_| self.rest = Bytes::new()).transpose()
    }
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marker {
    Abort,
    Commit,
}

/// One whole batch, whose offsets are neither negative nor at risk of overflow. In the old formats
/// it is one message, or several that were [joined](Batches::next_joined).
#[derive(Debug, Clone)]
pub(crate) struct RawBatch {
    bytes: Bytes,
    next_offset: i64,
}

impl RawBatch {
    /// The first offset that the batch covers. A compressed message does not state it.
    pub(crate) fn base_offset(&self) -> Option<i64> {
        let is_wrapper = self.is_legacy() && self.attributes() & attribute::CODEC != 0;
        (!is_wrapper).then(|| self.stated_offset())
    }

    /// The last offset that the batch covers. Compaction may have removed the record there.
    pub(crate) fn last_offset(&self) -> i64 {
        self.next_offset - 1
    }

    /// Where to go on after this batch, however many records it still holds.
    pub(crate) fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub(crate) fn leader_epoch(&self) -> Option<i32> {
        let epoch = i32::from_be_bytes(get(&self.bytes, layout::LEADER_EPOCH));
        (epoch >= 0 && !self.is_legacy()).then_some(epoch)
    }

    pub(crate) fn producer_id(&self) -> i64 {
        if self.is_legacy() {
            -1
        } else {
            i64::from_be_bytes(get(&self.bytes, layout::PRODUCER_ID))
        }
    }

    pub(crate) fn is_control(&self) -> bool {
        self.attributes() & attribute::CONTROL != 0
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.attributes() & attribute::TRANSACTIONAL != 0
    }

    /// The memory that opening it took for `records`, which is none if they borrow the fetched bytes.
    pub(crate) fn allocated_for(&self, records: &Records) -> usize {
        if records.is_slice_of(&self.bytes) { 0 } else { records.size() }
    }

    /// The size as fetched.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Checks the CRC alone. Skipping a batch without opening it relies on its header, which the
    /// CRC covers.
    pub(crate) fn check_crc(&self) -> Result<()> {
        let (stated, actual) = if self.is_legacy() {
            // Any messages behind the first were checked when they were joined to it.
            legacy::checksums(self.first_message())
        } else {
            (u32::from_be_bytes(get(&self.bytes, layout::CRC)), layout::checksum(&self.bytes))
        };
        if stated == actual {
            return Ok(());
        }
        Err(self.corrupt(format_args!(
            "fails its checksum (stated {stated:08x}, computed {actual:08x})"
        )))
    }

    /// Checks the records, after decompressing them to at most `max_size` bytes if they are
    /// compressed.
    pub(crate) fn open(
        &self,
        decompressor: &mut Decompressor,
        check_crc: bool,
        max_size: usize,
    ) -> Result<Records> {
        if check_crc {
            self.check_crc()?;
        }
        if self.is_legacy() {
            return self.convert(decompressor, check_crc, max_size);
        }
        let stated = i32::from_be_bytes(get(&self.bytes, layout::COUNT));
        let count = usize::try_from(stated)
            .map_err(|_| self.corrupt(format_args!("states {stated} records")))?;
        let encoded =
            self.decompress(self.bytes.slice(BATCH_OVERHEAD..), decompressor, max_size)?;
        Records::check(encoded, self.base(), count, self.last_offset())
            .map_err(|fault| self.corrupt(fault))
    }

    /// The marker in a control batch. There is none if compaction has emptied the batch, or if its
    /// record is of a type that ends no transaction.
    pub(crate) fn marker(&self, check_crc: bool) -> Result<Option<Marker>> {
        let records = self.open(&mut Decompressor::default(), check_crc, MAX_CONTROL_SIZE)?;
        let Some(record) = records.iter().next() else { return Ok(None) };
        // The key is a version and a type, of two bytes each.
        match record.key {
            Some([_, _, 0, 0, ..]) => Ok(Some(Marker::Abort)),
            Some([_, _, 0, 1, ..]) => Ok(Some(Marker::Commit)),
            Some([_, _, _, _, ..]) => Ok(None),
            _ => Err(self.corrupt("has a control record without a type")),
        }
    }

    #[cold]
    fn convert(
        &self,
        decompressor: &mut Decompressor,
        check_crc: bool,
        max_size: usize,
    ) -> Result<Records> {
        let outer =
            Message::parse(self.first_message()).ok_or_else(|| self.corrupt("is malformed"))?;
        let records = if outer.is_wrapper() {
            let mut payload = self.bytes.slice_ref(outer.record.value.unwrap_or_default());
            if self.bytes[layout::MAGIC] == 0 && self.compression() == Some(Compression::Lz4) {
                payload = codec::fix_lz4_header_checksum(&payload).into();
            }
            let messages = self.decompress(payload, decompressor, max_size)?;
            legacy::convert(&messages, &outer, self.last_offset(), check_crc)
        } else {
            legacy::convert(&self.bytes, &outer, self.last_offset(), false)
        };
        records.map_err(|fault| self.corrupt(fault))
    }

    fn decompress(
        &self,
        payload: Bytes,
        decompressor: &mut Decompressor,
        max_size: usize,
    ) -> Result<Bytes> {
        if payload.is_empty() {
            // Compaction can leave the codec's bits on a batch that it has emptied.
            return Ok(payload);
        }
        let compression = self.compression().ok_or_else(|| {
            let id = self.attributes() & attribute::CODEC;
            self.corrupt(format_args!("uses the unknown compression codec {id}"))
                .of_kind(ErrorKind::Unsupported)
        })?;
        decompressor.decompress(compression, payload, max_size).map_err(|failure| {
            let (fault, cause) = match failure {
                Failure::TooLarge => (
                    format!("decompresses past the limit of {max_size} bytes"),
                    io::Error::new(
                        io::ErrorKind::OutOfMemory,
                        "its records were not read; raise max.decompressed.batch.bytes to read them",
                    ),
                ),
                Failure::Malformed(cause) => (
                    format!("is not valid {}", codec::name(compression)),
                    io::Error::new(io::ErrorKind::InvalidData, cause),
                ),
            };
            self.corrupt(fault).caused_by(cause)
        })
    }

    fn base(&self) -> BatchBase {
        let (timestamp_type, field) = match self.attributes() & attribute::LOG_APPEND_TIME {
            0 => (TimestampType::CreateTime, layout::BASE_TIMESTAMP),
            _ => (TimestampType::LogAppendTime, layout::MAX_TIMESTAMP),
        };
        let timestamp = i64::from_be_bytes(get(&self.bytes, field));
        BatchBase { offset: self.stated_offset(), timestamp, timestamp_type }
    }

    fn is_legacy(&self) -> bool {
        self.bytes[layout::MAGIC] < layout::CURRENT_MAGIC
    }

    fn first_message(&self) -> &[u8] {
        legacy::split(&self.bytes).next().unwrap_or(&self.bytes)
    }

    fn stated_offset(&self) -> i64 {
        i64::from_be_bytes(get(&self.bytes, layout::BASE_OFFSET))
    }

    fn compression(&self) -> Option<Compression> {
        codec::from_id(self.attributes() & attribute::CODEC)
    }

    fn attributes(&self) -> u16 {
        if self.is_legacy() {
            return legacy::attributes(&self.bytes);
        }
        u16::from_be_bytes(get(&self.bytes, layout::ATTRIBUTES))
    }

    #[cold]
    fn corrupt(&self, fault: impl Display) -> Error {
        let last = self.last_offset();
        let message = match self.base_offset() {
            Some(first) => format!("the batch of offsets {first} to {last} {fault}"),
            None => format!("the batch that ends at offset {last} {fault}"),
        };
        Error::new(ErrorKind::CorruptData, message).at_offset(self.stated_offset())
    }
}

//! Batches as a fetch returns them: framed, but neither checked nor expanded.

use std::fmt::Display;

use bytes::Bytes;

use super::codec::{self, Failure};
use super::layout::{self, BATCH_OVERHEAD, attribute, get};
use super::view::Origin;
use super::{Decompressor, Records, TimestampType};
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
    fn take_batch(&mut self) -> Result<Option<RawBatch>> {
        let Some(&magic) = self.rest.get(layout::MAGIC) else { return Ok(None) };
        let base_offset = i64::from_be_bytes(get(&self.rest, layout::BASE_OFFSET));
        let corrupt = |message| Error::new(ErrorKind::CorruptData, message).at_offset(base_offset);
        match magic {
            layout::CURRENT_MAGIC => {}
            0 | 1 => return Err(old_format(magic).at_offset(base_offset)),
            _ => return Err(corrupt(format!("a batch has the unknown format version {magic}"))),
        }

        let length = i32::from_be_bytes(get(&self.rest, layout::LENGTH));
        let size = usize::try_from(length).unwrap_or(0) + layout::LEADER_EPOCH;
        if size < BATCH_OVERHEAD {
            return Err(corrupt(format!("a batch states the impossible length {length}")));
        }
        if size > self.rest.len() {
            return Ok(None);
        }

        let delta = i32::from_be_bytes(get(&self.rest, layout::LAST_OFFSET_DELTA));
        match base_offset.checked_add(i64::from(delta) + 1) {
            Some(next_offset) if base_offset >= 0 && delta >= 0 => {
                Ok(Some(RawBatch { bytes: self.rest.split_to(size), base_offset, next_offset }))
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

fn old_format(magic: u8) -> Error {
    let message = format!("the records are in message format {magic}, from before Kafka 0.11");
    Error::new(ErrorKind::Unsupported, message)
        .advise("milena reads only format 2: copy them with another client, or seek past them")
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marker {
    Abort,
    Commit,
}

/// One whole batch, whose offsets are neither negative nor at risk of overflow.
#[derive(Debug, Clone)]
pub(crate) struct RawBatch {
    bytes: Bytes,
    base_offset: i64,
    next_offset: i64,
}

impl RawBatch {
    pub(crate) fn base_offset(&self) -> i64 {
        self.base_offset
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
        Some(i32::from_be_bytes(get(&self.bytes, layout::LEADER_EPOCH))).filter(|&epoch| epoch >= 0)
    }

    pub(crate) fn producer_id(&self) -> i64 {
        i64::from_be_bytes(get(&self.bytes, layout::PRODUCER_ID))
    }

    pub(crate) fn is_control(&self) -> bool {
        self.attributes() & attribute::CONTROL != 0
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.attributes() & attribute::TRANSACTIONAL != 0
    }

    /// Whether opening it fills a new buffer, rather than borrowing from the fetched one.
    pub(crate) fn is_compressed(&self) -> bool {
        self.attributes() & attribute::CODEC != 0
    }

    /// The size as fetched.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// For a batch that is passed over unopened, since that decision rests on its header.
    pub(crate) fn check_crc(&self) -> Result<()> {
        let stated = u32::from_be_bytes(get(&self.bytes, layout::CRC));
        match layout::checksum(&self.bytes) {
            actual if actual == stated => Ok(()),
            actual => Err(self.corrupt(format_args!(
                "fails its checksum (stated {stated:08x}, computed {actual:08x})"
            ))),
        }
    }

    /// Checks the records, after expanding them to at most `max_size` bytes if they are compressed.
    pub(crate) fn open(
        &self,
        decompressor: &mut Decompressor,
        check_crc: bool,
        max_size: usize,
    ) -> Result<Records> {
        if check_crc {
            self.check_crc()?;
        }
        let stated = i32::from_be_bytes(get(&self.bytes, layout::COUNT));
        let count = usize::try_from(stated)
            .map_err(|_| self.corrupt(format_args!("states {stated} records")))?;
        let encoded = self.expand(decompressor, max_size)?;
        Records::check(encoded, self.origin(), count, self.last_offset())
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

    fn expand(&self, decompressor: &mut Decompressor, max_size: usize) -> Result<Bytes> {
        let payload = self.bytes.slice(BATCH_OVERHEAD..);
        if payload.is_empty() {
            // Compaction can leave the codec's bits on a batch that it has emptied.
            return Ok(payload);
        }
        let id = self.attributes() & attribute::CODEC;
        let compression = codec::from_id(id).ok_or_else(|| {
            self.corrupt(format_args!("uses the unknown compression codec {id}"))
                .of_kind(ErrorKind::Unsupported)
        })?;
        decompressor.expand(compression, payload, max_size).map_err(|failure| match failure {
            Failure::TooLarge => {
                self.corrupt(format_args!("expands past the limit of {max_size} bytes"))
            }
            Failure::Malformed(cause) => {
                self.corrupt(format_args!("is not valid {} ({cause})", codec::name(compression)))
            }
        })
    }

    fn origin(&self) -> Origin {
        let (timestamp_type, field) = match self.attributes() & attribute::LOG_APPEND_TIME {
            0 => (TimestampType::CreateTime, layout::BASE_TIMESTAMP),
            _ => (TimestampType::LogAppendTime, layout::MAX_TIMESTAMP),
        };
        let timestamp = i64::from_be_bytes(get(&self.bytes, field));
        Origin { offset: self.base_offset, timestamp, timestamp_type }
    }

    fn attributes(&self) -> u16 {
        u16::from_be_bytes(get(&self.bytes, layout::ATTRIBUTES))
    }

    #[cold]
    fn corrupt(&self, fault: impl Display) -> Error {
        let (first, last) = (self.base_offset, self.last_offset());
        let message = format!("the batch of offsets {first} to {last} {fault}");
        Error::new(ErrorKind::CorruptData, message).at_offset(first)
    }
}

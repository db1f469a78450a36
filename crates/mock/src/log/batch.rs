//! Record batches: reading their headers, checking them as a broker does, and building them.

use std::io;

use bytes::{BufMut, Bytes};

use super::compression::{self, ZSTD};
use super::record::{RawRecord, Record};
use crate::Code;
use crate::layout::TopicConfig;

// Where the header's fields start.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;
const RECORDS: usize = 61;

// Bits of the attributes' low byte.
const CODEC: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;

/// A small compressed batch can hold millions of bad records.
const MAX_BLAMED_RECORDS: usize = 100_000;

/// A batch as a partition stores it.
///
/// Raw bytes without a current header have no producer, no flags and a record count of zero.
#[derive(Clone)]
pub struct Batch {
    pub(super) base_offset: i64,
    pub(super) next_offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) bytes: Bytes,
}

/// Why a produced batch was refused.
pub(crate) struct Rejection {
    pub(crate) code: Code,
    /// The indexes of the records to blame, with the reason.
    pub(crate) records: Vec<(i32, &'static str)>,
}

impl From<Code> for Rejection {
    fn from(code: Code) -> Self {
        Self { code, records: Vec::new() }
    }
}

impl Batch {
    /// The first offset that it covers.
    pub fn base_offset(&self) -> i64 {
        self.base_offset
    }

    /// The offset after the last that it covers.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The leader epoch in which it was appended.
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    /// Its producer's id, or -1.
    pub fn producer_id(&self) -> i64 {
        self.field(PRODUCER_ID).map_or(-1, i64::from_be_bytes)
    }

    /// Its producer's epoch, or -1.
    pub fn producer_epoch(&self) -> i16 {
        self.field(PRODUCER_EPOCH).map_or(-1, i16::from_be_bytes)
    }

    /// Its first record's sequence number, or -1.
    pub fn base_sequence(&self) -> i32 {
        self.field(BASE_SEQUENCE).map_or(-1, i32::from_be_bytes)
    }

    /// The number of records that its header states.
    pub fn record_count(&self) -> i32 {
        self.field(COUNT).map_or(0, i32::from_be_bytes)
    }

    /// Its compression: 0 for none, then 1 to 4 for gzip, snappy, lz4 and zstd.
    pub fn codec(&self) -> u8 {
        self.flags() & CODEC
    }

    /// Whether it belongs to a transaction.
    pub fn is_transactional(&self) -> bool {
        self.flags() & TRANSACTIONAL != 0
    }

    /// Whether it is a marker that ends a transaction.
    pub fn is_control(&self) -> bool {
        self.flags() & CONTROL != 0
    }

    /// The bytes that a fetch returns for it.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Its records. This fails only for raw bytes that are malformed or of an old format.
    pub fn records(&self) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        // Until compaction removes some, each record takes the next offset, whatever it states.
        let is_whole = i64::from(self.record_count()) == self.last_offset_delta() + 1;
        let walked = self.walk(|raw, payload| {
            let delta = if is_whole { records.len() as i64 } else { raw.offset_delta };
            let offset = self.base_offset.wrapping_add(delta);
            records.push(raw.to_record(payload, offset, self.timestamp_of(raw)));
        });
        walked.map(|()| records).map_err(|_| {
            let message = format!("the batch at offset {} cannot be read", self.base_offset);
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }

    /// Checks the batch of a Produce request.
    pub(crate) fn produced(
        bytes: Bytes,
        version: i16,
        config: TopicConfig,
    ) -> Result<Self, Rejection> {
        let mut batch = Self::unplaced(bytes, 0);
        let length = batch.field(LENGTH).map(i32::from_be_bytes).ok_or(Code::InvalidRecord)?;
        // A request carries exactly one batch for a partition.
        if i64::from(length) != (batch.bytes.len() - LEADER_EPOCH) as i64 {
            return Err(Code::InvalidRecord.into());
        }
        if batch.codec() == ZSTD && version < 7 {
            return Err(Code::UnsupportedCompressionType.into());
        }
        if batch.bytes.len() > config.max_message_bytes {
            return Err(Code::MessageTooLarge.into());
        }
        if batch.field(CRC) != Some(checksum(&batch.bytes)) {
            return Err(Code::CorruptMessage.into());
        }
        batch.next_offset = batch.last_offset_delta() + 1;
        if batch.field(0) != Some([0; 8])
            || batch.record_count() < 1
            || batch.next_offset != i64::from(batch.record_count())
            || batch.is_control()
            || (batch.producer_id() >= 0 && batch.base_sequence() < 0)
        {
            return Err(Code::InvalidRecord.into());
        }
        let (mut index, mut records, mut is_in_order) = (0, Vec::new(), true);
        batch.walk(|raw, _| {
            if records.len() == MAX_BLAMED_RECORDS {
                return;
            }
            is_in_order &= raw.offset_delta == i64::from(index);
            if config.compacted && raw.key.is_none() {
                records.push((index, "Compacted topic cannot accept message without key"));
            }
            index += 1;
        })?;
        if !records.is_empty() {
            return Err(Rejection { code: Code::InvalidRecord, records });
        }
        // Kafka mends the offsets in a compressed batch, and stores an uncompressed one as it came.
        if !is_in_order && batch.codec() != 0 {
            batch = batch.with_records(&batch.records().map_err(|_| Code::InvalidRecord)?);
        }
        Ok(batch)
    }

    pub(crate) fn unplaced(bytes: Bytes, offsets: i64) -> Self {
        Self { base_offset: 0, next_offset: offsets, leader_epoch: -1, bytes }
    }

    /// An uncompressed batch, which is transactional if it has a producer id, epoch and sequence.
    pub(crate) fn build(
        mut records: Vec<Record>,
        now: i64,
        producer: Option<(i64, i16, i32)>,
    ) -> Self {
        for (offset, record) in (0..).zip(&mut records) {
            record.offset = offset;
            record.timestamp.get_or_insert(now);
        }
        let (id, epoch, sequence) = producer.unwrap_or((-1, -1, -1));
        let mut header = vec![0; LAST_OFFSET_DELTA];
        header[MAGIC] = 2;
        header[ATTRIBUTES + 1] = if producer.is_some() { TRANSACTIONAL } else { 0 };
        header.put_i32(records.len() as i32 - 1);
        header.put_i64(records.first().map_or(now, Record::timestamp));
        header.put_i64(records.iter().map(Record::timestamp).max().unwrap_or(now));
        header.put_i64(id);
        header.put_i16(epoch);
        header.put_i32(sequence);
        header.put_i32(0);
        Self::unplaced(header.into(), records.len() as i64).with_records(&records)
    }

    pub(crate) fn marker(producer_id: i64, epoch: i16, commit: bool, now: i64) -> Self {
        // The key is a version and a type, the value a version and the coordinator's epoch.
        let record = Record::new([0; 6]).with_key([0, 0, 0, u8::from(commit)]);
        let batch = Self::build(vec![record], now, Some((producer_id, epoch, -1)));
        batch.rewritten(|bytes| bytes[ATTRIBUTES + 1] |= CONTROL)
    }

    pub(crate) fn with_log_append_time(&self, now: i64) -> Self {
        self.rewritten(|bytes| {
            bytes[ATTRIBUTES + 1] |= LOG_APPEND_TIME;
            bytes[MAX_TIMESTAMP..PRODUCER_ID].copy_from_slice(&now.to_be_bytes());
        })
    }

    /// The same header over other records, uncompressed.
    pub(super) fn with_records(&self, records: &[Record]) -> Self {
        self.rewritten(|bytes| {
            bytes.truncate(COUNT);
            bytes[ATTRIBUTES + 1] &= !CODEC;
            bytes.put_i32(records.len() as i32);
            for record in records {
                record.encode(bytes, self.base_offset, self.base_timestamp());
            }
        })
    }

    /// Writes the offset and the epoch into the header. The checksum covers neither.
    pub(super) fn stamp(&mut self) {
        let mut bytes = self.bytes.to_vec();
        bytes[..LENGTH].copy_from_slice(&self.base_offset.to_be_bytes());
        bytes[LEADER_EPOCH..MAGIC].copy_from_slice(&self.leader_epoch.to_be_bytes());
        self.bytes = bytes.into();
    }

    pub(super) fn last_sequence(&self) -> i32 {
        (i64::from(self.base_sequence()) + self.last_offset_delta()) as i32 & i32::MAX
    }

    pub(super) fn max_timestamp(&self) -> i64 {
        self.field(MAX_TIMESTAMP).map_or(-1, i64::from_be_bytes)
    }

    pub(super) fn is_abort_marker(&self) -> bool {
        let aborts = |record: &Record| record.key() == Some(&[0; 4]);
        self.is_control() && self.records().is_ok_and(|records| records.iter().any(aborts))
    }

    fn rewritten(&self, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = self.bytes.to_vec();
        edit(&mut bytes);
        let length = (bytes.len() - LEADER_EPOCH) as i32;
        bytes[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
        let crc = checksum(&bytes);
        bytes[CRC..ATTRIBUTES].copy_from_slice(&crc);
        Self { bytes: bytes.into(), ..*self }
    }

    fn walk(&self, mut visit: impl FnMut(&RawRecord<'_>, &Bytes)) -> Result<(), Code> {
        let count = self.field(COUNT).map(i32::from_be_bytes).ok_or(Code::InvalidRecord)?;
        let payload = compression::expand(self.codec(), self.bytes.slice(RECORDS..))
            .ok_or(Code::CorruptMessage)?;
        let mut rest = &payload[..];
        for _ in 0..count {
            visit(&RawRecord::take(&mut rest).ok_or(Code::InvalidRecord)?, &payload);
        }
        rest.is_empty().then_some(()).ok_or(Code::InvalidRecord)
    }

    fn timestamp_of(&self, record: &RawRecord<'_>) -> i64 {
        if self.flags() & LOG_APPEND_TIME != 0 {
            return self.max_timestamp();
        }
        self.base_timestamp().wrapping_add(record.timestamp_delta)
    }

    fn base_timestamp(&self) -> i64 {
        self.field(BASE_TIMESTAMP).map_or(-1, i64::from_be_bytes)
    }

    fn last_offset_delta(&self) -> i64 {
        self.field(LAST_OFFSET_DELTA).map_or(0, i32::from_be_bytes).into()
    }

    fn flags(&self) -> u8 {
        self.field(ATTRIBUTES).map_or(0, |[_, low]| low)
    }

    /// `None` unless the bytes start with a whole header of the current format.
    fn field<const N: usize>(&self, start: usize) -> Option<[u8; N]> {
        let header = self.bytes.get(..RECORDS).filter(|header| header[MAGIC] == 2)?;
        header[start..].first_chunk().copied()
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batch")
            .field("offsets", &(self.base_offset..self.next_offset))
            .field("producer", &(self.producer_id(), self.producer_epoch()))
            .field("base_sequence", &self.base_sequence())
            .field("control", &self.is_control())
            .field("bytes", &self.bytes.len())
            .finish()
    }
}

fn checksum(batch: &[u8]) -> [u8; 4] {
    crc32c::crc32c(&batch[ATTRIBUTES..]).to_be_bytes()
}

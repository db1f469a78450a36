//! One record: borrowed from its batch, or sharing the batch's buffer.

use bytes::Bytes;

use super::{Headers, varint};

/// Who set a record's timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum TimestampType {
    /// The producer.
    #[default]
    CreateTime,
    /// The broker, when it wrote the record to the log.
    LogAppendTime,
}

/// What the records of one batch state their offsets and timestamps relative to.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BatchBase {
    pub(super) offset: i64,
    /// Under [`TimestampType::LogAppendTime`], the timestamp of every record.
    pub(super) timestamp: i64,
    pub(super) timestamp_type: TimestampType,
}

/// A record that borrows from its batch.
#[derive(Debug, Clone)]
pub(crate) struct RecordView<'a> {
    pub(crate) offset: i64,
    /// Milliseconds since the Unix epoch, or -1 for none.
    pub(crate) timestamp: i64,
    pub(crate) timestamp_type: TimestampType,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Headers<'a>,
}

impl<'a> RecordView<'a> {
    /// Reads the record at the front of `input`, all but its headers, and returns what follows.
    #[inline(always)]
    pub(super) fn parse(input: &'a [u8], base: &BatchBase) -> Option<(Self, &'a [u8])> {
        let (body, following) = varint::read_bytes(input)?;
        let (_attributes, rest) = body.split_first()?;
        let (timestamp_delta, rest) = varint::read(rest)?;
        let (offset_delta, rest) = varint::read(rest)?;
        let (key, rest) = varint::read_nullable(rest)?;
        let (value, rest) = varint::read_nullable(rest)?;
        let record = Self {
            offset: base.offset.wrapping_add(offset_delta),
            timestamp: match base.timestamp_type {
                TimestampType::CreateTime => base.timestamp.wrapping_add(timestamp_delta),
                TimestampType::LogAppendTime => base.timestamp,
            },
            timestamp_type: base.timestamp_type,
            key,
            value,
            headers: Headers::parse(rest)?,
        };
        Some((record, following))
    }
}

/// A record's key and value, which keep their batch's buffer alive.
#[derive(Debug)]
pub(crate) struct SharedRecord {
    pub(super) key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
}

impl SharedRecord {
    #[inline]
    pub(crate) fn key_bytes(self) -> Option<Bytes> {
        self.key
    }

    #[inline]
    pub(crate) fn value_bytes(self) -> Option<Bytes> {
        self.value
    }
}

//! What a dead letter's headers say. `docs/handlers.md` lists them.

use milena::TopicPartition;
use milena::consumer::RecordRef;
use milena::producer::Record;

use crate::header::{
    ATTEMPTS, ERROR, NOT_BEFORE, OMITTED, ORIGIN_OFFSET, ORIGIN_PARTITION, ORIGIN_TIMESTAMP,
    ORIGIN_TOPIC,
};

const ADDED_HEADERS: [&str; 6] =
    [ORIGIN_TOPIC, ORIGIN_PARTITION, ORIGIN_OFFSET, ORIGIN_TIMESTAMP, ERROR, ATTEMPTS];

/// Kafka's limit on a topic's name.
const MAX_TOPIC_LENGTH: usize = 249;

/// A record that can be returned to its origin.
pub(super) struct Letter<'a> {
    pub(super) record: RecordRef<'a>,
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
}

/// Why a record of the dead-letter topic is not sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Problem {
    NoOrigin,
    Omitted,
    AwaitsRetry,
    OriginIsGone,
    Refused,
}

impl Problem {
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::NoOrigin => "no valid milena-origin headers say where it came from",
            Self::Omitted => {
                "it was too large to be kept whole, and would arrive as a tombstone; copy the \
                 record from the offset in its milena-origin headers"
            }
            Self::AwaitsRetry => "it is a retry topic's record, which its consumer handles itself",
            Self::OriginIsGone => "the topic or partition that it came from does not exist",
            Self::Refused => "the topic that it came from refused it",
        }
    }
}

pub(super) fn origin_topic<'a>(record: &RecordRef<'a>) -> Option<&'a str> {
    record.header_text(ORIGIN_TOPIC)
}

pub(super) fn error<'a>(record: &RecordRef<'a>) -> Option<&'a str> {
    record.header_text(ERROR)
}

impl<'a> Letter<'a> {
    pub(super) fn of(record: RecordRef<'a>) -> Result<Self, Problem> {
        if record.headers().get(OMITTED).is_some() {
            return Err(Problem::Omitted);
        }
        if record.headers().get(NOT_BEFORE).is_some() {
            return Err(Problem::AwaitsRetry);
        }
        Self::with_origin(record).ok_or(Problem::NoOrigin)
    }

    fn with_origin(record: RecordRef<'a>) -> Option<Self> {
        Some(Self {
            topic: origin_topic(&record).filter(|name| name.len() <= MAX_TOPIC_LENGTH)?,
            partition: record.header_text(ORIGIN_PARTITION)?.parse().ok()?,
            offset: record.header_text(ORIGIN_OFFSET)?.parse().ok()?,
            timestamp: record.header_text(ORIGIN_TIMESTAMP)?.parse().ok()?,
            record,
        })
    }

    pub(super) fn origin(&self) -> TopicPartition {
        TopicPartition::new(self.topic, self.partition)
    }

    /// Names the record that failed, and not the letter's own offset: a consumer that crashes can
    /// write two letters for one record, and a dead-letter topic can be copied or made again. The
    /// checksums tell apart a letter that someone has corrected.
    ///
    /// This is the key of a receipt, so it is stored data and never changes.
    pub(super) fn id(&self) -> String {
        let Self { topic, partition, offset, timestamp, record } = self;
        let checksum = |bytes: Option<&[u8]>| match bytes {
            Some(bytes) => format!("{:08x}", crc32c::crc32c(bytes)),
            None => "null".to_owned(),
        };
        let (key, value) = (checksum(record.key()), checksum(record.value()));
        format!("{topic}/{partition}/{offset}/{timestamp}/{key}/{value}")
    }

    /// The record as it first was, but with a new timestamp: retention could delete an old one as
    /// it arrives.
    pub(super) fn restored(&self) -> Record<'a> {
        let record = (Record::to(self.topic).partition(self.partition))
            .maybe_key(self.record.key())
            .maybe_value(self.record.value());
        (self.record.headers())
            .filter(|header| {
                !ADDED_HEADERS.iter().any(|name| name.as_bytes() == header.key_bytes())
            })
            .fold(record, |record, header| {
                record.nullable_header(header.key_bytes(), header.value())
            })
    }

    /// About the bytes that it takes without compression.
    pub(super) fn size(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = self.record.headers().map(|it| it.key_bytes().len() + length(it.value()) + 8);
        length(self.record.key()) + length(self.record.value()) + headers.sum::<usize>()
    }
}

//! The copy of a failed record that goes to a retry or dead-letter topic, and its headers.
//!
//! The headers are stored data: their names and their text form never change.

use std::str::FromStr;

use super::Failure;
use crate::consumer::RecordRef;
use crate::producer::Record;

const ATTEMPTS: &str = "milena-attempts";
const NOT_BEFORE: &str = "milena-not-before";
const ERROR: &str = "milena-error";
const OMITTED: &str = "milena-omitted";
const ORIGIN_TOPIC: &str = "milena-origin-topic";
const ORIGIN_PARTITION: &str = "milena-origin-partition";
const ORIGIN_OFFSET: &str = "milena-origin-offset";
const ORIGIN_TIMESTAMP: &str = "milena-origin-timestamp";

const LATEST_FAILURE: [&str; 4] = [ATTEMPTS, NOT_BEFORE, ERROR, OMITTED];
const ORIGIN: [&str; 4] = [ORIGIN_TOPIC, ORIGIN_PARTITION, ORIGIN_OFFSET, ORIGIN_TIMESTAMP];

/// A long error must not push a record over the size limit.
const MAX_ERROR_CHARS: usize = 1000;

/// How often the record failed before it was written to the retry topic. The header is ignored in
/// other topics, so a record replayed from a dead-letter topic starts again from 0.
pub(super) fn earlier_attempts(record: &RecordRef<'_>, retry_topic: Option<&str>) -> u32 {
    (Some(record.topic()) == retry_topic).then(|| number(record, ATTEMPTS)).flatten().unwrap_or(0)
}

/// When a record of the retry topic is due, in milliseconds since 1970.
pub(super) fn not_before(record: &RecordRef<'_>) -> u64 {
    number(record, NOT_BEFORE).unwrap_or(0)
}

fn number<N: FromStr>(record: &RecordRef<'_>, name: &str) -> Option<N> {
    record.header_text(name)?.parse().ok()
}

/// What a dead letter leaves out, because its topic has refused it as too large.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Omitted {
    Value,
    /// Only our own headers are left, which tell where the record is.
    Everything,
}

impl Omitted {
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Everything => "key,value,headers",
        }
    }
}

pub(super) struct Letter<'a> {
    pub(super) record: RecordRef<'a>,
    pub(super) is_from_retry_topic: bool,
    pub(super) attempts: u32,
    pub(super) failure: &'a Failure,
}

impl<'a> Letter<'a> {
    /// `due` is in milliseconds since 1970.
    pub(super) fn for_retry(&self, topic: &'a str, due: u64) -> Record<'a> {
        let letter = self.for_topic(topic, None).partition(self.record.partition());
        letter.header(NOT_BEFORE, due.to_string())
    }

    /// The copy gets a new timestamp, or retention could delete an old record as it arrives.
    pub(super) fn for_topic(&self, topic: &'a str, omitted: Option<Omitted>) -> Record<'a> {
        let record = &self.record;
        let is_among = |names: &[&str], key: &[u8]| names.iter().any(|name| name.as_bytes() == key);
        let has_origin = self.is_from_retry_topic && record.headers().get(ORIGIN_TOPIC).is_some();
        let keeps_rest = omitted != Some(Omitted::Everything);

        let mut copy = (Record::to(topic).forwarded())
            .maybe_key(record.key().filter(|_| keeps_rest))
            .maybe_value(record.value().filter(|_| omitted.is_none()));
        for header in record.headers() {
            let key = header.key_bytes();
            let is_kept = if is_among(&ORIGIN, key) { has_origin } else { keeps_rest };
            if is_kept && !is_among(&LATEST_FAILURE, key) {
                copy = copy.nullable_header(key, header.value());
            }
        }
        if !has_origin {
            copy = (copy.header(ORIGIN_TOPIC, record.topic()))
                .header(ORIGIN_PARTITION, record.partition().to_string())
                .header(ORIGIN_OFFSET, record.offset().to_string())
                .header(ORIGIN_TIMESTAMP, record.timestamp().unwrap_or(-1).to_string());
        }
        let error: String = self.failure.to_string().chars().take(MAX_ERROR_CHARS).collect();
        copy = copy.header(ERROR, error).header(ATTEMPTS, self.attempts.to_string());
        omitted.into_iter().fold(copy, |copy, omitted| copy.header(OMITTED, omitted.text()))
    }
}

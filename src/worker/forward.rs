//! Failed records that are not retried in place, and the headers that they carry onward.
//!
//! The headers are stored data: their names and their text form never change.

use std::str::FromStr;

use super::assignment::{Phase, RecordSlice};
use super::engine::Engine;
use super::policy::FinalAction;
use super::{Failure, Summary};
use crate::consumer::RecordRef;
use crate::error::{Error, ErrorKind, Result};
use crate::producer::Record;
use crate::sync::lock;

const ATTEMPTS: &str = "milena-attempts";
const NOT_BEFORE: &str = "milena-not-before";
const ERROR: &str = "milena-error";
const ORIGIN_TOPIC: &str = "milena-origin-topic";
const ORIGIN_PARTITION: &str = "milena-origin-partition";
const ORIGIN_OFFSET: &str = "milena-origin-offset";
const ORIGIN_TIMESTAMP: &str = "milena-origin-timestamp";

const LATEST_FAILURE: [&str; 3] = [ATTEMPTS, NOT_BEFORE, ERROR];
const ORIGIN: [&str; 4] = [ORIGIN_TOPIC, ORIGIN_PARTITION, ORIGIN_OFFSET, ORIGIN_TIMESTAMP];

/// A long error must not push a record over the size limit.
const MAX_ERROR_CHARS: usize = 1000;

/// How often the record failed before it was written to the retry topic. The header is ignored in
/// other topics, so a record replayed from a dead-letter topic starts again from 0.
pub(super) fn earlier_attempts(record: &RecordRef<'_>, retry_topic: Option<&str>) -> u32 {
    number(record, ATTEMPTS).filter(|_| Some(record.topic()) == retry_topic).unwrap_or(0)
}

/// When a record of the retry topic is due, in milliseconds since 1970.
pub(super) fn not_before(record: &RecordRef<'_>) -> u64 {
    number(record, NOT_BEFORE).unwrap_or(0)
}

fn number<N: FromStr>(record: &RecordRef<'_>, name: &str) -> Option<N> {
    let header = record.headers().filter(|header| header.key_bytes() == name.as_bytes()).last()?;
    str::from_utf8(header.value()?).ok()?.parse().ok()
}

impl Engine {
    /// Skips or forwards each record, and succeeds once every write is acknowledged. It fails if
    /// the policy is to stop. `failures` counts the tries since the records were fetched.
    pub(super) async fn apply_failure_policy(
        &self,
        failed: &[(RecordSlice, Failure)],
        failures: u32,
    ) -> Result<Summary> {
        let policy = &self.options.on_failure;
        let mut deliveries = Vec::new();
        let (mut retried, mut skipped, mut dead) = (0, 0, 0);
        for (slice, failure) in failed.iter().filter(|(slice, _)| slice.phase() != Phase::Ended) {
            for record in &slice.records {
                let earlier = earlier_attempts(&record, policy.retry_topic.as_deref());
                let attempts = earlier.saturating_add(failures);
                let may_retry = attempts <= policy.retries && !failure.is_permanent;
                let retry_topic = policy.retry_topic.as_ref().filter(|_| may_retry);
                let copy = match (retry_topic, &policy.final_action) {
                    (Some(topic), _) => {
                        retried += 1;
                        let due =
                            self.now_millis() + policy.delay_after(attempts).as_millis() as u64;
                        (self.copy(&record, topic, attempts, failure).partition(record.partition()))
                            .header(NOT_BEFORE, due.to_string())
                    }
                    (_, FinalAction::DeadLetter(topic)) => {
                        dead += 1;
                        self.copy(&record, topic, attempts, failure)
                    }
                    (_, FinalAction::Skip) => {
                        skipped += 1;
                        continue;
                    }
                    (_, FinalAction::Stop) => return Err(handler_error(&record, failure)),
                };
                let producer =
                    self.producer.as_ref().expect("a policy with a topic has a producer");
                let delivery = producer.enqueue(copy).await.map_err(cannot_forward)?;
                deliveries.push((delivery, retry_topic.map(|_| record.partition())));
            }
        }
        for (delivery, retry_partition) in deliveries {
            let receipt = delivery.await.map_err(cannot_forward)?;
            if let Some((partition, offset)) = retry_partition.zip(receipt.offset()) {
                let mut last_retries = lock(&self.last_retries);
                let last = last_retries.entry(partition).or_insert(offset);
                *last = offset.max(*last);
            }
        }

        if let Some((slice, failure)) = failed.first() {
            let error = slice.records.first().map(|record| handler_error(&record, failure));
            let error = error.as_ref().map(tracing::field::display);
            tracing::warn!(error, retried, skipped, dead_lettered = dead, "records failed");
        }
        Ok(Summary { retried, skipped, dead_lettered: dead, ..Summary::default() })
    }

    /// The copy gets a new timestamp, or retention could delete an old record as it arrives.
    fn copy<'a>(
        &self,
        record: &RecordRef<'a>,
        topic: &'a str,
        attempts: u32,
        failure: &Failure,
    ) -> Record<'a> {
        let is_among = |names: &[&str], key: &[u8]| names.iter().any(|name| name.as_bytes() == key);
        let has_origin = Some(record.topic()) == self.options.on_failure.retry_topic.as_deref()
            && record.headers().any(|header| header.key_bytes() == ORIGIN_TOPIC.as_bytes());

        let mut copy = Record::to(topic).maybe_key(record.key()).maybe_value(record.value());
        for header in record.headers() {
            let key = header.key_bytes();
            if !is_among(&LATEST_FAILURE, key) && (has_origin || !is_among(&ORIGIN, key)) {
                copy = copy.nullable_header(key, header.value());
            }
        }
        if !has_origin {
            copy = (copy.header(ORIGIN_TOPIC, record.topic()))
                .header(ORIGIN_PARTITION, record.partition().to_string())
                .header(ORIGIN_OFFSET, record.offset().to_string())
                .header(ORIGIN_TIMESTAMP, record.timestamp().unwrap_or(-1).to_string());
        }
        let error: String = failure.to_string().chars().take(MAX_ERROR_CHARS).collect();
        copy.header(ERROR, error).header(ATTEMPTS, attempts.to_string())
    }
}

fn handler_error(record: &RecordRef<'_>, failure: &Failure) -> Error {
    Error::new(ErrorKind::Handler, "the handler failed")
        .in_partition(record.topic_partition())
        .at_offset(record.offset())
        .caused_by_shared(failure.clone().into_source())
}

fn cannot_forward(error: Error) -> Error {
    error.context("cannot pass on a failed record, which stays uncommitted")
}

//! Failed records that are not retried in place: skipping them, or writing them to another topic.

use std::collections::{BTreeMap, BTreeSet};

use super::assignment::{Phase, RecordSlice};
use super::engine::Engine;
use super::letter::{Letter, Omitted, earlier_attempts};
use super::policy::FinalAction;
use super::{Failure, Summary};
use crate::consumer::RecordRef;
use crate::error::{Error, ErrorKind, Result};
use crate::producer::{Delivery, Receipt};
use crate::sync::lock;
use crate::topic::TopicPartition;

/// What the failure policy has done with some records.
#[derive(Default)]
pub(super) struct Applied {
    pub(super) summary: Summary,
    pub(super) finished: Vec<RecordSlice>,
    /// Those that the retry topic cannot take.
    pub(super) to_retry_in_place: Vec<(RecordSlice, Failure)>,
}

/// The records whose copy a topic has refused, so that the next try goes another way. In a
/// transaction, that comes only after an abort.
#[derive(Default)]
pub(super) struct Refusals {
    by_retry_topic: BTreeSet<(TopicPartition, i64)>,
    by_dead_letter_topic: BTreeMap<(TopicPartition, i64), Omitted>,
    count: usize,
}

impl Refusals {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Returns whether there is another way for the record.
    fn note(&mut self, failed: &FailedRecord<'_>, error: &Error) -> bool {
        let (place, offset) = (failed.place(), failed.record().offset());
        let partition = failed.slice.records.topic_partition();
        match (failed.target, error.kind()) {
            // The partition is missing if the source topic has been grown first.
            (Target::Retry(_), ErrorKind::RecordTooLarge | ErrorKind::UnknownPartition) => {
                tracing::warn!(%partition, offset, %error, "retrying a record in place instead");
                self.by_retry_topic.insert(place);
            }
            (Target::DeadLetter(_), ErrorKind::RecordTooLarge) => {
                let next = match self.by_dead_letter_topic.get(&place) {
                    None => Omitted::Value,
                    Some(Omitted::Value) => Omitted::Everything,
                    Some(Omitted::Everything) => return false,
                };
                let omitted = next.text();
                tracing::warn!(%partition, offset, %error, omitted, "writing a smaller dead letter");
                self.by_dead_letter_topic.insert(place, next);
            }
            _ => return false,
        }
        self.count += 1;
        true
    }
}

#[derive(Clone, Copy)]
enum Target<'a> {
    Retry(&'a str),
    DeadLetter(&'a str),
}

/// One record on its way to another topic.
struct FailedRecord<'a> {
    slice: RecordSlice,
    failure: Failure,
    attempts: u32,
    target: Target<'a>,
}

impl FailedRecord<'_> {
    fn record(&self) -> RecordRef<'_> {
        self.slice.records.first().expect("the slice has one record")
    }

    fn place(&self) -> (TopicPartition, i64) {
        (self.slice.records.topic_partition().clone(), self.record().offset())
    }
}

impl Engine {
    /// Skips or forwards each record, and succeeds once every write is acknowledged. It fails if
    /// the policy is to stop.
    pub(super) async fn apply_failure_policy(
        &self,
        mut failed: Vec<(RecordSlice, Failure)>,
        refusals: &mut Refusals,
    ) -> Result<Applied> {
        let policy = &self.options.on_failure;
        failed.retain(|(slice, _)| slice.phase() != Phase::Ended);
        let first = failed.first().cloned();
        let (mut applied, mut to_forward) = (Applied::default(), Vec::new());
        for (mut rest, failure) in failed {
            while let Some(record) = rest.records.first() {
                let earlier = earlier_attempts(&record, policy.retry_topic.as_deref());
                let attempts = earlier.saturating_add(rest.failures);
                let may_retry = attempts <= policy.retries && !failure.is_permanent();
                let retry_topic = policy.retry_topic.as_ref().filter(|_| may_retry);
                let target = match (retry_topic, &policy.final_action) {
                    (Some(topic), _) => Target::Retry(topic),
                    (_, FinalAction::DeadLetter(topic)) => Target::DeadLetter(topic),
                    (_, FinalAction::Skip) => {
                        applied.summary.skipped += 1;
                        applied.finished.push(rest.take_front(1));
                        continue;
                    }
                    (_, FinalAction::Stop) => return Err(handler_error(&record, &failure)),
                };
                let (slice, failure) = (rest.take_front(1), failure.clone());
                to_forward.push(FailedRecord { slice, failure, attempts, target });
            }
        }
        while !to_forward.is_empty() {
            to_forward = self.forward(to_forward, refusals, &mut applied).await?;
        }

        if let Some((slice, error)) = first.filter(|_| !applied.finished.is_empty()) {
            let Summary { retried, skipped, dead_lettered, .. } = applied.summary;
            let (partition, offset) = (slice.records.topic_partition(), slice.first_offset());
            tracing::warn!(%error, %partition, offset, retried, skipped, dead_lettered, "records failed");
        }
        Ok(applied)
    }

    /// Makes one try for each record, and returns those that must go another way.
    async fn forward<'a>(
        &self,
        records: Vec<FailedRecord<'a>>,
        refusals: &mut Refusals,
        applied: &mut Applied,
    ) -> Result<Vec<FailedRecord<'a>>> {
        let (mut sent, mut refused, mut first_error) = (Vec::new(), Vec::new(), None);
        for failed in records {
            if matches!(failed.target, Target::Retry(_))
                && refusals.by_retry_topic.contains(&failed.place())
            {
                applied.to_retry_in_place.push((failed.slice, failed.failure));
                continue;
            }
            match self.enqueue(&failed, refusals).await {
                Ok(delivery) => sent.push((failed, delivery)),
                Err(error) if !error.must_abort() && refusals.note(&failed, &error) => {
                    refused.push(failed);
                }
                Err(error) => {
                    first_error = Some(error);
                    break;
                }
            }
        }
        // All are awaited even after an error, to learn which one has doomed the transaction.
        for (failed, delivery) in sent {
            match delivery.await {
                Ok(receipt) => self.note_written(failed, &receipt, applied),
                Err(error) if refusals.note(&failed, &error) && !error.must_abort() => {
                    refused.push(failed);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(refused), |error| {
            Err(error.context("cannot pass on a failed record, which stays uncommitted"))
        })
    }

    async fn enqueue(&self, failed: &FailedRecord<'_>, refusals: &Refusals) -> Result<Delivery> {
        let (policy, record) = (&self.options.on_failure, failed.record());
        let is_from_retry_topic = Some(record.topic()) == policy.retry_topic.as_deref();
        let FailedRecord { attempts, ref failure, .. } = *failed;
        let letter = Letter { record, is_from_retry_topic, attempts, failure };
        let copy = match failed.target {
            Target::Retry(topic) => {
                let delay = policy.delay_after(attempts).as_millis() as u64;
                letter.for_retry(topic, self.now_millis() + delay)
            }
            Target::DeadLetter(topic) => {
                letter.for_topic(topic, refusals.by_dead_letter_topic.get(&failed.place()).copied())
            }
        };
        self.producer.as_ref().expect("a policy with a topic has a producer").enqueue(copy).await
    }

    fn note_written(&self, failed: FailedRecord<'_>, receipt: &Receipt, applied: &mut Applied) {
        if let Target::Retry(_) = failed.target {
            applied.summary.retried += 1;
            if let Some(offset) = receipt.offset() {
                let mut last_retries = lock(&self.last_retries);
                let last = last_retries.entry(receipt.partition()).or_insert(offset);
                *last = offset.max(*last);
            }
        } else {
            applied.summary.dead_lettered += 1;
        }
        applied.finished.push(failed.slice);
    }
}

fn handler_error(record: &RecordRef<'_>, failure: &Failure) -> Error {
    Error::new(ErrorKind::Handler, "the handler failed")
        .in_partition(record.topic_partition())
        .at_offset(record.offset())
        .caused_by_shared(failure.clone().into_source())
}

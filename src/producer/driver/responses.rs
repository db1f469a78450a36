//! What a produce response means for each batch.

use std::collections::BTreeMap;

use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse,
};

use super::Driver;
use super::broker_sender::CompletedRequest;
use super::partition_sender::Batch;
use crate::cluster::Broker;
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::net::Connection;
use crate::producer::delivery::Outcome;
use crate::producer::report::AppendInfo;
use crate::producer::sequencer::{Attempt, FailureAction, ParentBatch, RecordCount};
use crate::record::RecordView;

/// Errors that a broker can give after it has appended the batch. A leader that is replaced while
/// it waits for its followers answers NOT_LEADER_OR_FOLLOWER, though they may have the batch.
const AFTER_APPEND: [ErrorCode; 6] = [
    ErrorCode::UNKNOWN_SERVER_ERROR,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NETWORK_EXCEPTION,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

impl Driver {
    pub(super) fn request_completed(
        &mut self,
        CompletedRequest { outcome, connection, mut attempts }: CompletedRequest,
    ) {
        match outcome {
            Ok(Some(response)) => self.read_response(&response, &connection, &attempts),
            Ok(None) => {
                attempts.iter().for_each(|&(sender_index, attempt)| {
                    self.succeeded(sender_index, attempt, -1, -1)
                });
            }
            Err(error) => {
                for &(sender_index, attempt) in &attempts {
                    self.failed(sender_index, attempt, error.clone(), &[]);
                }
            }
        }
        for (sender_index, _) in attempts.drain(..) {
            self.senders[sender_index].publish_count();
            self.schedule(sender_index);
        }
        self.lists.attempts.push(attempts);
    }

    fn read_response(
        &mut self,
        response: &ProduceResponse,
        connection: &Connection,
        attempts: &[(usize, Attempt)],
    ) {
        // Where in the response each attempt has its result.
        let mut results = std::mem::take(&mut self.lists.results);
        results.resize(attempts.len(), None);
        for (topic_place, topic) in response.responses.iter().enumerate() {
            let Some(known) = self.topics.get(topic.name.as_str()) else { continue };
            for (place, result) in topic.partition_responses.iter().enumerate() {
                let sender_index =
                    usize::try_from(result.index).ok().and_then(|i| known.senders.get(i));
                let position = sender_index.and_then(|sender_index| {
                    attempts.binary_search_by_key(sender_index, |a| a.0).ok()
                });
                if let Some(position) = position {
                    results[position] = Some((topic_place, place));
                }
            }
        }
        for (&(sender_index, attempt), result) in attempts.iter().zip(results.drain(..)) {
            let Some((topic_place, place)) = result else {
                let error = Error::protocol("the answer leaves out this partition");
                let error = error.retriable(true).maybe_written(true);
                self.failed(sender_index, attempt, error.at_broker(connection.endpoint()), &[]);
                continue;
            };
            let result = &response.responses[topic_place].partition_responses[place];
            match ErrorCode::new(result.error_code) {
                ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => {
                    self.succeeded(
                        sender_index,
                        attempt,
                        result.base_offset,
                        result.log_append_time_ms,
                    );
                }
                code => {
                    let error = Error::from_code(code, result.error_message.as_deref())
                        .maybe_written(AFTER_APPEND.contains(&code))
                        .at_broker(connection.endpoint());
                    self.apply_leader_hint(sender_index, result, response);
                    self.failed(sender_index, attempt, error, &result.record_errors);
                }
            }
        }
        self.lists.results = results;
    }

    fn apply_leader_hint(
        &self,
        sender_index: usize,
        result: &PartitionProduceResponse,
        all: &ProduceResponse,
    ) {
        let (id, epoch) = (result.current_leader.leader_id, result.current_leader.leader_epoch);
        if id.0 >= 0 {
            let node = all.node_endpoints.iter().find(|node| node.node_id == id);
            let broker =
                node.and_then(|n| Broker::advertised(id.0, &n.host, n.port, n.rack.as_deref()));
            self.cluster.hint_leader(&self.senders[sender_index].partition, id.0, epoch, broker);
        }
    }

    fn succeeded(&mut self, index: usize, attempt: Attempt, offset: i64, append_time: i64) {
        let sender = &mut self.senders[index];
        // When a broker recognises a duplicate, it returns the batch's highest timestamp as the log
        // append time, even if the topic uses CreateTime. That is not a real append time.
        let is_own_timestamp = append_time >= 0
            && sender.sequencer.resent(attempt).is_some_and(|batch| {
                let records = batch.sealed.records();
                records.iter().map(|record| record.timestamp).max() == Some(append_time)
            });
        let Some(batch) = sender.sequencer.succeeded(attempt) else { return };
        // Keep a backoff that is still running: it belongs to an earlier batch that failed.
        if sender.last_failure.take_if(|(_, retry_at)| *retry_at <= self.now).is_some() {
            sender.backoff.reset();
        }
        // Only a success shows that smaller batches help. Each record may be too large by itself.
        if std::mem::take(&mut sender.has_split) && self.split_warnings.admit(self.now).is_some() {
            tracing::warn!(
                partition = %sender.partition,
                "a batch was too large for its topic, so it was split and later ones are smaller; \
                 a batch.size within the topic's max.message.bytes saves sending it twice"
            );
        }
        let append_info = AppendInfo {
            partition: sender.partition.clone(),
            first_offset: (offset >= 0).then_some(offset),
            append_time: (append_time >= 0 && !is_own_timestamp).then_some(append_time),
        };
        if let Some(manager) = &mut self.transactions {
            manager.machine.produce_succeeded();
        }
        self.written(batch, append_info);
    }

    fn failed(
        &mut self,
        index: usize,
        attempt: Attempt,
        error: Error,
        record_errors: &[BatchIndexAndErrorMessage],
    ) {
        if error.is_retriable() {
            self.cluster.request_refresh();
        }
        let sender = &mut self.senders[index];
        match sender.sequencer.failed(attempt, error) {
            FailureAction::Ignore => {}
            FailureAction::Retry(error) => {
                tracing::debug!(partition = %sender.partition, %error, "retrying a batch");
                self.cluster.meters().batch_retried(sender.sent_to);
                // Batches that were in flight together fail together, and should count as one
                // backoff step.
                if sender.last_failure.as_ref().is_none_or(|(_, retry_at)| *retry_at <= self.now) {
                    sender.last_failure = Some((error, self.now + sender.backoff.next_delay()));
                }
            }
            FailureAction::GiveUp(batch, error) => self.fail_sealed(index, batch, error),
            FailureAction::Split(batch, parent, error) => {
                self.split_batch(index, batch, parent, error, record_errors)
            }
        }
    }

    /// Splits a batch that is too large, or fails the records that the broker named as
    /// invalid and keeps the rest.
    fn split_batch(
        &mut self,
        index: usize,
        mut batch: Batch,
        parent: ParentBatch,
        error: Error,
        record_errors: &[BatchIndexAndErrorMessage],
    ) {
        let count = batch.count();
        let record_errors: BTreeMap<usize, Option<&str>> = (record_errors.iter())
            .filter_map(|bad_record| {
                let position =
                    usize::try_from(bad_record.batch_index).ok().filter(|&i| i < count)?;
                Some((position, bad_record.batch_index_error_message.as_deref()))
            })
            .collect();
        let too_large = error.kind() == ErrorKind::RecordTooLarge;
        if !too_large && record_errors.is_empty() {
            self.senders[index].sequencer.replace(parent, Vec::new());
            return self.fail_sealed(index, batch, error);
        }

        let records = batch.sealed.records();
        let mut moved = vec![None; count];
        let mut split =
            |driver: &mut Self, members: &mut dyn Iterator<Item = (usize, RecordView)>, limit| {
                let (mut members, mut parts) = (members.peekable(), Vec::new());
                let mut on_moved = |index: usize, place| moved[index] = Some(place);
                while let Some((writer, context)) =
                    batch.context.split_off(&driver.accumulator, &mut members, limit, &mut on_moved)
                {
                    parts.push(driver.seal(writer, None, context, driver.senders[index].sent_to));
                }
                parts
            };

        let all = || records.iter().enumerate();
        let parts = if too_large {
            self.senders[index].has_split = true;
            let limit = self.senders[index].queue.lower_limit(batch.size / 2);
            split(self, &mut all(), limit)
        } else {
            let mut good = all().filter(|(position, _)| !record_errors.contains_key(position));
            let parts = split(self, &mut good, usize::MAX);
            for (position, record) in all() {
                let Some(reason) = record_errors.get(&position) else { continue };
                let error = error.clone();
                let error = if let Some(reason) = reason { error.advise(reason) } else { error };
                for bad in split(self, &mut [(position, record)].into_iter(), usize::MAX) {
                    self.fail_sealed(index, bad, error.clone());
                }
            }
            parts
        };
        let sender = &mut self.senders[index];
        sender.sequencer.replace(parent, parts);
        if let Some(manager) = self.transactions.as_mut().filter(|_| sender.sequencer.has_gap()) {
            manager.machine.sequence_gap();
        }
        batch.context.promise.complete(Outcome::Moved(moved.into_iter().flatten().collect()));
    }
}

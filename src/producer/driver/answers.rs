//! What a produce response means for each batch.

use std::collections::BTreeMap;

use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse,
};

use super::Driver;
use super::lane::Batch;
use super::sink::Answered;
use crate::cluster::Broker;
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::net::Connection;
use crate::producer::buffer::Claim;
use crate::producer::buffer::cost::{self, Notes};
use crate::producer::delivery::{Outcome, Promise};
use crate::producer::report::Placement;
use crate::producer::sequencer::{Attempt, Counted, Hole, Verdict};
use crate::record::{BatchWriter, RecordView};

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
    pub(super) fn answered(&mut self, Answered { outcome, connection, attempts }: Answered) {
        match outcome {
            Ok(Some(response)) => self.read_response(&response, &connection, &attempts),
            Ok(None) => {
                attempts.iter().for_each(|&(lane, attempt)| self.succeeded(lane, attempt, -1, -1));
            }
            Err(error) => {
                for &(lane, attempt) in &attempts {
                    self.failed(lane, attempt, error.clone(), &[]);
                }
            }
        }
        for (lane, _) in attempts {
            self.lanes[lane].publish_count();
            self.schedule(lane);
        }
    }

    fn read_response(
        &mut self,
        response: &ProduceResponse,
        connection: &Connection,
        attempts: &[(usize, Attempt)],
    ) {
        let mut results = vec![None; attempts.len()];
        for topic in &response.responses {
            let Some(known) = self.topics.get(topic.name.as_str()) else { continue };
            for result in &topic.partition_responses {
                let lane = usize::try_from(result.index).ok().and_then(|i| known.lanes.get(i));
                let place = lane.and_then(|lane| attempts.binary_search_by_key(lane, |a| a.0).ok());
                if let Some(place) = place {
                    results[place] = Some(result);
                }
            }
        }
        for (&(lane, attempt), result) in attempts.iter().zip(results) {
            let Some(result) = result else {
                let error = Error::protocol("the answer leaves out this partition");
                let error = error.retriable(true).maybe_written(true);
                self.failed(lane, attempt, error.at_broker(connection.endpoint()), &[]);
                continue;
            };
            match ErrorCode::new(result.error_code) {
                ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => {
                    self.succeeded(lane, attempt, result.base_offset, result.log_append_time_ms);
                }
                code => {
                    let error = Error::from_code(code, result.error_message.as_deref())
                        .maybe_written(AFTER_APPEND.contains(&code))
                        .at_broker(connection.endpoint());
                    self.follow_hint(lane, result, response);
                    self.failed(lane, attempt, error, &result.record_errors);
                }
            }
        }
    }

    fn follow_hint(&self, lane: usize, result: &PartitionProduceResponse, all: &ProduceResponse) {
        let (id, epoch) = (result.current_leader.leader_id, result.current_leader.leader_epoch);
        if id.0 >= 0 {
            let node = all.node_endpoints.iter().find(|node| node.node_id == id);
            let broker =
                node.and_then(|n| Broker::announced(id.0, &n.host, n.port, n.rack.as_deref()));
            self.cluster.hint_leader(&self.lanes[lane].partition, id.0, epoch, broker);
        }
    }

    fn succeeded(&mut self, index: usize, attempt: Attempt, offset: i64, append_time: i64) {
        let lane = &mut self.lanes[index];
        // For a batch that it already has, a broker gives the batch's latest timestamp as the time
        // of the append, even in a topic that keeps the producer's.
        let is_echo = append_time >= 0
            && lane.sequencer.resent(attempt).is_some_and(|batch| {
                let records = batch.sealed.records();
                records.iter().map(|record| record.timestamp).max() == Some(append_time)
            });
        let Some(batch) = lane.sequencer.succeeded(attempt) else { return };
        // A batch behind one that failed does not end that one's backoff.
        if lane.setback.take_if(|(_, retry_at)| *retry_at <= self.now).is_some() {
            lane.backoff.reset();
        }
        let placement = Placement {
            partition: lane.partition.clone(),
            first_offset: (offset >= 0).then_some(offset),
            append_time: (append_time >= 0 && !is_echo).then_some(append_time),
        };
        if let Some(session) = &mut self.transactions {
            session.machine.produce_succeeded();
        }
        self.written(batch, placement);
    }

    fn failed(
        &mut self,
        index: usize,
        attempt: Attempt,
        error: Error,
        culprits: &[BatchIndexAndErrorMessage],
    ) {
        if error.is_retriable() {
            self.cluster.request_refresh();
        }
        let lane = &mut self.lanes[index];
        match lane.sequencer.failed(attempt, error) {
            Verdict::Ignore => {}
            Verdict::Retry(error) => {
                tracing::debug!(partition = %lane.partition, %error, "retrying a batch");
                self.cluster.meters().batch_retried(lane.sent_to);
                // Batches that were in flight together share one wait.
                if lane.setback.as_ref().is_none_or(|(_, retry_at)| *retry_at <= self.now) {
                    lane.setback = Some((error, self.now + lane.backoff.next_delay()));
                }
            }
            Verdict::GiveUp(batch, error) => self.fail_sealed(index, batch, error),
            Verdict::Divide(batch, hole, error) => self.divide(index, batch, hole, error, culprits),
        }
    }

    /// Halves a batch that is too large, or takes the records that the broker named out of it.
    fn divide(
        &mut self,
        index: usize,
        mut batch: Batch,
        hole: Hole,
        error: Error,
        culprits: &[BatchIndexAndErrorMessage],
    ) {
        let count = batch.count();
        let culprits: BTreeMap<usize, Option<&str>> = (culprits.iter())
            .filter_map(|culprit| {
                let place = usize::try_from(culprit.batch_index).ok().filter(|&i| i < count)?;
                Some((place, culprit.batch_index_error_message.as_deref()))
            })
            .collect();
        let too_large = error.kind() == ErrorKind::RecordTooLarge;
        if !too_large && culprits.is_empty() {
            self.lanes[index].sequencer.replace(hole, Vec::new());
            return self.fail_sealed(index, batch, error);
        }

        let records = batch.sealed.records();
        let mut slots = vec![None; count];
        let mut part =
            |driver: &mut Self, members: &mut dyn Iterator<Item = (usize, RecordView)>| {
                let mut promise = Promise::new(&driver.buffer);
                let (mut writer, mut tokens) = (BatchWriter::new(Vec::new()), Vec::new());
                for (place, record) in members {
                    let owner = batch.claim.promise.owners().of(place);
                    slots[place] = Some(promise.add(writer.count(), owner));
                    tokens.push(batch.claim.token(place));
                    writer.append(&record.into());
                }
                let notes = Notes { tokens: tokens.len(), ..Notes::default() };
                let cost = cost::of_batch(writer.room_for(writer.size()), notes);
                let claim = Claim {
                    permit: batch.claim.permit.split_off(cost, writer.count()),
                    ticket: batch.claim.ticket.clone(),
                    opened: batch.claim.opened,
                    promise,
                    tokens,
                };
                Batch::seal(writer, claim, &mut driver.compressor)
            };

        let all = || records.iter().enumerate();
        let mut parts = Vec::new();
        if too_large {
            self.lanes[index].inbox.lower_limit(records.size() / 2);
            parts.push(part(self, &mut all().take(count / 2)));
            parts.push(part(self, &mut all().skip(count / 2)));
        } else {
            if culprits.len() < count {
                parts.push(part(self, &mut all().filter(|(i, _)| !culprits.contains_key(i))));
            }
            for (place, record) in all() {
                let Some(reason) = culprits.get(&place) else { continue };
                let culprit = part(self, &mut [(place, record)].into_iter());
                let error = error.clone();
                let error = if let Some(reason) = reason { error.advise(reason) } else { error };
                self.fail_sealed(index, culprit, error);
            }
        }
        let lane = &mut self.lanes[index];
        lane.sequencer.replace(hole, parts);
        if let Some(session) = self.transactions.as_mut().filter(|_| lane.sequencer.has_gap()) {
            session.machine.sequence_gap();
        }
        batch.claim.promise.keep(Outcome::Moved(slots.into_iter().flatten().collect()));
    }
}

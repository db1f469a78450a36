//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};

use super::{Context, Handler, code_of, named};
use crate::fault::Phase;
use crate::state::{Coordinated, State, millis};
use crate::transaction::{Participant, ProducerEpoch};
use crate::{Code, TopicPartition};

/// `transaction.max.timeout.ms`
const MAX_TIMEOUT_MS: i32 = 900_000;

impl Handler for InitProducerIdRequest {
    type Response = InitProducerIdResponse;

    async fn handle(&self, cx: &Context<'_>) -> InitProducerIdResponse {
        let result = cx.attempt(|| {
            let claimed = ProducerEpoch { id: self.producer_id.0, epoch: self.producer_epoch };
            if (claimed.id == -1) != (claimed.epoch == -1) {
                return Err(Code::InvalidRequest);
            }
            let Some(id) = &self.transactional_id else {
                return Ok(ProducerEpoch { id: cx.state().ids.producer(), epoch: 0 });
            };
            coordinate(&mut cx.state(), cx, id, 4, |state| {
                if !(1..=MAX_TIMEOUT_MS).contains(&self.transaction_timeout_ms) {
                    return Err(Code::InvalidTransactionTimeout);
                }
                let claimed = (claimed != ProducerEpoch::NONE).then_some(claimed);
                state.init_transactor(id, millis(self.transaction_timeout_ms), claimed)
            })
        });
        let producer = result.unwrap_or(ProducerEpoch::NONE);
        InitProducerIdResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
    }
}

impl Handler for AddPartitionsToTxnRequest {
    type Response = AddPartitionsToTxnResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.v3_and_below_topics.iter();
        topics.flat_map(|topic| named(&topic.name, topic.partitions.iter().copied())).collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> AddPartitionsToTxnResponse {
        let state = &mut *cx.state();
        let id = &self.v3_and_below_transactional_id;
        let producer = ProducerEpoch {
            id: self.v3_and_below_producer_id.0,
            epoch: self.v3_and_below_producer_epoch,
        };
        let check = |state: &State, topic: &str, index| {
            cx.strikes.check(Phase::BeforeApplying, Some((topic, index)))?;
            state.layout.placement(topic, index).map(drop)
        };
        // Either all of the partitions are added or none is.
        let partitions = self.partitions(state, cx.broker);
        let added = if partitions.iter().all(|(topic, index)| check(state, topic, *index).is_ok()) {
            let partitions = partitions.into_iter().map(Participant::Partition);
            coordinate(state, cx, id, 2, |state| state.enlist(id, producer, partitions))
        } else {
            Err(Code::OperationNotAttempted)
        };
        let topics = self.v3_and_below_topics.iter().map(|topic| {
            let results = topic.partitions.iter().map(|&index| {
                let result = cx
                    .attempt_on(&topic.name, index, || check(state, &topic.name, index).and(added));
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code_of(&result))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(results.collect())
        });
        AddPartitionsToTxnResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_results_by_topic_v3_and_below(topics.collect())
    }
}

impl Handler for AddOffsetsToTxnRequest {
    type Response = AddOffsetsToTxnResponse;

    async fn handle(&self, cx: &Context<'_>) -> AddOffsetsToTxnResponse {
        let id = &self.transactional_id;
        let producer = ProducerEpoch { id: self.producer_id.0, epoch: self.producer_epoch };
        let group = Participant::Group(self.group_id.to_string());
        let result = cx.attempt(|| {
            coordinate(&mut cx.state(), cx, id, 2, |state| state.enlist(id, producer, [group]))
        });
        AddOffsetsToTxnResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
    }
}

impl Handler for EndTxnRequest {
    type Response = EndTxnResponse;

    async fn handle(&self, cx: &Context<'_>) -> EndTxnResponse {
        let id = &self.transactional_id;
        let producer = ProducerEpoch { id: self.producer_id.0, epoch: self.producer_epoch };
        let result = cx.attempt(|| {
            coordinate(&mut cx.state(), cx, id, 2, |state| match cx.version {
                5.. => state.end_transaction_and_bump(id, producer, self.committed),
                _ => state.end_transaction(id, producer, self.committed),
            })
        });
        let next = result.unwrap_or(ProducerEpoch::NONE);
        EndTxnResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch)
    }
}

/// Does the coordinator's work. Versions before `fenced_since` do not know PRODUCER_FENCED.
fn coordinate<T>(
    state: &mut State,
    cx: &Context<'_>,
    transactional_id: &str,
    fenced_since: i16,
    work: impl FnOnce(&mut State) -> Result<T, Code>,
) -> Result<T, Code> {
    if transactional_id.is_empty() {
        return Err(Code::InvalidRequest);
    }
    state.check_coordinator(Coordinated::Transaction, transactional_id, cx.broker)?;
    work(state).map_err(|code| match code {
        Code::ProducerFenced if cx.version < fenced_since => Code::InvalidProducerEpoch,
        other => other,
    })
}

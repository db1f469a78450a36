//! Produce.

use std::collections::BTreeSet;

use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::{Context, Handler, is_listed, named, nullable, text};
use crate::fault::Loss;
use crate::log::Rejection;
use crate::state::State;
use crate::transaction::{Participant, ProducerEpoch};
use crate::{Batch, Code, TopicPartition};

impl Handler for ProduceRequest {
    type Response = ProduceResponse;

    fn partitions(&self, state: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topic_data.iter().flat_map(|topic| {
            let name = state.layout.resolve(&topic.name, topic.topic_id).unwrap_or_default();
            named(name, topic.partition_data.iter().map(|data| data.index))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> ProduceResponse {
        let state = &mut *cx.state();
        let mut response = ProduceResponse::default().with_throttle_time_ms(cx.throttle_ms());
        let mut hinted = BTreeSet::new();
        for topic in &self.topic_data {
            let resolved = state.layout.resolve(&topic.name, topic.topic_id).map(str::to_owned);
            let name = resolved.as_deref().unwrap_or_default();
            let mut partitions = Vec::new();
            for data in &topic.partition_data {
                let appended = cx.attempt_on(name, data.index, || {
                    append(self, state, cx, resolved.as_deref().map_err(|&code| code)?, data)
                });
                let mut partition = appended.unwrap_or_else(refusal).with_index(data.index);
                if partition.error_code == Code::NotLeaderOrFollower.code()
                    && cx.version >= 10
                    && let Some((leader, epoch)) = state.layout.leader_hint(name, data.index)
                {
                    partition.current_leader.leader_id = leader.into();
                    partition.current_leader.leader_epoch = epoch;
                    hinted.insert(leader);
                }
                partitions.push(partition);
            }
            partitions.retain(|partition| is_listed(partition.error_code));
            response.responses.push(
                TopicProduceResponse::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.topic_id)
                    .with_partition_responses(partitions),
            );
        }
        let leaders = state.layout.running().filter(|(id, _)| hinted.contains(id));
        let endpoints = leaders.map(|(id, broker)| {
            NodeEndpoint::default()
                .with_node_id(id.into())
                .with_host(text(&broker.host))
                .with_port(broker.port.into())
                .with_rack(nullable(broker.rack.as_deref()))
        });
        response.with_node_endpoints(endpoints.collect())
    }

    /// With acks=0, closing the connection is a broker's only way to report an error.
    fn sends(&self, response: &ProduceResponse) -> Result<bool, Loss> {
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        if self.acks == 0 && partitions.any(|partition| partition.error_code != 0) {
            return Err(Loss::Disconnect);
        }
        Ok(self.acks != 0)
    }
}

fn append(
    request: &ProduceRequest,
    state: &mut State,
    cx: &Context<'_>,
    topic: &str,
    data: &PartitionProduceData,
) -> Result<PartitionProduceResponse, Rejection> {
    if !(-1..=1).contains(&request.acks) {
        return Err(Code::InvalidRequiredAcks.into());
    }
    state.layout.placement(topic, data.index)?.check_leader(cx.broker, -1)?;
    let config = state.layout.topic(topic)?.config;
    let mut batch = Batch::produced(data.records.clone().unwrap_or_default(), cx.version, config)?;
    if batch.is_transactional() {
        let id =
            request.transactional_id.as_ref().ok_or(Code::TransactionalIdAuthorizationFailed)?;
        let producer = ProducerEpoch { id: batch.producer_id(), epoch: batch.producer_epoch() };
        let target = Participant::Partition((topic.to_owned(), data.index));
        state.admit_write(id, producer, target, (cx.version, 11))?;
    }
    let mut response = PartitionProduceResponse::default();
    if config.log_append_time {
        response.log_append_time_ms = state.timestamp();
        batch = batch.with_log_append_time(response.log_append_time_ms);
    }
    let log = state.log_mut(topic, data.index)?;
    response.base_offset = match log.producers.duplicate_of(&batch) {
        Some((offset, max_timestamp)) => {
            // Kafka does this whatever the topic's timestamp type.
            response.log_append_time_ms = max_timestamp;
            offset
        }
        None => {
            // On version 2, each transaction starts its sequence afresh.
            log.producers.check(&batch, batch.is_transactional() && cx.version >= 12)?;
            log.append(batch)
        }
    };
    Ok(response.with_log_start_offset(log.start()))
}

fn refusal(Rejection { code, records }: Rejection) -> PartitionProduceResponse {
    let summary = (!records.is_empty()).then_some("One or more records have been rejected");
    let errors = records.into_iter().map(|(index, reason)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(reason.into()))
    });
    PartitionProduceResponse::default()
        .with_error_code(code.code())
        .with_base_offset(-1)
        .with_record_errors(errors.collect())
        .with_error_message(nullable(summary))
}

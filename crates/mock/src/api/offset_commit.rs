//! OffsetCommit and TxnOffsetCommit.

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::Decodable;
use tokio::time::Instant;

use super::{Context, Handler, code_of, is_listed, named, offset_commit_by_id};
use crate::group::{Claim, GroupEntry};
use crate::state::{Coordinated, State};
use crate::transaction::{Participant, ProducerEpoch};
use crate::{Code, Committed, TopicPartition};

/// `offset.metadata.max.bytes`
const MAX_METADATA_BYTES: usize = 4096;

impl Handler for OffsetCommitRequest {
    type Response = OffsetCommitResponse;

    fn read(body: &mut Bytes, version: i16) -> Option<Self> {
        match version {
            offset_commit_by_id::VERSION => offset_commit_by_id::read(body),
            _ => Self::decode(body, version).ok(),
        }
    }

    fn partitions(&self, state: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topics.iter().flat_map(|topic| {
            let name = state.layout.resolve(&topic.name, topic.topic_id).unwrap_or_default();
            named(name, topic.partitions.iter().map(|it| it.partition_index))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> OffsetCommitResponse {
        let state = &mut *cx.state();
        let claim = Claim {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id_or_member_epoch,
        };
        let unknown = if cx.version >= 9 { Code::GroupIdNotFound } else { Code::IllegalGeneration };
        let allowed = group_for(state, cx, &self.group_id, claim, unknown)
            .and_then(|group| group.membership.check_commit(claim, cx.version, Instant::now()));
        let topics = self.topics.iter().map(|topic| {
            let resolved = match cx.version {
                offset_commit_by_id::VERSION => state.layout.name_of(topic.topic_id),
                _ => Ok(topic.name.as_str()),
            };
            let (known, name) = (resolved.map(drop), resolved.unwrap_or_default().to_owned());
            let partitions = topic.partitions.iter().map(|it| {
                let result = cx.attempt_on(&name, it.partition_index, || {
                    known?;
                    state.layout.placement(&name, it.partition_index)?;
                    allowed?;
                    let metadata = it.committed_metadata.as_deref();
                    let offset = checked(it.committed_offset, it.committed_leader_epoch, metadata)?;
                    let group = state.groups.entry(self.group_id.to_string()).or_default();
                    group.offsets.commit((name.clone(), it.partition_index), offset);
                    Ok(())
                });
                OffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code_of(&result))
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.filter(|it| is_listed(it.error_code)).collect())
        });
        OffsetCommitResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_topics(topics.collect())
    }
}

impl Handler for TxnOffsetCommitRequest {
    type Response = TxnOffsetCommitResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topics.iter().flat_map(|topic| {
            named(&topic.name, topic.partitions.iter().map(|it| it.partition_index))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> TxnOffsetCommitResponse {
        let state = &mut *cx.state();
        // This can open a transaction, so it waits for a partition that no fault turns away.
        let mut allowed = None;
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                let result = cx.attempt_on(&topic.name, it.partition_index, || {
                    state.layout.placement(&topic.name, it.partition_index)?;
                    (*allowed.get_or_insert_with(|| admit(self, state, cx)))?;
                    let metadata = it.committed_metadata.as_deref();
                    let offset = checked(it.committed_offset, it.committed_leader_epoch, metadata)?;
                    let partition = (topic.name.to_string(), it.partition_index);
                    let group = state.groups.entry(self.group_id.to_string()).or_default();
                    group.offsets.stage(self.producer_id.0, partition, offset);
                    Ok(())
                });
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code_of(&result))
            });
            TxnOffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.filter(|it| is_listed(it.error_code)).collect())
        });
        TxnOffsetCommitResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_topics(topics.collect())
    }
}

fn admit(
    request: &TxnOffsetCommitRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<(), Code> {
    state.check_group(&request.group_id, cx.broker)?;
    let producer = ProducerEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let target = Participant::Group(request.group_id.to_string());
    state.admit_write(&request.transactional_id, producer, target, (cx.version, 4))?;
    let claim = Claim {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let group = group_for(state, cx, &request.group_id, claim, Code::IllegalGeneration)?;
    group.membership.check_transactional_commit(claim)
}

/// A commit from outside any generation creates its group.
fn group_for<'a>(
    state: &'a mut State,
    cx: &Context<'_>,
    group_id: &str,
    claim: Claim<'_>,
    unknown: Code,
) -> Result<&'a mut GroupEntry, Code> {
    state.check_coordinator(Coordinated::Group, group_id, cx.broker)?;
    if claim.generation < 0 {
        return Ok(state.groups.entry(group_id.to_owned()).or_default());
    }
    state.groups.get_mut(group_id).ok_or(unknown)
}

fn checked(offset: i64, leader_epoch: i32, metadata: Option<&str>) -> Result<Committed, Code> {
    let metadata = metadata.unwrap_or_default();
    if metadata.len() > MAX_METADATA_BYTES {
        return Err(Code::OffsetMetadataTooLarge);
    }
    Ok(Committed { offset, leader_epoch, metadata: metadata.to_owned() })
}

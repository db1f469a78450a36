//! OffsetCommit on the wire.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tracing::Instrument;

use super::queue::Batch;
use crate::config::GroupProtocol;
use crate::consumer::group::lines::Lines;
use crate::consumer::group::plan::Plan;
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{str_bytes, topic_name};

/// The first version whose generation may be a member epoch.
const MEMBER_EPOCH_VERSION: i16 = 9;
const INSTANCE_ID_VERSION: i16 = 7;

/// What the coordinator said of each partition that it mentioned.
pub(crate) type Verdicts = BTreeMap<TopicPartition, Result<()>>;

/// One attempt.
pub(crate) async fn commit(lines: Lines, batch: Batch) -> Result<Verdicts> {
    let min_version = match lines.plan.protocol {
        GroupProtocol::Consumer if batch.identity.is_some() => MEMBER_EPOCH_VERSION,
        _ => 0,
    };
    let build = |version| request(&lines.plan, &batch, version);
    let span = tracing::debug_span!(
        "commit",
        otel.kind = "client",
        messaging.system = "kafka",
        messaging.operation.name = "commit",
        messaging.operation.r#type = "settle",
        messaging.consumer.group.name = lines.plan.group_id,
        server.address = tracing::field::Empty,
    );
    lines.offsets.ask(min_version, lines.request_timeout(), build, read).instrument(span).await
}

fn request(plan: &Plan, batch: &Batch, version: i16) -> OffsetCommitRequest {
    let partitions = batch.offsets.iter().map(|(partition, committed)| {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition())
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(str_bytes(&committed.metadata)));
        (partition, entry)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetCommitRequestTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(plan.wire_group_id())
        .with_topics(topics.collect());
    match &batch.identity {
        Some(identity) => request
            .with_generation_id_or_member_epoch(identity.generation)
            .with_member_id(str_bytes(&identity.member_id))
            .with_group_instance_id(
                plan.wire_instance_id().filter(|_| version >= INSTANCE_ID_VERSION),
            ),
        None => request.with_generation_id_or_member_epoch(-1),
    }
}

fn read(response: OffsetCommitResponse) -> Result<Verdicts> {
    let mut verdicts = Verdicts::new();
    for topic in response.topics {
        let name = Arc::<str>::from(topic.name.as_str());
        for partition in topic.partitions {
            let verdict = Error::check(partition.error_code);
            // The response has no error code of its own, so each partition carries this news.
            if let ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE =
                ErrorCode::new(partition.error_code)
            {
                return verdict.map(|()| verdicts);
            }
            verdicts.insert(TopicPartition::new(name.clone(), partition.partition_index), verdict);
        }
    }
    Ok(verdicts)
}

//! OffsetCommit on the wire.
//!
//! A commit must not reach another cluster, or a topic that was recreated under the name of the one
//! that was read. Version 10 names topics by id. With an older one, the coordinator is first asked
//! for the ids.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tracing::Instrument;

use super::queue::CommitBatch;
use crate::cluster::{BrokerLogs, LogChange};
use crate::config::GroupProtocol;
use crate::consumer::group::Commit;
use crate::consumer::group::config::GroupConfig;
use crate::consumer::group::connections::CoordinatorConnections;
use crate::error::{Error, ErrorCode, Result};
use crate::net::Connection;
use crate::topic::TopicPartition;
use crate::wire::{OffsetCommitById, Request, str_bytes, topic_name};

/// The first version whose generation may be a member epoch.
const MEMBER_EPOCH_VERSION: i16 = 9;
const INSTANCE_ID_VERSION: i16 = 7;

/// The result for each partition in the response.
pub(crate) type PartitionResults = BTreeMap<TopicPartition, Result<()>>;

/// One attempt.
pub(crate) async fn commit(
    connections: CoordinatorConnections,
    batch: CommitBatch,
) -> Result<PartitionResults> {
    let span = tracing::debug_span!(
        "commit",
        otel.kind = "client",
        messaging.system = "kafka",
        messaging.operation.name = "commit",
        messaging.operation.r#type = "settle",
        messaging.consumer.group.name = connections.config.group_id,
        server.address = tracing::field::Empty,
    );
    let attempt = |connection| {
        Attempt { connections: &connections, connection, refused: PartitionResults::new() }
            .run(batch)
    };
    connections.offsets.with_connection(attempt).instrument(span).await
}

struct Attempt<'a> {
    connections: &'a CoordinatorConnections,
    connection: Connection,
    /// The offsets that were not sent, because their topic was recreated or their cluster replaced.
    refused: PartitionResults,
}

impl Attempt<'_> {
    async fn run(mut self, mut batch: CommitBatch) -> Result<PartitionResults> {
        self.refuse_other_clusters(&mut batch);
        let has_ids = batch.offsets.values().all(|commit| commit.log.topic_id().is_some());
        let mut results = match self.connection.version::<OffsetCommitById>() {
            _ if batch.offsets.is_empty() => PartitionResults::new(),
            Ok(version) if has_ids => self.commit_by_id(&mut batch, version).await?,
            _ => self.commit_by_name(&mut batch).await?,
        };
        if !self.refused.is_empty() {
            // A consumer that is not fetching learns of the new topic or cluster only from this
            // refresh.
            self.connections.cluster.request_refresh();
        }
        results.append(&mut self.refused);
        Ok(results)
    }

    async fn commit_by_id(
        &mut self,
        batch: &mut CommitBatch,
        version: i16,
    ) -> Result<PartitionResults> {
        let request = OffsetCommitById(request(&self.connections.config, batch, version));
        let results = read(self.connection.call(&request).await?, batch)?;
        // UNKNOWN_TOPIC_ID does not say whether the topic was deleted or recreated, so ask. If that
        // request fails, the results are still correct, only less specific.
        batch.offsets.retain(|partition, _| {
            matches!(results.get(partition), Some(Err(it)) if it.has_code(ErrorCode::UNKNOWN_TOPIC_ID))
        });
        let _unexplained = self.refuse_other_logs(batch).await;
        Ok(results)
    }

    async fn commit_by_name(&mut self, batch: &mut CommitBatch) -> Result<PartitionResults> {
        let min_version = match self.connections.config.protocol {
            GroupProtocol::Consumer if batch.identity.is_some() => MEMBER_EPOCH_VERSION,
            _ => 0,
        };
        let version = self.connection.versions().pick_in::<OffsetCommitRequest>(min_version..)?;
        self.refuse_other_logs(batch).await?;
        if batch.offsets.is_empty() {
            return Ok(PartitionResults::new());
        }
        let request = request(&self.connections.config, batch, version);
        read(
            self.connection.send(&request, version, self.connections.request_timeout()).await?,
            batch,
        )
    }

    /// The metadata is at least as new as the connection, so the coordinator need not be asked.
    fn refuse_other_clusters(&mut self, batch: &mut CommitBatch) {
        let metadata = self.connections.cluster.metadata();
        batch.offsets.retain(|partition, commit| {
            let is_foreign = commit.log.is_in_another_cluster_than(&metadata);
            if is_foreign {
                self.refused.insert(partition.clone(), Err(LogChange::ClusterChanged.refusal()));
            }
            !is_foreign
        });
    }

    /// Takes out of `batch` the offsets of topics that the coordinator knows under another id.
    async fn refuse_other_logs(&mut self, batch: &mut CommitBatch) -> Result<()> {
        let wanted = batch.offsets.values().map(|commit| (commit.partition.topic(), commit.log));
        let logs = BrokerLogs::ask(&self.connection, wanted.collect()).await?;
        batch.offsets.retain(|partition, commit| {
            let Err(error) = logs.check(partition.topic(), commit.log) else { return true };
            self.refused.insert(partition.clone(), Err(error));
            false
        });
        Ok(())
    }
}

/// The version decides whether a topic's name or its id is written.
fn request(config: &GroupConfig, batch: &CommitBatch, version: i16) -> OffsetCommitRequest {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for Commit { partition, committed, log, .. } in batch.offsets.values() {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition())
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(str_bytes(&committed.metadata)));
        let id = log.topic_id().filter(|_| OffsetCommitById::VERSIONS.contains(&version));
        topics.entry((partition.topic(), id)).or_default().push(entry);
    }
    let topics = topics.into_iter().map(|((name, id), partitions)| {
        OffsetCommitRequestTopic::default()
            .with_name(topic_name(name))
            .with_topic_id(id.unwrap_or_default())
            .with_partitions(partitions)
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(config.wire_group_id())
        .with_topics(topics.collect());
    match &batch.identity {
        Some(identity) => request
            .with_generation_id_or_member_epoch(identity.generation)
            .with_member_id(str_bytes(&identity.member_id))
            .with_group_instance_id(
                config.wire_instance_id().filter(|_| version >= INSTANCE_ID_VERSION),
            ),
        None => request.with_generation_id_or_member_epoch(-1),
    }
}

fn read(response: OffsetCommitResponse, batch: &CommitBatch) -> Result<PartitionResults> {
    let names: BTreeMap<_, _> = (batch.offsets.values())
        .filter_map(|commit| Some((commit.log.topic_id()?, commit.partition.shared_topic())))
        .collect();
    let mut results = PartitionResults::new();
    for topic in response.topics {
        let name =
            names.get(&topic.topic_id).map_or_else(|| topic.name.as_str().into(), |&it| it.clone());
        for partition in topic.partitions {
            let result = Error::check(partition.error_code);
            // The response has no top-level error code, so a coordinator that moved is reported on
            // each partition. Fail the whole request, so that the coordinator is looked up again.
            if let ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE =
                ErrorCode::new(partition.error_code)
            {
                return result.map(|()| results);
            }
            results.insert(TopicPartition::new(name.clone(), partition.partition_index), result);
        }
    }
    Ok(results)
}

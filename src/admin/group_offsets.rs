//! A group's committed offsets, seen and changed from outside it.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use tokio::time::Instant;

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::{Admin, OffsetAt, Outcomes};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{str_bytes, topic_name};

/// Later versions of OffsetFetch only add batches of groups and member ids, which are not needed
/// here.
const SINGLE_GROUP_FETCH: i16 = 7;

pub(super) const HAS_MEMBERS: &str = "the group has members; stop them first";

description! {
    /// What a group has committed for one partition.
    pub struct CommittedOffset {
        /// The next offset that the group will read.
        offset: i64,
        /// The text committed with it.
        metadata: String => &str,
    }
}

description! {
    /// How far a group is behind in one partition.
    pub struct PartitionLag {
        /// The next offset that the group will read.
        committed: i64,
        /// The offset that the next record will get.
        end: i64,
    }
}

impl PartitionLag {
    /// The offsets between the two. Compaction and transaction markers make it more than the
    /// number of records.
    pub fn lag(&self) -> u64 {
        self.end.saturating_sub(self.committed).try_into().unwrap_or(0)
    }
}

impl Admin {
    /// All that a group has committed.
    pub async fn list_group_offsets(
        &self,
        group: &str,
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        let id = GroupId(str_bytes(group));
        self.dispatch_one(Route::group(group), move |call| fetch(call, id.clone())).await
    }

    /// The lag in each partition for which the group has committed.
    pub async fn group_lag(&self, group: &str) -> Result<Outcomes<TopicPartition, PartitionLag>> {
        let started = Instant::now();
        let commits = self.list_group_offsets(group).await?;
        let ends: Vec<_> = commits.keys().map(|p| (p.clone(), OffsetAt::End)).collect();
        let ends = self.since(started).list_offsets(ends).await;
        let lags = ends.into_iter().zip(commits.values()).map(|((partition, end), commit)| {
            (partition, end.map(|end| PartitionLag { committed: commit.offset, end: end.offset }))
        });
        Ok(Outcomes(lags.collect()))
    }

    /// Sets where a group will read next. The group must have no members.
    pub async fn alter_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition> {
        let offsets: Vec<_> = offsets.into_iter().map(|(p, offset)| (p.into(), offset)).collect();
        let id = GroupId(str_bytes(group));
        let ask = move |call, offsets| commit(call, id.clone(), offsets);
        self.dispatch(offsets, |_| Route::group(group), ask).await
    }

    /// Forgets a group's offsets in topics that none of its members reads. It needs Kafka 2.4.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition> {
        let id = GroupId(str_bytes(group));
        let ask = move |call, partitions| delete(call, id.clone(), partitions);
        self.dispatch(without_input(partitions), |_| Route::group(group), ask).await
    }
}

async fn fetch(call: Call, group: GroupId) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
    let version =
        call.connection().versions().pick_in::<OffsetFetchRequest>(..=SINGLE_GROUP_FETCH)?;
    let request = OffsetFetchRequest::default().with_group_id(group).with_topics(None);
    let response = call.read_at(&request, version).await?;
    Error::check(response.error_code)?;

    let mut offsets = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
            Error::check(entry.error_code).map_err(|error| error.in_partition(&partition))?;
            if entry.committed_offset >= 0 {
                let metadata = entry.metadata.as_deref().unwrap_or_default().to_owned();
                offsets.insert(
                    partition,
                    CommittedOffset { offset: entry.committed_offset, metadata },
                );
            }
        }
    }
    Ok(offsets)
}

async fn commit(
    call: Call,
    group: GroupId,
    offsets: Vec<(TopicPartition, i64)>,
) -> ItemResults<TopicPartition, ()> {
    let partitions = offsets.iter().map(|(partition, offset)| {
        let entry = OffsetCommitRequestPartition::default().with_committed_offset(*offset);
        (partition, entry.with_partition_index(partition.partition()))
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetCommitRequestTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(group)
        .with_generation_id_or_member_epoch(-1)
        .with_topics(topics.collect());

    let mut answers = Vec::new();
    for topic in call.change(&request).await?.topics {
        answers.extend(topic.partitions.iter().map(|result| {
            let outcome = match ErrorCode::new(result.error_code) {
                code @ ErrorCode::UNKNOWN_MEMBER_ID => {
                    Err(Error::from_code(code, Some(HAS_MEMBERS)))
                }
                _ => Error::check(result.error_code),
            };
            (TopicPartition::new(topic.name.as_str(), result.partition_index), outcome)
        }));
    }
    Ok(answers)
}

async fn delete(
    call: Call,
    group: GroupId,
    partitions: Vec<(TopicPartition, ())>,
) -> ItemResults<TopicPartition, ()> {
    let partitions = partitions.iter().map(|(partition, ())| {
        (
            partition,
            OffsetDeleteRequestPartition::default().with_partition_index(partition.partition()),
        )
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetDeleteRequestTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
    });
    let request = OffsetDeleteRequest::default().with_group_id(group).with_topics(topics.collect());
    let response = call.change(&request).await?;
    Error::check(response.error_code)?;

    let mut answers = Vec::new();
    for topic in response.topics {
        answers.extend(topic.partitions.iter().map(|result| {
            let partition = TopicPartition::new(topic.name.as_str(), result.partition_index);
            (partition, Error::check(result.error_code))
        }));
    }
    Ok(answers)
}

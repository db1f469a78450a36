//! A group's committed offsets, seen and changed from outside it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use tokio::time::Instant;

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::groups::group_ids;
use super::{Admin, OffsetAt, Outcomes};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{str_bytes, topic_name};

/// The last version of OffsetFetch that names one group.
const SINGLE_GROUP_FETCH: i16 = 7;
/// The versions that take a list of groups, and answer with the names of topics.
const MANY_GROUPS_FETCH: RangeInclusive<i16> = 8..=9;
/// Keeps a response far below its limit, though each group may have thousands of commits.
const GROUPS_IN_FETCH: usize = 100;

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
        let ask = move |call| {
            let id = id.clone();
            async move { fetch(&call, id).await }
        };
        self.dispatch_one(Route::group(group), ask).await
    }

    /// [`list_group_offsets`](Self::list_group_offsets) for many groups. From Kafka 3.0 on, one
    /// request serves up to 100 groups of a coordinator.
    pub async fn list_offsets_of_groups(
        &self,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String, BTreeMap<TopicPartition, CommittedOffset>> {
        self.dispatch(without_input(ids), |id: &String| Route::group(id), fetch_many).await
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

type Commits = BTreeMap<TopicPartition, CommittedOffset>;

/// A response has one layout for a single group and another for many, with the same fields.
macro_rules! read_commits {
    ($answer:expr) => {
        Error::check($answer.error_code).and_then(|()| {
            let mut commits = Commits::new();
            for topic in &$answer.topics {
                let name: Arc<str> = topic.name.as_str().into();
                for entry in &topic.partitions {
                    let partition = TopicPartition::new(name.clone(), entry.partition_index);
                    Error::check(entry.error_code).map_err(|it| it.in_partition(&partition))?;
                    let offset = entry.committed_offset;
                    if offset >= 0 {
                        let metadata = entry.metadata.as_deref().unwrap_or_default().to_owned();
                        commits.insert(partition, CommittedOffset { offset, metadata });
                    }
                }
            }
            Ok(commits)
        })
    };
}

async fn fetch(call: &Call, group: GroupId) -> Result<Commits> {
    let version =
        call.connection().versions().pick_in::<OffsetFetchRequest>(..=SINGLE_GROUP_FETCH)?;
    let request = OffsetFetchRequest::default().with_group_id(group).with_topics(None);
    let response = call.read_at(&request, version).await?;
    read_commits!(response)
}

async fn fetch_many(call: Call, ids: Vec<(String, ())>) -> ItemResults<String, Commits> {
    let version = call.connection().versions().pick_in::<OffsetFetchRequest>(MANY_GROUPS_FETCH);
    let mut answers = Vec::new();
    for ids in ids.chunks(GROUPS_IN_FETCH) {
        let ids = group_ids(ids);
        let Ok(&version) = version.as_ref() else {
            let fetches = Vec::from_iter(ids.iter().map(|id| fetch(&call, id.clone())));
            let commits = join_all(fetches).await;
            answers.extend(ids.iter().map(|id| id.to_string()).zip(commits));
            continue;
        };
        let group = |id| OffsetFetchRequestGroup::default().with_group_id(id).with_topics(None);
        let groups = ids.into_iter().map(group).collect();
        let request = OffsetFetchRequest::default().with_groups(groups);
        for group in call.read_at(&request, version).await?.groups {
            answers.push((group.group_id.to_string(), read_commits!(group)));
        }
    }
    Ok(answers)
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

//! A share group's start offsets, seen and changed from outside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::{
    DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::{
    self, AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, GroupId,
};
use tokio::time::Instant;

use super::dispatch::{Call, ItemResults, Route, missing_from_response, without_input};
use super::group_offsets::HAS_MEMBERS;
use super::{Admin, Outcomes};
use crate::cluster::StateTopic;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{DescribeShareGroupOffsetsRequest, str_bytes, topic_name};

description! {
    /// How far a share group has come in one partition.
    pub struct SharePartitionOffset {
        /// The group is done with every record before this offset. It is the one that the broker
        /// last stored, so it can trail the acknowledgements. `None` if none has been stored yet.
        start_offset: Option<i64>,
        /// The broker's count of the offsets from there to the end that the group is not done with.
        /// `None` if the broker does not know, and before Kafka 4.2.
        lag: Option<u64>,
    }
}

impl Admin {
    /// The start offset and lag in each partition for which a share group has state, in order.
    pub async fn list_share_group_offsets(
        &self,
        group: &str,
    ) -> Result<Outcomes<TopicPartition, SharePartitionOffset>> {
        let (started, id) = (Instant::now(), GroupId(str_bytes(group)));
        let ask = move |call, partitions| fetch(call, id.clone(), partitions);
        let ask_again = ask.clone();
        let all = self.dispatch_one(Route::group(group), move |call| ask(call, None)).await;
        let mut offsets = BTreeMap::from_iter(all.map_err(Error::or_needs_share_groups)?);

        // The coordinator asks other brokers about each partition, so some can fail alone.
        let failed = offsets.iter().filter(|(_, offset)| offset.is_err());
        let failed = without_input(failed.map(|(partition, _)| partition));
        let ask = move |call, partitions| ask_again(call, Some(partitions));
        offsets.extend(self.since(started).dispatch(failed, |_| Route::group(group), ask).await);
        Ok(Outcomes(offsets.into_iter().collect()))
    }

    /// Sets a share group's start offsets, and forgets what it has acknowledged in those
    /// partitions. The group must have no members. If it does not exist, it is created. Brokers
    /// do not check that an offset lies within the log.
    pub async fn alter_share_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition> {
        let offsets: Vec<_> = offsets.into_iter().map(|(p, offset)| (p.into(), offset)).collect();
        let id = GroupId(str_bytes(group));
        let ask = move |call, offsets| alter(call, id.clone(), offsets);
        let outcomes = self.dispatch(offsets, |_| Route::group(group), ask).await;
        let brokers = self.cluster().metadata().brokers().count();
        outcomes.map_errors(|error| match error.kind() {
            // A coordinator that has nowhere to store the offsets does not answer at all.
            ErrorKind::Timeout if error.may_have_been_written() => {
                error.advise(StateTopic::SHARE_GROUPS.advice(brokers))
            }
            _ => error.or_needs_share_groups(),
        })
    }

    /// Forgets a share group's offsets in whole topics. The group must have no members.
    pub async fn delete_share_group_offsets(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String> {
        let id = GroupId(str_bytes(group));
        let ask = move |call, topics| delete(call, id.clone(), topics);
        let outcomes = self.dispatch(without_input(topics), |_| Route::group(group), ask).await;
        outcomes.map_errors(Error::or_needs_share_groups)
    }
}

/// Asks about these partitions, or else about all.
async fn fetch(
    call: Call,
    group: GroupId,
    partitions: Option<Vec<(TopicPartition, ())>>,
) -> ItemResults<TopicPartition, SharePartitionOffset> {
    let topics = partitions.map(|partitions| {
        let topics = by_topic(partitions.iter().map(|(p, ())| (p, p.partition()))).into_iter();
        Vec::from_iter(topics.map(|(name, partitions)| {
            DescribeShareGroupOffsetsRequestTopic::default()
                .with_topic_name(topic_name(&name))
                .with_partitions(partitions)
        }))
    });
    let asked = DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(group.clone())
        .with_topics(topics);
    let request = messages::DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]);
    let groups = call.read(&DescribeShareGroupOffsetsRequest(request)).await?.groups;
    let found =
        groups.iter().find(|it| it.group_id == group.0).ok_or_else(missing_from_response)?;
    Error::check_with(found.error_code, Some(&found.error_message))?;

    let mut answers = Vec::new();
    for topic in &found.topics {
        // The partitions share one copy of the name, however long the broker has made it.
        let name: Arc<str> = topic.topic_name.as_str().into();
        answers.extend(topic.partitions.iter().map(|entry| {
            let offset = SharePartitionOffset {
                start_offset: Some(entry.start_offset).filter(|&offset| offset >= 0),
                lag: entry.lag.try_into().ok(),
            };
            let outcome = Error::check_with(entry.error_code, Some(&entry.error_message));
            (TopicPartition::new(name.clone(), entry.partition_index), outcome.map(|()| offset))
        }));
    }
    Ok(answers)
}

async fn alter(
    call: Call,
    group: GroupId,
    offsets: Vec<(TopicPartition, i64)>,
) -> ItemResults<TopicPartition, ()> {
    // Kafka stores a negative offset, and after a negative partition it cannot delete the group.
    let (negative, offsets): (Vec<_>, Vec<_>) =
        offsets.into_iter().partition(|(p, offset)| p.partition() < 0 || *offset < 0);
    let refusal = Error::new(ErrorKind::InvalidInput, "a partition or offset cannot be negative");
    let mut answers = Vec::from_iter(negative.into_iter().map(|(p, _)| (p, Err(refusal.clone()))));
    if offsets.is_empty() {
        return Ok(answers);
    }

    let partitions = offsets.iter().map(|(partition, offset)| {
        let entry = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(*offset);
        (partition, entry.with_partition_index(partition.partition()))
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(topic_name(&name))
            .with_partitions(partitions)
    });
    let request =
        AlterShareGroupOffsetsRequest::default().with_group_id(group).with_topics(topics.collect());
    let response = call.change(&request).await?;
    check_change(response.error_code, response.error_message.as_deref())?;

    for topic in response.responses {
        let name: Arc<str> = topic.topic_name.as_str().into();
        answers.extend(topic.partitions.iter().map(|result| {
            let partition = TopicPartition::new(name.clone(), result.partition_index);
            (partition, check_change(result.error_code, result.error_message.as_deref()))
        }));
    }
    Ok(answers)
}

async fn delete(call: Call, group: GroupId, topics: Vec<(String, ())>) -> ItemResults<String, ()> {
    let topics = topics.iter().map(|(name, ())| {
        DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic_name(name))
    });
    let request = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(group)
        .with_topics(topics.collect());
    let response = call.change(&request).await?;
    check_change(response.error_code, response.error_message.as_deref())?;
    let results = response.responses.iter().map(|result| {
        let outcome = check_change(result.error_code, result.error_message.as_deref());
        (result.topic_name.to_string(), outcome)
    });
    Ok(results.collect())
}

fn check_change(code: i16, explanation: Option<&str>) -> Result<()> {
    let has_members = ErrorCode::new(code) == ErrorCode::NON_EMPTY_GROUP;
    Error::check_with(code, if has_members { Some(HAS_MEMBERS) } else { explanation })
}

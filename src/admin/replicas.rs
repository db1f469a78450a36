//! Moving partitions between brokers, and choosing their leaders.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{broker_ids, topic_name};

description! {
    /// A partition on its way to other brokers.
    pub struct Reassignment {
        /// The old replicas and the new ones together.
        replicas: Vec<i32> => &[i32],
        /// The brokers that are still copying it.
        adding: Vec<i32> => &[i32],
        /// The brokers that will drop it.
        removing: Vec<i32> => &[i32],
    }
}

/// Which replica an election makes the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Election {
    /// The first of the partition's replicas, if it is in sync.
    Preferred = 0,
    /// Any live replica of a partition that has no leader. The records that it lacks are lost.
    Unclean = 1,
}

impl Admin {
    /// Starts to move each partition to these brokers, the preferred leader first. It needs Kafka
    /// 2.4, as do the other calls on reassignments.
    pub async fn reassign_partitions(
        &self,
        targets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<Vec<i32>>)>,
    ) -> Outcomes<TopicPartition> {
        let targets: Vec<_> =
            targets.into_iter().map(|(p, brokers)| (p.into(), Some(brokers.into()))).collect();
        self.dispatch(targets, |_| Route::Controller, reassign).await
    }

    /// Stops moves that are under way, and leaves the partitions where they were.
    pub async fn cancel_reassignments(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition> {
        let targets: Vec<_> = partitions.into_iter().map(|p| (p.into(), None)).collect();
        self.dispatch(targets, |_| Route::Controller, reassign).await
    }

    /// The moves that are under way.
    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>> {
        self.dispatch_one(Route::Controller, list).await
    }

    /// Holds an election in each partition. One that needs none counts as a success.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition> {
        let ask = move |call, partitions| elect(call, election, partitions);
        self.dispatch(without_input(partitions), |_| Route::Controller, ask).await
    }
}

async fn reassign(
    call: Call,
    targets: Vec<(TopicPartition, Option<Vec<i32>>)>,
) -> ItemResults<TopicPartition, ()> {
    let partitions = targets.iter().map(|(partition, brokers)| {
        let entry = ReassignablePartition::default()
            .with_partition_index(partition.partition())
            .with_replicas(brokers.as_ref().map(|ids| ids.iter().copied().map(BrokerId).collect()));
        (partition, entry)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        ReassignableTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
    });
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(call.timeout_ms())
        .with_topics(topics.collect());
    let response = call.change(&request).await?;
    Error::check_with(response.error_code, response.error_message.as_deref())?;

    let mut answers = Vec::new();
    for topic in response.responses {
        answers.extend(topic.partitions.iter().map(|result| {
            let partition = TopicPartition::new(topic.name.as_str(), result.partition_index);
            (partition, Error::check_with(result.error_code, result.error_message.as_deref()))
        }));
    }
    Ok(answers)
}

async fn list(call: Call) -> Result<BTreeMap<TopicPartition, Reassignment>> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_timeout_ms(call.timeout_ms())
        .with_topics(None);
    let response = call.read(&request).await?;
    Error::check_with(response.error_code, response.error_message.as_deref())?;

    let mut moves = BTreeMap::new();
    for topic in response.topics {
        moves.extend(topic.partitions.iter().map(|entry| {
            let reassignment = Reassignment {
                replicas: broker_ids(&entry.replicas),
                adding: broker_ids(&entry.adding_replicas),
                removing: broker_ids(&entry.removing_replicas),
            };
            (TopicPartition::new(topic.name.as_str(), entry.partition_index), reassignment)
        }));
    }
    Ok(moves)
}

async fn elect(
    call: Call,
    election: Election,
    partitions: Vec<(TopicPartition, ())>,
) -> ItemResults<TopicPartition, ()> {
    let numbers = partitions.iter().map(|(partition, ())| (partition, partition.partition()));
    let topics = by_topic(numbers).into_iter().map(|(name, numbers)| {
        TopicPartitions::default().with_topic(topic_name(&name)).with_partitions(numbers)
    });
    let request = ElectLeadersRequest::default()
        .with_election_type(election as i8)
        .with_topic_partitions(Some(topics.collect()))
        .with_timeout_ms(call.timeout_ms());
    let response = call.change(&request).await?;
    Error::check(response.error_code)?;

    let mut answers = Vec::new();
    for topic in response.replica_election_results {
        answers.extend(topic.partition_result.iter().map(|result| {
            let outcome = match ErrorCode::new(result.error_code) {
                ErrorCode::ELECTION_NOT_NEEDED => Ok(()),
                _ => Error::check_with(result.error_code, result.error_message.as_deref()),
            };
            (TopicPartition::new(topic.topic.as_str(), result.partition_id), outcome)
        }));
    }
    Ok(answers)
}

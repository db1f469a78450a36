//! Creating, describing, growing and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::wire::{broker_ids, str_bytes, topic_name};

/// From this version on, a topic to delete may be named by its id, and so has a struct.
const DELETE_BY_STRUCT: i16 = 6;

/// A topic to create. What is not set takes the broker's default, which needs Kafka 2.4.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    replicas: Vec<Vec<i32>>,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: impl Into<String>) -> Self {
        let (replicas, configs) = Default::default();
        Self { name: name.into(), partitions: None, replication_factor: None, replicas, configs }
    }

    /// How many partitions it has.
    pub fn partitions(mut self, count: i32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// How many brokers hold each partition.
    pub fn replication_factor(mut self, factor: i16) -> Self {
        self.replication_factor = Some(factor);
        self
    }

    /// The brokers of each partition in turn, the preferred leader first. This takes the place of
    /// a partition count and a replication factor.
    pub fn replicas(mut self, brokers: impl IntoIterator<Item = impl Into<Vec<i32>>>) -> Self {
        self.replicas = brokers.into_iter().map(Into::into).collect();
        self
    }

    /// One of the topic's configs, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }

    fn to_wire(&self) -> CreatableTopic {
        let assignments = (0..).zip(&self.replicas).map(|(partition, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(partition)
                .with_broker_ids(brokers.iter().copied().map(BrokerId).collect())
        });
        let configs = self.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(str_bytes(name))
                .with_value(Some(str_bytes(value)))
        });
        CreatableTopic::default()
            .with_name(topic_name(&self.name))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect())
    }
}

description! {
    /// A topic and its partitions.
    pub struct TopicDescription {
        /// Its name.
        name: String => &str,
        /// Its id, which changes when it is deleted and recreated. Brokers before 2.8 have none.
        id: Option<u128>,
        /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
        is_internal: bool,
        /// Its partitions, by number.
        partitions: Vec<PartitionDescription> => &[PartitionDescription],
    }
}

description! {
    /// Where one partition lives.
    pub struct PartitionDescription {
        /// Its number.
        partition: i32,
        /// The broker that leads it, if any does.
        leader: Option<i32>,
        /// The brokers that hold it, the preferred leader first.
        replicas: Vec<i32> => &[i32],
        /// The replicas that are up to date.
        in_sync_replicas: Vec<i32> => &[i32],
    }
}

impl Admin {
    /// Creates topics. Other brokers learn of them a moment later.
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Outcomes<String> {
        let topics: Vec<_> = topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
        self.dispatch(topics, |_| Route::Controller, create).await
    }

    /// Deletes topics, with all their records.
    pub async fn delete_topics(
        &self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String> {
        self.dispatch(without_input(names), |_| Route::Controller, delete).await
    }

    /// Every topic that the caller may describe, by name, Kafka's own included.
    pub async fn list_topics(&self) -> Result<Vec<TopicDescription>> {
        self.dispatch_one(Route::Controller, |call| async move {
            let mut topics = metadata(&call, None).await?;
            topics.sort_by(|(a, _), (b, _)| a.cmp(b));
            topics.into_iter().map(|(_, topic)| topic).collect()
        })
        .await
    }

    /// Describes topics by a fresh answer from the cluster. It never creates one.
    pub async fn describe_topics(
        &self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String, TopicDescription> {
        let describe = |call: Call, names: Vec<(String, ())>| async move {
            let topic = |(name, ()): &(String, ())| {
                MetadataRequestTopic::default().with_name(Some(topic_name(name)))
            };
            metadata(&call, Some(names.iter().map(topic).collect())).await
        };
        self.dispatch(without_input(names), |_| Route::Controller, describe).await
    }

    /// Grows each topic to a total number of partitions. This moves keys to other partitions.
    #[doc(alias("createPartitions", "create_partitions"))]
    pub async fn add_partitions(
        &self,
        totals: impl IntoIterator<Item = (impl Into<String>, i32)>,
    ) -> Outcomes<String> {
        let totals = totals.into_iter().map(|(name, total)| (name.into(), total, Vec::new()));
        self.add_partitions_on(Vec::from_iter(totals)).await
    }

    /// Like [`add_partitions`](Self::add_partitions), with the brokers of each added partition in
    /// turn, the preferred leader first. With none, the cluster chooses.
    pub async fn add_partitions_on(
        &self,
        totals: impl IntoIterator<Item = (impl Into<String>, i32, Vec<Vec<i32>>)>,
    ) -> Outcomes<String> {
        let totals: Vec<_> = (totals.into_iter())
            .map(|(name, total, replicas)| (name.into(), NewPartitions { total, replicas }))
            .collect();
        self.dispatch(totals, |_| Route::Controller, grow).await
    }
}

async fn create(call: Call, topics: Vec<(String, NewTopic)>) -> ItemResults<String, ()> {
    let request = CreateTopicsRequest::default()
        .with_topics(topics.iter().map(|(_, topic)| topic.to_wire()).collect())
        .with_timeout_ms(call.timeout_ms())
        .with_validate_only(call.validate_only());
    let results = call.submit(&request).await?.topics.into_iter();
    Ok(results
        .map(|r| (r.name.to_string(), Error::check_with(r.error_code, r.error_message.as_deref())))
        .collect())
}

async fn delete(call: Call, names: Vec<(String, ())>) -> ItemResults<String, ()> {
    let names = names.iter().map(|(name, ())| topic_name(name));
    let request = DeleteTopicsRequest::default().with_timeout_ms(call.timeout_ms());
    let request = if call.connection().version::<DeleteTopicsRequest>()? >= DELETE_BY_STRUCT {
        request.with_topics(names.map(|n| DeleteTopicState::default().with_name(Some(n))).collect())
    } else {
        request.with_topic_names(names.collect())
    };
    let results = call.change(&request).await?.responses.into_iter();
    Ok(results
        .filter_map(|r| {
            Some((r.name?.to_string(), Error::check_with(r.error_code, r.error_message.as_deref())))
        })
        .collect())
}

#[derive(Clone, PartialEq)]
struct NewPartitions {
    total: i32,
    replicas: Vec<Vec<i32>>,
}

async fn grow(call: Call, totals: Vec<(String, NewPartitions)>) -> ItemResults<String, ()> {
    let topics = totals.iter().map(|(name, NewPartitions { total, replicas })| {
        let assignments = replicas.iter().map(|brokers| {
            CreatePartitionsAssignment::default()
                .with_broker_ids(brokers.iter().copied().map(BrokerId).collect())
        });
        CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(*total)
            .with_assignments((!replicas.is_empty()).then(|| assignments.collect()))
    });
    let request = CreatePartitionsRequest::default()
        .with_topics(topics.collect())
        .with_timeout_ms(call.timeout_ms())
        .with_validate_only(call.validate_only());
    let results = call.submit(&request).await?.results.into_iter();
    Ok(results
        .map(|r| (r.name.to_string(), Error::check_with(r.error_code, r.error_message.as_deref())))
        .collect())
}

async fn metadata(
    call: &Call,
    topics: Option<Vec<MetadataRequestTopic>>,
) -> ItemResults<String, TopicDescription> {
    let request =
        MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
    let response = call.read(&request).await?;
    Error::check(response.error_code)?;
    let topics = response.topics.iter().filter_map(|topic| {
        let name = topic.name.as_ref()?.to_string();
        Some((name.clone(), Error::check(topic.error_code).map(|()| describe(name, topic))))
    });
    Ok(topics.collect())
}

fn describe(name: String, topic: &MetadataResponseTopic) -> TopicDescription {
    let partitions = topic.partitions.iter().map(|partition| PartitionDescription {
        partition: partition.partition_index,
        leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
        replicas: broker_ids(&partition.replica_nodes),
        in_sync_replicas: broker_ids(&partition.isr_nodes),
    });
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort_by_key(PartitionDescription::partition);
    let id = Some(topic.topic_id.as_u128()).filter(|&id| id != 0);
    TopicDescription { name, id, is_internal: topic.is_internal, partitions }
}

//! CreateTopics, DeleteTopics, CreatePartitions and DeleteRecords.
//!
//! Only the controller takes the first three, as in a cluster on ZooKeeper, so that a test sees
//! whether a client follows it. A KRaft broker would forward them.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse,
};
use uuid::Uuid;

use super::{Context, Handler, code_of, named, text};
use crate::layout::{Placement, TopicConfig};
use crate::state::State;
use crate::{Code, TopicPartition, TopicSpec};

impl Handler for CreateTopicsRequest {
    type Response = CreateTopicsResponse;

    async fn handle(&self, cx: &Context<'_>) -> CreateTopicsResponse {
        let topics = self.topics.iter().map(|topic| {
            control(cx, &topic.name, |state| create(state, topic, self.validate_only))
                .unwrap_or_else(|code| CreatableTopicResult::default().with_error_code(code.code()))
                .with_name(topic.name.clone())
                .with_error_message(None)
        });
        CreateTopicsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_topics(topics.collect())
    }
}

fn create(
    state: &mut State,
    topic: &CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult, Code> {
    let mut assignments = Vec::from_iter(&topic.assignments);
    assignments.sort_by_key(|assignment| assignment.partition_index);
    let mut spec = TopicSpec::new(topic.name.as_str(), topic.num_partitions);
    if let Some(first) = assignments.first() {
        if (topic.num_partitions, topic.replication_factor) != (-1, -1) {
            return Err(Code::InvalidRequest);
        }
        if !assignments.iter().zip(0..).all(|(it, index)| it.partition_index == index) {
            return Err(Code::InvalidReplicaAssignment);
        }
        spec.partitions = assignments.len() as i32;
        spec.replication = Some(first.broker_ids.len());
    } else {
        if topic.num_partitions == -1 {
            spec.partitions = state.settings.auto_create_partitions.unwrap_or(1);
        }
        spec.replication = Some(topic.replication_factor).filter(|&n| n != -1).map(|n| n as usize);
    }
    topic.configs.iter().try_for_each(|config| configure(&mut spec.config, config))?;
    let replicas = assignments.iter().map(|assignment| &assignment.broker_ids[..]);
    let placements = placements(state, replicas, spec.replication.unwrap_or_default())?;
    let result = CreatableTopicResult::default()
        .with_replication_factor(state.check_new_topic(&spec)? as i16)
        .with_num_partitions(spec.partitions);
    if validate_only {
        return Ok(result);
    }
    let id = state.create_topic(spec)?;
    place_last(state, &topic.name, placements)?;
    Ok(result.with_topic_id(id))
}

/// Settings that the mock does not act on are accepted and forgotten.
fn configure(config: &mut TopicConfig, entry: &CreatableTopicConfig) -> Result<(), Code> {
    let value = entry.value.as_deref().ok_or(Code::InvalidConfig)?;
    match entry.name.as_str() {
        "max.message.bytes" => {
            config.max_message_bytes = value.parse().map_err(|_| Code::InvalidConfig)?;
        }
        "cleanup.policy" => config.compacted = value.contains("compact"),
        "message.timestamp.type" => config.log_append_time = value == "LogAppendTime",
        _ => {}
    }
    Ok(())
}

impl Handler for CreatePartitionsRequest {
    type Response = CreatePartitionsResponse;

    async fn handle(&self, cx: &Context<'_>) -> CreatePartitionsResponse {
        let results = self.topics.iter().map(|topic| {
            let result = control(cx, &topic.name, |state| grow(state, topic, self.validate_only));
            CreatePartitionsTopicResult::default()
                .with_name(topic.name.clone())
                .with_error_code(code_of(&result))
        });
        CreatePartitionsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_results(results.collect())
    }
}

fn grow(state: &mut State, topic: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Code> {
    let present = state.layout.topic(&topic.name)?;
    let added = topic.count.saturating_sub(present.partitions.len() as i32);
    state.check_room(added)?;
    if topic.assignments.as_ref().is_some_and(|given| given.len() != added as usize) {
        return Err(Code::InvalidReplicaAssignment);
    }
    let replicas = topic.assignments.iter().flatten().map(|it| &it.broker_ids[..]);
    let placements = placements(state, replicas, present.replication)?;
    if validate_only {
        return Ok(());
    }
    state.grow_topic(&topic.name, topic.count)?;
    place_last(state, &topic.name, placements)
}

fn placements<'a>(
    state: &State,
    replicas: impl Iterator<Item = &'a [BrokerId]>,
    replication: usize,
) -> Result<Vec<Placement>, Code> {
    let placements = replicas.map(|ids| {
        let replicas: Vec<i32> = ids.iter().map(|id| id.0).collect();
        let known = replicas.iter().filter(|id| state.layout.brokers.contains_key(id));
        let sound = ids.len() == replication && BTreeSet::from_iter(known).len() == replication;
        let leader = replicas.iter().copied().find(|&id| state.layout.is_running(id));
        let placement = Placement::new(leader, replicas);
        (sound && leader.is_some()).then_some(placement).ok_or(Code::InvalidReplicaAssignment)
    });
    placements.collect()
}

/// Puts a topic's newest partitions where the request wants them.
fn place_last(state: &mut State, topic: &str, placements: Vec<Placement>) -> Result<(), Code> {
    let partitions = &mut state.layout.topic_mut(topic)?.partitions;
    partitions.truncate(partitions.len() - placements.len());
    partitions.extend(placements);
    Ok(())
}

impl Handler for DeleteTopicsRequest {
    type Response = DeleteTopicsResponse;

    async fn handle(&self, cx: &Context<'_>) -> DeleteTopicsResponse {
        let by_name = self.topic_names.iter().map(|name| (Some(name), Uuid::nil()));
        let topics = by_name.chain(self.topics.iter().map(|it| (it.name.as_ref(), it.topic_id)));
        let results = topics.map(|(name, id)| {
            let name = match name {
                Some(name) => Ok(name.clone()),
                None => cx.state().layout.name_of(id).map(text),
            };
            let result = name.clone().and_then(|name| {
                control(cx, &name, |state| {
                    let id = state.layout.topic(&name)?.id;
                    state.delete_topic(&name).map(|()| id)
                })
            });
            DeletableTopicResult::default()
                .with_name(name.ok())
                .with_topic_id(result.unwrap_or(id))
                .with_error_code(code_of(&result))
        });
        DeleteTopicsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_responses(results.collect())
    }
}

fn control<T>(
    cx: &Context<'_>,
    topic: &str,
    work: impl FnOnce(&mut State) -> Result<T, Code>,
) -> Result<T, Code> {
    cx.attempt_on(topic, -1, || {
        let mut state = cx.state();
        (state.layout.controller == cx.broker).then_some(()).ok_or(Code::NotController)?;
        work(&mut state)
    })
}

impl Handler for DeleteRecordsRequest {
    type Response = DeleteRecordsResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topics.iter().flat_map(|topic| {
            named(&topic.name, topic.partitions.iter().map(|it| it.partition_index))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> DeleteRecordsResponse {
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                let result = cx.attempt_on(&topic.name, it.partition_index, || {
                    delete_records(cx, &topic.name, it.partition_index, it.offset)
                });
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(it.partition_index)
                    .with_low_watermark(result.unwrap_or(-1))
                    .with_error_code(code_of(&result))
            });
            DeleteRecordsTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        DeleteRecordsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_topics(topics.collect())
    }
}

fn delete_records(cx: &Context<'_>, topic: &str, partition: i32, offset: i64) -> Result<i64, Code> {
    let mut state = cx.state();
    state.layout.placement(topic, partition)?.check_leader(cx.broker, -1)?;
    let log = state.log_mut(topic, partition)?;
    let before = if offset == -1 { log.end() } else { offset };
    if !(0..=log.end()).contains(&before) {
        return Err(Code::OffsetOutOfRange);
    }
    log.delete_before(before);
    Ok(log.start())
}

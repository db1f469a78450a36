//! ListOffsets and OffsetForLeaderEpoch, which ask a leader about places in its log.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};

use super::{Context, Handler, code_of, is_listed, named};
use crate::state::State;
use crate::{Code, TopicPartition};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

const CONSUMER: i32 = -1;

impl Handler for ListOffsetsRequest {
    type Response = ListOffsetsResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topics.iter().flat_map(|topic| {
            named(&topic.name, topic.partitions.iter().map(|asked| asked.partition_index))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> ListOffsetsResponse {
        let state = cx.state();
        let mut mentions = BTreeMap::<_, usize>::new();
        for topic in &self.topics {
            for asked in &topic.partitions {
                *mentions.entry((&topic.name, asked.partition_index)).or_default() += 1;
            }
        }
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let index = asked.partition_index;
                cx.attempt_on(&topic.name, index, || match mentions[&(&topic.name, index)] {
                    1 => look_up(self, &state, cx, &topic.name, asked),
                    _ => Err(Code::InvalidRequest),
                })
                .unwrap_or_else(|code| not_found().with_error_code(code.code()))
                .with_partition_index(index)
            });
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.filter(|found| is_listed(found.error_code)).collect())
        });
        ListOffsetsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_topics(topics.collect())
    }
}

fn look_up(
    request: &ListOffsetsRequest,
    state: &State,
    cx: &Context<'_>,
    topic: &str,
    asked: &ListOffsetsPartition,
) -> Result<ListOffsetsPartitionResponse, Code> {
    let placement = state.layout.placement(topic, asked.partition_index)?;
    placement.check_leader(cx.broker, asked.current_leader_epoch)?;
    let log = state.log(topic, asked.partition_index)?;
    // The isolation level binds only consumers.
    let end = log.visible_end(request.isolation_level == 1 && request.replica_id == CONSUMER);
    let at_time = |timestamp| {
        let record = log.find_time(timestamp).filter(|record| record.offset() < end)?;
        Some((record.offset(), record.timestamp()))
    };
    let found = match (asked.timestamp, cx.version) {
        (LATEST, _) => Some((end, -1)),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Some((log.start(), -1)),
        (MAX_TIMESTAMP, 7..) => log.max_timestamp().and_then(at_time),
        (LATEST_TIERED, 9..) => None,
        (..0, _) => return Err(Code::UnsupportedVersion),
        (timestamp, _) => at_time(timestamp),
    };
    let Some((offset, timestamp)) = found else { return Ok(not_found()) };
    let epoch = match asked.timestamp {
        _ if cx.version < 4 => -1,
        LATEST => placement.epoch,
        _ => log.epoch_at(offset),
    };
    Ok(not_found().with_offset(offset).with_timestamp(timestamp).with_leader_epoch(epoch))
}

fn not_found() -> ListOffsetsPartitionResponse {
    ListOffsetsPartitionResponse::default()
}

impl Handler for OffsetForLeaderEpochRequest {
    type Response = OffsetForLeaderEpochResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topics.iter().flat_map(|topic| {
            named(&topic.topic, topic.partitions.iter().map(|asked| asked.partition))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> OffsetForLeaderEpochResponse {
        let state = cx.state();
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let result = cx.attempt_on(&topic.topic, asked.partition, || {
                    let placement = state.layout.placement(&topic.topic, asked.partition)?;
                    placement.check_leader(cx.broker, asked.current_leader_epoch)?;
                    Ok(state.log(&topic.topic, asked.partition)?.end_of_epoch(asked.leader_epoch))
                });
                let (epoch, end) = result.ok().flatten().unwrap_or((-1, -1));
                EpochEndOffset::default()
                    .with_partition(asked.partition)
                    .with_error_code(code_of(&result))
                    .with_leader_epoch(epoch)
                    .with_end_offset(end)
            });
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic.clone())
                .with_partitions(partitions.filter(|found| is_listed(found.error_code)).collect())
        });
        OffsetForLeaderEpochResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_topics(topics.collect())
    }
}

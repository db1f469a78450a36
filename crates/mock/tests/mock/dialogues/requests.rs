//! Requests about partition 0 of one topic, with the usual fields filled in.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::RecordBatchDecoder;
use uuid::Uuid;

use super::peer::{Peer, is_transient};

/// A producer's id and epoch.
pub(crate) type Producer = (i64, i16);

pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) id: Uuid,
}

pub(crate) fn text<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from_string(string.to_owned()).into()
}

/// A batch of up to seven records without keys.
pub(crate) fn batch(
    count: u8,
    (id, epoch): Producer,
    sequence: i32,
    transactional: bool,
) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_i16(if transactional { 0x10 } else { 0 });
    body.put_i32(i32::from(count) - 1);
    body.put_i64(time(0));
    body.put_i64(time(count - 1));
    body.put_i64(id);
    body.put_i16(epoch);
    body.put_i32(sequence);
    body.put_i32(count.into());
    for index in 0..count {
        body.extend([14, 0, 20 * index, 2 * index, 1, 2, b'v', 0]);
    }
    let mut batch = vec![0; 8];
    batch.put_i32(body.len() as i32 + 9);
    batch.put_i32(-1);
    batch.put_u8(2);
    batch.put_u32(crc32c::crc32c(&body));
    [batch, body].concat()
}

/// The time of a batch's record. It is recent, or retention would take it.
pub(crate) fn time(index: u8) -> i64 {
    static START: std::sync::LazyLock<i64> = std::sync::LazyLock::new(|| {
        std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
    });
    *START + 10 * i64::from(index)
}

pub(crate) fn plain_batch(count: u8) -> Vec<u8> {
    batch(count, (-1, -1), -1, false)
}

pub(crate) fn produce(topic: &Topic, batch: Vec<u8>) -> ProduceRequest {
    let data = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = TopicProduceData::default().with_name(text(&topic.name)).with_topic_id(topic.id);
    let topics = vec![topic.with_partition_data(vec![data])];
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(topics)
}

pub(crate) fn fetch(topic: &Topic, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default().with_fetch_offset(offset);
    let topic = FetchTopic::default().with_topic(text(&topic.name)).with_topic_id(topic.id);
    let topic = topic.with_partitions(vec![partition.with_partition_max_bytes(1 << 20)]);
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

/// The offsets in fetched data, markers included.
pub(crate) fn offsets_in(data: &PartitionData) -> Vec<i64> {
    let sets = RecordBatchDecoder::decode_all(&mut data.records.clone().unwrap()).unwrap();
    sets.iter().flat_map(|set| &set.records).map(|record| record.offset).collect()
}

pub(crate) fn list_offsets(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_partition_index(partition);
    let topic = ListOffsetsTopic::default().with_name(text(&topic.name));
    let topics = vec![topic.with_partitions(vec![partition.with_timestamp(timestamp)])];
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics)
}

pub(crate) fn offset_fetch(group: &str, topic: &Topic) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(text(&topic.name));
    let topics = vec![topic.with_partition_indexes(vec![0])];
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(topics))
}

pub(crate) fn commit(
    group: &str,
    topic: &Topic,
    member: (&str, i32),
    offset: i64,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(&topic.name));
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member.0))
        .with_generation_id_or_member_epoch(member.1)
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

pub(crate) fn join(group: &str, member_id: &str, protocols: &[&str]) -> JoinGroupRequest {
    let protocols =
        protocols.iter().map(|name| JoinGroupRequestProtocol::default().with_name(text(name)));
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member_id))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(90_000)
        .with_protocol_type("test".into())
        .with_protocols(protocols.collect())
}

/// Each member's assignment is its own id.
pub(crate) fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = joined.members.iter().map(|member| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(Bytes::from(member.member_id.clone()))
    });
    SyncGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(assignments.collect())
}

pub(crate) fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
}

/// A heartbeat of the consumer protocol, with every field.
pub(crate) fn consumer_beat(
    group: &str,
    topic: &Topic,
    (member_id, epoch): (&str, i32),
    owned: &[i32],
) -> ConsumerGroupHeartbeatRequest {
    let partitions =
        TopicPartitions::default().with_topic_id(topic.id).with_partitions(owned.into());
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member_id))
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(30_000)
        .with_subscribed_topic_names(Some(vec![text(&topic.name)]))
        .with_topic_partitions(Some(if owned.is_empty() { vec![] } else { vec![partitions] }))
}

pub(crate) fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Vec<i32> {
    let topics = response.assignment.iter().flat_map(|it| &it.topic_partitions);
    let mut partitions: Vec<i32> = topics.flat_map(|it| it.partitions.clone()).collect();
    partitions.sort();
    partitions
}

pub(crate) fn init_producer(id: Option<&str>) -> InitProducerIdRequest {
    let request = InitProducerIdRequest::default().with_transactional_id(id.map(text));
    request.with_transaction_timeout_ms(60_000)
}

impl Peer {
    pub(crate) async fn produce(
        &mut self,
        request: &ProduceRequest,
        version: i16,
    ) -> PartitionProduceResponse {
        self.call(request, version).await.responses.remove(0).partition_responses.remove(0)
    }

    pub(crate) async fn fetch(&mut self, request: &FetchRequest, version: i16) -> PartitionData {
        self.call(request, version).await.responses.remove(0).partitions.remove(0)
    }

    pub(crate) async fn commit(&mut self, request: &OffsetCommitRequest, version: i16) -> i16 {
        self.call(request, version).await.topics[0].partitions[0].error_code
    }

    pub(crate) async fn init_producer(&mut self, id: Option<&str>) -> Producer {
        let response = self.until(&init_producer(id), 4, |it| !is_transient(it.error_code)).await;
        assert_eq!(response.error_code, 0);
        (response.producer_id.0, response.producer_epoch)
    }

    pub(crate) async fn end_of_epoch(&mut self, topic: &Topic, epoch: i32) -> (i32, i64) {
        let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
        let topic = OffsetForLeaderTopic::default().with_topic(text(&topic.name));
        let request = OffsetForLeaderEpochRequest::default().with_replica_id((-1).into());
        let response =
            self.call(&request.with_topics(vec![topic.with_partitions(partitions)]), 4).await;
        let end = &response.topics[0].partitions[0];
        (end.leader_epoch, end.end_offset)
    }
}

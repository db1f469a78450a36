//! A member of a share group that reads partition 0 of one topic.

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{
    share_acknowledge_request as acknowledge, share_fetch_request as fetch, *,
};
use kafka_protocol::protocol::{Decodable, Request};
use kafka_protocol::records::RecordBatchDecoder;

use super::peer::{Peer, encode};
use super::requests::{Topic, text};

pub(crate) const GAP: &[i8] = &[0];
pub(crate) const ACCEPT: &[i8] = &[1];
pub(crate) const RELEASE: &[i8] = &[2];
pub(crate) const REJECT: &[i8] = &[3];
pub(crate) const RENEW: &[i8] = &[4];

/// The first offset, the last offset and the types.
pub(crate) type Acknowledgement = (i64, i64, &'static [i8]);

pub(crate) struct ShareMember {
    pub(crate) peer: Peer,
    /// The epoch of the session's next request.
    pub(crate) epoch: i32,
    pub(crate) record_limit: bool,
    pub(crate) is_renew_ack: bool,
    group: String,
    id: &'static str,
    topic_id: uuid::Uuid,
}

impl ShareMember {
    pub(crate) fn new(peer: Peer, group: &str, topic: &Topic, id: &'static str) -> Self {
        let (group, topic_id) = (group.to_owned(), topic.id);
        Self { peer, epoch: 0, record_limit: false, is_renew_ack: false, group, id, topic_id }
    }

    pub(crate) fn request(&self, max_records: i32, acks: &[Acknowledgement]) -> ShareFetchRequest {
        let batches = acks.iter().map(|&(first, last, types)| {
            let batch = fetch::AcknowledgementBatch::default().with_first_offset(first);
            batch.with_last_offset(last).with_acknowledge_types(types.into())
        });
        let partition =
            fetch::FetchPartition::default().with_acknowledgement_batches(batches.collect());
        let topic = fetch::FetchTopic::default().with_topic_id(self.topic_id);
        ShareFetchRequest::default()
            .with_group_id(Some(text(&self.group)))
            .with_member_id(Some(text(self.id)))
            .with_share_session_epoch(self.epoch)
            .with_max_wait_ms(200)
            .with_min_bytes(1)
            .with_max_bytes(1 << 20)
            .with_max_records(max_records)
            .with_batch_size(500)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub(crate) fn fetch_frame(&self, request: &ShareFetchRequest) -> Vec<u8> {
        self.version_2(request, 24, &[self.record_limit.into(), self.is_renew_ack.into()])
    }

    pub(crate) async fn call(&mut self, request: &ShareFetchRequest) -> ShareFetchResponse {
        self.peer.send_frame(&self.fetch_frame(request)).await;
        let response = self.peer.receive::<ShareFetchRequest>(1).await;
        self.epoch += i32::from(response.error_code == 0);
        response
    }

    pub(crate) async fn fetch(&mut self, request: &ShareFetchRequest) -> PartitionData {
        let response = self.call(request).await;
        assert_eq!(response.error_code, 0);
        response.responses.first().map(|it| it.partitions[0].clone()).unwrap_or_default()
    }

    /// Fetches once.
    pub(crate) async fn poll(&mut self, max_records: i32) -> PartitionData {
        self.fetch(&self.request(max_records, &[])).await
    }

    /// Fetches until it acquires something.
    pub(crate) async fn take(&mut self, max_records: i32) -> PartitionData {
        let attempts = async {
            loop {
                let data = self.poll(max_records).await;
                assert_eq!(data.error_code, 0);
                if !data.acquired_records.is_empty() {
                    return data;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(20), attempts).await.expect("no records came")
    }

    pub(crate) fn acknowledge_frame(&self, acks: &[Acknowledgement]) -> Vec<u8> {
        let batches = acks.iter().map(|&(first, last, types)| {
            let batch = acknowledge::AcknowledgementBatch::default().with_first_offset(first);
            batch.with_last_offset(last).with_acknowledge_types(types.into())
        });
        let partition = acknowledge::AcknowledgePartition::default()
            .with_acknowledgement_batches(batches.collect());
        let topic = acknowledge::AcknowledgeTopic::default().with_topic_id(self.topic_id);
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(text(&self.group)))
            .with_member_id(Some(text(self.id)))
            .with_share_session_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        self.version_2(&request, 4, &[self.is_renew_ack.into()])
    }

    /// Gives the request's error code, or else the partition's.
    pub(crate) async fn acknowledge(&mut self, acks: &[Acknowledgement]) -> i16 {
        self.peer.send_frame(&self.acknowledge_frame(acks)).await;
        let mut frame = self.peer.receive_frame().await.unwrap().split_off(5);
        let error_code = (&frame[4..]).get_i16();
        if error_code != 0 {
            return error_code;
        }
        self.epoch += 1;
        let before = frame.split_to(7);
        assert!(frame.get_i32() >= 1000, "version 2 gives the lock duration");
        let mut version_1 = Bytes::from([before, frame].concat());
        let response = ShareAcknowledgeResponse::decode(&mut version_1, 1).unwrap();
        assert_eq!(response.responses.is_empty(), acks.is_empty());
        response.responses.first().map_or(0, |topic| topic.partitions[0].error_code)
    }

    /// `kafka-protocol` lacks version 2, whose fields follow the ids and some bytes of numbers.
    fn version_2(&self, request: &impl Request, numbers: usize, added: &[u8]) -> Vec<u8> {
        let mut frame = encode(request, 1);
        frame[3] = 2;
        let (before, after) = frame.split_at(17 + self.group.len() + self.id.len() + numbers);
        [before, added, after].concat()
    }
}

/// The first offset, last offset and delivery count of each acquired range.
pub(crate) fn acquired(data: &PartitionData) -> Vec<(i64, i64, i16)> {
    let ranges = data.acquired_records.iter();
    ranges.map(|it| (it.first_offset, it.last_offset, it.delivery_count)).collect()
}

/// The offsets in the returned batches, markers included.
pub(crate) fn returned(data: &PartitionData) -> Vec<i64> {
    let sets = RecordBatchDecoder::decode_all(&mut data.records.clone().unwrap()).unwrap();
    sets.iter().flat_map(|set| &set.records).map(|record| record.offset).collect()
}

pub(crate) fn share_beat(
    group: &str,
    topic: &Topic,
    member_id: &str,
    epoch: i32,
) -> ShareGroupHeartbeatRequest {
    ShareGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member_id))
        .with_member_epoch(epoch)
        .with_subscribed_topic_names(Some(vec![text(&topic.name)]))
}

pub(crate) fn shared(response: &ShareGroupHeartbeatResponse) -> Vec<i32> {
    let topics = response.assignment.iter().flat_map(|it| &it.topic_partitions);
    let mut partitions: Vec<i32> = topics.flat_map(|it| it.partitions.clone()).collect();
    partitions.sort();
    partitions
}

pub(crate) fn set_configs(group: &str, configs: &[(&str, &str)]) -> IncrementalAlterConfigsRequest {
    let configs = configs.iter().map(|(name, value)| {
        AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default().with_resource_type(32);
    let resource = resource.with_resource_name(text(group)).with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

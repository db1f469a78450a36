//! Administration of topics and groups.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::*;

use super::requests::*;
use super::{Code, Scene, assert_code, create_topic, unique};

#[tokio::test]
async fn topics_are_created_grown_and_deleted() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    let mut replicated = create_topic(&unique(), 1, &[]);
    replicated.topics[0].replication_factor = 2;
    for (request, code) in [
        (create_topic(&topic.name, 1, &[]), Code::TopicAlreadyExists),
        (create_topic("a b", 1, &[]), Code::InvalidTopicException),
        (create_topic(&unique(), 0, &[]), Code::InvalidPartitions),
        (replicated, Code::InvalidReplicationFactor),
    ] {
        assert_code(peer.call(&request, 7).await.topics[0].error_code, code);
    }

    let grow = CreatePartitionsTopic::default().with_name(text(&topic.name)).with_assignments(None);
    let grow = CreatePartitionsRequest::default().with_topics(vec![grow.with_count(3)]);
    let grow = grow.with_timeout_ms(60_000);
    assert_eq!(peer.call(&grow, 3).await.results[0].error_code, 0);
    assert_code(peer.call(&grow, 3).await.results[0].error_code, Code::InvalidPartitions);
    let by_id = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
    let metadata = MetadataRequest::default().with_topics(Some(vec![by_id]));
    let grown = peer.until(&metadata, 12, |it| it.topics[0].partitions.len() == 3).await;
    assert_eq!(grown.topics[0].name, Some(text(&topic.name)));
    let cluster = peer.call(&DescribeClusterRequest::default(), 2).await;
    assert_eq!(Some(cluster.cluster_id), grown.cluster_id);
    assert_eq!(cluster.brokers[0].port, grown.brokers[0].port);

    let delete = DeleteTopicsRequest::default().with_topic_names(vec![text(&topic.name)]);
    assert_eq!(peer.call(&delete.with_timeout_ms(60_000), 5).await.responses[0].error_code, 0);
    let gone = peer.until(&metadata, 12, |it| it.topics[0].error_code != 0).await;
    assert_code(gone.topics[0].error_code, Code::UnknownTopicId);
    assert_code(peer.fetch(&fetch(topic, 0), 13).await.error_code, Code::UnknownTopicId);
}

#[tokio::test]
async fn deleting_records_moves_the_start_even_into_a_batch() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    peer.produce(&produce(topic, plain_batch(3)), 9).await;
    let mut delete = async |offset| {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let topic = DeleteRecordsTopic::default().with_name(text(&topic.name));
        let request = DeleteRecordsRequest::default().with_timeout_ms(60_000);
        let request = request.with_topics(vec![topic.with_partitions(partitions)]);
        peer.call(&request, 2).await.topics.remove(0).partitions.remove(0)
    };
    assert_code(delete(4).await.error_code, Code::OffsetOutOfRange);
    assert_eq!(delete(2).await.low_watermark, 2);
    assert_code(peer.fetch(&fetch(topic, 1), 12).await.error_code, Code::OffsetOutOfRange);
    assert_eq!(offsets_in(&peer.fetch(&fetch(topic, 2), 12).await), [0, 1, 2]);
}

#[tokio::test]
async fn a_classic_group_is_listed_and_described() {
    let (Scene { group, .. }, peer) = &mut Scene::new(1).await;
    let describe = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    assert_eq!(peer.call(&describe, 5).await.groups[0].group_state.as_str(), "Dead");
    assert_code(peer.call(&describe, 6).await.groups[0].error_code, Code::GroupIdNotFound);
    let joined = peer.call(&join(group, "", &["x"]), 3).await;
    peer.call(&sync(group, &joined), 4).await;

    let described = peer.call(&describe, 6).await.groups.remove(0);
    assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", "x"));
    assert_eq!(described.members[0].member_assignment, joined.member_id.as_bytes());
    for (state, found) in [("stable", true), ("Empty", false)] {
        let listed =
            peer.call(&ListGroupsRequest::default().with_states_filter(vec![text(state)]), 5).await;
        assert_eq!(listed.groups.iter().any(|it| it.group_id.as_str() == group), found);
    }
}

#[tokio::test]
async fn a_group_and_its_offsets_are_deleted_only_when_unused() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(1).await;
    let beat = |epoch| consumer_beat(group, topic, ("a", epoch), &[]);
    let epoch = peer.until(&beat(0), 1, |it| assigned(it) == [0]).await.member_epoch;
    assert_eq!(peer.commit(&commit(group, topic, ("a", epoch), 4), 9).await, 0);
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
    let described = peer.call(&describe, 1).await.groups.remove(0);
    assert_eq!((&*described.group_state, &*described.assignor_name), ("Stable", "uniform"));
    assert_eq!(described.members[0].assignment.topic_partitions[0].partitions, [0]);

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
    let offsets = OffsetDeleteRequestTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let forget =
        OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(vec![offsets]);
    assert_code(peer.call(&delete, 2).await.results[0].error_code, Code::NonEmptyGroup);
    let refused = peer.call(&forget, 0).await;
    assert_code(refused.topics[0].partitions[0].error_code, Code::GroupSubscribedToTopic);

    peer.call(&beat(-1), 1).await;
    assert_eq!(peer.call(&forget, 0).await.topics[0].partitions[0].error_code, 0);
    let fetched = peer.call(&offset_fetch(group, topic), 7).await;
    assert_eq!(fetched.topics[0].partitions[0].committed_offset, -1);
    assert_eq!(peer.call(&delete, 2).await.results[0].error_code, 0);
    assert_code(peer.call(&delete, 2).await.results[0].error_code, Code::GroupIdNotFound);
}

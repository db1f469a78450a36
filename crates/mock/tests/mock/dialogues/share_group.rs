//! The members, offsets and configs of share groups.

use bytes::Buf;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::{
    DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::*;

use super::peer::{Peer, encode};
use super::requests::*;
use super::share_member::*;
use super::share_records::EARLIEST;
use super::{Code, Scene, assert_code};

/// The start offset and the lag of partition 0.
async fn progress(peer: &mut Peer, group: &str, topic: &str) -> (i64, i64) {
    let topic = DescribeShareGroupOffsetsRequestTopic::default().with_topic_name(text(topic));
    let group = DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(text(group))
        .with_topics(Some(vec![topic.with_partitions(vec![0])]));
    let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]);
    let group = peer.call(&request, 0).await.groups.remove(0);
    let partition = &group.topics[0].partitions[0];
    assert_eq!((group.error_code, partition.error_code), (0, 0));

    // `kafka-protocol` lacks version 1, in which only errors and tags follow the last lag.
    let mut frame = encode(&request, 0);
    frame[3] = 1;
    peer.send_frame(&frame).await;
    let frame = peer.receive_frame().await.unwrap();
    (partition.start_offset, (&frame[frame.len() - 18..]).get_i64())
}

#[tokio::test]
async fn share_members_outnumber_their_partitions() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(1).await;
    let beat = |member, epoch| share_beat(group, topic, member, epoch);
    let brief = |member, epoch| beat(member, epoch).with_subscribed_topic_names(None);
    assert_code(peer.call(&beat("a", 1), 1).await.error_code, Code::GroupIdNotFound);
    for request in [brief("a", 0), beat("", 0), beat("a", -2)] {
        assert_code(peer.call(&request, 1).await.error_code, Code::InvalidRequest);
    }
    let joined = peer.call(&beat("a", 0), 1).await;
    assert_eq!((joined.error_code, shared(&joined)), (0, vec![]));
    let a = peer.until(&brief("a", joined.member_epoch), 1, |it| shared(it) == [0]).await;
    let b = peer.until(&beat("b", 0), 1, |it| shared(it) == [0]).await.member_epoch;
    for _lost_answer in 0..2 {
        let answer = peer.call(&brief("a", a.member_epoch), 1).await;
        assert_eq!((answer.member_epoch, answer.assignment), (b, None));
    }
    assert_eq!(shared(&peer.call(&beat("a", b), 1).await), [0]);
    assert_code(peer.call(&brief("a", b + 1), 1).await.error_code, Code::FencedMemberEpoch);

    let describe = ShareGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
    let described = peer.call(&describe, 1).await.groups.remove(0);
    assert_eq!((&*described.group_state, &*described.assignor_name), ("Stable", "simple"));
    assert_eq!((described.group_epoch, described.members.len()), (b, 2));
    assert_eq!(peer.call(&brief("a", -1), 1).await.member_epoch, -1);
    for epoch in [b, -1] {
        assert_code(peer.call(&brief("a", epoch), 1).await.error_code, Code::UnknownMemberId);
    }
}

#[tokio::test]
async fn a_share_group_is_no_consumer_group() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::shared(&[], &[]).await;
    let list = ListGroupsRequest::default().with_types_filter(vec![text("Share")]);
    let listed = peer.call(&list, 5).await.groups;
    let listed = listed.iter().find(|it| **it.group_id == **group).unwrap();
    assert_eq!((&*listed.group_type, &*listed.protocol_type), ("share", "share"));
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
    assert_code(peer.call(&delete, 2).await.results[0].error_code, Code::NonEmptyGroup);

    peer.call(&share_beat(group, topic, "a", -1), 1).await;
    let consumer = consumer_beat(group, topic, ("a", 0), &[]);
    assert_code(peer.call(&consumer, 1).await.error_code, Code::GroupIdNotFound);
    let classic = peer.call(&join(group, "", &["x"]), 9).await;
    assert_code(classic.error_code, Code::InconsistentGroupProtocol);
    assert_code(peer.commit(&commit(group, topic, ("", -1), 1), 9).await, Code::GroupIdNotFound);

    assert_eq!(peer.call(&delete, 2).await.results[0].error_code, 0);
    assert_eq!(peer.commit(&commit(group, topic, ("", -1), 1), 9).await, 0);
    let join = peer.call(&share_beat(group, topic, "a", 0), 1).await;
    assert_code(join.error_code, Code::GroupIdNotFound);
}

#[tokio::test]
async fn share_offsets_change_only_while_the_group_is_empty() {
    let (scene, mut peer) = Scene::shared(&[EARLIEST], &[6]).await;
    let Scene { group, topic, .. } = &scene;
    assert_eq!(progress(&mut peer, group, &topic.name).await, (-1, -1));
    assert_eq!(progress(&mut peer, group, &super::unique()).await, (-1, -1));
    let mut a = scene.member("a").await;
    a.take(9).await;
    assert_eq!(a.acknowledge(&[(0, 1, ACCEPT)]).await, 0);
    assert_eq!(a.acknowledge(&[(4, 4, REJECT)]).await, 0);
    assert_eq!(progress(&mut peer, group, &topic.name).await, (2, 3));

    let partitions = [0, 1].map(|index| {
        let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(1);
        partition.with_partition_index(index)
    });
    let altered = AlterShareGroupOffsetsRequestTopic::default().with_topic_name(text(&topic.name));
    let alter = AlterShareGroupOffsetsRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![altered.with_partitions(partitions.into())]);
    let deleted = DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(text(&topic.name));
    let delete = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![deleted]);
    assert_code(peer.call(&alter, 0).await.error_code, Code::NonEmptyGroup);
    assert_code(peer.call(&delete, 0).await.error_code, Code::NonEmptyGroup);

    peer.call(&share_beat(group, topic, "a", -1), 1).await;
    let altered = peer.call(&alter, 0).await;
    let codes = altered.responses[0].partitions.iter().map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [0, Code::UnknownTopicOrPartition.code()]);
    assert_eq!(progress(&mut peer, group, &topic.name).await, (1, 5));
    assert_eq!(peer.call(&delete, 0).await.responses[0].error_code, 0);
    assert_eq!(progress(&mut peer, group, &topic.name).await, (-1, -1));
    assert_code(peer.call(&delete, 0).await.responses[0].error_code, Code::UnknownTopicOrPartition);
    let unknown = delete.with_group_id(text(&super::unique()));
    assert_code(peer.call(&unknown, 0).await.error_code, Code::GroupIdNotFound);
}

#[tokio::test]
async fn share_configs_are_checked() {
    let (scene, mut peer) = Scene::shared(&[(EARLIEST.0, "by_duration:PT1H")], &[1]).await;
    assert_eq!(acquired(&scene.member("a").await.take(9).await), [(0, 0, 1)]);
    for config in [
        (EARLIEST.0, "none"),
        (EARLIEST.0, "by_duration:1h"),
        ("share.delivery.count.limit", "1"),
        ("share.record.lock.duration.ms", "soon"),
        ("share.isolation.level", "serializable"),
        ("share.unheard.of", "1"),
    ] {
        let altered = peer.call(&set_configs(&scene.group, &[config]), 1).await;
        assert_code(altered.responses[0].error_code, Code::InvalidConfig);
    }
}

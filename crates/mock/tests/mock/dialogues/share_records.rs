//! How the members of a share group acquire and acknowledge records.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::share_fetch_request::ForgottenTopic;
use kafka_protocol::messages::*;

use super::peer::{Peer, is_transient};
use super::requests::*;
use super::share_member::*;
use super::{Code, Scene, assert_code};

pub(super) const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");

impl Scene {
    /// A share group that member `a` has joined, and a partition with batches of these sizes.
    pub(super) async fn shared(configs: &[(&str, &str)], batches: &[u8]) -> (Self, Peer) {
        let (scene, mut peer) = Self::new(1).await;
        let altered = peer.call(&set_configs(&scene.group, configs), 1).await;
        assert_eq!(altered.responses[0].error_code, 0);
        let resource = DescribeConfigsResource::default()
            .with_resource_type(32)
            .with_resource_name(text(&scene.group))
            .with_configuration_keys(None);
        let describe = DescribeConfigsRequest::default().with_resources(vec![resource]);
        peer.until(&describe, 4, |it| {
            it.results[0].configs.iter().filter(|it| it.config_source == 8).count() == configs.len()
        })
        .await;
        for &count in batches {
            scene.append(&mut peer, count).await;
        }
        peer.until(&share_beat(&scene.group, &scene.topic, "a", 0), 1, |it| shared(it) == [0])
            .await;
        (scene, peer)
    }

    pub(super) async fn member(&self, id: &'static str) -> ShareMember {
        ShareMember::new(self.peer().await, &self.group, &self.topic, id)
    }

    async fn append(&self, peer: &mut Peer, count: u8) {
        assert_eq!(peer.produce(&produce(&self.topic, plain_batch(count)), 12).await.error_code, 0);
    }
}

#[tokio::test]
async fn a_share_session_counts_both_apis_and_releases_its_records_when_it_closes() {
    let (scene, _) = Scene::shared(&[EARLIEST], &[3]).await;
    let mut a = scene.member("a").await;
    assert_code(a.call(&a.request(9, &[(0, 0, ACCEPT)])).await.error_code, Code::InvalidRequest);
    assert_code(a.acknowledge(&[]).await, Code::InvalidShareSessionEpoch);
    for epoch in [1, -1] {
        a.epoch = epoch;
        assert_code(a.call(&a.request(9, &[])).await.error_code, Code::ShareSessionNotFound);
    }
    a.epoch = 0;
    assert_eq!(acquired(&a.take(9).await), [(0, 2, 1)]);
    let early = a.request(9, &[]).with_share_session_epoch(a.epoch + 1);
    assert_code(a.call(&early).await.error_code, Code::InvalidShareSessionEpoch);

    // A new session keeps the member's records.
    a.epoch = 0;
    let opened = a.peer.call(&a.request(9, &[]), 1).await;
    assert_eq!(opened.acquisition_lock_timeout_ms, 30_000);
    assert_eq!(acquired(&opened.responses[0].partitions[0]), []);
    a.epoch = 1;
    assert_eq!(a.acknowledge(&[(0, 0, ACCEPT)]).await, 0);
    a.epoch = -1;
    assert_eq!(a.acknowledge(&[(1, 1, ACCEPT)]).await, 0);
    assert_eq!(acquired(&scene.member("b").await.take(9).await), [(2, 2, 2)]);

    let mut long = scene.member("a-member-id-that-is-longer-than-a-uuid").await;
    assert_code(long.call(&long.request(9, &[])).await.error_code, Code::InvalidRequest);
}

#[tokio::test]
async fn a_share_session_ends_with_its_connection_but_spares_forgotten_partitions() {
    let (scene, _) = Scene::shared(&[EARLIEST], &[3]).await;
    let (mut a, mut b) = (scene.member("a").await, scene.member("b").await);
    a.take(9).await;
    a.peer = scene.peer().await;
    assert_eq!(acquired(&b.take(9).await), [(0, 2, 2)]);
    assert_code(a.acknowledge(&[(0, 2, ACCEPT)]).await, Code::ShareSessionNotFound);

    let forgotten =
        ForgottenTopic::default().with_topic_id(scene.topic.id).with_partitions(vec![0]);
    let forget = b.request(9, &[]).with_topics(vec![]).with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(b.call(&forget.with_max_wait_ms(i32::MAX)).await.responses, []);
    assert_eq!(b.acknowledge(&[(0, 0, ACCEPT)]).await, 0);
    b.epoch = -1;
    assert_eq!(b.acknowledge(&[]).await, 0);
    a.epoch = 0;
    assert_eq!(acquired(&a.poll(9).await), []);
}

#[tokio::test]
async fn share_acknowledgements_of_a_partition_fail_as_a_whole() {
    let (scene, _) = Scene::shared(&[EARLIEST], &[4, 2]).await;
    let (mut a, mut b) = (scene.member("a").await, scene.member("b").await);
    assert_eq!(acquired(&a.take(1).await), [(0, 3, 1)]);
    assert_eq!(acquired(&b.take(1).await), [(4, 5, 1)]);
    for (acks, code) in [
        (&[(0, 3, ACCEPT), (4, 4, ACCEPT)][..], Code::InvalidRecordState),
        (&[(0, 1, ACCEPT), (1, 2, ACCEPT)], Code::InvalidRecordState),
        (&[(0, i64::MAX, ACCEPT)], Code::InvalidRequest),
        (&[(6, 6, ACCEPT)], Code::InvalidRequest),
        (&[(2, 3, ACCEPT), (0, 1, ACCEPT)], Code::InvalidRequest),
        (&[(1, 0, ACCEPT)], Code::InvalidRequest),
        (&[(0, 2, &[1, 1])], Code::InvalidRequest),
        (&[(0, 0, &[])], Code::InvalidRequest),
        (&[(0, 0, &[9])], Code::InvalidRequest),
        (&[(0, 0, RENEW)], Code::InvalidRequest),
    ] {
        assert_code(a.acknowledge(acks).await, code);
    }
    assert_eq!(a.acknowledge(&[(0, 3, &[1, 2, 3, 0])]).await, 0);
    // Only a repeat from before the start offset passes.
    assert_eq!(a.acknowledge(&[(0, 0, REJECT)]).await, 0);
    let data = a.fetch(&a.request(9, &[(2, 2, REJECT)])).await;
    assert_code(data.acknowledge_error_code, Code::InvalidRecordState);
    assert_eq!((acquired(&data), returned(&data)), (vec![(1, 1, 2)], vec![0, 1, 2, 3]));
}

#[tokio::test]
async fn a_share_fetch_ends_on_a_batch_unless_it_has_a_record_limit() {
    let (scene, _) = Scene::shared(&[EARLIEST], &[3; 6]).await;
    let mut a = scene.member("a").await;
    assert_eq!(acquired(&a.poll(0).await), []);
    let data = a.fetch(&a.request(7, &[]).with_batch_size(4)).await;
    assert_eq!(acquired(&data), [(0, 5, 1), (6, 8, 1)]);
    a.record_limit = true;
    let data = a.take(4).await;
    assert_eq!((acquired(&data), returned(&data)), (vec![(9, 12, 1)], Vec::from_iter(9..15)));
    let data = a.take(3).await;
    assert_eq!(acquired(&data), [(13, 14, 1), (15, 15, 1)]);
    assert_eq!(returned(&data), Vec::from_iter(12..18));

    assert_eq!(a.acknowledge(&[(0, 8, RELEASE)]).await, 0);
    assert_eq!(acquired(&a.take(1).await), [(0, 0, 2)]);
    a.record_limit = false;
    assert_eq!(acquired(&a.take(1).await), [(1, 5, 2)]);
}

#[tokio::test]
async fn share_redeliveries_shrink_and_end_at_the_limit() {
    let (scene, _) = Scene::shared(&[EARLIEST], &[4, 4]).await;
    let mut a = scene.member("a").await;
    for (first, last, count) in [(0, 7, 1), (0, 7, 2), (0, 7, 3), (0, 3, 4), (0, 0, 5), (1, 1, 5)] {
        assert_eq!(acquired(&a.take(99).await), [(first, last, count)]);
        assert_eq!(a.acknowledge(&[(first, last, RELEASE)]).await, 0);
    }
}

#[tokio::test]
async fn a_share_lock_expires_and_can_be_renewed() {
    let (scene, _) =
        Scene::shared(&[EARLIEST, ("share.record.lock.duration.ms", "3000")], &[2]).await;
    let (mut a, mut b) = (scene.member("a").await, scene.member("b").await);
    a.take(9).await;
    assert_eq!(acquired(&b.fetch(&b.request(9, &[]).with_max_wait_ms(1200)).await), []);
    a.is_renew_ack = true;
    let renew = a.request(0, &[(1, 1, RENEW)]);
    assert_code(a.call(&renew).await.error_code, Code::InvalidRequest);
    let renew = renew.with_max_wait_ms(0).with_min_bytes(0).with_max_bytes(0);
    assert_eq!(a.fetch(&renew).await.acknowledge_error_code, 0);

    assert_eq!(acquired(&b.take(9).await), [(0, 0, 2)]);
    assert_code(a.acknowledge(&[(0, 0, RENEW)]).await, Code::InvalidRecordState);
    assert_eq!(a.acknowledge(&[(1, 1, RENEW)]).await, 0);
}

#[tokio::test]
async fn a_share_group_can_forbid_renewal() {
    let (scene, _) =
        Scene::shared(&[EARLIEST, ("share.renew.acknowledge.enable", "false")], &[1]).await;
    let mut a = scene.member("a").await;
    a.take(9).await;
    a.is_renew_ack = true;
    assert_code(a.acknowledge(&[(0, 0, RENEW)]).await, Code::InvalidRecordState);
}

#[tokio::test]
async fn one_held_record_can_use_up_the_share_locks() {
    let (scene, _) =
        Scene::shared(&[EARLIEST, ("share.partition.max.record.locks", "100")], &[7; 17]).await;
    let mut a = scene.member("a").await;
    assert_eq!(acquired(&a.take(500).await), [(0, 104, 1)]);
    assert_eq!(a.acknowledge(&[(1, 104, ACCEPT)]).await, 0);
    assert_eq!(acquired(&a.poll(500).await), []);
    assert_eq!(a.acknowledge(&[(0, 0, RELEASE)]).await, 0);
    assert_eq!(acquired(&a.take(500).await), [(0, 0, 2)]);
    assert_eq!(a.acknowledge(&[(0, 0, ACCEPT)]).await, 0);
    assert_eq!(acquired(&a.take(500).await), [(105, 118, 1)]);
}

#[tokio::test]
async fn a_share_fetch_starts_at_the_end_and_wakes_for_a_produce() {
    let (scene, mut peer) = Scene::shared(&[], &[2]).await;
    let (mut a, mut b) = (scene.member("a").await, scene.member("b").await);
    assert_eq!(acquired(&a.poll(9).await), []);
    let request = a.request(9, &[]).with_max_wait_ms(600_000);
    let (data, ()) = tokio::join!(a.fetch(&request), scene.append(&mut peer, 1));
    assert_eq!(acquired(&data), [(2, 2, 1)]);
    assert_eq!(a.acknowledge(&[(2, 2, RELEASE)]).await, 0);
    assert_eq!(acquired(&b.take(9).await), [(2, 2, 2)]);
}

#[tokio::test]
async fn share_members_acquire_markers_but_not_aborted_records() {
    let (scene, mut peer) =
        Scene::shared(&[EARLIEST, ("share.isolation.level", "read_committed")], &[1]).await;
    let producer = peer.init_producer(Some(&scene.group)).await;
    let write = produce(&scene.topic, batch(2, producer, 0, true))
        .with_transactional_id(Some(text(&scene.group)));
    peer.until(&write, 12, |it| it.responses[0].partition_responses[0].error_code == 0).await;
    scene.append(&mut peer, 1).await;
    let mut a = scene.member("a").await;
    assert_eq!(acquired(&a.take(9).await), [(0, 0, 1)]);

    let abort = EndTxnRequest::default()
        .with_transactional_id(text(&scene.group))
        .with_producer_id(producer.0.into())
        .with_producer_epoch(producer.1);
    assert_eq!(peer.until(&abort, 5, |it| !is_transient(it.error_code)).await.error_code, 0);
    let data = a.take(9).await;
    assert_eq!((acquired(&data), returned(&data)), (vec![(3, 4, 1)], vec![3, 4]));
    assert_eq!(a.acknowledge(&[(3, 3, ACCEPT), (4, 4, GAP)]).await, 0);
}

#[tokio::test]
async fn a_share_partition_is_unknown_before_a_join_and_after_its_topic_is_deleted() {
    let (scene, mut peer) = Scene::shared(&[EARLIEST], &[1]).await;
    let mut stranger = ShareMember::new(scene.peer().await, &super::unique(), &scene.topic, "a");
    assert_code(stranger.poll(9).await.error_code, Code::UnknownServerError);

    let mut a = scene.member("a").await;
    assert_eq!(a.call(&a.request(9, &[]).with_topics(vec![])).await.error_code, 0);
    assert_code(a.acknowledge(&[(0, 0, ACCEPT)]).await, Code::UnknownTopicOrPartition);
    a.take(9).await;
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![text(&scene.topic.name)]);
    peer.call(&delete.with_timeout_ms(30_000), 5).await;
    let gone = |it: &ShareGroupHeartbeatResponse| shared(it).is_empty();
    peer.until(&share_beat(&scene.group, &scene.topic, "a", 0), 1, gone).await;
    let data = a.fetch(&a.request(9, &[]).with_topics(vec![])).await;
    assert_code(data.error_code, Code::UnknownTopicOrPartition);

    // With an authorizer, naming its id fails the whole request, though the session counts it.
    assert_code(a.call(&a.request(9, &[])).await.error_code, Code::UnknownServerError);
    a.epoch += 1;
    assert_code(a.acknowledge(&[(0, 0, ACCEPT)]).await, Code::UnknownServerError);
}

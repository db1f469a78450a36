//! Share groups on several brokers, under faults and over time.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use milena_mock::ShareRecordState::{self, *};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::Instant;

use crate::dialogues::assert_code;
use crate::dialogues::requests::Topic;
use crate::dialogues::share_member::*;
use crate::{cluster, connect};

/// Has `a` join group `g`, which reads topic `t` from its start.
pub(crate) async fn join(cluster: &MockCluster) -> Topic {
    cluster.set_group_config("g", "share.auto.offset.reset", "earliest").unwrap();
    let mut peer = connect(cluster, cluster.group_coordinator("g").unwrap());
    let metadata = peer.call(&MetadataRequest::default().with_topics(None), 12).await;
    let topic = Topic { name: "t".into(), id: metadata.topics[0].topic_id };
    peer.until(&share_beat("g", &topic, "a", 0), 1, |it| shared(it) == [0, 1]).await;
    topic
}

/// Two brokers, and a member at the one that leads partition 0, which has four records.
async fn scene() -> (MockCluster, Topic, ShareMember) {
    let cluster = cluster(2);
    cluster.append("t", 0, ["a", "b", "c", "d"]).unwrap();
    let topic = join(&cluster).await;
    let member = ShareMember::new(connect(&cluster, 1), "g", &topic, "a");
    (cluster, topic, member)
}

fn states(cluster: &MockCluster) -> Vec<(ShareRecordState, i16)> {
    let records = cluster.share_records("g", "t", 0).unwrap();
    records.iter().map(|it| (it.state(), it.delivery_count())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_test_sees_what_became_of_each_record() {
    let (cluster, _, mut a) = scene().await;
    cluster.set_group_config("g", "share.delivery.count.limit", "2").unwrap();
    a.take(9).await;
    assert_eq!(a.acknowledge(&[(0, 3, &[1, 3, 0, 2])]).await, 0);
    assert_eq!(states(&cluster), [(Accepted, 1), (Rejected, 1), (Gap, 1), (Available, 1)]);
    a.take(9).await;
    let taken = Instant::now();
    cluster.wait_until(|it| states(it)[3] == (DeliveryLimitReached, 2)).await;
    assert_eq!(taken.elapsed(), Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_fetch_wakes_for_an_expired_lock_but_not_for_a_release() {
    let (cluster, topic, mut a) = scene().await;
    let mut b = ShareMember::new(connect(&cluster, 1), "g", &topic, "b");
    a.take(9).await;
    let taken = Instant::now();
    let request = b.request(9, &[]).with_max_wait_ms(5000);
    let (data, _) = tokio::join!(b.fetch(&request), async {
        cluster.wait_until(|it| it.request_count(Api::ShareFetch) == 2).await;
        a.acknowledge(&[(0, 0, RELEASE)]).await
    });
    assert_eq!((acquired(&data), taken.elapsed().as_secs()), (vec![(0, 0, 2)], 5));
    let data = b.fetch(&b.request(9, &[]).with_max_wait_ms(60_000)).await;
    assert_eq!((acquired(&data), taken.elapsed().as_secs()), (vec![(1, 3, 2)], 30));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_knows_only_what_was_acknowledged() {
    let (cluster, topic, mut a) = scene().await;
    a.take(9).await;
    assert_eq!(a.acknowledge(&[(1, 2, &[1, 2])]).await, 0);
    cluster.move_leader("t", 0, 2).unwrap();
    let response = a.call(&a.request(9, &[(0, 0, ACCEPT)])).await;
    let data = &response.responses[0].partitions[0];
    assert_code(data.error_code, Code::NotLeaderOrFollower);
    assert_code(data.acknowledge_error_code, Code::UnknownTopicOrPartition);
    assert_eq!((data.current_leader.leader_id, response.node_endpoints.len()), (2, 1));

    let mut moved = ShareMember::new(connect(&cluster, 2), "g", &topic, "a");
    assert_eq!(acquired(&moved.take(9).await), [(0, 0, 1), (2, 2, 2), (3, 3, 1)]);
    cluster.stop_broker(2).unwrap();
    assert_eq!(acquired(&a.take(9).await), [(0, 0, 1), (2, 2, 2), (3, 3, 1)]);
    cluster.start_broker(2).unwrap();
    moved.peer = connect(&cluster, 2);
    assert_code(moved.acknowledge(&[]).await, Code::ShareSessionNotFound);
}

#[tokio::test(start_paused = true)]
async fn faults_strike_the_request_a_partition_or_its_acknowledgements() {
    let (cluster, topic, mut a) = scene().await;
    let on_fetch = || Fault::on(Api::ShareFetch);
    cluster.inject(on_fetch().error(Code::ShareSessionLimitReached.code()));
    assert_code(a.call(&a.request(9, &[])).await.error_code, Code::ShareSessionLimitReached);
    cluster.inject(on_fetch().partition("t", 0).error(Code::KafkaStorageError.code()));
    assert_code(a.poll(9).await.error_code, Code::KafkaStorageError);

    let refusal = cluster.inject(on_fetch().acknowledge_error(Code::RequestTimedOut.code()));
    a.take(9).await;
    assert_eq!(refusal.hits(), 0);
    let data = a.fetch(&a.request(9, &[(0, 0, ACCEPT)])).await;
    assert_eq!((data.error_code, data.acknowledge_error_code), (0, Code::RequestTimedOut.code()));
    let late = Fault::on(Api::ShareAcknowledge).after_applying();
    cluster.inject(late.error(Code::NotLeaderOrFollower.code()));
    assert_code(a.acknowledge(&[(1, 1, ACCEPT)]).await, Code::NotLeaderOrFollower);

    cluster.inject(on_fetch().disconnect().after_applying());
    a.peer.send(&a.request(9, &[(2, 2, REJECT)]), 1).await;
    assert!(a.peer.receive_frame().await.is_err());
    let mut b = ShareMember::new(connect(&cluster, 1), "g", &topic, "b");
    assert_eq!(acquired(&b.take(9).await), [(0, 0, 2), (3, 3, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_share_group_follows_a_log_that_loses_records_or_is_made_anew() {
    let (cluster, _, mut a) = scene().await;
    a.take(9).await;
    assert_eq!(a.acknowledge(&[(0, 3, RELEASE)]).await, 0);
    cluster.delete_records("t", 0, 3).unwrap();
    assert_eq!(acquired(&a.take(9).await), [(3, 3, 2)]);
    assert_eq!(states(&cluster)[2..], [(Skipped, 1), (Acquired, 2)]);

    cluster.delete_topic("t").unwrap();
    cluster.create_topic("t", 2).unwrap();
    cluster.append_raw("t", 0, vec![0; 70], u32::MAX).unwrap();
    assert_code(a.call(&a.request(9, &[])).await.error_code, Code::UnknownServerError);
    let mut a = ShareMember::new(connect(&cluster, 1), "g", &join(&cluster).await, "a");
    let last = i64::from(u32::MAX) - 1;
    assert_eq!(acquired(&a.take(9).await), [(0, last, 1)]);
    assert_eq!(a.acknowledge(&[(1, last, GAP)]).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_share_member_outlives_a_move_of_its_coordinator_but_not_silence() {
    let (cluster, topic, _) = scene().await;
    let old = cluster.group_coordinator("g").unwrap();
    cluster.move_group_coordinator("g", 3 - old).unwrap();
    cluster.set_group_config("g", "share.session.timeout.ms", "7000").unwrap();
    let beat = share_beat("g", &topic, "a", cluster.group("g").unwrap().generation());
    assert_code(connect(&cluster, old).call(&beat, 1).await.error_code, Code::NotCoordinator);
    assert_eq!(shared(&connect(&cluster, 3 - old).call(&beat, 1).await), [0, 1]);
    let heard = Instant::now();
    cluster.wait_until(|it| it.group("g").unwrap().members().is_empty()).await;
    assert_eq!(heard.elapsed(), Duration::from_secs(7));
}

#[tokio::test(start_paused = true)]
async fn share_version_is_finalized_only_where_share_fetch_is_offered() {
    let cluster = cluster(2);
    cluster.cap_version_on(2, Api::ShareFetch, -1).unwrap();
    for (broker, expected) in [(1, true), (2, false)] {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("a".into())
            .with_client_software_version("1".into());
        let features = connect(&cluster, broker).call(&request, 4).await.finalized_features;
        assert_eq!(features.iter().any(|it| &*it.name == "share.version"), expected);
    }
}

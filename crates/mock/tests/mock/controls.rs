//! The controls that change a cluster under its clients.

use std::io::ErrorKind;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiVersionsRequest, JoinGroupRequest, MetadataRequest};
use milena_mock::{Api, MockCluster, Record};

use crate::dialogues::assert_code;
use crate::dialogues::peer::Peer;
use crate::dialogues::requests::*;
use crate::{cluster, connect, dial, topic};

fn metadata(name: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

/// The leader of partition 0 and its epoch, according to this broker.
async fn leader(cluster: &MockCluster, broker: i32) -> (i32, i32) {
    let response = connect(cluster, broker).call(&metadata("t"), 12).await;
    let partition = &response.topics[0].partitions[0];
    (partition.leader_id.0, partition.leader_epoch)
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_points_to_the_new_one_even_in_a_waiting_fetch() {
    let cluster = cluster(2);
    let mut peer = connect(&cluster, 1);
    let topic = Topic { id: peer.call(&metadata("t"), 12).await.topics[0].topic_id, ..topic() };
    let mut read = fetch(&topic, 0).with_max_wait_ms(60_000);
    read.topics[0].partitions[0].current_leader_epoch = 0;
    let (fetched, ()) = tokio::join!(peer.call(&read, 16), async {
        cluster.wait_until(|it| it.request_count(Api::Fetch) == 1).await;
        cluster.move_leader("t", 0, 2).unwrap();
    });
    let data = &fetched.responses[0].partitions[0];
    assert_code(data.error_code, Code::FencedLeaderEpoch);
    assert_eq!((data.current_leader.leader_id.0, data.current_leader.leader_epoch), (2, 1));
    assert_eq!(fetched.node_endpoints[0].host.as_str(), "broker-2.invalid");

    let refused = peer.produce(&produce(&topic, plain_batch(1)), 10).await;
    assert_code(refused.error_code, Code::NotLeaderOrFollower);
    assert_eq!(refused.current_leader.leader_id.0, 2);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_broker_hands_over_its_duties_and_an_unreachable_one_does_not() {
    let cluster = cluster(2);
    cluster.move_group_coordinator("g", 1).unwrap();
    let mut peer = connect(&cluster, 1);
    cluster.set_reachable(1, false).unwrap();
    assert!(peer.receive_frame().await.is_err());
    assert_eq!(dial(&cluster, 1).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(leader(&cluster, 2).await, (1, 0));

    cluster.set_reachable(1, true).unwrap();
    cluster.stop_broker(1).unwrap();
    assert!(dial(&cluster, 1).is_err());
    assert_eq!(leader(&cluster, 2).await, (2, 1));
    assert_eq!((cluster.group_coordinator("g"), cluster.controller()), (Some(2), 2));
    cluster.stop_broker(2).unwrap();
    assert_eq!(cluster.leader("t", 0).unwrap(), None);
    cluster.start_broker(1).unwrap();
    assert_eq!(leader(&cluster, 1).await, (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_group_moves_with_its_members_and_turns_away_a_waiting_join() {
    let cluster = cluster(2);
    cluster.move_group_coordinator("g", 1).unwrap();
    let mut peer = connect(&cluster, 1);
    let joined = peer.call(&join("g", "", &["x"]), 3).await;
    peer.send(&join("g", "", &["x"]), 3).await;
    cluster.wait_until(|it| it.group("g").unwrap().members().len() == 2).await;
    cluster.move_group_coordinator("g", 2).unwrap();
    assert_code(peer.receive::<JoinGroupRequest>(3).await.error_code, Code::NotCoordinator);
    let beat = heartbeat("g", &joined);
    assert_code(peer.call(&beat, 2).await.error_code, Code::NotCoordinator);
    assert_code(connect(&cluster, 2).call(&beat, 2).await.error_code, Code::RebalanceInProgress);
}

#[tokio::test(start_paused = true)]
async fn frozen_metadata_lags_until_it_is_thawed() {
    let cluster = cluster(2);
    cluster.freeze_metadata(1).unwrap();
    cluster.move_leader("t", 0, 2).unwrap();
    assert_eq!([leader(&cluster, 1).await, leader(&cluster, 2).await], [(1, 0), (2, 1)]);
    cluster.thaw_metadata(1).unwrap();
    assert_eq!(leader(&cluster, 1).await, (2, 1));
}

#[tokio::test(start_paused = true)]
async fn truncation_shows_in_the_end_of_the_old_epoch() {
    let cluster = cluster(1);
    cluster.append("t", 0, ["a", "b"]).unwrap();
    cluster.append("t", 0, ["c", "d"]).unwrap();
    cluster.truncate("t", 0, 3).unwrap();
    cluster.append("t", 0, ["x", "y", "z"]).unwrap();
    let mut peer = connect(&cluster, 1);
    assert_eq!(peer.end_of_epoch(&topic(), 0).await, (0, 2));
    let mut read = fetch(&topic(), 4);
    read.topics[0].partitions[0].last_fetched_epoch = 0;
    assert_eq!(peer.fetch(&read, 12).await.diverging_epoch.end_offset, 2);
}

#[tokio::test(start_paused = true)]
async fn a_leader_sends_a_consumer_to_the_follower_in_its_rack() {
    let cluster = cluster(2);
    cluster.append("t", 0, ["a"]).unwrap();
    cluster.set_rack(2, "east").unwrap();
    let read = fetch(&topic(), 0).with_rack_id(text("east"));
    let redirect = connect(&cluster, 1).fetch(&read, 11).await;
    assert_eq!((redirect.preferred_read_replica.0, offsets_in(&redirect)), (2, vec![]));
    assert_eq!(offsets_in(&connect(&cluster, 2).fetch(&read, 11).await), [0]);
}

#[tokio::test(start_paused = true)]
async fn compaction_leaves_gaps_and_raw_bytes_come_back_untouched() {
    let cluster = cluster(1);
    let record = Record::new("v").with_key("k").with_header("h", None).with_timestamp(5);
    cluster.append("t", 0, [Record::tombstone("k"), record, "last".into()]).unwrap();
    cluster.compact("t", 0, |it| it.offset() == 1).unwrap();
    assert_eq!(cluster.append_raw("t", 0, &b"junk"[..], 2).unwrap(), 3);
    let mut peer = connect(&cluster, 1);
    assert_eq!(offsets_in(&peer.fetch(&fetch(&topic(), 2).with_max_bytes(1), 12).await), [1]);
    assert_eq!(peer.fetch(&fetch(&topic(), 4), 12).await.records.unwrap(), "junk");

    let kept = cluster.batches("t", 0).unwrap()[0].records().unwrap().remove(0);
    assert_eq!((kept.key(), kept.timestamp()), (Some(&b"k"[..]), 5));
    assert_eq!(Vec::from_iter(kept.headers()), [(&b"h"[..], None)]);
    assert_eq!(cluster.records("t", 0).unwrap_err().kind(), ErrorKind::InvalidData);
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_the_newest_batches() {
    let cluster = MockCluster::builder().in_memory().retention_bytes(3500).start().unwrap();
    cluster.create_topic("t", 1).unwrap();
    for _ in 0..10 {
        cluster.append("t", 0, [vec![0; 1000]]).unwrap();
    }
    assert_eq!(cluster.offsets("t", 0).unwrap(), 7..10);
}

#[tokio::test(start_paused = true)]
async fn topics_are_created_on_demand_only_if_both_sides_agree() {
    let cluster = MockCluster::builder().in_memory().auto_create_topics(3).start().unwrap();
    let mut peer = connect(&cluster, 1);
    peer.call(&metadata("no").with_allow_auto_topic_creation(false), 12).await;
    peer.call(&metadata("yes"), 12).await;
    assert_eq!(cluster.topics(), [("yes".to_owned(), 3)]);
}

#[tokio::test(start_paused = true)]
async fn an_old_cluster_offers_and_takes_only_its_versions() {
    let cluster = MockCluster::builder().in_memory().kafka_2_1().start().unwrap();
    let mut peer = connect(&cluster, cluster.add_broker().unwrap());
    let offered = peer.call(&ApiVersionsRequest::default(), 2).await.api_keys;
    let newest = |api| offered.iter().find(|it| it.api_key == api as i16).map(|it| it.max_version);
    assert_eq!([newest(Api::Fetch), newest(Api::ConsumerGroupHeartbeat)], [Some(10), None]);
    peer.send(&fetch(&topic(), 0), 11).await;
    assert!(peer.receive_frame().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_server_assignors_spread_topics_or_keep_them_together() {
    for (assignor, sizes) in [("uniform", [3, 3]), ("range", [4, 2])] {
        let cluster = MockCluster::in_memory(1).unwrap();
        ["t", "u"].into_iter().for_each(|name| cluster.create_topic(name, 3).unwrap());
        let mut peer = connect(&cluster, 1);
        for member in ["a", "b", "a", "b"] {
            let beat = consumer_beat("g", &topic(), (member, 0), &[])
                .with_subscribed_topic_regex(Some(text("u")))
                .with_server_assignor(Some(text(assignor)));
            peer.call(&beat, 1).await;
        }
        let group = cluster.group("g").unwrap();
        assert_eq!(Vec::from_iter(group.members().iter().map(|it| it.partitions().len())), sizes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_gets_a_new_id_when_its_epochs_run_out() {
    let cluster = cluster(1);
    let mut peer = connect(&cluster, 1);
    let (id, _) = peer.init_producer(Some("x")).await;
    for epoch in 1..i16::MAX {
        assert_eq!(peer.init_producer(Some("x")).await, (id, epoch));
    }
    assert_eq!(peer.init_producer(Some("x")).await, (id + 1, 0));
}

#[test]
fn it_runs_without_a_runtime_follows_a_move_and_stops_when_dropped() {
    let cluster = MockCluster::start(1).unwrap();
    let moved = cluster.move_broker(1).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut peer = Peer::dial(&moved).await;
        let broker = peer.call(&MetadataRequest::default(), 12).await.brokers.remove(0);
        assert_eq!(format!("{}:{}", broker.host, broker.port), moved);
        drop(cluster);
        assert!(peer.receive_frame().await.is_err());
    });
}

#[tokio::test]
async fn a_port_that_is_not_listening_refuses_connections_until_it_is_again() {
    let cluster = MockCluster::start(1).unwrap();
    let address = cluster.address(1).unwrap();
    let dial = || std::net::TcpStream::connect(&address).map(drop).map_err(|error| error.kind());
    cluster.set_listening(1, false).unwrap();
    assert_eq!(dial(), Err(ErrorKind::ConnectionRefused));
    cluster.set_listening(1, true).unwrap();
    assert_eq!(dial(), Ok(()));
}

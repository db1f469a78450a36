//! What happens with time, on a paused clock.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::JoinGroupRequest;
use milena_mock::{GroupState, MockCluster};
use tokio::time::{Instant, sleep};

use crate::dialogues::assert_code;
use crate::dialogues::requests::*;
use crate::{cluster, connect, topic};

async fn seconds_until(cluster: &MockCluster, condition: impl FnMut(&MockCluster) -> bool) -> u64 {
    let start = Instant::now();
    tokio::time::timeout(Duration::from_secs(999), cluster.wait_until(condition)).await.unwrap();
    start.elapsed().as_secs()
}

fn size(cluster: &MockCluster) -> usize {
    cluster.group("g").map_or(0, |group| group.members().len())
}

#[tokio::test(start_paused = true)]
async fn an_idle_fetch_waits_out_its_time() {
    let (cluster, start) = (cluster(1), Instant::now());
    connect(&cluster, 1).fetch(&fetch(&topic(), 0).with_max_wait_ms(500), 12).await;
    assert_eq!(start.elapsed(), Duration::from_millis(500));
}

#[tokio::test(start_paused = true)]
async fn a_classic_member_lasts_one_session_after_its_last_heartbeat() {
    let cluster = cluster(1);
    let mut peer = connect(&cluster, 1);
    let hasty = join("g", "", &["x"]).with_session_timeout_ms(5999);
    assert_code(peer.call(&hasty, 3).await.error_code, Code::InvalidSessionTimeout);
    let joined = peer.call(&join("g", "", &["x"]), 3).await;
    peer.call(&sync("g", &joined), 2).await;
    sleep(Duration::from_secs(50)).await;
    peer.call(&heartbeat("g", &joined), 2).await;
    assert_eq!(seconds_until(&cluster, |it| size(it) == 0).await, 60);
    assert_eq!(cluster.group("g").unwrap().state(), GroupState::Empty);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_does_not_rejoin_or_sync_in_time_is_removed() {
    let cluster = cluster(1);
    let (mut a, mut b) = (connect(&cluster, 1), connect(&cluster, 1));
    let arrive = join("g", "", &["x"]).with_rebalance_timeout_ms(10_000);
    let joined = a.call(&arrive, 3).await;
    a.call(&sync("g", &joined), 2).await;
    let start = Instant::now();
    let alone = b.call(&arrive, 3).await;
    assert_eq!((start.elapsed().as_secs(), alone.members.len()), (10, 1));
    assert_eq!(seconds_until(&cluster, |it| size(it) == 0).await, 10);
}

#[tokio::test(start_paused = true)]
async fn the_initial_delay_gathers_members_into_one_generation() {
    let builder = MockCluster::builder().in_memory();
    let cluster = builder.initial_rebalance_delay(Duration::from_secs(3)).start().unwrap();
    let (mut a, mut b) = (connect(&cluster, 1), connect(&cluster, 1));
    a.send(&join("g", "", &["x"]), 3).await;
    sleep(Duration::from_secs(2)).await;
    b.send(&join("g", "", &["x"]), 3).await;
    let leader = a.receive::<JoinGroupRequest>(3).await;
    assert_eq!((leader.generation_id, leader.members.len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_fenced_when_it_keeps_a_partition_or_falls_silent() {
    let cluster = cluster(1);
    let mut peer = connect(&cluster, 1);
    let beat = |member, epoch| consumer_beat("g", &topic(), (member, epoch), &[]);
    let epoch = peer.call(&beat("a", 0), 1).await.member_epoch;
    peer.call(&beat("b", 0), 1).await;
    assert_eq!(
        assigned(&peer.call(&beat("a", epoch).with_topic_partitions(None), 1).await).len(),
        1
    );
    assert_eq!(cluster.group("g").unwrap().state(), GroupState::Reconciling);
    assert_eq!(seconds_until(&cluster, |it| size(it) == 1).await, 30);
    assert_eq!(cluster.group("g").unwrap().members()[0].id(), "b");
    assert_eq!(seconds_until(&cluster, |it| size(it) == 0).await, 15);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_times_out_is_aborted() {
    let cluster = cluster(1);
    let mut peer = connect(&cluster, 1);
    let producer = peer.init_producer(Some("x")).await;
    let write =
        produce(&topic(), batch(1, producer, 0, true)).with_transactional_id(Some(text("x")));
    peer.produce(&write, 12).await;
    assert_eq!(seconds_until(&cluster, |it| !it.has_open_transaction("x")).await, 60);
    assert_eq!(cluster.records("t", 0).unwrap().len(), 1);
    assert_eq!(cluster.committed_records("t", 0).unwrap(), []);
    assert_code(peer.produce(&write, 12).await.error_code, Code::InvalidProducerEpoch);
}

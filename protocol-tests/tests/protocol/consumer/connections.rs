//! How many connections a consumer holds.

use milena::GroupProtocol;
use milena_mock::Fault;
use tokio::time::sleep;

use super::*;
use crate::support::client_builder;

/// Reads and commits for a minute, and returns the most connections that were open meanwhile.
async fn most_connections(cluster: &MockCluster, consumer: &Consumer) -> usize {
    let mut most = 0;
    for _ in 0..600 {
        append(cluster, 1, 0..1);
        read(consumer, 1).await;
        sleep(Duration::from_millis(100)).await;
        most = most.max(cluster.connection_count());
    }
    most
}

#[tokio::test(start_paused = true)]
async fn a_settled_member_holds_two_more_connections_than_there_are_brokers() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        for brokers in [1, 3, 8] {
            let cluster = cluster(brokers, 16);
            let kafka =
                client_builder(&cluster).set("metadata.max.age.ms", "7000").build().unwrap();
            let consumer = kafka.consumer().group(GROUP).topics([TOPIC]).group_protocol(protocol);
            let consumer = consumer.build().unwrap();
            assert_silent(&consumer).await;
            consumer.pause([(TOPIC, 0)]).unwrap();
            let connects = || kafka.metrics().brokers().iter().map(|it| it.connects()).sum::<u64>();
            let before = (connects(), cluster.request_count(Api::Metadata));

            assert_eq!(most_connections(&cluster, &consumer).await, brokers + 2, "{protocol:?}");
            assert_eq!(connects(), before.0, "a settled consumer dials nobody");
            assert!(cluster.request_count(Api::Metadata) > before.1 + 5);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn connections_for_occasional_questions_close_again() {
    let cluster = cluster(3, 6);
    let kafka = client(&cluster);
    let (consumer, admin) = (assigned(&kafka, 0..6).build().unwrap(), kafka.admin());
    assert_silent(&consumer).await;
    assert_eq!(cluster.connection_count(), 4);

    kafka.ready().await.unwrap();
    admin.list_groups().await.unwrap();
    assert!(cluster.connection_count() > 6);
    assert_silent(&consumer).await;
    assert_eq!(cluster.connection_count(), 4);
    assert_eq!(consumer.watermarks((TOPIC, 2)).await.unwrap().end(), 0);
    admin.list_groups().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn heartbeats_wait_behind_no_fetch_commit_or_metadata() {
    let cluster = cluster(1, 1);
    let kafka = client_builder(&cluster).set("metadata.max.age.ms", "1000").build().unwrap();
    let consumer = kafka.consumer().group(GROUP).topics([TOPIC]).build().unwrap();
    assert_silent(&consumer).await;
    for api in [Api::Fetch, Api::OffsetCommit, Api::Metadata] {
        append(&cluster, 0, 0..1);
        read(&consumer, 1).await;
        let held = cluster.inject(Fault::on(api).hold());
        held.wait_for_hits(1).await;
        let before = cluster.request_count(Api::Heartbeat);
        sleep(Duration::from_secs(25)).await;
        assert!(cluster.request_count(Api::Heartbeat) >= before + 8, "behind {api:?}");
        held.release();
    }
}

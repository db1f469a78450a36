//! Finding coordinators: many at once, and none at all.

use std::time::Duration;

use milena::ErrorCode;
use milena_mock::{Api, Fault};
use tokio::time::sleep;
use tracing::Level;

use crate::support::logs::Logs;
use crate::support::{assert_says, client, mock};

const OFFSETS_FACTOR: &str = "set offsets.topic.replication.factor=1";

fn no_coordinator() -> Fault {
    Fault::on(Api::FindCoordinator).error(ErrorCode::COORDINATOR_NOT_AVAILABLE.number())
}

#[tokio::test(start_paused = true)]
async fn a_consumer_without_a_coordinator_warns_once_and_soon_and_fails_with_the_property() {
    let (cluster, logs) = (mock(1, &[("t", 1)]), Logs::capture(Level::WARN));
    cluster.inject(no_coordinator().always());
    let consumer = client(&cluster).consumer().group("g").topics(["t"]).build().unwrap();
    sleep(Duration::from_secs(7)).await;
    assert!(logs.text().contains(OFFSETS_FACTOR), "{}", logs.text());
    assert_says(&consumer.recv().await.unwrap_err(), OFFSETS_FACTOR);
    assert_eq!(logs.text().matches(OFFSETS_FACTOR).count(), 1, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn admin_calls_and_transactions_name_the_property_of_their_own_coordinator() {
    let cluster = mock(1, &[]);
    cluster.inject(no_coordinator().always());
    let kafka = client(&cluster);
    let described = kafka.admin().describe_groups(["a", "b"]).await;
    assert_says(&described.all().unwrap_err(), OFFSETS_FACTOR);
    let producer = kafka.producer().set("transactional.id", "x").build().unwrap();
    let error = producer.init_transactions().await.unwrap_err();
    assert_says(&error, "transaction.state.log.replication.factor");
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_takes_a_moment_to_appear_gives_no_warning() {
    let (cluster, logs) = (mock(1, &[]), Logs::capture(Level::WARN));
    let admin = client(&cluster).admin();
    for _ in 0..3 {
        cluster.inject(no_coordinator().times(5));
        admin.list_group_offsets("g").await.unwrap();
        sleep(Duration::from_secs(10)).await;
    }
    assert_eq!(logs.text(), "");
}

#[tokio::test(start_paused = true)]
async fn the_offsets_of_many_groups_take_few_requests_where_brokers_allow_it() {
    for (is_old, requests) in [(false, (1, 3)), (true, (250, 250))] {
        let cluster = mock(1, &[("t", 1)]);
        if is_old {
            cluster.cap_version(Api::FindCoordinator, 3);
            cluster.cap_version(Api::OffsetFetch, 7);
        }
        (0..250).for_each(|n| cluster.commit(&n.to_string(), "t", 0, n).unwrap());
        let ids = (0..250).map(|n| n.to_string());
        let commits = client(&cluster).admin().list_offsets_of_groups(ids).await.all().unwrap();
        let offsets = commits.iter().flat_map(|group| group.values().map(|it| it.offset()));
        assert!(offsets.eq(0..250));
        let count = |api| cluster.request_count(api);
        assert_eq!((count(Api::FindCoordinator), count(Api::OffsetFetch)), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_member_without_partitions_warns_if_only_the_topic_of_share_groups_is_missing() {
    let [offsets, share_state] = [("__consumer_offsets", 1), ("__share_group_state", 1)];
    for (internal, warns) in
        [(&[offsets][..], true), (&[offsets, share_state], false), (&[], false)]
    {
        let (cluster, logs) =
            (mock(1, &[internal, &[("t", 1)]].concat()), Logs::capture(Level::WARN));
        cluster.inject(Fault::on(Api::ShareGroupHeartbeat).hold().always());
        let _member = client(&cluster).share_consumer().group("g").topics(["t"]).build().unwrap();
        sleep(Duration::from_secs(7)).await;
        assert_eq!(logs.text().contains("share.coordinator.state.topic.replication.factor"), warns);
    }
}

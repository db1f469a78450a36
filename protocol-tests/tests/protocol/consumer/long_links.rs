//! How many round trips it takes to start, and to read a backlog.

use tokio::time::Instant;

use super::*;
use crate::support::long_link::{ROUND_TRIP, far_from, round_trips_since};

const BATCH: usize = 250_000;
/// 48 MB.
const BATCHES: usize = 192;

fn backlog(partitions: i32) -> MockCluster {
    let cluster = cluster(1, partitions);
    let each = BATCHES / partitions as usize;
    (0..partitions).for_each(|partition| append_sized(&cluster, partition, each, BATCH));
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_backlog_comes_in_a_few_fetches_from_one_partition_or_many() {
    for partitions in [1, 12] {
        let cluster = backlog(partitions);
        let consumer = assigned(&far_from(&cluster).build().unwrap(), 0..partitions);
        let consumer = consumer.build().unwrap();
        let first = read(&consumer, 1).await.len();
        let started = Instant::now();
        read(&consumer, BATCHES - first).await;
        assert!(round_trips_since(started) <= 4, "{partitions}: {:?}", started.elapsed());
    }
}

/// The paused clock would never move on if the fetcher spun while it waits.
#[tokio::test(start_paused = true)]
async fn a_fetch_waits_a_third_of_the_round_trip_for_a_reader_that_does_not_come() {
    let cluster = cluster(1, 1);
    append_sized(&cluster, 0, 20, BATCH);
    // The second fetch is the first that is known to be of a backlog, and it leaves room for more.
    let kafka = far_from(&cluster).set("fetch.max.bytes", "300000").build().unwrap();
    let _unread = assigned(&kafka, 0..1).build().unwrap();
    eventually("three fetches", || cluster.request_count(Api::Fetch) >= 3).await;
    let fetches = cluster.requests(Api::Fetch);
    let wait = fetches[2].time() - fetches[1].time() - ROUND_TRIP;
    assert!((ROUND_TRIP / 3..ROUND_TRIP / 2).contains(&wait), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn sizes_that_the_application_has_set_hold_on_a_long_link() {
    for (property, in_all) in [("max.partition.fetch.bytes", 2), ("fetch.max.bytes", 1)] {
        let cluster = backlog(2);
        let kafka = far_from(&cluster).set(property, "1048576").build().unwrap();
        read(&assigned(&kafka, 0..2).build().unwrap(), 40).await;
        let largest = fetches(&cluster).iter().map(|(_, fetch)| fetch.max_bytes).max();
        assert_eq!(largest, Some(in_all << 20), "{property}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_holds_no_more_than_the_budget_and_keeps_no_queue_from_its_records() {
    let cluster = backlog(2);
    let consumer = assigned(&far_from(&cluster).build().unwrap(), 0..2).build().unwrap();
    let [stopped, served] = [0, 1].map(|partition| consumer.queue([(TOPIC, partition)]));
    for _ in 0..5 {
        in_time("records", stopped.recv()).await.unwrap();
    }
    tokio::time::sleep(A_WHILE).await;
    let held: usize = consumer.status().iter().map(|it| it.buffered_bytes()).sum();
    assert!((1 << 20..=17 << 20).contains(&held), "{held}");

    let mut count = 0;
    while count < BATCHES / 2 {
        count += in_time("records", served.recv()).await.unwrap().len();
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_member_has_its_first_record_after_a_few_round_trips() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..1);
    let (started, kafka) = (Instant::now(), far_from(&cluster).build().unwrap());
    let consumer = kafka.consumer().group(GROUP).topics([TOPIC]).build().unwrap();
    recv(&consumer).await;
    let requests = cluster.all_requests().into_iter();
    let story: Vec<_> =
        requests.map(|it| (it.time() - started, it.connection(), it.api())).collect();
    assert!(round_trips_since(started) <= 11, "{story:?}");
}

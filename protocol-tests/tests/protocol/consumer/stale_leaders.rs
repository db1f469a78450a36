//! A commit whose leader epoch is newer than the metadata's.

use milena::ErrorCode;
use milena::consumer::{Offset, ResetReason};
use milena_mock::Fault;
use tokio::time::{Instant, sleep};

use super::*;

async fn commit_with_epoch(cluster: &MockCluster, offset: i64, epoch: i32) {
    let consumer = client(cluster).consumer().group(GROUP).build().unwrap();
    let offset = Offset::new(offset).with_leader_epoch(epoch);
    consumer.commit_offsets([((TOPIC, 0), offset)]).await.unwrap();
}

async fn assert_starts_at(consumer: &Consumer, offset: i64) {
    loop {
        match event(consumer).await {
            Event::Records(batch) => return assert_eq!(offsets(&batch)[0], offset),
            Event::Reset(reset) => panic!("{reset:?}"),
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_is_not_believed_that_the_commit_is_out_of_range() {
    let cluster = cluster(2, 1);
    cluster.move_leader(TOPIC, 0, 1).unwrap();
    (1..=2).for_each(|broker| cluster.freeze_metadata(broker).unwrap());
    cluster.move_leader(TOPIC, 0, 2).unwrap();
    append(&cluster, 0, 0..110);
    commit_with_epoch(&cluster, 100, 2).await;
    // Broker 1 has not heard of the election: it cannot place the epoch, and lacks the records.
    cluster.cap_version_on(1, Api::OffsetForLeaderEpoch, 2).unwrap();
    let out_of_range = ErrorCode::OFFSET_OUT_OF_RANGE.number();
    let denial = cluster.inject(Fault::on(Api::Fetch).broker(1).always().error(out_of_range));

    let consumer = assigned(&client(&cluster), 0..1).group(GROUP).build().unwrap();
    denial.wait_for_hits(1).await;
    sleep(A_WHILE).await;
    assert_eq!(committed(&cluster, 0), Some(100));
    cluster.thaw_metadata(2).unwrap();
    assert_starts_at(&consumer, 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_keeps_its_commit_until_the_newer_leader_shows() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    commit_with_epoch(&cluster, 100, 1).await;
    let consumer = member(&cluster).build().unwrap();
    assert_silent(&consumer).await;
    assert_eq!(committed(&cluster, 0), Some(100));

    cluster.move_leader(TOPIC, 0, 1).unwrap();
    append(&cluster, 0, 10..110);
    assert_starts_at(&consumer, 100).await;
}

#[tokio::test(start_paused = true)]
async fn the_reset_comes_in_bounded_time_if_no_newer_leader_shows() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    commit_with_epoch(&cluster, 100, 7).await;
    let start = Instant::now();
    let consumer = assigned(&client(&cluster), 0..1).group(GROUP).build().unwrap();
    assert_eq!(reset(&consumer).await.reason(), ResetReason::OutOfRange);
    assert!((30..33).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());

    let asked = cluster.request_count(Api::Metadata);
    assert!((3..60).contains(&asked), "{asked} requests for metadata");
    sleep(A_WHILE).await;
    assert!(cluster.request_count(Api::Metadata) <= asked + 1);
}

#[tokio::test(start_paused = true)]
async fn records_at_a_commit_with_an_unknown_epoch_are_not_held_up() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    commit_with_epoch(&cluster, 4, 7).await;
    let start = Instant::now();
    assert_starts_at(&member(&cluster).build().unwrap(), 4).await;
    assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
}

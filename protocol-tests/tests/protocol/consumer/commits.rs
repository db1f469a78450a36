//! What is committed, and when.

use milena::consumer::{Guarantee, Offset, ResetPolicy};
use milena::{ErrorCode, ErrorKind};
use milena_mock::Fault;
use tracing::Level;

use super::*;
use crate::support::logs::Logs;

fn ten_records() -> MockCluster {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    cluster
}

#[tokio::test(start_paused = true)]
async fn the_commit_stops_at_the_earliest_record_that_is_not_done() {
    let cluster = ten_records();
    cluster.compact(TOPIC, 0, |record| record.offset() % 2 == 0).unwrap();
    let consumer = member(&cluster).build().unwrap();
    let records: Vec<_> = recv(&consumer).await.into_iter().collect();
    for (index, expected) in [(1, 0), (4, 0), (0, 4), (3, 4), (2, 10)] {
        let record = records[index].clone();
        std::thread::spawn(move || record.done()).join().unwrap();
        consumer.commit().await.unwrap();
        assert_eq!(committed(&cluster, 0), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn reading_dropping_and_closing_mark_nothing_and_the_stall_gets_a_warning() {
    let logs = Logs::capture(Level::WARN);
    let cluster = ten_records();
    let consumer = member(&cluster).max_poll_records(4).build().unwrap();
    recv(&consumer).await.take_front(3).done();
    read(&consumer, 6).await;
    assert_eq!(logs.text(), "");
    for _ in 0..3 {
        assert_silent(&consumer).await;
    }
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, 0), Some(3));
    assert_eq!(logs.text().matches("not marked done").count(), 1, "{}", logs.text());
    assert_eq!(cluster.request_count(Api::OffsetCommit), 1);
}

#[tokio::test(start_paused = true)]
async fn handed_over_records_are_committed_on_request_but_prefetched_ones_are_not() {
    let cluster = ten_records();
    let consumer = member(&cluster).guarantee(Guarantee::HandedOver).max_poll_records(4);
    let consumer = consumer.build().unwrap();
    recv(&consumer).await;
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, 0), Some(4));
}

#[tokio::test(start_paused = true)]
async fn at_most_once_hands_over_only_what_is_committed() {
    let cluster = ten_records();
    let consumer = member(&cluster).guarantee(Guarantee::AtMostOnce).max_poll_records(4);
    let consumer = consumer.build().unwrap();
    let refused = cluster.inject(Fault::on(Api::OffsetCommit).always().error(30));
    assert_eq!(failure(&consumer).await.kind(), ErrorKind::Authorization);
    refused.release();
    assert_eq!(offsets(&recv(&consumer).await), range(0..4));
    assert_eq!(committed(&cluster, 0), Some(4));

    let held = cluster.inject(Fault::on(Api::OffsetCommit).hold());
    assert_silent(&consumer).await;
    held.release();
    eventually("the commit ahead", || committed(&cluster, 0) == Some(8)).await;
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(committed(&cluster, 0), Some(8));
    // Those four never reached the application, so a clean close loses none of them.
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, 0), Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_start_at_the_latest_offset_is_committed_so_that_a_restart_skips_nothing() {
    let cluster = ten_records();
    let builder = member(&cluster).reset(ResetPolicy::Latest);
    let first = builder.clone().build().unwrap();
    assert_silent(&first).await;
    first.close().await.unwrap();
    append(&cluster, 0, 10..12);
    assert_eq!(read(&builder.build().unwrap(), 2).await, [10, 11]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_finished_nothing_does_not_undo_a_newer_commit() {
    let cluster = ten_records();
    let consumer = assigned(&client(&cluster), 0..1).group(GROUP).build().unwrap();
    recv(&consumer).await;
    cluster.commit(GROUP, TOPIC, 0, 7).unwrap();
    assert_silent(&consumer).await;
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, 0), Some(7));
}

#[tokio::test(start_paused = true)]
async fn an_explicit_commit_is_not_undone_by_automatic_ones() {
    let cluster = ten_records();
    let consumer = member(&cluster).build().unwrap();
    let record = recv(&consumer).await.into_iter().nth(5).unwrap();
    let offset = record.next_offset().with_metadata("row 17");
    consumer.commit_offsets([(record.topic_partition(), offset.clone())]).await.unwrap();
    assert_silent(&consumer).await;
    assert_eq!(consumer.committed([(TOPIC, 0)]).await.unwrap()[record.topic_partition()], offset);
    assert_eq!((offset.offset(), offset.leader_epoch()), (6, Some(0)));

    drop(consumer.commit_offsets([((TOPIC, 0), Offset::new(10).with_metadata("last"))]));
    consumer.close().await.unwrap();
    assert_eq!(cluster.committed(GROUP, TOPIC, 0).unwrap().metadata(), "last");
}

#[tokio::test(start_paused = true)]
async fn a_seek_moves_the_commit_but_not_past_unfinished_work() {
    let cluster = ten_records();
    let consumer = member(&cluster).build().unwrap();
    let commit = async || consumer.commit().await.map(|()| committed(&cluster, 0)).unwrap();
    read(&consumer, 10).await;
    assert_eq!(commit().await, Some(10));
    consumer.seek((TOPIC, 0), Position::Offset(2)).unwrap();
    assert_eq!(commit().await, Some(2));

    let earlier = recv(&consumer).await;
    consumer.seek((TOPIC, 0), Position::Offset(6)).unwrap();
    let repeat = recv(&consumer).await;
    assert_eq!(commit().await, Some(2));
    earlier.done();
    assert_eq!(commit().await, Some(6));
    repeat.done();
    assert_eq!(commit().await, Some(10));
}

#[tokio::test(start_paused = true)]
async fn commits_keep_their_order_through_a_retry() {
    let cluster = ten_records();
    let consumer = member(&cluster).max_poll_records(5).build().unwrap();
    read(&consumer, 5).await;
    cluster.inject(Fault::on(Api::OffsetCommit).times(2).error(14));
    let first = consumer.commit();
    read(&consumer, 5).await;
    consumer.commit().await.unwrap();
    first.await.unwrap();
    tokio::time::sleep(A_WHILE).await;
    assert_eq!((committed(&cluster, 0), consumer.status()[0].committed()), (Some(10), Some(10)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_of_one_partition_fails_the_commit_and_background_ones_surface() {
    let cluster = cluster(1, 2);
    append(&cluster, 0, 0..1);
    append(&cluster, 1, 0..1);
    let consumer = member(&cluster).commit_events(true).build().unwrap();
    read(&consumer, 2).await;
    let denied =
        cluster.inject(Fault::on(Api::OffsetCommit).always().partition(TOPIC, 1).error(29));
    assert_eq!(consumer.commit().await.unwrap_err().partition(), Some(1));
    assert_eq!(failure(&consumer).await.kind(), ErrorKind::Authorization);

    denied.release();
    let Event::Committed(report) = event(&consumer).await else { panic!("expected a report") };
    assert!(report.error().is_none() && report.offsets().iter().all(|(_, it)| it.offset() == 1));
    assert_eq!(committed(&cluster, 1), Some(1));
}

#[tokio::test(start_paused = true)]
async fn done_offsets_go_into_a_transaction_and_an_abort_rewinds() {
    let cluster = ten_records();
    let consumer = member(&cluster).auto_commit(false).max_poll_records(4).build().unwrap();
    let producer = client(&cluster).producer().set("transactional.id", "copy").build().unwrap();
    for (expected, keep) in [(0..4, false), (0..4, true), (4..8, false), (4..8, true)] {
        let transaction = producer.begin().await.unwrap();
        assert_eq!(read(&consumer, 4).await, range(expected));
        let group = consumer.group_metadata().unwrap();
        transaction.send_offsets(consumer.done_offsets(), &group).await.unwrap();
        if keep {
            transaction.commit().await.unwrap();
        } else {
            transaction.abort().await.unwrap();
            consumer.seek_all(Position::Committed).unwrap();
            assert_eq!(consumer.done_offsets(), []);
        }
    }
    consumer.close().await.unwrap();
    assert_eq!((committed(&cluster, 0), cluster.request_count(Api::OffsetCommit)), (Some(8), 0));
}

#[tokio::test(start_paused = true)]
async fn a_partition_whose_commit_may_not_be_read_holds_up_no_other() {
    let cluster = cluster(1, 2);
    append(&cluster, 0, 0..3);
    append(&cluster, 1, 0..3);
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED.number();
    cluster.inject(Fault::on(Api::OffsetFetch).partition(TOPIC, 0).always().error(denied));
    let consumer = assigned(&client(&cluster), 0..2).group(GROUP).build().unwrap();
    assert_eq!(failure(&consumer).await.partition(), Some(0));
    assert_eq!(recv(&consumer).await.partition(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_assigned_again_starts_at_its_own_last_commit() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..3);
    let consumer = assigned(&client(&cluster), 0..1).group(GROUP).build().unwrap();
    read(&consumer, 3).await;
    let busy = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
    cluster.inject(Fault::on(Api::OffsetCommit).times(3).error(busy));
    consumer.unassign([(TOPIC, 0)]).unwrap();
    consumer.assign([((TOPIC, 0), Position::Committed)]).unwrap();
    append(&cluster, 0, 3..4);
    assert_eq!(read(&consumer, 1).await, [3]);
}

//! Which of a producer's handles a failure is reported to.

use futures_util::SinkExt;
use milena::ErrorKind;
use milena::producer::Purge;

use super::*;
use crate::support::{assert_says, mock};

/// A cluster that refuses whatever is written to partition 0, and takes the rest.
fn refusing() -> MockCluster {
    let cluster = mock(1, &[("t", 2)]);
    cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION).partition("t", 0).always());
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_flush_reports_its_handles_lost_record_though_another_handle_flushed_first() {
    let cluster = refusing();
    let first = producer(&cluster);
    let second = first.clone();
    // In the first round the record waits for metadata, and so changes batches.
    for number in 0..2 {
        enqueue(&first, 0, number..number + 1);
        failure(second.flush()).await;
        assert_eq!(failure(first.flush()).await.code(), Some(ErrorCode::POLICY_VIOLATION));
        first.flush().await.unwrap();
        second.flush().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn every_handle_with_a_record_in_a_failed_batch_is_told_and_no_other() {
    let cluster = refusing();
    let handles: [Producer; 4] = {
        let producer = producer(&cluster);
        std::array::from_fn(|_| producer.clone())
    };
    let [first, second, awaiting, lucky] = &handles;
    enqueue(first, 0, 0..1);
    enqueue(second, 0, 1..3);
    let awaited = enqueue(awaiting, 0, 3..4).remove(0);
    enqueue(lucky, 1, 4..5);
    enqueue(second, 0, 5..6);

    failure(first.flush()).await;
    failure(awaited).await;
    awaiting.flush().await.unwrap();
    lucky.flush().await.unwrap();
    second.clone().flush().await.unwrap();
    assert_says(&failure(second.close()).await, "3 records failed");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_taken_out_of_a_batch_is_reported_to_its_own_handle() {
    let cluster = mock(1, &[("t", 1)]);
    let first = builder(&cluster).linger(MINUTE).build().unwrap();
    let (second, third) = (first.clone(), first.clone());
    cluster.inject(refuse(Api::Produce, ErrorCode::MESSAGE_TOO_LARGE).times(2));
    enqueue(&first, 0, 0..1);
    enqueue(&second, 0, 1..2);
    failure(third.flush()).await;

    assert_eq!(log(&cluster, 0), [1]);
    second.flush().await.unwrap();
    assert_eq!(failure(first.flush()).await.kind(), ErrorKind::RecordTooLarge);
}

#[tokio::test(start_paused = true)]
async fn the_failures_of_dropped_clones_go_to_the_next_flush_and_those_of_live_ones_stay() {
    let cluster = refusing();
    let main = producer(&cluster);
    let survivor = main.clone();
    for number in 0..100 {
        enqueue(&main.clone(), 0, number..number + 1);
        enqueue(&survivor, 0, number..number + 1);
        failure(main.send(numbered(number).partition(0))).await;
    }
    assert_says(&failure(main.flush()).await, "200 records failed");
    assert_says(&failure(survivor.flush()).await, "100 records failed");
    main.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn flushes_that_wait_together_on_one_handle_all_fail() {
    let cluster = refusing();
    let producer = producer(&cluster);
    enqueue(&producer, 0, 0..1);
    tokio::join!(failure(producer.flush()), failure(producer.flush()), failure(producer.close()));
    producer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_sink_reports_its_lost_records_whoever_flushed_first_and_even_if_they_had_to_wait() {
    let cluster = refusing();
    let producer = builder(&cluster).buffer_records(1).build().unwrap();
    let mut sink = producer.sink();
    sink.feed(numbered(0).partition(0)).await.unwrap();
    failure(producer.flush()).await;
    failure(SinkExt::<Record>::flush(&mut sink)).await;

    for (number, partition) in [(1, 1), (2, 0), (3, 1)] {
        sink.feed(numbered(number).partition(partition)).await.unwrap();
    }
    failure(producer.flush()).await;
    failure(SinkExt::<Record>::flush(&mut sink)).await;
}

#[tokio::test(start_paused = true)]
async fn records_that_another_handle_discards_are_reported_to_their_own() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.set_reachable(1, false).unwrap();
    let owner = producer(&cluster);
    let other = owner.clone();
    enqueue(&owner, 0, 0..1);
    enqueue(&other, 0, 1..2);
    assert_eq!(other.purge(Purge::All).await.not_written(), 2);
    other.flush().await.unwrap();
    assert_eq!(failure(owner.flush()).await.kind(), ErrorKind::Aborted);

    enqueue(&owner, 0, 2..3);
    assert_eq!(other.abort().await.not_written(), 1);
    assert_eq!(failure(owner.close()).await.kind(), ErrorKind::Aborted);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_transaction_speaks_only_for_the_handle_that_began_it() {
    let cluster = refusing();
    let producer = builder(&cluster).transactional_id("ledger").build().unwrap();
    let helper = producer.clone();
    let transaction = producer.begin().await.unwrap();
    enqueue(&producer, 0, 0..1);
    enqueue(&helper, 0, 1..2);
    assert!(failure(transaction.commit()).await.must_abort());
    transaction.abort().await.unwrap();

    producer.flush().await.unwrap();
    assert_eq!(failure(helper.flush()).await.code(), Some(ErrorCode::POLICY_VIOLATION));
}

#[tokio::test(start_paused = true)]
async fn a_failure_handler_that_panics_leaves_the_failure_to_the_records_handle() {
    let cluster = refusing();
    let owner = builder(&cluster).on_failure(|_| panic!("on purpose")).build().unwrap();
    enqueue(&owner, 0, 0..1);
    failure(owner.clone().flush()).await;
    assert_eq!(failure(owner.flush()).await.kind(), ErrorKind::Handler);
}

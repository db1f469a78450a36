//! Once each and in order, whatever happens to a request.

use futures_util::FutureExt;
use milena::ErrorKind;
use milena::producer::Purge;
use tokio::time::sleep;

use super::*;
use crate::support::{assert_says, mock};

/// Has written record 0, so that it pipelines the batches of one record that follow.
async fn warm(builder: ProducerBuilder) -> Producer {
    let producer = builder.batch_records(1).build().unwrap();
    offsets(enqueue(&producer, 0, 0..1)).await;
    producer
}

#[tokio::test(start_paused = true)]
async fn any_one_failure_among_pipelined_batches_loses_and_repeats_nothing() {
    let produce = || Fault::on(Api::Produce);
    for fault in [
        produce().disconnect(),
        produce().disconnect().after_applying(),
        produce().drop().after_applying(),
        produce().omit().after_applying(),
        refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS),
        refuse(Api::Produce, ErrorCode::REQUEST_TIMED_OUT).after_applying(),
        refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND).after_applying(),
    ] {
        let cluster = mock(1, &[("t", 1)]);
        let producer = warm(builder(&cluster).max_in_flight(20)).await;
        let handle = cluster.inject(fault.clone().skip(1));
        assert_eq!(offsets(enqueue(&producer, 0, 1..20)).await, Vec::from_iter(1..20), "{fault:?}");
        assert_eq!((log(&cluster, 0), handle.hits()), (upto(20), 1), "{fault:?}");
        assert!(stamps(&cluster, 0).iter().all(|(epoch, _)| *epoch == 0), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_second_batch_cannot_overtake_a_first_that_fails() {
    for idempotent in [true, false] {
        let cluster = mock(1, &[("t", 1)]);
        cluster.inject(refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS));
        let producer = builder(&cluster).idempotence(idempotent).batch_records(1).build().unwrap();
        offsets(enqueue(&producer, 0, 0..5)).await;
        assert_eq!(log(&cluster, 0), upto(5));
    }
}

#[tokio::test(start_paused = true)]
async fn reordering_happens_only_on_request() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.inject(refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS).delay(MINUTE / 60));
    let producer = builder(&cluster).allow_reordering(true).batch_records(1).build().unwrap();
    offsets(enqueue(&producer, 0, 0..3)).await;
    assert_eq!(log(&cluster, 0), [1, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_numbers_of_an_abandoned_batch_are_never_given_to_other_records() {
    for purge in [false, true] {
        let cluster = mock(1, &[("t", 1)]);
        let producer = warm(builder(&cluster).delivery_timeout(MINUTE / 6)).await;
        let hold = cluster.inject(Fault::on(Api::Produce).drop().after_applying());
        let abandoned = enqueue(&producer, 0, 1..2).remove(0);
        if purge {
            hold.wait_for_hits(1).await;
            assert_eq!(producer.purge(Purge::All).await.unknown(), 1);
        }
        assert!(failure(abandoned).await.may_have_been_written());
        sleep(MINUTE).await;
        assert_eq!(offsets(enqueue(&producer, 0, 2..3)).await, [2]);
        assert_eq!(stamps(&cluster, 0), [(0, 0), (0, 1), (1, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_may_be_written_is_never_reported_as_not_written() {
    for code in [
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ] {
        let cluster = mock(1, &[("t", 1)]);
        cluster.inject(refuse(Api::Produce, code).after_applying());
        cluster.inject(refuse(Api::Produce, ErrorCode::TOPIC_AUTHORIZATION_FAILED));
        let error = failure(producer(&cluster).send(numbered(0))).await;
        assert!(
            error.kind() == ErrorKind::Authorization && error.may_have_been_written(),
            "{code}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_batch_costs_only_its_own_records_and_only_its_partitions_epoch() {
    let cluster = mock(1, &[("t", 2)]);
    let producer = warm(builder(&cluster)).await;
    offsets(enqueue(&producer, 1, 0..1)).await;
    cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION).partition("t", 0));
    cluster.inject(
        refuse(Api::Produce, ErrorCode::REQUEST_TIMED_OUT).partition("t", 1).after_applying(),
    );
    let (mut first, second) = (enqueue(&producer, 0, 1..5), enqueue(&producer, 1, 1..5));
    assert!(!failure(first.remove(0)).await.may_have_been_written());
    assert_eq!((offsets(first).await, offsets(second).await), (vec![1, 2, 3], vec![1, 2, 3, 4]));
    assert_eq!((log(&cluster, 0), log(&cluster, 1)), (vec![0, 2, 3, 4], upto(5)));
    assert_eq!(stamps(&cluster, 0), [(0, 0), (1, 0), (1, 1), (1, 2)]);
    assert_eq!(stamps(&cluster, 1).last(), Some(&(0, 4)));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_has_forgotten_an_idle_producer_gets_a_new_epoch() {
    for code in [ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode::UNKNOWN_PRODUCER_ID] {
        let cluster = mock(1, &[("t", 1)]);
        let producer = warm(builder(&cluster)).await;
        cluster.inject(refuse(Api::Produce, code));
        assert_eq!(offsets(enqueue(&producer, 0, 1..4)).await, [1, 2, 3]);
        assert_eq!(stamps(&cluster, 0), [(0, 0), (1, 0), (1, 1), (1, 2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_a_success_without_an_offset() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.inject(refuse(Api::Produce, ErrorCode::DUPLICATE_SEQUENCE_NUMBER).after_applying());
    let producer = producer(&cluster);
    assert_eq!(producer.send(numbered(0)).await.unwrap().offset(), None);
    assert_eq!(producer.send(numbered(1)).await.unwrap().offset(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn the_old_leader_is_drained_before_the_new_one_is_used() {
    let cluster = mock(2, &[("t", 1), ("other", 1)]);
    let producer = warm(builder(&cluster)).await;
    let hold = cluster.inject(Fault::on(Api::Produce).broker(1).hold());
    let mut deliveries = enqueue(&producer, 0, 1..2);
    hold.wait_for_hits(1).await;
    cluster.move_leader("t", 0, 2).unwrap();
    producer.partition_count("other").await.unwrap();
    deliveries.extend(enqueue(&producer, 0, 2..4));
    sleep(MINUTE / 6).await;
    assert!(cluster.requests(Api::Produce).iter().all(|request| request.broker() == 1));
    hold.release();
    assert_eq!(offsets(deliveries).await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_send_is_still_delivered() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    assert!(producer.send(numbered(0)).now_or_never().is_none());
    assert!(producer.flush().now_or_never().is_none());
    assert!(producer.partition_count("t").now_or_never().is_none());
    assert_eq!(producer.send(numbered(1)).await.unwrap().offset(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_refused_producer_id_fails_records_with_advice_and_is_asked_for_again() {
    let cluster = mock(1, &[("t", 1)]);
    let denial = refuse(Api::InitProducerId, ErrorCode::CLUSTER_AUTHORIZATION_FAILED).always();
    let denial = cluster.inject(denial);
    let producer = producer(&cluster);
    assert_says(&failure(producer.send(numbered(0))).await, "enable.idempotence=false");
    denial.release();
    cluster.inject(refuse(Api::InitProducerId, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS).times(3));
    assert_eq!(producer.send(numbered(1)).await.unwrap().offset(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_was_overtaken_fails_rather_than_break_the_order() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = warm(builder(&cluster)).await;
    // A broker that has forgotten a producer takes any sequence number from it.
    cluster.expire_producers("t", 0).unwrap();
    cluster.inject(refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS).delay(MINUTE / 60));
    let mut deliveries = enqueue(&producer, 0, 1..3);
    assert!(!failure(deliveries.remove(0)).await.may_have_been_written());
    assert_eq!(offsets(deliveries).await, [1]);
    offsets(enqueue(&producer, 0, 3..4)).await;
    assert_eq!(log(&cluster, 0), [0, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_the_broker_already_had_keeps_its_own_timestamps() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).build().unwrap();
    cluster.inject(Fault::on(Api::Produce).disconnect().after_applying());
    let deliveries = [5, 9].map(|time| producer.try_enqueue(numbered(0).timestamp(time)).unwrap());
    for (delivery, time) in deliveries.into_iter().zip([5, 9]) {
        let receipt = delivery.await.unwrap();
        assert_eq!(receipt.timestamp_type(), milena::TimestampType::CreateTime);
        assert_eq!(receipt.timestamp(), time);
    }
}

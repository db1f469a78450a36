//! Transactions, on both versions of the protocol.

use futures_util::FutureExt;
use milena::producer::GroupOffset;
use milena::{ErrorKind, GroupMetadata};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::support::{assert_says, eventually, mock};

const ID: &str = "ledger";

fn transactional(cluster: &MockCluster) -> Producer {
    builder(cluster).transactional_id(ID).transaction_timeout(MINUTE * 15).build().unwrap()
}

/// A fresh cluster and producer for each version.
fn both_versions() -> impl Iterator<Item = (i16, MockCluster, Producer)> {
    (1..=2).map(|version| {
        let cluster = mock(3, &[("t", 2), ("input", 1)]);
        cluster.set_transaction_version(version);
        let producer = transactional(&cluster);
        (version, cluster, producer)
    })
}

async fn commit(producer: &Producer, numbers: Range<u32>) {
    let transaction = in_time("begin", producer.begin()).await.unwrap();
    enqueue(producer, 0, numbers);
    transaction.commit().await.unwrap();
}

fn visible(cluster: &MockCluster) -> Vec<u32> {
    numbers_of(cluster.committed_records("t", 0).unwrap())
}

fn committed(cluster: &MockCluster) -> Option<i64> {
    cluster.committed("g", "input", 0).map(|committed| committed.offset())
}

#[tokio::test(start_paused = true)]
async fn records_and_offsets_commit_together_or_not_at_all() {
    for (_, cluster, producer) in both_versions() {
        for (round, keep) in (0..).zip([true, false, true]) {
            let before = (visible(&cluster), committed(&cluster));
            let transaction = producer.begin().await.unwrap();
            offsets(enqueue(&producer, 0, round..round + 1)).await;
            let offset = GroupOffset::new(("input", 0), round.into()).with_metadata("note");
            transaction.send_offsets([offset], &GroupMetadata::new("g")).await.unwrap();
            if keep {
                transaction.commit().await.unwrap();
            } else {
                transaction.abort().await.unwrap();
                assert_eq!((visible(&cluster), committed(&cluster)), before);
            }
        }
        assert_eq!((visible(&cluster), committed(&cluster)), (vec![0, 2], Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_finalized_feature_decides_the_protocol_and_not_the_versions_on_offer() {
    for (version, cluster, producer) in both_versions() {
        commit(&producer, 0..1).await;
        let transaction = producer.begin().await.unwrap();
        enqueue(&producer, 0, 1..2);
        transaction.send_offsets([(("input", 0), 1)], &GroupMetadata::new("g")).await.unwrap();
        transaction.commit().await.unwrap();

        let used = [Api::Produce, Api::EndTxn, Api::TxnOffsetCommit];
        let used = used.map(|api| cluster.requests(api)[0].version());
        let added =
            [Api::AddPartitionsToTxn, Api::AddOffsetsToTxn].map(|api| cluster.request_count(api));
        let expected = match version {
            1 => ([11, 4, 4], [2, 1], vec![(0, 0), (0, 1)]),
            _ => ([12, 5, 5], [0, 0], vec![(0, 0), (1, 0)]),
        };
        assert_eq!((used, added, stamps(&cluster, 0)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_of_the_cluster_takes_effect_between_transactions() {
    let (_, cluster, producer) = both_versions().next().unwrap();
    let transaction = producer.begin().await.unwrap();
    offsets(enqueue(&producer, 0, 0..1)).await;
    cluster.set_transaction_version(2);
    (1..=3).for_each(|broker| cluster.disconnect(broker).unwrap());
    enqueue(&producer, 0, 1..2);
    transaction.commit().await.unwrap();
    assert!(cluster.requests(Api::Produce).iter().all(|request| request.version() == 11));
    commit(&producer, 2..3).await;
    assert_eq!(cluster.requests(Api::Produce).last().unwrap().version(), 12);
    assert_eq!(visible(&cluster), upto(3));
}

#[tokio::test(start_paused = true)]
async fn kafka_2_1_has_transactions_too() {
    let cluster = MockCluster::builder().in_memory().kafka_2_1().start().unwrap();
    cluster.create_topic("t", 1).unwrap();
    cluster.inject(Fault::on(Api::AddPartitionsToTxn).disconnect().after_applying());
    let producer = transactional(&cluster);
    commit(&producer, 0..1).await;
    commit(&producer, 1..2).await;
    assert_eq!(visible(&cluster), upto(2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_record_that_nobody_awaited_forbids_the_commit() {
    for (_, cluster, producer) in both_versions() {
        commit(&producer, 0..1).await;
        let transaction = producer.begin().await.unwrap();
        offsets(enqueue(&producer, 0, 7..8)).await;
        cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION));
        enqueue(&producer, 0, 8..9);
        let error = failure(transaction.commit()).await;
        assert!(error.must_abort() && !error.is_retriable() && !error.is_fatal());
        assert_eq!(error.code(), Some(ErrorCode::POLICY_VIOLATION));
        assert!(failure(producer.send(numbered(9))).await.must_abort());

        transaction.abort().await.unwrap();
        commit(&producer, 1..2).await;
        assert_eq!(visible(&cluster), upto(2));
        producer.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_record_is_aborted_before_the_epoch_is_raised() {
    let (_, cluster, producer) = both_versions().next().unwrap();
    let transaction = producer.begin().await.unwrap();
    let timeouts = refuse(Api::Produce, ErrorCode::REQUEST_TIMED_OUT).after_applying().always();
    let timeouts = cluster.inject(timeouts);
    let error = failure(producer.send(numbered(9).partition(0))).await;
    assert!(error.must_abort() && error.may_have_been_written());
    timeouts.release();
    transaction.abort().await.unwrap();
    commit(&producer, 0..1).await;
    let control = cluster.all_requests().into_iter().map(|request| request.api());
    let control: Vec<_> =
        control.filter(|api| [Api::EndTxn, Api::InitProducerId].contains(api)).collect();
    assert_eq!(control, [Api::InitProducerId, Api::EndTxn, Api::InitProducerId, Api::EndTxn]);
    assert_eq!(visible(&cluster), [0]);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_transaction_or_closing_its_producer_aborts_it() {
    for (_, cluster, producer) in both_versions() {
        let transaction = producer.begin().await.unwrap();
        offsets(enqueue(&producer, 0, 7..8)).await;
        drop(transaction);
        eventually("the abort", || !cluster.has_open_transaction(ID)).await;
        assert_eq!(cluster.request_count(Api::EndTxn), 1);
        assert!(producer.begin().now_or_never().is_none());
        commit(&producer, 0..1).await;

        let transaction = producer.begin().await.unwrap();
        offsets(enqueue(&producer, 0, 8..9)).await;
        producer.close().await.unwrap();
        assert!(!cluster.has_open_transaction(ID));
        assert_eq!(failure(transaction.commit()).await.kind(), ErrorKind::Closed);
        assert_eq!(visible(&cluster), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_copy_of_a_commit_cannot_end_the_next_transaction() {
    for (_, cluster, producer) in both_versions() {
        let late = cluster.inject(Fault::on(Api::EndTxn).hold());
        commit(&producer, 0..1).await;
        let transaction = producer.begin().await.unwrap();
        offsets(enqueue(&producer, 0, 9..10)).await;
        late.release();
        sleep(Duration::from_secs(1)).await;
        transaction.abort().await.unwrap();
        assert_eq!(visible(&cluster), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_without_a_clear_answer_is_unknown_until_it_is_repeated() {
    for (_, cluster, producer) in both_versions() {
        let unclear =
            refuse(Api::EndTxn, ErrorCode::UNKNOWN_SERVER_ERROR).after_applying().always();
        let unclear = cluster.inject(unclear);
        let transaction = producer.begin().await.unwrap();
        enqueue(&producer, 0, 0..1);
        let error = failure(transaction.commit()).await;
        assert!(error.is_retriable() && error.may_have_been_written() && !error.must_abort());
        assert_says(&error, "UNKNOWN_SERVER_ERROR");
        assert!(unclear.hits() < 90);
        assert!(producer.try_enqueue(numbered(9)).is_err());
        assert!(timeout(MINUTE / 6, transaction.abort()).await.is_err());

        unclear.release();
        transaction.commit().await.unwrap();
        assert_says(&failure(transaction.abort()).await, "has been committed");
        commit(&producer, 1..2).await;
        assert_eq!(visible(&cluster), upto(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_or_moving_coordinator_only_delays() {
    for (_, cluster, producer) in both_versions() {
        commit(&producer, 0..1).await;
        for api in [Api::AddPartitionsToTxn, Api::EndTxn] {
            cluster.inject(refuse(api, ErrorCode::CONCURRENT_TRANSACTIONS).times(3));
        }
        let start = Instant::now();
        commit(&producer, 1..2).await;
        assert!((20..200).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());

        cluster.inject(refuse(Api::Produce, ErrorCode::CONCURRENT_TRANSACTIONS));
        let next = cluster.transaction_coordinator(ID).unwrap() % 3 + 1;
        cluster.move_transaction_coordinator(ID, next).unwrap();
        commit(&producer, 2..3).await;
        assert_eq!(visible(&cluster), upto(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_has_been_replaced_unawares_cannot_end_the_producer() {
    for code in [
        ErrorCode::INVALID_TXN_STATE,
        ErrorCode::PRODUCER_FENCED,
        ErrorCode::INVALID_PRODUCER_EPOCH,
        ErrorCode::INVALID_PRODUCER_ID_MAPPING,
    ] {
        for (_, cluster, producer) in both_versions() {
            let transaction = producer.begin().await.unwrap();
            offsets(enqueue(&producer, 0, 0..1)).await;
            let old = cluster.transaction_coordinator(ID).unwrap();
            cluster.move_transaction_coordinator(ID, old % 3 + 1).unwrap();
            let stale = cluster.inject(refuse(Api::EndTxn, code).broker(old).always());
            transaction.commit().await.unwrap();
            assert!(stale.hits() > 0);
            commit(&producer, 1..2).await;
            assert_eq!(visible(&cluster), upto(2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stands_when_no_other_broker_can_be_asked() {
    let (_, cluster, producer) = both_versions().last().unwrap();
    let transaction = producer.begin().await.unwrap();
    offsets(enqueue(&producer, 0, 0..1)).await;
    transactional(&cluster).init_transactions().await.unwrap();
    let unanswered = cluster.inject(Fault::on(Api::FindCoordinator).drop().always());
    assert_eq!(failure(transaction.commit()).await.kind(), ErrorKind::Fenced);
    assert_eq!(unanswered.hits(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_producer_stops_for_good_and_does_not_fence_its_successor() {
    for (_, cluster, zombie) in both_versions() {
        let transaction = zombie.begin().await.unwrap();
        offsets(enqueue(&zombie, 0, 9..10)).await;
        let successor = transactional(&cluster);
        successor.init_transactions().await.unwrap();
        let inits = cluster.request_count(Api::InitProducerId);

        let error = failure(transaction.commit()).await;
        assert!(
            error.kind() == ErrorKind::Fenced && error.is_fatal() && !error.may_have_been_written()
        );
        assert!(failure(zombie.begin()).await.is_fatal());
        assert!(failure(zombie.send(numbered(9))).await.is_fatal());
        zombie.close().await.unwrap();
        commit(&successor, 0..1).await;
        assert_eq!(
            (visible(&cluster), cluster.request_count(Api::InitProducerId)),
            (vec![0], inits)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_transaction_that_tried_something_is_ended_at_the_coordinator() {
    for (version, cluster, producer) in both_versions() {
        producer.begin().await.unwrap().commit().await.unwrap();
        producer.begin().await.unwrap().abort().await.unwrap();
        assert_eq!(cluster.request_count(Api::EndTxn), 0);

        let first = if version == 1 { Api::AddPartitionsToTxn } else { Api::Produce };
        cluster.inject(refuse(first, ErrorCode::TOPIC_AUTHORIZATION_FAILED));
        let transaction = producer.begin().await.unwrap();
        let error = failure(producer.send(numbered(9))).await;
        assert!(error.must_abort());
        assert_eq!(error.code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
        transaction.abort().await.unwrap();
        assert_eq!(cluster.request_count(Api::EndTxn), usize::from(version == 2));
        commit(&producer, 0..1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_that_the_group_refuses_forbid_the_commit_and_missing_answers_are_retried() {
    for (_, cluster, producer) in both_versions() {
        let group = GroupMetadata::new("g");
        for code in [
            ErrorCode::ILLEGAL_GENERATION,
            ErrorCode::UNKNOWN_MEMBER_ID,
            ErrorCode::FENCED_INSTANCE_ID,
        ] {
            cluster.inject(refuse(Api::TxnOffsetCommit, code));
            let transaction = producer.begin().await.unwrap();
            assert!(
                failure(transaction.send_offsets([(("input", 0), 9)], &group)).await.must_abort()
            );
            assert!(failure(transaction.commit()).await.must_abort());
            transaction.abort().await.unwrap();
        }
        cluster.inject(Fault::on(Api::TxnOffsetCommit).omit());
        let transaction = producer.begin().await.unwrap();
        assert!(transaction.send_offsets([(("input", 0), 5)], &group).now_or_never().is_none());
        transaction.commit().await.unwrap();
        assert_eq!(committed(&cluster), Some(5));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_the_wrong_state_are_refused_and_harm_nothing() {
    let (_, cluster, producer) = both_versions().next().unwrap();
    assert_says(&failure(producer.send(numbered(9))).await, "call begin");
    let transaction = producer.begin().await.unwrap();
    assert_says(&failure(producer.begin()).await, "open already");
    enqueue(&producer, 0, 0..1);
    transaction.commit().await.unwrap();
    assert_says(&failure(producer.send(numbered(9))).await, "call begin");
    assert_says(&failure(super::producer(&cluster).begin()).await, "no transactional.id");
    assert_eq!(visible(&cluster), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_look_up_of_the_coordinator_is_not_taken_for_a_lost_commit() {
    // Here a lost commit would be the producer's end, since the epoch cannot be raised.
    let cluster = MockCluster::builder().in_memory().kafka_2_1().start().unwrap();
    cluster.create_topic("t", 1).unwrap();
    let producer = transactional(&cluster);
    producer.init_transactions().await.unwrap();
    cluster.inject(refuse(Api::EndTxn, ErrorCode::NOT_COORDINATOR));
    let lost = cluster.inject(Fault::on(Api::FindCoordinator).disconnect());
    commit(&producer, 0..1).await;
    commit(&producer, 1..2).await;
    assert_eq!((lost.hits(), visible(&cluster)), (1, upto(2)));
}

#[tokio::test(start_paused = true)]
async fn aborting_a_transaction_that_may_or_may_not_be_open_does_not_fence_the_producer() {
    let lost = || Fault::on(Api::AddPartitionsToTxn).always().disconnect();
    for fault in [lost(), lost().after_applying()] {
        let (_, cluster, producer) = both_versions().next().unwrap();
        commit(&producer, 0..1).await;
        let fault = cluster.inject(fault);
        let transaction = producer.begin().await.unwrap();
        enqueue(&producer, 0, 9..10);
        fault.wait_for_hits(2).await;
        transaction.abort().await.unwrap();
        fault.release();
        commit(&producer, 1..2).await;
        assert_eq!(visible(&cluster), upto(2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_that_finds_the_last_transaction_still_ending_is_told_apart_from_fencing() {
    for is_fenced in [false, true] {
        let (_, cluster, producer) = both_versions().last().unwrap();
        commit(&producer, 0..1).await;
        let busy =
            cluster.inject(refuse(Api::Produce, ErrorCode::CONCURRENT_TRANSACTIONS).always());
        let transaction = producer.begin().await.unwrap();
        enqueue(&producer, 0, 9..10);
        busy.wait_for_hits(1).await;
        if is_fenced {
            transactional(&cluster).init_transactions().await.unwrap();
        }
        cluster.inject(refuse(Api::EndTxn, ErrorCode::PRODUCER_FENCED));
        transaction.abort().await.unwrap();
        busy.release();
        if is_fenced {
            assert_eq!(failure(producer.begin()).await.kind(), ErrorKind::Fenced);
        } else {
            commit(&producer, 1..2).await;
            assert_eq!(visible(&cluster), upto(2));
        }
    }
}

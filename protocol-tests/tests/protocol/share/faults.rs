//! Moves, lost sessions and refused acknowledgements.

use milena::{ErrorCode, ErrorKind};
use milena_mock::Fault;
use milena_mock::ShareRecordState::{Accepted, Acquired, Available};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::support::{eventually, silence};

fn error_on(api: Api, code: ErrorCode) -> Fault {
    Fault::on(api).error(code.number())
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_fails_its_acceptance_and_the_record_comes_again() {
    let faults: [fn(&MockCluster); 5] = [
        |cluster| cluster.move_leader(TOPIC, 0, 2).unwrap(),
        |cluster| cluster.stop_broker(1).unwrap(),
        |cluster| cluster.disconnect(1).unwrap(),
        |it| drop(it.inject(error_on(Api::ShareAcknowledge, ErrorCode::SHARE_SESSION_NOT_FOUND))),
        |it| {
            drop(it.inject(error_on(Api::ShareAcknowledge, ErrorCode::INVALID_SHARE_SESSION_EPOCH)))
        },
    ];
    for fault in faults {
        let cluster = jobs(3, 1, 1);
        let consumer = member(&cluster);
        let record = take_one(&consumer).await;
        fault(&cluster);
        let error = record.accept().await.unwrap_err();
        assert_eq!((error.kind(), error.offset()), (ErrorKind::LockLost, Some(0)), "{error}");
        timeout(SECOND * 2, take_one(&consumer)).await.unwrap().accept().await.unwrap();
        assert_eq!(count(&cluster, Accepted), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn locks_outlast_a_move_of_the_coordinator_and_an_eviction() {
    let cluster = jobs(3, 1, 3);
    let consumer = member(&cluster);
    let [first, second] = take(&consumer, 2).await.try_into().unwrap();
    cluster
        .move_group_coordinator(GROUP, cluster.group_coordinator(GROUP).unwrap() % 3 + 1)
        .unwrap();
    sleep(SECOND * 2).await;
    first.accept().await.unwrap();
    cluster.evict_member(GROUP, cluster.group(GROUP).unwrap().members()[0].id()).unwrap();
    sleep(SECOND * 2).await;
    second.accept().await.unwrap();
    take_one(&consumer).await.accept().await.unwrap();
    assert_eq!(fates(&cluster), [(Accepted, 1); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_record_of_a_revoked_partition_can_still_be_accepted() {
    let cluster = jobs(2, 2, 1);
    let first = member(&cluster);
    let records = take(&first, 2).await;
    let _second = member(&cluster);
    eventually("a revocation", || first.assignment().len() == 1).await;
    timeout(SECOND, first.recv()).await.unwrap_err();
    records.into_iter().for_each(|record| drop(record.accept()));
    first.commit().await.unwrap();
    assert_eq!(fates(&cluster), [(Accepted, 1); 2]);
}

#[tokio::test(start_paused = true)]
async fn acknowledgements_that_may_yet_work_are_sent_again() {
    for code in [ErrorCode::REQUEST_TIMED_OUT, ErrorCode::INVALID_RECORD_STATE] {
        let cluster = jobs(1, 1, 2);
        let consumer = member(&cluster);
        // They are of two fetches, so a refusal of both does not say whose lock is lost.
        let records = take(&consumer, 2).await;
        let fault =
            cluster.inject(Fault::on(Api::ShareAcknowledge).acknowledge_error(code.number()));
        records.into_iter().for_each(|record| drop(record.accept()));
        consumer.commit().await.unwrap();
        assert_eq!((fault.hits(), fates(&cluster)), (1, vec![(Accepted, 1); 2]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_is_never_confirmed_without_the_brokers_word() {
    let on = || Fault::on(Api::ShareAcknowledge).always();
    let refusal = |code: ErrorCode| on().acknowledge_error(code.number());
    let refusals = [ErrorCode::REQUEST_TIMED_OUT, ErrorCode::INVALID_RECORD_STATE].map(refusal);
    for fault in refusals.into_iter().chain([on().omit(), on().drop(), on().disconnect()]) {
        let cluster = jobs(1, 1, 1);
        let consumer = member(&cluster);
        let record = take_one(&consumer).await;
        cluster.inject(fault);
        let outcome = timeout(LOCK + SECOND, record.accept()).await.unwrap();
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::LockLost);
        assert!(cluster.request_count(Api::ShareAcknowledge) < 50);
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_delivery_cannot_acknowledge_a_later_one() {
    let cluster = jobs(1, 1, 1);
    let consumer = member(&cluster);
    let (earlier, later) = (take_one(&consumer).await, take_one(&consumer).await);
    assert_eq!((earlier.delivery_count(), later.delivery_count()), (1, 2));
    assert_eq!(earlier.reject().await.unwrap_err().kind(), ErrorKind::LockLost);
    later.accept().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn neither_a_silent_broker_nor_a_refused_partition_holds_up_the_others() {
    let cluster = jobs(2, 4, 0);
    cluster.move_group_coordinator(GROUP, 1).unwrap();
    let consumer = member(&cluster);
    timeout(SECOND * 2, consumer.recv()).await.unwrap_err();
    silence(&cluster, 2);
    let refusal = error_on(Api::ShareFetch, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    cluster.inject(refusal.partition(TOPIC, 2).always());
    let error = consumer.recv().await.unwrap_err();
    assert_eq!((error.kind(), error.partition()), (ErrorKind::Authorization, Some(2)));
    for _ in 0..10 {
        add(&cluster, 0, 1);
        let record = timeout(SECOND * 2, take_one(&consumer)).await.unwrap();
        record.accept().await.unwrap();
        sleep(SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_made_again_is_read_from_its_start() {
    let cluster = jobs(1, 1, 5);
    let consumer = member(&cluster);
    let old = take_one(&consumer).await;
    cluster.delete_topic(TOPIC).unwrap();
    cluster.create_topic(TOPIC, 1).unwrap();
    cluster.append(TOPIC, 0, ["new"]).unwrap();
    let new = take_one(&consumer).await;
    assert_eq!((new.offset(), new.value()), (0, Some(&b"new"[..])));
    old.accept().await.unwrap_err();
    assert_eq!(fates(&cluster), [(Acquired, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_drop_sends_the_acceptances_releases_the_rest_and_leaves() {
    let cluster = jobs(1, 1, 2);
    let consumer = member(&cluster);
    let [finished, unfinished] = take(&consumer, 2).await.try_into().unwrap();
    finished.accept();
    drop(consumer);
    sleep(SECOND).await;
    assert_eq!(fates(&cluster), [(Accepted, 1), (Available, 1)]);
    assert!(cluster.group(GROUP).unwrap().members().is_empty());
    drop(unfinished);
    eventually("every connection to close", || cluster.connection_count() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_close_in_an_outage_ends_in_time_and_fails_what_is_unconfirmed() {
    let cluster = jobs(1, 1, 1);
    let consumer = member(&cluster);
    let record = take_one(&consumer).await;
    silence(&cluster, 1);
    let (acceptance, started) = (record.accept(), Instant::now());
    consumer.close_within(SECOND * 3).await.unwrap_err();
    acceptance.await.unwrap_err();
    assert_eq!(started.elapsed(), SECOND * 3);
    let closed = consumer.recv().await.unwrap_err();
    assert_eq!((closed.kind(), closed.is_fatal()), (ErrorKind::Closed, true));
}

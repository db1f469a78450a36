//! How much a share consumer acquires, and how its acknowledgements travel.

use milena::ErrorKind;
use milena::share::AcquireMode;
use milena_mock::Api;
use milena_mock::ShareRecordState::{Accepted, Acquired};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::support::{assert_says, eventually};

#[tokio::test(start_paused = true)]
async fn nothing_is_acquired_until_the_application_asks() {
    let cluster = jobs(3, 3, 100);
    let consumer = member(&cluster);
    eventually("the assignment", || consumer.assignment().len() == 3).await;
    sleep(LOCK).await;
    assert_eq!(cluster.request_count(Api::ShareFetch), 0);
    let _record = take_one(&consumer).await;
    sleep(SECOND).await;
    assert_eq!(count(&cluster, Acquired), 1);
}

#[tokio::test(start_paused = true)]
async fn at_any_pace_every_record_is_finished_within_its_first_lock() {
    for (millis, records) in [(40, 700), (300, 100), (2000, 15), (25_000, 1)] {
        let cluster = jobs(3, 3, records);
        let consumer = member(&cluster);
        let mut left = 3 * records;
        while left > 0 {
            for record in in_time("records", consumer.recv()).await.unwrap() {
                sleep(Duration::from_millis(millis)).await;
                record.accept();
                left -= 1;
            }
        }
        consumer.commit().await.unwrap();
        assert_eq!(fates(&cluster), vec![(Accepted, 1); 3 * records], "{millis} ms for each");
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_of_slow_records_does_not_prepare_it_for_a_burst() {
    let cluster = jobs(1, 1, 0);
    let consumer = member(&cluster);
    for _ in 0..100 {
        add(&cluster, 0, 1);
        let record = take_one(&consumer).await;
        sleep(SECOND).await;
        record.accept();
    }
    add(&cluster, 0, 1000);
    assert_eq!(consumer.recv().await.unwrap().records().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn quick_work_gets_full_fetches_on_which_its_acknowledgements_ride() {
    let cluster = jobs(1, 1, 20_000);
    let consumer = member(&cluster);
    let mut sizes = Vec::new();
    while sizes.iter().sum::<usize>() < 20_000 {
        let batch = consumer.recv().await.unwrap();
        sizes.push(batch.records().len());
        batch.into_iter().for_each(|record| drop(record.accept()));
    }
    assert_eq!(cluster.request_count(Api::ShareAcknowledge), 0);
    assert_eq!((sizes[0], sizes.iter().max()), (1, Some(&500)));
    assert!(cluster.request_count(Api::ShareFetch) <= 60, "{sizes:?}");
    // The last ones find no fetch, and go by themselves.
    eventually("the last acceptances", || count(&cluster, Accepted) == 20_000).await;
}

#[tokio::test(start_paused = true)]
async fn a_waiting_fetch_holds_up_an_acknowledgement_no_longer_than_the_work_took() {
    let cluster = jobs(1, 1, 1);
    let consumer = builder(&client(&cluster)).set("fetch.max.wait.ms", "20000").build().unwrap();
    let record = take_one(&consumer).await;
    let started = Instant::now();
    tokio::select! {
        more = consumer.recv() => panic!("{more:?}"),
        accepted = async { sleep(SECOND / 10).await; record.accept().await } => accepted.unwrap(),
    }
    assert!(started.elapsed() <= SECOND / 5, "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn whole_batches_wait_in_the_consumer_without_losing_a_delivery() {
    let cluster = jobs(1, 1, 10);
    let consumer = builder(&client(&cluster)).acquire_mode(AcquireMode::BatchOptimized);
    let consumer = consumer.build().unwrap();
    for left in (1..=10).rev() {
        let record = take_one(&consumer).await;
        assert_eq!(count(&cluster, Acquired), left);
        sleep(LOCK / 3).await;
        record.accept().await.unwrap();
    }
    assert_eq!(fates(&cluster), [(Accepted, 1); 10]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_comes_after_a_cancelled_wait_is_kept_for_max_poll_interval() {
    let cluster = jobs(1, 1, 0);
    let consumer = member(&cluster);
    timeout(SECOND * 2 + SECOND / 4, consumer.recv()).await.unwrap_err();
    add(&cluster, 0, 1);
    sleep(SECOND * 290).await;
    assert_eq!(fates(&cluster), [(Acquired, 1)]);
    sleep(SECOND * 20).await;
    assert_eq!(count(&cluster, Acquired), 0);
    assert_eq!(take_one(&consumer).await.delivery_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_record_on_any_of_many_idle_brokers_is_found_within_a_second() {
    let cluster = jobs(9, 9, 0);
    let consumer = member(&cluster);
    timeout(SECOND * 5, consumer.recv()).await.unwrap_err();
    for partition in [8, 0, 4, 4, 1] {
        add(&cluster, partition, 1);
        let record = timeout(SECOND, take_one(&consumer)).await.unwrap();
        sleep(LOCK / 2).await;
        record.accept();
    }
}

#[tokio::test(start_paused = true)]
async fn locks_are_renewed_by_themselves_only_on_request() {
    for (auto_renew, outcome) in [(true, Ok(())), (false, Err(ErrorKind::LockLost))] {
        let cluster = jobs(1, 1, 1);
        let consumer = builder(&client(&cluster)).auto_renew(auto_renew).build().unwrap();
        let record = take_one(&consumer).await;
        sleep(LOCK * 5).await;
        assert_eq!(record.locked_until().is_some(), auto_renew);
        assert_eq!(record.accept().await.map_err(|error| error.kind()), outcome);
        assert_eq!(consumer.commit().await.map_err(|error| error.kind()), outcome);
        consumer.commit().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn kafka_4_1_gives_whole_batches_and_cannot_renew() {
    let cluster = jobs(1, 1, 3);
    as_kafka_4_1(&cluster);
    let consumer = member(&cluster);
    let record = take_one(&consumer).await;
    assert_eq!(count(&cluster, Acquired), 3);
    let error = record.renew().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_says(&error, "Kafka 4.2");
    record.accept().await.unwrap();
}

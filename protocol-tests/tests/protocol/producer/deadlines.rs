//! Records with a deadline of their own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use milena::ErrorKind;
use milena_mock::{Api, Fault};
use tokio::time::{Instant, sleep};

use super::{MINUTE, builder, failure, log, numbered, offsets, producer};
use crate::support::{assert_says, mock};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn only_the_late_records_leave_their_batch_each_at_its_own_time() {
    for knows_the_topic in [true, false] {
        let (cluster, tokens) = (mock(1, &[("t", 1)]), Arc::new(Mutex::new(Vec::new())));
        let failed = tokens.clone();
        let producer = builder(&cluster).on_failure(move |it| {
            failed.lock().unwrap().extend(it.records().map(|record| record.get_token()));
        });
        let producer = producer.build().unwrap();
        if knows_the_topic {
            producer.partition_count("t").await.unwrap();
        }
        cluster.set_reachable(1, false).unwrap();
        let began = Instant::now();
        let outcomes = [None, Some(8), Some(2), None, Some(100), Some(2)].into_iter().zip(0..);
        let outcomes = outcomes.map(|(seconds, n): (Option<u32>, u32)| {
            let record = numbered(n).token(n.into());
            let record = seconds.into_iter().fold(record, |it, s| it.deadline(began + SECOND * s));
            let delivery = producer.try_enqueue(record).unwrap();
            async move {
                let error = delivery.await.err()?;
                assert!(error.kind() == ErrorKind::Timeout && !error.may_have_been_written());
                assert_says(&error, "still unsent at its deadline");
                Some(began.elapsed().as_secs())
            }
        });
        let repair = async {
            sleep(20 * SECOND).await;
            cluster.set_reachable(1, true).unwrap();
        };
        let (failed_at, ()) = tokio::join!(join_all(Vec::from_iter(outcomes)), repair);
        assert_eq!(failed_at, [None, Some(8), Some(2), None, None, Some(2)]);
        assert_eq!((log(&cluster, 0), &*tokens.lock().unwrap()), (vec![0, 3, 4], &vec![2, 5, 1]));
        assert_eq!(producer.buffered().records(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn no_record_is_sent_after_its_deadline_however_close_they_lie() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).max_in_flight(1).build().unwrap();
    producer.send(numbered(0)).await.unwrap();
    let (held, began) = (cluster.inject(Fault::on(Api::Produce).hold()), Instant::now());
    let first = producer.try_enqueue(numbered(1).deadline(began + SECOND)).unwrap();
    sleep(SECOND / 10).await;
    let deadline = |n: u32| began + 10 * SECOND + Duration::from_millis(n.into());
    let deliveries = (2..1000).map(|n| producer.try_enqueue(numbered(n).deadline(deadline(n))));
    let deliveries: Vec<_> = deliveries.map(Result::unwrap).collect();
    tokio::time::sleep_until(deadline(500)).await;
    held.release();

    // It was sent in time, so its deadline no longer counts.
    assert_eq!(offsets(vec![first]).await, [1]);
    let written = join_all(deliveries).await.iter().filter(|it| it.is_ok()).count();
    assert_eq!((written, log(&cluster, 0)[2..].to_vec()), (499, Vec::from_iter(501..1000)));
    producer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_deadline_shortens_the_linger_and_the_wait_for_room() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).linger(MINUTE).buffer_records(2).build().unwrap();
    producer.partition_count("t").await.unwrap();
    let lingering = producer.try_enqueue(numbered(0)).unwrap();
    sleep(SECOND).await;
    producer.send(numbered(1).deadline(Instant::now() + SECOND)).await.unwrap();
    assert_eq!(offsets(vec![lingering]).await, [0]);

    cluster.set_reachable(1, false).unwrap();
    let _full = super::enqueue(&producer, 0, 2..4);
    let began = Instant::now();
    let error = failure(producer.send(numbered(4).deadline(began + SECOND))).await;
    assert_eq!((error.kind(), began.elapsed()), (ErrorKind::Timeout, SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_has_passed_refuses_the_record_and_one_that_is_missed_fails_a_flush() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    let refused = producer.try_enqueue(numbered(0).deadline(Instant::now())).unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::Timeout);
    cluster.set_reachable(1, false).unwrap();
    drop(producer.try_enqueue(numbered(1).deadline(Instant::now() + SECOND)).unwrap());
    assert_says(&failure(producer.flush()).await, "deadline");
}

//! The bounded buffer, and the delivery timeout.

use futures_util::FutureExt;
use futures_util::future::join_all;
use milena::ErrorKind;
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::support::{assert_says, mock};

fn kilobyte(number: u32) -> Record<'static> {
    Record::to("t").value(format!("{number:1000}"))
}

/// Enqueues until the buffer is full, and says how many records that took.
fn fill(producer: &Producer) -> u32 {
    (0..).find(|&number| producer.try_enqueue(kilobyte(number)).is_err()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_hands_the_record_back_or_waits_until_there_is_room() {
    let cluster = mock(1, &[("t", 1)]);
    let hold = cluster.inject(Fault::on(Api::Produce).hold());
    let producer = builder(&cluster).buffer_bytes(50_000).build().unwrap();
    let count = fill(&producer);
    assert!((40..50).contains(&count), "{count}");
    assert_eq!(producer.buffered().records(), count as usize);
    let rejected = producer.try_enqueue(kilobyte(count)).unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::BufferFull);

    let mut waiting = Box::pin(producer.enqueue(rejected.into_record()));
    assert!(timeout(Duration::from_secs(5), &mut waiting).await.is_err());
    hold.release();
    waiting.await.unwrap().await.unwrap();
    assert_eq!(log(&cluster, 0), upto(count + 1));
    assert_eq!((producer.buffered().records(), producer.buffered().bytes()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_records_is_exact_and_counts_can_be_read_by_partition() {
    let cluster = mock(1, &[("t", 3)]);
    let producer = builder(&cluster).buffer_records(10).build().unwrap();
    producer.partition_count("t").await.unwrap();
    let hold = cluster.inject(Fault::on(Api::Produce).hold());
    enqueue(&producer, 0, 0..3);
    hold.wait_for_hits(1).await;
    enqueue(&producer, 0, 3..4);
    enqueue(&producer, 2, 4..10);
    assert!(producer.try_enqueue(numbered(10)).is_err());
    let counts: Vec<_> = producer.buffered_by_partition().values().map(|b| b.records()).collect();
    assert_eq!(counts, [4, 0, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_ends_lingering_for_every_waiter() {
    let cluster = mock(3, &[("t", 3)]);
    let producer = builder(&cluster).buffer_bytes(1500).linger(MINUTE).build().unwrap();
    let start = Instant::now();
    let enqueued = join_all((0..30).map(|number| producer.enqueue(kilobyte(number)))).await;
    assert!(enqueued.iter().all(Result::is_ok));
    assert!(start.elapsed() < MINUTE / 2);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_room_has_a_deadline_and_no_path_leaks_room() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).buffer_bytes(20_000).buffer_records(100);
    let producer = producer.max_block(Duration::from_secs(2)).build().unwrap();
    producer.partition_count("t").await.unwrap();
    let hold = cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION).hold());
    let capacity = fill(&producer);

    let error = failure(producer.enqueue(kilobyte(0))).await;
    assert!(error.kind() == ErrorKind::BufferFull && error.is_retriable());
    assert_says(&error, "max.block.ms");
    assert!(timeout(Duration::from_secs(1), producer.enqueue(kilobyte(0))).await.is_err());
    assert!(producer.enqueue(kilobyte(0)).now_or_never().is_none());
    hold.release();
    failure(producer.flush()).await;
    sleep(Duration::from_secs(1)).await;

    assert!(log(&cluster, 0).is_empty());
    assert_eq!(fill(&producer), capacity);
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_the_wait_for_metadata_and_its_error_has_the_cause() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.set_reachable(1, false).unwrap();
    let producer = builder(&cluster).delivery_timeout(MINUTE).build().unwrap();
    let start = Instant::now();
    let record = numbered(0).partition(0).timestamp(1);
    let rejected = producer.try_enqueue(record.clone()).unwrap().or_record().await.unwrap_err();
    assert!((MINUTE..MINUTE + Duration::from_millis(10)).contains(&start.elapsed()));
    let error = rejected.error();
    assert!(error.kind() == ErrorKind::Timeout && !error.may_have_been_written());
    assert_says(error, "cannot connect");
    assert_eq!(rejected.into_record(), record);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_end_at_the_deadline_with_the_last_cause() {
    let cluster = mock(1, &[("t", 1)]);
    let fault = cluster.inject(refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS).always());
    let producer = builder(&cluster).delivery_timeout(MINUTE).build().unwrap();
    let start = Instant::now();
    let error = failure(producer.send(numbered(0))).await;
    assert!(start.elapsed() < MINUTE + Duration::from_millis(10));
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!(error.code(), Some(ErrorCode::NOT_ENOUGH_REPLICAS));
    assert!(!error.may_have_been_written());
    assert!((40..90).contains(&fault.hits()), "{} tries", fault.hits());
    assert!(cluster.request_count(Api::Metadata) < 90);
}

#[tokio::test(start_paused = true)]
async fn a_late_record_does_not_expire_with_an_early_one() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).delivery_timeout(MINUTE).build().unwrap();
    producer.partition_count("t").await.unwrap();
    cluster.set_reachable(1, false).unwrap();
    let early = enqueue(&producer, 0, 0..1).remove(0);
    sleep(MINUTE / 2).await;
    let late = enqueue(&producer, 0, 1..2);
    assert_eq!(failure(early).await.kind(), ErrorKind::Timeout);
    cluster.set_reachable(1, true).unwrap();
    assert_eq!(offsets(late).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn without_a_delivery_timeout_a_record_outlasts_any_outage() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.set_reachable(1, false).unwrap();
    let producer = builder(&cluster).set("message.timeout.ms", "0").build().unwrap();
    let deliveries = enqueue(&producer, 0, 0..1);
    sleep(MINUTE * 20).await;
    cluster.set_reachable(1, true).unwrap();
    assert_eq!(offsets(deliveries).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_retries_is_kept() {
    let cluster = mock(1, &[("t", 1)]);
    let fault = cluster.inject(refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS).always());
    let producer = builder(&cluster).set("retries", "2").build().unwrap();
    assert_eq!(failure(producer.send(numbered(0))).await.kind(), ErrorKind::Broker);
    assert_eq!(fault.hits(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_brokers_throttle_is_waited_out() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.inject(Fault::on(Api::Produce).throttle(MINUTE));
    let producer = producer(&cluster);
    for number in 0..2 {
        producer.send(numbered(number)).await.unwrap();
    }
    let requests = cluster.requests(Api::Produce);
    assert_eq!(requests.len(), 2, "a request sent too early would have timed out");
    assert!(requests[1].time() - requests[0].time() >= MINUTE);
}

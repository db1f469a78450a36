//! Closing, aborting, dropping, and tasks that end.

use std::sync::mpsc;

use futures_util::FutureExt;
use milena::producer::Purge;
use milena::{Client, ErrorKind};
use tokio::runtime;
use tokio::time::{Instant, sleep};

use super::*;
use crate::support::{assert_says, client_builder, eventually, mock};

#[tokio::test(start_paused = true)]
async fn close_drains_and_then_every_call_fails_at_once() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).linger(MINUTE).build().unwrap();
    let start = Instant::now();
    enqueue(&producer, 0, 0..5);
    producer.clone().close().await.unwrap();
    assert_eq!(log(&cluster, 0), upto(5));
    assert_eq!(failure(producer.send(numbered(5))).await.kind(), ErrorKind::Closed);
    assert_eq!(failure(producer.partition_count("t")).await.kind(), ErrorKind::Closed);
    producer.close().await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn close_keeps_its_deadline_whatever_it_is_waiting_for() {
    for api in [Api::ApiVersions, Api::Metadata, Api::InitProducerId, Api::Produce] {
        let cluster = mock(1, &[("t", 1)]);
        cluster.inject(Fault::on(api).drop().always());
        let producer = builder(&cluster).buffer_records(1).build().unwrap();
        let delivery = enqueue(&producer, 0, 0..1).remove(0);
        let (start, time) = (Instant::now(), Duration::from_secs(5));
        let (blocked, closed) = tokio::join!(producer.enqueue(numbered(1)), async {
            sleep(time).await;
            producer.close_within(time).await
        });
        assert_eq!(start.elapsed().as_secs(), 10, "{api:?}");
        assert_eq!(blocked.unwrap_err().kind(), ErrorKind::Closed);
        assert_says(&closed.unwrap_err(), "before the producer closed");
        let error = delivery.now_or_never().unwrap().unwrap_err();
        assert_eq!(error.may_have_been_written(), api == Api::Produce);
    }
}

#[tokio::test(start_paused = true)]
async fn abort_discards_and_counts_what_is_queued_held_and_in_flight() {
    let cluster = mock(1, &[("t", 1)]);
    let hold = cluster.inject(Fault::on(Api::Produce).hold());
    let (lost, failed) = mpsc::channel();
    let producer = builder(&cluster).on_failure(move |batch| lost.send(batch.count()).unwrap());
    let producer = producer.build().unwrap();
    let sent = enqueue(&producer, 0, 0..2).remove(0);
    hold.wait_for_hits(1).await;
    let queued = enqueue(&producer, 0, 2..5).remove(0);
    producer.enqueue(Record::to("unknown")).await.unwrap();

    let discarded = producer.abort().await;
    assert_eq!((discarded.unknown(), discarded.not_written()), (2, 4));
    assert_eq!(failed.try_iter().sum::<usize>(), 6);
    let (sent, queued) = (failure(sent).await, failure(queued).await);
    assert!(sent.kind() == ErrorKind::Aborted && sent.may_have_been_written());
    assert!(queued.kind() == ErrorKind::Aborted && !queued.may_have_been_written());
    assert_eq!(failure(producer.send(numbered(0))).await.kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn purging_the_queue_spares_what_is_in_flight_and_leaves_the_producer_open() {
    let cluster = mock(1, &[("t", 1)]);
    let hold = cluster.inject(Fault::on(Api::Produce).hold());
    let producer = producer(&cluster);
    enqueue(&producer, 0, 0..1);
    hold.wait_for_hits(1).await;
    enqueue(&producer, 0, 7..9);
    assert_eq!(producer.purge(Purge::Queued).await.not_written(), 2);
    hold.release();
    enqueue(&producer, 0, 1..2);
    producer.flush().await.unwrap();
    assert_eq!(log(&cluster, 0), upto(2));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_producer_delivers_and_then_lets_go_of_its_connections() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).linger(MINUTE).build().unwrap();
    let deliveries = enqueue(&producer, 0, 0..3);
    drop(producer);
    assert_eq!(offsets(deliveries).await, [0, 1, 2]);
    let start = Instant::now();
    eventually("the sockets to close", || cluster.connection_count() == 0).await;
    assert!(start.elapsed() < MINUTE);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_handler_is_reported_and_stops_nothing() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).on_success(|_| panic!("on purpose")).build().unwrap();
    producer.send(numbered(0)).await.unwrap();
    assert_eq!(failure(producer.flush()).await.kind(), ErrorKind::Handler);
    producer.send(numbered(1)).await.unwrap();
}

#[test]
fn the_end_of_the_runtime_fails_every_waiter_and_dropping_needs_none() {
    let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime.block_on(async { mock(1, &[("t", 1)]) });
    let client = client_builder(&cluster).runtime(runtime.handle().clone()).build().unwrap();
    let producer = client.producer().build().unwrap();
    let (delivery, flush) = (enqueue(&producer, 0, 0..2).remove(0), producer.flush());
    drop(runtime);
    assert_says(&delivery.now_or_never().unwrap().unwrap_err(), "runtime has shut down");
    assert!(flush.now_or_never().unwrap().is_err());
    assert_eq!(producer.try_enqueue(numbered(1)).unwrap_err().error().kind(), ErrorKind::Closed);
}

#[test]
fn plain_threads_share_a_producer_and_each_keeps_its_order() {
    let runtime =
        runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let cluster = MockCluster::start(2).unwrap();
    cluster.create_topic("t", 2).unwrap();
    let client = Client::builder().brokers(cluster.bootstrap()).runtime(runtime.handle().clone());
    let producer = client.build().unwrap().producer().buffer_bytes(20_000).build().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let producer = &producer;
            scope.spawn(move || {
                for number in thread * 5000..(thread + 1) * 5000 {
                    let mut record = numbered(number).partition(number as i32 % 2);
                    while let Err(rejected) = producer.try_enqueue(record) {
                        assert_eq!(rejected.error().kind(), ErrorKind::BufferFull);
                        record = rejected.into_record();
                        std::thread::sleep(Duration::from_millis(1));
                    }
                }
            });
        }
    });
    runtime.block_on(producer.close()).unwrap();
    for partition in 0..2 {
        let mut numbers = log(&cluster, partition);
        numbers.sort_by_key(|number| number / 5000);
        assert_eq!(numbers, Vec::from_iter((partition as u32..20_000).step_by(2)));
    }
}

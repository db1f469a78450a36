//! How much a producer has in flight when each answer takes long to come.

use futures_util::future::OptionFuture;
use milena::{ClientBuilder, ErrorKind};
use milena_mock::TopicSpec;
use tokio::time::Instant;

use super::*;
use crate::support::logs::Logs;
use crate::support::long_link::{ROUND_TRIP, far_from, round_trips_since};
use crate::support::{client_builder, mock};

/// 24 MB, in records of 10 KB.
const COUNT: u32 = 2400;

fn padded(number: u32, partition: u32) -> Record<'static> {
    let mut value = number.to_be_bytes().to_vec();
    value.resize(10_000, 0);
    Record::to("t").partition(partition as i32).value(value)
}

/// The numbers of the [`padded`] records in a partition.
fn log(cluster: &MockCluster, partition: i32) -> Vec<u32> {
    let number = |value: &[u8]| u32::from_be_bytes(*value.first_chunk().unwrap());
    cluster.records("t", partition).unwrap().iter().map(|it| number(it.value().unwrap())).collect()
}

/// Returns the round trips that it took, from a producer that is connected.
async fn write_backlog(cluster: &MockCluster, client: ClientBuilder, partitions: u32) -> u32 {
    let producer = client.build().unwrap().producer().build().unwrap();
    let record = |number| padded(number, number % partitions);
    producer.enqueue_all((0..partitions).map(record)).await.unwrap();
    producer.flush().await.unwrap();
    let started = Instant::now();
    producer.enqueue_all((partitions..COUNT).map(record)).await.unwrap();
    in_time("the flush", producer.flush()).await.unwrap();
    for partition in 0..partitions {
        let expected = Vec::from_iter((partition..COUNT).step_by(partitions as usize));
        assert_eq!(log(cluster, partition as i32), expected);
    }
    round_trips_since(started)
}

fn mock_with_limit(max_message_bytes: usize) -> MockCluster {
    let cluster = mock(1, &[]);
    cluster.create_topic_with(TopicSpec::new("t", 1).max_message_bytes(max_message_bytes)).unwrap();
    cluster
}

fn largest_batch(cluster: &MockCluster) -> usize {
    cluster.batches("t", 0).unwrap().iter().map(|batch| batch.bytes().len()).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_partitions_backlog_goes_in_larger_batches_unless_their_size_is_set() {
    let cluster = mock(1, &[("t", 1)]);
    assert!(write_backlog(&cluster, far_from(&cluster), 1).await <= 6);
    assert!((900_000..1_000_000).contains(&largest_batch(&cluster)));

    let cluster = mock(1, &[("t", 1)]);
    assert!(write_backlog(&cluster, far_from(&cluster).set("batch.size", "262144"), 1).await > 15);
    assert!(largest_batch(&cluster) <= 262_144);
}

#[tokio::test(start_paused = true)]
async fn full_requests_go_beyond_five_unless_their_number_is_set() {
    let cluster = mock(1, &[("t", 12)]);
    assert!(write_backlog(&cluster, far_from(&cluster), 12).await <= 2);

    let cluster = mock(1, &[("t", 12)]);
    assert!(write_backlog(&cluster, far_from(&cluster).set("max.in.flight", "5"), 12).await >= 5);
}

#[tokio::test(start_paused = true)]
async fn a_trickle_keeps_to_five_requests_in_flight() {
    let cluster = mock(1, &[("t", 40)]);
    let kafka = far_from(&cluster).build().unwrap();
    let producer = kafka.producer().linger(Duration::ZERO).build().unwrap();
    producer.send(numbered(0)).await.unwrap();
    let mut most = 0;
    for partition in 0..40 {
        enqueue(&producer, partition, 0..1);
        tokio::time::sleep(Duration::from_millis(1)).await;
        most = most.max(kafka.metrics().brokers()[0].requests_in_flight());
    }
    assert_eq!(most, 5);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_refuses_the_larger_batches_gets_every_record_in_order() {
    let cases: [&[_]; _] = [
        &[],
        &[("transactional.id", "writer")],
        &[("acks", "1")],
        &[("acks", "1"), ("allow.reordering", "true")],
        &[("acks", "0")],
    ];
    for properties in cases {
        let cluster = mock_with_limit(300_000);
        let kafka = far_from(&cluster).set_all(properties.iter().copied()).build().unwrap();
        let producer = kafka.producer().build().unwrap();
        let transaction = OptionFuture::from(producer.is_transactional().then(|| producer.begin()));
        let transaction = transaction.await.transpose().unwrap();
        producer.enqueue_all((0..360).map(|number| padded(number, 0))).await.unwrap();
        if let Some(transaction) = transaction {
            transaction.commit().await.unwrap();
        }
        producer.flush().await.unwrap();
        tokio::time::sleep(ROUND_TRIP).await;
        assert_eq!(log(&cluster, 0), upto(360), "{properties:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_not_refused_batch_by_batch() {
    for limit in [900_000, 300_000, 100_000, 50_000] {
        let logs = Logs::capture(tracing::Level::WARN);
        let cluster = mock_with_limit(limit);
        write_backlog(&cluster, far_from(&cluster), 1).await;
        let written = cluster.batches("t", 0).unwrap().len();
        let wasted = cluster.request_count(Api::Produce) - written;
        assert!(wasted <= 50, "{wasted} requests were refused under a limit of {limit}");
        assert_eq!(logs.text().matches("max.message.bytes").count(), 1, "{}", logs.text());
    }
}

#[tokio::test(start_paused = true)]
async fn records_keep_their_deliveries_and_deadlines_when_a_waiting_batch_is_split() {
    let cluster = mock_with_limit(100_000);
    let producer = far_from(&cluster).build().unwrap().producer().build().unwrap();
    producer.send(padded(0, 0)).await.unwrap();
    let deadline = Instant::now() + 60 * ROUND_TRIP;
    let send = |number| producer.try_enqueue(padded(number, 0).deadline(deadline)).unwrap();
    let mut written = vec![0];
    for (number, delivery) in (1..).zip(Vec::from_iter((1..COUNT).map(send))) {
        match delivery.await {
            Ok(receipt) => {
                assert_eq!(receipt.offset(), Some(written.len() as i64));
                written.push(number);
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Timeout),
        }
    }
    assert_eq!(log(&cluster, 0), written);
    // The first five batches were split after they had been sent, and hold at most 500 records.
    assert!((600..COUNT as usize).contains(&written.len()), "{}", written.len());
    assert!(Instant::now() < deadline + 10 * ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn batches_stay_small_where_the_buffer_has_no_room_for_five_large_ones_of_each_partition() {
    let cluster = mock(1, &[("t", 2)]);
    write_backlog(&cluster, client_builder(&cluster).set("buffer.memory", "2500000"), 2).await;
    assert!(largest_batch(&cluster) <= 262_144);
}

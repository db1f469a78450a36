//! Fetching on wide topics and slow links, the lag of what is not fetched, and the connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use integration::{Cluster, Cutter, Kafka, eventually, in_time, unique};
use milena::Client;
use milena::consumer::{Consumer, Position};
use milena::metrics::BrokerMetrics;
use milena::producer::Record;

/// Writes keyed records of 1,000 bytes, in batches of the Java client's size.
async fn fill(kafka: &Kafka, topic: &str, records: u64) {
    let producer = kafka.client().producer().batch_bytes(16 << 10).build().unwrap();
    for number in 0..records {
        let record = Record::to(topic).key(number.to_string()).value([0; 1000]);
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn read(consumer: &Consumer, records: u64) {
    let mut read = 0;
    while read < records {
        let batch = in_time("records", consumer.recv()).await.unwrap();
        read += batch.len() as u64;
        batch.done();
    }
    assert_eq!(read, records);
}

fn total(client: &Client, of: fn(&BrokerMetrics) -> u64) -> u64 {
    client.metrics().brokers().iter().map(of).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_drains_a_wide_topic_in_few_fetches() {
    const RECORDS: u64 = 60_000;
    let kafka = Kafka::shared();
    let (topic, client) = (kafka.topic("wide", 400).await, kafka.client());
    fill(&kafka, &topic, RECORDS).await;
    let handled = Arc::new(AtomicU64::new(0));
    let run = client.throttled_consumer(unique("wide")).topics([&topic]).run(move |batch| {
        let count = batch.len() as u64;
        if handled.fetch_add(count, SeqCst) + count == RECORDS {
            batch.context().stop();
        }
        async { Ok(()) }
    });
    assert_eq!(in_time("the backlog", run).await.unwrap().handled(), RECORDS);
    // One batch for each round trip would take thousands.
    let requests = total(&client, BrokerMetrics::requests);
    assert!(requests < 300, "{requests} requests");
    assert!(total(&client, BrokerMetrics::bytes_received) < RECORDS * 1400);
    kafka.delete_topic(&topic).await;
}

#[tokio::test]
async fn the_lag_of_a_stuck_handler_and_of_a_paused_partition_follows_the_log() {
    let kafka = Kafka::shared();
    let (topic, stuck, paused) = (kafka.topic("lag", 1).await, kafka.client(), kafka.client());
    fill(&kafka, &topic, 400).await;
    let handler = stuck.throttled_consumer(unique("lag")).topics([&topic]);
    let (called, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let _running = tokio::spawn(handler.run(move |batch| {
        called.send(batch.len() as u64).unwrap();
        std::future::pending()
    }));
    let consumer = paused.consumer().assign([((&*topic, 0), Position::Beginning)]).build().unwrap();
    read(&consumer, 400).await;
    consumer.pause([(&*topic, 0)]).unwrap();
    let lags =
        |client: &Client| client.metrics().partitions().first().map(|it| (it.lag(), it.done_lag()));
    // Until the call begins, the consumer would gather new records into its batch.
    let left = 400 - in_time("the handler's call", calls.recv()).await.unwrap();
    eventually("the first lag", async || lags(&stuck) == Some((Some(left), Some(400)))).await;

    // The first round fills the buffer, so no fetch sees the second.
    for written in [10_000, 20_000] {
        fill(&kafka, &topic, 10_000).await;
        let behind = Some((Some(written + left), Some(written + 400)));
        eventually("the stuck handler's lag", async || lags(&stuck) == behind).await;
        let behind = Some((Some(written), Some(written)));
        eventually("the paused partition's lag", async || lags(&paused) == behind).await;
    }
}

#[tokio::test]
async fn a_fetch_that_outlasts_the_timeout_on_a_slow_link_arrives_and_the_next_are_smaller() {
    let kafka = Kafka::shared();
    let (topic, link) = (kafka.topic("slow-link", 1).await, Cutter::new());
    let client = kafka.client_builder().request_timeout(Duration::from_secs(5));
    let client = client.connector(link.clone()).build().unwrap();
    let consumer = client.consumer().assign([((&*topic, 0), Position::Beginning)]).build().unwrap();
    eventually("the first fetch", async || consumer.status()[0].lag() == Some(0)).await;
    consumer.pause([(&*topic, 0)]).unwrap();
    fill(&kafka, &topic, 1600).await;
    link.limit_speed(100_000);
    consumer.resume([(&*topic, 0)]).unwrap();

    let (mut fetched, mut read) = (vec![0], 0);
    while read < 1600 {
        read += in_time("records", consumer.recv()).await.unwrap().len();
        fetched.extend(consumer.status()[0].fetched());
        fetched.dedup();
    }
    let sizes = Vec::from_iter(fetched.windows(2).map(|pair| pair[1] - pair[0]));
    let large = sizes.iter().position(|&size| size > 900).expect("a fetch of ten seconds");
    assert!(sizes[large + 1] < 400, "{sizes:?}");
    assert!(total(&client, BrokerMetrics::bytes_received) < 1600 * 1200, "some came twice");
}

#[tokio::test]
async fn raised_fetch_sizes_bring_a_backlog_in_fewer_requests() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("large-fetches", 1).await;
    fill(&kafka, &topic, 48_000).await;
    let raised = [("max.partition.fetch.bytes", "16000000"), ("consumer.buffer.bytes", "96000000")];
    // Left unset, the size would follow the round trip, which a busy machine lengthens.
    let usual = [("max.partition.fetch.bytes", "1048576")];
    for (properties, expected) in [(&usual[..], 45..100), (&raised, 0..20)] {
        let client = kafka.client_builder().set_all(properties.iter().copied()).build().unwrap();
        let consumer = client.consumer().assign([((&*topic, 0), Position::Offset(0))]);
        read(&consumer.build().unwrap(), 48_000).await;
        let requests = total(&client, BrokerMetrics::requests);
        assert!(expected.contains(&requests), "{requests} requests with {properties:?}");
    }
    kafka.delete_topic(&topic).await;
}

#[tokio::test]
async fn a_settled_member_holds_five_connections_to_three_brokers() {
    let cluster = Cluster::three_brokers().await;
    let topic = cluster.topic("connections", 6).await;
    fill(&cluster, &topic, 600).await;
    let client = cluster.client_builder().set("metadata.max.age.ms", "4000").build().unwrap();
    let consumer = client.consumer().group(unique("connections")).topics([&topic]).build().unwrap();
    read(&consumer, 600).await;
    consumer.pause([(&*topic, 0)]).unwrap();
    let open = || total(&client, |broker| broker.open_connections() as u64);
    eventually("the spare connections to close", async || open() <= 5).await;

    // Refreshing the metadata and the paused partition's end, and committing, open none.
    let connects = total(&client, BrokerMetrics::connects);
    fill(&cluster, &topic, 600).await;
    eventually("the paused partition's lag", async || consumer.status()[0].lag() > Some(0)).await;
    consumer.commit().await.unwrap();
    let is_fresh = |age| age < Duration::from_millis(500);
    eventually("a refresh", async || client.metrics().metadata_age().is_some_and(is_fresh)).await;
    assert!(open() <= 5 && total(&client, BrokerMetrics::connects) == connects);
    consumer.close().await.unwrap();
}

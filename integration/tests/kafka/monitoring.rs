//! The metrics, held against the broker's own figures.

use integration::{Kafka, eventually, in_time, java, unique};
use milena::Compression;
use milena::producer::Record;
use serde_json::Value;

const RECORDS: u64 = 20_000;

async fn log_bytes(kafka: &Kafka, topic: &str) -> u64 {
    let output = java::tool(kafka, "LogDirsCommand", &["--describe", "--topic-list", topic]).await;
    let report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    report["brokers"][0]["logDirs"][0]["partitions"][0]["size"].as_u64().unwrap()
}

#[tokio::test]
async fn the_metrics_agree_with_the_brokers_log() {
    let kafka = Kafka::shared();
    let (topic, client) = (kafka.topic("metrics", 1).await, kafka.client());
    let producer = client.producer().compression(Compression::Lz4).build().unwrap();
    for number in 0..RECORDS {
        producer.enqueue(Record::to(&topic).value(format!("{number:0>100}"))).await.unwrap();
    }
    producer.close().await.unwrap();

    let (metrics, stored) = (client.metrics(), log_bytes(&kafka, &topic).await);
    assert_eq!((metrics.records_written(), metrics.records_failed()), (RECORDS, 0));
    assert_eq!(metrics.batch_bytes().sum(), stored);

    let consumer = client.consumer().group(unique("metrics")).topics([&topic]);
    let consumer = consumer.auto_commit(false).build().unwrap();
    let mut read = 0;
    while read < RECORDS {
        let batch = in_time("records", consumer.recv()).await.unwrap();
        batch.done();
        read += batch.len() as u64;
        let metrics = client.metrics();
        let partition = metrics.partitions().iter().find(|it| it.is_consumed()).unwrap();
        assert_eq!((metrics.records_delivered(), partition.lag()), (read, Some(RECORDS - read)));
    }
    consumer.commit().await.unwrap();

    eventually("the commit to be counted", async || client.metrics().commits() == 1).await;
    let metrics = client.metrics();
    let received: u64 = metrics.brokers().iter().map(|broker| broker.bytes_received()).sum();
    assert!((stored..2 * stored).contains(&received), "{received} bytes for a log of {stored}");
    assert_eq!(metrics.rebalances(), 1);
}

//! The producer on real Kafka, with the Java client and librdkafka as witnesses.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use integration::{Kafka, Message, Stored, eventually, in_time, java, librdkafka};
use milena::producer::{Acks, Delivery, Producer, Receipt, Record};
use milena::{ErrorCode, ErrorKind, TimestampType};

async fn receipts(deliveries: Vec<Delivery>) -> Vec<Receipt> {
    in_time("the receipts", try_join_all(deliveries)).await.unwrap()
}

fn enqueue<'a>(producer: &Producer, records: impl Iterator<Item = Record<'a>>) -> Vec<Delivery> {
    records.map(|record| producer.try_enqueue(record).unwrap()).collect()
}

fn numbers(records: &[Stored]) -> Vec<u64> {
    records.iter().map(|record| record.text().trim().parse().unwrap()).collect()
}

/// Of every length from 1 to 40, and with bytes over 127, where signedness matters.
fn keys() -> Vec<Bytes> {
    let mut rng = fastrand::Rng::with_seed(5);
    (0..10_000).map(|n| (0..=n % 40).map(|_| rng.u8(..)).collect()).collect()
}

async fn partitions_of(kafka: &Kafka, topic: &str, partitioner: &str, keys: &[Bytes]) -> Vec<i32> {
    let producer = kafka.client().producer().set("partitioner", partitioner).build().unwrap();
    let deliveries = enqueue(&producer, keys.iter().map(|key| Record::to(topic).key(key)));
    receipts(deliveries).await.iter().map(Receipt::partition).collect()
}

fn keyed(keys: &[Bytes]) -> Vec<Message> {
    keys.iter().map(|key| Message::new("").key(key.clone())).collect()
}

#[tokio::test]
async fn keys_land_where_the_java_client_puts_them() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("keys-java", 13).await;
    let keys = [keys(), vec![Bytes::new()]].concat();
    let theirs = java::produce(&kafka, &topic, &[], &keyed(&keys)).await;

    let producer = kafka.client().producer().build().unwrap();
    let ours =
        receipts(enqueue(&producer, keys.iter().map(|key| Record::to(&topic).key(key)))).await;
    assert!(ours.iter().map(Receipt::partition).eq(theirs.iter().map(|place| place.0)));
}

#[tokio::test]
async fn keys_land_where_each_of_librdkafkas_partitioners_puts_them() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("keys-librdkafka", 13).await;
    for name in
        ["consistent_random", "murmur2_random", "fnv1a_random", "consistent", "murmur2", "fnv1a"]
    {
        let mut keys = keys();
        keys.extend((name != "consistent_random").then(Bytes::new));
        let theirs =
            librdkafka::produce(&kafka, &topic, &[("partitioner", name)], &keyed(&keys)).await;
        let ours = partitions_of(&kafka, &topic, name, &keys).await;
        assert!(ours.into_iter().eq(theirs.iter().map(|place| place.0)), "{name}");
    }
}

#[tokio::test]
async fn records_arrive_in_order_at_every_level_of_acks() {
    let kafka = Kafka::shared();
    for acks in [Acks::None, Acks::Leader, Acks::All] {
        let topic = kafka.topic("acks", 1).await;
        let producer = kafka.client().producer().acks(acks).batch_records(50).build().unwrap();
        let records = (0..2000).map(|n| Record::to(&topic).value(n.to_string()));
        for (number, receipt) in (0..).zip(receipts(enqueue(&producer, records)).await) {
            assert_eq!(receipt.offset(), (acks != Acks::None).then_some(number));
        }
        producer.close().await.unwrap();
        eventually("all the records", async || {
            numbers(&java::read_all(&kafka, &topic, &[]).await) == Vec::from_iter(0..2000)
        })
        .await;
    }
}

#[tokio::test]
async fn a_batch_over_the_topics_limit_is_split_and_only_an_oversized_record_fails() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("split", 1, &[("max.message.bytes", "5000")]).await;
    let producer = kafka.client().producer().batch_bytes(30_000).build().unwrap();
    let record = |n: u64| {
        let width = if n == 700 { 6000 } else { 100 };
        Record::to(&topic).value(format!("{n:width$}"))
    };
    let mut deliveries = enqueue(&producer, (0..1500).map(record));
    let error = in_time("the refusal", deliveries.remove(700)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::RecordTooLarge && !error.may_have_been_written(), "{error}");
    assert!(receipts(deliveries).await.iter().map(Receipt::offset).eq((0..1499).map(Some)));
    let expected = Vec::from_iter((0..1500).filter(|&n| n != 700));
    assert_eq!(numbers(&java::read_all(&kafka, &topic, &[]).await), expected);
}

#[tokio::test]
async fn a_backlog_in_grown_batches_arrives_in_order_whether_or_not_the_topic_takes_their_size() {
    let kafka = Kafka::shared();
    for (codec, limit) in [("none", "1048588"), ("none", "300000"), ("gzip", "1048588")] {
        let topic = kafka.topic_with("backlog", 1, &[("max.message.bytes", limit)]).await;
        let client = kafka.client();
        let producer = client.producer().set("compression.type", codec).build().unwrap();
        let records = (0..500).map(|n| Record::to(&topic).value(format!("{n:10000}")));
        producer.enqueue_all(records).await.unwrap();
        in_time("the flush", producer.flush()).await.unwrap();
        let fullest = client.metrics().batch_records().max();
        assert_eq!(fullest > 90, limit != "300000", "{fullest} records in a batch of {codec}");
        assert_eq!(numbers(&java::read_all(&kafka, &topic, &[]).await), Vec::from_iter(0..500));
    }
}

#[tokio::test]
async fn records_that_the_broker_refuses_fail_without_their_neighbours() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("culprits", 2, &[("cleanup.policy", "compact")]).await;
    let producer = kafka.client().producer().batch_records(10).build().unwrap();
    let is_bad = |n: &u64| n % 34 == 8;
    let record = |n: u64| {
        let key = (!is_bad(&n)).then(|| n.to_string());
        Record::to(&topic).partition(n as i32 % 2).maybe_key(key).value(n.to_string())
    };
    for (number, delivery) in (0..).zip(enqueue(&producer, (0..200).map(record))) {
        let code = in_time("an outcome", delivery).await.err().map(|error| error.code());
        assert_eq!(code, is_bad(&number).then_some(Some(ErrorCode::INVALID_RECORD)), "{number}");
    }
    let expected = (0..200).step_by(2).chain((1..200).step_by(2)).filter(|n| !is_bad(n));
    assert_eq!(numbers(&java::read_all(&kafka, &topic, &[]).await), Vec::from_iter(expected));
}

#[tokio::test]
async fn a_receipt_has_the_time_that_the_broker_gave_the_record() {
    let kafka = Kafka::shared();
    let config = [("message.timestamp.type", "LogAppendTime")];
    let topic = kafka.topic_with("append-time", 1, &config).await;
    let producer = kafka.client().producer().build().unwrap();
    let receipt = producer.send(Record::to(&topic).timestamp(5)).await.unwrap();
    assert_eq!(receipt.timestamp_type(), TimestampType::LogAppendTime);
    assert_eq!(receipt.timestamp(), java::read_all(&kafka, &topic, &[]).await[0].timestamp);
}

#[tokio::test]
async fn a_topic_that_grows_or_is_made_again_is_reported_and_written_to() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("reborn", 2).await;
    let (report, changes) = std::sync::mpsc::channel();
    let client = kafka.client_builder().set("metadata.max.age.ms", "200").build().unwrap();
    let producer = (client.producer().set("allow.auto.create.topics", "false"))
        .delivery_timeout(Duration::from_secs(300))
        .on_partition_count_change(move |change| report.send(change.after()).unwrap())
        .build()
        .unwrap();
    let send = async |number: u64| {
        let record = Record::to(&topic).partition(0).value(number.to_string());
        producer.send(record).await.unwrap().offset()
    };
    assert_eq!([send(0).await, send(1).await], [Some(0), Some(1)]);
    kafka.grow_topic(&topic, 3).await;
    eventually("the new partition", async || changes.try_recv() == Ok(3)).await;

    kafka.delete_topic(&topic).await;
    kafka.create_topic(&topic, 1, &[]).await;
    eventually("the new topic", async || changes.try_recv() == Ok(1)).await;
    assert_eq!([send(2).await, send(3).await], [Some(0), Some(1)]);
    assert_eq!(numbers(&java::read_all(&kafka, &topic, &[]).await), [2, 3]);
}

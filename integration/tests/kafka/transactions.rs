//! Transactions on both versions of the protocol, as a Java `read_committed` reader sees them.

use std::ops::Range;

use integration::{Cutter, Kafka, Message, Stored, eventually, in_time, java, unique};
use milena::producer::{Producer, Record};
use milena::{ErrorKind, GroupMetadata};

/// Makes a test of each function for each version.
macro_rules! on_both_versions {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use integration::Kafka;

            #[tokio::test]
            async fn version_1() {
                super::$name(Kafka::with_transaction_version_1().await).await;
            }

            #[tokio::test]
            async fn version_2() {
                super::$name(Kafka::shared()).await;
            }
        }
    )*};
}

on_both_versions!(
    only_committed_transactions_are_read,
    a_failed_record_forbids_the_commit_and_the_producer_goes_on,
    a_successor_fences_the_producer_and_aborts_its_transaction,
    offsets_commit_with_their_transaction,
    the_offsets_of_a_member_that_has_left_are_refused,
    transactions_survive_cut_connections,
);

fn producer(kafka: &Kafka, id: &str) -> Producer {
    kafka.client().producer().transactional_id(id).build().unwrap()
}

fn enqueue(producer: &Producer, topic: &str, numbers: Range<u64>) {
    for number in numbers {
        let record = Record::to(topic).partition(number as i32 % 2).value(number.to_string());
        producer.try_enqueue(record).unwrap();
    }
}

async fn read(kafka: &Kafka, topic: &str, isolation: &str) -> Vec<u64> {
    let records = java::read_all(kafka, topic, &[("isolation.level", isolation)]).await;
    let mut numbers: Vec<u64> = records.iter().map(Stored::number).collect();
    numbers.sort_unstable();
    numbers
}

/// `expected` must end with a number for each partition, which shows that the markers are written.
async fn assert_visible(kafka: &Kafka, topic: &str, expected: impl Iterator<Item = u64>) {
    let (expected, mut seen) = (Vec::from_iter(expected), Vec::new());
    eventually("the last commit's markers", async || {
        seen = read(kafka, topic, "read_committed").await;
        expected.iter().rev().take(2).all(|last| seen.contains(last))
    })
    .await;
    assert_eq!(seen, expected);
}

async fn only_committed_transactions_are_read(kafka: Kafka) {
    let topic = kafka.topic("transactions", 2).await;
    let producer = producer(&kafka, &unique("writer"));
    producer.begin().await.unwrap().commit().await.unwrap();
    for round in 0..10 {
        let transaction = producer.begin().await.unwrap();
        enqueue(&producer, &topic, round * 10..round * 10 + 10);
        producer.flush().await.unwrap();
        match round % 3 {
            0 => transaction.commit().await.unwrap(),
            1 => transaction.abort().await.unwrap(),
            _ => drop(transaction),
        }
    }
    let open = producer.begin().await.unwrap();
    enqueue(&producer, &topic, 100..110);
    producer.flush().await.unwrap();
    assert_visible(&kafka, &topic, (0..100).filter(|n| n / 10 % 3 == 0)).await;
    assert_eq!(read(&kafka, &topic, "read_uncommitted").await, Vec::from_iter(0..110));
    open.abort().await.unwrap();
}

async fn a_failed_record_forbids_the_commit_and_the_producer_goes_on(kafka: Kafka) {
    let topic = kafka.topic_with("spoiled", 2, &[("max.message.bytes", "1000")]).await;
    let producer = producer(&kafka, &unique("writer"));
    let transaction = producer.begin().await.unwrap();
    enqueue(&producer, &topic, 1000..1010);
    producer.try_enqueue(Record::to(&topic).partition(0).value([0; 2000])).unwrap();
    let error = transaction.commit().await.unwrap_err();
    assert!(error.must_abort() && error.kind() == ErrorKind::RecordTooLarge, "{error}");
    transaction.abort().await.unwrap();

    // These need splitting, which leaves the transaction whole.
    let transaction = producer.begin().await.unwrap();
    enqueue(&producer, &topic, 0..500);
    transaction.commit().await.unwrap();
    assert_visible(&kafka, &topic, 0..500).await;
}

async fn a_successor_fences_the_producer_and_aborts_its_transaction(kafka: Kafka) {
    let (topic, id) = (kafka.topic("fenced", 2).await, unique("writer"));
    let (zombie, successor) = (producer(&kafka, &id), producer(&kafka, &id));
    let doomed = zombie.begin().await.unwrap();
    enqueue(&zombie, &topic, 100..110);
    zombie.flush().await.unwrap();

    let transaction = successor.begin().await.unwrap();
    enqueue(&successor, &topic, 0..10);
    enqueue(&zombie, &topic, 110..111);
    let mut error = doomed.commit().await.unwrap_err();
    if error.must_abort() {
        error = doomed.abort().await.unwrap_err();
    }
    assert!(error.is_fatal() && error.kind() == ErrorKind::Fenced, "{error}");
    assert!(zombie.begin().await.unwrap_err().is_fatal());
    transaction.commit().await.unwrap();
    assert_visible(&kafka, &topic, 0..10).await;
}

async fn offsets_commit_with_their_transaction(kafka: Kafka) {
    let (topic, group) = (kafka.topic("offsets", 2).await, unique("group"));
    let producer = producer(&kafka, &unique("writer"));
    // The first has no records, so its offsets alone must open the transaction.
    for (partition, numbers, commit) in [(0, 0..0, true), (1, 10..20, false), (0, 0..4, true)] {
        let transaction = producer.begin().await.unwrap();
        let offsets = [((topic.as_str(), partition), numbers.end as i64 + 1)];
        enqueue(&producer, &topic, numbers.clone());
        transaction.send_offsets(offsets, &GroupMetadata::new(&group)).await.unwrap();
        if commit {
            transaction.commit().await.unwrap();
            let expected = [((topic.clone(), 0), numbers.end as i64 + 1)].into();
            eventually("the offsets", async || java::committed(&kafka, &group).await == expected)
                .await;
        } else {
            transaction.abort().await.unwrap();
        }
    }
    assert_visible(&kafka, &topic, 0..4).await;
}

async fn the_offsets_of_a_member_that_has_left_are_refused(kafka: Kafka) {
    let (topic, group) = (kafka.topic("member", 1).await, unique("group"));
    java::produce(&kafka, &topic, &[], &Message::numbered(0..1, 1)).await;
    let consumer = kafka.client().consumer().group(&group).topics([&topic]).auto_commit(false);
    let consumer = consumer.build().unwrap();
    in_time("a record", consumer.recv()).await.unwrap();
    let member = consumer.group_metadata().unwrap();

    let producer = producer(&kafka, &unique("writer"));
    let transaction = producer.begin().await.unwrap();
    transaction.send_offsets([((topic.as_str(), 0), 1)], &member).await.unwrap();
    transaction.commit().await.unwrap();
    consumer.close().await.unwrap();

    let transaction = producer.begin().await.unwrap();
    let error = transaction.send_offsets([((topic.as_str(), 0), 9)], &member).await.unwrap_err();
    assert!(error.must_abort(), "{error}");
    assert!(transaction.commit().await.unwrap_err().must_abort());
    transaction.abort().await.unwrap();
    let expected = [((topic.clone(), 0), 1)].into();
    eventually("the offsets", async || java::committed(&kafka, &group).await == expected).await;
}

async fn transactions_survive_cut_connections(kafka: Kafka) {
    let (topic, cutter) = (kafka.topic("cut", 2).await, Cutter::default());
    let client = kafka.client_builder().connector(cutter.clone()).set("retry.backoff.ms", "5");
    let producer = client.build().unwrap().producer().transactional_id(unique("writer"));
    let producer = producer.batch_records(2).build().unwrap();
    producer.init_transactions().await.unwrap();
    cutter.cut_at_random(0.05);
    for round in 0..40 {
        let transaction = producer.begin().await.unwrap();
        enqueue(&producer, &topic, round * 10..round * 10 + 10);
        transaction.commit().await.unwrap();
    }
    assert!(cutter.cuts() > 5, "only {} cuts", cutter.cuts());
    assert_visible(&kafka, &topic, 0..400).await;
}

#[tokio::test]
async fn only_version_2_gives_each_transaction_an_epoch() {
    for (kafka, epoch) in [(Kafka::with_transaction_version_1().await, 0), (Kafka::shared(), 3)] {
        let (topic, id) = (kafka.topic("epochs", 2).await, unique("writer"));
        let producer = producer(&kafka, &id);
        for _ in 0..3 {
            let transaction = producer.begin().await.unwrap();
            enqueue(&producer, &topic, 0..2);
            transaction.commit().await.unwrap();
        }
        let described = kafka.client().admin().describe_transactions([&id]).await.all().unwrap();
        assert_eq!(described[0].producer_epoch(), epoch);
    }
}

//! The consumer's positions, fetches and guarantees.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use integration::child::{self, Child};
use integration::{Cluster, Kafka, Message, eventually, in_time, java, librdkafka, unique};
use milena::Client;
use milena::consumer::{
    Consumer, ConsumerBuilder, Event, Guarantee, Isolation, Position, Record, ResetReason,
};

async fn filled(kafka: &Kafka, prefix: &str, records: u64, partitions: i32) -> String {
    let topic = kafka.topic(prefix, partitions).await;
    librdkafka::produce(kafka, &topic, &[], &Message::numbered(0..records, partitions)).await;
    topic
}

fn from_beginning(client: &Client, topic: &str, partitions: i32) -> ConsumerBuilder {
    let starts = (0..partitions).map(|partition| ((topic, partition), Position::Beginning));
    client.consumer().assign(starts).end_of_partition_events(true)
}

fn number(record: &Record) -> u64 {
    str::from_utf8(record.value().unwrap()).unwrap().parse().unwrap()
}

fn numbers(records: &[Record]) -> Vec<u64> {
    records.iter().map(number).collect()
}

fn range(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

async fn event(consumer: &Consumer) -> Event {
    in_time("an event", consumer.next_event()).await.unwrap()
}

/// Reads, and marks done, until a partition ends at `end` or later.
async fn read_to(consumer: &Consumer, end: i64) -> Vec<Record> {
    let mut records = Vec::new();
    loop {
        match event(consumer).await {
            Event::Records(batch) => {
                batch.done();
                records.extend(batch);
            }
            Event::EndOfPartition { offset, .. } if offset >= end => return records,
            _ => {}
        }
    }
}

fn total(client: &Client, figure: fn(&milena::metrics::BrokerMetrics) -> u64) -> u64 {
    client.metrics().brokers().iter().map(figure).sum()
}

#[tokio::test]
async fn seeks_land_on_their_offsets_and_the_lag_follows() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("seeks", 1).await;
    let epoch = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let timed = |(message, n): (Message, i64)| message.timestamp(epoch + n * 10);
    let messages: Vec<_> = Message::numbered(0..100, 1).into_iter().zip(0..).map(timed).collect();
    librdkafka::produce(&kafka, &topic, &[("compression.type", "lz4")], &messages).await;

    let partition = (topic.as_str(), 0);
    let consumer = kafka.client().consumer().group(unique("seeks")).topics([&topic]);
    let consumer = consumer.auto_commit(false).end_of_partition_events(true).build().unwrap();
    consumer.seek_all(Position::Offset(90)).unwrap();
    assert_eq!(numbers(&read_to(&consumer, 100).await), range(90..100));
    consumer.commit_offsets([(partition, 42)]).await.unwrap();

    let cases = [
        (Position::Beginning, 0),
        (Position::End, 100),
        (Position::Offset(37), 37),
        (Position::BeforeEnd(5), 95),
        (Position::Time(epoch + 595), 60),
        (Position::Time(epoch + 5000), 100),
        (Position::Committed, 42),
    ];
    for (position, offset) in cases {
        consumer.seek(partition, position).unwrap();
        assert_eq!(consumer.position(partition).await.unwrap(), offset as i64, "{position:?}");
        assert_eq!(consumer.status()[0].lag(), Some(100 - offset));
        assert_eq!(numbers(&read_to(&consumer, 100).await), range(offset..100));
    }
    let watermarks = consumer.watermarks(partition).await.unwrap();
    assert_eq!((watermarks.low(), watermarks.high()), (0, 100));

    consumer.seek(partition, Position::Offset(5000)).unwrap();
    let Event::Reset(reset) = event(&consumer).await else { panic!("expected a reset") };
    assert_eq!((reset.reason(), reset.offset()), (ResetReason::OutOfRange, 0));
}

#[tokio::test]
async fn pausing_loses_nothing_repeats_nothing_and_fetches_nothing_twice() {
    let kafka = Kafka::shared();
    let topic = filled(&kafka, "pause", 20_000, 2).await;
    let (steady, pausing) = (kafka.client(), kafka.client());
    let consumer = from_beginning(&steady, &topic, 2).build().unwrap();
    for _ in 0..2 {
        read_to(&consumer, 10_000).await;
    }
    let once = total(&steady, |broker| broker.bytes_received());

    let consumer = from_beginning(&pausing, &topic, 2).max_poll_records(100).build().unwrap();
    let mut next = [0, 0];
    while next != [10_000; 2] {
        let batch = in_time("records", consumer.recv()).await.unwrap();
        let (this, other) = (batch.partition(), 1 - batch.partition());
        for record in &batch {
            assert_eq!(record.offset(), next[this as usize]);
            next[this as usize] += 1;
        }
        assert!(!consumer.status()[this as usize].is_paused());
        if next[other as usize] < 10_000 {
            consumer.pause([(topic.as_str(), this)]).unwrap();
            consumer.resume([(topic.as_str(), other)]).unwrap();
        }
    }
    let received = total(&pausing, |broker| broker.bytes_received());
    assert!(received < once + once / 5, "{received} bytes, where one pass takes {once}");
}

#[tokio::test]
async fn a_compacted_topic_is_read_to_its_end_and_committed() {
    let kafka = Kafka::shared();
    let config =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, group) = (kafka.topic_with("compacted", 1, &config).await, unique("compacted"));
    // Every tenth record has a key of its own, so batches lose their tails.
    let keyed =
        |(message, n): (Message, u64)| message.key((n * u64::from(n % 10 == 1)).to_string());
    let producer = java::Producer::open(&kafka, &[("compression.type", "gzip")]).await;
    for numbers in [0..100, 100..200, 200..201, 201..202] {
        let messages = Message::numbered(numbers.clone(), 1).into_iter().zip(numbers).map(keyed);
        producer.send(&topic, &messages.collect::<Vec<_>>()).await;
    }
    let expected: Vec<u64> = (1..200).step_by(10).chain([200, 201]).collect();
    eventually("the log cleaner", async || {
        let consumer = from_beginning(&kafka.client(), &topic, 1).build().unwrap();
        read_to(&consumer, 202).await.len() <= expected.len()
    })
    .await;

    let consumer = from_beginning(&kafka.client(), &topic, 1).group(&group);
    let consumer = consumer.set("max.partition.fetch.bytes", "1").build().unwrap();
    assert_eq!(numbers(&read_to(&consumer, 202).await), expected);
    consumer.close().await.unwrap();
    assert_eq!(java::committed(&kafka, &group).await[&(topic, 0)], 202);
}

#[tokio::test]
async fn javas_aborted_and_open_transactions_are_hidden() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("hidden", 1).await, unique("hidden"));
    let open = async || {
        let id = unique("hidden");
        java::Producer::open(&kafka, &[("transactional.id", &id), ("compression.type", "zstd")])
            .await
    };
    let (one, other) = (open().await, open().await);
    let send = async |producer: &java::Producer, numbers| {
        producer.send(&topic, &Message::numbered(numbers, 1)).await
    };
    one.begin().await;
    other.begin().await;
    send(&one, 0..3).await;
    send(&other, 3..6).await;
    send(&one, 6..9).await;
    one.abort().await;
    other.commit().await;
    one.begin().await;
    send(&one, 9..12).await;
    one.commit().await;
    let partition = (topic.as_str(), 0);
    let consumer = from_beginning(&kafka.client(), &topic, 1).group(&group).build().unwrap();
    assert_eq!(numbers(&read_to(&consumer, 15).await), [3, 4, 5, 9, 10, 11]);

    other.begin().await;
    send(&other, 12..14).await;
    librdkafka::produce(&kafka, &topic, &[], &Message::numbered(14..15, 1)).await;
    let everything =
        from_beginning(&kafka.client(), &topic, 1).isolation(Isolation::ReadUncommitted);
    assert_eq!(numbers(&read_to(&everything.build().unwrap(), 18).await), range(0..15));
    let watermarks = consumer.watermarks(partition).await.unwrap();
    assert_eq!((watermarks.end(), watermarks.high()), (15, 18));
    assert!(consumer.try_next_event().unwrap().is_none());
    assert_eq!(consumer.status()[0].lag(), Some(0));

    other.abort().await;
    assert_eq!(numbers(&read_to(&consumer, 19).await), [14]);
    consumer.close().await.unwrap();
    assert_eq!(java::committed(&kafka, &group).await[&(topic, 0)], 19);
}

#[tokio::test]
async fn a_fetch_session_keeps_idle_partitions_out_of_the_requests() {
    const PARTITIONS: i32 = 30;
    let kafka = Kafka::shared();
    let (topic, client) = (kafka.topic("session", PARTITIONS).await, kafka.client());
    let consumer = from_beginning(&client, &topic, PARTITIONS);
    let consumer = consumer.fetch_max_wait(Duration::from_millis(20)).build().unwrap();
    for _ in 0..PARTITIONS {
        read_to(&consumer, 0).await;
    }
    let traffic = || (total(&client, |it| it.requests()), total(&client, |it| it.bytes_sent()));
    let before = traffic();
    eventually("more fetches", async || traffic().0 >= before.0 + 20).await;
    let after = traffic();
    // A full fetch takes 33 bytes for each partition.
    let each = (after.1 - before.1) / (after.0 - before.0);
    assert!(each < 100, "{each} bytes in an idle fetch");

    librdkafka::produce(&kafka, &topic, &[], &[Message::new("7").partition(PARTITIONS - 1)]).await;
    assert_eq!(numbers(&read_to(&consumer, 1).await), [7]);
}

#[tokio::test]
async fn a_topic_made_again_is_read_from_its_beginning() {
    let kafka = Kafka::shared();
    let topic = filled(&kafka, "again", 10, 1).await;
    let consumer = from_beginning(&kafka.client(), &topic, 1).build().unwrap();
    read_to(&consumer, 10).await;
    kafka.delete_topic(&topic).await;
    eventually("the deletion", async || kafka.partitions(&topic).await.is_empty()).await;
    kafka.create_topic(&topic, 1, &[]).await;
    librdkafka::produce(&kafka, &topic, &[], &Message::numbered(100..130, 1)).await;

    let Event::Reset(reset) = event(&consumer).await else { panic!("expected a reset") };
    assert_eq!(reset.reason(), ResetReason::TopicRecreated);
    assert_eq!(numbers(&read_to(&consumer, 30).await), range(100..130));
}

#[tokio::test]
async fn records_come_from_the_nearest_replica_and_from_the_leader_once_that_dies() {
    let cluster = Cluster::three_brokers().await;
    let topic = filled(&cluster, "nearest", 5000, 1).await;
    let leader = cluster.partitions(&topic).await[0].leader;
    let near = leader % 3 + 1;
    let client = cluster.client_builder().rack(format!("rack-{near}")).build().unwrap();
    let consumer = from_beginning(&client, &topic, 1).build().unwrap();
    assert_eq!(numbers(&read_to(&consumer, 5000).await), range(0..5000));
    eventually("the follower", async || consumer.status()[0].broker() == Some(near)).await;

    let received = |id| {
        let metrics = client.metrics();
        metrics.brokers().iter().find(|it| it.id() == Some(id)).map_or(0, |it| it.bytes_received())
    };
    let before = (received(leader), received(near));
    librdkafka::produce(&cluster, &topic, &[], &Message::numbered(5000..10_000, 1)).await;
    assert_eq!(numbers(&read_to(&consumer, 10_000).await), range(5000..10_000));
    assert!(received(near) - before.1 > 10 * (received(leader) - before.0 + 1000));

    cluster.kill(near).await;
    librdkafka::produce(&cluster, &topic, &[], &Message::numbered(10_000..10_010, 1)).await;
    assert_eq!(numbers(&read_to(&consumer, 10_010).await), range(10_000..10_010));
    assert_eq!(consumer.status()[0].broker(), Some(leader));
}

const CRASH_RECORDS: u64 = 3000;
const CRASH_BATCH: usize = 40;

fn crashing_member(topic: &str, guarantee: Guarantee) -> Consumer {
    // A static member takes over from its killed self at once.
    let consumer = Kafka::shared().client().consumer().group(topic).instance_id("only");
    let consumer = consumer.topics([topic]).guarantee(guarantee).max_poll_records(CRASH_BATCH);
    consumer.auto_commit_interval(Duration::from_millis(100)).build().unwrap()
}

/// Kills a reader three times, each in the middle of a batch, and then reads the rest. Returns the
/// records of each life, with the group's commit at its start.
async fn lives(guarantee: Guarantee) -> Vec<(u64, Vec<u64>)> {
    if let Some(args) = child::args() {
        let (consumer, last) =
            (crashing_member(&args[0], guarantee), args[1].parse::<u64>().unwrap());
        loop {
            for record in consumer.recv().await.unwrap() {
                child::report(number(&record));
                if number(&record) == last {
                    std::future::pending::<()>().await;
                }
                record.done();
            }
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    }
    let kafka = Kafka::shared();
    let topic = filled(&kafka, "crash", CRASH_RECORDS, 1).await;
    let committed =
        async || java::committed(&kafka, &topic).await.into_values().next().unwrap_or(0);
    let mut lives = Vec::new();
    for last in [700, 1505, 2210, CRASH_RECORDS - 1].map(|last| last.to_string()) {
        let commit = committed().await;
        let mut child = Child::spawn(&[&topic, &last]);
        eventually("the moment to kill", async || child.reports().contains(&last)).await;
        if commit == 0 {
            eventually("the first commit", async || committed().await > 0).await;
        }
        child.kill().await;
        lives.push((commit as u64, child.reports().iter().map(|it| it.parse().unwrap()).collect()));
    }
    lives
}

#[tokio::test]
async fn a_killed_process_repeats_only_from_its_last_commit_at_least_once() {
    let mut next = 0;
    for (commit, records) in lives(Guarantee::AtLeastOnce).await {
        assert!(next == 0 || (1..next).contains(&commit), "{commit} committed, {next} handed over");
        // A commit that was on its way at the kill may land after we looked.
        assert!((commit..next.max(1)).contains(&records[0]), "restarted at {}", records[0]);
        next = records[records.len() - 1] + 1;
        assert_eq!(records, range(records[0]..next));
    }
    assert_eq!(next, CRASH_RECORDS);
}

#[tokio::test]
async fn a_killed_process_never_repeats_at_most_once() {
    let lives = lives(Guarantee::AtMostOnce).await;
    let records: Vec<u64> = lives.into_iter().flat_map(|(_, records)| records).collect();
    let unique: BTreeSet<u64> = records.iter().copied().collect();
    assert_eq!(unique.len(), records.len(), "a record came twice");
    let lost = CRASH_RECORDS as usize - unique.len();
    assert!(lost < 3 * CRASH_BATCH, "{lost} records were lost, more than a batch for each kill");
}

//! What the brokers hold, as librdkafka reads it, so that none of it rests on milena.

use std::collections::BTreeSet;
use std::sync::Arc;

use integration::{Kafka, PATIENCE, blocking, eventually, librdkafka};
use proof::history::{Entry, Logs, Stamp};
use proof::payload;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

/// Waits until no transaction is open in the topic, and reads all of it.
pub(crate) async fn read(kafka: &Kafka, topic: &'static str) -> Logs {
    let count = kafka.partitions(topic).await.len() as i32;
    let asker = kafka.client().consumer().build().expect("the default settings are valid");
    for number in 0..count {
        eventually("the last transaction to end", async || {
            asker.watermarks((topic, number)).await.is_ok_and(|marks| marks.end() == marks.high())
        })
        .await;
    }
    let kafka = kafka.clone();
    blocking(move || {
        let committed = scan(&kafka, topic, count, "read_committed");
        let mut logs = scan(&kafka, topic, count, "read_uncommitted");
        for (log, committed) in logs.values_mut().zip(committed.values()) {
            let visible: BTreeSet<_> = committed.iter().map(|entry| entry.offset).collect();
            log.iter_mut().for_each(|entry| entry.visible = visible.contains(&entry.offset));
        }
        logs
    })
    .await
}

/// The offset at which each of the topic's `count` partitions ends.
pub(crate) async fn ends(kafka: &Kafka, topic: &'static str, count: i32) -> Vec<i64> {
    let consumer: BaseConsumer = librdkafka::config(kafka, &[]).create().expect("valid");
    let (consumer, mut ends) = (Arc::new(consumer), Vec::new());
    for number in 0..count {
        // A leader may move at any time, back to its preferred replica.
        eventually("the end of a partition", async || {
            let consumer = consumer.clone();
            let marks = blocking(move || consumer.fetch_watermarks(topic, number, PATIENCE)).await;
            marks.map(|(_, end)| ends.push(end)).is_ok()
        })
        .await;
    }
    ends
}

fn scan(kafka: &Kafka, topic: &'static str, count: i32, isolation: &str) -> Logs {
    let properties = [
        ("group.id", "truth"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("isolation.level", isolation),
    ];
    let consumer: BaseConsumer = librdkafka::config(kafka, &properties).create().expect("valid");
    let mut starts = TopicPartitionList::new();
    starts.add_partition_range(topic, 0, count - 1);
    starts
        .set_all_offsets(Offset::Beginning)
        .and_then(|()| consumer.assign(&starts))
        .expect("valid");

    let mut logs: Logs = (0..count).map(|number| ((topic, number), Vec::new())).collect();
    let mut unfinished: BTreeSet<_> = (0..count).collect();
    while !unfinished.is_empty() {
        match consumer.poll(PATIENCE).expect("librdkafka reads nothing") {
            Ok(message) => {
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                let headers = headers.map(|header| (header.key.as_bytes(), header.value));
                logs.entry((topic, message.partition())).or_default().push(Entry {
                    offset: message.offset(),
                    content: payload::content(message.key(), message.payload(), headers),
                    key: message.key().map(payload::digest),
                    stamp: match message.timestamp() {
                        Timestamp::CreateTime(time) => Stamp::Created(time),
                        _ => Stamp::Appended,
                    },
                    visible: true,
                });
            }
            Err(KafkaError::PartitionEOF(number)) => drop(unfinished.remove(&number)),
            Err(error) => panic!("librdkafka cannot read {topic}: {error}"),
        }
    }
    logs
}

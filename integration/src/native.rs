//! milena itself, with the same calls as its peers.

use std::collections::BTreeSet;

use bytes::Bytes;
use milena::consumer::{Event, Position, RecordRef};
use milena::producer::Record;
use milena::{TimestampType, TopicPartition};

use crate::message::in_log_order;
use crate::{Kafka, Message, Properties, Stored, in_time};

/// Sends `messages`, and returns the partition and offset of each.
pub async fn produce(
    kafka: &Kafka,
    topic: &str,
    properties: Properties<'_>,
    messages: &[Message],
) -> Vec<(i32, i64)> {
    let builder = properties.iter().fold(kafka.client().producer(), |b, (k, v)| b.set(k, v));
    let producer = builder.build().expect("bad producer properties");
    in_time("milena to produce", async {
        let mut deliveries = Vec::with_capacity(messages.len());
        for message in messages {
            let delivery = producer.enqueue(to_record(topic, message)).await;
            deliveries.push(delivery.expect("milena refused a record"));
        }
        producer.close().await.expect("milena cannot send");

        let mut places = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            let receipt = delivery.await.expect("milena cannot send");
            places.push((receipt.partition(), receipt.offset().unwrap_or(-1)));
        }
        places
    })
    .await
}

/// Reads a topic from its start to its end, and returns it in the order of partition and offset.
/// The isolation level is milena's default, `read_committed`.
pub async fn read_all(kafka: &Kafka, topic: &str, properties: Properties<'_>) -> Vec<Stored> {
    let count = kafka.partitions(topic).await.len();
    assert!(count > 0, "there is no topic {topic}");
    let mut unfinished: BTreeSet<_> =
        (0..).take(count).map(|partition| TopicPartition::new(topic, partition)).collect();
    let builder = properties.iter().fold(kafka.client().consumer(), |b, (k, v)| b.set(k, v));
    let consumer = builder
        .assign(unfinished.iter().map(|partition| (partition.clone(), Position::Beginning)))
        .end_of_partition_events(true)
        .build()
        .expect("bad consumer properties");

    let mut records = Vec::new();
    in_time("milena to read to the end", async {
        while !unfinished.is_empty() {
            match consumer.next_event().await.expect("milena cannot read") {
                Event::Records(batch) => records.extend(batch.iter().map(|each| to_stored(&each))),
                Event::EndOfPartition { partition, .. } => drop(unfinished.remove(&partition)),
                _ => {}
            }
        }
    })
    .await;
    in_log_order(records)
}

/// `message` as milena's producer takes it.
pub fn to_record<'a>(topic: &'a str, message: &'a Message) -> Record<'a> {
    let mut record =
        Record::to(topic).maybe_key(message.key.as_ref()).maybe_value(message.value.as_ref());
    for (key, value) in &message.headers {
        record = record.nullable_header(key, value.as_ref());
    }
    if let Some(partition) = message.partition {
        record = record.partition(partition);
    }
    if let Some(timestamp) = message.timestamp {
        record = record.timestamp(timestamp);
    }
    record
}

/// A copy of what milena's consumer delivered.
pub fn to_stored(record: &RecordRef) -> Stored {
    let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
    Stored {
        topic: record.topic().to_owned(),
        partition: record.partition(),
        offset: record.offset(),
        timestamp: record.timestamp().unwrap_or(-1),
        log_append_time: record.timestamp_type() == TimestampType::LogAppendTime,
        key: copy(record.key()),
        value: copy(record.value()),
        headers: record
            .headers()
            .map(|each| (each.key().into_owned(), copy(each.value())))
            .collect(),
    }
}

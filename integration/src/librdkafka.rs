//! Librdkafka as the other side. Properties go by its names.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::FutureExt;
use milena::admin::{ConfigChange, ConfigResource};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Headers, Message as _, OwnedHeaders, Timestamp};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::member::History;
use crate::message::in_log_order;
use crate::{
    Change, Kafka, Member, Message, PATIENCE, Partition, Properties, Stored, blocking, eventually,
};

const POLL: Duration = Duration::from_millis(100);

const SERVER_SIDE: (&str, &str) = ("group.protocol", "consumer");

const READING: Properties = &[
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
];

/// A configuration for a client of your own.
pub fn config(kafka: &Kafka, properties: Properties) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.bootstrap());
    for (key, value) in properties {
        config.set(*key, *value);
    }
    config
}

/// Sends `messages` idempotently, and returns the partition and offset of each.
pub async fn produce(
    kafka: &Kafka,
    topic: &str,
    properties: Properties<'_>,
    messages: &[Message],
) -> Vec<(i32, i64)> {
    let defaults = [("enable.idempotence", "true"), ("queue.buffering.max.messages", "0")];
    let producer: FutureProducer =
        config(kafka, &[&defaults, properties].concat()).create().expect("bad producer properties");
    let deliveries: Vec<_> = messages
        .iter()
        .map(|message| producer.send_result(to_record(topic, message)).map_err(|(error, _)| error))
        .map(|queued| queued.expect("librdkafka refused a record"))
        .collect();
    blocking(move || producer.flush(PATIENCE)).await.expect("librdkafka cannot flush");

    let mut places = Vec::with_capacity(deliveries.len());
    for delivery in deliveries {
        let outcome = delivery.await.expect("librdkafka dropped a record");
        let place = outcome.unwrap_or_else(|(error, _)| panic!("librdkafka cannot send: {error}"));
        places.push((place.partition, place.offset));
    }
    places
}

/// Reads a topic from its start to its end, and returns it in the order of partition and offset.
/// The isolation level is librdkafka's default, `read_committed`.
pub async fn read_all(kafka: &Kafka, topic: &str, properties: Properties<'_>) -> Vec<Stored> {
    let mut partitions = TopicPartitionList::new();
    for (partition, _) in (0..).zip(kafka.partitions(topic).await) {
        partitions.add_partition_offset(topic, partition, Offset::Beginning).expect("it is valid");
    }
    assert!(partitions.count() > 0, "there is no topic {topic}");
    // Librdkafka wants a group even where it never joins one.
    let alone =
        [("group.id", "unused"), ("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
    let config = config(kafka, &[READING, &alone, properties].concat());

    blocking(move || {
        let consumer: BaseConsumer = config.create().expect("bad consumer properties");
        consumer.assign(&partitions).expect("librdkafka cannot assign");
        let mut unfinished: Vec<_> = (0..).take(partitions.count()).collect();
        let (mut records, started, mut last_error) = (Vec::new(), Instant::now(), None);
        while !unfinished.is_empty() {
            let count = records.len();
            assert!(started.elapsed() < PATIENCE, "stuck after {count} records: {last_error:?}");
            match consumer.poll(POLL) {
                Some(Ok(message)) => records.push(to_stored(&message)),
                Some(Err(KafkaError::PartitionEOF(done))) => unfinished.retain(|&p| p != done),
                Some(Err(error)) if is_about_a_connection(&error) => last_error = Some(error),
                Some(Err(error)) => panic!("librdkafka cannot read: {error}"),
                None => {}
            }
        }
        in_log_order(records)
    })
    .await
}

/// Gives a KIP-848 group Kafka's default heartbeat interval, if `properties` choose that protocol.
/// Librdkafka discards an answer that takes longer than one interval, and does not ask again for
/// the assignment in it. At the test brokers' short interval, a brief stall would strand the group.
pub async fn slow_heartbeats(kafka: &Kafka, group: &str, properties: Properties<'_>) {
    if !properties.contains(&SERVER_SIDE) {
        return;
    }
    let (name, millis) = ("consumer.heartbeat.interval.ms", "5000");
    let (admin, group) = (kafka.client().admin(), || ConfigResource::Group(group.to_owned()));
    let change = [(group(), [ConfigChange::set(name, millis)])];
    admin.alter_configs(change).await.all().expect("cannot configure the group");
    eventually("the broker to learn of the interval", async || {
        let configs = admin.describe_configs([group()]).await.all().expect("cannot describe it");
        configs[0].iter().any(|config| config.name() == name && config.value() == Some(millis))
    })
    .await;
}

/// Joins `group`. Choose how with `partition.assignment.strategy` or `group.protocol`.
/// On real Kafka, the second needs [`slow_heartbeats`] first.
pub fn join(kafka: &Kafka, group: &str, topics: &[&str], properties: Properties) -> Member {
    let mut defaults = vec![("group.id", group), ("auto.commit.interval.ms", "200")];
    if !properties.contains(&SERVER_SIDE) {
        defaults.push(("heartbeat.interval.ms", "250"));
    }
    let history = History::default();
    let consumer: BaseConsumer<Reporter> =
        config(kafka, &[READING, &defaults, properties].concat())
            .create_with_context(Reporter(history.clone()))
            .expect("bad consumer properties");
    consumer.subscribe(topics).expect("librdkafka cannot subscribe");

    let leaving = Arc::new(AtomicBool::new(false));
    let is_leaving = Arc::clone(&leaving);
    let thread = thread::spawn(move || {
        // Dropping the consumer would close it too, but would discard records that it commits.
        while !consumer.closed() {
            if is_leaving.swap(false, Ordering::Relaxed) {
                consumer.close_queue().expect("librdkafka cannot close");
            }
            match consumer.poll(POLL) {
                Some(Ok(message)) => {
                    consumer.context().note(Change::Records(vec![to_stored(&message)]));
                }
                Some(Err(error)) if !is_about_a_connection(&error) => {
                    return consumer.context().note(Change::Failed(error.to_string()));
                }
                _ => {}
            }
        }
    });
    let leave = move || {
        leaving.store(true, Ordering::Relaxed);
        blocking(move || thread.join().expect("a librdkafka member panicked")).boxed()
    };
    Member::new(history, Box::new(leave))
}

struct Reporter(History);

impl Reporter {
    fn note(&self, change: Change) {
        self.0.push(SystemTime::now(), change);
    }
}

impl ClientContext for Reporter {}

impl ConsumerContext for Reporter {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.note(match rebalance {
            Rebalance::Assign(new) => {
                start_uncommitted_at_zero(consumer, new);
                Change::Assigned(to_partitions(new))
            }
            Rebalance::Revoke(gone) if consumer.assignment_lost() => {
                Change::Lost(to_partitions(gone))
            }
            Rebalance::Revoke(gone) => {
                if let Err(error) = consumer.commit_consumer_state(CommitMode::Sync)
                    && error.rdkafka_error_code() != Some(RDKafkaErrorCode::NoOffset)
                {
                    self.note(Change::CommitFailed(error.to_string()));
                }
                Change::Revoked(to_partitions(gone))
            }
            Rebalance::Error(error) => Change::Failed(error.to_string()),
        });
    }
}

/// Spares librdkafka its look-up of the earliest offset. It repeats one that a revocation overtook,
/// and then reads the partition from there, whoever owns it and whatever has been committed since.
fn start_uncommitted_at_zero(consumer: &BaseConsumer<Reporter>, new: &TopicPartitionList) {
    let Ok(commits) = consumer.committed_offsets(new.clone(), PATIENCE / 10) else { return };
    for commit in commits.elements() {
        if commit.error().is_ok() && commit.offset() == Offset::Invalid {
            let start = new.find_partition(commit.topic(), commit.partition());
            start.expect("it was asked for").set_offset(Offset::Offset(0)).expect("it is valid");
        }
    }
}

/// Librdkafka reports these, and recovers by itself.
fn is_about_a_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure};
    matches!(error.rdkafka_error_code(), Some(AllBrokersDown | BrokerTransportFailure))
}

fn to_partitions(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements().iter().map(|each| (each.topic().to_owned(), each.partition())).collect()
}

fn to_record<'a>(topic: &'a str, message: &'a Message) -> FutureRecord<'a, [u8], [u8]> {
    let headers = message.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
        headers.insert(Header { key, value: value.as_deref() })
    });
    FutureRecord {
        topic,
        partition: message.partition,
        timestamp: message.timestamp,
        key: message.key.as_deref(),
        payload: message.value.as_deref(),
        headers: Some(headers),
    }
}

fn to_stored(message: &BorrowedMessage) -> Stored {
    let headers = message.headers().into_iter().flat_map(Headers::iter);
    Stored {
        topic: message.topic().to_owned(),
        partition: message.partition(),
        offset: message.offset(),
        timestamp: message.timestamp().to_millis().unwrap_or(-1),
        log_append_time: matches!(message.timestamp(), Timestamp::LogAppendTime(_)),
        key: message.key().map(Bytes::copy_from_slice),
        value: message.payload().map(Bytes::copy_from_slice),
        headers: headers
            .map(|header| (header.key.to_owned(), header.value.map(Bytes::copy_from_slice)))
            .collect(),
    }
}

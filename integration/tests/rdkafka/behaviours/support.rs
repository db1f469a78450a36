//! Helpers. Topics are made, filled and read back by the real librdkafka in both builds.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use integration::{Kafka, PATIENCE, Properties, Stored, in_time, librdkafka, unique};
use milena_mock::MockCluster;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

pub(crate) const POLL: Duration = Duration::from_millis(50);

/// How long a test watches for something that must not happen.
pub(crate) const A_WHILE: Duration = Duration::from_secs(1);

pub(crate) const EVENTS: &str = "events";

pub(crate) const MANUAL_COMMIT: (&str, &str) = ("enable.auto.commit", "false");

/// Unlike tokio's own, this may be called from async code as well as from a plain thread.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let _inside = RUNTIME.enter();
    futures_executor::block_on(tokio::task::unconstrained(in_time("a future", future)))
}

#[track_caller]
pub(crate) fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn topic(partitions: i32) -> String {
    block_on(Kafka::shared().topic("behaviour", partitions))
}

/// A topic of one partition, in which each record's value is its offset.
pub(crate) fn topic_holding(count: u64) -> String {
    let topic = topic(1);
    fill(&topic, 0..count, 1);
    topic
}

pub(crate) fn fill(topic: &str, numbers: Range<u64>, partitions: i32) {
    let messages = integration::Message::numbered(numbers, partitions);
    block_on(librdkafka::produce(&Kafka::shared(), topic, &[], &messages));
}

pub(crate) fn stored(topic: &str) -> Vec<Stored> {
    block_on(librdkafka::read_all(&Kafka::shared(), topic, &[]))
}

pub(crate) fn config_for(brokers: &str, properties: Properties) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    for (key, value) in properties {
        config.set(*key, *value);
    }
    config
}

pub(crate) fn config(properties: Properties) -> ClientConfig {
    config_for(Kafka::shared().bootstrap(), properties)
}

/// milena's own mock, which has more faults than rdkafka's. It has the topic `events`.
pub(crate) fn faulty_cluster(brokers: usize, partitions: i32) -> MockCluster {
    let builder = MockCluster::builder().brokers(brokers).transaction_version(1).own_thread();
    let cluster = builder.start().unwrap();
    cluster.create_topic(EVENTS, partitions).unwrap();
    cluster
}

/// A consumer's configuration that starts at the beginning and is quick to notice changes.
pub(crate) fn in_group(group: &str, properties: Properties) -> ClientConfig {
    let quick = [
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("fetch.wait.max.ms", "50"),
        ("heartbeat.interval.ms", "200"),
    ];
    config(&[&quick, properties].concat())
}

pub(crate) fn assigned_to(topic: &str, properties: Properties) -> BaseConsumer {
    let consumer: BaseConsumer = in_group(&unique("group"), properties).create().unwrap();
    consumer.assign(&at(topic, Offset::Beginning)).unwrap();
    consumer
}

/// A list of a topic's first partition.
pub(crate) fn at(topic: &str, offset: Offset) -> TopicPartitionList {
    list(&[(topic, 0, offset)])
}

pub(crate) fn list(entries: &[(&str, i32, Offset)]) -> TopicPartitionList {
    entries
        .iter()
        .map(|&(topic, partition, offset)| (topic.to_owned(), partition, offset))
        .collect()
}

#[track_caller]
pub(crate) fn only_offset(list: KafkaResult<TopicPartitionList>) -> Offset {
    let list = list.unwrap();
    assert_eq!(list.count(), 1, "{list:?}");
    list.elements()[0].offset()
}

/// What a group has committed for a topic's first partition.
pub(crate) fn committed(group: &str, topic: &str) -> Offset {
    let consumer: BaseConsumer = in_group(group, &[MANUAL_COMMIT]).create().unwrap();
    only_offset(consumer.committed_offsets(at(topic, Offset::Invalid), PATIENCE))
}

#[track_caller]
pub(crate) fn next<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
) -> KafkaResult<BorrowedMessage<'_>> {
    until("a message or an error", || consumer.poll(POLL))
}

#[track_caller]
pub(crate) fn expect_offsets<C: ConsumerContext>(consumer: &BaseConsumer<C>, offsets: Range<i64>) {
    for offset in offsets {
        assert_eq!(next(consumer).unwrap().offset(), offset);
    }
}

#[track_caller]
pub(crate) fn expect_silence<C: ConsumerContext>(consumer: &BaseConsumer<C>) {
    let started = Instant::now();
    poll_quietly_until(consumer, "a while to pass", || started.elapsed() > A_WHILE);
}

#[track_caller]
pub(crate) fn poll_quietly_until<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    what: &str,
    mut condition: impl FnMut() -> bool,
) {
    until(what, || {
        let polled = consumer.poll(POLL);
        assert!(polled.is_none(), "got {polled:?} while waiting for {what}");
        condition().then_some(())
    });
}

pub(crate) fn member_ids(group: &str) -> Vec<String> {
    let client: BaseConsumer = config(&[]).create().unwrap();
    let list = client.fetch_group_list(Some(group), PATIENCE).unwrap();
    let members = list.groups().iter().flat_map(|group| group.members());
    members.map(|member| member.id().to_owned()).collect()
}

/// A producer with an open transaction in which it has written `count` records.
pub(crate) fn open_transaction(id: &str, topic: &str, count: usize) -> BaseProducer {
    let producer: BaseProducer = config(&[("transactional.id", id)]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    for _ in 0..count {
        producer.send(BaseRecord::to(topic).key("k").payload(id)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    producer
}

/// A loopback port that refuses connections, and that nothing else can take.
pub(crate) struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub(crate) fn config(&self, properties: Properties) -> ClientConfig {
        config_for(&self.0.local_addr().unwrap().to_string(), properties)
    }
}

/// A list that callbacks add to and a test reads.
pub(crate) struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    pub(crate) fn push(&self, note: T) {
        self.0.lock().unwrap().push(note);
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) id: usize,
    pub(crate) message: OwnedMessage,
    pub(crate) error: Option<RDKafkaErrorCode>,
    pub(crate) thread: ThreadId,
    pub(crate) in_tokio: bool,
}

/// A producer's context that keeps every delivery report.
pub(crate) type Reports = Notes<Report>;

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, id: usize) {
        let (message, error) = match result {
            Ok(message) => (message, None),
            Err((KafkaError::MessageProduction(code), message)) => (message, Some(*code)),
            Err((other, _)) => panic!("a delivery failed with {other:?}"),
        };
        let (thread, in_tokio) =
            (thread::current().id(), tokio::runtime::Handle::try_current().is_ok());
        self.push(Report { id, message: message.detach(), error, thread, in_tokio });
    }
}

pub(crate) fn reporting(config: &ClientConfig) -> (BaseProducer<Reports>, Reports) {
    let reports = Reports::default();
    (config.create_with_context(reports.clone()).unwrap(), reports)
}

pub(crate) fn record(topic: &str, id: usize) -> BaseRecord<'_, str, str, usize> {
    BaseRecord::with_opaque_to(topic, id).payload("value")
}

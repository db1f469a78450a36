//! Starting up, and working with any async runtime or with none.

use std::future;
use std::time::Duration;

use futures_executor::block_on;
use integration::{PATIENCE, unique};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::CommitMode::Sync;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseProducer, DefaultProducerContext, FutureProducer, FutureRecord, Producer, ThreadedProducer,
};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::util::AsyncRuntime;
use rdkafka::{ClientConfig, Message, Offset};

use super::support::{
    ClosedPort, POLL, at, config, expect_offsets, in_group, only_offset, record, reporting, topic,
    topic_holding,
};

type Admin = AdminClient<rdkafka::client::DefaultClientContext>;

/// Runs no task and ends no delay.
struct Inert;

impl AsyncRuntime for Inert {
    type Delay = future::Pending<()>;

    fn spawn<T: Future<Output = ()> + Send + 'static>(_: T) {}

    fn delay_for(_: Duration) -> Self::Delay {
        future::pending()
    }
}

#[test]
fn admin_calls_deliveries_and_streams_work_on_an_executor_that_is_not_tokio() {
    let topic = unique("executor");
    let admin: Admin = config(&[]).create().unwrap();
    let new = NewTopic::new(&topic, 1, TopicReplication::Fixed(1));
    let created = block_on(admin.create_topics([&new], &AdminOptions::new()));
    assert_eq!(created, Ok(vec![Ok(topic.clone())]));

    let producer: FutureProducer = config(&[]).create().unwrap();
    let record = || FutureRecord::to(&topic).key("k").payload("v");
    assert_eq!(block_on(producer.send_result(record()).unwrap()).unwrap().unwrap().offset, 0);
    assert_eq!(block_on(producer.send(record(), Duration::ZERO)).unwrap().offset, 1);

    let consumer: StreamConsumer<_, Inert> = in_group(&topic, &[]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    assert_eq!(block_on(consumer.recv()).unwrap().offset(), 0);
}

fn make_blocking_calls() {
    let topic = topic(1);
    let (producer, reports) = reporting(&config(&[("transactional.id", &topic)]));
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(record(&topic, 0)).unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(reports.all()[0].error, None);

    let consumer: BaseConsumer = in_group(&topic, &[]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 0..1);
    consumer.commit(&at(&topic, Offset::Offset(1)), Sync).unwrap();
    assert_eq!(only_offset(consumer.committed(PATIENCE)), Offset::Offset(1));
    assert_eq!(consumer.fetch_watermarks(&topic, 0, PATIENCE), Ok((0, 2)));
}

#[test]
fn blocking_calls_work_with_no_runtime() {
    make_blocking_calls();
}

#[tokio::test(flavor = "current_thread")]
async fn blocking_calls_work_on_a_single_threaded_runtime() {
    make_blocking_calls();
}

#[test]
fn a_client_outlives_the_runtime_that_it_was_made_in() {
    let topic = topic_holding(1);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let consumer: BaseConsumer =
        runtime.block_on(async { in_group(&topic, &[]).create() }).unwrap();
    drop(runtime);
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 0..1);
}

#[tokio::test]
async fn every_client_can_be_made_and_dropped_with_no_brokers_or_dead_ones() {
    let port = ClosedPort::new();
    let mut empty = ClientConfig::new();
    empty.set("bootstrap.servers", "");
    for mut config in [ClientConfig::new(), empty, port.config(&[])] {
        config.create::<BaseProducer>().unwrap();
        drop(config.create::<ThreadedProducer<DefaultProducerContext>>().unwrap());
        drop(config.create::<FutureProducer>().unwrap());
        config.create::<Admin>().unwrap();
        let consumer: StreamConsumer = config.set("group.id", "g").create().unwrap();
        consumer.subscribe(&["nowhere"]).unwrap();
        let unreachable = KafkaError::MetadataFetch(RDKafkaErrorCode::BrokerTransportFailure);
        assert_eq!(consumer.fetch_metadata(None, POLL * 4).unwrap_err(), unreachable);
    }
}

#[test]
fn admin_calls_time_out_when_no_broker_answers() {
    let port = ClosedPort::new();
    let admin: Admin = port.config(&[]).create().unwrap();
    let options = AdminOptions::new().request_timeout(Some(Duration::from_nanos(1)));
    let errors = [
        block_on(admin.create_topics([], &options)).err(),
        block_on(admin.create_partitions([], &options)).err(),
        block_on(admin.delete_topics(&[], &options)).err(),
        block_on(admin.describe_configs([], &options)).err(),
        block_on(admin.alter_configs([], &options)).err(),
    ];
    assert_eq!(
        errors.to_vec(),
        vec![Some(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut)); 5]
    );
}

#[test]
fn metadata_for_a_missing_topic_is_one_entry_with_an_error_and_no_partitions() {
    let missing = unique("missing");
    let consumer: BaseConsumer = config(&[]).create().unwrap();
    let metadata = consumer.fetch_metadata(Some(&missing), PATIENCE).unwrap();
    let [topic] = metadata.topics() else { panic!("there is not one topic") };
    let unknown = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    assert_eq!((topic.name(), topic.error()), (missing.as_str(), Some(unknown)));
    assert_eq!((topic.partitions().len(), metadata.brokers().len()), (0, 1));
}

//! Where this crate does better than the original, or more.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use milena_rdkafka::bindings::{rd_kafka_mem_free, rd_kafka_memberid};
use milena_rdkafka::consumer::{
    BaseConsumer, Consumer, ConsumerContext, DefaultConsumerContext, Rebalance, StreamConsumer,
};
use milena_rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use milena_rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Partitioner, Producer,
    ProducerContext, ThreadedProducer,
};
use milena_rdkafka::types::RDKafkaApiKey as Api;
use milena_rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
};
use milena_rdkafka::util::cstr_to_owned;
use milena_rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use crate::support::{
    Diary, PATIENCE, POLL, TOPIC, config, mock_holding, next_offset, on, subscribed, until,
};

fn numbered(id: usize) -> BaseRecord<'static, str, str, usize> {
    BaseRecord::with_opaque_to(TOPIC, id).key("k").payload("value")
}

#[test]
fn a_delivery_callback_that_panics_costs_no_other_report() {
    let (mock, all) = (mock_holding(0), Vec::from_iter(0..2 * Diary::POISON));
    let config = on(&mock, &[("linger.ms", "100000")]);
    let (polled, threaded, dropped): (Diary, Diary, Diary) = Default::default();

    let producer: BaseProducer<_> = config.create_with_context(polled.clone()).unwrap();
    all.iter().for_each(|&id| producer.send(numbered(id)).unwrap());
    assert!(catch_unwind(AssertUnwindSafe(|| producer.flush(PATIENCE))).is_err());
    producer.flush(PATIENCE).unwrap();

    let producer: ThreadedProducer<_> = config.create_with_context(threaded.clone()).unwrap();
    all.iter().for_each(|&id| producer.send(numbered(id)).unwrap());
    producer.flush(PATIENCE).unwrap();

    let producer: BaseProducer<_> = config.create_with_context(dropped.clone()).unwrap();
    all.iter().for_each(|&id| producer.send(numbered(id)).unwrap());
    drop(producer);

    for diary in [polled, threaded, dropped] {
        assert_eq!(diary.read().deliveries, all);
    }
}

/// Panics after the first assignment, and before every revocation.
#[derive(Default)]
struct Clumsy(AtomicBool);

impl ClientContext for Clumsy {}

impl ConsumerContext for Clumsy {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        assert!(matches!(rebalance, Rebalance::Assign(_)), "the callback panics on purpose");
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        assert!(self.0.swap(true, Ordering::SeqCst), "the callback panics on purpose");
    }
}

#[test]
fn a_consumer_outlives_panics_in_its_callbacks_and_commits_only_what_it_handed_over() {
    let mock = mock_holding(10);
    let consumer = subscribed(&mock, &[], Clumsy::default());
    until("the panic", || catch_unwind(AssertUnwindSafe(|| consumer.poll(POLL).is_some())).err());
    assert_eq!([next_offset(&consumer), next_offset(&consumer)], [0, 1]);
    drop(consumer);
    assert_eq!(next_offset(&subscribed(&mock, &[], DefaultConsumerContext)), 2);
}

#[test]
fn dropping_ends_though_the_broker_has_stopped_answering() {
    let mock = mock_holding(1);
    let consumer = subscribed(&mock, &[("session.timeout.ms", "300000")], Diary::default());
    let diary = Diary::default();
    let producer: BaseProducer<_> = on(&mock, &[]).create_with_context(diary.clone()).unwrap();
    next_offset(&consumer);
    mock.broker_round_trip_time(1, Duration::from_secs(3600)).unwrap();
    producer.send(numbered(0)).unwrap();

    let started = Instant::now();
    drop((producer, consumer));
    assert!(started.elapsed() < PATIENCE / 2);
    assert_eq!(diary.read().deliveries, [0]);
}

/// Holds the last handle to its own producer until a delivery.
#[derive(Clone, Default)]
struct Owner(Arc<Mutex<Option<ThreadedProducer<Self>>>>);

impl ClientContext for Owner {}

impl ProducerContext for Owner {
    type DeliveryOpaque = usize;

    fn delivery(&self, _: &DeliveryResult<'_>, _: usize) {
        self.0.lock().unwrap().take();
    }
}

#[test]
fn a_producer_can_be_dropped_by_its_own_callback() {
    let (mock, owner) = (mock_holding(0), Owner::default());
    let producer = on(&mock, &[]).create_with_context(owner.clone()).unwrap();
    owner.0.lock().unwrap().insert(producer).send(numbered(0)).unwrap();
    until("the context to be dropped", || (Arc::strong_count(&owner.0) == 1).then_some(()));
}

/// A context that borrows, and is its own partitioner.
struct Placing<'a>(&'a Mutex<Vec<i32>>);

impl ClientContext for Placing<'_> {}

impl Partitioner for Placing<'_> {
    fn partition(&self, _: &str, key: Option<&[u8]>, count: i32, _: impl Fn(i32) -> bool) -> i32 {
        assert_ne!(key, Some(b"poison".as_slice()), "the partitioner panics on purpose");
        count - 1
    }
}

impl ProducerContext<Self> for Placing<'_> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, _: usize) {
        self.0.lock().unwrap().extend(result.iter().map(Message::partition));
    }

    fn get_custom_partitioner(&self) -> Option<&Self> {
        Some(self)
    }
}

#[test]
fn a_partitioner_may_borrow_and_its_panic_fails_one_message() {
    let (mock, placed) = (mock_holding(0), Mutex::default());
    mock.create_topic("wide", 3, 1).unwrap();
    let producer: BaseProducer<_, Placing<'_>> =
        on(&mock, &[]).create_with_context(Placing(&placed)).unwrap();
    producer.send(numbered(0).topic("wide")).unwrap();
    producer.flush(PATIENCE).unwrap();

    let (error, _) = producer.send(numbered(1).topic("wide").key("poison")).unwrap_err();
    assert_eq!(error, KafkaError::MessageProduction(Code::Application));
    assert_eq!(*placed.lock().unwrap(), [2]);
}

#[test]
fn odd_arguments_are_errors() {
    let mock = mock_holding(1);
    let producer: BaseProducer<_> = on(&mock, &[]).create_with_context(Diary::default()).unwrap();
    let refusal = |record| producer.send(record).unwrap_err().0;
    assert!(matches!(refusal(numbered(0).topic("a\0b")), KafkaError::Nul(_)));
    assert_eq!(refusal(numbered(0).topic("")).rdkafka_error_code(), Some(Code::InvalidTopic));
    let long = "x".repeat(513);
    let error = producer.send(numbered(0).topic(&long)).unwrap_err().0;
    assert_eq!(error.rdkafka_error_code(), Some(Code::InvalidArgument));
    for timestamp in [i64::MIN, i64::MAX] {
        producer.send(numbered(0).timestamp(timestamp)).unwrap();
    }
    assert_eq!((producer.flush(Duration::MAX), producer.in_flight_count()), (Ok(()), 0));

    let consumer: BaseConsumer = on(&mock, &[("group.id", "readers")]).create().unwrap();
    assert!(consumer.subscribe(&[]).is_err() && consumer.subscribe(&["^("]).is_err());
    assert!(consumer.fetch_watermarks(TOPIC, i32::MIN, Duration::MAX).is_err());
    let mut list = TopicPartitionList::new();
    list.add_topic_unassigned(TOPIC);
    assert!(consumer.assign(&list).is_err());

    let mut list = TopicPartitionList::new();
    list.add_partition_offset(TOPIC, 0, Offset::OffsetTail(i64::MAX / 2)).unwrap();
    consumer.assign(&list).unwrap();
    assert_eq!(consumer.poll(Duration::MAX).unwrap().unwrap().offset(), 0);
    assert_eq!(consumer.store_offset(TOPIC, 0, i64::MAX), Ok(()));
}

#[tokio::test]
async fn blocking_calls_work_in_a_task_that_has_spent_its_budget() {
    let mock = mock_holding(1);
    let consumer: StreamConsumer = on(&mock, &[]).create().unwrap();
    // Each of these would take some of a budget of 128.
    for _ in 0..200 {
        assert_eq!(consumer.fetch_watermarks(TOPIC, 0, PATIENCE), Ok((0, 1)));
    }
}

#[tokio::test]
async fn broker_addresses_can_be_rewritten() {
    let mock = mock_holding(0);
    let port: u16 = mock.bootstrap_servers().rsplit(':').next().unwrap().parse().unwrap();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    let producer: FutureProducer = config(&[("bootstrap.servers", "127.0.0.1:1")])
        .rewrite_broker_addresses(move |host, original| {
            noted.lock().unwrap().push(original);
            (host.to_owned(), port)
        })
        .create()
        .unwrap();

    let record = FutureRecord::to(TOPIC).key("k").payload("value");
    assert_eq!(producer.send(record, PATIENCE).await.unwrap().offset, 0);
    let asked = asked.lock().unwrap();
    assert!(asked.contains(&1) && asked.contains(&port), "{asked:?}");
}

#[test]
#[allow(unsafe_code, reason = "it tests the functions that stand in for C's")]
fn the_member_id_is_a_c_string_in_and_out_of_a_group() {
    let member_id = |consumer: &BaseConsumer| {
        let client = consumer.client().native_ptr();
        // SAFETY: the client is alive, and the string is freed once, after it is copied.
        unsafe {
            let pointer = rd_kafka_memberid(client);
            let id = cstr_to_owned(pointer);
            rd_kafka_mem_free(client, pointer.cast());
            id
        }
    };
    assert_eq!(member_id(&config(&[]).create().unwrap()), "");

    let mock = mock_holding(1);
    let consumer = subscribed(&mock, &[], DefaultConsumerContext);
    next_offset(&consumer);
    let groups = consumer.fetch_group_list(Some("readers"), PATIENCE).unwrap();
    assert_eq!(member_id(&consumer), groups.groups()[0].members()[0].id());
}

#[test]
fn a_client_can_start_a_cluster_of_its_own() {
    let producer: BaseProducer = config(&[("test.mock.num.brokers", "2")]).create().unwrap();
    producer.client().mock_cluster().unwrap().create_topic(TOPIC, 5, 2).unwrap();
    let metadata = producer.client().fetch_metadata(Some(TOPIC), PATIENCE).unwrap();
    assert_eq!((metadata.brokers().len(), metadata.topics()[0].partitions().len()), (2, 5));
}

#[test]
fn a_secret_under_an_unknown_name_stays_out_of_errors() {
    for name in ["sasl.jaas.config", "sasl.plain.password"] {
        let config = config(&[(name, "hunter2")]);
        let error = config.create::<BaseProducer>().err().unwrap();
        let shown = format!("{error} {error:?} {config:?}");
        assert!(shown.contains(name) && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn an_end_found_before_a_seek_is_not_reported_after_it() {
    let mock = mock_holding(1);
    let mut consumer =
        subscribed(&mock, &[("enable.partition.eof", "true")], DefaultConsumerContext);
    // With a callback, taking the last message looks ahead.
    consumer.set_nonempty_callback(|| {});
    assert_eq!(next_offset(&consumer), 0);
    consumer.seek(TOPIC, 0, Offset::Beginning, PATIENCE).unwrap();
    assert_eq!(next_offset(&consumer), 0);
}

#[test]
fn with_one_request_in_flight_retries_keep_their_order() {
    let mock = mock_holding(0);
    mock.request_errors(
        Api::Produce,
        &[RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS],
    );
    let (one_by_one, diary) =
        ([("max.in.flight", "1"), ("batch.num.messages", "1")], Diary::default());
    let producer: BaseProducer<_> =
        on(&mock, &one_by_one).create_with_context(diary.clone()).unwrap();
    (0..5).for_each(|id| producer.send(numbered(id)).unwrap());
    producer.flush(PATIENCE).unwrap();
    assert_eq!(diary.read().deliveries, [0, 1, 2, 3, 4]);
}

#[test]
fn a_drop_that_discards_messages_logs_how_many() {
    let (mock, diary) = (mock_holding(0), Diary::default());
    let config = on(&mock, &[("linger.ms", "100000")]);
    let producer: FutureProducer<_> = config.create_with_context(diary.clone()).unwrap();
    for _ in 0..7 {
        drop(producer.send_result(FutureRecord::to(TOPIC).key("k").payload("value")).unwrap());
    }
    drop(producer);
    let logs = diary.read().logs;
    assert!(matches!(&logs[..], [line] if line.contains("7 message(s) undelivered")), "{logs:?}");
}

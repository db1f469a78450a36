//! What a producer accepts, and what it writes.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use integration::{PATIENCE, unique};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, FutureProducer, FutureRecord, Producer};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::util::current_time_millis;
use rdkafka::{ClientConfig, Message};

use super::support::{
    A_WHILE, ClosedPort, assigned_to, block_on, config, next, open_transaction, record, reporting,
    stored, topic,
};

const QUEUE_FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
const ROOM_FOR_ONE: (&str, &str) = ("queue.buffering.max.messages", "1");

fn keyed(topic: &str) -> FutureRecord<'_, str, str> {
    FutureRecord::to(topic).key("key").payload("value")
}

#[test]
fn the_producer_defaults_are_librdkafkas() {
    // Topic properties can be read only once one of them is set.
    let native = ClientConfig::new().set("compression.level", "1").create_native_config().unwrap();
    for (key, default) in [
        ("request.required.acks", "-1"),
        ("enable.idempotence", "false"),
        ("linger.ms", "5"),
        ("retries", "2147483647"),
        ("message.timeout.ms", "300000"),
        ("partitioner", "consistent_random"),
        ("sticky.partitioning.linger.ms", "10"),
    ] {
        assert_eq!(native.get(key).unwrap(), default, "{key}");
    }
}

#[test]
fn a_producer_creates_a_missing_topic_but_a_consumer_does_not() {
    let (written, read) = (unique("written"), unique("read"));
    let consumer: BaseConsumer = config(&[("group.id", &read)]).create().unwrap();
    consumer.subscribe(&[&read]).unwrap();
    next(&consumer).unwrap_err();

    let producer: FutureProducer = config(&[]).create().unwrap();
    assert_eq!(block_on(producer.send(keyed(&written), PATIENCE)).unwrap().offset, 0);
    let metadata = consumer.fetch_metadata(Some(&read), PATIENCE).unwrap();
    let missing = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    assert_eq!(metadata.topics()[0].error(), Some(missing));
}

#[test]
fn sending_enqueues_at_once_with_no_broker() {
    let port = ClosedPort::new();
    let (base, reports) = reporting(&port.config(&[]));
    let future: FutureProducer = port.config(&[]).create().unwrap();
    for id in 0..1000 {
        base.send(record("nowhere", id)).unwrap();
        drop(future.send_result(keyed("nowhere")).unwrap());
    }
    assert!(base.in_flight_count() >= 1000 && future.in_flight_count() >= 1000);
    assert!(reports.all().is_empty());
}

#[test]
fn records_are_copied_and_written_in_call_order_though_their_futures_are_dropped() {
    let topic = topic(1);
    let producer: FutureProducer = config(&[("batch.num.messages", "50")]).create().unwrap();
    let mut buffer = String::new();
    for number in 0..2000 {
        buffer.replace_range(.., &number.to_string());
        drop(producer.send_result(FutureRecord::to(&topic).key("k").payload(&buffer)).unwrap());
    }
    producer.flush(PATIENCE).unwrap();
    assert!(stored(&topic).iter().map(|record| record.number()).eq(0..2000));
}

#[test]
fn a_full_queue_hands_the_record_back_at_once() {
    let port = ClosedPort::new();
    let (producer, _) = reporting(&port.config(&[("queue.buffering.max.messages", "3")]));
    for id in 0..3 {
        producer.send(record("nowhere", id)).unwrap();
    }
    let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some("v") });
    let (error, back) = producer.send(record("nowhere", 3).headers(headers)).unwrap_err();
    assert_eq!((error, back.delivery_opaque, back.payload), (QUEUE_FULL, 3, Some("value")));
    assert_eq!(back.headers.unwrap().get(0).key, "h");
}

#[tokio::test]
async fn an_async_send_does_nothing_until_polled_and_waits_its_timeout_for_room() {
    let port = ClosedPort::new();
    let producer: FutureProducer = port.config(&[ROOM_FOR_ONE]).create().unwrap();
    let unpolled = producer.send(keyed("nowhere"), Duration::ZERO);
    let _takes_the_room = producer.send_result(keyed("nowhere")).unwrap();
    assert_eq!(unpolled.now_or_never().unwrap().unwrap_err().0, QUEUE_FULL);

    let started = Instant::now();
    let (error, message) = producer.send(keyed("nowhere"), A_WHILE).await.unwrap_err();
    assert!(started.elapsed() >= A_WHILE);
    assert_eq!((error, message.payload()), (QUEUE_FULL, Some(b"value".as_slice())));
}

#[tokio::test]
async fn an_async_send_retries_until_there_is_room_and_its_timeout_does_not_limit_delivery() {
    let topic = topic(1);
    let producer: FutureProducer = config(&[ROOM_FOR_ONE, ("linger.ms", "500")]).create().unwrap();
    let (first, second) = tokio::join!(
        biased;
        producer.send(keyed(&topic), Duration::from_millis(1)),
        producer.send(keyed(&topic), PATIENCE),
    );
    assert_eq!((first.unwrap().offset, second.unwrap().offset), (0, 1));
}

#[test]
fn an_oversize_record_fails_at_once_with_its_key_and_headers_counted() {
    let port = ClosedPort::new();
    let (producer, _) = reporting(&port.config(&[("message.max.bytes", "1000")]));
    let half = "x".repeat(600);
    let fits = || record("nowhere", 0).payload(&half);
    producer.send(fits()).unwrap();
    let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some(&half) });
    for oversize in [fits().key(&half), fits().headers(headers)] {
        let (error, _) = producer.send(oversize).unwrap_err();
        assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge));
    }
}

#[test]
fn a_record_for_an_unknown_topic_is_accepted_and_fails_after_the_propagation_wait() {
    let waits =
        [("allow.auto.create.topics", "false"), ("topic.metadata.propagation.max.ms", "1500")];
    let (producer, reports) = reporting(&config(&waits));
    let started = Instant::now();
    producer.send(record(&unique("unknown"), 0)).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert!(started.elapsed() >= Duration::from_millis(1500));
    assert_eq!(reports.all()[0].error, Some(RDKafkaErrorCode::UnknownTopicOrPartition));
}

#[test]
fn a_missing_or_zero_timestamp_becomes_the_current_time() {
    let topic = topic(1);
    let (producer, _) = reporting(&config(&[]));
    let before = current_time_millis();
    for record in
        [record(&topic, 0), record(&topic, 1).timestamp(0), record(&topic, 2).timestamp(7)]
    {
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    let now = before..=current_time_millis();
    let times: Vec<_> = stored(&topic).iter().map(|record| record.timestamp).collect();
    assert!(now.contains(&times[0]) && now.contains(&times[1]) && times[2] == 7, "{times:?}");
}

#[test]
fn null_differs_from_empty_and_headers_keep_their_order_and_duplicates() {
    const HEADERS: [(&str, Option<&[u8]>); 4] =
        [("b", Some(b"1")), ("a", None), ("b", Some(b"")), ("b", Some(b"1"))];
    let topic = topic(1);
    let producer: BaseProducer = config(&[]).create().unwrap();
    let headers = HEADERS
        .into_iter()
        .fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value }));
    producer.send(BaseRecord::<str, str>::to(&topic)).unwrap();
    producer.send(BaseRecord::to(&topic).key("").payload("").headers(headers)).unwrap();
    producer.flush(PATIENCE).unwrap();

    let [null, empty] = &stored(&topic)[..] else { panic!("there are not two records") };
    let nothing = Some([].as_slice());
    assert_eq!((null.key.as_deref(), null.value.as_deref(), null.headers.len()), (None, None, 0));
    assert_eq!((empty.key.as_deref(), empty.value.as_deref()), (nothing, nothing));
    assert!(empty.headers.iter().map(|(key, value)| (key.as_str(), value.as_deref())).eq(HEADERS));

    let consumer = assigned_to(&topic, &[]);
    let (null, empty) = (next(&consumer).unwrap(), next(&consumer).unwrap());
    assert_eq!((null.key(), null.payload(), null.headers().is_none()), (None, None, true));
    assert_eq!((empty.key(), empty.payload()), (nothing, nothing));
    assert!(empty.headers().unwrap().iter().map(|header| (header.key, header.value)).eq(HEADERS));
}

#[test]
fn an_older_producer_is_fenced_by_the_time_that_init_transactions_returns() {
    let (topic, id) = (topic(1), unique("transaction"));
    let older = open_transaction(&id, &topic, 3);
    let newer: BaseProducer = config(&[("transactional.id", &id)]).create().unwrap();
    newer.init_transactions(PATIENCE).unwrap();

    let Err(KafkaError::Transaction(error)) = older.commit_transaction(PATIENCE) else {
        panic!("the older producer was not fenced");
    };
    assert_eq!(error.code(), RDKafkaErrorCode::Fenced);
    assert!(error.is_fatal() && !error.txn_requires_abort() && !error.is_retriable());
    assert_eq!(stored(&topic), []);
}

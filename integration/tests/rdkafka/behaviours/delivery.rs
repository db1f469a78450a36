//! Delivery reports: how many, when, and on which thread.

use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use integration::{PATIENCE, unique};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{
    InvalidTopic, MessageTimedOut, PurgeQueue, UnknownPartition,
};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer, ThreadedProducer};
use rdkafka::{Message, Timestamp};

use super::support::{
    A_WHILE, ClosedPort, POLL, Reports, assigned_to, config, next, record, reporting, stored,
    topic, until,
};
use crate::IS_DROPIN;

/// Longer than any test waits, so only a flush can send the records.
const LONG_LINGER: (&str, &str) = ("linger.ms", "200000");

#[test]
fn every_accepted_record_gets_one_report_whatever_becomes_of_it() {
    let topic = topic(2);
    let (producer, reports) = reporting(&config(&[]));
    let mut accepted = Vec::new();
    for id in 0..300 {
        // A partition that does not exist is refused at once when the topic is already known.
        let partition = id as i32 % 3;
        match producer.send(record(&topic, id).partition(partition)) {
            Ok(()) => accepted.push((id, (partition == 2).then_some(UnknownPartition))),
            Err((error, _)) => {
                assert_eq!(
                    (partition, error),
                    (2, KafkaError::MessageProduction(UnknownPartition))
                );
            }
        }
    }
    producer.flush(PATIENCE).unwrap();
    drop(producer);
    let mut reported: Vec<_> = reports.all().iter().map(|each| (each.id, each.error)).collect();
    reported.sort_by_key(|(id, _)| *id);
    assert_eq!(reported, accepted);
}

#[test]
fn a_record_that_times_out_is_reported_once_with_its_content() {
    let port = ClosedPort::new();
    let (producer, reports) = reporting(&port.config(&[("message.timeout.ms", "100")]));
    producer.send(record("nowhere", 7)).unwrap();
    until("the report", || {
        producer.poll(POLL);
        reports.all().pop()
    });
    drop(producer);
    let [report] = &reports.all()[..] else { panic!("{:?}", reports.all()) };
    assert_eq!((report.id, report.error), (7, Some(MessageTimedOut)));
    assert_eq!(report.message.payload(), Some(b"value".as_slice()));
}

#[test]
fn flush_skips_the_linger_and_serves_the_reports() {
    let topic = topic(1);
    // rdkafka flushes in calls of a few microseconds, which its sending thread can miss for ever.
    let linger = if IS_DROPIN { LONG_LINGER } else { ("linger.ms", "500") };
    let (producer, reports) = reporting(&config(&[linger]));
    producer.send(record(&topic, 0)).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_eq!((reports.all().len(), producer.in_flight_count()), (1, 0));
}

#[test]
fn a_base_producer_reports_only_when_polled_and_counts_the_record_until_then() {
    let topic = topic(1);
    let (producer, reports) = reporting(&config(&[]));
    producer.send(record(&topic, 0)).unwrap();
    until("the record to be written", || stored(&topic).pop());
    thread::sleep(A_WHILE);
    assert!(reports.all().is_empty());
    assert!(producer.in_flight_count() > 0);

    let report = until("the report", || {
        producer.poll(Duration::ZERO);
        reports.all().pop()
    });
    assert_eq!((report.thread, report.message.offset()), (thread::current().id(), 0));
    producer.poll(POLL);
    assert_eq!(producer.in_flight_count(), 0);
}

#[tokio::test]
async fn a_threaded_producer_reports_on_one_plain_thread() {
    let topic = topic(3);
    let reports = Reports::default();
    let producer: ThreadedProducer<_> = config(&[]).create_with_context(reports.clone()).unwrap();
    for id in 0..30 {
        producer.send(record(&topic, id).partition(id as i32 % 3)).unwrap();
    }
    let reports = until("every report", || Some(reports.all()).filter(|all| all.len() == 30));
    assert_ne!(reports[0].thread, thread::current().id());
    assert!(reports.iter().all(|each| each.thread == reports[0].thread && !each.in_tokio));
}

#[test]
fn committing_a_transaction_flushes_first() {
    let (topic, id) = (topic(1), unique("transaction"));
    let (producer, reports) =
        reporting(&config(&[("transactional.id", &id), ("linger.ms", "500")]));
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(record(&topic, 0)).unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(reports.all().iter().map(|report| report.error).collect::<Vec<_>>(), [None]);
    until("the record to be visible", || stored(&topic).pop());
}

#[test]
fn dropping_a_producer_purges_its_records_and_does_not_deliver_them() {
    let topic = topic(1);
    let (producer, reports) = reporting(&config(&[LONG_LINGER]));
    producer.client().fetch_metadata(Some(&topic), PATIENCE).unwrap();
    producer.send(record(&topic, 0)).unwrap();
    drop(producer);
    let errors: Vec<_> = reports.all().iter().map(|report| report.error).collect();
    assert_eq!(errors, [Some(PurgeQueue)]);
    assert_eq!(stored(&topic), []);
}

#[test]
fn only_the_last_clone_purges_and_the_future_then_fails_without_being_cancelled() {
    let port = ClosedPort::new();
    let first: FutureProducer = port.config(&[]).create().unwrap();
    let last = first.clone();
    let mut delivery =
        first.send_result(FutureRecord::to("nowhere").key("k").payload("v")).unwrap();
    drop(first);
    thread::sleep(A_WHILE);
    assert!((&mut delivery).now_or_never().is_none());

    drop(last);
    let (error, _) = delivery.now_or_never().unwrap().expect("it was cancelled").unwrap_err();
    assert_eq!(error, KafkaError::MessageProduction(PurgeQueue));
}

#[test]
fn a_future_producer_that_is_dropped_without_a_flush_has_a_moment_to_deliver() {
    let topic = topic(1);
    for _ in 0..10 {
        let producer: FutureProducer = config(&[]).create().unwrap();
        for _ in 0..10 {
            drop(producer.send_result(FutureRecord::to(&topic).key("k").payload("v")).unwrap());
        }
    }
    // rdkafka has a tenth of a second, which a busy machine misses at times.
    let least = if IS_DROPIN { 80 } else { 10 };
    let written = stored(&topic).len();
    assert!(written >= least, "{written} of 100 were written");
}

#[test]
fn an_illegal_topic_name_is_accepted_and_fails_in_the_report() {
    let (producer, reports) = reporting(&config(&[]));
    producer.send(record("no spaces", 0)).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_eq!(reports.all()[0].error, Some(InvalidTopic));
}

#[test]
fn a_timestamp_before_1970_is_written() {
    let topic = topic(1);
    let (producer, reports) = reporting(&config(&[]));
    producer.send(record(&topic, 0).timestamp(-86_400_000)).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_eq!(reports.all()[0].error, None);
    let consumer = assigned_to(&topic, &[]);
    let read = next(&consumer).unwrap().timestamp();
    assert_eq!(read, Timestamp::CreateTime(-86_400_000));
}

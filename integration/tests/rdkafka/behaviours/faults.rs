//! Slow links, silent brokers and damaged data, on milena's mock.

use std::io::Read;
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use integration::{PATIENCE, Properties};
use milena_mock::{Api, Fault, MockCluster};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, PurgeConfig};
use rdkafka::{ClientContext, Message, Offset};

use super::support::{
    EVENTS, Notes, POLL, at, config_for, expect_offsets, expect_silence, faulty_cluster, next,
    only_offset, record, reporting, until,
};
use crate::IS_DROPIN;

const CORRUPT_MESSAGE: i16 = 2;

/// A context that keeps each error with its reason.
pub(super) type Errors = Notes<(KafkaError, String)>;

impl ClientContext for Errors {
    fn error(&self, error: KafkaError, reason: &str) {
        self.push((error, reason.to_owned()));
    }
}

impl ConsumerContext for Errors {}

fn reader(brokers: &str, properties: Properties) -> BaseConsumer<Errors> {
    let mut config = config_for(brokers, properties);
    let consumer: BaseConsumer<_> =
        config.set("group.id", "readers").create_with_context(Errors::default()).unwrap();
    consumer.assign(&at(EVENTS, Offset::Beginning)).unwrap();
    consumer
}

fn values(cluster: &MockCluster) -> Vec<String> {
    let records = cluster.records(EVENTS, 0).unwrap();
    records.iter().map(|it| String::from_utf8_lossy(it.value().unwrap()).into_owned()).collect()
}

#[test]
fn after_a_leader_has_gone_silent_messages_reach_its_successor() {
    let cluster = faulty_cluster(3, 1);
    let config = config_for(&cluster.bootstrap(), &[("message.timeout.ms", "5000")]);
    let (producer, reports) = reporting(&config);
    let deliver = || {
        producer.send(record(EVENTS, 0)).unwrap();
        producer.flush(PATIENCE).unwrap();
        reports.all().pop().unwrap().error
    };
    assert_eq!(deliver(), None);

    let silent = cluster.leader(EVENTS, 0).unwrap().unwrap();
    cluster.inject(Fault::on_any().broker(silent).always().drop());
    cluster.move_leader(EVENTS, 0, silent % 3 + 1).unwrap();
    // Each failure takes 5 s, so this is well within the 60 s of `socket.timeout.ms`.
    assert!(std::iter::repeat_with(deliver).take(8).any(|error| error.is_none()));
}

#[test]
fn a_request_that_outlasts_its_messages_does_not_hold_up_later_ones() {
    let cluster = faulty_cluster(1, 1);
    let config = config_for(&cluster.bootstrap(), &[("message.timeout.ms", "2000")]);
    let (producer, reports) = reporting(&config);
    cluster.inject(Fault::on(Api::Produce).drop());
    for id in 0..4 {
        producer.send(record(EVENTS, id)).unwrap();
        producer.flush(PATIENCE).unwrap();
    }
    let errors = Vec::from_iter(reports.all().into_iter().map(|report| report.error));
    assert_eq!((errors[0], errors[3]), (Some(Code::MessageTimedOut), None), "{errors:?}");
}

#[test]
fn purging_what_is_in_flight_spares_what_is_queued() {
    let cluster = faulty_cluster(1, 1);
    let config = config_for(&cluster.bootstrap(), &[("max.in.flight", "1")]);
    let (producer, reports) = reporting(&config);
    let held = cluster.inject(Fault::on(Api::Produce).hold());
    producer.send(record(EVENTS, 0)).unwrap();
    until("the request", || (held.hits() == 1).then_some(()));
    producer.send(record(EVENTS, 1)).unwrap();
    producer.purge(PurgeConfig::default().inflight());
    held.release();
    producer.flush(PATIENCE).unwrap();
    let outcomes = Vec::from_iter(reports.all().into_iter().map(|it| (it.id, it.error)));
    assert_eq!(outcomes, [(0, Some(Code::PurgeInflight)), (1, None)]);
}

#[test]
fn under_the_gapless_guarantee_a_failed_message_ends_the_producer() {
    let cluster = faulty_cluster(1, 1);
    let gapless = [("enable.idempotence", "true"), ("enable.gapless.guarantee", "true")];
    let mut config = config_for(&cluster.bootstrap(), &gapless);
    let (producer, reports) = reporting(config.set("batch.num.messages", "1"));
    let held = cluster.inject(Fault::on(Api::Produce).skip(1).hold().error(44));
    for (id, value) in ["a", "b", "c", "d"].into_iter().enumerate() {
        producer.send(record(EVENTS, id).payload(value)).unwrap();
    }
    until("the request", || (held.hits() == 1).then_some(()));
    held.release();
    let (code, _) = until("the fatal error", || producer.client().fatal_error());
    assert_eq!(code, Code::GaplessGuarantee);
    // librdkafka can keep a message that it was about to retry, and then a flush never ends.
    if IS_DROPIN {
        producer.flush(PATIENCE).unwrap();
        assert_eq!(reports.all().iter().filter(|it| it.error.is_some()).count(), 3);
    }
    drop(producer);
    assert_eq!(reports.all()[0].error, None);
    assert_eq!(values(&cluster), ["a"]);
}

#[test]
fn a_partition_whose_fetches_are_refused_says_so_each_time_and_recovers() {
    let cluster = faulty_cluster(1, 1);
    cluster.append(EVENTS, 0, ["a"]).unwrap();
    let refusal = Fault::on(Api::Fetch).partition(EVENTS, 0).always().error(CORRUPT_MESSAGE);
    let refusal = cluster.inject(refusal);
    let consumer = reader(&cluster.bootstrap(), &[]);
    for _ in 0..2 {
        let error = next(&consumer).unwrap_err();
        assert_eq!(error, KafkaError::MessageConsumption(Code::InvalidMessage));
    }
    refusal.release();
    assert_eq!(until("the message", || consumer.poll(POLL)?.ok()).offset(), 0);
}

/// Offsets 0 to 2, each in a batch of its own. `damage` is done to the one in the middle.
fn cluster_with_damage(damage: impl FnOnce(&mut [u8])) -> MockCluster {
    let cluster = faulty_cluster(1, 2);
    for partition in [0, 1, 1] {
        cluster.append(EVENTS, partition, ["value"]).unwrap();
    }
    let mut bytes = cluster.batches(EVENTS, 1).unwrap()[1].bytes().to_vec();
    damage(&mut bytes);
    cluster.append_raw(EVENTS, 0, bytes, 1).unwrap();
    cluster.append(EVENTS, 0, ["value"]).unwrap();
    cluster
}

#[test]
fn a_batch_of_an_unknown_format_is_reported_with_its_offset_and_then_passed() {
    const FORMAT_VERSION: usize = 16;
    let cluster = cluster_with_damage(|bytes| bytes[FORMAT_VERSION] = 9);
    let consumer = reader(&cluster.bootstrap(), &[]);
    expect_offsets(&consumer, 0..1);
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::MessageConsumption(Code::NotImplemented));
    let (_, reason) = consumer.context().all().remove(0);
    assert!(reason.contains("offset 1"), "{reason}");

    assert_eq!(only_offset(consumer.position()), Offset::Offset(1));
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(cluster.committed("readers", EVENTS, 0).unwrap().offset(), 1);
    assert_eq!(until("the next message", || consumer.poll(POLL)?.ok()).offset(), 2);
}

#[test]
fn a_batch_with_a_wrong_checksum_is_reported_with_its_offset() {
    let cluster = cluster_with_damage(|bytes| bytes[bytes.len() - 3] ^= 1);
    let consumer = reader(&cluster.bootstrap(), &[("check.crcs", "true")]);
    expect_offsets(&consumer, 0..1);
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::MessageConsumption(Code::BadMessage));
    let (_, reason) = consumer.context().all().remove(0);
    assert!(reason.contains("offset 1"), "{reason}");
    // librdkafka means to pass it too, but loses its place in the response.
    if IS_DROPIN {
        expect_offsets(&consumer, 2..3);
    }
}

#[test]
fn a_batch_that_does_not_decompress_is_reported_until_a_seek_passes_it() {
    const LOW_BYTE_OF_ATTRIBUTES: usize = 22;
    for (codec, code) in [(3, Code::BadCompression), (7, Code::NotImplemented)] {
        let cluster = cluster_with_damage(|bytes| bytes[LOW_BYTE_OF_ATTRIBUTES] |= codec);
        let consumer = reader(&cluster.bootstrap(), &[("fetch.error.backoff.ms", "20")]);
        expect_offsets(&consumer, 0..1);
        for _ in 0..3 {
            assert_eq!(next(&consumer).unwrap_err(), KafkaError::MessageConsumption(code));
        }
        consumer.seek(EVENTS, 0, Offset::Offset(2), PATIENCE).unwrap();
        expect_offsets(&consumer, 2..3);
    }
}

/// A loopback address that takes each connection, reads a little and hangs up.
pub(super) fn address_that_hangs_up() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut stream| _ = stream.read(&mut [0; 1024]));
    });
    address
}

#[test]
fn a_bootstrap_address_that_hangs_up_is_no_error_while_another_works() {
    let cluster = faulty_cluster(1, 1);
    cluster.append(EVENTS, 0, ["a"]).unwrap();
    let brokers = format!("{},{}", address_that_hangs_up(), cluster.bootstrap());
    let consumers = Vec::from_iter((0..24).map(|_| reader(&brokers, &[])));
    let first_polls = consumers.iter().map(|it| next(it).map(|message| message.offset()));
    let failed = first_polls.filter(|polled| *polled != Ok(0)).count();
    // On a busy machine, librdkafka now and then takes the hang-up for the end of all brokers.
    assert!(failed == 0 || (!IS_DROPIN && failed <= 4), "{failed} consumers saw an error");
    if IS_DROPIN {
        expect_silence(&consumers[0]);
        for consumer in &consumers {
            assert!(consumer.poll(Duration::ZERO).is_none());
            assert_eq!(consumer.context().all(), []);
        }
    }
    thread::scope(|scope| consumers.into_iter().for_each(|it| _ = scope.spawn(|| drop(it))));
}

#[test]
fn when_every_bootstrap_address_hangs_up_all_brokers_are_down() {
    let consumer: BaseConsumer = config_for(&address_that_hangs_up(), &[]).create().unwrap();
    let _ = consumer.fetch_metadata(None, Duration::from_millis(100));
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::MessageConsumption(Code::AllBrokersDown));
}

#[test]
fn a_host_name_that_cannot_be_looked_up_has_a_code_of_its_own() {
    // No query leaves the machine for a label that is too long for one.
    let brokers = format!("{}.invalid:9092", "x".repeat(70));
    let consumer: BaseConsumer = config_for(&brokers, &[]).create().unwrap();
    let _ = consumer.fetch_metadata(None, Duration::from_millis(100));
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::MessageConsumption(Code::Resolve));
}

#[test]
fn the_end_of_a_partition_also_reaches_the_error_callback() {
    let cluster = faulty_cluster(1, 1);
    let consumer = reader(&cluster.bootstrap(), &[("enable.partition.eof", "true")]);
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::PartitionEOF(0));
    assert_eq!(consumer.context().all()[0].0, KafkaError::Global(Code::PartitionEOF));
}

#[test]
fn a_poll_returns_when_it_has_reported_an_automatic_commit() {
    let cluster = faulty_cluster(1, 1);
    cluster.append(EVENTS, 0, ["a"]).unwrap();
    let consumer = reader(&cluster.bootstrap(), &[("auto.commit.interval.ms", "100")]);
    expect_offsets(&consumer, 0..1);
    let started = Instant::now();
    assert!(consumer.poll(PATIENCE).is_none() && started.elapsed() < PATIENCE);
}

#[test]
fn finding_a_leader_that_has_moved_uses_up_no_retry() {
    let cluster = faulty_cluster(3, 1);
    let (producer, reports) = reporting(&config_for(&cluster.bootstrap(), &[("retries", "0")]));
    for broker in 1..=3 {
        cluster.move_leader(EVENTS, 0, broker).unwrap();
        producer.send(record(EVENTS, 0)).unwrap();
        producer.flush(PATIENCE).unwrap();
    }
    assert_eq!(Vec::from_iter(reports.all().into_iter().map(|it| it.error)), [None; 3]);
}

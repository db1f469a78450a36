//! Transactions whose coordinator forgets them or is slow.

use std::thread;
use std::time::Duration;

use integration::{Cluster, Kafka, PATIENCE};
use milena_mock::{Api, Fault, MockCluster};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use super::support::{EVENTS, block_on, config_for, faulty_cluster, until};

const INVALID_PRODUCER_ID_MAPPING: i16 = 49;
const CONCURRENT_TRANSACTIONS: i16 = 51;
const NOT_COORDINATOR: i16 = 16;

/// An abort waits for delivery reports, which somebody must poll for.
type Transactional = ThreadedProducer<DefaultProducerContext>;

fn initialised(cluster: &MockCluster) -> Transactional {
    let config = config_for(&cluster.bootstrap(), &[("transactional.id", "ledger")]);
    let producer: Transactional = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer
}

fn begin_with(producer: &Transactional, value: &str) {
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::to(EVENTS).key("k").payload(value)).unwrap();
}

fn committed_values(cluster: &MockCluster) -> Vec<Vec<u8>> {
    let records = cluster.committed_records(EVENTS, 0).unwrap();
    records.iter().map(|record| record.value().unwrap().to_vec()).collect()
}

#[track_caller]
fn expect_abortable(outcome: KafkaResult<()>, code: Code) {
    let Err(KafkaError::Transaction(error)) = outcome else { panic!("{outcome:?}") };
    assert_eq!((error.code(), error.txn_requires_abort(), error.is_fatal()), (code, true, false));
}

#[test]
fn a_transactional_id_that_has_expired_costs_one_abort() {
    let cluster = faulty_cluster(1, 1);
    let producer = initialised(&cluster);
    let expired =
        cluster.inject(Fault::on(Api::AddPartitionsToTxn).error(INVALID_PRODUCER_ID_MAPPING));
    let also_expired = cluster.inject(Fault::on(Api::EndTxn).error(INVALID_PRODUCER_ID_MAPPING));
    begin_with(&producer, "lost");
    until("the refusal", || (expired.hits() == 1 && producer.in_flight_count() == 0).then_some(()));
    expect_abortable(producer.commit_transaction(PATIENCE), Code::InvalidProducerIdMapping);
    producer.abort_transaction(PATIENCE).unwrap();
    also_expired.release();

    begin_with(&producer, "kept");
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(committed_values(&cluster), [b"kept"]);
    assert_eq!(cluster.request_count(Api::InitProducerId), 2);
}

#[test]
fn a_transaction_begins_at_once_after_an_abort_whatever_the_coordinator_is_doing() {
    let cluster = faulty_cluster(1, 1);
    let producer = initialised(&cluster);
    // The producer cannot know whether this has opened the transaction.
    let unclear = Fault::on(Api::AddPartitionsToTxn).always().after_applying();
    let unclear = cluster.inject(unclear.error(NOT_COORDINATOR));
    begin_with(&producer, "lost");
    until("the refusal", || (unclear.hits() > 0).then_some(()));
    let busy =
        cluster.inject(Fault::on(Api::InitProducerId).always().error(CONCURRENT_TRANSACTIONS));
    producer.abort_transaction(PATIENCE).unwrap();

    begin_with(&producer, "kept");
    busy.release();
    unclear.release();
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(committed_values(&cluster), [b"kept"]);
}

#[test]
fn a_producer_that_has_been_idle_until_kafka_forgot_it_goes_on_after_an_abort() {
    const EXPIRY: Duration = Duration::from_secs(1);
    let spec = || {
        Cluster::spec()
            .property("transactional.id.expiration.ms", &EXPIRY.as_millis().to_string())
            .property("transaction.remove.expired.transaction.cleanup.interval.ms", "200")
    };
    let kafka = block_on(Kafka::named("forgetful", spec));
    let topic = block_on(kafka.topic("idle", 1));
    let producer: Transactional =
        config_for(kafka.bootstrap(), &[("transactional.id", "idle")]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let transact = || {
        producer.begin_transaction()?;
        producer.send(BaseRecord::to(&topic).key("k").payload("v")).map_err(|it| it.0)?;
        producer.commit_transaction(PATIENCE)
    };

    // Only a transaction can tell that the id has expired, and each one renews it.
    let refusal = until("the id to expire", || {
        thread::sleep(2 * EXPIRY);
        transact().err()
    });
    expect_abortable(Err(refusal), Code::InvalidProducerIdMapping);
    producer.abort_transaction(PATIENCE).unwrap();
    transact().unwrap();
}

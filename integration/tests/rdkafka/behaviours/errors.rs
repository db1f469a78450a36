//! The errors that applications match on.

use integration::PATIENCE;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaApiKey as Api;
use rdkafka::types::RDKafkaRespErr::*;

use super::mocking::{TOPIC, mock, produce, subscribed};
use super::support::{
    MANUAL_COMMIT, at, config, config_for, expect_offsets, next, record, reporting, stored, topic,
};
use crate::IS_DROPIN;

#[test]
fn a_record_that_is_refused_for_good_has_the_brokers_code_and_the_producer_goes_on() {
    let cluster = mock(1);
    let (producer, reports) = reporting(&config_for(&cluster.bootstrap_servers(), &[]));
    for injected in [
        RD_KAFKA_RESP_ERR_INVALID_MSG_SIZE,
        RD_KAFKA_RESP_ERR_INVALID_RECORD,
        RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS,
        RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT,
        RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_NO_ERROR,
        // After this one, librdkafka refuses the topic until it has new metadata.
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
    ] {
        cluster.request_errors(Api::Produce, &[injected]);
        producer.send(record(TOPIC, 0)).unwrap();
        producer.flush(PATIENCE).unwrap();
        let reported = reports.all().pop().unwrap().error;
        assert_eq!(reported.unwrap_or(Code::NoError), injected.into());
    }
}

#[test]
fn a_topic_that_may_not_be_used_says_so_in_metadata_reports_and_polls() {
    let cluster = mock(1);
    let refusal = RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    cluster.topic_error(TOPIC, refusal).unwrap();
    let client: BaseConsumer = config_for(&cluster.bootstrap_servers(), &[]).create().unwrap();
    let metadata = client.fetch_metadata(Some(TOPIC), PATIENCE).unwrap();
    assert_eq!(metadata.topics()[0].error(), Some(refusal));
    assert_eq!(produce(&cluster), Err(Code::TopicAuthorizationFailed));
    let error = next(&subscribed(&cluster, &[])).unwrap_err();
    assert_eq!(error, KafkaError::MessageConsumption(Code::TopicAuthorizationFailed));
}

#[test]
fn a_refused_commit_has_the_brokers_code_and_can_be_made_again() {
    let cluster = mock(1);
    produce(&cluster).unwrap();
    let consumer = subscribed(&cluster, &[MANUAL_COMMIT]);
    expect_offsets(&consumer, 0..1);
    for injected in
        [RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE, RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED]
    {
        cluster.request_errors(Api::OffsetCommit, &[injected]);
        let outcome = consumer.commit_consumer_state(CommitMode::Sync);
        assert_eq!(outcome, Err(KafkaError::ConsumerCommit(injected.into())));
    }
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
}

#[test]
fn a_failed_record_makes_its_transaction_require_an_abort() {
    let topic = topic(1);
    let config = config(&[("transactional.id", &topic), ("message.max.bytes", "3000000")]);
    let (producer, reports) = reporting(&config);
    producer.init_transactions(PATIENCE).unwrap();
    let transact = |payload: &str| {
        producer.begin_transaction().unwrap();
        producer.send(record(&topic, 0).payload(payload)).unwrap();
        producer.commit_transaction(PATIENCE)
    };

    let too_large_for_the_broker = "x".repeat(2_000_000);
    let Err(KafkaError::Transaction(error)) = transact(&too_large_for_the_broker) else {
        panic!("it did not fail")
    };
    assert!(error.txn_requires_abort() && !error.is_fatal() && !error.is_retriable());
    producer.abort_transaction(PATIENCE).unwrap();
    assert_eq!(reports.all()[0].error, Some(Code::MessageSizeTooLarge));
    // librdkafka then fails for good, over the sequence number that it skipped.
    if IS_DROPIN {
        transact("small").unwrap();
        assert_eq!(stored(&topic).len(), 1);
    }
}

#[test]
fn an_offset_out_of_range_is_an_error_when_no_reset_is_allowed() {
    let cluster = mock(1);
    produce(&cluster).unwrap();
    let strict = [("group.id", "readers"), ("auto.offset.reset", "error")];
    let consumer: BaseConsumer =
        config_for(&cluster.bootstrap_servers(), &strict).create().unwrap();
    consumer.assign(&at(TOPIC, Offset::Offset(100))).unwrap();
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::MessageConsumption(Code::AutoOffsetReset));
    consumer.assign(&at(TOPIC, Offset::Beginning)).unwrap();
    expect_offsets(&consumer, 0..1);
}

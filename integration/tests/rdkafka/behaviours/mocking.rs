//! `MockCluster`, and the faults that only it can cause.

use std::net::TcpStream;

use integration::{PATIENCE, Properties};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaApiKey as Api;
use rdkafka::types::RDKafkaRespErr::*;
use rdkafka::{Message, Offset};

use super::support::{
    config_for, expect_offsets, expect_silence, only_offset, poll_quietly_until, record, reporting,
};
use crate::IS_DROPIN;

pub(crate) type Mock = MockCluster<'static, DefaultProducerContext>;

pub(crate) const TOPIC: &str = "events";

pub(crate) fn mock(brokers: i32) -> Mock {
    let cluster = MockCluster::new(brokers).unwrap();
    cluster.create_topic(TOPIC, 1, brokers).unwrap();
    cluster
}

pub(crate) fn produce(cluster: &Mock) -> Result<i64, RDKafkaErrorCode> {
    let (producer, reports) = reporting(&config_for(&cluster.bootstrap_servers(), &[]));
    producer.send(record(TOPIC, 0)).map_err(|(error, _)| error.rdkafka_error_code().unwrap())?;
    producer.flush(PATIENCE).unwrap();
    let report = reports.all().remove(0);
    report.error.map_or(Ok(report.message.offset()), Err)
}

pub(crate) fn subscribed(cluster: &Mock, properties: Properties) -> BaseConsumer {
    let mut config = config_for(&cluster.bootstrap_servers(), properties);
    config.set("group.id", "readers").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[TOPIC]).unwrap();
    consumer
}

#[test]
fn the_mock_listens_on_real_sockets_and_serves_producers_and_groups() {
    let cluster = mock(3);
    let servers = cluster.bootstrap_servers();
    assert_eq!(servers.split(',').filter(|address| TcpStream::connect(address).is_ok()).count(), 3);
    assert_eq!((produce(&cluster), produce(&cluster)), (Ok(0), Ok(1)));
    expect_offsets(&subscribed(&cluster, &[]), 0..2);
}

#[test]
fn a_consumer_is_sent_to_the_mocks_follower_and_reads_only_what_that_has() {
    let cluster = mock(2);
    cluster.partition_leader(TOPIC, 0, Some(1)).unwrap();
    cluster.partition_follower(TOPIC, 0, 2).unwrap();
    assert_eq!((produce(&cluster), produce(&cluster)), (Ok(0), Ok(1)));
    cluster.follower_watermarks(TOPIC, 0, None, Some(0)).unwrap();
    let consumer = subscribed(&cluster, &[("client.rack", "anywhere")]);
    // librdkafka's mock also serves the batch at the follower's end.
    if IS_DROPIN {
        poll_quietly_until(&consumer, "the assignment", || {
            consumer.assignment().unwrap().count() == 1
        });
        expect_silence(&consumer);
    }
    cluster.follower_watermarks(TOPIC, 0, None, None).unwrap();
    expect_offsets(&consumer, 0..2);
}

#[test]
fn injected_produce_errors_reach_the_report_unless_they_are_retried_or_cleared() {
    let cluster = mock(1);
    for (injected, outcome) in [
        (RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, Err(RDKafkaErrorCode::MessageSizeTooLarge)),
        (RD_KAFKA_RESP_ERR_INVALID_PARTITIONS, Err(RDKafkaErrorCode::InvalidPartitions)),
        (RD_KAFKA_RESP_ERR_POLICY_VIOLATION, Err(RDKafkaErrorCode::PolicyViolation)),
        (RD_KAFKA_RESP_ERR__BAD_MSG, Err(RDKafkaErrorCode::BadMessage)),
        (RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS, Ok(0)),
        (RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, Ok(1)),
        (RD_KAFKA_RESP_ERR__TRANSPORT, Ok(2)),
        (RD_KAFKA_RESP_ERR_INVALID_MSG, Ok(3)),
    ] {
        cluster.request_errors(Api::Produce, &[injected]);
        assert_eq!(produce(&cluster), outcome, "{injected:?}");
    }
    cluster.request_errors(Api::Produce, &[RD_KAFKA_RESP_ERR_POLICY_VIOLATION; 5]);
    cluster.clear_request_errors(Api::Produce);
    assert_eq!(produce(&cluster), Ok(4));
}

#[test]
fn errors_that_librdkafka_retries_never_reach_poll() {
    let cluster = mock(2);
    cluster.partition_leader(TOPIC, 0, Some(1)).unwrap();
    produce(&cluster).unwrap();
    let loading = RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS;
    let not_leader = RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
    cluster.request_errors(Api::FindCoordinator, &[RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE]);
    cluster.request_errors(Api::JoinGroup, &[loading, RD_KAFKA_RESP_ERR_NOT_COORDINATOR]);
    cluster.request_errors(Api::OffsetFetch, &[loading]);
    cluster.request_errors(Api::ListOffsets, &[not_leader]);
    cluster.request_errors(Api::Fetch, &[not_leader, RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR]);
    let consumer = subscribed(&cluster, &[("fetch.error.backoff.ms", "10")]);
    expect_offsets(&consumer, 0..1);

    cluster.partition_leader(TOPIC, 0, Some(2)).unwrap();
    produce(&cluster).unwrap();
    expect_offsets(&consumer, 1..2);
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(only_offset(consumer.committed(PATIENCE)), Offset::Offset(2));
}

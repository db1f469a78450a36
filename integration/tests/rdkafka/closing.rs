//! Dropping a consumer whose last commit cannot succeed. These run on the drop-in alone: librdkafka
//! sets no bound, and can wait without end to retry a commit on a coordinator that is gone.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::types::RDKafkaApiKey as Api;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT;

use crate::behaviours::mocking::{Mock, mock, produce, subscribed};
use crate::behaviours::support::{expect_offsets, until};

fn assert_the_drop_ends_after(fault: impl FnOnce(&Mock)) {
    let cluster = mock(1);
    produce(&cluster).unwrap();
    // Both outlast the test's patience, so only the drop commits and only its own limit ends it.
    let slow = [("session.timeout.ms", "300000"), ("auto.commit.interval.ms", "300000")];
    let consumer = subscribed(&cluster, &slow);
    expect_offsets(&consumer, 0..1);
    fault(&cluster);
    let started = Instant::now();
    let dropping = thread::spawn(move || drop(consumer));
    until("the drop to end", || dropping.is_finished().then_some(()));
    dropping.join().unwrap();
    assert!(started.elapsed() < Duration::from_secs(60));
}

#[test]
fn dropping_a_consumer_ends_though_its_broker_is_gone() {
    assert_the_drop_ends_after(|cluster| cluster.broker_down(1).unwrap());
}

#[test]
fn dropping_a_consumer_ends_though_each_commit_is_cut_off_in_flight() {
    assert_the_drop_ends_after(|cluster| {
        cluster.request_errors(Api::OffsetCommit, &[RD_KAFKA_RESP_ERR__TRANSPORT; 10_000]);
    });
}

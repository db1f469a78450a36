//! Joining a group, staying in it and leaving it.

use std::thread;
use std::time::Duration;

use integration::{Kafka, PATIENCE, in_time, librdkafka};
use rdkafka::consumer::{BaseConsumer, Consumer, RebalanceProtocol, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};

use super::support::{
    MANUAL_COMMIT, committed, config, expect_offsets, fill, in_group, member_ids, next,
    poll_quietly_until, topic, topic_holding, until,
};

const SESSION: Duration = Duration::from_secs(4);
const SHORT_SESSION: (&str, &str) = ("session.timeout.ms", "4000");
const SHORT_POLL_INTERVAL: (&str, &str) = ("max.poll.interval.ms", "4000");

#[test]
fn by_default_a_member_is_eager_and_shares_by_range_or_roundrobin_with_librdkafka() {
    for assignor in ["range", "roundrobin"] {
        let topic = topic(4);
        let consumer: BaseConsumer = in_group(&topic, &[]).create().unwrap();
        consumer.subscribe(&[&topic]).unwrap();
        let owned = || consumer.assignment().unwrap().count();
        poll_quietly_until(&consumer, "every partition", || owned() == 4);
        assert!(matches!(consumer.rebalance_protocol(), RebalanceProtocol::Eager));

        let only = [("partition.assignment.strategy", assignor)];
        let peer = librdkafka::join(&Kafka::shared(), &topic, &[&topic], &only);
        poll_quietly_until(&consumer, "two each", || owned() == 2 && peer.assignment().len() == 2);
        let groups = consumer.fetch_group_list(Some(&topic), PATIENCE).unwrap();
        assert_eq!(groups.groups()[0].protocol(), assignor);
        let ours = consumer.assignment().unwrap();
        assert!(peer.assignment().iter().all(|(_, p)| ours.find_partition(&topic, *p).is_none()));
    }
}

#[test]
fn by_default_what_was_received_is_committed_in_the_background() {
    let topic = topic_holding(10);
    let consumer: BaseConsumer = in_group(&topic, &[]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 0..4);
    until("the commit", || {
        thread::sleep(Duration::from_millis(500));
        (committed(&topic, &topic) == Offset::Offset(4)).then_some(())
    });
}

#[test]
fn a_member_that_does_not_poll_outlasts_its_session_timeout() {
    let topic = topic_holding(2);
    let consumer: BaseConsumer = in_group(&topic, &[SHORT_SESSION]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 0..1);
    let before = member_ids(&topic);
    thread::sleep(SESSION * 3 / 2);
    assert_eq!((before.len(), member_ids(&topic)), (1, before));
    expect_offsets(&consumer, 1..2);
}

#[test]
fn exceeding_the_poll_interval_leaves_the_group_yields_an_error_and_rejoins() {
    let topic = topic_holding(1);
    let impatient = [SHORT_SESSION, SHORT_POLL_INTERVAL, MANUAL_COMMIT];
    let consumer: BaseConsumer = in_group(&topic, &impatient).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 0..1);
    until("the member to leave", || {
        thread::sleep(Duration::from_millis(500));
        member_ids(&topic).is_empty().then_some(())
    });
    let exceeded = KafkaError::MessageConsumption(RDKafkaErrorCode::PollExceeded);
    assert_eq!(next(&consumer).unwrap_err(), exceeded);
    expect_offsets(&consumer, 0..1);
}

#[tokio::test]
async fn a_stream_consumer_that_waits_in_recv_stays_a_member() {
    let topic = topic_holding(1);
    let consumer: StreamConsumer =
        in_group(&topic, &[SHORT_SESSION, SHORT_POLL_INTERVAL]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    in_time("the first record", consumer.recv()).await.unwrap();
    let before = member_ids(&topic);
    let idle = tokio::time::timeout(SESSION * 2, consumer.recv()).await;
    assert!(idle.is_err(), "{idle:?}");
    assert_eq!((before.len(), member_ids(&topic)), (1, before));
    fill(&topic, 1..2, 1);
    assert_eq!(in_time("the second record", consumer.recv()).await.unwrap().offset(), 1);
}

#[test]
fn a_members_assignment_is_listed_as_protocol_bytes() {
    let topic = topic(2);
    let consumer: BaseConsumer = config(&[("group.id", &topic)]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    poll_quietly_until(&consumer, "an assignment", || consumer.assignment().unwrap().count() == 2);

    let list = consumer.fetch_group_list(Some(&topic), PATIENCE).unwrap();
    let [group] = list.groups() else { panic!("there is not one group") };
    assert_eq!((group.state(), group.protocol_type()), ("Stable", "consumer"));
    let [member] = group.members() else { panic!("there is not one member") };
    assert_eq!(member.client_id(), "rdkafka");

    // Both start with a version, and then an array of one topic.
    let one_topic = [&[0, 0, 0, 1, 0, topic.len() as u8], topic.as_bytes()].concat();
    let two_partitions = [0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1];
    assert!(member.metadata().unwrap()[2..].starts_with(&one_topic));
    assert!(
        member.assignment().unwrap()[2..].starts_with(&[&one_topic[..], &two_partitions].concat())
    );
}

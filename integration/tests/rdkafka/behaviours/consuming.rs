//! What a consumer hands out, and in which order.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use integration::{PATIENCE, in_time, unique};
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::support::{
    POLL, assigned_to, at, config, expect_offsets, expect_silence, fill, in_group, next,
    open_transaction, topic, topic_holding, until,
};

const WITH_EOF: (&str, &str) = ("enable.partition.eof", "true");

#[test]
fn the_consumer_defaults_are_librdkafkas() {
    // Topic properties can be read only once one of them is set.
    let native = ClientConfig::new().set("compression.level", "1").create_native_config().unwrap();
    for (key, default) in [
        ("isolation.level", "read_committed"),
        ("auto.offset.reset", "largest"),
        ("enable.auto.commit", "true"),
        ("auto.commit.interval.ms", "5000"),
        ("enable.auto.offset.store", "true"),
        ("partition.assignment.strategy", "range,roundrobin"),
        ("group.protocol", "classic"),
    ] {
        assert_eq!(native.get(key).unwrap(), default, "{key}");
    }
}

#[test]
fn by_default_a_new_group_starts_at_the_end_and_sees_only_committed_records() {
    let topic = topic_holding(5);
    let consumer: BaseConsumer = config(&[("group.id", &topic), WITH_EOF]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::PartitionEOF(0));

    open_transaction(&unique("transaction"), &topic, 3).abort_transaction(PATIENCE).unwrap();
    fill(&topic, 100..101, 1);
    let first = until("a record", || consumer.poll(POLL).and_then(Result::ok));
    assert_eq!(first.payload(), Some(b"100".as_slice()));
}

#[test]
fn the_end_of_a_partition_is_silent_by_default() {
    let consumer = assigned_to(&topic_holding(3), &[]);
    expect_offsets(&consumer, 0..3);
    expect_silence(&consumer);
}

#[test]
fn the_end_of_a_partition_arrives_in_order_once_and_consumption_goes_on() {
    let topic = topic(2);
    fill(&topic, 0..6, 2);
    let consumer: BaseConsumer = in_group(&topic, &[WITH_EOF]).create().unwrap();
    let mut second = TopicPartitionList::new();
    second.add_partition(&topic, 1);
    consumer.assign(&second).unwrap();
    expect_offsets(&consumer, 0..3);
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::PartitionEOF(1));
    expect_silence(&consumer);

    fill(&topic, 7..8, 2);
    expect_offsets(&consumer, 3..4);
    assert_eq!(next(&consumer).unwrap_err(), KafkaError::PartitionEOF(1));
}

#[tokio::test]
async fn a_stream_goes_on_after_an_error() {
    let topic = topic(1);
    let consumer: StreamConsumer = in_group(&topic, &[WITH_EOF]).create().unwrap();
    consumer.assign(&at(&topic, Offset::Beginning)).unwrap();
    let mut stream = consumer.stream();
    let end = in_time("the end", stream.next()).await;
    assert_eq!(end.unwrap().unwrap_err(), KafkaError::PartitionEOF(0));
    fill(&topic, 0..1, 1);
    assert_eq!(in_time("a record", stream.next()).await.unwrap().unwrap().offset(), 0);
}

#[tokio::test]
async fn cancelling_recv_loses_nothing() {
    let topic = topic(1);
    let consumer: StreamConsumer = in_group(&topic, &[]).create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    for round in 0..5 {
        // This one is pending when the records arrive, and is never polled again.
        let mut abandoned = Box::pin(consumer.recv());
        assert!((&mut abandoned).now_or_never().is_none());
        fill(&topic, 0..20, 1);
        drop(abandoned);
        for offset in round * 20..(round + 1) * 20 {
            let message = until("a record", || consumer.recv().now_or_never());
            assert_eq!(message.unwrap().offset(), offset);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_share_a_consumer_are_all_woken_and_get_each_record_once() {
    let topic = topic(1);
    let consumer: Arc<StreamConsumer> = Arc::new(in_group(&topic, &[]).create().unwrap());
    consumer.subscribe(&[&topic]).unwrap();
    let readers = [(); 4].map(|()| {
        let consumer = Arc::clone(&consumer);
        tokio::spawn(async move {
            let offsets = consumer.stream().map(|message| message.unwrap().offset());
            offsets.take(250).collect::<Vec<_>>().await
        })
    });
    fill(&topic, 0..1000, 1);
    let mut offsets = Vec::new();
    for reader in readers {
        offsets.extend(in_time("a stream's share", reader).await.unwrap());
    }
    offsets.sort_unstable();
    assert!(offsets.into_iter().eq(0..1000));
}

#[test]
fn seeking_discards_what_was_fetched_ahead() {
    let topic = topic_holding(100);
    let consumer = assigned_to(&topic, &[]);
    expect_offsets(&consumer, 0..2);
    for target in [70, 1] {
        consumer.seek(&topic, 0, Offset::Offset(target), PATIENCE).unwrap();
        expect_offsets(&consumer, target..target + 5);
    }
}

#[test]
fn pausing_holds_back_what_was_fetched_ahead_and_resuming_skips_none_of_it() {
    let topic = topic_holding(100);
    let (consumer, partition) = (assigned_to(&topic, &[]), at(&topic, Offset::Invalid));
    expect_offsets(&consumer, 0..10);
    consumer.pause(&partition).unwrap();
    expect_silence(&consumer);
    consumer.resume(&partition).unwrap();
    expect_offsets(&consumer, 10..100);
}

#[test]
fn a_topic_that_starts_with_a_caret_is_a_pattern() {
    let (wanted, other, named) = (topic_holding(1), topic_holding(1), topic_holding(1));
    let pattern = format!("^{}", &wanted[..wanted.len() - 1]);
    let consumer: BaseConsumer = in_group(&other, &[]).create().unwrap();
    consumer.subscribe(&[&pattern, &named]).unwrap();
    let mut read = [(); 2].map(|()| next(&consumer).unwrap().topic().to_owned());
    let mut expected = [wanted, named];
    read.sort();
    expected.sort();
    assert_eq!((read, consumer.assignment().unwrap().count()), (expected, 2));
}

#[test]
fn subscribing_to_a_missing_topic_succeeds_and_the_error_comes_from_poll() {
    let (missing, present) = (unique("missing"), topic(1));
    let consumer: BaseConsumer = in_group(&missing, &[]).create().unwrap();
    consumer.subscribe(&[&missing, &present]).unwrap();
    let unknown = KafkaError::MessageConsumption(RDKafkaErrorCode::UnknownTopicOrPartition);
    assert_eq!(next(&consumer).unwrap_err(), unknown);
    fill(&present, 0..1, 1);
    assert_eq!(until("a record", || consumer.poll(POLL).and_then(Result::ok)).topic(), present);
}

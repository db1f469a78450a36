//! Stored, committed and current offsets.

use integration::{PATIENCE, unique};
use rdkafka::consumer::CommitMode::Sync;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};

use super::support::{
    MANUAL_COMMIT, assigned_to, at, committed, config, expect_offsets, fill, in_group, member_ids,
    next, only_offset, open_transaction, poll_quietly_until, topic, topic_holding, until,
};

const MANUAL_STORE: (&str, &str) = ("enable.auto.offset.store", "false");

fn commit_stored(consumer: &BaseConsumer) -> Offset {
    consumer.commit_consumer_state(Sync).unwrap();
    only_offset(consumer.committed(PATIENCE))
}

#[test]
fn an_offset_is_stored_when_its_message_is_received_and_not_when_it_is_fetched() {
    let consumer = assigned_to(&topic_holding(100), &[MANUAL_COMMIT]);
    expect_offsets(&consumer, 0..3);
    assert_eq!(commit_stored(&consumer), Offset::Offset(3));
}

#[test]
fn calls_that_take_a_message_or_its_offset_add_one_and_calls_that_take_a_list_do_not() {
    let topic = topic_holding(100);
    let consumer = assigned_to(&topic, &[MANUAL_COMMIT, MANUAL_STORE]);
    let first = next(&consumer).unwrap();
    consumer.store_offset_from_message(&first).unwrap();
    assert_eq!(commit_stored(&consumer), Offset::Offset(first.offset() + 1));
    consumer.store_offset(&topic, 0, 10).unwrap();
    assert_eq!(commit_stored(&consumer), Offset::Offset(11));
    consumer.store_offsets(&at(&topic, Offset::Offset(20))).unwrap();
    assert_eq!(commit_stored(&consumer), Offset::Offset(20));

    consumer.commit(&at(&topic, Offset::Offset(30)), Sync).unwrap();
    assert_eq!(only_offset(consumer.committed(PATIENCE)), Offset::Offset(30));
    consumer.commit_message(&next(&consumer).unwrap(), Sync).unwrap();
    assert_eq!(only_offset(consumer.committed(PATIENCE)), Offset::Offset(2));
}

#[test]
fn storing_for_a_partition_that_is_not_assigned_is_a_state_error() {
    let topic = topic(2);
    fill(&topic, 0..2, 2);
    let consumer = assigned_to(&topic, &[MANUAL_COMMIT, MANUAL_STORE]);
    let message = next(&consumer).unwrap();
    let state = Err(KafkaError::StoreOffset(RDKafkaErrorCode::State));
    assert_eq!(consumer.store_offset(&topic, 1, 0), state);

    consumer.unassign().unwrap();
    assert_eq!(consumer.store_offset_from_message(&message), state);
    assert_eq!(consumer.store_offsets(&at(&topic, Offset::Offset(1))), state);
}

#[test]
fn committing_with_nothing_new_stored_is_a_no_offset_error() {
    let consumer = assigned_to(&topic_holding(1), &[MANUAL_COMMIT]);
    let no_offset = Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset));
    assert_eq!(consumer.commit_consumer_state(Sync), no_offset);
    expect_offsets(&consumer, 0..1);
    consumer.commit_consumer_state(Sync).unwrap();
    assert_eq!(consumer.commit_consumer_state(Sync), no_offset);
}

#[test]
fn the_position_starts_invalid_and_moves_past_transaction_markers_as_the_stored_offset_does() {
    let topic = topic(1);
    open_transaction(&unique("transaction"), &topic, 3).commit_transaction(PATIENCE).unwrap();
    let consumer = assigned_to(&topic, &[MANUAL_COMMIT]);
    assert_eq!(only_offset(consumer.position()), Offset::Invalid);

    expect_offsets(&consumer, 0..3);
    poll_quietly_until(&consumer, "the position to pass the marker", || {
        only_offset(consumer.position()) == Offset::Offset(4)
    });
    assert_eq!(commit_stored(&consumer), Offset::Offset(4));

    open_transaction(&unique("transaction"), &topic, 2).abort_transaction(PATIENCE).unwrap();
    poll_quietly_until(&consumer, "the position to pass the aborted records", || {
        only_offset(consumer.position()) == Offset::Offset(7)
    });
    assert_eq!(commit_stored(&consumer), Offset::Offset(7));
}

#[test]
fn the_high_watermark_is_the_last_stable_offset_unless_uncommitted_records_are_read() {
    let topic = topic_holding(2);
    let producer = open_transaction(&unique("transaction"), &topic, 3);
    let watermarks = |properties| {
        let consumer: BaseConsumer = config(properties).create().unwrap();
        consumer.fetch_watermarks(&topic, 0, PATIENCE).unwrap()
    };
    assert_eq!(watermarks(&[]), (0, 2));
    assert_eq!(watermarks(&[("isolation.level", "read_uncommitted")]), (0, 5));
    producer.commit_transaction(PATIENCE).unwrap();
    until("the commit to show", || (watermarks(&[]) == (0, 6)).then_some(()));
}

#[test]
fn a_consumer_with_assigned_partitions_commits_without_joining_its_group() {
    let (topic, group) = (topic_holding(5), unique("group"));
    let consumer: BaseConsumer = in_group(&group, &[MANUAL_COMMIT]).create().unwrap();
    consumer.assign(&at(&topic, Offset::Stored)).unwrap();
    expect_offsets(&consumer, 0..5);
    consumer.commit_consumer_state(Sync).unwrap();
    assert_eq!(committed(&group, &topic), Offset::Offset(5));
    assert_eq!(member_ids(&group), [""; 0]);
}

#[test]
fn without_a_group_id_a_consumer_can_look_but_cannot_assign_subscribe_or_commit() {
    let topic = topic_holding(5);
    let consumer: BaseConsumer = config(&[]).create().unwrap();
    let metadata = consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap();
    assert_eq!(metadata.topics()[0].partitions().len(), 1);
    assert_eq!(consumer.fetch_watermarks(&topic, 0, PATIENCE), Ok((0, 5)));

    let list = at(&topic, Offset::Offset(1));
    let refused = Err(KafkaError::Subscription("Local: Unknown group".to_owned()));
    assert_eq!(consumer.assign(&list), refused);
    assert_eq!(consumer.subscribe(&[&topic]), refused);
    let unknown_group = KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownGroup);
    assert_eq!(consumer.commit(&list, Sync), Err(unknown_group));
}

#[test]
fn a_seek_leaves_the_stored_offset_until_the_next_message() {
    let topic = topic_holding(10);
    let consumer = assigned_to(&topic, &[MANUAL_COMMIT]);
    expect_offsets(&consumer, 0..6);
    consumer.seek(&topic, 0, Offset::Offset(2), PATIENCE).unwrap();
    assert_eq!(only_offset(consumer.position()), Offset::Invalid);
    assert_eq!(commit_stored(&consumer), Offset::Offset(6));
}

#[test]
fn giving_up_a_partition_commits_a_position_that_is_behind_the_last_commit() {
    let topic = topic_holding(10);
    let consumer: BaseConsumer = in_group(&topic, &[]).create().unwrap();
    consumer.assign(&at(&topic, Offset::Beginning)).unwrap();
    expect_offsets(&consumer, 0..10);
    consumer.commit(&at(&topic, Offset::Offset(10)), Sync).unwrap();
    consumer.seek(&topic, 0, Offset::Offset(2), PATIENCE).unwrap();
    expect_offsets(&consumer, 2..4);
    consumer.unassign().unwrap();
    drop(consumer);
    assert_eq!(committed(&topic, &topic), Offset::Offset(4));
}

#[test]
fn a_seek_to_the_stored_offset_is_refused() {
    let topic = topic_holding(1);
    let consumer = assigned_to(&topic, &[]);
    expect_offsets(&consumer, 0..1);
    let refusal = KafkaError::Seek("Local: Invalid argument or configuration".to_owned());
    assert_eq!(consumer.seek(&topic, 0, Offset::Stored, PATIENCE), Err(refusal));
}

//! Assigning and committing partitions that the group has not given to this member.

use std::time::Instant;

use integration::{PATIENCE, unique};
use rdkafka::consumer::CommitMode::Sync;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::support::{
    A_WHILE, MANUAL_COMMIT, Notes, POLL, at, committed, expect_offsets, expect_silence, fill,
    in_group, list, member_ids, next, poll_quietly_until, topic, topic_holding, until,
};

/// Subscribes in a group named after the topic.
fn member(topic: &str) -> BaseConsumer {
    let consumer: BaseConsumer = in_group(topic, &[MANUAL_COMMIT]).create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

fn is_stable(consumer: &BaseConsumer, group: &str) -> bool {
    let groups = consumer.fetch_group_list(Some(group), PATIENCE).unwrap();
    groups.groups().iter().any(|group| group.state() == "Stable")
}

#[test]
fn offsets_committed_before_the_first_poll_are_where_reading_starts() {
    let topic = topic_holding(10);
    let consumer = member(&topic);
    until("the member to join", || is_stable(&consumer, &topic).then_some(()));
    consumer.commit(&at(&topic, Offset::Offset(7)), Sync).unwrap();
    expect_offsets(&consumer, 7..10);
}

#[test]
fn a_member_can_commit_a_partition_that_has_gone_to_another() {
    let topic = topic(2);
    let (first, second) = (member(&topic), member(&topic));
    let count = |consumer: &BaseConsumer| consumer.assignment().unwrap().count();
    poll_quietly_until(&first, "one partition each", || {
        second.poll(POLL).is_none() && (count(&first), count(&second)) == (1, 1)
    });
    let gone = second.assignment().unwrap().elements()[0].partition();
    let late = list(&[(&topic, gone, Offset::Offset(5))]);
    first.commit(&late, Sync).unwrap();
    assert_eq!(second.committed(PATIENCE).unwrap(), late);
}

#[test]
fn a_member_can_commit_under_another_topic_and_one_that_is_missing_spoils_nothing() {
    let (topic, other, missing) = (topic_holding(1), topic(1), unique("missing"));
    let consumer = member(&topic);
    expect_offsets(&consumer, 0..1);
    let entries = [&topic, &other, &missing].map(|it| (it.as_str(), 0, Offset::Offset(1)));
    consumer.commit(&list(&entries[1..2]), Sync).unwrap();
    let refusal = KafkaError::ConsumerCommit(Code::UnknownTopicOrPartition);
    assert_eq!(consumer.commit(&list(&entries), Sync), Err(refusal));
    assert_eq!([committed(&topic, &topic), committed(&topic, &other)], [Offset::Offset(1); 2]);
}

#[test]
fn a_member_can_be_assigned_a_further_partition() {
    let (topic, further) = (topic_holding(1), topic_holding(2));
    let consumer = member(&topic);
    expect_offsets(&consumer, 0..1);
    consumer
        .assign(&list(&[(&topic, 0, Offset::Offset(1)), (&further, 0, Offset::Beginning)]))
        .unwrap();
    expect_offsets(&consumer, 0..2);
    fill(&topic, 1..2, 1);
    assert_eq!(next(&consumer).unwrap().topic(), topic);
    consumer.commit_consumer_state(Sync).unwrap();
    assert_eq!([committed(&topic, &topic), committed(&topic, &further)], [Offset::Offset(2); 2]);
}

#[test]
fn under_the_cooperative_protocol_a_manual_assignment_outlasts_subscribing() {
    let (topic, further) = (topic_holding(1), topic(1));
    let cooperative = [MANUAL_COMMIT, ("partition.assignment.strategy", "cooperative-sticky")];
    let consumer: BaseConsumer = in_group(&topic, &cooperative).create().unwrap();
    consumer.incremental_assign(&at(&further, Offset::Beginning)).unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    assert_eq!(next(&consumer).unwrap().topic(), topic);
    fill(&further, 0..1, 1);
    assert_eq!(next(&consumer).unwrap().topic(), further);
}

/// Leaves each rebalance for the test to answer.
type PutOff = Notes<(bool, TopicPartitionList)>;

impl ClientContext for PutOff {}

impl ConsumerContext for PutOff {
    fn rebalance(&self, _: &BaseConsumer<Self>, code: RDKafkaRespErr, it: &mut TopicPartitionList) {
        self.push((code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, it.clone()));
    }
}

#[test]
fn a_rebalance_waits_for_the_call_that_answers_it() {
    let (topic, calls) = (topic_holding(2), PutOff::default());
    let config = in_group(&topic, &[MANUAL_COMMIT]);
    let first: BaseConsumer<_> = config.create_with_context(calls.clone()).unwrap();
    first.subscribe(&[&topic]).unwrap();
    poll_quietly_until(&first, "the assignment", || calls.all().len() == 1);
    first.assign(&calls.all()[0].1).unwrap();
    expect_offsets(&first, 0..2);

    first.unsubscribe();
    poll_quietly_until(&first, "the revocation", || calls.all().len() == 2);
    expect_silence(&first);
    assert_eq!((first.assignment().unwrap().count(), member_ids(&topic).len()), (1, 1));
    first.commit_consumer_state(Sync).unwrap();
    first.unassign().unwrap();
    until("the member to leave", || member_ids(&topic).is_empty().then_some(()));
    assert_eq!(committed(&topic, &topic), Offset::Offset(2));
}

/// Notes whether each callback assigns, and how many partitions it names.
type Sizes = Notes<(bool, usize)>;

impl ClientContext for Sizes {}

impl ConsumerContext for Sizes {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, it: &Rebalance<'_>) {
        match it {
            Rebalance::Assign(list) => self.push((true, list.count())),
            Rebalance::Revoke(list) => self.push((false, list.count())),
            Rebalance::Error(error) => panic!("{error}"),
        }
    }
}

#[test]
fn an_eager_member_without_partitions_has_a_revocation_for_each_assignment() {
    let (topic, sizes) = (topic(1), Sizes::default());
    // The range assignor favours the member whose id comes first.
    let owner: BaseConsumer = in_group(&topic, &[("client.id", "a")]).create().unwrap();
    owner.subscribe(&[&topic]).unwrap();
    poll_quietly_until(&owner, "its partition", || owner.assignment().unwrap().count() == 1);
    let config = in_group(&topic, &[("client.id", "b")]);
    let idle: BaseConsumer<_> = config.create_with_context(sizes.clone()).unwrap();
    idle.subscribe(&[&topic]).unwrap();
    poll_quietly_until(&idle, "an assignment", || {
        owner.poll(POLL).is_none() && sizes.all().len() == 1
    });
    drop(owner);
    poll_quietly_until(&idle, "the partition", || sizes.all().contains(&(true, 1)));
    drop(idle);
    assert_eq!(sizes.all(), [(true, 0), (false, 0), (true, 1), (false, 1)]);
}

#[test]
fn assigning_a_partition_that_its_topic_lacks_is_an_error_at_once() {
    let topic = topic_holding(1);
    let never = [("topic.metadata.propagation.max.ms", "3600000")];
    let consumer: BaseConsumer = in_group(&topic, &never).create().unwrap();
    consumer.assign(&list(&[(&topic, 7, Offset::Beginning)])).unwrap();
    let started = Instant::now();
    let error = next(&consumer).unwrap_err();
    assert_eq!(error, KafkaError::MessageConsumption(Code::UnknownPartition));
    assert!(started.elapsed() < PATIENCE / 2);
}

#[test]
fn a_missing_partition_is_an_error_on_its_entry_when_times_are_looked_up() {
    let (topic, missing) = (topic_holding(1), unique("missing"));
    let consumer: BaseConsumer = in_group(&topic, &[]).create().unwrap();
    let times =
        [(topic.as_str(), 0), (&topic, 7), (&missing, 0)].map(|it| (it.0, it.1, Offset::Offset(1)));
    let found = consumer.offsets_for_times(list(&times), 5 * A_WHILE).unwrap();
    let found = Vec::from_iter(found.elements().iter().map(|it| (it.offset(), it.error())));
    let unchanged = |code| (Offset::Offset(1), Err(KafkaError::OffsetFetch(code)));
    let expected = [
        (Offset::Offset(0), Ok(())),
        unchanged(Code::UnknownPartition),
        unchanged(Code::UnknownTopicOrPartition),
    ];
    assert_eq!(found, expected);
    let outcome = consumer.offsets_for_times(list(&times[1..2]), 5 * A_WHILE);
    assert_eq!(outcome, Err(KafkaError::MetadataFetch(Code::UnknownPartition)));
}

#[test]
fn topics_on_the_blacklist_are_left_out_of_a_subscription() {
    let (wanted, matched, named) = (topic_holding(1), topic_holding(1), topic_holding(1));
    let blacklist = format!("^nothing$,{},^{named}$", &matched[1..]);
    let consumer: BaseConsumer =
        in_group(&wanted, &[("topic.blacklist", &blacklist)]).create().unwrap();
    consumer.subscribe(&[&format!("^({wanted}|{matched})$"), &named]).unwrap();
    assert_eq!(until("a message", || consumer.poll(POLL)?.ok()).topic(), wanted);
    assert_eq!(consumer.assignment().unwrap().count(), 1);
}

#[test]
fn subscribing_again_starts_an_eager_member_from_its_commits() {
    let topic = topic_holding(3);
    let consumer = member(&topic);
    expect_offsets(&consumer, 0..3);
    consumer.commit(&at(&topic, Offset::Offset(1)), Sync).unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 1..3);
}

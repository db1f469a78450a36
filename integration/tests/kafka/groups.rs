//! Groups of milena members on real Kafka.

use std::collections::BTreeSet;

use integration::release::{group_protocols, offered};
use integration::{
    Change, Cluster, Cutter, Kafka, Message, Partition, Properties, Stored, eventually, java,
    librdkafka, unique,
};
use milena::ErrorKind;

use crate::roster::Kind::Milena;
use crate::roster::{Reader, Roster};

const EAGER: Properties = &[];
const COOPERATIVE: Properties = &[("partition.assignment.strategy", "cooperative-sticky")];
const SERVER_SIDE: Properties = &[("group.protocol", "consumer")];

fn reader(group: &str, topics: &[&str], properties: Properties) -> Reader {
    let builder = Reader::builder(&Kafka::shared().client(), group, properties);
    Reader::start(builder.topics(topics.iter().copied()))
}

/// A client that notices changes to topics quickly.
fn watchful_client() -> milena::Client {
    let builder = Kafka::shared().client_builder().set("metadata.max.age.ms", "500");
    builder.set("topic.metadata.propagation.max.ms", "2000").build().unwrap()
}

async fn wait_for_share(reader: &Reader, size: usize) {
    let what = format!("a share of {size} partitions");
    eventually(&what, async || reader.assignment().len() == size).await;
}

async fn wait_for_error(reader: &Reader, kind: ErrorKind) -> milena::Error {
    let find = || reader.errors().into_iter().find(|error| error.kind() == kind);
    eventually(&format!("an error of kind {kind:?}"), async || find().is_some()).await;
    find().unwrap()
}

async fn write(topic: &str, numbers: std::ops::Range<u64>, partitions: i32) {
    librdkafka::produce(&Kafka::shared(), topic, &[], &Message::numbered(numbers, partitions))
        .await;
}

async fn wait_for_numbers(reader: &Reader, numbers: std::ops::Range<u64>) {
    let count = numbers.clone().count();
    eventually(&format!("{count} records"), async || reader.records().len() >= count).await;
    let mut read: Vec<u64> = reader.records().iter().map(Stored::number).collect();
    read.sort_unstable();
    assert_eq!(read, numbers.collect::<Vec<_>>());
}

fn numbers_in(share: &BTreeSet<Partition>, topic: &str) -> Vec<i32> {
    share.iter().filter(|(name, _)| name == topic).map(|(_, number)| *number).collect()
}

#[tokio::test]
async fn members_come_and_go_under_load_and_an_eleventh_of_ten_stands_by() {
    for properties in offered([EAGER, COOPERATIVE, SERVER_SIDE]) {
        let mut roster = Roster::new("eleven", 10).await;
        for _ in 0..11 {
            roster.join(Milena, properties).await;
        }
        let idle =
            |roster: &Roster| (0..11).filter(|&it| roster.assignment(it).is_empty()).collect();
        let idle: Vec<usize> = idle(&roster);
        let [spare] = idle[..] else { panic!("idle members: {idle:?}") };

        let leaver = (spare + 1) % 11;
        roster.leave(leaver).await;
        assert_eq!(roster.assignment(spare).len(), 1);
        for member in (0..11).filter(|&it| it != leaver && it != spare).take(4) {
            roster.leave(member).await;
        }
        roster.audit().await;
    }
}

#[tokio::test]
async fn kafkas_tool_shows_the_commits_and_a_restart_resumes_from_them() {
    let kafka = Kafka::shared();
    for properties in offered([EAGER, SERVER_SIDE]) {
        let (topic, group) = (kafka.topic("resume", 2).await, unique("resume"));
        write(&topic, 0..14, 2).await;
        let mut first = reader(&group, &[&topic], properties);
        wait_for_numbers(&first, 0..14).await;
        first.leave().await;
        write(&topic, 14..20, 2).await;

        let tool = "consumer.group.ConsumerGroupCommand";
        let table = java::tool(&kafka, tool, &["--describe", "--group", &group]).await;
        let mut rows: Vec<Vec<&str>> = (table.lines().filter(|line| line.contains(&topic)))
            .map(|line| line.split_whitespace().skip(2).take(4).collect())
            .collect();
        rows.sort();
        // The columns are the partition, the committed offset, the log's end and the lag.
        assert_eq!(rows, [["0", "7", "10", "3"], ["1", "7", "10", "3"]], "{table}");

        wait_for_numbers(&reader(&group, &[&topic], properties), 14..20).await;
    }
}

#[tokio::test]
async fn a_new_member_interrupts_only_the_partitions_that_it_takes() {
    for properties in offered([COOPERATIVE, SERVER_SIDE]) {
        let (topic, group) = (Kafka::shared().topic("stay", 6).await, unique("stay"));
        let first = reader(&group, &[&topic], properties);
        wait_for_share(&first, 6).await;
        let second = reader(&group, &[&topic], properties);
        wait_for_share(&second, 3).await;
        assert_eq!(BTreeSet::from_iter(first.taken_away()), second.assignment());
    }
}

#[tokio::test]
async fn a_static_member_restarts_without_disturbing_the_others() {
    for properties in offered([EAGER, SERVER_SIDE]) {
        let (topic, group) = (Kafka::shared().topic("static", 4).await, unique("static"));
        let member =
            |id| reader(&group, &[&topic], &[properties, &[("group.instance.id", id)]].concat());
        let mut leader = member("a");
        wait_for_share(&leader, 4).await;
        let other = member("b");
        wait_for_share(&other, 2).await;
        wait_for_share(&leader, 2).await;
        let (share, interruptions) = (leader.assignment(), other.taken_away());

        leader.leave().await;
        let restarted = member("a");
        wait_for_share(&restarted, 2).await;
        write(&topic, 0..40, 4).await;
        eventually("both to read", async || {
            restarted.records().len() == 20 && other.records().len() == 20
        })
        .await;
        assert_eq!(restarted.assignment(), share);
        assert_eq!(other.taken_away(), interruptions);
    }
}

#[tokio::test]
async fn a_restarted_static_leader_still_notices_new_partitions() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("static-leader", 2).await, unique("static-leader"));
    let start = || {
        let builder = Reader::builder(&watchful_client(), &group, &[("group.instance.id", "a")]);
        Reader::start(builder.topics([&topic]))
    };
    let mut first = start();
    wait_for_share(&first, 2).await;
    first.leave().await;

    let second = start();
    wait_for_share(&second, 2).await;
    kafka.grow_topic(&topic, 3).await;
    wait_for_share(&second, 3).await;
}

#[tokio::test]
async fn a_static_member_that_returns_with_another_topic_gets_it() {
    let kafka = Kafka::shared();
    let (old, new) = (kafka.topic("old", 2).await, kafka.topic("new", 1).await);
    let group = unique("static-topics");
    let leader = reader(&group, &[&old], EAGER);
    wait_for_share(&leader, 2).await;
    let instance = [("group.instance.id", "a")];
    let mut before = reader(&group, &[&old], &instance);
    wait_for_share(&before, 1).await;
    before.leave().await;
    wait_for_share(&reader(&group, &[&old, &new], &instance), 2).await;
}

#[tokio::test]
async fn of_two_members_with_one_instance_id_one_is_fenced() {
    // The classic coordinator sides with the newcomer, and the other with the incumbent.
    for (loser, properties) in offered([EAGER, SERVER_SIDE]).enumerate() {
        let (topic, group) = (Kafka::shared().topic("twins", 2).await, unique("twins"));
        let properties = [properties, &[("group.instance.id", "same")]].concat();
        let first = reader(&group, &[&topic], &properties);
        wait_for_share(&first, 2).await;
        let twins = [first, reader(&group, &[&topic], &properties)];

        assert!(wait_for_error(&twins[loser], ErrorKind::Fenced).await.is_fatal());
        assert_eq!(twins[loser].assignment(), BTreeSet::new());
        write(&topic, 0..4, 2).await;
        wait_for_numbers(&twins[1 - loser], 0..4).await;
    }
}

#[tokio::test]
async fn a_pattern_follows_topics_that_appear_and_grow() {
    let kafka = Kafka::shared();
    for properties in offered([EAGER, COOPERATIVE, SERVER_SIDE]) {
        let prefix = unique("pattern");
        let [first, second, unrelated] = ["1", "2", "1x"].map(|end| format!("{prefix}-{end}"));
        kafka.create_topic(&first, 1, &[]).await;
        kafka.create_topic(&unrelated, 1, &[]).await;
        let builder = Reader::builder(&watchful_client(), &prefix, properties);
        let reader = Reader::start(builder.pattern(format!("{prefix}-[0-9]+")));
        wait_for_share(&reader, 1).await;

        kafka.create_topic(&second, 1, &[]).await;
        kafka.grow_topic(&first, 2).await;
        write(&first, 0..10, 2).await;
        write(&second, 10..20, 1).await;
        wait_for_numbers(&reader, 0..20).await;
        let expected = [(first.clone(), 0), (first, 1), (second, 0)];
        eventually("all three", async || reader.assignment() == expected.clone().into()).await;
    }
}

#[tokio::test]
async fn a_topic_that_is_missing_then_made_then_made_again_is_followed() {
    let kafka = Kafka::shared();
    for properties in offered([EAGER, COOPERATIVE, SERVER_SIDE]) {
        let topic = unique("reborn");
        let builder = Reader::builder(&watchful_client(), &topic, properties);
        let reader = Reader::start(builder.topics([&topic]));
        let error = wait_for_error(&reader, ErrorKind::UnknownTopic).await;
        assert!(!error.is_fatal() && error.topic() == Some(&topic), "{error}");

        kafka.create_topic(&topic, 2, &[]).await;
        write(&topic, 0..10, 2).await;
        wait_for_numbers(&reader, 0..10).await;

        kafka.delete_topic(&topic).await;
        kafka.create_topic(&topic, 3, &[]).await;
        write(&topic, 10..40, 3).await;
        wait_for_numbers(&reader, 0..40).await;
    }
}

#[tokio::test]
async fn a_member_that_is_cut_off_loses_its_partitions_and_comes_back() {
    let kafka = Kafka::shared();
    for properties in offered([COOPERATIVE, SERVER_SIDE]) {
        let (topic, group) = (kafka.topic("cut-off", 2).await, unique("cut-off"));
        let cutter = Cutter::new();
        let client = kafka.client_builder().connector(cutter.clone()).build().unwrap();
        let brief = [properties, &[("session.timeout.ms", "6000")]].concat();
        let cut_off = Reader::start(Reader::builder(&client, &group, &brief).topics([&topic]));
        wait_for_share(&cut_off, 2).await;
        let other = reader(&group, &[&topic], properties);
        wait_for_share(&other, 1).await;

        cutter.set_offline(true);
        wait_for_share(&other, 2).await;
        wait_for_share(&cut_off, 0).await;
        assert!(matches!(cut_off.events().last().unwrap().change, Change::Lost(_)));

        cutter.set_offline(false);
        wait_for_share(&cut_off, 1).await;
        wait_for_share(&other, 1).await;
    }
}

#[tokio::test]
async fn co_partitioned_topics_stay_together_until_one_grows() {
    let kafka = Kafka::shared();
    for properties in offered([EAGER, SERVER_SIDE]) {
        let (main, retry) = (kafka.topic("main", 3).await, kafka.topic("retry", 3).await);
        let group = unique("together");
        let members = [(); 2].map(|()| {
            let builder = Reader::builder(&watchful_client(), &group, properties);
            Reader::start(builder.topics([&main, &retry]).co_partitioned([&main, &retry]))
        });
        eventually("a split of four and two", async || {
            BTreeSet::from(members.each_ref().map(|it| it.assignment().len())) == [2, 4].into()
        })
        .await;
        for member in &members {
            let share = member.assignment();
            assert_eq!(numbers_in(&share, &main), numbers_in(&share, &retry));
            assert!(member.errors().is_empty(), "{:?}", member.errors());
        }

        kafka.grow_topic(&retry, 4).await;
        for member in &members {
            let counts = format!("{main} has 3, {retry} has 4");
            eventually("an error that names the counts", async || {
                member.errors().iter().any(|error| error.to_string().contains(&counts))
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_member_that_reads_only_one_co_partitioned_topic_is_noticed() {
    let kafka = Kafka::shared();
    let (main, retry) = (kafka.topic("main", 2).await, kafka.topic("retry", 2).await);
    let group = unique("apart");
    let intruder = java::join(&kafka, &group, &[&main], &[]).await;
    eventually("Java to lead", async || intruder.assignment().len() == 2).await;

    let builder = Reader::builder(&kafka.client(), &group, &[]);
    let member = Reader::start(builder.topics([&main, &retry]).co_partitioned([&main, &retry]));
    let error = wait_for_error(&member, ErrorKind::CoPartitioning).await;
    assert!(error.to_string().contains(&format!("{{0, 1}} of {retry}")), "{error}");
}

#[tokio::test]
async fn the_newer_protocol_is_refused_clearly_where_the_broker_lacks_it() {
    let kafka = if group_protocols().contains(&"consumer") {
        let only_classic =
            || Cluster::spec().property("group.coordinator.rebalance.protocols", "classic");
        Kafka::named("only-classic", only_classic).await
    } else {
        Kafka::shared()
    };
    let topic = kafka.topic("lacking", 1).await;
    let member = Reader::builder(&kafka.client(), &topic, SERVER_SIDE).topics([&topic]);
    let error = wait_for_error(&Reader::start(member), ErrorKind::Unsupported).await;
    assert!(error.is_fatal() && error.to_string().contains("group.protocol"), "{error}");
}

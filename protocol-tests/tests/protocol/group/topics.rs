//! Subscriptions, topics that change, and co-partitioned topics.

use std::collections::BTreeSet;
use std::time::Duration;

use milena::consumer::{ConsumerBuilder, Event};
use milena::{ErrorKind, TopicPartition};
use milena_mock::{Api, Fault};
use tokio::time::sleep;

use super::rig::*;

/// A consumer that notices changes to topics within ten seconds.
fn watchful(rig: &Rig, name: &str) -> ConsumerBuilder {
    rig.consumer_of(rig.client(name).set("metadata.max.age.ms", "10000"))
}

fn named(partitions: &[(&str, i32)]) -> BTreeSet<TopicPartition> {
    partitions.iter().map(|&partition| partition.into()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_leader_watches_topics_that_only_another_member_reads() {
    let rig = Rig::new(EAGER);
    let _leader = App::start(watchful(&rig, "a").topics([TOPIC])).owning(4).await;
    let follower = App::start(rig.consumer("b").topics(["later"]));
    eventually("both to join", || rig.member_names().len() == 2).await;
    sleep(Duration::from_secs(10)).await;

    rig.create_topic("later", 1).unwrap();
    follower.owns(1).await;
    rig.grow_topic("later", 3).unwrap();
    rig.append("later", 2, ["first"]).unwrap();
    follower.reads(1).await;

    let generation = rig.view().generation();
    rig.move_leader("later", 0, 2).unwrap();
    rig.create_topic("unrelated", 1).unwrap();
    sleep(SESSION).await;
    assert_eq!(rig.view().generation(), generation);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_static_leader_still_watches_the_topics() {
    let rig = Rig::new(EAGER);
    let start =
        |name| App::start(watchful(&rig, name).topics([TOPIC]).set("group.instance.id", "x"));
    start("a").owning(4).await.close().await.unwrap();
    let generation = rig.view().generation();

    let restarted = start("a2").owning(4).await;
    assert_eq!(rig.view().generation(), generation);
    rig.grow_topic(TOPIC, 5).unwrap();
    restarted.owns(5).await;
}

#[tokio::test(start_paused = true)]
async fn a_static_member_notices_what_changed_while_it_was_away() {
    let rig = Rig::new(EAGER);
    rig.create_topic("other", 1).unwrap();
    let start =
        |name, topics: &[&str]| App::start(rig.consumer(name).topics(topics).instance_id("x"));
    start("a", &[TOPIC]).owning(4).await.close().await.unwrap();
    rig.grow_topic(TOPIC, 5).unwrap();
    start("a2", &[TOPIC]).owning(5).await.close().await.unwrap();
    start("a3", &[TOPIC, "other"]).owning(6).await.close().await.unwrap();
    start("a4", &["other"]).owns(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_static_member_looks_again_if_its_first_look_at_the_group_fails() {
    const NOT_COORDINATOR: i16 = 16;
    let describe = || Fault::on(Api::DescribeGroups).times(2);
    for fault in [describe().error(NOT_COORDINATOR), describe().disconnect()] {
        let rig = Rig::new(EAGER);
        let start = |name| App::start(rig.consumer(name).topics([TOPIC]).instance_id("x"));
        start("a").owning(4).await.close().await.unwrap();
        rig.grow_topic(TOPIC, 5).unwrap();
        rig.inject(fault);
        start("a2").owns(5).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_follows_topics_that_appear_grow_and_go() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.create_topic("log-1", 1).unwrap();
        rig.create_topic("log-1-copy", 1).unwrap();
        let app = App::start(watchful(&rig, "a").pattern(r"log-\d"));
        app.until("the first", |seen| seen.owned == named(&[("log-1", 0)])).await;
        assert_eq!(rig.view().generation(), app.consumer.group_metadata().unwrap().generation());

        rig.create_topic("log-2", 1).unwrap();
        rig.grow_topic("log-1", 2).unwrap();
        app.owns(3).await;
        rig.delete_topic("log-1").unwrap();
        app.until("the second", |seen| seen.owned == named(&[("log-2", 0)])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_broker_assigns_is_read_without_waiting_for_routine_metadata() {
    let rig = Rig::new(SERVER_SIDE);
    let app = App::start(rig.consumer("a").pattern("t.*")).owning(4).await;
    rig.create_topic("t-new", 1).unwrap();
    rig.append("t-new", 0, ["first"]).unwrap();
    app.reads(1).await;
    rig.grow_topic(TOPIC, 5).unwrap();
    rig.append(TOPIC, 4, ["first"]).unwrap();
    app.reads(2).await;
    app.assert_untroubled();
}

#[tokio::test(start_paused = true)]
async fn a_missing_topic_is_reported_once_and_stops_nothing() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let app = App::start(rig.consumer("a").topics([TOPIC, "later"])).owning(4).await;
        let error = app.error(ErrorKind::UnknownTopic).await;
        assert!(error.topic() == Some("later") && !error.is_fatal(), "{error}");
        sleep(SESSION).await;
        rig.fill(1);
        app.reads(4).await;

        rig.create_topic("later", 1).unwrap();
        app.owns(5).await;
        assert_eq!(app.seen(|seen| seen.errors.len()), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_made_again_is_read_from_its_beginning_with_its_new_partitions() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(2);
        let app = App::start(watchful(&rig, "a").topics([TOPIC]));
        app.reads(8).await;

        rig.delete_topic(TOPIC).unwrap();
        rig.create_topic(TOPIC, 5).unwrap();
        rig.fill(3);
        app.owns(5).await;
        app.reads(20).await;
    }
}

#[tokio::test(start_paused = true)]
async fn changing_and_ending_a_subscription_revokes_and_commits() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.create_topic("other", 1).unwrap();
        rig.append("other", 0, ["one"]).unwrap();
        rig.fill(1);
        let app = App::start(rig.member("a").set("auto.commit.interval.ms", "3600000"));
        app.reads(4).await;

        app.consumer.subscribe(["other"]).unwrap();
        app.reads(5).await;
        assert_eq!((app.seen(|seen| seen.revoked.len()), rig.stored(3)), (4, Some(1)));

        app.consumer.unsubscribe();
        app.owns(0).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(rig.member_names().len(), 0);
        assert_eq!(rig.committed(GROUP, "other", 0).unwrap().offset(), 1);

        app.consumer.subscribe([TOPIC]).unwrap();
        app.owning(4).await.assert_untroubled();
    }
}

fn joiner(rig: &Rig, name: &str) -> ConsumerBuilder {
    watchful(rig, name).topics(["t0", "t1"]).co_partitioned(["t0", "t1"])
}

#[tokio::test(start_paused = true)]
async fn co_partitioned_topics_stay_together_and_growing_one_is_reported() {
    const RANGE_LAST: Mode = &[("partition.assignment.strategy", "roundrobin,range")];
    for mode in [EAGER, RANGE_LAST, SERVER_SIDE] {
        let rig = Rig::new(mode);
        rig.create_topic("t0", 3).unwrap();
        rig.create_topic("t1", 3).unwrap();
        let apps = ["a", "b"].map(|name| App::start(joiner(&rig, name)));
        let shares = || BTreeSet::from(apps.each_ref().map(|app| app.seen(|it| it.owned.clone())));
        let first = named(&[("t0", 0), ("t0", 1), ("t1", 0), ("t1", 1)]);
        let expected = [first, named(&[("t0", 2), ("t1", 2)])].into();
        eventually("partition N of both on one member", || shares() == expected).await;
        apps.iter().for_each(App::assert_untroubled);

        rig.grow_topic("t1", 4).unwrap();
        for app in &apps {
            let error = app.error(ErrorKind::CoPartitioning).await;
            assert!(error.to_string().contains("t0 has 3, t1 has 4"), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unequal_counts_are_reported_before_any_partition_is_assigned() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        rig.create_topic("t0", 3).unwrap();
        rig.create_topic("t1", 2).unwrap();
        let error = joiner(&rig, "a").build().unwrap().next_event().await.unwrap_err();
        assert!(error.to_string().contains("t0 has 3, t1 has 2"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_assignment_that_splits_them_is_reported_before_it_is_shown() {
    let rig = Rig::new(EAGER);
    rig.create_topic("t0", 2).unwrap();
    rig.create_topic("t1", 2).unwrap();
    let _reads_one = App::start(rig.consumer("a").topics(["t0"])).owning(2).await;

    let consumer = joiner(&rig, "b").build().unwrap();
    let error = consumer.next_event().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CoPartitioning);
    assert!(error.to_string().contains("{0, 1} of t1"), "{error}");
    assert!(matches!(consumer.next_event().await, Ok(Event::Assigned(_))));
}

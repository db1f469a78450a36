//! Hand-overs, and all that must not cause one.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::JoinGroupRequest;
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, GroupState, MockCluster};
use tokio::time::{Instant, sleep, timeout};

use super::rig::*;

#[tokio::test(start_paused = true)]
async fn a_clean_hand_over_repeats_nothing_and_skips_nothing() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(5);
        let rarely = |name| rig.member(name).set("auto.commit.interval.ms", "3600000");
        let first = App::start(rarely("a"));
        first.reads(20).await;

        let second = App::start(rarely("b")).owning(2).await;
        rig.fill(5);
        second.reads(10).await;
        first.reads(30).await;
        let mut read = second.seen(|seen| seen.records.clone());
        second.close().await.unwrap();

        first.owns(4).await;
        rig.fill(5);
        first.reads(50).await;
        read.extend(first.seen(|seen| seen.records.clone()));
        assert_eq!(BTreeSet::from_iter(read).len(), 60);
        first.assert_untroubled();
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_only_after_its_owner_lets_go_however_long_that_takes() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(9);
        let first = App::start(rig.member("a").set("enable.auto.commit", "false")).owning(4).await;
        first.hold_revocations();
        let second = App::start(rig.member("b"));
        let leaving = first.held_revocation().await;

        sleep(SESSION * 3).await;
        assert_eq!(second.seen(|seen| seen.owned.len()), 0);
        let offsets: Vec<_> = leaving.iter().map(|it| (it.partition(), 7)).collect();
        first.commit(&offsets).await.unwrap();
        first.release();

        second.reads(4).await;
        assert!(second.seen(|seen| seen.records.iter().all(|(_, offset)| *offset >= 7)));
        first.assert_untroubled();
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_partitions_that_move_are_revoked_unless_an_eager_assignor_is_on_offer() {
    const MIXED: Mode = &[("partition.assignment.strategy", "cooperative-sticky,range")];
    for (mode, revoked) in [(COOPERATIVE, 2), (SERVER_SIDE, 2), (MIXED, 4), (EAGER, 4)] {
        let (first, _second) = Rig::new(mode).pair().await;
        assert_eq!(first.seen(|seen| seen.revoked.len()), revoked);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_revocation_does_not_hold_the_group_for_ever() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let impatient = |name| rig.member(name).set("max.poll.interval.ms", "60000");
        let first = App::start(impatient("a")).owning(4).await;
        first.hold_revocations();
        let second = App::start(impatient("b"));
        second.until("a share", |seen| !seen.owned.is_empty()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_outlasts_the_session_timeout_costs_nothing() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.append(TOPIC, 0, ["slow"]).unwrap();
        let consumer = rig.member("a").build().unwrap();
        let batch = consumer.recv().await.unwrap();
        let generation = rig.view().generation();

        sleep(SESSION * 4).await;
        batch.done();
        consumer.commit().await.unwrap();
        assert_eq!((rig.stored(0), rig.view().generation()), (Some(1), generation));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_application_gives_up_its_partitions_and_gets_them_back() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.append(TOPIC, 0, ["stuck"]).unwrap();
        let consumer = rig.member("a").set("max.poll.interval.ms", "20000").build().unwrap();
        let batch = consumer.recv().await.unwrap();

        let start = Instant::now();
        eventually("the member to leave", || rig.member_names().is_empty()).await;
        assert!(start.elapsed() < SESSION, "it waited for its session to end");
        batch.done();
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Stalled);

        let again = timeout(SESSION, consumer.recv()).await.unwrap().unwrap();
        assert_eq!(again.first().unwrap().offset(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_moves_loads_or_stops_causes_no_rebalance() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        let before = (rig.view().generation(), rig.view().members()[0].id().to_owned());
        let coordinator = || rig.group_coordinator(GROUP).unwrap();

        rig.move_group_coordinator(GROUP, coordinator() % 3 + 1).unwrap();
        let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
        rig.inject(Fault::on(rig.heartbeat_api()).skip(1).times(8).error(loading));
        app.commit(&[(0, 1)]).await.unwrap();
        sleep(SESSION * 2).await;

        rig.stop_broker(coordinator()).unwrap();
        app.commit(&[(0, 2)]).await.unwrap();
        sleep(SESSION * 2).await;

        rig.inject(Fault::on(rig.heartbeat_api()).drop());
        sleep(SESSION * 2).await;

        assert_eq!((rig.view().generation(), rig.view().members()[0].id().to_owned()), before);
        assert_eq!(app.seen(|seen| seen.revoked.len()), 0);
        app.assert_untroubled();
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_that_is_interrupted_at_any_step_is_made_again_with_the_same_id() {
    let codes = [
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::REBALANCE_IN_PROGRESS,
    ];
    for step in [Fault::on(Api::JoinGroup).skip(1), Fault::on(Api::SyncGroup)] {
        let errors = codes.map(|code| step.clone().error(code.number()));
        for fault in errors.into_iter().chain([step.clone().disconnect().after_applying()]) {
            let rig = Rig::new(EAGER);
            let fault = rig.inject(fault);
            rig.alone().await.assert_untroubled();

            let joins = rig.requests(Api::JoinGroup);
            let ids =
                joins.iter().map(|join| decode::<JoinGroupRequest>(join).member_id.to_string());
            let id = rig.view().members()[0].id().to_owned();
            assert_eq!(ids.collect::<Vec<_>>(), ["", &id, &id]);
            assert_eq!(fault.hits(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_subscription_waits_for_the_join_under_way() {
    let rig = Rig::new(EAGER);
    rig.create_topic("other", 1).unwrap();
    let held = rig.inject(Fault::on(Api::JoinGroup).skip(1).hold());
    let app = App::start(rig.member("a"));
    held.wait_for_hits(1).await;

    app.consumer.subscribe(["other"]).unwrap();
    sleep(Duration::from_secs(5)).await;
    held.release();
    app.until("the other topic", |seen| seen.owned == [("other", 0).into()].into()).await;

    let steps = rig.all_requests().into_iter().map(|request| request.api());
    let steps: Vec<_> =
        steps.filter(|api| matches!(api, Api::JoinGroup | Api::SyncGroup)).collect();
    assert_eq!(steps[1..], [Api::JoinGroup, Api::SyncGroup, Api::JoinGroup, Api::SyncGroup]);
}

#[tokio::test(start_paused = true)]
async fn a_join_that_waits_for_minutes_holds_up_nothing_else() {
    let rig = Rig::new(COOPERATIVE);
    let (waiting, _slow) = rig.pair().await;
    // The coordinator waits for the slow member, which is alive but does not join.
    let slow_join = rig.inject(Fault::on(Api::JoinGroup).client_id("b").hold());
    let newcomer = App::start(rig.member("c"));
    slow_join.wait_for_hits(1).await;
    sleep(Duration::from_secs(10)).await;
    let joins = rig.request_count(Api::JoinGroup);

    sleep(SESSION * 4).await;
    assert_eq!(rig.view().state(), GroupState::PreparingRebalance);
    assert_eq!(rig.request_count(Api::JoinGroup), joins, "a join timed out");
    let start = Instant::now();
    rig.fill(1);
    waiting.reads(2).await;
    waiting.consumer.committed([partition(0)]).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(2));

    slow_join.release();
    newcomer.owns(1).await;
    waiting.assert_untroubled();
}

#[tokio::test(start_paused = true)]
async fn a_slow_commit_does_not_hold_up_heartbeats() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        rig.inject(Fault::on(Api::OffsetCommit).delay(Duration::from_secs(26)));
        let before = rig.request_count(rig.heartbeat_api());
        app.commit(&[(0, 1)]).await.unwrap();
        assert!(rig.request_count(rig.heartbeat_api()) >= before + 5);
    }
}

#[tokio::test(start_paused = true)]
async fn errors_that_come_at_once_are_retried_at_a_bounded_rate() {
    let codes = [
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::ILLEGAL_GENERATION,
        ErrorCode::REBALANCE_IN_PROGRESS,
        ErrorCode::GROUP_AUTHORIZATION_FAILED,
    ];
    let apis = [
        (EAGER, Api::FindCoordinator),
        (EAGER, Api::JoinGroup),
        (EAGER, Api::SyncGroup),
        (SERVER_SIDE, Api::ConsumerGroupHeartbeat),
    ];
    for (mode, api) in apis {
        for code in codes {
            let rig = Rig::new(mode);
            let fault = rig.inject(Fault::on(api).times(1000).error(code.number()));
            let app = App::start(rig.member("a"));
            sleep(Duration::from_secs(20)).await;
            assert!((5..40).contains(&fault.hits()), "{} of {api:?} on {code}", fault.hits());
            fault.release();
            app.owns(4).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_asks_for_heartbeats_without_pause_does_not_get_them() {
    let builder = MockCluster::builder().consumer_heartbeat_interval(Duration::ZERO);
    let rig = Rig::with(SERVER_SIDE, builder);
    let flood = rig.inject(Fault::on(Api::ConsumerGroupHeartbeat).skip(500).hold());
    let _app = rig.alone().await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(flood.hits(), 0);
}

#[tokio::test(start_paused = true)]
async fn groups_work_on_the_oldest_brokers() {
    for mode in [EAGER, COOPERATIVE] {
        let rig = Rig::with(mode, MockCluster::builder().kafka_2_1());
        let (first, second) = rig.pair().await;
        rig.fill(3);
        second.reads(6).await;
        second.close().await.unwrap();
        assert_eq!(rig.member_names(), ["a".to_owned()].into());
        first.owns(4).await;
        rig.fill(1);
        first.reads(10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_assigns_without_sitting_out_a_backoff() {
    let cluster = crate::support::mock(1, &[("t", 1)]);
    cluster.append("t", 0, ["x"]).unwrap();
    let (kafka, start) = (crate::support::client(&cluster), Instant::now());
    kafka.consumer().group("g").topics(["t"]).build().unwrap().recv().await.unwrap();
    assert!(start.elapsed().as_millis() < 10, "the first record took {:?}", start.elapsed());
}

//! Closing and dropping a member, in every state.

use std::time::Duration;

use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, GroupState};
use tokio::time::{Instant, sleep, timeout};

use super::rig::*;

const AT_ONCE: Duration = Duration::from_secs(2);

async fn assert_closes_at_once_and_leaves(rig: &Rig, app: App, name: &str) {
    timeout(AT_ONCE, app.close()).await.expect("closing had to wait").unwrap();
    assert!(!rig.member_names().contains(name));
}

#[tokio::test(start_paused = true)]
async fn closing_commits_and_leaves_and_later_calls_fail_at_once() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(2);
        let app = App::start(rig.member("a").set("auto.commit.interval.ms", "3600000"));
        app.reads(8).await;
        let consumer = app.consumer.clone();
        assert_closes_at_once_and_leaves(&rig, app, "a").await;
        assert_eq!(rig.stored(0), Some(2));

        let late = timeout(AT_ONCE, consumer.commit()).await.unwrap();
        assert_eq!(late.unwrap_err().kind(), ErrorKind::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_for_a_rebalance() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let slow = rig.alone().await;
        slow.hold_revocations();
        let joining = App::start(rig.member("b"));
        slow.held_revocation().await;
        assert!(rig.member_names().contains("b"));

        assert_closes_at_once_and_leaves(&rig, joining, "b").await;
        assert_closes_at_once_and_leaves(&rig, slow, "a").await;
    }
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_for_the_leaders_assignment() {
    let rig = Rig::new(EAGER);
    let _leader = rig.alone().await;
    let sync = rig.inject(Fault::on(Api::SyncGroup).client_id("a").hold());
    let follower = App::start(rig.member("b"));
    sync.wait_for_hits(1).await;
    sleep(AT_ONCE).await;
    assert_eq!(rig.view().state(), GroupState::CompletingRebalance);
    assert_closes_at_once_and_leaves(&rig, follower, "b").await;
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_member_that_closes_in_a_long_rebalance_still_commits() {
    let rig = Rig::new(COOPERATIVE);
    let closing = App::start(rig.member("a").set("auto.commit.interval.ms", "3600000"));
    closing.owns(4).await;
    let _slow = App::start(rig.member("b")).owning(2).await;
    rig.inject(Fault::on(Api::JoinGroup).client_id("b").hold());
    let _newcomer = App::start(rig.member("c"));
    sleep(SESSION).await;
    rig.fill(1);
    closing.reads(2).await;

    assert_closes_at_once_and_leaves(&rig, closing, "a").await;
    let kept = (0..4).filter(|&partition| rig.stored(partition) == Some(1));
    assert_eq!(kept.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_last_commit_keeps_failing_still_leaves() {
    let rig = Rig::new(EAGER);
    rig.fill(1);
    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
    rig.inject(Fault::on(Api::OffsetCommit).always().error(loading));
    let app = rig.alone().await;
    app.reads(4).await;
    assert_eq!(app.close().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(rig.member_names().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn closing_before_any_broker_was_reached_succeeds_at_once() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        (1..=3).for_each(|broker| rig.set_reachable(broker, false).unwrap());
        let app = App::start(rig.member("a"));
        sleep(AT_ONCE).await;
        assert_closes_at_once_and_leaves(&rig, app, "a").await;
    }
}

#[tokio::test(start_paused = true)]
async fn closing_in_an_outage_ends_by_its_deadline_with_an_error() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(1);
        let app = App::start(rig.member("a").set("auto.commit.interval.ms", "3600000"));
        app.reads(4).await;
        rig.inject(Fault::on_any().always().drop());

        let start = Instant::now();
        assert_eq!(app.close().await.unwrap_err().kind(), ErrorKind::Timeout);
        assert!(start.elapsed() < SESSION, "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn leaving_follows_a_coordinator_that_has_moved() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        sleep(AT_ONCE).await;
        rig.move_group_coordinator(GROUP, rig.group_coordinator(GROUP).unwrap() % 3 + 1).unwrap();
        assert_closes_at_once_and_leaves(&rig, app, "a").await;
    }
}

#[tokio::test(start_paused = true)]
async fn leaving_outlasts_a_run_of_quick_failures() {
    for (mode, api) in [(EAGER, Api::LeaveGroup), (SERVER_SIDE, Api::ConsumerGroupHeartbeat)] {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
        rig.inject(Fault::on(api).error(loading).times(4));
        app.consumer.close().await.unwrap();
        assert!(rig.member_names().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_consumer_leaves_and_closes_its_connections() {
    for mode in MODES {
        let rig = Rig::new(mode);
        drop(rig.alone().await);
        sleep(AT_ONCE).await;
        assert_eq!((rig.member_names().len(), rig.connection_count()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_on_a_commit_harms_no_other() {
    let rig = Rig::new(EAGER);
    let app = rig.alone().await;
    rig.inject(Fault::on(Api::OffsetCommit).delay(AT_ONCE * 2));
    let (abandoned, patient) =
        tokio::join!(timeout(AT_ONCE, app.commit(&[(0, 5)])), app.commit(&[(1, 6)]));
    assert!(abandoned.is_err());
    patient.unwrap();
    assert_eq!((rig.stored(0), rig.stored(1)), (Some(5), Some(6)));
}

#[test]
fn a_member_whose_runtime_ends_fails_its_callers_and_drops_safely() {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
            .unwrap()
    };
    let home = runtime();
    let consumer = home.block_on(async {
        let rig = Rig::new(EAGER);
        rig.append(TOPIC, 0, ["one"]).unwrap();
        let consumer = rig.member("a").build().unwrap();
        consumer.recv().await.unwrap().done();
        consumer
    });
    drop(home);

    runtime().block_on(async {
        let commit = timeout(AT_ONCE, consumer.commit()).await.unwrap();
        assert_eq!(commit.unwrap_err().kind(), ErrorKind::Closed);
        let next = timeout(AT_ONCE, consumer.recv()).await.unwrap();
        assert_eq!(next.unwrap_err().kind(), ErrorKind::Closed);
    });
    drop(consumer);
}

#[tokio::test(start_paused = true)]
async fn closing_has_all_its_time_though_that_is_longer_than_a_request_may_take() {
    let rig = Rig::new(EAGER);
    rig.fill(1);
    let client = rig.client("a").request_timeout(AT_ONCE);
    let consumer = rig.consumer_of(client).topics([partition(0).topic()]).build().unwrap();
    let batch = consumer.recv().await.unwrap();
    batch.done();
    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
    rig.inject(Fault::on(Api::OffsetCommit).times(8).error(loading));
    consumer.close().await.unwrap();
    assert_eq!(rig.stored(batch.partition()), Some(1));
}

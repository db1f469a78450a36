//! Members that are dropped, cut off, fenced or refused.

use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::{Instant, sleep};

use super::rig::*;

#[tokio::test(start_paused = true)]
async fn a_member_that_cannot_reach_the_coordinator_stops_before_another_starts() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let (cut_off, other) = rig.pair().await;
        let silence = [rig.heartbeat_api(), Api::JoinGroup]
            .map(|api| rig.inject(Fault::on(api).client_id("a").always().drop()));
        other.owns(4).await;
        assert_eq!(cut_off.seen(|seen| (seen.owned.len(), seen.lost.len())), (0, 2));

        // Its fetches still work, so only its own clock has stopped it.
        rig.fill(1);
        other.reads(4).await;
        assert_eq!(cut_off.seen(|seen| seen.records.len()), 0);
        silence.iter().for_each(|fault| fault.release());
        sleep(Duration::from_secs(310)).await;
        cut_off.owns(2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_evicted_member_loses_its_partitions_commits_nothing_and_rejoins() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(1);
        let app = App::start(rig.member("a").set("auto.commit.interval.ms", "3600000"));
        app.reads(4).await;
        rig.evict("a");

        app.reads(8).await;
        assert_eq!(app.seen(|seen| (seen.lost.len(), seen.revoked.len())), (4, 0));
        assert_eq!(rig.request_count(Api::OffsetCommit), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_finds_the_member_dropped_loses_the_partitions_at_once() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let (app, _other) = rig.pair().await;
        let owned = app.seen(|seen| seen.owned.first().unwrap().partition());
        rig.inject(Fault::on(rig.heartbeat_api()).client_id("a").always().hold());
        rig.evict("a");

        let start = Instant::now();
        let error = app.commit(&[(owned, 1)]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotAssigned, "{error}");
        app.until("the loss", |seen| seen.lost.len() == 2).await;
        assert!(start.elapsed() < Duration::from_secs(1));
        assert_ne!(rig.stored(owned), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_member_keeps_the_identity_that_fences_its_transactions() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        let before = app.consumer.group_metadata().unwrap();
        assert_eq!(before.member_id(), rig.view().members()[0].id());

        rig.inject(Fault::on(rig.join_api()).always().drop());
        rig.evict("a");
        app.owns(0).await;
        assert_eq!(app.consumer.group_metadata().unwrap(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn lost_heartbeat_responses_leave_no_ghost_and_strand_nobody() {
    for lost in 0..6 {
        let rig = Rig::new(SERVER_SIDE);
        let heartbeat = Fault::on(Api::ConsumerGroupHeartbeat).client_id("a");
        let fault = rig.inject(heartbeat.skip(lost).disconnect().after_applying());
        let (first, _second) = rig.pair().await;
        fault.wait_for_hits(1).await;
        sleep(Duration::from_secs(10)).await;
        assert_eq!(rig.view().members().len(), 2);
        first.assert_untroubled();

        let mut requests = rig.requests(Api::ConsumerGroupHeartbeat);
        requests.retain(|request| request.client_id() == "a");
        let next: ConsumerGroupHeartbeatRequest = decode(&requests[lost + 1]);
        assert!(next.subscribed_topic_names.is_some() && next.topic_partitions.is_some());
        assert_eq!(next.rebalance_timeout_ms, 300_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fenced_member_rejoins_under_its_id_owning_nothing() {
    let rig = Rig::new(SERVER_SIDE);
    let app = rig.alone().await;
    sleep(Duration::from_secs(1)).await;
    let sent = rig.request_count(Api::ConsumerGroupHeartbeat);
    let fenced = ErrorCode::FENCED_MEMBER_EPOCH.number();
    rig.inject(Fault::on(Api::ConsumerGroupHeartbeat).error(fenced));
    app.until("the loss", |seen| seen.lost.len() == 4).await;
    app.owns(4).await;

    let requests = rig.requests(Api::ConsumerGroupHeartbeat);
    let [first, rejoin]: [ConsumerGroupHeartbeatRequest; 2] =
        [0, sent + 1].map(|index| decode(&requests[index]));
    assert_eq!((rejoin.member_epoch, rejoin.topic_partitions), (0, Some(Vec::new())));
    assert!(!first.member_id.is_empty() && rejoin.member_id == first.member_id);
}

#[tokio::test(start_paused = true)]
async fn a_broker_without_the_server_side_protocol_gets_a_clear_error() {
    let builders =
        [MockCluster::builder().kafka_2_1(), MockCluster::builder().without_consumer_protocol()];
    for builder in builders {
        let rig = Rig::with(SERVER_SIDE, builder);
        let error = App::start(rig.member("a")).error(ErrorKind::Unsupported).await;
        assert!(
            error.is_fatal() && error.to_string().contains("group.protocol=classic"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_member_keeps_its_place_over_a_restart() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let instance = |name, id| App::start(rig.member(name).set("group.instance.id", id));
        let first = instance("a", "one").owning(4).await;
        let other = instance("b", "two").owning(2).await;
        first.owns(2).await;
        let share = first.seen(|seen| seen.owned.clone());
        let revoked = other.seen(|seen| seen.revoked.len());

        first.close().await.unwrap();
        sleep(SESSION / 2).await;
        let restarted = instance("a2", "one").owning(2).await;
        sleep(SESSION).await;
        assert_eq!(restarted.seen(|seen| seen.owned.clone()), share);
        assert_eq!(other.seen(|seen| (seen.owned.len(), seen.revoked.len())), (2, revoked));
        assert_eq!(rig.request_count(Api::LeaveGroup), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn twins_with_one_instance_id_do_not_fence_each_other_for_ever() {
    for (mode, loser) in [(EAGER, 0), (SERVER_SIDE, 1)] {
        let rig = Rig::new(mode);
        let twin = |name| App::start(rig.member(name).set("group.instance.id", "same"));
        let twins = [twin("a").owning(4).await, twin("b")];
        assert!(twins[loser].error(ErrorKind::Fenced).await.is_fatal());

        sleep(SESSION * 2).await;
        assert_eq!(twins[loser].seen(|seen| seen.owned.len()), 0);
        assert_eq!(twins[1 - loser].seen(|seen| seen.owned.len()), 4);
        twins[1 - loser].assert_untroubled();
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_waits_briefly_for_an_instance_id_to_be_released() {
    let rig = Rig::new(SERVER_SIDE);
    let instance = |name| App::start(rig.member(name).set("group.instance.id", "same"));
    let old = instance("a").owning(4).await;
    let new = instance("b");
    sleep(Duration::from_secs(2)).await;
    old.close().await.unwrap();
    new.owning(4).await.assert_untroubled();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_an_operator_can_mend_is_reported_once_and_retried() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        let denied = ErrorCode::GROUP_AUTHORIZATION_FAILED.number();
        let fault = rig.inject(Fault::on(rig.join_api()).always().error(denied));
        let app = App::start(rig.member("a"));
        assert!(!app.error(ErrorKind::Authorization).await.is_fatal());
        fault.wait_for_hits(10).await;
        fault.release();
        app.owns(4).await;
        assert_eq!(app.seen(|seen| seen.errors.len()), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_never_reached_a_broker_says_so() {
    let rig = Rig::new(EAGER);
    (1..=3).for_each(|broker| rig.set_reachable(broker, false).unwrap());
    let app = App::start(rig.member("a"));
    let error = app.error(ErrorKind::Timeout).await;
    assert!(error.is_retriable() && error.to_string().contains("cannot connect"), "{error}");

    (1..=3).for_each(|broker| rig.set_reachable(broker, true).unwrap());
    app.owns(4).await;
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_that_arrives_late_does_not_swallow_an_assignment() {
    let rig = Rig::new(SERVER_SIDE);
    let (a, b) = rig.pair().await;
    let late = rig.inject(Fault::on(Api::ConsumerGroupHeartbeat).client_id("a").hold());
    late.wait_for_hits(1).await;
    let sent = || {
        let beats = rig.requests(Api::ConsumerGroupHeartbeat);
        beats.iter().filter(|beat| beat.client_id() == "a").count()
    };
    let before = sent();
    rig.wait_until(|_| sent() > before + 1).await;
    b.close().await.unwrap();
    late.release();
    a.owns(4).await;
    a.assert_untroubled();
}

#[tokio::test(start_paused = true)]
async fn a_transaction_from_before_a_loss_is_refused_though_the_member_is_back_under_its_epoch() {
    let rig = Rig::new(SERVER_SIDE);
    let app = rig.alone().await;
    let before = app.consumer.group_metadata().unwrap();
    let producer = rig.client("p").build().unwrap().producer().transactional_id("x");
    let producer = producer.build().unwrap();

    // The coordinator hears the heartbeats, and so keeps the member that gives itself up.
    let lost_answers = Fault::on(Api::ConsumerGroupHeartbeat).always().after_applying();
    let lost_answers = rig.inject(lost_answers.disconnect());
    app.owns(0).await;
    lost_answers.release();
    app.owns(4).await;
    let after = app.consumer.group_metadata().unwrap();
    assert_eq!(after, before);

    // The member has read the commit again, so it would repeat the work of this transaction.
    let transaction = producer.begin().await.unwrap();
    let error = transaction.send_offsets([(partition(0), 1)], &before).await.unwrap_err();
    assert!(error.must_abort(), "{error}");
    transaction.abort().await.unwrap();
    assert_eq!(rig.stored(0).unwrap_or(0), 0);

    let transaction = producer.begin().await.unwrap();
    transaction.send_offsets([(partition(0), 1)], &after).await.unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_transaction_from_before_a_revocation_is_refused_though_the_epoch_has_stayed() {
    let rig = Rig::new(SERVER_SIDE);
    let app = rig.alone().await;
    let before = app.consumer.group_metadata().unwrap();
    let producer = rig.client("p").build().unwrap().producer().transactional_id("x");
    let producer = producer.build().unwrap();

    // A member's epoch stays for as long as one revocation follows another.
    app.hold_revocations();
    let _second = App::start(rig.member("b"));
    let gone = app.held_revocation().await.remove(0);
    let _others = ["c", "d"].map(|name| App::start(rig.member(name)));
    eventually("four members", || rig.member_names().len() == 4).await;
    app.release();
    app.hold_revocations();
    app.held_revocation().await;
    assert_eq!(app.consumer.group_metadata().unwrap(), before);

    let transaction = producer.begin().await.unwrap();
    let error = transaction.send_offsets([(gone, 1)], &before).await.unwrap_err();
    assert!(error.must_abort(), "{error}");
}

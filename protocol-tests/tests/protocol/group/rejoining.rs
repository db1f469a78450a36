//! Members that join again while the coordinator still keeps their old place.

use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault};
use tokio::time::sleep;

use super::rig::*;

fn static_member(rig: &Rig, name: &str) -> App {
    App::start(rig.member(name).set("group.instance.id", "one"))
}

/// Waits until the member owns the topic and reads it, and fails if it has reported an error.
async fn assert_goes_on(rig: &Rig, app: &App) {
    app.until("an assignment", |seen| seen.owned.len() == 4 || !seen.errors.is_empty()).await;
    app.seen(|seen| assert!(seen.errors.is_empty(), "{:?}", seen.errors));
    rig.fill(1);
    app.reads(4).await;
}

#[tokio::test(start_paused = true)]
async fn a_static_member_goes_on_after_an_outage_longer_than_its_session() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let app = static_member(&rig, "a").owning(4).await;
        let coordinator = rig.group_coordinator(GROUP).unwrap();
        let other = coordinator % 3 + 1;
        (1..=3).for_each(|broker| rig.set_reachable(broker, false).unwrap());
        // A coordinator that loads a group starts the sessions of its members afresh.
        sleep(Duration::from_secs(30)).await;
        rig.move_group_coordinator(GROUP, other).unwrap();
        sleep(Duration::from_secs(25)).await;
        assert_eq!((app.seen(|seen| seen.lost.len()), rig.view().members().len()), (4, 1));

        (1..=3).for_each(|broker| rig.set_reachable(broker, true).unwrap());
        assert_goes_on(&rig, &app).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_member_goes_on_when_the_answer_to_its_join_is_lost() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.inject(Fault::on(rig.join_api()).disconnect().after_applying());
        assert_goes_on(&rig, &static_member(&rig, "a")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_member_goes_on_after_its_epoch_is_fenced() {
    let rig = Rig::new(SERVER_SIDE);
    let app = static_member(&rig, "a").owning(4).await;
    let fenced = ErrorCode::FENCED_MEMBER_EPOCH.number();
    rig.inject(Fault::on(Api::ConsumerGroupHeartbeat).error(fenced));
    app.until("the loss", |seen| seen.lost.len() == 4).await;
    assert_goes_on(&rig, &app).await;
}

#[tokio::test(start_paused = true)]
async fn a_classic_static_member_outlives_its_own_join_that_arrives_late() {
    for finds_out_by_committing in [false, true] {
        let rig = Rig::new(EAGER);
        let late = rig.inject(Fault::on(Api::JoinGroup).hold());
        let impatient = rig.member("a").set("max.poll.interval.ms", "60000");
        let app = App::start(impatient.set("group.instance.id", "one")).owning(4).await;
        let first_id = rig.view().members()[0].id().to_owned();
        late.release();
        eventually("the late join", || rig.view().members()[0].id() != first_id).await;
        if finds_out_by_committing {
            assert_eq!(app.commit(&[(0, 0)]).await.unwrap_err().kind(), ErrorKind::NotAssigned);
        }
        app.until("the loss", |seen| seen.lost.len() == 4).await;
        assert_goes_on(&rig, &app).await;
    }
}

/// Brokers before 4.2 answer so until the session of the member's old place has ended.
#[tokio::test(start_paused = true)]
async fn a_member_whose_join_is_fenced_gives_up_its_old_place() {
    let rig = Rig::new(SERVER_SIDE);
    let app = rig.alone().await;
    let fenced = ErrorCode::FENCED_MEMBER_EPOCH.number();
    rig.inject(Fault::on(Api::ConsumerGroupHeartbeat).times(2).error(fenced));
    app.until("the loss", |seen| seen.lost.len() == 4).await;
    assert_goes_on(&rig, &app).await;
    let epoch = |request| decode::<ConsumerGroupHeartbeatRequest>(request).member_epoch;
    assert!(rig.requests(Api::ConsumerGroupHeartbeat).iter().map(epoch).any(|epoch| epoch == -1));
}

#[tokio::test(start_paused = true)]
async fn a_static_member_whose_id_was_taken_during_an_outage_is_fenced() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        let old = static_member(&rig, "a").owning(4).await;
        let outage = [rig.heartbeat_api(), Api::JoinGroup]
            .map(|api| rig.inject(Fault::on(api).client_id("a").always().disconnect()));
        eventually("the session to end", || rig.view().members().is_empty()).await;
        let new = static_member(&rig, "b").owning(4).await;

        outage.iter().for_each(|fault| fault.release());
        assert!(old.error(ErrorKind::Fenced).await.is_fatal());
        sleep(SESSION).await;
        new.assert_untroubled();
    }
}

//! A coordinator whose host stops answering, while another broker takes the group.

use std::time::Duration;

use milena_mock::{Api, Fault};
use tokio::time::{Instant, sleep};

use super::rig::*;
use crate::support::{RECOVERY, silence};

/// A member whose coordinator is broker 1, which its look-ups go to as well.
fn on_broker_1(rig: &Rig, session: Duration) -> App {
    rig.move_group_coordinator(GROUP, 1).unwrap();
    let mut member = rig.consumer_of(rig.client("a").brokers(rig.address(1).unwrap()));
    if session != SESSION {
        member = member.set("session.timeout.ms", session.as_millis().to_string());
        member = member.set("heartbeat.interval.ms", (session / 3).as_millis().to_string());
    }
    App::start(member.topics([TOPIC]))
}

#[tokio::test(start_paused = true)]
async fn a_member_keeps_its_partitions_and_commits_at_the_new_coordinator() {
    let short = (EAGER, Duration::from_secs(6));
    for (mode, session) in MODES.map(|mode| (mode, SESSION)).into_iter().chain([short]) {
        let rig = Rig::new(mode);
        (0..4).for_each(|partition| rig.move_leader(TOPIC, partition, 3).unwrap());
        let app = on_broker_1(&rig, session).owning(4).await;
        app.commit(&[(0, 0)]).await.unwrap();

        silence(&rig, 1);
        rig.move_group_coordinator(GROUP, 2).unwrap();
        let start = Instant::now();
        app.commit(&[(0, 7)]).await.unwrap();
        assert!(start.elapsed() <= RECOVERY, "{:?}", start.elapsed());
        sleep(2 * SESSION).await;
        app.assert_untroubled();
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_does_not_wait_out_the_rebalance_timeout_at_a_silent_coordinator() {
    let rig = Rig::new(EAGER);
    let join = rig.inject(Fault::on(Api::JoinGroup).hold());
    let app = on_broker_1(&rig, SESSION);
    join.wait_for_hits(1).await;
    // A join may take minutes at a coordinator that is well.
    sleep(Duration::from_secs(60)).await;
    assert_eq!(rig.request_count(Api::JoinGroup), 1);

    silence(&rig, 1);
    rig.move_group_coordinator(GROUP, 2).unwrap();
    let start = Instant::now();
    app.owns(4).await;
    assert!(start.elapsed() <= RECOVERY, "{:?}", start.elapsed());
}

use std::collections::BTreeSet;

use super::*;
use crate::consumer::group::Subscription;
use crate::consumer::group::testing::{Harness, MOMENT, refusal};

const INTERVAL: Duration = Duration::from_secs(5);

fn assignment(topic: u128, numbers: &[i32]) -> PartitionsByTopicId {
    let numbers: BTreeSet<_> = numbers.iter().copied().collect();
    (!numbers.is_empty()).then(|| (Uuid::from_u128(topic), numbers)).into_iter().collect()
}

impl Harness<ServerSide> {
    fn owning(numbers: &[i32]) -> Self {
        let mut harness = Self::new(ServerSide::new("m".into()), &[("group.protocol", "consumer")]);
        harness.poll().unwrap();
        harness.respond(1, Some(assignment(1, numbers)));
        assert_eq!(harness.poll().unwrap().owned, Some(assignment(1, numbers)));
        harness.respond(1, None);
        assert_eq!(harness.events().len(), 1);
        harness
    }

    fn respond(&mut self, epoch: i32, target: Option<PartitionsByTopicId>) {
        self.handle(Ok(HeartbeatResponse { member_id: None, epoch, interval: INTERVAL, target }));
    }

    fn exchange(&mut self, epoch: i32, target: Option<PartitionsByTopicId>) -> Heartbeat {
        let heartbeat = self.poll_after(INTERVAL).expect("a heartbeat is due");
        self.respond(epoch, target);
        heartbeat
    }
}

#[test]
fn no_assignment_changes_nothing_and_an_empty_one_takes_everything() {
    let mut harness = Harness::<ServerSide>::owning(&[0, 1]);
    let heartbeat = harness.exchange(1, None);
    assert!(!heartbeat.full && heartbeat.subscribed.is_none() && heartbeat.owned.is_none());
    assert!(harness.poll().is_none() && harness.events().is_empty());

    harness.exchange(1, Some(PartitionsByTopicId::new()));
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["revoking [t-0, t-1]"]);
}

#[test]
fn a_partition_is_reported_as_owned_until_it_is_released() {
    let mut harness = Harness::<ServerSide>::owning(&[0, 1]);
    harness.exchange(1, Some(assignment(1, &[0])));
    harness.poll_after(INTERVAL).unwrap();
    assert_eq!(harness.events(), ["revoking [t-1]"]);
    harness.handle(refusal(ErrorCode::NOT_COORDINATOR));

    let heartbeat = harness.poll_after(MOMENT).unwrap();
    assert!(heartbeat.full && heartbeat.subscribed.is_some());
    assert_eq!(heartbeat.owned, Some(assignment(1, &[0, 1])));
    harness.respond(1, Some(assignment(1, &[0])));

    harness.release();
    assert_eq!(harness.poll().unwrap().owned, Some(assignment(1, &[0])));
}

#[test]
fn a_topic_id_without_a_name_is_kept_and_looked_up() {
    let mut harness = Harness::<ServerSide>::owning(&[]);
    harness.exchange(2, Some(assignment(2, &[0])));
    let heartbeat = harness.poll().unwrap();
    assert!(heartbeat.look_up_topics && harness.events().is_empty());
    harness.respond(2, None);

    harness.describe(&[("t", 1, 4), ("chosen-by-the-broker", 2, 1)]);
    assert_eq!(harness.poll().unwrap().owned, Some(assignment(2, &[0])));
    assert_eq!(harness.events(), ["assigned [chosen-by-the-broker-0]"]);
}

#[test]
fn a_target_is_acknowledged_even_if_what_it_takes_away_was_never_read() {
    let mut harness = Harness::<ServerSide>::owning(&[]);
    harness.exchange(2, Some(assignment(2, &[0])));
    harness.exchange(2, Some(PartitionsByTopicId::new()));
    assert_eq!(harness.poll().unwrap().owned, Some(PartitionsByTopicId::new()));
}

#[test]
fn a_topic_recreated_is_revoked_and_assigned_afresh() {
    let mut harness = Harness::<ServerSide>::owning(&[0]);
    harness.describe(&[("t", 2, 4)]);
    harness.exchange(2, Some(assignment(2, &[0])));
    harness.poll();
    assert_eq!(harness.events(), ["revoking [t-0]"]);
    harness.release();
    assert_eq!(harness.poll().unwrap().owned, Some(assignment(2, &[0])));
    assert_eq!(harness.events(), ["assigned [t-0]"]);
}

#[test]
fn a_topic_recreated_is_revoked_before_the_coordinator_says_so() {
    let mut harness = Harness::<ServerSide>::owning(&[0]);
    harness.describe(&[("t", 2, 4)]);
    harness.poll();
    assert_eq!(harness.events(), ["revoking [t-0]"]);
    harness.release();
    assert_eq!(harness.poll().unwrap().owned, Some(PartitionsByTopicId::new()));
    assert!(harness.events().is_empty());
}

#[test]
fn a_fenced_member_rejoins_with_its_id_and_nothing_owned() {
    let mut harness = Harness::<ServerSide>::owning(&[0]);
    harness.poll_after(INTERVAL).unwrap();
    harness.handle(refusal(ErrorCode::FENCED_MEMBER_EPOCH));
    assert_eq!(harness.events(), ["lost [t-0]"]);

    let heartbeat = harness.poll_after(MOMENT).unwrap();
    assert_eq!(
        (&*heartbeat.member_id, heartbeat.epoch, heartbeat.owned),
        ("m", 0, Some(PartitionsByTopicId::new()))
    );
    assert!(heartbeat.full && heartbeat.subscribed.is_some());
}

#[test]
fn an_answer_from_before_the_session_ended_assigns_nothing() {
    let mut harness = Harness::<ServerSide>::owning(&[0]);
    harness.poll_after(INTERVAL).unwrap();
    assert!(harness.poll_after(Duration::from_secs(40)).is_none());
    harness.respond(1, Some(assignment(1, &[0, 1])));
    assert_eq!(harness.poll().unwrap().epoch, 0);
    assert_eq!(harness.events(), ["lost [t-0]"]);
}

#[test]
fn a_pattern_that_is_dropped_is_cleared_on_the_broker() {
    let mut harness = Harness::<ServerSide>::owning(&[]);
    for pattern in [Some("t.*"), None] {
        harness.state.topics.subscribe(Some(Subscription::new(["t"], pattern).unwrap()));
        let heartbeat = harness.poll().unwrap();
        assert!(heartbeat.had_pattern);
        assert_eq!(heartbeat.subscribed.unwrap().pattern.as_deref(), pattern);
        harness.respond(1, None);
    }
}

#[test]
fn a_failure_elsewhere_does_not_put_off_a_heartbeat() {
    let mut harness = Harness::<ServerSide>::owning(&[0]);
    harness.now += INTERVAL;
    harness.state.failed(Error::new(ErrorKind::Connection, "no metadata"), harness.now);
    assert!(harness.poll().is_some());
}

#[test]
fn a_heartbeat_interval_of_zero_has_a_floor() {
    let mut harness = Harness::<ServerSide>::owning(&[0]);
    harness.poll_after(INTERVAL).unwrap();
    harness.handle(Ok(HeartbeatResponse {
        member_id: None,
        epoch: 1,
        interval: Duration::ZERO,
        target: None,
    }));
    assert!(harness.poll().is_none());
    assert_eq!(
        harness.machine.deadline(&harness.state),
        Some(harness.now + MIN_HEARTBEAT_INTERVAL)
    );
}

use std::time::Duration;

use super::leader::LeaderInfo;
use super::*;
use crate::consumer::group::Subscription;
use crate::consumer::group::testing::{Harness, MOMENT, partitions, refusal};

const COOPERATIVE: &[(&str, &str)] = &[("partition.assignment.strategy", "cooperative-sticky")];
const HEARTBEAT: Duration = Duration::from_secs(3);

impl Harness<Classic> {
    fn owning(numbers: &[i32], properties: &[(&str, &str)]) -> Self {
        let mut harness = Self::new(Classic::default(), properties);
        harness.expect_join();
        harness.finish_rebalance(1, numbers);
        assert!(harness.poll().is_none());
        assert_eq!(harness.events(), [format!("assigned {:?}", partitions(numbers))]);
        harness
    }

    fn expect_join(&mut self) -> Join {
        match self.poll() {
            Some(ClassicCall::Join(join)) => join,
            other => panic!("expected a join, not {other:?}"),
        }
    }

    fn joined(&mut self, generation: i32, leader_info: Option<LeaderInfo>) {
        let identity = Identity { member_id: "m".to_owned(), generation };
        let protocol = "any".to_owned();
        self.handle(Outcome::Joined(Ok(Joined { identity, protocol, leader_info })));
    }

    fn finish_rebalance(&mut self, generation: i32, numbers: &[i32]) {
        self.joined(generation, None);
        assert!(matches!(self.poll(), Some(ClassicCall::Sync { .. })));
        self.handle(Outcome::Synced(Ok(partitions(numbers))));
    }

    fn heartbeat(&mut self, answer: Result<()>) {
        let call = self.poll_after(HEARTBEAT);
        assert!(matches!(call, Some(ClassicCall::Heartbeat { .. })), "{call:?}");
        self.handle(Outcome::Heartbeat(answer));
    }

    fn status(&self) -> MemberStatus {
        self.machine.status(&self.state)
    }
}

#[test]
fn an_eager_member_joins_only_after_it_has_let_go() {
    let mut harness = Harness::<Classic>::owning(&[0, 1], &[]);
    harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["revoking [t-0, t-1]"]);

    for _ in 0..20 {
        harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    }
    assert!(matches!(harness.status(), MemberStatus::Stable(_)));

    harness.release();
    let join = harness.expect_join();
    assert_eq!((join.owned, join.previous), (vec![], partitions(&[0, 1])));
    assert!(matches!(harness.status(), MemberStatus::Rebalancing(_)));
}

#[test]
fn a_cooperative_member_revokes_what_moved_and_joins_again_at_once() {
    let mut harness = Harness::<Classic>::owning(&[0, 1], COOPERATIVE);
    harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    assert_eq!(harness.expect_join().owned, partitions(&[0, 1]));
    harness.finish_rebalance(2, &[0, 2]);
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["revoking [t-1]"]);

    harness.release();
    let join = harness.expect_join();
    assert_eq!((join.owned, join.generation), (partitions(&[0, 2]), 2));
    assert_eq!(harness.events(), ["assigned [t-2]"]);
}

#[test]
fn an_error_of_a_heartbeat_that_overlaps_a_rebalance_loses_nothing() {
    let mut harness = Harness::<Classic>::owning(&[0], COOPERATIVE);
    harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    harness.expect_join();
    harness.heartbeat(refusal(ErrorCode::ILLEGAL_GENERATION));

    assert!(harness.poll_after(HEARTBEAT).is_some());
    harness.finish_rebalance(2, &[0]);
    harness.handle(Outcome::Heartbeat(refusal(ErrorCode::ILLEGAL_GENERATION)));
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["assigned []"]);
}

#[test]
fn a_silent_coordinator_ends_the_session_even_during_a_join() {
    let mut harness = Harness::<Classic>::owning(&[0], COOPERATIVE);
    harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    harness.expect_join();
    harness.poll_after(Duration::from_secs(44));
    assert!(harness.events().is_empty());

    harness.now += Duration::from_secs(1);
    let join = harness.expect_join();
    assert_eq!(harness.events(), ["lost [t-0]"]);
    assert!(join.reconnect && join.owned.is_empty() && join.previous.is_empty());
}

#[test]
fn a_new_subscription_waits_for_the_join_under_way() {
    let mut harness = Harness::new(Classic::default(), &[]);
    harness.expect_join();
    harness.state.topics.subscribe(Some(Subscription::new(["u"], None).unwrap()));
    harness.describe(&[("u", 2, 1)]);
    assert!(harness.poll().is_none());

    harness.finish_rebalance(1, &[]);
    assert_eq!(harness.expect_join().topics, ["u".into()].into());
}

#[test]
fn subscribing_again_during_the_last_revocation_gets_the_partitions_back() {
    let mut harness = Harness::<Classic>::owning(&[0], COOPERATIVE);
    let subscription = harness.state.topics.subscription().cloned();
    harness.state.topics.subscribe(None);
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["revoking [t-0]"]);

    harness.state.topics.subscribe(subscription);
    harness.release();
    assert!(harness.expect_join().owned.is_empty());
}

#[test]
fn partitions_that_were_given_up_during_a_join_that_claimed_them_are_handed_on() {
    let mut harness = Harness::<Classic>::owning(&[0, 1], COOPERATIVE);
    harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    assert_eq!(harness.expect_join().owned, partitions(&[0, 1]));
    harness.state.must_leave = true;
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["revoking [t-0, t-1]"]);
    harness.release();
    harness.state.must_leave = false;
    // The leader holds back partition 1 until this member joins without it.
    harness.finish_rebalance(2, &[0]);
    assert_eq!(harness.expect_join().owned, partitions(&[0]));
}

#[test]
fn a_rebalance_that_broke_off_is_finished_during_a_revocation_so_that_its_commit_can_pass() {
    let mut harness = Harness::<Classic>::owning(&[0], COOPERATIVE);
    harness.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    harness.expect_join();
    harness.joined(2, None);
    assert!(harness.poll().is_some());
    harness.handle(Outcome::Synced(refusal(ErrorCode::NOT_COORDINATOR)));
    harness.state.topics.subscribe(None);
    assert!(harness.poll().is_none());
    assert_eq!(harness.events(), ["revoking [t-0]"]);

    assert!(matches!(harness.poll_after(HEARTBEAT / 2), Some(ClassicCall::Join(_))));
    harness.finish_rebalance(3, &[0]);
    assert!(matches!(harness.status(), MemberStatus::Stable(_)));
    harness.release();
    assert!(matches!(harness.poll(), Some(ClassicCall::Leave { .. })));
}

#[test]
fn a_coordinator_that_keeps_asking_for_a_member_id_gets_a_backoff() {
    let mut harness = Harness::new(Classic::default(), &[]);
    harness.expect_join();
    harness.handle(Outcome::MemberId("a".to_owned()));
    assert_eq!(harness.expect_join().member_id, "a");

    harness.handle(Outcome::MemberId("b".to_owned()));
    assert!(harness.poll().is_none());
    harness.now += MOMENT;
    assert_eq!(harness.expect_join().member_id, "b");
}

#[test]
fn partitions_of_topics_that_were_not_asked_for_are_refused() {
    let mut harness = Harness::new(Classic::default(), COOPERATIVE);
    harness.expect_join();
    harness.joined(1, None);
    harness.poll();
    harness.handle(Outcome::Synced(Ok(vec![("old", 0).into(), ("t", 0).into()])));
    harness.now += MOMENT;
    assert_eq!(harness.expect_join().owned, partitions(&[0]));
}

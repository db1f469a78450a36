use std::time::Duration;

use super::leader::Election;
use super::*;
use crate::consumer::group::Subscription;
use crate::consumer::group::testing::{Bench, MOMENT, partitions, refusal};

const COOPERATIVE: &[(&str, &str)] = &[("partition.assignment.strategy", "cooperative-sticky")];
const HEARTBEAT: Duration = Duration::from_secs(3);

impl Bench<Classic> {
    fn owning(numbers: &[i32], properties: &[(&str, &str)]) -> Self {
        let mut bench = Self::new(Classic::default(), properties);
        bench.expect_join();
        bench.finish_rebalance(1, numbers);
        assert!(bench.poll().is_none());
        assert_eq!(bench.events(), [format!("assigned {:?}", partitions(numbers))]);
        bench
    }

    fn expect_join(&mut self) -> Join {
        match self.poll() {
            Some(ClassicCall::Join(join)) => join,
            other => panic!("expected a join, not {other:?}"),
        }
    }

    fn joined(&mut self, generation: i32, election: Option<Election>) {
        let identity = Identity { member_id: "m".to_owned(), generation };
        let protocol = "any".to_owned();
        self.handle(Outcome::Joined(Ok(Joined { identity, protocol, election })));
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

    fn standing(&self) -> Standing {
        self.machine.standing(&self.seat)
    }
}

#[test]
fn an_eager_member_joins_only_after_it_has_let_go() {
    let mut bench = Bench::<Classic>::owning(&[0, 1], &[]);
    bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["revoking [t-0, t-1]"]);

    for _ in 0..20 {
        bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    }
    assert!(matches!(bench.standing(), Standing::Member(_)));

    bench.release();
    let join = bench.expect_join();
    assert_eq!((join.owned, join.previous), (vec![], partitions(&[0, 1])));
    assert!(matches!(bench.standing(), Standing::Joining(_)));
}

#[test]
fn a_cooperative_member_revokes_what_moved_and_joins_again_at_once() {
    let mut bench = Bench::<Classic>::owning(&[0, 1], COOPERATIVE);
    bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    assert_eq!(bench.expect_join().owned, partitions(&[0, 1]));
    bench.finish_rebalance(2, &[0, 2]);
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["revoking [t-1]"]);

    bench.release();
    let join = bench.expect_join();
    assert_eq!((join.owned, join.generation), (partitions(&[0, 2]), 2));
    assert_eq!(bench.events(), ["assigned [t-2]"]);
}

#[test]
fn an_error_of_a_heartbeat_that_overlaps_a_rebalance_loses_nothing() {
    let mut bench = Bench::<Classic>::owning(&[0], COOPERATIVE);
    bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    bench.expect_join();
    bench.heartbeat(refusal(ErrorCode::ILLEGAL_GENERATION));

    assert!(bench.poll_after(HEARTBEAT).is_some());
    bench.finish_rebalance(2, &[0]);
    bench.handle(Outcome::Heartbeat(refusal(ErrorCode::ILLEGAL_GENERATION)));
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["assigned []"]);
}

#[test]
fn a_silent_coordinator_ends_the_session_even_during_a_join() {
    let mut bench = Bench::<Classic>::owning(&[0], COOPERATIVE);
    bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    bench.expect_join();
    bench.poll_after(Duration::from_secs(44));
    assert!(bench.events().is_empty());

    bench.now += Duration::from_secs(1);
    let join = bench.expect_join();
    assert_eq!(bench.events(), ["lost [t-0]"]);
    assert!(join.redial && join.owned.is_empty() && join.previous.is_empty());
}

#[test]
fn a_new_subscription_waits_for_the_join_under_way() {
    let mut bench = Bench::new(Classic::default(), &[]);
    bench.expect_join();
    bench.seat.topics.subscribe(Some(Subscription::new(["u"], None).unwrap()));
    bench.describe(&[("u", 2, 1)]);
    assert!(bench.poll().is_none());

    bench.finish_rebalance(1, &[]);
    assert_eq!(bench.expect_join().topics, ["u".into()].into());
}

#[test]
fn subscribing_again_during_the_last_revocation_gets_the_partitions_back() {
    let mut bench = Bench::<Classic>::owning(&[0], COOPERATIVE);
    let subscription = bench.seat.topics.subscription().cloned();
    bench.seat.topics.subscribe(None);
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["revoking [t-0]"]);

    bench.seat.topics.subscribe(subscription);
    bench.release();
    assert!(bench.expect_join().owned.is_empty());
}

#[test]
fn partitions_that_were_given_up_during_a_join_that_claimed_them_are_handed_on() {
    let mut bench = Bench::<Classic>::owning(&[0, 1], COOPERATIVE);
    bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    assert_eq!(bench.expect_join().owned, partitions(&[0, 1]));
    bench.seat.withdrawn = true;
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["revoking [t-0, t-1]"]);
    bench.release();
    bench.seat.withdrawn = false;
    // The leader holds back partition 1 until this member joins without it.
    bench.finish_rebalance(2, &[0]);
    assert_eq!(bench.expect_join().owned, partitions(&[0]));
}

#[test]
fn a_rebalance_that_broke_off_is_finished_during_a_revocation_so_that_its_commit_can_pass() {
    let mut bench = Bench::<Classic>::owning(&[0], COOPERATIVE);
    bench.heartbeat(refusal(ErrorCode::REBALANCE_IN_PROGRESS));
    bench.expect_join();
    bench.joined(2, None);
    assert!(bench.poll().is_some());
    bench.handle(Outcome::Synced(refusal(ErrorCode::NOT_COORDINATOR)));
    bench.seat.topics.subscribe(None);
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["revoking [t-0]"]);

    assert!(matches!(bench.poll_after(HEARTBEAT / 2), Some(ClassicCall::Join(_))));
    bench.finish_rebalance(3, &[0]);
    assert!(matches!(bench.standing(), Standing::Member(_)));
    bench.release();
    assert!(matches!(bench.poll(), Some(ClassicCall::Leave { .. })));
}

#[test]
fn a_coordinator_that_keeps_asking_for_a_member_id_gets_a_backoff() {
    let mut bench = Bench::new(Classic::default(), &[]);
    bench.expect_join();
    bench.handle(Outcome::MemberId("a".to_owned()));
    assert_eq!(bench.expect_join().member_id, "a");

    bench.handle(Outcome::MemberId("b".to_owned()));
    assert!(bench.poll().is_none());
    bench.now += MOMENT;
    assert_eq!(bench.expect_join().member_id, "b");
}

#[test]
fn partitions_of_topics_that_were_not_asked_for_are_refused() {
    let mut bench = Bench::new(Classic::default(), COOPERATIVE);
    bench.expect_join();
    bench.joined(1, None);
    bench.poll();
    bench.handle(Outcome::Synced(Ok(vec![("old", 0).into(), ("t", 0).into()])));
    bench.now += MOMENT;
    assert_eq!(bench.expect_join().owned, partitions(&[0]));
}

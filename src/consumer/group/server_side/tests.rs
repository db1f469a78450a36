use std::collections::BTreeSet;

use super::*;
use crate::consumer::group::Subscription;
use crate::consumer::group::testing::{Bench, MOMENT, refusal};

const INTERVAL: Duration = Duration::from_secs(5);

fn share(topic: u128, numbers: &[i32]) -> Share {
    let numbers: BTreeSet<_> = numbers.iter().copied().collect();
    (!numbers.is_empty()).then(|| (Uuid::from_u128(topic), numbers)).into_iter().collect()
}

impl Bench<ServerSide> {
    fn owning(numbers: &[i32]) -> Self {
        let mut bench = Self::new(ServerSide::new("m".into()), &[("group.protocol", "consumer")]);
        bench.poll().unwrap();
        bench.answer(1, Some(share(1, numbers)));
        assert_eq!(bench.poll().unwrap().owned, Some(share(1, numbers)));
        bench.answer(1, None);
        assert_eq!(bench.events().len(), 1);
        bench
    }

    fn answer(&mut self, epoch: i32, target: Option<Share>) {
        self.handle(Ok(Answer { member_id: None, epoch, interval: INTERVAL, target }));
    }

    fn exchange(&mut self, epoch: i32, target: Option<Share>) -> Beat {
        let beat = self.poll_after(INTERVAL).expect("a heartbeat is due");
        self.answer(epoch, target);
        beat
    }
}

#[test]
fn no_assignment_changes_nothing_and_an_empty_one_takes_everything() {
    let mut bench = Bench::<ServerSide>::owning(&[0, 1]);
    let beat = bench.exchange(1, None);
    assert!(!beat.full && beat.wish.is_none() && beat.owned.is_none());
    assert!(bench.poll().is_none() && bench.events().is_empty());

    bench.exchange(1, Some(Share::new()));
    assert!(bench.poll().is_none());
    assert_eq!(bench.events(), ["revoking [t-0, t-1]"]);
}

#[test]
fn a_partition_is_reported_as_owned_until_it_is_released() {
    let mut bench = Bench::<ServerSide>::owning(&[0, 1]);
    bench.exchange(1, Some(share(1, &[0])));
    bench.poll_after(INTERVAL).unwrap();
    assert_eq!(bench.events(), ["revoking [t-1]"]);
    bench.handle(refusal(ErrorCode::NOT_COORDINATOR));

    let beat = bench.poll_after(MOMENT).unwrap();
    assert!(beat.full && beat.wish.is_some());
    assert_eq!(beat.owned, Some(share(1, &[0, 1])));
    bench.answer(1, Some(share(1, &[0])));

    bench.release();
    assert_eq!(bench.poll().unwrap().owned, Some(share(1, &[0])));
}

#[test]
fn a_topic_id_without_a_name_is_kept_and_looked_up() {
    let mut bench = Bench::<ServerSide>::owning(&[]);
    bench.exchange(2, Some(share(2, &[0])));
    let beat = bench.poll().unwrap();
    assert!(beat.look_up_topics && bench.events().is_empty());
    bench.answer(2, None);

    bench.describe(&[("t", 1, 4), ("chosen-by-the-broker", 2, 1)]);
    assert_eq!(bench.poll().unwrap().owned, Some(share(2, &[0])));
    assert_eq!(bench.events(), ["assigned [chosen-by-the-broker-0]"]);
}

#[test]
fn a_target_is_acknowledged_even_if_what_it_takes_away_was_never_read() {
    let mut bench = Bench::<ServerSide>::owning(&[]);
    bench.exchange(2, Some(share(2, &[0])));
    bench.exchange(2, Some(Share::new()));
    assert_eq!(bench.poll().unwrap().owned, Some(Share::new()));
}

#[test]
fn a_topic_made_again_is_revoked_and_assigned_afresh() {
    let mut bench = Bench::<ServerSide>::owning(&[0]);
    bench.describe(&[("t", 2, 4)]);
    bench.exchange(2, Some(share(2, &[0])));
    bench.poll();
    assert_eq!(bench.events(), ["revoking [t-0]"]);
    bench.release();
    assert_eq!(bench.poll().unwrap().owned, Some(share(2, &[0])));
    assert_eq!(bench.events(), ["assigned [t-0]"]);
}

#[test]
fn a_topic_made_again_is_revoked_before_the_coordinator_says_so() {
    let mut bench = Bench::<ServerSide>::owning(&[0]);
    bench.describe(&[("t", 2, 4)]);
    bench.poll();
    assert_eq!(bench.events(), ["revoking [t-0]"]);
    bench.release();
    assert_eq!(bench.poll().unwrap().owned, Some(Share::new()));
    assert!(bench.events().is_empty());
}

#[test]
fn a_fenced_member_rejoins_with_its_id_and_nothing_owned() {
    let mut bench = Bench::<ServerSide>::owning(&[0]);
    bench.poll_after(INTERVAL).unwrap();
    bench.handle(refusal(ErrorCode::FENCED_MEMBER_EPOCH));
    assert_eq!(bench.events(), ["lost [t-0]"]);

    let beat = bench.poll_after(MOMENT).unwrap();
    assert_eq!((&*beat.member_id, beat.epoch, beat.owned), ("m", 0, Some(Share::new())));
    assert!(beat.full && beat.wish.is_some());
}

#[test]
fn an_answer_from_before_the_session_ended_assigns_nothing() {
    let mut bench = Bench::<ServerSide>::owning(&[0]);
    bench.poll_after(INTERVAL).unwrap();
    assert!(bench.poll_after(Duration::from_secs(40)).is_none());
    bench.answer(1, Some(share(1, &[0, 1])));
    assert_eq!(bench.poll().unwrap().epoch, 0);
    assert_eq!(bench.events(), ["lost [t-0]"]);
}

#[test]
fn a_pattern_that_is_dropped_is_cleared_on_the_broker() {
    let mut bench = Bench::<ServerSide>::owning(&[]);
    for pattern in [Some("t.*"), None] {
        bench.seat.topics.subscribe(Some(Subscription::new(["t"], pattern).unwrap()));
        let beat = bench.poll().unwrap();
        assert!(beat.had_pattern);
        assert_eq!(beat.wish.unwrap().pattern.as_deref(), pattern);
        bench.answer(1, None);
    }
}

#[test]
fn a_failure_elsewhere_does_not_put_off_a_heartbeat() {
    let mut bench = Bench::<ServerSide>::owning(&[0]);
    bench.now += INTERVAL;
    bench.seat.failed(Error::new(ErrorKind::Connection, "no metadata"), bench.now);
    assert!(bench.poll().is_some());
}

#[test]
fn a_heartbeat_interval_of_zero_has_a_floor() {
    let mut bench = Bench::<ServerSide>::owning(&[0]);
    bench.poll_after(INTERVAL).unwrap();
    bench.handle(Ok(Answer { member_id: None, epoch: 1, interval: Duration::ZERO, target: None }));
    assert!(bench.poll().is_none());
    assert_eq!(bench.machine.deadline(&bench.seat), Some(bench.now + MIN_HEARTBEAT_INTERVAL));
}

//! The checks of a share group.

use std::time::Duration;

use super::{P, Story, content, entry, sent};
use crate::check::Invariant::*;
use crate::history::{Event, Id, Origin, Replacement};
use crate::payload::{DEAD, FORMER};
use crate::share_history::RecordState::{self, *};
use crate::share_history::Verdict::{self, *};
use crate::share_history::{ShareEvent, ShareGroup};

const GROUP: ShareGroup = ShareGroup {
    name: "g",
    lock: Duration::from_secs(30),
    delivery_limit: 5,
    max_locks: 2000,
    read_committed: true,
    can_renew: true,
    needs_reset: false,
};

/// The log has one record, at offset 1, and one member reads it.
impl Story {
    fn shared(group: ShareGroup, has_faults: bool) -> Self {
        let events = vec![sent(1, Origin::Idempotent)];
        let story = Self { events, input: vec![entry(1, 1)], ..Self::default() };
        story.and(ShareEvent::Configured { group, has_faults, max_poll: Duration::from_secs(10) })
    }

    fn and(self, event: ShareEvent) -> Self {
        self.then([Event::Share(event)])
    }

    fn at(self, offset: i64, state: RecordState, count: u32) -> Self {
        self.and(ShareEvent::Became { partition: P, offset, state, count })
    }

    fn becomes(self, state: RecordState) -> Self {
        self.at(1, state, 1)
    }

    fn delivers(self, delivery: Id, record: Id, count: u32) -> Self {
        let (offset, content) = (record.into(), content(record));
        self.and(ShareEvent::Delivered {
            delivery,
            member: 0,
            partition: P,
            offset,
            content,
            count,
        })
    }

    /// The record is acquired and delivered. The delivery's id is its count.
    fn takes(self, count: u32) -> Self {
        self.at(1, Acquired, count).delivers(count, 1, count)
    }

    fn says(self, delivery: Id, verdict: Verdict) -> Self {
        self.and(ShareEvent::Ended { delivery, verdict })
    }

    fn confirms(self, delivery: Id) -> Self {
        self.and(ShareEvent::Confirmed { delivery })
    }
}

fn stormy() -> Story {
    Story::shared(GROUP, true)
}

fn calm() -> Story {
    Story::shared(GROUP, false)
}

#[test]
fn only_finished_work_is_accepted() {
    let story = || stormy().takes(1);
    story().says(1, Accept).becomes(Accepted).breaks(&[]);
    story().becomes(Accepted).says(1, Accept).breaks(&[Acknowledgements]);
    for verdict in [Reject, Release, Cancelled] {
        story().says(1, verdict).becomes(Accepted).breaks(&[Acknowledgements]);
    }
}

#[test]
fn only_what_the_application_has_rejected_is_rejected() {
    stormy().takes(1).says(1, Reject).becomes(Rejected).breaks(&[]);
    stormy().takes(1).says(1, Release).becomes(Rejected).breaks(&[Acknowledgements]);
}

#[test]
fn no_record_is_a_gap() {
    stormy().at(0, Gap, 1).becomes(Archived).breaks(&[]);
    stormy().becomes(Gap).breaks(&[Acknowledgements]);
}

#[test]
fn a_failed_record_is_accepted_only_as_a_dead_letter_and_after_its_last_try() {
    let story = |verdict| stormy().takes(1).says(1, verdict);
    story(DeadLetter).becomes(Accepted).with(DEAD, [entry(0, 1)]).breaks(&[]);
    story(DeadLetter).becomes(Accepted).breaks(&[Acknowledgements]);
    story(Release).becomes(Archived).with(DEAD, [entry(0, 1)]).breaks(&[Acknowledgements]);
}

#[test]
fn a_confirmed_record_is_final() {
    let story = || stormy().takes(1).says(1, Accept);
    story().becomes(Accepted).confirms(1).breaks(&[]);
    story().becomes(Archived).confirms(1).breaks(&[]);
    story().confirms(1).becomes(Accepted).breaks(&[Confirmations]);
    story().becomes(Accepted).confirms(1).delivers(2, 1, 2).breaks(&[Confirmations]);
}

#[test]
fn only_a_fault_lets_a_record_that_has_waited_follow_its_confirmation() {
    let late = |story: Story| {
        let story = story.at(1, Acquired, 1).takes(2).says(2, Accept);
        story.becomes(Accepted).confirms(2).delivers(1, 1, 1)
    };
    late(stormy()).breaks(&[]);
    late(calm()).breaks(&[Locks]);
}

#[test]
fn a_delivery_has_the_record_and_the_count_of_one_acquisition() {
    let story = || stormy().takes(1).becomes(Archived);
    story().breaks(&[]);
    story().delivers(2, 1, 1).breaks(&[Deliveries]);
    story().at(3, Acquired, 1).delivers(2, 3, 1).breaks(&[Deliveries]);
    story().log(|log| log[0].content.digest = 0).breaks(&[Acknowledged, Deliveries]);
    stormy().at(1, Acquired, 2).delivers(1, 1, 1).becomes(Archived).breaks(&[Deliveries]);
}

#[test]
fn read_committed_delivers_no_aborted_record() {
    let story = |read_committed| {
        let mut story = Story::shared(ShareGroup { read_committed, ..GROUP }, true);
        story.events[0] = sent(1, Origin::Transaction(9));
        story.log(|log| log[0].visible = false).takes(1).becomes(Archived)
    };
    story(false).breaks(&[]);
    story(true).breaks(&[Deliveries]);
}

#[test]
fn the_group_gets_through_every_record() {
    stormy().breaks(&[Recovery]);
    stormy().takes(1).says(1, Accept).breaks(&[Recovery]);
}

#[test]
fn without_faults_a_record_comes_again_only_if_it_was_released_or_neglected() {
    let again = |story: Story| story.takes(2).says(2, Accept).becomes(Accepted);
    again(calm().takes(1).says(1, Release)).breaks(&[]);
    again(calm().takes(1).and(ShareEvent::Neglected { delivery: 1 })).breaks(&[]);
    again(stormy().takes(1)).breaks(&[]);
    again(Story::shared(ShareGroup { can_renew: false, ..GROUP }, false).takes(1)).breaks(&[]);
    again(calm().takes(1)).breaks(&[Locks]);
    again(calm().takes(1).says(1, Accept)).breaks(&[Locks]);
}

#[test]
fn without_faults_no_job_is_cancelled_and_no_acknowledgement_is_lost() {
    for verdict in [Cancelled, Accept, Reject, DeadLetter] {
        stormy().takes(1).says(1, verdict).becomes(Archived).breaks(&[]);
        calm().takes(1).says(1, verdict).becomes(Archived).breaks(&[Locks]);
    }
}

#[test]
fn a_queue_consumer_keeps_to_its_lanes() {
    let story = |lanes| stormy().and(ShareEvent::Lanes { member: 0, lanes }).takes(1);
    story(2).takes(2).becomes(Archived).breaks(&[]);
    story(1).says(1, Cancelled).takes(2).becomes(Archived).breaks(&[]);
    story(1).takes(2).becomes(Archived).breaks(&[Bounds]);
}

#[test]
fn a_queue_consumer_starts_no_call_while_it_is_paused() {
    let pause = |paused| ShareEvent::Paused { member: 0, partition: P, paused };
    stormy().and(pause(true)).and(pause(false)).takes(1).becomes(Archived).breaks(&[]);
    stormy().and(pause(true)).takes(1).becomes(Archived).breaks(&[Ownership]);
}

#[test]
fn without_faults_waiting_in_a_consumer_costs_a_record_no_delivery() {
    let acquired = || calm().becomes(Acquired);
    acquired().and(ShareEvent::Closing).becomes(Archived).breaks(&[]);
    acquired().waits(10).becomes(Archived).breaks(&[]);
    acquired().becomes(Archived).breaks(&[Locks]);
    calm().and(ShareEvent::Closing).waits(5).becomes(Acquired).becomes(Archived).breaks(&[Locks]);
}

#[test]
fn work_on_a_deleted_topic_does_not_count_for_the_one_that_takes_its_name() {
    let story = || {
        let story = stormy().log(|log| log[0].content = content(2)).with(FORMER, [entry(1, 1)]);
        let turn = [Event::Replaced(Replacement::Topic), sent(2, Origin::Plain)];
        story.becomes(Acquired).then(turn).delivers(1, 1, 1).says(1, Accept).becomes(Acquired)
    };
    story().becomes(Archived).breaks(&[]);
    story().becomes(Accepted).breaks(&[Acknowledgements]);
}

//! Each check passes a sound history, and fails one that differs from it in one way.

mod shares;

use std::time::Duration;

use super::Invariant::{self, *};
use super::{Terms, check};
use crate::history::{
    Content, Entry, Event, Fate, Id, Logs, Origin, Outcome, Partition, Promise, Replacement, Role,
    Sight, Stamp,
};
use crate::payload::{DEAD, FORMER, INPUT, OUTPUT, RETRY};

const P: Partition = (INPUT, 0);
const STAMP: Stamp = Stamp::Created(7);
const TERMS: Terms = Terms {
    session: Duration::from_secs(5),
    recovery: Duration::from_secs(60),
    sees_every_commit: true,
};

/// Events come a second apart. The record with id N has offset N, unless a test moves it.
#[derive(Default)]
struct Story {
    events: Vec<Event>,
    input: Vec<Entry>,
    others: Logs,
}

fn content(id: Id) -> Content {
    Content { id, digest: id.into() }
}

fn entry(offset: i64, id: Id) -> Entry {
    Entry { offset, content: content(id), key: Some(1), stamp: STAMP, visible: true }
}

fn sent(id: Id, origin: Origin) -> Event {
    Event::Sent { content: content(id), writer: 0, origin }
}

fn settled(record: Id, outcome: Outcome) -> Event {
    Event::Settled { record, outcome }
}

fn written(id: Id) -> Event {
    settled(id, Outcome::Written(P, Some(id.into()), STAMP))
}

fn assigned(member: Id) -> Event {
    Event::Assigned { member, partition: P }
}

fn released(member: Id) -> Event {
    Event::Released { member, partition: P }
}

fn delivered(member: Id, id: Id) -> Event {
    Event::Delivered { member, partition: P, offset: id.into(), content: content(id), nth: 0 }
}

fn handling(
    member: Id,
    partition: Partition,
    offset: i64,
    record: Id,
    finished: bool,
) -> [Event; 2] {
    [
        Event::Delivered { member, partition, offset, content: content(record), nth: 0 },
        Event::Handled { member, partition, offset, record, finished },
    ]
}

fn committed(offset: i64) -> Event {
    Event::Committed { group: "g", partition: P, offset }
}

fn upset() -> Event {
    Event::Upset(String::new())
}

impl Story {
    /// Records 1, 2 and 4, with gaps before and between them.
    fn written(origin: Origin) -> Self {
        let events = [1, 2, 4].map(|id| sent(id, origin)).into();
        Self { events, input: [1, 2, 4].map(|id| entry(id.into(), id)).into(), ..Self::default() }
    }

    /// The same, with members 1 and 2 to read them.
    fn group(promise: Promise, sight: Sight) -> Self {
        let role = Role { group: "g", promise, sight };
        Self::written(Origin::Idempotent).then([1, 2].map(|member| Event::Joined { member, role }))
    }

    /// Member 1 has the partition.
    fn owned() -> Self {
        Self::group(Promise::AtLeastOnce, Sight::Events).then([assigned(1)])
    }

    fn then(mut self, events: impl IntoIterator<Item = Event>) -> Self {
        self.events.extend(events);
        self
    }

    fn reads(self, member: Id, ids: &[Id]) -> Self {
        self.then(ids.iter().flat_map(|&id| handling(member, P, id.into(), id, true)))
    }

    fn waits(self, seconds: usize) -> Self {
        self.then(vec![Event::Note(String::new()); seconds])
    }

    /// Gives a topic other than the input a log.
    fn with(mut self, topic: &'static str, log: impl Into<Vec<Entry>>) -> Self {
        self.others.insert((topic, 0), log.into());
        self
    }

    fn ends(self) -> Self {
        self.then([committed(5)])
    }

    fn log(mut self, change: impl FnOnce(&mut Vec<Entry>)) -> Self {
        change(&mut self.input);
        self
    }

    #[track_caller]
    fn breaks(self, expected: &[Invariant]) {
        let history = (0..).map(Duration::from_secs).zip(self.events).collect();
        let logs = self.others.into_iter().chain([(P, self.input)]).collect();
        let violations = check(&history, &logs, TERMS);
        let mut broken: Vec<_> = violations.iter().map(|it| it.invariant).collect();
        broken.sort();
        broken.dedup();
        assert_eq!(broken, expected, "{violations:#?}");
    }
}

#[test]
fn an_acknowledged_record_must_be_where_and_as_it_was_reported() {
    let story = || Story::written(Origin::Idempotent).then([1, 2, 4].map(written));
    story().breaks(&[]);
    story().log(|log| log.truncate(2)).breaks(&[Acknowledged]);
    story().log(|log| log[2].offset = 5).breaks(&[Acknowledged]);
    story().log(|log| log[2].content.digest = 0).breaks(&[Acknowledged]);
    story().log(|log| log[2].stamp = Stamp::Appended).breaks(&[Acknowledged]);
}

#[test]
fn a_failed_record_must_be_absent_and_an_unknown_one_single() {
    let story = |origin, outcome| Story::written(origin).then([settled(4, outcome)]);
    let twice = |log: &mut Vec<Entry>| log.push(entry(5, 4));
    story(Origin::Idempotent, Outcome::Unknown).breaks(&[]);
    story(Origin::Plain, Outcome::Unknown).log(twice).breaks(&[]);
    story(Origin::Idempotent, Outcome::Unknown).log(twice).breaks(&[Unwritten]);
    story(Origin::Idempotent, Outcome::NotWritten).breaks(&[Unwritten]);
    Story::default().log(|log| log.push(entry(0, 9))).breaks(&[Unwritten]);
}

#[test]
fn idempotent_records_must_be_single_and_in_order() {
    let swap = |log: &mut Vec<Entry>| *log = vec![entry(1, 2), entry(2, 1)];
    Story::written(Origin::Plain).log(swap).breaks(&[]);
    Story::written(Origin::Idempotent).log(swap).breaks(&[WriteOrder]);
    let story = Story::written(Origin::Idempotent).then([written(4)]);
    story.log(|log| log.push(entry(5, 4))).breaks(&[WriteOrder]);
}

#[test]
fn a_delivery_must_match_the_log() {
    let other =
        Event::Delivered { member: 1, partition: P, offset: 1, content: content(2), nth: 0 };
    Story::owned().then([other]).reads(1, &[1, 2, 4]).ends().breaks(&[WriteOrder]);
}

#[test]
fn delivery_must_rise_and_skip_nothing_but_gaps() {
    Story::owned().reads(1, &[1, 2, 4]).ends().breaks(&[]);
    Story::owned().reads(1, &[1, 4, 2]).ends().breaks(&[ReadOrder]);
    Story::owned().reads(1, &[1, 2, 2, 4]).ends().breaks(&[ReadOrder]);

    let alone = || Story::group(Promise::Alone { uncommitted: false }, Sight::Events);
    let seek = Event::Sought { member: 1, partition: P, offset: 2 };
    let story = || alone().then([assigned(1)]).reads(1, &[1, 2, 4]).then([seek.clone()]);
    story().reads(1, &[2]).breaks(&[]);
    story().reads(1, &[4]).breaks(&[ReadOrder]);
    let end = Event::Reached { member: 1, partition: P, offset: 5 };
    story().reads(1, &[2, 4]).then([end.clone()]).breaks(&[]);
    story().reads(1, &[2]).then([end]).breaks(&[ReadOrder]);
}

#[test]
fn only_records_of_different_keys_may_overtake() {
    let story = || Story::group(Promise::AtLeastOnce, Sight::Keys).reads(1, &[1, 4, 2]).ends();
    story().log(|log| log[2].key = Some(2)).breaks(&[]);
    story().breaks(&[ReadOrder]);
}

#[test]
fn nothing_may_be_delivered_after_a_revocation_or_a_pause() {
    let revoked = Event::Revoked { member: 1, partition: P };
    let paused = Event::Paused { member: 1, partition: P, paused: true };
    for stop in [revoked, paused, released(1)] {
        Story::owned().reads(1, &[1, 2]).then([stop]).reads(1, &[4]).ends().breaks(&[Ownership]);
    }
}

#[test]
fn only_a_member_that_is_cut_off_may_share_a_partition_and_not_for_long() {
    let shared = |story: Story| story.then([assigned(2)]).reads(1, &[1, 2]);
    shared(Story::owned()).reads(1, &[4]).ends().breaks(&[Ownership]);
    let cut_off = || shared(Story::owned().then([upset()]));
    cut_off().reads(1, &[4]).ends().breaks(&[]);
    cut_off().then([upset()]).reads(1, &[4]).ends().breaks(&[Ownership]);

    let handlers = Story::group(Promise::AtLeastOnce, Sight::Records).then([delivered(2, 1)]);
    handlers.reads(1, &[1, 2, 4]).ends().breaks(&[Ownership]);
}

#[test]
fn a_commit_must_not_pass_unfinished_work_or_go_back_or_be_claimed_falsely() {
    let story = |events: Vec<Event>| Story::owned().reads(1, &[1, 2]).then(events).reads(1, &[4]);
    let confirmed = Event::Confirmed { member: 1, partition: P, offset: 3 };
    story(vec![committed(4), confirmed.clone()]).ends().breaks(&[]);
    story(vec![committed(5)]).breaks(&[Commits]);
    story(vec![committed(3), committed(2)]).ends().breaks(&[Commits]);
    story(vec![committed(2), confirmed]).ends().breaks(&[Commits]);
}

#[test]
fn a_new_owner_must_start_at_the_commit() {
    let crash = [committed(2), upset(), released(1), assigned(2)];
    let story = || Story::owned().reads(1, &[1, 2]).then(crash.clone());
    story().reads(2, &[2, 4]).ends().breaks(&[]);
    story().reads(2, &[4]).ends().breaks(&[Commits]);
}

#[test]
fn a_clean_hand_over_must_repeat_nothing_and_none_may_leave_a_gap() {
    let story = |offset| {
        Story::owned().reads(1, &[1, 2]).then([committed(offset), released(1), assigned(2)])
    };
    story(3).reads(2, &[4]).ends().breaks(&[]);
    story(2).reads(2, &[2, 4]).ends().breaks(&[HandOver]);

    let dropped = Event::Handled { member: 1, partition: P, offset: 1, record: 1, finished: false };
    let overtaken = Story::owned().then([delivered(1, 1)]).reads(1, &[2]);
    overtaken.then([dropped, released(1), assigned(2)]).reads(2, &[1, 2, 4]).ends().breaks(&[]);

    let handlers = || Story::group(Promise::AtLeastOnce, Sight::Records).then([upset()]);
    handlers().reads(1, &[1]).reads(2, &[4]).reads(1, &[2]).ends().breaks(&[HandOver]);
}

#[test]
fn at_most_once_may_lose_in_a_crash_and_must_never_repeat() {
    let story = || Story::group(Promise::AtMostOnce, Sight::Records).ends().reads(1, &[1]);
    story().then([upset()]).breaks(&[]);
    story().breaks(&[Recovery]);
    story().then([upset()]).reads(2, &[1]).breaks(&[HandOver]);
}

#[test]
fn a_transaction_must_show_whole_or_not_at_all() {
    let story = |fate, hidden| {
        let story = Story::written(Origin::Transaction(9));
        let hide =
            |log: &mut Vec<Entry>| log.iter_mut().take(hidden).for_each(|it| it.visible = false);
        story.then([Event::Decided { transaction: 9, fate }]).log(hide)
    };
    for (fate, hidden) in [(Fate::Committed, 0), (Fate::Aborted, 3), (Fate::Unknown, 3)] {
        story(fate, hidden).breaks(&[]);
    }
    for (fate, hidden) in [(Fate::Committed, 3), (Fate::Aborted, 0), (Fate::Unknown, 1)] {
        story(fate, hidden).breaks(&[Transactions]);
    }
}

#[test]
fn aborted_records_and_markers_must_not_be_delivered() {
    let aborted = || Story::owned().log(|log| log[1].visible = false);
    aborted().reads(1, &[1, 4]).ends().breaks(&[]);
    aborted().reads(1, &[1, 2, 4]).ends().breaks(&[Transactions]);
    Story::owned().reads(1, &[1, 2, 3, 4]).ends().breaks(&[Transactions]);
}

#[test]
fn outputs_must_commit_together_with_their_offsets() {
    let story = |sources: &[i64]| {
        let mut story = Story::group(Promise::ExactlyOnce, Sight::Records).reads(1, &[1, 2, 4]);
        for (id, &source) in (10..).zip(sources) {
            story.events.push(sent(id, Origin::Copy("g", P, source)));
            story.others.entry((OUTPUT, 0)).or_default().push(entry(id.into(), id));
        }
        story.ends()
    };
    story(&[1, 2, 4]).breaks(&[]);
    story(&[1, 2]).breaks(&[Transactions]);
    story(&[1, 2, 2, 4]).breaks(&[Transactions]);
}

#[test]
fn all_must_be_read_and_committed_soon_after_the_faults() {
    Story::owned().reads(1, &[1, 2]).breaks(&[Recovery]);
    Story::owned().reads(1, &[1, 2, 4]).breaks(&[Recovery]);
    let late = Story::owned().then([Event::Healed]).waits(60);
    late.reads(1, &[1, 2, 4]).ends().breaks(&[Recovery]);
    Story::default().then([Event::Stuck(String::new())]).breaks(&[Recovery]);
}

#[test]
fn restarts_alone_must_cause_no_rebalance_and_no_failure() {
    let (rebalance, failure) = (Event::Rebalanced { group: "g" }, Event::Failed(String::new()));
    Story::default().then([rebalance.clone(), upset(), failure.clone()]).breaks(&[]);
    Story::default().then([Event::OnlyRestarts(true), rebalance]).breaks(&[Recovery]);
    Story::default().then([failure]).breaks(&[Recovery]);
}

#[test]
fn bounds_must_hold_and_nothing_may_panic_or_end_twice() {
    let measured = |value| Event::Measured { what: "close", value, limit: 30 };
    Story::default().then([measured(30)]).breaks(&[]);
    Story::default().then([measured(31)]).breaks(&[Bounds]);
    let limit = Duration::from_secs(1);
    let called = |took| Event::Called { what: "close", took, limit };
    Story::default().then([called(limit)]).breaks(&[]);
    Story::default().then([called(limit * 2)]).breaks(&[Bounds]);
    Story::default().then([Event::Panicked(String::new())]).breaks(&[Bounds]);
    Story::written(Origin::Plain).then([written(1), written(1)]).breaks(&[Bounds]);
    let closed = || Story::written(Origin::Plain).then([Event::Closed { writer: 0 }]);
    closed().then([1, 2, 4].map(written)).breaks(&[]);
    closed().then([1, 2].map(written)).breaks(&[Bounds]);
}

#[test]
fn a_flush_must_not_succeed_over_a_lost_record_of_its_handle() {
    let story = |records: &[Id]| {
        let flushed = Event::Flushed { records: records.to_vec() };
        Story::written(Origin::Idempotent).then([flushed]).log(|log| log.truncate(2))
    };
    story(&[1, 2]).breaks(&[]);
    story(&[1, 4]).breaks(&[Acknowledged]);
}

#[test]
fn without_acknowledgements_records_may_be_lost_only_briefly_once_the_faults_stop() {
    let story = |between: Event, seconds| {
        let story = Story::written(Origin::Unacknowledged).then([written(1), between]).waits(9);
        story.then([written(2)]).waits(seconds).then([written(4)]).log(Vec::clear)
    };
    story(Event::Healed, 1).breaks(&[]);
    story(upset(), 2).breaks(&[]);
    story(Event::Healed, 2).log(|log| log.push(entry(0, 4))).breaks(&[]);
    story(Event::Healed, 2).breaks(&[Recovery]);
}

#[test]
fn an_outage_excuses_a_repeat_but_no_failure() {
    let story = || Story::owned().reads(1, &[1]).then([Event::Outage(String::new())]);
    story().then([released(1), assigned(2)]).reads(2, &[1, 2, 4]).ends().breaks(&[]);
    story().then([Event::Failed(String::new())]).reads(1, &[2, 4]).ends().breaks(&[Recovery]);
}

const TAKEN_OVER: Event = Event::TakenOver { within: Duration::from_secs(10) };

#[test]
fn sends_and_calls_must_end_soon_after_a_takeover() {
    let story = |seconds| Story::written(Origin::Plain).waits(20).then([TAKEN_OVER]).waits(seconds);
    story(9).then([written(1)]).breaks(&[]);
    story(10).then([written(1)]).breaks(&[Recovery]);

    let limit = Duration::from_secs(60);
    let called =
        |seconds| Event::Called { what: "commit", took: Duration::from_secs(seconds), limit };
    story(9).then([called(25)]).breaks(&[]);
    story(30).then([called(10)]).breaks(&[]);
    story(30).then([called(11)]).breaks(&[Recovery]);
}

#[test]
fn reads_and_commits_must_go_on_soon_after_a_takeover() {
    let story = |to_read, to_commit| {
        let story = Story::owned().then([1, 2, 4].map(written)).then([TAKEN_OVER]).waits(to_read);
        story.reads(1, &[1, 2, 4]).waits(to_commit).ends()
    };
    story(9, 5).breaks(&[]);
    story(10, 5).breaks(&[Recovery]);
    story(9, 6).breaks(&[Recovery]);
}

/// Member 1 has records 1, 2 and 4 of the old topic to read, and the new one holds 10, 11 and 12.
fn replaced(how: Replacement) -> Story {
    let story = Story::owned().reads(1, &[1]).then([Event::Outage(String::new())]);
    let story =
        story.then([Event::Replaced(how)]).then([10, 11, 12].map(|id| sent(id, Origin::Plain)));
    let old = story.input.clone();
    story.with(FORMER, old).log(|log| *log = vec![entry(0, 10), entry(1, 11), entry(2, 12)])
}

fn new_records(from: Id) -> impl Iterator<Item = Event> {
    (from..3).flat_map(|offset| handling(1, P, offset.into(), 10 + offset, true))
}

#[test]
fn work_on_a_deleted_topic_must_not_count_for_its_successor() {
    let story = || replaced(Replacement::Topic).reads(1, &[2]);
    story().then(new_records(0)).then([committed(3)]).breaks(&[]);
    story().then([committed(3)]).then(new_records(0)).breaks(&[Commits]);
    story().then(new_records(2)).breaks(&[HandOver, Recovery]);
}

#[test]
fn a_group_must_start_at_the_commit_of_the_cluster_that_it_comes_to() {
    let mirrored = Event::Mirrored { group: "g", partition: P, offset: 2 };
    let story = || replaced(Replacement::Cluster).then([mirrored.clone()]);
    story().then(new_records(2)).then([committed(3)]).breaks(&[]);
    story().then(new_records(0)).then([committed(3)]).breaks(&[Commits]);
    story().then([committed(1)]).then(new_records(2)).then([committed(3)]).breaks(&[Commits]);
}

#[test]
fn a_transaction_may_outlive_a_topic_but_not_a_cluster() {
    let story = |how| {
        let end = [Event::Replaced(how), Event::Decided { transaction: 9, fate: Fate::Committed }];
        let story = Story::written(Origin::Transaction(9)).then([written(1)]).then(end);
        story.with(FORMER, [Entry { visible: false, ..entry(1, 1) }]).log(|log| _ = log.remove(0))
    };
    story(Replacement::Topic).breaks(&[]);
    story(Replacement::Cluster).breaks(&[Transactions]);
}

#[test]
fn a_failed_record_must_be_retried_after_its_backoff_until_it_is_a_dead_letter() {
    let promise = Promise::Retried { retries: 1, backoff: Duration::from_secs(5) };
    let failed = || {
        let story = Story::group(promise, Sight::Records).reads(1, &[1, 2]);
        story.then(handling(1, P, 4, 4, false)).ends()
    };
    let copy = [entry(0, 4)];
    let retried = |seconds, finished| {
        failed().with(RETRY, copy).waits(seconds).then(handling(2, (RETRY, 0), 0, 4, finished))
    };
    retried(3, true).breaks(&[]);
    retried(3, false).with(DEAD, copy).breaks(&[]);
    retried(2, true).breaks(&[ReadOrder]);
    retried(3, false).breaks(&[HandOver]);
    failed().with(DEAD, copy).breaks(&[HandOver]);
    failed().breaks(&[Commits, HandOver]);
    let changed = Entry { content: Content { id: 4, digest: 0 }, ..copy[0] };
    retried(3, false).with(DEAD, [changed]).breaks(&[Acknowledged]);
}

#[test]
fn a_joiner_follows_its_seeks_and_pauses_and_its_table_has_caught_up() {
    use crate::history::JoinerStep::{self, Called, Found, Paused, Sought};

    let call = |offset| Called { offset, is_ordered: true };
    let found = |record| Found { offset: 2, record, has_caught_up: true };
    let violated = |steps: &[JoinerStep]| {
        let events = steps.iter().map(|&step| Event::Joiner { member: 9, partition: P, step });
        let sends = (1..=3).map(|id| sent(id, Origin::Plain));
        let history = sends.chain(events).map(|event| (Duration::ZERO, event)).collect();
        let logs = [(P, Vec::from_iter((1..=3).map(|id| entry(id.into(), id))))].into();
        Vec::from_iter(check(&history, &logs, TERMS).iter().map(|it| it.invariant))
    };
    assert_eq!(violated(&[Sought(2), call(2), call(2), found(Some(3)), Sought(0), call(1)]), []);
    assert_eq!(violated(&[call(1)]), [Ownership]);
    assert_eq!(violated(&[Sought(1), Paused(true), call(1)]), [Ownership]);
    assert_eq!(violated(&[Sought(1), call(1), call(3)]), [ReadOrder]);
    assert_eq!(violated(&[Sought(1), call(1), Sought(3), call(2)]), [ReadOrder]);
    assert_eq!(violated(&[found(None)]), [ReadOrder]);
    assert_eq!(violated(&[found(Some(1))]), [ReadOrder]);
}

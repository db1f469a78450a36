//! Scripts for a consumer, which assigns itself partitions or subscribes.

use fastrand::Rng;
use milena_mock::Api;

use super::{Change, PARTITIONS, Rounds, Script, Trouble, any_broker, any_partition, pick};

/// What a leader answers to a fetch, other than OFFSET_OUT_OF_RANGE, which seeks bring about.
const FETCH_ERRORS: [i16; 10] = [-1, 2, 3, 5, 6, 7, 9, 56, 74, 75];
/// The leader has moved, or is not ready.
const LIST_OFFSETS_ERRORS: [i16; 6] = [3, 5, 6, 74, 75, 78];
/// COORDINATOR_LOAD_IN_PROGRESS. If the coordinator is gone or has moved, librdkafka gives up.
const OFFSET_FETCH_ERRORS: [i16; 1] = [14];
/// Left out is REBALANCE_IN_PROGRESS, at which only the drop-in tries again.
const COMMIT_ERRORS: [i16; 8] = [14, 15, 16, -1, 12, 28, 29, 30];

/// After its calls, the consumer is polled until it has read all that it can.
#[derive(Debug, Default)]
pub(crate) struct Round {
    pub(crate) change: Option<Change>,
    /// A partition that gets a batch, of which only the first message is polled before the calls.
    pub(crate) half_read: Option<i32>,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Beginning,
    End,
    Stored,
    Invalid,
    Tail(i64),
    At(i64),
}

#[derive(Debug)]
pub(crate) enum Call {
    Assign(Vec<(i32, Start)>),
    IncrementalAssign(i32, Start),
    IncrementalUnassign(i32),
    Unassign,
    Subscribe,
    Unsubscribe,
    /// The coordinator forgets the member.
    Evict,
    /// A second member joins an eager group, or leaves it again.
    TogglePeer,
    Seek(i32, Start),
    SeekPartitions(Vec<(i32, Start)>),
    Pause(Vec<i32>),
    Resume(Vec<i32>),
    Store(i32, i64),
    Commit(Vec<(i32, i64)>),
    CommitState,
    Committed,
    Metadata,
    Watermarks(i32),
    OffsetsForTime(i64),
}

impl Call {
    pub(crate) fn may_revoke(&self) -> bool {
        use Call::{Assign, IncrementalUnassign, Subscribe, TogglePeer, Unassign, Unsubscribe};
        matches!(
            self,
            Assign(_) | IncrementalUnassign(_) | Unassign | Subscribe | Unsubscribe | TogglePeer
        )
    }
}

pub(super) fn script(rng: &mut Rng) -> Script {
    let reset = pick(rng, &["earliest", "earliest", "latest"]);
    let mut properties = vec![
        ("auto.offset.reset", reset),
        ("enable.auto.commit", pick(rng, &["true", "false"])),
        ("enable.auto.offset.store", pick(rng, &["true", "true", "false"])),
        ("isolation.level", pick(rng, &["read_committed", "read_uncommitted"])),
    ];
    let subscribes = rng.bool();
    if subscribes {
        properties.push(pick(
            rng,
            &[
                ("partition.assignment.strategy", "range"),
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("group.protocol", "consumer"),
            ],
        ));
    }
    let first = if subscribes { Call::Subscribe } else { Call::Assign(starts(rng)) };
    let mut rounds = vec![Round { calls: vec![first], ..Round::default() }];
    if rng.u8(..3) == 0 {
        rounds.insert(0, Round { calls: vec![commit(rng)], ..Round::default() });
    }
    for _ in 0..rng.u8(5..10) {
        rounds.push(round(rng, subscribes));
        // Where a tail or a remembered beginning has been deleted, librdkafka resets, and with
        // `latest` it then skips what the drop-in reads.
        rounds.pop_if(|it| {
            reset == "latest" && matches!(it.change, Some(Change::DeleteRecords { .. }))
        });
        // With a leader that is out of date, librdkafka fails a query for offsets.
        if let Some(Change::MoveLeader { .. }) = rounds.last().and_then(|it| it.change) {
            rounds.push(Round { calls: vec![Call::Metadata], ..Round::default() });
        }
        // Until it joins again, librdkafka commits as the member that has left, and is refused.
        if let Some([Call::Unsubscribe]) = rounds.last().map(|it| &it.calls[..]) {
            rounds.push(Round {
                calls: vec![Call::CommitState, Call::Subscribe],
                ..Round::default()
            });
        }
    }
    Script { properties, rounds: Rounds::Consuming(rounds) }
}

fn round(rng: &mut Rng, subscribes: bool) -> Round {
    let partition = any_partition(rng);
    let mut round = Round::default();
    match rng.u8(..12) {
        0..2 => round.calls.push(if subscribes { of_group(rng) } else { of_assignment(rng) }),
        2 => {
            round.trouble = Some(Trouble::among(rng, Api::Fetch, Some(partition), &FETCH_ERRORS));
            round.change = Some(Change::Append { partition, count: 2 });
        }
        3 => {
            let (call, api, codes) = match rng.u8(..4) {
                0 => (Call::Committed, Api::OffsetFetch, &OFFSET_FETCH_ERRORS[..]),
                1 => (Call::CommitState, Api::OffsetCommit, &COMMIT_ERRORS[..]),
                _ => (commit(rng), Api::OffsetCommit, &COMMIT_ERRORS[..]),
            };
            round.trouble = Some(Trouble::among(rng, api, None, codes));
            round.calls.push(call);
        }
        4 => {
            let api = Api::ListOffsets;
            round.trouble = Some(Trouble::among(rng, api, Some(partition), &LIST_OFFSETS_ERRORS));
            let to = pick(rng, &[Start::Beginning, Start::End, Start::Tail(2)]);
            round.calls.push(Call::Seek(partition, to));
        }
        5 | 6 => {
            round.change = Some(change(rng));
            // Only a commit makes librdkafka look for a coordinator that has moved.
            if let Some(Change::MoveGroupCoordinator(_)) = round.change {
                round.calls.push(commit(rng));
            }
        }
        _ => {
            round.half_read = rng.bool().then_some(partition);
            round.calls.extend((0..rng.u8(..3)).map(|_| of_offsets(rng)));
            round.calls.push(of_reading(rng));
        }
    }
    round
}

fn change(rng: &mut Rng) -> Change {
    let (partition, broker) = (any_partition(rng), any_broker(rng));
    match rng.u8(..5) {
        0 => Change::MoveLeader { partition, broker },
        1 => Change::MoveGroupCoordinator(broker),
        2 => Change::DeleteRecords { partition, before: rng.i64(1..6) },
        _ => Change::AppendTransaction { partition, commits: rng.bool() },
    }
}

fn of_group(rng: &mut Rng) -> Call {
    match rng.u8(..6) {
        0 => Call::Unsubscribe,
        1 => Call::Evict,
        2..5 => Call::TogglePeer,
        _ => Call::Subscribe,
    }
}

fn of_assignment(rng: &mut Rng) -> Call {
    match rng.u8(..7) {
        0 => Call::Unassign,
        1 => Call::IncrementalUnassign(any_partition(rng)),
        2 | 3 => Call::IncrementalAssign(any_partition(rng), start(rng)),
        _ => Call::Assign(starts(rng)),
    }
}

fn of_reading(rng: &mut Rng) -> Call {
    // librdkafka refuses a seek to the stored offset, and then stops reading the partition.
    let sound = |start| if let Start::Stored = start { Start::Beginning } else { start };
    match rng.u8(..6) {
        0 | 1 => Call::Seek(any_partition(rng), sound(start(rng))),
        2 => Call::SeekPartitions(starts(rng).into_iter().map(|it| (it.0, sound(it.1))).collect()),
        3 => Call::Pause(partitions(rng)),
        _ => Call::Resume(partitions(rng)),
    }
}

fn of_offsets(rng: &mut Rng) -> Call {
    match rng.u8(..8) {
        0 | 1 => Call::Store(any_partition(rng), rng.i64(0..5)),
        2 => commit(rng),
        3 | 4 => Call::CommitState,
        5 => Call::Committed,
        6 => Call::Watermarks(rng.i32(0..=PARTITIONS)),
        _ => Call::OffsetsForTime(rng.i64(998..1012)),
    }
}

fn commit(rng: &mut Rng) -> Call {
    Call::Commit(partitions(rng).into_iter().map(|it| (it, rng.i64(0..8))).collect())
}

fn partitions(rng: &mut Rng) -> Vec<i32> {
    let certain = any_partition(rng);
    (0..PARTITIONS).filter(|&it| it == certain || rng.bool()).collect()
}

fn starts(rng: &mut Rng) -> Vec<(i32, Start)> {
    partitions(rng).into_iter().map(|it| (it, start(rng))).collect()
}

fn start(rng: &mut Rng) -> Start {
    let (tail, at) = (Start::Tail(rng.i64(1..9)), Start::At(rng.i64(0..7)));
    pick(
        rng,
        &[
            Start::Beginning,
            Start::End,
            Start::Stored,
            Start::Invalid,
            tail,
            at,
            at,
            Start::At(500),
        ],
    )
}

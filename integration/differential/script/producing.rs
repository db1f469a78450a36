//! Scripts for a producer, with and without transactions.

use fastrand::Rng;
use milena_mock::Api;

use super::{Change, PARTITIONS, Properties, Rounds, Script, Strike, TRANSACTIONAL_ID, Trouble};
use super::{any_broker, any_partition, pick};

/// What a leader answers to a batch that may be sent again.
const PASSING_ERRORS: [i16; 7] = [2, 3, 5, 6, 7, 19, 56];
/// And to one that may not. Left out are the errors of size, at which the drop-in splits the batch,
/// and TOPIC_AUTHORIZATION_FAILED, after which librdkafka fails `send` itself.
const FINAL_ERRORS: [i16; 4] = [-1, 32, 44, 87];

/// Those that ask for a retry: the coordinator is loading, gone, moved, or busy with the last end.
const COORDINATOR_ERRORS: [i16; 4] = [14, 15, 16, 51];

const TOO_LARGE: usize = 1_000_001;

#[derive(Debug, Default)]
pub(crate) struct Round {
    pub(crate) change: Option<Change>,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) calls: Vec<Call>,
}

#[derive(Debug)]
pub(crate) enum Call {
    Send(Outgoing),
    Flush,
    PurgeQueue,
    Init,
    Begin,
    SendOffsets { partition: i32, offset: i64 },
    Commit,
    Abort,
}

#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<String>,
    pub(crate) value_size: Option<usize>,
    pub(crate) headers: usize,
    pub(crate) timestamp: Option<i64>,
}

impl Outgoing {
    fn to(partition: i32) -> Self {
        Self { partition: Some(partition), ..Self::default() }
    }
}

pub(super) fn plain_script(rng: &mut Rng) -> Script {
    let mut properties = common_properties(rng);
    match rng.u8(..4) {
        0 | 1 => properties.push(("enable.idempotence", "true")),
        2 => properties.push(("acks", pick(rng, &["1", "all"]))),
        _ => properties.push(("retries", pick(rng, &["0", "1"]))),
    }
    if rng.u8(..4) == 0 {
        properties.push(("queue.buffering.max.messages", "4"));
    }
    let round = |_| {
        let codes = if rng.u8(..3) == 0 { &FINAL_ERRORS[..] } else { &PASSING_ERRORS };
        let mut round = sending(rng, codes, PARTITIONS + 1);
        if rng.u8(..8) == 0 {
            round.calls.push(Call::PurgeQueue);
        }
        round.calls.push(Call::Flush);
        round
    };
    // Whether `send` itself refuses a missing partition depends on whether the topic is known yet.
    let first = vec![Call::Send(Outgoing::to(0)), Call::Flush];
    let mut rounds = vec![Round { calls: first, ..Round::default() }];
    rounds.extend((0..8).map(round));
    Script { properties, rounds: Rounds::Producing(rounds) }
}

pub(super) fn transactional_script(rng: &mut Rng) -> Script {
    let mut properties = common_properties(rng);
    properties.push(("transactional.id", TRANSACTIONAL_ID));
    let mut rounds = vec![alone(rng, Call::Init, Api::InitProducerId)];
    for left in (0..4).rev() {
        // After a final error, librdkafka can lose count of its sequence, and abort once more.
        let codes = if left == 0 { &FINAL_ERRORS[..] } else { &PASSING_ERRORS };
        rounds.push(Round { calls: vec![Call::Begin], ..Round::default() });
        for _ in 0..rng.u8(..3) {
            let mut round = sending(rng, codes, PARTITIONS);
            // Where a message has two faults, each crate names the one that it checks first.
            round
                .calls
                .retain(|it| !matches!(it, Call::Send(it) if it.value_size == Some(TOO_LARGE)));
            round.calls.push(Call::Flush);
            rounds.push(round);
        }
        if rng.bool() {
            let call = Call::SendOffsets { partition: any_partition(rng), offset: rng.i64(0..50) };
            let api = pick(rng, &[Api::AddOffsetsToTxn, Api::TxnOffsetCommit]);
            rounds.push(alone(rng, call, api));
        }
        let end = if rng.u8(..3) == 0 { Call::Abort } else { Call::Commit };
        rounds.push(alone(rng, end, Api::EndTxn));
        // It ends a transaction whose commit has failed. Otherwise it is out of place.
        rounds.push(Round { calls: vec![Call::Abort], ..Round::default() });
    }
    // Programs also make calls in the wrong state, and act on the error.
    if rng.bool() {
        let call = match rng.u8(..5) {
            0 => Call::Init,
            1 => Call::Begin,
            2 => Call::Commit,
            3 => Call::SendOffsets { partition: 0, offset: 1 },
            _ => Call::Send(Outgoing::to(0)),
        };
        let round = Round { calls: vec![call, Call::Flush], ..Round::default() };
        rounds.insert(rng.usize(..rounds.len()), round);
    }
    Script { properties, rounds: Rounds::Producing(rounds) }
}

fn common_properties(rng: &mut Rng) -> Properties {
    let partitioners = ["consistent_random", "consistent", "murmur2", "murmur2_random", "fnv1a"];
    vec![
        ("partitioner", pick(rng, &partitioners)),
        ("compression.type", pick(rng, &["none", "gzip", "snappy", "lz4", "zstd"])),
    ]
}

/// A transactional call, which may meet a coordinator that has moved or that refuses it.
fn alone(rng: &mut Rng, call: Call, api: Api) -> Round {
    let change = (rng.u8(..8) == 0).then(|| Change::MoveTransactionCoordinator(any_broker(rng)));
    // INVALID_PRODUCER_EPOCH and TRANSACTIONAL_ID_AUTHORIZATION_FAILED. Only librdkafka believes
    // the first from a former coordinator.
    let refuses = change.is_none() && rng.u8(..6) == 0;
    let codes = if refuses { &[47, 53][..] } else { &COORDINATOR_ERRORS };
    Round {
        change,
        trouble: (rng.u8(..3) == 0).then(|| Trouble::among(rng, api, None, codes)),
        calls: vec![call],
    }
}

/// Messages may name any of the first `partitions`, whether or not the topic has that many.
fn sending(rng: &mut Rng, codes: &[i16], partitions: i32) -> Round {
    let partition = any_partition(rng);
    let trouble = match rng.u8(..10) {
        0..3 => Some(Trouble::among(rng, Api::Produce, Some(partition), codes)),
        3 => {
            // REQUEST_TIMED_OUT and NOT_ENOUGH_REPLICAS_AFTER_APPEND.
            let late = Strike::ErrorAfterApplying(pick(rng, &[7, 20]));
            let strike = pick(rng, &[late, Strike::DisconnectAfterApplying]);
            Some(Trouble { api: Api::Produce, partition: Some(partition), strike })
        }
        _ => None,
    };
    let change = (trouble.is_none() && rng.u8(..4) == 0)
        .then(|| Change::MoveLeader { partition, broker: any_broker(rng) });
    // Which partitions share a request, and so a fault, is each client's own business.
    let only = trouble.map(|_| partition);
    let calls = (0..rng.u8(1..7)).map(|_| {
        let partition = only.or_else(|| rng.bool().then(|| rng.i32(0..partitions)));
        Call::Send(outgoing(rng, partition))
    });
    // The new leader is found now, so that no later fault strikes a request to the old one.
    let finding = change.map(|_| [Call::Send(Outgoing::to(partition)), Call::Flush]);
    let calls = finding.into_iter().flatten().chain(calls).collect();
    Round { change, trouble, calls }
}

fn outgoing(rng: &mut Rng, partition: Option<i32>) -> Outgoing {
    let key = match rng.u8(..4) {
        // Without a key, the partition would be left to chance.
        0 if partition.is_some() => None,
        1 if partition.is_some() => Some(String::new()),
        _ => Some(format!("key-{}", rng.u8(..))),
    };
    let sizes = [None, Some(0), Some(5), Some(5), Some(40), Some(40), Some(40), Some(TOO_LARGE)];
    let timestamp = rng.bool().then(|| rng.i64(0..5000));
    Outgoing { partition, key, value_size: pick(rng, &sizes), headers: rng.usize(..4), timestamp }
}

//! What a seed decides: a client's properties, its calls, and the faults between them.
//!
//! A script keeps clear of races, so that the same calls have the same results. It is made of
//! rounds, each of which ends when the client has nothing left to do.
//!
//! It also leaves out the few faults at which librdkafka fails a call that the drop-in carries
//! out. Each is named where it is left out, and in `docs/migrating.md`.

pub(crate) mod admin;
pub(crate) mod consuming;
pub(crate) mod producing;

use std::time::Duration;

use fastrand::Rng;
use milena_mock::Api;

pub(crate) const TOPIC: &str = "events";
pub(crate) const PARTITIONS: i32 = 3;
pub(crate) const GROUP: &str = "readers";
pub(crate) const TRANSACTIONAL_ID: &str = "writer";

pub(crate) type Properties = Vec<(&'static str, &'static str)>;

pub(crate) struct Script {
    pub(crate) properties: Properties,
    pub(crate) rounds: Rounds,
}

pub(crate) enum Rounds {
    Admin(Vec<admin::Round>),
    Consuming(Vec<consuming::Round>),
    Producing(Vec<producing::Round>),
}

/// A fault that strikes the next request of one kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trouble {
    pub(crate) api: Api,
    pub(crate) partition: Option<i32>,
    pub(crate) strike: Strike,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Strike {
    Error(i16),
    ErrorAfterApplying(i16),
    Disconnect,
    DisconnectAfterApplying,
    Delay(Duration),
}

/// Something that happens in the cluster, and lasts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    MoveLeader { partition: i32, broker: i32 },
    MoveGroupCoordinator(i32),
    MoveTransactionCoordinator(i32),
    Append { partition: i32, count: i64 },
    DeleteRecords { partition: i32, before: i64 },
    AppendTransaction { partition: i32, commits: bool },
}

impl Script {
    pub(crate) fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        match seed % 10 {
            0..5 => consuming::script(rng),
            5..7 => producing::plain_script(rng),
            7..9 => producing::transactional_script(rng),
            _ => admin::script(rng),
        }
    }
}

impl Trouble {
    /// One of these error codes, or now and then a fault of the connection.
    fn among(rng: &mut Rng, api: Api, partition: Option<i32>, codes: &[i16]) -> Self {
        let strike = match rng.u8(..8) {
            0 => Strike::Disconnect,
            1 => Strike::Delay(Duration::from_millis(rng.u64(10..150))),
            _ => Strike::Error(pick(rng, codes)),
        };
        Self { api, partition, strike }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn any_partition(rng: &mut Rng) -> i32 {
    rng.i32(0..PARTITIONS)
}

fn any_broker(rng: &mut Rng) -> i32 {
    rng.i32(1..=3)
}

//! Scripts for an admin client.

use fastrand::Rng;
use milena_mock::Api;

use super::{GROUP, Rounds, Script, Strike, TOPIC, Trouble, pick};

#[derive(Debug)]
pub(crate) struct Round {
    pub(crate) trouble: Option<Trouble>,
    pub(crate) call: Call,
}

#[derive(Debug)]
pub(crate) enum Call {
    /// Each name with its partitions and replication factor.
    CreateTopics {
        topics: Vec<(&'static str, i32, i32)>,
        validates_only: bool,
    },
    DeleteTopics(Vec<&'static str>),
    CreatePartitions {
        topic: &'static str,
        total: usize,
        validates_only: bool,
    },
    DeleteRecords {
        partition: i32,
        before: i64,
    },
    DeleteGroups(Vec<&'static str>),
    Metadata(Option<&'static str>),
}

pub(super) fn script(rng: &mut Rng) -> Script {
    let rounds = (0..rng.usize(8..20)).map(|_| round(rng)).collect();
    Script { properties: Vec::new(), rounds: Rounds::Admin(rounds) }
}

fn round(rng: &mut Rng) -> Round {
    const NAMES: [&str; 4] = ["a", "b", "c", "not legal"];
    let (name, validates_only) = (pick(rng, &[TOPIC, "a", "b", "c"]), rng.u8(..4) == 0);
    // A name that is given twice fails librdkafka's whole call.
    let names = rng.choose_multiple(NAMES, 2);
    let (call, api) = match rng.u8(..10) {
        0..3 => {
            let spec = |name| (name, pick(rng, &[1, 2, 4, -1, 0]), pick(rng, &[1, 1, 3, 4, -1]));
            let topics = names.into_iter().map(spec).collect();
            (Call::CreateTopics { topics, validates_only }, Some(Api::CreateTopics))
        }
        3 => (Call::DeleteTopics(names), Some(Api::DeleteTopics)),
        4 => {
            let call =
                Call::CreatePartitions { topic: name, total: rng.usize(..7), validates_only };
            (call, Some(Api::CreatePartitions))
        }
        5 => (
            Call::DeleteRecords { partition: pick(rng, &[0, 1, 2, 9]), before: rng.i64(-1..8) },
            None,
        ),
        6 => (Call::DeleteGroups(vec![pick(rng, &[GROUP, "unknown"])]), None),
        _ => (Call::Metadata(rng.bool().then_some(name)), None),
    };
    // TOPIC_AUTHORIZATION_FAILED, POLICY_VIOLATION and UNKNOWN_SERVER_ERROR.
    let strike = Strike::Error(pick(rng, &[29, 44, -1]));
    let trouble =
        api.filter(|_| rng.u8(..5) == 0).map(|api| Trouble { api, partition: None, strike });
    Round { trouble, call }
}

//! Runs a script on one of the two crates, which this folder knows as `kafka`.

use std::time::Duration;

use super::kafka::ClientConfig;
use super::kafka::error::{KafkaError, RDKafkaErrorCode as Code};
use super::{admin, consuming, producing};
use crate::script::{Rounds, Script};
use crate::stage::{Stage, Trace};

/// The timeout of every call, none of which should run out.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn run(script: &Script) -> Trace {
    let mut stage = Stage::new();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", stage.cluster.bootstrap());
    config.set("retry.backoff.ms", "20").set("reconnect.backoff.ms", "20");
    for (key, value) in &script.properties {
        config.set(*key, *value);
    }
    match &script.rounds {
        Rounds::Admin(rounds) => admin::run(&mut stage, &config, rounds),
        Rounds::Consuming(rounds) => consuming::run(&mut stage, &mut config, rounds),
        Rounds::Producing(rounds) => producing::run(&mut stage, &mut config, rounds),
    }
    stage.finish()
}

/// Whether a broken connection is reported depends on what it was carrying at that moment.
pub(super) fn is_of_connection(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::BrokerTransportFailure | Code::AllBrokersDown))
}

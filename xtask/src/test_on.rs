//! `cargo xtask test-on`: the tests for real Kafka, on brokers that other people wrote.
//!
//! Our mock shares our reading of the protocol, and these do not. Where one of them and milena
//! disagree, Apache Kafka decides: a test is left out here only if it passes there.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use kafka_launcher::{BROKERS_VARIABLE, TRANSACTION_VERSION_1_VARIABLE};

use crate::deadline;
use crate::test::kafka_tests;
use crate::workspace::{self, execute};

/// The modules of `integration/tests/kafka` that run. `groups::` takes in `mixed_groups::` and
/// `share_groups::` too.
const SUITES: [&str; 3] = ["producer::", "groups::", "transactions::"];
/// The command's tests, which those names would take in too.
const LOOKALIKES: [&str; 2] = ["command_cluster::", "command_groups::"];

/// Parts of the names of tests, and why those cannot pass.
type LeftOut = &'static [(&'static [&'static str], &'static str)];

const NOT_ON_KFAKE: LeftOut = &[
    (&["a_receipt_has_the_time"], "kfake ignores a topic's message.timestamp.type"),
    (&["records_that_the_broker_refuses"], "kfake takes records without keys in a compacted topic"),
    (&["forbids_renewing"], "kfake has no share.renew.acknowledge.enable"),
    (&["its_leaders_restart"], "it starts Apache Kafka brokers of its own"),
    (&["kafkas_tool_shows"], "Kafka's own tool fails on kfake's description of a topic"),
    (&["a_live_classic_group_rolls"], "kfake cannot change the protocol of a group with members"),
    (
        &["a_static_member_restarts"],
        "kfake rebalances when a static member comes back with other metadata",
    ),
];

#[derive(clap::Subcommand)]
pub(crate) enum Broker {
    /// Build and start kfake, the broker that franz-go is tested on. It needs Go.
    Kfake {
        /// Run only the tests whose names contain one of these.
        filters: Vec<String>,
    },
    /// Use a Tansu broker that is already running. Most tests fail on 0.6.0: see docs/brokers.md.
    Tansu {
        /// Its host and port.
        address: String,
        /// Run only the tests whose names contain one of these.
        filters: Vec<String>,
    },
}

pub(crate) fn run(broker: &Broker) -> Result<()> {
    let deadline = deadline::cargo_option()?;
    let test = |[newest, older]: [&str; 2], left_out: LeftOut, filters: &[String]| {
        let mut command = kafka_tests(&deadline, &["--test", "kafka"]);
        for (names, reason) in left_out {
            eprintln!("leaving out {}: {reason}", names.join(", "));
            command.args(names.iter().flat_map(|name| ["--skip", name]));
        }
        match filters {
            [] => command.args(SUITES).args(LOOKALIKES.iter().flat_map(|name| ["--skip", name])),
            _ => command.args(filters),
        };
        execute(command.env(BROKERS_VARIABLE, newest).env(TRANSACTION_VERSION_1_VARIABLE, older))
    };
    match broker {
        Broker::Kfake { filters } => with_kfake(|clusters| test(clusters, NOT_ON_KFAKE, filters)),
        Broker::Tansu { address, filters } => test([address, address], &[], filters),
    }
}

/// Gives `work` the addresses of the two clusters that `xtask/kfake` starts.
fn with_kfake(work: impl FnOnce([&str; 2]) -> Result<()>) -> Result<()> {
    let program = workspace::target_dir().join("kfake");
    let source = workspace::root().join("xtask/kfake");
    execute(Command::new("go").current_dir(source).args(["build", "-o"]).arg(&program))?;

    let mut kfake = Command::new(&program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(kfake.stdout.take().context("kfake has no output")?).lines();
    let mut addresses = || lines.next().context("kfake ended before it gave its addresses");
    let outcome = work([&addresses()??, &addresses()??]);
    kfake.kill()?;
    kfake.wait()?;
    outcome
}

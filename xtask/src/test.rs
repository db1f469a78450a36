//! `cargo xtask test`.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use kafka_launcher::{BROKERS_VARIABLE, DEFAULT_VERSION, Release, Spec, VERSION_VARIABLE};

use crate::deadline;
use crate::workspace::{self, cargo, execute};

/// Tests on real Kafka mostly wait, so more can run at once than a small machine has cores.
const KAFKA_TEST_THREADS: &str = "4";

/// Parts of the names of the tests that need something of the broker, and since when it has that.
const NEEDS: &[(Release, &str, &[&str])] = &[
    (
        Release(2, 2),
        "renewing a session",
        &["while_tokens_expire", "oauth_flows::", "aws::", "expiry_of_tickets", "that_is_late"],
    ),
    (Release(2, 3), "static members", &["static_", "one_instance_id", "a_killed_process"]),
    (Release(2, 3), "incremental configs", &["configs_are_changed"]),
    (Release(2, 4), "fetching from followers", &["nearest_replica"]),
    (Release(2, 4), "reassignments", &["partitions_are_moved", "a_leader_that_moves_from"]),
    (
        Release(2, 4),
        "errors for single records",
        &["records_that_the_broker_refuses", "refuses_every_record"],
    ),
    (
        Release(2, 4),
        "deleting offsets",
        &["offsets_are_set_read_and_deleted", "an_expired_commit_has_no_lag"],
    ),
    (Release(2, 5), "fencing by group generation", &["an_exactly_once", "member_that_has_left"]),
    (
        Release(2, 5),
        "raising an epoch",
        &[
            "a_failed_record_",
            "transactions_survive_cut",
            "that_its_origin_refuses",
            "until_kafka_forgot_it",
        ],
    ),
    (Release(2, 6), "the quota API", &["quotas_are_set"]),
    (Release(2, 7), "the SCRAM API", &["scram_users"]),
    (Release(2, 8), "topic ids", &["made_again"]),
    // Kafka 2.1 refuses these, and the releases between the two have not been tried.
    (Release(2, 8), "skippable zstd frames", &["skippable_frames"]),
    (Release(3, 0), "describing transactions", &["an_open_transaction_is_found"]),
    (Release(3, 2), "a static leader's return", &["restarted_static_leader"]),
    (
        Release(3, 2),
        "alerts for refused TLS handshakes",
        &[
            "expired_client_certificate",
            "own_rustls",
            "renewed_files",
            "the_allowed_versions",
            "that_is_lacking",
            "does_not_list",
        ],
    ),
    // The tests run older releases with ZooKeeper, which refuses that.
    (Release(3, 5), "moves to a stopped broker", &["a_move_to_a_stopped_broker"]),
    // The command adds nothing that differs by release to the calls that are tested above.
    (Release(4, 0), "the command's newest admin calls", &["command_cluster::"]),
    (Release(4, 0), "transaction version 2", &["version_2", "held_at_transaction_version_1"]),
    (Release(4, 0), "KIP-848", &["broker_assigns", "server_side", "a_group_have_configs"]),
    (Release(4, 0), "the doctor's set-ups, with KRaft's controller", &["command_doctor::"]),
    (
        Release(4, 2),
        "share groups",
        &[
            "a_share_group_and_its_coordinator",
            "a_share_group_is_in_the_table",
            "command_share::",
            "share_admin::",
            "share_groups::",
        ],
    ),
    (Release(4, 3), "a share group's own limits", &["forbids_renewing", "by_the_last_delivery"]),
    (Release(4, 4), "the share groups that the mock copies", &["dialogues::share_"]),
    (Release(4, 4), "a broker's check of its id", &["is_meant_for_another"]),
];

/// The same for what Kafka has dropped, with the first release that lacks it.
const DROPPED: &[(Release, &str, &[&str])] =
    &[(Release(3, 0), "writing message formats 0 and 1", &["writes_in_an_old_format"])];

/// The tests in which milena meets no broker. They gain nothing from another release.
const OF_OTHERS: &[&str] = &["mock::", "mocking::", "closing::", "assignors::"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The Kafka release to test against.
    #[arg(long, default_value = DEFAULT_VERSION)]
    version: String,
    /// Run only the tests on real Kafka.
    #[arg(long)]
    kafka_only: bool,
    /// Run only the tests whose names contain one of these.
    filters: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let left_out = left_out(&args.version)?;
    let deadline = deadline::cargo_option()?;
    execute(&mut Command::new(workspace::root().join(".ci/packages")))?;

    // The first binary that fails ends the run, so that the end of the log names the test.
    //
    // Cargo unifies features across the packages of one command. Keeping `integration` in a command
    // of its own means that its C libraries cannot stand in for the pure-Rust code under test.
    if !args.kafka_only {
        execute(cargo(&["test", &deadline, "--"]).args(&args.filters))?;
    }

    // `--tests` selects the same features as `cargo test`, so that nothing is compiled twice.
    let also = if args.kafka_only { "--package=milena-cli" } else { "--tests" };
    execute(&mut cargo(&["build", "--bins", also]))?;
    execute(&mut cargo(&["test", "--package", "integration", "--no-run"]))?;

    let spec = Spec::new().version(&args.version);
    let broker = spec.start(&workspace::kafka_home()).context("cannot start Kafka")?;
    execute(
        kafka_tests(&deadline, &[])
            .args(left_out.iter().flat_map(|name| ["--skip", name]))
            .args(&args.filters)
            .env(BROKERS_VARIABLE, broker.bootstrap())
            .env(VERSION_VARIABLE, &args.version)
            .env("MILENA_TEST_COMMAND", workspace::target_dir().join("debug/milena")),
    )
    .with_context(|| format!("the broker's log is under {}", broker.dir().display()))
}

/// Runs the `integration` package's tests. Further arguments go to the test binaries.
pub(crate) fn kafka_tests(deadline: &str, targets: &[&str]) -> Command {
    let threads = env::var_os("RUST_TEST_THREADS").unwrap_or(KAFKA_TEST_THREADS.into());
    let mut command = cargo(&["test", deadline, "--package", "integration"]);
    command.args(targets).arg("--").env("RUST_TEST_THREADS", threads);
    command
}

fn left_out(version: &str) -> Result<Vec<&'static str>> {
    let release = Release::of(version)?;
    let mut names = if version == DEFAULT_VERSION { Vec::new() } else { OF_OTHERS.to_vec() };
    for (first, feature, tests) in NEEDS.iter().filter(|(first, ..)| release < *first) {
        eprintln!("leaving out the tests of {feature}, which need Kafka {first}");
        names.extend(*tests);
    }
    for (first, feature, tests) in DROPPED.iter().filter(|(first, ..)| release >= *first) {
        eprintln!("leaving out the tests of {feature}, which need a Kafka before {first}");
        names.extend(*tests);
    }
    Ok(names)
}

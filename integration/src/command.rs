//! The `milena` command, as built from this checkout.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use serde_json::Value;
use tokio::process::Command;

use crate::checkout;

/// A command that runs `milena`, and kills it when its handle is dropped.
///
/// `cargo xtask test` builds it beforehand. Under plain `cargo test` the first call builds it.
pub fn milena_command() -> Command {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let find = || env::var_os("MILENA_TEST_COMMAND").map_or_else(build, PathBuf::from);
    let mut command = Command::new(PROGRAM.get_or_init(find));
    // A developer's own setting must not point a test at their cluster.
    command.env_remove("KAFKA_BROKERS").kill_on_drop(true);
    command
}

fn build() -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.current_dir(checkout());
    cargo.args(["build", "--package=milena-cli", "--message-format=json-render-diagnostics"]);
    let messages = kafka_launcher::run(&mut cargo).expect("cannot build the milena command");
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut programs = artifacts.filter_map(|each| each["executable"].as_str().map(PathBuf::from));
    programs.next_back().expect("cargo built no program")
}

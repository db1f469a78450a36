//! The `milena` command, as built from this checkout.

use std::env;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::OnceLock;

use serde_json::Value;
use tokio::process::Command;

use crate::{checkout, in_time};

/// A command that runs `milena`, and kills it when its handle is dropped.
///
/// `cargo xtask test` builds it beforehand. Under plain `cargo test` the first call builds it.
pub fn milena_command() -> Command {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let find = || env::var_os("MILENA_TEST_COMMAND").map_or_else(build, PathBuf::from);
    let mut command = Command::new(PROGRAM.get_or_init(find));
    // A developer's own settings must not point a test at their cluster, or through their proxy.
    let is_theirs = |name: &str| {
        ["KAFKA_", "AWS_", "KRB5"].iter().any(|it| name.starts_with(it))
            || name.to_uppercase().ends_with("_PROXY")
    };
    for (name, _) in env::vars_os().filter(|(name, _)| is_theirs(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    let no_config = checkout().join("target/no-contexts/config.toml");
    command.env("MILENA_CONFIG", no_config).env_remove("MILENA_CONTEXT");
    command.env("AWS_EC2_METADATA_DISABLED", "true").kill_on_drop(true);
    command
}

/// Runs a command to its end, with no input, and panics if that takes too long.
pub async fn output_of(command: &mut Command) -> Output {
    let what = format!("{:?}", Vec::from_iter(command.as_std().get_args()));
    in_time(&what, command.stdin(Stdio::null()).output()).await.expect("cannot run the command")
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

//! `cargo xtask drain`: whether every way of reading keeps up with `recv()`, at any width.

use std::process::Command;

use anyhow::Result;

use super::catalog::Server;
use super::programs::Program;
use super::servers::Servers;
use crate::workspace::execute;

/// More than one test broker holds comfortably, so the mock has this width.
const WIDEST: &str = "--partitions=10000";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use the programs that `bench` or this built last time.
    #[arg(long)]
    no_build: bool,
    /// Arguments for the `drain` benchmark, such as `--records N` or `--readers throttled`.
    #[arg(last = true)]
    benchmark: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if !args.no_build {
        [Program::Floor, Program::Milena].into_iter().try_for_each(Program::build)?;
    }
    let servers = Servers::start()?;
    let drain = |server, width: &[&str]| {
        let mut benchmark = Command::new(Program::Milena.path());
        execute(benchmark.args(["drain", &servers.plain(server)]).args(width).args(&args.benchmark))
    };
    drain(Server::Kafka, &[]).and(drain(Server::Mock, &[WIDEST]))
}

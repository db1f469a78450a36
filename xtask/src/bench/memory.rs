//! `cargo xtask memory`: whether a producer whose buffer is full keeps to its budget.

use std::process::Command;

use anyhow::Result;

use super::programs::{self, Program, Resident};
use crate::workspace::execute;

/// The mock takes this long over a request, so that the producer's buffer fills.
const PRODUCE_DELAY_MILLIS: &str = "2";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use the programs that `bench` or this built last time.
    #[arg(long)]
    no_build: bool,
    /// Arguments for the `producer-memory` benchmark, such as `--case burst` or `--budget BYTES`.
    #[arg(last = true)]
    benchmark: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if !args.no_build {
        [Program::Floor, Program::Milena].into_iter().try_for_each(Program::build)?;
    }
    let mut mock = Resident::start(Command::new(programs::mock()).arg(PRODUCE_DELAY_MILLIS))?;
    let mut benchmark = Command::new(Program::Milena.path());
    execute(benchmark.args(["producer-memory", &mock.read_line()?]).args(&args.benchmark))
}

//! `cargo xtask simulate`, `plant`, `chaos`, `differential` and `fuzz`.

mod bugs;
pub(crate) mod fuzz;
pub(crate) mod plant;

use anyhow::Result;

use crate::workspace::{cargo, execute};

const SIMULATION: [&str; 3] = ["run", "--package=protocol-tests", "--example=simulate"];

/// Arguments that the program itself reads. `--help` lists them.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

pub(crate) fn simulate(args: &Args) -> Result<()> {
    execute(cargo(&SIMULATION).args(["--profile=simulate", "--"]).args(&args.rest))
}

pub(crate) fn chaos(args: &Args) -> Result<()> {
    let is_heavy = args.rest.iter().any(|arg| arg == "--full-load");
    let profile = if is_heavy { "--profile=simulate" } else { "--profile=dev" };
    let run = ["run", "--package=integration", "--example=chaos", profile, "--"];
    execute(cargo(&run).args(&args.rest))
}

pub(crate) fn differential(args: &Args) -> Result<()> {
    execute(
        cargo(&["run", "--package=integration", "--example=differential", "--"]).args(&args.rest),
    )
}

//! A limit on each test binary, so that a test that hangs fails the run and does not stall it.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_launcher::wait_for;

/// Several times what the slowest binary takes on two cores.
const LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(clap::Args)]
pub(crate) struct Args {
    program: OsString,
    #[arg(allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// The option that has cargo start each test binary through [`run`]. Take it before building
/// anything: a build can replace this program's file, whose path is then unknown.
pub(crate) fn cargo_option() -> Result<String> {
    let xtask = env::current_exe()?;
    let xtask = xtask.to_str().context("the path of the target folder is not UTF-8")?;
    // An array of strings in JSON is one in TOML too.
    let runner = serde_json::json!([xtask, "deadline", "--"]);
    Ok(format!("--config=target.'cfg(all())'.runner={runner}"))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    run_within(Command::new(&args.program).args(&args.args), LIMIT)
}

fn run_within(command: &mut Command, limit: Duration) -> Result<()> {
    let name = Path::new(command.get_program()).display().to_string();
    let mut child = command.spawn().with_context(|| format!("cannot run `{name}`"))?;
    if let Some(status) = wait_for(limit, || Ok(child.try_wait()?))? {
        ensure!(status.success(), "`{name}` failed ({status})");
        return Ok(());
    }
    child.kill()?;
    child.wait()?;
    bail!(
        "`{name}` was stopped after {limit:?}: look above for a test that started and never ended"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_ends_in_time_keeps_its_outcome() {
        run_within(&mut Command::new("true"), LIMIT).unwrap();
        let error = run_within(&mut Command::new("false"), LIMIT).unwrap_err();
        assert_eq!(error.to_string(), "`false` failed (exit status: 1)");
    }

    #[test]
    fn a_program_that_overruns_is_stopped_and_fails() {
        let limit = Duration::from_millis(20);
        let error = run_within(Command::new("sleep").arg("600"), limit).unwrap_err();
        assert!(error.to_string().starts_with("`sleep` was stopped"), "{error}");
    }
}

//! A limit on each test binary, so that a test that hangs fails the run and does not stall it.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use kafka_launcher::wait_for;

/// Several times what the slowest binary takes on two cores.
const LIMIT: Duration = Duration::from_secs(20 * 60);
/// The wait for the end of a binary's output, which a program that it left running can hold open.
const LAST_OUTPUT: Duration = Duration::from_secs(5);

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
    let mut child =
        command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run `{name}`"))?;
    let output = child.stdout.take().context("it has no output")?;
    let (sender, printed) = mpsc::channel();
    thread::spawn(move || sender.send(pass_on(output)));
    let printed = || printed.recv_timeout(LAST_OUTPUT).unwrap_or_default();

    if let Some(status) = wait_for(limit, || Ok(child.try_wait()?))? {
        printed();
        ensure!(status.success(), "`{name}` failed ({status})");
        return Ok(());
    }
    let children = children_of(child.id());
    child.kill()?;
    child.wait()?;
    let tests = unfinished(&printed()).join(", ");
    bail!("`{name}` was stopped after {limit:?}\nunfinished tests: {tests}\n{children}")
}

/// Prints the output as it comes, and returns all of it.
fn pass_on(mut output: impl Read) -> String {
    let (mut all, mut buffer, mut stdout) = (Vec::new(), [0; 4096], io::stdout());
    while let Ok(size @ 1..) = output.read(&mut buffer) {
        all.extend(&buffer[..size]);
        let _reader_has_gone = stdout.write_all(&buffer[..size]).and_then(|()| stdout.flush());
    }
    String::from_utf8_lossy(&all).into_owned()
}

/// The tests that the harness has called slow, and has given no outcome for.
fn unfinished(printed: &str) -> Vec<&str> {
    let slow = printed.lines().filter_map(|line| line.split_once(" has been running for over "));
    let names = slow.filter_map(|(start, _)| start.rsplit(' ').next());
    names.filter(|name| !printed.contains(&format!("test {name} ... "))).collect()
}

/// A test that hangs is often waiting for a program that it has started.
fn children_of(pid: u32) -> String {
    let mut ps = Command::new("ps");
    ps.args(["--width=200", "-o", "etime,time,stat,args", "--ppid", &pid.to_string()]);
    kafka_launcher::run(&mut ps).unwrap_or_default()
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

    #[test]
    fn the_slow_tests_that_never_ended_are_named() {
        let printed = "test a::slow has been running for over 60 seconds\n\
            half a log line test a::slow_too has been running for over 60 seconds\n\
            test a::stuck has been running for over 60 seconds\n\
            test a::slow ... ok\n";
        assert_eq!(unfinished(printed), ["a::slow_too", "a::stuck"]);
    }
}

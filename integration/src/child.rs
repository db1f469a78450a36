//! Running part of a test in a process of its own, so that it can be killed or frozen.
//!
//! The child is the same test, run again. It tells itself apart at the top:
//!
//! ```text
//! #[tokio::test]
//! async fn a_killed_reader_loses_nothing() {
//!     if let Some(args) = child::args() {
//!         return read_and_report(&args[0]).await; // calls child::report("...")
//!     }
//!     let mut reader = Child::spawn(&[&topic]);
//!     eventually("some records", async || reader.reports().len() > 100).await;
//!     reader.kill().await;
//! }
//! ```

use std::io::{self, Write};
use std::process::{self, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::task::JoinHandle;

use crate::in_time;

const ARGS_VARIABLE: &str = "MILENA_TEST_CHILD_ARGS";
/// Tells reports from what the test harness prints.
const REPORT_MARK: &str = "child reports: ";

/// In a child, the arguments that it was given. In the test itself, `None`.
pub fn args() -> Option<Vec<String>> {
    let args = env::var(ARGS_VARIABLE).ok()?;
    thread::spawn(|| {
        // The pipe closes when the parent dies, whatever kills it.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    Some(serde_json::from_str(&args).expect("the parent wrote a list of strings"))
}

/// Sends the parent one line. Once this returns, the line arrives even if the child is killed.
pub fn report(line: impl std::fmt::Display) {
    let text = format!("{REPORT_MARK}{line}\n");
    io::stdout().write_all(text.as_bytes()).expect("the parent is gone");
}

/// The current test, running again in another process. It is killed when dropped.
pub struct Child {
    process: tokio::process::Child,
    reports: Arc<Mutex<Vec<String>>>,
    reader: Option<JoinHandle<()>>,
    _lifeline: Option<ChildStdin>,
}

impl Child {
    /// Starts the child. Call it from the test's own body, not from a spawned task.
    pub fn spawn(args: &[&str]) -> Self {
        Self::spawn_with(args, &[])
    }

    /// Like [`spawn`](Self::spawn), with more variables in its environment.
    pub fn spawn_with(args: &[&str], variables: &[(&str, &str)]) -> Self {
        assert!(env::var_os(ARGS_VARIABLE).is_none(), "a child must return at `child::args()`");
        // The harness names each thread after the test that it runs.
        let thread = thread::current();
        let test = thread.name().filter(|name| name.contains("::"));
        let mut command = Command::new(env::current_exe().expect("cannot find the test program"));
        command
            .args([test.expect("this is not a test's own thread"), "--exact", "--nocapture"])
            .env(ARGS_VARIABLE, serde_json::json!(args).to_string())
            .envs(variables.iter().copied());
        Self::start(command)
    }

    /// Starts any program that reports as a child does, and ends when its input does.
    pub(crate) fn start(mut command: Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("cannot start a child");

        let reports = Arc::new(Mutex::new(Vec::new()));
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let sink = Arc::clone(&reports);
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                match line.split_once(REPORT_MARK) {
                    Some((_, report)) => sink.lock().unwrap().push(report.to_owned()),
                    None => println!("child: {line}"),
                }
            }
        });
        Self { _lifeline: process.stdin.take(), process, reports, reader: Some(reader) }
    }

    /// The lines that it has reported so far: all of them, once it has been killed or waited for.
    pub fn reports(&self) -> Vec<String> {
        self.reports.lock().unwrap().clone()
    }

    /// Sends a signal, such as `STOP`, `CONT` or `TERM`.
    pub fn signal(&self, name: &str) {
        let pid = self.process.id().expect("the child has ended");
        kafka_launcher::signal(pid, name).expect("cannot signal the child");
    }

    /// Kills it with SIGKILL.
    pub async fn kill(&mut self) {
        self.process.kill().await.expect("cannot kill the child");
        self.wait().await;
    }

    /// Waits for it to end. It succeeds if its run of the test passed.
    pub async fn wait(&mut self) -> ExitStatus {
        let status = in_time("a child to end", self.process.wait()).await;
        if let Some(reader) = self.reader.take() {
            reader.await.expect("cannot read the child's reports");
        }
        status.expect("cannot wait for the child")
    }
}

//! Programs that run under a deadline, with their output in a file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_launcher::wait_for;

const DEADLINE: Duration = Duration::from_secs(120);
const LINES_SHOWN: usize = 15;

/// A running program, which is killed when this is dropped.
pub(super) struct Job {
    child: Child,
    log: PathBuf,
    started: Instant,
}

impl Job {
    pub(super) fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.env("RUST_BACKTRACE", "0").spawn().context("cannot start it")?;
        Ok(Self { child, log: log.to_owned(), started: Instant::now() })
    }

    /// Waits for it to succeed, and returns its output.
    pub(super) fn finish(mut self) -> Result<String> {
        let status = self.wait(|job| Ok(job.child.try_wait()?))?;
        ensure!(status.success(), "it failed ({status}){}", self.last_words());
        Ok(self.output())
    }

    /// Calls `meanwhile` until a program that should never end has printed `text`.
    pub(super) fn run_until(
        mut self,
        text: &str,
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<String> {
        self.wait(|job| {
            let output = job.output();
            if output.contains(text) {
                return Ok(Some(output));
            }
            if let Some(status) = job.child.try_wait()? {
                bail!("it ended ({status}){}", job.last_words());
            }
            meanwhile()?;
            Ok(None)
        })
    }

    fn wait<T>(&mut self, mut check: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        wait_for(DEADLINE.saturating_sub(self.started.elapsed()), || check(self))?
            .with_context(|| format!("it ran for {DEADLINE:?}{}", self.last_words()))
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn last_words(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        format!(". The end of {}:\n    {}", self.log.display(), last.join("\n    "))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Neither can fail for a reason other than that it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! One run of the user's shell command.

use std::io::ErrorKind;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// Succeeds if the command does, whether or not it reads all of `input`. Dropping the future kills
/// the command and whatever it has started.
pub(super) async fn run(script: &str, input: &[u8]) -> Result<()> {
    let mut shell = Shell::start(script).context("cannot start the shell")?;
    let mut stdin = shell.0.stdin.take().context("the shell has no standard input")?;
    let feed = async move {
        match stdin.write_all(input).await {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome,
        }
    };
    let status = tokio::select! {
        biased;
        Err(error) = feed => return Err(error).context("cannot feed the command"),
        status = shell.0.wait() => status.context("cannot wait for the command")?,
    };
    ensure!(status.success(), "the command ended with {status}");
    Ok(())
}

struct Shell(Child);

impl Shell {
    fn start(script: &str) -> std::io::Result<Self> {
        let (program, option) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
        let mut command = Command::new(program);
        command.args([option, script]).stdin(Stdio::piped()).kill_on_drop(true);
        // In a group of its own it can finish its batch after Ctrl-C, and be killed as a whole.
        #[cfg(unix)]
        command.process_group(0);
        command.spawn().map(Self)
    }
}

#[cfg(unix)]
impl Drop for Shell {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};

        // There is an id only until the shell has been waited for, so it is not someone else's.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _already_gone = kill_process_group(group, Signal::KILL);
        }
    }
}

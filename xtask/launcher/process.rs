//! Starting and stopping processes, so that none is left behind and no stranger is hit.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs its arguments, and kills its own process group when standard input closes. The kernel
/// closes that pipe when the owner dies, so this works where no destructor runs.
const WATCHDOG: &str = r#"exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@""#;

/// Whether a server ends with the process that started it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lifetime {
    Owned,
    Detached,
}

/// Runs a command to its end and returns its standard output. A failure carries all its output.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run `{program}`"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

/// Starts the program and arguments of `server` in a new process group, appending to `log`.
pub(crate) fn spawn(server: &Command, log: &Path, lifetime: Lifetime) -> Result<Child> {
    let mut command = match lifetime {
        Lifetime::Owned => {
            let mut shell = Command::new("sh");
            shell.args(["-c", WATCHDOG, "sh"]).stdin(Stdio::piped());
            shell
        }
        Lifetime::Detached => {
            let mut nohup = Command::new("nohup");
            nohup.stdin(Stdio::null());
            nohup
        }
    };
    let log = File::options().create(true).append(true).open(log)?;
    command.arg(server.get_program()).args(server.get_args());
    Ok(command.stdout(log.try_clone()?).stderr(log).process_group(0).spawn()?)
}

/// Sends a signal, named as `kill -s` names it.
pub fn signal(pid: u32, name: &str) -> Result<()> {
    // The shell's own `kill`, because small systems have no other.
    run(Command::new("sh").args(["-c", &format!("kill -s {name} {pid}")])).map(drop)
}

/// Whether `pid` is a live process with `path` on its command line. Ids are reused, so one read
/// from a file proves nothing alone.
pub(crate) fn runs_with(pid: u32, path: &Path) -> bool {
    let command_line = if Path::new("/proc/self").exists() {
        fs::read(format!("/proc/{pid}/cmdline"))
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .ok()
    } else {
        run(Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()])).ok()
    };
    command_line.is_some_and(|line| line.contains(&*path.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn sleeper() -> Child {
        spawn(Command::new("sleep").arg("120"), "/dev/null".as_ref(), Lifetime::Owned).unwrap()
    }

    #[test]
    fn an_owned_server_dies_when_its_owner_lets_go() {
        let mut child = sleeper();
        drop(child.stdin.take());
        assert_eq!(child.wait().unwrap().signal(), Some(9));
    }

    #[test]
    fn a_process_is_recognised_only_by_its_own_arguments() {
        let this_program = std::env::args().next().unwrap();
        assert!(runs_with(std::process::id(), this_program.as_ref()));
        assert!(!runs_with(std::process::id(), "/another/server.properties".as_ref()));
    }
}

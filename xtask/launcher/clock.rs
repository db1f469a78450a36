//! Running a program under another clock, with `faketime`.

use std::process::Command;

/// `faketime` names a semaphore and some shared memory after its process id. It leaves them behind
/// when it is killed, and a later one that gets the same id refuses to start. Whatever has this
/// shell's own id in its name can only be such a leftover.
const AFTER_CLEARING_LEFTOVERS: &str =
    r#"rm -f /dev/shm/sem.faketime_sem_$$ /dev/shm/faketime_shm_$$; exec faketime -f "$@""#;

/// A command that runs `program` with a clock that is that many seconds ahead.
pub(crate) fn command_ahead(seconds: i32, program: &str) -> Command {
    if seconds == 0 {
        return Command::new(program);
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", AFTER_CLEARING_LEFTOVERS, "sh", &format!("{seconds:+}"), program]);
    shell
}

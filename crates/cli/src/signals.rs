//! Requests to stop. Process 1 of a container ignores a signal that it does not catch, so these are
//! caught from the start, and every wait also waits for them.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{self, SignalKind};

/// The time for tidying up. Docker allows 10 seconds between SIGTERM and SIGKILL.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(7);

/// A signal's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signal(u8);

impl Signal {
    const INTERRUPT: Self = Self(2);
    #[cfg(unix)]
    const TERMINATE: Self = Self(15);

    /// What a shell reports for a process that this signal cut short.
    pub(crate) fn exit_code(self) -> ExitCode {
        ExitCode::from(128 + self.0)
    }
}

pub(crate) struct Signals {
    #[cfg(unix)]
    interrupt: unix::Signal,
    #[cfg(unix)]
    terminate: unix::Signal,
    #[cfg(windows)]
    interrupt: tokio::signal::windows::CtrlC,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            interrupt: unix::signal(SignalKind::interrupt())?,
            #[cfg(unix)]
            terminate: unix::signal(SignalKind::terminate())?,
            #[cfg(windows)]
            interrupt: tokio::signal::windows::ctrl_c()?,
        })
    }

    #[cfg(unix)]
    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Signal::INTERRUPT,
            _ = self.terminate.recv() => Signal::TERMINATE,
        }
    }

    #[cfg(windows)]
    pub(crate) async fn next(&mut self) -> Signal {
        self.interrupt.recv().await;
        Signal::INTERRUPT
    }

    /// Runs `work` to its end, unless a signal comes first.
    pub(crate) async fn interrupt<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Signal> {
        tokio::select! {
            biased;
            signal = self.next() => Err(signal),
            output = work => Ok(output),
        }
    }
}

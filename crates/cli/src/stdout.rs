//! Standard output, with nothing between a write that succeeds and the file or pipe.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};

/// The standard library's handle buffers, and reports success on a descriptor that is not writable.
pub(crate) struct Stdout(File);

/// Whether anybody still reads the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pipe {
    Open,
    Closed,
}

impl Stdout {
    pub(crate) fn open() -> Result<Self> {
        #[cfg(unix)]
        let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
        #[cfg(windows)]
        let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
        Ok(Self(handle.context("cannot open standard output")?.into()))
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }

    /// Blocks until all of `bytes` is written, or the reader has gone.
    pub(crate) fn write(&mut self, mut bytes: &[u8]) -> Result<Pipe> {
        while !bytes.is_empty() {
            let error = match self.0.write(bytes) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(size) => {
                    bytes = &bytes[size..];
                    continue;
                }
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::BrokenPipe => return Ok(Pipe::Closed),
                ErrorKind::Interrupted => {}
                // Another process that shares the pipe has made it non-blocking.
                ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(1)),
                _ => return Err(error).context("cannot write to standard output"),
            }
        }
        Ok(Pipe::Open)
    }
}

/// Ends when the reader of a pipe goes away, so that `| head` ends the command even on a quiet
/// topic. Where the system cannot tell, the next write finds out.
pub(crate) async fn closed() {
    #[cfg(unix)]
    {
        use tokio::io::Interest;
        use tokio::net::unix::pipe::Sender;

        // The checked constructor would make the pipe non-blocking, for everyone who shares it.
        if let Ok(Stdout(file)) = Stdout::open()
            && let Ok(output) = Sender::from_file_unchecked(file)
            && output.ready(Interest::ERROR).await.is_ok()
        {
            return;
        }
    }
    std::future::pending().await
}

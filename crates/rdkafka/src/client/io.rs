//! The thread on which a client's tasks run.

use std::{io, thread};

use milena_rdkafka_sys::internal::RunningThread;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Dropping it ends the thread and its tasks, and waits for neither.
pub(super) struct IoThread {
    pub(super) runtime: Handle,
    _alive: oneshot::Sender<()>,
}

impl IoThread {
    pub(super) fn start() -> io::Result<Self> {
        let (alive, dropped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let running = RunningThread::count();
        // Built on its thread, since a runtime must not be dropped inside the caller's.
        thread::Builder::new().name("milena-io".to_owned()).spawn(move || {
            let _running = running;
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(dropped);
                    // A name lookup cannot be interrupted.
                    runtime.shutdown_background();
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        Ok(Self { runtime: started.recv().map_err(io::Error::other)??, _alive: alive })
    }
}

//! A tokio runtime on a thread of its own.

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};

/// Dropping it ends the thread, and the tasks that are left on it, without waiting for them.
pub(crate) struct RuntimeThread {
    handle: Handle,
    _running: oneshot::Sender<()>,
}

impl RuntimeThread {
    pub(crate) fn start(name: &str) -> Result<Self> {
        let cannot_start = |error: std::io::Error| {
            Error::new(ErrorKind::Internal, format!("cannot start the thread {name}"))
                .caused_by(error)
        };
        let runtime = Builder::new_current_thread().enable_all().thread_name(name).build();
        let runtime = Detached(Some(runtime.map_err(cannot_start)?));
        let (running, ended) = oneshot::channel();
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(move || runtime.block_on(ended)).map_err(cannot_start)?;
        Ok(Self { handle, _running: running })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// A runtime that can be dropped anywhere. A plain one waits for its blocking calls, and for that
/// reason panics when it is dropped in async code.
pub(crate) struct Detached(Option<tokio::runtime::Runtime>);

impl Detached {
    /// A runtime of which only `spawn_blocking` is used. It starts as many threads as there are
    /// calls at once, reuses them, and ends each after 10 idle seconds.
    pub(crate) fn blocking_pool(name: &str) -> Result<Self> {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.max_blocking_threads(usize::MAX / 2).thread_name(name).build();
        let cannot_start = Error::new(ErrorKind::Internal, "cannot start a pool of threads");
        Ok(Self(Some(runtime.map_err(|error| cannot_start.caused_by(error))?)))
    }
}

impl std::ops::Deref for Detached {
    type Target = tokio::runtime::Runtime;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("the runtime is present until the drop")
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

//! Keeps a task that was just woken from being stuck behind a handler that blocks.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinSet;

use crate::sync::lock;

/// Tokio keeps the task that was woken last for the thread that woke it, which may be about to
/// block in the handler. A *stand-in* is an empty task that takes that place, so that any thread
/// can run the other. Stand-ins are used again, since a call must not cost a task.
#[derive(Default)]
pub(super) struct StandIns {
    tasks: Mutex<JoinSet<()>>,
    idle: Arc<Mutex<Vec<Waker>>>,
}

impl StandIns {
    /// Lets any thread run the task that this one has just woken.
    pub(super) fn share_woken_task(&self) {
        let idle = lock(&self.idle).pop();
        if let Some(stand_in) = idle {
            return stand_in.wake();
        }
        if Handle::try_current().is_ok_and(|it| it.runtime_flavor() != RuntimeFlavor::CurrentThread)
        {
            let idle = self.idle.clone();
            lock(&self.tasks).spawn(poll_fn(move |cx| {
                LAST_ON_THREAD.set(Some(LastRun { waker: cx.waker().clone(), idle: idle.clone() }));
                Poll::Pending
            }));
        }
    }
}

thread_local! {
    /// A task that is woken while it still runs stays on its own thread, and takes no other's
    /// place. So a stand-in counts as idle only once its thread has gone on to the next, or ended.
    static LAST_ON_THREAD: Cell<Option<LastRun>> = const { Cell::new(None) };
}

/// Lists its stand-in as idle when it is dropped.
struct LastRun {
    waker: Waker,
    idle: Arc<Mutex<Vec<Waker>>>,
}

impl Drop for LastRun {
    fn drop(&mut self) {
        lock(&self.idle).push(self.waker.clone());
    }
}

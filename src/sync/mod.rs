//! Small tools for locks and tasks.

#[cfg(test)]
pub(crate) mod model;
#[cfg(test)]
mod models;
mod preemptible;
pub(crate) mod queue;
mod thread;

use std::any::Any;
#[cfg(not(test))]
pub(crate) use std::sync::MutexGuard;
use std::sync::atomic::Ordering;

use tokio::task::JoinHandle;

#[cfg(test)]
pub(crate) use model::{MutexGuard, lock};
pub(crate) use preemptible::{
    AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Notify, Preemptible, Semaphore,
};
pub(crate) use thread::{Detached, RuntimeThread};

use crate::error::{Error, Result};

/// Ignores poisoning: the panic is reported where it happened, and must not spread to `Drop`s.
#[cfg(not(test))]
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The message of a caught panic.
pub(crate) fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Ends a task when its owner is dropped. That needs no runtime.
pub(crate) struct AbortOnDrop<T>(pub(crate) JoinHandle<T>);

impl<T> AbortOnDrop<Result<T>> {
    pub(crate) async fn join(&mut self) -> Result<T> {
        (&mut self.0).await.unwrap_or_else(|end| Err(Error::from_join(end)))
    }
}

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A one-time signal that tasks can wait for. Once raised, it stays raised.
#[derive(Default)]
pub(crate) struct Flag {
    raised: AtomicBool,
    waiters: Notify,
}

impl Flag {
    pub(crate) fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        self.waiters.notify_waiters();
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::SeqCst)
    }

    pub(crate) async fn wait(&self) {
        let notified = self.waiters.notified();
        if !self.is_raised() {
            notified.await;
        }
    }
}

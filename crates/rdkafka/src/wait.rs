//! Waiting, on threads that may or may not belong to an executor.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::logging::error;
use crate::util::Timeout;

/// No state here is left half changed by a panic, so poisoning means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the application's callbacks where a panic has no caller to go to. Says whether they
/// returned.
pub(crate) fn surviving_panics(callbacks: impl FnOnce()) -> bool {
    let returned = catch_unwind(AssertUnwindSafe(callbacks)).is_ok();
    if !returned {
        error!("a callback of a Kafka client panicked");
    }
    returned
}

/// When a call gives up, if ever.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: impl Into<Timeout>) -> Self {
        Self(match timeout.into() {
            Timeout::After(time) => Instant::now().checked_add(time),
            Timeout::Never => None,
        })
    }

    pub(crate) fn remaining(self) -> Duration {
        self.0.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.remaining().is_zero()
    }

    /// Blocks the thread on a future whose work is done elsewhere. `None` is a timeout.
    pub(crate) fn block_on<T>(self, future: impl Future<Output = T>) -> Option<T> {
        let parker = Arc::new(Parker::default());
        let waker = Waker::from(parker.clone());
        // Inside a tokio task that has spent its budget, tokio's channels would wait for a
        // scheduler that this call is blocking.
        let mut future = pin!(tokio::task::unconstrained(future));
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            if self.has_passed() {
                return None;
            }
            parker.park(self.remaining());
        }
    }
}

/// Not `thread::park`, whose token belongs to whichever executor runs on the thread.
#[derive(Default)]
struct Parker {
    woken: Mutex<bool>,
    wakes: Condvar,
}

impl Parker {
    fn park(&self, time: Duration) {
        let time = time.min(Duration::from_secs(3600));
        let waited = self.wakes.wait_timeout_while(lock(&self.woken), time, |woken| !*woken);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *lock(&self.woken) = true;
        self.wakes.notify_one();
    }
}

pub(crate) type Callback = Arc<dyn Fn() + Send + Sync>;

/// Wakes the callers that wait on a queue, and runs its non-empty callback.
#[derive(Default)]
pub(crate) struct QueueNotifier {
    listeners: Notify,
    callback: Mutex<Option<(Callback, Handle)>>,
}

impl QueueNotifier {
    /// The future ends at the first notification after this call, even one that comes before it is
    /// polled.
    pub(crate) fn listen(&self) -> Notified<'_> {
        self.listeners.notified()
    }

    /// Wakes the waiting callers without running the callback, for a queue that was not empty.
    pub(crate) fn wake_listeners(&self) {
        self.listeners.notify_waiters();
    }

    pub(crate) fn notify(&self) {
        self.wake_listeners();
        let callback = lock(&self.callback).clone();
        if let Some((callback, runtime)) = callback {
            // The caller may hold a lock, so the application's callback runs in a task.
            runtime.spawn(async move { callback() });
        }
    }

    pub(crate) fn set_callback(&self, callback: Option<(Callback, Handle)>) {
        let _dropped_outside_the_lock = std::mem::replace(&mut *lock(&self.callback), callback);
    }
}

impl Wake for QueueNotifier {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}

/// Runs when a callback returns or panics.
pub(crate) struct Finally<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

//! How the drop-in's clients stand behind the functions in [`bindings`](crate::bindings).

use std::any::Any;
use std::ffi::CString;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::NativeClient;
use crate::types::RDKafkaErrorCode;

/// A client of any series.
pub trait Backend: Any + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The member id, which is empty outside a group.
    fn member_id(&self) -> String;

    /// Raises a fatal error, and returns whether it is the first.
    fn fail(&self, code: RDKafkaErrorCode, reason: String) -> bool;
}

/// A handle for a client. This is no method, so that applications do not come across it.
pub fn native_client(name: &str, backend: Arc<dyn Backend>) -> NativeClient {
    NativeClient { name: CString::new(name).unwrap_or_default(), backend }
}

/// The client behind a handle.
pub fn backend(client: &NativeClient) -> &dyn Backend {
    &*client.backend
}

/// librdkafka's text for a code.
pub fn description(code: RDKafkaErrorCode) -> &'static str {
    code.text()
}

static THREADS: Mutex<usize> = Mutex::new(0);
static THREAD_ENDED: Condvar = Condvar::new();

/// Counts as one client's thread until it is dropped.
pub struct RunningThread(());

impl RunningThread {
    /// Starts to count a thread.
    pub fn count() -> Self {
        *threads() += 1;
        Self(())
    }
}

impl Drop for RunningThread {
    fn drop(&mut self) {
        *threads() -= 1;
        THREAD_ENDED.notify_all();
    }
}

pub(crate) fn threads() -> MutexGuard<'static, usize> {
    THREADS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns whether all have ended.
pub(crate) fn wait_for_threads(timeout: Duration) -> bool {
    let waited = THREAD_ENDED.wait_timeout_while(threads(), timeout, |count| *count > 0);
    *waited.unwrap_or_else(PoisonError::into_inner).0 == 0
}

//! Timeouts, clocks, opaque values and async runtimes.

use std::ffi::{CStr, c_char, c_void};
use std::ops::SubAssign;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::bindings::RD_KAFKA_VERSION;

/// The librdkafka release whose behaviour this crate follows, as a number and as text.
pub fn get_rdkafka_version() -> (i32, String) {
    let [major, minor, patch, _] = RD_KAFKA_VERSION.to_be_bytes();
    (RD_KAFKA_VERSION, format!("{major}.{minor}.{patch}"))
}

/// How long a call may wait. A `Duration` converts to one, and so does `None`, for no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    /// This long.
    After(Duration),
    /// For as long as it takes.
    Never,
}

/// Stops at zero. Nothing shortens [`Never`](Timeout::Never).
impl SubAssign for Timeout {
    fn sub_assign(&mut self, other: Self) {
        match (self, other) {
            (Self::After(left), Self::After(spent)) => *left = left.saturating_sub(spent),
            (Self::After(left), Self::Never) => *left = Duration::ZERO,
            (Self::Never, _) => {}
        }
    }
}

impl From<Duration> for Timeout {
    fn from(time: Duration) -> Self {
        Self::After(time)
    }
}

impl From<Option<Duration>> for Timeout {
    fn from(time: Option<Duration>) -> Self {
        time.map_or(Self::Never, Self::After)
    }
}

/// Milliseconds from the Unix epoch to `time`, or 0 for an earlier time.
pub fn millis_to_epoch(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Milliseconds since the Unix epoch.
pub fn current_time_millis() -> i64 {
    millis_to_epoch(SystemTime::now())
}

/// A value that can wait in a pointer's worth of space, from a send until its delivery report.
#[allow(unsafe_code, reason = "rdkafka's trait has an unsafe method")]
pub trait IntoOpaque: Send + Sync + Sized {
    /// Gives up the value.
    fn into_ptr(self) -> *mut c_void;

    /// Takes the value back.
    ///
    /// # Safety
    ///
    /// The pointer must come from this type's [`into_ptr`](Self::into_ptr), and be used once.
    unsafe fn from_ptr(_: *mut c_void) -> Self;
}

#[allow(unsafe_code, reason = "the trait's method is unsafe")]
mod opaque {
    use super::{Arc, IntoOpaque, c_void};

    impl IntoOpaque for () {
        fn into_ptr(self) -> *mut c_void {
            std::ptr::null_mut()
        }

        unsafe fn from_ptr(_: *mut c_void) -> Self {}
    }

    impl IntoOpaque for usize {
        fn into_ptr(self) -> *mut c_void {
            std::ptr::without_provenance_mut(self)
        }

        unsafe fn from_ptr(ptr: *mut c_void) -> Self {
            ptr.addr()
        }
    }

    impl<T: Send + Sync> IntoOpaque for Box<T> {
        fn into_ptr(self) -> *mut c_void {
            Self::into_raw(self).cast()
        }

        unsafe fn from_ptr(ptr: *mut c_void) -> Self {
            // SAFETY: the caller passes what `into_ptr` gave, once.
            unsafe { Self::from_raw(ptr.cast()) }
        }
    }

    impl<T: Send + Sync> IntoOpaque for Arc<T> {
        fn into_ptr(self) -> *mut c_void {
            Self::into_raw(self).cast_mut().cast()
        }

        unsafe fn from_ptr(ptr: *mut c_void) -> Self {
            // SAFETY: the caller passes what `into_ptr` gave, once.
            unsafe { Self::from_raw(ptr.cast_const().cast()) }
        }
    }
}

/// Copies a C string. Bytes that are not UTF-8 become U+FFFD.
///
/// # Safety
///
/// `cstr` must point to bytes that end in a NUL.
#[allow(unsafe_code, reason = "it takes a pointer")]
pub unsafe fn cstr_to_owned(cstr: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(cstr) }.to_string_lossy().into_owned()
}

/// The application's executor. Only the wait for room in a full producer queue uses it.
pub trait AsyncRuntime: Send + Sync + 'static {
    /// What [`delay_for`](Self::delay_for) returns.
    type Delay: Future<Output = ()> + Send;

    /// Runs a task in the background.
    fn spawn<T>(task: T)
    where
        T: Future<Output = ()> + Send + 'static;

    /// A future that is ready after `duration`.
    fn delay_for(duration: Duration) -> Self::Delay;
}

/// The runtime that the cargo features choose.
#[cfg(feature = "tokio")]
pub type DefaultRuntime = TokioRuntime;

/// The runtime that the cargo features choose.
#[cfg(all(feature = "naive-runtime", not(feature = "tokio")))]
pub type DefaultRuntime = NaiveRuntime;

/// No cargo feature chooses a runtime, so the application must name one.
#[cfg(not(any(feature = "naive-runtime", feature = "tokio")))]
pub type DefaultRuntime = ();

/// The tokio runtime on which the caller runs.
#[cfg(feature = "tokio")]
pub struct TokioRuntime;

#[cfg(feature = "tokio")]
impl AsyncRuntime for TokioRuntime {
    type Delay = tokio::time::Sleep;

    fn spawn<T>(task: T)
    where
        T: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(task);
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        tokio::time::sleep(duration)
    }
}

/// A thread for each task and each delay, for programs with no executor of their own.
#[cfg(feature = "naive-runtime")]
pub struct NaiveRuntime;

#[cfg(feature = "naive-runtime")]
mod naive {
    use futures_channel::oneshot::{self, Canceled, Receiver};
    use futures_util::future::{FutureExt, Map};

    use super::{AsyncRuntime, Duration, NaiveRuntime};

    impl AsyncRuntime for NaiveRuntime {
        type Delay = Map<Receiver<()>, fn(Result<(), Canceled>)>;

        fn spawn<T>(task: T)
        where
            T: Future<Output = ()> + Send + 'static,
        {
            std::thread::spawn(|| futures_executor::block_on(task));
        }

        fn delay_for(duration: Duration) -> Self::Delay {
            let (alive, ended) = oneshot::channel::<()>();
            std::thread::spawn(move || {
                std::thread::sleep(duration);
                drop(alive);
            });
            ended.map(drop)
        }
    }
}

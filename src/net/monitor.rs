//! Watching a connection from outside, without keeping it open.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use super::connection::RequestSender;
use super::transfer::Transfer;
use crate::error::Error;
use crate::sync::{Flag, Notify, lock};

/// How long a response may take before the client checks whether the broker is alive, or tries
/// another.
pub(crate) const OVERDUE_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Signals {
    overdue: Notify,
    ended: Flag,
    failure: OnceLock<Error>,
    last_transfer: Mutex<Option<Transfer>>,
    round_trip_micros: AtomicU32,
}

impl Signals {
    pub(super) fn take_last_transfer(&self) -> Option<Transfer> {
        lock(&self.last_transfer).take()
    }

    pub(super) fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip_micros.load(Relaxed).into())
    }
}

/// The driver's side. Dropping it tells the monitor that the connection has ended.
#[derive(Default)]
pub(super) struct Reporter(Arc<Signals>);

impl Reporter {
    pub(super) fn signals(&self) -> Arc<Signals> {
        self.0.clone()
    }

    pub(super) fn overdue(&self) {
        self.0.overdue.notify_one();
    }

    pub(super) fn transferred(&self, transfer: Transfer) {
        *lock(&self.0.last_transfer) = Some(transfer);
    }

    pub(super) fn set_round_trip(&self, time: Duration) {
        self.0.round_trip_micros.store(time.as_micros().try_into().unwrap_or(u32::MAX), Relaxed);
    }

    pub(super) fn failed(&self, error: &Error) {
        self.0.failure.get_or_init(|| error.clone());
    }

    /// Why the monitor has closed the connection, if it has.
    pub(super) fn reason_to_close(&self) -> Option<Error> {
        self.0.failure.get().cloned()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.0.ended.raise();
    }
}

pub(crate) struct Monitor {
    signals: Arc<Signals>,
    request_sender: Weak<RequestSender>,
}

impl Monitor {
    pub(super) fn new(signals: Arc<Signals>, request_sender: Weak<RequestSender>) -> Self {
        Self { signals, request_sender }
    }

    /// Waits until the broker has given no sign of life for a while, though one is due. That repeats
    /// for as long as it lasts.
    pub(crate) async fn overdue(&self) {
        self.signals.overdue.notified().await;
    }

    /// Waits for the connection's end. There is no error if the client had no more use for it.
    pub(crate) async fn ended(&self) -> Option<&Error> {
        self.signals.ended.wait().await;
        self.signals.failure.get()
    }

    /// Closes the connection, and fails its requests with `reason`.
    pub(crate) fn close(&self, reason: Error) {
        self.signals.failure.get_or_init(|| reason);
        if let Some(request_sender) = self.request_sender.upgrade() {
            request_sender.close();
        }
    }
}

//! The options of an admin call.

use std::time::Duration;

use milena::admin::Admin;

use crate::client::ClientInner;
use crate::util::Timeout;
use crate::wait::Deadline;

/// The options of an admin call.
#[derive(Default)]
pub struct AdminOptions {
    request_timeout: Option<Timeout>,
    operation_timeout: Option<Timeout>,
    broker_id: Option<i32>,
    validate_only: bool,
}

impl AdminOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time for the whole call. The default is `socket.timeout.ms`.
    pub fn request_timeout<T: Into<Timeout>>(self, timeout: Option<T>) -> Self {
        Self { request_timeout: timeout.map(Into::into), ..self }
    }

    /// How long the broker waits for a change to topics before it answers `RequestTimedOut`. With
    /// zero, a change that has been started counts as made. By default the broker has most of the
    /// request timeout.
    pub fn operation_timeout<T: Into<Timeout>>(self, timeout: Option<T>) -> Self {
        Self { operation_timeout: timeout.map(Into::into), ..self }
    }

    /// Has the broker check a change without making it. A deletion, which brokers cannot check that
    /// way, then fails.
    pub fn validate_only(self, validate_only: bool) -> Self {
        Self { validate_only, ..self }
    }

    /// Sends to this broker what would otherwise go to the controller.
    pub fn broker_id<T: Into<Option<i32>>>(self, broker_id: T) -> Self {
        Self { broker_id: broker_id.into(), ..self }
    }

    /// Whether a broker's REQUEST_TIMED_OUT for a topic is a success. rdkafka passes
    /// [`Never`](Timeout::Never) as -1, which librdkafka treats as it does zero.
    pub(super) fn only_starts_changes(&self) -> bool {
        matches!(self.operation_timeout, Some(Timeout::Never | Timeout::After(Duration::ZERO)))
    }

    pub(super) fn apply(&self, client: &ClientInner) -> Admin {
        let time = match self.request_timeout {
            Some(timeout) => Deadline::after(timeout).remaining(),
            None => client.config.interval("socket.timeout.ms").unwrap_or(Duration::MAX),
        };
        let mut admin = client.admin.with_timeout(time);
        if let Some(Timeout::After(time)) = self.operation_timeout {
            admin = admin.with_operation_timeout(time);
        }
        if let Some(id) = self.broker_id {
            admin = admin.with_broker(id);
        }
        if self.validate_only { admin.validate_only() } else { admin }
    }
}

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

    /// Has no effect: the broker may always take most of the request timeout to finish a change.
    pub fn operation_timeout<T: Into<Timeout>>(self, _timeout: Option<T>) -> Self {
        self
    }

    /// Has the broker check a change without making it. A deletion, which brokers cannot check that
    /// way, then fails.
    pub fn validate_only(self, validate_only: bool) -> Self {
        Self { validate_only, ..self }
    }

    /// Has no effect: each item goes to the broker that must handle it.
    pub fn broker_id<T: Into<Option<i32>>>(self, _broker_id: T) -> Self {
        self
    }

    pub(super) fn apply(&self, client: &ClientInner) -> Admin {
        let time = match self.request_timeout {
            Some(timeout) => Deadline::after(timeout).remaining(),
            None => client.config.interval("socket.timeout.ms").unwrap_or(Duration::MAX),
        };
        let admin = client.admin.with_timeout(time);
        if self.validate_only { admin.validate_only() } else { admin }
    }
}

//! The ways to send one request of an admin call.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::wire_millis;
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::wire::Request;

/// One attempt at one broker.
pub(in crate::admin) struct Call {
    pub(super) connection: Connection,
    pub(super) deadline: Instant,
    pub(super) request_timeout: Duration,
    pub(super) operation_timeout: Option<Duration>,
    pub(super) validate_only: bool,
}

impl Call {
    pub(in crate::admin) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// How long the broker may work: by default, short enough that its answer beats the deadline.
    pub(in crate::admin) fn timeout_ms(&self) -> i32 {
        wire_millis(self.operation_timeout.unwrap_or(self.remaining().mul_f32(0.9)))
    }

    pub(in crate::admin) fn validate_only(&self) -> bool {
        self.validate_only
    }

    /// Sends a request that only reads.
    pub(in crate::admin) async fn read<R: Request + 'static>(
        &self,
        request: &R,
    ) -> Result<R::Response> {
        self.read_at(request, self.connection.version::<R>()?).await
    }

    pub(in crate::admin) async fn read_at<R: Request + 'static>(
        &self,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        let response = self.connection.send(request, version, self.request_timeout).await;
        response.map_err(|error| error.maybe_written(false))
    }

    /// Sends a change that carries [`validate_only`](Self::validate_only) itself.
    pub(in crate::admin) async fn submit<R: Request + 'static>(
        &self,
        request: &R,
    ) -> Result<R::Response> {
        let version = self.connection.version::<R>()?;
        self.connection.send(request, version, self.remaining() + self.request_timeout).await
    }

    /// Sends a change whose request has no `validate_only` field. It is refused if the caller only
    /// wants to validate.
    pub(in crate::admin) async fn change<R: Request + 'static>(
        &self,
        request: &R,
    ) -> Result<R::Response> {
        if self.validate_only {
            let problem = format!("{} has no way to validate without applying", R::NAME);
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        self.submit(request).await
    }

    fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

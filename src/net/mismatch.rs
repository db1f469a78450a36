//! Telling a wrong `security.protocol` from an outage.
//!
//! A listener that wants SASL, or that does not speak TLS, just closes the connection. So does a
//! proxy whose broker is down. One more request tells them apart. It is sent only until the client
//! has had a request served, after which its settings are known to be right.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kafka_protocol::messages::SaslHandshakeRequest;

use super::channel::Channel;
use super::sasl;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::wire::Versions;

/// What a client's connections have shown so far.
#[derive(Default)]
pub(super) struct MismatchDetector {
    served: AtomicBool,
    lost_without_sasl: AtomicBool,
}

impl MismatchDetector {
    pub(super) fn served(&self) {
        if !self.served.load(Relaxed) {
            self.served.store(true, Relaxed);
        }
    }

    pub(super) fn may_be_mismatch(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Connection && !self.served.load(Relaxed)
    }

    /// Notes that a connection with no SASL session failed in the middle of a request.
    pub(super) fn lost_without_sasl(&self, error: Error) -> Error {
        if !self.may_be_mismatch(&error) {
            return error;
        }
        self.lost_without_sasl.store(true, Relaxed);
        error.context("at the first request, as when a listener wants SASL")
    }

    pub(super) fn suspects_need_for_sasl(&self) -> bool {
        self.lost_without_sasl.load(Relaxed)
    }

    /// After such a loss, asks for a mechanism that nobody has. A SASL listener lists its own, and
    /// any other says that it expected no SASL, and carries on.
    pub(super) async fn check_need_for_sasl(
        &self,
        channel: &mut Channel,
        versions: &Versions,
    ) -> Result<()> {
        let suspected = self.lost_without_sasl.swap(false, Relaxed) && !self.served.load(Relaxed);
        let (true, Ok(version)) = (suspected, versions.pick::<SaslHandshakeRequest>()) else {
            return Ok(());
        };
        let response = channel.call(&sasl::handshake_request("NONE"), version).await?;
        let refused = ErrorCode::new(response.error_code) == ErrorCode::UNSUPPORTED_SASL_MECHANISM;
        if !refused || response.mechanisms.is_empty() {
            return Ok(());
        }
        let offer = sasl::offered(&response);
        Err(Error::new(ErrorKind::Authentication, format!("the listener requires SASL ({offer})"))
            .advise("set security.protocol to SASL_SSL or SASL_PLAINTEXT, and give credentials"))
    }
}

/// Fails if a peer that closed a TLS handshake answers ApiVersions in the clear. The request holds
/// none of the application's settings, and the connection is used for nothing else.
#[cfg(feature = "tls")]
pub(super) async fn check_not_plaintext(
    stream: super::connector::Stream,
    meter: &std::sync::Arc<crate::metrics::BrokerMeter>,
) -> Result<()> {
    let mut channel = Channel::new(stream, Default::default(), meter.clone());
    match channel.call(&crate::wire::api_versions_request(), 0).await {
        Ok(_) => Err(Error::new(ErrorKind::Tls, "the listener does not use TLS")
            .advise("use a TLS listener's port, or set security.protocol to match this one")),
        Err(_) => Ok(()),
    }
}

//! One connection's SASL session, and its renewal before the broker ends it (KIP-368).

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tokio::time::Instant;

use super::{Exchange, Sasl};
use crate::config::Address;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::channel::Channel;
use crate::wire::{self, Versions};

/// Brokers refuse a second renewal within a second.
const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
/// The broker checks the session when it reads a request, which can be some time after it was sent.
const LEAST_MARGIN: Duration = Duration::from_secs(5);

pub(in crate::net) struct SaslSession {
    sasl: Arc<Sasl>,
    address: Address,
    handshake_version: i16,
    authenticate_version: i16,
    rng: Rng,
    renew_at: Option<Instant>,
    last_renewal: Option<Instant>,
}

impl SaslSession {
    pub(in crate::net) async fn open(
        sasl: &Arc<Sasl>,
        channel: &mut Channel,
        address: &Address,
        versions: &Versions,
        rng: Rng,
    ) -> Result<Self> {
        let mut session = Self {
            sasl: sasl.clone(),
            address: address.clone(),
            handshake_version: versions.pick::<SaslHandshakeRequest>()?,
            authenticate_version: versions.pick::<SaslAuthenticateRequest>()?,
            rng,
            renew_at: None,
            last_renewal: None,
        };
        session.authenticate(channel).await?;
        Ok(session)
    }

    pub(in crate::net) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|at| at <= Instant::now())
    }

    /// Nothing may be in flight. Any failure only costs the connection: some services refuse a
    /// renewal to credentials that they accept on a new one, so only the next dial can show that
    /// they are wrong.
    pub(in crate::net) async fn renew(&mut self, channel: &mut Channel) -> Result<()> {
        if let Some(last) = self.last_renewal {
            tokio::time::sleep_until(last + BETWEEN_RENEWALS).await;
        }
        let limit = channel.settings.connect_timeout;
        let outcome = tokio::time::timeout(limit, self.authenticate(channel)).await;
        self.last_renewal = Some(Instant::now());
        let cause = match outcome {
            Ok(Ok(())) => {
                tracing::debug!(server.address = %self.address, "renewed the SASL session");
                return Ok(());
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {limit:?}"),
        };
        // As text, so that the broker's code does not make it look final.
        let error = Error::new(ErrorKind::Connection, "cannot renew the session").caused_by(cause);
        tracing::info!(server.address = %self.address, %error, "reconnecting");
        channel.meter.failed(&error);
        Err(error)
    }

    async fn authenticate(&mut self, channel: &mut Channel) -> Result<()> {
        let name = self.sasl.name();
        let in_context = |error: Error| error.context(format_args!("SASL {name}"));
        self.agree_on_mechanism(channel).await.map_err(in_context)?;
        let exchange = Exchange::new(channel, &self.address, self.authenticate_version);
        let lifetime = exchange
            .run(self.sasl.mechanism())
            .await
            .map_err(unless_throttled)
            .map_err(in_context)?;
        self.renew_at = lifetime.map(|all| Instant::now() + usable(all, &mut self.rng));
        Ok(())
    }

    async fn agree_on_mechanism(&self, channel: &mut Channel) -> Result<()> {
        let request = handshake_request(self.sasl.name());
        let response = channel.call(&request, self.handshake_version).await?;
        Error::check(response.error_code).map_err(|error| match error.code() {
            Some(ErrorCode::UNSUPPORTED_SASL_MECHANISM) => error.advise(offered(&response)),
            Some(ErrorCode::ILLEGAL_SASL_STATE) if self.renew_at.is_none() => error
                .advise("use a SASL listener's port, or set security.protocol to match this one"),
            _ => error,
        })
    }
}

/// MSK limits the rate of new connections, and refuses the rest as if their credentials were wrong.
fn unless_throttled(error: Error) -> Error {
    let text = error.to_string();
    if error.kind() != ErrorKind::Authentication || !text.contains("Too many connects") {
        return error;
    }
    // As text, so that the broker's code does not make it look final.
    Error::new(ErrorKind::Connection, "the broker is throttling new connections").caused_by(text)
}

/// The part of a lifetime before the renewal. The jitter keeps connections from renewing together.
fn usable(lifetime: Duration, rng: &mut Rng) -> Duration {
    let margin = lifetime.mul_f64(0.05 + 0.1 * rng.f64());
    lifetime - margin.max(LEAST_MARGIN.min(lifetime / 2))
}

pub(in crate::net) fn handshake_request(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(wire::str_bytes(mechanism))
}

pub(in crate::net) fn offered(response: &SaslHandshakeResponse) -> String {
    let shown = |name: &str| name.escape_default().take(40).collect::<String>();
    let names: Vec<String> = response.mechanisms.iter().take(10).map(|name| shown(name)).collect();
    format!("it offers {}", names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewals_are_spread_over_85_to_95_percent_of_a_long_lifetime() {
        let mut rng = Rng::with_seed(1);
        let seconds: Vec<u64> =
            (0..500).map(|_| usable(Duration::from_secs(1000), &mut rng).as_secs()).collect();
        assert!(seconds.iter().all(|s| (850..=950).contains(s)));
        assert!(seconds.iter().any(|&s| s < 860) && seconds.iter().any(|&s| s > 940));
    }

    #[test]
    fn a_short_lifetime_keeps_a_wider_margin() {
        let mut rng = Rng::with_seed(1);
        assert_eq!(usable(Duration::from_secs(20), &mut rng), Duration::from_secs(15));
        assert_eq!(usable(Duration::from_millis(2), &mut rng), Duration::from_millis(1));
    }
}

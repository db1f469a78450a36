//! From an address to a connection that is ready for requests.

use std::fmt;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use kafka_protocol::messages::ApiVersionsRequest;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::channel::Channel;
use super::connection::Pipe;
use super::connector::Stream;
use super::driver::Driver;
use super::mismatch::Evidence;
use super::sasl::{Sasl, Session};
use super::security::Security;
use super::{Connection, DynConnector};
use crate::config::{Address, ClientSettings};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::metrics::{BrokerMeter, Meters};
use crate::sync::lock;
use crate::wire::{self, Request, Versions};

/// Some services drop the connection over an ApiVersions version that they do not know, instead of
/// refusing it. These are tried next, each on a new connection.
const VERSIONS_AFTER_RESET: [i16; 2] = [3, 0];

/// Where a connection leads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// `None` for a bootstrap address.
    pub(crate) broker: Option<i32>,
    pub(crate) address: Address,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.broker {
            Some(id) => write!(f, "broker {id} ({})", self.address),
            None => write!(f, "broker {}", self.address),
        }
    }
}

pub(crate) struct Dialer {
    settings: Arc<ClientSettings>,
    security: Security,
    connector: Arc<dyn DynConnector>,
    runtime: Handle,
    meters: Meters,
    rng: Mutex<Rng>,
    evidence: Arc<Evidence>,
}

/// A connection attempt that failed.
enum Failure {
    /// The peer accepted the connection, and closed it at the first request.
    Reset(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Dialer {
    pub(crate) fn new(
        settings: ClientSettings,
        security: Security,
        connector: Arc<dyn DynConnector>,
        runtime: Handle,
        rng: Rng,
    ) -> Self {
        Self {
            settings: Arc::new(settings),
            security,
            connector,
            runtime,
            meters: Meters::default(),
            rng: Mutex::new(rng),
            evidence: Arc::default(),
        }
    }

    pub(crate) fn sasl(&self) -> Option<&Sasl> {
        self.security.sasl.as_deref()
    }

    pub(crate) fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.meters
    }

    /// Every step is under the one deadline. A failure is retriable unless it shows that the
    /// address or the settings are wrong.
    pub(crate) async fn dial(&self, endpoint: Endpoint) -> Result<Connection> {
        let meter = self.meters.broker(endpoint.broker, &endpoint.address);
        let limit = self.settings.connect_timeout;
        let mut stage = "connecting";
        let outcome = tokio::time::timeout(limit, self.establish(&endpoint, &meter, &mut stage));
        let outcome = outcome.await.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Timeout, format!("no answer within {limit:?} while {stage}")))
        });
        outcome.map_err(|error| {
            let retriable = error.is_retriable() && error.kind() != ErrorKind::Protocol;
            let error = error.retriable(retriable).maybe_written(false).at_broker(&endpoint);
            tracing::debug!(server.address = %endpoint.address, %error, "cannot connect");
            meter.failed(&error);
            error
        })
    }

    async fn establish(
        &self,
        endpoint: &Endpoint,
        meter: &Arc<BrokerMeter>,
        stage: &mut &'static str,
    ) -> Result<Connection> {
        let mut version = *ApiVersionsRequest::VERSIONS.end();
        let mut lower = VERSIONS_AFTER_RESET.into_iter();
        loop {
            match self.attempt(endpoint, meter, version, stage).await {
                Ok(connection) => return Ok(connection),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::Reset(error)) => {
                    version = lower.next().ok_or_else(|| {
                        error.context("at the first request").advise(
                            "if this goes on, check that security.protocol matches the listener",
                        )
                    })?;
                }
            }
        }
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        meter: &Arc<BrokerMeter>,
        version: i16,
        stage: &mut &'static str,
    ) -> Result<Connection, Failure> {
        let address = &endpoint.address;
        *stage = "connecting";
        let stream = self.open(address).await?;
        #[cfg(feature = "tls")]
        let stream = self.encrypt(stream, address, meter, stage).await?;
        let mut channel = Channel::new(stream, self.settings.clone(), meter.clone());

        *stage = "asking for the API versions";
        let versions = Arc::new(negotiate(&mut channel, version).await?);

        *stage = "authenticating";
        let session = match &self.security.sasl {
            Some(sasl) => {
                let rng = lock(&self.rng).fork();
                Some(Session::open(sasl, &mut channel, address, &versions, rng).await?)
            }
            None => {
                self.evidence.check_need_for_sasl(&mut channel, &versions).await?;
                None
            }
        };

        let (calls, queue) = mpsc::unbounded_channel();
        let driver = Driver::new(channel, session, queue, &self.settings, self.evidence.clone());
        let counted_as_open = meter.connected();
        self.runtime.spawn(async move {
            driver.run().await;
            drop(counted_as_open);
        });
        tracing::debug!(server.address = %address, "connected");
        Ok(Connection { pipe: Pipe::new(endpoint.clone(), self.settings.clone(), calls), versions })
    }

    async fn open(&self, address: &Address) -> Result<Stream> {
        (self.connector.open(&address.host, address.port).await)
            .map_err(|cause| Error::new(ErrorKind::Connection, "cannot connect").caused_by(cause))
    }

    #[cfg(feature = "tls")]
    async fn encrypt(
        &self,
        stream: Stream,
        address: &Address,
        meter: &Arc<BrokerMeter>,
        stage: &mut &'static str,
    ) -> Result<Stream> {
        let Some(tls) = &self.security.tls else { return Ok(stream) };
        *stage = "setting up TLS";
        let outcome = tls.connect(&address.host, stream).await;
        if let Err(error) = &outcome
            && self.evidence.may_be_mismatch(error)
            && let Ok(stream) = self.open(address).await
        {
            super::mismatch::check_not_plaintext(stream, meter).await?;
        }
        outcome
    }
}

/// Asked on every connection: during an upgrade, brokers differ from each other and from what they
/// were a moment ago.
async fn negotiate(channel: &mut Channel, mut version: i16) -> Result<Versions, Failure> {
    loop {
        let response = channel.call(&wire::api_versions_request(), version).await;
        let response = response.map_err(|error| match error.kind() {
            ErrorKind::Connection => Failure::Reset(error),
            _ => Failure::Other(error),
        })?;
        match Error::check(response.error_code) {
            Ok(()) => return Ok(Versions::from_response(&response)),
            Err(error) if error.has_code(ErrorCode::UNSUPPORTED_VERSION) => {
                version = wire::api_versions_fallback(&response, version).ok_or(error)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

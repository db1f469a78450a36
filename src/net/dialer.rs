//! From an address to a connection that is ready for requests.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures_util::FutureExt;
use kafka_protocol::messages::ApiVersionsRequest;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::addresses::Addresses;
use super::channel::Channel;
use super::connection::RequestSender;
use super::connector::Stream;
use super::driver::ConnectionDriver;
use super::mismatch::MismatchDetector;
use super::monitor::Reporter;
use super::sasl::{Sasl, SaslSession};
use super::security::Security;
use super::{Connection, DynConnector, ExpectedIds, Step, Trail};
use crate::config::{Address, ClientSettings};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::metrics::{BrokerMeter, Meters};
use crate::sync::{lock, queue};
use crate::wire::{self, IdentityRequest, Request, Versions};

/// Some services drop the connection over an ApiVersions version that they do not know, instead of
/// refusing it. These are tried next, each on a new connection.
const VERSIONS_AFTER_RESET: [i16; 2] = [3, 0];

/// Where a connection leads.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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
    mismatch_detector: Arc<MismatchDetector>,
    addresses: Addresses,
    /// Whether the last broker that was reached checks ids, as the next then probably does.
    brokers_check_ids: AtomicBool,
}

/// The work of connecting to one of an endpoint's addresses.
struct Attempt<'a> {
    endpoint: &'a Endpoint,
    /// What the connector is given as the host.
    address: String,
    expected: Option<ExpectedIds<'a>>,
    meter: &'a Arc<BrokerMeter>,
    /// What it is doing, for the error if the time runs out.
    step: Step,
    trail: &'a Trail,
}

impl Attempt<'_> {
    fn begin(&mut self, step: Step) {
        self.step = step;
        self.trail.begin(step);
    }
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
            mismatch_detector: Arc::default(),
            addresses: Addresses::default(),
            brokers_check_ids: AtomicBool::new(false),
        }
    }

    /// A dialer with the same settings and credentials for this one bootstrap address. It has learnt
    /// nothing yet, so it looks for a wrong `security.protocol` even if other addresses work.
    pub(crate) fn afresh(&self, bootstrap: &Address) -> Self {
        let (mut settings, rng) = (ClientSettings::clone(&self.settings), lock(&self.rng).fork());
        settings.bootstrap.addresses = vec![bootstrap.clone()];
        Self::new(
            settings,
            self.security.clone(),
            self.connector.clone(),
            self.runtime.clone(),
            rng,
        )
    }

    /// Whether a connection was lost in such a way that the next dial asks if SASL is wanted.
    pub(crate) fn suspects_need_for_sasl(&self) -> bool {
        self.mismatch_detector.suspects_need_for_sasl()
    }

    pub(crate) fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.security.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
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
    pub(crate) async fn dial(
        &self,
        endpoint: Endpoint,
        expected: Option<ExpectedIds<'_>>,
    ) -> Result<Connection> {
        let meter = self.meters.broker(endpoint.broker, &endpoint.address);
        self.try_addresses(&endpoint, expected, &meter, &Trail::default()).await.map_err(|error| {
            let error = error.maybe_written(false).at_broker(&endpoint);
            tracing::debug!(server.address = %endpoint.address, %error, "cannot connect");
            meter.failed(&error);
            error
        })
    }

    /// Like [`dial`](Self::dial), for a caller that reports each step and names the address itself.
    pub(crate) async fn dial_with_trail(
        &self,
        endpoint: &Endpoint,
        expected: Option<ExpectedIds<'_>>,
        trail: &Trail,
    ) -> Result<Connection> {
        let meter = self.meters.broker(endpoint.broker, &endpoint.address);
        self.try_addresses(endpoint, expected, &meter, trail).await
    }

    async fn try_addresses(
        &self,
        endpoint: &Endpoint,
        expected: Option<ExpectedIds<'_>>,
        meter: &Arc<BrokerMeter>,
        trail: &Trail,
    ) -> Result<Connection> {
        let limit = self.settings.connect_timeout;
        let deadline = Instant::now() + limit;
        let too_late = |step: Step| {
            let activity = step.activity();
            Error::new(ErrorKind::Timeout, format!("no answer within {limit:?} while {activity}"))
        };
        let host = &endpoint.address;
        let addresses = timeout_at(deadline, self.connector.resolve(&host.host, host.port)).await;
        let addresses = addresses.map_err(|_| too_late(Step::Dns))?.map_err(unknown_host)?;
        trail.resolved(&addresses);
        let attempt = |address| async move {
            let mut attempt =
                Attempt { endpoint, address, expected, meter, step: Step::Tcp, trail };
            let outcome = timeout_at(deadline, self.establish(&mut attempt)).await;
            outcome.unwrap_or_else(|_| Err(too_late(attempt.step))).map_err(|error| {
                let retriable = error.is_retriable() && error.kind() != ErrorKind::Protocol;
                error.retriable(retriable)
            })
        };
        self.addresses.try_each(host, addresses, attempt).await
    }

    async fn establish(&self, attempt: &mut Attempt<'_>) -> Result<Connection> {
        // Naming the broker in the first request saves a round trip, and costs one if the broker
        // turns out to be too old for it.
        let names_broker = self.security.sasl.is_none()
            && self.brokers_check_ids.load(Relaxed)
            && attempt.expected.is_some_and(|expected| expected.request().is_some());
        let mut version = if names_broker {
            IdentityRequest::VERSION
        } else {
            *ApiVersionsRequest::VERSIONS.end()
        };
        let mut lower = VERSIONS_AFTER_RESET.into_iter();
        loop {
            match self.handshake(attempt, version).await {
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

    async fn handshake(
        &self,
        attempt: &mut Attempt<'_>,
        version: i16,
    ) -> Result<Connection, Failure> {
        let host = &attempt.endpoint.address;
        attempt.begin(Step::Tcp);
        let stream = self.open(attempt).await?;
        #[cfg(feature = "tls")]
        let stream = self.encrypt(stream, attempt).await?;
        let mut channel = Channel::new(stream, self.settings.clone(), attempt.meter.clone());

        attempt.begin(Step::ApiVersions);
        let (versions, version) = negotiate(&mut channel, attempt, version).await?;
        self.brokers_check_ids.store(versions.pick::<IdentityRequest>().is_ok(), Relaxed);

        attempt.begin(Step::Sasl);
        let session = match &self.security.sasl {
            Some(sasl) => {
                let rng = lock(&self.rng).fork();
                Some(SaslSession::open(sasl, &mut channel, host, &versions, rng).await?)
            }
            None => {
                self.mismatch_detector.check_need_for_sasl(&mut channel, &versions).await?;
                None
            }
        };

        if let Some(expected) = attempt.expected.filter(|_| version != IdentityRequest::VERSION) {
            attempt.begin(Step::Identity);
            expected.check(&mut channel, &versions, host).await.map_err(|error| {
                match session.is_none() && error.code().is_none() {
                    true => self.mismatch_detector.lost_without_sasl(error),
                    false => error,
                }
            })?;
        }
        tracing::debug!(server.address = %host, "connected");
        Ok(Connection::new(self.start_driver(channel, session, attempt), Arc::new(versions)))
    }

    fn start_driver(
        &self,
        channel: Channel,
        session: Option<SaslSession>,
        attempt: &Attempt<'_>,
    ) -> Arc<RequestSender> {
        let ((requests, receiver), reporter) = (queue::channel(), Reporter::default());
        let request_sender = RequestSender::new(
            attempt.endpoint.clone(),
            self.settings.clone(),
            requests,
            reporter.signals(),
        );
        let driver = ConnectionDriver::new(
            channel,
            session,
            receiver,
            &self.settings,
            self.mismatch_detector.clone(),
            reporter,
        );
        let counted_as_open = attempt.meter.connected();
        let task = async move {
            driver.run().await;
            drop(counted_as_open);
        };
        self.runtime.spawn(task.boxed());
        request_sender
    }

    async fn open(&self, attempt: &Attempt<'_>) -> Result<Stream> {
        let port = attempt.endpoint.address.port;
        self.connector.open(&attempt.address, port).await.map_err(cannot_connect)
    }

    #[cfg(feature = "tls")]
    async fn encrypt(&self, stream: Stream, attempt: &mut Attempt<'_>) -> Result<Stream> {
        let Some(tls) = &self.security.tls else { return Ok(stream) };
        attempt.begin(Step::Tls);
        let host = &attempt.endpoint.address.host;
        let error = match tls.connect(host, stream).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let was_closed = self.mismatch_detector.may_be_mismatch(&error);
        if was_closed && let Ok(stream) = self.open(attempt).await {
            super::mismatch::check_not_plaintext(stream, attempt.meter).await?;
        }
        if (was_closed || super::tls::is_disagreement(&error))
            && let Ok(stream) = self.open(attempt).await
        {
            tls.check_algorithm(host, stream).await?;
        }
        Err(error)
    }
}

/// A failed lookup has no kind of its own in the standard library.
fn unknown_host(cause: std::io::Error) -> Error {
    cannot_connect(std::io::Error::new(std::io::ErrorKind::NotFound, cause))
}

fn cannot_connect(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Connection, "cannot connect").caused_by(cause)
}

/// Asked on every connection: during an upgrade, brokers differ from each other and from what they
/// were a moment ago. Also gives the version of ApiVersions that the broker accepted.
async fn negotiate(
    channel: &mut Channel,
    attempt: &Attempt<'_>,
    mut version: i16,
) -> Result<(Versions, i16), Failure> {
    loop {
        let expected = attempt.expected.filter(|_| version == IdentityRequest::VERSION);
        let response = match expected.as_ref().and_then(ExpectedIds::request) {
            Some(request) => channel.call(&request, version).await,
            None => channel.call(&wire::api_versions_request(), version).await,
        };
        let response = response.map_err(|error| match error.kind() {
            ErrorKind::Connection => Failure::Reset(error),
            _ => Failure::Other(error),
        })?;
        if let Some(expected) = expected {
            expected.check_rejection(&response, channel, &attempt.endpoint.address).await?;
        }
        match Error::check(response.error_code) {
            Ok(()) => return Ok((Versions::from_response(&response), version)),
            Err(error) if error.has_code(ErrorCode::UNSUPPORTED_VERSION) => {
                version = wire::api_versions_fallback(&response, version).ok_or(error)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

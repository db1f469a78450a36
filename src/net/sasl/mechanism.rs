//! What a SASL mechanism is, and the broker as it sees it.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::SaslAuthenticateRequest;

use crate::config::{Address, bounded};
use crate::error::{Error, ErrorKind, Result};
use crate::net::channel::Channel;

/// Any error of the application's own.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A SASL mechanism that is not built in.
///
/// ```
/// use milena::security::{BoxError, Exchange, Mechanism};
///
/// struct Ticket(String);
///
/// impl Mechanism for Ticket {
///     fn name(&self) -> &str {
///         "TICKET"
///     }
///
///     async fn authenticate(&self, broker: &mut Exchange<'_>) -> Result<(), BoxError> {
///         let challenge = broker.send("hello").await?;
///         broker.send([&challenge[..], self.0.as_bytes()].concat()).await?;
///         Ok(())
///     }
/// }
/// ```
pub trait Mechanism: Send + Sync + 'static {
    /// Its name in the broker's `sasl.enabled.mechanisms`.
    fn name(&self) -> &str;

    /// Runs one exchange, for a new connection or to renew a session. The future is dropped when
    /// the connect timeout passes or another broker answers first.
    ///
    /// An error before the first message, as from a store of credentials, is retriable. One after
    /// it counts as a failure to authenticate. An [`Error`] of milena's own stays as it is.
    fn authenticate(
        &self,
        broker: &mut Exchange<'_>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// A [`Mechanism`] with its type erased.
pub(super) trait DynMechanism: Send + Sync {
    fn name(&self) -> &str;

    fn run<'a>(&'a self, broker: &'a mut Exchange<'_>) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<M: Mechanism> DynMechanism for M {
    fn name(&self) -> &str {
        Mechanism::name(self)
    }

    fn run<'a>(&'a self, broker: &'a mut Exchange<'_>) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { self.authenticate(broker).await })
    }
}

/// The broker's end of one authentication.
pub struct Exchange<'a> {
    channel: &'a mut Channel,
    address: &'a Address,
    version: i16,
    /// The outcome of the last message: the session's lifetime, if it is limited.
    last_outcome: Option<Result<Option<Duration>>>,
}

impl<'a> Exchange<'a> {
    /// The broker's host name or address, as the client connected to it.
    pub fn host(&self) -> &str {
        &self.address.host
    }

    /// The broker's port.
    pub fn port(&self) -> u16 {
        self.address.port
    }

    /// Sends a message and gives the broker's answer. A refusal is an error. Not cancel-safe: the
    /// authentication fails if this is dropped.
    pub async fn send(&mut self, message: impl Into<Bytes>) -> Result<Bytes> {
        if let Some(Err(error)) = &self.last_outcome {
            return Err(error.clone());
        }
        self.last_outcome = Some(Err(Error::new(ErrorKind::Handler, "a message was abandoned")));
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let response = self.channel.call(&request, self.version).await.and_then(|response| {
            Error::check_with(response.error_code, response.error_message.as_deref())?;
            Ok(response)
        });
        let lifetime = |millis| match u64::try_from(millis) {
            Ok(millis @ 1..) => Some(bounded(Duration::from_millis(millis))),
            _ => None,
        };
        self.last_outcome =
            Some(response.as_ref().map(|r| lifetime(r.session_lifetime_ms)).map_err(Error::clone));
        Ok(response?.auth_bytes)
    }

    pub(super) fn new(channel: &'a mut Channel, address: &'a Address, version: i16) -> Self {
        Self { channel, address, version, last_outcome: None }
    }

    /// Gives the session's lifetime, if it is limited.
    pub(super) async fn run(mut self, mechanism: &dyn DynMechanism) -> Result<Option<Duration>> {
        let outcome = AssertUnwindSafe(mechanism.run(&mut self)).catch_unwind().await;
        let handler = |what| Error::new(ErrorKind::Handler, what);
        let cause = match outcome {
            Err(_) => return Err(handler("the mechanism or its token provider panicked")),
            Ok(Ok(())) => {
                return self
                    .last_outcome
                    .unwrap_or_else(|| Err(handler("the mechanism sent nothing")));
            }
            Ok(Err(cause)) => cause,
        };
        Err(match (cause.downcast::<Error>(), self.last_outcome) {
            (Ok(error), _) => *error,
            (Err(cause), None) => {
                handler("cannot get credentials").caused_by(cause).retriable(true)
            }
            (Err(_), Some(Err(error))) => error,
            (Err(cause), Some(Ok(_))) => {
                Error::new(ErrorKind::Authentication, "the exchange failed").caused_by(cause)
            }
        })
    }
}

impl fmt::Debug for Exchange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("address", self.address).finish_non_exhaustive()
    }
}

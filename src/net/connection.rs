//! The handle through which requests reach a connection's task.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::Endpoint;
use super::driver::{QueuedRequest, ResponseHandler};
use super::monitor::{Monitor, OVERDUE_AFTER, Signals};
use super::transfer::Transfer;
use crate::config::{ClientSettings, bounded};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::queue;
use crate::wire::{self, Request, Versions};

/// A handle to a connection that has finished its handshake. A
/// [`ConnectionDriver`](super::driver::ConnectionDriver) task owns the socket.
///
/// Invariants:
///
/// - Requests are written in the order of the calls to [`send`](Self::send), whether or not their
///   replies are polled.
/// - Every [`Reply`] resolves, with the response or with an error that says whether the request may
///   have reached the broker.
/// - A closed connection never reopens. It closes on a failure, when it is idle for too long, or
///   when its last handle and its last [`Reply`] are dropped.
#[derive(Clone)]
pub(crate) struct Connection {
    request_sender: Arc<RequestSender>,
    versions: Arc<Versions>,
    cluster_epoch: u32,
}

impl Connection {
    pub(super) fn new(request_sender: Arc<RequestSender>, versions: Arc<Versions>) -> Self {
        Self { request_sender, versions, cluster_epoch: 0 }
    }

    /// The metadata's `cluster_epoch` at the time when this connection was dialled and checked.
    pub(crate) fn cluster_epoch(&self) -> u32 {
        self.cluster_epoch
    }

    pub(crate) fn in_cluster_epoch(self, cluster_epoch: u32) -> Self {
        Self { cluster_epoch, ..self }
    }

    pub(crate) fn monitor(&self) -> Monitor {
        Monitor::new(self.request_sender.signals.clone(), Arc::downgrade(&self.request_sender))
    }

    /// How the last response arrived, unless it came in a single read. It is set before the reply
    /// to its request resolves.
    pub(crate) fn take_last_transfer(&self) -> Option<Transfer> {
        self.request_sender.signals.take_last_transfer()
    }

    /// The least time in which the broker has answered on this connection, handshake included. It is
    /// close to the link's own round trip, whatever the broker's load.
    pub(crate) fn round_trip(&self) -> Duration {
        self.request_sender.signals.round_trip()
    }

    pub(crate) fn versions(&self) -> &Versions {
        &self.versions
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.request_sender.endpoint
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.request_sender.requests.is_closed()
    }

    /// Queues the request behind those sent before it. `timeout` starts when the earlier requests
    /// have been answered, and closes the connection when it passes.
    pub(crate) fn send<R: Request>(
        &self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<R::Response> {
        self.request_sender.send(request, version, timeout, true, decode::<R>)
    }

    /// For a request that the broker does not answer. It is complete once it is written.
    pub(crate) fn send_unanswered<R: Request>(
        &self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<()> {
        self.request_sender.send(request, version, timeout, false, |_, _| Ok(((), Duration::ZERO)))
    }

    /// The best version that both sides know.
    pub(crate) fn version<R: Request>(&self) -> Result<i16> {
        self.versions.pick::<R>().map_err(|error| error.at_broker(self.endpoint()))
    }

    /// Sends at the best version, with the usual timeout.
    pub(crate) async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.send(request, self.version::<R>()?, self.request_sender.settings.request_timeout).await
    }
}

/// The sending end of a connection.
pub(super) struct RequestSender {
    endpoint: Endpoint,
    settings: Arc<ClientSettings>,
    /// Unbounded, because each caller limits what it has in flight, and one request's timeout fails
    /// them all.
    requests: queue::Sender<QueuedRequest>,
    signals: Arc<Signals>,
    next_id: AtomicI32,
}

impl RequestSender {
    pub(super) fn new(
        endpoint: Endpoint,
        settings: Arc<ClientSettings>,
        requests: queue::Sender<QueuedRequest>,
        signals: Arc<Signals>,
    ) -> Arc<Self> {
        // Start far from the correlation ids of handshakes, which `Channel` counts separately.
        Arc::new(Self { endpoint, settings, requests, signals, next_id: AtomicI32::new(1 << 30) })
    }

    pub(super) fn close(&self) {
        self.requests.close();
    }

    fn send<R: Request, T: Send + 'static>(
        self: &Arc<Self>,
        request: &R,
        version: i16,
        timeout: Duration,
        expects_response: bool,
        decode: Decode<T>,
    ) -> Reply<T> {
        let (sender, outcome) = oneshot::channel();
        let handler = Box::new(Decoder { decode, version, sender });
        let id = self.next_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        match wire::encode(request, version, id, &self.settings.client_id) {
            Ok(frame) => {
                let timeout = bounded(timeout);
                self.queue(QueuedRequest {
                    name: R::NAME,
                    id,
                    frame,
                    queued_at: tokio::time::Instant::now(),
                    timeout,
                    overdue_after: request.requested_wait() + OVERDUE_AFTER.min(timeout / 3),
                    expects_response,
                    handler,
                });
            }
            Err(error) => handler.fail(error),
        }
        Reply { outcome, request_sender: self.clone() }
    }

    fn queue(&self, request: QueuedRequest) {
        if let Err(request) = self.requests.send(request) {
            request.handler.fail(Error::new(ErrorKind::Connection, "the connection is closed"));
        }
    }

    /// The error that a caller gets for a request that failed, or whose outcome was lost.
    fn explain(&self, error: Option<Error>) -> Error {
        let error = error.unwrap_or_else(|| {
            Error::new(ErrorKind::Connection, "the connection has ended").maybe_written(true)
        });
        // A malformed response has closed this connection, but a new one may work.
        let retriable = error.is_retriable() || error.kind() == ErrorKind::Protocol;
        error.retriable(retriable).at_broker(&self.endpoint)
    }
}

/// From a frame and its version to the response and its throttle time.
type Decode<T> = fn(Bytes, i16) -> Result<(T, Duration)>;

fn decode<R: Request>(frame: Bytes, version: i16) -> Result<(R::Response, Duration)> {
    let response = wire::decode::<R>(frame, version)?;
    let throttle = R::throttle(&response, version);
    Ok((response, throttle))
}

struct Decoder<T> {
    decode: Decode<T>,
    version: i16,
    sender: oneshot::Sender<Result<T>>,
}

impl<T: Send> ResponseHandler for Decoder<T> {
    fn on_response(self: Box<Self>, frame: Bytes) -> Result<Duration> {
        let (outcome, throttle) = match (self.decode)(frame, self.version) {
            Ok((response, throttle)) => (Ok(response), Ok(throttle)),
            Err(error) => (Err(error.clone().maybe_written(true)), Err(error)),
        };
        let _abandoned = self.sender.send(outcome);
        throttle
    }

    fn fail(self: Box<Self>, error: Error) {
        let _abandoned = self.sender.send(Err(error));
    }
}

/// The outcome of one request. Dropping it abandons only the wait.
pub(crate) struct Reply<T> {
    outcome: oneshot::Receiver<Result<T>>,
    request_sender: Arc<RequestSender>,
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.outcome).poll(cx).map(|outcome| match outcome {
            Ok(Ok(response)) => Ok(response),
            failure => Err(self.request_sender.explain(failure.ok().and_then(Result::err))),
        })
    }
}

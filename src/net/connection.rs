//! The handle through which requests reach a connection's task.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::Endpoint;
use super::driver::{Call, Waiter};
use super::monitor::{Monitor, PATIENCE, Signals};
use crate::config::{ClientSettings, bounded};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::queue;
use crate::wire::{self, Request, Versions};

/// A connection that has finished its handshake. It closes when its last handle and its last
/// [`Reply`] are dropped.
#[derive(Clone)]
pub(crate) struct Connection {
    pipe: Arc<Pipe>,
    versions: Arc<Versions>,
    cluster_epoch: u32,
}

impl Connection {
    pub(super) fn new(pipe: Arc<Pipe>, versions: Arc<Versions>) -> Self {
        Self { pipe, versions, cluster_epoch: 0 }
    }

    /// Which of the clusters that the client has been led to this connection belongs to. It counts
    /// as the metadata's `cluster_epoch` does.
    pub(crate) fn cluster_epoch(&self) -> u32 {
        self.cluster_epoch
    }

    pub(crate) fn in_cluster_epoch(self, cluster_epoch: u32) -> Self {
        Self { cluster_epoch, ..self }
    }

    pub(crate) fn monitor(&self) -> Monitor {
        Monitor::new(self.pipe.signals.clone(), Arc::downgrade(&self.pipe))
    }

    pub(crate) fn versions(&self) -> &Versions {
        &self.versions
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.pipe.endpoint
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.pipe.calls.is_closed()
    }

    /// Queues the request behind those sent before it. `timeout` runs from its turn at the broker,
    /// and closes the connection when it passes.
    pub(crate) fn send<R: Request + 'static>(
        &self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<R::Response> {
        self.pipe.request(request, version, timeout)
    }

    /// For a request that the broker does not answer. It is complete once it is written.
    pub(crate) fn send_unanswered<R: Request>(
        &self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<()> {
        self.pipe.send(request, version, timeout, false, |_| Ok(((), Duration::ZERO)))
    }

    /// The best version that both sides know.
    pub(crate) fn version<R: Request>(&self) -> Result<i16> {
        self.versions.pick::<R>().map_err(|error| error.at_broker(self.endpoint()))
    }

    /// Sends at the best version, with the usual timeout.
    pub(crate) async fn call<R: Request + 'static>(&self, request: &R) -> Result<R::Response> {
        self.send(request, self.version::<R>()?, self.pipe.settings.request_timeout).await
    }
}

/// The sending end of a connection.
pub(super) struct Pipe {
    endpoint: Endpoint,
    settings: Arc<ClientSettings>,
    /// Unbounded, because each sender bounds what it has in flight, and a stuck call fails all.
    calls: queue::Sender<Call>,
    signals: Arc<Signals>,
    next_id: AtomicI32,
}

impl Pipe {
    pub(super) fn new(
        endpoint: Endpoint,
        settings: Arc<ClientSettings>,
        calls: queue::Sender<Call>,
        signals: Arc<Signals>,
    ) -> Arc<Self> {
        // Far from the ids of the handshakes, which are counted apart.
        Arc::new(Self { endpoint, settings, calls, signals, next_id: AtomicI32::new(1 << 30) })
    }

    pub(super) fn close(&self) {
        self.calls.close();
    }

    fn request<R: Request + 'static>(
        self: &Arc<Self>,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<R::Response> {
        self.send(request, version, timeout, true, move |frame| {
            let response = wire::decode::<R>(frame, version)?;
            let throttle = R::throttle(&response, version);
            Ok((response, throttle))
        })
    }

    fn send<R: Request, T: Send + 'static>(
        self: &Arc<Self>,
        request: &R,
        version: i16,
        timeout: Duration,
        answered: bool,
        decode: impl FnOnce(Bytes) -> Result<(T, Duration)> + Send + 'static,
    ) -> Reply<T> {
        let (sender, outcome) = oneshot::channel();
        let waiter = Box::new(Decoder { decode, sender });
        let id = self.next_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        match wire::encode(request, version, id, &self.settings.client_id) {
            Ok(frame) => {
                let timeout = bounded(timeout);
                let patience = request.requested_wait() + PATIENCE.min(timeout / 3);
                let call = Call { name: R::NAME, id, frame, timeout, patience, answered, waiter };
                if let Err(call) = self.calls.send(call) {
                    call.waiter.fail(Error::new(ErrorKind::Connection, "the connection is closed"));
                }
            }
            Err(error) => waiter.fail(error),
        }
        Reply { outcome, pipe: self.clone() }
    }
}

struct Decoder<T, F> {
    decode: F,
    sender: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(Bytes) -> Result<(T, Duration)> + Send> Waiter for Decoder<T, F> {
    fn answer(self: Box<Self>, frame: Bytes) -> Result<Duration> {
        let (outcome, throttle) = match (self.decode)(frame) {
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
    pipe: Arc<Pipe>,
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.outcome).poll(cx).map(|outcome| {
            outcome
                .unwrap_or_else(|_| {
                    Err(Error::new(ErrorKind::Connection, "the connection has ended")
                        .maybe_written(true))
                })
                .map_err(|error| {
                    // Garbage has closed this connection, and the next one may be sound.
                    let retriable = error.is_retriable() || error.kind() == ErrorKind::Protocol;
                    error.retriable(retriable).at_broker(&self.pipe.endpoint)
                })
        })
    }
}

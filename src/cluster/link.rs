//! A connection that is dialled when it is needed, and again after it breaks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::demand::Urgency;
use super::watchdog::{BrokerRole, Watchdog, switched_cluster};
use super::{Backoff, Context};
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Endpoint, ExpectedIds};

/// A connection to one broker id, at whichever address the metadata now gives for it.
#[derive(Clone)]
pub(crate) struct BrokerLink {
    broker: i32,
    context: Arc<Context>,
    lazy_connection: Arc<LazyConnection>,
}

impl BrokerLink {
    pub(super) fn new(
        broker: i32,
        context: Arc<Context>,
        lazy_connection: Arc<LazyConnection>,
    ) -> Self {
        Self { broker, context, lazy_connection }
    }

    /// The open connection, or the outcome of one attempt to open it.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        let endpoint = self.context.metadata().broker(self.broker).map(|broker| broker.endpoint());
        let connection = match endpoint {
            Some(endpoint) => self.lazy_connection.advertised(&self.context, endpoint).await,
            None => Err(Error::new(
                ErrorKind::Connection,
                format!("broker {} is not in the cluster at the moment", self.broker),
            )),
        };
        connection.inspect_err(|_| self.context.demand.request_refresh())
    }
}

/// Holds at most one connection, which is dialled on demand. One caller dials at a time, with the
/// reconnect backoff between dials.
pub(super) struct LazyConnection {
    role: BrokerRole,
    state: Mutex<State>,
}

struct State {
    connection: Option<Connection>,
    failure: Option<(Instant, Error)>,
    backoff: Backoff,
    next_dial: Instant,
    used_at: Instant,
}

impl LazyConnection {
    pub(super) fn new(context: &Context, role: BrokerRole) -> Self {
        let settings = context.settings();
        let backoff =
            Backoff::new(settings.reconnect_backoff, settings.reconnect_backoff_max, context.rng());
        let now = Instant::now();
        let state =
            State { connection: None, failure: None, backoff, next_dial: now, used_at: now };
        Self { role, state: Mutex::new(state) }
    }

    /// Like [`connection`](Self::connection), for a caller that no other broker can serve. If the
    /// address leads to another cluster, this finds out whether the cluster has been replaced or
    /// advertises the wrong address. The refresh that it may wait for must not call it.
    pub(super) async fn advertised(
        &self,
        context: &Arc<Context>,
        endpoint: Endpoint,
    ) -> Result<Connection> {
        let epoch = context.metadata().cluster_epoch;
        let error = match self.connection(context, endpoint.clone()).await {
            Err(error) if error.is_wrong_cluster() => error,
            outcome => return outcome,
        };
        context.pool.rebootstrap();
        // If an advertised address has worked before, the listeners are set up correctly. This is
        // probably a DNS name that still points to the broker's old host, so it stays retriable.
        if context.has_reached_a_broker.load(Relaxed) {
            context.demand.request_refresh();
            return Err(error);
        }
        let is_confirmed = context.refreshed(Urgency::AfterBackoff).await.is_ok_and(|fresh| {
            fresh.cluster_epoch == epoch && fresh.brokers().any(|it| it.endpoint() == endpoint)
        });
        Err(match is_confirmed {
            true => error.retriable(false).advise(
                "the bootstrap address and the cluster's advertised.listeners must lead to the \
                 same cluster from here",
            ),
            false => error,
        })
    }

    /// If the caller that is dialling is cancelled, the next in line dials.
    pub(super) async fn connection(
        &self,
        context: &Arc<Context>,
        endpoint: Endpoint,
    ) -> Result<Connection> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        state.used_at = Instant::now();
        state.connection.take_if(|held| !context.can_use(held) || *held.endpoint() != endpoint);
        if let Some(connection) = &state.connection {
            return Ok(connection.clone());
        }
        // Callers that waited for a dial share its failure, so that each does not wait for a
        // timeout of its own.
        if let Some((_, error)) = state.failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }

        if state.next_dial > asked {
            tokio::time::sleep_until(state.next_dial).await;
        }
        // Boxed, to keep the large future of a dial out of that of every request.
        let outcome = self.dial(context, endpoint).boxed().await;
        let now = Instant::now();
        if outcome.is_ok() {
            state.backoff.reset();
        }
        (state.next_dial, state.used_at) = (now + state.backoff.next_delay(), now);
        state.connection = outcome.as_ref().ok().cloned();
        state.failure = outcome.as_ref().err().map(|error| (now, error.clone()));
        outcome
    }

    /// Gives up the connection if it has not been asked for since `time`. Requests under way keep it
    /// open until they end. Otherwise this returns when it was last asked for, if it is open.
    pub(super) fn take_if_unused_since(
        &self,
        time: Instant,
    ) -> Result<Option<Connection>, Instant> {
        // The lock is held only by a caller that is using it.
        let mut state = self.state.try_lock().map_err(|_| Instant::now())?;
        match state.connection {
            Some(_) if state.used_at > time => Err(state.used_at),
            _ => Ok(state.connection.take()),
        }
    }

    async fn dial(&self, context: &Arc<Context>, endpoint: Endpoint) -> Result<Connection> {
        let metadata = context.metadata();
        // Some services give their coordinators ids that no broker has, and some advertise one
        // address for all brokers. Then only the cluster can be checked.
        let mut there = metadata.brokers().filter(|broker| broker.address == endpoint.address);
        let sole = there.next().map(|broker| broker.id).filter(|_| there.next().is_none());
        let broker = endpoint.broker.filter(|&id| Some(id) == sole);
        let cluster_id =
            metadata.cluster_id.as_deref().filter(|_| context.settings().check_identity);
        let expected = cluster_id.map(|cluster_id| ExpectedIds { cluster_id, broker });

        let watchdog = Watchdog::new(context, &endpoint, &self.role);
        let connection = watchdog.watch_dial(context.dialer.dial(endpoint, expected)).await?;
        if context.metadata().cluster_epoch != metadata.cluster_epoch {
            return Err(switched_cluster());
        }
        let connection = connection.in_cluster_epoch(metadata.cluster_epoch);
        context.has_reached_a_broker.fetch_or(connection.endpoint().broker.is_some(), Relaxed);
        watchdog.watch_connection(&connection);
        Ok(connection)
    }
}

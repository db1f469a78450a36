//! A connection that is dialled when it is needed, and again after it breaks.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Backoff, Context};
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Endpoint};

/// One socket to one broker, wherever the metadata says that broker is now.
#[derive(Clone)]
pub(crate) struct Link {
    broker: i32,
    context: Arc<Context>,
    socket: Arc<Socket>,
}

impl Link {
    pub(super) fn new(broker: i32, context: Arc<Context>, socket: Arc<Socket>) -> Self {
        Self { broker, context, socket }
    }

    /// The open connection, or the outcome of one attempt to open it.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        let endpoint = self.context.metadata().broker(self.broker).map(|broker| broker.endpoint());
        let connection = match endpoint {
            Some(endpoint) => self.socket.connection(&self.context, endpoint).await,
            None => Err(Error::new(
                ErrorKind::Connection,
                format!("broker {} is not in the cluster at the moment", self.broker),
            )),
        };
        connection.inspect_err(|_| self.context.demand.request_refresh())
    }
}

/// Holds a connection, and spaces out the dials that replace it.
pub(super) struct Socket(Mutex<State>);

struct State {
    connection: Option<Connection>,
    failure: Option<(Instant, Error)>,
    backoff: Backoff,
    next_dial: Instant,
}

impl Socket {
    pub(super) fn new(context: &Context) -> Self {
        let settings = context.settings();
        let backoff =
            Backoff::new(settings.reconnect_backoff, settings.reconnect_backoff_max, context.rng());
        Self(Mutex::new(State {
            connection: None,
            failure: None,
            backoff,
            next_dial: Instant::now(),
        }))
    }

    /// If the caller that is dialling is cancelled, the next in line dials.
    pub(super) async fn connection(
        &self,
        context: &Context,
        endpoint: Endpoint,
    ) -> Result<Connection> {
        let asked = Instant::now();
        let mut state = self.0.lock().await;
        state.connection.take_if(|held| !held.is_open() || *held.endpoint() != endpoint);
        if let Some(connection) = &state.connection {
            return Ok(connection.clone());
        }
        // Those who queued behind a dial share its failure, rather than each wait out another.
        if let Some((_, error)) = state.failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }

        if state.next_dial > asked {
            tokio::time::sleep_until(state.next_dial).await;
        }
        let outcome = context.dialer.dial(endpoint).await;
        let now = Instant::now();
        if outcome.is_ok() {
            state.backoff.reset();
        }
        state.next_dial = now + state.backoff.next_delay();
        state.connection = outcome.as_ref().ok().cloned();
        state.failure = outcome.as_ref().err().map(|error| (now, error.clone()));
        outcome
    }
}

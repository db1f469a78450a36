//! The connections that quick requests share, and the choice of one when any broker will do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Context;
use super::link::Socket;
use super::metadata::{Broker, Metadata};
use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Endpoint, first_success};
use crate::sync::lock;

/// How many of the failed brokers an error names.
const NAMED_FAILURES: usize = 3;

#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    brokers: BTreeMap<i32, Arc<Socket>>,
    bootstrap: BTreeMap<Address, Arc<Socket>>,
    current: Option<Connection>,
    /// Tried last in the next search.
    previous: Option<Endpoint>,
    bootstrap_first: bool,
}

impl Pool {
    pub(super) fn socket(&self, context: &Context, broker: i32) -> Arc<Socket> {
        let mut state = lock(&self.0);
        state.brokers.entry(broker).or_insert_with(|| Arc::new(Socket::new(context))).clone()
    }

    /// Stays with one broker while it works. Then tries the others, and then the bootstrap list,
    /// whose names may by now lead to brokers that the client has never heard of.
    pub(super) async fn any(&self, context: &Context) -> Result<Connection> {
        if let Some(connection) = lock(&self.0).current.as_ref().filter(|c| c.is_open()) {
            return Ok(connection.clone());
        }
        let candidates = self.candidates(context);
        let dials = candidates.iter().map(|(to, socket)| socket.connection(context, to.clone()));
        let connection = first_success(dials.collect()).await.map_err(unreachable)?;

        let mut state = lock(&self.0);
        state.previous = Some(connection.endpoint().clone());
        state.current = Some(connection.clone());
        state.bootstrap_first = false;
        Ok(connection)
    }

    /// Leaves the current broker, whose answers may be stale.
    pub(super) fn move_on(&self) {
        lock(&self.0).current = None;
    }

    /// Starts again from the bootstrap list, on new connections.
    pub(super) fn rebootstrap(&self) {
        *lock(&self.0) = State { bootstrap_first: true, ..State::default() };
    }

    /// Closes the sockets of brokers that have left.
    pub(super) fn prune(&self, metadata: &Metadata) {
        lock(&self.0).brokers.retain(|&id, _| metadata.broker(id).is_some());
    }

    fn candidates(&self, context: &Context) -> Vec<(Endpoint, Arc<Socket>)> {
        let bootstrap = context.settings().bootstrap.addresses.iter();
        let mut endpoints: Vec<Endpoint> = (context.metadata().brokers().map(Broker::endpoint))
            .chain(bootstrap.map(|address| Endpoint { broker: None, address: address.clone() }))
            .collect();
        context.rng().shuffle(&mut endpoints);

        let mut state = lock(&self.0);
        endpoints.sort_by_key(|endpoint| {
            let was_previous =
                state.previous.as_ref().is_some_and(|p| p.address == endpoint.address);
            (endpoint.broker.is_some() == state.bootstrap_first, was_previous)
        });
        let with_socket = |endpoint: Endpoint| {
            let new = || Arc::new(Socket::new(context));
            let socket = match endpoint.broker {
                Some(id) => state.brokers.entry(id).or_insert_with(new),
                None => state.bootstrap.entry(endpoint.address.clone()).or_insert_with(new),
            };
            (endpoint, socket.clone())
        };
        endpoints.into_iter().map(with_socket).collect()
    }
}

/// A failure that waiting cannot cure, such as a wrong password, says more than those around it.
pub(super) fn unreachable(mut failures: Vec<Error>) -> Error {
    failures.sort_by_key(Error::is_retriable);
    match failures.as_slice() {
        [first, rest @ ..] if rest.is_empty() || !first.is_retriable() => first.clone(),
        _ => {
            let named: Vec<_> =
                failures.iter().take(NAMED_FAILURES).map(Error::to_string).collect();
            Error::new(ErrorKind::Connection, format!("no broker answers: {}", named.join("; ")))
        }
    }
}

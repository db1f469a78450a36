//! Finding the coordinator of a group or of a transactional id, and following it.

use std::sync::{Arc, Mutex};

use kafka_protocol::messages::FindCoordinatorRequest;

use super::link::Socket;
use super::{Broker, Context};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Connection, Endpoint, first_success};
use crate::sync::lock;
use crate::wire;

/// From this version on, a request carries a list of keys.
const BATCHED: i16 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

/// A socket of its own to a coordinator, so that a waiting JoinGroup holds up nobody else.
#[derive(Clone)]
pub(crate) struct Coordinator(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    kind: CoordinatorKind,
    key: String,
    found: Mutex<Option<Endpoint>>,
    socket: Socket,
}

impl Coordinator {
    pub(super) fn new(context: Arc<Context>, kind: CoordinatorKind, key: &str) -> Self {
        let socket = Socket::new(&context);
        Self(Arc::new(Inner {
            context,
            kind,
            key: key.to_owned(),
            found: Mutex::default(),
            socket,
        }))
    }

    /// The open connection, or the outcome of one attempt to find the coordinator and dial it.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        let found = lock(&self.0.found).clone();
        let endpoint = match found {
            Some(endpoint) => endpoint,
            None => {
                let endpoint = find(&self.0.context, self.0.kind, &self.0.key).await?.endpoint();
                lock(&self.0.found).insert(endpoint).clone()
            }
        };
        self.0.socket.connection(&self.0.context, endpoint).await.inspect_err(|_| {
            self.forget();
            // The broker that named it may be the one that is out of date.
            self.0.context.pool.move_on();
        })
    }

    /// Makes the next [`connection`](Self::connection) look for the coordinator again.
    pub(crate) fn forget(&self) {
        *lock(&self.0.found) = None;
    }

    /// Forgets the coordinator if the error suggests that it has moved.
    pub(crate) fn observe(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::Connection | ErrorKind::Timeout)
            || error.has_code(ErrorCode::NOT_COORDINATOR)
            || error.has_code(ErrorCode::COORDINATOR_NOT_AVAILABLE)
        {
            self.forget();
        }
    }

    /// Whether another broker names someone else than `known` as the coordinator.
    pub(crate) async fn has_moved_from(&self, known: &Endpoint) -> bool {
        let Inner { context, kind, key, .. } = &*self.0;
        let metadata = context.metadata();
        let mut others: Vec<_> =
            metadata.brokers().filter(|broker| Some(broker.id) != known.broker).collect();
        context.rng().shuffle(&mut others);
        let opinions = others.into_iter().map(|broker| async move {
            let socket = context.pool.socket(context, broker.id);
            ask(context, &socket.connection(context, broker.endpoint()).await?, *kind, key).await
        });
        first_success(opinions.collect()).await.is_ok_and(|named| Some(named.id) != known.broker)
    }
}

pub(super) async fn find(context: &Context, kind: CoordinatorKind, key: &str) -> Result<Broker> {
    ask(context, &context.pool.any(context).await?, kind, key).await
}

async fn ask(
    context: &Context,
    connection: &Connection,
    kind: CoordinatorKind,
    key: &str,
) -> Result<Broker> {
    let request = FindCoordinatorRequest::default().with_key_type(kind as i8);
    let request = if connection.version::<FindCoordinatorRequest>()? >= BATCHED {
        request.with_coordinator_keys(vec![wire::str_bytes(key)])
    } else {
        request.with_key(wire::str_bytes(key))
    };

    // Or the request that waits for this look-up would seem to have been sent.
    let response = connection.call(&request).await.map_err(|error| error.maybe_written(false))?;
    let (code, message, id, host, port) = match response.coordinators.first() {
        Some(c) => (c.error_code, &c.error_message, c.node_id, &c.host, c.port),
        None => {
            let r = &response;
            (r.error_code, &r.error_message, r.node_id, &r.host, r.port)
        }
    };
    Error::check_with(code, message.as_deref())
        .and_then(|()| {
            let unavailable = || Error::from_code(ErrorCode::COORDINATOR_NOT_AVAILABLE, None);
            Broker::announced(id.0, host, port, None).ok_or_else(unavailable)
        })
        .map_err(|error| {
            if error.is_retriable() {
                context.pool.move_on();
            }
            error
                .context(format_args!("finding the coordinator of {key:?}"))
                .at_broker(connection.endpoint())
        })
}

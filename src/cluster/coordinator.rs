//! Finding the coordinator of a group or of a transactional id, and following it.

use std::sync::{Arc, Mutex};

use kafka_protocol::messages::FindCoordinatorRequest;

use super::link::Socket;
use super::watchdog::Duty;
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
    key: Arc<str>,
    /// Once it has closed, the coordinator may be someone else, so it is looked up again.
    found: Mutex<Option<Connection>>,
    socket: Socket,
}

impl Coordinator {
    pub(super) fn new(context: Arc<Context>, kind: CoordinatorKind, key: &str) -> Self {
        let key = Arc::<str>::from(key);
        let socket = Socket::new(&context, Duty::Coordinator(kind, key.clone()));
        Self(Arc::new(Inner { context, kind, key, found: Mutex::default(), socket }))
    }

    /// The open connection, or the outcome of one attempt to find the coordinator and dial it.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        let Inner { context, kind, key, found, socket } = &*self.0;
        let known = lock(found).clone();
        if let Some(connection) = known.filter(|connection| context.can_use(connection)) {
            return Ok(connection);
        }
        let endpoint = find(context, *kind, key).await?.endpoint();
        let connection = socket.advertised(context, endpoint).await;
        *lock(found) = connection.as_ref().ok().cloned();
        // The broker that named it may be the one that is out of date.
        connection.inspect_err(|_| context.pool.move_on())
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
        has_moved_from(&self.0.context, self.0.kind, &self.0.key, known).await
    }
}

pub(super) async fn has_moved_from(
    context: &Arc<Context>,
    kind: CoordinatorKind,
    key: &str,
    known: &Endpoint,
) -> bool {
    let mut others: Vec<_> = context.metadata().brokers().map(Broker::endpoint).collect();
    others.retain(|other| other.broker != known.broker);
    context.rng().shuffle(&mut others);
    others.sort_by_key(|other| context.suspects.contains(other));
    let opinions = others.into_iter().map(|other| async move {
        let socket = context.pool.socket_to(context, &other);
        ask(socket.connection(context, other).await?, kind, key).await
    });
    first_success(opinions.collect()).await.is_ok_and(|named| named.endpoint() != *known)
}

pub(super) async fn find(
    context: &Arc<Context>,
    kind: CoordinatorKind,
    key: &str,
) -> Result<Broker> {
    context.look_up(|connection| ask(connection, kind, key)).await
}

async fn ask(connection: Connection, kind: CoordinatorKind, key: &str) -> Result<Broker> {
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
            error
                .context(format_args!("finding the coordinator of {key:?}"))
                .at_broker(connection.endpoint())
        })
}

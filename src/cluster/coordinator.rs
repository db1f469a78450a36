//! Finding the coordinator of a group or of a transactional id, and following it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::join_all;
use kafka_protocol::messages::find_coordinator_response::Coordinator as Answer;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use tokio::time::Instant;

use super::link::LazyConnection;
use super::watchdog::BrokerRole;
use super::{Broker, Context, StateTopic};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Connection, Endpoint, first_success};
use crate::sync::{AbortOnDrop, lock};
use crate::wire;

/// From this version on, a request carries a list of keys.
const BATCHED: i16 = 4;
/// Keeps a request quick, since it goes on a shared connection.
const MAX_KEYS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

/// A dedicated connection to a coordinator, so that a waiting JoinGroup blocks no other request.
#[derive(Clone)]
pub(crate) struct Coordinator(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    kind: CoordinatorKind,
    key: Arc<str>,
    /// Once it has closed, the coordinator may be someone else, so it is looked up again.
    found: Mutex<Option<Connection>>,
    lazy_connection: LazyConnection,
    /// Another connection to the same coordinator, which is dialled along with this one.
    companion: Option<Coordinator>,
    companions_dial: Mutex<Option<AbortOnDrop<()>>>,
}

impl Coordinator {
    pub(super) fn new(
        context: Arc<Context>,
        kind: CoordinatorKind,
        key: Arc<str>,
        companion: Option<Self>,
    ) -> Self {
        let lazy_connection =
            LazyConnection::new(&context, BrokerRole::Coordinator(kind, key.clone()));
        let (found, companions_dial) = Default::default();
        Self(Arc::new(Inner {
            context,
            kind,
            key,
            found,
            lazy_connection,
            companion,
            companions_dial,
        }))
    }

    /// Another connection to this coordinator. Whenever that is dialled, so is this one unless it is
    /// open, which saves its first request a look-up and a handshake.
    pub(crate) fn dialled_along_with_another(&self) -> Self {
        let Inner { context, kind, key, .. } = &*self.0;
        Self::new(context.clone(), *kind, key.clone(), Some(self.clone()))
    }

    /// The open connection, or the outcome of one attempt to find the coordinator and dial it.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        let Inner { context, kind, key, found, lazy_connection, .. } = &*self.0;
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let endpoint = find(context, *kind, key).await?.endpoint();
        self.dial_companion(&endpoint);
        let connection = lazy_connection.advertised(context, endpoint).await;
        *lock(found) = connection.as_ref().ok().cloned();
        // The broker that answered FindCoordinator may have stale metadata, so ask another next
        // time.
        connection.inspect_err(|_| context.pool.switch_broker())
    }

    fn open_connection(&self) -> Option<Connection> {
        self.last_connection().filter(|connection| self.0.context.can_use(connection))
    }

    /// A failure is left for the companion's own first request to meet.
    fn dial_companion(&self, endpoint: &Endpoint) {
        let companion = self.0.companion.clone().filter(|it| it.open_connection().is_none());
        let (Some(Self(companion)), endpoint) = (companion, endpoint.clone()) else { return };
        let dial = async move {
            let Inner { context, found, lazy_connection, .. } = &*companion;
            if let Ok(connection) = lazy_connection.connection(context, endpoint).await {
                let mut found = lock(found);
                found.take_if(|known| !known.is_open());
                found.get_or_insert(connection);
            }
        };
        let dial = self.0.context.dialer.runtime().spawn(dial.boxed());
        let _earlier = lock(&self.0.companions_dial).replace(AbortOnDrop(dial));
    }

    /// The connection that was last used, without dialling.
    pub(crate) fn last_connection(&self) -> Option<Connection> {
        lock(&self.0.found).clone()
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
    let lookups = others.into_iter().map(|other| async move {
        let lazy_connection = context.pool.for_endpoint(context, &other);
        ask(lazy_connection.connection(context, other).await?, kind, key).await
    });
    first_success(lookups.collect()).await.is_ok_and(|named| named.endpoint() != *known)
}

async fn find(context: &Arc<Context>, kind: CoordinatorKind, key: &str) -> Result<Broker> {
    let found = context.look_up(|connection| ask(connection, kind, key)).await;
    explain(context, kind, found)
}

/// Asks about many keys at once where the brokers allow it.
pub(super) async fn find_all(
    context: &Arc<Context>,
    kind: CoordinatorKind,
    keys: &[&str],
) -> Vec<Result<Broker>> {
    let mut found = Vec::new();
    for keys in keys.chunks(MAX_KEYS) {
        let together = match keys {
            [_] => Ok(None),
            _ => context.look_up(|connection| ask_many(connection, kind, keys)).await,
        };
        match together {
            Ok(Some(all)) => found.extend(all.into_iter().map(|it| explain(context, kind, it))),
            Err(error) if error.is_retriable() => found.extend(vec![Err(error); keys.len()]),
            // The broker takes one key at a time, or one key may have spoilt the request.
            Ok(None) | Err(_) => {
                let lookups = Vec::from_iter(keys.iter().map(|key| find(context, kind, key)));
                found.extend(join_all(lookups).await);
            }
        }
    }
    found
}

/// Says what to change if there is no coordinator, and warns once if that lasts.
fn explain(context: &Context, kind: CoordinatorKind, found: Result<Broker>) -> Result<Broker> {
    match found {
        Ok(_) => context.absent_coordinators.end(kind),
        Err(error) if error.has_code(ErrorCode::COORDINATOR_NOT_AVAILABLE) => {
            let brokers = context.metadata().brokers().count();
            let error = error.advise(StateTopic::of(kind).advice(brokers));
            if context.absent_coordinators.note(kind, Instant::now()) {
                tracing::warn!("{error}");
            }
            return Err(error);
        }
        Err(_) => {}
    }
    found
}

async fn ask(connection: Connection, kind: CoordinatorKind, key: &str) -> Result<Broker> {
    let request = FindCoordinatorRequest::default();
    let request = if connection.version::<FindCoordinatorRequest>()? >= BATCHED {
        request.with_coordinator_keys(vec![wire::str_bytes(key)])
    } else {
        request.with_key(wire::str_bytes(key))
    };
    let mut response = send(&connection, kind, request).await?;
    let answer = response.coordinators.pop().unwrap_or_else(|| {
        Answer::default()
            .with_error_code(response.error_code)
            .with_error_message(response.error_message)
            .with_node_id(response.node_id)
            .with_host(response.host)
            .with_port(response.port)
    });
    read(&connection, key, &answer)
}

/// `None` unless the broker answers for all the keys in one response.
async fn ask_many(
    connection: Connection,
    kind: CoordinatorKind,
    keys: &[&str],
) -> Result<Option<Vec<Result<Broker>>>> {
    if connection.version::<FindCoordinatorRequest>()? < BATCHED {
        return Ok(None);
    }
    let request = FindCoordinatorRequest::default()
        .with_coordinator_keys(keys.iter().map(|key| wire::str_bytes(key)).collect());
    let response = send(&connection, kind, request).await?;
    let answers = BTreeMap::from_iter(response.coordinators.iter().map(|it| (it.key.as_str(), it)));
    Ok(keys.iter().map(|key| Some(read(&connection, key, answers.get(key)?))).collect())
}

async fn send(
    connection: &Connection,
    kind: CoordinatorKind,
    request: FindCoordinatorRequest,
) -> Result<FindCoordinatorResponse> {
    // The caller's own request has not been sent, so its error must not say that it may have been
    // written.
    let response = connection.call(&request.with_key_type(kind as i8)).await;
    response.map_err(|error| error.maybe_written(false))
}

fn read(connection: &Connection, key: &str, answer: &Answer) -> Result<Broker> {
    Error::check_with(answer.error_code, answer.error_message.as_deref())
        .and_then(|()| {
            let unavailable = || Error::from_code(ErrorCode::COORDINATOR_NOT_AVAILABLE, None);
            Broker::advertised(answer.node_id.0, &answer.host, answer.port, None)
                .ok_or_else(unavailable)
        })
        .map_err(|error| {
            error
                .context(format_args!("finding the coordinator of {key:?}"))
                .at_broker(connection.endpoint())
        })
}

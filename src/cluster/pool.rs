//! The connections that quick requests share, and the choice of one when any broker will do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use tokio::time::{Instant, sleep, timeout};

use super::Context;
use super::link::LazyConnection;
use super::metadata::{Broker, Metadata};
use super::watchdog::BrokerRole;
use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Endpoint, OVERDUE_AFTER, first_success};
use crate::sync::lock;

/// How many of the failed brokers an error names.
const NAMED_FAILURES: usize = 3;

/// How long a connection for occasional requests stays open after one, beside a consumer.
const SPARE_IDLE_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct ConnectionPool(Mutex<State>);

#[derive(Default)]
struct State {
    brokers: BTreeMap<i32, Arc<LazyConnection>>,
    bootstrap: BTreeMap<Address, Arc<LazyConnection>>,
    current: Option<Connection>,
    /// Tried last in the next search.
    previous: Option<Endpoint>,
    bootstrap_first: bool,
    /// When `current` last answered.
    answered_at: Option<Instant>,
    /// The admin clients' connections, which are only closed from here.
    admin: Vec<Weak<LazyConnection>>,
}

impl ConnectionPool {
    pub(super) fn for_broker(&self, context: &Context, broker: i32) -> Arc<LazyConnection> {
        lock(&self.0).brokers.entry(broker).or_insert_with(|| new_lazy_connection(context)).clone()
    }

    pub(super) fn for_endpoint(
        &self,
        context: &Context,
        endpoint: &Endpoint,
    ) -> Arc<LazyConnection> {
        if let Some(broker) = endpoint.broker {
            return self.for_broker(context, broker);
        }
        let bootstrap = &mut lock(&self.0).bootstrap;
        bootstrap
            .entry(endpoint.address.clone())
            .or_insert_with(|| new_lazy_connection(context))
            .clone()
    }

    /// Sends a request to any broker, keeping to the same one while it answers. If no response
    /// comes within [`OVERDUE_AFTER`], one more broker gets the request, and the first result
    /// counts.
    pub(super) async fn ask<T: Send, F: Future<Output = Result<T>> + Send>(
        &self,
        context: &Arc<Context>,
        send_request: impl Fn(Connection) -> F + Sync,
    ) -> Result<T> {
        // The answer is passed on the side, so that all types of request share the rest of the code.
        let answer = Mutex::new(None);
        let send =
            |connection| send_request(connection).map_ok(|it| *lock(&answer) = Some(it)).boxed();
        self.ask_until_answered(context, &send).await?;
        Ok(lock(&answer).take().expect("a request that succeeds leaves its answer"))
    }

    async fn ask_until_answered<'a>(
        &self,
        context: &Arc<Context>,
        send_request: &(dyn Fn(Connection) -> BoxFuture<'a, Result<()>> + Sync),
    ) -> Result<()> {
        let send = |connection: Connection| {
            let answer = send_request(connection.clone());
            async move { (answer.await, connection) }
        };
        let current = lock(&self.0).current.clone();
        let usable =
            |it: &Connection| context.can_use(it) && !context.suspects.may_include(it.endpoint());
        let mut next = match current.filter(usable) {
            Some(connection) => connection,
            None => self.search(context, &[]).await.map_err(unreachable)?,
        };

        let (mut asked, mut answers) = (Vec::new(), FuturesUnordered::new());
        let failure = loop {
            asked.push(next.endpoint().address.clone());
            answers.push(send(next));
            let another = async {
                sleep(OVERDUE_AFTER).await;
                self.search(context, &asked).await
            };
            tokio::select! {
                biased;
                Some((answer, from)) = answers.next() => return self.record_outcome(answer, from),
                found = another => match found {
                    Ok(connection) => next = connection,
                    Err(failures) => break unreachable(failures),
                },
            }
        };
        // If the other addresses lead to another cluster, this cluster has probably been replaced.
        // Then do not wait the whole request timeout for its brokers.
        let last_chance = match failure.is_wrong_cluster() {
            true => {
                timeout(context.settings().connect_timeout, answers.next()).await.ok().flatten()
            }
            false => answers.next().await,
        };
        last_chance.map_or(Err(failure), |(answer, from)| self.record_outcome(answer, from))
    }

    fn record_outcome(&self, answer: Result<()>, from: Connection) -> Result<()> {
        let mut state = lock(&self.0);
        state.previous = Some(from.endpoint().clone());
        state.current = answer.is_ok().then_some(from);
        state.answered_at = Some(Instant::now());
        answer
    }

    /// Tries the known brokers, and then the bootstrap list, whose names may by now lead to brokers
    /// that the client has never heard of.
    async fn search(
        &self,
        context: &Arc<Context>,
        except: &[Address],
    ) -> Result<Connection, Vec<Error>> {
        let mut candidates = self.candidates(context);
        candidates.retain(|endpoint| !except.contains(&endpoint.address));
        let dials = candidates.into_iter().map(|endpoint| async move {
            self.for_endpoint(context, &endpoint).connection(context, endpoint).await
        });
        let connection = first_success(dials.collect()).await?;
        lock(&self.0).bootstrap_first = false;
        Ok(connection)
    }

    /// Leaves the current broker, whose answers may be stale.
    pub(super) fn switch_broker(&self) {
        lock(&self.0).current = None;
    }

    /// Starts again from the bootstrap list, on new connections.
    pub(super) fn rebootstrap(&self) {
        let state = &mut *lock(&self.0);
        let admin = std::mem::take(&mut state.admin);
        *state = State { bootstrap_first: true, admin, ..State::default() };
    }

    /// A connection that nobody shares, and that [`close_spares`](Self::close_spares) may close.
    pub(super) fn for_admin(&self, context: &Context) -> Arc<LazyConnection> {
        let (connection, admin) = (new_lazy_connection(context), &mut lock(&self.0).admin);
        admin.retain(|it| it.strong_count() > 0);
        admin.push(Arc::downgrade(&connection));
        connection
    }

    /// Closes the connections that have been idle for a while, and returns when more will have been.
    ///
    /// One stays open for metadata, unless the caller has an `other` that can carry that too.
    pub(super) fn close_spares(&self, other: Option<Connection>) -> Option<Instant> {
        let Some(idle_since) = Instant::now().checked_sub(SPARE_IDLE_TIME) else {
            return Some(Instant::now() + SPARE_IDLE_TIME);
        };
        let state = &mut *lock(&self.0);
        let mut used_at = Vec::new();
        let mut take = |lazy: &LazyConnection| {
            lazy.take_if_unused_since(idle_since).map_err(|at| used_at.push(at)).ok().flatten()
        };
        let closing: Vec<_> = state.brokers.values().filter_map(|it| take(it)).collect();
        state.bootstrap.values().for_each(|it| drop(take(it)));
        state.admin.iter().filter_map(Weak::upgrade).for_each(|it| drop(take(&it)));

        // A broker's own address is kept rather than a bootstrap address, which no metric counts as
        // a connection to that broker.
        let is_at_bootstrap =
            state.current.as_ref().is_some_and(|it| it.endpoint().broker.is_none());
        let replacement =
            other.or_else(|| closing.into_iter().find(|it| is_at_bootstrap && it.is_open()));
        match state.answered_at.filter(|&at| at > idle_since) {
            // Refreshes that follow one another choose their brokers for a reason.
            Some(at) => used_at.push(at),
            None if replacement.is_some() && !state.bootstrap_first => state.current = replacement,
            None => {}
        }
        used_at.into_iter().min().map(|at| at + SPARE_IDLE_TIME)
    }

    /// Closes the connections of brokers that have left.
    pub(super) fn prune(&self, metadata: &Metadata) {
        lock(&self.0).brokers.retain(|&id, _| metadata.broker(id).is_some());
    }

    /// The bootstrap addresses that were dialled before the cluster's id was known were not checked
    /// against it. Only the one that gave the id is sure to belong to that cluster.
    pub(super) fn close_unchecked(&self) {
        let state = &mut *lock(&self.0);
        let answered = state.current.as_ref().map(|connection| &connection.endpoint().address);
        state.bootstrap.retain(|address, _| Some(address) == answered);
    }

    fn candidates(&self, context: &Context) -> Vec<Endpoint> {
        let mut endpoints: Vec<Endpoint> = (context.metadata().brokers().map(Broker::endpoint))
            .chain(bootstrap_endpoints(context))
            .collect();
        context.rng().shuffle(&mut endpoints);

        let state = lock(&self.0);
        let (previous, bootstrap_first) = (state.previous.clone(), state.bootstrap_first);
        drop(state);
        endpoints.sort_by_cached_key(|endpoint| {
            let was_previous = previous.as_ref().is_some_and(|it| it.address == endpoint.address);
            let is_second_choice = endpoint.broker.is_some() == bootstrap_first;
            (context.suspects.contains(endpoint), is_second_choice, was_previous)
        });
        endpoints
    }
}

fn new_lazy_connection(context: &Context) -> Arc<LazyConnection> {
    Arc::new(LazyConnection::new(context, BrokerRole::Leader))
}

pub(super) fn bootstrap_endpoints(context: &Context) -> impl Iterator<Item = Endpoint> {
    let addresses = context.settings().bootstrap.addresses.iter();
    addresses.map(|address| Endpoint { broker: None, address: address.clone() })
}

/// One error for several failed dials. A wrong cluster, or a permanent failure such as a wrong
/// password, is returned alone because it explains the most.
pub(super) fn unreachable(mut failures: Vec<Error>) -> Error {
    let is_decisive = |error: &Error| !error.is_retriable() || error.is_wrong_cluster();
    failures.sort_by_key(|error| (!error.is_wrong_cluster(), error.is_retriable()));
    match failures.as_slice() {
        [first, rest @ ..] if rest.is_empty() || is_decisive(first) => first.clone(),
        _ => {
            let named: Vec<_> =
                failures.iter().take(NAMED_FAILURES).map(Error::to_string).collect();
            Error::new(ErrorKind::Connection, format!("no broker answers: {}", named.join("; ")))
        }
    }
}

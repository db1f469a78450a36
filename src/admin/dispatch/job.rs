//! Retries the items of an admin call, in rounds, until each has a result.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::{Call, Item, ItemResults, Route, missing_from_response};
use crate::admin::Admin;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic;

/// One admin call in progress. Each round finds the broker for every pending item, and sends each
/// broker its items, concurrently.
///
/// Invariants:
///
/// - Each item is either `pending` or `finished`, and all have a result by the one deadline.
/// - Only pending items are sent again, so one item's retry never repeats another's success.
/// - Once an attempt may have been applied, any later error for that item says so.
pub(super) struct Job<K, I, V> {
    pub(super) pending: BTreeMap<K, Pending<I>>,
    pub(super) finished: BTreeMap<K, Result<V>>,
}

pub(super) struct Pending<I> {
    pub(super) route: Route,
    pub(super) input: I,
    pub(super) failure: Option<Error>,
}

impl<K: Item, I: Clone, V> Job<K, I, V> {
    pub(super) async fn run<F: Future<Output = ItemResults<K, V>>>(
        mut self,
        admin: &Admin,
        ask: impl Fn(Call, Vec<(K, I)>) -> F,
    ) -> BTreeMap<K, Result<V>> {
        let cluster = admin.cluster();
        let deadline = Instant::now() + admin.timeout;
        let mut interests = BTreeMap::new();
        for (key, pending) in self.routes() {
            if let Route::Leader(partition) = pending {
                match topic::check_name(partition.topic()) {
                    Ok(()) => {
                        let name = partition.shared_topic().clone();
                        interests.entry(name).or_insert_with_key(|name| cluster.track(name, false));
                    }
                    Err(error) => self.record_result(key, Err(error)),
                }
            }
        }

        let mut in_flight = BTreeSet::new();
        let rounds = async {
            let mut backoff = cluster.backoff();
            let mut refresh = !admin.router.can_route(self.pending.values().map(|p| &p.route));
            while !self.pending.is_empty() {
                self.round(admin, &ask, refresh, deadline, &mut in_flight).await;
                if !self.pending.is_empty() {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                refresh = true;
            }
        };
        let _ = timeout_at(deadline, rounds).await;

        for (key, pending) in self.pending {
            let uncertain = pending.failure.as_ref().is_some_and(Error::may_have_been_written);
            let mut error =
                Error::new(ErrorKind::Timeout, format!("not done in {:?}", admin.timeout))
                    .maybe_written(uncertain || in_flight.contains(&key));
            if let Some(cause) = pending.failure {
                error = error.caused_by(cause);
            }
            self.finished.insert(key, Err(error));
        }
        self.finished
    }

    fn routes(&self) -> Vec<(K, Route)> {
        self.pending.iter().map(|(key, pending)| (key.clone(), pending.route.clone())).collect()
    }

    /// One attempt at every pending item.
    async fn round<F: Future<Output = ItemResults<K, V>>>(
        &mut self,
        admin: &Admin,
        ask: &impl Fn(Call, Vec<(K, I)>) -> F,
        refresh: bool,
        deadline: Instant,
        in_flight: &mut BTreeSet<K>,
    ) {
        let router = &*admin.router;
        let routes = self.routes();
        let brokers =
            router.resolve(routes.iter().map(|(_, r)| r.clone()).collect(), refresh).await;

        let mut by_broker: BTreeMap<i32, Vec<(K, I)>> = BTreeMap::new();
        for (key, route) in routes {
            match (&brokers[&route], self.pending.get(&key)) {
                (Ok(broker), Some(pending)) => {
                    in_flight.insert(key.clone());
                    by_broker.entry(*broker).or_default().push((key, pending.input.clone()));
                }
                (Err(error), _) => self.record_result(key, Err(error.clone().maybe_written(false))),
                (_, None) => {}
            }
        }

        let attempt = |(broker, items): (i32, Vec<(K, I)>)| async move {
            let keys: Vec<K> = items.iter().map(|(key, _)| key.clone()).collect();
            let answers = match router.link(broker).connection().await {
                Ok(connection) => {
                    let request_timeout = router.cluster.settings().request_timeout;
                    let Admin { operation_timeout, validate_only, .. } = *admin;
                    let call = Call {
                        connection,
                        deadline,
                        request_timeout,
                        operation_timeout,
                        validate_only,
                    };
                    ask(call, items).await
                }
                Err(error) => Err(error),
            };
            (keys, answers.map(BTreeMap::from_iter))
        };
        let mut attempts: FuturesUnordered<_> = by_broker.into_iter().map(attempt).collect();
        while let Some((keys, mut answers)) = attempts.next().await {
            for key in keys {
                in_flight.remove(&key);
                let answer = match &mut answers {
                    Ok(answers) => {
                        answers.remove(&key).unwrap_or_else(|| Err(missing_from_response()))
                    }
                    Err(error) => Err(error.clone()),
                };
                self.record_result(key, answer);
            }
        }
    }

    fn record_result(&mut self, key: K, answer: Result<V>) {
        let Some(pending) = self.pending.get_mut(&key) else { return };
        // After a lost reply, "exists already" may be the result of our own first attempt.
        let uncertain = pending.failure.as_ref().is_some_and(Error::may_have_been_written);
        let answer = answer.map_err(|error| {
            let written =
                error.may_have_been_written() || error.has_code(ErrorCode::REQUEST_TIMED_OUT);
            error.maybe_written(uncertain || written)
        });
        // A broker that the caller has chosen is not going to become the controller.
        let is_misdirected = |error: &Error| {
            matches!(pending.route, Route::Broker(_)) && error.has_code(ErrorCode::NOT_CONTROLLER)
        };
        match answer {
            Err(error) if is_worth_retrying(&error) && !is_misdirected(&error) => {
                pending.failure = Some(error)
            }
            answer => {
                self.pending.remove(&key);
                self.finished.insert(key, answer);
            }
        }
    }
}

/// Some codes that a producer would retry are final here, because they are the answer that the
/// operator needs: the topic is unknown, the election cannot be held, or the operation timed out on
/// the broker.
fn is_worth_retrying(error: &Error) -> bool {
    const FINAL_CODES: [ErrorCode; 3] = [
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
        ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
    ];
    error.is_retriable()
        && error.kind() != ErrorKind::UnknownTopic
        && !FINAL_CODES.iter().any(|&code| error.has_code(code))
}

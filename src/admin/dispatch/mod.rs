//! Gets each item of a call to the broker that must handle it, and retries those that may yet
//! succeed.

mod call;
mod job;
mod router;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tokio::time::Instant;

pub(super) use self::call::Call;
use self::job::{Job, Pending};
pub(super) use self::router::{Route, Router};
use super::{Admin, Outcomes};
use crate::cluster::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// One item of a call, such as a topic or a group. `label` adds its name to an error.
pub(super) trait Item: Ord + Clone + Send + Sync + 'static {
    fn label(&self, error: Error) -> Error {
        error
    }
}

impl Item for () {}

impl Item for i32 {}

impl Item for String {
    fn label(&self, error: Error) -> Error {
        error.context(format_args!("{self:?}"))
    }
}

impl Item for TopicPartition {
    fn label(&self, error: Error) -> Error {
        error.in_partition(self)
    }
}

/// A broker's answers for the items that it was asked about.
pub(super) type ItemResults<K, V> = Result<Vec<(K, Result<V>)>>;

impl Admin {
    /// Calls `ask` with each broker's items, until all have a result or the timeout passes. The
    /// results keep the order of `items`. An item that is given twice with different inputs fails
    /// without being sent.
    pub(super) async fn dispatch<K, I, V, F>(
        &self,
        items: impl IntoIterator<Item = (K, I)>,
        route: impl Fn(&K) -> Route,
        ask: impl Fn(Call, Vec<(K, I)>) -> F + Send + Sync + 'static,
    ) -> Outcomes<K, V>
    where
        K: Item,
        I: Clone + PartialEq + Send + Sync + 'static,
        V: Send + 'static,
        F: Future<Output = ItemResults<K, V>> + Send,
    {
        let mut order = Vec::new();
        let mut job = Job { pending: BTreeMap::new(), finished: BTreeMap::new() };
        for (key, input) in items {
            match job.pending.entry(key.clone()) {
                Entry::Vacant(entry) => {
                    let route = match (route(&key), self.broker) {
                        (Route::Controller, Some(broker)) => Route::Broker(broker),
                        (route, _) => route,
                    };
                    entry.insert(Pending { route, input, failure: None });
                    order.push(key);
                }
                Entry::Occupied(first) if first.get().input == input => {}
                Entry::Occupied(_) => {
                    let problem = "given twice, in different ways";
                    job.finished.insert(key, Err(Error::new(ErrorKind::InvalidInput, problem)));
                }
            }
        }
        job.pending.retain(|key, _| !job.finished.contains_key(key));

        let admin = self.clone();
        let work = async move { Ok(job.run(&admin, ask).await) };
        let mut finished = self.cluster().run(work).await;
        let outcome_of = |key: K| {
            let outcome = match &mut finished {
                Ok(finished) => finished.remove(&key)?,
                Err(error) => Err(error.clone()),
            };
            let outcome = outcome.map_err(|error| key.label(error));
            Some((key, outcome))
        };
        Outcomes(order.into_iter().filter_map(outcome_of).collect())
    }

    /// [`dispatch`](Self::dispatch) for a call with one answer.
    pub(super) async fn dispatch_one<V, F>(
        &self,
        route: Route,
        ask: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Result<V>
    where
        V: Send + 'static,
        F: Future<Output = Result<V>> + Send,
    {
        let ask = move |call, _| {
            let answer = ask(call);
            async move { Ok(vec![((), answer.await)]) }
        };
        let mut answers = self.dispatch([((), ())], |()| route.clone(), ask).await.all()?;
        answers.pop().ok_or_else(missing_from_response)
    }

    /// Joins the lists of all brokers. A part of the list would mislead, so any failure fails it.
    pub(super) async fn on_all_brokers<V, F>(
        &self,
        ask: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Result<Vec<V>>
    where
        V: Send + 'static,
        F: Future<Output = Result<Vec<V>>> + Send,
    {
        let started = Instant::now();
        let cluster = self.describe_cluster().await?;
        let brokers = cluster.brokers().iter().map(|broker| (broker.id(), ())).collect::<Vec<_>>();
        let ask = move |call, brokers: Vec<(i32, ())>| {
            let answer = ask(call);
            async move { Ok(brokers.into_iter().map(|(id, ())| id).zip([answer.await]).collect()) }
        };
        let lists =
            self.since(started).dispatch(brokers, |&id| Route::Broker(id), ask).await.all()?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// A clone for the later steps of a call that began at `started`, so that they share its time.
    pub(super) fn since(&self, started: Instant) -> Self {
        self.with_timeout(self.timeout.saturating_sub(started.elapsed()))
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.router.cluster
    }
}

/// Items that need no input besides their names.
pub(super) fn without_input<K>(keys: impl IntoIterator<Item = impl Into<K>>) -> Vec<(K, ())> {
    keys.into_iter().map(|key| (key.into(), ())).collect()
}

pub(super) fn missing_from_response() -> Error {
    Error::protocol("the broker's answer leaves it out")
}

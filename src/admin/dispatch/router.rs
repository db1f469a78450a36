//! Finds the broker for an item, and holds the connections to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use futures_util::future::join_all;

use crate::cluster::{BrokerLink, Cluster, CoordinatorKind, Metadata};
use crate::error::{Error, ErrorCode, Result};
use crate::sync::lock;
use crate::topic::TopicPartition;

/// Who must handle an item.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::admin) enum Route {
    /// Also for requests that any broker can answer.
    Controller,
    Broker(i32),
    Leader(TopicPartition),
    Coordinator(CoordinatorKind, String),
}

impl Route {
    pub(in crate::admin) fn group(id: &str) -> Self {
        Self::Coordinator(CoordinatorKind::Group, id.to_owned())
    }
}

/// Has connections of its own, since a change can take a broker seconds and would block a shared
/// one.
pub(in crate::admin) struct Router {
    pub(super) cluster: Cluster,
    links: Mutex<BTreeMap<i32, BrokerLink>>,
}

impl Router {
    pub(in crate::admin) fn new(cluster: Cluster) -> Self {
        Self { cluster, links: Mutex::default() }
    }

    pub(super) fn link(&self, broker: i32) -> BrokerLink {
        lock(&self.links).entry(broker).or_insert_with(|| self.cluster.admin_link(broker)).clone()
    }

    /// Whether the metadata at hand will do for a first attempt.
    pub(super) fn can_route<'a>(&self, mut routes: impl Iterator<Item = &'a Route>) -> bool {
        let metadata = self.cluster.metadata();
        routes.all(|route| match route {
            Route::Leader(partition) => metadata.leader(partition).is_ok(),
            _ => metadata.brokers().next().is_some(),
        })
    }

    pub(super) async fn resolve(
        &self,
        routes: BTreeSet<Route>,
        refresh: bool,
    ) -> BTreeMap<Route, Result<i32>> {
        let metadata =
            if refresh { self.cluster.refresh().await } else { Ok(self.cluster.metadata()) };
        let lookups = routes.iter().map(|route| async {
            self.broker_for(route, metadata.as_deref().map_err(Error::clone)?).await
        });
        let brokers = join_all(lookups).await;
        routes.into_iter().zip(brokers).collect()
    }

    async fn broker_for(&self, route: &Route, metadata: &Metadata) -> Result<i32> {
        match route {
            Route::Broker(id) => Ok(*id),
            Route::Leader(partition) => metadata.leader(partition),
            Route::Coordinator(kind, key) => self.cluster.find_coordinator(*kind, key).await,
            Route::Controller => (metadata.controller().and_then(|id| metadata.broker(id)))
                .or_else(|| metadata.brokers().next())
                .map(|broker| broker.id)
                .ok_or_else(|| Error::from_code(ErrorCode::NOT_CONTROLLER, None)),
        }
    }
}

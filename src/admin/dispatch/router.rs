//! Finds the broker for an item, and holds the connections to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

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
        let metadata = match metadata {
            Ok(metadata) => metadata,
            Err(error) => return routes.into_iter().map(|it| (it, Err(error.clone()))).collect(),
        };
        let mut brokers = BTreeMap::new();
        let mut keys: BTreeMap<CoordinatorKind, Vec<&str>> = BTreeMap::new();
        for route in &routes {
            let broker = match route {
                Route::Broker(id) => Ok(*id),
                Route::Leader(partition) => metadata.leader(partition),
                Route::Controller => controller(&metadata),
                Route::Coordinator(kind, key) => {
                    keys.entry(*kind).or_default().push(key);
                    continue;
                }
            };
            brokers.insert(route.clone(), broker);
        }
        for (kind, keys) in keys {
            let found = self.cluster.find_coordinators(kind, &keys).await;
            let routes = keys.into_iter().map(|key| Route::Coordinator(kind, key.to_owned()));
            brokers.extend(routes.zip(found));
        }
        brokers
    }
}

fn controller(metadata: &Metadata) -> Result<i32> {
    (metadata.controller().and_then(|id| metadata.broker(id)))
        .or_else(|| metadata.brokers().next())
        .map(|broker| broker.id)
        .ok_or_else(|| Error::from_code(ErrorCode::NOT_CONTROLLER, None))
}

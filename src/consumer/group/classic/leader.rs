//! The leader's duties: to assign, and to watch the topics of every member.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;

use crate::cluster::{self, Interest, Metadata};
use crate::consumer::assignor::{Subscriptions, Topic};
use crate::consumer::group::lines::Lines;
use crate::consumer::group::plan::Plan;
use crate::consumer::group::topics::{Catalog, Shape};
use crate::error::{Error, Result};

/// What the coordinator tells the member that it has made leader.
#[derive(Debug, Default)]
pub(crate) struct Election {
    /// Each member's id, instance id and metadata.
    pub(super) members: Vec<(String, Option<String>, Bytes)>,
    /// A static leader has come back to a group whose assignment stands (KIP-814).
    pub(super) skip_assignment: bool,
}

pub(crate) struct Verdict {
    /// Each member's id and encoded assignment.
    pub(super) shares: Vec<(String, Bytes)>,
    pub(super) basis: Basis,
}

/// The group's topics as they were when the assignment was computed, missing ones too.
#[derive(Default)]
pub(super) struct Basis {
    pub(super) shapes: BTreeMap<Arc<str>, Option<Shape>>,
    pub(super) _interests: Vec<Interest>,
}

impl Basis {
    pub(super) fn is_outdated(&self, catalog: &Catalog) -> bool {
        self.shapes.iter().any(|(name, shape)| catalog.get(name) != shape.as_ref())
    }
}

pub(super) async fn assign(lines: Lines, protocol: String, election: Election) -> Result<Verdict> {
    let Lines { cluster, plan, .. } = lines;
    let offer = plan.assignors.iter().find(|offer| offer.name == protocol).ok_or_else(|| {
        Error::protocol(format!("the coordinator chose {protocol:?}, which was not on offer"))
    })?;
    let subscriptions = Subscriptions::decode(election.members);
    let names = subscriptions.topics();
    let interests = names.iter().map(|name| cluster.track(name, false)).collect();
    let metadata = cluster.refresh_at_once().await?;

    let shapes = names.iter().map(|name| (name.clone(), metadata.topic(name).map(Shape::of)));
    let basis = Basis { shapes: shapes.collect(), _interests: interests };
    if election.skip_assignment {
        return Ok(Verdict { shares: Vec::new(), basis });
    }
    let topics = names.iter().filter_map(|name| metadata.topic(name));
    let topics: Vec<_> = topics.map(|topic| describe(topic, &metadata)).collect();
    let assignor = offer.assignor.clone();
    let shares = with_assignors(&plan, move || subscriptions.assign(&*assignor, topics)).await?;
    Ok(Verdict { shares, basis })
}

/// Runs work that calls assignors. The application's run on a thread where they can block without
/// holding up heartbeats. The built-in ones are quick, and run here so that a seed replays them.
pub(super) async fn with_assignors<T: Send + 'static>(
    plan: &Plan,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if plan.custom_assignors {
        spawn_blocking(work).await.unwrap_or_else(|end| Err(Error::from_join(end)))
    } else {
        work()
    }
}

fn describe(topic: &cluster::Topic, metadata: &Metadata) -> Topic {
    let racks = topic.partitions.iter().map(|partition| {
        partition.replicas.iter().filter_map(|id| metadata.broker(*id)?.rack.as_deref())
    });
    let count = i32::try_from(topic.partitions.len()).unwrap_or(i32::MAX);
    Topic::new(topic.name.clone(), count).with_replica_racks(racks)
}

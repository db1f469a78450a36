//! The leader's duties: to assign, and to watch the topics of every member.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;

use crate::cluster::{self, Metadata, TrackedTopic};
use crate::consumer::assignor::{Subscriptions, Topic};
use crate::consumer::group::config::GroupConfig;
use crate::consumer::group::connections::CoordinatorConnections;
use crate::consumer::group::topics::{KnownTopics, TopicInfo};
use crate::error::{Error, Result};

/// The part of a JoinGroup response that only the group's leader gets.
#[derive(Debug, Default)]
pub(crate) struct LeaderInfo {
    /// Each member's id, instance id and metadata.
    pub(super) members: Vec<(String, Option<String>, Bytes)>,
    /// A static leader has restarted, and the group keeps its current assignment (KIP-814).
    pub(super) skip_assignment: bool,
}

pub(crate) struct GroupAssignment {
    /// Each member's id and encoded assignment.
    pub(super) assignments: Vec<(String, Bytes)>,
    pub(super) snapshot: MetadataSnapshot,
}

/// The group's topics as they were when the assignment was computed, missing ones too.
#[derive(Default)]
pub(super) struct MetadataSnapshot {
    pub(super) topics: BTreeMap<Arc<str>, Option<TopicInfo>>,
    pub(super) _interests: Vec<TrackedTopic>,
}

impl MetadataSnapshot {
    pub(super) fn is_outdated(&self, known_topics: &KnownTopics) -> bool {
        self.topics.iter().any(|(name, info)| known_topics.get(name) != info.as_ref())
    }
}

pub(super) async fn assign(
    connections: CoordinatorConnections,
    protocol: String,
    leader_info: LeaderInfo,
) -> Result<GroupAssignment> {
    let CoordinatorConnections { cluster, config, .. } = connections;
    let offer = config.assignors.iter().find(|offer| offer.name == protocol).ok_or_else(|| {
        Error::protocol(format!("the coordinator chose {protocol:?}, which was not on offer"))
    })?;
    let subscriptions = Subscriptions::decode(leader_info.members);
    let names = subscriptions.topics();
    let interests = names.iter().map(|name| cluster.track(name, false)).collect();
    let metadata = cluster.refresh_at_once().await?;

    let topics = names.iter().map(|name| (name.clone(), metadata.topic(name).map(TopicInfo::of)));
    let snapshot = MetadataSnapshot { topics: topics.collect(), _interests: interests };
    if leader_info.skip_assignment {
        return Ok(GroupAssignment { assignments: Vec::new(), snapshot });
    }
    let topics = names.iter().filter_map(|name| metadata.topic(name));
    let topics: Vec<_> = topics.map(|topic| describe(topic, &metadata)).collect();
    let assignor = offer.assignor.clone();
    let assignments =
        with_assignors(&config, move || subscriptions.assign(&*assignor, topics)).await?;
    Ok(GroupAssignment { assignments, snapshot })
}

/// Runs work that calls assignors. The application's run on a thread where they can block without
/// holding up heartbeats. The built-in ones are quick, and run here so that a seed replays them.
pub(super) async fn with_assignors<T: Send + 'static>(
    config: &GroupConfig,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if config.custom_assignors {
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

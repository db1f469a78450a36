//! What the client believes about the cluster, as an immutable snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;
use uuid::Uuid;

use crate::config::Address;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::Endpoint;
use crate::topic::TopicPartition;

/// One snapshot of the cluster's brokers and of the tracked topics.
///
/// Invariants:
///
/// - A topic's partitions are numbered from 0 without a gap, and there is at least one.
/// - Under one topic id, a lower leader epoch and a shorter list of partitions are ignored. Without
///   topic ids they are accepted after `topic.metadata.propagation.max.ms`.
/// - A tracked topic's view is dropped only after brokers have called it unknown for that long, or
///   at once on an error that is not retriable.
/// - A failed refresh changes only `refresh` and `last_error`.
/// - No topic state is carried over into a new `cluster_epoch`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metadata {
    /// The number of the last refresh, failed or not. They are counted from 1.
    pub(super) refresh: u64,
    pub(super) cluster_id: Option<String>,
    pub(super) cluster_epoch: u32,
    /// The id of the cluster before the last change of `cluster_epoch`.
    pub(super) former_cluster_id: Option<String>,
    pub(super) controller: Option<i32>,
    pub(super) brokers: BTreeMap<i32, Broker>,
    pub(super) topics: BTreeMap<Arc<str>, TopicEntry>,
    pub(super) lists_all_topics: bool,
    pub(super) last_error: Option<Error>,
    /// When the client last learnt that each broker had stopped leading some partition.
    pub(super) lost_leadership_at: BTreeMap<i32, Instant>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Broker {
    pub(crate) id: i32,
    pub(crate) address: Address,
    pub(crate) rack: Option<String>,
}

impl Broker {
    /// A broker as a response names it, if it can be dialled.
    pub(crate) fn advertised(id: i32, host: &str, port: i32, rack: Option<&str>) -> Option<Self> {
        Some(Self { id, address: Address::advertised(host, port)?, rack: rack.map(str::to_owned) })
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint { broker: Some(self.id), address: self.address.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Topic {
    pub(crate) name: Arc<str>,
    /// `None` from brokers before 2.8, and from services without topic ids.
    pub(crate) id: Option<Uuid>,
    pub(crate) internal: bool,
    /// By partition number, and never empty.
    pub(crate) partitions: Vec<Partition>,
}

impl Topic {
    pub(crate) fn partition(&self, partition: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(partition).ok()?)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) leader: Option<i32>,
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) replicas: Vec<i32>,
}

#[derive(Debug, Clone)]
pub(super) struct TopicEntry {
    pub(super) view: Result<Arc<Topic>>,
    /// The id before the topic was recreated, which a lagging broker may still report.
    pub(super) former_id: Option<Uuid>,
    /// Since when every response has given an error for the topic, or been older than `view`.
    pub(super) doubted_since: Option<Instant>,
    /// Brokers have called the topic unknown for longer than a new topic takes to reach them all.
    pub(super) missing: bool,
}

impl Metadata {
    /// How often the bootstrap list has come to lead to another cluster. Offsets, producer ids and
    /// memberships from an earlier epoch mean nothing in this one.
    ///
    /// It changes before any connection of the new epoch is handed out, and those of the old one
    /// are then closed.
    pub(crate) fn cluster_epoch(&self) -> u32 {
        self.cluster_epoch
    }

    pub(super) fn has_brokers(&self) -> bool {
        !self.brokers.is_empty()
    }

    pub(crate) fn controller(&self) -> Option<i32> {
        self.controller
    }

    pub(crate) fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    pub(crate) fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)?.view.as_deref().ok()
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().filter_map(|entry| entry.view.as_deref().ok())
    }

    /// Whether [`topics`](Self::topics) is the cluster's whole list, not just the tracked ones.
    pub(crate) fn lists_all_topics(&self) -> bool {
        self.lists_all_topics
    }

    /// Why a topic that was asked for has no view. A retriable error may pass, as it does just
    /// after the topic is created.
    pub(crate) fn topic_error(&self, name: &str) -> Option<&Error> {
        self.topics.get(name)?.view.as_ref().err()
    }

    /// The best explanation of why [`topic`](Self::topic) gives nothing.
    pub(crate) fn why_unknown(&self, name: &str) -> Error {
        let unasked = || Error::new(ErrorKind::Connection, "no broker has described the topic yet");
        self.topic_error(name).or(self.last_error()).cloned().unwrap_or_else(unasked).in_topic(name)
    }

    /// Whether brokers have called the topic unknown for the whole grace period.
    pub(crate) fn is_missing(&self, name: &str) -> bool {
        self.topics.get(name).is_some_and(|entry| entry.missing)
    }

    /// Why the last refresh failed, if it did.
    pub(crate) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    pub(crate) fn partition(&self, partition: &TopicPartition) -> Option<&Partition> {
        self.topic(partition.topic())?.partition(partition.partition())
    }

    /// The partition's leader, or why there is none.
    pub(crate) fn leader(&self, partition: &TopicPartition) -> Result<i32> {
        let name = partition.topic();
        let error = match (self.topic(name), self.partition(partition)) {
            (_, Some(Partition { leader: Some(leader), .. })) => return Ok(*leader),
            (_, Some(_)) => Error::from_code(ErrorCode::LEADER_NOT_AVAILABLE, None),
            (Some(topic), None) => Error::new(
                ErrorKind::UnknownPartition,
                format!("the topic has partitions 0 to {}", topic.partitions.len() - 1),
            ),
            (None, None) => self.why_unknown(name),
        };
        Err(error.in_partition(partition))
    }
}

#[cfg(test)]
impl Metadata {
    /// One topic, whose partitions have these leaders and leader epochs.
    pub(crate) fn with_leaders(topic: &str, leaders: &[(i32, i32)]) -> Self {
        let partitions = leaders.iter().map(|&(leader, epoch)| Partition {
            leader: Some(leader),
            leader_epoch: Some(epoch),
            replicas: Vec::new(),
        });
        let (name, partitions) = (Arc::<str>::from(topic), partitions.collect());
        let view =
            Ok(Arc::new(Topic { name: name.clone(), id: None, internal: false, partitions }));
        let entry = TopicEntry { view, former_id: None, doubted_since: None, missing: false };
        Self { topics: [(name, entry)].into(), ..Self::default() }
    }
}

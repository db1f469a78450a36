//! The subscription, assignment and stored offsets, as the application has set them.
//!
//! In librdkafka a group only offers partitions, and the application assigns them. In milena the
//! group's partitions are assigned already, so those that the application has not taken are paused.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use milena::TopicPartition;
use milena::consumer::Offset as Stored;

use crate::Offset;

/// The assignment as librdkafka would report it.
///
/// Invariants:
///
/// - `assigned` holds exactly the partitions that the application has assigned, and `manual` is a
///   subset of it.
/// - milena is told to pause the partitions in `paused`, and those that the rebalance callback left
///   in `offered`.
/// - A stored offset belongs to one assignment of its partition. A seek, a new assignment or a
///   recreated topic clears it.
/// - While `is_lost` is set, no offset is committed.
#[derive(Default)]
pub(super) struct AssignmentState {
    pub(super) subscription: Vec<String>,
    /// Subscribed topics whose absence has been reported, and which milena is yet to report.
    pub(super) missing: BTreeSet<String>,
    /// By topic first, so that a name can be looked up without allocating.
    assigned: BTreeMap<String, BTreeMap<i32, Assigned>>,
    /// The partitions that were assigned manually, not by the group.
    pub(super) manual: BTreeSet<TopicPartition>,
    /// The partitions that the group has given this member, and the application has not assigned
    /// yet.
    pub(super) offered: BTreeSet<TopicPartition>,
    /// The partitions that the application has paused. They stay paused across rebalances.
    pub(super) paused: BTreeSet<TopicPartition>,
    pub(super) is_lost: bool,
    pub(super) rebalances: i64,
    pub(super) last_rebalance: Option<(&'static str, Instant)>,
}

pub(super) struct Assigned {
    pub(super) name: TopicPartition,
    pub(super) start: Offset,
    /// The offset that the application stored. With `enable.auto.offset.store`, milena's position
    /// is used when there is none.
    pub(super) stored: Option<Stored>,
}

impl AssignmentState {
    pub(super) fn is_subscribed(&self) -> bool {
        !self.subscription.is_empty()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Assigned> {
        self.assigned.values().flat_map(BTreeMap::values)
    }

    pub(super) fn names(&self) -> Vec<TopicPartition> {
        self.all().map(|partition| partition.name.clone()).collect()
    }

    pub(super) fn get(&self, name: &TopicPartition) -> Option<&Assigned> {
        self.assigned.get(name.topic())?.get(&name.partition())
    }

    pub(super) fn find(&mut self, topic: &str, partition: i32) -> Option<&mut Assigned> {
        self.assigned.get_mut(topic)?.get_mut(&partition)
    }

    pub(super) fn insert(&mut self, name: TopicPartition, start: Offset) {
        let topic = self.assigned.entry(name.topic().to_owned()).or_default();
        topic.insert(name.partition(), Assigned { name, start, stored: None });
    }

    pub(super) fn remove(&mut self, name: &TopicPartition) {
        let Some(topic) = self.assigned.get_mut(name.topic()) else { return };
        topic.remove(&name.partition());
        if topic.is_empty() {
            self.assigned.remove(name.topic());
        }
    }
}

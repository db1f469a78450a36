//! The subscription, assignment and stored offsets, as the application has set them.
//!
//! As in librdkafka, a group only offers partitions. What is read is what the application assigns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use milena::TopicPartition;
use milena::consumer::{Offset as Stored, PartitionStatus};

use super::rebalance::Unanswered;
use crate::Offset;

/// The assignment as librdkafka would report it.
///
/// Invariants:
///
/// - milena reads exactly the partitions in `assigned`, less those that the group has taken back,
///   and is told to pause those in `paused`.
/// - A stored offset belongs to one assignment of its partition. A new assignment or a recreated
///   topic clears it. A seek does not.
/// - While `is_lost` is set, no stored offset is committed.
#[derive(Default)]
pub(super) struct AssignmentState {
    pub(super) subscription: Vec<String>,
    /// Subscribed topics whose absence has been reported, and which milena is yet to report.
    pub(super) missing: BTreeSet<String>,
    /// By topic first, so that a name can be looked up without allocating.
    assigned: BTreeMap<String, BTreeMap<i32, Assigned>>,
    /// Each topic that has been assigned, with the most partitions that it was seen to have.
    partition_counts: BTreeMap<String, i32>,
    /// The last commit of each partition that is no longer assigned.
    former_commits: BTreeMap<TopicPartition, i64>,
    /// The partitions that the rebalance callback has been offered, and not yet been asked for.
    pub(super) offered: BTreeSet<TopicPartition>,
    /// The last offer of an eager group was empty. librdkafka revokes that too.
    pub(super) has_empty_offer: bool,
    pub(super) unanswered: Option<Unanswered>,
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
    /// How far the application had read when this crate last moved milena's position.
    pub(super) read_before: Option<i64>,
    /// How far it had read at its last seek. That stays the stored offset until it reads again.
    pub(super) read_before_seek: Option<i64>,
    /// Its last commit in an earlier assignment, if this one does not ask the group for that.
    former_commit: Option<i64>,
    /// Where an unreadable batch is being fetched again.
    pub(super) refetching: Option<i64>,
    /// The application has been told that the topic has no such partition.
    pub(super) is_missing: bool,
}

impl Assigned {
    fn new(name: TopicPartition, start: Offset) -> Self {
        Self {
            name,
            start,
            stored: None,
            read_before: None,
            read_before_seek: None,
            former_commit: None,
            refetching: None,
            is_missing: false,
        }
    }

    /// librdkafka has a position only once something has been read.
    pub(super) fn position(&self, status: &PartitionStatus) -> Option<i64> {
        status.position().filter(|_| status.position() > status.start()).or(self.read_before)
    }

    pub(super) fn committed(&self, status: &PartitionStatus) -> Option<i64> {
        status.committed().or(self.former_commit)
    }

    pub(super) fn forget_position(&mut self, status: Option<&PartitionStatus>) {
        self.read_before_seek = status.and_then(|it| self.position(it)).or(self.read_before_seek);
        (self.read_before, self.refetching) = (None, None);
    }

    /// Forgets all that came of reading so far.
    pub(super) fn start_over(&mut self) {
        *self = Self::new(self.name.clone(), self.start);
    }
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

    /// Whether librdkafka would have a handle for the partition, and so let it be paused.
    pub(super) fn is_known(&self, name: &TopicPartition) -> bool {
        let count = self.partition_counts.get(name.topic()).copied().unwrap_or(0);
        (0..count).contains(&name.partition())
            || self.offered.contains(name)
            || self.get(name).is_some()
    }

    pub(super) fn note_partition_counts(&mut self, count_of: impl Fn(&str) -> Option<i32>) {
        for topic in self.assigned.keys() {
            if let Some(count) = count_of(topic)
                && self.partition_counts.get(topic) < Some(&count)
            {
                self.partition_counts.insert(topic.clone(), count);
            }
        }
    }

    pub(super) fn insert(&mut self, name: TopicPartition, start: Offset) {
        let topic = self.assigned.entry(name.topic().to_owned()).or_default();
        let former_commit = self.former_commits.remove(&name).filter(|_| start != Offset::Stored);
        topic.insert(name.partition(), Assigned { former_commit, ..Assigned::new(name, start) });
    }

    pub(super) fn remove(&mut self, name: &TopicPartition, committed: Option<i64>) {
        self.former_commits.extend(committed.map(|offset| (name.clone(), offset)));
        let Some(topic) = self.assigned.get_mut(name.topic()) else { return };
        topic.remove(&name.partition());
        if topic.is_empty() {
            self.assigned.remove(name.topic());
        }
    }
}

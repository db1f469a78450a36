//! The assigned partitions, and which broker each is fetched from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::context::{Context, Failures};
use super::locks::PartitionId;
use crate::cluster::{LogId, Metadata};
use crate::error::Error;
use crate::topic::TopicPartition;

/// Says whether a partition is paused.
pub(crate) type Pauses = Arc<dyn Fn(&TopicPartition) -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Routes {
    /// Each with its failures since it was last fetched.
    assigned: BTreeMap<TopicPartition, Option<Failures>>,
    pauses: Option<Pauses>,
    metadata: Arc<Metadata>,
    /// The name of each partition that has been routed. An answer may come after a revocation.
    names: BTreeMap<uuid::Uuid, Arc<str>>,
    is_changed: bool,
    next_retry: Option<Instant>,
}

impl Routes {
    pub(super) fn assignment(&self) -> Vec<TopicPartition> {
        self.assigned.keys().cloned().collect()
    }

    pub(super) fn assign(&mut self, partitions: Vec<TopicPartition>) {
        self.assigned.extend(partitions.into_iter().map(|name| (name, None)));
        self.is_changed = true;
    }

    pub(super) fn revoke(&mut self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|name| _ = self.assigned.remove(name));
        self.is_changed = true;
    }

    pub(super) fn revoke_all(&mut self) {
        self.assigned.clear();
        self.is_changed = true;
    }

    pub(super) fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        (self.metadata, self.is_changed) = (metadata, true);
    }

    pub(super) fn set_pauses(&mut self, pauses: Pauses) {
        (self.pauses, self.is_changed) = (Some(pauses), true);
    }

    pub(super) fn is_paused(&self, partition: &TopicPartition) -> bool {
        self.pauses.as_ref().is_some_and(|is_paused| is_paused(partition))
    }

    pub(super) fn name(&self, (topic_id, number): PartitionId) -> Option<(TopicPartition, LogId)> {
        let topic = self.names.get(&topic_id)?;
        Some((TopicPartition::new(topic.clone(), number), LogId::of(&self.metadata, topic)))
    }

    /// Whether the partition is known to be led by another broker, or to be of a deleted topic.
    pub(super) fn has_left(&self, id: PartitionId, broker: i32) -> bool {
        let Some(topic) = self.names.get(&id.0).and_then(|name| self.metadata.topic(name)) else {
            return false;
        };
        let leader = topic.partition(id.1).and_then(|partition| partition.leader);
        topic.id != Some(id.0) || leader.is_some_and(|leader| leader != broker)
    }

    pub(super) fn note_fetched(
        &mut self,
        name: &TopicPartition,
        error: Option<Error>,
        cx: &mut Context,
    ) {
        let Some(failures) = self.assigned.get_mut(name) else { return };
        let Some(error) = error else { return *failures = None };
        failures.get_or_insert_with(|| Failures::new(cx)).note(error.in_partition(name), cx);
        self.is_changed = true;
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.next_retry
    }

    /// What each leader is to be asked for, if that may have changed. A partition that has failed
    /// is left out while it backs off, so that it cannot end the waits of the others.
    pub(super) fn update(&mut self, now: Instant) -> Option<BTreeMap<i32, BTreeSet<PartitionId>>> {
        let is_retry_due = self.next_retry.take_if(|at| *at <= now).is_some();
        if !(std::mem::take(&mut self.is_changed) || is_retry_due) {
            return None;
        }
        let mut by_broker = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, failures) in &self.assigned {
            let Some(topic) = self.metadata.topic(name.topic()) else { continue };
            let leader = topic.partition(name.partition()).and_then(|it| it.leader);
            let Some((topic_id, leader)) = topic.id.zip(leader) else { continue };
            self.names.entry(topic_id).or_insert_with(|| topic.name.clone());
            let wanted = by_broker.entry(leader).or_default();
            match failures.as_ref().map(Failures::retry_at).filter(|&at| at > now) {
                Some(at) => self.next_retry = Some(self.next_retry.map_or(at, |it| it.min(at))),
                None if self.is_paused(name) => {}
                None => _ = wanted.insert((topic_id, name.partition())),
            }
        }
        Some(by_broker)
    }
}

//! The assigned partitions, and a list of those that have changed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::partition::Partition;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// Stands for one partition during one assignment epoch. It is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId {
    serial: u64,
    /// Where the partition is kept. A later one may be kept there too.
    index: usize,
}

impl PartitionId {
    /// The bounds for a range in a sorted set.
    pub(super) const MIN: Self = Self { serial: 0, index: 0 };
    pub(super) const MAX: Self = Self { serial: u64::MAX, index: 0 };
}

/// Tags a request or a decompression under way. Its result counts only if the partition still has
/// this version, which a seek, a reset, a revocation or an eviction changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version {
    pub(super) id: PartitionId,
    changes: u64,
}

impl Version {
    #[cfg(test)]
    pub(super) const EXAMPLE: Self = Self { id: PartitionId::MIN, changes: 0 };

    pub(super) fn of(id: PartitionId, partition: &Partition) -> Self {
        Self { id, changes: partition.changes() }
    }
}

/// Borrowing a partition to change it lists it as changed, and the core shows each listed one to
/// its parts before the unlock. So no change can forget to wake whoever has work because of it.
#[derive(Default)]
pub(super) struct Partitions {
    by_index: Vec<Option<(PartitionId, Box<Partition>)>>,
    free_indexes: Vec<usize>,
    by_name: BTreeMap<TopicPartition, PartitionId>,
    /// How many partitions of each topic are here.
    topics: BTreeMap<Arc<str>, usize>,
    topics_changed: bool,
    changed: VecDeque<PartitionId>,
    last_serial: u64,
}

impl Partitions {
    pub(super) fn len(&self) -> usize {
        self.by_name.len()
    }

    pub(super) fn names(&self) -> Vec<TopicPartition> {
        self.by_name.keys().cloned().collect()
    }

    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        self.topics.keys().cloned().collect()
    }

    pub(super) fn id_of(&self, name: &TopicPartition) -> Result<PartitionId> {
        self.by_name.get(name).copied().ok_or_else(|| not_assigned(name))
    }

    pub(super) fn get(&self, id: PartitionId) -> Option<&Partition> {
        self.by_index.get(id.index)?.as_ref().filter(|(kept, _)| *kept == id).map(|(_, it)| &**it)
    }

    pub(super) fn named(&self, name: &TopicPartition) -> Option<&Partition> {
        self.get(*self.by_name.get(name)?)
    }

    /// In the order of their names.
    pub(super) fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.by_name.values().filter_map(|&id| Some((id, self.get(id)?)))
    }

    pub(super) fn change(&mut self, id: PartitionId) -> Option<&mut Partition> {
        self.mark_changed(id);
        self.change_quietly(id)
    }

    pub(super) fn change_named(&mut self, name: &TopicPartition) -> Option<&mut Partition> {
        self.change(*self.by_name.get(name)?)
    }

    pub(super) fn change_all(&mut self, mut change: impl FnMut(&mut Partition)) {
        self.changed.extend(self.by_name.values());
        self.change_all_quietly(&mut change);
    }

    /// For a change that gives nobody work, or whose caller goes on with that work itself.
    pub(super) fn change_quietly(&mut self, id: PartitionId) -> Option<&mut Partition> {
        let kept = self.by_index.get_mut(id.index)?.as_mut();
        kept.filter(|(kept, _)| *kept == id).map(|(_, it)| &mut **it)
    }

    pub(super) fn mark_changed(&mut self, id: PartitionId) {
        if self.changed.back() != Some(&id) {
            self.changed.push_back(id);
        }
    }

    /// Counts what streams have taken, in every partition, and says whether they had taken any.
    pub(super) fn update_positions(&mut self) -> bool {
        let mut has_moved = false;
        for (id, partition) in
            self.by_index.iter_mut().flatten().filter(|(_, it)| it.buffer.has_open_run())
        {
            has_moved |= partition.buffer.update_position();
            self.changed.push_back(*id);
        }
        has_moved
    }

    /// Reads the offsets of every partition, in the order of their names. That needs `&mut`, since
    /// it trims the commit point.
    pub(super) fn read_all(&mut self, mut read: impl FnMut(&mut Partition)) {
        self.update_positions();
        self.change_all_quietly(&mut read);
    }

    /// Like [`read_all`](Self::read_all), for one partition.
    pub(super) fn read_named(&mut self, name: &TopicPartition) -> Option<&mut Partition> {
        let partition = self.change_named(name)?;
        partition.buffer.update_position();
        Some(partition)
    }

    /// The name must be new.
    pub(super) fn insert(&mut self, partition: Partition) {
        self.last_serial += 1;
        let index = self.free_indexes.pop().unwrap_or_else(|| {
            self.by_index.push(None);
            self.by_index.len() - 1
        });
        let (id, name) =
            (PartitionId { serial: self.last_serial, index }, partition.name().clone());
        let count = self.topics.entry(name.shared_topic().clone()).or_default();
        self.topics_changed |= *count == 0;
        *count += 1;
        self.by_name.insert(name, id);
        self.by_index[index] = Some((id, Box::new(partition)));
        self.mark_changed(id);
    }

    pub(super) fn remove(&mut self, name: &TopicPartition) -> Option<Box<Partition>> {
        let id = self.by_name.remove(name)?;
        let count = self.topics.get_mut(name.topic())?;
        *count -= 1;
        if *count == 0 {
            self.topics.remove(name.topic());
            self.topics_changed = true;
        }
        self.mark_changed(id);
        self.free_indexes.push(id.index);
        self.by_index[id.index].take().map(|(_, partition)| partition)
    }

    /// The next partition that has changed, come or gone.
    pub(super) fn pop_changed(&mut self) -> Option<PartitionId> {
        self.changed.pop_front()
    }

    pub(super) fn take_topics_changed(&mut self) -> bool {
        std::mem::take(&mut self.topics_changed)
    }

    fn change_all_quietly(&mut self, change: &mut impl FnMut(&mut Partition)) {
        for id in self.by_name.values() {
            if let Some((_, partition)) = &mut self.by_index[id.index] {
                change(partition);
            }
        }
    }
}

pub(super) fn not_assigned(partition: &TopicPartition) -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition is not assigned to this consumer")
        .in_partition(partition)
}

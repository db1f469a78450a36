//! A group's committed offsets, and those that wait for a transaction to end.

use std::collections::BTreeMap;

use super::Committed;
use crate::{Code, TopicPartition};

#[derive(Default)]
pub(crate) struct Offsets {
    committed: BTreeMap<TopicPartition, Committed>,
    /// By producer id. `None` is one that a later commit has overtaken.
    pending: BTreeMap<i64, BTreeMap<TopicPartition, Option<Committed>>>,
}

impl Offsets {
    pub(crate) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.committed.keys()
    }

    pub(crate) fn fetch(
        &self,
        topic: &str,
        partition: i32,
        require_stable: bool,
    ) -> Result<Option<&Committed>, Code> {
        let key = (topic.to_owned(), partition);
        if require_stable && self.pending.values().any(|pending| pending.contains_key(&key)) {
            return Err(Code::UnstableOffsetCommit);
        }
        Ok(self.committed.get(&key))
    }

    pub(crate) fn commit(&mut self, partition: TopicPartition, offset: Committed) {
        for pending in self.pending.values_mut().filter_map(|it| it.get_mut(&partition)) {
            *pending = None;
        }
        self.committed.insert(partition, offset);
    }

    pub(crate) fn stage(&mut self, producer_id: i64, partition: TopicPartition, offset: Committed) {
        self.pending.entry(producer_id).or_default().insert(partition, Some(offset));
    }

    pub(crate) fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        let pending = self.pending.remove(&producer_id).filter(|_| commit).into_iter().flatten();
        self.committed.extend(pending.filter_map(|(partition, offset)| Some((partition, offset?))));
    }

    pub(crate) fn delete(&mut self, doomed: impl Fn(&TopicPartition) -> bool) {
        self.committed.retain(|partition, _| !doomed(partition));
        for pending in self.pending.values_mut() {
            pending.retain(|partition, _| !doomed(partition));
        }
    }
}

//! The checks on topics that were declared co-partitioned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::topics::KnownTopics;
use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;

/// Topics whose partition N must go to one member.
pub(super) struct CoPartitioned {
    declared: BTreeSet<String>,
    /// The partition counts of those that exist and are subscribed to.
    counts: BTreeMap<Arc<str>, usize>,
}

impl CoPartitioned {
    pub(super) fn new(declared: BTreeSet<String>) -> Self {
        Self { declared, counts: BTreeMap::new() }
    }

    /// Returns an error if the counts have changed and now differ.
    pub(super) fn recount(
        &mut self,
        known_topics: &KnownTopics,
        subscribed: &BTreeSet<Arc<str>>,
    ) -> Option<Error> {
        let counts: BTreeMap<_, _> = self
            .declared
            .iter()
            .filter_map(|name| known_topics.get_key_value(subscribed.get(name.as_str())?))
            .map(|(name, info)| (name.clone(), info.partitions))
            .collect();
        if counts == self.counts {
            return None;
        }
        self.counts = counts;
        unequal_counts(&Vec::from_iter(self.counts.iter().map(|(name, count)| (&**name, *count))))
    }

    /// Returns an error if `assignment` has partition N of one of these topics, but not of all.
    pub(super) fn split<'a>(
        &self,
        assignment: impl Iterator<Item = &'a TopicPartition>,
    ) -> Option<Error> {
        // Unequal counts are reported as such, and explain any split.
        if !self.counts_agree() {
            return None;
        }
        let mut by_topic: BTreeMap<&str, BTreeSet<i32>> =
            self.counts.keys().map(|name| (&**name, BTreeSet::new())).collect();
        for partition in assignment {
            if let Some(numbers) = by_topic.get_mut(partition.topic()) {
                numbers.insert(partition.partition());
            }
        }
        split_assignment(&by_topic)
    }

    fn counts_agree(&self) -> bool {
        all_equal(self.counts.values())
    }
}

/// An error if these topics do not all have the same number of partitions.
pub(crate) fn unequal_counts(counts: &[(&str, usize)]) -> Option<Error> {
    (!all_equal(counts.iter().map(|(_, count)| count))).then(|| {
        let counts = counts.iter().map(|(name, count)| format!("{name} has {count}"));
        error("co-partitioned topics differ in their number of partitions", counts)
            .advise("one key can go to two members until the numbers are equal")
    })
}

/// An error if a member does not have the same partition numbers of each topic.
pub(crate) fn split_assignment(by_topic: &BTreeMap<&str, BTreeSet<i32>>) -> Option<Error> {
    (!all_equal(by_topic.values())).then(|| {
        let by_topic = by_topic.iter().map(|(name, numbers)| format!("{numbers:?} of {name}"));
        error("the assignment splits co-partitioned topics, giving this member", by_topic).advise(
            "unless they are being grown, every member must subscribe to all of them and use \
                 the range assignor",
        )
    })
}

fn all_equal<T: PartialEq>(mut items: impl Iterator<Item = T>) -> bool {
    items.next().is_none_or(|first| items.all(|item| item == first))
}

fn error(what: &str, details: impl Iterator<Item = String>) -> Error {
    let details: Vec<String> = details.collect();
    Error::new(ErrorKind::CoPartitioning, format!("{what}: {}", details.join(", ")))
}

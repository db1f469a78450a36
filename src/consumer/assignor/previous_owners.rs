//! Finds each partition's previous owner, when several members report having owned it.

use std::cmp::Ordering;

use super::Group;
use crate::topic::TopicPartition;

/// The member that reports owning a partition in the highest generation.
#[derive(Debug, Clone, Copy)]
pub(super) struct PreviousOwner {
    generation: Option<i32>,
    /// The member's index, or `None` if several members are tied.
    pub(super) member: Option<usize>,
}

/// Takes each member's partitions and generation, in the group's order, and gives a table of the
/// partitions. The highest generation wins, and a tie has no winner.
pub(super) fn resolve(
    group: &Group,
    reported: impl Iterator<Item = (impl AsRef<[TopicPartition]>, Option<i32>)>,
) -> Vec<Vec<Option<PreviousOwner>>> {
    let mut previous_owners = group.table(None::<PreviousOwner>);
    for (member, (partitions, generation)) in reported.enumerate() {
        for (topic, index) in partitions.as_ref().iter().filter_map(|p| group.locate(p)) {
            let new = PreviousOwner { generation, member: Some(member) };
            let best = previous_owners[topic][index].get_or_insert(new);
            match generation.cmp(&best.generation) {
                Ordering::Greater => *best = new,
                Ordering::Equal if best.member != new.member => best.member = None,
                Ordering::Equal | Ordering::Less => {}
            }
        }
    }
    previous_owners
}

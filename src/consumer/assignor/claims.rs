//! Who had each partition, when the members' accounts disagree.

use std::cmp::Ordering;

use super::Group;
use crate::topic::TopicPartition;

/// The strongest claim to one partition.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    generation: Option<i32>,
    /// The claimant's index, or `None` if several members are tied.
    pub(super) member: Option<usize>,
}

/// Takes each member's partitions and generation, in the group's order, and gives a table of the
/// partitions. The highest generation wins, and a tie has no winner.
pub(super) fn resolve(
    group: &Group,
    accounts: impl Iterator<Item = (impl AsRef<[TopicPartition]>, Option<i32>)>,
) -> Vec<Vec<Option<Claim>>> {
    let mut claims = group.table(None::<Claim>);
    for (member, (partitions, generation)) in accounts.enumerate() {
        for (topic, index) in partitions.as_ref().iter().filter_map(|p| group.locate(p)) {
            let new = Claim { generation, member: Some(member) };
            let best = claims[topic][index].get_or_insert(new);
            match generation.cmp(&best.generation) {
                Ordering::Greater => *best = new,
                Ordering::Equal if best.member != new.member => best.member = None,
                Ordering::Equal | Ordering::Less => {}
            }
        }
    }
    claims
}

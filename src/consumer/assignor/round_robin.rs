//! The `roundrobin` assignor.

use super::{Assignor, BoxError, Group, Plan};

/// Assigns the partitions of all topics to the members in turn, as Java's `roundrobin` does.
///
/// When all members subscribe to the same topics, their shares differ by at most one partition.
/// Most partitions change hands in every rebalance.
#[derive(Debug, Clone, Copy, Default)]
pub struct RoundRobin;

impl Assignor for RoundRobin {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(&self, group: &Group) -> Result<Plan, BoxError> {
        let mut owners = group.table(None);
        let mut next_in_turn = 0;
        for ((_, subscribers), owners) in group.topics_with_subscribers().zip(&mut owners) {
            let passed = subscribers.partition_point(|&member| member < next_in_turn);
            for (owner, &member) in owners.iter_mut().zip(subscribers.iter().cycle().skip(passed)) {
                *owner = Some(member);
                next_in_turn = member + 1;
            }
        }
        Ok(group.plan_from(&owners))
    }
}

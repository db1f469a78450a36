//! The `range` assignor.

use std::collections::{BTreeMap, BTreeSet};

use super::{Assignor, BoxError, Group, Member, Plan, Topic};

/// Splits each topic into runs of partitions, one run to each subscriber, as Java's `range` does.
///
/// Topics with the same subscribers and partition count are split alike, so that one member gets
/// partition N of each. The first members get the leftover partitions of every topic, which adds up
/// over many small topics.
///
/// Where members name their rack and some partitions have no replica in some racks, members get
/// partitions from their own rack as far as an even split allows (KIP-881).
#[derive(Debug, Clone, Copy, Default)]
pub struct Range;

impl Assignor for Range {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, group: &Group) -> Result<Plan, BoxError> {
        let mut co_partitioned: BTreeMap<_, Vec<&Topic>> = BTreeMap::new();
        for (topic, subscribers) in group.topics_with_subscribers() {
            co_partitioned.entry((subscribers, topic.len())).or_default().push(topic);
        }
        let mut splits: Vec<_> = (co_partitioned.into_iter())
            .map(|((subscribers, len), topics)| {
                Split::new(subscribers.iter().map(|&m| &group.members()[m]).collect(), topics, len)
            })
            .collect();

        let by_rack = splits.iter().any(Split::racks_matter);
        let mut plan = Plan::new();
        for split in &mut splits {
            // Java has these two ways of matching racks, and they give different results.
            if by_rack && split.topics.len() > 1 && split.members.iter().any(|m| m.rack().is_some())
            {
                split.match_racks_by_partition();
            } else if split.racks_matter() {
                split.fill(Split::is_local);
            }
            split.fill(|_, _, _| true);
            split.add_to(&mut plan);
        }
        Ok(plan)
    }
}

/// The division of some co-partitioned topics among their subscribers.
struct Split<'a> {
    members: Vec<&'a Member>,
    topics: Vec<&'a Topic>,
    /// The partition numbers that nobody has yet, ascending.
    free: Vec<usize>,
    /// The partition numbers of each member.
    assignments: Vec<Vec<usize>>,
    min_quota: usize,
    /// How many more members may get one partition above `min_quota`.
    extras: usize,
}

impl<'a> Split<'a> {
    fn new(members: Vec<&'a Member>, topics: Vec<&'a Topic>, partitions: usize) -> Self {
        Self {
            free: (0..partitions).collect(),
            assignments: vec![Vec::new(); members.len()],
            min_quota: partitions / members.len(),
            extras: partitions % members.len(),
            members,
            topics,
        }
    }

    /// Whether a member shares a rack with some replicas, and the partitions differ in their racks.
    fn racks_matter(&self) -> bool {
        let ours: BTreeSet<_> = self.members.iter().filter_map(|member| member.rack()).collect();
        let matter_in = |topic: &&Topic| {
            let racks = |partition| topic.replica_racks(partition).collect::<BTreeSet<_>>();
            let (first, partitions) = (racks(0), 0..topic.partition_count());
            partitions.clone().any(|p| topic.replica_racks(p).any(|rack| ours.contains(rack)))
                && partitions.skip(1).any(|partition| racks(partition) != first)
        };
        !ours.is_empty() && self.topics.iter().any(matter_in)
    }

    /// To a member without a rack, everything is local.
    fn is_local(&self, member: usize, partition: usize) -> bool {
        self.members[member].rack().is_none_or(|ours| {
            (self.topics.iter()).all(|t| t.replica_racks(partition as i32).any(|rack| rack == ours))
        })
    }

    /// Lets each member in turn take the lowest free partitions that suit it.
    fn fill(&mut self, suits: impl Fn(&Self, usize, usize) -> bool) {
        let mut free = std::mem::take(&mut self.free);
        for member in 0..self.members.len() {
            free.retain(|&partition| {
                let wanted = self.has_room(member) && suits(self, member, partition);
                if wanted {
                    self.give(member, partition);
                }
                !wanted
            });
        }
        self.free = free;
    }

    /// Gives each partition in turn to the first member that it is local to.
    fn match_racks_by_partition(&mut self) {
        for partition in std::mem::take(&mut self.free) {
            let mut members = 0..self.members.len();
            match members.find(|&member| self.has_room(member) && self.is_local(member, partition))
            {
                Some(member) => self.give(member, partition),
                None => self.free.push(partition),
            }
        }
    }

    fn has_room(&self, member: usize) -> bool {
        self.assignments[member].len() < self.min_quota + usize::from(self.extras > 0)
    }

    fn give(&mut self, member: usize, partition: usize) {
        self.assignments[member].push(partition);
        if self.assignments[member].len() > self.min_quota {
            self.extras -= 1;
        }
    }

    fn add_to(&self, plan: &mut Plan) {
        for (member, assignment) in self.members.iter().zip(&self.assignments) {
            for topic in self.topics.iter().filter(|_| !assignment.is_empty()) {
                plan.give(member.id(), assignment.iter().map(|&index| topic.partition(index)));
            }
        }
    }
}

//! An assignor's result, and the checks that it must pass.

use std::collections::BTreeMap;

use super::{Assignor, Group, Topic, catching_panics, previous_owners};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// Far more than any cluster holds, and few enough for the tables to fit in memory.
const MAX_PARTITIONS: usize = 10_000_000;

/// Which member gets which partitions.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    by_member: BTreeMap<String, Vec<TopicPartition>>,
}

impl Plan {
    /// A plan that gives nobody anything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds to the partitions of the member with this [id](super::Member::id).
    pub fn give(&mut self, member_id: &str, partitions: impl IntoIterator<Item = TopicPartition>) {
        match self.by_member.get_mut(member_id) {
            Some(given) => given.extend(partitions),
            None => drop(self.by_member.insert(member_id.into(), Vec::from_iter(partitions))),
        }
    }

    /// The partitions of the member with this id.
    pub fn partitions(&self, member_id: &str) -> &[TopicPartition] {
        self.by_member.get(member_id).map_or(&[], Vec::as_slice)
    }
}

impl Group {
    /// Does what the leader does: runs `assignor` and checks its plan. If the assignor is
    /// cooperative, partitions that another member has yet to give up are left out.
    ///
    /// Each member's partitions come sorted.
    pub fn assign(&self, assignor: &dyn Assignor) -> Result<Plan> {
        if self.topics().iter().map(Topic::len).fold(0, usize::saturating_add) > MAX_PARTITIONS {
            let message = format!("a group cannot assign over {MAX_PARTITIONS} partitions");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        catching_panics(|| {
            let name = assignor.name();
            let plan = assignor.assign(self).map_err(|cause| {
                Error::new(ErrorKind::Handler, format!("assignor {name} failed")).caused_by(cause)
            })?;
            let mut owners = self.owners_in(&plan).map_err(|problem| {
                Error::new(ErrorKind::Handler, format!("assignor {name} {problem}"))
            })?;
            if assignor.is_cooperative() {
                self.withhold_moving(&mut owners);
            }
            Ok(self.plan_from(&owners))
        })
    }

    /// Turns a [table](Self::table) of member indexes into a plan.
    pub(super) fn plan_from(&self, owners: &[Vec<Option<usize>>]) -> Plan {
        let mut assignments = vec![Vec::new(); self.members().len()];
        for (topic, owners) in self.topics().iter().zip(owners) {
            for (partition, owner) in topic.partitions().zip(owners) {
                if let Some(member) = *owner {
                    assignments[member].push(partition);
                }
            }
        }
        let ids = self.members().iter().map(|member| member.id().to_owned());
        Plan { by_member: ids.zip(assignments).collect() }
    }

    /// The reverse of [`plan_from`](Self::plan_from), or what is wrong with the plan.
    fn owners_in(&self, plan: &Plan) -> Result<Vec<Vec<Option<usize>>>, String> {
        let members: BTreeMap<_, _> = self.members().iter().map(|m| m.id()).zip(0..).collect();
        let mut owners = self.table(None);
        for (id, partitions) in &plan.by_member {
            let &member = members.get(&**id).ok_or_else(|| format!("named {id}, not a member"))?;
            for partition in partitions {
                let (topic, index) = self.locate(partition).ok_or_else(|| {
                    format!("gave out {partition}, which is not among the group's partitions")
                })?;
                if !self.is_subscribed(member, topic) {
                    return Err(format!("gave {partition} to {id}, which is not subscribed to it"));
                }
                if owners[topic][index].replace(member).is_some() {
                    return Err(format!("gave out {partition} twice"));
                }
            }
        }
        for (topic, owners) in self.topics().iter().zip(&owners) {
            if let Some(index) = owners.iter().position(Option::is_none) {
                return Err(format!("left {} without an owner", topic.partition(index)));
            }
        }
        Ok(owners)
    }

    /// Leaves unassigned each partition that a member other than its planned owner may still be
    /// reading (KIP-429). That member then revokes it and rejoins, and the next rebalance assigns
    /// it.
    fn withhold_moving(&self, owners: &mut [Vec<Option<usize>>]) {
        let reported = self.members().iter().map(|member| (member.owned(), member.generation()));
        let previous_owners = previous_owners::resolve(self, reported);
        for (owner, previous) in owners.iter_mut().flatten().zip(previous_owners.iter().flatten()) {
            if previous.is_some_and(|previous| previous.member != *owner) {
                *owner = None;
            }
        }
    }
}

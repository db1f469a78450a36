//! The `sticky` and `cooperative-sticky` assignors, which differ only in where they read each
//! member's previous assignment.

mod balance;
mod user_data;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use self::balance::Balancer;
use super::previous_owners::{self, PreviousOwner};
use super::{Assignor, BoxError, Group, Plan};
use crate::topic::TopicPartition;

/// Shares partitions as evenly as the subscriptions allow, and within that leaves them with their
/// previous owners. It works beside Java's `sticky`, and takes no account of racks.
///
/// Members still stop reading during a rebalance. [`CooperativeSticky`] avoids that.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sticky;

impl Assignor for Sticky {
    fn name(&self) -> &str {
        "sticky"
    }

    fn user_data(&self, previous: &[TopicPartition], generation: Option<i32>) -> Option<Bytes> {
        if previous.is_empty() && generation.is_none() {
            return None;
        }
        user_data::encode_previous(previous, generation)
    }

    fn assign(&self, group: &Group) -> Result<Plan, BoxError> {
        let reported = (group.members().iter())
            .map(|member| member.user_data().and_then(user_data::previous).unwrap_or_default());
        Ok(assign(group, &previous_owners::resolve(group, reported)))
    }
}

/// Assigns like [`Sticky`], while members go on reading the partitions that they keep (KIP-429).
/// It works beside the `cooperative-sticky` of Java and of librdkafka.
#[derive(Debug, Clone, Copy, Default)]
pub struct CooperativeSticky;

impl Assignor for CooperativeSticky {
    fn name(&self) -> &str {
        "cooperative-sticky"
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    // Older clients have no generation in the subscription itself, and look for it here.
    fn user_data(&self, _previous: &[TopicPartition], generation: Option<i32>) -> Option<Bytes> {
        Some(user_data::encode_generation(generation))
    }

    fn assign(&self, group: &Group) -> Result<Plan, BoxError> {
        let reported = group.members().iter().map(|member| {
            let from_user_data = || user_data::generation(member.user_data()?);
            (member.owned(), member.generation().or_else(from_user_data))
        });
        Ok(assign(group, &previous_owners::resolve(group, reported)))
    }
}

/// The partitions of all topics with the same subscribers. For balance they are interchangeable, so
/// the [`Balancer`] only counts them.
#[derive(Default)]
struct Pool {
    /// Each is the index of a topic and of a partition.
    unowned: Vec<(usize, usize)>,
    owned: BTreeMap<usize, Vec<(usize, usize)>>,
}

fn assign(group: &Group, previous_owners: &[Vec<Option<PreviousOwner>>]) -> Plan {
    let mut pools: BTreeMap<&[usize], Pool> = BTreeMap::new();
    for (topic, (_, subscribers)) in group.topics_with_subscribers().enumerate() {
        let pool = pools.entry(subscribers).or_default();
        for (index, previous) in previous_owners[topic].iter().enumerate() {
            match previous
                .and_then(|previous| previous.member)
                .filter(|&m| group.is_subscribed(m, topic))
            {
                Some(member) => pool.owned.entry(member).or_default().push((topic, index)),
                None => pool.unowned.push((topic, index)),
            }
        }
    }

    let mut balancer = Balancer::new(group.members().len());
    for (subscribers, pool) in &pools {
        let owned = pool.owned.iter().map(|(&member, partitions)| (member, partitions.len()));
        balancer.add_pool(subscribers, pool.unowned.len(), owned);
    }
    let mut owners = group.table(None);
    for (pool, quotas) in pools.into_values().zip(balancer.solve()) {
        pool.assign(quotas, &mut owners);
    }
    group.plan_from(&owners)
}

impl Pool {
    /// Picks the partitions that fill each member's quota, starting with those that it owned.
    fn assign(self, mut quotas: BTreeMap<usize, usize>, owners: &mut [Vec<Option<usize>>]) {
        let mut free = self.unowned;
        for (member, mut partitions) in self.owned {
            let quota = quotas.entry(member).or_default();
            // Giving up the highest numbers takes a little of each topic, not one topic whole.
            partitions.sort_unstable_by_key(|&(topic, index)| (index, topic));
            free.extend(partitions.drain(partitions.len().min(*quota)..));
            *quota -= partitions.len();
            for (topic, index) in partitions {
                owners[topic][index] = Some(member);
            }
        }

        // Assigning round-robin spreads each topic over the members.
        free.sort_unstable();
        let mut waiting: VecDeque<_> = quotas.into_iter().filter(|&(_, due)| due > 0).collect();
        for (topic, index) in free {
            let Some((member, due)) = waiting.pop_front() else { break };
            owners[topic][index] = Some(member);
            if due > 1 {
                waiting.push_back((member, due - 1));
            }
        }
    }
}

//! The `sticky` and `cooperative-sticky` assignors, which differ only in how they learn the past.

mod balance;
mod user_data;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use self::balance::Balancer;
use super::claims::{self, Claim};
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
        let accounts = (group.members().iter())
            .map(|member| member.user_data().and_then(user_data::previous).unwrap_or_default());
        Ok(assign(group, &claims::resolve(group, accounts)))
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
        let accounts = group.members().iter().map(|member| {
            let from_user_data = || user_data::generation(member.user_data()?);
            (member.owned(), member.generation().or_else(from_user_data))
        });
        Ok(assign(group, &claims::resolve(group, accounts)))
    }
}

/// The partitions of all topics with the same subscribers. For balance they are interchangeable, so
/// the [`Balancer`] only counts them.
#[derive(Default)]
struct Pool {
    /// Each is the index of a topic and of a partition.
    unclaimed: Vec<(usize, usize)>,
    claimed: BTreeMap<usize, Vec<(usize, usize)>>,
}

fn assign(group: &Group, claims: &[Vec<Option<Claim>>]) -> Plan {
    let mut pools: BTreeMap<&[usize], Pool> = BTreeMap::new();
    for (topic, (_, subscribers)) in group.topics_with_subscribers().enumerate() {
        let pool = pools.entry(subscribers).or_default();
        for (index, claim) in claims[topic].iter().enumerate() {
            match claim.and_then(|claim| claim.member).filter(|&m| group.is_subscribed(m, topic)) {
                Some(member) => pool.claimed.entry(member).or_default().push((topic, index)),
                None => pool.unclaimed.push((topic, index)),
            }
        }
    }

    let mut balancer = Balancer::new(group.members().len());
    for (subscribers, pool) in &pools {
        let claimed = pool.claimed.iter().map(|(&member, partitions)| (member, partitions.len()));
        balancer.add_pool(subscribers, pool.unclaimed.len(), claimed);
    }
    let mut owners = group.table(None);
    for (pool, shares) in pools.into_values().zip(balancer.solve()) {
        pool.hand_out(shares, &mut owners);
    }
    group.plan_from(&owners)
}

impl Pool {
    /// Picks the partitions that make up each member's share: its own first.
    fn hand_out(self, mut shares: BTreeMap<usize, usize>, owners: &mut [Vec<Option<usize>>]) {
        let mut free = self.unclaimed;
        for (member, mut partitions) in self.claimed {
            let share = shares.entry(member).or_default();
            // Giving up the highest numbers takes a little of each topic, not one topic whole.
            partitions.sort_unstable_by_key(|&(topic, index)| (index, topic));
            free.extend(partitions.drain(partitions.len().min(*share)..));
            *share -= partitions.len();
            for (topic, index) in partitions {
                owners[topic][index] = Some(member);
            }
        }

        // Dealing in turn spreads each topic over the members.
        free.sort_unstable();
        let mut waiting: VecDeque<_> = shares.into_iter().filter(|&(_, due)| due > 0).collect();
        for (topic, index) in free {
            let Some((member, due)) = waiting.pop_front() else { break };
            owners[topic][index] = Some(member);
            if due > 1 {
                waiting.push_back((member, due - 1));
            }
        }
    }
}

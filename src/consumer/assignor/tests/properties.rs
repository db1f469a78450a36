//! What must hold for any group, with unequal subscriptions and members that report wrong owned
//! partitions.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;

const TOPICS: usize = 7;
const STICKY: [&dyn Assignor; 2] = [&Sticky, &CooperativeSticky];

#[derive(Debug, Clone)]
struct Case {
    /// By topic. Zero stands for a topic that does not exist.
    partition_counts: Vec<i32>,
    members: Vec<MemberCase>,
}

#[derive(Debug, Clone)]
struct MemberCase {
    topics: BTreeSet<usize>,
    had: Vec<TopicPartition>,
    generation: i32,
}

fn name(topic: usize) -> String {
    format!("t{topic}")
}

fn id(member: usize) -> String {
    format!("m{member:02}")
}

/// Claims overlap, repeat, and name partitions that do not exist or are not subscribed to.
fn any_case() -> impl Strategy<Value = Case> {
    let claim = (0..TOPICS, -1..14).prop_map(|(topic, n)| TopicPartition::new(name(topic), n));
    let entry = (btree_set(0..TOPICS, 0..5), vec(claim, 0..25), -1..3)
        .prop_map(|(topics, had, generation)| MemberCase { topics, had, generation });
    (vec(0..14, TOPICS), vec(entry, 1..12))
        .prop_map(|(partition_counts, members)| Case { partition_counts, members })
}

impl Case {
    fn group(&self, assignor: &dyn Assignor) -> Group {
        let members = self.members.iter().enumerate().map(|(index, entry)| {
            let mut member = Member::new(id(index), entry.topics.iter().map(|&t| name(t)));
            member.user_data =
                assignor.user_data(&entry.had, group::known_generation(entry.generation));
            let owned = if assignor.is_cooperative() { entry.had.clone() } else { Vec::new() };
            member.with_owned(owned, entry.generation)
        });
        let topics = self.partition_counts.iter().enumerate();
        Group::new(members, topics.map(|(topic, &count)| Topic::new(name(topic), count)))
    }

    /// The case after one rebalance.
    fn round(&self, assignor: &dyn Assignor) -> Self {
        let plan = self.group(assignor).assign(assignor).unwrap();
        let mut next = self.clone();
        for (index, entry) in next.members.iter_mut().enumerate() {
            (entry.had, entry.generation) = (plan.partitions(&id(index)).to_vec(), 10);
        }
        next
    }

    /// The case after a whole rebalance, which takes two rounds if it is cooperative.
    fn rebalanced(&self, assignor: &dyn Assignor) -> Self {
        let first = self.round(assignor);
        if assignor.is_cooperative() { first.round(assignor) } else { first }
    }

    fn with_equal_subscriptions(mut self) -> Self {
        self.members.iter_mut().for_each(|entry| entry.topics = (0..TOPICS).collect());
        self
    }

    fn subscribes(&self, member: usize, partition: &TopicPartition) -> bool {
        self.members[member].topics.iter().any(|&topic| name(topic) == partition.topic())
    }

    fn shares(&self) -> Vec<&[TopicPartition]> {
        self.members.iter().map(|entry| &entry.had[..]).collect()
    }

    /// How many partitions the members had here and no longer have in `later`.
    fn taken_away(&self, later: &Self) -> usize {
        let lost = |(old, new): (&MemberCase, &MemberCase)| {
            old.had.iter().filter(|partition| !new.had.contains(partition)).count()
        };
        self.members.iter().zip(&later.members).map(lost).sum()
    }
}

fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
    counts.clone().max().unwrap_or(0) - counts.min().unwrap_or(0)
}

proptest! {
    #[test]
    fn every_partition_ends_with_exactly_one_subscriber(case in any_case()) {
        let read: BTreeSet<_> = case.members.iter().flat_map(|entry| &entry.topics).collect();
        let expected: Vec<_> =
            read.iter().flat_map(|&&t| partitions(&name(t), 0..case.partition_counts[t])).collect();
        for assignor in [&Range as &dyn Assignor, &RoundRobin, &Sticky, &CooperativeSticky] {
            let rebalanced = case.rebalanced(assignor);
            let mut given = rebalanced.shares().concat();
            given.sort();
            prop_assert_eq!(&given, &expected, "{}", assignor.name());
            for (member, share) in rebalanced.shares().into_iter().enumerate() {
                prop_assert!(share.iter().all(|partition| case.subscribes(member, partition)));
            }
        }
    }

    #[test]
    fn range_and_roundrobin_split_each_topic_evenly(case in any_case()) {
        for assignor in [&Range as &dyn Assignor, &RoundRobin] {
            let rebalanced = case.rebalanced(assignor);
            for topic in 0..TOPICS {
                let subscribers = rebalanced.members.iter().filter(|m| m.topics.contains(&topic));
                let count =
                    |m: &MemberCase| m.had.iter().filter(|p| p.topic() == name(topic)).count();
                prop_assert!(spread(subscribers.map(count)) <= 1, "{}", assignor.name());
            }
        }
    }

    #[test]
    fn equal_subscriptions_give_equal_shares(case in any_case()) {
        let case = case.with_equal_subscriptions();
        for assignor in [&RoundRobin as &dyn Assignor, &Sticky, &CooperativeSticky] {
            let rebalanced = case.rebalanced(assignor);
            prop_assert!(spread(rebalanced.shares().iter().map(|share| share.len())) <= 1);
        }
    }

    #[test]
    fn range_keeps_topics_together_whatever_the_racks(
        member_racks in vec("[abc]?", 1..6),
        replica_racks in (1..12usize).prop_flat_map(|len| vec(vec(vec("[abc]", 0..3), len), 2)),
    ) {
        let member = |(index, rack)| Member::new(id(index), ["t0", "t1"]).with_rack(rack);
        let topics = replica_racks.iter().enumerate().map(|(topic, racks)| {
            Topic::new(name(topic), racks.len() as i32).with_replica_racks(racks)
        });
        let group = Group::new(member_racks.iter().enumerate().map(member), topics);
        let plan = group.assign(&Range).unwrap();
        let shares = group.members().iter().map(|member| plan.partitions(member.id()));
        prop_assert!(spread(shares.clone().map(|share| share.len() / 2)) <= 1);
        for share in shares {
            let numbers = protocol::by_topic(share);
            prop_assert_eq!(numbers.get("t0"), numbers.get("t1"));
        }
    }

    #[test]
    fn no_chain_of_moves_could_improve_a_sticky_balance(case in any_case()) {
        for assignor in STICKY {
            let rebalanced = case.rebalanced(assignor);
            let shares = rebalanced.shares();
            for start in 0..shares.len() {
                let (mut reached, mut next) = (vec![start], 0);
                while let Some(&giver) = reached.get(next) {
                    prop_assert!(shares[start].len() <= shares[giver].len() + 1);
                    let takers = (0..shares.len()).filter(|taker| !reached.contains(taker));
                    let wants = |&taker: &usize| shares[giver].iter().any(|p| case.subscribes(taker, p));
                    reached.extend(takers.filter(wants).collect::<Vec<_>>());
                    next += 1;
                }
            }
        }
    }

    #[test]
    fn sticky_takes_nothing_away_if_balance_can_be_had_without(case in any_case(), seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for assignor in STICKY {
            let mut rebalanced = case.rebalanced(assignor);
            prop_assert_eq!(rebalanced.taken_away(&rebalanced.round(assignor)), 0);
            rebalanced.members.iter_mut().for_each(|entry| entry.had.retain(|_| rng.bool()));
            prop_assert_eq!(rebalanced.taken_away(&rebalanced.round(assignor)), 0);
        }
    }

    #[test]
    fn with_equal_subscriptions_sticky_moves_the_fewest_possible(
        case in any_case(),
        leaving in 0..4usize,
        joining in 0..4usize,
    ) {
        for assignor in STICKY {
            // A past under other subscriptions leaves the shares uneven.
            let mut before = case.rebalanced(assignor);
            before.members.drain(..leaving.min(before.members.len() - 1));
            let newcomer = MemberCase { topics: BTreeSet::new(), had: Vec::new(), generation: -1 };
            before.members.extend(vec![newcomer; joining]);
            let before = before.with_equal_subscriptions();

            let total = case.partition_counts.iter().sum::<i32>() as usize;
            let (share, extras) = (total / before.members.len(), total % before.members.len());
            let excesses = before.members.iter().map(|m| m.had.len().saturating_sub(share));
            let may_keep_one_more = excesses.clone().filter(|&excess| excess > 0).count();
            let fewest = excesses.sum::<usize>() - may_keep_one_more.min(extras);
            prop_assert_eq!(before.taken_away(&before.rebalanced(assignor)), fewest);
        }
    }

    #[test]
    fn a_cooperative_round_hands_over_nothing_that_is_still_read(case in any_case()) {
        let mut readers: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (member, entry) in case.members.iter().enumerate() {
            for partition in &entry.had {
                readers.entry(partition).or_default().insert(member);
            }
        }
        let first = case.round(&CooperativeSticky);
        for (member, share) in first.shares().into_iter().enumerate() {
            for readers in share.iter().filter_map(|partition| readers.get(partition)) {
                let generation = |member: usize| case.members[member].generation;
                prop_assert!(readers.contains(&member));
                prop_assert!(readers.iter().all(|&r| r == member || generation(r) < generation(member)));
            }
        }
        prop_assert_eq!(first.taken_away(&first.round(&CooperativeSticky)), 0);
    }
}

//! The fuzz target for what other members of a group send.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{
    Assignor, CooperativeSticky, Range, RoundRobin, Sticky, Subscriptions, Topic,
    decode_assignment, encode_subscription,
};
use crate::fuzz::Target;
use crate::topic::TopicPartition;

const ASSIGNORS: [&dyn Assignor; 4] = [&Range, &RoundRobin, &Sticky, &CooperativeSticky];
/// Between one member's metadata and the next.
const SEPARATOR: u8 = b'|';

/// The members' subscriptions, which every assignor must turn into a sound plan.
pub(crate) const GROUP_METADATA: Target = Target { name: "groups", seeds: groups, run: lead };

fn groups() -> Vec<Vec<u8>> {
    let group = |assignor| {
        let member = |(topics, number, generation): (&[&str], i32, i32)| {
            let had = [TopicPartition::new("a", number), TopicPartition::new("b", 0)];
            let topics = topics.iter().map(|&topic| topic.into()).collect();
            encode_subscription(assignor, &topics, &had, &had, generation, Some("r"))
                .expect("the subscription is small")
        };
        let members: [(&[_], _, _); _] = [(&["a", "b"], 0, 1), (&["a"], 1, 2), (&["b", "c"], 1, 2)];
        members.map(member).join(&SEPARATOR)
    };
    ASSIGNORS.map(group).into()
}

fn lead(input: &[u8]) -> bool {
    let _ = decode_assignment(Bytes::copy_from_slice(input));
    let members = input.split(|&byte| byte == SEPARATOR).take(16).enumerate();
    let subscriptions = Subscriptions::decode(
        members.map(|(id, bytes)| (id.to_string(), None, Bytes::copy_from_slice(bytes))),
    );
    let topics = [("a", 5), ("b", 5), ("c", 2)].map(|(name, count)| {
        Topic::new(name, count)
            .with_replica_racks([&["r"][..], &["s"], &["r", "s"]].map(<[_]>::to_vec))
    });
    let mut given = BTreeSet::new();
    for assignor in ASSIGNORS {
        // No member's bytes may stop the whole group.
        let assignments = subscriptions.clone().assign(assignor, topics.clone()).unwrap();
        let mut assignments =
            assignments.into_iter().flat_map(|(_, it)| decode_assignment(it).unwrap());
        given.clear();
        assert!(assignments.all(|partition| given.insert(partition)), "a partition has two owners");
    }
    !given.is_empty()
}

//! The coordinator's own assignors, for the consumer protocol.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

/// Topic ids with partition indexes.
pub(crate) type Partitions = BTreeSet<(Uuid, i32)>;

/// The partition count of each topic that a member subscribes to.
pub(super) type Topics = BTreeMap<Uuid, i32>;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Assignor {
    #[default]
    Uniform,
    Range,
}

impl Assignor {
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Turns each member's last share into its next.
    pub(super) fn assign(self, members: &[&Topics], shares: &mut [Partitions]) {
        let topics: Topics = members.iter().copied().flatten().map(|(&id, &n)| (id, n)).collect();
        let readers =
            |topic: Uuid| (0..members.len()).filter(move |&m| members[m].contains_key(&topic));
        if self == Self::Range {
            shares.fill(Partitions::new());
            for (&topic, &count) in &topics {
                let total = readers(topic).count();
                let (each, extra) = (count as usize / total, count as usize % total);
                let mut partitions = (0..count).map(|index| (topic, index));
                for (rank, member) in readers(topic).enumerate() {
                    shares[member]
                        .extend(partitions.by_ref().take(each + usize::from(rank < extra)));
                }
            }
            return;
        }

        let mut owners = BTreeMap::new();
        for (member, share) in shares.iter_mut().enumerate() {
            share.retain(|(topic, _)| members[member].contains_key(topic));
            owners.extend(share.iter().map(|&partition| (partition, member)));
        }
        let all =
            || topics.iter().flat_map(|(&id, &count)| (0..count).map(move |index| (id, index)));
        // The first pass only places the homeless, which may be all the balancing that is needed.
        let (mut may_move, mut changed) = (false, true);
        while changed {
            changed = !may_move;
            for partition in all() {
                let lightest = readers(partition.0).min_by_key(|&member| shares[member].len());
                let Some(lightest) = lightest else { continue };
                if let Some(&owner) = owners.get(&partition) {
                    if !may_move || shares[owner].len() <= shares[lightest].len() + 1 {
                        continue;
                    }
                    shares[owner].remove(&partition);
                }
                owners.insert(partition, lightest);
                changed |= shares[lightest].insert(partition);
            }
            may_move = true;
        }
    }
}

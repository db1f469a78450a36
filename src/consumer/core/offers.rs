//! What the group has offered to an application that assigns partitions itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::consumer::offset::AssignmentEpoch;
use crate::topic::TopicPartition;

/// A partition that is assigned while it is on offer belongs to the offer's assignment epoch. So it
/// is revoked, lost and fenced as if the group had assigned it. Any other is assigned manually.
#[derive(Default)]
pub(super) struct Offers {
    open: BTreeMap<TopicPartition, AssignmentEpoch>,
    /// The partitions that were lost while assigned, until the application lets go of them.
    lost: BTreeSet<TopicPartition>,
}

impl Offers {
    pub(super) fn open(&mut self, names: &[TopicPartition], epoch: AssignmentEpoch) {
        self.open.extend(names.iter().map(|name| (name.clone(), epoch)));
    }

    pub(super) fn withdraw(&mut self, names: &[TopicPartition]) {
        names.iter().for_each(|name| _ = self.open.remove(name));
    }

    pub(super) fn epoch_of(&self, name: &TopicPartition) -> Option<AssignmentEpoch> {
        self.open.get(name).copied()
    }

    pub(super) fn note_lost(&mut self, names: &[TopicPartition]) {
        self.lost.extend(names.iter().cloned());
    }

    pub(super) fn forget_lost<'a>(&mut self, names: impl IntoIterator<Item = &'a TopicPartition>) {
        names.into_iter().for_each(|name| _ = self.lost.remove(name));
    }

    pub(super) fn is_lost(&self, name: &TopicPartition) -> bool {
        self.lost.contains(name)
    }
}

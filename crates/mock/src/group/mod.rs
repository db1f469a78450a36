//! The group coordinator: committed offsets, and the members of each type of group.

mod assignor;
mod classic;
mod consumer;
mod embedded;
mod offsets;
mod view;

use tokio::time::Instant;

pub(crate) use assignor::Partitions;
pub(crate) use classic::{Applicant, ClassicGroup, Joined, Reply};
pub(crate) use consumer::{ConsumerGroup, Heartbeat};
use offsets::Offsets;
pub use view::{Committed, Group, GroupState, Member};

use crate::Code;
use crate::layout::Layout;
use crate::share::ShareGroup;
use crate::state::{Coordinated, Settings, State};

/// Who a request says it is from.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
    /// The member epoch, under the consumer protocol.
    pub(crate) generation: i32,
}

#[derive(Default)]
pub(crate) struct GroupEntry {
    pub(crate) membership: Membership,
    pub(crate) offsets: Offsets,
}

impl GroupEntry {
    pub(crate) fn share_mut(&mut self) -> Option<&mut ShareGroup> {
        match &mut self.membership {
            Membership::Share(group) => Some(group),
            _ => None,
        }
    }
}

/// A group changes protocol only while it is empty, as on a broker with migration turned off.
pub(crate) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Share(ShareGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl State {
    pub(crate) fn check_group(&mut self, group_id: &str, broker: i32) -> Result<(), Code> {
        if group_id.is_empty() {
            return Err(Code::InvalidGroupId);
        }
        self.check_coordinator(Coordinated::Group, group_id, broker)
    }
}

impl Membership {
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
            Self::Share(group) => group.members.is_empty(),
        }
    }

    /// The group's type, as ListGroups gives it.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Classic(_) => "classic",
            Self::Consumer(_) => "consumer",
            Self::Share(_) => "share",
        }
    }

    /// The group for a classic member to join.
    pub(crate) fn make_classic(&mut self, settings: &Settings) -> Result<&mut ClassicGroup, Code> {
        if matches!(self, Self::Consumer(group) if group.is_empty()) {
            *self = Self::default();
        }
        let Self::Classic(group) = self else { return Err(Code::InconsistentGroupProtocol) };
        group.initial_delay = settings.initial_rebalance_delay;
        Ok(group)
    }

    /// The group for a member on the consumer protocol to join.
    pub(crate) fn make_consumer(&mut self, settings: &Settings) {
        if matches!(self, Self::Classic(group) if group.is_empty()) {
            *self = Self::Consumer(ConsumerGroup::new(settings.consumer_session_timeout));
        }
    }

    pub(crate) fn view(&self, layout: &Layout) -> Group {
        match self {
            Self::Classic(group) => group.view(),
            Self::Consumer(group) => group.view(layout),
            Self::Share(group) => group.view(layout),
        }
    }

    pub(crate) fn is_subscribed_to(&self, topic: &str) -> Result<bool, Code> {
        match self {
            Self::Classic(group) => group.is_subscribed_to(topic),
            Self::Consumer(group) => Ok(group.is_subscribed_to(topic)),
            Self::Share(_) => Err(Code::GroupIdNotFound),
        }
    }

    pub(crate) fn evict(&mut self, member_id: &str, now: Instant) -> Result<(), Code> {
        match self {
            Self::Classic(group) => group.leave(member_id, None, now),
            Self::Consumer(group) => group.remove(member_id),
            Self::Share(group) => group.remove(member_id),
        }
    }

    pub(crate) fn check_commit(
        &mut self,
        claim: Claim<'_>,
        version: i16,
        now: Instant,
    ) -> Result<(), Code> {
        match self {
            Self::Share(_) => Err(Code::GroupIdNotFound),
            _ if claim.generation < 0 && self.is_empty() => Ok(()),
            Self::Classic(group) => group.check_commit(claim, now),
            Self::Consumer(group) => match group.check_epoch(claim.member_id, claim.generation) {
                Ok(()) | Err(Code::StaleMemberEpoch) if version < 9 => {
                    Err(Code::UnsupportedVersion)
                }
                result => result,
            },
        }
    }

    /// A producer that does not say which member it works for is not fenced at all.
    pub(crate) fn check_transactional_commit(&self, claim: Claim<'_>) -> Result<(), Code> {
        let anonymous = claim.member_id.is_empty() && claim.instance_id.is_none();
        match self {
            Self::Share(_) => Err(Code::GroupIdNotFound),
            _ if claim.generation < 0 && (anonymous || self.is_empty()) => Ok(()),
            Self::Classic(group) => group.check_generation(claim),
            Self::Consumer(group) => match group.check_epoch(claim.member_id, claim.generation) {
                Err(Code::StaleMemberEpoch) => Err(Code::IllegalGeneration),
                result => result,
            },
        }
    }

    pub(crate) fn check_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), Code> {
        match self {
            Self::Consumer(group) if member_id.is_some() || epoch >= 0 => {
                group.check_epoch(member_id.unwrap_or_default(), epoch)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn coordinator_moved(&mut self, now: Instant) {
        match self {
            Self::Classic(group) => group.coordinator_moved(now),
            Self::Consumer(group) => group.coordinator_moved(now),
            Self::Share(group) => group.coordinator_moved(now),
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
            Self::Share(group) => group.next_deadline(),
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        match self {
            Self::Classic(group) => group.expire(now),
            Self::Consumer(group) => group.expire(now),
            Self::Share(group) => group.expire_members(now),
        }
    }
}

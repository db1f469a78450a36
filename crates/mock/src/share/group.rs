//! The members of a share group. Partitions are not exclusive, so none is ever revoked first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::{PartitionId, SharePartition};
use crate::group::Partitions;
use crate::layout::Layout;
use crate::{Code, Group, GroupState, Member};

/// `group.share.max.size`
const MAX_MEMBERS: usize = 200;

/// A heartbeat, in which `None` means unchanged.
pub(crate) struct ShareHeartbeat<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) epoch: i32,
    pub(crate) client_id: &'a str,
    pub(crate) rack: Option<&'a str>,
    pub(crate) topics: Option<BTreeSet<String>>,
    pub(crate) session_timeout: Duration,
}

#[derive(Default)]
pub(crate) struct ShareGroup {
    pub(crate) members: BTreeMap<String, ShareMember>,
    /// The partitions that have been initialized, which alone can be assigned and fetched.
    pub(crate) partitions: BTreeMap<PartitionId, SharePartition>,
    pub(crate) assignment_epoch: i32,
    epoch: i32,
    /// The partitions of each subscribed topic when the targets were computed.
    assignable: BTreeMap<Uuid, Vec<i32>>,
}

pub(crate) struct ShareMember {
    pub(crate) epoch: i32,
    pub(crate) rack: Option<String>,
    pub(crate) topics: BTreeSet<String>,
    pub(crate) assigned: Partitions,
    target: Partitions,
    previous_epoch: i32,
    client_id: String,
    last_heard: Instant,
    session_timeout: Duration,
}

impl ShareMember {
    fn new(now: Instant) -> Self {
        Self {
            epoch: 0,
            rack: None,
            topics: BTreeSet::new(),
            assigned: Partitions::new(),
            target: Partitions::new(),
            previous_epoch: 0,
            client_id: String::new(),
            last_heard: now,
            session_timeout: Duration::ZERO,
        }
    }

    fn expiry(&self) -> Instant {
        self.last_heard + self.session_timeout
    }
}

impl ShareGroup {
    /// Gives the member's epoch, and its assignment if it has to be told.
    pub(crate) fn heartbeat(
        &mut self,
        beat: ShareHeartbeat<'_>,
        layout: &Layout,
        now: Instant,
    ) -> Result<(i32, Option<Partitions>), Code> {
        if beat.epoch < 0 {
            return self.remove(beat.member_id).map(|()| (beat.epoch, None));
        }
        if beat.epoch == 0 && !self.members.contains_key(beat.member_id) {
            if self.members.len() >= MAX_MEMBERS {
                return Err(Code::GroupMaxSizeReached);
            }
            self.members.insert(beat.member_id.to_owned(), ShareMember::new(now));
        }
        let member = self.members.get_mut(beat.member_id).ok_or(Code::UnknownMemberId)?;
        // The answer that carried the new epoch may have been lost.
        if ![0, member.epoch, member.previous_epoch].contains(&beat.epoch) {
            return Err(Code::FencedMemberEpoch);
        }
        (member.last_heard, member.session_timeout) = (now, beat.session_timeout);
        beat.client_id.clone_into(&mut member.client_id);
        member.rack = beat.rack.map(str::to_owned).or(member.rack.take());
        let is_full = beat.topics.is_some();
        let changed = beat.topics.filter(|topics| *topics != member.topics);
        let resubscribed = changed.map(|topics| member.topics = topics).is_some();
        self.update_targets(layout, resubscribed);

        let member = self.members.get_mut(beat.member_id).ok_or(Code::UnknownMemberId)?;
        if member.epoch != self.epoch {
            member.previous_epoch = std::mem::replace(&mut member.epoch, self.epoch);
        }
        let must_tell = is_full || member.assigned != member.target;
        member.assigned.clone_from(&member.target);
        Ok((member.epoch, must_tell.then(|| member.assigned.clone())))
    }

    pub(crate) fn remove(&mut self, member_id: &str) -> Result<(), Code> {
        self.members.remove(member_id).ok_or(Code::UnknownMemberId)?;
        self.epoch += 1;
        Ok(())
    }

    pub(crate) fn coordinator_moved(&mut self, now: Instant) {
        self.members.values_mut().for_each(|member| member.last_heard = now);
    }

    /// When the next member or lock expires.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let locks = self.partitions.values().filter_map(SharePartition::next_deadline);
        self.members.values().map(ShareMember::expiry).chain(locks).min()
    }

    /// A member that is removed keeps its locks, of which the coordinator knows nothing.
    pub(crate) fn expire_members(&mut self, now: Instant) {
        let before = self.members.len();
        self.members.retain(|_, member| member.expiry() > now);
        self.epoch += (before - self.members.len()) as i32;
    }

    pub(crate) fn view(&self, layout: &Layout) -> Group {
        let members = self.members.iter().map(|(id, member)| {
            let named = |&(topic, index)| Some((layout.name_of(topic).ok()?.to_owned(), index));
            let mut partitions: Vec<_> = member.assigned.iter().filter_map(named).collect();
            partitions.sort();
            let client_id = member.client_id.clone();
            Member { id: id.clone(), client_id, partitions, ..Member::default() }
        });
        Group {
            state: if self.members.is_empty() { GroupState::Empty } else { GroupState::Stable },
            generation: self.epoch,
            protocol_type: "share".to_owned(),
            protocol: "simple".to_owned(),
            is_classic: false,
            leader: None,
            members: members.collect(),
        }
    }

    /// Assigns afresh if the members, their subscriptions or their topics have changed.
    ///
    /// Kafka initializes new partitions in the background, so only a later heartbeat assigns them.
    fn update_targets(&mut self, layout: &Layout, resubscribed: bool) {
        let names: BTreeSet<_> = self.members.values().flat_map(|it| &it.topics).collect();
        let mut assignable = BTreeMap::<_, Vec<_>>::new();
        for topic in names.into_iter().filter_map(|name| layout.topics.get(name)) {
            for index in 0..topic.partitions.len() as i32 {
                if self.partitions.contains_key(&(topic.id, index)) {
                    assignable.entry(topic.id).or_default().push(index);
                }
                self.partitions.entry((topic.id, index)).or_default();
            }
        }
        self.epoch += i32::from(resubscribed || assignable != self.assignable);
        self.assignable = assignable;
        if std::mem::replace(&mut self.assignment_epoch, self.epoch) != self.epoch {
            self.assign(layout);
        }
    }

    /// Deals out each topic's partitions in turn, each as often as leaves no subscriber without.
    fn assign(&mut self, layout: &Layout) {
        self.members.values_mut().for_each(|member| member.target.clear());
        let mut turn = 0;
        for (&topic, indexes) in &self.assignable {
            let name = layout.name_of(topic).unwrap_or_default();
            let mut readers: Vec<_> =
                self.members.values_mut().filter(|it| it.topics.contains(name)).collect();
            let count = readers.len();
            for &index in indexes {
                for _ in 0..count.div_ceil(indexes.len()) {
                    readers[turn % count].target.insert((topic, index));
                    turn += 1;
                }
            }
        }
    }
}

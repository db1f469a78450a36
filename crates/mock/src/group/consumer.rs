//! The consumer protocol (KIP-848). The coordinator assigns, and moves each member towards its
//! target a heartbeat at a time: first it gives partitions up, then it gets those that are free.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex_lite::Regex;
use tokio::time::Instant;

use super::assignor::{Assignor, Partitions, Topics};
use super::{Group, GroupState, Member};
use crate::Code;
use crate::layout::Layout;

/// The epoch of a static member that has left for a while.
const AWAY: i32 = -2;

/// A heartbeat, in which `None` means unchanged.
pub(crate) struct Heartbeat<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) epoch: i32,
    pub(crate) instance_id: Option<&'a str>,
    pub(crate) client_id: &'a str,
    pub(crate) rebalance_timeout: Option<Duration>,
    pub(crate) topics: Option<BTreeSet<String>>,
    pub(crate) pattern: Option<&'a str>,
    pub(crate) assignor: Option<&'a str>,
    pub(crate) owned: Option<Partitions>,
}

pub(crate) struct ConsumerGroup {
    pub(crate) members: BTreeMap<String, Seat>,
    pub(crate) assignment_epoch: i32,
    epoch: i32,
    assignor: Assignor,
    session_timeout: Duration,
}

pub(crate) struct Seat {
    pub(crate) epoch: i32,
    pub(crate) topics: BTreeSet<String>,
    /// As the member wrote it, and compiled.
    pub(crate) pattern: Option<(String, Regex)>,
    pub(crate) assigned: Partitions,
    pub(crate) target: Partitions,
    previous_epoch: i32,
    instance_id: Option<String>,
    client_id: String,
    assignor: Option<Assignor>,
    rebalance_timeout: Duration,
    last_heard: Instant,
    /// What its subscription came to when its target was computed.
    resolved: Option<Topics>,
    /// What it has been told to give up, and by when.
    revoking: Option<(Partitions, Instant)>,
}

impl Seat {
    fn new(instance_id: Option<&str>, now: Instant) -> Self {
        Self {
            epoch: 0,
            topics: BTreeSet::new(),
            pattern: None,
            assigned: Partitions::new(),
            target: Partitions::new(),
            previous_epoch: 0,
            instance_id: instance_id.map(str::to_owned),
            client_id: String::new(),
            assignor: None,
            rebalance_timeout: Duration::ZERO,
            last_heard: now,
            resolved: None,
            revoking: None,
        }
    }

    fn is_subscribed_to(&self, topic: &str) -> bool {
        self.topics.contains(topic) || self.pattern.as_ref().is_some_and(|it| it.1.is_match(topic))
    }

    fn holds(&self, partition: &(uuid::Uuid, i32)) -> bool {
        self.assigned.contains(partition)
            || self.revoking.as_ref().is_some_and(|(revoking, _)| revoking.contains(partition))
    }

    fn expiry(&self, session_timeout: Duration) -> Instant {
        let session_end = self.last_heard + session_timeout;
        self.revoking.as_ref().map_or(session_end, |&(_, deadline)| deadline.min(session_end))
    }

    fn check_heartbeat(&self, beat: &Heartbeat<'_>) -> Result<(), Code> {
        // The answer that carried the new epoch may have been lost.
        let one_behind = beat.epoch == self.previous_epoch
            && beat.owned.as_ref().is_some_and(|owned| owned.is_subset(&self.assigned));
        let valid = beat.epoch == 0 || beat.epoch == self.epoch || one_behind;
        valid.then_some(()).ok_or(Code::FencedMemberEpoch)
    }
}

impl ConsumerGroup {
    pub(super) fn new(session_timeout: Duration) -> Self {
        let (members, assignor) = Default::default();
        Self { members, assignment_epoch: 0, epoch: 0, assignor, session_timeout }
    }

    /// Gives the member's epoch, and its assignment if it has to be told.
    pub(crate) fn heartbeat(
        &mut self,
        beat: Heartbeat<'_>,
        layout: &Layout,
        now: Instant,
    ) -> Result<(i32, Option<Partitions>), Code> {
        let assignor = beat.assignor.map(|it| Assignor::named(it).ok_or(Code::UnsupportedAssignor));
        let (assignor, pattern) = (assignor.transpose()?, beat.pattern.map(compile).transpose()?);
        let seat = self.seat_for(&beat, now)?;
        if beat.epoch == AWAY {
            (seat.epoch, seat.revoking) = (AWAY, None);
            return Ok((AWAY, None));
        }
        if beat.epoch < 0 {
            return self.remove(beat.member_id).map(|()| (beat.epoch, None));
        }
        seat.check_heartbeat(&beat)?;
        // A member sends everything when it is unsure of what it has missed.
        let is_full = beat.rebalance_timeout.is_some()
            && (beat.topics.is_some() || beat.pattern.is_some())
            && beat.owned.is_some();
        seat.last_heard = now;
        beat.client_id.clone_into(&mut seat.client_id);
        seat.rebalance_timeout = beat.rebalance_timeout.unwrap_or(seat.rebalance_timeout);
        seat.assignor = assignor.or(seat.assignor);
        if let Some(topics) = beat.topics {
            seat.topics = topics;
        }
        if let Some(pattern) = pattern {
            seat.pattern = pattern;
        }

        self.update_targets(layout);
        let mut seat = self.members.remove(beat.member_id).ok_or(Code::UnknownMemberId)?;
        let before = seat.assigned.clone();
        self.reconcile(&mut seat, beat.owned.as_ref(), now);
        let answer =
            (seat.epoch, (is_full || seat.assigned != before).then(|| seat.assigned.clone()));
        self.members.insert(beat.member_id.to_owned(), seat);
        Ok(answer)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn is_subscribed_to(&self, topic: &str) -> bool {
        self.members.values().any(|seat| seat.is_subscribed_to(topic))
    }

    pub(super) fn remove(&mut self, member_id: &str) -> Result<(), Code> {
        self.members.remove(member_id).ok_or(Code::UnknownMemberId)?;
        self.epoch += 1;
        Ok(())
    }

    pub(super) fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), Code> {
        let seat = self.members.get(member_id).ok_or(Code::UnknownMemberId)?;
        (seat.epoch == epoch).then_some(()).ok_or(Code::StaleMemberEpoch)
    }

    pub(super) fn coordinator_moved(&mut self, now: Instant) {
        self.members.values_mut().for_each(|seat| seat.last_heard = now);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.members.values().map(|seat| seat.expiry(self.session_timeout)).min()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let before = self.members.len();
        self.members.retain(|_, seat| seat.expiry(self.session_timeout) > now);
        self.epoch += (before - self.members.len()) as i32;
    }

    pub(super) fn view(&self, layout: &Layout) -> Group {
        let members = self.members.iter().map(|(id, seat)| {
            let named = |&(topic, index)| Some((layout.name_of(topic).ok()?.to_owned(), index));
            let mut partitions: Vec<_> = seat.assigned.iter().filter_map(named).collect();
            partitions.sort();
            let (instance_id, client_id) = (seat.instance_id.clone(), seat.client_id.clone());
            Member { id: id.clone(), instance_id, client_id, partitions, ..Member::default() }
        });
        let settled = |seat: &Seat| seat.epoch == self.epoch && seat.assigned == seat.target;
        Group {
            state: match self.members.values().all(settled) {
                true if self.is_empty() => GroupState::Empty,
                true => GroupState::Stable,
                false => GroupState::Reconciling,
            },
            generation: self.epoch,
            protocol_type: "consumer".to_owned(),
            protocol: self.assignor.name().to_owned(),
            is_classic: false,
            leader: None,
            members: members.collect(),
        }
    }

    /// Finds the sender's seat, or makes one if it is joining.
    fn seat_for(&mut self, beat: &Heartbeat<'_>, now: Instant) -> Result<&mut Seat, Code> {
        let holder = self.members.iter().find(|(_, seat)| {
            beat.instance_id.is_some() && seat.instance_id.as_deref() == beat.instance_id
        });
        let holder = holder.map(|(id, seat)| (id.clone(), seat.epoch));
        let seat = match (holder, beat.epoch) {
            (Some((id, AWAY)), 0) => {
                self.members.remove(&id).map(|seat| Seat { epoch: 0, previous_epoch: 0, ..seat })
            }
            // Kafka does not compare the member ids here, so it turns away even the holder itself.
            (Some(_), 0) => return Err(Code::UnreleasedInstanceId),
            (Some((id, _)), _) if id == beat.member_id => None,
            (Some(_), _) => return Err(Code::FencedInstanceId),
            (None, 0) if !self.members.contains_key(beat.member_id) => {
                Some(Seat::new(beat.instance_id, now))
            }
            (None, _) if beat.instance_id.is_some() => return Err(Code::UnknownMemberId),
            (None, _) => None,
        };
        self.members.extend(seat.map(|seat| (beat.member_id.to_owned(), seat)));
        self.members.get_mut(beat.member_id).ok_or(Code::UnknownMemberId)
    }

    /// Assigns afresh if the members, their subscriptions or their topics have changed.
    fn update_targets(&mut self, layout: &Layout) {
        let wishes = || self.members.values().filter_map(|seat| seat.assignor);
        let favourite = wishes().max_by_key(|wish| wishes().filter(|other| other == wish).count());
        let assignor = favourite.unwrap_or_default();
        let mut changed = std::mem::replace(&mut self.assignor, assignor) != assignor;
        for seat in self.members.values_mut() {
            let topics = layout.topics.iter().filter(|(name, _)| seat.is_subscribed_to(name));
            let topics = Some(topics.map(|(_, it)| (it.id, it.partitions.len() as i32)).collect());
            changed |= seat.resolved != topics;
            seat.resolved = topics;
        }
        self.epoch += i32::from(changed);
        if self.assignment_epoch == self.epoch {
            return;
        }
        self.assignment_epoch = self.epoch;
        let mut seats: Vec<&mut Seat> = self.members.values_mut().collect();
        // Static members come first, in an order that survives their restarts.
        seats.sort_by_key(|seat| (seat.instance_id.is_none(), seat.instance_id.clone()));
        let mut shares: Vec<_> =
            seats.iter_mut().map(|it| std::mem::take(&mut it.target)).collect();
        let topics: Vec<&Topics> = seats.iter().filter_map(|seat| seat.resolved.as_ref()).collect();
        assignor.assign(&topics, &mut shares);
        seats.into_iter().zip(shares).for_each(|(seat, share)| seat.target = share);
    }

    /// Takes a member, which is out of `self.members` meanwhile, one step towards its target.
    fn reconcile(&self, seat: &mut Seat, owned: Option<&Partitions>, now: Instant) {
        let may_own = |partitions: &Partitions| {
            !partitions.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(partitions))
        };
        let waiting = seat.revoking.as_ref().is_some_and(|(revoking, _)| may_own(revoking));
        let settled = seat.epoch == self.epoch && seat.assigned == seat.target;
        if waiting || settled {
            return;
        }
        seat.previous_epoch = seat.epoch;
        let surplus = &seat.assigned - &seat.target;
        seat.assigned = &seat.assigned & &seat.target;
        seat.revoking = may_own(&surplus).then(|| (surplus, now + seat.rebalance_timeout));
        if seat.revoking.is_none() {
            seat.epoch = self.epoch;
            let free = |it: &&_| !self.members.values().any(|other| other.holds(it));
            seat.assigned.extend(seat.target.iter().filter(free));
        }
    }
}

/// A pattern must match a whole name. An empty one ends a subscription by pattern.
fn compile(pattern: &str) -> Result<Option<(String, Regex)>, Code> {
    let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    let regex = regex.map_err(|_| Code::InvalidRegularExpression)?;
    Ok((!pattern.is_empty()).then(|| (pattern.to_owned(), regex)))
}

//! The classic protocol, in which members join, their leader assigns, and all sync.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::GroupState::{CompletingRebalance, Empty, PreparingRebalance, Stable};
use super::{Claim, Group, GroupState, Member, embedded};
use crate::Code;

/// The answer to a request that may have to wait for other members.
pub(crate) type Reply<T> = oneshot::Receiver<Result<T, Code>>;
type Waiter<T> = Option<oneshot::Sender<Result<T, Code>>>;

/// What a member says about itself when it joins.
pub(crate) struct Applicant {
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) protocol_type: String,
    /// Names and metadata, in order of preference.
    pub(crate) protocols: Vec<(String, Bytes)>,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
}

pub(crate) struct Joined {
    pub(crate) generation: i32,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    pub(crate) skip_assignment: bool,
    /// Each member's id, instance id and metadata. Only the leader gets them.
    pub(crate) members: Vec<(String, Option<String>, Bytes)>,
}

#[derive(Default)]
pub(crate) struct ClassicGroup {
    pub(super) initial_delay: Duration,
    state: GroupState,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Seat>,
    /// Ids that were handed out and not used yet, with their expiry.
    promised: BTreeMap<String, Instant>,
    /// When those who have not joined, or later not synced, are removed.
    deadline: Option<Instant>,
    /// Set while the first rebalance waits for more members, to the latest that it may end.
    gathering_until: Option<Instant>,
}

struct Seat {
    about: Applicant,
    assignment: Bytes,
    last_heard: Instant,
    joining: Waiter<Joined>,
    syncing: Waiter<Bytes>,
    synced: bool,
}

impl Seat {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.about.protocols.iter().find(|(name, _)| name == protocol).map(|(_, bytes)| bytes)
    }

    /// A member that waits for an answer cannot send heartbeats, and is excused.
    fn expiry(&self) -> Option<Instant> {
        let waiting = self.joining.is_some() || self.syncing.is_some();
        (!waiting).then(|| self.last_heard + self.about.session_timeout)
    }

    fn turn_away(&mut self, code: Code) {
        answer(&mut self.joining, Err(code));
        answer(&mut self.syncing, Err(code));
    }
}

impl ClassicGroup {
    /// Takes in a member that came without an id.
    pub(crate) fn admit(
        &mut self,
        id: &str,
        about: Applicant,
        version: i16,
        now: Instant,
    ) -> Result<Reply<Joined>, Code> {
        self.check_protocols(&about)?;
        if about.instance_id.is_none() && version >= 4 {
            self.promised.insert(id.to_owned(), now + about.session_timeout);
            return Err(Code::MemberIdRequired);
        }
        let holder = about.instance_id.as_deref().and_then(|instance| self.holder(instance));
        let Some((old_id, mut seat)) = holder.and_then(|id| self.members.remove_entry(&id)) else {
            return Ok(self.await_rebalance(id, about, now));
        };

        // A static member is back, and takes over from its former self.
        seat.turn_away(Code::FencedInstanceId);
        self.members.insert(id.to_owned(), Seat { about, last_heard: now, ..seat });
        let was_leader = self.leader == old_id;
        if was_leader {
            self.leader = id.to_owned();
        }
        if self.state != Stable || self.vote() != self.protocol {
            return Ok(self.wait_for_join(id, now));
        }
        let mut joined = self.joined(id);
        joined.skip_assignment = was_leader && version >= 9;
        if was_leader && version < 9 {
            // Not knowing that it leads is what keeps an older client from assigning.
            joined = Joined { leader: old_id, members: Vec::new(), ..joined };
        }
        Ok(ready(joined))
    }

    pub(crate) fn rejoin(
        &mut self,
        id: &str,
        about: Applicant,
        now: Instant,
    ) -> Result<Reply<Joined>, Code> {
        self.check_protocols(&about)?;
        if self.promised.remove(id).is_none() {
            let seat = self.seat(id, about.instance_id.as_deref())?;
            let unchanged = seat.about.protocols == about.protocols;
            // A leader rejoins when it sees a reason to assign again.
            let settled =
                self.state == CompletingRebalance || (self.state == Stable && self.leader != id);
            if unchanged && settled {
                return Ok(ready(self.joined(id)));
            }
        }
        Ok(self.await_rebalance(id, about, now))
    }

    pub(crate) fn sync(
        &mut self,
        id: &str,
        mut assignments: BTreeMap<&str, Bytes>,
        now: Instant,
    ) -> Result<Reply<Bytes>, Code> {
        if self.state == PreparingRebalance {
            return Err(Code::RebalanceInProgress);
        }
        let seat = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        let (sender, reply) = oneshot::channel();
        (seat.syncing, seat.synced) = (Some(sender), true);
        if self.state == CompletingRebalance && self.leader == id {
            self.state = Stable;
            for (id, seat) in &mut self.members {
                seat.assignment = assignments.remove(id.as_str()).unwrap_or_default();
            }
        }
        if self.state == Stable {
            for seat in self.members.values_mut().filter(|seat| seat.syncing.is_some()) {
                answer(&mut seat.syncing, Ok(seat.assignment.clone()));
                seat.last_heard = now;
            }
        }
        if self.members.values().all(|seat| seat.synced) {
            self.deadline = None;
        }
        Ok(reply)
    }

    pub(crate) fn heartbeat(&mut self, claim: Claim<'_>, now: Instant) -> Result<(), Code> {
        self.check_generation(claim)?;
        self.hear(claim.member_id, now);
        (self.state != PreparingRebalance).then_some(()).ok_or(Code::RebalanceInProgress)
    }

    pub(crate) fn leave(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        now: Instant,
    ) -> Result<(), Code> {
        if self.promised.remove(id).is_none() {
            // An administrator removes a static member by its instance id alone.
            let holder = instance_id.filter(|_| id.is_empty()).and_then(|it| self.holder(it));
            let id = holder.as_deref().unwrap_or(id);
            self.seat(id, instance_id)?;
            self.remove(|member, _| member == id, now);
        }
        self.try_complete_join(now);
        Ok(())
    }

    pub(crate) fn check_generation(&self, claim: Claim<'_>) -> Result<(), Code> {
        self.seat(claim.member_id, claim.instance_id)?;
        (claim.generation == self.generation).then_some(()).ok_or(Code::IllegalGeneration)
    }

    /// The protocol type and the chosen protocol.
    pub(crate) fn protocol(&self) -> (&str, &str) {
        (&self.protocol_type, &self.protocol)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn is_subscribed_to(&self, topic: &str) -> Result<bool, Code> {
        if !self.is_empty() && self.protocol_type != "consumer" {
            return Err(Code::NonEmptyGroup);
        }
        let mut metadata = self.members.values().filter_map(|seat| seat.metadata(&self.protocol));
        Ok(metadata.any(|bytes| embedded::subscribes_to(bytes, topic).unwrap_or(true)))
    }

    pub(super) fn check_commit(&mut self, claim: Claim<'_>, now: Instant) -> Result<(), Code> {
        self.check_generation(claim)?;
        if self.state == CompletingRebalance {
            return Err(Code::RebalanceInProgress);
        }
        self.hear(claim.member_id, now);
        Ok(())
    }

    /// Waiting requests are turned away, and the new coordinator starts every session afresh.
    pub(super) fn coordinator_moved(&mut self, now: Instant) {
        for seat in self.members.values_mut() {
            seat.turn_away(Code::NotCoordinator);
            seat.last_heard = now;
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let sessions = self.members.values().filter_map(Seat::expiry);
        sessions.chain(self.promised.values().copied()).chain(self.deadline).min()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.promised.retain(|_, expiry| *expiry > now);
        self.remove(|_, seat| seat.expiry().is_some_and(|expiry| expiry <= now), now);
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            if self.state == PreparingRebalance {
                self.complete_join(now);
            } else {
                self.remove(|_, seat| !seat.synced, now);
            }
        }
        self.try_complete_join(now);
    }

    pub(super) fn view(&self) -> Group {
        let members = self.members.iter().map(|(id, seat)| Member {
            id: id.clone(),
            instance_id: seat.about.instance_id.clone(),
            client_id: seat.about.client_id.clone(),
            partitions: embedded::assigned_partitions(&seat.assignment).unwrap_or_default(),
            metadata: seat.metadata(&self.protocol).cloned().unwrap_or_default(),
            assignment: seat.assignment.clone(),
        });
        Group {
            state: self.state,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            is_classic: true,
            leader: self.members.contains_key(&self.leader).then(|| self.leader.clone()),
            members: members.collect(),
        }
    }

    fn check_protocols(&self, about: &Applicant) -> Result<(), Code> {
        let same_type = self.members.is_empty() || about.protocol_type == self.protocol_type;
        let shared = about.protocols.iter().any(|(name, _)| self.all_support(name));
        let compatible = same_type && shared && !about.protocol_type.is_empty();
        compatible.then_some(()).ok_or(Code::InconsistentGroupProtocol)
    }

    fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|seat| seat.metadata(protocol).is_some())
    }

    /// Each member votes for its favourite among the protocols that all support.
    fn vote(&self) -> String {
        let mut votes = BTreeMap::<&String, usize>::new();
        for seat in self.members.values() {
            let mut names = seat.about.protocols.iter().map(|(name, _)| name);
            if let Some(name) = names.find(|name| self.all_support(name)) {
                *votes.entry(name).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn holder(&self, instance_id: &str) -> Option<String> {
        let mut members = self.members.iter();
        let holds = |seat: &Seat| seat.about.instance_id.as_deref() == Some(instance_id);
        members.find(|(_, seat)| holds(seat)).map(|(id, _)| id.clone())
    }

    fn seat(&self, id: &str, instance_id: Option<&str>) -> Result<&Seat, Code> {
        match instance_id.map(|instance_id| self.holder(instance_id)) {
            Some(None) => Err(Code::UnknownMemberId),
            Some(Some(holder)) if holder != id => Err(Code::FencedInstanceId),
            _ => self.members.get(id).ok_or(Code::UnknownMemberId),
        }
    }

    fn hear(&mut self, id: &str, now: Instant) {
        if let Some(seat) = self.members.get_mut(id) {
            seat.last_heard = now;
        }
    }

    fn joined(&self, id: &str) -> Joined {
        let members = self.members.iter().filter(|_| self.leader == id).map(|(id, seat)| {
            let metadata = seat.metadata(&self.protocol).cloned().unwrap_or_default();
            (id.clone(), seat.about.instance_id.clone(), metadata)
        });
        Joined {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            skip_assignment: false,
            members: members.collect(),
        }
    }

    /// Seats or updates a member, which then waits for the next generation.
    fn await_rebalance(&mut self, id: &str, about: Applicant, now: Instant) -> Reply<Joined> {
        if self.members.is_empty() {
            self.protocol_type.clone_from(&about.protocol_type);
            self.leader = id.to_owned();
        }
        let assignment = self.members.remove(id).map(|old| old.assignment).unwrap_or_default();
        let seat = Seat {
            about,
            assignment,
            last_heard: now,
            joining: None,
            syncing: None,
            synced: false,
        };
        self.members.insert(id.to_owned(), seat);
        self.wait_for_join(id, now)
    }

    fn wait_for_join(&mut self, id: &str, now: Instant) -> Reply<Joined> {
        let (sender, reply) = oneshot::channel();
        if let Some(seat) = self.members.get_mut(id) {
            seat.joining = Some(sender);
        }
        if self.state == Empty && !self.initial_delay.is_zero() {
            self.gathering_until = Some(now + self.rebalance_timeout());
        }
        self.prepare_rebalance(now);
        if let Some(latest) = self.gathering_until {
            self.deadline = Some(latest.min(now + self.initial_delay));
        }
        self.try_complete_join(now);
        reply
    }

    fn remove(&mut self, gone: impl Fn(&str, &Seat) -> bool, now: Instant) {
        let before = self.members.len();
        self.members.retain(|id, seat| {
            let gone = gone(id, seat);
            if gone {
                seat.turn_away(Code::UnknownMemberId);
            }
            !gone
        });
        if self.members.len() < before {
            self.prepare_rebalance(now);
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|seat| seat.about.rebalance_timeout).max().unwrap_or_default()
    }

    fn prepare_rebalance(&mut self, now: Instant) {
        if self.state == PreparingRebalance {
            return;
        }
        for seat in self.members.values_mut().filter(|seat| seat.syncing.is_some()) {
            answer(&mut seat.syncing, Err(Code::RebalanceInProgress));
            seat.last_heard = now;
        }
        self.state = PreparingRebalance;
        self.deadline = Some(now + self.rebalance_timeout());
    }

    fn try_complete_join(&mut self, now: Instant) {
        if self.state == PreparingRebalance
            && self.gathering_until.is_none()
            && self.promised.is_empty()
            && self.members.values().all(|seat| seat.joining.is_some())
        {
            self.complete_join(now);
        }
    }

    fn complete_join(&mut self, now: Instant) {
        (self.deadline, self.gathering_until) = (None, None);
        // A static member keeps its seat until its session ends.
        self.remove(|_, seat| seat.joining.is_none() && seat.about.instance_id.is_none(), now);
        let present = self.members.iter().filter(|(_, seat)| seat.joining.is_some());
        let present: Vec<String> = present.map(|(id, _)| id.clone()).collect();
        if present.is_empty() && !self.members.is_empty() {
            self.deadline = Some(now + self.rebalance_timeout().max(Duration::from_millis(1)));
            return;
        }
        self.generation += 1;
        self.protocol = self.vote();
        let Some(first) = present.first() else {
            self.state = Empty;
            return;
        };
        if !present.contains(&self.leader) {
            self.leader.clone_from(first);
        }
        self.state = CompletingRebalance;
        self.deadline = Some(now + self.rebalance_timeout());
        self.members.values_mut().for_each(|seat| seat.synced = false);
        for id in &present {
            let joined = self.joined(id);
            self.hear(id, now);
            if let Some(seat) = self.members.get_mut(id) {
                answer(&mut seat.joining, Ok(joined));
            }
        }
    }
}

fn answer<T>(waiter: &mut Waiter<T>, result: Result<T, Code>) {
    if let Some(waiter) = waiter.take() {
        _ = waiter.send(result);
    }
}

fn ready<T>(value: T) -> Reply<T> {
    let (sender, reply) = oneshot::channel();
    _ = sender.send(Ok(value));
    reply
}

//! Membership under the classic protocol, eager or cooperative (KIP-429).
//!
//! A rebalance is a JoinGroup, an assignment computed by the leader, and a SyncGroup. An eager
//! member revokes everything before it joins. A cooperative one joins with what it has, revokes
//! what the new assignment lacks, and joins again so that those partitions can be handed on.

mod calls;
mod leader;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use tokio::time::Instant;

use self::calls::{ClassicCall, Join, Joined, Outcome};
use self::leader::{GroupAssignment, MetadataSnapshot};
use super::membership::{Identity, MemberState, MemberStatus, Membership, means_dropped};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::TopicPartition;

/// The state machine of the classic protocol.
///
/// Invariants:
///
/// - An eager member owns nothing when it sends JoinGroup. A cooperative one waits for a revocation
///   to finish first, except in [`resume_rebalance`](Self::resume_rebalance).
/// - The new partitions of an assignment are taken only after those that it lacks are revoked.
/// - A response counts only in the phase that sent its request. A change of phase abandons the
///   heartbeat in flight.
/// - Heartbeats go on while there is a session, even during a rebalance. If the coordinator
///   confirms nothing for `session.timeout.ms`, all partitions are lost.
/// - A static member never sends LeaveGroup.
#[derive(Default)]
pub(super) struct Classic {
    phase: Phase,
    /// Empty until the coordinator gives one.
    member_id: String,
    session: Option<Session>,
    /// When the heartbeat in flight was sent.
    heartbeat_sent_at: Option<Instant>,
    /// The topics named in the last JoinGroup.
    topics_at_join: BTreeSet<Arc<str>>,
    renewals_at_join: u64,
    /// The partitions that the last JoinGroup said it owned.
    owned_at_join: Vec<TopicPartition>,
    /// The last assignment, which a sticky assignor tries to restore.
    previous: Vec<TopicPartition>,
    /// The assignment from SyncGroup, until the partitions that it lacks are revoked.
    pending_assignment: Option<BTreeSet<TopicPartition>>,
    /// What the assignment was computed from, if this member is the leader.
    snapshot: Option<MetadataSnapshot>,
    /// Why the member must join again.
    rejoin: Option<&'static str>,
    /// A call that a phase has ready, to be returned by the next poll.
    next_call: Option<ClassicCall>,
    /// A JoinGroup or SyncGroup was abandoned. The coordinator may still hold it, which blocks
    /// every later request on that connection.
    connection_blocked: bool,
    /// A static member joined without a session, so it may have been given its old assignment,
    /// which may predate changes to the topics.
    must_check_assignment: bool,
    /// That check has failed, and is made again after the next heartbeat that the coordinator
    /// accepts. Without it, a new partition could stay unread for as long as the group is stable.
    must_repeat_check: bool,
    /// A static member's JoinGroup without a member id takes the instance id from its current
    /// holder. One that got no response may still reach the coordinator until this time, and fence
    /// its own sender.
    delayed_join_until: Option<Instant>,
}

#[derive(Debug, Default, PartialEq)]
enum Phase {
    /// No rebalance is under way here, and the member has no valid assignment.
    #[default]
    Idle,
    Joining,
    /// The leader is computing the assignment with the assignor of this name.
    Assigning(String),
    Syncing,
    Stable,
    Leaving,
}

/// It lasts from a successful JoinGroup until the member leaves or is dropped.
struct Session {
    generation: i32,
    /// The coordinator knew the member at this time or later.
    confirmed_at: Instant,
    next_heartbeat: Instant,
}

impl Membership for Classic {
    type Call = ClassicCall;

    fn poll(&mut self, state: &mut MemberState, now: Instant) -> Option<ClassicCall> {
        if self.session_end(state).is_some_and(|end| end <= now) {
            state.warn_of_expired_session();
            self.reset(state);
        }
        let call = if state.should_be_member() {
            self.poll_join(state, now)
        } else {
            self.leave(state, now)
        };
        call.or_else(|| self.resume_rebalance(state, now))
            .or_else(|| self.poll_heartbeat(state, now))
    }

    fn handle(&mut self, outcome: Outcome, state: &mut MemberState, now: Instant) {
        let result = match (outcome, &self.phase) {
            (Outcome::Heartbeat(result), _) => return self.on_heartbeat(result, state, now),
            (Outcome::MemberId(id), Phase::Joining) => {
                // The coordinator normally asks for a member id once. Back off if it asks again, or
                // gives an empty one.
                if !mem::replace(&mut self.member_id, id).is_empty() || self.member_id.is_empty() {
                    state.back_off(now);
                }
                self.enter(Phase::Idle);
                Ok(())
            }
            (Outcome::Joined(result), Phase::Joining) => {
                if result.as_ref().is_err_and(Error::may_have_been_written) {
                    self.note_unanswered_join(state, now);
                }
                result.map(|joined| self.on_joined(joined, state, now))
            }
            (Outcome::Assigned(result), Phase::Assigning(protocol)) => {
                let protocol = protocol.clone();
                result.map(|group_assignment| self.on_assigned(protocol, group_assignment))
            }
            (Outcome::Synced(result), Phase::Syncing) => {
                result.map(|assignment| self.on_synced(assignment, state, now))
            }
            (Outcome::Left(result), Phase::Leaving) => {
                if !state.on_leave_result(result, now) {
                    self.member_id.clear();
                }
                self.enter(Phase::Idle);
                Ok(())
            }
            (Outcome::GroupDescribed(result), Phase::Stable) => {
                self.on_group_described(result, state);
                Ok(())
            }
            // The answer to an abandoned call.
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.enter(Phase::Idle);
            self.on_error(error, state, now);
        }
    }

    fn deadline(&self, state: &MemberState) -> Option<Instant> {
        let session = self.session.as_ref()?;
        let heartbeat = self.heartbeat_sent_at.is_none().then_some(session.next_heartbeat);
        heartbeat.into_iter().chain(self.session_end(state)).min()
    }

    fn status(&self, state: &MemberState) -> MemberStatus {
        match (&self.phase, self.identity()) {
            (Phase::Stable, Some(identity)) => MemberStatus::Stable(identity),
            _ if self.is_out_of_group() && !state.should_be_member() => MemberStatus::NotInGroup,
            (_, identity) => MemberStatus::Rebalancing(identity),
        }
    }

    fn is_out_of_group(&self) -> bool {
        self.phase == Phase::Idle && self.member_id.is_empty()
    }

    fn reset(&mut self, state: &mut MemberState) {
        state.owned.lose();
        self.connection_blocked |= matches!(self.phase, Phase::Joining | Phase::Syncing);
        self.enter(Phase::Idle);
        self.session = None;
        self.previous.clear();
        self.pending_assignment = None;
        self.snapshot = None;
        self.next_call = None;
        self.rejoin = Some("it lost its place in the group");
    }

    /// If the member's own delayed JoinGroup may have fenced it, it joins once more. If the id
    /// really belongs to another live member, that fences the other, which stops.
    fn fenced(&mut self, error: Error, state: &mut MemberState, now: Instant) {
        if self.delayed_join_until.take().is_none_or(|until| until <= now) {
            return state.failed(error, now);
        }
        tracing::info!(%error, "the member may have been fenced by its own earlier join");
        self.reset(state);
        self.member_id.clear();
        state.back_off(now);
    }

    fn heartbeat_now(&mut self, now: Instant) {
        if let Some(session) = &mut self.session {
            session.next_heartbeat = now;
        }
    }
}

impl Classic {
    fn poll_join(&mut self, state: &mut MemberState, now: Instant) -> Option<ClassicCall> {
        match self.phase {
            Phase::Idle => {}
            Phase::Stable => {
                self.apply_pending_assignment(state, now);
                self.rejoin = self.rejoin.or_else(|| self.reason_to_rejoin(state));
                if self.rejoin.is_none() {
                    return mem::take(&mut self.must_check_assignment)
                        .then_some(ClassicCall::DescribeGroup);
                }
            }
            _ => return self.next_call.take(),
        }
        let (cooperative, topics) = (state.config.is_cooperative(), state.topics.subscribed());
        if state.owned.revoke_except(|owned| cooperative && topics.contains(owned.topic()), now)
            || state.retry_at(now).is_some()
        {
            return None;
        }
        (self.topics_at_join, self.renewals_at_join) = (topics.clone(), state.topics.renewals());
        Some(self.join(state))
    }

    /// Joins again after a failed rebalance, even though a revocation is in progress. The
    /// revocation waits for its commit, and the coordinator rejects commits until the rebalance
    /// completes, so waiting for the revocation would deadlock.
    fn resume_rebalance(&mut self, state: &MemberState, now: Instant) -> Option<ClassicCall> {
        let has_failed = self.phase == Phase::Idle && self.session.is_some();
        let is_stuck = has_failed && state.config.is_cooperative() && state.owned.is_revoking();
        (is_stuck && state.retry_at(now).is_none()).then(|| self.join(state))
    }

    fn join(&mut self, state: &MemberState) -> ClassicCall {
        self.enter(Phase::Joining);
        self.owned_at_join = state.owned.partitions().cloned().collect();
        self.snapshot = None;
        self.must_check_assignment = state.config.instance_id.is_some() && self.session.is_none();
        ClassicCall::Join(Join {
            member_id: self.member_id.clone(),
            generation: self.session.as_ref().map_or(-1, |session| session.generation),
            topics: self.topics_at_join.clone(),
            owned: self.owned_at_join.clone(),
            previous: self.previous.clone(),
            reason: self.rejoin.unwrap_or("it is starting"),
            reconnect: mem::take(&mut self.connection_blocked),
        })
    }

    fn apply_pending_assignment(&mut self, state: &mut MemberState, now: Instant) {
        let Some(pending_assignment) = self.pending_assignment.take() else { return };
        if state.owned.revoke_except(|owned| pending_assignment.contains(owned), now) {
            self.rejoin = Some("it has revoked partitions");
            self.pending_assignment = Some(pending_assignment);
        } else {
            state.assign(pending_assignment.into_iter().collect());
        }
    }

    /// The classic coordinator knows nothing of topics, so the members must notice changes.
    fn reason_to_rejoin(&self, state: &MemberState) -> Option<&'static str> {
        if self.topics_at_join != *state.topics.subscribed() {
            return Some("its subscription changed");
        }
        if self.renewals_at_join != state.topics.renewals() && !state.config.is_cooperative() {
            return Some("it has subscribed again");
        }
        let outdated = self.snapshot.as_ref()?.is_outdated(state.topics.known_topics());
        outdated.then_some("the group's topics changed")
    }

    fn leave(&mut self, state: &mut MemberState, now: Instant) -> Option<ClassicCall> {
        if self.phase == Phase::Leaving || self.is_out_of_group() {
            return None;
        }
        if state.owned.revoke_except(|_| false, now) {
            self.rejoin = Some("it has subscribed again");
            // Go on with a rebalance in progress, because the other members wait for it.
            return self.next_call.take();
        }
        self.reset(state);
        self.rejoin = None;
        // A static member sends no LeaveGroup. The coordinator keeps its assignment until the
        // session times out, in case it restarts.
        if state.config.instance_id.is_some() || self.member_id.is_empty() {
            self.member_id.clear();
            return None;
        }
        if state.retry_at(now).is_some() {
            return None;
        }
        self.enter(Phase::Leaving);
        Some(ClassicCall::Leave { member_id: self.member_id.clone() })
    }

    /// Heartbeats go on through a rebalance. They keep a slow leader in the group, and they let a
    /// cooperative member, which is still reading, tell a long rebalance from a dead coordinator.
    fn poll_heartbeat(&mut self, state: &MemberState, now: Instant) -> Option<ClassicCall> {
        let session = self.session.as_mut()?;
        if self.heartbeat_sent_at.is_some() || now < session.next_heartbeat {
            return None;
        }
        session.next_heartbeat = now + state.config.heartbeat_interval;
        self.heartbeat_sent_at = Some(now);
        let during_rebalance = self.phase != Phase::Stable;
        Some(ClassicCall::Heartbeat { identity: self.identity()?, during_rebalance })
    }

    fn on_heartbeat(&mut self, result: Result<()>, state: &mut MemberState, now: Instant) {
        let (Some(sent_at), Some(session)) = (self.heartbeat_sent_at.take(), &mut self.session)
        else {
            return;
        };
        let error = result.err();
        let rebalancing = error.as_ref().is_some_and(is_rebalancing);
        if error.is_none() || rebalancing {
            session.confirmed_at = session.confirmed_at.max(sent_at);
        }
        match error {
            // During a rebalance the coordinator may have moved to the next generation already, and
            // reject the heartbeat of a healthy member. JoinGroup and SyncGroup report real
            // failures.
            _ if self.phase != Phase::Stable => {}
            None => {
                state.on_accepted();
                self.must_check_assignment |= mem::take(&mut self.must_repeat_check);
            }
            Some(_) if rebalancing => self.rejoin = Some("the group is rebalancing"),
            Some(error) => {
                self.on_error(error, state, now);
                if let (Some(session), Some(retry_at)) = (&mut self.session, state.retry_at(now)) {
                    session.next_heartbeat = retry_at;
                }
            }
        }
    }

    fn on_joined(&mut self, joined: Joined, state: &MemberState, now: Instant) {
        let Joined { identity, protocol, leader_info } = joined;
        self.member_id = identity.member_id.clone();
        self.session = Some(Session {
            generation: identity.generation,
            confirmed_at: now,
            next_heartbeat: now + state.config.heartbeat_interval,
        });
        match leader_info {
            Some(leader_info) => {
                self.enter(Phase::Assigning(protocol.clone()));
                self.next_call = Some(ClassicCall::Assign { protocol, leader_info });
            }
            None => {
                self.enter(Phase::Syncing);
                self.next_call =
                    Some(ClassicCall::Sync { identity, protocol, assignments: Vec::new() });
            }
        }
    }

    fn on_assigned(&mut self, protocol: String, group_assignment: GroupAssignment) {
        let GroupAssignment { assignments, snapshot } = group_assignment;
        self.snapshot = Some(snapshot);
        self.enter(Phase::Syncing);
        self.next_call =
            self.identity().map(|identity| ClassicCall::Sync { identity, protocol, assignments });
    }

    fn on_synced(
        &mut self,
        assignment: Vec<TopicPartition>,
        state: &mut MemberState,
        now: Instant,
    ) {
        self.enter(Phase::Stable);
        self.rejoin = None;
        if let Some(session) = &mut self.session {
            session.confirmed_at = now;
        }
        // A static member that restarts with other topics is handed its old assignment.
        let (wanted, unwanted): (BTreeSet<_>, BTreeSet<_>) =
            assignment.into_iter().partition(|it| self.topics_at_join.contains(it.topic()));
        if unwanted.is_empty() {
            state.on_accepted();
        } else {
            self.rejoin = Some("it was assigned topics that it does not read");
            state.back_off(now);
        }
        // The leader assigns these to nobody until the next rebalance, and only this member can
        // know to start it. It may have revoked them during the join, so `apply_pending_assignment`
        // would find nothing to revoke and would not rejoin.
        if self.owned_at_join.iter().any(|partition| !wanted.contains(partition)) {
            self.rejoin.get_or_insert("it has revoked partitions");
        }
        self.previous = wanted.iter().cloned().collect();
        self.pending_assignment = Some(wanted);
    }

    /// Rejoins if any partition has no owner. The coordinator gives a restarted static member its
    /// old assignment without a rebalance, even if the member now subscribes to more topics, or if
    /// topics grew while the leader was down.
    fn on_group_described(
        &mut self,
        assigned: Result<BTreeSet<TopicPartition>>,
        state: &MemberState,
    ) {
        let assigned = match assigned {
            Ok(assigned) => assigned,
            Err(error) => {
                // A rebalance assigns every partition anyway.
                self.must_repeat_check = error.is_retriable() && !is_rebalancing(&error);
                return tracing::debug!(%error, "the group's assignment is unchecked");
            }
        };
        let group_topics = self.snapshot.iter().flat_map(|snapshot| snapshot.topics.keys());
        let mut topics = (self.topics_at_join.iter().chain(group_topics))
            .filter_map(|name| state.topics.known_topics().get_key_value(name));
        let covered = topics.all(|(name, info)| {
            let mut numbers = (0..).take(info.partitions);
            numbers.all(|number| assigned.contains(&TopicPartition::new(name.clone(), number)))
        });
        if !covered {
            self.rejoin = Some("some partitions have no owner");
        }
    }

    fn on_error(&mut self, error: Error, state: &mut MemberState, now: Instant) {
        if means_dropped(&error) {
            tracing::info!(%error, "the coordinator has dropped this member");
            self.reset(state);
            if error.has_code(ErrorCode::UNKNOWN_MEMBER_ID) {
                self.member_id.clear();
            }
            state.back_off(now);
        } else if is_rebalancing(&error) {
            state.back_off(now);
        } else if error.has_code(ErrorCode::FENCED_INSTANCE_ID) {
            self.fenced(error, state, now);
        } else {
            state.failed(error, now);
        }
    }

    fn note_unanswered_join(&mut self, state: &MemberState, now: Instant) {
        if state.config.instance_id.is_some() && self.member_id.is_empty() {
            let max_delay = state.config.session_timeout + state.config.rebalance_timeout;
            self.delayed_join_until = Some(now + max_delay);
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        // The response to a heartbeat in flight would be about the previous phase, so ignore it.
        self.heartbeat_sent_at = None;
    }

    fn identity(&self) -> Option<Identity> {
        let generation = self.session.as_ref()?.generation;
        Some(Identity { member_id: self.member_id.clone(), generation })
    }

    fn session_end(&self, state: &MemberState) -> Option<Instant> {
        Some(self.session.as_ref()?.confirmed_at + state.config.session_timeout)
    }
}

fn is_rebalancing(error: &Error) -> bool {
    error.has_code(ErrorCode::REBALANCE_IN_PROGRESS)
}

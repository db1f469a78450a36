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
use self::leader::{Basis, Verdict};
use super::membership::{Identity, Membership, Seat, Standing, means_dropped};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::TopicPartition;

#[derive(Default)]
pub(super) struct Classic {
    phase: Phase,
    /// Empty until the coordinator gives one.
    member_id: String,
    session: Option<Session>,
    /// When the heartbeat in flight was sent.
    heartbeat: Option<Instant>,
    /// The topics named in the last JoinGroup.
    joined_with: BTreeSet<Arc<str>>,
    /// The partitions that the last JoinGroup said it owned.
    claimed: Vec<TopicPartition>,
    /// The last assignment, which a sticky assignor tries to restore.
    previous: Vec<TopicPartition>,
    /// An assignment that waits for a revocation.
    incoming: Option<BTreeSet<TopicPartition>>,
    /// What the assignment was computed from, if this member is the leader.
    basis: Option<Basis>,
    /// Why the member must join again.
    rejoin: Option<&'static str>,
    /// A call that a phase has ready, to be returned by the next poll.
    next_call: Option<ClassicCall>,
    /// The coordinator may be sitting on an abandoned request, which blocks its connection.
    blocked: bool,
    /// A static member has taken over an assignment, which may be older than the topics.
    inherited: bool,
    /// A static member's JoinGroup without a member id takes the instance id from whoever has it.
    /// If one went unanswered it may yet arrive, until this time, and fence its own sender.
    stray_join_until: Option<Instant>,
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

    fn poll(&mut self, seat: &mut Seat, now: Instant) -> Option<ClassicCall> {
        if self.session_end(seat).is_some_and(|end| end <= now) {
            tracing::warn!("the coordinator has not answered for session.timeout.ms");
            self.start_over(seat);
        }
        let call = if seat.wants_in() { self.stay(seat, now) } else { self.leave(seat, now) };
        call.or_else(|| self.resume_rebalance(seat, now)).or_else(|| self.beat(seat, now))
    }

    fn handle(&mut self, outcome: Outcome, seat: &mut Seat, now: Instant) {
        let result = match (outcome, &self.phase) {
            (Outcome::Heartbeat(result), _) => return self.on_heartbeat(result, seat, now),
            (Outcome::MemberId(id), Phase::Joining) => {
                // Being asked once is the normal way in. Being asked again and again is not.
                if !mem::replace(&mut self.member_id, id).is_empty() || self.member_id.is_empty() {
                    seat.back_off(now);
                }
                self.enter(Phase::Idle);
                Ok(())
            }
            (Outcome::Joined(result), Phase::Joining) => {
                if result.as_ref().is_err_and(Error::may_have_been_written) {
                    self.note_unanswered_join(seat, now);
                }
                result.map(|joined| self.on_joined(joined, seat, now))
            }
            (Outcome::Assigned(result), Phase::Assigning(protocol)) => {
                let protocol = protocol.clone();
                result.map(|verdict| self.on_assigned(protocol, verdict))
            }
            (Outcome::Synced(result), Phase::Syncing) => {
                result.map(|assignment| self.on_synced(assignment, seat, now))
            }
            (Outcome::Left(result), Phase::Leaving) => {
                if !seat.left(result, now) {
                    self.member_id.clear();
                }
                self.enter(Phase::Idle);
                Ok(())
            }
            (Outcome::Surveyed(result), Phase::Stable) => {
                self.on_surveyed(result, seat);
                Ok(())
            }
            // The answer to an abandoned call.
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.enter(Phase::Idle);
            self.on_error(error, seat, now);
        }
    }

    fn deadline(&self, seat: &Seat) -> Option<Instant> {
        let session = self.session.as_ref()?;
        let heartbeat = self.heartbeat.is_none().then_some(session.next_heartbeat);
        heartbeat.into_iter().chain(self.session_end(seat)).min()
    }

    fn standing(&self, seat: &Seat) -> Standing {
        match (&self.phase, self.identity()) {
            (Phase::Stable, Some(identity)) => Standing::Member(identity),
            _ if self.is_outside() && !seat.wants_in() => Standing::Outside,
            (_, identity) => Standing::Joining(identity),
        }
    }

    fn is_outside(&self) -> bool {
        self.phase == Phase::Idle && self.member_id.is_empty()
    }

    fn start_over(&mut self, seat: &mut Seat) {
        seat.holdings.lose();
        self.blocked |= matches!(self.phase, Phase::Joining | Phase::Syncing);
        self.enter(Phase::Idle);
        self.session = None;
        self.previous.clear();
        self.incoming = None;
        self.basis = None;
        self.next_call = None;
        self.rejoin = Some("it lost its place in the group");
    }

    /// Joining again settles who the other member is. A live one is fenced in turn, and ends.
    fn fenced(&mut self, error: Error, seat: &mut Seat, now: Instant) {
        if self.stray_join_until.take().is_none_or(|until| until <= now) {
            return seat.failed(error, now);
        }
        tracing::info!(%error, "the member may have been fenced by its own earlier join");
        self.start_over(seat);
        self.member_id.clear();
        seat.back_off(now);
    }

    fn hurry(&mut self, now: Instant) {
        if let Some(session) = &mut self.session {
            session.next_heartbeat = now;
        }
    }
}

impl Classic {
    fn stay(&mut self, seat: &mut Seat, now: Instant) -> Option<ClassicCall> {
        match self.phase {
            Phase::Idle => {}
            Phase::Stable => {
                self.take_incoming(seat, now);
                self.rejoin = self.rejoin.or_else(|| self.reason_to_rejoin(seat));
                if self.rejoin.is_none() {
                    return mem::take(&mut self.inherited).then_some(ClassicCall::Survey);
                }
            }
            _ => return self.next_call.take(),
        }
        let (cooperative, topics) = (seat.plan.is_cooperative(), seat.topics.subscribed());
        if seat.holdings.shrink(|owned| cooperative && topics.contains(owned.topic()), now)
            || seat.retry_at(now).is_some()
        {
            return None;
        }
        self.joined_with = topics.clone();
        Some(self.join(seat))
    }

    /// The coordinator refuses commits until a rebalance is complete, and a revocation waits for
    /// its commit. So a rebalance that broke off cannot wait for the revocation in turn.
    fn resume_rebalance(&mut self, seat: &Seat, now: Instant) -> Option<ClassicCall> {
        let has_broken_off = self.phase == Phase::Idle && self.session.is_some();
        let is_stuck = has_broken_off && seat.plan.is_cooperative() && seat.holdings.is_revoking();
        (is_stuck && seat.retry_at(now).is_none()).then(|| self.join(seat))
    }

    fn join(&mut self, seat: &Seat) -> ClassicCall {
        self.enter(Phase::Joining);
        self.claimed = seat.holdings.owned().cloned().collect();
        self.basis = None;
        self.inherited = seat.plan.instance_id.is_some() && self.session.is_none();
        ClassicCall::Join(Join {
            member_id: self.member_id.clone(),
            generation: self.session.as_ref().map_or(-1, |session| session.generation),
            topics: self.joined_with.clone(),
            owned: self.claimed.clone(),
            previous: self.previous.clone(),
            reason: self.rejoin.unwrap_or("it is starting"),
            redial: mem::take(&mut self.blocked),
        })
    }

    fn take_incoming(&mut self, seat: &mut Seat, now: Instant) {
        let Some(incoming) = self.incoming.take() else { return };
        if seat.holdings.shrink(|owned| incoming.contains(owned), now) {
            self.rejoin = Some("it has revoked partitions");
            self.incoming = Some(incoming);
        } else {
            seat.assign(incoming.into_iter().collect());
        }
    }

    /// The classic coordinator knows nothing of topics, so the members must notice changes.
    fn reason_to_rejoin(&self, seat: &Seat) -> Option<&'static str> {
        if self.joined_with != *seat.topics.subscribed() {
            return Some("its subscription changed");
        }
        let outdated = self.basis.as_ref()?.is_outdated(seat.topics.catalog());
        outdated.then_some("the group's topics changed")
    }

    fn leave(&mut self, seat: &mut Seat, now: Instant) -> Option<ClassicCall> {
        if self.phase == Phase::Leaving || self.is_outside() {
            return None;
        }
        if seat.holdings.shrink(|_| false, now) {
            self.rejoin = Some("it has subscribed again");
            // The group must not be kept waiting for a rebalance that is under way.
            return self.next_call.take();
        }
        self.start_over(seat);
        self.rejoin = None;
        // A static member keeps its place until its session ends, in case it comes back.
        if seat.plan.instance_id.is_some() || self.member_id.is_empty() {
            self.member_id.clear();
            return None;
        }
        if seat.retry_at(now).is_some() {
            return None;
        }
        self.enter(Phase::Leaving);
        Some(ClassicCall::Leave { member_id: self.member_id.clone() })
    }

    /// Heartbeats go on through a rebalance. They keep a slow leader in the group, and they let a
    /// cooperative member, which is still reading, tell a long rebalance from a dead coordinator.
    fn beat(&mut self, seat: &Seat, now: Instant) -> Option<ClassicCall> {
        let session = self.session.as_mut()?;
        if self.heartbeat.is_some() || now < session.next_heartbeat {
            return None;
        }
        session.next_heartbeat = now + seat.plan.heartbeat_interval;
        self.heartbeat = Some(now);
        let beside_rebalance = self.phase != Phase::Stable;
        Some(ClassicCall::Heartbeat { identity: self.identity()?, beside_rebalance })
    }

    fn on_heartbeat(&mut self, result: Result<()>, seat: &mut Seat, now: Instant) {
        let (Some(sent_at), Some(session)) = (self.heartbeat.take(), &mut self.session) else {
            return;
        };
        let error = result.err();
        let rebalancing = error.as_ref().is_some_and(is_rebalancing);
        if error.is_none() || rebalancing {
            session.confirmed_at = session.confirmed_at.max(sent_at);
        }
        match error {
            // A heartbeat that overlaps a rebalance can fail for no fault.
            _ if self.phase != Phase::Stable => {}
            None => seat.admitted(),
            Some(_) if rebalancing => self.rejoin = Some("the group is rebalancing"),
            Some(error) => {
                self.on_error(error, seat, now);
                if let (Some(session), Some(retry_at)) = (&mut self.session, seat.retry_at(now)) {
                    session.next_heartbeat = retry_at;
                }
            }
        }
    }

    fn on_joined(&mut self, joined: Joined, seat: &Seat, now: Instant) {
        let Joined { identity, protocol, election } = joined;
        self.member_id = identity.member_id.clone();
        self.session = Some(Session {
            generation: identity.generation,
            confirmed_at: now,
            next_heartbeat: now + seat.plan.heartbeat_interval,
        });
        match election {
            Some(election) => {
                self.enter(Phase::Assigning(protocol.clone()));
                self.next_call = Some(ClassicCall::Assign { protocol, election });
            }
            None => {
                self.enter(Phase::Syncing);
                self.next_call = Some(ClassicCall::Sync { identity, protocol, shares: Vec::new() });
            }
        }
    }

    fn on_assigned(&mut self, protocol: String, verdict: Verdict) {
        let Verdict { shares, basis } = verdict;
        self.basis = Some(basis);
        self.enter(Phase::Syncing);
        self.next_call =
            self.identity().map(|identity| ClassicCall::Sync { identity, protocol, shares });
    }

    fn on_synced(&mut self, assignment: Vec<TopicPartition>, seat: &mut Seat, now: Instant) {
        self.enter(Phase::Stable);
        self.rejoin = None;
        if let Some(session) = &mut self.session {
            session.confirmed_at = now;
        }
        // A static member that restarts with other topics is handed its old assignment.
        let (wanted, unwanted): (BTreeSet<_>, BTreeSet<_>) =
            assignment.into_iter().partition(|it| self.joined_with.contains(it.topic()));
        if unwanted.is_empty() {
            seat.admitted();
        } else {
            self.rejoin = Some("it was assigned topics that it does not read");
            seat.back_off(now);
        }
        // The leader holds these back until the next rebalance, which only this member can know to
        // start. It may have let go of them during the join, and so have nothing to revoke.
        if self.claimed.iter().any(|partition| !wanted.contains(partition)) {
            self.rejoin.get_or_insert("it has revoked partitions");
        }
        self.previous = wanted.iter().cloned().collect();
        self.incoming = Some(wanted);
    }

    /// The coordinator gives a returning static member its old assignment without a rebalance, even
    /// if the member now reads more topics, or if topics grew while their only watcher was away.
    fn on_surveyed(&mut self, assigned: Result<BTreeSet<TopicPartition>>, seat: &Seat) {
        let assigned = match assigned {
            Ok(assigned) => assigned,
            Err(error) => return tracing::debug!(%error, "the group's assignment is unchecked"),
        };
        let led = self.basis.iter().flat_map(|basis| basis.shapes.keys());
        let mut topics = (self.joined_with.iter().chain(led))
            .filter_map(|name| seat.topics.catalog().get_key_value(name));
        let covered = topics.all(|(name, shape)| {
            let mut numbers = (0..).take(shape.partitions);
            numbers.all(|number| assigned.contains(&TopicPartition::new(name.clone(), number)))
        });
        if !covered {
            self.rejoin = Some("some partitions have no owner");
        }
    }

    fn on_error(&mut self, error: Error, seat: &mut Seat, now: Instant) {
        if means_dropped(&error) {
            tracing::info!(%error, "the coordinator has dropped this member");
            self.start_over(seat);
            if error.has_code(ErrorCode::UNKNOWN_MEMBER_ID) {
                self.member_id.clear();
            }
            seat.back_off(now);
        } else if is_rebalancing(&error) {
            seat.back_off(now);
        } else if error.has_code(ErrorCode::FENCED_INSTANCE_ID) {
            self.fenced(error, seat, now);
        } else {
            seat.failed(error, now);
        }
    }

    fn note_unanswered_join(&mut self, seat: &Seat, now: Instant) {
        if seat.plan.instance_id.is_some() && self.member_id.is_empty() {
            let patience = seat.plan.session_timeout + seat.plan.rebalance_timeout;
            self.stray_join_until = Some(now + patience);
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        // Its answer would be about the phase that has ended.
        self.heartbeat = None;
    }

    fn identity(&self) -> Option<Identity> {
        let generation = self.session.as_ref()?.generation;
        Some(Identity { member_id: self.member_id.clone(), generation })
    }

    fn session_end(&self, seat: &Seat) -> Option<Instant> {
        Some(self.session.as_ref()?.confirmed_at + seat.plan.session_timeout)
    }
}

fn is_rebalancing(error: &Error) -> bool {
    error.has_code(ErrorCode::REBALANCE_IN_PROGRESS)
}

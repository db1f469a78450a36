//! Membership under KIP-848, where the coordinator assigns.
//!
//! There is one request, the heartbeat. Its response may carry a new target assignment. The member
//! revokes what the target lacks, takes what it adds, and reports what it then owns, upon which the
//! coordinator hands the revoked partitions on.

mod calls;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use self::calls::{Heartbeat, HeartbeatResponse, PartitionsByTopicId, SubscribedTopics};
use super::membership::{
    Identity, MIN_HEARTBEAT_INTERVAL, MemberState, MemberStatus, Membership, means_dropped,
};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this, and its partitions wait for it.
const STATIC_LEAVE_EPOCH: i32 = -2;

/// How long to wait for an instance id that a predecessor, still closing, may be about to release.
const INSTANCE_ID_WAIT: Duration = Duration::from_secs(5);

/// The state machine of the KIP-848 protocol.
///
/// Invariants:
///
/// - At most one request is in flight. Leaving the group cancels a heartbeat.
/// - A partition is reported as owned until its revocation has finished, so the coordinator cannot
///   assign it to another member before then.
/// - New partitions are taken only when no revocation is in progress and the last heartbeat has
///   succeeded, so never from an outdated target.
/// - A heartbeat carries only the fields that changed. After a failed one, the next carries them
///   all.
/// - If no heartbeat succeeds for the session timeout, all partitions are lost.
pub(super) struct ServerSide {
    /// Generated once by the client, so that a join whose response is lost does not leave a second
    /// member in the group.
    member_id: String,
    /// Whether the coordinator may count this member in the group.
    may_be_member: bool,
    session: Option<Session>,
    in_flight: Option<InFlight>,
    /// The fields that the coordinator is known to have received. Only changes to them are sent.
    sent: Option<SentFields>,
    /// The coordinator remembers a pattern until it is told an empty one.
    had_pattern: bool,
    target: Option<PartitionsByTopicId>,
    /// The target has changed, and the application has not been told.
    target_changed: bool,
    /// The topic id of each owned partition. A recreated topic has the same name but another id.
    topic_ids: BTreeMap<TopicPartition, Uuid>,
    /// Why the last join was refused, if the coordinator may still hold this member's previous
    /// session. The member then leaves before it joins again.
    join_error: Option<Error>,
    /// Since when the instance id has been known to be another member's.
    unreleased_since: Option<Instant>,
    /// A heartbeat that got no response may still reach the coordinator, which sends a new
    /// assignment only once, and might send it in that lost response. The response to a full
    /// heartbeat always has the assignment, so until this time all are full.
    full_heartbeats_until: Option<Instant>,
}

struct Session {
    epoch: i32,
    interval: Duration,
    /// The coordinator knew the member at this time or later.
    confirmed_at: Instant,
    next_heartbeat: Instant,
}

enum InFlight {
    Heartbeat {
        sent_at: Instant,
        fields: SentFields,
    },
    /// The member was reset while the heartbeat was in flight, so its response is ignored.
    Abandoned,
    /// Leaving the previous session, in order to join again.
    Release,
    Leave,
}

struct SentFields {
    subscribed: SubscribedTopics,
    /// `None` makes the next heartbeat report the owned partitions even if they are unchanged,
    /// which acknowledges a new target.
    owned: Option<PartitionsByTopicId>,
}

impl ServerSide {
    pub(super) fn new(member_id: String) -> Self {
        Self {
            member_id,
            may_be_member: false,
            session: None,
            in_flight: None,
            sent: None,
            had_pattern: false,
            target: None,
            target_changed: false,
            topic_ids: BTreeMap::new(),
            join_error: None,
            unreleased_since: None,
            full_heartbeats_until: None,
        }
    }

    /// Revokes what the target lacks, and then takes what it adds. Returns whether the target has
    /// topic ids that are not in the metadata yet.
    fn reconcile(&mut self, state: &mut MemberState, now: Instant) -> bool {
        let Some(target) = &self.target else { return false };
        let known_topics = state.topics.known_topics();
        let in_target = |partition: &TopicPartition| {
            // To the coordinator a recreated topic is a different topic. It assigns the new
            // partitions without waiting for the members that own the old ones.
            let id_now = known_topics.get(partition.topic()).and_then(|info| info.id);
            let id =
                self.topic_ids.get(partition).filter(|&&id| id_now.is_none_or(|now| now == id));
            let numbers = id.and_then(|id| target.get(id));
            numbers.is_some_and(|numbers| numbers.contains(&partition.partition()))
        };
        // Take nothing while a heartbeat is in flight or after one failed: its response may replace
        // the target.
        if state.owned.revoke_except(in_target, now)
            || self.in_flight.is_some()
            || self.sent.is_none()
        {
            return false;
        }
        let owned = self.owned();
        if !self.target_changed && owned == *target {
            return false;
        }
        let names: BTreeMap<_, _> = (state.topics.known_topics().iter())
            .filter_map(|(name, info)| Some((info.id?, name)))
            .collect();
        let mut added = Vec::new();
        let mut has_unknown_ids = false;
        for (id, numbers) in target.iter().filter(|(id, numbers)| owned.get(id) != Some(numbers)) {
            let Some(&name) = names.get(id) else {
                has_unknown_ids = true;
                continue;
            };
            for partition in numbers.iter().map(|&number| TopicPartition::new(name.clone(), number))
            {
                if !self.topic_ids.contains_key(&partition) {
                    self.topic_ids.insert(partition.clone(), *id);
                    added.push(partition);
                }
            }
        }
        if !added.is_empty() || (self.target_changed && !has_unknown_ids) {
            added.sort();
            state.assign(added);
            self.target_changed = false;
        }
        has_unknown_ids
    }

    fn owned(&self) -> PartitionsByTopicId {
        let mut owned = PartitionsByTopicId::new();
        for (partition, id) in &self.topic_ids {
            owned.entry(*id).or_default().insert(partition.partition());
        }
        owned
    }

    fn poll_heartbeat(&mut self, state: &MemberState, now: Instant) -> Option<Heartbeat> {
        // The backoff is shared with other failures, but only a failed heartbeat may delay the
        // next.
        let backing_off = self.sent.is_none() && state.retry_at(now).is_some();
        if self.in_flight.is_some() || backing_off {
            return None;
        }
        if self.join_error.is_some() {
            self.in_flight = Some(InFlight::Release);
            return Some(self.leave_heartbeat(state));
        }
        // A member that has unsubscribed repeats its last subscription until it has revoked its
        // partitions.
        let subscribed = match state.topics.subscription() {
            Some(subscription) => SubscribedTopics::of(subscription),
            None => self.sent.as_ref().map(|sent| sent.subscribed.clone()).unwrap_or_default(),
        };
        let owned = self.owned();
        let send_subscribed = self.sent.as_ref().is_none_or(|sent| sent.subscribed != subscribed);
        let send_owned = self.sent.as_ref().is_none_or(|sent| match &sent.owned {
            Some(reported) => *reported != owned,
            None => !state.owned.is_revoking(),
        });
        let due = self.session.as_ref().is_none_or(|session| session.next_heartbeat <= now);
        if !(due || send_subscribed || send_owned) {
            return None;
        }
        let full =
            self.sent.is_none() || self.full_heartbeats_until.is_some_and(|until| now < until);
        let (send_subscribed, send_owned) = (send_subscribed || full, send_owned || full);
        self.had_pattern |= subscribed.pattern.is_some();
        let heartbeat = Heartbeat {
            member_id: self.member_id.clone(),
            epoch: self.session.as_ref().map_or(JOIN_EPOCH, |session| session.epoch),
            full,
            subscribed: send_subscribed.then(|| subscribed.clone()),
            had_pattern: self.had_pattern,
            owned: send_owned.then(|| owned.clone()),
            look_up_topics: false,
        };
        self.may_be_member = true;
        let fields = SentFields { subscribed, owned: Some(owned) };
        self.in_flight = Some(InFlight::Heartbeat { sent_at: now, fields });
        Some(heartbeat)
    }

    fn leave(&mut self, state: &mut MemberState, now: Instant) -> Option<Heartbeat> {
        if !self.may_be_member || matches!(self.in_flight, Some(InFlight::Leave)) {
            return None;
        }
        self.reset(state);
        if state.retry_at(now).is_some() {
            return None;
        }
        self.in_flight = Some(InFlight::Leave);
        self.join_error = None;
        Some(self.leave_heartbeat(state))
    }

    fn leave_heartbeat(&self, state: &MemberState) -> Heartbeat {
        let epoch =
            if state.config.instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH };
        Heartbeat { member_id: self.member_id.clone(), epoch, ..Heartbeat::default() }
    }

    fn on_response(
        &mut self,
        response: HeartbeatResponse,
        sent_at: Instant,
        mut sent: SentFields,
        now: Instant,
    ) {
        let interval = response.interval.max(MIN_HEARTBEAT_INTERVAL);
        self.session = Some(Session {
            epoch: response.epoch,
            interval,
            confirmed_at: sent_at,
            next_heartbeat: now + interval,
        });
        self.unreleased_since = None;
        if let Some(member_id) = response.member_id {
            self.member_id = member_id;
        }
        // No assignment means no change. An empty one takes everything away.
        if response.target.is_some() && response.target != self.target {
            self.target = response.target;
            self.target_changed = true;
            sent.owned = None;
        }
        self.sent = Some(sent);
    }

    fn on_error(&mut self, error: Error, state: &mut MemberState, now: Instant) {
        // The request may or may not have been applied, so the next one sends every field.
        self.sent = None;
        if error.may_have_been_written() {
            self.full_heartbeats_until =
                Some(now + state.config.session_timeout + state.config.rebalance_timeout);
            // An unanswered join may have taken the instance id.
            self.unreleased_since = None;
        }
        let group_gone = error.has_code(ErrorCode::GROUP_ID_NOT_FOUND) && self.session.is_some();
        // A coordinator that still has this member refuses its join: always if it is static, and
        // before Kafka 4.2 if it is not. That happens after a lost response, or an outage in which
        // the session expired on the client but not on the coordinator.
        let is_already_member = error.has_code(ErrorCode::UNRELEASED_INSTANCE_ID)
            || error.has_code(ErrorCode::FENCED_MEMBER_EPOCH);
        if is_already_member && self.session.is_none() {
            self.join_error = Some(error);
            state.back_off(now);
        } else if means_dropped(&error) || group_gone {
            tracing::info!(%error, "the coordinator has dropped this member");
            self.reset(state);
            state.back_off(now);
        } else {
            state.failed(error, now);
        }
    }

    /// The coordinator lets only the holder of an instance id give it up, so the answer also tells
    /// whether the member collided with itself or with another process.
    fn on_released(&mut self, result: Result<()>, state: &mut MemberState, now: Instant) {
        let was_not_member =
            |error: &Error| means_dropped(error) || error.has_code(ErrorCode::GROUP_ID_NOT_FOUND);
        let join_error_code = self.join_error.as_ref().and_then(Error::code);
        // Kafka says that the id is another member's. Other brokers say that they know no such member.
        let is_held_by_another = |error: &Error| {
            error.has_code(ErrorCode::FENCED_INSTANCE_ID)
                || (error.has_code(ErrorCode::UNKNOWN_MEMBER_ID)
                    && join_error_code == Some(ErrorCode::UNRELEASED_INSTANCE_ID))
        };
        match result {
            Err(error) if is_held_by_another(&error) => {
                let join_error = self.join_error.take().unwrap_or(error);
                if now >= *self.unreleased_since.get_or_insert(now) + INSTANCE_ID_WAIT {
                    state.failed(join_error.of_kind(ErrorKind::Fenced), now);
                }
            }
            Err(error) if !was_not_member(&error) => state.failed(error, now),
            _ => (self.join_error, self.unreleased_since) = (None, None),
        }
    }

    /// The protocol does not report the broker's session timeout, so the configured one is used
    /// instead.
    fn session_end(&self, state: &MemberState) -> Option<Instant> {
        let session = self.session.as_ref()?;
        Some(session.confirmed_at + state.config.session_timeout.max(session.interval * 2))
    }
}

impl Membership for ServerSide {
    type Call = Heartbeat;

    fn poll(&mut self, state: &mut MemberState, now: Instant) -> Option<Heartbeat> {
        if self.session_end(state).is_some_and(|end| end <= now) {
            state.warn_of_expired_session();
            self.reset(state);
        }
        self.topic_ids.retain(|partition, _| state.owned.epoch_of(partition).is_some());
        let has_unknown_ids = if state.should_be_member() {
            self.reconcile(state, now)
        } else if state.owned.revoke_except(|_| false, now) {
            false
        } else {
            return self.leave(state, now);
        };
        self.poll_heartbeat(state, now)
            .map(|heartbeat| Heartbeat { look_up_topics: has_unknown_ids, ..heartbeat })
    }

    fn handle(
        &mut self,
        outcome: Result<HeartbeatResponse>,
        state: &mut MemberState,
        now: Instant,
    ) {
        match (self.in_flight.take(), outcome) {
            (Some(InFlight::Heartbeat { sent_at, fields }), Ok(response)) => {
                state.on_accepted();
                self.on_response(response, sent_at, fields, now);
            }
            (Some(InFlight::Heartbeat { .. }), Err(error)) => self.on_error(error, state, now),
            (Some(InFlight::Release), result) => self.on_released(result.map(drop), state, now),
            (Some(InFlight::Leave), result) => {
                self.may_be_member = state.on_leave_result(result.map(drop), now)
            }
            (Some(InFlight::Abandoned) | None, _) => {}
        }
    }

    fn deadline(&self, state: &MemberState) -> Option<Instant> {
        let session = self.session.as_ref()?;
        // After a failure, the backoff decides when the next heartbeat is sent.
        let waiting = self.in_flight.is_none() && self.sent.is_some();
        waiting.then_some(session.next_heartbeat).into_iter().chain(self.session_end(state)).min()
    }

    fn status(&self, state: &MemberState) -> MemberStatus {
        match &self.session {
            Some(session) => MemberStatus::Stable(Identity {
                member_id: self.member_id.clone(),
                generation: session.epoch,
            }),
            None if self.may_be_member || state.should_be_member() => {
                MemberStatus::Rebalancing(None)
            }
            None => MemberStatus::NotInGroup,
        }
    }

    fn is_out_of_group(&self) -> bool {
        !self.may_be_member
    }

    fn reset(&mut self, state: &mut MemberState) {
        state.owned.lose();
        self.topic_ids.clear();
        self.session = None;
        self.sent = None;
        self.target = None;
        if let Some(request @ InFlight::Heartbeat { .. }) = &mut self.in_flight {
            *request = InFlight::Abandoned;
        }
    }

    fn heartbeat_now(&mut self, now: Instant) {
        if let Some(session) = &mut self.session {
            session.next_heartbeat = now;
        }
    }
}

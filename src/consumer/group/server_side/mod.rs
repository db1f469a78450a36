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

use self::calls::{Answer, Beat, Share, Wish};
use super::membership::{
    Identity, MIN_HEARTBEAT_INTERVAL, Membership, Seat, Standing, means_dropped,
};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this, and its partitions wait for it.
const STATIC_LEAVE_EPOCH: i32 = -2;

/// How long to wait for an instance id that a predecessor, still closing, may be about to release.
const INSTANCE_ID_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct ServerSide {
    /// Chosen once, so that a join whose response is lost leaves no ghost behind.
    member_id: String,
    /// Whether the coordinator may count this member in the group.
    enrolled: bool,
    session: Option<Session>,
    in_flight: Option<Flight>,
    /// What the coordinator is known to have been told. Only changes to it are sent.
    told: Option<Told>,
    /// The coordinator remembers a pattern until it is told an empty one.
    had_pattern: bool,
    target: Option<Share>,
    /// The target has changed, and the application has not been told.
    fresh: bool,
    /// The id of each owned partition's topic. A topic made again has the same name but another id.
    held: BTreeMap<TopicPartition, Uuid>,
    /// Why the last join was refused, if the member's own old place may be what is in the way. The
    /// member gives that place up before it joins again.
    refusal: Option<Error>,
    /// Since when the instance id has been known to be another member's.
    unreleased_since: Option<Instant>,
    /// An unanswered heartbeat may still arrive, and the coordinator tells only that one of a new
    /// assignment. Until this time every heartbeat is a full one, which is always told.
    strays_until: Option<Instant>,
}

struct Session {
    epoch: i32,
    interval: Duration,
    /// The coordinator knew the member at this time or later.
    confirmed_at: Instant,
    next_heartbeat: Instant,
}

enum Flight {
    Heartbeat {
        sent_at: Instant,
        telling: Told,
    },
    /// The member started over meanwhile, so the answer means nothing.
    Abandoned,
    /// Giving up an old place, in order to join again.
    Release,
    Leave,
}

struct Told {
    wish: Wish,
    /// `None` asks for a report even if nothing changed, to acknowledge a target.
    owned: Option<Share>,
}

impl ServerSide {
    pub(super) fn new(member_id: String) -> Self {
        Self {
            member_id,
            enrolled: false,
            session: None,
            in_flight: None,
            told: None,
            had_pattern: false,
            target: None,
            fresh: false,
            held: BTreeMap::new(),
            refusal: None,
            unreleased_since: None,
            strays_until: None,
        }
    }

    /// Returns whether the target has topics that the metadata cannot name yet.
    fn reconcile(&mut self, seat: &mut Seat, now: Instant) -> bool {
        let Some(target) = &self.target else { return false };
        let catalog = seat.topics.catalog();
        let in_target = |partition: &TopicPartition| {
            // To the coordinator a topic that was made again is another topic. It hands out those
            // partitions without waiting for the members that hold the old ones.
            let id_now = catalog.get(partition.topic()).and_then(|shape| shape.id);
            let id = self.held.get(partition).filter(|&&id| id_now.is_none_or(|now| now == id));
            let share = id.and_then(|id| target.get(id));
            share.is_some_and(|share| share.contains(&partition.partition()))
        };
        // Nothing is taken from a target that an unanswered heartbeat may have replaced.
        if seat.holdings.shrink(in_target, now) || self.in_flight.is_some() || self.told.is_none() {
            return false;
        }
        let owned = self.owned();
        if !self.fresh && owned == *target {
            return false;
        }
        let names: BTreeMap<_, _> = (seat.topics.catalog().iter())
            .filter_map(|(name, shape)| Some((shape.id?, name)))
            .collect();
        let mut added = Vec::new();
        let mut unnamed = false;
        for (id, share) in target.iter().filter(|(id, share)| owned.get(id) != Some(share)) {
            let Some(&name) = names.get(id) else {
                unnamed = true;
                continue;
            };
            for partition in share.iter().map(|&number| TopicPartition::new(name.clone(), number)) {
                if !self.held.contains_key(&partition) {
                    self.held.insert(partition.clone(), *id);
                    added.push(partition);
                }
            }
        }
        if !added.is_empty() || (self.fresh && !unnamed) {
            added.sort();
            seat.assign(added);
            self.fresh = false;
        }
        unnamed
    }

    fn owned(&self) -> Share {
        let mut owned = Share::new();
        for (partition, id) in &self.held {
            owned.entry(*id).or_default().insert(partition.partition());
        }
        owned
    }

    fn beat(&mut self, seat: &Seat, now: Instant) -> Option<Beat> {
        // Only a failed heartbeat puts off the next.
        let backing_off = self.told.is_none() && seat.retry_at(now).is_some();
        if self.in_flight.is_some() || backing_off {
            return None;
        }
        if self.refusal.is_some() {
            self.in_flight = Some(Flight::Release);
            return Some(self.leaving_beat(seat));
        }
        // A member that has unsubscribed, and is still revoking, has nothing new to wish for.
        let wish = match seat.topics.subscription() {
            Some(subscription) => Wish::of(subscription),
            None => self.told.as_ref().map(|told| told.wish.clone()).unwrap_or_default(),
        };
        let owned = self.owned();
        let new_wish = self.told.as_ref().is_none_or(|told| told.wish != wish);
        let new_owned = self.told.as_ref().is_none_or(|told| match &told.owned {
            Some(reported) => *reported != owned,
            None => !seat.holdings.is_revoking(),
        });
        let due = self.session.as_ref().is_none_or(|session| session.next_heartbeat <= now);
        if !(due || new_wish || new_owned) {
            return None;
        }
        let full = self.told.is_none() || self.strays_until.is_some_and(|until| now < until);
        let (new_wish, new_owned) = (new_wish || full, new_owned || full);
        self.had_pattern |= wish.pattern.is_some();
        let beat = Beat {
            member_id: self.member_id.clone(),
            epoch: self.session.as_ref().map_or(JOIN_EPOCH, |session| session.epoch),
            full,
            wish: new_wish.then(|| wish.clone()),
            had_pattern: self.had_pattern,
            owned: new_owned.then(|| owned.clone()),
            look_up_topics: false,
        };
        self.enrolled = true;
        let telling = Told { wish, owned: Some(owned) };
        self.in_flight = Some(Flight::Heartbeat { sent_at: now, telling });
        Some(beat)
    }

    fn leave(&mut self, seat: &mut Seat, now: Instant) -> Option<Beat> {
        if !self.enrolled || matches!(self.in_flight, Some(Flight::Leave)) {
            return None;
        }
        self.start_over(seat);
        if seat.retry_at(now).is_some() {
            return None;
        }
        self.in_flight = Some(Flight::Leave);
        self.refusal = None;
        Some(self.leaving_beat(seat))
    }

    fn leaving_beat(&self, seat: &Seat) -> Beat {
        let epoch = if seat.plan.instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH };
        Beat { member_id: self.member_id.clone(), epoch, ..Beat::default() }
    }

    fn on_answer(&mut self, answer: Answer, sent_at: Instant, mut told: Told, now: Instant) {
        let interval = answer.interval.max(MIN_HEARTBEAT_INTERVAL);
        self.session = Some(Session {
            epoch: answer.epoch,
            interval,
            confirmed_at: sent_at,
            next_heartbeat: now + interval,
        });
        self.unreleased_since = None;
        if let Some(member_id) = answer.member_id {
            self.member_id = member_id;
        }
        // No assignment means no change. An empty one takes everything away.
        if answer.target.is_some() && answer.target != self.target {
            self.target = answer.target;
            self.fresh = true;
            told.owned = None;
        }
        self.told = Some(told);
    }

    fn on_error(&mut self, error: Error, seat: &mut Seat, now: Instant) {
        // The request may or may not have been applied, so the next one says everything.
        self.told = None;
        if error.may_have_been_written() {
            self.strays_until = Some(now + seat.plan.session_timeout + seat.plan.rebalance_timeout);
            // An unanswered join may have taken the instance id.
            self.unreleased_since = None;
        }
        let group_gone = error.has_code(ErrorCode::GROUP_ID_NOT_FOUND) && self.session.is_some();
        // A coordinator that still has this member refuses to let it join: always if it is static,
        // and before Kafka 4.2 if it is not. That follows a lost answer, or an outage that ended
        // the session here but not there.
        let place_is_taken = error.has_code(ErrorCode::UNRELEASED_INSTANCE_ID)
            || error.has_code(ErrorCode::FENCED_MEMBER_EPOCH);
        if place_is_taken && self.session.is_none() {
            self.refusal = Some(error);
            seat.back_off(now);
        } else if means_dropped(&error) || group_gone {
            tracing::info!(%error, "the coordinator has dropped this member");
            self.start_over(seat);
            seat.back_off(now);
        } else {
            seat.failed(error, now);
        }
    }

    /// The coordinator lets only the holder of an instance id give it up, so the answer also tells
    /// whether the member collided with itself or with another process.
    fn on_released(&mut self, result: Result<()>, seat: &mut Seat, now: Instant) {
        let had_no_place =
            |error: &Error| means_dropped(error) || error.has_code(ErrorCode::GROUP_ID_NOT_FOUND);
        let was_taken = self.refusal.as_ref().and_then(Error::code);
        // Kafka says that the id is another member's. Other brokers say that they know no such member.
        let is_anothers = |error: &Error| {
            error.has_code(ErrorCode::FENCED_INSTANCE_ID)
                || (error.has_code(ErrorCode::UNKNOWN_MEMBER_ID)
                    && was_taken == Some(ErrorCode::UNRELEASED_INSTANCE_ID))
        };
        match result {
            Err(error) if is_anothers(&error) => {
                let refusal = self.refusal.take().unwrap_or(error);
                if now >= *self.unreleased_since.get_or_insert(now) + INSTANCE_ID_PATIENCE {
                    seat.failed(refusal.of_kind(ErrorKind::Fenced), now);
                }
            }
            Err(error) if !had_no_place(&error) => seat.failed(error, now),
            _ => (self.refusal, self.unreleased_since) = (None, None),
        }
    }

    /// The broker does not tell its session timeout, so the configured one stands in for it.
    fn session_end(&self, seat: &Seat) -> Option<Instant> {
        let session = self.session.as_ref()?;
        Some(session.confirmed_at + seat.plan.session_timeout.max(session.interval * 2))
    }
}

impl Membership for ServerSide {
    type Call = Beat;

    fn poll(&mut self, seat: &mut Seat, now: Instant) -> Option<Beat> {
        if self.session_end(seat).is_some_and(|end| end <= now) {
            tracing::warn!("the coordinator has not answered for session.timeout.ms");
            self.start_over(seat);
        }
        self.held.retain(|partition, _| seat.holdings.ownership(partition).is_some());
        let unnamed = if seat.wants_in() {
            self.reconcile(seat, now)
        } else if seat.holdings.shrink(|_| false, now) {
            false
        } else {
            return self.leave(seat, now);
        };
        self.beat(seat, now).map(|beat| Beat { look_up_topics: unnamed, ..beat })
    }

    fn handle(&mut self, outcome: Result<Answer>, seat: &mut Seat, now: Instant) {
        match (self.in_flight.take(), outcome) {
            (Some(Flight::Heartbeat { sent_at, telling }), Ok(answer)) => {
                seat.admitted();
                self.on_answer(answer, sent_at, telling, now);
            }
            (Some(Flight::Heartbeat { .. }), Err(error)) => self.on_error(error, seat, now),
            (Some(Flight::Release), result) => self.on_released(result.map(drop), seat, now),
            (Some(Flight::Leave), result) => self.enrolled = seat.left(result.map(drop), now),
            (Some(Flight::Abandoned) | None, _) => {}
        }
    }

    fn deadline(&self, seat: &Seat) -> Option<Instant> {
        let session = self.session.as_ref()?;
        // After a failure it is the seat's backoff that times the next heartbeat.
        let waiting = self.in_flight.is_none() && self.told.is_some();
        waiting.then_some(session.next_heartbeat).into_iter().chain(self.session_end(seat)).min()
    }

    fn standing(&self, seat: &Seat) -> Standing {
        match &self.session {
            Some(session) => Standing::Member(Identity {
                member_id: self.member_id.clone(),
                generation: session.epoch,
            }),
            None if self.enrolled || seat.wants_in() => Standing::Joining(None),
            None => Standing::Outside,
        }
    }

    fn is_outside(&self) -> bool {
        !self.enrolled
    }

    fn start_over(&mut self, seat: &mut Seat) {
        seat.holdings.lose();
        self.held.clear();
        self.session = None;
        self.told = None;
        self.target = None;
        if let Some(flight @ Flight::Heartbeat { .. }) = &mut self.in_flight {
            *flight = Flight::Abandoned;
        }
    }

    fn hurry(&mut self, now: Instant) {
        if let Some(session) = &mut self.session {
            session.next_heartbeat = now;
        }
    }
}

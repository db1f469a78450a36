//! What the two group protocols have in common.
//!
//! Each is a [`Membership`]: a state machine without I/O that asks for [`Call`]s and is told their
//! outcomes. All that does not depend on the protocol lives in the [`Seat`] that it is handed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::holdings::Holdings;
use super::lines::Lines;
use super::plan::Plan;
use super::topics::Topics;
use crate::cluster::Backoff;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

/// The floor under heartbeat intervals, whether the user or the broker chose them.
pub(super) const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

/// A failed attempt to leave costs the group a session timeout, but closing must not take one.
/// Trying ends once both of these are used up.
const LEAVE_ATTEMPTS: u32 = 3;
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) trait Membership: Send + 'static {
    type Call: Call;

    /// Moves towards what the seat wants, and returns the next call to make.
    fn poll(&mut self, seat: &mut Seat, now: Instant) -> Option<Self::Call>;

    fn handle(&mut self, outcome: <Self::Call as Call>::Outcome, seat: &mut Seat, now: Instant);

    /// When `poll` next has something to do, if nothing else happens. The end of the seat's
    /// backoff need not be included.
    fn deadline(&self, seat: &Seat) -> Option<Instant>;

    fn standing(&self, seat: &Seat) -> Standing;

    /// Whether the member has no place in the group, and is doing nothing about one.
    fn is_outside(&self) -> bool;

    /// Drops the partitions as lost, and joins again if the seat still wants to.
    fn start_over(&mut self, seat: &mut Seat);

    /// The coordinator says that the instance id belongs to another member.
    fn fenced(&mut self, error: Error, seat: &mut Seat, now: Instant) {
        seat.failed(error, now);
    }

    /// Asks the coordinator for news without waiting for the next heartbeat.
    fn hurry(&mut self, now: Instant);
}

/// Some I/O that a [`Membership`] wants done.
pub(super) trait Call {
    type Outcome: Send + 'static;

    /// Whether it runs beside the main call. A new call abandons the last one of its own sort.
    fn is_aside(&self) -> bool;

    fn perform(self, lines: &mut Lines) -> BoxFuture<'static, Self::Outcome>;
}

/// In whose name offsets can be committed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Standing {
    /// In nobody's, which the coordinator accepts while the group is empty.
    Outside,
    /// In nobody's for sure, until a rebalance has ended. The coordinator honours the last identity
    /// for as long as it is still waiting for members to join.
    Joining(Option<Identity>),
    Member(Identity),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) member_id: String,
    /// The member's epoch under KIP-848.
    pub(super) generation: i32,
}

pub(super) struct Seat {
    pub(super) plan: Arc<Plan>,
    pub(super) topics: Topics,
    pub(super) holdings: Holdings,
    /// The application has stalled or is closing, so the member stays out whatever it subscribes to.
    pub(super) withdrawn: bool,
    /// Why the member cannot go on.
    pub(super) fatal: Option<Error>,
    /// How the last departure from the group went.
    pub(super) departure: Result<()>,
    /// How many attempts to leave have failed, and when the first did.
    leaving: Option<(u32, Instant)>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    failing_since: Option<Instant>,
    /// The last failure shown to the application, which is not shown twice in a row.
    reported: Option<(ErrorKind, Option<ErrorCode>)>,
    ever_admitted: bool,
}

impl Seat {
    pub(super) fn new(plan: Arc<Plan>, backoff: Backoff) -> Self {
        Self {
            topics: Topics::new(plan.co_partitioned.clone()),
            holdings: Holdings::new(plan.rebalance_timeout, plan.heartbeat_interval),
            plan,
            withdrawn: false,
            fatal: None,
            departure: Ok(()),
            leaving: None,
            backoff,
            retry_at: None,
            failing_since: None,
            reported: None,
            ever_admitted: false,
        }
    }

    pub(super) fn wants_in(&self) -> bool {
        !self.withdrawn && self.topics.subscription().is_some()
    }

    /// Takes the new partitions of an assignment. The application hears first if the assignment
    /// splits co-partitioned topics, so that it can stop before it sees a record.
    pub(super) fn assign(&mut self, partitions: Vec<TopicPartition>) {
        for error in self.topics.splits(self.holdings.owned().chain(&partitions)) {
            self.holdings.report(error);
        }
        self.holdings.assign(partitions);
    }

    /// The end of the backoff, if one is running.
    pub(super) fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| *at > now)
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.retry_at = Some(now + self.backoff.next_delay());
    }

    /// The coordinator has accepted a request as coming from a member.
    pub(super) fn admitted(&mut self) {
        self.backoff.reset();
        self.failing_since = None;
        self.reported = None;
        self.ever_admitted = true;
    }

    /// Deals with a failure that has no special meaning in the protocol.
    ///
    /// What no retry can mend is fatal. What an operator can mend, such as access rules or a full
    /// group, is reported and retried. The rest is only retried, unless the member has never been
    /// in the group, when a wrong address is likelier than an outage.
    pub(super) fn failed(&mut self, error: Error, now: Instant) {
        let error = error.context(format_args!("group {}", self.plan.group_id));
        if is_fatal(&error) {
            self.fatal = Some(error.fatal());
            return;
        }
        tracing::debug!(%error, "a group request failed");
        self.back_off(now);
        let since = *self.failing_since.get_or_insert(now);
        let error = if !error.is_retriable() {
            error
        } else if !self.ever_admitted && now >= since + self.plan.api_timeout {
            Error::new(ErrorKind::Timeout, "could not join the group, and is still trying")
                .caused_by(error)
        } else {
            return;
        };
        let sort = (error.kind(), error.code().filter(|_| !error.is_retriable()));
        if self.reported.replace(sort) != Some(sort) {
            self.holdings.report(error);
        }
    }

    /// Takes the outcome of a request to leave, and returns whether to send it again.
    pub(super) fn left(&mut self, result: Result<()>, now: Instant) -> bool {
        let (attempts, since) = self.leaving.take().map_or((1, now), |(n, since)| (n + 1, since));
        let may_try_again = attempts < LEAVE_ATTEMPTS || now < since + LEAVE_PATIENCE;
        let error = result.err().filter(|error| !means_dropped(error));
        if error.as_ref().is_some_and(Error::is_retriable) && may_try_again {
            self.leaving = Some((attempts, since));
            self.back_off(now);
            return true;
        }
        self.departure = match error {
            Some(error) if self.ever_admitted => {
                let error = error.context(format_args!("leaving group {}", self.plan.group_id));
                tracing::warn!(%error, "the group will wait for this member's session to end");
                Err(error)
            }
            _ => Ok(()),
        };
        false
    }
}

/// Whether the coordinator no longer counts this member as the owner of anything.
pub(super) fn means_dropped(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::ILLEGAL_GENERATION
                | ErrorCode::FENCED_MEMBER_EPOCH
        )
    )
}

fn is_fatal(error: &Error) -> bool {
    error.is_fatal()
        || matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Unsupported | ErrorKind::Closed)
        // A leader whose assignor fails must go, so that another member can try.
        || error.kind() == ErrorKind::Handler
        || matches!(
            error.code(),
            Some(ErrorCode::INVALID_GROUP_ID | ErrorCode::INVALID_SESSION_TIMEOUT)
        )
}

//! What the two group protocols have in common.
//!
//! Each is a [`Membership`]: a state machine without I/O that asks for [`Call`]s and is told their
//! outcomes. The state that does not depend on the protocol is in the [`MemberState`] that it is
//! passed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::MemberHealth;
use super::config::GroupConfig;
use super::connections::CoordinatorConnections;
use super::owned::OwnedPartitions;
use super::topics::Topics;
use crate::cluster::Backoff;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

/// The shortest heartbeat interval, whether the user or the broker chose it.
pub(super) const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

/// If leaving fails, the group waits a session timeout for this member, so it is retried. But
/// closing must not take that long: retries end once both the attempts and the time are used up.
const LEAVE_ATTEMPTS: u32 = 3;
const LEAVE_RETRY_TIME: Duration = Duration::from_secs(3);

pub(super) trait Membership: Send + 'static {
    type Call: Call;

    /// Moves towards joining or leaving, as `state` requires, and returns the next call to make.
    fn poll(&mut self, state: &mut MemberState, now: Instant) -> Option<Self::Call>;

    fn handle(
        &mut self,
        outcome: <Self::Call as Call>::Outcome,
        state: &mut MemberState,
        now: Instant,
    );

    /// When `poll` next has something to do, if nothing else happens. The end of the backoff in
    /// `state` need not be included.
    fn deadline(&self, state: &MemberState) -> Option<Instant>;

    fn status(&self, state: &MemberState) -> MemberStatus;

    /// Whether the member is not in the group, and is neither joining nor leaving.
    fn is_out_of_group(&self) -> bool;

    /// Reports all partitions as lost and forgets the session. The next `poll` joins again, if the
    /// member should be in the group.
    fn reset(&mut self, state: &mut MemberState);

    /// The coordinator says that the instance id belongs to another member.
    fn fenced(&mut self, error: Error, state: &mut MemberState, now: Instant) {
        state.failed(error, now);
    }

    /// Makes the next heartbeat due now, to learn of a rebalance or a new epoch sooner.
    fn heartbeat_now(&mut self, now: Instant);
}

/// Some I/O that a [`Membership`] wants done.
pub(super) trait Call {
    type Outcome: Send + 'static;

    /// Whether it runs concurrently with the main call. A new call cancels the previous one of the
    /// same kind.
    fn is_concurrent(&self) -> bool;

    fn perform(self, connections: &mut CoordinatorConnections)
    -> BoxFuture<'static, Self::Outcome>;
}

/// The member's status in the group, which decides the identity that a commit carries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum MemberStatus {
    /// Commits carry no member id. The coordinator accepts them only while the group is empty.
    NotInGroup,
    /// Rebalancing: the previous generation may be rejected. The coordinator accepts it only while
    /// it is still waiting for members to join.
    Rebalancing(Option<Identity>),
    Stable(Identity),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) member_id: String,
    /// The member's epoch under KIP-848.
    pub(super) generation: i32,
}

/// The part of a member's state that both protocols share: its subscription, its partitions, and
/// its backoff and error reporting.
pub(super) struct MemberState {
    pub(super) config: Arc<GroupConfig>,
    pub(super) topics: Topics,
    pub(super) owned: OwnedPartitions,
    /// The application has stalled or is closing, so the member stays out of the group even if it
    /// has a subscription.
    pub(super) must_leave: bool,
    /// Why the member cannot go on.
    pub(super) fatal: Option<Error>,
    /// The result of the last attempt to leave the group.
    pub(super) leave_result: Result<()>,
    /// How many attempts to leave have failed, and when the first did.
    leaving: Option<(u32, Instant)>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    failing_since: Option<Instant>,
    /// The last failure shown to the application, which is not shown twice in a row.
    reported: Option<(ErrorKind, Option<ErrorCode>)>,
    has_ever_joined: bool,
    /// How late the member's timers have been since the coordinator last accepted a request.
    blocked_for: Duration,
    /// When the oldest request that the coordinator has not accepted was made, and the last failure
    /// since.
    unanswered_since: Option<Instant>,
    last_failure: Option<Error>,
    /// See [`MemberHealth::topic_error`].
    pub(super) topic_error: Option<Error>,
}

impl MemberState {
    pub(super) fn new(config: Arc<GroupConfig>, backoff: Backoff) -> Self {
        Self {
            topics: Topics::new(config.co_partitioned.clone()),
            owned: OwnedPartitions::new(config.rebalance_timeout, config.heartbeat_interval),
            config,
            must_leave: false,
            fatal: None,
            leave_result: Ok(()),
            leaving: None,
            backoff,
            retry_at: None,
            failing_since: None,
            reported: None,
            has_ever_joined: false,
            blocked_for: Duration::ZERO,
            unanswered_since: None,
            last_failure: None,
            topic_error: None,
        }
    }

    pub(super) fn should_be_member(&self) -> bool {
        !self.must_leave && self.topics.subscription().is_some()
    }

    /// Takes the new partitions of an assignment. The application hears first if the assignment
    /// splits co-partitioned topics, so that it can stop before it sees a record.
    pub(super) fn assign(&mut self, partitions: Vec<TopicPartition>) {
        for error in self.topics.splits(self.owned.partitions().chain(&partitions)) {
            self.owned.report(error);
        }
        self.owned.assign(partitions);
    }

    /// The end of the backoff, if one is running.
    pub(super) fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| *at > now)
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.retry_at = Some(now + self.backoff.next_delay());
    }

    /// The coordinator has accepted a request as coming from a member.
    pub(super) fn on_accepted(&mut self) {
        self.backoff.reset();
        self.failing_since = None;
        self.reported = None;
        self.has_ever_joined = true;
        (self.blocked_for, self.unanswered_since, self.last_failure) = (Duration::ZERO, None, None);
    }

    pub(super) fn note_request(&mut self, now: Instant) {
        self.unanswered_since.get_or_insert(now);
    }

    pub(super) fn note_blocked(&mut self, time: Duration) {
        self.blocked_for += time;
    }

    pub(super) fn warn_of_expired_session(&self) {
        let blocked_for = self.blocked_for;
        if blocked_for >= self.config.session_timeout / 4 {
            tracing::warn!(
                "the session has expired, since the runtime was blocked for {blocked_for:.1?} and \
                 held up the heartbeats"
            );
        } else {
            tracing::warn!("the coordinator has not answered for session.timeout.ms");
        }
    }

    pub(super) fn health(&self, status: &MemberStatus) -> MemberHealth {
        let is_stable = matches!(status, MemberStatus::Stable(_)) && !self.owned.is_revoking();
        MemberHealth {
            has_joined: self.has_ever_joined,
            is_stable,
            // A JoinGroup waits for the other members, so only a failure tells anything then.
            in_doubt_since: self.unanswered_since.filter(|_| is_stable).or(self.failing_since),
            last_failure: self.last_failure.clone(),
            topic_error: self.topic_error.clone(),
        }
    }

    /// Deals with a failure that has no special meaning in the protocol.
    ///
    /// An error that no retry can fix is fatal. One that an operator can fix, such as a missing ACL
    /// or a full group, is reported and retried. The rest are retried silently, unless the member
    /// has never joined: then a wrong address is likelier than an outage, and a timeout is
    /// reported.
    pub(super) fn failed(&mut self, error: Error, now: Instant) {
        let error = error.context(format_args!("group {}", self.config.group_id));
        if is_fatal(&error) {
            self.fatal = Some(error.fatal());
            return;
        }
        tracing::debug!(%error, "a group request failed");
        self.back_off(now);
        self.last_failure = Some(error.clone());
        let since = *self.failing_since.get_or_insert(now);
        let error = if !error.is_retriable() {
            error
        } else if !self.has_ever_joined && now >= since + self.config.api_timeout {
            Error::new(ErrorKind::Timeout, "could not join the group, and is still trying")
                .caused_by(error)
        } else {
            return;
        };
        let kind = (error.kind(), error.code().filter(|_| !error.is_retriable()));
        if self.reported.replace(kind) != Some(kind) {
            self.owned.report(error);
        }
    }

    /// Takes the outcome of a request to leave, and returns whether to send it again.
    pub(super) fn on_leave_result(&mut self, result: Result<()>, now: Instant) -> bool {
        let (attempts, since) = self.leaving.take().map_or((1, now), |(n, since)| (n + 1, since));
        let may_try_again = attempts < LEAVE_ATTEMPTS || now < since + LEAVE_RETRY_TIME;
        let error = result.err().filter(|error| !means_dropped(error));
        if error.as_ref().is_some_and(Error::is_retriable) && may_try_again {
            self.leaving = Some((attempts, since));
            self.back_off(now);
            return true;
        }
        self.leave_result = match error {
            Some(error) if self.has_ever_joined => {
                let error = error.context(format_args!("leaving group {}", self.config.group_id));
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

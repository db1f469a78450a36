//! Whether a handler consumer is alive, and whether it is ready for work.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::control::Control;
use crate::consumer::MemberHealth;
use crate::error::Error;
use crate::sync::lock;

/// A coordinator that moves is found again within this time, so that is no outage.
const DISCONNECTED_AFTER: Duration = Duration::from_secs(5);

/// How a handler consumer stands with its group. With several workers, it is the last of these
/// that any of them is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It is a member of its group. It may be paused, or have no partitions.
    Running,
    /// It is giving up partitions, or joining its group again.
    Rebalancing,
    /// Its partitions wait for the `on_assigned` hook, for a table, or for co-partitioned topics to
    /// agree. Or a topic that it names does not exist, or may not be read.
    Waiting,
    /// It has not joined its group yet.
    Starting,
    /// The group's coordinator has failed or been silent for 5 seconds or more.
    Disconnected,
    /// It is shutting down.
    Stopping,
    /// The run has ended.
    Stopped,
}

/// A snapshot from [`Handle::health`](super::Handle::health). Its text is one line for a probe's
/// answer.
#[derive(Debug, Clone)]
pub struct Health {
    state: State,
    since_progress: Option<Duration>,
    oldest_call: Option<Duration>,
    error: Option<Error>,
}

impl Health {
    pub(super) fn of(control: &Control) -> Self {
        let members = control.members();
        let running = members.iter().filter(|member| !member.has_left());
        let states = running.map(|it| {
            state_of(it.consumer.member_health(), it.has_had_assignment(), it.is_waiting())
        });
        // A share group's first answer may assign nothing, and no later one need follow.
        let in_share_group =
            control.share_member().map(|it| state_of(it.member_health(), true, false));
        let (state, error) =
            match states.chain(in_share_group).max_by_key(|(state, _)| *state as u8) {
                _ if control.has_stopped() => (State::Stopped, control.error().cloned()),
                _ if control.is_stopping() => (State::Stopping, control.error().cloned()),
                Some(worst) => worst,
                None if members.is_empty() => (State::Starting, None),
                None => (State::Stopping, None),
            };
        let since_progress = lock(&control.metrics).last_progress.map(|at| at.elapsed());
        Self { state, since_progress, oldest_call: control.running_calls.oldest(), error }
    }

    /// How the consumer stands with its group.
    pub fn state(&self) -> State {
        self.state
    }

    /// For a readiness probe: whether it is [`Running`](State::Running) or
    /// [`Rebalancing`](State::Rebalancing).
    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Running | State::Rebalancing)
    }

    /// For a liveness probe: whether the run has not ended, and no call has been running for longer
    /// than `limit`. Having no cluster does not count, since a restart would not help.
    pub fn is_live(&self, limit: Duration) -> bool {
        self.state != State::Stopped && self.oldest_call.is_none_or(|age| age <= limit)
    }

    /// The time since a record was last handled, skipped or dead-lettered, if any has been. It also
    /// grows while there is nothing to read, so judge it with [`Stats::lag`](super::Stats::lag).
    pub fn since_progress(&self) -> Option<Duration> {
        self.since_progress
    }

    /// How long the oldest running call of the handler or a hook has been running.
    pub fn oldest_call(&self) -> Option<Duration> {
        self.oldest_call
    }

    /// Why it is disconnected, waits for a topic or has stopped, if an error is known.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

fn state_of(
    group: MemberHealth,
    has_had_assignment: bool,
    is_waiting: bool,
) -> (State, Option<Error>) {
    let state = if group.in_doubt_since.is_some_and(|at| at.elapsed() >= DISCONNECTED_AFTER) {
        return (State::Disconnected, group.last_failure);
    } else if !group.has_joined || !has_had_assignment {
        State::Starting
    } else if group.topic_error.is_some() {
        return (State::Waiting, group.topic_error);
    } else if is_waiting {
        State::Waiting
    } else if group.is_stable {
        State::Running
    } else {
        State::Rebalancing
    };
    (state, None)
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.state)?;
        self.since_progress.iter().try_for_each(|it| write!(f, ", last progress {it:.1?} ago"))?;
        self.oldest_call.iter().try_for_each(|it| write!(f, ", a call running for {it:.1?}"))?;
        self.error.iter().try_for_each(|error| write!(f, ": {error}"))
    }
}

/// When each running call began. A call takes no lock to say so.
pub(super) struct RunningCalls {
    epoch: Instant,
    timers: Mutex<Vec<Weak<AtomicU64>>>,
}

impl Default for RunningCalls {
    fn default() -> Self {
        Self { epoch: Instant::now(), timers: Mutex::default() }
    }
}

/// Times one call after another.
pub(super) struct CallTimer {
    epoch: Instant,
    /// In nanoseconds since the epoch.
    began: Arc<AtomicU64>,
}

const NO_CALL: u64 = u64::MAX;

impl RunningCalls {
    pub(super) fn timer(&self) -> CallTimer {
        let (began, mut timers) = (Arc::new(AtomicU64::new(NO_CALL)), lock(&self.timers));
        if timers.len() == timers.capacity() {
            timers.retain(|timer| timer.strong_count() > 0);
        }
        timers.push(Arc::downgrade(&began));
        CallTimer { epoch: self.epoch, began }
    }

    fn oldest(&self) -> Option<Duration> {
        let began =
            lock(&self.timers).iter().flat_map(Weak::upgrade).map(|it| it.load(Relaxed)).min();
        let began = began.filter(|&nanos| nanos != NO_CALL)?;
        Some((self.epoch + Duration::from_nanos(began)).elapsed())
    }
}

impl CallTimer {
    pub(super) fn start(&self, now: Instant) {
        self.began.store((now - self.epoch).as_nanos() as u64, Relaxed);
    }

    pub(super) fn stop(&self) {
        self.began.store(NO_CALL, Relaxed);
    }
}

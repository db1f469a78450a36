//! The core's periodic work.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Settings;
use super::fetch::END_OFFSETS_INTERVAL;

/// Each tick wakes an idle process, so this is the default interval of commits, which wake it anyway.
const MAX_TICK: Duration = Duration::from_secs(5);
const MIN_TICK: Duration = Duration::from_millis(1);

pub(super) struct Timers {
    /// The checks that visit every partition, and that of `max.poll.interval.ms`.
    pub(super) tick: Timer,
    pub(super) auto_commit: Timer,
    pub(super) end_offsets: Timer,
}

impl Timers {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        let tick = (settings.max_poll_interval / 10).clamp(MIN_TICK, MAX_TICK);
        let commits = settings.consumer.auto_commit && settings.has_group;
        let timer =
            |interval, is_on: bool| Timer { interval, due_at: is_on.then(|| now + interval) };
        Self {
            tick: timer(tick, true),
            auto_commit: timer(settings.consumer.auto_commit_interval, commits),
            end_offsets: timer(END_OFFSETS_INTERVAL, true),
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        [&self.tick, &self.auto_commit, &self.end_offsets].iter().filter_map(|it| it.due_at).min()
    }
}

pub(super) struct Timer {
    interval: Duration,
    due_at: Option<Instant>,
}

impl Timer {
    /// Says whether it is due, and then sets it again.
    pub(super) fn fire(&mut self, now: Instant) -> bool {
        self.due_at.as_mut().filter(|at| now >= **at).map(|at| *at = now + self.interval).is_some()
    }
}

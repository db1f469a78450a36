//! Notices when the client's own timers fire late, which means that its runtime was blocked.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::lock;

/// A busy machine delays a timer by less than this, and no session is at risk from it.
const LATE: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct TimerWatch {
    warned_at: Mutex<Option<Instant>>,
}

impl TimerWatch {
    /// A task has woken, whose timer was set for `due`.
    pub(crate) fn note(&self, due: Instant) {
        self.lateness(due);
    }

    /// Like [`note`](Self::note), and gives the lateness if it is enough to matter.
    pub(crate) fn lateness(&self, due: Instant) -> Option<Duration> {
        let now = Instant::now();
        let late = Some(now - due).filter(|&late| late >= LATE)?;
        let mut warned_at = lock(&self.warned_at);
        if warned_at.is_none_or(|at| now >= at + WARNING_INTERVAL) {
            *warned_at = Some(now);
            drop(warned_at);
            tracing::warn!(
                "a timer fired {late:.1?} late, so the runtime was blocked or the process was \
                 suspended: move long computing and blocking calls to run_blocking or \
                 spawn_blocking, or use ClientBuilder::dedicated_thread"
            );
        }
        Some(late)
    }
}

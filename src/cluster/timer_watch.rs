//! Notices when the client's own timers fire late, which means that its runtime was blocked.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::lock;
use crate::warning_limit::WarningLimit;

/// A busy machine delays a timer by less than this, and no session is at risk from it.
const LATE: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct TimerWatch {
    warnings: Mutex<WarningLimit>,
}

impl TimerWatch {
    pub(super) fn new() -> Self {
        Self { warnings: WarningLimit::new(1, WARNING_INTERVAL).into() }
    }

    /// A task has woken, whose timer was set for `due`. Gives the lateness if it is enough to matter.
    pub(crate) fn note(&self, due: Instant) -> Option<Duration> {
        let now = Instant::now();
        let late = Some(now - due).filter(|&late| late >= LATE)?;
        if lock(&self.warnings).admit(now).is_some() {
            tracing::warn!(
                "a timer fired {late:.1?} late, so the runtime was blocked or the process was \
                 suspended: move long computing and blocking calls to run_blocking or \
                 spawn_blocking, or use ClientBuilder::dedicated_thread"
            );
        }
        Some(late)
    }
}

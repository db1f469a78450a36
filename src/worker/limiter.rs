//! The limits that a call waits for: how many run at once, and how fast records may go.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::sync::lock;

/// How much lateness the rate limit makes up for. Timers fire late, so without this a high rate
/// would never be reached.
const CATCH_UP: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Limits {
    pub(super) calls: Option<usize>,
    pub(super) records_per_second: Option<usize>,
    pub(super) bytes_per_second: Option<usize>,
}

pub(super) struct CallLimiter {
    limits: Limits,
    permits: Semaphore,
    /// When the rate allows the next call. The caller that holds `turn` sleeps until then.
    next_call_at: Mutex<Instant>,
    turn: tokio::sync::Mutex<()>,
}

impl CallLimiter {
    pub(super) fn new(limits: Limits) -> Self {
        let permits = limits.calls.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        let (next_call_at, turn) = (Mutex::new(Instant::now()), Default::default());
        Self { limits, permits: Semaphore::new(permits), next_call_at, turn }
    }

    pub(super) fn has_rate(&self) -> bool {
        self.limits.records_per_second.is_some() || self.limits.bytes_per_second.is_some()
    }

    /// Waits for a permit and for the rate limit. Callers are admitted in order, and one that is
    /// cancelled has used none of the rate.
    pub(super) async fn admit(&self, records: usize, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let permit = self.permits.acquire().await.ok();
        let cost = |amount: usize, rate: Option<usize>| {
            rate.map(|rate| Duration::from_secs_f64(amount as f64 / rate as f64))
        };
        let Limits { records_per_second, bytes_per_second, .. } = self.limits;
        if let Some(cost) = cost(records, records_per_second).max(cost(bytes, bytes_per_second)) {
            let _turn = self.turn.lock().await;
            let next_call_at = *lock(&self.next_call_at);
            if next_call_at > Instant::now() {
                tokio::time::sleep_until(next_call_at).await;
            }
            *lock(&self.next_call_at) =
                next_call_at + next_call_at.elapsed().saturating_sub(CATCH_UP) + cost;
        }
        permit
    }
}

//! The limits that a call waits for: how many run at once, and how fast records may go.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::sync::lock;

/// Timers fire late, and without this much catching up a high rate would never be reached.
const CATCH_UP: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Limits {
    pub(super) calls: Option<usize>,
    pub(super) records_per_second: Option<usize>,
    pub(super) bytes_per_second: Option<usize>,
}

pub(super) struct Pace {
    limits: Limits,
    slots: Semaphore,
    /// When the records admitted so far are paid for. Whoever holds `turn` waits for it.
    paid_at: Mutex<Instant>,
    turn: tokio::sync::Mutex<()>,
}

impl Pace {
    pub(super) fn new(limits: Limits) -> Self {
        let slots = limits.calls.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        let (paid_at, turn) = (Mutex::new(Instant::now()), Default::default());
        Self { limits, slots: Semaphore::new(slots), paid_at, turn }
    }

    /// Callers are admitted in order, and one that gives up has used none of the rate.
    pub(super) async fn admit(&self, records: usize, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.acquire().await.ok();
        let cost = |amount: usize, rate: Option<usize>| {
            rate.map(|rate| Duration::from_secs_f64(amount as f64 / rate as f64))
        };
        let Limits { records_per_second, bytes_per_second, .. } = self.limits;
        if let Some(cost) = cost(records, records_per_second).max(cost(bytes, bytes_per_second)) {
            let _turn = self.turn.lock().await;
            let paid_at = *lock(&self.paid_at);
            if paid_at > Instant::now() {
                tokio::time::sleep_until(paid_at).await;
            }
            *lock(&self.paid_at) = paid_at + paid_at.elapsed().saturating_sub(CATCH_UP) + cost;
        }
        slot
    }
}

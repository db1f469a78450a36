//! The limits that a call waits for: how many run at once, and how fast records may go.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::error::{Error, Result};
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

impl Limits {
    pub(super) fn check(&self) -> Result<()> {
        let problems = [
            (self.calls, "the concurrency must be at least 1"),
            (self.records_per_second, "the records per second must be at least 1"),
            (self.bytes_per_second, "the bytes per second must be at least 1"),
        ];
        let found = problems.into_iter().find(|(limit, _)| *limit == Some(0));
        found.map_or(Ok(()), |(_, text)| Err(Error::config(text)))
    }

    fn permits(&self) -> usize {
        self.calls.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS)
    }

    /// The time that the rates ask for after a call of this size.
    fn cost(&self, (records, bytes): (usize, usize)) -> Duration {
        let cost = |amount: usize, rate: Option<usize>| {
            rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(amount as f64 / rate as f64))
        };
        cost(records, self.records_per_second).max(cost(bytes, self.bytes_per_second))
    }
}

pub(super) struct CallLimiter {
    state: Mutex<State>,
    permits: Semaphore,
    /// Permits that a lowered limit has taken away while calls held them.
    excess_permits: AtomicUsize,
    /// Copies of the two rates, which are read for each call. `usize::MAX` stands for none.
    rates: [AtomicUsize; 2],
    /// The caller that holds this sleeps until the rate allows the next call.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    limits: Limits,
    /// When the last call was due, and its records and bytes. The next is due once those are paid.
    last_call: Option<(Instant, (usize, usize))>,
}

impl Default for CallLimiter {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            permits: Semaphore::new(Limits::default().permits()),
            excess_permits: 0.into(),
            rates: [usize::MAX.into(), usize::MAX.into()],
            turn: Default::default(),
        }
    }
}

impl CallLimiter {
    pub(super) fn limits(&self) -> Limits {
        lock(&self.state).limits
    }

    /// Callers that are waiting in [`admit`](Self::admit) must begin again to see new rates.
    pub(super) fn change(&self, change: impl FnOnce(&mut Limits)) {
        let mut state = lock(&self.state);
        let (before, old_rates) = (state.limits.permits(), self.one_second());
        change(&mut state.limits);
        let Limits { records_per_second, bytes_per_second, .. } = state.limits;
        for (copy, rate) in self.rates.iter().zip([records_per_second, bytes_per_second]) {
            copy.store(rate.unwrap_or(usize::MAX), SeqCst);
        }
        // A batch that was sized for a high rate would take a low one very long to pay for.
        let rates = self.one_second();
        if let Some((_, size)) = state.last_call.as_mut().filter(|_| rates != old_rates) {
            *size = (size.0.min(rates.0), size.1.min(rates.1));
        }

        let after = state.limits.permits();
        if let Some(fewer) = before.checked_sub(after) {
            self.excess_permits.fetch_add(fewer - self.permits.forget_permits(fewer), SeqCst);
        } else {
            self.permits.add_permits(after - before - self.take_excess(after - before));
        }
    }

    /// The most records and bytes that the rates allow in one call.
    pub(super) fn one_second(&self) -> (usize, usize) {
        (self.rates[0].load(SeqCst), self.rates[1].load(SeqCst))
    }

    pub(super) fn has_rate(&self) -> bool {
        self.one_second() != (usize::MAX, usize::MAX)
    }

    /// Waits for a permit and for the rate limit. Callers are admitted in order, and one that is
    /// cancelled has used none of the rate.
    pub(super) async fn admit(&self, records: usize, bytes: usize) -> SemaphorePermit<'_> {
        loop {
            let permit = self.permits.acquire().await.expect("the semaphore is never closed");
            let Some(permit) = self.unless_in_excess(permit) else { continue };
            if !self.has_rate() {
                return permit;
            }
            let _turn = self.turn.lock().await;
            let due = {
                let state = lock(&self.state);
                state.last_call.map(|(at, size)| at + state.limits.cost(size))
            };
            if let Some(due) = due.filter(|&due| due > Instant::now()) {
                tokio::time::sleep_until(due).await;
            }
            // The limit on calls may have been lowered during the wait.
            let Some(permit) = self.unless_in_excess(permit) else { continue };
            let now = Instant::now();
            let at = due.max(now.checked_sub(CATCH_UP)).unwrap_or(now);
            lock(&self.state).last_call = Some((at, (records, bytes)));
            return permit;
        }
    }

    fn unless_in_excess<'a>(&self, permit: SemaphorePermit<'a>) -> Option<SemaphorePermit<'a>> {
        if self.take_excess(1) == 0 {
            return Some(permit);
        }
        permit.forget();
        None
    }

    /// Returns how many there were, up to `most`.
    fn take_excess(&self, most: usize) -> usize {
        let take = |excess: usize| (excess > 0).then(|| excess.saturating_sub(most));
        self.excess_permits.fetch_update(SeqCst, SeqCst, take).map_or(0, |excess| excess.min(most))
    }
}

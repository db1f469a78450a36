//! Waits between retries.

use std::time::Duration;

use fastrand::Rng;

/// The shortest delay. With a setting of zero, a request that fails at once would otherwise be
/// retried in a busy loop.
const FLOOR: Duration = Duration::from_millis(1);

/// Doubles up to a cap, with 20% of jitter so that clients do not retry in step.
#[derive(Debug, Clone)]
pub(crate) struct Backoff {
    first: Duration,
    cap: Duration,
    next: Duration,
    rng: Rng,
}

impl Backoff {
    pub(crate) fn new(first: Duration, cap: Duration, rng: Rng) -> Self {
        let first = first.max(FLOOR);
        Self { first, cap: cap.max(first), next: first, rng }
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        let delay = self.next.mul_f64(0.8 + 0.4 * self.rng.f64());
        self.next = self.next.saturating_mul(2).min(self.cap);
        delay
    }

    pub(crate) fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_to_the_cap_with_jitter_and_starts_over() {
        let millis = Duration::from_millis;
        let mut backoff = Backoff::new(millis(100), millis(500), Rng::with_seed(1));
        let delays = [100, 200, 400, 500, 500].map(|expected| {
            let delay = backoff.next_delay();
            assert!((millis(expected * 8 / 10)..=millis(expected * 12 / 10)).contains(&delay));
            delay
        });
        assert_ne!(delays[3], delays[4]);
        backoff.reset();
        assert!(backoff.next_delay() <= millis(120));
    }

    #[test]
    fn zero_still_waits() {
        let mut backoff = Backoff::new(Duration::ZERO, Duration::ZERO, Rng::with_seed(1));
        assert!(!backoff.next_delay().is_zero());
    }
}

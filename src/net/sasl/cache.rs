//! Keeping a token, ticket or key that is costly to get and does not last.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::config::{Properties, bounded};
use crate::error::{Error, Result};
use crate::sync::lock;

/// Spares the source a request per dial while brokers refuse what it hands out.
pub(in crate::net) const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
/// How long a new value is waited for while the old one would still do.
const MAX_REFRESH_WAIT: Duration = Duration::from_secs(3);

/// A value is given up this long before its end, or an eighth of its life if that is less. One that
/// expired on its way to a broker would look like wrong credentials.
const END_MARGIN: Duration = Duration::from_secs(5);

/// Java's `sasl.login.refresh.*` and `sasl.login.retry.*`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    /// By default it is below 85%, where sessions begin to be renewed and should find a new value.
    window: f64,
    jitter: f64,
    min_period: Duration,
    buffer: Duration,
    backoff: Duration,
    max_backoff: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self::from_properties(&mut Properties::default())
    }
}

impl Timing {
    pub(super) fn from_properties(properties: &mut Properties) -> Self {
        let mut number = |name, default| properties.take_parsed(name).unwrap_or(default);
        let seconds = Duration::from_secs_f64;
        Self {
            window: number("sasl.login.refresh.window.factor", 0.8),
            jitter: number("sasl.login.refresh.window.jitter", 0.05),
            min_period: seconds(number("sasl.login.refresh.min.period.seconds", 60.0)),
            buffer: seconds(number("sasl.login.refresh.buffer.seconds", 300.0)),
            backoff: seconds(number("sasl.login.retry.backoff.ms", 100.0) / 1e3),
            max_backoff: seconds(number("sasl.login.retry.backoff.max.ms", 10_000.0) / 1e3),
        }
    }

    /// How long a value is used before another is asked for. `chance` is from 0 to 1.
    fn fresh_for(&self, lifetime: Duration, chance: f64) -> Duration {
        let usual = lifetime.mul_f64((self.window + self.jitter * chance).min(1.0));
        match lifetime.checked_sub(self.buffer) {
            Some(latest) if self.min_period <= latest => usual.clamp(self.min_period, latest),
            _ => usual,
        }
    }

    fn wait_after(&self, failures: u32) -> Duration {
        match failures.checked_sub(1) {
            None => BETWEEN_FETCHES,
            Some(doublings) => {
                self.backoff.saturating_mul(1 << doublings.min(31)).min(self.max_backoff)
            }
        }
    }
}

/// Connections share one fetch. While its source is down, a value serves nearly to its end.
pub(super) struct Cache<T> {
    timing: Timing,
    kept: Arc<Mutex<Option<Kept<T>>>>,
    /// Held during a fetch.
    last_fetch: Arc<tokio::sync::Mutex<Option<LastFetch<T>>>>,
}

#[derive(Clone)]
struct Kept<T> {
    value: T,
    stale_at: Instant,
    expires_at: Instant,
}

struct LastFetch<T> {
    outcome: Result<T>,
    failures: u32,
    stands_until: Instant,
}

impl<T: Clone + Send + 'static> Cache<T> {
    pub(super) fn new(timing: Timing) -> Self {
        Self { timing, kept: Arc::default(), last_fetch: Arc::default() }
    }

    /// `fetch` gives a value and its lifetime, and must bound its own time. Once begun it runs to
    /// its end, so a source that is slower than the connect timeout serves the next dial.
    pub(super) async fn get(
        &self,
        fetch: impl Future<Output = Result<(T, Duration)>> + Send + 'static,
    ) -> Result<T> {
        let kept = lock(&self.kept).clone().filter(|kept| Instant::now() < kept.expires_at);
        let Some(kept) = kept else { return self.shared_fetch(fetch).await };
        if Instant::now() < kept.stale_at {
            return Ok(kept.value);
        }
        let max_wait = MAX_REFRESH_WAIT.min((kept.expires_at - Instant::now()) / 2);
        match tokio::time::timeout(max_wait, self.shared_fetch(fetch)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => tracing::warn!(%error, "using the old credentials while they last"),
            Err(_) => tracing::warn!("new credentials are slow to come; using the old ones"),
        }
        Ok(kept.value)
    }

    #[cfg(any(feature = "oidc", feature = "kerberos"))]
    pub(super) fn forget_if(&self, is_refused: impl FnOnce(&T) -> bool) {
        lock(&self.kept).take_if(|kept| is_refused(&kept.value));
    }

    /// `None` when nothing that is kept is still valid.
    #[cfg(feature = "kerberos")]
    pub(super) fn stale_at(&self) -> Option<Instant> {
        let kept = lock(&self.kept);
        kept.as_ref().filter(|kept| Instant::now() < kept.expires_at).map(|kept| kept.stale_at)
    }

    async fn shared_fetch(
        &self,
        fetch: impl Future<Output = Result<(T, Duration)>> + Send + 'static,
    ) -> Result<T> {
        let mut last = self.last_fetch.clone().lock_owned().await;
        if let Some(last) = last.as_ref().filter(|last| Instant::now() < last.stands_until) {
            return last.outcome.clone();
        }
        let (timing, kept) = (self.timing, self.kept.clone());
        let task = tokio::spawn(async move {
            let asked = Instant::now();
            let outcome = fetch.await.map(|(value, lifetime)| {
                let lifetime = bounded(lifetime);
                let expires_at = asked + lifetime - END_MARGIN.min(lifetime / 8);
                let stale_at = asked + timing.fresh_for(lifetime, fastrand::f64());
                *lock(&kept) = Some(Kept { value: value.clone(), stale_at, expires_at });
                value
            });
            let earlier = last.as_ref().map_or(0, |last| last.failures);
            let failures = if outcome.is_ok() { 0 } else { earlier.saturating_add(1) };
            let stands_until = Instant::now() + timing.wait_after(failures);
            *last = Some(LastFetch { outcome: outcome.clone(), failures, stands_until });
            outcome
        });
        task.await.map_err(Error::from_join)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, ErrorKind};

    fn timing(properties: &[(&str, &str)]) -> Timing {
        let mut config = Config::new();
        for (name, value) in properties {
            config.set(&format!("sasl.login.{name}"), value).unwrap();
        }
        Timing::from_properties(&mut config.security)
    }

    #[test]
    fn values_are_replaced_when_java_replaces_them() {
        let seconds = |timing: Timing, life, chance| {
            timing.fresh_for(Duration::from_secs(life), chance).as_secs()
        };
        assert_eq!([0.0, 1.0].map(|chance| seconds(timing(&[]), 3600, chance)), [2880, 3060]);
        assert_eq!(seconds(timing(&[]), 600, 0.0), 300);
        assert_eq!(seconds(timing(&[]), 300, 0.0), 240);
        let eager = [("refresh.window.factor", "0.5"), ("refresh.min.period.seconds", "700")];
        assert_eq!([1200, 3600].map(|life| seconds(timing(&eager), life, 0.0)), [700, 1800]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_fails_is_asked_ever_less_often() {
        let cache = Cache::<()>::new(timing(&[
            ("retry.backoff.ms", "200"),
            ("retry.backoff.max.ms", "500"),
        ]));
        let (start, asked) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        while start.elapsed().as_millis() < 2000 {
            let asked = asked.clone();
            let fetch = async move {
                lock(&asked).push(start.elapsed().as_millis());
                Err(Error::new(ErrorKind::Connection, "down"))
            };
            cache.get(fetch).await.unwrap_err();
            tokio::time::advance(Duration::from_millis(10)).await;
        }
        assert_eq!(*lock(&asked), [0, 200, 600, 1100, 1600]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_value_serves_while_its_source_is_down_but_not_in_its_last_moments() {
        let cache = Cache::new(Timing::default());
        cache.get(async { Ok(((), Duration::from_secs(100))) }).await.unwrap();
        for (seconds, serves) in [(94, true), (2, false)] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            let down = async { Err(Error::new(ErrorKind::Connection, "down")) };
            assert_eq!(cache.get(down).await.is_ok(), serves);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_fetch_that_outlasts_its_dial_serves_the_next() {
        let (cache, minute) = (Cache::new(Timing::default()), Duration::from_secs(60));
        let slow = |value| async move {
            tokio::time::sleep(minute).await;
            Ok((value, 10 * minute))
        };
        tokio::time::timeout(minute / 6, cache.get(slow(1))).await.unwrap_err();
        assert_eq!(cache.get(slow(2)).await.unwrap(), 1);
    }
}

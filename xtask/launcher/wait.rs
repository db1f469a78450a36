//! Waiting for what another process does.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls `check` until it gives a value or fails. The outcome is `None` once `limit` has passed.
pub fn wait_for<T>(
    limit: Duration,
    mut check: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let outcome = check()?;
        if outcome.is_some() || started.elapsed() >= limit {
            return Ok(outcome);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_wait_ends_with_a_value_an_error_or_its_limit() {
        let mut answers = [None, None, Some(7)].into_iter();
        assert_eq!(wait_for(Duration::MAX, || Ok(answers.next().unwrap())).unwrap(), Some(7));
        assert!(wait_for::<()>(Duration::MAX, || bail!("it died")).is_err());
        assert_eq!(wait_for::<()>(POLL_INTERVAL, || Ok(None)).unwrap(), None);
    }
}

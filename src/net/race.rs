//! Trying several peers without letting a silent one use up the whole deadline.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

/// How long an attempt runs alone.
pub(super) const HEAD_START: Duration = Duration::from_millis(500);

/// Starts the attempts in order, each when the one before it fails or has had its head start.
/// Gives the first success, or every failure in the order that they happened.
pub(crate) fn first_success<'a, T, E>(
    attempts: Vec<impl Future<Output = Result<T, E>> + Send + 'a>,
) -> impl Future<Output = Result<T, Vec<E>>> {
    first_success_after(HEAD_START, attempts.into_iter().map(FutureExt::boxed).collect())
}

/// The same, with another head start for the first attempt.
pub(super) async fn first_success_after<T, E>(
    mut head_start: Duration,
    attempts: Vec<BoxFuture<'_, Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let mut waiting = attempts.into_iter();
    let mut running = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        running.extend(waiting.next());
        tokio::select! {
            biased;
            outcome = running.next() => match outcome {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => failures.push(error),
                None => return Err(failures),
            },
            () = tokio::time::sleep(head_start), if waiting.len() > 0 => {}
        }
        head_start = HEAD_START;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn after(seconds: u64, outcome: Result<u8, u8>) -> Result<u8, u8> {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        outcome
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_holds_up_the_next_only_briefly() {
        let start = tokio::time::Instant::now();
        let attempts = vec![after(0, Err(1)), after(100, Ok(2)), after(0, Ok(3))];
        assert_eq!(first_success(attempts).await, Ok(3));
        assert_eq!(start.elapsed(), HEAD_START);
    }

    #[tokio::test(start_paused = true)]
    async fn every_failure_is_kept() {
        assert_eq!(first_success(vec![after(9, Err(1)), after(0, Err(2))]).await, Err(vec![2, 1]));
    }
}

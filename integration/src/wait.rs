//! Waiting on conditions, with a deadline that only a real fault reaches.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take, on a machine that is busy with much else.
pub const PATIENCE: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Awaits `future`, and panics if that takes longer than [`PATIENCE`].
pub async fn in_time<F: Future>(what: &str, future: F) -> F::Output {
    let outcome = timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {PATIENCE:?} for {what}"))
}

/// Waits until `condition` holds, and panics if that takes longer than [`PATIENCE`].
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

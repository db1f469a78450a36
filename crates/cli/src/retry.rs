//! Waiting out an outage, for as long as `--timeout` allows.

use std::time::Duration;

use tokio::time::{sleep, timeout};

const INTERVAL: Duration = Duration::from_millis(250);

/// No call had ended for good in time.
pub(crate) struct GaveUp {
    /// `None` if the first call is still waiting.
    pub(crate) last_error: Option<milena::Error>,
}

/// Makes the call again while its error is retriable, and warns of the first.
pub(crate) async fn within<T, F>(
    patience: Duration,
    mut call: impl FnMut() -> F,
) -> Result<milena::Result<T>, GaveUp>
where
    F: Future<Output = milena::Result<T>>,
{
    let mut last_error = None;
    let attempts = async {
        loop {
            match call().await {
                Err(error) if error.is_retriable() => {
                    if last_error.is_none() {
                        tracing::warn!("{error}; trying again");
                    }
                    last_error = Some(error);
                }
                outcome => return outcome,
            }
            sleep(INTERVAL).await;
        }
    };
    timeout(patience, attempts).await.map_err(|_| GaveUp { last_error })
}

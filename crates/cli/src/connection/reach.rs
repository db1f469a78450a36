//! The watch on whether the cluster can be reached.

use std::time::Duration;

use anyhow::{Result, anyhow};
use milena::{Client, Config};
use tokio::time::sleep;

use crate::retry::{self, GaveUp};

const PING_INTERVAL: Duration = Duration::from_secs(3);

/// The library waits out an outage, as a service should. A command in a script must end instead.
pub(crate) struct Connection {
    pub(crate) client: Client,
    /// It is kept for a registry's client. Its file may be a pipe, which cannot be read twice.
    pub(crate) config: Config,
    pub(crate) patience: Duration,
}

impl Connection {
    /// Waits until a broker answers.
    pub(crate) async fn reach(&self) -> Result<()> {
        match retry::within(self.patience, || self.client.ping()).await {
            Ok(outcome) => Ok(outcome?),
            Err(GaveUp { last_error }) => {
                let silence =
                    || anyhow!("they are silent, or a login still awaits its credentials");
                let cause = last_error.map_or_else(silence, Into::into);
                let seconds = self.patience.as_secs();
                Err(cause.context(format!(
                    "no broker answered in {seconds} s (`milena doctor` can tell why)"
                )))
            }
        }
    }

    /// Runs `work`, unless the brokers go out of reach first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.lost() => Err(error.context(Unreachable)),
        }
    }

    async fn lost(&self) -> anyhow::Error {
        loop {
            sleep(PING_INTERVAL).await;
            if let Err(error) = self.reach().await {
                return error;
            }
        }
    }
}

/// Marks an error after which it is no use waiting for the brokers to finish anything.
#[derive(Debug)]
pub(crate) struct Unreachable;

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("lost the cluster")
    }
}

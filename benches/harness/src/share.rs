//! The scenario of a share group.

use anyhow::Result;

use crate::{Job, Meter, Receiver, Report};

/// How many records a member of a share group asks for in one fetch. It is Java's default.
pub const SHARE_FETCH_RECORDS: u16 = 500;

/// A member of a share group, which accepts every record that it receives.
#[expect(async_fn_in_trait, reason = "these run only on the main task")]
pub trait ShareReceiver: Receiver {
    /// Waits until the broker has confirmed every acceptance so far. It fails if one was refused.
    async fn confirm(&mut self) -> Result<()>;

    /// Reads the job's records, and stops the meter once the last acceptance is confirmed.
    async fn accept_all(&mut self, job: &Job, mut meter: Meter) -> Result<Report> {
        let tally = crate::client::read(self, job, &mut meter).await?;
        self.confirm().await?;
        meter.stop(tally)
    }
}

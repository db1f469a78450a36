//! Where the records to print come from.

use std::time::Duration;

use anyhow::Result;
use milena::consumer::Batch;
use milena::share::ShareRecord;

/// A consumer, with the options that say what it reads.
pub(super) trait Source {
    /// What becomes of a record that is printed, for messages.
    const FINISHED: &str;

    async fn start(&mut self) -> Result<()>;

    /// The next records to print, until `-c` or `-e` says that there are no more.
    async fn next(&mut self) -> Result<Option<Records>>;

    /// Tells the group what was printed, and leaves it.
    async fn close_within(&self, timeout: Duration) -> milena::Result<()>;
}

/// Records that have yet to be printed. Dropping them leaves them to the group's next reader.
pub(super) struct Records {
    pub(super) batch: Batch,
    /// In a share group, the same records with their locks. Otherwise it is empty.
    pub(super) locks: Vec<ShareRecord>,
}

impl Records {
    /// Splits off the first `count` records, or all if there are fewer.
    pub(super) fn take_front(&mut self, count: usize) -> Self {
        let locks = self.locks.drain(..count.min(self.locks.len())).collect();
        Self { batch: self.batch.take_front(count), locks }
    }
}

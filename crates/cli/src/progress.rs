//! A line on the terminal that counts records as they go by.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(500);
const ERASE_LINE: &str = "\x1b[K";

#[derive(Default)]
pub(crate) struct Progress {
    records: AtomicU64,
    bytes: AtomicU64,
}

impl Progress {
    pub(crate) fn add(&self, records: usize, bytes: usize) {
        self.records.fetch_add(records as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn records(&self) -> u64 {
        self.records.load(Relaxed)
    }

    /// Keeps the line up to date until it is dropped. It shows nothing unless standard error is a
    /// terminal, or where the `data` is on the terminal too.
    pub(crate) async fn show<Never>(&self, data: impl IsTerminal) -> Never {
        if data.is_terminal() || !io::stderr().is_terminal() {
            return std::future::pending().await;
        }
        let _erase = EraseOnDrop;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (records, megabytes) = (self.records(), self.bytes.load(Relaxed) as f64 / 1e6);
            // The cursor goes back, so that a log line overwrites this one.
            let _ = write!(io::stderr(), "{ERASE_LINE}{records} records, {megabytes:.1} MB\r");
        }
    }
}

struct EraseOnDrop;

impl Drop for EraseOnDrop {
    fn drop(&mut self) {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
    }
}

//! A line on the terminal that counts records as they go by.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(500);
const ERASE_LINE: &str = "\x1b[K";

#[derive(Default)]
pub(crate) struct Progress {
    records: AtomicU64,
    bytes: AtomicU64,
    cursor: Mutex<Cursor>,
}

/// What is on the terminal's last line.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Cursor {
    #[default]
    OnEmptyLine,
    OnProgress,
    /// Output that has not ended its line, which progress would overwrite.
    AfterData,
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
        if data.is_terminal() {
            return std::future::pending().await;
        }
        self.show_as(|counts| counts).await
    }

    /// Shows what `text` makes of the counts. Data for the same terminal must go through
    /// [`make_way`](Self::make_way).
    pub(crate) async fn show_as<Never>(&self, text: impl Fn(String) -> String) -> Never {
        if !io::stderr().is_terminal() {
            return std::future::pending().await;
        }
        let _erase = EraseOnDrop(self);
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (records, megabytes) = (self.records(), self.bytes.load(Relaxed) as f64 / 1e6);
            // A write that has stalled holds the lock, and must not hold up signals too.
            if let Ok(mut cursor) = self.cursor.try_lock()
                && *cursor != Cursor::AfterData
            {
                let text = text(format!("{records} records, {megabytes:.1} MB"));
                // The cursor goes back, so that a log line overwrites this one.
                let _ = io::stderr().write_all(format!("{ERASE_LINE}{text}\r").as_bytes());
                *cursor = Cursor::OnProgress;
            }
        }
    }

    /// Takes the line away while `write` puts `data` on the terminal.
    pub(crate) fn make_way<T>(&self, data: &[u8], write: impl FnOnce(&[u8]) -> T) -> T {
        let (Some(last), Ok(mut cursor)) = (data.last(), self.cursor.lock()) else {
            return write(data);
        };
        erase(&mut cursor);
        *cursor = if *last == b'\n' { Cursor::OnEmptyLine } else { Cursor::AfterData };
        write(data)
    }
}

fn erase(cursor: &mut Cursor) {
    if *cursor == Cursor::OnProgress {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        *cursor = Cursor::OnEmptyLine;
    }
}

struct EraseOnDrop<'a>(&'a Progress);

impl Drop for EraseOnDrop<'_> {
    fn drop(&mut self) {
        // Whoever holds the lock has erased the line already.
        if let Ok(mut cursor) = self.0.cursor.try_lock() {
            erase(&mut cursor);
        }
    }
}

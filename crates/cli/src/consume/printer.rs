//! Writes records to standard output, and marks each done or accepts it only once it is out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use super::decoder::{DecodedRecords, Shown};
use super::format::Format;
use super::search::Search;
use super::source::Records;
use crate::progress::Progress;
use crate::stdout::{Pipe, Stdout};

/// The records in one write. A pipe holds about this much, and it stays in the processor's cache.
const WRITE_SIZE: usize = 64 * 1024;
/// How long a write that is under way may hold up the end.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Writes happen on another thread, so that a reader which has stalled cannot block a signal.
pub(super) struct Printer {
    /// Locked for as long as that thread is at work.
    writer: Arc<Mutex<Writer>>,
    stopped: Arc<AtomicBool>,
}

struct Writer {
    format: Format,
    search: Option<Arc<Search>>,
    stdout: Stdout,
    terminal: bool,
    buffer: Vec<u8>,
    progress: Arc<Progress>,
    stopped: Arc<AtomicBool>,
}

impl Printer {
    pub(super) fn new(
        format: Format,
        search: Option<Arc<Search>>,
        progress: Arc<Progress>,
    ) -> Result<Self> {
        let stdout = Stdout::open()?;
        let terminal = stdout.is_terminal();
        let stopped = Arc::<AtomicBool>::default();
        let writer = Writer {
            format,
            search,
            stdout,
            terminal,
            buffer: vec![],
            progress,
            stopped: stopped.clone(),
        };
        Ok(Self { writer: Arc::new(Mutex::new(writer)), stopped })
    }

    /// Printing goes on if the future is dropped, until [`stop`](Self::stop).
    pub(super) async fn print(
        &self,
        records: Records,
        decoded: Option<DecodedRecords>,
    ) -> Result<Pipe> {
        let mut writer = self.writer.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || writer.write(records, decoded))
            .await
            .context("printing failed")?
    }

    /// Lets the present write end, so that the output stops between two records.
    pub(super) async fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        if tokio::time::timeout(STOP_GRACE, self.writer.lock()).await.is_err() {
            tracing::warn!("nothing reads the output, so its last record may be incomplete");
        }
    }
}

impl Writer {
    fn write(&mut self, records: Records, decoded: Option<DecodedRecords>) -> Result<Pipe> {
        let (mut batch, mut locks) = (records.batch, records.locks.into_iter());
        let mut decoded = decoded.as_deref();
        while !batch.is_empty() && !self.stopped.load(Ordering::Relaxed) {
            let part = batch.take_front_within(usize::MAX, WRITE_SIZE);
            let (buffer, shown) = (&mut self.buffer, Shown::all(part.iter(), decoded));
            buffer.clear();
            let pipe = match &self.search {
                None => {
                    self.format.render(buffer, shown, self.terminal)?;
                    self.stdout.write(buffer)?
                }
                Some(search) => {
                    self.format.render(
                        buffer,
                        shown.filter(|it| search.takes(it)),
                        self.terminal,
                    )?;
                    match self.terminal {
                        true => self.progress.make_way(buffer, |data| self.stdout.write(data))?,
                        false => self.stdout.write(buffer)?,
                    }
                }
            };
            if pipe == Pipe::Closed {
                return Ok(Pipe::Closed);
            }
            self.progress.add(part.len(), part.size());
            part.done();
            for (index, record) in locks.by_ref().take(part.len()).enumerate() {
                let is_skipped = decoded.is_some_and(|all| all[index].is_none());
                drop(if is_skipped { record.reject() } else { record.accept() });
            }
            decoded = decoded.map(|all| &all[part.len()..]);
        }
        Ok(Pipe::Open)
    }
}

//! What the client logs during a test on a single-threaded runtime.

use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

/// While only one subscriber exists, `tracing` lets the first thread to reach a log line decide for
/// all whether it is wanted, and other tests' threads want none. With two, it asks both.
static BYSTANDER: LazyLock<Dispatch> =
    LazyLock::new(|| tracing_subscriber::fmt().with_max_level(LevelFilter::OFF).into());

/// Call this before setting a subscriber for one thread.
pub(crate) fn keep_every_log_line_enabled() {
    LazyLock::force(&BYSTANDER);
}

pub(crate) struct Logs {
    text: Sink,
    _guard: DefaultGuard,
}

impl Logs {
    /// Collects this thread's events and closed spans of `level` and above until it is dropped.
    pub(crate) fn capture(level: Level) -> Self {
        keep_every_log_line_enabled();
        let text = Sink::default();
        let sink = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(level)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(move || sink.clone());
        Self { text, _guard: tracing::subscriber::set_default(subscriber.finish()) }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock().unwrap()).into_owned()
    }
}

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! How quickly a response is arriving.

use std::time::Duration;

use tokio::time::Instant;

/// A response that arrives more slowly than this gets no extra time, so that a peer cannot hold a
/// request for ever by sending a byte now and then.
const SLOWEST_BYTES_PER_SECOND: u32 = 1024;

/// The arrival of one response that did not come in a single read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) bytes: usize,
    /// From the first byte to the last, less the longest pause. One pause is likelier to be a frozen
    /// process, at either end, than a slow link.
    pub(crate) time: Duration,
    /// If not, the connection ended in the middle of it.
    pub(crate) is_whole: bool,
}

/// A response of which a part has arrived.
pub(super) struct PartialResponse {
    bytes: usize,
    first_read_at: Instant,
    last_read_at: Instant,
    longest_pause: Duration,
}

impl PartialResponse {
    pub(super) fn new(now: Instant) -> Self {
        Self { bytes: 0, first_read_at: now, last_read_at: now, longest_pause: Duration::ZERO }
    }

    /// `bytes` is all that has arrived of it so far.
    pub(super) fn note(&mut self, bytes: usize, now: Instant) {
        if bytes > self.bytes {
            self.longest_pause = self.longest_pause.max(now - self.last_read_at);
            (self.bytes, self.last_read_at) = (bytes, now);
        }
    }

    /// When its request's time starts afresh: at the last read, if it has kept up some speed.
    pub(super) fn progress_at(&self) -> Instant {
        let bytes = u32::try_from(self.bytes).unwrap_or(u32::MAX);
        let earned = Duration::from_secs(1) * bytes / SLOWEST_BYTES_PER_SECOND;
        self.last_read_at.min(self.first_read_at + earned)
    }

    pub(super) fn finish(self, is_whole: bool) -> Transfer {
        let time = (self.last_read_at - self.first_read_at).saturating_sub(self.longest_pause);
        Transfer { bytes: self.bytes, time, is_whole }
    }
}

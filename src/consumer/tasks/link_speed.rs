//! Keeps fetches small enough for a slow link, and large enough for a long one.
//!
//! No record or watermark of a response can be read until all of it has arrived, and all of it is
//! fetched again if the connection breaks. The time that counts runs from a response's first byte,
//! so that a long poll or a slow broker is not taken for a slow link.

use std::time::Duration;

use crate::consumer::core::Link;
use crate::net::Transfer;

/// A response should take about this long at most.
const TARGET: Duration = Duration::from_secs(2);
const SMALLEST_LIMIT: usize = 16 << 10;
/// The size of the first fetch, which tells the speed before a large one is risked.
const PROBE: usize = 256 << 10;
/// A probe on a long link is held back by TCP's slow start, which is no reason for a warning.
const WARN_BELOW_AFTER_PROBE: usize = 384 << 10;
/// A fast link takes about four round trips to carry a response of this many bytes for each
/// microsecond of its round trip, so it is idle for only a fifth of the time.
const BYTES_PER_MICROSECOND: usize = 4000;

pub(super) struct LinkSpeed {
    limit: Option<usize>,
    round_trip: Duration,
    /// As the last response that was large enough to tell has shown it.
    bytes_per_second: usize,
    is_probing: bool,
    has_warned: bool,
}

impl LinkSpeed {
    /// An application that has asked for large fetches gets them from the start.
    pub(super) fn new(wants_large_fetches: bool) -> Self {
        let is_probing = !wants_large_fetches;
        let (limit, round_trip) = (is_probing.then_some(PROBE), Duration::ZERO);
        Self { limit, round_trip, bytes_per_second: usize::MAX, is_probing, has_warned: false }
    }

    /// The most that the next fetch should ask for.
    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    pub(super) fn link(&self) -> Link {
        let micros = usize::try_from(self.round_trip.as_micros()).unwrap_or(usize::MAX);
        let to_fill = micros.saturating_mul(BYTES_PER_MICROSECOND).min(self.bytes_per_second);
        Link { limit: self.limit(), to_fill, round_trip: self.round_trip }
    }

    pub(super) fn set_round_trip(&mut self, round_trip: Duration) {
        self.round_trip = round_trip;
    }

    /// Takes the last response, whole or cut off, to a fetch of `asked` bytes. Returns whether to
    /// warn, which it does once for each spell of slowness.
    pub(super) fn note(&mut self, transfer: Transfer, asked: usize) -> bool {
        if transfer.bytes >= PROBE / 2 {
            self.bytes_per_second = (transfer.bytes as f64 / transfer.time.as_secs_f64()) as usize;
        }
        let was_probing = std::mem::take(&mut self.is_probing);
        let tolerated = match transfer.is_whole {
            true if was_probing => TARGET / 8,
            true => TARGET * 2,
            false => TARGET / 2,
        };
        if transfer.time > tolerated {
            let in_target = transfer.bytes as f64 * TARGET.div_duration_f64(transfer.time);
            // One that was cut off may have met a proxy's limit, whatever the speed.
            let most = if transfer.is_whole { usize::MAX } else { transfer.bytes / 2 };
            let limit = (in_target as usize).min(most).max(SMALLEST_LIMIT);
            self.limit = Some(limit);
            let is_slow = !was_probing || limit < WARN_BELOW_AFTER_PROBE;
            return is_slow && !std::mem::replace(&mut self.has_warned, true);
        }
        let was_quick =
            transfer.is_whole && transfer.time < TARGET / 2 && transfer.bytes >= asked / 2;
        self.limit = match self.limit {
            _ if was_probing => None,
            // Once something else keeps the fetches smaller, the link is no longer in the way.
            Some(limit) if was_quick => (asked >= limit).then(|| limit.saturating_mul(2)),
            limit => limit,
        };
        self.has_warned &= self.limit.is_some();
        false
    }
}

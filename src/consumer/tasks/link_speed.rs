//! Keeps fetches small enough for a slow link.
//!
//! No record of a response can be read until all of it has arrived, and all of it is fetched again
//! if the connection breaks. The time that counts runs from a response's first byte, so that a long
//! poll or a slow broker is not taken for a slow link.

use std::time::Duration;

use crate::net::Transfer;

/// A response should take about this long at most, and one that takes twice as long shrinks the next.
const TARGET: Duration = Duration::from_secs(2);
const SMALLEST_LIMIT: usize = 16 << 10;

#[derive(Default)]
pub(super) struct LinkSpeed {
    limit: Option<usize>,
}

impl LinkSpeed {
    /// The most that the next fetch should ask for.
    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    /// Takes the last response, whole or cut off, to a fetch of `asked` bytes. Returns whether that
    /// has put a limit on a link that had none.
    pub(super) fn note(&mut self, transfer: Transfer, asked: usize) -> bool {
        let was_unlimited = self.limit.is_none();
        let in_target = transfer.bytes as f64 * TARGET.div_duration_f64(transfer.time);
        if transfer.time > 2 * TARGET || (!transfer.is_whole && transfer.time > TARGET / 2) {
            // One that was cut off may have met a proxy's limit, whatever the speed.
            let most = if transfer.is_whole { usize::MAX } else { transfer.bytes / 2 };
            self.limit = Some((in_target as usize).min(most).max(SMALLEST_LIMIT));
        } else if let Some(limit) = self.limit
            && transfer.is_whole
            && transfer.time < TARGET / 2
            && transfer.bytes >= asked / 2
        {
            // Once something else keeps the fetches smaller, the link is no longer in the way.
            self.limit = (asked >= limit).then(|| limit.saturating_mul(2));
        }
        was_unlimited && self.limit.is_some()
    }
}

//! Keeps a warning that repeats from drowning the log.

use std::time::Duration;

use tokio::time::Instant;

/// Lets through the first few warnings of each interval.
pub(crate) struct WarningLimit {
    most: u64,
    interval: Duration,
    interval_ends: Option<Instant>,
    count: u64,
}

impl WarningLimit {
    pub(crate) fn new(most: u64, interval: Duration) -> Self {
        Self { most, interval, interval_ends: None, count: 0 }
    }

    /// If this warning is to be logged, gives the number of those left out just before it.
    pub(crate) fn admit(&mut self, now: Instant) -> Option<u64> {
        let mut left_out = 0;
        if self.interval_ends.is_none_or(|end| now >= end) {
            self.interval_ends = Some(now + self.interval);
            left_out = std::mem::take(&mut self.count).saturating_sub(self.most);
        }
        self.count += 1;
        (self.count <= self.most).then_some(left_out)
    }
}

//! Which queue a partition delivers to, and the events that wait there beside its records.

use crate::consumer::reset::Reset;

/// The main queue, or one that was split off for some partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u64);

impl QueueId {
    pub(crate) const MAIN: Self = Self(0);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub(crate) struct DeliveryState {
    queue: QueueId,
    unreported_reset: Option<Reset>,
    wants_end_events: bool,
    /// The offset of the last end-of-partition event.
    reported_end: Option<i64>,
}

impl DeliveryState {
    pub(super) fn new(queue: QueueId, wants_end_events: bool) -> Self {
        Self { queue, unreported_reset: None, wants_end_events, reported_end: None }
    }

    pub(crate) fn queue(&self) -> QueueId {
        self.queue
    }

    pub(crate) fn set_queue(&mut self, queue: QueueId) {
        self.queue = queue;
    }

    pub(super) fn report_reset(&mut self, reset: Reset) {
        self.unreported_reset = Some(reset);
    }

    pub(super) fn has_reset(&self) -> bool {
        self.unreported_reset.is_some()
    }

    pub(super) fn take_reset(&mut self) -> Option<Reset> {
        self.unreported_reset.take()
    }

    /// Whether reaching the end at this offset would be news to the application.
    pub(super) fn wants_end_event_at(&self, offset: i64) -> bool {
        self.wants_end_events && self.reported_end != Some(offset)
    }

    pub(super) fn note_end_event(&mut self, offset: i64) {
        self.reported_end = Some(offset);
    }

    /// Drops the events about the old position.
    pub(super) fn forget_events(&mut self) {
        (self.unreported_reset, self.reported_end) = (None, None);
    }
}

//! What fetching has shown of a partition's log.

use tokio::time::Instant;

use crate::consumer::status::Watermarks;

pub(crate) struct FetchState {
    /// With the time at which they were heard.
    watermarks: Option<(Watermarks, Instant)>,
    is_answered: bool,
    waits_for_reader: bool,
    active_at: Instant,
}

impl FetchState {
    pub(super) fn new(now: Instant) -> Self {
        Self { watermarks: None, is_answered: false, waits_for_reader: false, active_at: now }
    }

    pub(crate) fn watermarks(&self) -> Option<Watermarks> {
        self.watermarks.map(|(watermarks, _)| watermarks)
    }

    pub(crate) fn watermarks_heard_at(&self) -> Option<Instant> {
        self.watermarks.map(|(_, at)| at)
    }

    pub(crate) fn set_watermarks(&mut self, watermarks: Watermarks, now: Instant) {
        self.watermarks = Some((watermarks, now));
    }

    /// Whether a fetch has been answered since the position last jumped.
    pub(crate) fn is_answered(&self) -> bool {
        self.is_answered
    }

    /// Whether fetching waits until a reader has emptied the buffer and asked for more.
    pub(crate) fn waits_for_reader(&self) -> bool {
        self.waits_for_reader
    }

    /// When it last got records, or changed in a way that suggests that it will soon want more.
    pub(crate) fn active_at(&self) -> Instant {
        self.active_at
    }

    pub(super) fn set_answered(&mut self, is_answered: bool) {
        self.is_answered = is_answered;
    }

    pub(super) fn set_waits_for_reader(&mut self, waits: bool) {
        self.waits_for_reader = waits;
    }

    pub(super) fn note_activity(&mut self, now: Instant) {
        self.active_at = now;
    }
}

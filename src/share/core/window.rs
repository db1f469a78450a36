//! How many records to acquire ahead of the work, by how fast earlier ones were finished.

/// It starts at nothing, doubles while records are finished in time, and shrinks while they are not.
#[derive(Default)]
pub(super) struct Window(usize);

impl Window {
    pub(super) fn size(&self) -> usize {
        self.0
    }

    /// The records came `among` so many. A trickle says nothing of how a burst would go, so the
    /// window grows to no more than twice that.
    pub(super) fn note_in_time(&mut self, records: usize, among: usize, most: usize) {
        let limit = among.saturating_mul(2).min(most);
        if self.0 < limit {
            self.0 = self.0.max(1).saturating_add(records).min(limit);
        }
    }

    pub(super) fn note_late(&mut self, records: usize) {
        self.0 = self.0.saturating_sub(records.div_ceil(2));
    }

    /// The work has become much slower, so its earlier pace says nothing.
    pub(super) fn start_over(&mut self) {
        self.0 = 0;
    }
}

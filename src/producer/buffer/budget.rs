//! The limits on what is buffered.

use std::sync::Arc;

use crate::config::ProducerSettings;
use crate::sync::Semaphore;

/// A growing batch takes up to this much more than it needs, so that most records touch no
/// counter that other partitions share.
const MAX_ADVANCE: usize = 16 << 10;

pub(crate) struct Budget {
    bytes: Semaphore,
    records: Option<Semaphore>,
    capacity: usize,
}

impl Budget {
    pub(super) fn new(settings: &ProducerSettings) -> Arc<Self> {
        let capacity = settings.buffer_bytes.min(Semaphore::MAX_PERMITS);
        let records = settings.buffer_records.map(|records| records.min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            bytes: Semaphore::new(capacity),
            records: records.map(Semaphore::new),
            capacity,
        })
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn free(&self) -> usize {
        self.bytes.available_permits()
    }

    /// Waits in line for room for one record, unless the budget is closed first.
    pub(crate) async fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Permit> {
        let mut permit = Permit::empty(self);
        if let Some(records) = &self.records {
            records.acquire().await.ok()?.forget();
            permit.records = 1;
        }
        self.bytes.acquire_many(u32::try_from(bytes).ok()?).await.ok()?.forget();
        permit.bytes = bytes;
        Some(permit)
    }

    /// True whenever someone is waiting, since released room goes to the waiters first.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.records.iter().chain([&self.bytes]).any(|room| room.available_permits() == 0)
    }

    pub(crate) fn close(&self) {
        self.bytes.close();
        self.records.iter().for_each(|records| records.close());
    }
}

/// A share of the budget, which goes back when this is dropped.
pub(crate) struct Permit {
    budget: Arc<Budget>,
    bytes: usize,
    /// Stays zero where records are not limited.
    records: usize,
}

impl Permit {
    pub(crate) fn empty(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: 0, records: 0 }
    }

    /// Grows by one record, to cover `size` bytes in all. On failure nothing changes.
    #[inline]
    pub(super) fn try_cover(&mut self, size: usize) -> bool {
        let record = match self.budget.records.as_ref().map(|records| records.try_acquire()) {
            Some(Err(_)) => return false,
            record => record.and_then(Result::ok),
        };
        if size > self.bytes {
            let needed = size - self.bytes;
            let advance = self.bytes.min(MAX_ADVANCE).min(self.budget.capacity / 256);
            let take = |bytes| self.budget.bytes.try_acquire_many(u32::try_from(bytes).ok()?).ok();
            let Some(taken) = take(needed + advance).or_else(|| take(needed)) else { return false };
            self.bytes += taken.num_permits();
            taken.forget();
        }
        if let Some(record) = record {
            record.forget();
            self.records += 1;
        }
        true
    }

    /// Takes over what `source` holds, up to `size` bytes in all and `records` more records.
    /// Records that change batches cannot wait, so they may fall short by a batch's header.
    pub(crate) fn cover_from(&mut self, source: &mut Self, size: usize, records: usize) {
        let bytes = size.saturating_sub(self.bytes).min(source.bytes);
        let records = records.min(source.records);
        (self.bytes, self.records) = (self.bytes + bytes, self.records + records);
        (source.bytes, source.records) = (source.bytes - bytes, source.records - records);
    }

    pub(crate) fn split_off(&mut self, size: usize, records: usize) -> Self {
        let mut part = Self::empty(&self.budget);
        part.cover_from(self, size, records);
        part
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.bytes.add_permits(self.bytes);
        if let Some(records) = &self.budget.records {
            records.add_permits(self.records);
        }
    }
}

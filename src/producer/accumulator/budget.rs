//! The limits on what is buffered: `buffer.memory` and `queue.buffering.max.messages`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::ProducerSettings;
use crate::sync::{AtomicUsize, Semaphore};

/// The memory, and optionally the number of records, that batches may hold. Waiters are served in
/// order of arrival.
pub(crate) struct Budget {
    bytes: Semaphore,
    records: Option<Semaphore>,
    capacity: usize,
    /// Bytes that were taken beyond the capacity by [`Permit::overdraw`]. Released memory reduces
    /// this before any of it becomes free.
    debt: AtomicUsize,
}

impl Budget {
    pub(super) fn new(settings: &ProducerSettings) -> Arc<Self> {
        let capacity = settings.buffer_bytes.min(Semaphore::MAX_PERMITS);
        let records = settings.buffer_records.map(|records| records.min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            bytes: Semaphore::new(capacity),
            records: records.map(Semaphore::new),
            capacity,
            debt: 0.into(),
        })
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn counts_records(&self) -> bool {
        self.records.is_some()
    }

    /// The most memory to allocate ahead of need: for one batch, or for spare buffers while the
    /// budget is full.
    pub(super) fn max_preallocation(&self) -> usize {
        self.capacity / 16
    }

    pub(crate) fn free(&self) -> usize {
        self.bytes.available_permits()
    }

    /// Waits for the memory for one record. `None` if the budget is closed first.
    pub(crate) async fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Permit> {
        let (mut permit, bytes) = (Permit::empty(self), bytes.min(self.capacity));
        if let Some(records) = &self.records {
            records.acquire().await.ok()?.forget();
            permit.records = 1;
        }
        self.bytes.acquire_many(u32::try_from(bytes).ok()?).await.ok()?.forget();
        permit.bytes = bytes;
        Some(permit)
    }

    /// Whether no memory or no record count is free. That includes whenever a caller is waiting,
    /// since released memory goes to waiters first.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.records.iter().chain([&self.bytes]).any(|room| room.available_permits() == 0)
    }

    pub(crate) fn close(&self) {
        self.bytes.close();
        self.records.iter().for_each(|records| records.close());
    }

    fn release(&self, bytes: usize) {
        let repay = |debt: usize| (debt > 0).then(|| debt.saturating_sub(bytes));
        let debt = self.debt.fetch_update(Relaxed, Relaxed, repay).unwrap_or(0);
        self.bytes.add_permits(bytes.saturating_sub(debt));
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
        let Some(records) = &self.budget.records else { return self.try_grow(size) };
        let Ok(record) = records.try_acquire() else { return false };
        record.forget();
        let is_covered = self.try_grow(size);
        match &self.budget.records {
            Some(records) if !is_covered => records.add_permits(1),
            _ => self.records += 1,
        }
        is_covered
    }

    /// Grows to `size` bytes in all, if they are free.
    #[inline]
    fn try_grow(&mut self, size: usize) -> bool {
        if size > self.bytes {
            let Ok(more) = u32::try_from(size - self.bytes) else { return false };
            let Ok(taken) = self.budget.bytes.try_acquire_many(more) else { return false };
            taken.forget();
            self.bytes = size;
        }
        true
    }

    /// Grows to `size` bytes in all, even beyond the capacity. This is for records that were
    /// accepted already and so cannot wait. Later records wait longer instead.
    pub(super) fn overdraw(&mut self, size: usize) {
        if size > self.bytes {
            let more = size - self.bytes;
            self.budget.debt.fetch_add(more - self.budget.bytes.forget_permits(more), Relaxed);
            self.bytes = size;
        }
    }

    pub(crate) fn overdraw_by(&mut self, bytes: usize) {
        self.overdraw(self.bytes + bytes);
    }

    /// Takes over what `source` holds, up to `size` bytes in all and `records` more records.
    pub(super) fn cover_from(&mut self, source: &mut Self, size: usize, records: usize) {
        let bytes = size.saturating_sub(self.bytes).min(source.bytes);
        let records = records.min(source.records);
        (self.bytes, self.records) = (self.bytes + bytes, self.records + records);
        (source.bytes, source.records) = (source.bytes - bytes, source.records - records);
    }

    /// A permit of `size` bytes for some of this one's records.
    pub(crate) fn split_off(&mut self, size: usize, records: usize) -> Self {
        let mut part = Self::empty(&self.budget);
        part.cover_from(self, size, records);
        part.overdraw(size);
        part
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
        if let Some(records) = &self.budget.records {
            records.add_permits(self.records);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_room_is_free_until_an_overdraft_is_paid_off() {
        let budget = Budget::new(&ProducerSettings { buffer_bytes: 100, ..Default::default() });
        let [mut small, mut large] = [(); 2].map(|()| Permit::empty(&budget));
        assert!(small.try_cover(30));
        large.overdraw(110);
        drop(small);
        assert_eq!(budget.free(), 0);
        drop(large);
        assert_eq!(budget.free(), 100);
    }
}

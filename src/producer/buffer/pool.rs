//! The buffers of finished batches, kept for the next ones.

use std::sync::{Arc, Mutex};

use super::Budget;
use crate::sync::lock;

const SMALLEST: usize = 256;
const MAX_KEPT: usize = 16 << 20;

/// Sorted by power of two, so that a quiet partition does not sit on a busy one's large buffer.
pub(crate) struct Pool {
    shelves: Mutex<Shelves>,
    budget: Arc<Budget>,
}

#[derive(Default)]
struct Shelves {
    by_size: [Vec<Vec<u8>>; 32],
    bytes: usize,
}

impl Pool {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { shelves: Mutex::default(), budget }
    }

    pub(super) fn take(&self, size: usize) -> Vec<u8> {
        let capacity = size.max(SMALLEST).next_power_of_two();
        let mut shelves = lock(&self.shelves);
        let kept = shelves.take(capacity.ilog2() as usize);
        shelves.shrink_to(self.limit());
        drop(shelves);
        kept.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub(crate) fn give(&self, buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        let mut shelves = lock(&self.shelves);
        if capacity >= SMALLEST && shelves.bytes + capacity <= self.limit() {
            shelves.bytes += capacity;
            shelves.by_size[capacity.ilog2() as usize].push(buffer);
        }
    }

    pub(crate) fn clear(&self) {
        *lock(&self.shelves) = Shelves::default();
    }

    /// Spares take the room that records leave free. A full buffer still keeps a few, since that is
    /// when batches follow one another fastest.
    fn limit(&self) -> usize {
        self.budget.free().max(self.budget.capacity() / 8).min(MAX_KEPT)
    }
}

impl Shelves {
    fn take(&mut self, shelf: usize) -> Option<Vec<u8>> {
        let buffer = self.by_size.get_mut(shelf)?.pop()?;
        self.bytes -= buffer.capacity();
        Some(buffer)
    }

    /// Frees the smallest first: batches are large while the buffer fills.
    fn shrink_to(&mut self, limit: usize) {
        let mut shelf = 0;
        while self.bytes > limit {
            if self.take(shelf).is_none() {
                shelf += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ProducerSettings;

    #[tokio::test]
    async fn spares_give_way_as_records_fill_the_budget() {
        const BUDGET: usize = 1 << 20;
        let budget = Budget::new(&ProducerSettings { buffer_bytes: BUDGET, ..Default::default() });
        let pool = Pool::new(budget.clone());
        let fill = || (0..BUDGET).step_by(512).for_each(|_| pool.give(Vec::with_capacity(1024)));
        let kept = || lock(&pool.shelves).bytes;
        fill();
        assert_eq!(kept(), BUDGET);

        let _records = budget.reserve(BUDGET).await;
        assert_eq!(pool.take(5000).capacity(), 8192);
        assert_eq!(kept(), BUDGET / 8);
        fill();
        assert_eq!(kept(), BUDGET / 8);
    }
}

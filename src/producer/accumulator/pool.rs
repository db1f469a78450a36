//! The buffers of finished batches, kept for the next ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Budget;
use crate::record::PAGE_SIZE;
use crate::sync::lock;

const SMALLEST: usize = 128;
/// The most bytes of spare buffers to keep, not counting pages.
const MAX_KEPT: usize = 16 << 20;
/// A spare buffer's entry in its free list, and the allocator's header.
const OVERHEAD: usize = 64;

/// The capacity for a batch that starts with `size` bytes and is expected to grow to `expected`, but
/// not past `limit`.
pub(super) fn contiguous_capacity(size: usize, expected: usize, limit: usize) -> usize {
    rounded(expected.max(size).next_power_of_two().min(limit).max(size))
}

/// Rounds up to one of four size classes per power of two. With so few, a freed buffer is likely to
/// fit a later batch.
fn rounded(size: usize) -> usize {
    let size = size.max(SMALLEST);
    size.next_multiple_of(size.next_power_of_two() / 8)
}

/// Spare buffers, in a free list for each capacity, so that a batch gets exactly what it is charged
/// for.
pub(crate) struct BufferPool {
    free_lists: Mutex<FreeLists>,
    budget: Arc<Budget>,
}

#[derive(Default)]
struct FreeLists {
    by_capacity: BTreeMap<usize, FreeList>,
    bytes: usize,
    requests: u64,
}

#[derive(Default)]
struct FreeList {
    buffers: Vec<Vec<u8>>,
    /// The number of the last request for this capacity.
    last_wanted: u64,
}

impl BufferPool {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { free_lists: Mutex::default(), budget }
    }

    pub(super) fn take(&self, capacity: usize) -> Vec<u8> {
        let mut free_lists = lock(&self.free_lists);
        let kept = free_lists.take(capacity);
        self.trim(&mut free_lists);
        drop(free_lists);
        kept.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub(crate) fn give(&self, buffers: impl IntoIterator<Item = Vec<u8>>) {
        let mut free_lists = lock(&self.free_lists);
        for buffer in buffers.into_iter().filter(|it| it.capacity() == rounded(it.capacity())) {
            free_lists.bytes += buffer.capacity() + OVERHEAD;
            free_lists.by_capacity.entry(buffer.capacity()).or_default().buffers.push(buffer);
        }
        self.trim(&mut free_lists);
    }

    pub(super) fn clear(&self) {
        *lock(&self.free_lists) = FreeLists::default();
    }

    /// Frees spare buffers until they fit in the part of the budget that batches are not using. A
    /// few are kept even when the budget is full, since batches are then replaced fastest.
    ///
    /// Pages get an extra allowance, so that normal changes in load free none. An allocator with an
    /// arena for each thread would keep the freed pages, and still take new memory for another
    /// thread.
    fn trim(&self, free_lists: &mut FreeLists) {
        let (room, pages) =
            (self.budget.free().max(self.budget.max_preallocation()), free_lists.page_bytes());
        let leeway = pages.min(self.budget.capacity() / 4);
        free_lists.shrink_to((room + leeway).min(MAX_KEPT + pages));
    }
}

impl FreeLists {
    fn take(&mut self, capacity: usize) -> Option<Vec<u8>> {
        self.requests += 1;
        let list = self.by_capacity.entry(capacity).or_default();
        list.last_wanted = self.requests;
        list.buffers.pop().inspect(|_| self.bytes -= capacity + OVERHEAD)
    }

    fn page_bytes(&self) -> usize {
        self.by_capacity.get(&PAGE_SIZE).map_or(0, |it| it.buffers.len()) * (PAGE_SIZE + OVERHEAD)
    }

    /// Frees the least recently requested capacity first.
    fn shrink_to(&mut self, limit: usize) {
        while self.bytes > limit {
            let non_empty = self.by_capacity.values_mut().filter(|list| !list.buffers.is_empty());
            let stalest = non_empty.min_by_key(|list| list.last_wanted);
            let Some(buffer) = stalest.and_then(|list| list.buffers.pop()) else { return };
            self.bytes -= buffer.capacity() + OVERHEAD;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ProducerSettings;

    const BUDGET: usize = 1 << 20;

    fn pool() -> BufferPool {
        BufferPool::new(Budget::new(&ProducerSettings {
            buffer_bytes: BUDGET,
            ..Default::default()
        }))
    }

    fn fill(pool: &BufferPool, capacity: usize) {
        pool.give((0..2 * BUDGET / capacity).map(|_| Vec::with_capacity(capacity)));
    }

    fn kept(pool: &BufferPool, capacity: usize) -> usize {
        lock(&pool.free_lists).by_capacity[&capacity].buffers.len() * capacity
    }

    #[tokio::test]
    async fn spares_give_way_as_batches_fill_the_budget() {
        let pool = pool();
        fill(&pool, 1024);
        assert!((BUDGET * 9 / 10..=BUDGET).contains(&kept(&pool, 1024)));

        let _batches = pool.budget.reserve(BUDGET).await;
        assert_eq!(pool.take(5120).capacity(), 5120);
        assert!((BUDGET / 20..=BUDGET / 16).contains(&kept(&pool, 1024)));
    }

    #[test]
    fn spares_of_a_size_that_is_out_of_use_make_way_for_others() {
        let pool = pool();
        fill(&pool, 1024);
        drop(pool.take(8192));
        fill(&pool, 8192);
        assert_eq!(kept(&pool, 1024), 0);
        assert!(kept(&pool, 8192) > BUDGET * 9 / 10);
    }
}

//! The buffers of finished batches, kept for the next ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Budget;
use crate::record::PAGE_SIZE;
use crate::sync::lock;

const SMALLEST: usize = 128;
/// Pages are kept beyond this.
const MAX_KEPT: usize = 16 << 20;
/// A spare's place on its shelf, and the allocator's header.
const OVERHEAD: usize = 64;

/// The capacity for a batch that starts with `size` bytes and is expected to grow to `expected`, but
/// not past `limit`.
pub(super) fn whole_capacity(size: usize, expected: usize, limit: usize) -> usize {
    rounded(expected.max(size).next_power_of_two().min(limit).max(size))
}

/// Four capacities for each doubling are few enough that buffers can be used again.
fn rounded(size: usize) -> usize {
    let size = size.max(SMALLEST);
    size.next_multiple_of(size.next_power_of_two() / 8)
}

/// Sorted by capacity, so that a batch gets exactly what it is charged for.
pub(crate) struct Pool {
    shelves: Mutex<Shelves>,
    budget: Arc<Budget>,
}

#[derive(Default)]
struct Shelves {
    by_capacity: BTreeMap<usize, Shelf>,
    bytes: usize,
    requests: u64,
}

#[derive(Default)]
struct Shelf {
    buffers: Vec<Vec<u8>>,
    /// The number of the last request for this capacity.
    last_wanted: u64,
}

impl Pool {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { shelves: Mutex::default(), budget }
    }

    pub(super) fn take(&self, capacity: usize) -> Vec<u8> {
        let mut shelves = lock(&self.shelves);
        let kept = shelves.take(capacity);
        self.trim(&mut shelves);
        drop(shelves);
        kept.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub(crate) fn give(&self, buffers: impl IntoIterator<Item = Vec<u8>>) {
        let mut shelves = lock(&self.shelves);
        for buffer in buffers.into_iter().filter(|it| it.capacity() == rounded(it.capacity())) {
            shelves.bytes += buffer.capacity() + OVERHEAD;
            shelves.by_capacity.entry(buffer.capacity()).or_default().buffers.push(buffer);
        }
        self.trim(&mut shelves);
    }

    pub(crate) fn clear(&self) {
        *lock(&self.shelves) = Shelves::default();
    }

    /// Spares take the room that batches leave free. A full buffer still keeps a few, since that is
    /// when batches follow one another fastest.
    ///
    /// Pages get more leeway, so that the usual ups and downs free none. An allocator with an arena
    /// for each thread would hold on to them, and still take new memory when another thread asks.
    fn trim(&self, shelves: &mut Shelves) {
        let (room, pages) = (self.budget.free().max(self.budget.slack()), shelves.page_bytes());
        let leeway = pages.min(self.budget.capacity() / 4);
        shelves.shrink_to((room + leeway).min(MAX_KEPT + pages));
    }
}

impl Shelves {
    fn take(&mut self, capacity: usize) -> Option<Vec<u8>> {
        self.requests += 1;
        let shelf = self.by_capacity.entry(capacity).or_default();
        shelf.last_wanted = self.requests;
        shelf.buffers.pop().inspect(|_| self.bytes -= capacity + OVERHEAD)
    }

    fn page_bytes(&self) -> usize {
        self.by_capacity.get(&PAGE_SIZE).map_or(0, |it| it.buffers.len()) * (PAGE_SIZE + OVERHEAD)
    }

    /// Frees first what has gone unwanted for longest.
    fn shrink_to(&mut self, limit: usize) {
        while self.bytes > limit {
            let stocked = self.by_capacity.values_mut().filter(|shelf| !shelf.buffers.is_empty());
            let stalest = stocked.min_by_key(|shelf| shelf.last_wanted);
            let Some(buffer) = stalest.and_then(|shelf| shelf.buffers.pop()) else { return };
            self.bytes -= buffer.capacity() + OVERHEAD;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ProducerSettings;

    const BUDGET: usize = 1 << 20;

    fn pool() -> Pool {
        Pool::new(Budget::new(&ProducerSettings { buffer_bytes: BUDGET, ..Default::default() }))
    }

    fn fill(pool: &Pool, capacity: usize) {
        pool.give((0..2 * BUDGET / capacity).map(|_| Vec::with_capacity(capacity)));
    }

    fn kept(pool: &Pool, capacity: usize) -> usize {
        lock(&pool.shelves).by_capacity[&capacity].buffers.len() * capacity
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

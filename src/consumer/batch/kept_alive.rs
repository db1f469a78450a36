//! Counts the memory that only the application's records keep alive, outside any budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One consumer's count.
#[derive(Clone, Default)]
pub(crate) struct KeptAlive(Arc<AtomicUsize>);

impl KeptAlive {
    pub(crate) fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Stands for a buffer, which does not count yet.
    pub(crate) fn track(&self) -> Memory {
        Memory(Arc::new(Tracked { counted: AtomicUsize::new(0), total: self.clone() }))
    }
}

/// Whoever points into a buffer holds a clone of this.
#[derive(Clone)]
pub(crate) struct Memory(Arc<Tracked>);

struct Tracked {
    counted: AtomicUsize,
    total: KeptAlive,
}

impl Memory {
    /// Counts these bytes from now until the last clone is dropped.
    pub(crate) fn count(&self, bytes: usize) {
        self.0.counted.fetch_add(bytes, Relaxed);
        self.0.total.0.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.total.0.fetch_sub(*self.counted.get_mut(), Relaxed);
    }
}

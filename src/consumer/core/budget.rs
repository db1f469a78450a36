//! Counts the bytes that a consumer holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::consumer::batch::Memory;

pub(crate) struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn free(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    /// Always succeeds: a batch larger than the whole budget must still get through. Nothing more
    /// is fetched until enough has been freed.
    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge { bytes, used: self.used.clone(), memory: None }
    }
}

/// Bytes that go back to their budget when this is dropped.
pub(crate) struct Charge {
    bytes: usize,
    used: Arc<AtomicUsize>,
    memory: Option<Memory>,
}

impl Charge {
    /// Marks the charge as that of a buffer which delivered records may point into. When the charge
    /// ends, they are what keeps the buffer alive.
    pub(crate) fn of(mut self, memory: Memory) -> Self {
        self.memory = Some(memory);
        self
    }

    pub(crate) fn memory(&self) -> &Option<Memory> {
        &self.memory
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
        self.memory.iter().for_each(|memory| memory.count(self.bytes));
    }
}

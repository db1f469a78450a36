//! Bounds the memory of the records that lanes have read and cannot handle yet.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::sync::futures::Notified;

use super::assignment::RecordSlice;
use crate::consumer::Consumer;
use crate::sync::{Notify, lock};

/// What all lanes together may hold beyond what their own limits allow.
pub(super) const LIMIT: usize = 32 << 20;
/// Records point into their fetch response, or into their decompressed batch. Once they keep this
/// much of those alive, new records are copied out.
const MAX_KEPT_ALIVE: usize = 16 << 20;

/// Whether the records that are read now must be copied, so that a few which wait for long cannot
/// each keep a whole response in memory.
pub(super) fn must_copy(consumer: &Consumer) -> bool {
    consumer.bytes_kept_alive() >= MAX_KEPT_ALIVE
}

pub(super) fn copy_out(slices: &mut [RecordSlice]) {
    slices.iter_mut().for_each(|slice| slice.records.detach());
}

/// A poll can give a lane far more than it has room for, and a thousand lanes would each hold one.
/// This counts those bytes. Once full, it stays so until a quarter is free again, since a change can
/// wake every lane.
#[derive(Default)]
pub(super) struct ReadAhead {
    bytes: Mutex<usize>,
    is_full: AtomicBool,
    changed: Notify,
}

impl ReadAhead {
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(SeqCst)
    }

    /// Completes when [`is_full`](Self::is_full) next changes after this call.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }
}

/// One lane's part of the read-ahead. Dropping it gives that back.
pub(super) struct Share {
    all: Arc<ReadAhead>,
    bytes: usize,
    limit: usize,
}

impl Share {
    pub(super) fn new(all: &Arc<ReadAhead>) -> Self {
        Self { all: all.clone(), bytes: 0, limit: LIMIT }
    }

    pub(super) fn of(all: &Arc<ReadAhead>, bytes: usize) -> Self {
        let mut share = Self::new(all);
        share.set(bytes, LIMIT);
        share
    }

    /// `limit` is for all lanes together.
    pub(super) fn set(&mut self, bytes: usize, limit: usize) {
        if bytes == self.bytes {
            return;
        }
        let mut total = lock(&self.all.bytes);
        *total = *total - self.bytes + bytes;
        (self.bytes, self.limit) = (bytes, limit);
        let is_full = *total >= if self.all.is_full() { limit / 4 * 3 } else { limit };
        if self.all.is_full.swap(is_full, SeqCst) != is_full {
            drop(total);
            self.all.changed.notify_waiters();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0, self.limit);
    }
}

//! Bounds the memory of the batches that a throttled consumer's lanes are still filling.

use std::sync::atomic::Ordering::SeqCst;

use crate::sync::{AtomicU64, Notify};

/// How much all lanes together may read while one fills a batch.
const WINDOW: u64 = 16 << 20;
/// The lanes that are filling a batch look at the count each time that this much has been read.
const STEP: u64 = WINDOW / 4;

/// Counts the bytes that all lanes have read.
///
/// The partitions of a backlog take turns, so each lane waits a whole round for the rest of its
/// batch, and its records keep their fetch responses alive meanwhile. With a thousand lanes that
/// would be all that arrives within `max_wait`.
#[derive(Default)]
pub(super) struct GatheringWindow {
    read: AtomicU64,
    stepped: Notify,
}

impl GatheringWindow {
    /// Returns the count afterwards.
    pub(super) fn note_read(&self, bytes: usize) -> u64 {
        let before = self.read.fetch_add(bytes as u64, SeqCst);
        let after = before + bytes as u64;
        if before / STEP != after / STEP {
            self.stepped.notify_waiters();
        }
        after
    }

    /// Waits until a batch that was begun at this count should close.
    pub(super) async fn passed(&self, begun_at: u64) {
        loop {
            let stepped = self.stepped.notified();
            if self.read.load(SeqCst) >= begun_at + WINDOW {
                return;
            }
            stepped.await;
        }
    }
}

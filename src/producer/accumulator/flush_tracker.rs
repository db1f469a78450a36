//! Which batches still await their outcome, and whether new ones may be opened.
//!
//! Batches are counted by generation. A flush ends the present generation, which stops its batches
//! lingering, and waits until they are gone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::producer::commands::DriverCommands;
use crate::sync::{AtomicBool, AtomicU64, Notify, lock};

/// Counts the batches that have no outcome yet, by flush generation.
///
/// Invariants:
///
/// - Each such batch holds one [`FlushGuard`]. A batch that takes over records from another counts
///   in the older of their generations, so moving or splitting cannot end a flush early.
/// - While a refusal is set, a new record cannot open a batch. So a tracker that is empty and
///   refusing stays empty, which closing and ending a transaction rely on.
/// - The refusal from [`close`](Self::close) is final.
pub(crate) struct FlushTracker {
    state: Mutex<State>,
    /// These two change only under the lock, and can be read without it.
    generation: AtomicU64,
    refusing: AtomicBool,
    generation_done: Notify,
    commands: Arc<DriverCommands>,
}

#[derive(Default)]
struct State {
    batches: BTreeMap<u64, usize>,
    refusal: Option<Error>,
    closed: bool,
}

impl FlushTracker {
    pub(super) fn new(commands: Arc<DriverCommands>) -> Self {
        Self {
            state: Mutex::default(),
            generation: 0.into(),
            refusing: false.into(),
            generation_done: Notify::default(),
            commands,
        }
    }

    /// Counts a new batch, unless new records are being refused. One lock covers the check and the
    /// count.
    pub(super) fn register_batch(self: &Arc<Self>) -> Result<FlushGuard> {
        let mut state = lock(&self.state);
        if let Some(refusal) = &state.refusal {
            return Err(refusal.clone());
        }
        let generation = self.generation.load(Relaxed);
        *state.batches.entry(generation).or_default() += 1;
        Ok(FlushGuard { flush_tracker: self.clone(), generation })
    }

    #[inline]
    pub(crate) fn check_accepting(&self) -> Result<()> {
        if self.refusing.load(Relaxed) { self.refusal().map_or(Ok(()), Err) } else { Ok(()) }
    }

    fn refusal(&self) -> Option<Error> {
        lock(&self.state).refusal.clone()
    }

    pub(crate) fn set_refusal(&self, refusal: Option<Error>) {
        let mut state = lock(&self.state);
        if !state.closed {
            self.refusing.store(refusal.is_some(), Relaxed);
            state.refusal = refusal;
        }
    }

    /// Refuses new records permanently. If it is called again, the first reason is kept.
    pub(crate) fn close(&self, reason: Error) {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.closed, true) {
            self.refusing.store(true, Relaxed);
            state.refusal = Some(reason);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.state).batches.is_empty()
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Starts a new generation, unless the present one has no batches. Says whether it did.
    pub(super) fn end_generation(&self) -> bool {
        let state = lock(&self.state);
        let used = state.batches.contains_key(&self.generation());
        self.generation.fetch_add(u64::from(used), Relaxed);
        used
    }

    /// Waits until no batch older than `generation` is left.
    pub(crate) async fn wait_for_batches_before(&self, generation: u64) {
        loop {
            let progress = self.generation_done.notified();
            if lock(&self.state).batches.range(..generation).next().is_none() {
                return;
            }
            progress.await;
        }
    }
}

/// Makes flushes wait for one batch, until it is dropped.
pub(crate) struct FlushGuard {
    flush_tracker: Arc<FlushTracker>,
    generation: u64,
}

impl FlushGuard {
    pub(super) fn is_flushing(&self) -> bool {
        self.generation < self.flush_tracker.generation()
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn is_older_than(&self, other: &Self) -> bool {
        self.generation < other.generation
    }
}

impl Clone for FlushGuard {
    fn clone(&self) -> Self {
        *lock(&self.flush_tracker.state).batches.entry(self.generation).or_default() += 1;
        Self { flush_tracker: self.flush_tracker.clone(), generation: self.generation }
    }
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        let mut state = lock(&self.flush_tracker.state);
        match state.batches.get_mut(&self.generation) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                state.batches.remove(&self.generation);
                let drained = state.refusal.is_some() && state.batches.is_empty();
                drop(state);
                self.flush_tracker.generation_done.notify_waiters();
                // Closing, and ending a transaction, wait for the last batch. The driver must be
                // woken, because this guard may belong to a thread that registered a batch and then
                // found the buffer full.
                if drained {
                    self.flush_tracker.commands.wake_driver();
                }
            }
        }
    }
}

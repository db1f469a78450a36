//! Which batches still await their outcome, and whether new ones may be opened.
//!
//! Batches are counted by generation. A flush ends the present generation, which stops its batches
//! lingering, and waits until they are gone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::producer::mailbox::Mailbox;
use crate::sync::{AtomicBool, AtomicU64, Notify, lock};

pub(crate) struct Ledger {
    state: Mutex<State>,
    /// These two change only under the lock, and can be read without it.
    generation: AtomicU64,
    refusing: AtomicBool,
    generation_done: Notify,
    mailbox: Arc<Mailbox>,
}

#[derive(Default)]
struct State {
    batches: BTreeMap<u64, usize>,
    refusal: Option<Error>,
    closed: bool,
}

impl Ledger {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            state: Mutex::default(),
            generation: 0.into(),
            refusing: false.into(),
            generation_done: Notify::default(),
            mailbox,
        }
    }

    /// Refusing and admitting share a lock, so an empty ledger that refuses stays empty.
    pub(super) fn admit(self: &Arc<Self>) -> Result<Ticket> {
        let mut state = lock(&self.state);
        if let Some(refusal) = &state.refusal {
            return Err(refusal.clone());
        }
        let generation = self.generation.load(Relaxed);
        *state.batches.entry(generation).or_default() += 1;
        Ok(Ticket { ledger: self.clone(), generation })
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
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

    /// Refuses for good. The first reason stands.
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
    pub(crate) async fn reach(&self, generation: u64) {
        loop {
            let progress = self.generation_done.notified();
            if lock(&self.state).batches.range(..generation).next().is_none() {
                return;
            }
            progress.await;
        }
    }
}

/// One batch's entry in the ledger.
pub(crate) struct Ticket {
    ledger: Arc<Ledger>,
    generation: u64,
}

impl Ticket {
    pub(super) fn is_hurried(&self) -> bool {
        self.generation < self.ledger.generation()
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn is_older_than(&self, other: &Self) -> bool {
        self.generation < other.generation
    }
}

impl Clone for Ticket {
    fn clone(&self) -> Self {
        *lock(&self.ledger.state).batches.entry(self.generation).or_default() += 1;
        Self { ledger: self.ledger.clone(), generation: self.generation }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = lock(&self.ledger.state);
        match state.batches.get_mut(&self.generation) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                state.batches.remove(&self.generation);
                let drained = state.refusal.is_some() && state.batches.is_empty();
                drop(state);
                self.ledger.generation_done.notify_waiters();
                // A close, or the end of a transaction, waits for this. The producer's task would
                // not notice by itself when the ticket was a sender's who then found no room.
                if drained {
                    self.ledger.mailbox.bell.notify_one();
                }
            }
        }
    }
}

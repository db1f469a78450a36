//! Failures that the application has not seen, kept for `flush` and `close`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::sync::lock;

/// One batch's failure. Its deliveries count themselves off as they are awaited.
pub(crate) struct Unseen {
    error: Error,
    records: AtomicUsize,
}

impl Unseen {
    pub(super) fn mark_one_seen(&self) {
        let _ = self.records.fetch_update(Relaxed, Relaxed, |records| records.checked_sub(1));
    }
}

#[derive(Default)]
pub(crate) struct UnseenFailures(Mutex<State>);

#[derive(Default)]
struct State {
    /// Those whose deliveries the application may still hold.
    recent: Vec<Arc<Unseen>>,
    prune_at: usize,
    summary: Option<Summary>,
}

struct Summary {
    first: Error,
    records: usize,
    maybe_written: bool,
}

impl UnseenFailures {
    pub(super) fn add(&self, error: Error, records: usize) -> Arc<Unseen> {
        let mut state = lock(&self.0);
        if state.recent.len() >= state.prune_at {
            state.summarise(|unseen| Arc::strong_count(unseen) == 1);
            state.prune_at = state.recent.len() * 2 + 8;
        }
        let unseen = Arc::new(Unseen { error, records: records.into() });
        state.recent.push(unseen.clone());
        unseen
    }

    /// Reports each failure once.
    pub(super) fn take(&self) -> Result<()> {
        let mut state = lock(&self.0);
        state.summarise(|_| true);
        let Some(Summary { first, records, maybe_written }) = state.summary.take() else {
            return Ok(());
        };
        Err(match records {
            1 => first,
            _ => first
                .context(format_args!("{records} records failed, among them this"))
                .maybe_written(maybe_written),
        })
    }
}

impl State {
    fn summarise(&mut self, wanted: impl Fn(&Arc<Unseen>) -> bool) {
        for unseen in self.recent.extract_if(.., |unseen| wanted(unseen)) {
            let records = unseen.records.load(Relaxed);
            if records > 0 {
                let summary = self.summary.get_or_insert_with(|| Summary {
                    first: unseen.error.clone(),
                    records: 0,
                    maybe_written: false,
                });
                summary.records = summary.records.saturating_add(records);
                summary.maybe_written |= unseen.error.may_have_been_written();
            }
        }
    }
}

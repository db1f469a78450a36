//! What is kept of the records that fail after they were enqueued.

use milena::ErrorKind;
use milena::producer::Failed;
use tokio::sync::watch;

/// A broker refuses records that are too large one request at a time, which for a full buffer takes
/// minutes. After this many, with none written in between, the rest are taken to be too large too.
const MOST_TOO_LARGE: usize = 100;

/// Clones share their state.
#[derive(Clone, Default)]
pub(super) struct Failures(watch::Sender<State>);

#[derive(Default)]
struct State {
    first: Option<Failed>,
    is_first_taken: bool,
    too_large_in_a_row: usize,
}

impl Failures {
    pub(super) fn note_failure(&self, failed: Failed) {
        self.0.send_modify(|state| {
            if failed.error().kind() == ErrorKind::RecordTooLarge {
                state.too_large_in_a_row += 1;
            }
            state.first.get_or_insert(failed);
        });
    }

    pub(super) fn note_success(&self) {
        self.0.send_if_modified(|state| std::mem::take(&mut state.too_large_in_a_row) > 0);
    }

    /// Gives the first failure, and only once.
    pub(super) fn take_first(&self) -> Option<Failed> {
        let mut first = None;
        self.0.send_modify(|state| {
            first = state.first.clone().filter(|_| !state.is_first_taken);
            state.is_first_taken |= first.is_some();
        });
        first
    }

    pub(super) async fn wait_for_first(&self) {
        let _ = self.0.subscribe().wait_for(|state| state.first.is_some()).await;
    }

    pub(super) async fn wait_until_hopeless(&self) {
        let is_hopeless = |state: &State| state.too_large_in_a_row >= MOST_TOO_LARGE;
        let _ = self.0.subscribe().wait_for(is_hopeless).await;
    }
}

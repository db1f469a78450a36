//! How the application's threads pass work to the driver and wake it.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::owner::OwnerId;
use super::report::{Discarded, Purge};
use super::transaction::TransactionCall;
use crate::error::{Error, Result};
use crate::sync::lock;

pub(crate) enum Command {
    /// Loads the topic's metadata. The reply is its number of partitions.
    LoadTopic {
        topic: Arc<str>,
        reply: Option<oneshot::Sender<Result<i32>>>,
    },
    Purge {
        scope: Purge,
        by: OwnerId,
        reply: oneshot::Sender<Discarded>,
    },
    Transaction(TransactionCall),
    /// `ended` is dropped when the driver has stopped.
    Close {
        within: Duration,
        ended: Option<oneshot::Sender<()>>,
    },
}

/// The work that waits for the driver. Commands are handled in the order of submission.
#[derive(Default)]
pub(crate) struct DriverCommands {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    work: PendingWork,
    /// The driver has been woken since it last took the work.
    is_woken: bool,
    driver: Option<Waker>,
    /// The driver will check again within a few milliseconds, so a new batch need not wake it.
    will_recheck: bool,
    closed: bool,
    /// Why the last transactional request failed, for a call that times out behind it.
    transaction_error: Option<Error>,
}

#[derive(Default)]
pub(super) struct PendingWork {
    /// The sender indexes of partitions with a new or newly full batch. `None` stands for an
    /// unrouted topic.
    pub(super) changed_partitions: Vec<Option<usize>>,
    pub(super) commands: Vec<Command>,
    /// The earliest deadline among the new records.
    pub(super) deadline: Option<Instant>,
    pub(super) flush_requested: bool,
    /// Someone has begun to wait for a delivery.
    pub(super) awaited: bool,
}

impl DriverCommands {
    /// Tells the driver of a new or full batch. If the driver will check again soon, it is woken
    /// only if the batch `is_due`. That is evaluated under the lock, so a concurrent flush is
    /// either seen here or wakes the driver after this batch has been noted.
    pub(super) fn note_batch(&self, sender_index: Option<usize>, is_due: impl FnOnce() -> bool) {
        self.update(|state| {
            state.work.changed_partitions.push(sender_index);
            !state.will_recheck || is_due()
        });
    }

    /// Like [`note_batch`](Self::note_batch), for a batch that has a new earliest deadline.
    pub(super) fn note_deadline(&self, sender_index: Option<usize>, deadline: Instant) {
        self.update(|State { work, .. }| {
            work.changed_partitions.push(sender_index);
            work.deadline = work.deadline.into_iter().chain([deadline]).min();
            true
        });
    }

    pub(super) fn begin_flush(&self) {
        self.update(|state| !std::mem::replace(&mut state.work.flush_requested, true));
    }

    pub(super) fn note_awaited(&self) {
        self.update(|state| !std::mem::replace(&mut state.work.awaited, true));
    }

    /// If the driver has stopped, the command is dropped, which closes its reply channel.
    pub(super) fn submit(&self, command: Command) {
        self.update(|state| {
            state.work.commands.push(command);
            true
        });
    }

    pub(super) fn wake_driver(&self) {
        self.update(|_| true);
    }

    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = lock(&self.state);
        if !state.closed && change(&mut state) {
            state.is_woken = true;
            let driver = state.driver.take();
            drop(state);
            driver.into_iter().for_each(Waker::wake);
        }
    }

    /// Ready until the driver next takes the pending work.
    pub(super) fn poll_woken(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.state);
        if state.is_woken {
            return Poll::Ready(());
        }
        if !state.driver.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            state.driver = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Swaps the pending work for `empty`. Returns whether the driver must check again soon,
    /// because new batches will not wake it.
    pub(super) fn take_pending(&self, empty: &mut PendingWork, may_recheck: bool) -> bool {
        let mut state = lock(&self.state);
        std::mem::swap(&mut state.work, empty);
        state.is_woken = false;
        state.will_recheck = may_recheck && !empty.changed_partitions.is_empty();
        state.will_recheck
    }

    pub(super) fn set_transaction_error(&self, error: Option<Error>) {
        lock(&self.state).transaction_error = error;
    }

    pub(super) fn transaction_error(&self) -> Option<Error> {
        lock(&self.state).transaction_error.clone()
    }

    pub(super) fn close(&self) -> PendingWork {
        let mut state = lock(&self.state);
        (state.closed, state.driver) = (true, None);
        std::mem::take(&mut state.work)
    }
}

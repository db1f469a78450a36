//! How senders get the attention of the producer's task.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use super::owner::OwnerId;
use super::report::{Discarded, Purge};
use super::transaction::Call;
use crate::error::{Error, Result};
use crate::sync::{Notify, lock};

pub(crate) enum Command {
    /// Finds the topic's partitions. The reply is their number.
    Follow {
        topic: Arc<str>,
        reply: Option<oneshot::Sender<Result<i32>>>,
    },
    Purge {
        scope: Purge,
        by: OwnerId,
        reply: oneshot::Sender<Discarded>,
    },
    Transaction(Call),
    /// The sender is dropped when the task has ended.
    Close {
        within: Duration,
        ended: Option<oneshot::Sender<()>>,
    },
}

#[derive(Default)]
pub(crate) struct Mailbox {
    state: Mutex<State>,
    pub(super) bell: Notify,
}

#[derive(Default)]
struct State {
    mail: Mail,
    /// The task will look again soon, so a new batch need not wake it.
    dozing: bool,
    closed: bool,
    /// Why the last transactional request failed, for a call that times out behind it.
    setback: Option<Error>,
}

#[derive(Default)]
pub(super) struct Mail {
    /// Lanes with a new or newly full batch. `None` is a topic without a route.
    pub(super) touched: Vec<Option<usize>>,
    pub(super) commands: Vec<Command>,
    pub(super) hurried: bool,
    /// Someone has begun to wait for a delivery.
    pub(super) awaited: bool,
}

impl Mailbox {
    /// Wakes a dozing task only if the batch `is_due`. That is asked under the lock, so that a flush
    /// at the same moment is either seen here, or wakes the task after this is in the mail.
    pub(super) fn touch(&self, lane: Option<usize>, is_due: impl FnOnce() -> bool) {
        self.deliver(|state| {
            state.mail.touched.push(lane);
            !state.dozing || is_due()
        });
    }

    pub(super) fn hurry(&self) {
        self.deliver(|state| !std::mem::replace(&mut state.mail.hurried, true));
    }

    pub(super) fn note_awaited(&self) {
        self.deliver(|state| !std::mem::replace(&mut state.mail.awaited, true));
    }

    /// After the task has ended the command is dropped, which its reply's receiver notices.
    pub(super) fn post(&self, command: Command) {
        self.deliver(|state| {
            state.mail.commands.push(command);
            true
        });
    }

    fn deliver(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = lock(&self.state);
        let ring = !state.closed && change(&mut state);
        drop(state);
        if ring {
            self.bell.notify_one();
        }
    }

    /// Swaps the mail for `empty`, and says whether the task must look again soon.
    pub(super) fn collect(&self, empty: &mut Mail, may_doze: bool) -> bool {
        let mut state = lock(&self.state);
        std::mem::swap(&mut state.mail, empty);
        state.dozing = may_doze && !empty.touched.is_empty();
        state.dozing
    }

    pub(super) fn note_setback(&self, error: Option<Error>) {
        lock(&self.state).setback = error;
    }

    pub(super) fn setback(&self) -> Option<Error> {
        lock(&self.state).setback.clone()
    }

    pub(super) fn close(&self) -> Mail {
        let mut state = lock(&self.state);
        state.closed = true;
        std::mem::take(&mut state.mail)
    }
}

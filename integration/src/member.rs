//! A group member of another client, running in the background.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use futures_util::future::BoxFuture;

use crate::{Stored, in_time};

/// A topic's name and a partition's number.
pub type Partition = (String, i32);

/// Something that happened to a member.
#[derive(Clone, Debug)]
pub struct MemberEvent {
    /// By the wall clock, which all processes of a test share.
    pub at: SystemTime,
    /// What happened.
    pub change: Change,
}

/// What can happen to a member.
#[derive(Clone, Debug)]
pub enum Change {
    /// It owns these, beside those that it had.
    Assigned(Vec<Partition>),
    /// It has committed, and is letting these go.
    Revoked(Vec<Partition>),
    /// These were taken from it.
    Lost(Vec<Partition>),
    /// It read these.
    Records(Vec<Stored>),
    /// The commit before a revocation was refused, so the next owner may repeat records.
    CommitFailed(String),
    /// It stopped with this error.
    Failed(String),
}

/// The events of one member, oldest first.
#[derive(Clone, Default)]
pub(crate) struct History(Arc<Mutex<Vec<MemberEvent>>>);

/// Tells a member to leave as soon as it is called. The future ends once the member has left.
pub(crate) type Leave = Box<dyn FnOnce() -> BoxFuture<'static, ()> + Send + Sync>;

/// A Java or librdkafka consumer in a group. It reads all the time, commits what it has read
/// every 200 ms and before each revocation, and leaves when dropped.
pub struct Member {
    history: History,
    leave: Option<Leave>,
}

impl Member {
    pub(crate) fn new(history: History, leave: Leave) -> Self {
        Self { history, leave: Some(leave) }
    }

    /// All that has happened so far.
    pub fn events(&self) -> Vec<MemberEvent> {
        self.history.lock().clone()
    }

    /// The partitions that it owns now. Panics if it has failed.
    pub fn assignment(&self) -> BTreeSet<Partition> {
        let mut owned = BTreeSet::new();
        self.replay(|change| match change {
            Change::Assigned(new) => owned.extend(new.iter().cloned()),
            Change::Revoked(gone) | Change::Lost(gone) => owned.retain(|p| !gone.contains(p)),
            _ => {}
        });
        owned
    }

    /// All that it has read, in that order. Panics if it has failed.
    pub fn records(&self) -> Vec<Stored> {
        let mut all = Vec::new();
        self.replay(|change| {
            if let Change::Records(records) = change {
                all.extend_from_slice(records);
            }
        });
        all
    }

    /// How many records it has read, without copying them. Panics if it has failed.
    pub fn record_count(&self) -> usize {
        let mut count = 0;
        self.replay(|change| {
            if let Change::Records(records) = change {
                count += records.len();
            }
        });
        count
    }

    /// Commits and leaves the group. Its history can still be read.
    pub async fn leave(&mut self) {
        if let Some(leave) = self.leave.take() {
            in_time("a member to leave", leave()).await;
        }
    }

    fn replay(&self, mut visit: impl FnMut(&Change)) {
        for event in self.history.lock().iter() {
            if let Change::Failed(error) = &event.change {
                panic!("a peer's group member failed: {error}");
            }
            visit(&event.change);
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Some(leave) = self.leave.take() {
            drop(leave());
        }
    }
}

impl History {
    pub(crate) fn push(&self, at: SystemTime, change: Change) {
        self.lock().push(MemberEvent { at, change });
    }

    fn lock(&self) -> MutexGuard<'_, Vec<MemberEvent>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

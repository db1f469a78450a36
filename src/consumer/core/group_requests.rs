//! What the core has to say to the group member, in order.
//!
//! A broker accepts a lower offset after a higher one. So offsets are read and queued here in one
//! hold of the lock, and one task, the committer, passes them on. A release or a leave therefore
//! also follows the commit that was made before it.

use std::time::Duration;

use tokio::sync::oneshot;

use super::partition::CommitId;
use crate::consumer::group::{Commit, Subscription};
use crate::consumer::offset::Offset;
use crate::error::Result;
use crate::topic::TopicPartition;

pub(crate) type Offsets = Vec<(TopicPartition, Offset)>;

pub(crate) enum GroupRequest {
    Subscribe(Subscription),
    Unsubscribe,
    /// With the caller who waits for the outcome, if there is one.
    Commit(CommitRequest, Option<oneshot::Sender<Result<()>>>),
    /// Dropping the sender tells the member that the revoked partitions may go.
    Release(oneshot::Sender<()>),
    /// The application has stopped reading, so the member leaves until `Resume`.
    Stall,
    Resume,
    Close {
        last_commit: Option<CommitRequest>,
        timeout: Duration,
    },
}

pub(crate) struct CommitRequest {
    pub(crate) commits: Vec<Commit>,
    /// Goes back to the core with the outcome.
    pub(crate) sent: SentCommit,
}

pub(crate) struct SentCommit {
    pub(super) id: CommitId,
    pub(super) offsets: Offsets,
    pub(super) purpose: Purpose,
    /// It only repeats what the group holds already, so no work is at stake.
    pub(super) is_renewal: bool,
}

impl SentCommit {
    /// Whether a reader will repeat the commit as soon as it hears of a failure.
    pub(crate) fn is_retried_at_once(&self) -> bool {
        self.purpose == Purpose::BeforeDelivery
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The application called for it, and gets the outcome.
    Explicit,
    Automatic,
    Closing,
    /// At-most-once delivery waits for it.
    BeforeDelivery,
}

#[derive(Default)]
pub(super) struct GroupRequests {
    queued: Vec<GroupRequest>,
    has_new: bool,
}

impl GroupRequests {
    pub(super) fn push(&mut self, request: GroupRequest) {
        self.queued.push(request);
        self.has_new = true;
    }

    /// Whether any were pushed since the last call.
    pub(super) fn take_has_new(&mut self) -> bool {
        std::mem::take(&mut self.has_new)
    }

    pub(super) fn take(&mut self) -> Vec<GroupRequest> {
        std::mem::take(&mut self.queued)
    }
}

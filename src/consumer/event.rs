//! What a consumer tells the application, in order with its records.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::engine::{Answer, Shared, Tenure};
use super::{Batch, Offset};
use crate::error::Error;
use crate::topic::TopicPartition;

/// One item from [`Consumer::next_event`](super::Consumer::next_event).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Records of one partition.
    Records(Batch),
    /// A rebalance has ended, and these partitions are new to this member.
    Assigned(Assignment),
    /// The group wants these partitions back. They deliver nothing more, and can still be
    /// committed.
    Revoked(Revocation),
    /// These partitions may already belong to another member. Work on them cannot be committed.
    Lost(Vec<TopicPartition>),
    /// Everything in the partition has been handed over, for now. It is sent only with
    /// [`end_of_partition_events`](super::ConsumerBuilder::end_of_partition_events).
    #[non_exhaustive]
    EndOfPartition {
        /// The partition that ran out.
        partition: TopicPartition,
        /// The position reached.
        offset: i64,
    },
    /// The consumer chose a partition's position by itself.
    Reset(Reset),
    /// An automatic commit has ended. Failures are always sent, and successes only with
    /// [`commit_events`](super::ConsumerBuilder::commit_events).
    Committed(CommitReport),
}

/// Newly assigned partitions, which deliver nothing until this is dropped.
///
/// While holding it, call [`seek`](super::Consumer::seek) to choose where a partition starts,
/// [`pause`](super::Consumer::pause), or [`queue`](super::Consumer::queue).
pub struct Assignment {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) tenure: Tenure,
    pub(super) shared: Arc<Shared>,
}

impl Assignment {
    /// The partitions that were added, in order. There may be none.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.shared.lock().start_delivery(&self.partitions, self.tenure);
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Assignment").field(&self.partitions).finish()
    }
}

/// Partitions on their way to another member. The rebalance waits until this is dropped.
///
/// While holding it, finish work and mark it done, or commit. With automatic commits on, whatever
/// is done at the drop is committed before the partitions are released.
pub struct Revocation {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) deadline: tokio::time::Instant,
    pub(super) answer: oneshot::Sender<Answer>,
}

impl Revocation {
    /// The partitions being taken away, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// When the consumer stops waiting and lets the partitions go. It leaves time for a commit
    /// before the group's own timeout.
    pub fn deadline(&self) -> Instant {
        self.deadline.into_std()
    }

    /// Answers as [`recv`](super::Consumer::recv) does: the partitions go once no task holds an
    /// unfinished record of theirs, or when the
    /// [`revocation_grace`](super::ConsumerBuilder::revocation_grace) ends.
    pub fn release_when_done(self) {
        // Nobody listens once the deadline has passed.
        let _ = self.answer.send(Answer::WhenDone);
    }
}

impl fmt::Debug for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Revocation").field(&self.partitions).finish()
    }
}

/// A position that neither a commit nor the application chose.
#[derive(Debug, Clone)]
pub struct Reset {
    pub(super) partition: TopicPartition,
    pub(super) reason: ResetReason,
    pub(super) from: Option<i64>,
    pub(super) to: i64,
}

impl Reset {
    /// The partition that moved.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Why it moved.
    pub fn reason(&self) -> ResetReason {
        self.reason
    }

    /// The position before, if there was one.
    pub fn previous(&self) -> Option<i64> {
        self.from
    }

    /// The new position.
    pub fn offset(&self) -> i64 {
        self.to
    }
}

/// Why a position was reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetReason {
    /// The partition has no committed offset.
    NoCommit,
    /// The position was outside the log, usually because retention deleted its records.
    OutOfRange,
    /// A new leader lacks records that were already read. Reading goes on where the logs part.
    Truncated,
    /// The topic was deleted and made again. Reading goes on at the new topic's beginning, unless
    /// another member has had the partition since and committed it.
    TopicRecreated,
    /// The bootstrap address has come to lead to another cluster. Reading goes on at the commit that
    /// the group has there, or else where the reset policy says.
    ClusterChanged,
}

/// The outcome of an automatic commit.
#[derive(Debug, Clone)]
pub struct CommitReport {
    pub(super) offsets: Vec<(TopicPartition, Offset)>,
    pub(super) error: Option<Error>,
}

impl CommitReport {
    /// The offsets that were sent.
    pub fn offsets(&self) -> &[(TopicPartition, Offset)] {
        &self.offsets
    }

    /// The first failure, if any partition failed.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

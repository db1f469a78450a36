//! What a consumer tells the application, in order with its records.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::consumer::batch::Batch;
use crate::consumer::core::{RevocationAnswer, RevocationId};
use crate::consumer::offset::{AssignmentEpoch, Offset};
use crate::consumer::reset::Reset;
use crate::consumer::tasks::Shared;
use crate::error::Error;
use crate::topic::TopicPartition;

/// One item from [`Consumer::next_event`](super::Consumer::next_event).
///
/// ```no_run
/// # async fn example(consumer: milena::consumer::Consumer) -> milena::Result<()> {
/// use milena::consumer::Event;
///
/// loop {
///     match consumer.next_event().await {
///         Ok(Event::Records(batch)) => {
///             println!("{} records", batch.len());
///             batch.done();
///         }
///         Ok(Event::Assigned(assignment)) => println!("got {:?}", assignment.partitions()),
///         Ok(Event::Revoked(revocation)) => println!("giving up {:?}", revocation.partitions()),
///         Ok(_) => {}
///         Err(error) if error.is_fatal() => return Err(error),
///         Err(error) => eprintln!("{error}"),
///     }
/// }
/// # }
/// ```
#[doc(alias("ConsumerRebalanceListener", "ConsumerContext"))]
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
    partitions: Vec<TopicPartition>,
    epoch: AssignmentEpoch,
    shared: Arc<Shared>,
}

impl Assignment {
    pub(super) fn new(
        shared: Arc<Shared>,
        partitions: Vec<TopicPartition>,
        epoch: AssignmentEpoch,
    ) -> Self {
        Self { partitions, epoch, shared }
    }

    /// The partitions that were added, in order. There may be none.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.shared.lock().accept_assignment(&self.partitions, self.epoch);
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
    partitions: Vec<TopicPartition>,
    deadline: tokio::time::Instant,
    id: RevocationId,
    answer: RevocationAnswer,
    shared: Arc<Shared>,
}

impl Revocation {
    pub(super) fn new(
        shared: Arc<Shared>,
        id: RevocationId,
        partitions: Vec<TopicPartition>,
        deadline: tokio::time::Instant,
    ) -> Self {
        Self { partitions, deadline, id, answer: RevocationAnswer::ReleaseNow, shared }
    }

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
    pub fn release_when_done(mut self) {
        self.answer = RevocationAnswer::ReleaseWhenDone;
    }
}

impl Drop for Revocation {
    fn drop(&mut self) {
        self.shared.lock().answer_revocation(self.id, self.answer);
    }
}

impl fmt::Debug for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Revocation").field(&self.partitions).finish()
    }
}

/// The outcome of an automatic commit.
#[derive(Debug, Clone)]
pub struct CommitReport {
    offsets: Vec<(TopicPartition, Offset)>,
    error: Option<Error>,
}

impl CommitReport {
    pub(super) fn new(offsets: Vec<(TopicPartition, Offset)>, error: Option<Error>) -> Self {
        Self { offsets, error }
    }

    /// The offsets that were sent.
    pub fn offsets(&self) -> &[(TopicPartition, Offset)] {
        &self.offsets
    }

    /// The first failure, if any partition failed.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

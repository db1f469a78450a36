//! Choosing partitions, and seeking and pausing them. None of these calls waits for a broker.

use std::collections::BTreeMap;

use super::Consumer;
use crate::consumer::group::Subscription;
use crate::consumer::offset::Offset;
use crate::consumer::position::Position;
use crate::consumer::status::PartitionStatus;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, check_name};

impl Consumer {
    /// Joins the group to read these topics, in place of any earlier subscription.
    pub fn subscribe(&self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let subscription = Subscription::new(topics, None)?;
        self.core().subscribe(subscription)
    }

    /// Like [`subscribe`](Self::subscribe), for `topics` and for every topic, present or future,
    /// whose whole name matches the regular expression.
    pub fn subscribe_with_pattern(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
        pattern: &str,
    ) -> Result<()> {
        let subscription = Subscription::new(topics, Some(pattern))?;
        self.core().subscribe(subscription)
    }

    /// Gives up all partitions through an ordinary revocation, which the next read answers, and
    /// then leaves the group.
    pub fn unsubscribe(&self) {
        self.core().unsubscribe();
    }

    /// Adds partitions to read without group management, each from its own position. With a group
    /// id they can still be committed. It fails, and adds none, if the consumer is subscribed or
    /// one of them is assigned already.
    pub fn assign<P: Into<TopicPartition>>(
        &self,
        partitions: impl IntoIterator<Item = (P, Position)>,
    ) -> Result<()> {
        let mut starts = BTreeMap::new();
        for (partition, position) in partitions {
            starts.insert(checked(partition)?, position.check()?);
        }
        self.core().assign(starts)
    }

    /// Stops reading partitions that were added by [`assign`](Self::assign). If commits are
    /// automatic, what is done is committed in the background.
    pub fn unassign(
        &self,
        partitions: impl IntoIterator<Item: Into<TopicPartition>>,
    ) -> Result<()> {
        let partitions: Vec<_> = partitions.into_iter().map(Into::into).collect();
        self.core().unassign(&partitions)
    }

    /// The partitions that the consumer has now, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.core().assignment()
    }

    /// Moves a partition's position. Nothing fetched before is delivered after this returns.
    ///
    /// Commits follow the seek, backwards too, but still wait for unfinished records before the
    /// new position. Between subscribing and the first partitions' arrival, a seek is kept for that
    /// assignment. At any other time the partition must be assigned.
    #[doc(alias("seekToBeginning", "seekToEnd"))]
    pub fn seek(&self, partition: impl Into<TopicPartition>, position: Position) -> Result<()> {
        let (partition, position) = (checked(partition)?, position.check()?);
        self.core().seek(partition, position)
    }

    /// [`seek`](Self::seek)s every partition. With [`Position::Committed`], this is the rewind
    /// after an aborted transaction.
    pub fn seek_all(&self, position: Position) -> Result<()> {
        self.core().seek_all(position.check()?)
    }

    /// Stops delivery from these partitions at once. What was fetched is kept for
    /// [`resume`](Self::resume). A pause ends when the partition is revoked.
    ///
    /// If one of them is not assigned, the others are paused all the same.
    pub fn pause(&self, partitions: impl IntoIterator<Item: Into<TopicPartition>>) -> Result<()> {
        self.set_paused(partitions.into_iter().map(Into::into).collect(), true)
    }

    /// Goes on from where [`pause`](Self::pause) stopped. It does nothing to a partition that is
    /// not paused. If one of them is not assigned, the others are resumed all the same.
    pub fn resume(&self, partitions: impl IntoIterator<Item: Into<TopicPartition>>) -> Result<()> {
        self.set_paused(partitions.into_iter().map(Into::into).collect(), false)
    }

    /// Gives up the records of the unreadable batch at which a partition has stopped, and returns
    /// the offset at which it goes on. Commits then pass the batch as if it were done.
    ///
    /// Where the batch's end is in doubt it skips too little, and the error comes again.
    pub fn skip_corrupt(&self, partition: impl Into<TopicPartition>) -> Result<i64> {
        let partition = partition.into();
        self.core().skip_corrupt(&partition)
    }

    /// The position, lag, watermarks and more of every assigned partition, from memory.
    pub fn status(&self) -> Vec<PartitionStatus> {
        self.core().status()
    }

    /// The [`status`](Self::status) of one partition, if it is assigned.
    pub fn status_of(&self, partition: impl Into<TopicPartition>) -> Option<PartitionStatus> {
        self.core().status_of(&partition.into())
    }

    /// Like [`seek`](Self::seek), but gives up the records that are delivered and not done.
    pub(crate) fn skip_to(&self, partition: &TopicPartition, position: Position) -> Result<()> {
        let position = position.check()?;
        self.core().skip_to(partition, position)
    }

    /// Counts the records from this one on as never delivered, so that the last commit before the
    /// partition goes leaves them to its next owner.
    pub(crate) fn give_back(&self, partition: &TopicPartition, from: &Offset) {
        self.core().give_back(partition, from);
    }

    /// The memory that has left the consumer's budget, but that delivered records keep alive.
    pub(crate) fn bytes_kept_alive(&self) -> usize {
        self.shared().kept_alive().bytes()
    }

    fn set_paused(&self, partitions: Vec<TopicPartition>, paused: bool) -> Result<()> {
        self.core().set_paused(&partitions, paused)
    }
}

/// Refuses a partition that cannot exist, before it spoils a request shared with others.
pub(super) fn checked(partition: impl Into<TopicPartition>) -> Result<TopicPartition> {
    let partition = partition.into();
    check_name(partition.topic())?;
    if partition.partition() < 0 {
        let error = Error::new(ErrorKind::InvalidInput, "partitions are numbered from 0");
        return Err(error.in_partition(&partition));
    }
    Ok(partition)
}

//! The offset store, and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use milena::consumer::{Offset as Stored, PartitionStatus, Position, Record, Reset, ResetReason};
use milena::{ErrorKind, TopicPartition};

use super::CommitMode;
use super::book::{Assigned, Book};
use super::session::Session;
use crate::client::{Event, persist};
use crate::error::{KafkaError, RDKafkaErrorCode as Code, code_of};
use crate::topic_partition_list::TopicPartitionListElem;
use crate::util::Timeout;
use crate::wait::Deadline;
use crate::{Offset, TopicPartitionList};

pub(super) type Offsets = Vec<(TopicPartition, Stored)>;

/// librdkafka has a position only once something has been read.
pub(super) fn progress(status: &PartitionStatus) -> Option<i64> {
    status.position().filter(|_| status.position() > status.start())
}

/// What an entry asks to store or commit. The other kinds of offset ask for nothing.
pub(super) fn wanted(entry: &TopicPartitionListElem<'_>) -> Option<Stored> {
    let Offset::Offset(offset) = entry.offset() else { return None };
    Some(Stored::new(offset).with_metadata(entry.metadata()))
}

impl Session {
    pub(super) fn store(&self, topic: &str, partition: i32, offset: Stored) -> Result<(), Code> {
        let mut book = self.book();
        let assigned = book.find(topic, partition).ok_or(Code::State)?;
        assigned.stored = Some(offset).filter(|it| it.offset() >= 0);
        if self.auto_store {
            self.has_overrides.store(true, Relaxed);
        }
        Ok(())
    }

    /// It fails only if none could be stored. Each entry has its own error.
    pub(super) fn store_all(&self, list: &TopicPartitionList) -> Result<(), Code> {
        if self.auto_store {
            return Err(Code::InvalidArgument);
        }
        let mut outcome = None;
        for entry in list.iter() {
            let offset = wanted(&entry).unwrap_or(Stored::new(-1));
            let stored = self.store(entry.topic(), entry.partition(), offset);
            entry.put_error(stored.err());
            outcome = Some(outcome.unwrap_or(stored).or(stored));
        }
        outcome.unwrap_or(Ok(()))
    }

    /// Handing over a record stores its offset, in place of one that the application stored.
    #[inline]
    pub(super) fn note_handed_over(&self, record: &Record) {
        if self.has_overrides.load(Relaxed)
            && let Some(assigned) = self.book().find(record.topic(), record.partition())
        {
            assigned.stored = None;
        }
    }

    /// An offset that was stored for one log must not be committed to another.
    pub(super) fn note_reset(&self, reset: &Reset) {
        let name = reset.partition();
        let is_replaced = match reset.reason() {
            ResetReason::ClusterChanged => !self.keep_position(name, reset.previous()),
            reason => reason == ResetReason::TopicRecreated,
        };
        if is_replaced && let Some(assigned) = self.book().find(name.topic(), name.partition()) {
            assigned.stored = None;
        }
    }

    /// Under `auto.offset.reset=error`, a change of cluster comes as a missing offset that has a
    /// position. Says whether the error was one that librdkafka does not give.
    pub(super) fn absorb(&self, error: &milena::Error) -> bool {
        let name =
            error.topic().zip(error.partition()).filter(|_| error.kind() == ErrorKind::NoOffset);
        name.is_some_and(|name| self.keep_position(&name.into(), error.offset()))
    }

    /// librdkafka reads on at the same offset in another cluster. A group's partitions are lost
    /// there as here, and then start from the new cluster's commits.
    fn keep_position(&self, name: &TopicPartition, position: Option<i64>) -> bool {
        let is_by_hand = self.book().by_hand.contains(name);
        let seek = |offset| self.native.seek(name, Position::Offset(offset)).is_ok();
        is_by_hand && position.is_some_and(seek)
    }

    pub(super) fn stored(&self, assigned: &Assigned, status: &PartitionStatus) -> Option<Stored> {
        let automatic = progress(status).filter(|_| self.auto_store).map(Stored::new);
        assigned.stored.clone().or(automatic)
    }

    /// As in librdkafka, a stored offset never takes the group's back.
    pub(super) fn uncommitted(
        &self,
        book: &Book,
        include: impl Fn(&PartitionStatus) -> bool,
    ) -> Offsets {
        let statuses = self.native.status();
        // These have the leader epoch, by which the next reader notices a truncated log.
        let mut positions = BTreeMap::from_iter(self.native.done_offsets());
        let offsets = statuses.iter().filter(|status| include(status)).filter_map(|status| {
            let assigned = book.get(status.partition())?;
            let stored = self.stored(assigned, status)?;
            let same = |it: &Stored| assigned.stored.is_none() && it.offset() == stored.offset();
            let stored = positions.remove(&assigned.name).filter(same).unwrap_or(stored);
            (Some(stored.offset()) > status.committed()).then(|| (assigned.name.clone(), stored))
        });
        offsets.collect()
    }

    pub(super) async fn commit_every(self: Arc<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let book = self.book();
            if !book.is_lost && *self.commits.borrow() == 0 {
                // Leaves out a partition that was lost and is offered again, unseen so far.
                self.commit_unawaited(&book, self.uncommitted(&book, |it| it.done().is_some()));
            }
        }
    }

    /// Commits these offsets, or with `None` the stored ones.
    pub(super) fn commit(&self, offsets: Option<Offsets>, mode: CommitMode) -> Result<(), Code> {
        let book = self.group_book()?;
        let offsets = offsets.unwrap_or_else(|| self.uncommitted(&book, |_| true));
        match mode {
            CommitMode::Async => self.commit_unawaited(&book, offsets),
            CommitMode::Sync if book.is_lost => return Err(Code::AssignmentLost),
            CommitMode::Sync if offsets.is_empty() => return Err(Code::NoOffset),
            CommitMode::Sync => {
                let commit = self.send(&book, offsets);
                drop(book);
                // milena gives up after a minute.
                Deadline::after(Timeout::Never).block_on(commit).transpose()?;
            }
        }
        Ok(())
    }

    pub(super) fn commit_unawaited(&self, book: &Book, offsets: Offsets) {
        if offsets.is_empty() {
            return;
        }
        let mut list = TopicPartitionList::with_capacity(offsets.len());
        for (name, it) in &offsets {
            list.push(name.clone(), Offset::Offset(it.offset())).set_metadata(it.metadata());
        }
        let commit = self.send(book, offsets);
        let (events, commits) = (self.events.clone(), self.commits.clone());
        commits.send_modify(|count| *count += 1);
        self.runtime.spawn(async move {
            let outcome = commit.await;
            list.iter().for_each(|entry| entry.put_error(outcome.err()));
            events.push(Event::Committed(outcome.map_err(KafkaError::ConsumerCommit), list));
            commits.send_modify(|count| *count -= 1);
        });
    }

    /// Called under the book's lock, so that commits leave in the order of their offsets.
    fn send(
        &self,
        book: &Book,
        mut offsets: Offsets,
    ) -> impl Future<Output = Result<(), Code>> + use<> {
        let count = offsets.len();
        if book.is_lost {
            offsets.clear();
        } else if book.is_subscribed() && count > 1 {
            // milena would refuse all of them for one that belongs to another member.
            let owned = BTreeSet::from_iter(self.native.assignment());
            offsets.retain(|(name, _)| owned.contains(name));
        }
        let rest = if offsets.len() < count { Err(Code::AssignmentLost) } else { Ok(()) };
        let commit = self.native.commit_offsets(offsets);
        async move {
            commit.await.map_err(|error| match (error.kind(), error.code()) {
                (ErrorKind::Timeout | ErrorKind::Connection, None) => Code::WaitingForCoordinator,
                _ => code_of(&error),
            })?;
            rest
        }
    }

    pub(super) fn positions(&self) -> Result<TopicPartitionList, Code> {
        let book = self.group_book()?;
        let statuses = self.native.status();
        let reached = BTreeMap::from_iter(statuses.iter().map(|it| (it.partition(), progress(it))));
        Ok(TopicPartitionList::of(book.all().map(|it| {
            let offset = reached.get(&it.name).copied().flatten();
            (it.name.clone(), offset.map_or(Offset::Invalid, Offset::Offset))
        })))
    }

    pub(super) fn committed(
        &self,
        list: TopicPartitionList,
        deadline: Deadline,
    ) -> Result<TopicPartitionList, Code> {
        drop(self.group_book()?);
        if list.count() == 0 {
            return Ok(list);
        }
        let found = persist(deadline, async || self.native.committed(list.names()).await);
        let found = found.ok_or(Code::OperationTimedOut)?.map_err(|error| code_of(&error))?;
        for mut entry in list.iter() {
            let found = found.get(entry.name());
            entry.put_offset(found.map_or(Offset::Invalid, |it| Offset::Offset(it.offset())));
            entry.set_metadata(found.map_or("", Stored::metadata));
        }
        Ok(list)
    }
}

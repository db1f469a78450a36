//! The offset store, and commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::TryFutureExt;
use milena::consumer::{Offset as Stored, PartitionStatus, Position, Record, Reset, ResetReason};
use milena::{ErrorKind, TopicPartition};

use super::CommitMode;
use super::inner::ConsumerInner;
use super::state::{Assigned, AssignmentState};
use crate::client::{Event, retry_until};
use crate::error::{KafkaError, RDKafkaErrorCode as Code, code_of};
use crate::statistics::size_of_message;
use crate::topic_partition_list::TopicPartitionListElem;
use crate::util::Timeout;
use crate::wait::Deadline;
use crate::{Offset, TopicPartitionList};

pub(super) type Offsets = Vec<(TopicPartition, Stored)>;

/// The offset that an entry asks to store or commit. Logical offsets such as `End` give `None`.
pub(super) fn offset_to_store(entry: &TopicPartitionListElem<'_>) -> Option<Stored> {
    let Offset::Offset(offset) = entry.offset() else { return None };
    Some(Stored::new(offset).with_metadata(entry.metadata()))
}

impl ConsumerInner {
    pub(super) fn store(&self, topic: &str, partition: i32, offset: Stored) -> Result<(), Code> {
        let mut state = self.state();
        let assigned = state.find(topic, partition).ok_or(Code::State)?;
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
            let offset = offset_to_store(&entry).unwrap_or(Stored::new(-1));
            let stored = self.store(entry.topic(), entry.partition(), offset);
            entry.put_error(stored.err());
            outcome = Some(outcome.unwrap_or(stored).or(stored));
        }
        outcome.unwrap_or(Ok(()))
    }

    /// With `enable.auto.offset.store`, delivering a record stores its offset, which replaces one
    /// that the application stored.
    #[inline]
    pub(super) fn on_delivered(&self, record: &Record) {
        if let Some(received) = &self.received {
            let bytes = size_of_message(record.key(), record.value());
            received.add(record.topic(), record.partition(), 1, bytes);
        }
        if self.has_overrides.load(Relaxed)
            && let Some(assigned) = self.state().find(record.topic(), record.partition())
        {
            assigned.stored = None;
        }
    }

    /// Clears the stored offset when the topic was recreated or the cluster replaced, since it
    /// means nothing in the new log.
    pub(super) fn on_reset(&self, reset: &Reset) {
        let name = reset.partition();
        let is_replaced = match reset.reason() {
            ResetReason::ClusterChanged => !self.keep_position(name, reset.previous()),
            reason => reason == ResetReason::TopicRecreated,
        };
        if is_replaced && let Some(assigned) = self.state().find(name.topic(), name.partition()) {
            assigned.start_over();
        }
    }

    /// Under `auto.offset.reset=error`, milena reports a change of cluster as a `NoOffset` error
    /// that carries the old position. librdkafka gives no error there. Returns whether the position
    /// was kept, so that the error must be hidden.
    pub(super) fn recover_from_cluster_change(&self, error: &milena::Error) -> bool {
        let name =
            error.topic().zip(error.partition()).filter(|_| error.kind() == ErrorKind::NoOffset);
        name.is_some_and(|name| self.keep_position(&name.into(), error.offset()))
    }

    /// In another cluster, librdkafka goes on reading a manually assigned partition at the same
    /// offset. A group's partitions are lost, in both clients, and then start from the new
    /// cluster's commits.
    fn keep_position(&self, name: &TopicPartition, position: Option<i64>) -> bool {
        let is_manual = !self.state().offered.contains(name);
        let seek = |offset| self.native.seek(name, Position::Offset(offset)).is_ok();
        is_manual && position.is_some_and(seek)
    }

    pub(super) fn stored(&self, assigned: &Assigned, status: &PartitionStatus) -> Option<Stored> {
        let automatic = assigned.position(status).or(assigned.read_before_seek);
        assigned.stored.clone().or(automatic.filter(|_| self.auto_store).map(Stored::new))
    }

    /// The stored offsets that are ahead of the committed ones. As in librdkafka, a stored offset
    /// does not move the group's offset backwards while its partition is assigned.
    fn uncommitted(&self, state: &AssignmentState) -> Offsets {
        self.stored_offsets(state, |_, is_ahead| is_ahead)
    }

    /// `include` is told of each partition whether its stored offset is ahead of its commit.
    pub(super) fn stored_offsets(
        &self,
        state: &AssignmentState,
        include: impl Fn(&TopicPartition, bool) -> bool,
    ) -> Offsets {
        let statuses = self.native.status();
        // These have the leader epoch, by which the next reader notices a truncated log.
        let mut positions = BTreeMap::from_iter(self.native.done_offsets());
        let offsets = statuses.iter().filter_map(|status| {
            let assigned = state.get(status.partition())?;
            let stored = self.stored(assigned, status)?;
            let same = |it: &Stored| assigned.stored.is_none() && it.offset() == stored.offset();
            let stored = positions.remove(&assigned.name).filter(same).unwrap_or(stored);
            let is_ahead = Some(stored.offset()) > assigned.committed(status);
            include(&assigned.name, is_ahead).then(|| (assigned.name.clone(), stored))
        });
        offsets.collect()
    }

    pub(super) async fn commit_every(self: Arc<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let state = self.state();
            if !state.is_lost && *self.commits.borrow() == 0 {
                self.commit_async(&state, self.uncommitted(&state), Some(&state.names()));
            }
        }
    }

    /// Commits these offsets, or with `None` the stored ones.
    pub(super) fn commit(&self, offsets: Option<Offsets>, mode: CommitMode) -> Result<(), Code> {
        let state = self.group_state()?;
        let offsets = match (offsets, mode) {
            (Some(offsets), _) => offsets,
            (None, _) if !self.has_lost_partitions(&state) => self.uncommitted(&state),
            (None, CommitMode::Sync) => return Err(Code::AssignmentLost),
            (None, CommitMode::Async) => return Ok(()),
        };
        match mode {
            CommitMode::Async => self.commit_async(&state, offsets, None),
            CommitMode::Sync if offsets.is_empty() => return Err(Code::NoOffset),
            CommitMode::Sync => {
                let commit = self.send(&state, offsets);
                drop(state);
                // milena gives up after a minute.
                Deadline::after(Timeout::Never).block_on(commit).transpose()?;
            }
        }
        Ok(())
    }

    /// Whether the assignment is lost, whether or not the application has polled that event.
    pub(super) fn has_lost_partitions(&self, state: &AssignmentState) -> bool {
        state.is_lost || self.native.assignment().len() < state.all().count()
    }

    /// An automatic commit names the partitions that it is for. Its callback lists them all, and
    /// those with nothing to commit have no offset.
    pub(super) fn commit_async(
        &self,
        state: &AssignmentState,
        offsets: Offsets,
        automatic_for: Option<&[TopicPartition]>,
    ) {
        if offsets.is_empty() {
            return;
        }
        let mut listed =
            BTreeMap::from_iter(automatic_for.into_iter().flatten().map(|it| (it, None)));
        listed.extend(offsets.iter().map(|(name, it)| (name, Some(it))));
        let mut list = TopicPartitionList::with_capacity(listed.len());
        for (name, stored) in listed {
            let offset = stored.map_or(Offset::Invalid, |it| Offset::Offset(it.offset()));
            list.push(name.clone(), offset).set_metadata(stored.map_or("", Stored::metadata));
        }
        let is_automatic = automatic_for.is_some();
        let commit = self.send(state, offsets);
        let (events, commits) = (self.events.clone(), self.commits.clone());
        commits.send_modify(|count| *count += 1);
        self.runtime.spawn(async move {
            let outcome = commit.await;
            list.iter().for_each(|entry| entry.put_error(outcome.err()));
            let outcome = outcome.map_err(KafkaError::ConsumerCommit);
            events.push(Event::Committed { outcome, offsets: list, is_automatic });
            commits.send_modify(|count| *count -= 1);
        });
    }

    /// Called with the state locked, so that commits are queued in the order in which their offsets
    /// were read.
    fn send(
        &self,
        _locked: &AssignmentState,
        offsets: Offsets,
    ) -> impl Future<Output = Result<(), Code>> + use<> {
        self.native.commit_offsets(offsets).map_err(|error| match (error.kind(), error.code()) {
            (ErrorKind::Timeout | ErrorKind::Connection, None) => Code::WaitingForCoordinator,
            // librdkafka sends the commit of a member that has been dropped, and is told this.
            (ErrorKind::NotAssigned, None) => Code::UnknownMemberId,
            _ => code_of(&error),
        })
    }

    pub(super) fn positions(&self) -> Result<TopicPartitionList, Code> {
        let state = self.group_state()?;
        let statuses = self.native.status();
        let statuses = BTreeMap::from_iter(statuses.iter().map(|it| (it.partition(), it)));
        Ok(TopicPartitionList::of(state.all().map(|it| {
            let offset = statuses.get(&it.name).and_then(|status| it.position(status));
            (it.name.clone(), offset.map_or(Offset::Invalid, Offset::Offset))
        })))
    }

    pub(super) fn committed(
        &self,
        list: TopicPartitionList,
        deadline: Deadline,
    ) -> Result<TopicPartitionList, Code> {
        drop(self.group_state()?);
        if list.count() == 0 {
            return Ok(list);
        }
        let found = retry_until(deadline, async || self.native.committed(list.names()).await);
        let found = found.ok_or(Code::OperationTimedOut)?.map_err(|error| code_of(&error))?;
        for mut entry in list.iter() {
            let found = found.get(entry.name());
            entry.put_offset(found.map_or(Offset::Invalid, |it| Offset::Offset(it.offset())));
            entry.set_metadata(found.map_or("", Stored::metadata));
        }
        Ok(list)
    }
}

//! Guards that keep a history true however an application's future ends.

use std::collections::BTreeSet;

use milena::consumer::RecordRef;

use crate::history::{Content, Event, Id, Partition, Recorder, Role};
use crate::payload::{entry, place_of};

/// Records in an application's hands. Those that it does not finish count as dropped.
pub struct Work {
    history: Recorder,
    member: Id,
    records: Vec<(Partition, i64, Id)>,
    finished: bool,
}

impl Work {
    /// Reports the delivery of these records.
    pub fn new(
        history: &Recorder,
        member: Id,
        records: impl IntoIterator<Item = (Partition, i64, Content)>,
    ) -> Self {
        let records = records.into_iter().enumerate().map(|(nth, (partition, offset, content))| {
            history.record(Event::Delivered { member, partition, offset, content, nth });
            (partition, offset, content.id)
        });
        Self { history: history.clone(), member, records: records.collect(), finished: false }
    }

    pub(super) fn on<'a>(
        history: &Recorder,
        member: Id,
        records: impl IntoIterator<Item = RecordRef<'a>>,
    ) -> Self {
        let describe = |record: RecordRef<'_>| {
            (place_of(record.topic_partition()), record.offset(), entry(&record).content)
        };
        Self::new(history, member, records.into_iter().map(describe))
    }

    /// Drops one of the records.
    pub(super) fn spoil(&mut self, index: usize) {
        let (partition, offset, record) = self.records.remove(index);
        let member = self.member;
        self.history.record(Event::Handled { member, partition, offset, record, finished: false });
    }

    /// Reports the records as finished, which must come before they are marked done.
    pub fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let Self { member, finished, .. } = *self;
        for &(partition, offset, record) in &self.records {
            self.history.record(Event::Handled { member, partition, offset, record, finished });
        }
    }
}

/// A member, and the partitions that it has been told of. Dropping it releases them.
pub struct Tenant {
    history: Recorder,
    /// The member.
    pub id: Id,
    pub(super) owned: BTreeSet<Partition>,
}

impl Tenant {
    /// Reports a new member.
    pub fn join(history: &Recorder, role: Role) -> Self {
        let id = history.id();
        history.record(Event::Joined { member: id, role });
        Self { history: history.clone(), id, owned: BTreeSet::new() }
    }

    /// Reports an assignment.
    pub fn take(&mut self, partition: Partition) {
        self.owned.insert(partition);
        self.history.record(Event::Assigned { member: self.id, partition });
    }

    /// Reports that a partition is let go, or lost.
    pub fn release(&mut self, partition: Partition) {
        self.owned.remove(&partition);
        self.history.record(Event::Released { member: self.id, partition });
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.owned.clone().into_iter().for_each(|partition| self.release(partition));
    }
}

//! The work on a share group's records, with a guard that keeps a history true however it ends.

use std::time::Duration;

use milena::consumer::RecordRef;

use super::App;
use crate::history::{Event, Id, Recorder};
use crate::payload::{entry, place_of};
use crate::share_history::{ShareEvent, ShareGroup, Verdict};

/// Acquired records in an application's hands. Dropping it reports the verdict.
pub(super) struct ShareWork {
    history: Recorder,
    deliveries: Vec<Id>,
    pub(super) verdict: Verdict,
}

impl ShareWork {
    /// Reports the delivery of these records, which have one delivery count.
    pub(super) fn on<'a>(
        history: &Recorder,
        member: Id,
        records: impl IntoIterator<Item = RecordRef<'a>>,
        count: u32,
    ) -> Self {
        let report = |record: RecordRef<'_>| {
            let (delivery, content) = (history.id(), entry(&record).content);
            let (partition, offset) = (place_of(record.topic_partition()), record.offset());
            let event =
                ShareEvent::Delivered { delivery, member, partition, offset, content, count };
            history.record(Event::Share(event));
            delivery
        };
        let deliveries = records.into_iter().map(report).collect();
        Self { history: history.clone(), deliveries, verdict: Verdict::Cancelled }
    }

    /// Reports that the application has only itself to blame if these records come again.
    pub(super) fn neglect(&self) {
        for &delivery in &self.deliveries {
            self.history.record(Event::Share(ShareEvent::Neglected { delivery }));
        }
    }

    /// Reports the verdict, and gives the ids of the deliveries.
    pub(super) fn end(mut self, verdict: Verdict) -> Vec<Id> {
        self.verdict = verdict;
        self.deliveries.clone()
    }
}

impl Drop for ShareWork {
    fn drop(&mut self) {
        for &delivery in &self.deliveries {
            let verdict = self.verdict;
            self.history.record(Event::Share(ShareEvent::Ended { delivery, verdict }));
        }
    }
}

impl App {
    /// How long some work takes. While faults go on, it may take several times as long as a lock.
    pub(super) fn work_time(&mut self, group: ShareGroup) -> Duration {
        match self.rng.u8(..16) {
            0 if !self.healed.is_raised() => self.up_to(group.lock * 3),
            1..5 => Duration::ZERO,
            _ => self.up_to(self.timing.work),
        }
    }
}

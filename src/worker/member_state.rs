//! What one member shares with the handle: its consumer, and the partitions that it has.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use super::assignment::AssignedPartition;
use crate::consumer::{Consumer, PartitionStatus, Position};
use crate::error::Result;
use crate::sync::{Notify, lock};
use crate::topic::TopicPartition;

pub(super) struct MemberState {
    pub(super) consumer: Consumer,
    /// An assignment stays here while records are in flight under it, unless the partition is
    /// assigned again.
    assignments: Mutex<BTreeMap<TopicPartition, AssignedPartition>>,
    sought: Notify,
    has_had_assignment: AtomicBool,
    /// Each [`Waiting`] holds a clone.
    waits: Arc<()>,
    /// The partitions as they stood when the member left, for the last stats.
    last_status: OnceLock<Vec<PartitionStatus>>,
}

/// While this exists, the member's health says that its partitions are waiting.
pub(super) struct Waiting {
    _counted: Arc<()>,
}

impl MemberState {
    pub(super) fn new(consumer: Consumer) -> Self {
        Self {
            consumer,
            assignments: Mutex::default(),
            sought: Notify::default(),
            has_had_assignment: AtomicBool::new(false),
            waits: Arc::default(),
            last_status: OnceLock::new(),
        }
    }

    pub(super) fn assignments(&self) -> Vec<AssignedPartition> {
        lock(&self.assignments).values().cloned().collect()
    }

    pub(super) fn active(&self) -> Vec<AssignedPartition> {
        lock(&self.assignments).values().filter(|it| it.is_active()).cloned().collect()
    }

    pub(super) fn assignments_of(&self, names: &[TopicPartition]) -> Vec<AssignedPartition> {
        let assignments = lock(&self.assignments);
        names.iter().filter_map(|name| assignments.get(name).cloned()).collect()
    }

    pub(super) fn add(&self, assigned: AssignedPartition) {
        lock(&self.assignments).insert(assigned.name().clone(), assigned);
    }

    pub(super) fn forget_drained(&self) {
        lock(&self.assignments).retain(|_, it| it.is_active() || it.has_records_in_flight());
    }

    /// `None` if the partition is not this member's.
    pub(super) fn seek(&self, name: &TopicPartition, position: Position) -> Option<Result<()>> {
        let assignments = lock(&self.assignments);
        let assigned = assignments.get(name).filter(|it| it.is_active())?;
        let outcome = assigned.seek(&self.consumer, position);
        self.sought.notify_one();
        Some(outcome)
    }

    /// Waits until some partition may have been sought. Cancel-safe.
    pub(super) async fn sought(&self) {
        self.sought.notified().await;
    }

    pub(super) fn note_assignment(&self) {
        self.has_had_assignment.store(true, SeqCst);
    }

    pub(super) fn has_had_assignment(&self) -> bool {
        self.has_had_assignment.load(SeqCst)
    }

    pub(super) fn begin_waiting(&self) -> Waiting {
        Waiting { _counted: self.waits.clone() }
    }

    pub(super) fn is_waiting(&self) -> bool {
        Arc::strong_count(&self.waits) > 1
    }

    pub(super) fn note_leaving(&self) {
        self.last_status.get_or_init(|| self.consumer.status());
    }

    pub(super) fn has_left(&self) -> bool {
        self.last_status.get().is_some()
    }

    pub(super) fn status(&self) -> Vec<PartitionStatus> {
        self.last_status.get().cloned().unwrap_or_else(|| self.consumer.status())
    }
}

//! The partitions that a member owns, and the events that tell the consumer of each change.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::mem;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::MemberEvent;
use crate::consumer::offset::AssignmentEpoch;
use crate::error::Error;
use crate::topic::TopicPartition;

/// The partitions that the member owns, each with its assignment epoch.
///
/// Invariants:
///
/// - Each call of [`assign`](Self::assign) begins a new assignment epoch, for the partitions that
///   it adds.
/// - At most one revocation is in progress.
/// - Events are queued in the order of the changes.
pub(super) struct OwnedPartitions {
    /// Partitions stay here until their revocation has finished, so that they can be committed.
    owned: BTreeMap<TopicPartition, AssignmentEpoch>,
    revocation: Option<Revocation>,
    last_epoch: u64,
    rebalance_timeout: Duration,
    /// How much earlier than the rebalance timeout the consumer must release a revocation. The
    /// coordinator starts that timeout up to a heartbeat before the member learns of the rebalance.
    deadline_margin: Duration,
    events: Vec<MemberEvent>,
}

struct Revocation {
    partitions: BTreeSet<TopicPartition>,
    /// `None` once the consumer has released the partitions.
    release: Option<oneshot::Receiver<()>>,
    overdue_at: Instant,
}

impl OwnedPartitions {
    pub(super) fn new(rebalance_timeout: Duration, heartbeat_interval: Duration) -> Self {
        Self {
            owned: BTreeMap::new(),
            revocation: None,
            last_epoch: 0,
            rebalance_timeout,
            deadline_margin: heartbeat_interval.min(rebalance_timeout / 4),
            events: Vec::new(),
        }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> + Clone {
        self.owned.keys()
    }

    pub(super) fn epoch_of(&self, partition: &TopicPartition) -> Option<AssignmentEpoch> {
        self.owned.get(partition).copied()
    }

    pub(super) fn is_revoking(&self) -> bool {
        self.revocation.is_some()
    }

    /// Adds those of `partitions` that are new, and sends `Assigned` even if there are none.
    pub(super) fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        self.last_epoch += 1;
        let epoch = AssignmentEpoch::Group(self.last_epoch);
        let partitions: Vec<_> =
            partitions.into_iter().filter(|new| !self.owned.contains_key(new)).collect();
        self.owned.extend(partitions.iter().map(|new| (new.clone(), epoch)));
        self.events.push(MemberEvent::Assigned { partitions, epoch });
    }

    /// Starts to revoke the partitions for which `keep` is false, unless a revocation is in
    /// progress. Returns whether one now is, in which case the caller must wait and call again.
    pub(super) fn revoke_except(
        &mut self,
        keep: impl Fn(&TopicPartition) -> bool,
        now: Instant,
    ) -> bool {
        if self.is_revoking() {
            return true;
        }
        let partitions: BTreeSet<_> =
            self.partitions().filter(|owned| !keep(owned)).cloned().collect();
        if partitions.is_empty() {
            return false;
        }
        let (release, released) = oneshot::channel();
        let overdue_at = now + self.rebalance_timeout;
        self.events.push(MemberEvent::Revoking {
            partitions: partitions.iter().cloned().collect(),
            release,
            deadline: overdue_at - self.deadline_margin,
        });
        self.revocation = Some(Revocation { partitions, release: Some(released), overdue_at });
        true
    }

    /// Waits for the consumer to release the revocation. Cancel-safe.
    pub(super) async fn await_release(&mut self) {
        let Some(Revocation { release, .. }) = &mut self.revocation else { return pending().await };
        let Some(receiver) = release else { return pending().await };
        // Dropping the sender releases it too.
        let _ = receiver.await;
        *release = None;
    }

    /// Removes the released partitions once none of them is `busy` with a commit. Returns whether
    /// this call removed them.
    pub(super) fn finish_revocation(
        &mut self,
        busy: impl Fn(&BTreeSet<TopicPartition>) -> bool,
    ) -> bool {
        let finished = self.revocation.take_if(|it| it.release.is_none() && !busy(&it.partitions));
        let Some(revocation) = finished else { return false };
        self.owned.retain(|partition, _| !revocation.partitions.contains(partition));
        true
    }

    /// When the coordinator will have stopped waiting for the revocation under way.
    pub(super) fn overdue_at(&self) -> Option<Instant> {
        self.revocation.as_ref().map(|revocation| revocation.overdue_at)
    }

    /// Gives up everything at once, because another member may own it already.
    pub(super) fn lose(&mut self) {
        self.revocation = None;
        if !self.owned.is_empty() {
            self.events.push(MemberEvent::Lost(mem::take(&mut self.owned).into_keys().collect()));
        }
    }

    /// Queues an error for the application, in order with the changes.
    pub(super) fn report(&mut self, error: Error) {
        self.events.push(MemberEvent::Failed(error));
    }

    pub(super) fn take_events(&mut self) -> Vec<MemberEvent> {
        mem::take(&mut self.events)
    }
}

//! The partitions that a member owns, and the events that tell the consumer of each change.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::mem;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{MemberEvent, Ownership};
use crate::error::Error;
use crate::topic::TopicPartition;

pub(super) struct Holdings {
    /// Partitions stay here until their revocation has finished, so that they can be committed.
    owned: BTreeMap<TopicPartition, Ownership>,
    revocation: Option<Revocation>,
    grants: u64,
    rebalance_timeout: Duration,
    /// The coordinator's clock starts before the member hears of a rebalance, by about this much.
    head_start: Duration,
    events: Vec<MemberEvent>,
}

struct Revocation {
    partitions: BTreeSet<TopicPartition>,
    /// `None` once the consumer has answered.
    release: Option<oneshot::Receiver<()>>,
    overdue_at: Instant,
}

impl Holdings {
    pub(super) fn new(rebalance_timeout: Duration, heartbeat_interval: Duration) -> Self {
        Self {
            owned: BTreeMap::new(),
            revocation: None,
            grants: 0,
            rebalance_timeout,
            head_start: heartbeat_interval.min(rebalance_timeout / 4),
            events: Vec::new(),
        }
    }

    pub(super) fn owned(&self) -> impl Iterator<Item = &TopicPartition> + Clone {
        self.owned.keys()
    }

    pub(super) fn ownership(&self, partition: &TopicPartition) -> Option<Ownership> {
        self.owned.get(partition).copied()
    }

    pub(super) fn is_revoking(&self) -> bool {
        self.revocation.is_some()
    }

    /// Takes those of `partitions` that are new, and announces them even if there are none.
    pub(super) fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        self.grants += 1;
        let ownership = Ownership(self.grants);
        let partitions: Vec<_> =
            partitions.into_iter().filter(|new| !self.owned.contains_key(new)).collect();
        self.owned.extend(partitions.iter().map(|new| (new.clone(), ownership)));
        self.events.push(MemberEvent::Assigned { partitions, ownership });
    }

    /// Starts to revoke what `keep` refuses, unless a revocation is under way. Returns whether the
    /// member must wait, and then ask again.
    pub(super) fn shrink(&mut self, keep: impl Fn(&TopicPartition) -> bool, now: Instant) -> bool {
        if self.is_revoking() {
            return true;
        }
        let partitions: BTreeSet<_> = self.owned().filter(|owned| !keep(owned)).cloned().collect();
        if partitions.is_empty() {
            return false;
        }
        let (release, released) = oneshot::channel();
        let overdue_at = now + self.rebalance_timeout;
        self.events.push(MemberEvent::Revoking {
            partitions: partitions.iter().cloned().collect(),
            release,
            deadline: overdue_at - self.head_start,
        });
        self.revocation = Some(Revocation { partitions, release: Some(released), overdue_at });
        true
    }

    /// Waits for the consumer's answer to a revocation. Cancel-safe.
    pub(super) async fn await_release(&mut self) {
        let Some(Revocation { release, .. }) = &mut self.revocation else { return pending().await };
        let Some(receiver) = release else { return pending().await };
        // A dropped sender is an answer too.
        let _ = receiver.await;
        *release = None;
    }

    /// Lets go of released partitions once none of them is `busy` with a commit. Returns whether
    /// it has just done so.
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

//! What a handle shares with its run. It exists before the run starts, and outlives it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::assignment::{AssignedPartition, Hold};
use super::health::RunningCalls;
use super::limiter::{CallLimiter, Limits};
use super::member_state::MemberState;
use super::stats::RunMetrics;
use crate::Client;
use crate::consumer::Consumer;
use crate::error::Error;
use crate::share::ShareConsumer;
use crate::sync::{Flag, Notify, lock};
use crate::topic::TopicPartition;

/// Locks are taken in this order: `pauses`, a member's assignments, a partition's holds, and the
/// consumer's own.
#[derive(Default)]
pub(super) struct Control {
    /// `None` in a call that a test has made up.
    pub(super) client: Option<Client>,
    pub(super) limiter: CallLimiter,
    pub(super) metrics: Mutex<RunMetrics>,
    pub(super) running_calls: RunningCalls,
    pauses: Mutex<Pauses>,
    /// The pauses or the limits have changed.
    changed: Notify,
    /// Emptied when the run ends, so that a handle keeps no consumer open.
    members: Mutex<Vec<Arc<MemberState>>>,
    /// A queue consumer has this in their place.
    share_member: Mutex<Option<ShareConsumer>>,
    stopping: Flag,
    stopped: Flag,
    error: OnceLock<Error>,
}

/// What the application has paused, whether or not it is assigned.
#[derive(Default, Clone)]
pub(super) struct Pauses {
    all: bool,
    /// The paused partitions, or under `all` those that are not.
    exceptions: BTreeSet<TopicPartition>,
    /// Until then everything is paused, whatever the other two say.
    until: Option<Instant>,
}

impl Pauses {
    pub(super) fn set_all(&mut self, is_paused: bool) {
        *self = Self { all: is_paused, ..Self::default() };
    }

    pub(super) fn set(&mut self, partition: TopicPartition, is_paused: bool) {
        match is_paused == self.all {
            true => self.exceptions.remove(&partition),
            false => self.exceptions.insert(partition),
        };
    }

    pub(super) fn extend_to(&mut self, time: Instant) {
        self.until = self.until.max(Some(time));
    }

    fn apply_to(&self, consumer: &ShareConsumer) {
        let pauses = self.clone();
        consumer.set_pauses(Arc::new(move |partition| pauses.covers(partition)));
    }

    fn covers(&self, partition: &TopicPartition) -> bool {
        self.until.is_some() || self.all != self.exceptions.contains(partition)
    }
}

impl Control {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: Some(client.clone()), ..Self::default() }
    }

    /// Completes at the next change of the pauses or the limits after this call.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(super) fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        self.limiter.change(change);
        self.changed.notify_waiters();
    }

    pub(super) fn change_pauses(&self, change: impl FnOnce(&mut Pauses)) {
        let mut pauses = lock(&self.pauses);
        change(&mut pauses);
        for member in self.members() {
            for assigned in member.assignments() {
                assigned.set_hold(&member.consumer, Hold::Paused, pauses.covers(assigned.name()));
            }
        }
        self.share_member().inspect(|consumer| pauses.apply_to(consumer));
        drop(pauses);
        self.changed.notify_waiters();
    }

    /// Pauses a new assignment if need be. `add` lists it with its member, in the same step, so
    /// that no change of the pauses can miss it.
    pub(super) fn apply_pauses(
        &self,
        consumer: &Consumer,
        assigned: &AssignedPartition,
        add: impl FnOnce(),
    ) {
        let pauses = lock(&self.pauses);
        assigned.set_hold(consumer, Hold::Paused, pauses.covers(assigned.name()));
        add();
    }

    pub(super) fn is_paused(&self, partition: &TopicPartition) -> bool {
        lock(&self.pauses).covers(partition)
    }

    pub(super) fn is_all_paused(&self) -> bool {
        let pauses = lock(&self.pauses);
        pauses.until.is_some() || (pauses.all && pauses.exceptions.is_empty())
    }

    /// Ends each pause that has a time when that comes. It never returns.
    pub(super) async fn end_timed_pauses(&self) {
        loop {
            let changed = self.changed();
            let until = lock(&self.pauses).until;
            match until {
                Some(until) => {
                    if tokio::time::timeout_at(until, changed).await.is_err() {
                        self.change_pauses(|pauses| _ = pauses.until.take_if(|it| *it <= until));
                    }
                }
                None => changed.await,
            }
        }
    }

    pub(super) fn members(&self) -> Vec<Arc<MemberState>> {
        lock(&self.members).clone()
    }

    pub(super) fn add_member(&self, member: Arc<MemberState>) {
        let mut members = lock(&self.members);
        // The future of the run may have been dropped on another thread just now.
        if !self.has_stopped() {
            members.push(member);
        }
    }

    pub(super) fn share_member(&self) -> Option<ShareConsumer> {
        lock(&self.share_member).clone()
    }

    pub(super) fn add_share_member(&self, consumer: ShareConsumer) {
        let pauses = lock(&self.pauses);
        pauses.apply_to(&consumer);
        let mut member = lock(&self.share_member);
        *member = (!self.has_stopped()).then_some(consumer);
    }

    pub(super) fn stop(&self) {
        self.stopping.raise();
        // This cannot wait for the queue's task. A record that is released before that has run could
        // be acquired again, and so lose a second delivery.
        if let Some(consumer) = self.share_member() {
            consumer.drain();
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.is_raised()
    }

    pub(super) async fn stopping(&self) {
        self.stopping.wait().await;
    }

    /// Shuts down, and makes the first such error the run's result.
    pub(super) fn fail(&self, error: Error) {
        if let Err(error) = self.error.set(error) {
            tracing::debug!(%error, "a further failure while stopping");
        }
        self.stop();
    }

    pub(super) fn error(&self) -> Option<&Error> {
        self.error.get()
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.stopped.is_raised()
    }
}

/// Marks the run as stopped when it is dropped, however the run ends.
pub(super) struct Running(pub(super) Arc<Control>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stopped.raise();
        let members = std::mem::take(&mut *lock(&self.0.members));
        let share_member = lock(&self.0.share_member).take();
        drop((members, share_member));
    }
}

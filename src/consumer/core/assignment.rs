//! Which partitions the consumer has: by the application's choice, or through rebalances.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::commit::Commits;
use super::context::Context;
use super::delivery::Delivery;
use super::group_requests::GroupRequest;
use super::notices::{Notice, RevocationId};
use super::offers::Offers;
use super::partition::{LastRead, Partition};
use crate::cluster::LogId;
use crate::consumer::group::Subscription;
use crate::consumer::offset::{AssignmentEpoch, Origin};
use crate::consumer::position::Position;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// The most that is taken off a revocation's deadline for the last commit.
const COMMIT_MARGIN: Duration = Duration::from_secs(5);
/// Marking a record done wakes nobody, so a revocation that waits for that looks this often.
const DONE_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Adds and removes partitions.
///
/// The member starts one revocation at a time, and waits for its release. Each is released exactly
/// once, after the last commit of its partitions.
#[derive(Default)]
pub(super) struct Assignments {
    is_subscribed: bool,
    /// Present from subscribing until the first partitions arrive.
    early_seeks: Option<EarlySeeks>,
    revocation: Option<Revocation>,
    /// Empty unless the application assigns partitions itself.
    offers: Offers,
    /// The partitions that the group has taken away. One may come back as another log.
    given_up: BTreeMap<TopicPartition, LastRead>,
    manual_assignments: u64,
    revocations: RevocationId,
}

#[derive(Default)]
struct EarlySeeks {
    all: Position,
    each: BTreeMap<TopicPartition, Position>,
}

struct Revocation {
    id: RevocationId,
    partitions: Vec<TopicPartition>,
    release: oneshot::Sender<()>,
    deadline: Instant,
    answer: Option<RevocationAnswer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RevocationAnswer {
    ReleaseNow,
    /// Once no task holds an unfinished record of the partitions, or the grace period ends.
    ReleaseWhenDone,
}

impl Assignments {
    pub(super) fn is_subscribed(&self) -> bool {
        self.is_subscribed
    }

    /// Whether a partition that is not being read may be committed. A member that has left for
    /// being stalled commits as an outsider, so the coordinator fences it.
    pub(super) fn may_commit(&self, cx: &Context, name: &TopicPartition, has_left: bool) -> bool {
        match cx.settings.consumer.assigns_itself {
            true => has_left || !self.offers.is_lost(name),
            false => !self.is_subscribed,
        }
    }

    pub(super) fn assign(
        &mut self,
        cx: &mut Context,
        delivery: &Delivery,
        starts: BTreeMap<TopicPartition, Position>,
    ) -> Result<()> {
        if self.is_subscribed && !cx.settings.consumer.assigns_itself {
            return Err(mixed_assignment());
        }
        if let Some(name) = starts.keys().find(|name| cx.partitions.named(name).is_some()) {
            let error = Error::new(ErrorKind::InvalidInput, "the partition is assigned already");
            return Err(error.advise("seek to move its position").in_partition(name));
        }
        self.manual_assignments += 1;
        self.offers.forget_lost(starts.keys());
        self.add(cx, delivery, starts, AssignmentEpoch::Manual(self.manual_assignments));
        Ok(())
    }

    pub(super) fn unassign(
        &mut self,
        cx: &mut Context,
        commits: &mut Commits,
        names: &[TopicPartition],
    ) -> Result<()> {
        if cx.settings.consumer.assigns_itself {
            self.offers.forget_lost(names);
        } else {
            for name in names {
                cx.partitions.id_of(name)?;
                if is_from_group(cx, name) {
                    return Err(mixed_assignment());
                }
            }
        }
        commits.commit_before_release(cx, names);
        self.remove(cx, names);
        Ok(())
    }

    pub(super) fn subscribe(&mut self, cx: &mut Context, subscription: Subscription) -> Result<()> {
        let settings = &cx.settings.consumer;
        let has_manual = cx.partitions.iter().any(|(_, it)| !it.epoch().is_from_group());
        if has_manual && !settings.assigns_itself {
            return Err(mixed_assignment());
        }
        let subscription = (subscription.auto_create(settings.auto_create_topics))
            .rejoining(settings.assigns_itself)
            .excluding(settings.excluded_topics.clone());
        cx.group.push(GroupRequest::Subscribe(subscription));
        if !std::mem::replace(&mut self.is_subscribed, true) && !settings.assigns_itself {
            self.early_seeks = Some(EarlySeeks::default());
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, cx: &mut Context) {
        self.early_seeks = None;
        if std::mem::take(&mut self.is_subscribed) {
            cx.group.push(GroupRequest::Unsubscribe);
        }
    }

    pub(super) fn seek(
        &mut self,
        cx: &mut Context,
        name: TopicPartition,
        to: Position,
    ) -> Result<()> {
        match (cx.partitions.change_named(&name), &mut self.early_seeks) {
            (Some(partition), _) => partition.seek(to, cx.now),
            (None, Some(early)) => _ = early.each.insert(name, to),
            (None, None) => return cx.partitions.id_of(&name).map(drop),
        }
        Ok(())
    }

    pub(super) fn seek_all(&mut self, cx: &mut Context, to: Position) {
        if let Some(early) = &mut self.early_seeks {
            *early = EarlySeeks { all: to, each: BTreeMap::new() };
        }
        cx.partitions.change_all(|partition| partition.seek(to, cx.now));
    }

    pub(super) fn on_assigned(
        &mut self,
        cx: &mut Context,
        delivery: &Delivery,
        mut names: Vec<TopicPartition>,
        epoch: AssignmentEpoch,
    ) {
        names.sort();
        if cx.settings.consumer.assigns_itself {
            self.offers.open(&names, epoch);
            return cx.notices.push(Notice::Assigned(names, epoch));
        }
        // A manual assignment made just after unsubscribing keeps what it has.
        names.retain(|name| cx.partitions.named(name).is_none());
        let early = self.early_seeks.take_if(|_| !names.is_empty()).unwrap_or_default();
        let start = |name: &TopicPartition| *early.each.get(name).unwrap_or(&early.all);
        let starts = names.iter().map(|name| (name.clone(), start(name))).collect();
        self.add(cx, delivery, starts, epoch);
        cx.notices.push(Notice::Assigned(names, epoch));
    }

    /// Stops delivery at once. The partitions stay until the application has answered.
    pub(super) fn on_revoking(
        &mut self,
        cx: &mut Context,
        names: Vec<TopicPartition>,
        release: oneshot::Sender<()>,
        deadline: Instant,
    ) {
        let names = self.withdraw(cx, names);
        if names.is_empty() {
            return cx.group.push(GroupRequest::Release(release));
        }
        let partitions = from_group(cx, &names);
        for name in &partitions {
            cx.partitions.change_named(name).map(Partition::start_revoking);
        }
        let deadline =
            deadline - COMMIT_MARGIN.min(deadline.saturating_duration_since(cx.now) / 10);
        self.revocations += 1;
        let id = self.revocations;
        self.revocation = Some(Revocation { id, partitions, release, deadline, answer: None });
        cx.notices.push(Notice::Revoked { id, partitions: names, deadline });
    }

    pub(super) fn answer(&mut self, cx: &mut Context, id: RevocationId, answer: RevocationAnswer) {
        if let Some(revocation) = self.revocation.as_mut().filter(|it| it.id == id) {
            revocation.answer = Some(answer);
            revocation.deadline = revocation.deadline.min(cx.now + cx.settings.consumer.grace());
            cx.actions.wake_driver = true;
        }
    }

    /// Ends the revocation if it is time, and otherwise returns when to look again.
    pub(super) fn check_revocation(
        &mut self,
        cx: &mut Context,
        commits: &mut Commits,
    ) -> Option<Instant> {
        let Revocation { partitions, deadline, answer, .. } = self.revocation.as_ref()?;
        let is_busy = |name: &TopicPartition| {
            let id = cx.partitions.id_of(name).ok();
            let partition = id.and_then(|id| cx.partitions.change_quietly(id));
            partition.is_some_and(|it| it.commit.has_work_in_progress())
        };
        match answer {
            _ if cx.now >= *deadline => {}
            None => return Some(*deadline),
            Some(RevocationAnswer::ReleaseWhenDone) if partitions.iter().any(is_busy) => {
                return Some(cx.now + DONE_CHECK_INTERVAL);
            }
            Some(_) => {}
        }
        let names = from_group(cx, partitions);
        if answer.is_none() {
            self.note_lost(cx, &names);
        }
        commits.commit_before_release(cx, &names);
        self.remove(cx, &names);
        self.release(cx);
        cx.notices.turn_revoked_into_lost();
        None
    }

    /// Nothing is committed, since other members may own the partitions already.
    pub(super) fn on_lost(&mut self, cx: &mut Context, names: Vec<TopicPartition>) {
        let names = self.withdraw(cx, names);
        let being_read = from_group(cx, &names);
        self.note_lost(cx, &being_read);
        self.remove(cx, &being_read);
        self.release(cx);
        cx.notices.withdraw_revoked();
        if !names.is_empty() {
            cx.notices.push(Notice::Lost(names));
        }
    }

    /// Drops everything, for a consumer that has ended.
    pub(super) fn clear(&mut self, cx: &mut Context) {
        self.remove(cx, &cx.partitions.names());
        self.release(cx);
        *self = Self::default();
    }

    fn add(
        &mut self,
        cx: &mut Context,
        delivery: &Delivery,
        starts: BTreeMap<TopicPartition, Position>,
        assignment: AssignmentEpoch,
    ) {
        let (metadata, settings) = (&cx.metadata, &cx.settings.consumer);
        for (name, start) in starts {
            // The topic has probably just been given more partitions.
            cx.actions.refresh_metadata |=
                metadata.topic(name.topic()).is_some() && metadata.partition(&name).is_none();
            let offer = self.offers.epoch_of(&name);
            let assignment = offer.unwrap_or(assignment);
            let origin = Origin { assignment, log: LogId::of(metadata, name.topic()) };
            let (last_read, queue) = (self.given_up.remove(&name), delivery.queue_of(&name));
            let mut partition = Partition::new(name, origin, last_read, queue, settings, cx.now);
            offer.into_iter().for_each(|epoch| partition.assignment.accept(epoch));
            partition.on_metadata(metadata, cx.now);
            partition.seek(start, cx.now);
            cx.partitions.insert(partition);
        }
        // A pattern may match ever new topics, so those that nobody asks about are forgotten.
        self.given_up.retain(|name, _| {
            metadata.topic(name.topic()).is_some() || metadata.topic_error(name.topic()).is_some()
        });
    }

    fn remove(&mut self, cx: &mut Context, names: &[TopicPartition]) {
        for name in names {
            if let Some(mut partition) = cx.partitions.remove(name) {
                // This also stops a stream that is in the middle of the partition's records.
                partition.buffer.update_position();
                let last_read = partition.last_read().filter(|_| partition.epoch().is_from_group());
                self.given_up.extend(last_read.map(|last_read| (name.clone(), last_read)));
            }
        }
    }

    /// The group takes these back. Returns those that the application must hear of, in order.
    ///
    /// Those whose assignment it has not seen are removed, since it has nothing to finish for them.
    /// One that assigns partitions itself may be reading them all the same.
    fn withdraw(
        &mut self,
        cx: &mut Context,
        mut names: Vec<TopicPartition>,
    ) -> Vec<TopicPartition> {
        names.sort();
        if cx.settings.consumer.assigns_itself {
            self.offers.withdraw(&names);
            return names;
        }
        let unseen = cx.notices.withdraw_assigned(&names);
        self.remove(cx, &unseen);
        names.retain(|name| is_from_group(cx, name));
        names
    }

    fn note_lost(&mut self, cx: &Context, names: &[TopicPartition]) {
        if cx.settings.consumer.assigns_itself {
            self.offers.note_lost(names);
        }
    }

    fn release(&mut self, cx: &mut Context) {
        if let Some(revocation) = self.revocation.take() {
            cx.group.push(GroupRequest::Release(revocation.release));
        }
    }
}

fn from_group(cx: &Context, names: &[TopicPartition]) -> Vec<TopicPartition> {
    names.iter().filter(|name| is_from_group(cx, name)).cloned().collect()
}

fn is_from_group(cx: &Context, name: &TopicPartition) -> bool {
    cx.partitions.named(name).is_some_and(|partition| partition.epoch().is_from_group())
}

fn mixed_assignment() -> Error {
    let text = "a consumer either subscribes or assigns partitions itself, not both at once";
    Error::new(ErrorKind::InvalidInput, text)
}

//! Decides what to commit, and keeps track of the commits in flight.

use std::collections::BTreeMap;

use tokio::sync::oneshot;

use super::actions::Log;
use super::context::Context;
use super::group_requests::{CommitRequest, GroupRequest, Offsets, Purpose, SentCommit};
use super::notices::Notice;
use super::partition::{CommitId, Partition};
use super::partitions::{PartitionId, not_assigned};
use crate::cluster::LogId;
use crate::config::Guarantee;
use crate::consumer::group::{Commit, Committed};
use crate::consumer::offset::{Offset, OffsetAndEpoch};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

pub(crate) type CommitReply = oneshot::Sender<Result<()>>;

/// Every commit that is made here comes back through [`on_outcome`](Self::on_outcome).
#[derive(Default)]
pub(super) struct Commits {
    /// The last commit under way for each partition, assigned or not.
    under_way: BTreeMap<TopicPartition, CommitId>,
    last_id: CommitId,
}

impl Commits {
    pub(super) fn is_under_way(&self, name: &TopicPartition) -> bool {
        self.under_way.contains_key(name)
    }

    /// Commits what is done, at the application's call.
    pub(super) fn commit_done(&mut self, cx: &mut Context, reply: CommitReply) {
        let now = cx.now;
        let offsets = due_offsets(cx, |partition| partition.due_commit(now));
        let request = self.request(cx, offsets, Purpose::Explicit);
        cx.group.push(GroupRequest::Commit(request, Some(reply)));
    }

    /// `may_commit` decides for the partitions that are not assigned. An offset that comes from a
    /// record may be committed only during that record's assignment epoch.
    pub(super) fn commit_offsets(
        &mut self,
        cx: &mut Context,
        offsets: Offsets,
        may_commit: impl Fn(&Context, &TopicPartition) -> bool,
        reply: CommitReply,
    ) -> Result<()> {
        for (name, offset) in &offsets {
            let is_allowed = match (cx.partitions.named(name), offset.origin) {
                (Some(partition), Some(origin)) => partition.epoch() == origin.assignment,
                (Some(_), None) => true,
                (None, Some(_)) => false,
                (None, None) => may_commit(cx, name),
            };
            if !is_allowed {
                return Err(not_assigned(name));
            }
        }
        for (name, offset) in &offsets {
            // An offset of the old log will be refused, and says nothing of the work on the new one.
            if !is_of_old_log(cx, name, offset)
                && let Some(partition) = cx.partitions.change_named(name)
            {
                partition.on_explicit_commit(offset);
            }
        }
        let request = self.request(cx, offsets, Purpose::Explicit);
        cx.group.push(GroupRequest::Commit(request, Some(reply)));
        Ok(())
    }

    /// A partition whose last commit is still under way waits for the next round.
    pub(super) fn auto_commit(&mut self, cx: &mut Context) {
        let now = cx.now;
        let offsets = due_offsets(cx, |partition| {
            partition.due_auto_commit(now).filter(|_| !partition.commit.is_in_flight())
        });
        self.send(cx, offsets, Purpose::Automatic);
    }

    /// Commits what is done on partitions that are about to go, if commits are automatic.
    pub(super) fn commit_before_release(&mut self, cx: &mut Context, names: &[TopicPartition]) {
        let offsets = last_offsets(cx, names);
        self.send(cx, offsets, Purpose::Automatic);
    }

    pub(super) fn commit_before_close(&mut self, cx: &mut Context) -> Option<CommitRequest> {
        let offsets = last_offsets(cx, &cx.partitions.names());
        (!offsets.is_empty()).then(|| self.request(cx, offsets, Purpose::Closing))
    }

    /// For at-most-once: commits the records before `end`, unless a commit is under way.
    pub(super) fn commit_before_delivery(
        &mut self,
        cx: &mut Context,
        id: PartitionId,
        end: OffsetAndEpoch,
    ) {
        if let Some(partition) = cx.partitions.get(id).filter(|it| !it.commit.is_in_flight()) {
            let offsets = vec![(partition.name().clone(), Offset::at(end, partition.origin()))];
            self.send(cx, offsets, Purpose::BeforeDelivery);
        }
    }

    /// Returns what a caller who waits for the commit is to be told.
    pub(super) fn on_outcome(
        &mut self,
        cx: &mut Context,
        sent: SentCommit,
        outcome: Result<()>,
        has_ended: bool,
    ) -> Result<()> {
        for (name, offset) in &sent.offsets {
            if self.under_way.get(name) == Some(&sent.id) {
                self.under_way.remove(name);
            }
            let Some(partition) = cx.partitions.change_named(name) else { continue };
            let Err(error) = &outcome else {
                partition.commit.on_success(sent.id, offset, cx.now);
                continue;
            };
            // A partition that was taken away is reported as lost instead.
            if partition.commit.on_failure(sent.id)
                && sent.purpose == Purpose::BeforeDelivery
                && error.kind() != ErrorKind::NotAssigned
            {
                partition.failures.report(error.clone());
            }
        }
        let error = outcome.as_ref().err().cloned();
        if let Some(error) = error.clone().filter(|_| sent.is_renewal) {
            // A group that has members refuses these from a reader that only looks at its partitions.
            cx.actions.logs.push(Log::RenewalFailed(error));
            return Ok(());
        }
        if sent.purpose == Purpose::Automatic && !has_ended {
            report(cx, sent.offsets, error);
        }
        outcome
    }

    fn send(&mut self, cx: &mut Context, offsets: Offsets, purpose: Purpose) {
        if !offsets.is_empty() {
            let request = self.request(cx, offsets, purpose);
            cx.group.push(GroupRequest::Commit(request, None));
        }
    }

    fn request(&mut self, cx: &mut Context, offsets: Offsets, purpose: Purpose) -> CommitRequest {
        self.last_id += 1;
        let id = self.last_id;
        let mut is_renewal = matches!(purpose, Purpose::Automatic | Purpose::Closing);
        let mut commits = Vec::with_capacity(offsets.len());
        for (name, offset) in &offsets {
            self.under_way.insert(name.clone(), id);
            let (log, is_old) = (log_of(cx, name, offset), is_of_old_log(cx, name, offset));
            let partition = cx.partitions.id_of(name).ok();
            let partition = partition.and_then(|id| cx.partitions.change_quietly(id));
            is_renewal &= partition.as_ref().is_some_and(|it| it.commit.is_confirmed(offset));
            let epoch = partition.as_ref().map(|it| it.epoch()).filter(|it| it.is_from_group());
            if let Some(partition) = partition.filter(|_| !is_old) {
                partition.commit.on_sent(id, offset);
            }
            let committed = Committed::from(offset);
            commits.push(Commit { partition: name.clone(), committed, log, epoch });
        }
        CommitRequest { commits, sent: SentCommit { id, offsets, purpose, is_renewal } }
    }
}

/// How far each partition is done, whether or not that is committed.
pub(super) fn done_offsets(cx: &mut Context) -> Offsets {
    let mut offsets = Vec::new();
    if cx.settings.has_group {
        cx.partitions.read_all(|partition| {
            let done = partition.done().map(|done| Offset::at(done, partition.origin()));
            offsets.extend(done.map(|done| (partition.name().clone(), done)));
        });
    }
    offsets
}

/// Whether the partition is known to have another log than the one that the offset counts in.
pub(super) fn is_of_old_log(cx: &Context, name: &TopicPartition, offset: &Offset) -> bool {
    let current = cx.partitions.named(name).map(|partition| partition.log.current());
    current.is_some_and(|current| log_of(cx, name, offset).change_to(current).is_some())
}

/// A bare number is taken to count in the log that the application believes it is reading.
fn log_of(cx: &Context, name: &TopicPartition, offset: &Offset) -> LogId {
    match (offset.origin, cx.partitions.named(name)) {
        (Some(origin), _) => origin.log,
        (None, Some(partition)) => partition.log.as_reported(),
        (None, None) => LogId::of(&cx.metadata, name.topic()).of_any_topic(),
    }
}

fn due_offsets(cx: &mut Context, due: impl Fn(&mut Partition) -> Option<Offset>) -> Offsets {
    let is_at_most_once = cx.settings.consumer.guarantee == Guarantee::AtMostOnce;
    let mut offsets = Vec::new();
    cx.partitions.read_all(|partition| {
        // Committing the position would undo the commit that was made ahead of the open run.
        if !(is_at_most_once && partition.buffer.has_open_run()) {
            offsets.extend(due(partition).map(|offset| (partition.name().clone(), offset)));
        }
    });
    offsets
}

/// Under at-most-once this also takes back a commit of records that were never handed over.
fn last_offsets(cx: &mut Context, names: &[TopicPartition]) -> Offsets {
    if !(cx.settings.has_group && cx.settings.consumer.auto_commit) {
        return Vec::new();
    }
    let due = |name: &TopicPartition| {
        Some((name.clone(), cx.partitions.change_named(name)?.due_auto_commit(cx.now)?))
    };
    names.iter().filter_map(due).collect()
}

fn report(cx: &mut Context, offsets: Offsets, error: Option<Error>) {
    cx.actions.logs.extend(error.clone().map(Log::AutoCommitFailed));
    if error.is_some() || cx.settings.consumer.commit_events {
        cx.notices.push(Notice::Committed(offsets, error));
    }
}

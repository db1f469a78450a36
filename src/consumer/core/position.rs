//! Setting, finding and validating positions.
//!
//! Three requests can stand between a partition and its next fetch: OffsetFetch for the committed
//! offset, ListOffsets for an end or a time, and OffsetForLeaderEpoch after a change of leader.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, Waker};

use tokio::time::Instant;

use super::actions::{Actions, Log};
use super::commit::Commits;
use super::context::Context;
use super::partition::Need;
use super::partitions::{PartitionId, Version};
use super::retries::Retries;
use crate::consumer::offset::Offset;
use crate::consumer::position::Position;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

/// One request. Each leader gets its own, so that a slow broker holds up only its own partitions.
pub(crate) struct Lookup {
    pub(crate) kind: LookupKind,
    pub(crate) questions: BTreeMap<TopicPartition, Question>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LookupKind {
    CommittedOffsets,
    Offsets { leader: i32 },
    EpochEnds { leader: i32 },
}

pub(crate) struct Question {
    version: Version,
    pub(crate) need: Need,
    pub(crate) leader_epoch: Option<i32>,
}

/// `None` is an answer too: there is no commit, no record at that time, or no end to that epoch.
pub(crate) type LookupAnswers = BTreeMap<TopicPartition, Result<Option<Offset>>>;

/// A partition that needs a lookup is in `needed` or, under its present version, in `under_way`.
#[derive(Default)]
pub(super) struct Positions {
    needed: BTreeSet<PartitionId>,
    under_way: BTreeMap<PartitionId, Version>,
    /// The tasks of `Consumer::position`.
    waiters: Vec<Waker>,
}

impl Positions {
    pub(super) fn on_partition_changed(&mut self, cx: &mut Context, id: PartitionId) {
        let partition = cx.partitions.get(id);
        if partition
            .is_none_or(|it| it.buffer.position().is_some() || it.failures.stop_error().is_some())
        {
            self.wake_waiters(&mut cx.actions);
        }
        let needs_lookup = partition.is_some_and(|partition| {
            !matches!(partition.need(), Need::Records(_) | Need::Nothing)
                && self.under_way.get(&id) != Some(&Version::of(id, partition))
        });
        if needs_lookup {
            self.needed.insert(id);
            cx.actions.wake_driver = true;
        } else {
            self.needed.remove(&id);
        }
    }

    /// Returns the lookups to start now, and when the next backoff ends.
    pub(super) fn start_lookups(
        &mut self,
        cx: &Context,
        commits: &Commits,
    ) -> (Vec<Lookup>, Option<Instant>) {
        let mut requests: BTreeMap<LookupKind, BTreeMap<_, _>> = BTreeMap::new();
        let mut next_retry = None;
        self.needed.retain(|&id| {
            let Some(partition) = cx.partitions.get(id) else { return false };
            let need = partition.need();
            let kind = match (need, partition.route.leader()) {
                // The answer could be older than a commit of our own that is on its way.
                (Need::CommittedOffset, _) if commits.is_under_way(partition.name()) => {
                    return true;
                }
                (Need::CommittedOffset, _) => LookupKind::CommittedOffsets,
                (Need::Offset(_), Some(leader)) => LookupKind::Offsets { leader },
                (Need::EpochEnd(_), Some(leader)) => LookupKind::EpochEnds { leader },
                _ => return true,
            };
            if let Some(at) = partition.failures.retry_at().filter(|&at| at > cx.now) {
                next_retry = Some(next_retry.map_or(at, |next: Instant| next.min(at)));
                return true;
            }
            let version = Version::of(id, partition);
            self.under_way.insert(id, version);
            let question = Question { version, need, leader_epoch: partition.route.leader_epoch() };
            requests.entry(kind).or_default().insert(partition.name().clone(), question);
            false
        });
        let lookups = requests.into_iter().map(|(kind, questions)| Lookup { kind, questions });
        (lookups.collect(), next_retry)
    }

    pub(super) fn on_answers(
        &mut self,
        cx: &mut Context,
        retries: &mut Retries,
        lookup: Lookup,
        answers: &Result<LookupAnswers>,
    ) {
        for (name, question) in lookup.questions {
            let id = question.version.id;
            if self.under_way.get(&id) == Some(&question.version) {
                self.under_way.remove(&id);
            }
            let answer = answers.as_ref().map_err(Error::clone).and_then(|answers| {
                let left_out = || Err(Error::protocol("the reply left it out").retriable(true));
                answers.get(&name).cloned().unwrap_or_else(left_out)
            });
            if let Err(error) = take_answer(cx, &question, answer) {
                cx.actions.refresh_metadata = true;
                retries.back_off(cx, id, &error);
            }
        }
    }

    pub(super) fn poll_position(
        &mut self,
        cx: &mut Context,
        id: PartitionId,
        waker: &Waker,
    ) -> Poll<Result<i64>> {
        // Quietly, or the check of a partition that waits for a lookup would wake the driver again.
        if let Some(partition) = cx.partitions.change_quietly(id) {
            partition.buffer.update_position();
            match (partition.buffer.position(), partition.failures.stop_error()) {
                (Some(position), _) => {
                    cx.partitions.mark_changed(id);
                    return Poll::Ready(Ok(position.offset));
                }
                (None, Some(error)) => return Poll::Ready(Err(error.clone())),
                (None, None) => {}
            }
        }
        if !self.waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            self.waiters.push(waker.clone());
        }
        Poll::Pending
    }

    /// Also forgets the waiters that have timed out.
    pub(super) fn wake_waiters(&mut self, actions: &mut Actions) {
        actions.wake.append(&mut self.waiters);
    }
}

/// An error is a reason to ask again later, and never moves the position.
fn take_answer(
    cx: &mut Context,
    question: &Question,
    answer: Result<Option<Offset>>,
) -> Result<()> {
    let id = question.version.id;
    let Some(partition) = cx.partitions.change(id) else { return Ok(()) };
    let is_current = Version::of(id, partition) == question.version
        && partition.need() == question.need
        && (question.need == Need::CommittedOffset
            || partition.route.leader_epoch() == question.leader_epoch);
    if !is_current {
        return Ok(());
    }
    let found = answer.map_err(|error| error.context("finding the position"))?;
    if matches!(question.need, Need::EpochEnd(_))
        && partition.suspect_stale_leader(cx.settings.missing_topic_grace, cx.now)
    {
        // The search for a newer leader starts whatever this one says: it may just have no records.
        cx.actions.refresh_metadata = true;
        if found.as_ref().is_some_and(|end| partition.has_fetched_beyond(end.offset())) {
            let error = Error::from_code(ErrorCode::FENCED_LEADER_EPOCH, None);
            return Err(error.context("checking the position"));
        }
    }
    cx.actions.logs.extend(partition.on_lookup(found, cx.now));
    Ok(())
}

/// Moves a partition past the unreadable batch at which it has stopped.
pub(super) fn skip_corrupt(cx: &mut Context, name: &TopicPartition) -> Result<i64> {
    let stopped = cx.partitions.change(cx.partitions.id_of(name)?);
    let Some((offset, partition)) = stopped.and_then(|it| Some((it.failures.resume_at()?, it)))
    else {
        let text = "the partition is not stopped at an unreadable batch";
        return Err(Error::new(ErrorKind::InvalidInput, text).in_partition(name));
    };
    partition.seek(Position::Offset(offset), cx.now);
    cx.actions.logs.push(Log::SkippedBatch { partition: name.clone(), resumed_at: offset });
    Ok(offset)
}

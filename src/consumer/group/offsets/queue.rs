//! The order of commits, without I/O.
//!
//! The coordinator accepts a lower offset after a higher one, so only the client can keep a delayed
//! commit from rewinding the group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::PartitionResults;
use crate::cluster::Backoff;
use crate::consumer::group::Commit;
use crate::consumer::group::membership::{Identity, MemberStatus, means_dropped};
use crate::consumer::group::owned::OwnedPartitions;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::{TopicPartition, check_name};

/// Bounds the memory of an application that commits without waiting, through an outage.
const MAX_WAITING: usize = 100_000;

/// The most that the protocol's strings hold. Brokers set a lower limit of their own.
const MAX_METADATA_BYTES: usize = i16::MAX as usize;

/// A coordinator may hear of a new topic a moment after its creation has been confirmed. This is as
/// many attempts as librdkafka makes.
const ATTEMPTS_FOR_A_NEW_TOPIC: u32 = 3;

/// The commits that callers are waiting for.
///
/// Invariants:
///
/// - At most one request is in flight.
/// - A request merges the waiting commits in the order of their calls, so the latest offset of each
///   partition wins. A retry is merged afresh, and so never overwrites a newer commit.
/// - Commits for the same partition of different logs (a recreated topic, or another cluster) are
///   never merged.
/// - A commit whose assignment epoch has ended is refused when it is pushed, or by
///   [`drop_stale`](Self::drop_stale) after a loss.
/// - Each call gets one reply, by its deadline: the first failure among its partitions, or success.
pub(crate) struct CommitQueue {
    /// In the order of the calls, and so of their deadlines.
    waiting: VecDeque<Waiter>,
    /// The member's status when the request in flight was sent.
    in_flight: Option<MemberStatus>,
    timeout: Duration,
    backoff: Backoff,
    retry_at: Option<Instant>,
    last_error: Option<Error>,
}

/// The contents of one request.
#[derive(Debug)]
pub(crate) struct CommitBatch {
    pub(super) identity: Option<Identity>,
    pub(super) offsets: BTreeMap<TopicPartition, Commit>,
}

/// What a refused commit says about the membership.
#[derive(Debug)]
pub(crate) enum MembershipProblem {
    /// The group is rebalancing or the member epoch is stale. A heartbeat will bring the member up
    /// to date.
    Stale,
    /// The coordinator no longer knows this member or its generation.
    Dropped,
    /// Another member has taken the instance id.
    Fenced(Error),
}

/// One call of `commit`.
struct Waiter {
    pending: Vec<Commit>,
    first_failure: Option<Error>,
    /// Whether it is part of the request in flight.
    sent: bool,
    attempts: u32,
    /// Whether an attempt may have been applied.
    maybe_written: bool,
    deadline: Instant,
    reply: oneshot::Sender<Result<()>>,
}

impl CommitQueue {
    pub(crate) fn new(timeout: Duration, backoff: Backoff) -> Self {
        let waiting = VecDeque::new();
        Self { waiting, in_flight: None, timeout, backoff, retry_at: None, last_error: None }
    }

    pub(crate) fn push(
        &mut self,
        commits: Vec<Commit>,
        reply: oneshot::Sender<Result<()>>,
        owned: &OwnedPartitions,
        now: Instant,
    ) {
        let mut waiter = Waiter {
            pending: commits,
            first_failure: None,
            sent: false,
            attempts: 0,
            maybe_written: false,
            deadline: now + self.timeout,
            reply,
        };
        // Checked here, so that one caller's mistake cannot spoil a request shared with others.
        waiter.resolve(|commit| check(commit).err().or_else(|| stale(commit, owned)).map(Err));
        if waiter.pending.is_empty() {
            waiter.finish();
        } else if self.waiting.len() >= MAX_WAITING {
            waiter.fail(Error::new(ErrorKind::BufferFull, "too many commits are waiting"));
        } else {
            self.waiting.push_back(waiter);
        }
    }

    /// Fails the calls that have timed out, and returns the next request to send. During a
    /// rebalance commits wait, unless they are `urgent`: a revocation or a close is waiting for
    /// them, so they are tried with the previous generation.
    pub(crate) fn poll(
        &mut self,
        status: &MemberStatus,
        urgent: bool,
        now: Instant,
    ) -> Option<CommitBatch> {
        while self.waiting.front().is_some_and(|waiter| waiter.deadline <= now) {
            let error = match status {
                MemberStatus::Rebalancing(_) => {
                    "the group was still rebalancing after default.api.timeout.ms"
                }
                _ => "no answer within default.api.timeout.ms",
            };
            let error = Error::new(ErrorKind::Timeout, error);
            self.waiting
                .pop_front()?
                .fail(self.last_error.iter().cloned().fold(error, Error::caused_by));
        }
        self.retry_at.take_if(|at| *at <= now);
        if self.in_flight.is_some() || self.retry_at.is_some() || self.waiting.is_empty() {
            return None;
        }
        let identity = match status {
            MemberStatus::Rebalancing(Some(identity)) if urgent => Some(identity.clone()),
            MemberStatus::Rebalancing(_) => return None,
            MemberStatus::Stable(identity) => Some(identity.clone()),
            MemberStatus::NotInGroup => None,
        };
        let mut offsets = BTreeMap::<_, Commit>::new();
        for waiter in &mut self.waiting {
            // The offset for the old log will be refused and the one for the new log will not, so
            // they cannot share one result.
            let clashes =
                |new: &Commit| offsets.get(&new.partition).is_some_and(|it| it.log != new.log);
            if waiter.pending.iter().any(clashes) {
                break;
            }
            waiter.sent = true;
            offsets.extend(waiter.pending.iter().map(|it| (it.partition.clone(), it.clone())));
        }
        self.in_flight = Some(status.clone());
        Some(CommitBatch { identity, offsets })
    }

    /// Takes the outcome of the request in flight.
    pub(crate) fn handle(
        &mut self,
        outcome: Result<PartitionResults>,
        status: &MemberStatus,
        now: Instant,
    ) -> Option<MembershipProblem> {
        let sent_as = self.in_flight.take()?;
        let (mut problem, mut retried) = (None, None);
        for waiter in self.waiting.iter_mut().filter(|waiter| waiter.sent) {
            waiter.sent = false;
            waiter.attempts = waiter.attempts.saturating_add(1);
            let is_early = waiter.attempts < ATTEMPTS_FOR_A_NEW_TOPIC;
            waiter.maybe_written |= outcome.as_ref().is_err_and(Error::may_have_been_written);
            waiter.resolve(|commit| {
                let Err(error) = result_for(&outcome, &commit.partition) else {
                    return Some(Ok(()));
                };
                // A topic that the group has assigned is not new.
                let may_be_new = is_early && commit.epoch.is_none();
                let (failure, new_problem) = classify(&error, may_be_new, &sent_as, status);
                problem = problem.take().or(new_problem);
                if failure.is_none() {
                    retried = Some(error);
                }
                failure.map(Err)
            });
        }
        self.finish_resolved();
        match retried {
            Some(_) => self.retry_at = Some(now + self.backoff.next_delay()),
            None => self.backoff.reset(),
        }
        self.last_error = retried;
        problem
    }

    /// Fails the commits whose assignment epoch has ended.
    pub(crate) fn drop_stale(&mut self, owned: &OwnedPartitions) {
        for waiter in &mut self.waiting {
            waiter.resolve(|commit| stale(commit, owned).map(Err));
        }
        self.finish_resolved();
    }

    pub(crate) fn fail_all(&mut self, error: &Error) {
        self.waiting.drain(..).for_each(|waiter| waiter.fail(error.clone()));
    }

    pub(crate) fn has_pending_for(&self, partitions: &BTreeSet<TopicPartition>) -> bool {
        let mut commits = self.waiting.iter().flat_map(|waiter| &waiter.pending);
        commits.any(|commit| partitions.contains(&commit.partition))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|waiter| waiter.deadline).into_iter().chain(self.retry_at).min()
    }

    fn finish_resolved(&mut self) {
        for waiter in std::mem::take(&mut self.waiting) {
            if waiter.pending.is_empty() {
                waiter.finish();
            } else {
                self.waiting.push_back(waiter);
            }
        }
    }
}

impl Waiter {
    /// Removes the commits for which `decide` has a final result.
    fn resolve(&mut self, mut decide: impl FnMut(&Commit) -> Option<Result<()>>) {
        self.pending.retain(|commit| {
            let Some(result) = decide(commit) else { return true };
            if let (Err(error), None) = (result, &self.first_failure) {
                self.first_failure = Some(error.in_partition(&commit.partition));
            }
            false
        });
    }

    fn fail(mut self, error: Error) {
        self.resolve(|_| Some(Err(error.clone())));
        self.finish();
    }

    fn finish(self) {
        let result = self.first_failure.map_or(Ok(()), |error| {
            Err(error.context("committing").maybe_written(self.sent || self.maybe_written))
        });
        if let Err(Err(error)) = self.reply.send(result) {
            tracing::warn!(%error, "a commit that nobody waits for has failed");
        }
    }
}

fn check(Commit { partition, committed, .. }: &Commit) -> Result<()> {
    let problem = if committed.offset < 0 {
        format!("the offset {} is negative", committed.offset)
    } else if committed.metadata.len() > MAX_METADATA_BYTES {
        format!("the metadata is over {MAX_METADATA_BYTES} bytes")
    } else {
        return check_name(partition.topic());
    };
    Err(Error::new(ErrorKind::InvalidInput, problem))
}

fn stale(commit: &Commit, owned: &OwnedPartitions) -> Option<Error> {
    (owned.epoch_of(&commit.partition) != Some(commit.epoch?)).then(not_assigned)
}

fn not_assigned() -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition has since been revoked or lost")
}

fn result_for(outcome: &Result<PartitionResults>, partition: &TopicPartition) -> Result<()> {
    let result = outcome.as_ref().map_err(Error::clone)?.get(partition).cloned();
    result.unwrap_or(Err(Error::protocol("the coordinator's answer leaves out this partition")))
}

/// Returns the failure to report, or none for a retry, and what the error says of the membership.
fn classify(
    error: &Error,
    topic_may_be_new: bool,
    sent_as: &MemberStatus,
    now: &MemberStatus,
) -> (Option<Error>, Option<MembershipProblem>) {
    let is_stale = matches!(
        error.code(),
        Some(ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::STALE_MEMBER_EPOCH)
    );
    let fenced = error.kind() == ErrorKind::Fenced;
    if !(is_stale || fenced || means_dropped(error)) {
        // Waiting for a deleted topic would only hold up a revocation.
        let retry = match error.kind() {
            ErrorKind::UnknownTopic => topic_may_be_new,
            _ => error.is_retriable(),
        };
        ((!retry).then(|| error.clone()), None)
    } else if *sent_as == MemberStatus::NotInGroup {
        let advice = "while a group has members, only they can commit its offsets";
        (Some(error.clone().advise(advice)), None)
    } else if sent_as != now || matches!(now, MemberStatus::Rebalancing(_)) {
        // A rebalance began or ended while the request was in flight. Retry what is still owned
        // with the new generation.
        (None, None)
    } else if is_stale {
        (None, Some(MembershipProblem::Stale))
    } else if fenced {
        // The member either ends or loses its partitions, and the commit fails with that.
        (None, Some(MembershipProblem::Fenced(error.clone())))
    } else {
        (Some(not_assigned().caused_by(error.clone())), Some(MembershipProblem::Dropped))
    }
}

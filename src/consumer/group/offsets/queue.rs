//! The order of commits, without I/O.
//!
//! A broker accepts a lower offset after a higher one, so only the client can keep a group from
//! rewinding. One request is in flight at a time. It carries the latest offset of every partition
//! that anyone waits for, and a retry is merged afresh, so it never overtakes a newer commit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Verdicts;
use crate::cluster::Backoff;
use crate::consumer::group::Commit;
use crate::consumer::group::holdings::Holdings;
use crate::consumer::group::membership::{Identity, Standing, means_dropped};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::{TopicPartition, check_name};

/// Bounds the memory of an application that commits without waiting, through an outage.
const MAX_WAITING: usize = 100_000;

/// The most that the protocol's strings hold. Brokers set a lower limit of their own.
const MAX_METADATA_BYTES: usize = i16::MAX as usize;

pub(crate) struct CommitQueue {
    /// In the order of the calls, and so of their deadlines.
    waiting: VecDeque<Waiter>,
    /// The standing in which the request in flight was sent.
    in_flight: Option<Standing>,
    timeout: Duration,
    backoff: Backoff,
    retry_at: Option<Instant>,
    last_error: Option<Error>,
}

/// The contents of one request.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) identity: Option<Identity>,
    pub(super) offsets: BTreeMap<TopicPartition, Commit>,
}

/// What a refused commit says about the membership.
#[derive(Debug)]
pub(crate) enum Doubt {
    /// The group has moved on, and a heartbeat will tell how.
    Behind,
    Dropped,
    Fenced(Error),
}

/// One call of `commit`.
struct Waiter {
    unsettled: Vec<Commit>,
    first_failure: Option<Error>,
    /// Whether it is part of the request in flight.
    sent: bool,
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
        holdings: &Holdings,
        now: Instant,
    ) {
        let mut waiter = Waiter {
            unsettled: commits,
            first_failure: None,
            sent: false,
            maybe_written: false,
            deadline: now + self.timeout,
            reply,
        };
        // Checked here, so that one caller's mistake cannot spoil a request shared with others.
        waiter.settle(|commit| check(commit).err().or_else(|| stale(commit, holdings)).map(Err));
        if waiter.unsettled.is_empty() {
            waiter.finish();
        } else if self.waiting.len() >= MAX_WAITING {
            waiter.fail(Error::new(ErrorKind::BufferFull, "too many commits are waiting"));
        } else {
            self.waiting.push_back(waiter);
        }
    }

    /// Ends the calls that are out of time, and returns the next request to send. Only an `urgent`
    /// one, which a member on its way out is waiting for, takes its chance during a rebalance.
    pub(crate) fn poll(
        &mut self,
        standing: &Standing,
        urgent: bool,
        now: Instant,
    ) -> Option<Batch> {
        while self.waiting.front().is_some_and(|waiter| waiter.deadline <= now) {
            let error = match standing {
                Standing::Joining(_) => {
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
        let identity = match standing {
            Standing::Joining(Some(identity)) if urgent => Some(identity.clone()),
            Standing::Joining(_) => return None,
            Standing::Member(identity) => Some(identity.clone()),
            Standing::Outside => None,
        };
        let mut offsets = BTreeMap::<_, Commit>::new();
        for waiter in &mut self.waiting {
            // Offsets of different logs meet different fates, so one cannot stand for the other.
            let clashes =
                |new: &Commit| offsets.get(&new.partition).is_some_and(|it| it.log != new.log);
            if waiter.unsettled.iter().any(clashes) {
                break;
            }
            waiter.sent = true;
            offsets.extend(waiter.unsettled.iter().map(|it| (it.partition.clone(), it.clone())));
        }
        self.in_flight = Some(standing.clone());
        Some(Batch { identity, offsets })
    }

    /// Takes the outcome of the request in flight.
    pub(crate) fn handle(
        &mut self,
        outcome: Result<Verdicts>,
        standing: &Standing,
        now: Instant,
    ) -> Option<Doubt> {
        let sent_as = self.in_flight.take()?;
        let (mut doubt, mut retried) = (None, None);
        for waiter in self.waiting.iter_mut().filter(|waiter| waiter.sent) {
            waiter.sent = false;
            waiter.maybe_written |= outcome.as_ref().is_err_and(Error::may_have_been_written);
            waiter.settle(|commit| {
                let Err(error) = verdict(&outcome, &commit.partition) else { return Some(Ok(())) };
                let (failure, new_doubt) = judge(&error, &sent_as, standing);
                doubt = doubt.take().or(new_doubt);
                if failure.is_none() {
                    retried = Some(error);
                }
                failure.map(Err)
            });
        }
        self.finish_settled();
        match retried {
            Some(_) => self.retry_at = Some(now + self.backoff.next_delay()),
            None => self.backoff.reset(),
        }
        self.last_error = retried;
        doubt
    }

    /// Fails the commits whose ownership has ended.
    pub(crate) fn drop_stale(&mut self, holdings: &Holdings) {
        for waiter in &mut self.waiting {
            waiter.settle(|commit| stale(commit, holdings).map(Err));
        }
        self.finish_settled();
    }

    pub(crate) fn fail_all(&mut self, error: &Error) {
        self.waiting.drain(..).for_each(|waiter| waiter.fail(error.clone()));
    }

    pub(crate) fn concerns(&self, partitions: &BTreeSet<TopicPartition>) -> bool {
        let mut commits = self.waiting.iter().flat_map(|waiter| &waiter.unsettled);
        commits.any(|commit| partitions.contains(&commit.partition))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|waiter| waiter.deadline).into_iter().chain(self.retry_at).min()
    }

    fn finish_settled(&mut self) {
        for waiter in std::mem::take(&mut self.waiting) {
            if waiter.unsettled.is_empty() {
                waiter.finish();
            } else {
                self.waiting.push_back(waiter);
            }
        }
    }
}

impl Waiter {
    /// Removes the commits for which `decide` has a final result.
    fn settle(&mut self, mut decide: impl FnMut(&Commit) -> Option<Result<()>>) {
        self.unsettled.retain(|commit| {
            let Some(result) = decide(commit) else { return true };
            if let (Err(error), None) = (result, &self.first_failure) {
                self.first_failure = Some(error.in_partition(&commit.partition));
            }
            false
        });
    }

    fn fail(mut self, error: Error) {
        self.settle(|_| Some(Err(error.clone())));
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

fn stale(commit: &Commit, holdings: &Holdings) -> Option<Error> {
    (holdings.ownership(&commit.partition) != Some(commit.ownership?)).then(not_assigned)
}

fn not_assigned() -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition has since been revoked or lost")
}

fn verdict(outcome: &Result<Verdicts>, partition: &TopicPartition) -> Result<()> {
    let verdict = outcome.as_ref().map_err(Error::clone)?.get(partition).cloned();
    verdict.unwrap_or(Err(Error::protocol("the coordinator's answer leaves out this partition")))
}

/// Returns the failure to report, or none for a retry, and what the error says of the membership.
fn judge(error: &Error, sent_as: &Standing, now: &Standing) -> (Option<Error>, Option<Doubt>) {
    let behind = matches!(
        error.code(),
        Some(ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::STALE_MEMBER_EPOCH)
    );
    let fenced = error.kind() == ErrorKind::Fenced;
    if !(behind || fenced || means_dropped(error)) {
        // Waiting for a deleted topic would only hold up a revocation.
        let retry = error.is_retriable() && error.kind() != ErrorKind::UnknownTopic;
        ((!retry).then(|| error.clone()), None)
    } else if *sent_as == Standing::Outside {
        let advice = "while a group has members, only they can commit its offsets";
        (Some(error.clone().advise(advice)), None)
    } else if sent_as != now || matches!(now, Standing::Joining(_)) {
        // A rebalance overtook the request. What is still owned goes again under the new identity.
        (None, None)
    } else if behind {
        (None, Some(Doubt::Behind))
    } else if fenced {
        // The member either ends or loses its partitions, and the commit fails with that.
        (None, Some(Doubt::Fenced(error.clone())))
    } else {
        (Some(not_assigned().caused_by(error.clone())), Some(Doubt::Dropped))
    }
}

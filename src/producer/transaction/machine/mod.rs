//! The life of a transactional producer, without I/O: which request comes next, and what its
//! answer means.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::GroupOffset;
use crate::GroupMetadata;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::producer::sequencer::Identity;
use crate::topic::TopicPartition;

/// The cluster's `transaction.version`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    /// Partitions and groups are added by requests of their own.
    One,
    /// KIP-890: writing adds them, and every transaction has its own epoch.
    Two,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Commit,
    Abort,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Offsets {
    pub(crate) group: GroupMetadata,
    pub(crate) offsets: Vec<GroupOffset>,
}

/// A request to a coordinator. There is one at a time.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    /// Gets an identity, or a higher epoch for the present one.
    Init,
    AddPartitions(Vec<TopicPartition>),
    AddGroup(String),
    CommitOffsets(Arc<Offsets>),
    End(Decision),
}

/// What a successful step found out.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) identity: Option<Identity>,
    pub(crate) version: Option<Version>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Open,
    /// Records and offsets are settling. A commit can still turn into an abort.
    Draining(Decision),
    /// The coordinator may have heard the decision, so only that can be repeated.
    Ending(Decision),
}

pub(crate) struct Machine {
    identity: Option<Identity>,
    version: Version,
    /// Nothing is asked of the coordinator, and nobody is fenced, until the application says so.
    wanted: bool,
    /// The epoch must rise before the next transaction: sequence numbers have a gap, or a request
    /// went unanswered and a late copy could act on the wrong transaction.
    stale_epoch: bool,
    fatal: Option<Error>,
    phase: Phase,
    /// Counts transactions, so that a late call about one cannot touch the next.
    number: u64,
    last_decision: Option<Decision>,
    current: Work,
    step: Option<Step>,
}

/// The state of the open transaction.
#[derive(Default)]
struct Work {
    /// The coordinator has a transaction to end.
    started: bool,
    /// Under version 2, only a write that is acknowledged proves that.
    has_written: bool,
    added: BTreeSet<TopicPartition>,
    to_add: BTreeSet<TopicPartition>,
    groups: BTreeSet<String>,
    offsets: VecDeque<Arc<Offsets>>,
    /// Why it can only be aborted.
    failure: Option<Error>,
    /// An attempt to start it, or to end it, may have worked though it seemed to fail.
    start_unclear: bool,
    end_unclear: bool,
    abandoned: bool,
}

impl Machine {
    pub(crate) fn new() -> Self {
        Self {
            identity: None,
            version: Version::One,
            wanted: false,
            stale_epoch: false,
            fatal: None,
            phase: Phase::Idle,
            number: 0,
            last_decision: None,
            current: Work::default(),
            step: None,
        }
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        self.identity
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn fatal(&self) -> Option<&Error> {
        self.fatal.as_ref()
    }

    /// The latest transaction's number.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn has_ended(&self, number: u64) -> bool {
        number < self.number || self.phase == Phase::Idle
    }

    /// Whether closing has nothing more to wait for.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.phase == Phase::Idle || self.fatal.is_some()
    }

    pub(crate) fn want_identity(&mut self) {
        self.wanted = true;
    }

    /// Why no record can be enqueued at present.
    pub(crate) fn refusal(&self) -> Option<Error> {
        self.check_open(self.number).err()
    }

    /// Why the records that are not yet in flight should not be sent at all.
    pub(crate) fn reason_to_discard(&self) -> Option<Error> {
        if let Some(fatal) = &self.fatal {
            return Some(fatal.clone());
        }
        let discarded = || Error::new(ErrorKind::Aborted, "discarded with its transaction");
        match (&self.current.failure, self.phase) {
            (Some(failure), _) => Some(discarded().caused_by(failure.clone()).abort_required()),
            (None, Phase::Draining(Decision::Abort)) => Some(discarded()),
            (None, _) => None,
        }
    }

    /// Ready once older producers are fenced and the last transaction is out of the way.
    pub(crate) fn poll_init(&self) -> Option<Result<()>> {
        match &self.fatal {
            Some(error) => Some(Err(error.clone())),
            None => self.identity.map(|_| Ok(())),
        }
    }

    /// Opens a transaction, once the last one is out of the way.
    pub(crate) fn poll_begin(&mut self) -> Option<Result<()>> {
        if let Err(error) = self.poll_init()? {
            return Some(Err(error));
        }
        match self.phase {
            Phase::Open => Some(Err(misuse("a transaction is open already"))),
            Phase::Idle if !self.stale_epoch && self.step.is_none() => {
                self.phase = Phase::Open;
                self.number += 1;
                Some(Ok(()))
            }
            _ => None,
        }
    }

    pub(crate) fn add_offsets(&mut self, number: u64, it: Arc<Offsets>) -> Result<()> {
        self.check_open(number)?;
        if !it.offsets.is_empty() {
            self.current.offsets.push_back(it);
        }
        Ok(())
    }

    pub(crate) fn poll_offsets(&self, number: u64, offsets: &Arc<Offsets>) -> Option<Result<()>> {
        if let Some(error) = self.fatal.as_ref().or(self.current.failure.as_ref()) {
            return Some(Err(error.clone()));
        }
        let aborted = match self.phase {
            Phase::Draining(decision) | Phase::Ending(decision) => decision == Decision::Abort,
            Phase::Idle => self.last_decision == Some(Decision::Abort),
            Phase::Open => false,
        };
        if number != self.number || aborted {
            return Some(Err(Error::new(ErrorKind::Aborted, "the transaction was aborted")));
        }
        (!self.current.offsets.iter().any(|waiting| Arc::ptr_eq(waiting, offsets)))
            .then_some(Ok(()))
    }

    /// Asks for the transaction to end. Asking again for the same changes nothing.
    pub(crate) fn decide(&mut self, number: u64, decision: Decision) {
        let allowed = decision == Decision::Abort || self.current.failure.is_none();
        let undecided = matches!(self.phase, Phase::Open | Phase::Draining(Decision::Commit));
        if number == self.number && undecided && allowed {
            self.phase = Phase::Draining(decision);
        }
    }

    /// Nobody is left to end the transaction. A commit that was asked for may still finish.
    pub(crate) fn abandon(&mut self, number: u64) {
        if number == self.number && self.phase != Phase::Idle {
            self.current.abandoned = true;
            if self.phase == Phase::Open {
                self.phase = Phase::Draining(Decision::Abort);
            }
        }
    }

    pub(crate) fn poll_end(&self, number: u64, asked: Decision) -> Option<Result<()>> {
        let ended = match self.number - number {
            0 => self.phase == Phase::Idle,
            1 if self.phase != Phase::Idle => true,
            _ => return Some(Err(misuse("this transaction is over, and so is a later one"))),
        };
        if ended {
            return Some(match self.last_decision {
                Some(decision) if decision == asked => Ok(()),
                Some(Decision::Commit) => Err(misuse("the transaction has been committed")),
                _ => Err(misuse("the transaction has been aborted")),
            });
        }
        if let Some(error) = &self.fatal {
            return Some(Err(error.clone()));
        }
        self.current.failure.clone().filter(|_| asked == Decision::Commit).map(Err)
    }

    /// Whether a batch may go to `partition`. If not, it will be added to the transaction.
    pub(crate) fn admits(&mut self, partition: &TopicPartition) -> bool {
        let admitted = self.version == Version::Two || self.current.added.contains(partition);
        if !admitted {
            self.current.to_add.insert(partition.clone());
        }
        admitted
    }

    /// Under version 2 even a produce request that fails may have opened the transaction.
    pub(crate) fn produce_attempted(&mut self) {
        self.current.started = true;
    }

    pub(crate) fn produce_succeeded(&mut self) {
        self.current.has_written = true;
    }

    /// A record of the open transaction was given up, awaited or not. Its error comes back saying
    /// what that means.
    pub(crate) fn record_failed(&mut self, error: Error) -> Error {
        if is_fatal_anywhere(&error) || error.is_fatal() {
            self.fatal.get_or_insert(error.clone().maybe_written(false).fatal());
            error.fatal()
        } else if matches!(self.phase, Phase::Open | Phase::Draining(Decision::Commit)) {
            self.spoil(error.clone());
            error.abort_required()
        } else {
            error.retriable(false)
        }
    }

    /// A transaction cannot span clusters, and starting afresh in the new one would fence whoever
    /// has the id there. That is for the application to decide.
    pub(crate) fn cluster_changed(&mut self) {
        if self.identity.is_some() {
            let text = "the client has been led to another cluster, which needs a new producer";
            let error = Error::from_code(ErrorCode::INCONSISTENT_CLUSTER_ID, Some(text));
            let is_committing = self.phase == Phase::Ending(Decision::Commit);
            self.fatal.get_or_insert(error.maybe_written(is_committing).fatal());
        }
    }

    pub(crate) fn sequence_gap(&mut self) {
        self.stale_epoch = true;
    }

    /// The request to make now. `drained` says that no record is buffered or in flight.
    pub(crate) fn next_step(&mut self, drained: bool) -> Option<Step> {
        if self.step.is_none() && self.fatal.is_none() {
            self.step = self.choose_step(drained);
            return self.step.clone();
        }
        None
    }

    fn choose_step(&mut self, drained: bool) -> Option<Step> {
        match self.phase {
            Phase::Idle => {
                (self.wanted && (self.identity.is_none() || self.stale_epoch)).then_some(Step::Init)
            }
            Phase::Open | Phase::Draining(Decision::Commit) if self.current.failure.is_some() => {
                None
            }
            Phase::Open => self.choose_work(),
            Phase::Draining(decision) => {
                let work = if decision == Decision::Commit { self.choose_work() } else { None };
                if work.is_some() || !drained {
                    return work;
                }
                // A coordinator that is asked for a new epoch while a transaction is open fences
                // the producer, so one that may be open is aborted first.
                let may_be_open = self.current.start_unclear && !self.current.started;
                self.stale_epoch |= may_be_open;
                if self.current.started || (may_be_open && decision == Decision::Abort) {
                    self.phase = Phase::Ending(decision);
                } else {
                    // EndTxn would fail, since nothing is open.
                    self.end(decision);
                }
                self.choose_step(drained)
            }
            Phase::Ending(decision) => Some(Step::End(decision)),
        }
    }

    fn choose_work(&mut self) -> Option<Step> {
        let work = &mut self.current;
        if !work.to_add.is_empty() {
            return Some(Step::AddPartitions(work.to_add.iter().cloned().collect()));
        }
        let offsets = work.offsets.front()?;
        if self.version == Version::One && !work.groups.contains(offsets.group.group_id()) {
            return Some(Step::AddGroup(offsets.group.group_id().to_owned()));
        }
        work.started = true;
        Some(Step::CommitOffsets(offsets.clone()))
    }

    pub(crate) fn step_succeeded(&mut self, answer: Answer) {
        self.identity = answer.identity.or(self.identity);
        let work = &mut self.current;
        match self.step.take() {
            None => {}
            Some(Step::Init) => {
                self.stale_epoch = false;
                self.version = answer.version.unwrap_or(self.version);
            }
            Some(Step::AddPartitions(partitions)) => {
                work.started = true;
                work.added.extend(partitions);
                work.to_add.retain(|partition| !work.added.contains(partition));
            }
            Some(Step::AddGroup(group)) => {
                work.started = true;
                work.groups.insert(group);
            }
            Some(Step::CommitOffsets(_)) => {
                work.has_written = true;
                work.offsets.pop_front();
            }
            Some(Step::End(decision)) => {
                // The version changes only with a new epoch from the coordinator.
                let switch = answer.version.is_some_and(|version| version != self.version);
                self.stale_epoch = switch || (self.stale_epoch && answer.identity.is_none());
                self.end(decision);
            }
        }
    }

    /// If the step should be repeated, [`next_step`](Self::next_step) gives it again.
    pub(crate) fn step_failed(&mut self, error: Error) {
        let Some(step) = self.step.take() else { return };
        // Redpanda answers so where it does not know the outcome.
        let unexplained = error.has_code(ErrorCode::UNKNOWN_SERVER_ERROR);
        let unanswered = error.may_have_been_written() || unexplained;
        let ending = matches!(step, Step::End(_));
        if step == Step::End(Decision::Abort) && self.was_never_opened(&error) {
            self.stale_epoch = true;
            return self.end(Decision::Abort);
        }
        // A coordinator can lose its place after it has written to its log.
        let unclear = unanswered
            || error.has_code(ErrorCode::NOT_COORDINATOR)
            || error.has_code(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        match step {
            Step::Init => {}
            Step::AddPartitions(_) | Step::AddGroup(_) => self.current.start_unclear |= unclear,
            Step::CommitOffsets(_) | Step::End(_) => self.stale_epoch |= unanswered,
        }
        self.current.end_unclear |= unclear && ending;
        if error.is_retriable() || (unanswered && ending) {
            return;
        }

        let fenced = error.has_code(ErrorCode::INVALID_PRODUCER_EPOCH);
        let error = if fenced { error.of_kind(ErrorKind::Fenced) } else { error };
        let beyond_abort = match step {
            Step::Init | Step::End(Decision::Abort) => true,
            Step::End(Decision::Commit) => {
                self.current.end_unclear || !error.has_code(ErrorCode::TRANSACTION_ABORTABLE)
            }
            _ => error.has_code(ErrorCode::INVALID_TXN_STATE),
        };
        if beyond_abort || fenced || is_fatal_anywhere(&error) {
            self.fatal = Some(error.maybe_written(self.current.end_unclear).fatal());
        } else if self.phase != Phase::Draining(Decision::Abort) {
            self.stale_epoch |= error.has_code(ErrorCode::UNKNOWN_PRODUCER_ID);
            // A fenced consumer is no reason to give up on the producer.
            let kind =
                if error.kind() == ErrorKind::Fenced { ErrorKind::Broker } else { error.kind() };
            self.spoil(error.of_kind(kind));
        }
    }

    /// Whether an abort may have been refused only because there was nothing to abort. Under version
    /// 2, a coordinator that is still ending the last transaction says so with PRODUCER_FENCED.
    /// Asking for a new epoch then shows whether the producer really is fenced.
    fn was_never_opened(&self, error: &Error) -> bool {
        match self.version {
            Version::One => !self.current.started && error.has_code(ErrorCode::INVALID_TXN_STATE),
            Version::Two => !self.current.has_written && error.has_code(ErrorCode::PRODUCER_FENCED),
        }
    }

    fn spoil(&mut self, error: Error) {
        self.phase =
            if self.current.abandoned { Phase::Draining(Decision::Abort) } else { Phase::Open };
        self.current.failure.get_or_insert_with(|| {
            error.context("the transaction must be aborted").maybe_written(false).abort_required()
        });
    }

    fn end(&mut self, decision: Decision) {
        self.phase = Phase::Idle;
        self.last_decision = Some(decision);
        self.current = Work::default();
    }

    fn check_open(&self, number: u64) -> Result<()> {
        match self.fatal.as_ref().or(self.current.failure.as_ref()) {
            Some(error) => Err(error.clone().maybe_written(false)),
            None if self.phase == Phase::Open && number == self.number => Ok(()),
            None => Err(misuse("no transaction is open; call begin first")),
        }
    }
}

/// Starting again after one of these would fence the id's rightful owner, or cannot work.
fn is_fatal_anywhere(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            ErrorCode::PRODUCER_FENCED
                | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
                | ErrorCode::INVALID_PRODUCER_ID_MAPPING
        )
    )
}

fn misuse(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests;

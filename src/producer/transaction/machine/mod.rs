//! The life of a transactional producer, without I/O: which request comes next, and what its
//! answer means.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::GroupOffset;
use crate::GroupMetadata;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::producer::sequencer::ProducerIdAndEpoch;
use crate::topic::TopicPartition;

/// The cluster's `transaction.version`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionVersion {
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
pub(crate) enum TxnRequest {
    /// InitProducerId: gets a producer id, or bumps the epoch of the present one.
    Init,
    AddPartitions(Vec<TopicPartition>),
    AddGroup(String),
    CommitOffsets(Arc<Offsets>),
    End(Decision),
}

/// What a successful request returned.
#[derive(Debug, Default)]
pub(crate) struct TxnResponse {
    pub(crate) id_and_epoch: Option<ProducerIdAndEpoch>,
    pub(crate) version: Option<TransactionVersion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Open,
    /// Waiting for outstanding records and offsets. A commit can still turn into an abort.
    Draining(Decision),
    /// EndTxn may have reached the coordinator, so the decision can only be repeated.
    Ending(Decision),
}

/// The state of a transactional producer. Each transaction goes from `Idle` through `Open`,
/// `Draining` and, unless nothing was started, `Ending`, back to `Idle`.
///
/// Invariants:
///
/// - One request is outstanding at a time. After [`next_request`](Self::next_request) returns one,
///   it returns no other until that has succeeded or failed.
/// - EndTxn is sent only when no record is buffered or in flight.
/// - A transaction in which a record or an offset has failed is never committed.
/// - Once EndTxn may have taken effect, the decision does not change. A commit reopens for an abort
///   only if the coordinator's answer allows one, and no earlier attempt was unclear.
/// - No transaction sends anything under an epoch that needed a bump before it began.
/// - A fatal error is final, and no request follows it.
pub(crate) struct TransactionMachine {
    id_and_epoch: Option<ProducerIdAndEpoch>,
    version: TransactionVersion,
    /// As in librdkafka, a transaction begins without waiting for the coordinator, and an expired
    /// transactional id costs only an abort.
    librdkafka_rules: bool,
    /// The application has called `init_transactions` or `begin`. InitProducerId fences other
    /// producers, so it is not sent before that.
    wanted: bool,
    /// The epoch must be bumped before the next transaction: sequence numbers have a gap, or a
    /// request went unanswered and a late copy could act on the wrong transaction.
    needs_epoch_bump: bool,
    fatal: Option<Error>,
    phase: Phase,
    /// Counts transactions, so that a late call about one cannot touch the next.
    number: u64,
    last_decision: Option<Decision>,
    current: OpenTransaction,
    request: Option<TxnRequest>,
}

/// The state of the open transaction.
#[derive(Default)]
struct OpenTransaction {
    /// It began before the epoch was bumped, and has sent nothing.
    awaits_epoch: bool,
    /// The coordinator has a transaction to end.
    started: bool,
    /// A write was acknowledged. Under version 2, only that proves that the coordinator has opened
    /// the transaction.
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

impl TransactionMachine {
    pub(crate) fn new(librdkafka_rules: bool) -> Self {
        Self {
            librdkafka_rules,
            id_and_epoch: None,
            version: TransactionVersion::One,
            wanted: false,
            needs_epoch_bump: false,
            fatal: None,
            phase: Phase::Idle,
            number: 0,
            last_decision: None,
            current: OpenTransaction::default(),
            request: None,
        }
    }

    pub(crate) fn id_and_epoch(&self) -> Option<ProducerIdAndEpoch> {
        self.id_and_epoch
    }

    pub(crate) fn version(&self) -> TransactionVersion {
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
    pub(crate) fn can_close(&self) -> bool {
        self.phase == Phase::Idle || self.fatal.is_some()
    }

    pub(crate) fn request_init(&mut self) {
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
            None => self.id_and_epoch.map(|_| Ok(())),
        }
    }

    /// Opens a transaction, once the last one is out of the way.
    pub(crate) fn poll_begin(&mut self) -> Option<Result<()>> {
        if let Err(error) = self.poll_init()? {
            return Some(Err(error));
        }
        match self.phase {
            Phase::Open => Some(Err(misuse("a transaction is open already"))),
            Phase::Idle if !self.needs_epoch_bump || self.librdkafka_rules => {
                self.current.awaits_epoch = self.needs_epoch_bump;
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

    /// Aborts a transaction whose handle was dropped or whose producer is closing. A commit that
    /// was already asked for may still finish.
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
    pub(crate) fn ensure_added(&mut self, partition: &TopicPartition) -> bool {
        if self.current.awaits_epoch {
            return false;
        }
        let admitted =
            self.version == TransactionVersion::Two || self.current.added.contains(partition);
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

    /// Notes that a record of the transaction has failed, awaited or not. Returns its error, marked
    /// with the consequence: fatal, or that the transaction must be aborted.
    pub(crate) fn record_failed(&mut self, error: Error) -> Error {
        self.needs_epoch_bump |= self.survives_expiry(&error);
        if self.is_fatal_anywhere(&error) || error.is_fatal() {
            self.fatal.get_or_insert(error.clone().maybe_written(false).fatal());
            error.fatal()
        } else if matches!(self.phase, Phase::Open | Phase::Draining(Decision::Commit)) {
            self.require_abort(error.clone());
            error.abort_required()
        } else {
            error.retriable(false)
        }
    }

    /// A transaction cannot span clusters, and starting afresh in the new one would fence whoever
    /// has the id there. That is for the application to decide.
    pub(crate) fn cluster_changed(&mut self) {
        if self.id_and_epoch.is_some() {
            let text = "the client has switched to another cluster, which needs a new producer";
            let error = Error::from_code(ErrorCode::INCONSISTENT_CLUSTER_ID, Some(text));
            let is_committing = self.phase == Phase::Ending(Decision::Commit);
            self.fatal.get_or_insert(error.maybe_written(is_committing).fatal());
        }
    }

    pub(crate) fn sequence_gap(&mut self) {
        self.needs_epoch_bump = true;
    }

    /// The request to make now. `drained` says that no record is buffered or in flight.
    pub(crate) fn next_request(&mut self, drained: bool) -> Option<TxnRequest> {
        if self.request.is_none() && self.fatal.is_none() {
            self.request = self.choose_request(drained);
            return self.request.clone();
        }
        None
    }

    fn choose_request(&mut self, drained: bool) -> Option<TxnRequest> {
        match self.phase {
            Phase::Idle => (self.wanted && (self.id_and_epoch.is_none() || self.needs_epoch_bump))
                .then_some(TxnRequest::Init),
            Phase::Open | Phase::Draining(Decision::Commit) if self.current.awaits_epoch => {
                Some(TxnRequest::Init)
            }
            Phase::Open | Phase::Draining(Decision::Commit) if self.current.failure.is_some() => {
                None
            }
            Phase::Open => self.choose_add_or_offsets(),
            Phase::Draining(decision) => {
                let request =
                    if decision == Decision::Commit { self.choose_add_or_offsets() } else { None };
                if request.is_some() || !drained {
                    return request;
                }
                // A coordinator that is asked for a new epoch while a transaction is open fences
                // the producer, so one that may be open is aborted first.
                let may_be_open = self.current.start_unclear && !self.current.started;
                self.needs_epoch_bump |= may_be_open;
                if self.current.started || (may_be_open && decision == Decision::Abort) {
                    self.phase = Phase::Ending(decision);
                } else {
                    // EndTxn would fail, since nothing is open.
                    self.end(decision);
                }
                self.choose_request(drained)
            }
            Phase::Ending(decision) => Some(TxnRequest::End(decision)),
        }
    }

    fn choose_add_or_offsets(&mut self) -> Option<TxnRequest> {
        let transaction = &mut self.current;
        if !transaction.to_add.is_empty() {
            return Some(TxnRequest::AddPartitions(transaction.to_add.iter().cloned().collect()));
        }
        let offsets = transaction.offsets.front()?;
        if self.version == TransactionVersion::One
            && !transaction.groups.contains(offsets.group.group_id())
        {
            return Some(TxnRequest::AddGroup(offsets.group.group_id().to_owned()));
        }
        transaction.started = true;
        Some(TxnRequest::CommitOffsets(offsets.clone()))
    }

    pub(crate) fn request_succeeded(&mut self, response: TxnResponse) {
        self.id_and_epoch = response.id_and_epoch.or(self.id_and_epoch);
        let transaction = &mut self.current;
        match self.request.take() {
            None => {}
            Some(TxnRequest::Init) => {
                (self.needs_epoch_bump, transaction.awaits_epoch) = (false, false);
                self.version = response.version.unwrap_or(self.version);
            }
            Some(TxnRequest::AddPartitions(partitions)) => {
                transaction.started = true;
                transaction.added.extend(partitions);
                transaction.to_add.retain(|partition| !transaction.added.contains(partition));
            }
            Some(TxnRequest::AddGroup(group)) => {
                transaction.started = true;
                transaction.groups.insert(group);
            }
            Some(TxnRequest::CommitOffsets(_)) => {
                transaction.has_written = true;
                transaction.offsets.pop_front();
            }
            Some(TxnRequest::End(decision)) => {
                // The version changes only with a new epoch from the coordinator.
                let switch = response.version.is_some_and(|version| version != self.version);
                self.needs_epoch_bump =
                    switch || (self.needs_epoch_bump && response.id_and_epoch.is_none());
                self.end(decision);
            }
        }
    }

    /// If it should be retried, [`next_request`](Self::next_request) gives it again.
    pub(crate) fn request_failed(&mut self, error: Error) {
        let Some(request) = self.request.take() else { return };
        // Redpanda sends this code when it does not know the outcome.
        let unexplained = error.has_code(ErrorCode::UNKNOWN_SERVER_ERROR);
        let unanswered = error.may_have_been_written() || unexplained;
        let ending = matches!(request, TxnRequest::End(_));
        let has_expired = self.survives_expiry(&error);
        self.needs_epoch_bump |= has_expired;
        if request == TxnRequest::End(Decision::Abort)
            && (has_expired || self.was_never_opened(&error))
        {
            self.needs_epoch_bump = true;
            return self.end(Decision::Abort);
        }
        // A broker can stop being the coordinator after it has written the change to its log, and
        // then answers with one of these codes.
        let unclear = unanswered
            || error.has_code(ErrorCode::NOT_COORDINATOR)
            || error.has_code(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        match request {
            TxnRequest::Init => {}
            TxnRequest::AddPartitions(_) | TxnRequest::AddGroup(_) => {
                self.current.start_unclear |= unclear
            }
            TxnRequest::CommitOffsets(_) | TxnRequest::End(_) => {
                self.needs_epoch_bump |= unanswered
            }
        }
        self.current.end_unclear |= unclear && ending;
        if error.is_retriable() || (unanswered && ending) {
            return;
        }

        let fenced = error.has_code(ErrorCode::INVALID_PRODUCER_EPOCH);
        let error = if fenced { error.of_kind(ErrorKind::Fenced) } else { error };
        let is_unrecoverable = match request {
            TxnRequest::Init | TxnRequest::End(Decision::Abort) => true,
            TxnRequest::End(Decision::Commit) => {
                let is_abortable = has_expired || error.has_code(ErrorCode::TRANSACTION_ABORTABLE);
                self.current.end_unclear || !is_abortable
            }
            _ => error.has_code(ErrorCode::INVALID_TXN_STATE),
        };
        if is_unrecoverable || fenced || self.is_fatal_anywhere(&error) {
            self.fatal = Some(error.maybe_written(self.current.end_unclear).fatal());
        } else if self.phase != Phase::Draining(Decision::Abort) {
            self.needs_epoch_bump |= error.has_code(ErrorCode::UNKNOWN_PRODUCER_ID);
            // Here `Fenced` is about the group member whose offsets were sent. The producer itself
            // can abort and go on.
            let kind =
                if error.kind() == ErrorKind::Fenced { ErrorKind::Broker } else { error.kind() };
            self.require_abort(error.of_kind(kind));
        }
    }

    /// Whether an abort may have been refused only because there was nothing to abort. Under version
    /// 2, a coordinator that is still ending the last transaction says so with PRODUCER_FENCED.
    /// Asking for a new epoch then shows whether the producer really is fenced.
    fn was_never_opened(&self, error: &Error) -> bool {
        match self.version {
            TransactionVersion::One => {
                !self.current.started && error.has_code(ErrorCode::INVALID_TXN_STATE)
            }
            TransactionVersion::Two => {
                !self.current.has_written && error.has_code(ErrorCode::PRODUCER_FENCED)
            }
        }
    }

    /// Errors that end the producer, whichever request gets them. Initialising again would fence
    /// the id's new owner, or cannot succeed.
    fn is_fatal_anywhere(&self, error: &Error) -> bool {
        error.has_code(ErrorCode::PRODUCER_FENCED)
            || error.has_code(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
            || (error.has_code(ErrorCode::INVALID_PRODUCER_ID_MAPPING) && !self.librdkafka_rules)
    }

    /// Whether the coordinator has forgotten the transactional id, and is to be asked for it anew.
    /// It refuses that if another producer has the id by now.
    fn survives_expiry(&self, error: &Error) -> bool {
        self.librdkafka_rules && error.has_code(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }

    fn require_abort(&mut self, error: Error) {
        self.phase =
            if self.current.abandoned { Phase::Draining(Decision::Abort) } else { Phase::Open };
        self.current.failure.get_or_insert_with(|| {
            error.context("the transaction must be aborted").maybe_written(false).abort_required()
        });
    }

    fn end(&mut self, decision: Decision) {
        self.phase = Phase::Idle;
        self.last_decision = Some(decision);
        self.current = OpenTransaction::default();
    }

    fn check_open(&self, number: u64) -> Result<()> {
        match self.fatal.as_ref().or(self.current.failure.as_ref()) {
            Some(error) => Err(error.clone().maybe_written(false)),
            None if self.phase == Phase::Open && number == self.number => Ok(()),
            None => Err(misuse("no transaction is open; call begin first")),
        }
    }
}

fn misuse(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests;

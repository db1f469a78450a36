//! librdkafka's transactional calls, which act on the producer's current transaction without naming
//! it.

use std::sync::{Arc, Mutex};

use milena::producer::{GroupOffset, Producer, Transaction};

use super::deliveries::note_if_fatal;
use crate::client::{Events, retry_until};
use crate::consumer::ConsumerGroupMetadata;
use crate::error::{KafkaError, KafkaResult, RDKafkaError, RDKafkaErrorCode as Code, Recovery};
use crate::statistics::ExactlyOnceSemantics;
use crate::util::Timeout;
use crate::wait::{Deadline, lock};
use crate::{Offset, TopicPartitionList};

#[derive(Clone)]
enum TransactionState {
    Init,
    Ready,
    Open(Arc<Transaction>),
}

impl TransactionState {
    fn name(&self) -> &'static str {
        match self {
            Self::Init => "Init",
            Self::Ready => "Ready",
            Self::Open(_) => "InTransaction",
        }
    }
}

/// The first error for which the open transaction must be aborted.
#[derive(Clone, Default)]
pub(super) struct AbortCause(Arc<Mutex<Option<RDKafkaError>>>);

impl AbortCause {
    pub(super) fn note(&self, error: &milena::Error) {
        if error.must_abort() {
            lock(&self.0).get_or_insert_with(|| RDKafkaError::from_native(error));
        }
    }
}

pub(super) struct Transactions {
    producer: Producer,
    events: Arc<Events>,
    state: Mutex<TransactionState>,
    abort_cause: AbortCause,
}

impl Transactions {
    pub(super) fn new(producer: Producer, events: Arc<Events>, abort_cause: AbortCause) -> Self {
        Self { producer, events, abort_cause, state: Mutex::new(TransactionState::Init) }
    }

    pub(super) fn init(&self, deadline: Deadline) -> KafkaResult<()> {
        match self.state()? {
            TransactionState::Init => {
                self.wait(deadline, async || self.producer.init_transactions().await)?
            }
            state => return Err(self.refusal(&state)),
        }
        self.enter(TransactionState::Ready);
        Ok(())
    }

    pub(super) fn begin(&self) -> KafkaResult<()> {
        let transaction = match self.state()? {
            // The last one has ended, so this waits only for the producer's task.
            TransactionState::Ready => {
                Deadline::after(Timeout::Never).block_on(self.producer.begin())
            }
            state => return Err(self.refusal(&state)),
        };
        self.enter(TransactionState::Open(Arc::new(self.outcome(transaction)?)));
        Ok(())
    }

    pub(super) fn send_offsets(
        &self,
        list: &TopicPartitionList,
        group: &ConsumerGroupMetadata,
        deadline: Deadline,
    ) -> KafkaResult<()> {
        let transaction = self.open()?;
        let offsets = Vec::from_iter(list.iter().filter_map(|entry| {
            let Offset::Offset(offset) = entry.offset() else { return None };
            Some(GroupOffset::new(entry.name(), offset).with_metadata(entry.metadata()))
        }));
        if offsets.is_empty() {
            return Ok(());
        }
        self.wait(deadline, async || transaction.send_offsets(offsets.clone(), &group.0).await)
    }

    pub(super) fn commit(&self, deadline: Deadline) -> KafkaResult<()> {
        let transaction = self.open()?;
        self.wait(deadline, async || transaction.commit().await)
            .map(|()| self.enter(TransactionState::Ready))
    }

    pub(super) fn abort(&self, deadline: Deadline) -> KafkaResult<()> {
        let transaction = self.open()?;
        self.wait(deadline, async || transaction.abort().await)
            .map(|()| self.enter(TransactionState::Ready))
    }

    pub(super) fn describe(&self, before: &ExactlyOnceSemantics) -> ExactlyOnceSemantics {
        let state = lock(&self.state).clone();
        let (id, epoch) = self.producer.id_and_epoch().map_or((-1, -1), |(id, it)| (id, it.into()));
        let is_same =
            before.epoch_cnt > 0 && (id, epoch) == (before.producer_id, before.producer_epoch);
        let (idempotence, transaction) = match state {
            _ if self.events.fatal().is_some() => ("FatalError", "FatalError"),
            _ if id < 0 => ("Init", state.name()),
            _ => ("Assigned", state.name()),
        };
        ExactlyOnceSemantics {
            idemp_state: idempotence.to_owned(),
            txn_state: transaction.to_owned(),
            txn_may_enq: matches!(state, TransactionState::Open(_)),
            producer_id: id,
            producer_epoch: epoch,
            epoch_cnt: before.epoch_cnt + i64::from(id >= 0 && !is_same),
            ..ExactlyOnceSemantics::default()
        }
    }

    fn state(&self) -> KafkaResult<TransactionState> {
        if !self.producer.is_transactional() {
            let text = "The Transactional API requires transactional.id to be configured";
            return Err(failure(Code::NotConfigured, Recovery::None, text));
        }
        match self.events.fatal() {
            Some((code, reason)) => Err(failure(*code, Recovery::Close, reason)),
            None => Ok(lock(&self.state).clone()),
        }
    }

    fn open(&self) -> KafkaResult<Arc<Transaction>> {
        match self.state()? {
            TransactionState::Open(transaction) => Ok(transaction),
            state => Err(self.refusal(&state)),
        }
    }

    fn enter(&self, state: TransactionState) {
        *lock(&self.state) = state;
        *lock(&self.abort_cause.0) = None;
    }

    /// The error for a call that is out of place.
    fn refusal(&self, state: &TransactionState) -> KafkaError {
        match (state, lock(&self.abort_cause.0).clone()) {
            (TransactionState::Open(_), Some(cause)) => KafkaError::Transaction(cause),
            _ => {
                let text = format!("Operation not valid in state {}", state.name());
                failure(Code::State, Recovery::None, &text)
            }
        }
    }

    fn wait(
        &self,
        deadline: Deadline,
        call: impl AsyncFn() -> milena::Result<()>,
    ) -> KafkaResult<()> {
        self.outcome(retry_until(deadline, call))
    }

    fn outcome<T>(&self, outcome: Option<milena::Result<T>>) -> KafkaResult<T> {
        let text = "Timed out waiting for operation to finish, retry call to resume";
        let outcome =
            outcome.ok_or_else(|| failure(Code::OperationTimedOut, Recovery::Retry, text));
        outcome?.map_err(|error| {
            note_if_fatal(&self.events, &error);
            self.abort_cause.note(&error);
            KafkaError::Transaction(RDKafkaError::from_native(&error))
        })
    }
}

fn failure(code: Code, recovery: Recovery, text: &str) -> KafkaError {
    KafkaError::Transaction(RDKafkaError::new(code, recovery, text))
}

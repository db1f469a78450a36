//! Connects the transaction state machine to the application's calls and to the coordinators.

use std::sync::Arc;
use std::time::Duration;

use futures_core::future::BoxFuture;
use tokio::sync::oneshot::Sender;

use super::machine::{Decision, Offsets, TransactionMachine, TxnRequest, TxnResponse};
use super::requests::RequestContext;
use crate::cluster::{Backoff, Cluster, Coordinator, CoordinatorKind, switched_cluster};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::producer::accumulator::Accumulator;
use crate::producer::commands::{Command, DriverCommands};
use crate::producer::handle::closed;
use crate::producer::owner::OwnerId;

/// The last transaction's markers take only milliseconds to write, so the first wait is short.
const MARKER_WAIT: Duration = Duration::from_millis(5);

pub(crate) enum TransactionCall {
    Init(Sender<Result<()>>),
    Begin(OwnerId, Sender<Result<TransactionGuard>>),
    Offsets { number: u64, offsets: Arc<Offsets>, reply: Sender<Result<()>> },
    End { number: u64, decision: Decision, reply: Sender<Result<()>> },
    Abandon(u64),
}

impl TransactionCall {
    pub(crate) fn refuse(self, error: Error) {
        match self {
            Self::Begin(_, reply) => drop(reply.send(Err(error))),
            Self::Init(reply) | Self::Offsets { reply, .. } | Self::End { reply, .. } => {
                drop(reply.send(Err(error)));
            }
            Self::Abandon(_) => {}
        }
    }
}

/// Abandons its transaction when dropped, even if the caller of `begin` was cancelled and never
/// received it.
pub(crate) struct TransactionGuard {
    pub(super) number: u64,
    commands: Arc<DriverCommands>,
}

impl Drop for TransactionGuard {
    fn drop(&mut self) {
        self.commands.submit(Command::Transaction(TransactionCall::Abandon(self.number)));
    }
}

/// Runs the [`TransactionMachine`] on the driver's task: it starts the machine's requests, backs
/// off between them, and answers the application's calls.
///
/// Invariants:
///
/// - The accumulator is opened for records before `begin` returns, and is closed to them before the
///   machine is told that it is empty.
/// - A response counts only if the cluster epoch has not changed since its request started.
pub(crate) struct TransactionManager {
    pub(crate) machine: TransactionMachine,
    cluster: Cluster,
    cluster_epoch: u32,
    /// The cluster epoch under which the last request was started.
    request_epoch: u32,
    accumulator: Arc<Accumulator>,
    settings: Arc<ProducerSettings>,
    id: Arc<str>,
    coordinator: Coordinator,
    group: Option<(String, Coordinator)>,
    waiting: Vec<TransactionCall>,
    backoff: Backoff,
    marker_backoff: Backoff,
    delay: Duration,
    /// The transaction whose records' failures `flush` may still report, and who began it.
    reported: Option<(u64, OwnerId)>,
    closed: bool,
}

impl TransactionManager {
    pub(crate) fn new(
        cluster: &Cluster,
        accumulator: &Arc<Accumulator>,
        settings: &Arc<ProducerSettings>,
    ) -> Option<Self> {
        let id = settings.transactional_id.as_deref()?;
        let manager = Self {
            machine: TransactionMachine::new(settings.librdkafka_rules),
            cluster: cluster.clone(),
            cluster_epoch: 0,
            request_epoch: 0,
            accumulator: accumulator.clone(),
            settings: settings.clone(),
            id: id.into(),
            coordinator: cluster.coordinator(CoordinatorKind::Transaction, id),
            group: None,
            waiting: Vec::new(),
            backoff: cluster.backoff(),
            marker_backoff: Backoff::new(
                MARKER_WAIT,
                cluster.settings().retry_backoff_max,
                cluster.rng(),
            ),
            delay: Duration::ZERO,
            reported: None,
            closed: false,
        };
        manager.update_admission();
        Some(manager)
    }

    pub(crate) fn missing() -> Error {
        Error::new(ErrorKind::InvalidInput, "the producer has no transactional.id")
    }

    pub(crate) fn call(&mut self, call: TransactionCall) {
        match &call {
            TransactionCall::Init(_) | TransactionCall::Begin(..) => self.machine.request_init(),
            TransactionCall::Offsets { number, offsets, .. } => {
                if let Err(error) = self.machine.add_offsets(*number, offsets.clone()) {
                    return call.refuse(error);
                }
            }
            TransactionCall::End { number, decision, .. } => {
                self.machine.decide(*number, *decision);
                self.update_admission();
                self.accumulator.begin_flush();
            }
            TransactionCall::Abandon(number) => return self.machine.abandon(*number),
        }
        self.waiting.push(call);
    }

    /// Aborts the open transaction, and fails the calls that wait to initialise or begin.
    pub(crate) fn close(&mut self) {
        self.machine.abandon(self.machine.number());
        self.closed = true;
    }

    pub(crate) fn cluster_changed(&mut self, cluster_epoch: u32) {
        self.cluster_epoch = cluster_epoch;
        self.machine.cluster_changed();
    }

    /// Makes the accumulator accept or refuse new records, as the transaction's state requires.
    pub(crate) fn update_admission(&self) {
        match self.machine.fatal() {
            Some(error) => self.accumulator.flush_tracker.close(error.clone().maybe_written(false)),
            None => self.accumulator.flush_tracker.set_refusal(self.machine.refusal()),
        }
    }

    /// Answers the calls that can be answered, and gives the request to make next.
    pub(crate) fn advance(&mut self) -> Option<BoxFuture<'static, Result<TxnResponse>>> {
        // Refuse records first. Only then does an empty flush tracker stay empty.
        self.update_admission();
        let request = self.machine.next_request(self.accumulator.flush_tracker.is_empty());
        if let Some((_, owner)) = self.reported.take_if(|(it, _)| self.machine.has_ended(*it)) {
            // The handle that began the transaction learns of failed records from the commit or
            // abort, so its flush need not repeat them. Other handles are still told.
            self.accumulator.unreported.dismiss(&owner);
        }
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting = waiting.into_iter().filter_map(|call| self.answer(call)).collect();
        request.map(|request| self.start(request))
    }

    /// Gives the call back if it must wait longer.
    fn answer(&mut self, call: TransactionCall) -> Option<TransactionCall> {
        let outcome = match &call {
            TransactionCall::Begin(_, reply) if reply.is_closed() => return None,
            TransactionCall::Init(reply)
            | TransactionCall::Offsets { reply, .. }
            | TransactionCall::End { reply, .. }
                if reply.is_closed() =>
            {
                return None;
            }
            TransactionCall::Abandon(_) => return None,
            TransactionCall::Init(_) | TransactionCall::Begin(..) if self.closed => {
                Some(Err(closed()))
            }
            TransactionCall::Init(_) => self.machine.poll_init(),
            TransactionCall::Begin(..) => self.machine.poll_begin(),
            TransactionCall::Offsets { number, offsets, .. } => {
                self.machine.poll_offsets(*number, offsets)
            }
            TransactionCall::End { number, decision, .. } => {
                self.machine.poll_end(*number, *decision)
            }
        };
        match (outcome, call) {
            (None, call) => return Some(call),
            (Some(Err(error)), call) => call.refuse(error),
            (Some(Ok(())), TransactionCall::Begin(owner, reply)) => {
                let number = self.machine.number();
                self.reported = Some((number, owner));
                self.update_admission();
                let _ = reply.send(Ok(TransactionGuard {
                    number,
                    commands: self.accumulator.commands.clone(),
                }));
            }
            (
                Some(Ok(())),
                TransactionCall::Init(reply)
                | TransactionCall::Offsets { reply, .. }
                | TransactionCall::End { reply, .. },
            ) => drop(reply.send(Ok(()))),
            (Some(Ok(())), TransactionCall::Abandon(_)) => {}
        }
        None
    }

    fn start(&mut self, request: TxnRequest) -> BoxFuture<'static, Result<TxnResponse>> {
        let coordinator = match &request {
            TxnRequest::CommitOffsets(offsets) => self.group_coordinator(offsets.group.group_id()),
            _ => self.coordinator.clone(),
        };
        self.request_epoch = self.cluster_epoch;
        let context = RequestContext {
            cluster: self.cluster.clone(),
            cluster_epoch: self.cluster_epoch,
            coordinator,
            id: self.id.clone(),
            id_and_epoch: self.machine.id_and_epoch(),
            version: self.machine.version(),
            settings: self.settings.clone(),
            timeout: self.cluster.settings().request_timeout,
        };
        Box::pin(context.run(request, self.delay))
    }

    fn group_coordinator(&mut self, group: &str) -> Coordinator {
        self.group.take_if(|(known, _)| known != group);
        let find = || (group.to_owned(), self.cluster.coordinator(CoordinatorKind::Group, group));
        self.group.get_or_insert_with(find).1.clone()
    }

    pub(crate) fn request_finished(&mut self, outcome: Result<TxnResponse>) {
        // A producer id from the former cluster means nothing in this one.
        let outcome = if self.request_epoch == self.cluster_epoch {
            outcome
        } else {
            Err(switched_cluster())
        };
        self.accumulator.commands.set_transaction_error(outcome.as_ref().err().cloned());
        match outcome {
            Ok(response) => {
                self.backoff.reset();
                self.marker_backoff.reset();
                self.delay = Duration::ZERO;
                self.machine.request_succeeded(response);
            }
            Err(error) => {
                tracing::debug!(%error, "a transactional request failed");
                let markers = error.has_code(ErrorCode::CONCURRENT_TRANSACTIONS);
                let backoff = if markers { &mut self.marker_backoff } else { &mut self.backoff };
                self.delay = backoff.next_delay();
                self.machine.request_failed(error);
            }
        }
    }
}

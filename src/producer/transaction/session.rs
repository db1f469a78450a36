//! Joins the state machine to the application's calls and to the coordinators.

use std::sync::Arc;
use std::time::Duration;

use futures_core::future::BoxFuture;
use tokio::sync::oneshot::Sender;

use super::machine::{Answer, Decision, Machine, Offsets, Step};
use super::requests::Errand;
use crate::cluster::{Backoff, Cluster, Coordinator, CoordinatorKind, switched_cluster};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::producer::buffer::Buffer;
use crate::producer::handle::closed;
use crate::producer::mailbox::{Command, Mailbox};
use crate::producer::owner::OwnerId;

/// The last transaction's markers take only milliseconds to write, so the first wait is short.
const MARKER_WAIT: Duration = Duration::from_millis(5);

pub(crate) enum Call {
    Init(Sender<Result<()>>),
    Begin(OwnerId, Sender<Result<Opened>>),
    Offsets { number: u64, offsets: Arc<Offsets>, reply: Sender<Result<()>> },
    End { number: u64, decision: Decision, reply: Sender<Result<()>> },
    Abandon(u64),
}

impl Call {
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

/// Abandons its transaction when dropped, even on the way to a caller that has gone.
pub(crate) struct Opened {
    pub(super) number: u64,
    mailbox: Arc<Mailbox>,
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.mailbox.post(Command::Transaction(Call::Abandon(self.number)));
    }
}

pub(crate) struct Session {
    pub(crate) machine: Machine,
    cluster: Cluster,
    cluster_epoch: u32,
    /// The cluster epoch under which the last step was started.
    step_epoch: u32,
    buffer: Arc<Buffer>,
    settings: Arc<ProducerSettings>,
    id: Arc<str>,
    coordinator: Coordinator,
    group: Option<(String, Coordinator)>,
    waiting: Vec<Call>,
    backoff: Backoff,
    marker_backoff: Backoff,
    delay: Duration,
    /// The transaction whose records' failures `flush` may still report, and who began it.
    reported: Option<(u64, OwnerId)>,
    closed: bool,
}

impl Session {
    pub(crate) fn new(
        cluster: &Cluster,
        buffer: &Arc<Buffer>,
        settings: &Arc<ProducerSettings>,
    ) -> Option<Self> {
        let id = settings.transactional_id.as_deref()?;
        let session = Self {
            machine: Machine::new(),
            cluster: cluster.clone(),
            cluster_epoch: 0,
            step_epoch: 0,
            buffer: buffer.clone(),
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
        session.update_gate();
        Some(session)
    }

    pub(crate) fn missing() -> Error {
        Error::new(ErrorKind::InvalidInput, "the producer has no transactional.id")
    }

    pub(crate) fn call(&mut self, call: Call) {
        match &call {
            Call::Init(_) | Call::Begin(..) => self.machine.want_identity(),
            Call::Offsets { number, offsets, .. } => {
                if let Err(error) = self.machine.add_offsets(*number, offsets.clone()) {
                    return call.refuse(error);
                }
            }
            Call::End { number, decision, .. } => {
                self.machine.decide(*number, *decision);
                self.update_gate();
                self.buffer.hurry();
            }
            Call::Abandon(number) => return self.machine.abandon(*number),
        }
        self.waiting.push(call);
    }

    /// Aborts what is open, and turns away those who wait to begin.
    pub(crate) fn close(&mut self) {
        self.machine.abandon(self.machine.number());
        self.closed = true;
    }

    pub(crate) fn cluster_changed(&mut self, cluster_epoch: u32) {
        self.cluster_epoch = cluster_epoch;
        self.machine.cluster_changed();
    }

    /// Lets records in, or keeps them out, as the state requires.
    pub(crate) fn update_gate(&self) {
        match self.machine.fatal() {
            Some(error) => self.buffer.ledger.close(error.clone().maybe_written(false)),
            None => self.buffer.ledger.set_refusal(self.machine.refusal()),
        }
    }

    /// Answers the calls that can be answered, and gives the request to make next.
    pub(crate) fn advance(&mut self) -> Option<BoxFuture<'static, Result<Answer>>> {
        // In this order: once records are kept out, an empty ledger stays empty.
        self.update_gate();
        let step = self.machine.next_step(self.buffer.ledger.is_empty());
        if let Some((_, owner)) = self.reported.take_if(|(it, _)| self.machine.has_ended(*it)) {
            // The transaction's outcome has said it all, but only to the handle that holds it.
            self.buffer.unseen.dismiss(&owner);
        }
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting = waiting.into_iter().filter_map(|call| self.answer(call)).collect();
        step.map(|step| self.start(step))
    }

    /// Gives the call back if it must wait longer.
    fn answer(&mut self, call: Call) -> Option<Call> {
        let outcome = match &call {
            Call::Begin(_, reply) if reply.is_closed() => return None,
            Call::Init(reply) | Call::Offsets { reply, .. } | Call::End { reply, .. }
                if reply.is_closed() =>
            {
                return None;
            }
            Call::Abandon(_) => return None,
            Call::Init(_) | Call::Begin(..) if self.closed => Some(Err(closed())),
            Call::Init(_) => self.machine.poll_init(),
            Call::Begin(..) => self.machine.poll_begin(),
            Call::Offsets { number, offsets, .. } => self.machine.poll_offsets(*number, offsets),
            Call::End { number, decision, .. } => self.machine.poll_end(*number, *decision),
        };
        match (outcome, call) {
            (None, call) => return Some(call),
            (Some(Err(error)), call) => call.refuse(error),
            (Some(Ok(())), Call::Begin(owner, reply)) => {
                let number = self.machine.number();
                self.reported = Some((number, owner));
                self.update_gate();
                let _ = reply.send(Ok(Opened { number, mailbox: self.buffer.mailbox.clone() }));
            }
            (
                Some(Ok(())),
                Call::Init(reply) | Call::Offsets { reply, .. } | Call::End { reply, .. },
            ) => drop(reply.send(Ok(()))),
            (Some(Ok(())), Call::Abandon(_)) => {}
        }
        None
    }

    fn start(&mut self, step: Step) -> BoxFuture<'static, Result<Answer>> {
        let coordinator = match &step {
            Step::CommitOffsets(offsets) => self.group_coordinator(offsets.group.group_id()),
            _ => self.coordinator.clone(),
        };
        self.step_epoch = self.cluster_epoch;
        let errand = Errand {
            cluster: self.cluster.clone(),
            cluster_epoch: self.cluster_epoch,
            coordinator,
            id: self.id.clone(),
            identity: self.machine.identity(),
            version: self.machine.version(),
            settings: self.settings.clone(),
            timeout: self.cluster.settings().request_timeout,
        };
        Box::pin(errand.run(step, self.delay))
    }

    fn group_coordinator(&mut self, group: &str) -> Coordinator {
        self.group.take_if(|(known, _)| known != group);
        let find = || (group.to_owned(), self.cluster.coordinator(CoordinatorKind::Group, group));
        self.group.get_or_insert_with(find).1.clone()
    }

    pub(crate) fn step_finished(&mut self, outcome: Result<Answer>) {
        // A producer id from the former cluster means nothing in this one.
        let outcome =
            if self.step_epoch == self.cluster_epoch { outcome } else { Err(switched_cluster()) };
        self.buffer.mailbox.note_setback(outcome.as_ref().err().cloned());
        match outcome {
            Ok(answer) => {
                self.backoff.reset();
                self.marker_backoff.reset();
                self.delay = Duration::ZERO;
                self.machine.step_succeeded(answer);
            }
            Err(error) => {
                tracing::debug!(%error, "a transactional request failed");
                let markers = error.has_code(ErrorCode::CONCURRENT_TRANSACTIONS);
                let backoff = if markers { &mut self.marker_backoff } else { &mut self.backoff };
                self.delay = backoff.next_delay();
                self.machine.step_failed(error);
            }
        }
    }
}

//! The producer's task, which does what the Java client's `Sender` thread does.
//!
//! It takes batches from the accumulator, sends them, retries them and reports their outcomes.

mod broker_sender;
mod complete;
mod expiry;
mod partition_sender;
mod requests;
mod responses;
mod topics;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::future::BoxFuture;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use broker_sender::{BrokerSender, CompletedRequest};
use complete::CompletedBatch;
use partition_sender::PartitionSender;
use requests::Lists;
use topics::Topic;

use super::accumulator::Accumulator;
use super::commands::{Command, PendingWork};
use super::handle::closed;
use super::report::{Handlers, Purge};
use super::sequencer::ProducerIdAndEpoch;
use super::transaction::{TransactionManager, TxnResponse, init_idempotent};
use crate::cluster::{Backoff, Cluster, Metadata, switched_cluster};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::record::Compressor;
use crate::sync::lock;
use crate::warning_limit::WarningLimit;
use crate::watch;

/// While new batches keep arriving, the driver checks for them this often instead of being woken
/// for each.
const MAX_RECHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Owns every batch from the moment it leaves the accumulator until it has its outcome.
///
/// Each partition has a [`PartitionSender`], known by its index in `senders`. Each leader has a
/// [`BrokerSender`], with a queue of the partitions that have a batch for it. One round of
/// [`run`](Self::run) applies new metadata, handles commands, expires batches, reports outcomes,
/// sends at most one request to each broker, and waits for the next event.
///
/// Invariants:
///
/// - Whatever may let a partition send is followed by [`schedule`](Self::schedule), which
///   puts it in its leader's queue.
/// - Every batch gets exactly one outcome, even if the task panics or its runtime shuts down.
/// - Outcomes are reported only after the transaction's state reflects them, so a caller that sees
///   a failed record also finds further records refused.
/// - Batches are sent only on connections of `cluster_epoch`.
pub(super) struct Driver {
    cluster: Cluster,
    /// The epoch of the cluster that the producer id, sequence numbers and connections belong to.
    cluster_epoch: u32,
    settings: Arc<ProducerSettings>,
    accumulator: Arc<Accumulator>,
    handlers: Handlers,
    compressor: Compressor,
    lists: Lists,
    /// Read once for each round.
    now: Instant,
    topics: BTreeMap<Arc<str>, Topic>,
    /// Never shrinks: a partition's sequence numbers must outlive any metadata.
    senders: Vec<PartitionSender>,
    brokers: BTreeMap<i32, BrokerSender>,
    /// Dials, requests other than Produce, and the wait for new metadata. Each is polled only when
    /// it has been woken.
    pending_io: FuturesUnordered<BoxFuture<'static, Event>>,
    producer_id: ProducerIdState,
    transactions: Option<TransactionManager>,
    /// While set, no batch is sent, and those that are not in flight fail with it.
    discarding: Option<Error>,
    /// Batches whose outcome is known and has not been reported yet.
    completed: Vec<CompletedBatch>,
    failure_warnings: WarningLimit,
    split_warnings: WarningLimit,
    next_expiry: Option<Instant>,
    /// When to look for records that have passed their own deadline.
    next_deadline: Option<Instant>,
    next_idle_check: Instant,
    closing: Option<Closing>,
}

/// The id of a producer that is idempotent and not transactional.
struct ProducerIdState {
    id_and_epoch: Option<ProducerIdAndEpoch>,
    is_requested: bool,
    failure: Option<Error>,
    backoff: Backoff,
}

struct Closing {
    deadline: Instant,
    waiters: Vec<oneshot::Sender<()>>,
}

type MetadataWatch = watch::Receiver<Arc<Metadata>>;

enum Event {
    NewMetadata(MetadataWatch),
    Connected(i32, Result<Connection>),
    CompletedRequest(CompletedRequest),
    /// With the cluster epoch under which it was asked for.
    ProducerIdResponse(Result<ProducerIdAndEpoch>, u32),
    TransactionResponse(Result<TxnResponse>),
}

impl Driver {
    pub(super) fn new(
        cluster: Cluster,
        settings: ProducerSettings,
        accumulator: Arc<Accumulator>,
        handlers: Handlers,
    ) -> Result<Self> {
        let _clock = cluster.runtime().enter();
        let (settings, now) = (Arc::new(settings), Instant::now());
        Ok(Self {
            compressor: Compressor::new(settings.compression, settings.level())?,
            transactions: TransactionManager::new(&cluster, &accumulator, &settings),
            producer_id: ProducerIdState {
                id_and_epoch: None,
                is_requested: false,
                failure: None,
                backoff: cluster.backoff(),
            },
            lists: Lists::default(),
            now,
            topics: BTreeMap::new(),
            senders: Vec::new(),
            brokers: BTreeMap::new(),
            pending_io: FuturesUnordered::new(),
            discarding: None,
            completed: Vec::new(),
            failure_warnings: complete::warning_limit(),
            split_warnings: WarningLimit::new(1, Duration::from_secs(60)),
            next_expiry: None,
            next_deadline: None,
            next_idle_check: now,
            closing: None,
            cluster: cluster.clone(),
            cluster_epoch: 0,
            settings,
            accumulator,
            handlers,
        })
    }

    pub(super) async fn run(mut self) {
        let commands = self.accumulator.commands.clone();
        let recheck_interval = self.settings.max_linger().min(MAX_RECHECK_INTERVAL);
        let mut metadata = self.cluster.watch();
        self.wake_for_metadata(metadata.clone());
        metadata.mark_changed();
        let mut work = PendingWork::default();
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            self.now = Instant::now();
            if metadata.has_changed().unwrap_or(false) {
                metadata.mark_unchanged();
                self.metadata_changed();
            }
            let will_recheck = commands.take_pending(&mut work, !recheck_interval.is_zero());
            self.handle_pending(&mut work);
            self.expire();
            self.drop_past_deadline();
            self.release_idle();
            *lock(&self.accumulator.id_and_epoch) = self.id_and_epoch();
            self.complete_batches();
            if self.is_finished() {
                break;
            }
            let next_send = self.send();

            let closing = self.closing.as_ref().map(|closing| closing.deadline);
            let wake = [
                next_send,
                self.next_expiry,
                self.next_deadline,
                closing,
                will_recheck.then(|| self.now + recheck_interval),
            ];
            let wake = wake.into_iter().flatten().fold(self.next_idle_check, Instant::min);
            let at_once = wake <= self.now || !self.completed.is_empty();
            // An early wake costs less than moving the timer in every round.
            if !at_once && (wake < timer.deadline() || timer.deadline() <= self.now) {
                timer.as_mut().reset(wake);
            }
            tokio::select! {
                biased;
                event = poll_fn(|cx| self.poll_event(cx)) => self.handle(event),
                () = tokio::task::yield_now(), if at_once => {}
                () = poll_fn(|cx| commands.poll_woken(cx)) => {}
                () = &mut timer, if !at_once => {
                    self.cluster.timer_watch().note(timer.deadline());
                }
            }
        }
        self.end(closed());
    }

    fn wake_for_metadata(&mut self, mut metadata: MetadataWatch) {
        self.pending_io.push(Box::pin(async move {
            metadata.changed().await;
            Event::NewMetadata(metadata)
        }));
    }

    fn handle_pending(&mut self, work: &mut PendingWork) {
        for command in work.commands.drain(..) {
            self.handle_command(command);
        }
        for sender_index in work.changed_partitions.drain(..) {
            self.watch_for_expiry();
            match sender_index {
                Some(sender_index) => self.schedule(sender_index),
                None => self.discard_unrouted_if_asked(),
            }
        }
        self.next_deadline = self.next_deadline.into_iter().chain(work.deadline.take()).min();
        if std::mem::take(&mut work.flush_requested) {
            self.reschedule_queued();
        }
        if std::mem::take(&mut work.awaited) {
            self.brokers.values_mut().for_each(BrokerSender::note_awaited);
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::LoadTopic { topic, reply } => self.load_topic(&topic, reply),
            Command::Purge { scope, by, reply } => {
                let error = Error::new(ErrorKind::Aborted, "discarded on request");
                let discarded = self.purge(scope, &by, &error);
                self.complete_batches();
                let _ = reply.send(discarded);
            }
            Command::Transaction(call) => match &mut self.transactions {
                Some(manager) => manager.call(call),
                None => call.refuse(TransactionManager::missing()),
            },
            Command::Close { within, ended } => {
                let deadline = self.now + within;
                let closing = self.closing.get_or_insert(Closing { deadline, waiters: Vec::new() });
                closing.deadline = closing.deadline.min(deadline);
                closing.waiters.extend(ended);
                if let Some(manager) = &mut self.transactions {
                    manager.close();
                }
            }
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        if let Poll::Ready(Some(event)) = self.pending_io.poll_next_unpin(cx) {
            return Poll::Ready(event);
        }
        let completed =
            self.brokers.values_mut().find_map(|broker_sender| broker_sender.poll_response(cx));
        completed.map_or(Poll::Pending, |completed| Poll::Ready(Event::CompletedRequest(completed)))
    }

    fn handle(&mut self, event: Event) {
        self.now = Instant::now();
        match event {
            Event::NewMetadata(metadata) => self.wake_for_metadata(metadata),
            Event::Connected(broker, outcome) => self.connected(broker, outcome),
            Event::CompletedRequest(completed) => self.request_completed(completed),
            Event::ProducerIdResponse(outcome, epoch) if epoch == self.cluster_epoch => {
                self.handle_producer_id(outcome);
            }
            Event::ProducerIdResponse(..) => self.handle_producer_id(Err(switched_cluster())),
            Event::TransactionResponse(outcome) => {
                if let Some(manager) = &mut self.transactions {
                    manager.request_finished(outcome);
                }
                self.schedule_blocked();
            }
        }
    }

    /// Reports the outcomes of completed batches, and starts the next transactional request if one
    /// is due.
    fn complete_batches(&mut self) {
        if let Some(manager) = &self.transactions {
            manager.update_admission();
            let was_discarding = self.discarding.is_some();
            self.discarding = manager.machine.reason_to_discard();
            if let Some(reason) = self.discarding.clone().filter(|_| !was_discarding) {
                self.discard(Purge::Queued, &reason);
            }
        }
        self.report_outcomes();
        if let Some(manager) = &mut self.transactions {
            if let Some(request) = manager.advance() {
                self.pending_io.push(Box::pin(async { Event::TransactionResponse(request.await) }));
            }
            self.discarding = manager.machine.reason_to_discard();
        }
    }

    fn id_and_epoch(&self) -> Option<ProducerIdAndEpoch> {
        self.transactions
            .as_ref()
            .map_or(self.producer_id.id_and_epoch, |manager| manager.machine.id_and_epoch())
    }

    fn request_producer_id(&mut self) {
        if self.transactions.is_none()
            && !std::mem::replace(&mut self.producer_id.is_requested, true)
        {
            let failed = self.producer_id.failure.is_some();
            let delay = if failed { self.producer_id.backoff.next_delay() } else { Duration::ZERO };
            let request = init_idempotent(self.cluster.clone(), delay);
            let epoch = self.cluster_epoch;
            self.pending_io
                .push(Box::pin(async move { Event::ProducerIdResponse(request.await, epoch) }));
        }
    }

    fn handle_producer_id(&mut self, outcome: Result<ProducerIdAndEpoch>) {
        self.producer_id.is_requested = false;
        self.producer_id.failure = outcome.as_ref().err().cloned();
        match outcome.map_err(|error| self.apply_wait_out_refusals(error)) {
            Ok(id_and_epoch) => {
                self.producer_id.backoff.reset();
                self.producer_id.id_and_epoch = Some(id_and_epoch);
            }
            Err(error) if error.is_retriable() => {}
            Err(error) => {
                let error = match error.kind() {
                    ErrorKind::Authorization | ErrorKind::Unsupported => {
                        error.advise("enable.idempotence=false does without a producer id")
                    }
                    _ => error,
                };
                for sender_index in 0..self.senders.len() {
                    if self.senders[sender_index].blocked {
                        self.discard_partition(sender_index, Purge::Queued, &error);
                    }
                }
            }
        }
        self.schedule_blocked();
    }

    /// Forgets the old cluster's producer id and leaders. Records without an outcome go to the new
    /// cluster, unless they belong to a transaction.
    fn cluster_changed(&mut self, cluster_epoch: u32) {
        (self.cluster_epoch, self.producer_id.id_and_epoch) = (cluster_epoch, None);
        if let Some(manager) = &mut self.transactions {
            manager.cluster_changed(cluster_epoch);
        }
        for sender in &mut self.senders {
            sender.sequencer.cluster_changed();
            (sender.leader, sender.leader_epoch) = (None, None);
        }
    }

    fn apply_wait_out_refusals(&self, error: Error) -> Error {
        if self.settings.wait_out_refusals { error.waited_out() } else { error }
    }

    fn is_finished(&mut self) -> bool {
        let Some(closing) = &self.closing else { return false };
        if closing.deadline <= self.now {
            let error = Error::new(ErrorKind::Timeout, "not delivered before the producer closed");
            self.discard(Purge::All, &error.retriable(false));
            return true;
        }
        let can_close =
            self.transactions.as_ref().is_none_or(|manager| manager.machine.can_close());
        can_close && self.accumulator.flush_tracker.is_empty()
    }

    /// Fails every remaining batch and command, so that no caller waits for ever. It is idempotent.
    fn end(&mut self, reason: Error) {
        self.accumulator.flush_tracker.close(reason.clone());
        self.accumulator.budget.close();
        self.discard(Purge::All, &reason);
        self.report_outcomes();
        drop(self.accumulator.commands.close());
    }
}

/// Also runs when the task panics, or its runtime shuts down.
impl Drop for Driver {
    fn drop(&mut self) {
        self.end(Error::task_ended(std::thread::panicking()));
        self.accumulator.release_spare();
    }
}

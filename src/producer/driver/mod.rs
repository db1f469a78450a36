//! The producer's task. It owns all that happens to a batch after senders have filled it.
//!
//! Each partition has a [`Lane`], and each broker a [`Sink`] with a queue of the lanes that have
//! something for it. Whatever changes a lane ends in [`Driver::schedule`].

mod answers;
mod expiry;
mod lane;
mod settle;
mod sink;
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

use lane::Lane;
use settle::Settlement;
use sink::{Answered, Sink};
use topics::Topic;

use super::buffer::Buffer;
use super::handle::closed;
use super::mailbox::{Command, Mail};
use super::report::{Handlers, Purge};
use super::sequencer::Identity;
use super::transaction::{Answer, Session, init_idempotent};
use crate::cluster::{Backoff, Cluster, switched_cluster};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::record::Compressor;
use crate::sync::lock;

/// While batches keep being opened, the task looks this often instead of being woken for each.
const MAX_DOZE: Duration = Duration::from_millis(5);

pub(super) struct Driver {
    cluster: Cluster,
    /// Of the cluster that the producer id, the sequence numbers and the connections belong to.
    cluster_epoch: u32,
    settings: Arc<ProducerSettings>,
    buffer: Arc<Buffer>,
    handlers: Handlers,
    compressor: Compressor,
    /// Read once for each round.
    now: Instant,
    topics: BTreeMap<Arc<str>, Topic>,
    /// Never shrinks: a partition's sequence numbers must outlive any metadata.
    lanes: Vec<Lane>,
    sinks: BTreeMap<i32, Sink>,
    errands: FuturesUnordered<BoxFuture<'static, Event>>,
    id: ProducerId,
    transactions: Option<Session>,
    /// While set, no batch is sent, and those that are not in flight fail with it.
    discarding: Option<Error>,
    /// Outcomes wait here until the state that they imply is in place.
    settled: Vec<Settlement>,
    next_expiry: Option<Instant>,
    next_tidying: Instant,
    closing: Option<Closing>,
}

/// The id of a producer that is idempotent and not transactional.
struct ProducerId {
    identity: Option<Identity>,
    asking: bool,
    failure: Option<Error>,
    backoff: Backoff,
}

struct Closing {
    deadline: Instant,
    waiters: Vec<oneshot::Sender<()>>,
}

enum Event {
    Connected(i32, Result<Connection>),
    Answered(Answered),
    /// With the cluster epoch under which it was asked for.
    Identified(Result<Identity>, u32),
    Stepped(Result<Answer>),
}

impl Driver {
    pub(super) fn new(
        cluster: Cluster,
        settings: ProducerSettings,
        buffer: Arc<Buffer>,
        handlers: Handlers,
    ) -> Result<Self> {
        let _clock = cluster.runtime().enter();
        let (settings, now) = (Arc::new(settings), Instant::now());
        Ok(Self {
            compressor: Compressor::new(settings.compression, settings.level())?,
            transactions: Session::new(&cluster, &buffer, &settings),
            id: ProducerId {
                identity: None,
                asking: false,
                failure: None,
                backoff: cluster.backoff(),
            },
            now,
            topics: BTreeMap::new(),
            lanes: Vec::new(),
            sinks: BTreeMap::new(),
            errands: FuturesUnordered::new(),
            discarding: None,
            settled: Vec::new(),
            next_expiry: None,
            next_tidying: now,
            closing: None,
            cluster: cluster.clone(),
            cluster_epoch: 0,
            settings,
            buffer,
            handlers,
        })
    }

    pub(super) async fn run(mut self) {
        let mailbox = self.buffer.mailbox.clone();
        let doze = self.settings.max_linger().min(MAX_DOZE);
        let mut metadata = self.cluster.watch();
        metadata.mark_changed();
        let mut mail = Mail::default();
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            self.now = Instant::now();
            if metadata.has_changed().unwrap_or(false) {
                metadata.mark_unchanged();
                self.metadata_changed();
            }
            let dozing = mailbox.collect(&mut mail, !doze.is_zero());
            self.read(&mut mail);
            self.expire();
            self.tidy();
            *lock(&self.buffer.identity) = self.identity();
            self.settle();
            if self.is_finished() {
                break;
            }
            let next_send = self.send();

            let closing = self.closing.as_ref().map(|closing| closing.deadline);
            let wake = [next_send, self.next_expiry, closing, dozing.then(|| self.now + doze)];
            let wake = wake.into_iter().flatten().fold(self.next_tidying, Instant::min);
            let at_once = wake <= self.now || !self.settled.is_empty();
            // An early wake costs less than moving the timer in every round.
            if !at_once && (wake < timer.deadline() || timer.deadline() <= self.now) {
                timer.as_mut().reset(wake);
            }
            tokio::select! {
                biased;
                event = poll_fn(|cx| self.poll_event(cx)) => self.handle(event),
                () = tokio::task::yield_now(), if at_once => {}
                () = mailbox.bell.notified() => {}
                () = metadata.changed() => metadata.mark_changed(),
                () = &mut timer, if !at_once => {}
            }
        }
        self.end(closed());
    }

    fn read(&mut self, mail: &mut Mail) {
        for command in mail.commands.drain(..) {
            self.obey(command);
        }
        for lane in mail.touched.drain(..) {
            self.watch_for_expiry();
            match lane {
                Some(lane) => self.schedule(lane),
                None => self.discard_held_if_asked(),
            }
        }
        if std::mem::take(&mut mail.hurried) {
            self.reschedule_queued();
        }
        if std::mem::take(&mut mail.awaited) {
            self.sinks.values_mut().for_each(Sink::note_awaited);
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Follow { topic, reply } => self.follow(&topic, reply),
            Command::Purge { scope, by, reply } => {
                let error = Error::new(ErrorKind::Aborted, "discarded on request");
                let discarded = self.purge(scope, &by, &error);
                self.settle();
                let _ = reply.send(discarded);
            }
            Command::Transaction(call) => match &mut self.transactions {
                Some(session) => session.call(call),
                None => call.refuse(Session::missing()),
            },
            Command::Close { within, ended } => {
                let deadline = self.now + within;
                let closing = self.closing.get_or_insert(Closing { deadline, waiters: Vec::new() });
                closing.deadline = closing.deadline.min(deadline);
                closing.waiters.extend(ended);
                if let Some(session) = &mut self.transactions {
                    session.close();
                }
            }
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        if let Poll::Ready(Some(event)) = self.errands.poll_next_unpin(cx) {
            return Poll::Ready(event);
        }
        let answered = self.sinks.values_mut().find_map(|sink| sink.poll_answer(cx));
        answered.map_or(Poll::Pending, |answered| Poll::Ready(Event::Answered(answered)))
    }

    fn handle(&mut self, event: Event) {
        self.now = Instant::now();
        match event {
            Event::Connected(broker, outcome) => self.connected(broker, outcome),
            Event::Answered(answered) => self.answered(answered),
            Event::Identified(outcome, epoch) if epoch == self.cluster_epoch => {
                self.identified(outcome);
            }
            Event::Identified(..) => self.identified(Err(switched_cluster())),
            Event::Stepped(outcome) => {
                if let Some(session) = &mut self.transactions {
                    session.step_finished(outcome);
                }
                self.schedule_blocked();
            }
        }
    }

    /// Reports outcomes, and lets the transaction follow from them.
    fn settle(&mut self) {
        if let Some(session) = &self.transactions {
            session.update_gate();
            let was_discarding = self.discarding.is_some();
            self.discarding = session.machine.reason_to_discard();
            if let Some(reason) = self.discarding.clone().filter(|_| !was_discarding) {
                self.discard(Purge::Queued, &reason);
            }
        }
        self.report();
        if let Some(session) = &mut self.transactions {
            if let Some(step) = session.advance() {
                self.errands.push(Box::pin(async { Event::Stepped(step.await) }));
            }
            self.discarding = session.machine.reason_to_discard();
        }
    }

    fn identity(&self) -> Option<Identity> {
        self.transactions.as_ref().map_or(self.id.identity, |session| session.machine.identity())
    }

    fn ask_for_id(&mut self) {
        if self.transactions.is_none() && !std::mem::replace(&mut self.id.asking, true) {
            let failed = self.id.failure.is_some();
            let delay = if failed { self.id.backoff.next_delay() } else { Duration::ZERO };
            let request = init_idempotent(self.cluster.clone(), delay);
            let epoch = self.cluster_epoch;
            self.errands.push(Box::pin(async move { Event::Identified(request.await, epoch) }));
        }
    }

    fn identified(&mut self, outcome: Result<Identity>) {
        self.id.asking = false;
        self.id.failure = outcome.as_ref().err().cloned();
        match outcome.map_err(|error| self.be_patient(error)) {
            Ok(identity) => {
                self.id.backoff.reset();
                self.id.identity = Some(identity);
            }
            Err(error) if error.is_retriable() => {}
            Err(error) => {
                let error = match error.kind() {
                    ErrorKind::Authorization | ErrorKind::Unsupported => {
                        error.advise("enable.idempotence=false does without a producer id")
                    }
                    _ => error,
                };
                for lane in 0..self.lanes.len() {
                    if self.lanes[lane].blocked {
                        self.discard_lane(lane, Purge::Queued, &error);
                    }
                }
            }
        }
        self.schedule_blocked();
    }

    /// Records that await their outcome go to the new cluster, unless they are a transaction's.
    fn cluster_changed(&mut self, cluster_epoch: u32) {
        (self.cluster_epoch, self.id.identity) = (cluster_epoch, None);
        if let Some(session) = &mut self.transactions {
            session.cluster_changed(cluster_epoch);
        }
        for lane in &mut self.lanes {
            lane.sequencer.cluster_changed();
            (lane.leader, lane.leader_epoch) = (None, None);
        }
    }

    fn be_patient(&self, error: Error) -> Error {
        if self.settings.wait_out_refusals { error.waited_out() } else { error }
    }

    fn is_finished(&mut self) -> bool {
        let Some(closing) = &self.closing else { return false };
        if closing.deadline <= self.now {
            let error = Error::new(ErrorKind::Timeout, "not delivered before the producer closed");
            self.discard(Purge::All, &error.retriable(false));
            return true;
        }
        let at_rest = self.transactions.as_ref().is_none_or(|session| session.machine.is_at_rest());
        at_rest && self.buffer.ledger.is_empty()
    }

    /// Leaves nobody waiting. Doing it again changes nothing.
    fn end(&mut self, reason: Error) {
        self.buffer.ledger.close(reason.clone());
        self.buffer.budget.close();
        self.discard(Purge::All, &reason);
        self.report();
        drop(self.buffer.mailbox.close());
    }
}

/// Also runs when the task panics, or its runtime shuts down.
impl Drop for Driver {
    fn drop(&mut self) {
        self.end(Error::task_ended(std::thread::panicking()));
        self.buffer.pool.clear();
    }
}

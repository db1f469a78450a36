//! The member's task. It feeds the state machines and makes the calls that they ask for.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::lines::Lines;
use super::membership::{Call, Membership, Seat, Standing};
use super::offsets::{self, CommitQueue, Doubt, Verdicts};
use super::{Command, MemberEvent, Shared, Subscription, topics};
use crate::cluster::{Interest, Metadata};
use crate::config::GroupProtocol;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Flag, lock, queue};
use crate::watch;

type Outcome<M> = <<M as Membership>::Call as Call>::Outcome;

pub(super) struct Driver<M: Membership> {
    membership: M,
    seat: Seat,
    commits: CommitQueue,
    lines: Lines,
    /// `None` once every handle is gone.
    commands: Option<queue::Receiver<Command>>,
    outlet: Outlet,
    metadata: watch::Receiver<Arc<Metadata>>,
    /// Of the cluster in which the member has joined.
    cluster_epoch: u32,
    /// Keeps the topics of the subscription in force in the metadata.
    interests: Vec<Interest>,
    /// A subscription whose topics are being looked up. Joining first would take two rebalances.
    next_subscription: Option<(Subscription, Vec<Interest>)>,
    /// Raised when partitions next go in a way that the coordinator may not fence, and then replaced.
    loss: Arc<Flag>,
    closing: Option<Closing>,
    main_call: Slot<Outcome<M>>,
    side_call: Slot<Outcome<M>>,
    commit_call: Slot<Result<Verdicts>>,
}

struct Closing {
    deadline: Instant,
    /// When to give up on commits, so that there is time left to leave.
    last_commit: Instant,
    replies: Vec<oneshot::Sender<Result<()>>>,
}

impl<M: Membership> Driver<M> {
    pub(super) fn new(
        membership: M,
        lines: Lines,
        commands: queue::Receiver<Command>,
        outlet: Outlet,
    ) -> Self {
        let Lines { cluster, plan, .. } = &lines;
        Self {
            membership,
            seat: Seat::new(plan.clone(), cluster.backoff()),
            commits: CommitQueue::new(plan.api_timeout, cluster.backoff()),
            cluster_epoch: cluster.metadata().cluster_epoch(),
            metadata: cluster.watch(),
            lines,
            commands: Some(commands),
            outlet,
            interests: Vec::new(),
            next_subscription: None,
            loss: Arc::default(),
            closing: None,
            main_call: Slot(None),
            side_call: Slot(None),
            commit_call: Slot(None),
        }
    }

    pub(super) async fn run(mut self) {
        let result = loop {
            let now = Instant::now();
            self.catch_up(now);
            self.advance(now);
            if let Some(result) = self.closed(now) {
                break result;
            }
            self.wait(now).await;
        };
        self.commits.fail_all(&self.outlet.shared.why_ended());
        for reply in self.closing.into_iter().flat_map(|closing| closing.replies) {
            let _abandoned = reply.send(result.clone());
        }
    }

    /// A commit made before a release must be seen before it, and the leader must not compare its
    /// assignment with older metadata than it was computed from.
    fn catch_up(&mut self, now: Instant) {
        // Only those already queued, so that a flood of commits cannot hold up a heartbeat.
        for command in self.commands.as_mut().map(queue::Receiver::drain).unwrap_or_default() {
            self.obey(command, now);
        }
        if self.metadata.has_changed().unwrap_or(false) {
            self.read_metadata(now);
        }
    }

    fn advance(&mut self, now: Instant) {
        let has_let_go = self.seat.holdings.finish_revocation(|it| self.commits.concerns(it));
        // Under KIP-848 the member's epoch stays if another revocation follows at once, so the
        // coordinator would still take a transaction's offsets for what has been handed on.
        if has_let_go && self.lines.plan.protocol == GroupProtocol::Consumer {
            std::mem::take(&mut self.loss).raise();
        }
        if self.seat.holdings.overdue_at().is_some_and(|at| at <= now) {
            tracing::warn!("partitions were not released within max.poll.interval.ms");
            self.membership.start_over(&mut self.seat);
        }
        if let Some(error) = self.seat.fatal.take() {
            self.end_with(error, now);
        }
        if self.closing.as_ref().is_some_and(|closing| closing.last_commit <= now) {
            self.commits.fail_all(&Error::new(ErrorKind::Timeout, "no answer before the close"));
        }
        if self.closing.is_some() && self.commits.is_empty() && !self.seat.withdrawn {
            // The consumer has had its last word, so there is nobody to tell.
            self.publish();
            self.withdraw();
            self.seat.holdings.take_events();
        }
        while let Some(call) = self.membership.poll(&mut self.seat, now) {
            let slot = if call.is_aside() { &mut self.side_call } else { &mut self.main_call };
            slot.0 = Some(call.perform(&mut self.lines));
        }
        let standing = self.publish();
        let urgent = self.closing.is_some() || self.seat.holdings.is_revoking();
        if let Some(batch) = self.commits.poll(&standing, urgent, now) {
            self.commit_call.0 = Some(Box::pin(offsets::commit(self.lines.clone(), batch)));
        }
    }

    /// Shows the consumer the member's identity, and then the events that led to it.
    fn publish(&mut self) -> Standing {
        let standing = self.membership.standing(&self.seat);
        let identity = &self.outlet.shared.identity;
        match &standing {
            Standing::Member(current) => {
                *lock(identity) = Some((current.clone(), self.loss.clone()))
            }
            Standing::Outside if self.seat.topics.subscription().is_none() => {
                *lock(identity) = None
            }
            // A member that was dropped keeps its old identity, which fences its transactions.
            _ => {}
        }
        for event in self.seat.holdings.take_events() {
            tracing::info!(group = self.lines.plan.group_id, "{event}");
            match event {
                MemberEvent::Assigned { .. } => self.lines.cluster.meters().rebalanced(),
                MemberEvent::Lost(_) => {
                    std::mem::take(&mut self.loss).raise();
                    self.commits.drop_stale(&self.seat.holdings);
                }
                MemberEvent::Revoking { .. } | MemberEvent::Failed(_) => {}
            }
            let _unheard = self.outlet.events.send(event);
        }
        standing
    }

    async fn wait(&mut self, now: Instant) {
        let deadlines = [
            self.membership.deadline(&self.seat),
            self.seat.retry_at(now),
            self.seat.holdings.overdue_at(),
            self.commits.deadline(),
            self.closing.as_ref().map(|closing| closing.last_commit).filter(|at| *at > now),
            self.closing.as_ref().map(|closing| closing.deadline),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        tokio::select! {
            biased;
            outcome = self.main_call.outcome() => {
                self.membership.handle(outcome, &mut self.seat, Instant::now());
            }
            outcome = self.side_call.outcome() => {
                self.membership.handle(outcome, &mut self.seat, Instant::now());
            }
            outcome = self.commit_call.outcome() => self.on_commit(outcome, Instant::now()),
            () = self.seat.holdings.await_release() => {}
            () = self.metadata.changed() => self.metadata.mark_changed(),
            command = or_never(self.commands.as_mut().map(|commands| commands.recv())) => {
                let now = Instant::now();
                match command {
                    Some(command) => self.obey(command, now),
                    None => {
                        self.commands = None;
                        // A close that is under way keeps the time that it was given.
                        if self.closing.is_none() {
                            self.close(now + self.lines.request_timeout(), now);
                        }
                    }
                }
            }
            () = or_never(deadline.map(sleep_until)) => {}
        }
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Leave { deadline, reply } => self.close(deadline, now).replies.push(reply),
            // Dropping a commit's reply tells its caller why the member has ended.
            _ if self.closing.is_some() => {}
            Command::Commit { commits, reply } => {
                self.commits.push(commits, reply, &self.seat.holdings, now);
            }
            Command::Subscribe(subscription) => {
                let cluster = &self.lines.cluster;
                let named =
                    subscription.topics().map(|it| cluster.track(it, subscription.auto_create));
                let interests = named.chain(subscription.pattern().map(|_| cluster.track_all()));
                let interests = interests.collect();
                self.next_subscription = Some((subscription, interests));
                self.read_metadata(now);
            }
            Command::Unsubscribe => {
                self.next_subscription = None;
                self.interests.clear();
                self.seat.topics.subscribe(None);
                self.read_metadata(now);
            }
            Command::Stalled => self.withdraw(),
            Command::Resume => self.seat.withdrawn = false,
        }
    }

    fn read_metadata(&mut self, now: Instant) {
        let metadata = self.metadata.borrow_and_update().clone();
        let epoch = metadata.cluster_epoch();
        if std::mem::replace(&mut self.cluster_epoch, epoch) != epoch {
            // Its partitions may have another owner there, and the next heartbeat is seconds away.
            self.membership.start_over(&mut self.seat);
        }
        let described = |(subscription, _): &mut (Subscription, _)| {
            let known =
                |name| metadata.topic(name).is_some() || metadata.topic_error(name).is_some();
            subscription.topics().all(known)
                && (subscription.pattern().is_none() || metadata.lists_all_topics())
        };
        if let Some((subscription, interests)) = self.next_subscription.take_if(described) {
            self.seat.topics.subscribe(Some(subscription));
            self.interests = interests;
        } else if let (Some(_), Some(error)) = (&self.next_subscription, metadata.last_error()) {
            self.seat.failed(error.clone(), now);
        }
        let fault_of = |topic: &str| topics::fault(&metadata, topic);
        for fault in self.seat.topics.update(topics::catalog(&metadata), fault_of) {
            self.seat.holdings.report(fault);
        }
    }

    fn on_commit(&mut self, outcome: Result<Verdicts>, now: Instant) {
        let succeeded = outcome.as_ref().is_ok_and(|verdicts| verdicts.values().all(Result::is_ok));
        self.lines.cluster.meters().committed(succeeded);
        match self.commits.handle(outcome, &self.membership.standing(&self.seat), now) {
            Some(Doubt::Behind) => self.membership.hurry(now),
            Some(Doubt::Dropped) => self.membership.start_over(&mut self.seat),
            Some(Doubt::Fenced(error)) => self.membership.fenced(error, &mut self.seat, now),
            None => {}
        }
    }

    fn withdraw(&mut self) {
        self.seat.withdrawn = true;
        self.membership.start_over(&mut self.seat);
    }

    fn end_with(&mut self, error: Error, now: Instant) {
        self.commits.fail_all(&error);
        if self.outlet.shared.ended.set(error.clone()).is_ok() {
            self.withdraw();
            self.seat.holdings.report(error);
            self.close(now + self.lines.request_timeout(), now);
        }
    }

    fn close(&mut self, deadline: Instant, now: Instant) -> &mut Closing {
        self.outlet
            .shared
            .ended
            .get_or_init(|| Error::new(ErrorKind::Closed, "the consumer is closed"));
        let last_commit = deadline - deadline.saturating_duration_since(now) / 5;
        let closing =
            self.closing.get_or_insert(Closing { deadline, last_commit, replies: Vec::new() });
        closing.deadline = closing.deadline.min(deadline);
        closing.last_commit = closing.last_commit.min(last_commit);
        closing
    }

    /// The outcome of closing, once there is one.
    fn closed(&self, now: Instant) -> Option<Result<()>> {
        let closing = self.closing.as_ref()?;
        if self.commits.is_empty() && self.membership.is_outside() {
            return Some(self.seat.departure.clone());
        }
        (closing.deadline <= now).then(|| {
            let group = &self.lines.plan.group_id;
            Err(Error::new(ErrorKind::Timeout, format!("could not leave group {group} in time")))
        })
    }
}

/// The task's side of the member. If the task dies, dropping it tells the consumer.
pub(super) struct Outlet {
    pub(super) events: mpsc::UnboundedSender<MemberEvent>,
    pub(super) shared: Arc<Shared>,
}

impl Drop for Outlet {
    fn drop(&mut self) {
        let error = Error::task_ended(std::thread::panicking());
        if self.shared.ended.set(error.clone()).is_ok() {
            let _unheard = self.events.send(MemberEvent::Failed(error));
        }
    }
}

/// At most one call in flight.
struct Slot<T>(Option<BoxFuture<'static, T>>);

impl<T> Slot<T> {
    /// Cancel-safe.
    async fn outcome(&mut self) -> T {
        let outcome = or_never(self.0.as_mut()).await;
        self.0 = None;
        outcome
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

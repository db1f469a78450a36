//! The member's task. It feeds the state machines and makes the calls that they ask for.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::connections::CoordinatorConnections;
use super::membership::{Call, MemberState, MemberStatus, Membership};
use super::offsets::{self, CommitQueue, MembershipProblem, PartitionResults};
use super::{Command, MemberEvent, Shared, Subscription, topics};
use crate::cluster::{Metadata, TrackedTopic};
use crate::config::GroupProtocol;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Flag, lock, queue};
use crate::watch;

type Outcome<M> = <<M as Membership>::Call as Call>::Outcome;

/// The member's task. It owns the membership state machine and the commit queue, and does their
/// I/O.
///
/// Each turn reads the queued commands and new metadata, advances both state machines, publishes
/// the result, and waits for a response, a command or a deadline.
///
/// Invariants:
///
/// - It never waits for the application, so heartbeats are not delayed.
/// - At most three calls are in flight: a main membership call, a heartbeat beside it, and a
///   commit. A new membership call cancels the previous one of its kind.
/// - A revocation finishes only when the consumer has released it and no queued commit names its
///   partitions.
/// - The member's identity is published before the events that follow from it.
/// - When closing, it finishes the queued commits before it leaves the group. The last fifth of the
///   time is reserved for leaving.
pub(super) struct Driver<M: Membership> {
    membership: M,
    state: MemberState,
    commits: CommitQueue,
    connections: CoordinatorConnections,
    /// `None` once every handle is gone.
    commands: Option<queue::Receiver<Command>>,
    output: MemberOutput,
    metadata: watch::Receiver<Arc<Metadata>>,
    /// The epoch of the cluster in which the member joined.
    cluster_epoch: u32,
    /// Keeps the current subscription's topics in the client's metadata.
    interests: Vec<TrackedTopic>,
    /// A subscription whose topics are being looked up. Joining first would take two rebalances.
    next_subscription: Option<(Subscription, Vec<TrackedTopic>)>,
    /// Shared with every `GroupMetadata` handed out. It is raised, and replaced, when partitions go
    /// without a new generation, since the coordinator might then still accept a transaction's
    /// offsets for them.
    loss: Arc<Flag>,
    closing: Option<Closing>,
    main_call: InFlightCall<Outcome<M>>,
    concurrent_call: InFlightCall<Outcome<M>>,
    commit_call: InFlightCall<Result<PartitionResults>>,
}

struct Closing {
    deadline: Instant,
    /// When to give up on commits, so that there is time left to leave.
    commit_deadline: Instant,
    replies: Vec<oneshot::Sender<Result<()>>>,
}

impl<M: Membership> Driver<M> {
    pub(super) fn new(
        membership: M,
        connections: CoordinatorConnections,
        commands: queue::Receiver<Command>,
        output: MemberOutput,
    ) -> Self {
        let CoordinatorConnections { cluster, config, .. } = &connections;
        Self {
            membership,
            state: MemberState::new(config.clone(), cluster.backoff()),
            commits: CommitQueue::new(config.api_timeout, cluster.backoff()),
            cluster_epoch: cluster.metadata().cluster_epoch(),
            metadata: cluster.watch(),
            connections,
            commands: Some(commands),
            output,
            interests: Vec::new(),
            next_subscription: None,
            loss: Arc::default(),
            closing: None,
            main_call: InFlightCall(None),
            concurrent_call: InFlightCall(None),
            commit_call: InFlightCall(None),
        }
    }

    pub(super) async fn run(mut self) {
        let result = loop {
            let now = Instant::now();
            self.read_inputs(now);
            self.advance(now);
            if let Some(result) = self.closed(now) {
                break result;
            }
            self.wait(now).await;
        };
        self.commits.fail_all(&self.output.shared.why_ended());
        for reply in self.closing.into_iter().flat_map(|closing| closing.replies) {
            let _abandoned = reply.send(result.clone());
        }
    }

    /// Runs before `advance`, for two reasons. A commit made before a revocation was released must
    /// be queued before that revocation finishes. And the leader must not compare its assignment
    /// with metadata older than it was computed from.
    fn read_inputs(&mut self, now: Instant) {
        // Only those already queued, so that a flood of commits cannot hold up a heartbeat.
        for command in self.commands.as_mut().map(queue::Receiver::drain).unwrap_or_default() {
            self.on_command(command, now);
        }
        if self.metadata.has_changed().unwrap_or(false) {
            self.read_metadata(now);
        }
    }

    fn advance(&mut self, now: Instant) {
        let has_revoked = self.state.owned.finish_revocation(|it| self.commits.has_pending_for(it));
        // Under KIP-848 the member epoch does not change if another revocation follows at once. The
        // coordinator would still accept a transaction's offsets for the revoked partitions, so
        // they are fenced here.
        if has_revoked && self.connections.config.protocol == GroupProtocol::Consumer {
            std::mem::take(&mut self.loss).raise();
        }
        if self.state.owned.overdue_at().is_some_and(|at| at <= now) {
            tracing::warn!("partitions were not released within max.poll.interval.ms");
            self.membership.reset(&mut self.state);
        }
        if let Some(error) = self.state.fatal.take() {
            self.end_with(error, now);
        }
        if self.closing.as_ref().is_some_and(|closing| closing.commit_deadline <= now) {
            self.commits.fail_all(&Error::new(ErrorKind::Timeout, "no answer before the close"));
        }
        if self.closing.is_some() && self.commits.is_empty() && !self.state.must_leave {
            // The consumer is closing and its commits have ended, so it is not told of this loss.
            self.publish();
            self.force_leave();
            self.state.owned.take_events();
        }
        while let Some(call) = self.membership.poll(&mut self.state, now) {
            let in_flight =
                if call.is_concurrent() { &mut self.concurrent_call } else { &mut self.main_call };
            in_flight.0 = Some(call.perform(&mut self.connections));
            self.state.note_request(now);
        }
        let status = self.publish();
        let urgent = self.closing.is_some() || self.state.owned.is_revoking();
        if let Some(batch) = self.commits.poll(&status, urgent, now) {
            self.commit_call.0 = Some(Box::pin(offsets::commit(self.connections.clone(), batch)));
        }
    }

    /// Publishes the member's identity, and then sends the consumer the pending events.
    fn publish(&mut self) -> MemberStatus {
        let status = self.membership.status(&self.state);
        *lock(&self.output.shared.health) = self.state.health(&status);
        let identity = &self.output.shared.identity;
        match &status {
            MemberStatus::Stable(current) => {
                *lock(identity) = Some((current.clone(), self.loss.clone()))
            }
            MemberStatus::NotInGroup if self.state.topics.subscription().is_none() => {
                *lock(identity) = None
            }
            // A member that was dropped keeps its old identity, which fences its transactions.
            _ => {}
        }
        for event in self.state.owned.take_events() {
            tracing::info!(group = self.connections.config.group_id, "{event}");
            match event {
                MemberEvent::Assigned { .. } => self.connections.cluster.meters().rebalanced(),
                MemberEvent::Lost(_) => {
                    std::mem::take(&mut self.loss).raise();
                    self.commits.drop_stale(&self.state.owned);
                }
                MemberEvent::Revoking { .. } | MemberEvent::Failed(_) => {}
            }
            let _unheard = self.output.events.send(event);
        }
        status
    }

    async fn wait(&mut self, now: Instant) {
        let deadlines = [
            self.membership.deadline(&self.state),
            self.state.retry_at(now),
            self.state.owned.overdue_at(),
            self.commits.deadline(),
            self.closing.as_ref().map(|closing| closing.commit_deadline).filter(|at| *at > now),
            self.closing.as_ref().map(|closing| closing.deadline),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        tokio::select! {
            biased;
            outcome = self.main_call.outcome() => {
                self.membership.handle(outcome, &mut self.state, Instant::now());
            }
            outcome = self.concurrent_call.outcome() => {
                self.membership.handle(outcome, &mut self.state, Instant::now());
            }
            outcome = self.commit_call.outcome() => self.on_commit(outcome, Instant::now()),
            () = self.state.owned.await_release() => {}
            () = self.metadata.changed() => self.metadata.mark_changed(),
            command = or_never(self.commands.as_mut().map(|commands| commands.recv())) => {
                let now = Instant::now();
                match command {
                    Some(command) => self.on_command(command, now),
                    None => {
                        self.commands = None;
                        // A close that is under way keeps the time that it was given.
                        if self.closing.is_none() {
                            self.close(now + self.connections.request_timeout(), now);
                        }
                    }
                }
            }
            () = or_never(deadline.map(sleep_until)) => {}
        }
        let timer_watch = self.connections.cluster.timer_watch();
        if let Some(late) = deadline.and_then(|due| timer_watch.note(due.max(now))) {
            self.state.note_blocked(late);
        }
    }

    fn on_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::Leave { deadline, reply } => self.close(deadline, now).replies.push(reply),
            // Dropping a commit's reply tells its caller why the member has ended.
            _ if self.closing.is_some() => {}
            Command::Commit { commits, reply } => {
                self.commits.push(commits, reply, &self.state.owned, now);
            }
            Command::Subscribe(subscription) => {
                let cluster = &self.connections.cluster;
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
                self.state.topics.subscribe(None);
                self.read_metadata(now);
            }
            Command::Stalled => self.force_leave(),
            Command::Resume => self.state.must_leave = false,
        }
    }

    fn read_metadata(&mut self, now: Instant) {
        let metadata = self.metadata.borrow_and_update().clone();
        let epoch = metadata.cluster_epoch();
        if std::mem::replace(&mut self.cluster_epoch, epoch) != epoch {
            // The client now talks to a different cluster, where other members may own these
            // partitions. The next heartbeat would show that only seconds later.
            self.membership.reset(&mut self.state);
        }
        let described = |(subscription, _): &mut (Subscription, _)| {
            let known =
                |name| metadata.topic(name).is_some() || metadata.topic_error(name).is_some();
            subscription.topics().all(known)
                && (subscription.pattern().is_none() || metadata.lists_all_topics())
        };
        if let Some((subscription, interests)) = self.next_subscription.take_if(described) {
            self.state.topics.subscribe(Some(subscription));
            self.interests = interests;
        } else if let (Some(_), Some(error)) = (&self.next_subscription, metadata.last_error()) {
            self.state.failed(error.clone(), now);
        }
        self.state.topic_error =
            self.state.topics.subscription().and_then(|it| topics::first_error(&metadata, it));
        let error_of = |topic: &str| topics::lasting_error(&metadata, topic);
        for error in self.state.topics.update(topics::known_topics(&metadata), error_of) {
            self.state.owned.report(error);
        }
    }

    fn on_commit(&mut self, outcome: Result<PartitionResults>, now: Instant) {
        let succeeded = outcome.as_ref().is_ok_and(|results| results.values().all(Result::is_ok));
        self.connections.cluster.meters().committed(succeeded);
        match self.commits.handle(outcome, &self.membership.status(&self.state), now) {
            Some(MembershipProblem::Stale) => self.membership.heartbeat_now(now),
            Some(MembershipProblem::Dropped) => self.membership.reset(&mut self.state),
            Some(MembershipProblem::Fenced(error)) => {
                self.membership.fenced(error, &mut self.state, now)
            }
            None => {}
        }
    }

    fn force_leave(&mut self) {
        self.state.must_leave = true;
        self.membership.reset(&mut self.state);
    }

    fn end_with(&mut self, error: Error, now: Instant) {
        self.commits.fail_all(&error);
        if self.output.shared.ended.set(error.clone()).is_ok() {
            self.force_leave();
            self.state.owned.report(error);
            self.close(now + self.connections.request_timeout(), now);
        }
    }

    fn close(&mut self, deadline: Instant, now: Instant) -> &mut Closing {
        self.output.shared.ended.get_or_init(Error::consumer_closed);
        let commit_deadline = deadline - deadline.saturating_duration_since(now) / 5;
        let closing =
            self.closing.get_or_insert(Closing { deadline, commit_deadline, replies: Vec::new() });
        closing.deadline = closing.deadline.min(deadline);
        closing.commit_deadline = closing.commit_deadline.min(commit_deadline);
        closing
    }

    /// The outcome of closing, once there is one.
    fn closed(&self, now: Instant) -> Option<Result<()>> {
        let closing = self.closing.as_ref()?;
        if self.commits.is_empty() && self.membership.is_out_of_group() {
            return Some(self.state.leave_result.clone());
        }
        (closing.deadline <= now).then(|| {
            let group = &self.connections.config.group_id;
            Err(Error::new(ErrorKind::Timeout, format!("could not leave group {group} in time")))
        })
    }
}

/// How the task reports to the consumer. If the task dies, dropping this sends an error.
pub(super) struct MemberOutput {
    pub(super) events: mpsc::UnboundedSender<MemberEvent>,
    pub(super) shared: Arc<Shared>,
}

impl Drop for MemberOutput {
    fn drop(&mut self) {
        let error = Error::task_ended(std::thread::panicking());
        if self.shared.ended.set(error.clone()).is_ok() {
            let _unheard = self.events.send(MemberEvent::Failed(error));
        }
    }
}

/// At most one call in flight.
struct InFlightCall<T>(Option<BoxFuture<'static, T>>);

impl<T> InFlightCall<T> {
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

//! The cluster as a whole: metadata, leaders, coordinators and the connections to them.

mod backoff;
mod coordinator;
mod demand;
mod link;
mod log_id;
mod merge;
mod metadata;
mod no_coordinator;
mod offsets;
mod pool;
mod refresh;
mod suspects;
mod timer_watch;
mod watchdog;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub(crate) use backoff::Backoff;
pub(crate) use coordinator::{Coordinator, CoordinatorKind};
pub(crate) use demand::TrackedTopic;
use demand::{MetadataDemand, Tracked, Urgency};
pub(crate) use link::BrokerLink;
use link::LazyConnection;
pub(crate) use log_id::{BrokerLogs, LogChange, LogId};
pub(crate) use metadata::{Broker, Metadata, Partition, Topic};
use no_coordinator::Absences;
pub(crate) use no_coordinator::{StateTopic, TIME_TO_CREATE};
pub(crate) use offsets::OffsetQuery;
use pool::ConnectionPool;
use refresh::Refresher;
use suspects::Suspects;
use timer_watch::TimerWatch;
use watchdog::BrokerRole;
pub(crate) use watchdog::switched_cluster;

use crate::config::ClientSettings;
use crate::error::Result;
use crate::metrics::Meters;
use crate::net::{Connection, Dialer, first_success};
use crate::sync::{AbortOnDrop, RuntimeThread, lock};
use crate::topic::TopicPartition;
use crate::watch;

/// A handle to one cluster: its metadata, and the connections to its brokers.
///
/// Invariants:
///
/// - One task, the [`Refresher`], reads metadata for all clones, until the last is dropped. A
///   leader hint from a Produce or Fetch response is the only other change to the metadata.
/// - Nothing is dialled until something is asked for.
/// - A connection is handed out only under the current cluster epoch, and its watchdog closes it
///   when that epoch ends.
/// - Shared connections are for quick requests only, because a broker answers each connection in
///   order. Requests that can wait use [`link`](Self::link) or [`coordinator`](Self::coordinator).
#[derive(Clone)]
pub(crate) struct Cluster {
    context: Arc<Context>,
    _refresher: Arc<AbortOnDrop<()>>,
}

/// What the handles, links and the refresher share.
struct Context {
    dialer: Dialer,
    rng: Mutex<Rng>,
    metadata: watch::Sender<Arc<Metadata>>,
    demand: Arc<MetadataDemand>,
    pool: ConnectionPool,
    suspects: Suspects,
    absent_coordinators: Absences,
    /// Whether an address that the cluster advertises has ever led to the right broker.
    has_reached_a_broker: AtomicBool,
    timer_watch: TimerWatch,
    /// The dedicated thread, if there is one. Every task that still has work holds this context,
    /// so the thread outlives a close that goes on in the background.
    thread: Option<RuntimeThread>,
}

impl Context {
    fn settings(&self) -> &ClientSettings {
        self.dialer.settings()
    }

    fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    fn rng(&self) -> Rng {
        lock(&self.rng).fork()
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(self.settings().retry_backoff, self.settings().retry_backoff_max, self.rng())
    }

    fn can_use(&self, connection: &Connection) -> bool {
        connection.is_open() && connection.cluster_epoch() == self.metadata.borrow().cluster_epoch
    }

    /// The urgency for a caller that is not retrying: at once, unless the last refresh failed.
    fn first_attempt_urgency(&self) -> Urgency {
        if self.metadata().last_error.is_none() { Urgency::Now } else { Urgency::AfterBackoff }
    }

    async fn refreshed(&self, urgency: Urgency) -> Result<Arc<Metadata>> {
        self.outcome_of_refresh(self.demand.raise(urgency)).await
    }

    async fn outcome_of_refresh(&self, number: u64) -> Result<Arc<Metadata>> {
        self.metadata.subscribe().wait_for(|metadata| metadata.refresh >= number).await;
        let metadata = self.metadata();
        metadata.last_error.clone().map_or(Ok(metadata), Err)
    }

    /// Sends a quick request that any broker can answer.
    async fn look_up<T: Send, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        send_request: impl Fn(Connection) -> F + Sync,
    ) -> Result<T> {
        self.identify_cluster().await?;
        self.pool.ask(self, send_request).await.inspect_err(|error| {
            if error.is_wrong_cluster() {
                self.demand.request_refresh();
            }
        })
    }

    /// Until metadata has told which cluster this is, no connection can be checked against it.
    async fn identify_cluster(&self) -> Result<()> {
        let known = self.metadata();
        if !known.has_brokers() {
            match self.demand.has_begun_after(known.refresh) {
                true => self.outcome_of_refresh(known.refresh + 1).await?,
                false => self.refreshed(self.first_attempt_urgency()).await?,
            };
        }
        Ok(())
    }
}

impl Cluster {
    /// Nothing is dialled until something is asked for.
    pub(crate) fn new(dialer: Dialer, rng: Rng, thread: Option<RuntimeThread>) -> Self {
        let context = Arc::new(Context {
            dialer,
            rng: Mutex::new(rng),
            metadata: watch::Sender::default(),
            demand: Arc::default(),
            pool: ConnectionPool::default(),
            suspects: Suspects::default(),
            absent_coordinators: Absences::default(),
            has_reached_a_broker: AtomicBool::new(false),
            timer_watch: TimerWatch::new(),
            thread,
        });
        let runtime = context.dialer.runtime();
        let _clock = runtime.enter();
        let refresher = AbortOnDrop(runtime.spawn(Refresher::new(context.clone()).run().boxed()));
        Self { context: context.clone(), _refresher: Arc::new(refresher) }
    }

    pub(crate) fn settings(&self) -> &ClientSettings {
        self.context.settings()
    }

    pub(crate) fn meters(&self) -> &Meters {
        self.context.dialer.meters()
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.context.dialer
    }

    pub(crate) fn runtime(&self) -> &Handle {
        self.context.dialer.runtime()
    }

    pub(crate) fn has_dedicated_thread(&self) -> bool {
        self.context.thread.is_some()
    }

    pub(crate) fn timer_watch(&self) -> &TimerWatch {
        &self.context.timer_watch
    }

    /// The task is boxed, because tokio's code for a task is compiled anew for each type of future.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime().spawn(task.boxed())
    }

    /// Runs `work` on the client's runtime, which its sockets and timers need, for a caller that
    /// may be on any executor. Dropping the future cancels the work.
    ///
    /// The work starts at once, so that its type is no part of the caller's future. That type is
    /// nested so deeply that the compiler could give up on proving the caller's future `Send`.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let mut task = AbortOnDrop(self.spawn(work));
        async move { task.join().await }
    }

    /// The wait between retries of a request.
    pub(crate) fn backoff(&self) -> Backoff {
        self.context.backoff()
    }

    /// A generator of the caller's own, which follows from the client's seed.
    pub(crate) fn rng(&self) -> Rng {
        self.context.rng()
    }

    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.context.metadata()
    }

    /// Changes after every refresh, failed ones too, and after a leader hint.
    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Metadata>> {
        self.context.metadata.subscribe()
    }

    /// Keeps the topic in the metadata. While it is unknown or lacks a leader, refreshes repeat.
    pub(crate) fn track(&self, topic: &str, auto_create: bool) -> TrackedTopic {
        let demand = &self.context.demand;
        let interest = demand.add(Tracked::Topic { name: topic.into(), auto_create });
        let metadata = self.metadata();
        if !metadata.is_fully_known(topic) {
            let retry = metadata.topics.contains_key(topic) || metadata.last_error.is_some();
            demand.raise(if retry { Urgency::AfterBackoff } else { Urgency::Now });
        }
        interest
    }

    /// The topics that are tracked by name.
    pub(crate) fn tracked_topics(&self) -> impl Iterator<Item = Arc<str>> {
        self.context.demand.tracked().into_iter().filter_map(|item| match item {
            Tracked::Topic { name, .. } => Some(name),
            Tracked::AllTopics => None,
        })
    }

    /// Keeps every topic of the cluster in the metadata.
    pub(crate) fn track_all(&self) -> TrackedTopic {
        let interest = self.context.demand.add(Tracked::AllTopics);
        self.request_refresh();
        interest
    }

    /// Asks for a refresh. Requests are merged, and back off when they follow one another.
    pub(crate) fn request_refresh(&self) {
        self.context.demand.request_refresh();
    }

    /// The outcome of one refresh that begins after this call.
    pub(crate) async fn refresh(&self) -> Result<Arc<Metadata>> {
        self.context.refreshed(Urgency::AfterBackoff).await
    }

    /// Like [`refresh`](Self::refresh), for a caller that is not retrying, and that others wait for.
    pub(crate) async fn refresh_at_once(&self) -> Result<Arc<Metadata>> {
        self.context.refreshed(self.context.first_attempt_urgency()).await
    }

    /// Refreshes until one succeeds, fails for good, or fails after `give_up`.
    pub(crate) async fn refresh_until(&self, give_up: Instant) -> Result<Arc<Metadata>> {
        loop {
            match self.refresh().await {
                Err(error) if error.is_retriable() && Instant::now() < give_up => {}
                outcome => return outcome,
            }
        }
    }

    /// Refreshes once, and connects to one broker at the address that the answer gives.
    pub(crate) async fn reach_advertised_broker(&self) -> Result<()> {
        let metadata = self.refresh().await?;
        let links: Vec<BrokerLink> = metadata.brokers().map(|b| self.shared_link(b.id)).collect();
        let reached = first_success(links.iter().map(BrokerLink::connection).collect()).await;
        reached.map(drop).map_err(|failures| {
            pool::unreachable(failures).context("at the addresses in advertised.listeners")
        })
    }

    /// Follows the new leader that a response named, without waiting for a refresh (KIP-951).
    pub(crate) fn hint_leader(
        &self,
        partition: &TopicPartition,
        leader: i32,
        epoch: i32,
        broker: Option<Broker>,
    ) {
        self.context.metadata.send_if_modified(|metadata| {
            Arc::make_mut(metadata).hint_leader(partition, leader, epoch, broker, Instant::now())
        });
    }

    /// A connection of the caller's own, for requests that would hold up others.
    pub(crate) fn link(&self, broker: i32) -> BrokerLink {
        BrokerLink::new(
            broker,
            self.context.clone(),
            Arc::new(LazyConnection::new(&self.context, BrokerRole::Leader)),
        )
    }

    /// Like [`link`](Self::link), for requests that come only now and then.
    pub(crate) fn admin_link(&self, broker: i32) -> BrokerLink {
        BrokerLink::new(broker, self.context.clone(), self.context.pool.for_admin(&self.context))
    }

    /// Closes the shared and admin connections that are idle, and returns when to call again.
    ///
    /// Hosted services limit connections, and a consumer holds one to each broker already. Requests
    /// that any broker can answer then go on `other`, if the caller has one that is never held up
    /// for long.
    pub(crate) fn close_spare_connections(&self, other: Option<Connection>) -> Option<Instant> {
        self.context.pool.close_spares(other.filter(|it| self.context.can_use(it)))
    }

    /// The connection that quick requests to this broker share.
    pub(crate) fn shared_link(&self, broker: i32) -> BrokerLink {
        BrokerLink::new(
            broker,
            self.context.clone(),
            self.context.pool.for_broker(&self.context, broker),
        )
    }

    /// Sends a quick request that any broker can answer. If one broker is slow, another gets it as
    /// well, so it must be safe to send twice.
    pub(crate) async fn look_up<T: Send, F: Future<Output = Result<T>> + Send>(
        &self,
        send_request: impl Fn(Connection) -> F + Sync,
    ) -> Result<T> {
        self.context.look_up(send_request).await
    }

    /// One look-up of the broker id of each key's coordinator, in the order of the keys.
    pub(crate) async fn find_coordinators(
        &self,
        kind: CoordinatorKind,
        keys: &[&str],
    ) -> Vec<Result<i32>> {
        let found = coordinator::find_all(&self.context, kind, keys).await;
        found.into_iter().map(|broker| broker.map(|broker| broker.id)).collect()
    }

    pub(crate) fn coordinator(&self, kind: CoordinatorKind, key: &str) -> Coordinator {
        Coordinator::new(self.context.clone(), kind, key.into(), None)
    }
}

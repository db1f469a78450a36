//! Gives up a connection whose broker has gone silent and been replaced.
//!
//! A host that loses power or its network closes nothing, and waiting out each request's timeout
//! there can take longer than a group's session. But a broker that is only slow must keep its whole
//! timeout, since what it is working on would be sent twice. So there are three steps:
//!
//! 1. When a request is overdue, the broker is asked something trivial on another connection.
//! 2. If that goes unanswered too, or if a request times out, the broker is a suspect. Look-ups go
//!    to other brokers, which are asked every second who has the suspect's roles now.
//! 3. Once someone else has the role that a connection or a dial is for, it is given up.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};

use super::{Context, CoordinatorKind, Metadata, coordinator};
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Endpoint, Monitor, OVERDUE_AFTER};
use crate::wire;

/// How long a broker has for a trivial request, and how often others are asked about a suspect.
const INTERVAL: Duration = Duration::from_secs(1);

/// What a connection's broker is wanted for.
#[derive(Clone)]
pub(super) enum BrokerRole {
    /// Leading partitions, or just being in the cluster.
    Leader,
    Coordinator(CoordinatorKind, Arc<str>),
}

/// Watches one dial, and then the connection that comes of it.
pub(super) struct Watchdog {
    context: Arc<Context>,
    endpoint: Endpoint,
    role: BrokerRole,
    began: Instant,
}

impl Watchdog {
    pub(super) fn new(context: &Arc<Context>, endpoint: &Endpoint, role: &BrokerRole) -> Self {
        let (context, endpoint, role) = (context.clone(), endpoint.clone(), role.clone());
        Self { context, endpoint, role, began: Instant::now() }
    }

    pub(super) async fn watch_dial(
        &self,
        dial: impl Future<Output = Result<Connection>>,
    ) -> Result<Connection> {
        tokio::select! {
            biased;
            outcome = dial => outcome,
            never = self.suspect_after(OVERDUE_AFTER) => match never {},
            reason = self.replaced() => Err(reason.at_broker(&self.endpoint)),
        }
    }

    /// Watches the connection from a task of its own, until it or the client ends.
    pub(super) fn watch_connection(self, connection: &Connection) {
        let (monitor, epoch) = (connection.monitor(), connection.cluster_epoch());
        let runtime = self.context.dialer.runtime().clone();
        runtime.spawn(async move { self.run(&monitor, epoch).await }.boxed());
    }

    async fn run(&self, monitor: &Monitor, epoch: u32) {
        let metadata = self.context.metadata.subscribe();
        let is_over = |now: &Arc<Metadata>| now.cluster_epoch != epoch || now.refresh == u64::MAX;
        tokio::select! {
            biased;
            () = metadata.wait_for(is_over) => {
                if self.context.metadata().cluster_epoch != epoch {
                    monitor.close(switched_cluster());
                }
            }
            failure = monitor.ended() => {
                if let Some(error) = failure {
                    self.after_failure(error).await;
                }
            }
            never = self.probe_when_overdue(monitor) => match never {},
            reason = self.replaced() => monitor.close(reason),
        }
    }

    async fn after_failure(&self, error: &Error) {
        // Refresh the metadata. Under acks=0, closing the connection is a broker's only way to say
        // that it is no longer the leader. It is also the first sign of a shutdown.
        if self.context.demand.has_interests() {
            self.context.demand.request_refresh();
        }
        if error.kind() == ErrorKind::Timeout {
            self.suspect_for(OVERDUE_AFTER).await;
        }
    }

    async fn probe_when_overdue(&self, monitor: &Monitor) -> Infallible {
        loop {
            monitor.overdue().await;
            let outcome = tokio::select! {
                biased;
                outcome = self.probe() => outcome,
                never = self.suspect_after(INTERVAL) => match never {},
            };
            if outcome.is_err() {
                self.suspect_for(OVERDUE_AFTER).await;
            }
        }
    }

    async fn probe(&self) -> Result<()> {
        let Self { context, endpoint, .. } = self;
        let lazy_connection = context.pool.for_endpoint(context, endpoint);
        let connection = lazy_connection.connection(context, endpoint.clone()).await?;
        connection.call(&wire::api_versions_request()).await.map(drop)
    }

    async fn suspect_after(&self, time: Duration) -> Infallible {
        sleep(time).await;
        let _suspect = self.context.suspects.add(&self.endpoint);
        pending().await
    }

    async fn suspect_for(&self, time: Duration) {
        let _suspect = self.context.suspects.add(&self.endpoint);
        sleep(time).await;
    }

    /// Waits until the broker is a suspect and another has its role. The future is boxed because it
    /// is recursive: asking other brokers may need a dial, which has a watchdog too.
    fn replaced(&self) -> BoxFuture<'_, Error> {
        Box::pin(async move {
            // A bootstrap address has no broker id, and so no role that could move.
            let Some(broker) = self.endpoint.broker else { return pending().await };
            loop {
                self.context.suspects.wait_for(&self.endpoint).await;
                if self.has_lost_role(broker).await
                    && self.context.suspects.contains(&self.endpoint)
                {
                    let reason = "the broker has gone silent, and another has taken over";
                    tracing::warn!(server.address = %self.endpoint.address, "{reason}");
                    return Error::new(ErrorKind::Connection, reason);
                }
            }
        })
    }

    /// Whether another broker has this one's role. It returns `false` only after an [`INTERVAL`],
    /// which paces the caller's loop.
    async fn has_lost_role(&self, broker: i32) -> bool {
        let Self { context, endpoint, .. } = self;
        match &self.role {
            BrokerRole::Coordinator(kind, key) => {
                let has_moved = coordinator::has_moved_from(context, *kind, key, endpoint).await;
                if !has_moved {
                    sleep(INTERVAL).await;
                }
                has_moved
            }
            BrokerRole::Leader => {
                context.demand.request_refresh();
                // An election long ago says nothing about the requests that are waiting now.
                let is_recent = |at: &Instant| {
                    *at >= self.began && at.elapsed() < context.settings().request_timeout
                };
                let is_lost = |metadata: &Arc<Metadata>| {
                    metadata.broker(broker).is_none_or(|listed| listed.address != endpoint.address)
                        || metadata.lost_leadership_at.get(&broker).is_some_and(is_recent)
                };
                timeout(INTERVAL, context.metadata.subscribe().wait_for(is_lost)).await.is_ok()
            }
        }
    }
}

pub(crate) fn switched_cluster() -> Error {
    Error::new(ErrorKind::Connection, "the client has switched to another cluster")
}

//! Gives up a connection whose broker has gone silent and been replaced.
//!
//! A host that loses power or its network closes nothing, and waiting out each request's timeout
//! there can take longer than a group's session. But a broker that is only slow must keep its whole
//! timeout, since what it is working on would be sent twice. So there are three steps:
//!
//! 1. When a request is overdue, the broker is asked something trivial on another connection.
//! 2. If that goes unanswered too, or if a request times out, the broker is a suspect. Look-ups go
//!    to other brokers, which are asked every second who has the suspect's duties now.
//! 3. Once someone else has the duty that a connection or a dial is for, it is given up.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};

use super::{Context, CoordinatorKind, Metadata, coordinator};
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Endpoint, Monitor, PATIENCE};
use crate::wire;

/// How long a broker has for a trivial request, and how often others are asked about a suspect.
const INTERVAL: Duration = Duration::from_secs(1);

/// What a connection's broker is wanted for.
#[derive(Clone)]
pub(super) enum Duty {
    /// Leading partitions, or just being in the cluster.
    Leader,
    Coordinator(CoordinatorKind, Arc<str>),
}

/// Watches one dial, and then the connection that comes of it.
pub(super) struct Watchdog {
    context: Arc<Context>,
    endpoint: Endpoint,
    duty: Duty,
    began: Instant,
}

impl Watchdog {
    pub(super) fn new(context: &Arc<Context>, endpoint: &Endpoint, duty: &Duty) -> Self {
        let (context, endpoint, duty) = (context.clone(), endpoint.clone(), duty.clone());
        Self { context, endpoint, duty, began: Instant::now() }
    }

    pub(super) async fn watch_dial(
        &self,
        dial: impl Future<Output = Result<Connection>>,
    ) -> Result<Connection> {
        tokio::select! {
            biased;
            outcome = dial => outcome,
            never = self.suspect_after(PATIENCE) => match never {},
            reason = self.replaced() => Err(reason.at_broker(&self.endpoint)),
        }
    }

    /// Watches the connection from a task of its own, until it or the client ends.
    pub(super) fn watch_connection(self, connection: &Connection) {
        let (monitor, epoch) = (connection.monitor(), connection.cluster_epoch());
        let runtime = self.context.dialer.runtime().clone();
        runtime.spawn(async move { self.run(&monitor, epoch).await });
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
        // Closing the connection is all that a broker can do to refuse records sent without acks,
        // and it is the first sign that a broker is leaving.
        if self.context.demand.has_interests() {
            self.context.demand.request_refresh();
        }
        if error.kind() == ErrorKind::Timeout {
            self.suspect_for(PATIENCE).await;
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
                self.suspect_for(PATIENCE).await;
            }
        }
    }

    async fn probe(&self) -> Result<()> {
        let Self { context, endpoint, .. } = self;
        let socket = context.pool.socket_to(context, endpoint);
        let connection = socket.connection(context, endpoint.clone()).await?;
        connection.call(&wire::api_versions_request()).await.map(drop)
    }

    async fn suspect_after(&self, time: Duration) -> Infallible {
        sleep(time).await;
        let _suspicion = self.context.suspects.add(&self.endpoint);
        pending().await
    }

    async fn suspect_for(&self, time: Duration) {
        let _suspicion = self.context.suspects.add(&self.endpoint);
        sleep(time).await;
    }

    /// Waits until the broker is a suspect and another has its duty. It is boxed because asking
    /// about that may take a dial, which is watched in turn.
    fn replaced(&self) -> BoxFuture<'_, Error> {
        Box::pin(async move {
            // Nobody takes over from a bootstrap address.
            let Some(broker) = self.endpoint.broker else { return pending().await };
            loop {
                self.context.suspects.wait_for(&self.endpoint).await;
                if self.has_lost_duty(broker).await
                    && self.context.suspects.contains(&self.endpoint)
                {
                    let reason = "the broker has gone silent, and another has taken over";
                    tracing::warn!(server.address = %self.endpoint.address, "{reason}");
                    return Error::new(ErrorKind::Connection, reason);
                }
            }
        })
    }

    /// Says no only after an [`INTERVAL`].
    async fn has_lost_duty(&self, broker: i32) -> bool {
        let Self { context, endpoint, .. } = self;
        match &self.duty {
            Duty::Coordinator(kind, key) => {
                let has_moved = coordinator::has_moved_from(context, *kind, key, endpoint).await;
                if !has_moved {
                    sleep(INTERVAL).await;
                }
                has_moved
            }
            Duty::Leader => {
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
    Error::new(ErrorKind::Connection, "the client has been led to another cluster")
}

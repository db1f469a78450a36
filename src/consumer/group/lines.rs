//! A member's two connections to its coordinator.
//!
//! A broker answers a connection in order. A JoinGroup can wait for minutes and a commit for
//! seconds, so each has a line of its own, and a heartbeat takes whichever is free.

use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use super::plan::Plan;
use crate::cluster::{Cluster, Coordinator, CoordinatorKind};
use crate::error::Result;
use crate::net::Connection;
use crate::wire::Request;

#[derive(Clone)]
pub(super) struct Lines {
    pub(super) cluster: Cluster,
    pub(super) plan: Arc<Plan>,
    /// Rebalances, and heartbeats between them.
    pub(super) membership: Line,
    /// Commits and look-ups, and what must not wait for a rebalance.
    pub(super) offsets: Line,
}

impl Lines {
    pub(super) fn new(cluster: Cluster, plan: Arc<Plan>) -> Self {
        let (membership, offsets) = (Line::new(&cluster, &plan), Line::new(&cluster, &plan));
        Self { cluster, plan, membership, offsets }
    }

    /// Short enough to find another coordinator before the session ends.
    pub(super) fn heartbeat_timeout(&self) -> Duration {
        self.request_timeout().min(self.plan.session_timeout / 2)
    }

    pub(super) fn request_timeout(&self) -> Duration {
        self.cluster.settings().request_timeout
    }
}

#[derive(Clone)]
pub(super) struct Line(Coordinator);

impl Line {
    pub(super) fn new(cluster: &Cluster, plan: &Plan) -> Self {
        Self(cluster.coordinator(CoordinatorKind::Group, &plan.group_id))
    }

    /// One attempt at a request of at least `min_version`. `build` gets the version, and `read`
    /// turns the response's error codes into errors, so that a coordinator that moved is followed.
    pub(super) async fn ask<R: Request + 'static, T>(
        &self,
        min_version: i16,
        timeout: Duration,
        build: impl FnOnce(i16) -> R,
        read: impl FnOnce(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.converse(|connection| async move {
            let version = connection.versions().pick_in::<R>(min_version..)?;
            let reply = connection.send(&build(version), version, timeout);
            reply.await.and_then(read)
        })
        .await
    }

    /// One attempt at requests that must all go to the same broker.
    pub(super) async fn converse<T, F: Future<Output = Result<T>>>(
        &self,
        requests: impl FnOnce(Connection) -> F,
    ) -> Result<T> {
        let connection = self.0.connection().await?;
        Span::current().record("server.address", connection.endpoint().address.host.as_str());
        requests(connection.clone()).await.map_err(|error| {
            self.0.observe(&error);
            error.at_broker(connection.endpoint())
        })
    }
}

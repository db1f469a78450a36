//! A member's two connections to its coordinator.
//!
//! A broker answers the requests of a connection in order. A JoinGroup can block for minutes and a
//! commit for seconds, so each has its own connection. Heartbeats use the membership connection,
//! except during a classic rebalance.

use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use super::config::GroupConfig;
use crate::cluster::{Cluster, Coordinator, CoordinatorKind};
use crate::error::Result;
use crate::net::Connection;
use crate::wire::Request;

#[derive(Clone)]
pub(super) struct CoordinatorConnections {
    pub(super) cluster: Cluster,
    pub(super) config: Arc<GroupConfig>,
    /// For JoinGroup and SyncGroup, and heartbeats outside a rebalance.
    pub(super) membership: CoordinatorConnection,
    /// For OffsetCommit and OffsetFetch, and other requests that must not queue behind a JoinGroup.
    /// Once the consumer has settled, the client also reads its metadata here.
    pub(super) offsets: CoordinatorConnection,
}

impl CoordinatorConnections {
    pub(super) fn new(cluster: Cluster, config: Arc<GroupConfig>) -> Self {
        let offsets = CoordinatorConnection::new(&cluster, &config);
        // A new member asks for its offsets as soon as it has joined, unless it is in a share group.
        let membership = match config.is_share_group {
            true => CoordinatorConnection::new(&cluster, &config),
            false => CoordinatorConnection(offsets.0.dialled_along_with_another()),
        };
        Self { cluster, config, membership, offsets }
    }

    /// Short enough to find another coordinator before the session ends.
    pub(super) fn heartbeat_timeout(&self) -> Duration {
        self.request_timeout().min(self.config.session_timeout / 2)
    }

    pub(super) fn request_timeout(&self) -> Duration {
        self.cluster.settings().request_timeout
    }
}

#[derive(Clone)]
pub(super) struct CoordinatorConnection(Coordinator);

impl CoordinatorConnection {
    pub(super) fn new(cluster: &Cluster, config: &GroupConfig) -> Self {
        Self(cluster.coordinator(CoordinatorKind::Group, &config.group_id))
    }

    pub(super) fn last_connection(&self) -> Option<Connection> {
        self.0.last_connection()
    }

    /// One attempt at a request of at least `min_version`. `build` gets the version, and `read`
    /// turns the response's error codes into errors, so that a coordinator that moved is followed.
    pub(super) async fn request<R: Request + 'static, T>(
        &self,
        min_version: i16,
        timeout: Duration,
        build: impl FnOnce(i16) -> R,
        read: impl FnOnce(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.with_connection(|connection| async move {
            let version = connection.versions().pick_in::<R>(min_version..)?;
            let reply = connection.send(&build(version), version, timeout);
            reply.await.and_then(read)
        })
        .await
    }

    /// One attempt at requests that must all go to the same broker.
    pub(super) async fn with_connection<T, F: Future<Output = Result<T>>>(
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

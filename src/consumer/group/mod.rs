//! Membership of a consumer group, and the group's offsets.
//!
//! A [`Member`] says which partitions the consumer may read. It knows nothing of fetching, nor of
//! which records are done. It runs on a task of its own, so heartbeats never wait for the
//! application.

mod classic;
mod co_partitioned;
mod config;
mod connections;
mod driver;
mod membership;
mod offsets;
mod owned;
mod server_side;
mod subscription;
#[cfg(test)]
mod testing;
mod topics;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::classic::Classic;
pub(crate) use self::co_partitioned::{split_assignment, unequal_counts};
use self::config::GroupConfig;
use self::connections::CoordinatorConnections;
use self::driver::{Driver, MemberOutput};
use self::membership::{Identity, Membership};
use self::server_side::ServerSide;
pub(crate) use self::subscription::{Subscription, whole_name};
use super::assignor::Assignor;
use super::offset::{AssignmentEpoch, Offset};
use crate::cluster::{Cluster, LogId};
use crate::config::{GroupProtocol, GroupSettings};
use crate::error::{Error, Result};
use crate::group_metadata::GroupMetadata;
use crate::net::Connection;
use crate::sync::{Flag, lock, queue};
use crate::topic::{TopicPartition, check_name};

/// A handle to the member's task. When the last one is dropped, the member leaves its group.
///
/// Invariants:
///
/// - Commands take effect in the order of the calls, and no method blocks.
/// - [`MemberEvent`]s arrive in the order of the changes. A partition is owned from its `Assigned`
///   until its `Revoking` has finished, or until it is `Lost`. That period is one assignment epoch.
/// - A commit that names an assignment epoch is neither started nor retried after that epoch has
///   ended.
/// - A revoked partition passes to its next owner only after the commits made before its release
///   have ended, unless the rebalance times out first.
/// - After a fatal error or [`leave`](Self::leave), every new commit fails and the member never
///   joins again.
#[derive(Clone)]
pub(crate) struct Member {
    commands: Arc<queue::Sender<Command>>,
    connections: CoordinatorConnections,
    shared: Arc<Shared>,
}

#[derive(Debug)]
pub(crate) enum MemberEvent {
    /// The new partitions. It ends every rebalance, so there may be none.
    Assigned { partitions: Vec<TopicPartition>, epoch: AssignmentEpoch },
    /// The member keeps these until `release` is used or dropped, and the commits made before that
    /// have ended. If that has not happened soon after `deadline`, everything is lost.
    Revoking { partitions: Vec<TopicPartition>, release: oneshot::Sender<()>, deadline: Instant },
    /// Everything that the member owned, which others may own already.
    Lost(Vec<TopicPartition>),
    /// An error for the application. After a fatal one there are no more events.
    Failed(Error),
}

/// How the member stands with its group.
#[derive(Debug, Clone, Default)]
pub(crate) struct MemberHealth {
    pub(crate) has_joined: bool,
    pub(crate) is_stable: bool,
    /// Since when the coordinator has been failing, or has owed the answer to a heartbeat.
    pub(crate) in_doubt_since: Option<Instant>,
    pub(crate) last_failure: Option<Error>,
    /// Why a topic that the subscription names cannot be read, even if that may soon pass.
    pub(crate) topic_error: Option<Error>,
}

/// An offset to commit.
#[derive(Debug, Clone)]
pub(crate) struct Commit {
    pub(crate) partition: TopicPartition,
    pub(crate) committed: Committed,
    /// The commit is refused if the topic has since been recreated, or the cluster replaced.
    pub(crate) log: LogId,
    /// The commit is refused once this assignment epoch has ended. Without one it is always sent.
    pub(crate) epoch: Option<AssignmentEpoch>,
}

/// What a group stores for a partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Committed {
    /// The next offset to read.
    pub(crate) offset: i64,
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) metadata: String,
}

impl From<&Offset> for Committed {
    fn from(offset: &Offset) -> Self {
        let metadata = offset.metadata().to_owned();
        Self { offset: offset.offset(), leader_epoch: offset.leader_epoch(), metadata }
    }
}

impl Committed {
    pub(crate) fn into_offset(self) -> Offset {
        Offset::new(self.offset).with_epoch_if_known(self.leader_epoch).with_metadata(self.metadata)
    }
}

enum Command {
    Subscribe(Subscription),
    Unsubscribe,
    Commit { commits: Vec<Commit>, reply: oneshot::Sender<Result<()>> },
    Stalled,
    Resume,
    Leave { deadline: Instant, reply: oneshot::Sender<Result<()>> },
}

/// The state that the task publishes to its handles.
#[derive(Default)]
struct Shared {
    /// The member's identity, with the flag that is raised when the partitions owned under it are
    /// lost.
    identity: Mutex<Option<(Identity, Arc<Flag>)>>,
    health: Mutex<MemberHealth>,
    /// Why the member takes no more calls.
    ended: OnceLock<Error>,
}

impl Shared {
    fn why_ended(&self) -> Error {
        self.ended.get().cloned().unwrap_or_else(|| Error::task_ended(false))
    }
}

impl Member {
    /// Does no I/O until it is used. `custom` assignors, if any, replace those of the settings.
    pub(crate) fn start(
        cluster: &Cluster,
        settings: &GroupSettings,
        custom: Vec<Arc<dyn Assignor>>,
    ) -> Result<(Self, mpsc::UnboundedReceiver<MemberEvent>)> {
        let config = GroupConfig::new(settings, cluster.settings(), custom)?;
        Ok(match settings.protocol {
            GroupProtocol::Classic => Self::spawn(cluster, config, Classic::default()),
            GroupProtocol::Consumer => {
                let member_id = format!("{:032x}", cluster.rng().u128(..));
                Self::spawn(cluster, config, ServerSide::new(member_id))
            }
        })
    }

    /// Like [`start`](Self::start), in a share group. Other members may be assigned the same
    /// partitions, and there are no offsets to commit.
    pub(crate) fn start_in_share_group(
        cluster: &Cluster,
        settings: &GroupSettings,
        member_id: String,
    ) -> Result<(Self, mpsc::UnboundedReceiver<MemberEvent>)> {
        let config = GroupConfig::of_share_group(settings, cluster.settings())?;
        Ok(Self::spawn(cluster, config, ServerSide::new(member_id)))
    }

    fn spawn(
        cluster: &Cluster,
        config: GroupConfig,
        membership: impl Membership,
    ) -> (Self, mpsc::UnboundedReceiver<MemberEvent>) {
        let connections = CoordinatorConnections::new(cluster.clone(), Arc::new(config));
        // Unbounded, because both ends are tasks that never wait for the application.
        let (commands, command_receiver) = queue::channel();
        let (events, receiver) = mpsc::unbounded_channel();
        let member = Self {
            commands: Arc::new(commands),
            connections: connections.clone(),
            shared: Arc::default(),
        };
        let output = MemberOutput { events, shared: member.shared.clone() };
        cluster.spawn(Driver::new(membership, connections, command_receiver, output).run());
        (member, receiver)
    }

    /// Replaces the subscription. A member that never subscribes only commits.
    pub(crate) fn subscribe(&self, subscription: Subscription) {
        self.send(Command::Subscribe(subscription));
    }

    /// Revokes everything and leaves the group, until the next subscription.
    pub(crate) fn unsubscribe(&self) {
        self.send(Command::Unsubscribe);
    }

    /// Queues the commits at once, whether or not the future is polled. The error is that of the
    /// first partition to fail, and the other partitions are committed all the same.
    pub(crate) fn commit(
        &self,
        commits: Vec<Commit>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (reply, outcome) = oneshot::channel();
        self.send(Command::Commit { commits, reply });
        let shared = self.shared.clone();
        async move { outcome.await.unwrap_or_else(|_| Err(shared.why_ended())) }
    }

    /// The group's offset for each of `partitions`, once no transaction is about to change it.
    pub(crate) fn committed(
        &self,
        partitions: Vec<TopicPartition>,
    ) -> impl Future<Output = Result<offsets::Offsets>> + Send + use<> {
        let connections = self.connections.clone();
        async move {
            partitions.iter().try_for_each(|partition| check_name(partition.topic()))?;
            let cluster = connections.cluster.clone();
            cluster.run(offsets::fetch(connections, partitions.into_iter().collect())).await
        }
    }

    pub(crate) fn group_metadata(&self) -> GroupMetadata {
        let config = &self.connections.config;
        let outside = GroupMetadata::new(config.group_id.as_str());
        match lock(&self.shared.identity).clone() {
            Some((Identity { member_id, generation }, loss)) => {
                let instance_id = config.instance_id.clone();
                GroupMetadata { generation, member_id, instance_id, loss, ..outside }
            }
            None => outside,
        }
    }

    pub(crate) fn health(&self) -> MemberHealth {
        lock(&self.shared.health).clone()
    }

    /// The connection for commits, if it has been opened. No rebalance ever holds it up.
    pub(crate) fn offsets_connection(&self) -> Option<Connection> {
        self.connections.offsets.last_connection()
    }

    /// Whether a rebalance revokes only the partitions that move.
    pub(crate) fn is_cooperative(&self) -> bool {
        self.connections.config.is_cooperative()
    }

    /// Loses everything and leaves the group, until [`resume`](Self::resume).
    pub(crate) fn stalled(&self) {
        self.send(Command::Stalled);
    }

    pub(crate) fn resume(&self) {
        self.send(Command::Resume);
    }

    /// Finishes the queued commits and leaves for good, without a `Revoking` event. It begins at
    /// once, whether or not the future is polled.
    pub(crate) fn leave(
        &self,
        deadline: Instant,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (reply, outcome) = oneshot::channel();
        self.send(Command::Leave { deadline, reply });
        // A member that has ended already has nothing more to do.
        async move { outcome.await.unwrap_or(Ok(())) }
    }

    fn send(&self, command: Command) {
        let _ended = self.commands.send(command);
    }
}

impl fmt::Display for MemberEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assigned { partitions, .. } => write!(f, "assigned {partitions:?}"),
            Self::Revoking { partitions, .. } => write!(f, "revoking {partitions:?}"),
            Self::Lost(partitions) => write!(f, "lost {partitions:?}"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

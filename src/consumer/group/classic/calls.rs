//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup on the wire.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::leader::{self, GroupAssignment, LeaderInfo};
use crate::config::wire_millis;
use crate::consumer::assignor::{decode_assignment, encode_subscription};
use crate::consumer::group::config::GroupConfig;
use crate::consumer::group::connections::{CoordinatorConnection, CoordinatorConnections};
use crate::consumer::group::membership::{Call, Identity};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;
use crate::wire::str_bytes;

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");

/// The first JoinGroup with an instance id. The other requests gained one in the same release.
const STATIC_JOIN_VERSION: i16 = 5;
/// From this version on, LeaveGroup carries a list of members.
const BATCHED_LEAVE_VERSION: i16 = 3;

/// Added to the rebalance timeout, because the coordinator may respond only when that has just
/// expired.
const REBALANCE_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) enum ClassicCall {
    Join(Join),
    Assign {
        protocol: String,
        leader_info: LeaderInfo,
    },
    Sync {
        identity: Identity,
        protocol: String,
        assignments: Vec<(String, Bytes)>,
    },
    Heartbeat {
        identity: Identity,
        during_rebalance: bool,
    },
    /// DescribeGroups, to learn which partitions are assigned to any member.
    DescribeGroup,
    Leave {
        member_id: String,
    },
}

#[derive(Debug)]
pub(crate) struct Join {
    pub(super) member_id: String,
    pub(super) generation: i32,
    pub(super) topics: BTreeSet<Arc<str>>,
    pub(super) owned: Vec<TopicPartition>,
    pub(super) previous: Vec<TopicPartition>,
    /// For the broker's log.
    pub(super) reason: &'static str,
    /// Whether to use a new connection.
    pub(super) reconnect: bool,
}

pub(crate) enum Outcome {
    /// MEMBER_ID_REQUIRED (KIP-394): the JoinGroup must be sent again with this member id.
    MemberId(String),
    Joined(Result<Joined>),
    Assigned(Result<GroupAssignment>),
    Synced(Result<Vec<TopicPartition>>),
    Heartbeat(Result<()>),
    GroupDescribed(Result<BTreeSet<TopicPartition>>),
    Left(Result<()>),
}

pub(crate) struct Joined {
    pub(super) identity: Identity,
    /// The name of the assignor that the group has chosen.
    pub(super) protocol: String,
    pub(super) leader_info: Option<LeaderInfo>,
}

impl Call for ClassicCall {
    type Outcome = Outcome;

    fn is_concurrent(&self) -> bool {
        matches!(self, Self::Heartbeat { .. })
    }

    fn perform(self, connections: &mut CoordinatorConnections) -> BoxFuture<'static, Outcome> {
        if let Self::Join(Join { reconnect: true, .. }) = self {
            connections.membership =
                CoordinatorConnection::new(&connections.cluster, &connections.config);
        }
        let connections = connections.clone();
        match self {
            Self::Join(call) => join(connections, call)
                .map(|result| result.unwrap_or_else(|error| Outcome::Joined(Err(error))))
                .boxed(),
            Self::Assign { protocol, leader_info } => {
                leader::assign(connections, protocol, leader_info).map(Outcome::Assigned).boxed()
            }
            Self::Sync { identity, protocol, assignments } => {
                sync(connections, identity, protocol, assignments).map(Outcome::Synced).boxed()
            }
            Self::Heartbeat { identity, during_rebalance } => {
                heartbeat(connections, identity, during_rebalance).map(Outcome::Heartbeat).boxed()
            }
            Self::DescribeGroup => describe_group(connections).map(Outcome::GroupDescribed).boxed(),
            Self::Leave { member_id } => leave(connections, member_id).map(Outcome::Left).boxed(),
        }
    }
}

async fn join(connections: CoordinatorConnections, join: Join) -> Result<Outcome> {
    let config = &connections.config;
    let request = JoinGroupRequest::default()
        .with_group_id(config.wire_group_id())
        .with_session_timeout_ms(wire_millis(config.session_timeout))
        .with_rebalance_timeout_ms(wire_millis(config.rebalance_timeout))
        .with_member_id(str_bytes(&join.member_id))
        .with_group_instance_id(config.wire_instance_id())
        .with_protocol_type(PROTOCOL_TYPE)
        .with_reason(Some(StrBytes::from_static_str(join.reason)));
    let shared_config = config.clone();
    let protocols =
        leader::with_assignors(config, move || protocols(&shared_config, &join)).await?;
    let min_version = if config.instance_id.is_some() { STATIC_JOIN_VERSION } else { 0 };
    let build = |_| request.with_protocols(protocols);
    let result = connections
        .membership
        .request(min_version, rebalance_timeout(&connections), build, read_join)
        .await;
    result.map_err(|error| explain(error, config))
}

fn protocols(config: &GroupConfig, join: &Join) -> Result<Vec<JoinGroupRequestProtocol>> {
    let Join { topics, owned, previous, generation, .. } = join;
    let protocols = config.assignors.iter().map(|offer| {
        let (assignor, rack) = (&*offer.assignor, config.rack.as_deref());
        let metadata = encode_subscription(assignor, topics, owned, previous, *generation, rack)?;
        Ok(JoinGroupRequestProtocol::default()
            .with_name(str_bytes(&offer.name))
            .with_metadata(metadata))
    });
    protocols.collect()
}

fn read_join(response: JoinGroupResponse) -> Result<Outcome> {
    let member_id = response.member_id.to_string();
    if response.error_code == ErrorCode::MEMBER_ID_REQUIRED.number() {
        return Ok(Outcome::MemberId(member_id));
    }
    Error::check(response.error_code)?;
    if member_id.is_empty() {
        return Err(Error::protocol("the JoinGroup response has no member id"));
    }
    let members = response.members.into_iter().map(|member| {
        let instance_id = member.group_instance_id.map(|id| id.to_string());
        (member.member_id.to_string(), instance_id, member.metadata)
    });
    let leader_info = (response.leader == response.member_id).then(|| LeaderInfo {
        members: members.collect(),
        skip_assignment: response.skip_assignment,
    });
    Ok(Outcome::Joined(Ok(Joined {
        identity: Identity { member_id, generation: response.generation_id },
        protocol: response.protocol_name.unwrap_or_default().to_string(),
        leader_info,
    })))
}

fn explain(error: Error, config: &GroupConfig) -> Error {
    if error.has_code(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) {
        let names: Vec<&str> = config.assignors.iter().map(|offer| offer.name.as_str()).collect();
        error.advise(format_args!(
            "all members must offer one of {}, and it must not be a share group",
            names.join(", ")
        ))
    } else if error.kind() == ErrorKind::Unsupported && config.instance_id.is_some() {
        error.advise("group.instance.id needs Kafka 2.3 or later")
    } else {
        error
    }
}

async fn sync(
    connections: CoordinatorConnections,
    identity: Identity,
    protocol: String,
    assignments: Vec<(String, Bytes)>,
) -> Result<Vec<TopicPartition>> {
    let entries = assignments.into_iter().map(|(member_id, assignment)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(str_bytes(&member_id))
            .with_assignment(assignment)
    });
    let request = SyncGroupRequest::default()
        .with_group_id(connections.config.wire_group_id())
        .with_generation_id(identity.generation)
        .with_member_id(str_bytes(&identity.member_id))
        .with_group_instance_id(connections.config.wire_instance_id())
        .with_protocol_type(Some(PROTOCOL_TYPE))
        .with_protocol_name(Some(str_bytes(&protocol)))
        .with_assignments(entries.collect());
    let read = |response: SyncGroupResponse| {
        Error::check(response.error_code).and_then(|()| decode_assignment(response.assignment))
    };
    connections.membership.request(0, rebalance_timeout(&connections), |_| request, read).await
}

/// The coordinator holds a JoinGroup for the slowest member, and a SyncGroup for the leader.
fn rebalance_timeout(connections: &CoordinatorConnections) -> Duration {
    connections.request_timeout().max(connections.config.rebalance_timeout + REBALANCE_MARGIN)
}

async fn heartbeat(
    connections: CoordinatorConnections,
    identity: Identity,
    during_rebalance: bool,
) -> Result<()> {
    let request = HeartbeatRequest::default()
        .with_group_id(connections.config.wire_group_id())
        .with_generation_id(identity.generation)
        .with_member_id(str_bytes(&identity.member_id))
        .with_group_instance_id(connections.config.wire_instance_id());
    let connection = if during_rebalance { &connections.offsets } else { &connections.membership };
    connection
        .request(0, connections.heartbeat_timeout(), |_| request, |it| Error::check(it.error_code))
        .await
}

async fn describe_group(connections: CoordinatorConnections) -> Result<BTreeSet<TopicPartition>> {
    let request =
        DescribeGroupsRequest::default().with_groups(vec![connections.config.wire_group_id()]);
    let read = |response: DescribeGroupsResponse| {
        let mut assigned = BTreeSet::new();
        for group in response.groups {
            Error::check(group.error_code)?;
            // A group that is rebalancing or on its way to KIP-848 is being assigned afresh.
            if group.group_state.as_str() != "Stable" {
                return Err(Error::from_code(ErrorCode::REBALANCE_IN_PROGRESS, None));
            }
            for member in group.members {
                assigned.extend(decode_assignment(member.member_assignment)?);
            }
        }
        Ok(assigned)
    };
    connections.offsets.request(0, connections.request_timeout(), |_| request, read).await
}

/// It uses the offsets connection, because the member's own JoinGroup may still block the other.
async fn leave(connections: CoordinatorConnections, member_id: String) -> Result<()> {
    let request = LeaveGroupRequest::default().with_group_id(connections.config.wire_group_id());
    let build = |version| match str_bytes(&member_id) {
        id if version < BATCHED_LEAVE_VERSION => request.with_member_id(id),
        id => request.with_members(vec![MemberIdentity::default().with_member_id(id)]),
    };
    let read = |response: LeaveGroupResponse| {
        Error::check(response.error_code)?;
        response.members.iter().try_for_each(|member| Error::check(member.error_code))
    };
    connections.offsets.request(0, connections.heartbeat_timeout(), build, read).await
}

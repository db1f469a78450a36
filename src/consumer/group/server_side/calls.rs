//! ConsumerGroupHeartbeat and ShareGroupHeartbeat on the wire.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::config::wire_millis;
use crate::consumer::group::Subscription;
use crate::consumer::group::config::GroupConfig;
use crate::consumer::group::connections::CoordinatorConnections;
use crate::consumer::group::membership::Call;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::wire::{str_bytes, topic_name};

const PATTERN_VERSION: i16 = 1;

/// Partition numbers by topic id. No topic's set is empty.
pub(super) type PartitionsByTopicId = BTreeMap<Uuid, BTreeSet<i32>>;

/// A subscription as the coordinator sees it. Matching the pattern is its job.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct SubscribedTopics {
    pub(super) names: BTreeSet<Arc<str>>,
    pub(super) pattern: Option<String>,
}

impl SubscribedTopics {
    pub(super) fn of(subscription: &Subscription) -> Self {
        let pattern = subscription.pattern().map(str::to_owned);
        Self { names: subscription.names.clone(), pattern }
    }
}

/// One heartbeat. What is `None` has not changed since the last.
#[derive(Debug, Default)]
pub(crate) struct Heartbeat {
    pub(super) member_id: String,
    pub(super) epoch: i32,
    /// Whether to include the settings, which never change.
    pub(super) full: bool,
    pub(super) subscribed: Option<SubscribedTopics>,
    /// Whether the member has ever sent a pattern. If so, no pattern is sent as an empty one, which
    /// clears it.
    pub(super) had_pattern: bool,
    pub(super) owned: Option<PartitionsByTopicId>,
    /// The target assignment has topic ids that are not in the metadata yet, so refresh it.
    pub(super) look_up_topics: bool,
}

pub(crate) struct HeartbeatResponse {
    pub(super) member_id: Option<String>,
    pub(super) epoch: i32,
    pub(super) interval: Duration,
    pub(super) target: Option<PartitionsByTopicId>,
}

impl Call for Heartbeat {
    type Outcome = Result<HeartbeatResponse>;

    fn is_concurrent(&self) -> bool {
        false
    }

    fn perform(
        self,
        connections: &mut CoordinatorConnections,
    ) -> BoxFuture<'static, Result<HeartbeatResponse>> {
        if self.look_up_topics {
            connections.cluster.request_refresh();
        }
        let (connection, timeout) =
            (connections.membership.clone(), connections.heartbeat_timeout());
        if connections.config.is_share_group {
            let request = self.into_share_request(&connections.config);
            return Box::pin(async move {
                connection.request(0, timeout, |_| request, read_share).await.map_err(explain_share)
            });
        }
        let min_version = if self.had_pattern { PATTERN_VERSION } else { 0 };
        let request = self.into_request(&connections.config);
        Box::pin(async move {
            connection.request(min_version, timeout, |_| request, read).await.map_err(explain)
        })
    }
}

impl Heartbeat {
    fn into_request(self, config: &GroupConfig) -> ConsumerGroupHeartbeatRequest {
        let mut request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(config.wire_group_id())
            .with_member_id(str_bytes(&self.member_id))
            .with_member_epoch(self.epoch)
            .with_instance_id(config.wire_instance_id())
            .with_rebalance_timeout_ms(-1);
        if self.full {
            request.rebalance_timeout_ms = wire_millis(config.rebalance_timeout);
            request.rack_id = config.rack.as_deref().map(str_bytes);
            request.server_assignor = config.remote_assignor.as_deref().map(str_bytes);
        }
        if let Some(SubscribedTopics { names, pattern }) = self.subscribed {
            request.subscribed_topic_names = Some(names.iter().map(|it| topic_name(it)).collect());
            request.subscribed_topic_regex =
                self.had_pattern.then(|| str_bytes(&pattern.unwrap_or_default()));
        }
        request.topic_partitions = self.owned.map(|owned| {
            let topics = owned.into_iter().map(|(id, partitions)| {
                TopicPartitions::default()
                    .with_topic_id(id)
                    .with_partitions(partitions.into_iter().collect())
            });
            topics.collect()
        });
        request
    }

    /// A share group does not ask what a member owns, since it never waits for a revocation.
    fn into_share_request(self, config: &GroupConfig) -> ShareGroupHeartbeatRequest {
        let names = |it: SubscribedTopics| it.names.iter().map(|name| topic_name(name)).collect();
        ShareGroupHeartbeatRequest::default()
            .with_group_id(config.wire_group_id())
            .with_member_id(str_bytes(&self.member_id))
            .with_member_epoch(self.epoch)
            .with_rack_id(config.rack.as_deref().filter(|_| self.full).map(str_bytes))
            .with_subscribed_topic_names(self.subscribed.map(names))
    }
}

impl HeartbeatResponse {
    fn new(
        member_id: Option<StrBytes>,
        epoch: i32,
        interval_ms: i32,
        topics: Option<impl Iterator<Item = (Uuid, Vec<i32>)>>,
    ) -> Self {
        let target = topics.map(|topics| {
            let mut target = PartitionsByTopicId::new();
            for (id, partitions) in topics {
                for partition in partitions.into_iter().filter(|partition| *partition >= 0) {
                    target.entry(id).or_default().insert(partition);
                }
            }
            target
        });
        Self {
            member_id: member_id.filter(|id| !id.is_empty()).map(|id| id.to_string()),
            epoch,
            interval: Duration::from_millis(interval_ms.try_into().unwrap_or(0)),
            target,
        }
    }
}

fn read(it: ConsumerGroupHeartbeatResponse) -> Result<HeartbeatResponse> {
    Error::check_with(it.error_code, it.error_message.as_deref())?;
    let topics = it.assignment.map(|assignment| assignment.topic_partitions.into_iter());
    let topics = topics.map(|topics| topics.map(|topic| (topic.topic_id, topic.partitions)));
    Ok(HeartbeatResponse::new(it.member_id, it.member_epoch, it.heartbeat_interval_ms, topics))
}

fn read_share(it: ShareGroupHeartbeatResponse) -> Result<HeartbeatResponse> {
    Error::check_with(it.error_code, it.error_message.as_deref())?;
    let topics = it.assignment.map(|assignment| assignment.topic_partitions.into_iter());
    let topics = topics.map(|topics| topics.map(|topic| (topic.topic_id, topic.partitions)));
    Ok(HeartbeatResponse::new(it.member_id, it.member_epoch, it.heartbeat_interval_ms, topics))
}

fn explain_share(error: Error) -> Error {
    match error.has_code(ErrorCode::GROUP_ID_NOT_FOUND) {
        true => error.advise("a share group cannot have the id of a group of another type"),
        false => error.or_needs_share_groups(),
    }
}

/// A broker may lack the API, or list it and have it turned off.
fn explain(error: Error) -> Error {
    if error.has_code(ErrorCode::UNSUPPORTED_ASSIGNOR) {
        error.advise("change group.remote.assignor, or the broker's group.consumer.assignors")
    } else if error.kind() == ErrorKind::Unsupported {
        error.advise(
            "group.protocol=consumer (KIP-848) needs Kafka 4.0 or later with that protocol \
             turned on; set group.protocol=classic",
        )
    } else {
        error
    }
}

//! ShareAcknowledge, and what ShareFetch has in common with it.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use kafka_protocol::protocol::StrBytes;

use super::share_v2::{self, Added, ShareAcknowledged};
use super::{Api, Context, Handler, code_of, is_listed, nullable, text};
use crate::fault::Phase;
use crate::layout::{Broker, Layout};
use crate::share::{Acknowledgement, CLOSING_EPOCH, PartitionId, SessionKey};
use crate::state::State;
use crate::{Code, TopicPartition};

/// The length of a UUID with hyphens.
const MAX_MEMBER_ID_CHARS: usize = 36;

pub(super) type Acknowledgements<'a> = BTreeMap<PartitionId, Vec<Acknowledgement<'a>>>;

impl Handler for ShareAcknowledgeRequest {
    type Response = ShareAcknowledged;

    fn read(body: &mut Bytes, version: i16) -> Option<Self> {
        share_v2::read(Api::ShareAcknowledge, body, version)
    }

    fn partitions(&self, state: &State, _: i32) -> Vec<TopicPartition> {
        self.acknowledged(state)
    }

    fn acknowledged(&self, state: &State) -> Vec<TopicPartition> {
        names(&state.layout, acknowledgements(self).into_keys())
    }

    async fn handle(&self, cx: &Context<'_>) -> ShareAcknowledged {
        let state = &mut *cx.state();
        let result = injected(cx, Phase::BeforeApplying).and_then(|()| {
            let answer = answer(self, state, cx);
            injected(cx, Phase::AfterApplying).and(answer)
        });
        let (response, lock_duration_ms) = result.unwrap_or_else(|code| {
            (ShareAcknowledgeResponse::default().with_error_code(code.code()), 0)
        });
        let response = response.with_throttle_time_ms(cx.throttle_ms());
        ShareAcknowledged { response, lock_duration_ms }
    }
}

fn acknowledgements(request: &ShareAcknowledgeRequest) -> Acknowledgements<'_> {
    let partitions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let batches = partition.acknowledgement_batches.iter().map(|it| Acknowledgement {
                first: it.first_offset,
                last: it.last_offset,
                types: &it.acknowledge_types,
            });
            ((topic.topic_id, partition.partition_index), batches.collect())
        })
    });
    partitions.collect()
}

/// Gives the response and the group's lock duration.
fn answer(
    request: &ShareAcknowledgeRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<(ShareAcknowledgeResponse, i32), Code> {
    let key = session_key(request.group_id.as_ref(), request.member_id.as_ref())?;
    let node = state.nodes.get_mut(&cx.broker).ok_or(Code::BrokerNotAvailable)?;
    node.share_sessions.advance(&key, request.share_session_epoch)?;
    let mut acknowledgements = acknowledgements(request);
    check_topic_ids(&state.layout, acknowledgements.keys().copied())?;
    if acknowledgements.values().all(Vec::is_empty) {
        acknowledgements.clear();
    }
    let renews = Added::of(Api::ShareAcknowledge, cx.body, cx.version).is_renew_ack;
    let (mut topics, mut leaders) = (BTreeMap::<_, Vec<_>>::new(), Leaders::default());
    for (id, batches) in acknowledgements {
        let name = state.layout.name_of(id.0).unwrap_or_default().to_owned();
        let result =
            cx.attempt_on(&name, id.1, || acknowledge(state, cx, &key, id, &batches, renews));
        let (leader, epoch) = leaders.hint(&state.layout, id, result.err());
        let leader = LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
        let data = PartitionData::default().with_partition_index(id.1).with_current_leader(leader);
        // Only this text tells a client that its locks are still held.
        let is_forbidden = renews && !state.group_config(&key.0).may_renew();
        let data = data.with_error_message(nullable(
            (is_forbidden && result == Err(Code::InvalidRecordState))
                .then_some("renewing is not enabled for the group"),
        ));
        if is_listed(code_of(&result)) {
            topics.entry(id.0).or_default().push(data.with_error_code(code_of(&result)));
        }
    }
    if request.share_session_epoch == CLOSING_EPOCH {
        state.close_share_session(cx.broker, &key);
    }
    let topics = topics.into_iter().map(|(id, partitions)| {
        ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let endpoints = leaders.0.iter().map(|(&id, broker)| {
        NodeEndpoint::default()
            .with_node_id(id.into())
            .with_host(text(&broker.host))
            .with_port(broker.port.into())
            .with_rack(nullable(broker.rack.as_deref()))
    });
    let response = ShareAcknowledgeResponse::default()
        .with_responses(topics.collect())
        .with_node_endpoints(endpoints.collect());
    Ok((response, state.group_config(&key.0).lock_duration_ms()))
}

/// Applies one partition's acknowledgements, unless a fault refuses them.
pub(super) fn acknowledge(
    state: &mut State,
    cx: &Context<'_>,
    key: &SessionKey,
    id: PartitionId,
    batches: &[Acknowledgement<'_>],
    is_renew_ack: bool,
) -> Result<(), Code> {
    let topic = state.layout.name_of(id.0)?.to_owned();
    Acknowledgement::check(batches, is_renew_ack)?;
    state.layout.placement(&topic, id.1)?;
    if batches.is_empty() {
        return Ok(());
    }
    cx.strikes.check_acknowledgement(Phase::BeforeApplying, &topic, id.1)?;
    let result = state.acknowledge(cx.broker, key, id, batches);
    cx.strikes.check_acknowledgement(Phase::AfterApplying, &topic, id.1).and(result)
}

pub(super) fn session_key(
    group_id: Option<&GroupId>,
    member_id: Option<&StrBytes>,
) -> Result<SessionKey, Code> {
    let member_id = member_id.filter(|id| (1..=MAX_MEMBER_ID_CHARS).contains(&id.chars().count()));
    let (group_id, member_id) = group_id.zip(member_id).ok_or(Code::InvalidRequest)?;
    Ok((group_id.to_string(), member_id.to_string()))
}

/// A broker with an authorizer fails the whole request over one unknown topic id, after it has
/// counted the request in its session. That is harder on a client than UNKNOWN_TOPIC_ID.
pub(super) fn check_topic_ids(
    layout: &Layout,
    mut ids: impl Iterator<Item = PartitionId>,
) -> Result<(), Code> {
    ids.all(|id| layout.name_of(id.0).is_ok()).then_some(()).ok_or(Code::UnknownServerError)
}

/// The injected error, if it is one that a broker gives for the request as a whole.
pub(super) fn injected(cx: &Context<'_>, phase: Phase) -> Result<(), Code> {
    match cx.strikes.check(phase, None) {
        Err(
            code @ (Code::ShareSessionNotFound
            | Code::InvalidShareSessionEpoch
            | Code::ShareSessionLimitReached
            | Code::GroupAuthorizationFailed
            | Code::InvalidRequest
            | Code::UnsupportedVersion
            | Code::UnknownServerError),
        ) => Err(code),
        _ => Ok(()),
    }
}

pub(super) fn names(
    layout: &Layout,
    ids: impl Iterator<Item = PartitionId>,
) -> Vec<TopicPartition> {
    ids.map(|(id, index)| (layout.name_of(id).unwrap_or_default().to_owned(), index)).collect()
}

/// The brokers that an answer names as new leaders.
#[derive(Default)]
pub(super) struct Leaders(pub(super) BTreeMap<i32, Broker>);

impl Leaders {
    /// The leader and epoch that go with a partition's error. Kafka leaves zeros with most.
    pub(super) fn hint(
        &mut self,
        layout: &Layout,
        (topic, index): PartitionId,
        error: Option<Code>,
    ) -> (i32, i32) {
        if !matches!(error, Some(Code::NotLeaderOrFollower | Code::FencedLeaderEpoch)) {
            return (0, 0);
        }
        let topic = layout.name_of(topic).unwrap_or_default();
        let (id, epoch) = layout.leader_hint(topic, index).unwrap_or((-1, -1));
        self.0.extend(layout.brokers.get(&id).map(|broker| (id, broker.clone())));
        (id, epoch)
    }
}

//! ConsumerGroupHeartbeat and ConsumerGroupDescribe.

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, consumer_group_describe_response as describe,
    consumer_group_heartbeat_response as heartbeat,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::group_admin::CLIENT_HOST;
use super::{Context, Handler, distinct, nullable, text};
use crate::Code;
use crate::group::{Heartbeat, Membership, Partitions};
use crate::layout::Layout;
use crate::state::{State, millis, to_millis};

impl Handler for ConsumerGroupHeartbeatRequest {
    type Response = ConsumerGroupHeartbeatResponse;

    async fn handle(&self, cx: &Context<'_>) -> ConsumerGroupHeartbeatResponse {
        let flaw = flaw(self, cx.version);
        let result = cx.attempt(|| {
            let state = &mut *cx.state();
            check_enabled(state)?;
            flaw.map_or_else(|| beat(self, state, cx), |_| Err(Code::InvalidRequest))
        });
        let response = result.unwrap_or_else(|code| {
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code.code())
                .with_error_message(nullable(flaw.filter(|_| code == Code::InvalidRequest)))
        });
        response.with_throttle_time_ms(cx.throttle_ms())
    }
}

fn check_enabled(state: &State) -> Result<(), Code> {
    state.settings.consumer_protocol.then_some(()).ok_or(Code::UnsupportedVersion)
}

/// What is wrong with a request, whatever the state of its group.
fn flaw(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let blank = |string: &str| string.trim().is_empty();
    let joining = request.member_epoch == 0;
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let flaws = [
        (blank(&request.member_id) && (version >= 1 || !joining), "The member id is empty."),
        (blank(&request.group_id), "The group id is empty."),
        (request.instance_id.as_deref().is_some_and(blank), "The instance id is empty."),
        (request.rack_id.as_deref().is_some_and(blank), "The rack is empty."),
        (joining && request.rebalance_timeout_ms == -1, "A join needs a rebalance timeout."),
        (joining && !owns_nothing, "A join needs an empty list of owned partitions."),
        (joining && !subscribes, "A join needs topics or a pattern."),
        (
            request.member_epoch == -2 && request.instance_id.is_none(),
            "Epoch -2 needs an instance id.",
        ),
        (request.member_epoch < -2, "The member epoch is invalid."),
    ];
    flaws.into_iter().find_map(|(found, flaw)| found.then_some(flaw))
}

fn beat(
    request: &ConsumerGroupHeartbeatRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<ConsumerGroupHeartbeatResponse, Code> {
    state.check_group(&request.group_id, cx.broker)?;
    let member_id = match request.member_id.as_str() {
        "" => state.ids.uuid().to_string().into(),
        _ => request.member_id.clone(),
    };
    if request.member_epoch == 0 {
        let entry = state.groups.entry(request.group_id.to_string()).or_default();
        entry.membership.make_consumer(&state.settings);
    }
    let entry = state.groups.get_mut(request.group_id.as_str());
    let Some(Membership::Consumer(group)) = entry.map(|entry| &mut entry.membership) else {
        return Err(Code::GroupIdNotFound);
    };
    let owned = request.topic_partitions.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)))
            .collect()
    });
    let topics = request.subscribed_topic_names.as_ref();
    let beat = Heartbeat {
        member_id: &member_id,
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        client_id: cx.client_id,
        rebalance_timeout: Some(request.rebalance_timeout_ms).filter(|&ms| ms != -1).map(millis),
        topics: topics.map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
    };
    let (epoch, assigned) = group.heartbeat(beat, &state.layout, Instant::now())?;
    let assignment = assigned.map(|assigned| {
        let topics = by_topic(&assigned).into_iter().map(|(id, partitions)| {
            heartbeat::TopicPartitions::default().with_topic_id(id).with_partitions(partitions)
        });
        heartbeat::Assignment::default().with_topic_partitions(topics.collect())
    });
    let interval = to_millis(state.settings.consumer_heartbeat_interval);
    Ok(ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { interval })
        .with_assignment(assignment))
}

impl Handler for ConsumerGroupDescribeRequest {
    type Response = ConsumerGroupDescribeResponse;

    async fn handle(&self, cx: &Context<'_>) -> ConsumerGroupDescribeResponse {
        let groups = distinct(&self.group_ids).map(|id| {
            cx.attempt(|| describe_group(&mut cx.state(), cx, id))
                .unwrap_or_else(|it| describe::DescribedGroup::default().with_error_code(it.code()))
                .with_group_id(id.clone())
        });
        ConsumerGroupDescribeResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_groups(groups.collect())
    }
}

fn describe_group(
    state: &mut State,
    cx: &Context<'_>,
    id: &str,
) -> Result<describe::DescribedGroup, Code> {
    check_enabled(state)?;
    state.check_group(id, cx.broker)?;
    let membership = &state.groups.get(id).ok_or(Code::GroupIdNotFound)?.membership;
    let Membership::Consumer(group) = membership else { return Err(Code::GroupIdNotFound) };
    let view = membership.view(&state.layout);
    let members = view.members.iter().zip(group.members.values()).map(|(member, seat)| {
        describe::Member::default()
            .with_member_id(text(&member.id))
            .with_instance_id(nullable(member.instance_id()))
            .with_member_epoch(seat.epoch)
            .with_client_id(text(&member.client_id))
            .with_client_host(CLIENT_HOST.into())
            .with_subscribed_topic_names(seat.topics.iter().map(|name| text(name)).collect())
            .with_subscribed_topic_regex(seat.pattern.as_ref().map(|(source, _)| text(source)))
            .with_assignment(describe_assignment(&state.layout, &seat.assigned))
            .with_target_assignment(describe_assignment(&state.layout, &seat.target))
            .with_member_type(1)
    });
    Ok(describe::DescribedGroup::default()
        .with_group_state(view.state.name().into())
        .with_group_epoch(view.generation)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(text(&view.protocol))
        .with_members(members.collect()))
}

fn describe_assignment(layout: &Layout, partitions: &Partitions) -> describe::Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, partitions)| {
        let topic = describe::TopicPartitions::default().with_topic_id(id);
        Some(topic.with_topic_name(text(layout.name_of(id).ok()?)).with_partitions(partitions))
    });
    describe::Assignment::default().with_topic_partitions(topics.collect())
}

pub(super) fn by_topic(partitions: &Partitions) -> Vec<(Uuid, Vec<i32>)> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|a, b| a.0 == b.0);
    topics.map(|topic| (topic[0].0, topic.iter().map(|it| it.1).collect())).collect()
}

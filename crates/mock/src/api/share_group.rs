//! ShareGroupHeartbeat and ShareGroupDescribe.

use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse, share_group_describe_response as describe,
    share_group_heartbeat_response as heartbeat,
};
use tokio::time::Instant;

use super::consumer_group::by_topic;
use super::group_admin::CLIENT_HOST;
use super::{Context, Handler, distinct, nullable, text};
use crate::Code;
use crate::group::GroupEntry;
use crate::share::ShareHeartbeat;
use crate::state::State;

impl Handler for ShareGroupHeartbeatRequest {
    type Response = ShareGroupHeartbeatResponse;

    async fn handle(&self, cx: &Context<'_>) -> ShareGroupHeartbeatResponse {
        let flaw = flaw(self);
        let result = cx.attempt(|| match flaw {
            None => beat(self, &mut cx.state(), cx),
            Some(_) => Err(Code::InvalidRequest),
        });
        let response = result.unwrap_or_else(|code| {
            ShareGroupHeartbeatResponse::default()
                .with_error_code(code.code())
                .with_error_message(nullable(flaw.filter(|_| code == Code::InvalidRequest)))
        });
        response.with_throttle_time_ms(cx.throttle_ms())
    }
}

/// What is wrong with a request, whatever the state of its group.
fn flaw(request: &ShareGroupHeartbeatRequest) -> Option<&'static str> {
    let blank = |string: &str| string.trim().is_empty();
    let subscribes = request.subscribed_topic_names.as_ref().is_some_and(|it| !it.is_empty());
    let flaws = [
        (blank(&request.member_id), "The member id is empty."),
        (blank(&request.group_id), "The group id is empty."),
        (request.rack_id.as_deref().is_some_and(blank), "The rack is empty."),
        (request.member_epoch == 0 && !subscribes, "A join needs topics."),
        (request.member_epoch < -1, "The member epoch is invalid."),
    ];
    flaws.into_iter().find_map(|(found, flaw)| found.then_some(flaw))
}

fn beat(
    request: &ShareGroupHeartbeatRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<ShareGroupHeartbeatResponse, Code> {
    let id = request.group_id.as_str();
    state.check_group(id, cx.broker)?;
    if request.member_epoch == 0 {
        state.create_share_group(id);
    }
    let (config, topics) = (state.group_config(id), request.subscribed_topic_names.as_ref());
    let interval = config.heartbeat_interval_ms();
    let beat = ShareHeartbeat {
        member_id: &request.member_id,
        epoch: request.member_epoch,
        client_id: cx.client_id,
        rack: request.rack_id.as_deref(),
        topics: topics.map(|names| names.iter().map(|name| name.to_string()).collect()),
        session_timeout: config.session_timeout(),
    };
    let group = state.groups.get_mut(id).and_then(GroupEntry::share_mut);
    let (epoch, assigned) =
        group.ok_or(Code::GroupIdNotFound)?.heartbeat(beat, &state.layout, Instant::now())?;
    let assignment = assigned.map(|assigned| {
        let topics = by_topic(&assigned).into_iter().map(|(id, partitions)| {
            heartbeat::TopicPartitions::default().with_topic_id(id).with_partitions(partitions)
        });
        heartbeat::Assignment::default().with_topic_partitions(topics.collect())
    });
    Ok(ShareGroupHeartbeatResponse::default()
        .with_member_id(Some(request.member_id.clone()))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { interval })
        .with_assignment(assignment))
}

impl Handler for ShareGroupDescribeRequest {
    type Response = ShareGroupDescribeResponse;

    async fn handle(&self, cx: &Context<'_>) -> ShareGroupDescribeResponse {
        let groups = distinct(&self.group_ids).map(|id| {
            cx.attempt(|| describe_group(&mut cx.state(), cx, id))
                .unwrap_or_else(|it| describe::DescribedGroup::default().with_error_code(it.code()))
                .with_group_id(id.clone())
        });
        ShareGroupDescribeResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_groups(groups.collect())
    }
}

fn describe_group(
    state: &mut State,
    cx: &Context<'_>,
    id: &str,
) -> Result<describe::DescribedGroup, Code> {
    state.check_group(id, cx.broker)?;
    let group = state.share_group(id)?;
    let view = group.view(&state.layout);
    let members = view.members.iter().zip(group.members.values()).map(|(seen, member)| {
        let topics = by_topic(&member.assigned).into_iter().filter_map(|(id, partitions)| {
            let name = text(state.layout.name_of(id).ok()?);
            let topic = describe::TopicPartitions::default().with_topic_id(id);
            Some(topic.with_topic_name(name).with_partitions(partitions))
        });
        let assignment = describe::Assignment::default().with_topic_partitions(topics.collect());
        describe::Member::default()
            .with_member_id(text(&seen.id))
            .with_rack_id(nullable(member.rack.as_deref()))
            .with_member_epoch(member.epoch)
            .with_client_id(text(&seen.client_id))
            .with_client_host(CLIENT_HOST.into())
            .with_subscribed_topic_names(member.topics.iter().map(|name| text(name)).collect())
            .with_assignment(assignment)
    });
    Ok(describe::DescribedGroup::default()
        .with_group_state(view.state.name().into())
        .with_group_epoch(view.generation)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(text(&view.protocol))
        .with_members(members.collect()))
}

//! ListGroups, DescribeGroups, DeleteGroups and OffsetDelete.

use std::collections::BTreeSet;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    ListGroupsRequest, ListGroupsResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Handler, code_of, distinct, nullable, text};
use crate::state::{Coordinated, State};
use crate::{Code, GroupState};

/// What every member is said to connect from, since a stream need not have an address.
pub(super) const CLIENT_HOST: &str = "/127.0.0.1";

impl Handler for ListGroupsRequest {
    type Response = ListGroupsResponse;

    async fn handle(&self, cx: &Context<'_>) -> ListGroupsResponse {
        let state = cx.state();
        let passes = |filter: &[StrBytes], value: &str| {
            filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(value))
        };
        let own = |id: &str| state.find_coordinator(Coordinated::Group, id) == Some(cx.broker);
        let groups = state.groups.iter().filter(|(id, _)| own(id)).filter_map(|(id, entry)| {
            let view = entry.membership.view(&state.layout);
            let kind = entry.membership.kind();
            let listed = ListedGroup::default()
                .with_group_id(text(id))
                .with_protocol_type(text(&view.protocol_type))
                .with_group_state(view.state.name().into())
                .with_group_type(kind.into());
            let wanted = passes(&self.states_filter, view.state.name());
            (wanted && passes(&self.types_filter, kind)).then_some(listed)
        });
        let result = cx.attempt(|| Ok(groups.collect()));
        ListGroupsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_groups(result.unwrap_or_default())
    }
}

impl Handler for DescribeGroupsRequest {
    type Response = DescribeGroupsResponse;

    async fn handle(&self, cx: &Context<'_>) -> DescribeGroupsResponse {
        let groups = distinct(&self.groups).map(|id| {
            let group = cx.attempt(|| describe(&mut cx.state(), cx, id));
            let failed = |code| DescribedGroup::default().with_error_code(Code::code(&code));
            group.unwrap_or_else(failed).with_group_id(id.clone())
        });
        DescribeGroupsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_groups(groups.collect())
    }
}

fn describe(state: &mut State, cx: &Context<'_>, id: &str) -> Result<DescribedGroup, Code> {
    state.check_coordinator(Coordinated::Group, id, cx.broker)?;
    let view = state.groups.get(id).map(|entry| entry.membership.view(&state.layout));
    let Some(view) = view.filter(|view| view.is_classic) else {
        let code = if cx.version >= 6 { Code::GroupIdNotFound.code() } else { 0 };
        return Ok(DescribedGroup::default().with_group_state("Dead".into()).with_error_code(code));
    };
    // What members agreed on is shown only between rebalances.
    let stable = view.state == GroupState::Stable;
    let members = view.members.iter().map(|member| {
        let described = DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(nullable(member.instance_id()))
            .with_client_id(text(&member.client_id))
            .with_client_host(CLIENT_HOST.into());
        if !stable {
            return described;
        }
        described
            .with_member_metadata(member.metadata.clone())
            .with_member_assignment(member.assignment.clone())
    });
    Ok(DescribedGroup::default()
        .with_group_state(view.state.name().into())
        .with_protocol_type(text(&view.protocol_type))
        .with_protocol_data(text(if stable { &view.protocol } else { "" }))
        .with_members(members.collect()))
}

impl Handler for DeleteGroupsRequest {
    type Response = DeleteGroupsResponse;

    async fn handle(&self, cx: &Context<'_>) -> DeleteGroupsResponse {
        let results = self.groups_names.iter().map(|id| {
            let result = cx.attempt(|| {
                let mut state = cx.state();
                state.check_coordinator(Coordinated::Group, id, cx.broker)?;
                let entry = state.groups.get(id.as_str()).ok_or(Code::GroupIdNotFound)?;
                entry.membership.is_empty().then_some(()).ok_or(Code::NonEmptyGroup)?;
                Ok(state.groups.remove(id.as_str()))
            });
            DeletableGroupResult::default()
                .with_group_id(id.clone())
                .with_error_code(code_of(&result))
        });
        DeleteGroupsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_results(results.collect())
    }
}

impl Handler for OffsetDeleteRequest {
    type Response = OffsetDeleteResponse;

    async fn handle(&self, cx: &Context<'_>) -> OffsetDeleteResponse {
        let result = cx.attempt(|| delete_offsets(self, &mut cx.state(), cx));
        OffsetDeleteResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_topics(result.unwrap_or_default())
    }
}

fn delete_offsets(
    request: &OffsetDeleteRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<Vec<OffsetDeleteResponseTopic>, Code> {
    state.check_group(&request.group_id, cx.broker)?;
    let entry = state.groups.get_mut(request.group_id.as_str()).ok_or(Code::GroupIdNotFound)?;
    let (mut topics, mut doomed) = (Vec::new(), BTreeSet::new());
    for topic in &request.topics {
        let in_use = entry.membership.is_subscribed_to(&topic.name)?;
        let partitions = topic.partitions.iter().map(|it| {
            let result = match state.layout.placement(&topic.name, it.partition_index) {
                Ok(_) if in_use => Err(Code::GroupSubscribedToTopic),
                found => found.map(|_| doomed.insert((topic.name.as_str(), it.partition_index))),
            };
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code_of(&result))
        });
        let result = OffsetDeleteResponseTopic::default().with_name(topic.name.clone());
        topics.push(result.with_partitions(partitions.collect()));
    }
    entry.offsets.delete(|(topic, index)| doomed.contains(&(topic.as_str(), *index)));
    Ok(topics)
}

//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use tokio::time::Instant;

use super::{Context, Handler, code_of, nullable, text};
use crate::Code;
use crate::fault::Phase;
use crate::group::{Applicant, Claim, ClassicGroup, Joined, Membership, Reply};
use crate::state::{State, millis};

/// `group.max.session.timeout.ms`
const MAX_SESSION_TIMEOUT_MS: i32 = 1_800_000;

impl Handler for JoinGroupRequest {
    type Response = JoinGroupResponse;

    async fn handle(&self, cx: &Context<'_>) -> JoinGroupResponse {
        let mut member_id = self.member_id.to_string();
        let result = outcome(cx, || join(self, cx, &mut member_id)).await;
        let response = JoinGroupResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result));
        let Ok(joined) = result else {
            let told = matches!(result, Err(Code::MemberIdRequired));
            return response
                .with_member_id(if told { text(&member_id) } else { self.member_id.clone() })
                .with_protocol_name(nullable((cx.version < 7).then_some("")));
        };
        let members = joined.members.into_iter().map(|(id, instance_id, metadata)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.into())
                .with_group_instance_id(instance_id.map(Into::into))
                .with_metadata(metadata)
        });
        response
            .with_member_id(member_id.into())
            .with_generation_id(joined.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(joined.protocol.into()))
            .with_leader(joined.leader.into())
            .with_skip_assignment(joined.skip_assignment)
            .with_members(members.collect())
    }
}

/// Gives a new member its id through `member_id`.
fn join(
    request: &JoinGroupRequest,
    cx: &Context<'_>,
    member_id: &mut String,
) -> Result<Reply<Joined>, Code> {
    let state = &mut *cx.state();
    state.check_group(&request.group_id, cx.broker)?;
    let session_timeout = millis(request.session_timeout_ms);
    if session_timeout < state.settings.min_session_timeout
        || request.session_timeout_ms > MAX_SESSION_TIMEOUT_MS
    {
        return Err(Code::InvalidSessionTimeout);
    }
    let instance_id = request.group_instance_id.as_deref();
    let is_new = member_id.is_empty();
    if is_new {
        *member_id = format!("{}-{}", instance_id.unwrap_or(cx.client_id), state.ids.uuid());
    } else if !state.groups.contains_key(request.group_id.as_str()) {
        return Err(Code::UnknownMemberId);
    }
    let protocols = request.protocols.iter().map(|it| (it.name.to_string(), it.metadata.clone()));
    let applicant = Applicant {
        instance_id: instance_id.map(str::to_owned),
        client_id: cx.client_id.to_owned(),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        session_timeout,
        rebalance_timeout: match cx.version {
            0 => session_timeout,
            _ => millis(request.rebalance_timeout_ms),
        },
    };
    let entry = state.groups.entry(request.group_id.to_string()).or_default();
    let group = entry.membership.make_classic(&state.settings)?;
    if is_new {
        group.admit(member_id, applicant, cx.version, Instant::now())
    } else {
        group.rejoin(member_id, applicant, Instant::now())
    }
}

impl Handler for SyncGroupRequest {
    type Response = SyncGroupResponse;

    async fn handle(&self, cx: &Context<'_>) -> SyncGroupResponse {
        let mut response = SyncGroupResponse::default().with_throttle_time_ms(cx.throttle_ms());
        let claim = Claim {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id,
        };
        let result = outcome(cx, || {
            let mut state = cx.state();
            let group = existing(&mut state, cx, &self.group_id)?;
            group.check_generation(claim)?;
            let (protocol_type, protocol) = group.protocol();
            if self.protocol_type.as_deref().is_some_and(|own| own != protocol_type)
                || self.protocol_name.as_deref().is_some_and(|own| own != protocol)
                || (cx.version >= 5
                    && self.protocol_type.as_ref().and(self.protocol_name.as_ref()).is_none())
            {
                return Err(Code::InconsistentGroupProtocol);
            }
            let assignments =
                self.assignments.iter().map(|it| (it.member_id.as_str(), it.assignment.clone()));
            group.sync(claim.member_id, assignments.collect(), Instant::now())
        })
        .await;
        if result.is_ok() {
            response.protocol_type.clone_from(&self.protocol_type);
            response.protocol_name.clone_from(&self.protocol_name);
        }
        response.with_error_code(code_of(&result)).with_assignment(result.unwrap_or_default())
    }
}

impl Handler for HeartbeatRequest {
    type Response = HeartbeatResponse;

    async fn handle(&self, cx: &Context<'_>) -> HeartbeatResponse {
        let claim = Claim {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id,
        };
        let result = cx.attempt(|| {
            existing(&mut cx.state(), cx, &self.group_id)?.heartbeat(claim, Instant::now())
        });
        HeartbeatResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
    }
}

impl Handler for LeaveGroupRequest {
    type Response = LeaveGroupResponse;

    async fn handle(&self, cx: &Context<'_>) -> LeaveGroupResponse {
        let result = cx.attempt(|| {
            let mut state = cx.state();
            let group = existing(&mut state, cx, &self.group_id)?;
            if cx.version < 3 {
                return group.leave(&self.member_id, None, Instant::now()).map(|()| Vec::new());
            }
            let members = self.members.iter().map(|member| {
                let instance_id = member.group_instance_id.as_deref();
                let left = group.leave(&member.member_id, instance_id, Instant::now());
                MemberResponse::default()
                    .with_member_id(member.member_id.clone())
                    .with_group_instance_id(member.group_instance_id.clone())
                    .with_error_code(code_of(&left))
            });
            Ok(members.collect())
        });
        LeaveGroupResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_members(result.unwrap_or_default())
    }
}

fn existing<'a>(
    state: &'a mut State,
    cx: &Context<'_>,
    group_id: &str,
) -> Result<&'a mut ClassicGroup, Code> {
    state.check_group(group_id, cx.broker)?;
    match state.groups.get_mut(group_id).map(|entry| &mut entry.membership) {
        Some(Membership::Classic(group)) => Ok(group),
        _ => Err(Code::UnknownMemberId),
    }
}

/// Like [`Context::attempt`], for work whose result comes later.
async fn outcome<T>(
    cx: &Context<'_>,
    start: impl FnOnce() -> Result<Reply<T>, Code>,
) -> Result<T, Code> {
    cx.strikes.check(Phase::BeforeApplying, None)?;
    let result = match start() {
        // The group drops a waiting request when a newer one from its member replaces it.
        Ok(reply) => reply.await.unwrap_or(Err(Code::RebalanceInProgress)),
        Err(code) => Err(code),
    };
    cx.strikes.check(Phase::AfterApplying, None).and(result)
}

//! Describing share groups (KIP-932).

use kafka_protocol::messages::ShareGroupDescribeRequest;
use kafka_protocol::messages::share_group_describe_response::DescribedGroup;

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::groups::{group_ids, sort_members};
use super::{Admin, MemberDescription, Outcomes};
use crate::error::{Error, Result};
use crate::topic::partitions_of;

description! {
    /// A share group and its members.
    pub struct ShareGroupDescription {
        /// Its id.
        id: String => &str,
        /// Its state, such as `Stable` or `Empty`.
        state: String => &str,
        /// Its group epoch, which rises when its members or their topics change.
        epoch: i32,
        /// The assignor in use.
        assignor: String => &str,
        /// The broker that coordinates it.
        coordinator: i32,
        /// Its members, by id. Several may be assigned the same partition.
        members: Vec<MemberDescription> => &[MemberDescription],
    }
}

impl Admin {
    /// Describes share groups, with each member's partitions. One that does not exist, or is
    /// another kind of group, fails with
    /// [`GROUP_ID_NOT_FOUND`](crate::ErrorCode::GROUP_ID_NOT_FOUND).
    pub async fn describe_share_groups(
        &self,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String, ShareGroupDescription> {
        let route = |id: &String| Route::group(id);
        self.dispatch(without_input(ids), route, describe)
            .await
            .map_errors(Error::or_needs_share_groups)
    }
}

async fn describe(
    call: Call,
    ids: Vec<(String, ())>,
) -> ItemResults<String, ShareGroupDescription> {
    let coordinator = call.connection().endpoint().broker.unwrap_or(-1);
    let request = ShareGroupDescribeRequest::default().with_group_ids(group_ids(&ids));
    let groups = call.read(&request).await?.groups.into_iter();
    Ok(groups.map(|group| (group.group_id.to_string(), read(&group, coordinator))).collect())
}

fn read(group: &DescribedGroup, coordinator: i32) -> Result<ShareGroupDescription> {
    Error::check_with(group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|member| MemberDescription {
        id: member.member_id.to_string(),
        instance_id: None,
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        subscription: member.subscribed_topic_names.iter().map(|it| it.to_string()).collect(),
        assignment: (member.assignment.topic_partitions.iter())
            .flat_map(|topic| partitions_of(&topic.topic_name, &topic.partitions))
            .collect(),
        raw_metadata: Vec::new(),
        raw_assignment: Vec::new(),
    });
    let mut members = Vec::from_iter(members);
    sort_members(&mut members);
    Ok(ShareGroupDescription {
        id: group.group_id.to_string(),
        state: group.group_state.to_string(),
        epoch: group.group_epoch,
        assignor: group.assignor_name.to_string(),
        coordinator,
        members,
    })
}

//! Listing and deleting groups of every kind, and describing those of both consumer protocols.

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    DeleteGroupsRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    consumer_group_describe_response as modern, describe_groups_response as classic,
};

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::{Admin, Outcomes};
use crate::config::GroupProtocol;
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{TopicPartition, partitions_of};
use crate::wire::{decode_embedded, str_bytes};

const CONSUMER: &str = "consumer";

description! {
    /// A group, as the cluster lists it.
    pub struct GroupListing {
        /// Its id.
        id: String => &str,
        /// What its members are, such as `consumer` or `connect`. Empty if it only holds offsets.
        protocol_type: String => &str,
        /// Its state, such as `Stable` or `Empty`. Brokers before 2.6 do not say.
        state: Option<String> => Option<&str>,
        /// How it rebalances. `None` for other kinds of group, such as share groups.
        protocol: Option<GroupProtocol>,
        /// Whether it is a share group, which [`Admin::describe_share_groups`] describes.
        is_share_group: bool,
    }
}

description! {
    /// A group and its members.
    pub struct GroupDescription {
        /// Its id.
        id: String => &str,
        /// What its members are, such as `consumer` or `connect`. Empty if it only holds offsets.
        protocol_type: String => &str,
        /// Its state, such as `Stable` or `Empty`.
        state: String => &str,
        /// How it rebalances.
        protocol: GroupProtocol,
        /// The assignor in use. Empty while there is none.
        assignor: String => &str,
        /// The broker that coordinates it.
        coordinator: i32,
        /// Its members, by id.
        members: Vec<MemberDescription> => &[MemberDescription],
    }
}

description! {
    /// One member of a group.
    pub struct MemberDescription {
        /// Its member id.
        id: String => &str,
        /// Its `group.instance.id`, if it is a static member.
        instance_id: Option<String> => Option<&str>,
        /// Its `client.id`.
        client_id: String => &str,
        /// Where it connects from.
        host: String => &str,
        /// The topics that it subscribes to by name. Empty if it is no consumer, and while a
        /// classic group rebalances.
        subscription: Vec<String> => &[String],
        /// Its assigned partitions, in order. Empty if it is no consumer, or if its group's
        /// leader wrote an assignment that cannot be read.
        assignment: Vec<TopicPartition> => &[TopicPartition],
        /// Under the classic protocol, what it sent when it joined.
        raw_metadata: Vec<u8> => &[u8],
        /// Under the classic protocol, its assignment as the leader wrote it.
        raw_assignment: Vec<u8> => &[u8],
    }
}

impl Admin {
    /// Every group that the caller may describe, by id. It fails unless all brokers answer.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let mut groups = self.on_all_brokers(list).await?;
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        // While a coordinator moves, both brokers may list its groups.
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    /// Describes groups, with each member's partitions. One that does not exist, or is a share
    /// group, fails with [`ErrorCode::GROUP_ID_NOT_FOUND`].
    pub async fn describe_groups(
        &self,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String, GroupDescription> {
        self.dispatch(without_input(ids), |id: &String| Route::group(id), describe).await
    }

    /// Deletes groups that have no members, with their offsets. They may be share groups.
    pub async fn delete_groups(
        &self,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String> {
        let delete = |call: Call, ids: Vec<(String, ())>| async move {
            let request = DeleteGroupsRequest::default().with_groups_names(group_ids(&ids));
            let results = call.change(&request).await?.results.into_iter();
            Ok(results.map(|r| (r.group_id.to_string(), Error::check(r.error_code))).collect())
        };
        self.dispatch(without_input(ids), |id: &String| Route::group(id), delete).await
    }
}

pub(super) fn group_ids(ids: &[(String, ())]) -> Vec<GroupId> {
    ids.iter().map(|(id, ())| GroupId(str_bytes(id))).collect()
}

pub(super) fn sort_members(members: &mut [MemberDescription]) {
    members.sort_by(|a, b| a.id.cmp(&b.id));
    members.iter_mut().for_each(|member| member.assignment.sort());
}

async fn list(call: Call) -> Result<Vec<GroupListing>> {
    let response = call.read(&ListGroupsRequest::default()).await?;
    Error::check(response.error_code)?;
    let groups = response.groups.iter().map(|group| GroupListing {
        id: group.group_id.to_string(),
        protocol_type: group.protocol_type.to_string(),
        state: Some(group.group_state.to_string()).filter(|state| !state.is_empty()),
        protocol: match group.group_type.to_ascii_lowercase().as_str() {
            "" | "classic" => Some(GroupProtocol::Classic),
            CONSUMER => Some(GroupProtocol::Consumer),
            _ => None,
        },
        is_share_group: group.group_type.eq_ignore_ascii_case("share"),
    });
    Ok(groups.collect())
}

/// ConsumerGroupDescribe answers GROUP_ID_NOT_FOUND for a classic group. So the groups that it does
/// not find are asked for again with DescribeGroups.
async fn describe(call: Call, mut ids: Vec<(String, ())>) -> ItemResults<String, GroupDescription> {
    let coordinator = call.connection().endpoint().broker.unwrap_or(-1);
    let mut answers = Vec::new();
    if call.connection().version::<ConsumerGroupDescribeRequest>().is_ok() {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(group_ids(&ids));
        for group in call.read(&request).await?.groups {
            // Only a classic group may have an empty id.
            let denied = [
                ErrorCode::GROUP_ID_NOT_FOUND,
                ErrorCode::UNSUPPORTED_VERSION,
                ErrorCode::INVALID_GROUP_ID,
            ];
            if !denied.contains(&ErrorCode::new(group.error_code)) {
                ids.retain(|(id, ())| id != group.group_id.as_str());
                answers
                    .push((group.group_id.to_string(), read_consumer_group(&group, coordinator)));
            }
        }
    }
    if !ids.is_empty() {
        let request = DescribeGroupsRequest::default().with_groups(group_ids(&ids));
        let groups = call.read(&request).await?.groups.into_iter();
        answers
            .extend(groups.map(|g| (g.group_id.to_string(), read_classic_group(&g, coordinator))));
    }
    for group in answers.iter_mut().filter_map(|(_, group)| group.as_mut().ok()) {
        sort_members(&mut group.members);
    }
    Ok(answers)
}

fn read_consumer_group(
    group: &modern::DescribedGroup,
    coordinator: i32,
) -> Result<GroupDescription> {
    Error::check_with(group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|member| MemberDescription {
        id: member.member_id.to_string(),
        instance_id: member.instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        subscription: member.subscribed_topic_names.iter().map(|it| it.to_string()).collect(),
        assignment: (member.assignment.topic_partitions.iter())
            .flat_map(|topic| partitions_of(&topic.topic_name, &topic.partitions))
            .collect(),
        raw_metadata: Vec::new(),
        raw_assignment: Vec::new(),
    });
    Ok(GroupDescription {
        id: group.group_id.to_string(),
        protocol_type: CONSUMER.to_owned(),
        state: group.group_state.to_string(),
        protocol: GroupProtocol::Consumer,
        assignor: group.assignor_name.to_string(),
        coordinator,
        members: members.collect(),
    })
}

fn read_classic_group(
    group: &classic::DescribedGroup,
    coordinator: i32,
) -> Result<GroupDescription> {
    Error::check_with(group.error_code, group.error_message.as_deref())?;
    // How brokers before 4.0 say that there is no such group.
    if group.group_state.as_str() == "Dead" {
        return Err(Error::from_code(ErrorCode::GROUP_ID_NOT_FOUND, None));
    }
    let members = group.members.iter().map(|member| {
        let (subscription, assignment): (ConsumerProtocolSubscription, ConsumerProtocolAssignment) =
            match group.protocol_type.as_str() {
                CONSUMER => (
                    decode_embedded(member.member_metadata.clone()).unwrap_or_default(),
                    decode_embedded(member.member_assignment.clone()).unwrap_or_default(),
                ),
                _ => Default::default(),
            };
        MemberDescription {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            subscription: subscription.topics.iter().map(|it| it.to_string()).collect(),
            assignment: (assignment.assigned_partitions.iter())
                .flat_map(|topic| partitions_of(&topic.topic, &topic.partitions))
                .collect(),
            raw_metadata: member.member_metadata.to_vec(),
            raw_assignment: member.member_assignment.to_vec(),
        }
    });
    Ok(GroupDescription {
        id: group.group_id.to_string(),
        protocol_type: group.protocol_type.to_string(),
        state: group.group_state.to_string(),
        protocol: GroupProtocol::Classic,
        assignor: group.protocol_data.to_string(),
        coordinator,
        members: members.collect(),
    })
}

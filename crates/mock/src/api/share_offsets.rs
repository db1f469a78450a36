//! AlterShareGroupOffsets and DeleteShareGroupOffsets.

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
};

use super::{Context, Handler, code_of, named};
use crate::group::GroupEntry;
use crate::layout::Layout;
use crate::share::{ShareGroup, SharePartition};
use crate::state::State;
use crate::{Code, TopicPartition};

impl Handler for AlterShareGroupOffsetsRequest {
    type Response = AlterShareGroupOffsetsResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.topics.iter().flat_map(|topic| {
            named(&topic.topic_name, topic.partitions.iter().map(|it| it.partition_index))
        });
        topics.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> AlterShareGroupOffsetsResponse {
        let result = cx.attempt(|| alter(self, &mut cx.state(), cx));
        AlterShareGroupOffsetsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_responses(result.unwrap_or_default())
    }
}

fn alter(
    request: &AlterShareGroupOffsetsRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<Vec<AlterShareGroupOffsetsResponseTopic>, Code> {
    state.check_group(&request.group_id, cx.broker)?;
    state.create_share_group(&request.group_id);
    let (group, layout) = empty_group(state, &request.group_id)?;
    let topics = request.topics.iter().map(|topic| {
        let id = layout.topic(&topic.topic_name).map(|it| it.id).unwrap_or_default();
        let partitions = topic.partitions.iter().map(|it| {
            let index = it.partition_index;
            let result = cx.attempt_on(&topic.topic_name, index, || {
                layout.placement(&topic.topic_name, index)?;
                Ok(group
                    .partitions
                    .insert((id, index), SharePartition::starting_at(it.start_offset)))
            });
            AlterShareGroupOffsetsResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code_of(&result))
        });
        AlterShareGroupOffsetsResponseTopic::default()
            .with_topic_name(topic.topic_name.clone())
            .with_topic_id(id)
            .with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}

impl Handler for DeleteShareGroupOffsetsRequest {
    type Response = DeleteShareGroupOffsetsResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        self.topics.iter().flat_map(|it| named(&it.topic_name, [-1].into_iter())).collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> DeleteShareGroupOffsetsResponse {
        let result = cx.attempt(|| delete(self, &mut cx.state(), cx));
        DeleteShareGroupOffsetsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_error_code(code_of(&result))
            .with_responses(result.unwrap_or_default())
    }
}

fn delete(
    request: &DeleteShareGroupOffsetsRequest,
    state: &mut State,
    cx: &Context<'_>,
) -> Result<Vec<DeleteShareGroupOffsetsResponseTopic>, Code> {
    state.check_group(&request.group_id, cx.broker)?;
    let (group, layout) = empty_group(state, &request.group_id)?;
    let topics = request.topics.iter().map(|topic| {
        let result = cx.attempt_on(&topic.topic_name, -1, || {
            let id = layout.topic(&topic.topic_name)?.id;
            let known = group.partitions.range((id, 0)..=(id, i32::MAX));
            let known: Vec<_> = known.map(|(&key, _)| key).collect();
            known.iter().for_each(|key| _ = group.partitions.remove(key));
            if known.is_empty() { Err(Code::UnknownTopicOrPartition) } else { Ok(id) }
        });
        DeleteShareGroupOffsetsResponseTopic::default()
            .with_topic_name(topic.topic_name.clone())
            .with_topic_id(result.unwrap_or_default())
            .with_error_code(code_of(&result))
    });
    Ok(topics.collect())
}

fn empty_group<'a>(
    state: &'a mut State,
    id: &str,
) -> Result<(&'a mut ShareGroup, &'a Layout), Code> {
    let group = state.groups.get_mut(id).and_then(GroupEntry::share_mut);
    let group = group.ok_or(Code::GroupIdNotFound)?;
    if group.members.is_empty() { Ok((group, &state.layout)) } else { Err(Code::NonEmptyGroup) }
}

//! OffsetFetch, which names one group before version 8 and many from then on.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::{Context, Handler, code_of, is_listed, named, text};
use crate::fault::OMITTED;
use crate::group::GroupEntry;
use crate::state::{Coordinated, State};
use crate::{Code, TopicPartition};

type Topics<'a> = BTreeMap<&'a str, BTreeSet<i32>>;

struct Query<'a> {
    group_id: &'a str,
    member_id: Option<&'a str>,
    member_epoch: i32,
    /// `None` asks for everything.
    topics: Option<Topics<'a>>,
}

impl Handler for OffsetFetchRequest {
    type Response = OffsetFetchResponse;

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = queries(self).into_iter().filter_map(|query| query.topics).flatten();
        topics.flat_map(|(name, partitions)| named(name, partitions.into_iter())).collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> OffsetFetchResponse {
        let response = OffsetFetchResponse::default().with_throttle_time_ms(cx.throttle_ms());
        let mut groups = queries(self).into_iter().map(|it| answer(cx, it, self.require_stable));
        if cx.version >= 8 {
            return response.with_groups(groups.take(self.groups.len()).collect());
        }
        let group = groups.next().unwrap_or_default();
        let topics = group.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|it| {
                OffsetFetchResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_committed_offset(it.committed_offset)
                    .with_committed_leader_epoch(it.committed_leader_epoch)
                    .with_metadata(it.metadata)
                    .with_error_code(it.error_code)
            });
            let old = OffsetFetchResponseTopic::default().with_name(topic.name);
            old.with_partitions(partitions.collect())
        });
        response.with_error_code(group.error_code).with_topics(topics.collect())
    }
}

fn queries(request: &OffsetFetchRequest) -> Vec<Query<'_>> {
    if request.groups.is_empty() {
        let topics = request.topics.as_ref().map(|topics| {
            merged(topics.iter().map(|it| (it.name.as_str(), &it.partition_indexes[..])))
        });
        return vec![Query {
            group_id: &request.group_id,
            member_id: None,
            member_epoch: -1,
            topics,
        }];
    }
    let mut seen = BTreeSet::new();
    let queries =
        request.groups.iter().filter(|group| seen.insert(&group.group_id)).map(|group| Query {
            group_id: &group.group_id,
            member_id: group.member_id.as_deref(),
            member_epoch: group.member_epoch,
            topics: group.topics.as_ref().map(|topics| {
                merged(topics.iter().map(|it| (it.name.as_str(), &it.partition_indexes[..])))
            }),
        });
    queries.collect()
}

fn answer(cx: &Context<'_>, query: Query<'_>, require_stable: bool) -> OffsetFetchResponseGroup {
    let response = OffsetFetchResponseGroup::default().with_group_id(text(query.group_id));
    let mut state = cx.state();
    let allowed = check(&mut state, cx, &query);
    // Version 1 has no place for an error but the partitions.
    if allowed.is_err() && cx.version >= 2 {
        return response.with_error_code(code_of(&allowed));
    }
    let group = state.groups.get(query.group_id);
    let topics = query.topics.or_else(|| group.map(all_committed)).unwrap_or_default();
    let topics = topics.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|index| {
            let result = cx.attempt_on(name, index, || {
                allowed?;
                group.map_or(Ok(None), |group| group.offsets.fetch(name, index, require_stable))
            });
            let committed = result.ok().flatten();
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_error_code(code_of(&result))
                .with_committed_offset(committed.map_or(-1, |it| it.offset))
                .with_committed_leader_epoch(committed.map_or(-1, |it| it.leader_epoch))
                .with_metadata(Some(text(committed.map_or("", |it| &it.metadata))))
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.filter(|it| is_listed(it.error_code)).collect())
            .with_name(text(name))
    });
    response.with_topics(topics.collect())
}

fn check(state: &mut State, cx: &Context<'_>, query: &Query<'_>) -> Result<(), Code> {
    match cx.strikes.error() {
        // These are about partitions, wherever they strike.
        None
        | Some(
            OMITTED
            | Code::UnstableOffsetCommit
            | Code::UnknownTopicOrPartition
            | Code::TopicAuthorizationFailed,
        ) => {}
        Some(code) => return Err(code),
    }
    state.check_coordinator(Coordinated::Group, query.group_id, cx.broker)?;
    let group = state.groups.get(query.group_id);
    group.map_or(Ok(()), |group| group.membership.check_fetch(query.member_id, query.member_epoch))
}

fn merged<'a>(topics: impl Iterator<Item = (&'a str, &'a [i32])>) -> Topics<'a> {
    let mut merged = Topics::new();
    topics.for_each(|(name, partitions)| merged.entry(name).or_default().extend(partitions));
    merged
}

fn all_committed(group: &GroupEntry) -> Topics<'_> {
    merged(group.offsets.partitions().map(|(name, index)| (&name[..], std::slice::from_ref(index))))
}

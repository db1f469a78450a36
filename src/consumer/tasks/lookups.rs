//! The requests that find and validate positions: committed offsets, offsets at an end or a time,
//! and the ends of leader epochs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::shared::Shared;
use crate::cluster::{Cluster, OffsetQuery};
use crate::config::Isolation;
use crate::consumer::core::{Lookup, LookupAnswers, LookupKind, Need, Question};
use crate::consumer::group::{Committed, Member};
use crate::consumer::offset::Offset;
use crate::error::{Error, Result};
use crate::topic::{self, TopicPartition};
use crate::wire;

/// Older versions are for brokers only.
const FIRST_CONSUMER_VERSION: i16 = 3;

type Questions = BTreeMap<TopicPartition, Question>;

/// Makes one attempt. The core decides what a failure means.
pub(super) async fn run(shared: Arc<Shared>, lookup: Lookup) {
    // The leaders are asked next, whether to check a committed offset or to find one in its place.
    // So their connections are opened while the coordinator answers.
    let (cluster, mut leaders) = (shared.cluster(), BTreeSet::new());
    if matches!(lookup.kind, LookupKind::CommittedOffsets) && shared.member().is_some() {
        let metadata = cluster.metadata();
        leaders.extend(lookup.questions.keys().filter_map(|name| metadata.leader(name).ok()));
    }
    let dial = |leader| async move { drop(cluster.shared_link(leader).connection().await) }.boxed();
    let dials = FuturesUnordered::from_iter(leaders.into_iter().map(dial));
    join(answer(&shared, lookup), dials.count()).await;
}

async fn answer(shared: &Shared, lookup: Lookup) {
    let (cluster, questions) = (shared.cluster(), &lookup.questions);
    let answers = match lookup.kind {
        LookupKind::CommittedOffsets => committed_offsets(shared.member(), questions).await,
        LookupKind::Offsets { .. } => {
            Ok(offsets(cluster, questions, shared.settings().isolation).await)
        }
        LookupKind::EpochEnds { leader } => epoch_ends(cluster, leader, questions).await,
    };
    shared.lock().on_lookup(lookup, &answers);
}

async fn committed_offsets(
    member: Option<&Member>,
    questions: &Questions,
) -> Result<LookupAnswers> {
    let names = questions.keys().cloned();
    let Some(member) = member else { return Ok(names.map(|name| (name, Ok(None))).collect()) };
    let found = member.committed(names.collect()).await?;
    Ok(found
        .into_iter()
        .map(|(name, found)| (name, found.map(|it| it.map(Committed::into_offset))))
        .collect())
}

async fn offsets(cluster: &Cluster, questions: &Questions, isolation: Isolation) -> LookupAnswers {
    let query = |(name, question): (&TopicPartition, &Question)| match question.need {
        Need::Offset(query) => Some((name.clone(), query)),
        _ => None,
    };
    let queries: BTreeMap<_, OffsetQuery> = questions.iter().filter_map(query).collect();
    let listed = cluster.list_offsets_once(&queries, isolation == Isolation::ReadCommitted).await;
    let answers = listed.into_iter().map(|(name, listed)| {
        (name, listed.map(|found| found.map(|found| Offset::new(found.offset))))
    });
    answers.collect()
}

/// Asks where each epoch ends in the leader's log (KIP-320).
async fn epoch_ends(
    cluster: &Cluster,
    leader: i32,
    questions: &Questions,
) -> Result<LookupAnswers> {
    let connection = cluster.shared_link(leader).connection().await?;
    let versions = connection.versions();
    let Ok(version) = versions.pick_in::<OffsetForLeaderEpochRequest>(FIRST_CONSUMER_VERSION..)
    else {
        return Ok(questions.keys().map(|name| (name.clone(), Ok(None))).collect());
    };
    let partitions = questions.iter().filter_map(|(name, question)| {
        let Need::EpochEnd(epoch) = question.need else { return None };
        let entry = OffsetForLeaderPartition::default()
            .with_partition(name.partition())
            .with_current_leader_epoch(question.leader_epoch.unwrap_or(-1))
            .with_leader_epoch(epoch);
        Some((name, entry))
    });
    let topics = topic::by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetForLeaderTopic::default()
            .with_topic(wire::topic_name(&name))
            .with_partitions(partitions)
    });
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.collect());
    let response = connection.send(&request, version, cluster.settings().request_timeout).await?;

    let mut answers = LookupAnswers::new();
    for topic in response.topics {
        let name: Arc<str> = topic.topic.as_str().into();
        for end in topic.partitions {
            let offset = Offset::new(end.end_offset).with_leader_epoch(end.leader_epoch);
            let is_defined = end.end_offset >= 0 && end.leader_epoch >= 0;
            let answer = Error::check(end.error_code).map(|()| is_defined.then_some(offset));
            answers.insert(TopicPartition::new(name.clone(), end.partition), answer);
        }
    }
    Ok(answers)
}

//! Reading committed offsets.
//!
//! "No commit" makes a consumer reset its position, so only a successful answer that names the
//! partition may say it. Everything else is retried or is an error.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tokio::time::{sleep, timeout};

use crate::consumer::group::Committed;
use crate::consumer::group::config::GroupConfig;
use crate::consumer::group::connections::CoordinatorConnections;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic};
use crate::wire::topic_name;

const REQUIRE_STABLE_VERSION: i16 = 7;
/// From this version on, a request carries a list of groups.
const BATCHED_VERSION: i16 = 8;

/// A partition with a non-retriable error has its own result, and does not fail the others.
pub(crate) type Offsets = BTreeMap<TopicPartition, Result<Option<Committed>>>;

/// Retries until the API timeout.
pub(crate) async fn fetch(
    connections: CoordinatorConnections,
    partitions: BTreeSet<TopicPartition>,
) -> Result<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let mut backoff = connections.cluster.backoff();
    let mut last_error = None;
    let attempts = async {
        loop {
            let build = |version| request(&connections.config, &partitions, version);
            let read = |response| read(response, &partitions);
            match connections.offsets.request(0, connections.request_timeout(), build, read).await {
                Err(error) if should_retry(&error) => last_error = Some(error),
                result => return result,
            }
            sleep(backoff.next_delay()).await;
        }
    };
    let result = timeout(connections.config.api_timeout, attempts).await.unwrap_or_else(|_| {
        let error = Error::new(ErrorKind::Timeout, "no answer within default.api.timeout.ms");
        Err(last_error.into_iter().fold(error, Error::caused_by))
    });
    let group = &connections.config.group_id;
    let explain =
        |error: Error| error.context(format_args!("reading the offsets of group {group}"));
    let offsets = result.map_err(explain)?.into_iter();
    Ok(offsets.map(|(partition, found)| (partition, found.map_err(explain))).collect())
}

fn should_retry(error: &Error) -> bool {
    error.is_retriable() || error.has_code(ErrorCode::STALE_MEMBER_EPOCH)
}

/// The request carries no member id, so a concurrent change of the member epoch cannot fail it.
fn request(
    config: &GroupConfig,
    partitions: &BTreeSet<TopicPartition>,
    version: i16,
) -> OffsetFetchRequest {
    let topics = by_topic(partitions.iter().map(|it| (it, it.partition()))).into_iter();
    // A stable offset is one that no open transaction is about to replace.
    let request =
        OffsetFetchRequest::default().with_require_stable(version >= REQUIRE_STABLE_VERSION);
    if version >= BATCHED_VERSION {
        let topics = topics.map(|(name, numbers)| {
            OffsetFetchRequestTopics::default()
                .with_name(topic_name(&name))
                .with_partition_indexes(numbers)
        });
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(config.wire_group_id())
            .with_topics(Some(topics.collect()));
        request.with_groups(vec![group])
    } else {
        let topics = topics.map(|(name, numbers)| {
            OffsetFetchRequestTopic::default()
                .with_name(topic_name(&name))
                .with_partition_indexes(numbers)
        });
        request.with_group_id(config.wire_group_id()).with_topics(Some(topics.collect()))
    }
}

fn read(response: OffsetFetchResponse, wanted: &BTreeSet<TopicPartition>) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    // The two layouts have the same fields, in different types.
    macro_rules! gather {
        ($answer:expr) => {
            Error::check($answer.error_code)?;
            for topic in &$answer.topics {
                for entry in &topic.partitions {
                    let named = TopicPartition::new(topic.name.as_str(), entry.partition_index);
                    let Some(partition) = wanted.get(&named) else { continue };
                    let result = match Error::check(entry.error_code) {
                        Err(error) if should_retry(&error) => {
                            return Err(error.in_partition(partition));
                        }
                        result => result.map_err(|error| error.in_partition(partition)),
                    };
                    let committed = (entry.committed_offset >= 0).then(|| Committed {
                        offset: entry.committed_offset,
                        leader_epoch: Some(entry.committed_leader_epoch).filter(|it| *it >= 0),
                        metadata: entry.metadata.as_deref().unwrap_or_default().to_owned(),
                    });
                    offsets.insert(partition.clone(), result.map(|()| committed));
                }
            }
        };
    }
    gather!(response);
    for group in &response.groups {
        gather!(group);
    }
    match wanted.iter().find(|partition| !offsets.contains_key(partition)) {
        Some(omitted) => Err(Error::protocol("the coordinator's answer leaves out this partition")
            .in_partition(omitted)
            .retriable(true)),
        None => Ok(offsets),
    }
}

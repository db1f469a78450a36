//! Fetch on the wire: the request for a plan, and the answers in a response.

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};

use super::session::{Delta, Session};
use crate::cluster::Broker;
use crate::config::{ConsumerSettings, Isolation, wire_millis};
use crate::consumer::batch::{AbortedTransactions, scan};
use crate::consumer::core::{Answer, Fetch, Fetched, PartitionFetch, SessionEntry};
use crate::consumer::status::Watermarks;
use crate::error::ErrorCode;
use crate::topic::TopicPartition;
use crate::wire;

pub(super) const LAST_VERSION_WITH_NAMES: i16 = 12;
/// What a response and each partition in it take in memory, besides the records.
const OVERHEAD: usize = 128;

pub(super) fn request(
    fetch: &Fetch,
    delta: &Delta,
    version: i16,
    isolation: Isolation,
    rack: Option<&str>,
) -> FetchRequest {
    let size = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
    let name_of = |partition: &TopicPartition| match version {
        ..=LAST_VERSION_WITH_NAMES => wire::topic_name(partition.topic()),
        _ => TopicName::default(),
    };
    let partition = |(name, entry): &(TopicPartition, SessionEntry)| {
        FetchPartition::default()
            .with_partition(name.partition())
            .with_current_leader_epoch(entry.leader_epoch.unwrap_or(-1))
            .with_fetch_offset(entry.offset)
            .with_partition_max_bytes(size(entry.max_bytes))
    };
    let topics = by_adjacent_topic(&delta.changed).map(|run| {
        FetchTopic::default()
            .with_topic(name_of(&run[0].0))
            .with_topic_id(run[0].1.topic_id.unwrap_or_default())
            .with_partitions(run.iter().map(partition).collect())
    });
    let forgotten = by_adjacent_topic(&delta.forgotten).map(|run| {
        ForgottenTopic::default()
            .with_topic(name_of(&run[0].0))
            .with_topic_id(run[0].1.topic_id.unwrap_or_default())
            .with_partitions(run.iter().map(|(name, _)| name.partition()).collect())
    });
    FetchRequest::default()
        .with_max_wait_ms(wire_millis(fetch.max_wait))
        .with_min_bytes(size(fetch.min_bytes))
        .with_max_bytes(size(fetch.max_bytes))
        .with_isolation_level(i8::from(isolation == Isolation::ReadCommitted))
        .with_session_id(delta.id)
        .with_session_epoch(delta.epoch)
        .with_topics(topics.collect())
        .with_forgotten_topics_data(forgotten.collect())
        .with_rack_id(wire::str_bytes(rack.filter(|_| fetch.accepts_follower).unwrap_or_default()))
}

/// Walks the batch headers of every partition in the response. `updated` is that of the fetch.
pub(super) fn read_response(
    response: FetchResponse,
    session: &Session,
    updated: Vec<PartitionFetch>,
    settings: &ConsumerSettings,
) -> Fetched {
    let brokers = response.node_endpoints.iter().filter_map(|node| {
        Broker::advertised(node.node_id.0, &node.host, node.port, node.rack.as_deref())
    });
    let record_bytes = record_bytes(&response);
    let mut fetched = Fetched {
        record_bytes,
        size: OVERHEAD + record_bytes,
        is_throttled: response.throttle_time_ms > 0 && response.responses.is_empty(),
        brokers: brokers.collect(),
        ..Fetched::default()
    };
    let answers = &mut fetched.answers;
    for topic in response.responses {
        let name = session.topic_name(topic.topic_id).cloned();
        let name = name.unwrap_or_else(|| topic.topic.as_str().into());
        for data in topic.partitions {
            fetched.size += OVERHEAD;
            if let Some(asked) =
                session.get(&TopicPartition::new(name.clone(), data.partition_index))
            {
                answers.push((asked.clone(), read_partition(data, asked, settings)));
            }
        }
    }
    // A partition that the broker lists twice is taken once.
    answers.sort_unstable_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    answers.dedup_by(|(a, _), (b, _)| a.name == b.name);
    let answered = answers.len();
    for asked in updated {
        if answers[..answered].binary_search_by(|(it, _)| it.name.cmp(&asked.name)).is_err() {
            answers.push((asked, Answer::Unchanged));
        }
    }
    fetched
}

pub(super) fn record_bytes(response: &FetchResponse) -> usize {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.filter_map(|partition| partition.records.as_ref()).map(Bytes::len).sum()
}

fn read_partition(
    partition: PartitionData,
    asked: &PartitionFetch,
    settings: &ConsumerSettings,
) -> Answer {
    let code = ErrorCode::new(partition.error_code);
    if code != ErrorCode::NONE {
        let leader = (partition.current_leader.leader_id.0, partition.current_leader.leader_epoch);
        return Answer::Refused {
            code,
            new_leader: Some(leader).filter(|it| it.0 >= 0 && it.1 >= 0),
        };
    }
    let read_committed = settings.isolation == Isolation::ReadCommitted;
    let aborted = partition.aborted_transactions.filter(|_| read_committed).unwrap_or_default();
    let aborted =
        AbortedTransactions::new(aborted.iter().map(|it| (it.first_offset, it.producer_id.0)));
    let data = partition.records.unwrap_or_default();
    let (high, stable) = (partition.high_watermark, partition.last_stable_offset);
    let end = if read_committed && stable >= 0 { stable } else { high };
    let low = partition.log_start_offset.max(0);
    Answer::Data {
        scan: scan(&data, asked.entry.offset, aborted, settings),
        data,
        watermarks: (high >= 0).then_some(Watermarks { low, high, end }),
        follower: Some(partition.preferred_read_replica.0).filter(|&id| id >= 0),
    }
}

/// A topic may come up more than once, which keeps the order of the partitions.
fn by_adjacent_topic(
    entries: &[(TopicPartition, SessionEntry)],
) -> impl Iterator<Item = &[(TopicPartition, SessionEntry)]> {
    entries.chunk_by(|(a, _), (b, _)| a.topic() == b.topic())
}

//! ShareFetch and ShareAcknowledge on the wire: the request for a call, and the answer in a response.

use std::time::Duration;

use kafka_protocol::messages::{
    GroupId, ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse,
    share_acknowledge_request as acknowledge, share_fetch_request as fetch,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::core::{AckRanges, Answer, Fetch};
use super::shared::Shared;
use crate::cluster::Broker;
use crate::config::{AcquireMode, ConsumerSettings, wire_millis};
use crate::consumer::{AcquiredData, AcquiredRange};
use crate::error::{Error, Result};
use crate::wire::{ShareAcknowledge, ShareAcknowledgeResponse, ShareFetch};

/// What every request of a member says.
pub(super) struct Sender {
    pub(super) group_id: GroupId,
    pub(super) member_id: StrBytes,
    pub(super) acquire_mode: AcquireMode,
}

impl Sender {
    pub(super) fn fetch(&self, mut call: Fetch, settings: &ConsumerSettings) -> ShareFetch {
        call.added.into_iter().for_each(|partition| _ = call.acks.entry(partition).or_default());
        let partitions = call.acks.into_iter().map(|((topic_id, number), ranges)| {
            let batches = ranges.into_iter().map(|(offsets, ack)| {
                fetch::AcknowledgementBatch::default()
                    .with_first_offset(*offsets.start())
                    .with_last_offset(*offsets.end())
                    .with_acknowledge_types(vec![ack as i8])
            });
            let partition = fetch::FetchPartition::default().with_partition_index(number);
            (topic_id, partition.with_acknowledgement_batches(batches.collect()))
        });
        let topics = by_topic(partitions, |id, partitions| {
            fetch::FetchTopic::default().with_topic_id(id).with_partitions(partitions)
        });
        let forgotten = by_topic(call.forgotten.into_iter(), |id, numbers| {
            fetch::ForgottenTopic::default().with_topic_id(id).with_partitions(numbers)
        });
        let size = |size: usize| i32::try_from(size).unwrap_or(i32::MAX);
        // The other half of the budget is for what is decompressed.
        let max_bytes =
            settings.fetch_max_bytes.min(settings.buffer_bytes / 2 / call.brokers).max(1);
        let request = ShareFetchRequest::default()
            .with_group_id(Some(self.group_id.clone()))
            .with_member_id(Some(self.member_id.clone()))
            .with_share_session_epoch(call.epoch)
            .with_max_wait_ms(wire_millis(call.max_wait))
            .with_min_bytes(size(settings.fetch_min_bytes.min(max_bytes)))
            .with_max_bytes(size(max_bytes))
            .with_max_records(size(call.records))
            .with_batch_size(size(call.records))
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten);
        ShareFetch { request, limits_records: self.acquire_mode == AcquireMode::RecordLimit }
    }

    pub(super) fn acknowledge(
        &self,
        epoch: i32,
        acks: AckRanges,
        renews: bool,
    ) -> ShareAcknowledge {
        let partitions = acks.into_iter().map(|((topic_id, number), ranges)| {
            let batches = ranges.into_iter().map(|(offsets, ack)| {
                acknowledge::AcknowledgementBatch::default()
                    .with_first_offset(*offsets.start())
                    .with_last_offset(*offsets.end())
                    .with_acknowledge_types(vec![ack as i8])
            });
            let partition =
                acknowledge::AcknowledgePartition::default().with_partition_index(number);
            (topic_id, partition.with_acknowledgement_batches(batches.collect()))
        });
        let topics = by_topic(partitions, |id, partitions| {
            acknowledge::AcknowledgeTopic::default().with_topic_id(id).with_partitions(partitions)
        });
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group_id.clone()))
            .with_member_id(Some(self.member_id.clone()))
            .with_share_session_epoch(epoch)
            .with_topics(topics);
        ShareAcknowledge { request, renews }
    }
}

/// The partitions of a topic must be next to each other.
fn by_topic<P, T>(
    partitions: impl Iterator<Item = (Uuid, P)>,
    topic: impl Fn(Uuid, Vec<P>) -> T,
) -> Vec<T> {
    let (mut partitions, mut topics) = (partitions.peekable(), Vec::new());
    while let Some(&(id, _)) = partitions.peek() {
        let of_topic = std::iter::from_fn(|| partitions.next_if(|it| it.0 == id).map(|it| it.1));
        topics.push(topic(id, of_topic.collect()));
    }
    topics
}

/// Follows the new leader that a refusal names. Each response has types of its own for that. A hint
/// counts only with an address, since a broker that has none may name broker 0.
macro_rules! hint_leader {
    ($shared:ident, $id:ident, $leader:expr, $nodes:expr) => {
        let (leader, epoch) = ($leader.leader_id, $leader.leader_epoch);
        if let Some(node) = $nodes.iter().find(|node| node.node_id.0 == leader)
            && let Some((name, _)) = $shared.with_core(|core| core.name($id))
        {
            let broker = Broker::advertised(leader, &node.host, node.port, node.rack.as_deref());
            $shared.cluster.hint_leader(&name, leader, epoch, broker);
        }
    };
}

pub(super) fn read_fetch(response: ShareFetchResponse, shared: &Shared) -> Result<Answer> {
    Error::check_with(response.error_code, response.error_message.as_deref())?;
    let mut answer = new_answer(response.acquisition_lock_timeout_ms);
    for topic in response.responses {
        for it in topic.partitions {
            let id = (topic.topic_id, it.partition_index);
            let Some((name, log)) = shared.with_core(|core| core.name(id)) else { continue };
            let ack_result = Error::check_with(
                it.acknowledge_error_code,
                it.acknowledge_error_message.as_deref(),
            );
            answer.ack_results.insert(id, ack_result);
            let result = Error::check_with(it.error_code, it.error_message.as_deref());
            if result.is_err() {
                hint_leader!(shared, id, it.current_leader, response.node_endpoints);
            }
            let data = result.map(|()| {
                let ranges = it.acquired_records.iter().map(|range| AcquiredRange {
                    first: range.first_offset,
                    last: range.last_offset,
                    delivery_count: u32::try_from(range.delivery_count).unwrap_or(0).max(1),
                });
                let records = it.records.unwrap_or_default();
                AcquiredData::new(name.clone(), log, &records, ranges.collect(), &shared.settings)
            });
            answer.fetched.push((id, name, data));
        }
    }
    Ok(answer)
}

pub(super) fn read_acknowledge(
    response: ShareAcknowledgeResponse,
    shared: &Shared,
) -> Result<Answer> {
    Error::check_with(response.error_code, Some(&response.error_message))?;
    let mut answer = new_answer(response.acquisition_lock_timeout_ms);
    for topic in response.responses {
        for it in topic.partitions {
            let id = (topic.topic_id, it.partition_index);
            let result = Error::check_with(it.error_code, it.error_message.as_deref());
            if result.is_err() {
                hint_leader!(shared, id, it.current_leader, response.node_endpoints);
            }
            answer.ack_results.insert(id, result);
        }
    }
    Ok(answer)
}

fn new_answer(lock_millis: i32) -> Answer {
    let lock_millis = u64::try_from(lock_millis).ok().filter(|&millis| millis > 0);
    Answer { lock_duration: lock_millis.map(Duration::from_millis), ..Answer::default() }
}

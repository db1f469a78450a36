//! DescribeShareGroupOffsets. It has an encoder of its own, because `kafka-protocol` lacks
//! version 1, which adds the lag.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::DescribeShareGroupOffsetsRequest;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as Query;
use kafka_protocol::protocol::Decodable;

use super::{Context, Handler, Response, code_of, named};
use crate::net::{Frame, put_unsigned_varint};
use crate::state::State;
use crate::{Code, TopicPartition};

/// A null error message, and the empty list of tags that ends a struct.
const NO_MESSAGE_OR_TAGS: [u8; 2] = [0, 0];

pub(super) struct Encoded(BytesMut);

impl Response for Encoded {
    fn write(self, frame: &mut Frame, _: i16) -> Result<(), String> {
        // The header's tags.
        frame.tail.put_u8(0);
        frame.share(self.0.freeze());
        Ok(())
    }
}

impl Handler for DescribeShareGroupOffsetsRequest {
    type Response = Encoded;

    /// Version 1 changed only the response.
    fn read(body: &mut Bytes, _: i16) -> Option<Self> {
        Self::decode(body, 0).ok()
    }

    fn partitions(&self, _: &State, _: i32) -> Vec<TopicPartition> {
        let topics = self.groups.iter().flat_map(|group| group.topics.iter().flatten());
        topics.flat_map(|it| named(&it.topic_name, it.partitions.iter().copied())).collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> Encoded {
        let state = &mut *cx.state();
        // With repeats, a small request could ask for an enormous answer.
        let mut seen = BTreeSet::new();
        let queries: Vec<_> = self.groups.iter().filter(|it| seen.insert(&it.group_id)).collect();
        let mut out = BytesMut::new();
        out.put_i32(cx.throttle_ms());
        put_length(&mut out, queries.len());
        for query in queries {
            let result = cx.attempt(|| state.check_group(&query.group_id, cx.broker));
            let topics = result.map(|()| wanted(state, query)).unwrap_or_default();
            put_string(&mut out, &query.group_id);
            put_length(&mut out, topics.len());
            for (topic, indexes) in topics {
                put_topic(&mut out, state, cx, &query.group_id, topic, &indexes);
            }
            out.put_i16(code_of(&result));
            out.put_slice(&NO_MESSAGE_OR_TAGS);
        }
        out.put_u8(0);
        Encoded(out)
    }
}

/// The partitions that are asked for, or else all that the group has initialized.
fn wanted<'a>(state: &'a State, query: &'a Query) -> BTreeMap<&'a str, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    if let Some(named) = &query.topics {
        for topic in named {
            topics.entry(topic.topic_name.as_str()).or_default().extend(&topic.partitions);
        }
    } else if let Ok(group) = state.share_group(&query.group_id) {
        for &(id, index) in group.partitions.keys() {
            topics.entry(state.layout.name_of(id).unwrap_or_default()).or_default().push(index);
        }
    }
    topics
}

fn put_topic(
    out: &mut BytesMut,
    state: &State,
    cx: &Context<'_>,
    group_id: &str,
    topic: &str,
    indexes: &[i32],
) {
    let id = state.layout.topic(topic).map(|it| it.id).unwrap_or_default();
    let group = state.share_group(group_id).ok();
    put_string(out, topic);
    out.put_slice(id.as_bytes());
    put_length(out, indexes.len());
    for &index in indexes {
        let result = cx.attempt_on(topic, index, || Ok::<_, Code>(()));
        let partition =
            group.filter(|_| result.is_ok()).and_then(|it| it.partitions.get(&(id, index)));
        let found = partition.zip(state.log(topic, index).ok()).and_then(|(partition, log)| {
            Some((partition.start()?, log.epoch_at(log.end()), partition.lag(log.end())?))
        });
        let (start, leader_epoch, lag) = found.unwrap_or((-1, 0, -1));
        out.put_i32(index);
        out.put_i64(start);
        out.put_i32(leader_epoch);
        if cx.version >= 1 {
            out.put_i64(lag);
        }
        out.put_i16(code_of(&result));
        out.put_slice(&NO_MESSAGE_OR_TAGS);
    }
    out.put_u8(0);
}

fn put_length(out: &mut BytesMut, length: usize) {
    put_unsigned_varint(out, length as u64 + 1);
}

fn put_string(out: &mut BytesMut, string: &str) {
    put_length(out, string.len());
    out.put_slice(string.as_bytes());
}

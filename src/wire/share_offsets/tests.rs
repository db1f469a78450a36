//! The broker's side of these messages, which the tests of every API need, and the lag's place.

use bytes::Bytes;
use upstream::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};

use super::*;
use crate::wire::shape::{self, tests::put_varint};
use crate::wire::{str_bytes, topic_name};

impl Decodable for DescribeShareGroupOffsetsRequest {
    fn decode<B: ByteBuf>(buf: &mut B, _version: i16) -> Result<Self> {
        Decodable::decode(buf, 0).map(Self)
    }
}

impl Encodable for DescribeShareGroupOffsetsResponse {
    fn encode<B: ByteBufMut>(&self, buf: &mut B, version: i16) -> Result<()> {
        buf.put_slice(&encoded(self, version));
        Ok(())
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        Ok(encoded(self, version).len())
    }
}

fn encoded(response: &DescribeShareGroupOffsetsResponse, version: i16) -> Vec<u8> {
    let mut out = response.throttle_time_ms.to_be_bytes().to_vec();
    put_structures(&response.groups, &mut out, |group, out| {
        put_string(&group.group_id, out);
        put_structures(&group.topics, out, |topic, out| {
            put_string(&topic.topic_name, out);
            out.extend([0; TOPIC_ID_LEN]);
            put_structures(&topic.partitions, out, |partition, out| {
                out.extend(partition.partition_index.to_be_bytes());
                out.extend(partition.start_offset.to_be_bytes());
                out.extend([0; 4]);
                if version >= FIRST_WITH_LAG {
                    out.extend(partition.lag.to_be_bytes());
                }
                out.extend(partition.error_code.to_be_bytes());
                put_string(&partition.error_message, out);
            });
        });
        out.extend(group.error_code.to_be_bytes());
        put_string(&group.error_message, out);
    });
    out.push(0);
    out
}

fn put_structures<T>(elements: &[T], out: &mut Vec<u8>, put: impl Fn(&T, &mut Vec<u8>)) {
    put_varint(elements.len() + 1, out);
    for element in elements {
        put(element, out);
        out.push(0);
    }
}

fn put_string(text: &str, out: &mut Vec<u8>) {
    put_varint(text.len() + 1, out);
    out.extend(text.as_bytes());
}

#[test]
fn the_lag_follows_the_leader_epoch_and_is_unknown_in_version_0() {
    const EPOCH: &[u8; 4] = b"epoc";
    let partition = DescribeShareGroupOffsetsResponsePartition::default()
        .with_partition_index(3)
        .with_start_offset(40)
        .with_leader_epoch(i32::from_be_bytes(*EPOCH))
        .with_error_code(6)
        .with_error_message(Some(str_bytes("moved")));
    let topic = DescribeShareGroupOffsetsResponseTopic::default()
        .with_topic_name(topic_name("jobs"))
        .with_partitions(vec![partition]);
    let group = DescribeShareGroupOffsetsResponseGroup::default().with_topics(vec![topic]);
    let response = upstream::DescribeShareGroupOffsetsResponse::default().with_groups(vec![group]);
    let mut first = Vec::new();
    response.encode(&mut first, 0).unwrap();
    let (front, back) = first.split_at(first.windows(4).position(|it| it == EPOCH).unwrap() + 4);
    let second = [front, &7i64.to_be_bytes(), back].concat();

    for (version, bytes, lag) in [(0, first, -1), (1, second, 7)] {
        let decoded: DescribeShareGroupOffsetsResponse =
            shape::decode(Bytes::from(bytes), version, usize::MAX).unwrap();
        let partitions = vec![Partition {
            partition_index: 3,
            start_offset: 40,
            lag,
            error_code: 6,
            error_message: str_bytes("moved"),
        }];
        assert_eq!(decoded.groups[0].topics, [Topic { topic_name: str_bytes("jobs"), partitions }]);
    }
}

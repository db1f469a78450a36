//! Reads OffsetCommit version 10, which `kafka-protocol` cannot. It differs from version 9 only in
//! giving each topic's id in place of its name.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::protocol::{Decodable, StrBytes};
use uuid::Uuid;

pub(super) const VERSION: i16 = 10;

pub(super) fn read(body: &mut Bytes) -> Option<OffsetCommitRequest> {
    let request = OffsetCommitRequest::default()
        .with_group_id(string(body)??.into())
        .with_generation_id_or_member_epoch(body.try_get_i32().ok()?)
        .with_member_id(string(body)??)
        .with_group_instance_id(string(body)?)
        .with_topics(array(body, topic)?);
    skip_tags(body).map(|()| request)
}

fn topic(body: &mut Bytes) -> Option<OffsetCommitRequestTopic> {
    let partition = |body: &mut Bytes| OffsetCommitRequestPartition::decode(body, VERSION - 1).ok();
    let topic = OffsetCommitRequestTopic::default()
        .with_topic_id(Uuid::from_u128(body.try_get_u128().ok()?))
        .with_partitions(array(body, partition)?);
    skip_tags(body).map(|()| topic)
}

fn array<T>(body: &mut Bytes, element: impl Fn(&mut Bytes) -> Option<T>) -> Option<Vec<T>> {
    (0..varint(body)?.checked_sub(1)?).map(|_| element(body)).collect()
}

/// The inner `None` is a null string.
pub(super) fn string(body: &mut Bytes) -> Option<Option<StrBytes>> {
    let Some(length) = varint(body)?.checked_sub(1) else { return Some(None) };
    StrBytes::from_utf8(take(body, length)?).ok().map(Some)
}

fn skip_tags(body: &mut Bytes) -> Option<()> {
    (0..varint(body)?).try_for_each(|_| {
        let (_tag, size) = (varint(body)?, varint(body)?);
        take(body, size).map(drop)
    })
}

fn take(body: &mut Bytes, length: u32) -> Option<Bytes> {
    (length as usize <= body.len()).then(|| body.split_to(length as usize))
}

fn varint(body: &mut Bytes) -> Option<u32> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = body.try_get_u8().ok()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

//! The user data of Java's sticky assignors, which has no version number.
//!
//! `sticky` sends an array of topics, each a name and an array of partitions, and (since Kafka 2.3)
//! a generation. `cooperative-sticky` sends the generation alone, except that librdkafka sends what
//! `sticky` does.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::consumer::assignor::group::known_generation;
use crate::consumer::assignor::protocol::by_topic;
use crate::topic::TopicPartition;

pub(super) fn encode_previous(
    partitions: &[TopicPartition],
    generation: Option<i32>,
) -> Option<Bytes> {
    let topics = by_topic(partitions);
    let mut out = Vec::new();
    out.put_i32(topics.len().try_into().ok()?);
    for (topic, numbers) in topics {
        out.put_i16(topic.len().try_into().ok()?);
        out.put_slice(topic.as_bytes());
        out.put_i32(numbers.len().try_into().ok()?);
        numbers.into_iter().for_each(|number| out.put_i32(number));
    }
    out.put(encode_generation(generation));
    Some(out.into())
}

pub(super) fn encode_generation(generation: Option<i32>) -> Bytes {
    Bytes::copy_from_slice(&generation.unwrap_or(-1).to_be_bytes())
}

/// A member's last assignment and its generation, or `None` if the data is malformed.
pub(super) fn previous(mut data: &[u8]) -> Option<(Vec<TopicPartition>, Option<i32>)> {
    // Nothing is reserved from the counts, so a false one only runs into the end of the data.
    let mut partitions = Vec::new();
    for _ in 0..usize::try_from(data.try_get_i32().ok()?).ok()? {
        let name_len = usize::try_from(data.try_get_i16().ok()?).ok()?;
        let topic: Arc<str> = str::from_utf8(data.split_off(..name_len)?).ok()?.into();
        for _ in 0..usize::try_from(data.try_get_i32().ok()?).ok()? {
            partitions.push(TopicPartition::new(topic.clone(), data.try_get_i32().ok()?));
        }
    }
    Some((partitions, data.try_get_i32().ok().and_then(known_generation)))
}

/// The generation in either layout of `cooperative-sticky`.
pub(super) fn generation(data: &[u8]) -> Option<i32> {
    match data.try_into() {
        Ok(alone) => known_generation(i32::from_be_bytes(alone)),
        Err(_) => previous(data)?.1,
    }
}

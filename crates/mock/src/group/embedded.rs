//! Reads the consumer formats that classic members wrap in bytes. All of their versions start
//! alike, and the start is all that a coordinator needs.

use bytes::Buf;

use crate::TopicPartition;

/// The partitions of an assignment, or `None` if it is not in the consumer format.
pub(super) fn assigned_partitions(mut bytes: &[u8]) -> Option<Vec<TopicPartition>> {
    bytes.try_get_i16().ok()?;
    let mut partitions = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = topic(&mut bytes)?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push((topic.to_owned(), bytes.try_get_i32().ok()?));
        }
    }
    partitions.sort();
    Some(partitions)
}

/// Whether a subscription names the topic, or `None` if it is not in the consumer format.
pub(super) fn subscribes_to(mut bytes: &[u8], name: &str) -> Option<bool> {
    bytes.try_get_i16().ok()?;
    let count = bytes.try_get_i32().ok()?;
    (0..count).try_fold(false, |found, _| Some(topic(&mut bytes)? == name || found))
}

fn topic<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u16().ok()?;
    let name = str::from_utf8(bytes.split_off(..usize::from(length))?).ok()?;
    crate::layout::check_name(name).is_ok().then_some(name)
}

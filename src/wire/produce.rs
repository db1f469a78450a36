//! The body of a Produce request. `kafka-protocol`'s encoder would copy every batch.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ProduceRequest;

use super::frame::Frame;
use crate::error::Result;

const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub(super) fn write(request: &ProduceRequest, frame: &mut Frame, version: i16) -> Result<()> {
    let flexible = version >= FIRST_FLEXIBLE;
    frame.put_string(request.transactional_id.as_ref().map(|id| id.as_str()), flexible)?;
    frame.buffer.put_i16(request.acks);
    frame.buffer.put_i32(request.timeout_ms);
    frame.put_len(Some(request.topic_data.len()), flexible)?;
    for topic in &request.topic_data {
        if version >= FIRST_WITH_TOPIC_IDS {
            frame.buffer.put_slice(topic.topic_id.as_bytes());
        } else {
            frame.put_string(Some(topic.name.as_str()), flexible)?;
        }
        frame.put_len(Some(topic.partition_data.len()), flexible)?;
        for partition in &topic.partition_data {
            frame.buffer.put_i32(partition.index);
            frame.put_len(partition.records.as_ref().map(Bytes::len), flexible)?;
            if let Some(batch) = &partition.records {
                frame.splice(batch.clone());
            }
            frame.put_no_tags(flexible);
        }
        frame.put_no_tags(flexible);
    }
    frame.put_no_tags(flexible);
    Ok(())
}

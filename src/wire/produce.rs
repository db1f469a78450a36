//! The body of a Produce request. `kafka-protocol`'s encoder would copy every batch.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::HeaderVersion;

use super::Request;
use super::frame::Frame;
use crate::error::Result;
use crate::record::StampedBatch;
use crate::topic::TopicPartition;

const FIRST_FLEXIBLE: i16 = 9;
/// Later versions name topics by id, which some services offer without having ids.
const LAST_WITH_NAMES: i16 = 12;

pub(crate) struct Produce<'a> {
    pub(crate) transactional_id: Option<&'a str>,
    pub(crate) acks: i16,
    pub(crate) timeout_ms: i32,
    /// Those of one topic must be next to one another.
    pub(crate) batches: &'a [(TopicPartition, StampedBatch)],
}

impl Produce<'_> {
    /// The topic, if all the batches have the same.
    pub(crate) fn sole_topic(&self) -> Option<&str> {
        let (first, last) = (&self.batches.first()?.0, &self.batches.last()?.0);
        Some(first.topic()).filter(|&topic| topic == last.topic())
    }
}

impl HeaderVersion for Produce<'_> {
    fn header_version(version: i16) -> i16 {
        ProduceRequest::header_version(version)
    }
}

impl Request for Produce<'_> {
    const KEY: ApiKey = ApiKey::Produce;
    const NAME: &'static str = ProduceRequest::NAME;
    const VERSIONS: RangeInclusive<i16> = *ProduceRequest::VERSIONS.start()..=LAST_WITH_NAMES;

    type Response = ProduceResponse;

    fn throttle(response: &ProduceResponse, version: i16) -> Duration {
        ProduceRequest::throttle(response, version)
    }

    fn write_body(&self, frame: &mut Frame, version: i16) -> Result<()> {
        let flexible = version >= FIRST_FLEXIBLE;
        let topics = || self.batches.chunk_by(|(a, _), (b, _)| a.topic() == b.topic());
        frame.put_string(self.transactional_id, flexible)?;
        frame.buffer.put_i16(self.acks);
        frame.buffer.put_i32(self.timeout_ms);
        frame.put_len(Some(topics().count()), flexible)?;
        for batches in topics() {
            frame.put_string(Some(batches[0].0.topic()), flexible)?;
            frame.put_len(Some(batches.len()), flexible)?;
            for (partition, batch) in batches {
                frame.buffer.put_i32(partition.partition());
                frame.put_len(Some(batch.size()), flexible)?;
                frame.buffer.put_slice(batch.header());
                batch.payload().for_each(|piece| frame.put_shared(piece));
                frame.put_no_tags(flexible);
            }
            frame.put_no_tags(flexible);
        }
        frame.put_no_tags(flexible);
        Ok(())
    }
}

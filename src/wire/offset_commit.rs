//! OffsetCommit version 10, which names topics by id. `kafka-protocol` reads its response, but
//! cannot write the request.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::HeaderVersion;

use super::Request;
use super::frame::Frame;
use crate::error::Result;

/// A partition's entry is laid out as in this version.
const LAST_WITH_NAMES: i16 = 9;

/// A commit that is sent with its topics' ids in place of their names. It is a type of its own so
/// that a caller who has no ids can never be given this version.
pub(crate) struct OffsetCommitById(pub(crate) OffsetCommitRequest);

impl HeaderVersion for OffsetCommitById {
    fn header_version(version: i16) -> i16 {
        OffsetCommitRequest::header_version(version)
    }
}

impl Request for OffsetCommitById {
    const KEY: ApiKey = ApiKey::OffsetCommit;
    const NAME: &'static str = OffsetCommitRequest::NAME;
    const VERSIONS: RangeInclusive<i16> = 10..=10;

    type Response = OffsetCommitResponse;

    fn throttle(response: &OffsetCommitResponse, version: i16) -> Duration {
        OffsetCommitRequest::throttle(response, version)
    }

    fn write_body(&self, frame: &mut Frame, _version: i16) -> Result<()> {
        let Self(request) = self;
        frame.put_string(Some(request.group_id.as_str()), true)?;
        frame.buffer.put_i32(request.generation_id_or_member_epoch);
        frame.put_string(Some(request.member_id.as_str()), true)?;
        frame.put_string(request.group_instance_id.as_deref(), true)?;
        frame.put_len(Some(request.topics.len()), true)?;
        for topic in &request.topics {
            frame.buffer.put_slice(topic.topic_id.as_bytes());
            frame.put_len(Some(topic.partitions.len()), true)?;
            for partition in &topic.partitions {
                frame.put_message(partition, LAST_WITH_NAMES)?;
            }
            frame.put_no_tags(true);
        }
        frame.put_no_tags(true);
        Ok(())
    }
}

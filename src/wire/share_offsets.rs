//! DescribeShareGroupOffsets up to version 1, which adds each partition's lag (KIP-1226).
//!
//! `kafka-protocol` stops at version 0. The request has not changed since then, but the lag lies in
//! the middle of the response, so that is decoded here.

#[cfg(test)]
mod tests;

use anyhow::Result;
use kafka_protocol::messages as upstream;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

use super::flexible::{skip_tagged_fields, string, structures};

pub(super) const FIRST_WITH_LAG: i16 = 1;
pub(super) const TOPIC_ID_LEN: usize = 16;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct DescribeShareGroupOffsetsRequest(
    pub(crate) upstream::DescribeShareGroupOffsetsRequest,
);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct DescribeShareGroupOffsetsResponse {
    pub(crate) throttle_time_ms: i32,
    pub(crate) groups: Vec<Group>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Group {
    pub(crate) group_id: StrBytes,
    pub(crate) topics: Vec<Topic>,
    pub(crate) error_code: i16,
    pub(crate) error_message: StrBytes,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Topic {
    pub(crate) topic_name: StrBytes,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Partition {
    pub(crate) partition_index: i32,
    pub(crate) start_offset: i64,
    /// -1 if the broker does not know it, or the version lacks it.
    pub(crate) lag: i64,
    pub(crate) error_code: i16,
    pub(crate) error_message: StrBytes,
}

impl HeaderVersion for DescribeShareGroupOffsetsRequest {
    fn header_version(version: i16) -> i16 {
        upstream::DescribeShareGroupOffsetsRequest::header_version(version)
    }
}

impl HeaderVersion for DescribeShareGroupOffsetsResponse {
    fn header_version(version: i16) -> i16 {
        upstream::DescribeShareGroupOffsetsResponse::header_version(version)
    }
}

impl Encodable for DescribeShareGroupOffsetsRequest {
    fn encode<B: ByteBufMut>(&self, buf: &mut B, _version: i16) -> Result<()> {
        self.0.encode(buf, 0)
    }

    fn compute_size(&self, _version: i16) -> Result<usize> {
        self.0.compute_size(0)
    }
}

impl Decodable for DescribeShareGroupOffsetsResponse {
    fn decode<B: ByteBuf>(buf: &mut B, version: i16) -> Result<Self> {
        let throttle_time_ms = buf.try_get_i32()?;
        let groups = structures(buf, |buf| group(buf, version))?;
        skip_tagged_fields(buf)?;
        Ok(Self { throttle_time_ms, groups })
    }
}

fn group(buf: &mut impl ByteBuf, version: i16) -> Result<Group> {
    Ok(Group {
        group_id: string(buf)?,
        topics: structures(buf, |buf| topic(buf, version))?,
        error_code: buf.try_get_i16()?,
        error_message: string(buf)?,
    })
}

fn topic(buf: &mut impl ByteBuf, version: i16) -> Result<Topic> {
    let topic_name = string(buf)?;
    let _topic_id = buf.try_get_bytes(TOPIC_ID_LEN)?;
    Ok(Topic { topic_name, partitions: structures(buf, |buf| partition(buf, version))? })
}

fn partition(buf: &mut impl ByteBuf, version: i16) -> Result<Partition> {
    let (partition_index, start_offset) = (buf.try_get_i32()?, buf.try_get_i64()?);
    let _leader_epoch = buf.try_get_i32()?;
    Ok(Partition {
        partition_index,
        start_offset,
        lag: if version >= FIRST_WITH_LAG { buf.try_get_i64()? } else { -1 },
        error_code: buf.try_get_i16()?,
        error_message: string(buf)?,
    })
}

//! ShareFetch and ShareAcknowledge up to version 2, which adds the acquire mode (KIP-1206) and the
//! renewal of locks (KIP-1222). `kafka-protocol` stops at version 1.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::messages::share_acknowledge_response::{
    NodeEndpoint, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{
    ApiKey, ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse,
};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

use super::Request;
use super::api::millis;
use super::flexible::{length, skip_tagged_fields, string};
use super::frame::Frame;
use crate::error::Result;

/// The first version that can limit a fetch strictly, and renew a lock.
pub(crate) const FIRST_WITH_RENEWAL: i16 = 2;

/// Topics and partitions are laid out as in this version.
const UPSTREAM: i16 = 1;

/// A fetch never renews: a broker refuses one that does both.
pub(crate) struct ShareFetch {
    pub(crate) request: ShareFetchRequest,
    /// Whether the broker must cut a record batch to keep to `max_records`. Version 1 cannot ask.
    pub(crate) limits_records: bool,
}

pub(crate) struct ShareAcknowledge {
    pub(crate) request: ShareAcknowledgeRequest,
    pub(crate) renews: bool,
}

pub(crate) struct ShareAcknowledgeResponse {
    throttle_time_ms: i32,
    pub(crate) error_code: i16,
    pub(crate) error_message: StrBytes,
    /// Zero in version 1.
    pub(crate) acquisition_lock_timeout_ms: i32,
    pub(crate) responses: Vec<ShareAcknowledgeTopicResponse>,
    pub(crate) node_endpoints: Vec<NodeEndpoint>,
}

impl Request for ShareFetch {
    const KEY: ApiKey = ApiKey::ShareFetch;
    const NAME: &'static str = "ShareFetch";
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    type Response = ShareFetchResponse;

    fn throttle(response: &ShareFetchResponse, _: i16) -> Duration {
        millis(response.throttle_time_ms)
    }

    fn requested_wait(&self) -> Duration {
        millis(self.request.max_wait_ms)
    }

    fn response_version(_: i16) -> i16 {
        UPSTREAM
    }

    fn write_body(&self, frame: &mut Frame, version: i16) -> Result<()> {
        let request = &self.request;
        frame.put_string(request.group_id.as_ref().map(|id| id.as_str()), true)?;
        frame.put_string(request.member_id.as_deref(), true)?;
        frame.buffer.put_i32(request.share_session_epoch);
        frame.buffer.put_i32(request.max_wait_ms);
        frame.buffer.put_i32(request.min_bytes);
        frame.buffer.put_i32(request.max_bytes);
        frame.buffer.put_i32(request.max_records);
        frame.buffer.put_i32(request.batch_size);
        if version >= FIRST_WITH_RENEWAL {
            let renews = false;
            frame.buffer.put_slice(&[self.limits_records.into(), renews.into()]);
        }
        put_array(frame, &request.topics)?;
        put_array(frame, &request.forgotten_topics_data)?;
        frame.put_no_tags(true);
        Ok(())
    }
}

impl Request for ShareAcknowledge {
    const KEY: ApiKey = ApiKey::ShareAcknowledge;
    const NAME: &'static str = "ShareAcknowledge";
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    type Response = ShareAcknowledgeResponse;

    fn throttle(response: &ShareAcknowledgeResponse, _: i16) -> Duration {
        millis(response.throttle_time_ms)
    }

    fn write_body(&self, frame: &mut Frame, version: i16) -> Result<()> {
        let request = &self.request;
        frame.put_string(request.group_id.as_ref().map(|id| id.as_str()), true)?;
        frame.put_string(request.member_id.as_deref(), true)?;
        frame.buffer.put_i32(request.share_session_epoch);
        if version >= FIRST_WITH_RENEWAL {
            frame.buffer.put_u8(self.renews.into());
        }
        put_array(frame, &request.topics)?;
        frame.put_no_tags(true);
        Ok(())
    }
}

impl Decodable for ShareAcknowledgeResponse {
    fn decode<B: ByteBuf>(buf: &mut B, version: i16) -> anyhow::Result<Self> {
        let response = Self {
            throttle_time_ms: buf.try_get_i32()?,
            error_code: buf.try_get_i16()?,
            error_message: string(buf)?,
            acquisition_lock_timeout_ms: match version {
                FIRST_WITH_RENEWAL.. => buf.try_get_i32()?,
                _ => 0,
            },
            responses: array(buf)?,
            node_endpoints: array(buf)?,
        };
        skip_tagged_fields(buf)?;
        Ok(response)
    }
}

impl HeaderVersion for ShareFetch {
    fn header_version(version: i16) -> i16 {
        ShareFetchRequest::header_version(version)
    }
}

impl HeaderVersion for ShareAcknowledge {
    fn header_version(version: i16) -> i16 {
        ShareAcknowledgeRequest::header_version(version)
    }
}

impl HeaderVersion for ShareAcknowledgeResponse {
    fn header_version(version: i16) -> i16 {
        kafka_protocol::messages::ShareAcknowledgeResponse::header_version(version)
    }
}

fn put_array(frame: &mut Frame, elements: &[impl Encodable]) -> Result<()> {
    frame.put_len(Some(elements.len()), true)?;
    elements.iter().try_for_each(|element| frame.put_message(element, UPSTREAM))
}

fn array<T: Decodable>(buf: &mut impl ByteBuf) -> anyhow::Result<Vec<T>> {
    (0..length(buf)?).map(|_| T::decode(buf, UPSTREAM)).collect()
}

//! ApiVersions 5, which names the broker that the client means to reach (KIP-1242).
//!
//! `kafka-protocol` stops at version 4. The response has not changed since then.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::HeaderVersion;

use super::frame::Frame;
use super::{Request, api_versions_request};
use crate::error::Result;

/// A broker with other ids than these answers REBOOTSTRAP_REQUIRED.
pub(crate) struct IdentityRequest<'a> {
    pub(crate) cluster_id: &'a str,
    pub(crate) broker: i32,
}

impl IdentityRequest<'_> {
    pub(crate) const VERSION: i16 = 5;
}

impl HeaderVersion for IdentityRequest<'_> {
    fn header_version(version: i16) -> i16 {
        ApiVersionsRequest::header_version(version)
    }
}

impl Request for IdentityRequest<'_> {
    const KEY: ApiKey = ApiKey::ApiVersions;
    const NAME: &'static str = ApiVersionsRequest::NAME;
    const VERSIONS: RangeInclusive<i16> = Self::VERSION..=Self::VERSION;

    type Response = ApiVersionsResponse;

    fn throttle(response: &ApiVersionsResponse, version: i16) -> Duration {
        ApiVersionsRequest::throttle(response, version)
    }

    fn response_version(_: i16) -> i16 {
        4
    }

    fn write_body(&self, frame: &mut Frame, _: i16) -> Result<()> {
        let software = api_versions_request();
        frame.put_string(Some(&software.client_software_name), true)?;
        frame.put_string(Some(&software.client_software_version), true)?;
        frame.put_string(Some(self.cluster_id), true)?;
        frame.buffer.put_i32(self.broker);
        frame.put_no_tags(true);
        Ok(())
    }
}

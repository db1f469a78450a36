//! ApiVersions 5, in which a client names the broker that it means to reach (KIP-1242).
//!
//! `kafka-protocol` stops at version 4.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::api_versions::Versions;
use super::{Context, Decoded, Handler};
use crate::Code;

pub(super) const VERSION: i16 = 5;

pub(super) struct IdentityRequest {
    earlier_fields: ApiVersionsRequest,
    cluster_id: Option<StrBytes>,
    node_id: i32,
}

/// Neither the header nor the body has an array, so there is no count to check first.
pub(super) fn decode(mut frame: Bytes) -> Option<Decoded<IdentityRequest>> {
    let header = RequestHeader::decode(&mut frame, 2).ok()?;
    let bytes = frame.clone();
    let earlier_fields = ApiVersionsRequest::default()
        .with_client_software_name(compact_string(&mut frame)??)
        .with_client_software_version(compact_string(&mut frame)??);
    let (cluster_id, node_id) = (compact_string(&mut frame)?, frame.try_get_i32().ok()?);
    Some(Decoded { header, body: IdentityRequest { earlier_fields, cluster_id, node_id }, bytes })
}

/// The outer `None` is for a malformed string, and the inner one for null.
fn compact_string(frame: &mut Bytes) -> Option<Option<StrBytes>> {
    let mut length = 0;
    for shift in [0, 7, 14] {
        let byte = frame.try_get_u8().ok()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            let Some(length) = length.checked_sub(1) else { return Some(None) };
            let text = (length <= frame.len()).then(|| frame.split_to(length))?;
            return StrBytes::from_utf8(text).ok().map(Some);
        }
    }
    None
}

impl Handler for IdentityRequest {
    type Response = Versions;

    async fn handle(&self, cx: &Context<'_>) -> Versions {
        let is_here = |id: &str| id == cx.state().settings.cluster_id();
        match (self.cluster_id.as_deref(), self.node_id) {
            (None, 0..) | (Some(_), -1) => Versions::failure(Code::InvalidRequest),
            (Some(id), node) if node != cx.broker || !is_here(id) => {
                Versions::failure(Code::RebootstrapRequired)
            }
            _ => self.earlier_fields.handle(cx).await,
        }
    }
}

//! Frames, API versions, and the bounds checks that guard the decoders.
//!
//! The message types are `kafka-protocol`'s. Its decoders reserve memory from counts that they have
//! not checked, so a peer's bytes reach them only through this module, which walks them first.

mod api;
mod embedded;
mod flexible;
mod frame;
mod identity;
mod offset_commit;
mod produce;
mod shape;
mod share;
mod share_offsets;
#[cfg(test)]
mod tests;
mod versions;

use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

#[cfg(any(test, fuzzing))]
pub(crate) use api::DECODERS;
pub(crate) use api::Request;
pub(crate) use embedded::{decode_embedded, encode_embedded};
pub(crate) use frame::{Frame, decode, encode};
pub(crate) use identity::IdentityRequest;
pub(crate) use offset_commit::OffsetCommitById;
pub(crate) use produce::Produce;
pub(crate) use share::{
    FIRST_WITH_RENEWAL, ShareAcknowledge, ShareAcknowledgeResponse, ShareFetch,
};
pub(crate) use share_offsets::DescribeShareGroupOffsetsRequest;
pub(crate) use versions::{Versions, api_versions_fallback, api_versions_request};

pub(crate) fn str_bytes(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(str_bytes(name))
}

pub(crate) fn broker_ids(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

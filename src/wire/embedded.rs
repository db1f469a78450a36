//! The consumer protocol's messages, which members send each other inside group requests.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::frame::encoding_error;
use super::shape::{self, Shaped};
use crate::error::{Error, Result};

const NEWEST_VERSION: i16 = 3;

/// The most memory that one member's decoded message may take. A million topics fit.
const MAX_DECODED_SIZE: usize = 32 << 20;

/// A message that starts with its own version.
pub(crate) trait Embedded: Encodable + Decodable + Shaped {
    const NAME: &'static str;
}

impl Embedded for ConsumerProtocolSubscription {
    const NAME: &'static str = "subscription";
}

impl Embedded for ConsumerProtocolAssignment {
    const NAME: &'static str = "assignment";
}

/// Encodes the newest version, which older readers understand because versions only add fields.
pub(crate) fn encode_embedded<M: Embedded>(message: &M) -> Result<Bytes> {
    let mut buffer = BytesMut::new();
    buffer.put_i16(NEWEST_VERSION);
    message.encode(&mut buffer, NEWEST_VERSION).map_err(|cause| {
        encoding_error(cause).context(format_args!("cannot encode the {}", M::NAME))
    })?;
    Ok(buffer.freeze())
}

/// Decodes a message from its version on. A newer version is read as far as we know it.
pub(crate) fn decode_embedded<M: Embedded>(mut bytes: Bytes) -> Result<M> {
    match bytes.try_get_i16() {
        Ok(version @ 0..) => shape::decode(bytes, version.min(NEWEST_VERSION), MAX_DECODED_SIZE),
        _ => Err(Error::protocol("it does not start with a version")),
    }
    .map_err(|error| error.context(format_args!("bad {}", M::NAME)))
}

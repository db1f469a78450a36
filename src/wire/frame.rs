//! Whole requests to bytes, and bytes to whole responses.

use std::fmt::Display;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::{Request, shape};
use crate::error::{Error, ErrorCode, ErrorKind, Result};

/// The most memory that one decoded response may take, besides the frame that its strings and
/// records point into. The metadata of a million partitions fits.
const MAX_DECODED_SIZE: usize = 256 << 20;

const SIZE_LEN: usize = 4;
/// Most requests fit in this, and so does a Produce request with a few small records.
const USUAL_SIZE: usize = 512;
/// A shorter chunk costs less to copy than to give a place of its own in a vectored write.
const WORTH_SPLICING: usize = 512;

/// Encodes a frame, size included.
pub(crate) fn encode<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Result<Frame> {
    let build = || {
        if !R::VERSIONS.contains(&version) {
            return Err(Error::new(ErrorKind::Unsupported, "the client lacks this version"));
        }
        let has_tags = R::header_version(version) >= 2;
        let mut frame = Frame::with_header(R::KEY, version, correlation_id, client_id, has_tags)?;
        request.write_body(&mut frame, version)?;
        frame.finish()
    };
    build().map_err(|error| error.context(format_args!("cannot encode {} v{version}", R::NAME)))
}

/// Decodes all that follows a frame's size. Strings and record data are slices of `frame`.
///
/// An ApiVersions response that refuses the version is understood, whatever `version` was sent.
pub(crate) fn decode<R: Request>(frame: Bytes, version: i16) -> Result<R::Response> {
    let read = || {
        let tagged_header = R::Response::header_version(version) >= 1;
        let header_len = shape::response_header_len(&frame, tagged_header)?;
        let mut body = frame;
        body.advance(header_len);
        if R::KEY == ApiKey::ApiVersions && body.starts_with(&VERSION_REFUSAL[..2]) {
            // A broker that does not know our version of ApiVersions answers in version 0. Some
            // services use yet another layout, and then only the error code can be trusted.
            return decode_checked(body, 0)
                .or_else(|_| decode_checked(Bytes::from_static(&VERSION_REFUSAL), 0));
        }
        decode_checked(body, R::response_version(version))
    };
    read().map_err(|error| error.context(format_args!("bad {} v{version} response", R::NAME)))
}

/// The body of an ApiVersions v0 response that refuses the version and lists no APIs.
const VERSION_REFUSAL: [u8; 6] = {
    let [high, low] = ErrorCode::UNSUPPORTED_VERSION.number().to_be_bytes();
    [high, low, 0, 0, 0, 0]
};

fn decode_checked<M: Decodable + shape::Shaped>(body: Bytes, version: i16) -> Result<M> {
    shape::decode(body, version, MAX_DECODED_SIZE)
}

/// A request: its own bytes, with shared chunks to be spliced in between them.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub(super) buffer: Vec<u8>,
    /// Each shared chunk, with the place in `buffer` where it belongs.
    splices: Vec<(usize, Bytes)>,
    spliced_size: usize,
}

impl Frame {
    fn with_header(
        key: ApiKey,
        version: i16,
        correlation_id: i32,
        client_id: &str,
        has_tags: bool,
    ) -> Result<Self> {
        let mut frame = Self { buffer: Vec::with_capacity(USUAL_SIZE), ..Self::default() };
        frame.buffer.put_bytes(0, SIZE_LEN);
        frame.buffer.put_i16(key as i16);
        frame.buffer.put_i16(version);
        frame.buffer.put_i32(correlation_id);
        // The client id keeps the old layout in flexible headers too.
        frame.put_string(Some(client_id), false)?;
        frame.put_no_tags(has_tags);
        Ok(frame)
    }

    /// The bytes that it takes on the wire.
    pub(crate) fn size(&self) -> usize {
        self.buffer.len().saturating_add(self.spliced_size)
    }

    /// Those bytes in order, for a vectored write. No piece is empty.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let last = self.splices.last().map_or(0, |(position, _)| *position);
        let mut taken = 0;
        let up_to_last = self.splices.iter().flat_map(move |(position, chunk)| {
            [&self.buffer[std::mem::replace(&mut taken, *position)..*position], chunk]
        });
        up_to_last.chain([&self.buffer[last..]]).filter(|piece| !piece.is_empty())
    }

    pub(super) fn put_message(&mut self, message: &impl Encodable, version: i16) -> Result<()> {
        message.encode(&mut self.buffer, version).map_err(encoding_error)
    }

    pub(super) fn put_string(&mut self, text: Option<&str>, compact: bool) -> Result<()> {
        let len = text.map_or(Ok(-1), |text| {
            i16::try_from(text.len()).map_err(|_| too_long("a string", text.len()))
        })?;
        if compact {
            self.put_compact_len(len.into());
        } else {
            self.buffer.put_i16(len);
        }
        self.buffer.put_slice(text.unwrap_or_default().as_bytes());
        Ok(())
    }

    /// Writes the length of an array or of a run of bytes. `None` is null.
    pub(super) fn put_len(&mut self, len: Option<usize>, compact: bool) -> Result<()> {
        let len =
            len.map_or(Ok(-1), |len| i32::try_from(len).map_err(|_| too_long("a field", len)))?;
        if compact {
            self.put_compact_len(len);
        } else {
            self.buffer.put_i32(len);
        }
        Ok(())
    }

    /// Ends a structure, which in flexible versions takes a count of tagged fields.
    pub(super) fn put_no_tags(&mut self, flexible: bool) {
        if flexible {
            self.buffer.put_u8(0);
        }
    }

    /// Appends `chunk`, which it shares unless that is short.
    pub(super) fn put_shared(&mut self, chunk: &Bytes) {
        if chunk.len() < WORTH_SPLICING {
            return self.buffer.put_slice(chunk);
        }
        self.spliced_size = self.spliced_size.saturating_add(chunk.len());
        self.splices.push((self.buffer.len(), chunk.clone()));
    }

    fn put_compact_len(&mut self, len: i32) {
        let mut rest = len.cast_unsigned().wrapping_add(1);
        while rest >= 0x80 {
            self.buffer.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.buffer.put_u8(rest as u8);
    }

    fn finish(mut self) -> Result<Self> {
        let size = self.size() - SIZE_LEN;
        let size = i32::try_from(size).map_err(|_| too_long("a request", size))?;
        self.buffer[..SIZE_LEN].copy_from_slice(&size.to_be_bytes());
        Ok(self)
    }
}

fn too_long(what: &str, len: usize) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{what} of {len} bytes is too long"))
}

/// The encoders fail on a field that the version lacks or on an overlong value, and only their
/// text tells which.
pub(super) fn encoding_error(cause: impl Display) -> Error {
    let text = cause.to_string();
    let kind =
        if text.contains("version") { ErrorKind::Unsupported } else { ErrorKind::InvalidInput };
    Error::new(kind, text)
}

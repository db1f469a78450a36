//! The check that makes `kafka-protocol`'s decoders safe to call.
//!
//! They reserve room for as many elements as an array claims to have, so four bytes can abort the
//! process. A [`Shape`] says where a message keeps its counts, which lets [`walk`] prove that every
//! element is really there, and add up the memory, before a decoder sees any of it.

mod own;
#[rustfmt::skip]
mod table;
#[cfg(test)]
pub(super) mod tests;
mod walk;

use bytes::Bytes;
use kafka_protocol::protocol::Decodable;

use crate::error::{Error, Result};

/// Decodes a message that takes at most `limit` bytes of memory. Bytes after it are ignored.
pub(super) fn decode<M: Decodable + Shaped>(bytes: Bytes, version: i16, limit: usize) -> Result<M> {
    walk::measure(&M::SHAPE, &bytes, version, limit)?;
    let decoded = M::decode(&mut bytes.clone(), version).or_else(|cause| {
        // Event Hubs sends null for bytes that the schema does not allow to be null. That is rare
        // enough to pay for a copy, and the other messages keep their nulls.
        match walk::with_null_bytes_as_empty(&M::SHAPE, &bytes, version) {
            Some(patched) => M::decode(&mut Bytes::from(patched), version),
            None => Err(cause),
        }
    });
    decoded.map_err(|cause| Error::protocol(cause.to_string()))
}

/// The length of the header that `frame` starts with: a correlation id, and perhaps tagged fields.
pub(super) fn response_header_len(frame: &[u8], tagged: bool) -> Result<usize> {
    const HEADER: Shape = Shape { size: 0, flexible_from: 1, fields: &[all(Kind::Fixed(4))] };
    // The header is skipped, not decoded, so it takes no memory.
    Ok(walk::measure(&HEADER, frame, tagged.into(), usize::MAX)?.wire_len)
}

/// A type whose layout on the wire is in the table.
pub(crate) trait Shaped {
    const SHAPE: Shape;
}

/// The layout of one structure, in all its versions.
pub(crate) struct Shape {
    /// The size of the decoded type.
    size: usize,
    /// From this version on, lengths are varints and tagged fields follow the others.
    flexible_from: i16,
    fields: &'static [Field],
}

struct Field {
    first_version: i16,
    last_version: i16,
    tag: Option<u32>,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// A number, boolean or UUID of this many bytes.
    Fixed(usize),
    Str,
    /// Bytes or record batches.
    Blob,
    Array(&'static Kind),
    Struct(&'static Shape),
    /// A structure behind a byte that says whether it is there.
    Optional(&'static Shape),
}

impl Field {
    fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }
}

impl Kind {
    /// The size of one decoded value, without what it points to.
    fn size(self) -> usize {
        match self {
            Self::Fixed(len) => len,
            Self::Str | Self::Blob => size_of::<Bytes>(),
            Self::Array(_) => size_of::<Vec<u8>>(),
            Self::Struct(shape) | Self::Optional(shape) => shape.size,
        }
    }
}

const NEVER: i16 = i16::MAX;

const fn all(kind: Kind) -> Field {
    since(0, kind)
}

const fn since(first_version: i16, kind: Kind) -> Field {
    only(first_version, i16::MAX, kind)
}

const fn only(first_version: i16, last_version: i16, kind: Kind) -> Field {
    Field { first_version, last_version, tag: None, kind }
}

const fn tagged(tag: u32, field: Field) -> Field {
    Field { tag: Some(tag), ..field }
}

/// Gives their shapes to the types of `kafka-protocol`'s message modules.
macro_rules! shapes {
    ($($module:ident, flexible from $flexible:tt { $($name:ident: $($field:expr),*;)* })*) => {
        $(const _: () = {
            use kafka_protocol::messages::$module::*;
            $(impl Shaped for $name {
                const SHAPE: Shape = Shape {
                    size: size_of::<$name>(),
                    flexible_from: $flexible,
                    fields: &[$($field),*],
                };
            })*
        };)*
    };
}
use shapes;

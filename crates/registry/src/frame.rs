//! How a record names its schema: in a prefix of the key or value, or in a header.

use milena::typed::{Input, Output, Part};
use milena::{Error, Result};

use crate::SchemaId;

/// The first byte, which says what kind of id follows.
const BEFORE_ID: u8 = 0;
const BEFORE_GUID: u8 = 1;
/// A key or value, with its prefix.
const MAX_BYTES: usize = 32 << 20;
/// Defaults and names come from the schema, so a small record could grow without end as it is decoded.
#[cfg(any(feature = "avro", feature = "protobuf"))]
pub(crate) const MAX_GROWN_BYTES: usize = 256 << 20;
#[cfg(any(feature = "avro", feature = "protobuf"))]
pub(crate) const GROWN_TOO_LARGE: &str = "it grows to over 256 MiB";

fn header_name(part: Part) -> &'static str {
    if part == Part::Key { "__key_schema_id" } else { "__value_schema_id" }
}

/// What follows the id.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub(crate) bytes: &'a [u8],
    /// Protobuf's message indexes follow the id, so they are here if that was in a header, and
    /// otherwise at the start of `bytes`.
    #[cfg_attr(not(feature = "protobuf"), allow(dead_code))]
    pub(crate) rest_of_header: Option<&'a [u8]>,
}

/// As in Confluent's readers, a header comes first.
#[inline(always)]
pub(crate) fn read<'a>(input: &Input<'a>) -> Result<(SchemaId, Payload<'a>)> {
    let (name, bytes) = (header_name(input.part()), input.bytes());
    check_size(bytes.len())?;
    match input.header(name) {
        None => match split_id(bytes) {
            Some((id, bytes)) => Ok((id, Payload { bytes, rest_of_header: None })),
            None => Err(Error::invalid_data(format_args!(
                "it names no schema, in a prefix or in the header {name}, so no registry's \
                 serializer wrote it"
            ))),
        },
        Some(header) => match split_id(header) {
            Some((id, rest)) => Ok((id, Payload { bytes, rest_of_header: Some(rest) })),
            None => Err(Error::invalid_data(format_args!("the header {name} holds no id"))),
        },
    }
}

#[inline]
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (&BEFORE_ID, rest) => {
            rest.split_first_chunk().map(|(id, rest)| (u32::from_be_bytes(*id).into(), rest))
        }
        (&BEFORE_GUID, rest) => {
            rest.split_first_chunk().map(|(it, rest)| (SchemaId::Guid(*it), rest))
        }
        _ => None,
    }
}

#[inline]
pub(crate) fn check_size(size: usize) -> Result<()> {
    if size > MAX_BYTES {
        return Err(Error::invalid_data(format_args!("it is over {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

/// What each record of one schema is given. A number goes in the prefix, and a GUID in a header.
pub(crate) struct Stamp {
    bytes: Vec<u8>,
    is_header: bool,
}

impl Stamp {
    pub(crate) fn new(id: SchemaId, message_indexes: &[u8]) -> Self {
        let bytes = match id {
            SchemaId::Id(id) => [&[BEFORE_ID][..], &id.to_be_bytes(), message_indexes].concat(),
            SchemaId::Guid(guid) => [&[BEFORE_GUID][..], &guid, message_indexes].concat(),
        };
        Self { bytes, is_header: matches!(id, SchemaId::Guid(_)) }
    }

    pub(crate) fn write(&self, output: &mut Output<'_>) {
        match self.is_header {
            true => output.add_header(header_name(output.part()), self.bytes.clone()),
            false => output.bytes().extend_from_slice(&self.bytes),
        }
    }
}

//! Message indexes, by which a record says which message of its file it is.
//!
//! They are a count and then the message's place at each level of nesting, all as zigzag varints.
//! The first message of the file is a single 0.

use milena::{Error, Result};
use prost::encoding::{decode_varint, encode_varint};
use prost_reflect::prost_types::DescriptorProto;

use super::files::{self, Form};
use crate::frame::Payload;
use crate::references::Resolved;

/// The messages of a file, or those inside one message.
pub(super) struct Messages(Vec<Declared>);

struct Declared {
    full_name: String,
    nested: Messages,
}

impl Messages {
    pub(super) fn of(schema: &Resolved) -> Result<Self> {
        let (file, form) = files::parse_root(schema)?;
        let file = file.file_descriptor_proto();
        Ok(Self::within(file.package(), &file.message_type, &form))
    }

    /// Writers count the messages that the registered schema spells out. A descriptor has one for the
    /// entries of each map, and a text that says `map<K, V>` does not.
    fn within(scope: &str, messages: &[DescriptorProto], form: &Form) -> Self {
        let is_counted = |message: &&DescriptorProto| {
            matches!(form, Form::Descriptor)
                || !message.options.as_ref().is_some_and(|it| it.map_entry())
        };
        Self(Vec::from_iter(messages.iter().filter(is_counted).map(|message| {
            let dot = if scope.is_empty() { "" } else { "." };
            let full_name = format!("{scope}{dot}{}", message.name());
            Declared { nested: Self::within(&full_name, &message.nested_type, form), full_name }
        })))
    }

    /// The full name of the record's message, and its bytes.
    #[inline]
    pub(super) fn named_by<'a>(&self, payload: Payload<'a>) -> Result<(&str, &'a [u8])> {
        let Payload { mut bytes, mut rest_of_header } = payload;
        let name = self.follow(rest_of_header.as_mut().unwrap_or(&mut bytes));
        let unknown = || Error::invalid_data("its indexes name no message of the schema");
        Ok((name.ok_or_else(unknown)?, bytes))
    }

    #[inline]
    fn follow(&self, indexes: &mut &[u8]) -> Option<&str> {
        let mut next = || {
            let zigzag = decode_varint(indexes).ok().filter(|zigzag| zigzag % 2 == 0)?;
            usize::try_from(zigzag / 2).ok()
        };
        let count = next()?;
        let mut message = self.0.get(if count == 0 { 0 } else { next()? })?;
        for _ in 1..count {
            message = message.nested.0.get(next()?)?;
        }
        Some(&message.full_name)
    }

    /// The full name and the encoded indexes of this message, or of the file's first.
    pub(super) fn find(&self, name: Option<&str>) -> Result<(String, Vec<u8>)> {
        let first = self.0.first().ok_or_else(|| Error::schema("it has no message"))?;
        let name = name.unwrap_or(&first.full_name);
        let path = self.path_to(name).ok_or_else(|| {
            let names = Vec::from_iter(self.0.iter().map(|it| &*it.full_name)).join(", ");
            Error::schema(format!("it has no message {name}; at its top are {names}"))
        })?;
        let mut indexes = Vec::new();
        let path = if path == [0] { &[][..] } else { &path };
        for number in [&[path.len()], path].concat() {
            encode_varint(2 * number as u64, &mut indexes);
        }
        Ok((name.to_owned(), indexes))
    }

    fn path_to(&self, name: &str) -> Option<Vec<usize>> {
        self.0.iter().enumerate().find_map(|(index, message)| {
            let rest = if message.full_name == name {
                Vec::new()
            } else {
                message.nested.path_to(name)?
            };
            Some([vec![index], rest].concat())
        })
    }
}

//! `.proto` files as a registry holds them: as text, or as a file descriptor in base64.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use milena::{Error, Result};
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FileDescriptor, Kind, MessageDescriptor, ReflectMessage,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use super::{built_in, check, nesting};
use crate::Schema;
use crate::references::Resolved;

/// A registry does not know what a schema's file was called.
const ROOT: &str = "(the schema)";

pub(super) enum Form {
    Text,
    Descriptor,
}

pub(super) fn parse_root(schema: &Resolved) -> Result<(File, Form)> {
    parse(ROOT, &schema.text).map_err(invalid)
}

fn parse(name: &str, text: &str) -> Result<(File, Form), protox::Error> {
    // The text of a file that declares anything has characters that base64 lacks.
    let Ok(bytes) = BASE64_STANDARD.decode(text.trim()) else {
        nesting::check_text(text)?;
        return Ok((File::from_source(name, text)?, Form::Text));
    };
    let mut descriptor = FileDescriptorProto::decode(&*bytes).map_err(protox::Error::new)?;
    nesting::check_descriptor(&descriptor.transcode_to_dynamic())?;
    // prost-reflect panics while it words its own error for this.
    if !matches!(descriptor.syntax(), "" | "proto2" | "proto3") {
        let problem = format!("its syntax is {:.40}, not proto2 or proto3", descriptor.syntax());
        return Err(nesting::refusal(problem));
    }
    descriptor.syntax.take_if(|syntax| syntax.is_empty());
    descriptor.name = Some(name.to_owned());
    Ok((File::from_file_descriptor_proto(descriptor), Form::Descriptor))
}

/// The schema and all that it imports. No file is read from the disk.
pub(super) fn compile(schema: &Resolved) -> Result<DescriptorPool> {
    let mut texts = BTreeMap::from_iter(schema.imports.iter().cloned());
    texts.insert(ROOT.to_owned(), schema.text.clone());
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Texts(texts));
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.open_file(ROOT).map_err(invalid)?;
    if compiler.descriptor_pool().get_message_by_name(check::ANY).is_some() {
        // An `Any` may hold a type that is built in, with no import. Where the schema declares the
        // same name itself, the built-in file is refused, and the schema's declaration stands.
        for name in built_in::names() {
            let _clashes = compiler.open_file(name);
        }
    }
    let pool = compiler.descriptor_pool();
    pool.all_messages().filter(MessageDescriptor::is_map_entry).try_for_each(check_map_entry)?;
    Ok(pool)
}

/// A schema can mark any message as a map's entry, and prost-reflect panics on the first record that
/// has one of the wrong shape.
fn check_map_entry(entry: MessageDescriptor) -> Result<()> {
    let single = |number| entry.get_field(number).filter(|it| !it.is_list() && !it.is_map());
    let is_key = |kind| {
        !matches!(kind, Kind::Double | Kind::Float | Kind::Bytes | Kind::Enum(_) | Kind::Message(_))
    };
    if single(1).is_some_and(|key| is_key(key.kind())) && single(2).is_some() {
        return Ok(());
    }
    let problem = format!("the map entry {} lacks a valid key or value", entry.full_name());
    Err(invalid(nesting::refusal(problem)))
}

struct Texts(BTreeMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = self.0.get(name).cloned().or_else(|| built_in::text(name));
        let (file, _) = parse(name, &text.ok_or_else(|| protox::Error::file_not_found(name))?)?;
        Ok(file)
    }
}

/// Its `Debug` has the line and the column, which its `Display` lacks.
fn invalid(error: protox::Error) -> Error {
    let text = if error.file().is_some() { format!("{error:?}") } else { error.to_string() };
    Error::schema(format!("it is not a valid Protobuf schema: {text}"))
}

impl Schema {
    /// One file of an encoded `FileDescriptorSet`, such as prost-build's `file_descriptor_set_path`
    /// writes, with the files that it imports as its [imports](Self::import). It needs the
    /// `protobuf` feature.
    ///
    /// It is registered as a descriptor, as Confluent's Python and .NET serializers do.
    pub fn from_descriptors(descriptor_set: &[u8], file: &str) -> Result<Self> {
        let pool = DescriptorPool::decode(descriptor_set)
            .map_err(|error| Error::schema(format!("it is no set of file descriptors: {error}")))?;
        // A pool lists each file after those that it imports.
        let mut schemas = BTreeMap::<String, Arc<Self>>::new();
        for it in pool.files().filter(|it| it.name() == file || !built_in::is_known(it.name())) {
            let imports = it.dependencies().filter_map(|import| {
                schemas
                    .get_key_value(import.name())
                    .map(|(name, schema)| (name.clone(), schema.clone()))
            });
            let schema = imports.fold(Self::protobuf(without_comments(&it)?), |all, (name, it)| {
                all.import(name, it)
            });
            if it.name() == file {
                return Ok(schema);
            }
            schemas.insert(it.name().to_owned(), Arc::new(schema));
        }
        let names = Vec::from_iter(schemas.into_keys()).join(", ");
        Err(Error::schema(format!("the descriptors have no file {file}, but {names}")))
    }
}

/// In base64. A dynamic message keeps the custom options, which prost's own type would drop.
fn without_comments(file: &FileDescriptor) -> Result<String> {
    let kind = file.file_descriptor_proto().descriptor();
    let mut message =
        DynamicMessage::decode(kind, &*file.encode_to_vec()).map_err(Error::schema)?;
    message.clear_field_by_name("source_code_info");
    Ok(BASE64_STANDARD.encode(message.encode_to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Format;

    #[test]
    fn a_descriptor_of_an_unknown_syntax_is_refused_by_name() {
        let with_syntax = |syntax: &str| {
            let file = FileDescriptorProto { syntax: Some(syntax.into()), ..Default::default() };
            let text = BASE64_STANDARD.encode(file.encode_to_vec());
            compile(&Resolved { format: Format::Protobuf, text, imports: Vec::new(), size: 0 })
        };
        let error = with_syntax("editions").unwrap_err().to_string();
        assert!(error.contains("its syntax is editions"), "{error}");
        with_syntax("").unwrap();
    }

    #[test]
    fn a_map_entry_of_the_wrong_shape_is_refused() {
        for fields in [
            "string value = 2;",
            "string key = 1;",
            "double key = 1; string value = 2;",
            "repeated string key = 1; string value = 2;",
            "string key = 1; repeated string value = 2;",
        ] {
            let text =
                format!("syntax = 'proto3'; message E {{ option map_entry = true; {fields} }}");
            let schema = Resolved { format: Format::Protobuf, text, imports: Vec::new(), size: 0 };
            let error = compile(&schema).unwrap_err().to_string();
            assert!(error.contains("the map entry E lacks"), "{fields}: {error}");
        }
    }
}

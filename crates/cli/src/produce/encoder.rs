//! `produce --encode`: from JSON to records under a schema.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use milena::producer::Record;
use milena::typed::{Encode, Output, Part};
use milena_registry::SubjectStrategy;
use serde_json::value::RawValue;

use super::input::TypeNames;
use crate::connection::Connection;
use crate::json;
use crate::registry::{JsonCodec, NULL_TYPE, Parts, RegistryConnection, SchemaArgs};

#[derive(clap::Args)]
#[command(next_help_heading = "Schemas")]
pub(super) struct EncodeArgs {
    /// Take these parts as JSON, and encode them under a schema of the registry
    #[arg(long, value_name = "PARTS")]
    pub(super) encode: Option<Parts>,

    /// The schema registry [default: the property schema.registry.url]
    #[arg(long, value_name = "URL", requires = "encode")]
    pub(super) registry: Option<String>,

    /// Register this schema and write under it [default: the subject's latest]
    ///
    /// Like --schema-type, --reference, --subject and --message, it is for the value, or with
    /// `--encode key` for the key.
    #[arg(long, value_name = "FILE", requires = "encode")]
    schema: Option<PathBuf>,

    #[command(flatten)]
    about_schema: SchemaArgs,

    /// The subject [default: TOPIC-value or TOPIC-key]
    #[arg(long, requires = "encode")]
    subject: Option<String>,

    /// The full name of the Protobuf message [default: the first in the schema]
    #[arg(long, value_name = "NAME", requires = "encode")]
    message: Option<String>,

    /// With `--encode both`, the key's schema
    #[arg(long, value_name = "FILE", requires = "encode")]
    key_schema: Option<PathBuf>,
}

pub(super) struct Encoder {
    connection: RegistryConnection,
    keys: Option<Codecs>,
    values: Option<Codecs>,
}

/// Those of one part. Each type that lines name has its own.
struct Codecs {
    usual: JsonCodec,
    /// `None` where `--message` decides for all lines.
    by_type: Option<RefCell<BTreeMap<String, JsonCodec>>>,
}

impl Codecs {
    const MAX_TYPES: usize = 1000;

    fn for_type(&self, name: Option<&str>) -> JsonCodec {
        let Some((name, by_type)) = name.zip(self.by_type.as_ref()) else {
            return self.usual.clone();
        };
        let mut by_type = by_type.borrow_mut();
        if by_type.len() > Self::MAX_TYPES {
            by_type.clear();
        }
        by_type
            .entry(name.to_owned())
            .or_insert_with(|| self.usual.clone().record_name(name))
            .clone()
    }
}

impl Encoder {
    pub(super) async fn new(args: &EncodeArgs, kafka: &Connection) -> Result<Option<Self>> {
        let is_stray = args.about_schema.is_given() && args.schema.is_none();
        ensure!(!is_stray, "--schema-type and --reference describe the file of --schema");
        let Some(parts) = args.encode else { return Ok(None) };
        ensure!(
            args.key_schema.is_none() || parts == Parts::Both,
            "--key-schema needs --encode both"
        );
        let url = args.registry.as_deref();
        let connection = RegistryConnection::new(kafka.config.clone(), url, kafka.patience)?;

        let (mut main, mut keys) = (connection.codec(), connection.codec());
        if let Some(path) = &args.schema {
            main = main.schema(args.about_schema.load(path, &connection).await?);
        }
        if let Some(subject) = &args.subject {
            main = main.subject_strategy(SubjectStrategy::Fixed(subject.clone()));
        }
        if let Some(message) = &args.message {
            main = main.record_name(message);
        }
        if let Some(path) = &args.key_schema {
            keys = keys.schema(SchemaArgs::default().load(path, &connection).await?);
        }
        let main = Codecs { usual: main, by_type: args.message.is_none().then(RefCell::default) };
        let keys = Codecs { usual: keys, by_type: Some(RefCell::default()) };
        let (keys, values) = match parts {
            Parts::Value => (None, Some(main)),
            Parts::Key => (Some(main), None),
            Parts::Both => (Some(keys), Some(main)),
        };
        Ok(Some(Self { connection, keys, values }))
    }

    /// The record comes with JSON in the parts that are to be encoded.
    pub(super) async fn encode<'a>(
        &self,
        mut record: Record<'a>,
        types: &TypeNames,
    ) -> Result<Record<'a>> {
        let parts = [(Part::Key, &self.keys), (Part::Value, &self.values)];
        for ((part, codecs), type_name) in parts.into_iter().zip(types) {
            let json = if part == Part::Key { record.get_key() } else { record.get_value() };
            let (json, type_name) = match type_name.as_deref() {
                Some(NULL_TYPE) => (json.or(Some(b"null")), None),
                name => (json, name),
            };
            let Some((codecs, json)) = codecs.as_ref().zip(json) else { continue };
            ensure!(!json.is_empty(), "the {part} is empty; -Z makes an empty value a tombstone");
            let json: Box<RawValue> =
                json::parse(json).with_context(|| format!("the {part} is not JSON"))?;
            let codec = codecs.for_type(type_name);
            let encode = || async {
                let mut bytes = Vec::new();
                let mut output = Output::new(record.get_topic(), part, &mut bytes);
                codec.encode(&json, &mut output).await?;
                Ok((output.into_headers(), bytes))
            };
            let encoded = self.connection.patiently(encode).await;
            let (headers, bytes) = encoded.with_context(|| match json.get().starts_with('[') {
                true => {
                    format!("cannot encode the {part}, which is an array ({})", json::SPLIT_ARRAY)
                }
                false => format!("cannot encode the {part}"),
            })?;
            // A copied record may name its old schema in a header, which readers would believe.
            record = record.without_header(format!("__{part}_schema_id"));
            record = headers.into_iter().fold(record, |record, (name, it)| record.header(name, it));
            record = if part == Part::Key { record.key(bytes) } else { record.value(bytes) };
        }
        Ok(record)
    }
}

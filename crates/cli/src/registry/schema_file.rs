//! A schema from a file, with the options that say what it is and what it refers to.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use milena_registry::{Format, Schema};
use serde_json::Value;

use super::RegistryConnection;
use crate::produce::text;

const MAX_FILE_MIB: u64 = 4;

#[derive(clap::Args, Default)]
pub(crate) struct SchemaArgs {
    /// The schema's language [default: from the file's name, or from the JSON in it]
    #[arg(long, value_name = "TYPE")]
    schema_type: Option<SchemaType>,

    /// A registered schema that this one calls NAME; may be repeated [default version: the latest]
    #[arg(long = "reference", value_name = "NAME=SUBJECT[:VERSION]", value_parser = reference)]
    references: Vec<Reference>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaType {
    Avro,
    Protobuf,
    Json,
}

#[derive(Clone)]
struct Reference {
    name: String,
    subject: String,
    version: Option<i32>,
}

fn reference(text: &str) -> Result<Reference, &'static str> {
    let (name, target) = text.split_once('=').ok_or("expected NAME=SUBJECT[:VERSION]")?;
    // A subject may have colons of its own.
    let numbered =
        target.rsplit_once(':').and_then(|(it, version)| Some((it, version.parse().ok()?)));
    let (subject, version) = numbered.map_or((target, None), |(it, version)| (it, Some(version)));
    Ok(Reference { name: name.to_owned(), subject: subject.to_owned(), version })
}

impl SchemaArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.schema_type.is_some() || !self.references.is_empty()
    }

    pub(crate) async fn load(
        &self,
        path: &Path,
        connection: &RegistryConnection,
    ) -> Result<Schema> {
        let mut schema = self.read(path).with_context(|| path.display().to_string())?;
        for Reference { name, subject, version } in &self.references {
            let version = match version {
                Some(version) => *version,
                None => {
                    connection.patiently(|| connection.registry.latest(subject)).await?.version()
                }
            };
            schema = schema.reference(name, subject, version);
        }
        let validated = connection.patiently(|| connection.registry.validate(&schema)).await;
        validated.with_context(|| path.display().to_string()).map(|()| schema)
    }

    fn read(&self, path: &Path) -> Result<Schema> {
        let mut bytes = Vec::new();
        // A file from Windows must not become another version than the same one from Linux.
        text::decode(File::open(path)?)?.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_MIB << 20, "it is over {MAX_FILE_MIB} MiB");
        let text = text::check(&bytes)?;
        if text.contains(text::REPLACEMENT) {
            crate::report(format!("warning: {}: {}", path.display(), text::DAMAGE));
        }
        ensure!(!text.trim().is_empty(), "it is empty");

        let extension = path.extension().map(|extension| extension.to_ascii_lowercase());
        let format = match (self.schema_type, extension.as_ref().and_then(|it| it.to_str())) {
            (Some(SchemaType::Protobuf), _) | (None, Some("proto")) => Format::Protobuf,
            (Some(SchemaType::Avro), _) | (None, Some("avsc")) => Format::Avro,
            (Some(SchemaType::Json), _) => Format::JsonSchema,
            (None, _) => format_of_json(text)?,
        };
        if format != Format::Protobuf {
            serde_json::from_str::<Value>(text).context("it is not JSON")?;
        }
        Ok(Schema::new(format, text))
    }
}

fn format_of_json(text: &str) -> Result<Format> {
    let json: Value = serde_json::from_str(text).context("it is not JSON, and not named .proto")?;
    let has = |key| json.get(key).is_some();
    match json["type"].as_str() {
        _ if has("$schema") || has("properties") => Ok(Format::JsonSchema),
        Some("object") => Ok(Format::JsonSchema),
        Some("record" | "enum" | "fixed") => Ok(Format::Avro),
        _ if json.is_string() || json.is_array() => Ok(Format::Avro),
        _ => bail!("it could be Avro or JSON Schema; pass --schema-type"),
    }
}

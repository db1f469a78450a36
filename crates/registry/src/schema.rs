//! Schemas, and how a registry names them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use milena::{Error, Result};
use uuid::Uuid;

/// The language of a schema. It is displayed as the registry names it, such as `AVRO`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Apache Avro.
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON Schema.
    JsonSchema,
}

impl Format {
    pub(crate) const ALL: [Self; 3] = [Self::Avro, Self::Protobuf, Self::JsonSchema];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::JsonSchema => "JSON",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A schema's text, and the other schemas that it refers to. It is parsed when it is first used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Schema {
    format: Format,
    text: Arc<str>,
    references: Vec<Reference>,
    imports: Vec<(String, Arc<Schema>)>,
}

impl Schema {
    /// A byte order mark at the start of `text` is left out.
    pub fn new(format: Format, text: impl AsRef<str>) -> Self {
        let text = text.as_ref().trim_start_matches('\u{feff}').into();
        Self { format, text, references: Vec::new(), imports: Vec::new() }
    }

    /// The text of an `.avsc` file.
    pub fn avro(text: impl AsRef<str>) -> Self {
        Self::new(Format::Avro, text)
    }

    /// The text of a `.proto` file.
    pub fn protobuf(text: impl AsRef<str>) -> Self {
        Self::new(Format::Protobuf, text)
    }

    /// The text of a JSON Schema.
    pub fn json_schema(text: impl AsRef<str>) -> Self {
        Self::new(Format::JsonSchema, text)
    }

    /// Refers to a schema that is registered. `name` is what this schema's text calls it: the full
    /// name of an Avro type, the path of a Protobuf import, or the URL in a `$ref`.
    pub fn reference(
        mut self,
        name: impl Into<String>,
        subject: impl Into<String>,
        version: i32,
    ) -> Self {
        self.references.push(Reference { name: name.into(), subject: subject.into(), version });
        self
    }

    /// Like [`reference`](Self::reference), for a schema that is at hand. It is registered or looked
    /// up together with this one, with `name` as its subject.
    pub fn import(mut self, name: impl Into<String>, schema: impl Into<Arc<Schema>>) -> Self {
        self.imports.push((name.into(), schema.into()));
        self
    }

    /// Its language.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Its text. Some clients register a Protobuf schema as a file descriptor in base64, and some
    /// registries give it back that way.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The registered schemas that it refers to.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    pub(crate) fn imports(&self) -> &[(String, Arc<Schema>)] {
        &self.imports
    }
}

/// One schema's reference to another that is registered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    name: String,
    subject: String,
    version: i32,
}

impl Reference {
    /// What the referring schema's text calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The subject that it is registered under.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Its version there.
    pub fn version(&self) -> i32 {
        self.version
    }
}

/// How a record names its schema. It is parsed from, and displayed as, a number or a GUID.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum SchemaId {
    /// A number, which holds within one registry.
    Id(u32),
    /// A GUID, which only newer registries give.
    Guid([u8; 16]),
}

impl From<u32> for SchemaId {
    fn from(id: u32) -> Self {
        Self::Id(id)
    }
}

impl FromStr for SchemaId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let guid = |_| Uuid::try_parse(text).map(|guid| Self::Guid(guid.into_bytes()));
        (text.parse().map(Self::Id).or_else(guid))
            .map_err(|_| Error::schema("a schema's id is a number or a GUID"))
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => Uuid::from_bytes(*guid).fmt(f),
        }
    }
}

/// One version of a subject.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registered {
    pub(crate) subject: String,
    pub(crate) version: i32,
    pub(crate) id: u32,
    pub(crate) guid: Option<SchemaId>,
    pub(crate) schema: Schema,
}

impl Registered {
    /// The subject.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The version, counted from 1 within the subject.
    pub fn version(&self) -> i32 {
        self.version
    }

    /// The schema's id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The schema's GUID, if the registry has those.
    pub fn guid(&self) -> Option<SchemaId> {
        self.guid
    }

    /// The schema.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }
}

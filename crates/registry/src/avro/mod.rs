//! Avro.
//!
//! `apache-avro` parses schemas. What it lacks is here: resolution that can feed serde and knows aliases,
//! unions that are chosen by name, limits that follow a record's size, and JSON that reads back as it
//! was written.

mod binary;
mod compound;
mod deserialize;
mod from_json;
mod logical;
mod parse;
mod plan;
mod resolve;
mod serialize;
mod to_json;
mod types;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use milena::typed::{Encode, Output};
use milena::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::parse::Role;
use self::plan::Plan;
use self::types::{Shape, TypeId, Types};
use crate::codec::{Codec, Compiler, shared_methods};
use crate::frame::Payload;
use crate::references::Resolved;
use crate::{Format, Registry};

/// A serde type as Avro. It needs the `avro` feature. Clones share their caches.
///
/// With a [schema](Self::schema) of its own, each record is resolved from its writer's schema to
/// that one: fields are matched by name or alias, missing ones get their defaults, and numbers are
/// promoted. Without one, the writer's fields go to serde as they are.
///
/// A union is an `Option`, or an enum whose variants are named after its branches, such as `Null`,
/// `Long` and `Order`.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena_registry::{Avro, Registry, Schema};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// let registry = Registry::new("http://localhost:8081")?;
/// let schema = r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}"#;
/// let codec = Avro::<Order>::new(&registry).schema(Schema::avro(schema));
///
/// let orders = kafka.producer().build()?.typed("orders").values(codec);
/// orders.send("u1", &Order { id: 7 }).await?;
/// # Ok(()) }
/// ```
#[doc(alias("KafkaAvroSerializer", "KafkaAvroDeserializer"))]
pub struct Avro<T> {
    codec: Arc<Codec<AvroCompiler>>,
    value: PhantomData<fn() -> T>,
}

impl<T> Avro<T> {
    /// A codec with no schema of its own yet.
    pub fn new(registry: &Registry) -> Self {
        Self { codec: Codec::new(registry, AvroCompiler), value: PhantomData }
    }
}

shared_methods!(Avro, decoded by Reader::read where T: DeserializeOwned + Send);

impl<T: Serialize + Sync> Encode<T> for Avro<T> {
    async fn encode(&self, value: &T, output: &mut Output<'_>) -> Result<()> {
        self.codec
            .encode(output, |writer, bytes| serialize::write(&writer.types, value, bytes))
            .await
    }
}

#[derive(Clone)]
struct AvroCompiler;

impl Compiler for AvroCompiler {
    const FORMAT: Option<Format> = Some(Format::Avro);
    const READS_WITH_OWN_SCHEMA: bool = true;

    type Reader = Reader;
    type Writer = Writer;

    fn reader(&self, written: &Resolved, own: Option<&Resolved>) -> Result<Reader> {
        Reader::new(written, own)
    }

    fn writer(&self, schema: &Resolved) -> Result<Writer> {
        Writer::new(schema)
    }

    fn check_own(own: &Writer) -> Result<()> {
        own.check_defaults()
    }

    fn record_name(&self, own: Option<&Writer>) -> Option<String> {
        own?.record_name()
    }
}

/// Reads the records of one writer's schema.
pub(crate) struct Reader {
    /// The reader's own, or else the writer's.
    types: Types,
    /// With the writer's types. It is `None` where the writer's bytes are the reader's too.
    resolution: Option<(Plan, Types)>,
}

impl Reader {
    pub(crate) fn new(written: &Resolved, own: Option<&Resolved>) -> Result<Self> {
        let written = Types::parse(written, Role::WrittenEarlier)?;
        let Some(own) = own else { return Ok(Self { types: written, resolution: None }) };
        let types = Types::parse(own, Role::InUse)?;
        Ok(Self { resolution: Plan::new(&written, &types)?.map(|plan| (plan, written)), types })
    }

    pub(crate) fn record_name(&self) -> Option<String> {
        self.types.root_name()
    }

    pub(crate) fn read_as_json(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        to_json::write(&self.types, &self.resolve(bytes)?)
    }

    #[inline]
    pub(crate) fn read<T: DeserializeOwned>(&self, payload: Payload<'_>) -> Result<T> {
        deserialize::read(&self.types, &self.resolve(payload.bytes)?)
    }

    #[inline]
    fn resolve<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        match &self.resolution {
            None => Ok(bytes.into()),
            Some((plan, written)) => resolve::resolve(plan, written, bytes).map(Cow::Owned),
        }
    }
}

/// Writes records under one schema.
pub(crate) struct Writer {
    types: Types,
    /// The type that JSON is to be written as, where the schema is a union of several.
    branch: Option<TypeId>,
}

impl Writer {
    pub(crate) fn new(schema: &Resolved) -> Result<Self> {
        Ok(Self { types: Types::parse(schema, Role::InUse)?, branch: None })
    }

    /// For records of this full name, which the schema or a branch of its union must have.
    pub(crate) fn of_record(self, name: &str) -> Result<Self> {
        let root = [self.types.root()];
        let choices = match &self.types[root[0]].shape {
            Shape::Union(branches) => &branches[..],
            _ => &root,
        };
        let branch = choices.iter().copied().find(|&id| self.types[id].name() == name);
        if branch.is_none() {
            let has = Vec::from_iter(choices.iter().map(|&id| self.types[id].name())).join(" or ");
            return Err(Error::schema(format!("it is for {has}, and the record is a {name}")));
        }
        Ok(Self { branch, ..self })
    }

    pub(crate) fn record_name(&self) -> Option<String> {
        self.types.root_name()
    }

    pub(crate) fn check_defaults(&self) -> Result<()> {
        from_json::check_defaults(&self.types)
    }

    pub(crate) fn write_json(&self, json: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
        from_json::write(&self.types, self.branch, json, bytes)
    }
}

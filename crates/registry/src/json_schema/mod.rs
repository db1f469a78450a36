//! JSON Schema.

mod stack;

use std::marker::PhantomData;
use std::sync::Arc;

use jsonschema::{Draft, Retrieve, Uri, ValidationError, Validator};
use milena::security::BoxError;
use milena::typed::{Encode, Output};
use milena::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::codec::{Codec, Compiler, shared_methods};
use crate::frame::Payload;
use crate::references::Resolved;
use crate::{Format, Registry};

/// A serde type as JSON under a JSON Schema. It needs the `json-schema` feature. Clones share their
/// caches.
///
/// A value is checked against the schema when it is written. With `json.fail.invalid.schema=true`
/// it is also checked against its writer's schema when it is read.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena_registry::{JsonSchema, Registry, Schema};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// let registry = Registry::new("http://localhost:8081")?;
/// let schema = r#"{"type": "object", "properties": {"id": {"type": "integer"}}}"#;
/// let codec = JsonSchema::<Order>::new(&registry).schema(Schema::json_schema(schema));
///
/// let orders = kafka.producer().build()?.typed("orders").values(codec);
/// orders.send("u1", &Order { id: 7 }).await?;
/// # Ok(()) }
/// ```
#[doc(alias("KafkaJsonSchemaSerializer", "KafkaJsonSchemaDeserializer"))]
pub struct JsonSchema<T> {
    codec: Arc<Codec<JsonCompiler>>,
    value: PhantomData<fn() -> T>,
}

impl<T> JsonSchema<T> {
    /// A codec with no schema of its own yet.
    pub fn new(registry: &Registry) -> Self {
        Self { codec: Codec::new(registry, JsonCompiler::new(registry)), value: PhantomData }
    }
}

shared_methods!(JsonSchema, decoded by Checker::read where T: DeserializeOwned + Send);

impl<T: Serialize + Sync> Encode<T> for JsonSchema<T> {
    async fn encode(&self, value: &T, output: &mut Output<'_>) -> Result<()> {
        let write = |checker: &Checker, bytes: &mut Vec<u8>| {
            let start = bytes.len();
            serde_json::to_writer(&mut *bytes, value).map_err(Error::invalid_data)?;
            checker.check(&bytes[start..])
        };
        self.codec.encode(output, write).await
    }
}

#[derive(Clone)]
pub(crate) struct JsonCompiler {
    checks_reads: bool,
    checks_writes: bool,
}

impl JsonCompiler {
    pub(crate) fn new(registry: &Registry) -> Self {
        let checks = registry.settings().checks_json;
        Self { checks_reads: checks == Some(true), checks_writes: checks != Some(false) }
    }
}

impl Compiler for JsonCompiler {
    const FORMAT: Option<Format> = Some(Format::JsonSchema);

    type Reader = Checker;
    type Writer = Checker;

    fn reader(&self, written: &Resolved, _: Option<&Resolved>) -> Result<Checker> {
        if self.checks_reads { Checker::new(written, true) } else { Ok(Checker::default()) }
    }

    fn writer(&self, schema: &Resolved) -> Result<Checker> {
        Checker::new(schema, self.checks_writes)
    }

    fn record_name(&self, own: Option<&Checker>) -> Option<String> {
        own?.title.clone()
    }
}

#[derive(Default)]
pub(crate) struct Checker {
    /// `None` where nothing is checked.
    validator: Option<Validator>,
    calls_for_each_level: usize,
    title: Option<String>,
}

impl Checker {
    pub(crate) fn new(schema: &Resolved, checks: bool) -> Result<Self> {
        let root = parse(&schema.text)?;
        let imports = schema.imports.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
        let imports: Vec<_> = imports.collect::<Result<_>>()?;
        let documents = imports.iter().map(|(_, import)| import).chain([&root]);
        let calls_for_each_level = documents.map(stack::calls_for_each_level).sum();
        let mut options = jsonschema::options().with_retriever(Imports(imports));
        // Confluent's registry takes a schema that names no draft for the seventh.
        if root.get("$schema").is_none() {
            options = options.with_draft(Draft::Draft7);
        }
        let validator = checks.then(|| options.build(&root)).transpose().map_err(invalid)?;
        Ok(Self {
            validator,
            calls_for_each_level,
            title: root["title"].as_str().map(str::to_owned),
        })
    }

    #[inline]
    pub(crate) fn read<T: DeserializeOwned>(&self, payload: Payload<'_>) -> Result<T> {
        self.check(payload.bytes)?;
        serde_json::from_slice(payload.bytes).map_err(Error::invalid_data)
    }

    #[inline]
    pub(crate) fn check(&self, json: &[u8]) -> Result<()> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let value = serde_json::from_slice(json).map_err(Error::invalid_data)?;
        let check = || validator.validate(&value).map_err(|error| describe(&error));
        stack::with_room_for(self.calls_for_each_level, &value, check)
    }
}

/// The value itself is left out, since it may be large or secret.
fn describe(error: &ValidationError<'_>) -> Error {
    let problem = error.masked_with("the value");
    Error::invalid_data(match error.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("field {}: {problem}", path.replace('/', ".")),
        None => problem.to_string(),
    })
}

fn parse(text: &str) -> Result<Value> {
    let mut schema: Value = serde_json::from_str(text).map_err(invalid)?;
    // Some generators write this, which stands for whichever draft is the latest.
    if let Some(object) = schema.as_object_mut()
        && (object.get("$schema").and_then(Value::as_str))
            .is_some_and(|url| url.trim_end_matches('#').ends_with("//json-schema.org/schema"))
    {
        object.remove("$schema");
    }
    Ok(schema)
}

fn invalid(error: impl std::fmt::Display) -> Error {
    Error::schema(format!("it is not a valid JSON Schema: {error}"))
}

/// All that a `$ref` can reach. Nothing is fetched from a file or a URL that a schema names.
struct Imports(Vec<(String, Value)>);

impl Retrieve for Imports {
    /// A reference's name is the `$ref` as it is written, and `uri` is that made absolute.
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, BoxError> {
        let leads_there = |(name, schema): &&(String, Value)| {
            let name = name.split('#').next().unwrap_or(name).trim_start_matches(['.', '/']);
            let before = uri.as_str().strip_suffix(name);
            before.is_some_and(|it| it.is_empty() || it.ends_with('/'))
                || schema["$id"] == uri.as_str()
        };
        let found = self.0.iter().filter(leads_there).max_by_key(|(name, _)| name.len());
        Ok(found.ok_or("it is not among the schema's references")?.1.clone())
    }
}

//! A codec for whichever format a schema has, with JSON as the common form.

use std::marker::PhantomData;
use std::sync::Arc;

use milena::typed::{Encode, Input, Output};
use milena::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "avro")]
use crate::avro;
use crate::codec::{Codec, Compiler, compile, shared_methods};
use crate::frame::Payload;
#[cfg(feature = "json-schema")]
use crate::json_schema::{Checker, JsonCompiler};
#[cfg(feature = "protobuf")]
use crate::protobuf;
use crate::references::Resolved;
use crate::{Format, Registry, Schema};

/// Records of any schema, in each format whose feature is on, as JSON values. Clones share their
/// caches.
///
/// A record is read under its writer's schema, and becomes JSON, from which serde makes a `T`. With
/// `Box<RawValue>` as `T` the fields keep their order. Writing goes the other way. If the codec has an
/// Avro [schema](Self::schema) of its own, Avro records are resolved to that.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena_registry::{Dynamic, Registry};
///
/// let registry = Registry::new("http://localhost:8081")?;
/// (kafka.throttled_consumer("audit").topics(["orders"]).values(Dynamic::new(&registry)))
///     .run_each(|record| async move {
///         println!("{:?}", record.value());
///         Ok(())
///     })
///     .await?;
/// # Ok(()) }
/// ```
pub struct Dynamic<T = serde_json::Value> {
    codec: Arc<Codec<AnyCompiler>>,
    value: PhantomData<fn() -> T>,
}

impl Dynamic {
    /// A codec of [`serde_json::Value`], with no schema of its own yet.
    pub fn new(registry: &Registry) -> Self {
        Self { codec: Codec::new(registry, AnyCompiler::new(registry)), value: PhantomData }
    }
}

impl<T> Dynamic<T> {
    /// The same codec, for another type that serde can make of the JSON.
    pub fn of<U>(self) -> Dynamic<U> {
        Dynamic { codec: self.codec, value: PhantomData }
    }

    /// The full name of what to write. It chooses the Protobuf message, where the default is the first
    /// of its file, or the branch of an Avro union. An Avro schema of another name is refused.
    #[must_use]
    pub fn record_name(self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref().trim_start_matches('.').to_owned();
        Self { codec: self.codec.with(|it| it.compiler.name = Some(name)), ..self }
    }

    /// The full name of the Avro record or Protobuf message that these bytes are, if they have one.
    pub async fn record_name_of(&self, input: Input<'_>) -> Result<Option<String>> {
        self.codec.decode(input, Reader::record_name).await
    }
}

impl Registry {
    /// Parses the schema as a codec would, and fetches its references for that. It needs the feature
    /// of the schema's format, and registers nothing.
    pub async fn validate(&self, schema: &Schema) -> Result<()> {
        let (schema, compiler) = (self.resolve(schema).await?, AnyCompiler::new(self));
        // A Protobuf file that is only imported may have no message to write.
        compile::<AnyCompiler, _>(&schema, || match schema.format {
            Format::Protobuf => compiler.reader(&schema, None).map(drop),
            _ => AnyCompiler::check_own(&compiler.writer(&schema)?),
        })
    }
}

shared_methods!(Dynamic, decoded by Reader::read where T: DeserializeOwned + Send);

impl<T: Serialize + Sync> Encode<T> for Dynamic<T> {
    async fn encode(&self, value: &T, output: &mut Output<'_>) -> Result<()> {
        let json = serde_json::to_vec(value).map_err(Error::invalid_data)?;
        self.codec.encode(output, |writer, bytes| writer.write(&json, bytes)).await
    }
}

#[derive(Clone)]
struct AnyCompiler {
    /// See [`Dynamic::record_name`].
    name: Option<String>,
    #[cfg(feature = "json-schema")]
    json: JsonCompiler,
}

impl AnyCompiler {
    #[cfg_attr(not(feature = "json-schema"), allow(unused_variables))]
    fn new(registry: &Registry) -> Self {
        Self {
            name: None,
            #[cfg(feature = "json-schema")]
            json: JsonCompiler::new(registry),
        }
    }
}

enum Reader {
    #[cfg(feature = "avro")]
    Avro(avro::Reader),
    #[cfg(feature = "protobuf")]
    Protobuf(protobuf::JsonReader),
    #[cfg(feature = "json-schema")]
    Json(Checker),
}

enum Writer {
    #[cfg(feature = "avro")]
    Avro(avro::Writer),
    #[cfg(feature = "protobuf")]
    Protobuf(protobuf::JsonWriter),
    #[cfg(feature = "json-schema")]
    Json(Checker),
}

#[allow(unreachable_patterns, reason = "the last arms are for formats whose features are off")]
impl Compiler for AnyCompiler {
    const FORMAT: Option<Format> = None;
    const READS_WITH_OWN_SCHEMA: bool = true;

    type Reader = Reader;
    type Writer = Writer;

    #[cfg_attr(not(feature = "avro"), allow(unused_variables))]
    fn reader(&self, written: &Resolved, own: Option<&Resolved>) -> Result<Reader> {
        match written.format {
            #[cfg(feature = "avro")]
            Format::Avro => {
                avro::Reader::new(written, own.filter(|own| own.format == Format::Avro))
                    .map(Reader::Avro)
            }
            #[cfg(feature = "protobuf")]
            Format::Protobuf => protobuf::JsonReader::new(written).map(Reader::Protobuf),
            #[cfg(feature = "json-schema")]
            Format::JsonSchema => self.json.reader(written, None).map(Reader::Json),
            format => Err(lacks_feature(format)),
        }
    }

    fn writer(&self, schema: &Resolved) -> Result<Writer> {
        match schema.format {
            #[cfg(feature = "avro")]
            Format::Avro => {
                let writer = avro::Writer::new(schema)?;
                self.name
                    .as_deref()
                    .into_iter()
                    .try_fold(writer, avro::Writer::of_record)
                    .map(Writer::Avro)
            }
            #[cfg(feature = "protobuf")]
            Format::Protobuf => {
                protobuf::JsonWriter::new(schema, self.name.as_deref()).map(Writer::Protobuf)
            }
            #[cfg(feature = "json-schema")]
            Format::JsonSchema => self.json.writer(schema).map(Writer::Json),
            format => Err(lacks_feature(format)),
        }
    }

    fn check_own(own: &Writer) -> Result<()> {
        match own {
            #[cfg(feature = "avro")]
            Writer::Avro(writer) => writer.check_defaults(),
            _ => Ok(()),
        }
    }

    fn record_name(&self, own: Option<&Writer>) -> Option<String> {
        match own {
            #[cfg(feature = "avro")]
            Some(Writer::Avro(writer)) => writer.record_name(),
            #[cfg(feature = "protobuf")]
            Some(Writer::Protobuf(writer)) => Some(writer.record_name().to_owned()),
            #[cfg(feature = "json-schema")]
            Some(Writer::Json(checker)) => self.json.record_name(Some(checker)),
            None => self.name.clone(),
        }
    }

    fn message_indexes(writer: &Writer) -> &[u8] {
        match writer {
            #[cfg(feature = "protobuf")]
            Writer::Protobuf(writer) => writer.indexes(),
            _ => &[],
        }
    }
}

/// No record is to blame for it, so it must not make dead letters.
fn lacks_feature(format: Format) -> Error {
    Error::registry_refusal(format!("a schema is {format}, and milena-registry lacks that feature"))
}

impl Reader {
    #[cfg_attr(not(feature = "protobuf"), allow(unused_variables))]
    fn record_name(&self, payload: Payload<'_>) -> Result<Option<String>> {
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(reader) => Ok(reader.record_name()),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(reader) => reader.record_name(payload).map(Some),
            #[cfg(feature = "json-schema")]
            Self::Json(_) => Ok(None),
        }
    }

    fn read<T: DeserializeOwned>(&self, payload: Payload<'_>) -> Result<T> {
        #[cfg(any(feature = "avro", feature = "protobuf"))]
        let parse = |json: &[u8]| serde_json::from_slice(json).map_err(Error::invalid_data);
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(reader) => parse(&reader.read_as_json(payload.bytes)?),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(reader) => parse(&reader.read(payload)?),
            #[cfg(feature = "json-schema")]
            Self::Json(checker) => checker.read(payload),
        }
    }
}

impl Writer {
    fn write(&self, json: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(writer) => writer.write_json(json, bytes),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(writer) => writer.write(json, bytes),
            #[cfg(feature = "json-schema")]
            Self::Json(checker) => checker.check(json).map(|()| bytes.extend_from_slice(json)),
        }
    }
}

//! What the codecs of all formats share: finding a record's schema, and choosing one to write under.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use milena::typed::{Input, Output, Part};
use milena::{Error, ErrorKind, Result};

use crate::cache::{Cache, Loaded};
use crate::frame::{self, Payload, Stamp};
use crate::references::{Resolved, about};
use crate::{Format, Registered, Registration, Registry, Schema, SchemaId, SubjectStrategy};

/// Prepares schemas for one kind of codec. That happens once for each, and not for each record.
pub(crate) trait Compiler: Clone + Send + Sync + 'static {
    /// The only format that it takes, or `None` for any.
    const FORMAT: Option<Format>;
    /// Whether the codec's own schema has a part in reading.
    const READS_WITH_OWN_SCHEMA: bool = false;

    type Reader: Send + Sync + 'static;
    type Writer: Send + Sync + 'static;

    fn reader(&self, written: &Resolved, own: Option<&Resolved>) -> Result<Self::Reader>;

    fn writer(&self, schema: &Resolved) -> Result<Self::Writer>;

    /// Finds the mistakes that only some records would meet. The application can mend those in its own
    /// schema, and must live with them in one that is registered.
    fn check_own(_: &Self::Writer) -> Result<()> {
        Ok(())
    }

    /// The name for subjects, if the schema gives one. Without a schema the codec may still know it.
    fn record_name(&self, own: Option<&Self::Writer>) -> Option<String>;

    fn message_indexes(_: &Self::Writer) -> &[u8] {
        &[]
    }
}

/// What a codec has been told. What is `None` here comes from the registry's properties.
#[derive(Clone)]
pub(crate) struct Choices<C> {
    pub(crate) registry: Registry,
    pub(crate) compiler: C,
    pub(crate) schema: Option<Schema>,
    pub(crate) strategy: Option<SubjectStrategy>,
    pub(crate) registration: Option<Registration>,
    pub(crate) has_id_in_header: Option<bool>,
}

pub(crate) struct Codec<C: Compiler> {
    choices: Arc<Choices<C>>,
    readers: Cache<SchemaId, C::Reader>,
    /// The first few readers are kept here too, for good. Most topics have no more, and finding one
    /// here takes none of the atomic writes that reading the cache does.
    first_readers: Box<[FirstReader<C::Reader>]>,
    /// By topic.
    key_writers: Cache<Arc<str>, Stamped<C::Writer>>,
    value_writers: Cache<Arc<str>, Stamped<C::Writer>>,
}

type FirstReader<R> = OnceLock<(SchemaId, Arc<R>)>;

struct Stamped<W> {
    writer: W,
    stamp: Stamp,
}

impl<C: Compiler> Codec<C> {
    pub(crate) fn new(registry: &Registry, compiler: C) -> Arc<Self> {
        Self::of(Choices {
            registry: registry.clone(),
            compiler,
            schema: None,
            strategy: None,
            registration: None,
            has_id_in_header: None,
        })
    }

    /// A codec with other choices, and so with caches of its own.
    pub(crate) fn with(&self, change: impl FnOnce(&mut Choices<C>)) -> Arc<Self> {
        let mut choices = Choices::clone(&self.choices);
        change(&mut choices);
        Self::of(choices)
    }

    fn of(choices: Choices<C>) -> Arc<Self> {
        let settings = choices.registry.settings();
        let lifetime = settings.latest_lifetime.filter(|_| choices.writes_under_latest());
        Arc::new(Self {
            readers: Cache::new(settings.capacity, None),
            first_readers: (0..(settings.capacity / 100).min(8)).map(|_| OnceLock::new()).collect(),
            key_writers: Cache::new(settings.capacity, lifetime),
            value_writers: Cache::new(settings.capacity, lifetime),
            choices: Arc::new(choices),
        })
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.choices.registry
    }

    /// `None` if the record's schema has yet to be fetched, or if anything is wrong.
    #[inline]
    pub(crate) fn decode_now<T>(
        &self,
        input: &Input<'_>,
        read: impl FnOnce(&C::Reader, Payload<'_>) -> Result<T>,
    ) -> Option<T> {
        let (id, payload) = frame::read(input).ok()?;
        let cached;
        let reader = match self.first_readers.iter().map_while(OnceLock::get).find(|it| it.0 == id)
        {
            Some((_, reader)) => reader,
            None => {
                cached = self.readers.read(&id, Arc::clone).ok()?;
                &cached
            }
        };
        read(reader, payload).ok()
    }

    pub(crate) async fn decode<T>(
        &self,
        input: Input<'_>,
        read: impl FnOnce(&C::Reader, Payload<'_>) -> Result<T>,
    ) -> Result<T> {
        let (id, payload) = frame::read(&input)?;
        let reader = match self.readers.read(&id, Arc::clone) {
            Ok(reader) => reader,
            // The box keeps the future of the usual call small.
            Err(_) => Box::pin(self.readers.get(id, self.choices.clone().load_reader(id))).await?,
        };
        for slot in &self.first_readers {
            if slot.get_or_init(|| (id, reader.clone())).0 == id {
                break;
            }
        }
        read(&reader, payload).map_err(|error| under(id, error))
    }

    #[inline]
    pub(crate) async fn encode(
        &self,
        output: &mut Output<'_>,
        write: impl FnOnce(&C::Writer, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (topic, part) = (output.topic(), output.part());
        let write = |stamped: &Arc<Stamped<C::Writer>>| {
            stamped.stamp.write(output);
            write(&stamped.writer, output.bytes())?;
            frame::check_size(output.bytes().len())
        };
        let writers = if part == Part::Key { &self.key_writers } else { &self.value_writers };
        let write = match writers.read(topic, write) {
            Ok(written) => return written,
            Err(write) => write,
        };
        let topic = Arc::<str>::from(topic);
        let load = self.choices.clone().load_writer(topic.clone(), part);
        let stamped = Box::pin(writers.get(topic, load)).await?;
        write(&stamped)
    }
}

impl<C: Compiler> Choices<C> {
    async fn load_reader(self: Arc<Self>, id: SchemaId) -> Result<Loaded<C::Reader>> {
        let own = match C::READS_WITH_OWN_SCHEMA {
            // A mistake in it would otherwise fail every record, and make a dead letter of each.
            true => self.own().await.map_err(|error| match error.kind() {
                ErrorKind::Schema => Error::registry_refusal(error),
                _ => error,
            })?,
            false => None,
        };
        let written = self.registry.resolve_id(id).await?;
        let own = own.as_ref().map(|(resolved, _)| resolved);
        let reader = compile::<C, _>(&written, || self.compiler.reader(&written, own));
        let reader = reader.map_err(|error| about(format_args!("schema {id}"), error))?;
        Ok((Arc::new(reader), written.size + own.map_or(0, |own| own.size)))
    }

    async fn load_writer(
        self: Arc<Self>,
        topic: Arc<str>,
        part: Part,
    ) -> Result<Loaded<Stamped<C::Writer>>> {
        let own = self.own().await?;
        let subject = self.subject(&topic, part, own.as_ref().map(|(_, writer)| writer))?;
        let wants_guid = self
            .has_id_in_header
            .unwrap_or(self.registry.settings().of_part(part).has_id_in_header);
        let (id, (resolved, writer)) = match self.schema.as_ref().zip(own) {
            Some((schema, own)) if !self.writes_under_latest() => {
                (self.id_of(schema, &subject, wants_guid).await?, own)
            }
            _ => {
                let latest = self.registry.latest(&subject).await?;
                let which = format!("version {} of {subject}", latest.version());
                let compiled = self.compile_writer(latest.schema()).await;
                (id_to_write(&latest, wants_guid)?, compiled.map_err(|error| about(which, error))?)
            }
        };
        let stamp = Stamp::new(id, C::message_indexes(&writer));
        Ok((Arc::new(Stamped { writer, stamp }), resolved.size))
    }

    async fn own(&self) -> Result<Option<(Resolved, C::Writer)>> {
        let Some(schema) = &self.schema else { return Ok(None) };
        let compiled = self.compile_writer(schema).await;
        let checked = compiled.and_then(|own| C::check_own(&own.1).map(|()| Some(own)));
        checked.map_err(|error| about("the codec's own schema", error))
    }

    async fn compile_writer(&self, schema: &Schema) -> Result<(Resolved, C::Writer)> {
        let resolved = self.registry.resolve(schema).await?;
        let writer = compile::<C, _>(&resolved, || self.compiler.writer(&resolved))?;
        Ok((resolved, writer))
    }

    async fn id_of(&self, schema: &Schema, subject: &str, wants_guid: bool) -> Result<SchemaId> {
        if self.registration() == Registration::Register {
            let id = self.registry.register(subject, schema).await?;
            if !wants_guid {
                return Ok(id.into());
            }
        }
        let found = self.registry.look_up(subject, schema).await?.ok_or_else(|| {
            Error::schema(format!("the codec's schema is not registered under {subject}"))
        })?;
        id_to_write(&found, wants_guid)
    }

    fn subject(&self, topic: &str, part: Part, own: Option<&C::Writer>) -> Result<String> {
        let name = || {
            self.compiler.record_name(own).ok_or_else(|| {
                Error::schema(
                    "the subject needs the record's name, so the codec needs a schema that has a \
                     name or a title",
                )
            })
        };
        match self.strategy.as_ref().unwrap_or(&self.registry.settings().of_part(part).strategy) {
            SubjectStrategy::Topic => Ok(format!("{topic}-{part}")),
            SubjectStrategy::Record => name(),
            SubjectStrategy::TopicRecord => Ok(format!("{topic}-{}", name()?)),
            SubjectStrategy::Fixed(subject) => Ok(subject.clone()),
        }
    }

    fn registration(&self) -> Registration {
        self.registration.unwrap_or(self.registry.settings().registration)
    }

    fn writes_under_latest(&self) -> bool {
        self.schema.is_none() || self.registration() == Registration::Latest
    }
}

fn id_to_write(registered: &Registered, wants_guid: bool) -> Result<SchemaId> {
    let has_none = || Error::registry_refusal("it has no GUIDs, so an id cannot go in a header");
    if wants_guid { registered.guid().ok_or_else(has_none) } else { Ok(registered.id().into()) }
}

/// The parsers are other crates', and the text may be anyone's who can register a schema.
pub(crate) fn compile<C: Compiler, T>(
    schema: &Resolved,
    compile: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(wanted) = C::FORMAT.filter(|wanted| *wanted != schema.format) {
        return Err(Error::schema(format!(
            "it is {}, and this codec is for {wanted}",
            schema.format
        )));
    }
    catch_unwind(AssertUnwindSafe(compile))
        .unwrap_or_else(|_| Err(Error::schema("its parser panicked")))
}

#[cold]
fn under(id: SchemaId, error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData => Error::invalid_data(format_args!("under schema {id}: {error}")),
        _ => about(format_args!("schema {id}"), error),
    }
}

/// The methods and traits that every public codec has. Its field `codec` is an `Arc<Codec>`.
macro_rules! shared_methods {
    ($name:ident, decoded by $read:path where T: $($bounds:tt)+) => {
        impl<T: $($bounds)+ + 'static> milena::typed::Decode for $name<T> {
            type Value = T;

            async fn decode(&self, input: milena::typed::Input<'_>) -> milena::Result<T> {
                self.codec.decode(input, $read).await
            }

            #[inline]
            fn decode_now(&self, input: &milena::typed::Input<'_>) -> Option<T> {
                self.codec.decode_now(input, $read)
            }
        }

        impl<T> $name<T> {
            /// Gives the codec a schema of its own, which it registers and writes under. Without one
            /// it writes under its subject's latest.
            #[must_use]
            pub fn schema(self, schema: $crate::Schema) -> Self {
                Self { codec: self.codec.with(|it| it.schema = Some(schema)), ..self }
            }

            /// Chooses the subject to write under, in place of the `subject.name.strategy` properties.
            #[doc(alias("key.subject.name.strategy", "value.subject.name.strategy"))]
            #[must_use]
            pub fn subject_strategy(self, strategy: $crate::SubjectStrategy) -> Self {
                Self { codec: self.codec.with(|it| it.strategy = Some(strategy)), ..self }
            }

            /// Chooses how the id is found, in place of `auto.register.schemas` and
            /// `use.latest.version`.
            #[doc(alias("auto.register.schemas", "use.latest.version"))]
            #[must_use]
            pub fn registration(self, registration: $crate::Registration) -> Self {
                Self { codec: self.codec.with(|it| it.registration = Some(registration)), ..self }
            }

            /// Whether to write the schema's GUID in a header, and no prefix, in place of the
            /// `schema.id.serializer` properties. Both forms are always read.
            #[doc(alias("key.schema.id.serializer", "value.schema.id.serializer"))]
            #[must_use]
            pub fn id_in_header(self, is_in_header: bool) -> Self {
                Self {
                    codec: self.codec.with(|it| it.has_id_in_header = Some(is_in_header)),
                    ..self
                }
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self { codec: self.codec.clone(), ..*self }
            }
        }

        impl<T> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(self.codec.registry()).finish()
            }
        }
    };
}

pub(crate) use shared_methods;

//! The client of a registry.

use std::fmt;
use std::sync::Arc;

use milena::registry::Transport;
use milena::{Config, Error, Result};

use crate::api::Api;
use crate::cache::Cache;
use crate::references::{self, MissingImports, Resolved, about};
use crate::settings::Settings;
use crate::{Registered, RegistryBuilder, Schema, SchemaId};

/// A client of a schema registry. Clones, and the codecs made from them, share one cache.
///
/// Its own methods always ask the registry, work on any executor, and are cancel-safe. An error has
/// the kind [`Schema`](milena::ErrorKind::Schema) if it is about what was asked for, and
/// [`Registry`](milena::ErrorKind::Registry) if the registry is down or refuses the client.
///
/// ```no_run
/// # async fn example() -> milena::Result<()> {
/// use milena_registry::{Registry, Schema};
///
/// let registry = Registry::new("http://localhost:8081")?;
/// let id = registry.register("names-value", &Schema::avro(r#""string""#)).await?;
/// let latest = registry.latest("names-value").await?;
/// println!("version {} is {}", latest.version(), latest.schema().text());
/// # Ok(()) }
/// ```
#[doc(alias = "SchemaRegistryClient")]
#[derive(Clone)]
pub struct Registry(Arc<Inner>);

struct Inner {
    api: Api,
    settings: Settings,
    by_id: Cache<SchemaId, Resolved>,
}

impl Registry {
    /// A client of the registry at `url`, which may hold a user and password. It sends nothing yet.
    pub fn new(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().url(url).build()
    }

    /// For logins, TLS and properties.
    pub fn builder() -> RegistryBuilder {
        Config::new().into()
    }

    /// The names of all subjects, in order.
    pub async fn subjects(&self) -> Result<Vec<String>> {
        let mut subjects = self.api().subjects().await?;
        subjects.sort();
        Ok(subjects)
    }

    /// The versions that a subject has, in order.
    pub async fn versions(&self, subject: &str) -> Result<Vec<i32>> {
        let mut versions =
            self.api().versions(subject).await?.ok_or_else(|| no_subject(subject))?;
        versions.sort_unstable();
        Ok(versions)
    }

    /// One version of a subject.
    pub async fn version(&self, subject: &str, version: i32) -> Result<Registered> {
        let lacking =
            || Error::schema(format!("the registry has no version {version} of {subject}"));
        self.api().version(subject, version).await?.ok_or_else(lacking)
    }

    /// The latest version of a subject.
    pub async fn latest(&self, subject: &str) -> Result<Registered> {
        self.api().version(subject, -1).await?.ok_or_else(|| no_subject(subject))
    }

    /// The schema that has this id or GUID.
    pub async fn schema(&self, id: impl Into<SchemaId>) -> Result<Schema> {
        fetch(self.api(), id.into()).await
    }

    /// Makes the schema the subject's next version, unless it is one already, and gives its id. Its
    /// [imports](Schema::import) are registered first.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<u32> {
        let registered = async {
            let schema = self.with_references(schema, MissingImports::Register).await?;
            self.api().register(subject, &schema).await
        };
        (registered.await).map_err(|error| {
            about(format_args!("cannot register the schema under {subject}"), error)
        })
    }

    /// The version of the subject that has this schema, if one has. Its [imports](Schema::import)
    /// must be registered.
    pub async fn look_up(&self, subject: &str, schema: &Schema) -> Result<Option<Registered>> {
        let schema = self.with_references(schema, MissingImports::Refuse).await?;
        self.api().look_up(subject, &schema).await
    }

    /// Whether the subject's rule of compatibility would let the schema be its next version. It
    /// changes nothing, so the schema's [imports](Schema::import) must be registered.
    pub async fn check(&self, subject: &str, schema: &Schema) -> Result<Compatibility> {
        let schema = self.with_references(schema, MissingImports::Refuse).await?;
        self.api().check(subject, &schema).await
    }

    pub(crate) fn over(transport: Transport) -> Result<Self> {
        let settings = Settings::of(&transport)?;
        let api = Api::new(transport, settings.normalizes);
        Ok(Self(Arc::new(Inner { api, by_id: Cache::new(settings.capacity, None), settings })))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) async fn resolve(&self, schema: &Schema) -> Result<Resolved> {
        references::resolve(self.api(), schema).await
    }

    /// From the cache, if it is there.
    pub(crate) async fn resolve_id(&self, id: SchemaId) -> Result<Arc<Resolved>> {
        let api = self.api().clone();
        let load = async move {
            let resolved = references::resolve(&api, &fetch(&api, id).await?).await;
            let resolved = resolved.map_err(|error| about(format_args!("schema {id}"), error))?;
            let size = resolved.size;
            Ok((Arc::new(resolved), size))
        };
        self.0.by_id.get(id, load).await
    }

    async fn with_references(&self, schema: &Schema, missing: MissingImports) -> Result<Schema> {
        references::with_references(self.api(), schema, missing).await
    }

    fn api(&self) -> &Api {
        &self.0.api
    }
}

async fn fetch(api: &Api, id: SchemaId) -> Result<Schema> {
    api.schema(id).await?.ok_or_else(|| Error::schema(format!("the registry has no schema {id}")))
}

fn no_subject(subject: &str) -> Error {
    Error::schema(format!("the registry has no subject {subject}"))
}

/// Shows the hosts and ports.
impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(self.api()).finish()
    }
}

/// The outcome of [`Registry::check`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Compatibility {
    is_compatible: bool,
    messages: Vec<String>,
}

impl Compatibility {
    pub(crate) fn new(is_compatible: bool, messages: Vec<String>) -> Self {
        Self { is_compatible, messages }
    }

    /// Whether the schema could be registered.
    pub fn is_compatible(&self) -> bool {
        self.is_compatible
    }

    /// The registry's reasons, if it gives any.
    pub fn messages(&self) -> &[String] {
        &self.messages
    }
}

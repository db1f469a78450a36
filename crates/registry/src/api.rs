//! The requests and answers of Confluent's REST API.

use std::fmt;

use milena::registry::Transport;
use milena::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Compatibility, Format, Registered, Schema, SchemaId};

/// One request each, with no cache. `None` is the registry's word that it has no such thing.
#[derive(Clone)]
pub(crate) struct Api {
    transport: Transport,
    normalizes: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaAnswer {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<ReferenceAnswer>>,
}

#[derive(Deserialize)]
struct ReferenceAnswer {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct VersionAnswer {
    subject: String,
    version: i32,
    id: u32,
    guid: Option<String>,
    #[serde(flatten)]
    schema: SchemaAnswer,
}

#[derive(Deserialize)]
struct IdAnswer {
    id: u32,
}

#[derive(Deserialize)]
struct CompatibilityAnswer {
    is_compatible: bool,
    messages: Option<Vec<String>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ErrorAnswer {
    error_code: i64,
    message: String,
}

enum Answer<T> {
    Found(T),
    NotFound,
    /// The registry lacks this part of the API, or the URL leads to something else.
    NoSuchPath,
}

impl<T> Answer<T> {
    /// A wrong URL must not pass for a registry that lacks every schema, or each record would become
    /// a dead letter.
    fn found(self) -> Result<Option<T>> {
        match self {
            Self::Found(answer) => Ok(Some(answer)),
            Self::NotFound => Ok(None),
            Self::NoSuchPath => Err(Error::registry_refusal(
                "it answered HTTP 404, and not as a registry does; check the path in its URL, which \
                 for Apicurio ends in /apis/ccompat/v7 or v6",
            )),
        }
    }
}

impl Api {
    pub(crate) fn new(transport: Transport, normalizes: bool) -> Self {
        Self { transport, normalizes }
    }

    pub(crate) async fn subjects(&self) -> Result<Vec<String>> {
        Ok(self.get(&["subjects"]).await?.found()?.unwrap_or_default())
    }

    pub(crate) async fn versions(&self, subject: &str) -> Result<Option<Vec<i32>>> {
        self.get(&["subjects", subject, "versions"]).await?.found()
    }

    /// -1 is the latest.
    pub(crate) async fn version(&self, subject: &str, version: i32) -> Result<Option<Registered>> {
        let version = if version == -1 { "latest".to_owned() } else { version.to_string() };
        let answer = self.get(&["subjects", subject, "versions", &version]).await?;
        answer.found()?.map(VersionAnswer::read).transpose()
    }

    pub(crate) async fn schema(&self, id: SchemaId) -> Result<Option<Schema>> {
        let kind = match id {
            // A registry would not even parse such a path.
            SchemaId::Id(id) if i32::try_from(id).is_err() => return Ok(None),
            SchemaId::Id(_) => "ids",
            SchemaId::Guid(_) => "guids",
        };
        let answer = match self.get(&["schemas", kind, &id.to_string()]).await? {
            // If it is a registry all the same, it is one without GUIDs.
            Answer::NoSuchPath if kind == "guids" => self.subjects().await.map(|_| None)?,
            answer => answer.found()?,
        };
        answer.map(SchemaAnswer::read).transpose()
    }

    /// Like the next two, it takes a schema whose imports have been made references.
    pub(crate) async fn register(&self, subject: &str, schema: &Schema) -> Result<u32> {
        let answer = self.post(&["subjects", subject, "versions"], self.query(), schema).await?;
        let lacking = || Error::schema("the registry lacks a schema that this one refers to");
        answer.found()?.map(|IdAnswer { id }| id).ok_or_else(lacking)
    }

    pub(crate) async fn look_up(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<Option<Registered>> {
        let answer = self.post(&["subjects", subject], self.query(), schema).await?;
        let read = |mut found: VersionAnswer| {
            // Apicurio leaves the format out here, which elsewhere means Avro.
            found.schema.schema_type = Some(schema.format().name().to_owned());
            found.read()
        };
        answer.found()?.map(read).transpose()
    }

    pub(crate) async fn check(&self, subject: &str, schema: &Schema) -> Result<Compatibility> {
        let path = ["compatibility", "subjects", subject, "versions", "latest"];
        let query = Some("verbose=true");
        // The shorter path checks as many versions as the subject's rule asks for. Older registries
        // have only the longer.
        let answer = match self.post(&path[..4], query, schema).await? {
            Answer::NoSuchPath => self.post(&path, query, schema).await?,
            answer => answer,
        };
        Ok(match answer.found()? {
            Some(CompatibilityAnswer { is_compatible, messages }) => {
                Compatibility::new(is_compatible, messages.unwrap_or_default())
            }
            None => Compatibility::new(true, vec![format!("{subject} has no version yet")]),
        })
    }

    fn query(&self) -> Option<&'static str> {
        self.normalizes.then_some("normalize=true")
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Answer<T>> {
        read(self.transport.request(path, None, None).await?)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<&'static str>,
        schema: &Schema,
    ) -> Result<Answer<T>> {
        let mut body = json!({"schema": schema.text()});
        // Registries from before the other formats refuse the fields that came with them.
        if schema.format() != Format::Avro {
            body["schemaType"] = schema.format().name().into();
        }
        if !schema.references().is_empty() {
            body["references"] = (schema.references().iter())
                .map(|it| json!({"name": it.name(), "subject": it.subject(), "version": it.version()}))
                .collect();
        }
        read(self.transport.request(path, query, Some(body.to_string().into_bytes())).await?)
    }
}

fn read<T: DeserializeOwned>((status, body): (u16, Vec<u8>)) -> Result<Answer<T>> {
    if (200..300).contains(&status) {
        return serde_json::from_slice(&body).map(Answer::Found).map_err(|_| {
            Error::registry_refusal("its answer is not a registry's; check the URL and its path")
        });
    }
    let ErrorAnswer { error_code, message } = serde_json::from_slice(&body).unwrap_or_default();
    match status {
        404 if (40400..40500).contains(&error_code) => Ok(Answer::NotFound),
        404 | 405 => Ok(Answer::NoSuchPath),
        409 => Err(Error::schema(format!("it is incompatible with an earlier version: {message}"))),
        422 => Err(Error::schema(format!("the registry refuses it: {message}"))),
        _ => {
            Err(Error::registry_refusal(format!("it answered HTTP {status} {message}").trim_end()))
        }
    }
}

impl SchemaAnswer {
    fn read(self) -> Result<Schema> {
        let name = self.schema_type.as_deref().unwrap_or(Format::Avro.name());
        let format = Format::ALL.into_iter().find(|format| format.name() == name);
        let format = format.ok_or_else(|| Error::schema(format!("no codec reads {name:?}")))?;
        Ok((self.references.into_iter().flatten())
            .fold(Schema::new(format, self.schema), |schema, it| {
                schema.reference(it.name, it.subject, it.version)
            }))
    }
}

impl VersionAnswer {
    fn read(self) -> Result<Registered> {
        let Self { subject, version, id, guid, schema } = self;
        let guid =
            guid.and_then(|text| text.parse().ok()).filter(|it| matches!(it, SchemaId::Guid(_)));
        Ok(Registered { subject, version, id, guid, schema: schema.read()? })
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.transport.fmt(f)
    }
}

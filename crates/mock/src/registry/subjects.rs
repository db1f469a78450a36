//! What a registry holds.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use uuid::Uuid;

/// Each GUID is this with the schema's id in its last digits.
const GUID_BASE: u128 = 0x6d69_6c65_6e61_4000_8000_0000_0000_0000;

#[derive(Debug)]
pub(super) struct Content {
    format: String,
    text: String,
    references: Vec<Value>,
    /// The text as JSON, where it is that, so that spacing makes no difference.
    canonical: Value,
}

impl Content {
    pub(super) fn new(format: &str, text: &str, references: Vec<Value>) -> Self {
        let canonical = serde_json::from_str(text).unwrap_or_else(|_| json!([text]));
        Self { format: format.to_owned(), text: text.to_owned(), references, canonical }
    }

    pub(super) fn references(&self) -> &[Value] {
        &self.references
    }

    fn is_same(&self, other: &Self) -> bool {
        (&self.format, &self.canonical, &self.references)
            == (&other.format, &other.canonical, &other.references)
    }
}

/// Ids and versions count from 1.
#[derive(Debug, Default)]
pub(super) struct Subjects {
    schemas: Vec<Content>,
    /// The id of each version.
    versions: BTreeMap<String, Vec<u32>>,
    closed: BTreeSet<String>,
}

impl Subjects {
    pub(super) fn names(&self) -> Vec<&String> {
        self.versions.keys().collect()
    }

    /// How many versions it has, if there is such a subject.
    pub(super) fn count(&self, subject: &str) -> Option<usize> {
        self.versions.get(subject).map(Vec::len)
    }

    pub(super) fn add(&mut self, subject: &str, content: Content) -> u32 {
        let id = self.id_of(&content).unwrap_or_else(|| {
            self.schemas.push(content);
            self.schemas.len() as u32
        });
        let versions = self.versions.entry(subject.to_owned()).or_default();
        if !versions.contains(&id) {
            versions.push(id);
        }
        id
    }

    pub(super) fn close(&mut self, subject: &str) {
        self.closed.insert(subject.to_owned());
    }

    pub(super) fn accepts(&self, subject: &str, content: &Content) -> bool {
        !self.closed.contains(subject) || self.version_of(subject, content).is_some()
    }

    pub(super) fn version_of(&self, subject: &str, content: &Content) -> Option<usize> {
        let id = self.id_of(content)?;
        Some(self.versions.get(subject)?.iter().position(|&it| it == id)? + 1)
    }

    /// As the API describes a schema.
    pub(super) fn by_id(&self, id: u32) -> Option<Value> {
        let content = self.schemas.get((id as usize).checked_sub(1)?)?;
        Some(json!({
            "id": id,
            "guid": Uuid::from_u128(GUID_BASE + u128::from(id)).to_string(),
            "schemaType": content.format,
            "schema": content.text,
            "references": content.references,
        }))
    }

    pub(super) fn by_guid(&self, guid: Uuid) -> Option<Value> {
        self.by_id(guid.as_u128().checked_sub(GUID_BASE)?.try_into().ok()?)
    }

    pub(super) fn by_version(&self, subject: &str, version: usize) -> Option<Value> {
        let mut schema = self.by_id(*self.versions.get(subject)?.get(version.checked_sub(1)?)?)?;
        (schema["subject"], schema["version"]) = (subject.into(), version.into());
        Some(schema)
    }

    fn id_of(&self, content: &Content) -> Option<u32> {
        self.schemas.iter().position(|it| it.is_same(content)).map(|index| index as u32 + 1)
    }
}

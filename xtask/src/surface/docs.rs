//! Finding things in rustdoc's JSON, across the crates that re-export each other.

use std::collections::BTreeMap;

use serde_json::Value;

/// The names under which rdkafka exports C enums that `rdkafka-sys` defines under others.
const EXPORTED_AS: &[(&str, &str)] = &[
    ("rd_kafka_ConfigSource_t", "RDKafkaConfigSource"),
    ("rd_kafka_ResourceType_t", "RDKafkaResourceType"),
    ("rd_kafka_admin_op_t", "RDKafkaAdminOp"),
    ("rd_kafka_conf_res_t", "RDKafkaConfRes"),
    ("rd_kafka_resp_err_t", "RDKafkaRespErr"),
    ("rd_kafka_type_t", "RDKafkaType"),
];

/// The JSON of some crates, by the crate's name.
pub(super) type Docs = BTreeMap<String, Value>;

/// One crate, within which an id has a meaning.
#[derive(Clone, Copy)]
pub(super) struct Crate<'a> {
    docs: &'a Docs,
    json: &'a Value,
}

impl<'a> Crate<'a> {
    pub(super) fn named(docs: &'a Docs, name: &str) -> Option<Self> {
        Some(Self { docs, json: docs.get(name)? })
    }

    pub(super) fn root(self) -> &'a Value {
        &self.json["index"][self.json["root"].to_string()]
    }

    /// The item with this id and the crate that defines it, if that is one of the documented.
    pub(super) fn item(self, id: &Value) -> Option<(Self, &'a Value)> {
        let id = id.to_string();
        if let Some(item) = self.json["index"].get(&id) {
            return Some((self, item));
        }
        let summary = &self.json["paths"][&id];
        let home = Self::named(self.docs, summary["path"][0].as_str()?)?;
        let (id, _) = home.json["paths"].as_object()?.iter().find(|(_, other)| {
            other["path"] == summary["path"] && other["kind"] == summary["kind"]
        })?;
        Some((home, home.json["index"].get(id)?))
    }

    /// The items of this crate with these ids. Private ones have none.
    pub(super) fn items(self, ids: &'a Value) -> impl Iterator<Item = &'a Value> {
        list(ids).filter_map(move |id| self.json["index"].get(id.to_string()))
    }

    /// The name of what a path refers to, whatever it was imported as.
    pub(super) fn name_of(self, path: &'a Value) -> &'a str {
        let defined = list(&self.json["paths"][path["id"].to_string()]["path"]).last().map(text);
        let name = defined.or(text(&path["path"]).rsplit("::").next()).unwrap_or_default();
        EXPORTED_AS.iter().find(|(c_name, _)| *c_name == name).map_or(name, |(_, name)| name)
    }
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The name and content of an enum's variant, as serde writes it.
pub(super) fn tagged(value: &Value) -> (&str, &Value) {
    let entry = value.as_object().and_then(|object| object.iter().next());
    entry.map_or((text(value), &Value::Null), |(kind, inner)| (kind, inner))
}

//! Kafka's message schemas: the JSON files in the `kafka-clients` jar.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(super) struct Message {
    pub(super) api_key: Option<i64>,
    pub(super) flexible_from: Option<i16>,
    pub(super) body: Struct,
}

pub(super) struct Struct {
    pub(super) name: String,
    pub(super) fields: Vec<Field>,
}

pub(super) struct Field {
    pub(super) first_version: i16,
    pub(super) last_version: Option<i16>,
    pub(super) tag: Option<u64>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Fixed(usize),
    Str,
    Blob,
    Array(Box<Kind>),
    Struct(Struct),
    Optional(Struct),
}

pub(super) fn load(directory: &Path, name: &str) -> Result<Message> {
    let path = directory.join(format!("{name}.json"));
    let text = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    parse(&text).with_context(|| format!("in the schema of {name}"))
}

fn parse(text: &str) -> Result<Message> {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let root: Value = serde_json::from_str(&lines.join("\n"))?;
    let flexible_from = match string(&root, "flexibleVersions")? {
        "none" => None,
        range => Some(versions(range)?.0),
    };
    let body = structure(string(&root, "name")?, &root, &root)?;
    Ok(Message { api_key: root["apiKey"].as_i64(), flexible_from, body })
}

/// The fields are given in place, or else among the message's common structures.
fn structure(name: &str, owner: &Value, root: &Value) -> Result<Struct> {
    let common = || {
        let mut common = root["commonStructs"].as_array()?.iter();
        common.find(|candidate| candidate["name"] == name)?["fields"].as_array()
    };
    let fields = owner["fields"].as_array().or_else(common);
    let fields = fields.with_context(|| format!("{name} is not defined"))?;
    let fields = fields.iter().map(|json| field(json, root)).collect::<Result<_>>()?;
    Ok(Struct { name: name.to_owned(), fields })
}

fn field(json: &Value, root: &Value) -> Result<Field> {
    let name = string(json, "name")?;
    let tag = json["tag"].as_u64();
    // The schemas allow these, but no message that we use has them, so the tables cannot say them.
    ensure!(json["flexibleVersions"].is_null(), "{name} has flexible versions of its own");
    ensure!(
        tag.is_none() || json["taggedVersions"] == json["versions"],
        "{name} is tagged in only some of its versions"
    );
    let kind = match kind(string(json, "type")?, json, root)? {
        Kind::Struct(inner) if !json["nullableVersions"].is_null() => {
            ensure!(
                tag.is_none() && json["nullableVersions"] == json["versions"],
                "{name} is a structure that is tagged, or nullable in only some of its versions"
            );
            Kind::Optional(inner)
        }
        kind => kind,
    };
    let (first_version, last_version) = versions(string(json, "versions")?)?;
    Ok(Field { first_version, last_version, tag, kind })
}

fn kind(name: &str, field: &Value, root: &Value) -> Result<Kind> {
    Ok(match name {
        "bool" | "int8" => Kind::Fixed(1),
        "int16" | "uint16" => Kind::Fixed(2),
        "int32" | "uint32" => Kind::Fixed(4),
        "int64" | "float64" => Kind::Fixed(8),
        "uuid" => Kind::Fixed(16),
        "string" => Kind::Str,
        "bytes" | "records" => Kind::Blob,
        _ => match name.strip_prefix("[]") {
            Some(element) => Kind::Array(Box::new(kind(element, field, root)?)),
            None => Kind::Struct(structure(name, field, root)?),
        },
    })
}

/// Reads `3+`, `3-5` or `3`.
fn versions(range: &str) -> Result<(i16, Option<i16>)> {
    if let Some(first) = range.strip_suffix('+') {
        return Ok((first.parse()?, None));
    }
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    Ok((first.parse()?, Some(last.parse()?)))
}

fn string<'a>(json: &'a Value, key: &str) -> Result<&'a str> {
    json[key].as_str().with_context(|| format!("{key} is missing from {}", json["name"]))
}

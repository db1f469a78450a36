//! Parsing a schema with `apache-avro`, which is stricter than the registries and their writers.

use apache_avro::Schema;
use apache_avro::error::Details;
use milena::{Error, Result};
use serde_json::{Value, json};

use crate::references::Resolved;

/// Around the number of a character that no name may have.
const ESCAPE: &str = "_mIlEnA_";
/// The attribute that a default is moved to. The parser would hold it against the escaped names, and
/// would refuse a whole schema for a wrong default that no record needs. Registries hold many such.
pub(super) const DEFAULT: &str = "milena.default";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Records were written under it. Its defaults and aliases have no part in reading those.
    WrittenEarlier,
    InUse,
}

/// The imports and then the schema itself. Their names are to be [unescaped](unescape).
///
/// Given a list of schemas, the crate parses them in a random order, and so only sometimes finds a type
/// that another defines inside itself. A record's fields are parsed in order, so they are made those.
pub(super) fn parse(schema: &Resolved, role: Role) -> Result<Vec<Schema>> {
    let invalid =
        |problem: String| Error::schema(format!("it is not a valid Avro schema: {problem}"));
    let mut fields = Vec::new();
    for text in schema.imports.iter().map(|(_, text)| text).chain([&schema.text]) {
        let mut json: Value =
            serde_json::from_str(text).map_err(|error| invalid(error.to_string()))?;
        prepare(&mut json, role, true);
        fields.push(json!({"name": format!("schema{}", fields.len()), "type": json}));
    }
    let all = json!({"type": "record", "name": "SchemaAndItsReferences", "fields": fields});
    match Schema::parse(all).map_err(apache_avro::Error::into_details) {
        Ok(Schema::Record(all)) => Ok(all.fields.into_iter().map(|field| field.schema).collect()),
        Ok(_) => Err(invalid("it is not where it was put".to_owned())),
        Err(Details::ParsePrimitive(name)) => Err(invalid(format!(
            "it does not define the type {}, and has no reference to it",
            unescape(&name)
        ))),
        Err(details) => Err(invalid(unescape(&details.to_string()))),
    }
}

/// Python and Kafka Connect write names such as `order-id`, so those are escaped for the parser. In the
/// name of a type, a dot ends a namespace.
fn prepare(json: &mut Value, role: Role, is_type: bool) {
    match json {
        Value::String(name) => *name = escape(name, is_type),
        Value::Array(items) => items.iter_mut().for_each(|item| prepare(item, role, is_type)),
        Value::Object(object) => {
            if role == Role::WrittenEarlier {
                object.retain(|key, _| key != "default" && key != "aliases");
            }
            if let Some(default) = object.remove("default") {
                object.insert(DEFAULT.to_owned(), default);
            }
            for (key, value) in object {
                match &**key {
                    "type" | "items" | "values" | "namespace" => prepare(value, role, true),
                    "name" | "aliases" => prepare(value, role, is_type),
                    "fields" | "symbols" => prepare(value, role, false),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn escape(name: &str, keeps_dots: bool) -> String {
    let (mut escaped, mut is_first) = (String::new(), true);
    for c in name.chars() {
        match c {
            'a'..='z' | 'A'..='Z' | '_' => escaped.push(c),
            '0'..='9' if !is_first => escaped.push(c),
            '.' if keeps_dots => escaped.push(c),
            _ => escaped += &format!("{ESCAPE}{}{ESCAPE}", u32::from(c)),
        }
        is_first = c == '.';
    }
    escaped
}

pub(super) fn unescape(name: &str) -> String {
    let piece = |(index, piece): (usize, &str)| {
        let escaped = piece.parse().ok().and_then(char::from_u32).filter(|_| index % 2 == 1);
        escaped.map_or_else(|| piece.to_owned(), String::from)
    };
    name.split(ESCAPE).enumerate().map(piece).collect()
}

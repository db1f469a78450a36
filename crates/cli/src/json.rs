//! A record as one line of JSON. `docs/command/json.md` describes the format, and files written in
//! it must keep opening.

mod mistakes;

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use milena::TimestampType;
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub(crate) use self::mistakes::SPLIT_ARRAY;
use crate::consume::Shown;
use crate::registry::Parts;

/// A record as `produce` reads it. An unknown field is an error, since it is most likely data under
/// the wrong name. `K` and `V` are [`Data`], or [`Json`] for a part that is to be encoded.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"value\"")]
#[serde(bound = "K: Deserialize<'de>, V: Deserialize<'de>")]
pub(crate) struct Input<'a, K = Data<'a>, V = Data<'a>> {
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<K>,
    // Naming a function makes the field required: a tombstone must be asked for.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) value: Option<V>,
    /// The parts that `consume --decode` has made JSON of.
    pub(crate) decoded: Option<Parts>,
    pub(crate) key_type: Option<String>,
    pub(crate) value_type: Option<String>,
    #[serde(borrow, default)]
    pub(crate) headers: Vec<Header<'a>>,
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    #[serde(default, rename = "timestamp_type")]
    _timestamp_type: IgnoredAny,
}

impl<'a, K: Deserialize<'a>, V: Deserialize<'a>> Input<'a, K, V> {
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self> {
        // serde would take an array's elements for the fields, in their order.
        let is_array = line.trim_ascii_start().starts_with(b"[");
        ensure!(!is_array, "it starts an array, and not a record in JSON; {SPLIT_ARRAY}");
        parse(line).map_err(|error| mistakes::in_record(line, &error).unwrap_or(error))
    }
}

/// A line, or a part of one.
pub(crate) fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).map_err(|error| mistakes::explain(line, &error))
}

/// Any JSON, as its text.
#[derive(Debug, Deserialize)]
pub(crate) struct Json<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> From<Json<'a>> for milena::producer::Data<'a> {
    fn from(json: Json<'a>) -> Self {
        json.0.get().into()
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum KeyOrValue<'a> {
    Data(Data<'a>),
    Json(&'a RawValue),
}

impl<'a> KeyOrValue<'a> {
    fn of(bytes: Option<&'a [u8]>, json: Option<&'a RawValue>) -> Option<Self> {
        json.map(Self::Json).or(bytes.map(|bytes| Self::Data(bytes.into())))
    }
}

#[derive(Serialize)]
struct Output<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    timestamp_type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    decoded: Option<Parts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_type: Option<&'a str>,
    key: Option<KeyOrValue<'a>>,
    value: Option<KeyOrValue<'a>>,
    #[serde(serialize_with = "serialize_headers")]
    headers: milena::Headers<'a>,
}

/// Appends the record and a newline.
pub(crate) fn write(output: &mut Vec<u8>, shown: &Shown<'_>) -> Result<()> {
    let Shown { record, decoded } = shown;
    let (key, value) = decoded.map_or((None, None), |it| (it.key.as_ref(), it.value.as_ref()));
    let line = Output {
        topic: record.topic(),
        partition: record.partition(),
        offset: record.offset(),
        timestamp: record.timestamp().unwrap_or(-1),
        timestamp_type: match record.timestamp_type() {
            TimestampType::LogAppendTime => "log_append",
            _ => "create",
        },
        decoded: decoded.map(|it| it.parts),
        key_type: key.and_then(|it| it.type_name.as_deref()),
        value_type: value.and_then(|it| it.type_name.as_deref()),
        key: KeyOrValue::of(record.key(), key.map(|it| &*it.json)),
        value: KeyOrValue::of(record.value(), value.map(|it| &*it.json)),
        headers: record.headers(),
    };
    serde_json::to_writer(&mut *output, &line)?;
    output.push(b'\n');
    Ok(())
}

/// The objects of a subcommand's `--json`, one on each line.
pub(crate) fn lines(objects: &[serde_json::Value]) -> Vec<u8> {
    for_terminal(String::from_iter(objects.iter().map(|it| format!("{it}\n"))).as_bytes())
}

/// Escapes the control characters that JSON lets a string hold as they are.
pub(crate) fn for_terminal(json: &[u8]) -> Vec<u8> {
    let mut safe = String::new();
    for character in String::from_utf8_lossy(json).chars() {
        match character {
            '\u{7f}'..='\u{9f}' => safe.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => safe.push(character),
        }
    }
    safe.into_bytes()
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"key\" and a \"value\"")]
pub(crate) struct Header<'a> {
    #[serde(borrow)]
    pub(crate) key: Data<'a>,
    #[serde(borrow)]
    pub(crate) value: Option<Data<'a>>,
}

fn serialize_headers<S: Serializer>(
    headers: &milena::Headers<'_>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(headers.clone().map(|header| Header {
        key: header.key_bytes().into(),
        value: header.value().map(Data::from),
    }))
}

/// Any bytes: a string if they are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Debug)]
pub(crate) struct Data<'a>(Cow<'a, [u8]>);

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
}

impl<'a> From<Data<'a>> for milena::producer::Data<'a> {
    fn from(data: Data<'a>) -> Self {
        match data.0 {
            Cow::Borrowed(bytes) => bytes.into(),
            Cow::Owned(bytes) => bytes.into(),
        }
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry("base64", &BASE64.encode(&self.0))?;
        object.end()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Data<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DataVisitor).map(Self)
    }
}

struct DataVisitor;

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string or {"base64": "..."}, or else --encode"#)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.as_bytes().into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.as_bytes().to_vec().into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let other = || de::Error::invalid_value(de::Unexpected::Other("another object"), &self);
        if object.next_key::<String>()?.as_deref() != Some("base64") {
            return Err(other());
        }
        let encoded: String = object.next_value()?;
        if object.next_key::<IgnoredAny>()?.is_some() {
            return Err(other());
        }
        let bytes = BASE64.decode(encoded);
        bytes.map(Cow::Owned).map_err(|error| de::Error::custom(format!("bad base64: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_could_lose_data_is_refused() {
        for (line, problem) in [
            (r#"{"key":"k"}"#, "missing field `value`"),
            (r#"{"payload":"v","value":null}"#, "unknown field `payload`"),
            (r#"{"value":7}"#, "expected a string or"),
            (r#"{"value":{"id":7}}"#, "expected a string or"),
            (r#"{"value":{"base64":"AA==","id":7}}"#, "expected a string or"),
            (r#"{"value":{"base64":"!"}}"#, "bad base64"),
            (r#"{"value":"v"} {"value":"w"}"#, "trailing characters, at column 15"),
        ] {
            let error = <Input<'_>>::parse(line.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(problem), "{line}: {error}");
        }
    }

    #[test]
    fn a_terminal_gets_the_same_json_without_control_characters() {
        let safe = for_terminal("\"é\u{7f}\u{9b}\"\n".as_bytes());
        assert_eq!(str::from_utf8(&safe), Ok("\"é\\u007f\\u009b\"\n"));
    }
}

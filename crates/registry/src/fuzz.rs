//! What `cargo xtask fuzz` feeds with bytes. Only tests and builds with `--cfg fuzzing` have this.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use milena::typed::{Input, Part};
use milena::{Header, Result};
use prost::Message;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::frame::{self, Payload};
use crate::json_schema::Checker;
use crate::references::Resolved;
use crate::{Format, avro, protobuf};

/// The fields of `milena::fuzz::Target`, which this crate's tests cannot see.
pub type Target = (&'static str, fn() -> Vec<Vec<u8>>, fn(&[u8]) -> bool);

/// `payloads` takes a byte that chooses a format, a letter for a form, and a record or the JSON for
/// one. `schemas` takes a byte that chooses a format, a schema's text, a zero, and a record under it.
pub const TARGETS: [Target; 2] = [("payloads", records, decode), ("schemas", schemas, compile)];

const AVRO: &str = r#"{"type": "record", "name": "Node", "namespace": "a", "fields": [
{"name": "id", "type": "int"},
{"name": "next", "type": ["null", "Node"], "default": null},
{"name": "nulls", "type": {"type": "array", "items": {"type": "array", "items": "null"}}, "default": [[null]]},
{"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["A", "B", "C"]}, "default": "B"},
{"name": "any", "default": {}, "type": {"type": "map", "values": ["null", "boolean", "long", "float",
 "double", "string", "bytes", "Node", {"type": "fixed", "name": "Two", "size": 2},
 {"type": "array", "items": {"type": "record", "name": "Empty", "fields": []}}]}},
{"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, "default": "a"},
{"name": "uuid", "default": null, "type": ["null", {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}]}]}"#;

/// A later version of [`AVRO`], with fields that are moved, renamed, promoted, dropped and added.
const AVRO_OF_READER: &str = r#"{"type": "record", "name": "Node", "namespace": "a", "fields": [
{"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["C", "A"], "default": "A"}},
{"name": "key", "aliases": ["id"], "type": ["null", "double"]},
{"name": "added", "type": {"type": "array", "items": "string"}, "default": ["x"]},
{"name": "any", "type": {"type": "map", "values": ["Node", "double", "bytes", "boolean", "null"]}},
{"name": "next", "type": ["Node", "null"]}]}"#;

const AVRO_VALUE: &str = r#"{"id": 1, "next": {"id": -2, "kind": "C"}, "price": "12.50",
"uuid": "67e55044-10b1-426f-9247-bb680e5fe0c8",
"any": {"a": null, "b": {"long": 3}, "c": 0.5, "d": "text", "e": {"a.Node": {"id": 3}}, "f": true}}"#;

const PROTOBUF: &str = r#"syntax = "proto3"; package a;
import "google/protobuf/any.proto"; import "google/protobuf/duration.proto";
import "google/protobuf/field_mask.proto"; import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
message Node {
  sint64 id = 1; Node next = 2; map<string, Node> named = 3; repeated double numbers = 4 [packed = true];
  oneof choice { bytes raw = 5; Kind kind = 6; Leaf leaf = 7; }
  google.protobuf.Any any = 8; google.protobuf.Timestamp at = 9; google.protobuf.Duration took = 10;
  google.protobuf.Value loose = 11; google.protobuf.FieldMask mask = 12;
  message Leaf { optional fixed32 size = 1; } /* One of two. */ enum Kind { A = 0; B = 1; }
}
message Other { repeated Node nodes = 1; }"#;

const PROTOBUF_VALUE: &str = r#"{"id": "1", "next": {"kind": "B"}, "named": {"a": {"leaf": {"size": 2}}},
"numbers": [0.5, "NaN"], "raw": "AAE=", "any": {"@type": "x/a.Other", "nodes": [{"id": 2}]},
"at": "2020-01-02T03:04:05.006Z", "took": "-1.5s", "loose": {"a": [null, 1, "b"]}, "mask": "a.bC,d"}"#;

const JSON_SCHEMA: &str = r##"{"title": "Node", "type": "object", "required": ["id"], "properties": {
"id": {"type": "integer", "minimum": 0, "multipleOf": 2},
"next": {"oneOf": [{"type": "null"}, {"$ref": "#"}]},
"tags": {"type": "array", "uniqueItems": true, "items": {"anyOf": [{"pattern": "^a+$"}, {"enum": [1]}]}},
"at": {"type": "string", "format": "date-time"}}, "additionalProperties": {"$ref": "#"}}"##;

const JSON_VALUE: &str = r#"{"id": 2, "next": {"id": 4, "next": null}, "tags": ["aa", 1],
"at": "2020-01-02T03:04:05Z", "more": {"id": 0}}"#;

/// In the order of [`Format::ALL`], each schema with a value that fits it.
const EXAMPLES: [(&str, &str); 3] =
    [(AVRO, AVRO_VALUE), (PROTOBUF, PROTOBUF_VALUE), (JSON_SCHEMA, JSON_VALUE)];

static CODECS: LazyLock<[Codec; 3]> = LazyLock::new(|| {
    [0, 1, 2].map(|at| Codec::new(Format::ALL[at], EXAMPLES[at].0).expect("the schema is valid"))
});

/// Asks serde for each kind of thing that [`AVRO`] has.
#[derive(Deserialize)]
#[expect(dead_code)]
struct Node {
    id: i64,
    next: Option<Box<Node>>,
    nulls: Vec<Vec<()>>,
    kind: Kind,
    any: BTreeMap<String, Branch>,
    price: String,
}

#[derive(Deserialize)]
enum Kind {
    A,
    B,
    C,
}

#[derive(Deserialize)]
#[expect(dead_code)]
enum Branch {
    Null,
    Boolean(bool),
    Long(u8),
    Float(f64),
    String(String),
    Bytes(Vec<u8>),
    Node(Box<Node>),
    Two([u8; 2]),
}

enum Codec {
    /// The second reader resolves to [`AVRO_OF_READER`], if the schemas allow that.
    Avro(avro::Reader, Option<Box<avro::Reader>>, avro::Writer),
    Protobuf(protobuf::JsonReader, protobuf::JsonWriter),
    Json(Checker),
}

impl Codec {
    fn new(format: Format, text: &str) -> Result<Self> {
        let resolved = |text: &str| Resolved {
            format,
            text: text.to_owned(),
            imports: Vec::new(),
            size: text.len(),
        };
        let schema = resolved(text);
        Ok(match format {
            Format::Avro => {
                let (reader, writer) =
                    (avro::Reader::new(&schema, None)?, avro::Writer::new(&schema)?);
                let _ =
                    (writer.check_defaults(), avro::Reader::new(&resolved(AVRO), Some(&schema)));
                let resolving = avro::Reader::new(&schema, Some(&resolved(AVRO_OF_READER)));
                Self::Avro(reader, resolving.ok().map(Box::new), writer)
            }
            Format::Protobuf => Self::Protobuf(
                protobuf::JsonReader::new(&schema)?,
                protobuf::JsonWriter::new(&schema, None)?,
            ),
            Format::JsonSchema => Self::Json(Checker::new(&schema, true)?),
        })
    }

    /// Gives JSON.
    fn read(&self, payload: Payload<'_>) -> Result<Vec<u8>> {
        match self {
            Self::Avro(reader, resolving, _) => {
                let _ = (reader.read::<Node>(payload), reader.read::<IgnoredAny>(payload));
                if let Some(resolving) = resolving {
                    let _ =
                        (resolving.read_as_json(payload.bytes), resolving.read::<Value>(payload));
                }
                reader.read_as_json(payload.bytes)
            }
            Self::Protobuf(reader, _) => reader.read(payload),
            Self::Json(checker) => checker.read::<Value>(payload).map(|_| payload.bytes.into()),
        }
    }

    /// Gives what follows the schema's id.
    fn write(&self, json: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Avro(.., writer) => writer.write_json(json, &mut bytes)?,
            Self::Protobuf(_, writer) => {
                bytes.extend(writer.indexes());
                writer.write(json, &mut bytes)?;
            }
            Self::Json(checker) => checker.check(json).map(|()| bytes.extend(json))?,
        }
        Ok(bytes)
    }
}

fn bare(bytes: &[u8]) -> Payload<'_> {
    Payload { bytes, rest_of_header: None }
}

fn example_record(format: usize) -> Vec<u8> {
    CODECS[format].write(EXAMPLES[format].1.as_bytes()).expect("the value fits")
}

fn records() -> Vec<Vec<u8>> {
    let of_format = |at: usize| {
        let (format, record) = (at as u8, example_record(at));
        let indexes = u8::from(Format::ALL[at] == Format::Protobuf);
        [
            [&[format, b'p', 0, 0, 0, 0, 7][..], &record].concat(),
            [&[format, b'h', 17 + indexes, 1][..], &[7; 16], &record].concat(),
            [&[format, b'j'], EXAMPLES[at].1.as_bytes()].concat(),
        ]
    };
    (0..EXAMPLES.len()).flat_map(of_format).collect()
}

/// The id is in a prefix (`p`) or in a header that follows its length (`h`), or there is JSON (`j`).
fn decode(input: &[u8]) -> bool {
    let [format, form, rest @ ..] = input else { return false };
    let codec = &CODECS[usize::from(*format) % CODECS.len()];
    let (header, bytes) = match (form, rest) {
        (b'p', _) => (None, rest),
        (b'h', [length, rest @ ..]) if usize::from(*length) <= rest.len() => {
            let (header, bytes) = rest.split_at((*length).into());
            (Some(Header::new("__value_schema_id", Some(header))), bytes)
        }
        (b'j', _) => return codec.write(rest).is_ok_and(|bytes| codec.read(bare(&bytes)).is_ok()),
        _ => return false,
    };
    let input = Input::new("topic", Part::Value, bytes, header.as_slice());
    let Ok(json) = frame::read(&input).and_then(|(_, payload)| codec.read(payload)) else {
        return false;
    };
    // Avro's JSON reads back without loss, but a writer is stricter than a reader.
    if let (Codec::Avro(reader, ..), Ok(bytes)) = (codec, codec.write(&json)) {
        let again = reader.read_as_json(&bytes).expect("what was written can be read");
        let [json, again] = [json, again].map(|it| serde_json::from_slice::<Value>(&it).ok());
        assert_eq!(json, again);
    }
    true
}

fn schemas() -> Vec<Vec<u8>> {
    let seed =
        |at: usize, text: &str| [&[at as u8], text.as_bytes(), &[0], &example_record(at)].concat();
    let file = protox::file::File::from_source("a.proto", PROTOBUF).expect("the schema is valid");
    let mut descriptor = file.file_descriptor_proto().clone();
    descriptor.source_code_info = None;
    let descriptor = seed(1, &BASE64_STANDARD.encode(descriptor.encode_to_vec()));
    (0..EXAMPLES.len()).map(|at| seed(at, EXAMPLES[at].0)).chain([descriptor]).collect()
}

fn compile(input: &[u8]) -> bool {
    let [format, rest @ ..] = input else { return false };
    let at = usize::from(*format) % EXAMPLES.len();
    let mut parts = rest.splitn(2, |&byte| byte == 0);
    let (text, record) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let Ok(text) = str::from_utf8(text) else { return false };
    let Ok(codec) = Codec::new(Format::ALL[at], text) else { return false };
    let _ = codec.write(EXAMPLES[at].1.as_bytes());
    codec.read(bare(record)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise the fuzzer would spend its time on the first check of each parser.
    #[test]
    fn every_seed_is_sound_and_none_is_once_cut_short() {
        for (name, seeds, run) in TARGETS {
            for seed in seeds() {
                assert!(run(&seed), "{name}: {}", seed.escape_ascii());
                assert!(!run(&seed[..seed.len() / 32]), "{name}: {}", seed.escape_ascii());
            }
        }
    }

    #[test]
    fn the_avro_seed_is_resolved_and_feeds_serde() {
        let Codec::Avro(reader, Some(resolving), _) = &CODECS[0] else { panic!("no resolution") };
        resolving.read_as_json(&example_record(0)).unwrap();
        reader.read::<Node>(bare(&example_record(0))).unwrap();
    }
}

//! From a writer's Avro schema to a reader's.

use milena::ErrorKind::InvalidData;
use milena::Result;
use milena_registry::{Avro, Dynamic};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::avro::record;
use super::{Written, assert_fails, start};

async fn resolve<T: DeserializeOwned + Send + 'static>(
    written: Value,
    value: Value,
    own: Value,
) -> Result<T> {
    let (_mock, registry) = start();
    let written =
        Written::by(&Dynamic::new(&registry).schema(record(written)), &value).await.unwrap();
    let as_json = written.read(&Dynamic::new(&registry).schema(record(own.clone()))).await;
    let typed = written.read(&Avro::<T>::new(&registry).schema(record(own))).await;
    assert_eq!(
        as_json.err().map(|it| it.to_string()),
        typed.as_ref().err().map(|it| it.to_string())
    );
    typed
}

#[derive(Debug, Deserialize)]
struct R<T> {
    a: T,
}

/// For a record of one field.
async fn convert<T>(written: Value, value: Value, own: Value) -> Result<T>
where
    T: DeserializeOwned + Send + 'static,
{
    let resolved =
        resolve::<R<T>>(json!([{"a": written}]), json!({"a": value}), json!([{"a": own}]));
    Ok(resolved.await?.a)
}

#[tokio::test]
async fn fields_are_matched_by_name_or_alias_dropped_and_defaulted() {
    let list = json!({"type": "array", "items": {"type": "map", "values": ["null", "string"]}});
    let written = json!([{"gone": list}, {"b": "string"}, {"old": "int"}, {"a": "boolean"}]);
    let value = json!({"gone": [{"k": "v", "l": null}], "b": "bee", "old": 7, "a": true});
    let own = json!([
        {"added": {"type": list, "default": [{"d": null}]}},
        {"a": "boolean"},
        {"new": {"type": "long", "aliases": ["older", "old"]}},
        {"b": "string"},
        {"thief": {"type": "string", "aliases": ["b"], "default": "none"}},
    ]);
    let expected =
        json!({"added": [{"d": null}], "thief": "none", "a": true, "new": 7, "b": "bee"});
    assert_eq!(resolve::<Value>(written, value, own).await.unwrap(), expected);
}

#[tokio::test]
async fn values_are_promoted_and_move_in_and_out_of_unions() {
    let items = |kind| json!({"type": "array", "items": {"type": "map", "values": kind}});
    for (written, value, own, expected) in [
        (json!("int"), json!(-3), json!("long"), json!(-3)),
        (json!("int"), json!(-3), json!("float"), json!(-3.0)),
        (json!("long"), json!(1_i64 << 40), json!("double"), json!(1_099_511_627_776.0)),
        (json!("float"), json!(0.5), json!("double"), json!(0.5)),
        (json!("bytes"), json!("ab"), json!("string"), json!("ab")),
        (json!("int"), json!(3), json!(["null", "double", "int"]), json!(3)),
        (json!("int"), json!(3), json!(["null", "string", "double"]), json!(3.0)),
        (json!(["null", "int"]), json!(3), json!("long"), json!(3)),
        (json!(["null", "int"]), json!(null), json!(["int", "null"]), json!(null)),
        (json!(["null", "int"]), json!(3), json!(["null", "float"]), json!(3.0)),
        (items("int"), json!([{"k": 1}, {}]), items("double"), json!([{"k": 1.0}, {}])),
    ] {
        assert_eq!(convert::<Value>(written, value, own).await.unwrap(), expected);
    }
}

#[derive(Debug, PartialEq, Deserialize)]
enum Color {
    Other,
    Red,
}

#[tokio::test]
async fn symbols_are_matched_by_name_or_get_the_default() {
    let written = json!({"type": "enum", "name": "Color", "symbols": ["Red", "Teal"]});
    let mut own = json!({"type": "enum", "name": "Color", "symbols": ["Other", "Red"]});
    let read = async |symbol: &str, own: &Value| {
        convert(written.clone(), json!(symbol), own.clone()).await
    };
    assert_eq!(read("Red", &own).await.unwrap(), Color::Red);
    assert_fails::<Color>(
        read("Teal", &own).await,
        InvalidData,
        "field a: the reader's enum has no Teal",
    );
    own["default"] = json!("Other");
    assert_eq!(read("Teal", &own).await.unwrap(), Color::Other);
}

#[tokio::test]
async fn a_record_in_a_union_is_found_by_its_name_or_alias_and_not_by_its_fields() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Event {
        Paid { n: i32 },
        Refunded { n: i32 },
    }
    let event = |name: &str, aliases: Value| json!({"type": "record", "name": name, "aliases": aliases, "fields": [{"name": "n", "type": "int"}]});
    let written = json!([event("Returned", json!([])), event("Paid", json!([]))]);
    let own = json!([event("Paid", json!([])), event("Refunded", json!(["Returned"]))]);
    for (name, expected) in [("Returned", Event::Refunded { n: 1 }), ("Paid", Event::Paid { n: 1 })]
    {
        let read = convert::<Event>(written.clone(), json!({name: {"n": 1}}), own.clone());
        assert_eq!(read.await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_type_that_holds_itself_is_resolved_at_each_level() {
    let written = json!([{"n": "int"}, {"next": ["null", "R"]}]);
    let own = json!([{"next": ["R", "null"]}, {"n": "double"}]);
    let read =
        resolve::<Value>(written, json!({"n": 1, "next": {"n": 2, "next": null}}), own).await;
    assert_eq!(read.unwrap(), json!({"n": 1.0, "next": {"n": 2.0, "next": null}}));
}

#[tokio::test]
async fn what_cannot_be_resolved_names_the_field() {
    let time = |unit| json!({"type": "long", "logicalType": format!("timestamp-{unit}")});
    let decimal =
        |scale| json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale});
    let empty = |name| json!({"type": "record", "name": name, "fields": []});
    for (written, value, own, problem) in [
        (json!("long"), json!(1), json!("int"), "field a: the writer has long, and the reader int"),
        (json!(["null", "int"]), json!(null), json!("int"), "field a: the writer has null"),
        (json!(["int", "string"]), json!("x"), json!(["int", "null"]), "no branch of the reader's"),
        (time("millis"), json!(1), time("micros"), "long (TimestampMillis)"),
        (decimal(2), json!("1"), decimal(0), "a decimal of scale 2"),
        (empty("A"), json!({}), empty("B"), "the writer has A, and the reader B"),
    ] {
        assert_fails(convert::<Value>(written, value, own).await, InvalidData, problem);
    }
    let lacking = resolve::<Value>(json!([]), json!({}), json!([{"a": "int"}])).await;
    assert_fails(lacking, InvalidData, "field a: it is missing, and has no default");
}

#[tokio::test]
async fn a_default_may_hold_names_that_avro_does_not_allow() {
    let state = |symbols: Value| json!({"type": "enum", "name": "State", "symbols": symbols});
    let mut own = state(json!(["not-known"]));
    own["default"] = json!("not-known");
    let converted = convert::<String>(state(json!(["on-hold"])), json!("on-hold"), own);
    assert_eq!(converted.await.unwrap(), "not-known");

    let inner =
        json!({"type": "record", "name": "Inner", "fields": [{"name": "x-y", "type": "int"}]});
    let own = json!([
        {"a": {"type": state(json!(["on-hold"])), "default": "on-hold"}},
        {"b": {"type": inner, "default": {"x-y": 1}}},
    ]);
    let resolved = resolve::<Value>(json!([]), json!({}), own).await.unwrap();
    assert_eq!(resolved, json!({"a": "on-hold", "b": {"x-y": 1}}));
}

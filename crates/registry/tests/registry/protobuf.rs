//! Protobuf as prost types and as JSON.

use milena::ErrorKind::{InvalidData, Schema as BadSchema};
use milena_registry::{Dynamic, Protobuf, Schema};
use serde_json::json;

use super::{Written, assert_fails, assert_survives_damage, start};

const FILE: &str = r#"syntax = "proto3"; package shop;
    import "google/type/date.proto"; import "confluent/meta.proto";
    message First { int32 n = 1; }
    message Order {
        map<string, int64> counts = 1;
        message Line { int32 n = 1 [(confluent.field_meta) = {doc: "how many", tags: ["a"]}]; }
        repeated Line order_lines = 2;
        google.type.Date due = 3;
        Order next = 4;
    }"#;

#[derive(Clone, PartialEq, prost::Message)]
struct Number {
    #[prost(int32, tag = "1")]
    n: i32,
}

#[tokio::test]
async fn indexes_name_the_message_and_another_message_does_not_decode() {
    let (_mock, registry) = start();
    let codec = |name| Protobuf::<Number>::new(&registry, name).schema(Schema::protobuf(FILE));
    let first = Written::by(&codec("shop.First"), &Number { n: 7 }).await.unwrap();
    let line = Written::by(&codec(".shop.Order.Line"), &Number { n: 7 }).await.unwrap();
    assert_eq!((first.payload(), line.payload()), (&[0, 8, 7][..], &[4, 2, 0, 8, 7][..]));
    assert_eq!(line.read(&codec("shop.Order.Line")).await.unwrap().n, 7);
    assert_eq!(Written::under(1, [2, 0, 8, 7]).read(&codec("shop.First")).await.unwrap().n, 7);
    assert_fails(
        line.read(&codec("shop.First")).await,
        InvalidData,
        "a shop.Order.Line, not a shop.First",
    );
    assert_fails(first.read(&codec("shop.Order.Line")).await, InvalidData, "a shop.First, not");
    for indexes in [&[][..], &[2, 4], &[1], &[0xFE, 0xFF, 0xFF, 0xFF, 0x0F, 0]] {
        assert_fails(
            Written::under(1, indexes).read(&codec("shop.First")).await,
            InvalidData,
            "indexes",
        );
    }
    let unknown = Written::by(&codec("Order"), &Number { n: 7 }).await;
    assert_fails(unknown, BadSchema, "no message Order; at its top are shop.First, shop.Order");
}

#[tokio::test]
async fn json_reads_back_and_names_a_field_that_does_not_fit() {
    let (_mock, registry) = start();
    let codec = Dynamic::new(&registry).schema(Schema::protobuf(FILE)).record_name("shop.Order");
    let value = json!({
        "counts": {"a": "9007199254740993"}, "order_lines": [{"n": 0}, {"n": 300}],
        "due": {"year": 2027, "month": 1, "day": 15},
    });
    let written = Written::by(&codec, &value).await.unwrap();
    assert_eq!(written.read(&Dynamic::new(&registry)).await.unwrap(), value);
    assert_survives_damage(&written, &codec).await;
    for (bad, problem) in [
        (json!({"orderLines": [{}, {"n": "x"}]}), "field orderLines[1].n: "),
        (json!({"due": {"yaer": 1}}), "yaer"),
    ] {
        assert_fails(Written::by(&codec, &bad).await, InvalidData, problem);
    }
}

/// Confluent's registry prints a descriptor's maps this way.
#[tokio::test]
async fn a_map_may_be_spelled_out_and_then_counts_among_the_messages() {
    let (mock, registry) = start();
    let file = r#"syntax = "proto3";
        message Order {
            repeated CountsEntry counts = 1;
            message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }
            message Line { int32 n = 1; }
        }"#;
    let (id, codec) = (mock.register("s", "PROTOBUF", file), Dynamic::new(&registry));
    let order = Written::under(id, b"\0\x0a\x05\x0a\x01a\x10\x07").read(&codec).await;
    assert_eq!(order.unwrap(), json!({"counts": {"a": 7}}));
    assert_eq!(Written::under(id, [4, 0, 2, 8, 7]).read(&codec).await.unwrap(), json!({"n": 7}));
}

#[tokio::test]
async fn deep_records_and_bad_schemas_are_refused() {
    let (mock, registry) = start();
    let codec = Dynamic::new(&registry);
    let deep = (0..1000).fold(Vec::new(), |inner: Vec<u8>, _| {
        let mut outer = Vec::new();
        prost::encoding::bytes::encode(4, &inner, &mut outer);
        outer
    });
    let deep = Written::under(mock.register("s", "PROTOBUF", FILE), [vec![2, 2], deep].concat());
    assert_fails(deep.read(&codec).await, InvalidData, "recursion limit");

    let option = |depth| {
        let value = format!("{}{{}}{}", "{m:".repeat(depth), "}".repeat(depth));
        format!(
            r#"import "google/protobuf/descriptor.proto"; message M {{ optional M m = 1; }}
            extend google.protobuf.FileOptions {{ optional M m = 5000; }} option (m) = {value};"#
        )
    };
    let shallow = Written::under(mock.register("s", "PROTOBUF", &option(95)), [0]);
    assert_eq!(shallow.read(&codec).await.unwrap(), json!({}));
    for (text, problem) in [
        ("message M { int32 n = ; }", "1:23"),
        (r#"import "Cargo.toml"; message M {}"#, "not found"),
        (&"message M {".repeat(100_000), "nest"),
        (&option(100_000), "nest"),
    ] {
        let written = Written::under(mock.register("s", "PROTOBUF", text), [0]);
        assert_fails(written.read(&codec).await, BadSchema, problem);
    }
}

#[tokio::test]
async fn a_missing_required_field_is_named() {
    let (_mock, registry) = start();
    let file = "message M { required int32 n = 1; repeated M more = 2; }";
    let codec = Dynamic::new(&registry).schema(Schema::protobuf(file));
    assert_eq!(Written::by(&codec, &json!({"n": 0})).await.unwrap().payload(), [0, 8, 0]);
    let lacking = Written::by(&codec, &json!({"n": 1, "more": [{"n": 2}, {}]})).await;
    assert_fails(lacking, InvalidData, "field more[1].n: it is required");
}

#[tokio::test]
async fn an_any_holds_a_type_of_the_schema_or_a_built_in_one_and_nests_within_the_limits() {
    let (mock, registry) = start();
    let file = r#"syntax = "proto3"; package google.type; import "google/protobuf/any.proto";
        message M { google.protobuf.Any any = 1; } message Date { string own = 1; }"#;
    let codec = Dynamic::new(&registry).schema(Schema::protobuf(file));
    for any in [
        json!({"@type": "type.googleapis.com/google.protobuf.Duration", "value": "3s"}),
        json!({"@type": "type.googleapis.com/google.type.Decimal", "value": "1.5"}),
        json!({"@type": "type.googleapis.com/google.type.Date", "own": "today"}),
    ] {
        let value = json!({"any": any});
        assert_eq!(Written::by(&codec, &value).await.unwrap().read(&codec).await.unwrap(), value);
    }

    let wrap = |inner: Vec<u8>, name: &str| {
        let (mut any, mut outer) = (Vec::new(), Vec::new());
        prost::encoding::string::encode(1, &format!("type.googleapis.com/{name}"), &mut any);
        prost::encoding::bytes::encode(2, &inner, &mut any);
        prost::encoding::bytes::encode(1, &any, &mut outer);
        outer
    };
    let nested = |levels, core| (0..levels).fold(core, |inner, _| wrap(inner, "google.type.M"));
    let mut large = Vec::new();
    prost::encoding::bytes::encode(9, &vec![0; 10 << 20], &mut large);
    for (message, problem) in [
        (wrap(Vec::new(), "far.Away"), "field any: its Any holds a \"far.Away\""),
        (nested(5000, Vec::new()), "deeper than 100"),
        (nested(30, large), "over 256 MiB"),
    ] {
        let written = Written::under(1, [vec![0], message].concat());
        assert_fails(written.read(&codec).await, InvalidData, problem);
    }

    let own = r#"syntax = "proto3"; package google.protobuf;
        message M { Any any = 1; } message Any { string type_url = 1; }"#;
    let deep = (0..5000).fold(Vec::new(), |inner, _| wrap(inner, "google.protobuf.M"));
    let written = Written::under(mock.register("s", "PROTOBUF", own), [vec![0], deep].concat());
    assert_fails(written.read(&codec).await, InvalidData, "deeper than 100");
}

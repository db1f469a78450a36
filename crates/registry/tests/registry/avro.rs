//! Avro as serde types and as JSON.

use milena::ErrorKind::{InvalidData, Registry as Refusal, Schema as BadSchema};
use milena_registry::{Avro, Dynamic, Schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Written, assert_fails, assert_survives_damage, start};

pub(super) fn record(fields: Value) -> Schema {
    let field = |(name, it): (&String, &Value)| match it.get("default").or(it.get("aliases")) {
        Some(_) if it["type"] != "enum" => {
            let mut field = it.clone();
            field["name"] = json!(name);
            field
        }
        _ => json!({"name": name, "type": it}),
    };
    let fields =
        fields.as_array().unwrap().iter().flat_map(|it| it.as_object().unwrap()).map(field);
    Schema::avro(
        json!({"type": "record", "name": "R", "fields": Vec::from_iter(fields)}).to_string(),
    )
}

fn decimal(scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": scale})
}

fn every_type() -> (Schema, Value) {
    let named =
        |name| json!({"type": "record", "name": name, "fields": [{"name": "x", "type": "int"}]});
    let schema = record(json!([
        {"flag": "boolean"}, {"int": "int"}, {"long": "long"}, {"float": "float"}, {"double": "double"},
        {"bytes": "bytes"}, {"text": "string"}, {"price": decimal(2)},
        {"fixed": {"type": "fixed", "name": "F", "size": 3, "logicalType": "decimal", "precision": 6}},
        {"again": "F"},
        {"uuid": {"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}},
        {"state": {"type": "enum", "name": "E", "symbols": ["A", "B"]}},
        {"either": {"type": "array", "items": ["null", "int", "long", "string", "E", named("P"), named("Q")]}},
        {"map": ["null", {"type": "map", "values": {"type": "map", "values": "int"}}]},
        {"next": ["null", "R"]},
    ]));
    let value = json!({
        "flag": true, "int": i32::MIN, "long": i64::MAX, "float": 0.1, "double": "NaN",
        "bytes": "\u{0}\u{ff}", "text": "é\"😀", "price": "-1234567890123456789012345.60", "fixed": "-1",
        "again": "0", "uuid": "0b9c4e5a-1f2d-4c3b-8a7e-6d5c4b3a2918", "state": "B",
        "either": [null, {"int": 1}, {"long": 1}, {"string": "A"}, {"E": "A"}, {"P": {"x": 1}}, {"Q": {"x": 1}}],
        "map": {"map": {"a": 1}}, "next": null,
    });
    (schema, value)
}

#[tokio::test]
async fn json_reads_back_as_it_was_written() {
    let ((_mock, registry), (schema, value)) = (start(), every_type());
    let codec = Dynamic::new(&registry).schema(schema.clone());
    let written = Written::by(&codec, &value).await.unwrap();
    assert_eq!(written.read(&codec).await.unwrap(), value);

    let parsed = apache_avro::Schema::parse_str(schema.text()).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&parsed).build().unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&parsed).build().unwrap();
    let theirs = reader.read_value(&mut written.payload()).unwrap();
    assert_eq!(writer.write_value_to_vec(theirs).unwrap(), written.payload());
    assert_survives_damage(&written, &codec).await;
}

#[tokio::test]
async fn json_may_have_other_usual_forms() {
    let (_mock, registry) = start();
    for (kind, given, printed) in [
        (json!(["null", "string"]), json!({"string": "a"}), json!("a")),
        (json!(["int", "long", "string"]), json!(1_i64 << 40), json!({"long": 1_i64 << 40})),
        (decimal(2), json!(12.5), json!("12.50")),
        (decimal(8), json!("1e-8"), json!("0.00000001")),
        (json!("double"), json!(3), json!(3.0)),
        (json!(["double", "long"]), json!((1_i64 << 53) + 1), json!({"long": (1_i64 << 53) + 1})),
        (json!(["float", "double"]), json!(0.123_456_789), json!({"double": 0.123_456_789})),
        (json!("long"), json!(3.0), json!(3)),
    ] {
        let schema = record(json!([{"a": kind}, {"b": {"type": decimal(1), "default": "\u{ff}"}}]));
        let codec = Dynamic::new(&registry).schema(schema);
        let written = Written::by(&codec, &json!({"a": given})).await.unwrap();
        assert_eq!(written.read(&codec).await.unwrap(), json!({"a": printed, "b": "-0.1"}));
    }
}

#[tokio::test]
async fn json_that_does_not_fit_names_the_field() {
    let ((_mock, registry), (schema, good)) = (start(), every_type());
    let codec = Dynamic::new(&registry).schema(schema);
    for (name, bad, problem) in [
        ("int", json!(1_i64 << 31), "field int: 2147483648 does not fit int"),
        ("long", json!(1.5), "field long: 1.5 does not fit long"),
        ("long", json!(1e17), "does not fit long"),
        ("float", json!(1e39), "field float: 1e39 does not fit"),
        ("text", json!(null), "field text: expected string, not null"),
        ("txet", json!(""), "field txet: the schema has no such field"),
        ("bytes", json!("€"), "field bytes: bytes are written as"),
        ("price", json!("1.234"), "field price: expected a decimal of up to 30 digits, 2 after"),
        ("price", json!("1e999999999"), "field price: expected a decimal"),
        ("price", json!(12_345_678_901_234_567.0), "must be a string"),
        ("fixed", json!("1234567"), "field fixed: expected a decimal"),
        ("uuid", json!("7"), "field uuid: expected a UUID"),
        ("state", json!("C"), "field state: expected one of A, B"),
        ("either", json!([null, true]), "field either[1]: a boolean fits none of null, int"),
        ("either", json!([{"P": {}}]), "field either[0].x: it is missing"),
        ("next", json!({"flag": 1}), "field next.flag: expected boolean, not a number"),
    ] {
        let mut value = good.clone();
        value[name] = bad;
        assert_fails(Written::by(&codec, &value).await, InvalidData, problem);
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct R {
    a: Vec<Option<i32>>,
    #[serde(default)]
    b: String,
}

#[tokio::test]
async fn a_type_that_does_not_fit_names_the_field() {
    let (_mock, registry) = start();
    let schema = |item: &str| record(json!([{"a": {"type": "array", "items": ["null", item]}}]));
    let strings = Dynamic::new(&registry).schema(schema("string"));
    let written = Written::by(&strings, &json!({"a": [null, "x"]})).await.unwrap();
    assert_fails(written.read(&Avro::<R>::new(&registry)).await, InvalidData, "field a[1]: ");
    let codec = Avro::new(&registry).schema(schema("int"));
    let value = R { a: vec![], b: String::new() };
    assert_fails(
        Written::by(&codec, &value).await,
        InvalidData,
        "field b: the schema has no such field",
    );
}

#[tokio::test]
async fn without_a_schema_a_struct_of_any_name_takes_the_fields_that_it_wants() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Few {
        int: i64,
        flag: Option<bool>,
        bytes: Vec<u8>,
        uuid: apache_avro::Uuid,
        absent: Option<String>,
    }
    let ((_mock, registry), (schema, value)) = (start(), every_type());
    let written = Written::by(&Dynamic::new(&registry).schema(schema), &value).await.unwrap();
    let uuid = value["uuid"].as_str().unwrap().parse().unwrap();
    let expected =
        Few { int: i32::MIN.into(), flag: Some(true), bytes: vec![0, 255], uuid, absent: None };
    assert_eq!(written.read(&Avro::<Few>::new(&registry)).await.unwrap(), expected);
}

#[tokio::test]
async fn a_variant_is_found_by_name_and_never_taken_from_another_branch() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Event {
        Paid {},
        Sent {},
    }
    let (mock, registry) = start();
    let event = |name| json!({"type": "record", "name": name, "fields": []});
    let union = json!([event("Lost"), "null", event("Paid"), event("Sent")]).to_string();
    let (id, codec) = (mock.register("s", "AVRO", &union), Avro::<Option<Event>>::new(&registry));
    for (index, expected) in [(2, None), (4, Some(Event::Paid {})), (6, Some(Event::Sent {}))] {
        assert_eq!(Written::under(id, [index]).read(&codec).await.unwrap(), expected);
    }
    assert_fails(Written::under(id, [0]).read(&codec).await, InvalidData, "unknown variant `Lost`");
}

#[tokio::test]
async fn each_shape_of_serde_is_written_as_apache_avro_writes_it_and_reads_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Id(u64);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Unit;
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Level {
        Low,
        High,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Mixed {
        Null,
        Number(i32),
        Wrapped(String),
        Pair(i32, bool),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Loose {
        Number(i64),
        Text(String),
    }
    type All = (Id, Unit, Option<Level>, Vec<Mixed>, Vec<Loose>, char, u32);

    let named = |name: &str, kinds: Value| {
        let field = |(n, kind)| json!({"name": format!("f{n}"), "type": kind});
        let fields = Vec::from_iter(kinds.as_array().unwrap().iter().enumerate().map(field));
        json!({"type": "record", "name": name, "fields": fields})
    };
    let mut wrapped = named("Wrapped", json!(["string"]));
    wrapped["org.apache.avro.rust.union_of_records"] = true.into();
    let schema = named(
        "All",
        json!([
            named("Id", json!([{"type": "fixed", "name": "org.apache.avro.rust.u64", "size": 8}])),
            named("Unit", json!([])),
            ["null", {"type": "enum", "name": "Level", "symbols": ["Low", "High"]}],
            {"type": "array", "items": ["null", "int", wrapped, named("Pair", json!(["int", "boolean"]))]},
            {"type": "array", "items": ["long", "string"]},
            "string",
            "long",
        ]),
    );
    let mixed =
        vec![Mixed::Null, Mixed::Number(1), Mixed::Wrapped("w".into()), Mixed::Pair(2, true)];
    let loose = vec![Loose::Text("t".into()), Loose::Number(3)];
    let value: All = (Id(u64::MAX), Unit, Some(Level::High), mixed, loose, 'é', u32::MAX);
    let (_mock, registry) = start();
    let codec = Avro::new(&registry).schema(Schema::avro(schema.to_string()));
    let written = Written::by(&codec, &value).await.unwrap();
    assert_eq!(written.read(&codec).await.unwrap(), value);
    let parsed = apache_avro::Schema::parse(schema).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&parsed).build().unwrap();
    assert_eq!(writer.write_ser_to_vec(&value).unwrap(), written.payload());
    assert_survives_damage(&written, &codec).await;
}

#[tokio::test]
async fn no_event_is_written_or_read_as_another_whatever_the_order_of_the_union() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct A {
        n: i64,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct B {
        n: i64,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Named {
        B(B),
        A(A),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Renamed {
        Created(A),
        Cancelled(B),
    }
    let (_mock, registry) = start();
    let event =
        |name| json!({"type": "record", "name": name, "fields": [{"name": "n", "type": "long"}]});
    let (named, renamed) = (Named::A(A { n: 7 }), Renamed::Created(A { n: 7 }));
    for (schema, is_in_place) in [
        (json!([event("A"), event("B")]), true),
        (json!([event("B"), event("A")]), false),
        (json!(["null", event("A"), event("B")]), false),
        (json!([event("C"), event("B"), event("A")]), false),
        (event("A"), false),
    ] {
        let schema = Schema::avro(schema.to_string());
        let written =
            Written::by(&Avro::new(&registry).schema(schema.clone()), &named).await.unwrap();
        assert_eq!(
            Written::by(&Avro::new(&registry).schema(schema), &renamed).await.unwrap(),
            written
        );
        let json = written.read(&Dynamic::new(&registry)).await.unwrap();
        assert_eq!(json.get("A").unwrap_or(&json), &json!({"n": 7}));
        assert_eq!(written.read(&Avro::<Named>::new(&registry)).await.unwrap(), named);
        let by_place = written.read(&Avro::<Renamed>::new(&registry)).await;
        assert_eq!(by_place.ok().as_ref(), is_in_place.then_some(&renamed));
    }
    let lacking =
        Avro::new(&registry).schema(Schema::avro(json!(["null", event("B")]).to_string()));
    assert_fails(
        Written::by(&lacking, &named).await,
        InvalidData,
        "null or B, and the value is the struct A",
    );
}

#[tokio::test]
async fn rust_types_are_written_where_they_fit_and_an_error_gives_the_schemas_type() {
    #[derive(Serialize)]
    enum State {
        Paid,
    }
    async fn write<T: Serialize + Sync>(kind: Value, value: T) -> milena::Result<Value> {
        let (_mock, registry) = start();
        let written =
            Written::by(&Avro::new(&registry).schema(Schema::avro(kind.to_string())), &value)
                .await?;
        written.read(&Dynamic::new(&registry)).await
    }
    assert_eq!(write(json!("long"), 7_u64).await.unwrap(), json!(7));
    assert_eq!(write(json!(["int", "long"]), 7_i64).await.unwrap(), json!({"long": 7}));
    assert_eq!(write(json!("bytes"), vec![0_u8, 65]).await.unwrap(), json!("\0A"));
    assert_eq!(write(decimal(2), "1.5").await.unwrap(), json!("1.50"));
    let many = json!(vec![vec![1]; 200]);
    let arrays = json!({"type": "array", "items": {"type": "array", "items": "int"}});
    assert_eq!(write(arrays, &many).await.unwrap(), many);

    let time = json!({"type": "long", "logicalType": "timestamp-millis"});
    let state = json!(["null", {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}]);
    for (outcome, problem) in [
        (write(json!("long"), u64::MAX).await, "the schema has long, and the value is the u64"),
        (write(json!("float"), 0.123_456_789_012).await, "the schema has float"),
        (write(time, "2027-01-15").await, "long (TimestampMillis), and the value is a string"),
        (write(state, State::Paid).await, "null or one of NEW, PAID, and the value is Paid"),
    ] {
        assert_fails(outcome, InvalidData, problem);
    }
}

#[tokio::test]
async fn names_that_the_specification_forbids_are_read_and_written() {
    let (_mock, registry) = start();
    let symbols = json!({"type": "enum", "name": "my-db.1st.Größe", "symbols": ["x-l", "2"]});
    let schema = record(json!([{"order-id": symbols}, {"a.b": ["int", "my-db.1st.Größe"]}]));
    let value = json!({"order-id": "2", "a.b": {"my-db.1st.Größe": "x-l"}});
    let written = Written::by(&Dynamic::new(&registry).schema(schema), &value).await.unwrap();
    assert_eq!(written.read(&Dynamic::new(&registry)).await.unwrap(), value);
}

#[tokio::test]
async fn damaged_records_are_refused_with_and_without_resolution() {
    let (_mock, registry) = start();
    let (a, b) =
        (json!({"a": {"type": "array", "items": ["null", "int"]}}), json!({"b": "string"}));
    let codec = Avro::new(&registry).schema(record(json!([a, b])));
    let value = R { a: vec![Some(-70_000), None], b: "text".into() };
    let written = Written::by(&codec, &value).await.unwrap();
    for codec in [codec, Avro::new(&registry).schema(record(json!([b, a])))] {
        assert_eq!(written.read(&codec).await.unwrap(), value);
        assert_survives_damage(&written, &codec).await;
    }
}

#[tokio::test]
async fn a_few_bytes_cannot_stand_for_much_work_or_memory() {
    let (mock, registry) = start();
    let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00";
    // Each level has the one before it twice, and none takes a byte.
    let doubling =
        (0..30).fold(json!({"type": "record", "name": "L", "fields": []}), |inner, level| {
            let fields =
                json!([{"name": "a", "type": inner}, {"name": "b", "type": inner["name"]}]);
            json!({"type": "record", "name": format!("L{level}"), "fields": fields})
        });
    for (schema, payload, problem) in [
        (r#"{"type": "array", "items": "null"}"#, &huge[..], "too many values"),
        (r#"{"type": "map", "values": "int"}"#, huge, "ends too soon"),
        (r#""string""#, b"\xfe\xff\xff\xff\x01", "ends too soon"),
        (r#"{"type": "fixed", "name": "F", "size": 500000000}"#, b"", "ends too soon"),
        (r#""int""#, b"\x02\x02", "1 bytes are left"),
        (&doubling.to_string(), b"", "too many values"),
        (record(json!([{"next": ["null", "R"]}])).text(), &[2; 100_000], "deeper than 100"),
        (record(json!([{"next": "R"}])).text(), b"", "deeper than 100"),
        (r#""bytes""#, &vec![0; 32 << 20], "over 32 MiB"),
    ] {
        let written = Written::under(mock.register("s", "AVRO", schema), payload);
        assert_fails(written.read(&Avro::<IgnoredAny>::new(&registry)).await, InvalidData, problem);
        assert_fails(written.read(&Avro::<Value>::new(&registry)).await, InvalidData, "");
        assert_fails(written.read(&Dynamic::new(&registry)).await, InvalidData, problem);
    }
}

#[tokio::test]
async fn schemas_past_the_limits_are_refused() {
    let (mock, registry) = start();
    let arrays = |depth| {
        format!("{}\"int\"{}", r#"{"type":"array","items":"#.repeat(depth), "}".repeat(depth))
    };
    let read = async |text: &str| {
        Written::under(mock.register("s", "AVRO", text), [0]).read(&Dynamic::new(&registry)).await
    };
    assert_eq!(read(&arrays(127)).await.unwrap(), json!([]));
    assert_fails(read(&arrays(50_000)).await, BadSchema, "recursion limit");
    assert_fails(read(&format!("{}\"int\"", " ".repeat(5 << 20))).await, BadSchema, "over 4 MiB");
    assert_fails(read("\"Unknown\"").await, BadSchema, "Unknown");
}

#[tokio::test]
async fn a_writers_default_may_be_wrong_but_a_mistake_in_the_codecs_own_schema_blames_no_record() {
    let (mock, registry) = start();
    let sloppy = record(json!([{"a": {"type": "string", "default": null}}]));
    let written = Written::under(mock.register("s", "AVRO", sloppy.text()), b"\x02x");
    assert_eq!(written.read(&Dynamic::new(&registry)).await.unwrap(), json!({"a": "x"}));
    for own in [sloppy, Schema::avro("{"), Schema::protobuf("")] {
        let codec = Avro::<IgnoredAny>::new(&registry).schema(own);
        assert_fails(written.read(&codec).await, Refusal, "the codec's own schema");
    }
}

#[tokio::test]
async fn a_wrong_default_in_the_latest_schema_fails_only_a_record_that_needs_it() {
    let (mock, registry) = start();
    let sloppy = record(json!([{"a": {"type": "string", "default": null}}]));
    mock.register("t-value", "AVRO", sloppy.text());
    let codec = Dynamic::new(&registry);
    assert_eq!(Written::by(&codec, &json!({"a": "x"})).await.unwrap().payload(), b"\x02x");
    assert_fails(Written::by(&codec, &json!({})).await, InvalidData, "field a: expected string");
    assert_fails(registry.validate(&sloppy).await, BadSchema, "a default of R is wrong: field a");
}

#[tokio::test]
async fn a_records_name_chooses_among_branches_that_have_the_same_fields() {
    let (_mock, registry) = start();
    let event =
        |name| json!({"type": "record", "name": name, "fields": [{"name": "n", "type": "int"}]});
    let union = Schema::avro(json!(["null", event("Made"), event("Deleted")]).to_string());
    let codec = |name| Dynamic::new(&registry).schema(union.clone()).record_name(name);
    let write = async |name, value| Written::by(&codec(name), &value).await;
    for value in [json!({"n": 1}), json!({"Deleted": {"n": 1}})] {
        assert_eq!(write("Deleted", value).await.unwrap().payload(), [4, 2]);
    }
    assert_eq!(write("Deleted", json!(null)).await.unwrap().payload(), [0]);
    assert_fails(write("Deleted", json!({"Made": {"n": 1}})).await, InvalidData, "field Made");
    assert_fails(write("Paid", json!({"n": 1})).await, BadSchema, "Made or Deleted, and the");
}

#[tokio::test]
async fn a_double_that_is_too_large_for_an_f32_is_not_read_as_infinity() {
    let (mock, registry) = start();
    let (id, codec) = (mock.register("s", "AVRO", r#""double""#), Avro::<f32>::new(&registry));
    let read = async |number: f64| Written::under(id, number.to_le_bytes()).read(&codec).await;
    assert_eq!(read(0.1).await.unwrap(), 0.1);
    assert_eq!(read(f64::INFINITY).await.unwrap(), f32::INFINITY);
    assert_fails(read(1e300).await, InvalidData, "1e300 does not fit");
}

#[tokio::test]
async fn references_may_be_shared_and_may_name_each_others_inner_types() {
    let (_mock, registry) = start();
    let named = |name: &str, kind: Value| {
        Schema::avro(
            json!({"type": "record", "name": name, "fields": [{"name": "x", "type": kind}]})
                .to_string(),
        )
    };
    let base = named("n.Base", json!({"type": "enum", "name": "Inner", "symbols": ["A"]}));
    let left = named("n.Left", json!("Inner")).import("n.Base", base.clone());
    let right = named("m.Right", json!("n.Base")).import("n.Base", base);
    let events =
        Schema::avro(r#"["n.Left", "m.Right"]"#).import("n.Left", left).import("m.Right", right);
    let value = json!({"m.Right": {"x": {"x": "A"}}});
    let written = Written::by(&Dynamic::new(&registry).schema(events), &value).await.unwrap();
    assert_eq!(written.read(&Dynamic::new(&registry)).await.unwrap(), value);
    assert_eq!(registry.subjects().await.unwrap(), ["m.Right", "n.Base", "n.Left", "t-value"]);
}

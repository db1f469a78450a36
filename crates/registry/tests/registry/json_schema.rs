//! JSON under a JSON Schema.

use milena::ErrorKind::{InvalidData, Schema as BadSchema};
use milena_registry::{JsonSchema, Registry, Schema};
use serde_json::{Value, json};

use super::{Written, assert_fails, start};

fn schema(json: Value) -> Schema {
    Schema::json_schema(json.to_string())
}

#[tokio::test]
async fn references_are_found_however_they_are_named() {
    let (_mock, registry) = start();
    for (base, name) in [
        (json!({}), "line.json"),
        (json!({}), "./parts/line.json"),
        (json!({"$id": "https://shop.test/v1/order.json"}), "../line.json"),
        (json!({"$schema": "http://json-schema.org/schema#"}), "https://shop.test/line"),
        (json!({"$schema": "https://json-schema.org/draft/2020-12/schema"}), "urn:shop:line"),
    ] {
        let mut order = base;
        order["properties"] = json!({"lines": {"items": {"$ref": name}}});
        let line = schema(json!({"properties": {"n": {"type": "integer"}}}));
        let codec = JsonSchema::new(&registry).schema(schema(order).import(name, line));
        Written::by(&codec, &json!({"lines": [{"n": 1}]})).await.unwrap();
        let bad = Written::by(&codec, &json!({"lines": [{"n": "hunter2"}]})).await;
        assert_fails(bad, InvalidData, r#"field lines.0.n: the value is not of type "integer""#);
    }
}

#[tokio::test]
async fn a_reference_is_never_fetched_from_where_it_points() {
    let (mock, registry) = start();
    let codec =
        JsonSchema::new(&registry).schema(schema(json!({"$ref": mock.url() + "/subjects"})));
    assert_fails(
        Written::by(&codec, &json!(1)).await,
        BadSchema,
        "not among the schema's references",
    );
    assert!(mock.requests().is_empty());
}

#[tokio::test]
async fn a_property_says_whether_reads_and_writes_are_checked() {
    let (mock, _) = start();
    let id = mock.register("t-value", "JSON", r#"{"required": ["id"]}"#);
    for (setting, reads, writes) in
        [("", true, false), ("true", false, false), ("false", true, true)]
    {
        let builder = Registry::builder().url(mock.url()).set("json.fail.invalid.schema", setting);
        let codec = JsonSchema::<Value>::new(&builder.build().unwrap());
        assert_eq!(Written::under(id, "{}").read(&codec).await.is_ok(), reads);
        assert_eq!(Written::by(&codec, &json!({})).await.is_ok(), writes);
    }
}

#[tokio::test]
async fn nesting_and_circles_end() {
    let (mock, registry) = start();
    let circle = json!({"definitions": {"a": {"allOf": [{"$ref": "#"}]}}, "anyOf": [{"$ref": "#/definitions/a"}]});
    let codec = JsonSchema::<Value>::new(&registry).schema(schema(circle));
    assert_eq!(Written::by(&codec, &json!(1)).await.unwrap().payload(), b"1");
    let deep = Written::under(mock.register("s", "JSON", "{}"), "[".repeat(100_000));
    assert_fails(deep.read(&codec).await, InvalidData, "recursion limit");

    for count in [30, 998, 20_000] {
        let target = |n: usize| json!({"$ref": format!("#/definitions/d{n}")});
        let links = (0..count).map(|n| (format!("d{n}"), json!({"allOf": [target(n + 1)]})));
        let last = (format!("d{count}"), json!({"type": "array", "items": target(0)}));
        let definitions = serde_json::Map::from_iter(links.chain([last]));
        let chain = json!({"$ref": "#/definitions/d0", "definitions": definitions});
        let codec = codec.clone().schema(schema(chain));
        assert_fails(Written::by(&codec, &json!(1)).await, InvalidData, "not of type");
        let deep = Written::by(&codec, &(0..100).fold(json!(1), |inner, _| json!([inner]))).await;
        assert_fails(deep, InvalidData, if count < 1000 { "not of type" } else { "too deep" });
    }
}

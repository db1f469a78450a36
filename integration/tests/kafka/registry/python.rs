//! Records cross in both directions between milena and Confluent's Python serializers.
//!
//! In each test both write an old and a new version of one schema to one topic. Then both read all
//! of it, with the new version and with the old.

use std::collections::BTreeMap;

use apache_avro::{Decimal, Uuid};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use integration::registry::{apicurio, python};
use integration::{Kafka, milena_command, output_of};
use milena_mock::MockRegistry;
use milena_registry::{Avro, Dynamic, JsonSchema, Protobuf, Registry, Schema, SubjectStrategy};
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{read, registry, write};

/// One topic of one registry, as Python sees it.
struct Peer {
    job: Value,
    topic: String,
}

impl Peer {
    async fn new(registry: String, format: &str) -> Self {
        let kafka = Kafka::shared();
        let topic = kafka.topic("python", 1).await;
        let job = json!({
            "brokers": kafka.bootstrap(), "registry": registry, "topic": topic, "format": format,
            "strategy": "TOPIC", "in_header": false, "imports": [],
        });
        Self { job, topic }
    }

    async fn run(&self, schema: &str, (name, value): (&str, Value)) -> Value {
        let mut job = self.job.clone();
        (job["schema"], job[name]) = (schema.into(), value);
        python(job).await
    }

    async fn write(&self, schema: &str, record: &Value) {
        self.run(schema, ("records", json!([record]))).await;
    }

    async fn read(&self, schema: &str, count: usize) -> Value {
        self.run(schema, ("count", count.into())).await
    }

    /// What `milena consume --decode value` prints.
    async fn printed(&self) -> Vec<Value> {
        let mut command = milena_command();
        command.args(["consume", &self.topic, "-e", "--decode", "value", "--registry"]);
        command.args([self.job["registry"].as_str().unwrap(), "-b", Kafka::shared().bootstrap()]);
        let output = output_of(&mut command).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = str::from_utf8(&output.stdout).unwrap().lines();
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn with(record: &Value, changes: Value) -> Value {
    let mut record = record.as_object().unwrap().clone();
    record.extend(changes.as_object().unwrap().clone());
    record.into()
}

const ADDRESS: &str = r#"{"type": "record", "name": "Address", "namespace": "geo",
    "fields": [{"name": "city", "type": "string"}]}"#;

fn avro_order(more_fields: &str) -> String {
    format!(
        r#"{{"type": "record", "name": "Order", "namespace": "shop", "fields": [
            {{"name": "id", "type": {{"type": "string", "logicalType": "uuid"}}}},
            {{"name": "to", "type": "geo.Address"}},
            {{"name": "back_to", "type": ["null", "geo.Address"]}},
            {{"name": "total", "type": {{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}}}},
            {{"name": "placed", "type": {{"type": "long", "logicalType": "timestamp-millis"}}}},
            {{"name": "due", "type": {{"type": "int", "logicalType": "date"}}}},
            {{"name": "payment", "type": ["null", "long", {{"type": "record", "name": "Card",
                "fields": [{{"name": "last", "type": "string"}}]}}]}},
            {{"name": "state", "type": {{"type": "enum", "name": "State", "symbols": ["Open", "Paid"]}}}},
            {{"name": "tags", "type": {{"type": "map", "values": {{"type": "array", "items": "double"}}}}}}
            {more_fields}
        ]}}"#
    )
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Address {
    city: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Card {
    last: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Payment {
    None,
    Account(i64),
    Card(Card),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum State {
    Open,
    Paid,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Order {
    id: Uuid,
    to: Address,
    back_to: Option<Address>,
    total: Decimal,
    placed: i64,
    due: i32,
    payment: Payment,
    state: State,
    tags: BTreeMap<String, Vec<f64>>,
    /// What only the new schema has.
    #[serde(flatten)]
    more: BTreeMap<String, String>,
}

#[tokio::test]
async fn avro_crosses_with_references_unions_logical_types_and_an_evolved_schema() {
    const ID: &str = "0b9c4e5a-1f2d-4c3b-8a7e-6d5c4b3a2918";
    let (registry, mut peer) = (registry().await, Peer::new(apicurio().await.url(), "AVRO").await);
    peer.job["imports"] = json!([["geo.Address", ADDRESS]]);
    let old = avro_order("");
    let new = avro_order(r#", {"name": "channel", "type": ["string", "null"], "default": "web"}"#);
    let schema = |text: &str| Schema::avro(text).import("geo.Address", Schema::avro(ADDRESS));
    let codec = |text: &str| Avro::<Order>::new(&registry).schema(schema(text));

    let channel = |name: &str| BTreeMap::from([("channel".to_owned(), name.to_owned())]);
    let ours = Order {
        id: ID.parse().unwrap(),
        to: Address { city: "Zürich".into() },
        back_to: None,
        total: Decimal::new((-1250_i16).to_be_bytes()).unwrap(),
        placed: 1_800_000_000_123,
        due: 20_000,
        payment: Payment::Card(Card { last: "4242".into() }),
        state: State::Paid,
        tags: [("a".to_owned(), vec![0.5, -2.0])].into(),
        more: BTreeMap::new(),
    };
    let theirs = json!({
        "id": {"$uuid": ID}, "to": {"city": "Zürich"}, "back_to": null, "total": {"$decimal": "-12.50"},
        "placed": {"$millis": 1_800_000_000_123_i64}, "due": {"$date": "2024-10-04"},
        "payment": {"last": "4242"}, "state": "Paid", "tags": {"a": [0.5, -2.0]},
    });
    let (back_to, payment) = (Some(Address { city: "Bern".into() }), Payment::Account(7));
    let our_new = Order { back_to, payment, more: channel("app"), ..ours.clone() };
    let differences = json!({"back_to": {"city": "Bern"}, "payment": 7});
    let their_new = with(&with(&theirs, differences.clone()), json!({"channel": "app"}));

    peer.write(&old, &theirs).await;
    write(&peer.topic, codec(&old), std::slice::from_ref(&ours)).await;
    write(&peer.topic, codec(&new), std::slice::from_ref(&our_new)).await;
    peer.write(&new, &their_new).await;

    let defaulted = Order { more: channel("web"), ..ours.clone() };
    let expected = [&defaulted, &defaulted, &our_new, &our_new].map(Order::clone);
    assert_eq!(read(&peer.topic, codec(&new), 4).await, expected);
    let cut = Order { more: BTreeMap::new(), ..our_new };
    assert_eq!(
        read(&peer.topic, codec(&old), 4).await,
        [&ours, &ours, &cut, &cut].map(Order::clone)
    );
    let defaulted = with(&theirs, json!({"channel": "web"}));
    assert_eq!(peer.read(&new, 4).await, json!([defaulted, defaulted, their_new, their_new]));

    let printed = peer.printed().await;
    let plain = json!({
        "id": ID, "total": "-12.50", "placed": 1_800_000_000_123_i64, "due": 20_000,
        "payment": {"shop.Card": {"last": "4242"}},
    });
    assert_eq!(printed[..2], [with(&theirs, plain.clone()), with(&theirs, plain)]);
    assert_eq!(printed[3]["payment"], json!({"long": 7}));
    write(&peer.topic, Dynamic::new(&registry), &printed[..1]).await;
    let cut = with(&theirs, differences);
    assert_eq!(peer.read(&old, 5).await, json!([theirs, theirs, cut, cut, theirs]));
}

/// The file's descriptors and its imports', as prost-build would write them.
fn descriptors(more_fields: &str) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    let order = format!(
        r#"syntax = "proto3"; package shop;
        import "money.proto"; import "google/protobuf/timestamp.proto";
        message Refund {{ string id = 1; }}
        message Orders {{
            map<string, string> labels = 1;
            message Note {{ string text = 1; }}
            message Placed {{
                string id = 1; bank.Money total = 2; google.protobuf.Timestamp at = 3;
                oneof payment {{ int32 account = 4; string card = 5; }}
                repeated Note notes = 6; {more_fields}
            }}
        }}"#
    );
    std::fs::write(dir.path().join("order.proto"), order).unwrap();
    let money = r#"syntax = "proto3"; package bank; message Money { sint32 cents = 1; }"#;
    std::fs::write(dir.path().join("money.proto"), money).unwrap();
    protox::compile(["order.proto"], [dir.path()]).unwrap().encode_to_vec()
}

#[derive(Clone, PartialEq, Message)]
struct Placed {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, optional, tag = "2")]
    total: Option<Money>,
    #[prost(message, optional, tag = "3")]
    at: Option<protox::prost_reflect::prost_types::Timestamp>,
    #[prost(string, optional, tag = "5")]
    card: Option<String>,
    #[prost(message, repeated, tag = "6")]
    notes: Vec<Note>,
    #[prost(string, tag = "7")]
    channel: String,
}

#[derive(Clone, PartialEq, Message)]
struct Money {
    #[prost(sint32, tag = "1")]
    cents: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Note {
    #[prost(string, tag = "1")]
    text: String,
}

async fn protobuf_crosses(registry: Registry, mut peer: Peer, is_in_header: bool) {
    const MESSAGE: &str = "shop.Orders.Placed";
    (peer.job["message"], peer.job["in_header"]) = (MESSAGE.into(), is_in_header.into());
    let (old, new) = (descriptors(""), descriptors("string channel = 7;"));
    let codec = |set: &[u8]| {
        let schema = Schema::from_descriptors(set, "order.proto").unwrap();
        Protobuf::<Placed>::new(&registry, MESSAGE).schema(schema).id_in_header(is_in_header)
    };
    let ours = Placed {
        id: "o1".into(),
        total: Some(Money { cents: -1250 }),
        at: Some("2027-01-15T08:00:00Z".parse().unwrap()),
        card: Some("4242".into()),
        notes: vec![Note { text: "gift".into() }],
        channel: String::new(),
    };
    let theirs = json!({
        "id": "o1", "total": {"cents": -1250}, "at": "2027-01-15T08:00:00Z", "card": "4242",
        "notes": [{"text": "gift"}],
    });
    let our_new = Placed { channel: "app".into(), ..ours.clone() };
    let their_new = with(&theirs, json!({"channel": "app"}));
    let [their_old_schema, their_new_schema] = [&old, &new].map(|set| BASE64_STANDARD.encode(set));

    peer.write(&their_old_schema, &theirs).await;
    write(&peer.topic, codec(&old), std::slice::from_ref(&ours)).await;
    write(&peer.topic, codec(&new), std::slice::from_ref(&our_new)).await;
    peer.write(&their_new_schema, &their_new).await;

    let expected = [&ours, &ours, &our_new, &our_new].map(Placed::clone);
    assert_eq!(read(&peer.topic, Protobuf::<Placed>::new(&registry, MESSAGE), 4).await, expected);
    assert_eq!(peer.printed().await, [&theirs, &theirs, &their_new, &their_new].map(Value::clone));
    let dynamic = Dynamic::new(&registry).record_name(MESSAGE).id_in_header(is_in_header);
    write(&peer.topic, dynamic, std::slice::from_ref(&their_new)).await;
    let expected = json!([theirs, theirs, their_new, their_new, their_new]);
    assert_eq!(peer.read(&their_new_schema, 5).await, expected);
    assert_eq!(peer.read(&their_old_schema, 5).await, json!(vec![theirs; 5]));
}

#[tokio::test]
async fn protobuf_crosses_with_references_nested_messages_and_an_evolved_schema() {
    let peer = Peer::new(apicurio().await.url(), "PROTOBUF").await;
    protobuf_crosses(registry().await, peer, false).await;
}

/// Apicurio has no GUIDs, so the mock is the registry here.
#[tokio::test]
async fn guids_in_headers_cross_too() {
    let mock = MockRegistry::start().unwrap();
    let peer = Peer::new(mock.url(), "PROTOBUF").await;
    protobuf_crosses(Registry::new(mock.url()).unwrap(), peer, true).await;
    assert!(mock.requests().iter().all(|request| !request.contains("/schemas/ids/")));
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Customer {
    name: String,
    home: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    contact: Option<Value>,
}

#[tokio::test]
async fn json_crosses_with_references_unions_and_an_evolved_schema() {
    const DRAFT: &str = "http://json-schema.org/draft-07/schema#";
    let (registry, mut peer) = (registry().await, Peer::new(apicurio().await.url(), "JSON").await);
    let address = json!({"$schema": DRAFT, "type": "object", "required": ["city"]}).to_string();
    peer.job["imports"] = json!([["address.json", address]]);
    peer.job["strategy"] = "TOPIC_RECORD".into();
    let mut schema = json!({
        "$schema": DRAFT, "title": "Customer", "type": "object", "additionalProperties": false,
        "properties": {"name": {"type": "string"}, "home": {"$ref": "address.json"}},
    });
    let old = schema.to_string();
    schema["properties"]["contact"] =
        json!({"oneOf": [{"type": "integer"}, {"$ref": "address.json"}]});
    let new = schema.to_string();
    let codec = |text: &str| {
        let schema =
            Schema::json_schema(text).import("address.json", Schema::json_schema(&address));
        JsonSchema::<Customer>::new(&registry)
            .schema(schema)
            .subject_strategy(SubjectStrategy::TopicRecord)
    };
    let first =
        Customer { name: "Zoë".into(), home: Address { city: "Bern".into() }, contact: None };
    let second = Customer { contact: Some(json!({"city": "Basel"})), ..first.clone() };

    peer.write(&old, &json!(first)).await;
    write(&peer.topic, codec(&old), std::slice::from_ref(&first)).await;
    write(&peer.topic, codec(&new), std::slice::from_ref(&second)).await;
    peer.write(&new, &json!(second)).await;

    let expected = [&first, &first, &second, &second].map(Customer::clone);
    assert_eq!(read(&peer.topic, codec(&new), 4).await, expected);
    assert_eq!(peer.read(&new, 4).await, json!(expected));
    assert_eq!(json!(peer.printed().await), json!(expected));
    let subjects = registry.subjects().await.unwrap();
    let ours = Vec::from_iter(subjects.iter().filter(|subject| subject.starts_with(&peer.topic)));
    assert_eq!(ours, [&format!("{}-Customer", peer.topic)]);
    let found = registry.look_up("address.json", &Schema::json_schema(&address)).await.unwrap();
    assert_eq!(found.unwrap().schema().format(), milena_registry::Format::JsonSchema);
}

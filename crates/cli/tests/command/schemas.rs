//! `schemas`, `produce --encode` and `consume --decode`.

use milena_mock::{MockCluster, MockRegistry, ShareRecordState};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::produce_input::windows;
use crate::support::{Outcome, cluster, committed, deliveries, feed, milena, queue};

const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"}, {"name": "coupon", "type": ["null", "string"], "default": null}]}"#;

struct Rig {
    cluster: MockCluster,
    registry: MockRegistry,
    dir: TempDir,
}

impl Rig {
    /// The files are in the folder where the command runs.
    fn with(files: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        for (name, text) in [("order.avsc", ORDER), ("key.avsc", r#""string""#)].iter().chain(files)
        {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        Self { cluster: cluster(1), registry: MockRegistry::start().unwrap(), dir }
    }

    async fn run(&self, words: &str, input: impl AsRef<[u8]>) -> Outcome {
        let mut command = milena(&self.cluster, words);
        feed(
            command.current_dir(&self.dir).env("KAFKA_SCHEMA_REGISTRY_URL", self.registry.url()),
            input,
        )
        .await
    }

    async fn print(&self, words: &str) -> String {
        self.run(words, "").await.text()
    }
}

#[tokio::test]
async fn lines_make_the_round_trip_in_each_format() {
    let proto =
        "syntax = 'proto3'; message First {} message Order { int32 id = 1; string coupon = 2; }";
    let json = r#"{"type": "object", "properties": {"id": {"type": "integer"}}}"#;
    for schema in ["order.avsc", "order.proto --message Order", "order.json"] {
        let rig = Rig::with(&[("order.proto", proto), ("order.json", json)]);
        let produce =
            format!("produce t --encode both -K = -Z --key-schema key.avsc --schema {schema}");
        let lines = "\"a\"={\"id\":1,\"coupon\":\"é\"}\n\"b\"=\n";
        rig.run(&produce, format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n"))).await.success();
        assert_eq!(rig.print(r"consume t -e --decode both -f %k=%s\n").await, lines);

        let misfit = rig.run(&produce, "\"c\"={\"id\":3}\n\"d\"={\"id\":\"four\"}\n").await;
        misfit.failure(1, &["line 2", "field id", "1 of 1 records"]);
        rig.run(&produce, "\"e\"={id}").await.failure(1, &["line 1", "the value is not JSON"]);
        assert_eq!(rig.cluster.records("t", 0).unwrap().len(), 3);
    }
}

#[tokio::test]
async fn decoded_json_lines_are_encoded_again_and_never_taken_for_text() {
    let rig = Rig::with(&[]);
    rig.cluster.create_topic("copy", 1).unwrap();
    let produce = "produce t --json --encode value --schema order.avsc \
                   -X value.schema.id.serializer=HeaderSchemaIdSerializer";
    rig.run(produce, r#"{"key": "k", "value": {"id": 9007199254740993}}"#).await.success();
    let lines = rig.print("consume t -e --json --decode value").await;
    let value = r#""decoded":"value","value_type":"Order","key":"k","value":{"id":9007199254740993,"coupon":null}"#;
    assert!(lines.contains(value) && lines.contains("__value_schema_id"), "{lines}");

    rig.run("produce copy --json --encode value --subject t-value", &lines).await.success();
    let copied = rig.print("consume copy -e --json --decode value").await;
    assert!(copied.contains(value) && !copied.contains("__value_schema_id"), "{copied}");
    let text =
        rig.run("produce copy --json", r#"{"decoded": "key", "key": "k", "value": null}"#).await;
    text.failure(1, &["needs --encode key"]);
}

#[tokio::test]
async fn a_copy_keeps_each_records_type_and_tells_a_null_from_a_tombstone() {
    let proto =
        "syntax = 'proto3'; message Order { int32 id = 1; } message Refund { int32 id = 1; }";
    let rig = Rig::with(&[("two.proto", proto), ("maybe.avsc", r#"["null", "int"]"#)]);
    let copy = async |from: &str, to: &str, subject: &str| {
        let lines = rig.print(&format!("consume {from} -e --json --decode value")).await;
        rig.run(&format!("produce {to} --json --encode value --subject {subject}-value"), lines)
            .await
    };
    let values = |topic| {
        Vec::from_iter(
            rig.cluster.records(topic, 0).unwrap().iter().map(|it| it.value().map(Vec::from)),
        )
    };
    for topic in ["t2", "nulls", "nulls2", "orders"] {
        rig.cluster.create_topic(topic, 1).unwrap();
    }
    for message in ["Order", "Refund"] {
        let produce = format!("produce t --encode value --schema two.proto --message {message}");
        rig.run(&produce, r#"{"id": 1}"#).await.success();
    }
    rig.run("produce nulls --encode value --schema maybe.avsc -K : -Z", "a:null\nb:\n")
        .await
        .success();
    for (from, to) in [("t", "t2"), ("nulls", "nulls2")] {
        copy(from, to, from).await.success();
        assert_eq!((values(to).len(), values(to)), (2, values(from)));
    }
    rig.print("schemas register orders-value order.avsc").await;
    copy("t", "orders", "orders").await.failure(1, &["line 2", "the record is a Refund"]);
}

#[tokio::test]
async fn a_record_that_does_not_decode_stops_the_command_at_its_offset_unless_it_is_skipped() {
    for output in ["", "--exec cat"] {
        let rig = Rig::with(&[]);
        rig.registry.register("t-value", "JSON", "{}");
        let values = [&b"\0\0\0\0\x01[1,\n  2]"[..], b"plain", b"\0\0\0\0\x09", b"\0\0\0\0\x013"];
        rig.cluster.append("t", 0, values.map(Vec::from)).unwrap();
        let consume = format!("consume t -g g -e --decode value {output}");
        let stopped = rig.run(&consume, "").await;
        stopped.failure(1, &["offset 1", "cannot decode the value"]);
        assert_eq!((&*stopped.stdout, committed(&rig.cluster)), (&b"[1,2]\n"[..], 1));

        let skipping = rig.run(&format!("{consume} --skip-undecodable"), "").await;
        skipping.failure(0, &["skipping topic t, partition 0, offset 1", "no schema 9"]);
        assert_eq!((&*skipping.stdout, committed(&rig.cluster)), (&b"3\n"[..], 4));
    }
}

#[tokio::test]
async fn a_registry_that_is_down_or_refuses_ends_the_command_and_skips_nothing() {
    let rig = Rig::with(&[]);
    rig.run("produce t --encode value --schema order.avsc", r#"{"id": 1}"#).await.success();
    let consume = "consume t -g g -e --decode value --skip-undecodable";
    let commands =
        [consume, &format!("{consume} --exec cat"), "produce t --encode value", "schemas list"];
    rig.registry.require_basic_auth("billing", "right");
    for words in commands {
        let refused =
            rig.run(&format!("{words} -X basic.auth.user.info=billing:hunter2"), "{}").await;
        refused.failure(1, &["HTTP 401"]);
        assert!(!refused.stderr.contains("hunter2"));
    }
    rig.registry.set_down(true);
    for words in commands {
        rig.run(&format!("{words} --timeout 3"), "{}")
            .await
            .failure(1, &["no registry answered in 3 s"]);
    }
    assert_eq!(committed(&rig.cluster), 0);
}

#[tokio::test]
async fn schemas_are_registered_listed_shown_and_checked() {
    let list = "\u{feff}{\"type\": \"array\",\r\n\"items\": \"Order\"}\r\n";
    let rig = Rig::with(&[
        ("list.AVSC", list),
        ("what.json", r#"{"type": "string"}"#),
        ("bad.avsc", "{"),
        ("typo.avsc", r#""strng""#),
    ]);
    rig.print("schemas register Order order.avsc").await;
    let registered = rig.print("schemas register t-value list.AVSC --reference Order=Order").await;
    assert_eq!(registered, "SUBJECT  VERSION  ID  TYPE\nt-value  1        2   AVRO\n");
    assert_eq!(rig.print("schemas list t-value").await, registered);
    assert_eq!(rig.print("schemas list").await, "SUBJECT\nOrder\nt-value\n");
    assert_eq!(
        rig.print("schemas get t-value").await,
        "{\"type\": \"array\",\n\"items\": \"Order\"}\n"
    );
    let by_id: Value = serde_json::from_str(&rig.print("schemas get --id 2 --json").await).unwrap();
    assert_eq!(by_id["references"], json!([{"name": "Order", "subject": "Order", "version": 1}]));

    assert_eq!(rig.print("schemas check Order key.avsc").await, "compatible with Order\n");
    rig.registry.refuse_new_versions("Order");
    let check = rig.run("schemas check Order key.avsc", "").await;
    assert!(check.code == Some(1) && check.stdout.starts_with(b"incompatible with Order\n"));
    for (words, problem) in [
        ("register Order key.avsc", "incompatible"),
        ("register s what.json", "pass --schema-type"),
        ("register s bad.avsc", "bad.avsc: it is not JSON"),
        ("register s typo.avsc", "typo.avsc: it is not a valid Avro schema"),
        ("get Order --version 7", "no version 7 of Order"),
        ("list gone", "no subject gone"),
    ] {
        rig.run(&format!("schemas {words}"), "").await.failure(1, &[problem]);
    }
}

#[tokio::test]
async fn a_share_group_accepts_what_decodes_and_rejects_what_is_skipped() {
    let rig = Rig { cluster: queue(1, 0), ..Rig::with(&[]) };
    let produce = "produce t --encode value --schema key.avsc";
    rig.run(produce, "\"a\"\n\"b\"\n").await.success();
    rig.cluster.append("t", 0, ["plain"]).unwrap();
    rig.run(produce, "\"c\"\n").await.success();

    let consume = "consume t -g g --share -o beginning --decode value -f %s";
    let stopped = rig.run(consume, "").await;
    stopped.failure(1, &["offset 2"]);
    assert_eq!(stopped.stdout, br#""a""b""#);
    assert_eq!(rig.print(&format!("{consume} --skip-undecodable -c 2")).await, r#""c""#);
    assert_eq!(deliveries(&rig.cluster, ShareRecordState::Accepted).len(), 3);
}

#[tokio::test]
async fn a_schema_and_a_document_from_windows_are_read_as_clean_ones() {
    let rig = Rig::with(&[]);
    let document = "{\n  \"id\": 1,\n  \"coupon\": \"é\"\n}\n";
    let produce = r#"produce t --encode both -k "a" --key-schema key.avsc --schema order.avsc"#;
    rig.run(produce, document).await.failure(1, &["line 1", "jq -c .", "--whole"]);
    rig.run(produce, r#"[{"id": 1}]"#).await.failure(1, &["line 1", "jq -c '.[]'"]);
    for (schema, document) in windows(ORDER).into_iter().zip(windows(document)) {
        std::fs::write(rig.dir.path().join("order.avsc"), schema).unwrap();
        rig.run(&format!("{produce} --whole"), document).await.success();
    }
    let printed = rig.print(r"consume t -e --decode both -f %k%s\n").await;
    assert_eq!(printed, "\"a\"{\"id\":1,\"coupon\":\"é\"}\n".repeat(4));
    assert_eq!(rig.print("schemas list t-value --json").await.lines().count(), 1);
}

//! The command's `topics`, `groups` and `cluster` on real Kafka.

use integration::{Kafka, Message, eventually, java, milena_command, output_of, unique};
use serde_json::{Value, json};

/// The one object that the command prints, or else its standard error.
pub(crate) async fn milena(kafka: &Kafka, words: &str) -> Result<Value, String> {
    Ok(serde_json::from_str(&milena_text(kafka, &format!("{words} --json")).await?).unwrap())
}

pub(crate) async fn milena_text(kafka: &Kafka, words: &str) -> Result<String, String> {
    let mut command = milena_command();
    command.args(words.split_whitespace()).env("KAFKA_BROKERS", kafka.bootstrap());
    let output = output_of(&mut command).await;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn a_topic_is_made_and_its_group_described_reset_and_deleted() {
    let kafka = Kafka::shared();
    let (topic, group) = (unique("managed"), unique("managed"));
    assert_eq!(milena(&kafka, "cluster").await.unwrap()["brokers"][0]["id"], 1);
    let options = "--partitions 1 --replication-factor 1 -c retention.ms=600000";
    milena(&kafka, &format!("topics create {topic} {options}")).await.unwrap();
    java::produce(&kafka, &topic, &[], &Message::numbered(0..5, 1)).await;
    let described = milena(&kafka, &format!("topics describe {topic}")).await.unwrap();
    assert_eq!(
        (&described["configs"], &described["partitions"][0]["end"]),
        (&json!({"retention.ms": "600000"}), &json!(5))
    );

    let mut member = java::join(&kafka, &group, &[&topic], &[("client.id", "java")]).await;
    eventually("the records", async || member.record_count() == 5).await;
    let described = milena(&kafka, &format!("groups describe {group}")).await.unwrap();
    assert_eq!(described["partitions"][0]["client_id"], "java");
    let reset = format!("groups reset {group} -t {topic} -o -2 --execute");
    assert!(milena(&kafka, &reset).await.unwrap_err().contains("has members"));

    member.leave().await;
    milena(&kafka, &reset).await.unwrap();
    assert_eq!(Vec::from_iter(java::committed(&kafka, &group).await.into_values()), [3]);
    assert_eq!(milena(&kafka, &format!("groups describe {group}")).await.unwrap()["lag"], 2);
    milena(&kafka, &format!("groups delete {group}")).await.unwrap();
    milena(&kafka, &format!("topics delete {topic}")).await.unwrap();
    assert!(java::committed(&kafka, &group).await.is_empty());
}

//! Share groups in the admin client and the command, with Java's share consumer as their member.

use integration::{Kafka, Message, eventually, java, native, unique};
use milena::admin::Admin;
use milena::{ErrorCode, ErrorKind, TopicPartition};
use serde_json::{Value, json};

use crate::command_admin::{milena, milena_text};

/// A topic with the offsets 0 to 4.
async fn five_records(kafka: &Kafka) -> String {
    let topic = kafka.topic("jobs", 1).await;
    native::produce(kafka, &topic, &[], &Message::numbered(0..5, 1)).await;
    topic
}

/// A member that is done with every record but that at offset 3.
async fn join(kafka: &Kafka, group: &str, topic: &str) {
    let config = java::config(kafka, &[("group.id", group), ("client.id", "java")]);
    let args = json!({"config": config, "topic": topic, "last": 4, "release": 3});
    java::call("ShareAdmins.join", args).await;
}

async fn leave(admin: &Admin, group: &str) {
    java::call("ShareAdmins.leave", json!({"group": group})).await;
    eventually("the group to be empty", async || {
        admin.describe_share_groups([group]).await.all().unwrap()[0].state() == "Empty"
    })
    .await;
}

async fn java_sees(kafka: &Kafka, group: &str) -> Value {
    let args = json!({"config": java::config(kafka, &[]), "group": group});
    java::call("ShareAdmins.startOffsets", args).await
}

async fn start_and_lag(admin: &Admin, group: &str) -> Vec<(Option<i64>, Option<u64>)> {
    let offsets = admin.list_share_group_offsets(group).await.unwrap().all().unwrap();
    offsets.iter().map(|offset| (offset.start_offset(), offset.lag())).collect()
}

#[tokio::test]
async fn a_share_group_is_described_and_its_offsets_are_set_and_deleted() {
    let kafka = Kafka::shared();
    let (admin, group) = (kafka.client().admin(), unique("sharing"));
    let topic = five_records(&kafka).await;
    let (first, absent) = (TopicPartition::new(&*topic, 0), TopicPartition::new(&*topic, 9));
    for (partition, offset) in [(-1, 0), (0, -1)] {
        let refused =
            admin.alter_share_group_offsets(&group, [((&*topic, partition), offset)]).await;
        assert_eq!(refused.all().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let error = admin.describe_share_groups([&group]).await.all().unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
    assert_eq!(start_and_lag(&admin, &group).await, []);

    let outcomes = admin.alter_share_group_offsets(&group, [(&first, 1), (&absent, 1)]).await;
    let codes = outcomes.into_iter().map(|(_, outcome)| outcome.err().and_then(|e| e.code()));
    assert_eq!(Vec::from_iter(codes), [None, Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)]);
    assert_eq!(java_sees(&kafka, &group).await, json!({format!("{topic}-0"): 1}));
    let listed = admin.list_groups().await.unwrap();
    assert!(listed.iter().any(|listing| listing.id() == group && listing.is_share_group()));

    join(&kafka, &group, &topic).await;
    let described = admin.describe_share_groups([&group]).await.all().unwrap().remove(0);
    assert_eq!((described.state(), described.coordinator()), ("Stable", 1));
    assert!(described.epoch() > 0);
    let [member] = described.members() else { panic!("{described:?}") };
    assert_eq!((member.client_id(), member.assignment()), ("java", &[first.clone()][..]));
    // The record after the released one is done, so the lag is less than the distance to the end.
    let start = java_sees(&kafka, &group).await[format!("{topic}-0")].as_i64();
    assert_eq!(start_and_lag(&admin, &group).await, [(start, Some(1))]);
    for refusal in [
        admin.alter_share_group_offsets(&group, [(&first, 0)]).await.all(),
        admin.delete_share_group_offsets(&group, [&topic]).await.all(),
        admin.delete_groups([&group]).await.all(),
    ] {
        assert_eq!(refusal.unwrap_err().code(), Some(ErrorCode::NON_EMPTY_GROUP));
    }

    leave(&admin, &group).await;
    admin.delete_share_group_offsets(&group, [&topic]).await.all().unwrap();
    assert_eq!(java_sees(&kafka, &group).await, json!({}));
    admin.delete_groups([&group]).await.all().unwrap();
    assert!(admin.list_groups().await.unwrap().iter().all(|listing| listing.id() != group));
}

#[tokio::test]
async fn the_command_finds_out_that_a_group_is_a_share_group() {
    let kafka = Kafka::shared();
    let (admin, group) = (kafka.client().admin(), unique("sharing"));
    let topic = five_records(&kafka).await;
    let create = format!("groups reset {group} --share -t {topic} --to beginning --execute");
    assert_eq!(milena(&kafka, &create).await.unwrap()["from"], Value::Null);
    let listed = milena_text(&kafka, "groups list").await.unwrap();
    assert!(listed.lines().any(|line| line.starts_with(&group) && line.ends_with(" share")));

    join(&kafka, &group, &topic).await;
    let describe = format!("groups describe {group}");
    let described = milena(&kafka, &describe).await.unwrap();
    let start = &java_sees(&kafka, &group).await[format!("{topic}-0")];
    let members = [&described["members"][0]["member"]];
    let row = json!({
        "topic": topic, "partition": 0, "start": start, "end": 5, "lag": 1, "members": members,
    });
    assert_eq!(described["partitions"], json!([row]));
    let heading = format!("share group {group}: Stable, members 1, lag 1\n");
    assert!(milena_text(&kafka, &describe).await.unwrap().starts_with(&heading));
    let reset = format!("groups reset {group} --to -4 --execute");
    assert!(milena(&kafka, &reset).await.unwrap_err().contains("must have none"));

    leave(&admin, &group).await;
    assert!(milena(&kafka, &reset).await.unwrap()["from"].is_i64());
    assert_eq!(java_sees(&kafka, &group).await, json!({format!("{topic}-0"): 1}));
    milena(&kafka, &format!("groups delete {group}")).await.unwrap();
    assert!(milena(&kafka, &describe).await.unwrap_err().contains("GROUP_ID_NOT_FOUND"));

    milena(&kafka, &create.replace("--share", "")).await.unwrap();
    assert!(milena(&kafka, &create).await.unwrap_err().contains("is not a share group"));
}

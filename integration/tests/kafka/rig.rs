//! The helpers themselves: a test that trusts a broken peer proves nothing.

use std::collections::BTreeSet;

use integration::child::{self, Child};
use integration::release::group_protocols;
use integration::{Cutter, Kafka, Member, Message, Stored, eventually, java, librdkafka, unique};

fn numbers(records: &[Stored]) -> Vec<u64> {
    records.iter().map(Stored::number).collect()
}

#[tokio::test]
async fn both_peers_hide_what_java_aborts() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("rig-aborts", 1).await;
    let producer = java::Producer::open(&kafka, &[("transactional.id", &unique("rig"))]).await;
    producer.begin().await;
    producer.send(&topic, &Message::numbered(0..2, 1)).await;
    producer.abort().await;
    producer.begin().await;
    assert_eq!(producer.send(&topic, &Message::numbered(2..4, 1)).await, [(0, 3), (0, 4)]);
    producer.commit().await;

    let committed = [("isolation.level", "read_committed")];
    eventually("the commit's marker", async || {
        numbers(&java::read_all(&kafka, &topic, &committed).await) == [2, 3]
    })
    .await;
    assert_eq!(numbers(&librdkafka::read_all(&kafka, &topic, &[]).await), [2, 3]);
    assert_eq!(numbers(&java::read_all(&kafka, &topic, &[]).await), [0, 1, 2, 3]);
}

#[tokio::test]
async fn peers_share_a_group_under_both_protocols() {
    let kafka = Kafka::shared();
    for &protocol in group_protocols() {
        let (topic, group) = (kafka.topic("rig-group", 4).await, unique("rig"));
        let properties = [("group.protocol", protocol)];
        librdkafka::slow_heartbeats(&kafka, &group, &properties).await;
        let mut members = [
            java::join(&kafka, &group, &[&topic], &properties).await,
            librdkafka::join(&kafka, &group, &[&topic], &properties),
        ];
        eventually("an even split", async || members.iter().all(|m| m.assignment().len() == 2))
            .await;

        librdkafka::produce(&kafka, &topic, &[], &Message::numbered(0..100, 4)).await;
        eventually("every record", async || members.iter().all(|m| m.record_count() == 50)).await;
        for member in &mut members {
            member.leave().await;
            assert_eq!(member.assignment(), BTreeSet::new());
        }
        let mut read = numbers(&members.iter().flat_map(Member::records).collect::<Vec<_>>());
        read.sort_unstable();
        assert_eq!(read, Vec::from_iter(0..100));
        assert_eq!(Vec::from_iter(java::committed(&kafka, &group).await.into_values()), [25; 4]);
    }
}

#[tokio::test]
async fn a_peer_that_leaves_mid_stream_commits_only_what_it_reported() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("rig-leave", 1).await;
    librdkafka::produce(&kafka, &topic, &[], &Message::numbered(0..100_000, 1)).await;
    let groups = [unique("java"), unique("librdkafka")];
    for group in &groups {
        let mut member = if group.starts_with("java") {
            java::join(&kafka, group, &[&topic], &[]).await
        } else {
            librdkafka::join(&kafka, group, &[&topic], &[])
        };
        eventually("the first records", async || member.record_count() > 0).await;
        member.leave().await;
        let commit = java::committed(&kafka, group).await[&(topic.clone(), 0)];
        assert_eq!(commit, member.record_count() as i64, "in {group}");
    }
}

#[tokio::test]
async fn kafkas_own_tool_sees_a_topic_grow() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("rig-tool", 2, &[("cleanup.policy", "compact")]).await;
    kafka.grow_topic(&topic, 3).await;
    let description = java::tool(&kafka, "TopicCommand", &["--describe", "--topic", &topic]).await;
    assert!(description.contains("PartitionCount: 3"), "{description}");
    assert!(description.contains("cleanup.policy=compact"), "{description}");
}

#[tokio::test]
async fn a_killed_child_has_delivered_its_reports() {
    if let Some(args) = child::args() {
        child::report(args.join("+"));
        return std::future::pending().await;
    }
    let mut child = Child::spawn(&["a b", "c"]);
    eventually("a report", async || !child.reports().is_empty()).await;
    child.kill().await;
    assert_eq!(child.reports(), ["a b+c"]);
    assert!(!child.wait().await.success());
}

#[tokio::test]
async fn a_broker_can_be_held_at_transaction_version_1() {
    let kafka = Kafka::with_transaction_version_1().await;
    let features = java::tool(&kafka, "FeatureCommand", &["describe"]).await;
    let line = features.lines().find(|line| line.contains("transaction.version"));
    assert!(line.is_some_and(|line| line.contains("FinalizedVersionLevel: 1")), "{features}");
}

#[tokio::test]
async fn a_client_behind_a_cutter_fails_only_while_it_is_offline() {
    let cutter = Cutter::new();
    let client = Kafka::shared().client_builder().connector(cutter.clone()).build().unwrap();
    client.ping().await.unwrap();

    cutter.set_offline(true);
    eventually("a ping to fail", async || client.ping().await.is_err()).await;
    assert!(cutter.cuts() > 0);

    cutter.set_offline(false);
    eventually("a ping to pass", async || client.ping().await.is_ok()).await;
}

use integration::{Cluster, Message, java, unique};
use milena::admin::PartitionDescription;
use serde_json::json;

use super::*;

/// `replicas` has the command's options. Every broker knows the topic afterwards.
async fn placed_topic(cluster: &Cluster, replicas: &str) -> String {
    let topic = unique("placed");
    succeed(cluster, &format!("topics create {topic} {replicas} -c min.insync.replicas=1")).await;
    all_brokers_show(cluster, &topic, |partitions| !partitions.is_empty()).await;
    topic
}

/// A plan rests on what one broker knows, and the command may ask any.
async fn all_brokers_show(
    cluster: &Cluster,
    topic: &str,
    holds: impl Fn(&[PartitionDescription]) -> bool,
) {
    let admin = cluster.client().admin();
    for broker in admin.describe_cluster().await.unwrap().brokers() {
        eventually("a broker to catch up", async || {
            let topics = admin.with_broker(broker.id()).describe_topics([topic]).await.all();
            topics.is_ok_and(|topics| holds(topics[0].partitions()))
        })
        .await;
    }
}

#[tokio::test]
async fn partitions_are_moved_by_kafkas_file_and_given_to_their_preferred_leaders() {
    let cluster = Cluster::three_brokers().await;
    let topic = placed_topic(&cluster, "--replicas 1,2 --replicas 2,1").await;
    java::produce(&cluster, &topic, &[], &Message::numbered(0..100, 2)).await;
    let beyond = format!("partitions reassign {topic} -p 0 -p 7 --replicas 3 --execute");
    run(&cluster, &beyond).await.ends(1, "no partition 7");
    let file = json!({"version": 1, "partitions": [
        {"topic": topic, "partition": 0, "replicas": [3, 1], "log_dirs": ["any", "any"]},
        {"topic": topic, "partition": 1, "replicas": [2]},
    ]});
    let file = format!("\u{feff}{file:#}").replace('\n', "\r\n");
    let reassign = "partitions reassign --file - --json";
    let plan =
        feed(&cluster, reassign, file.as_bytes()).await.ends(0, "lowers the replication factor");
    assert_eq!(plan.fields("from to executed"), ["[1,2] [3,1] false", "[2,1] [2] false"]);
    java_comes_to_see(&cluster, "partitions", &topic, &["0 1 [1, 2]", "1 2 [2, 1]"]).await;
    feed(&cluster, &format!("{reassign} --execute"), file.as_bytes()).await.ends(0, "have begun");
    java_comes_to_see(&cluster, "partitions", &topic, &["0 1 [3, 1]", "1 2 [2]"]).await;
    all_brokers_show(&cluster, &topic, |partitions| partitions[0].replicas() == [3, 1]).await;

    let elect = format!("partitions elect-leaders {topic}");
    for (option, executed) in [("", false), ("--execute", true)] {
        let outcome = succeed(&cluster, &format!("{elect} {option}")).await;
        assert_eq!(outcome.fields("partition from to executed"), [format!("0 1 3 {executed}")]);
    }
    java_comes_to_see(&cluster, "partitions", &topic, &["0 3 [3, 1]", "1 2 [2]"]).await;
    assert_eq!(java::read_all(&cluster, &topic, &[]).await.len(), 100);
}

#[tokio::test]
async fn with_a_broker_stopped_a_move_is_cancelled_and_a_leader_elected_uncleanly() {
    let cluster = Cluster::three_brokers().await;
    let stalled = placed_topic(&cluster, "--replicas 1,2").await;
    let orphan = placed_topic(&cluster, "--replicas 3").await;
    cluster.stop(3).await;
    let partitions = async |words: String| run(&cluster, &format!("partitions {words}")).await;
    eventually("broker 3 to go", async || java_sees(&cluster, "cluster", "").await.len() == 2)
        .await;

    partitions(format!("reassign {stalled} -p 0 --replicas 1,3 --execute")).await.ends(0, "");
    java_comes_to_see(&cluster, "reassignments", &stalled, &["[3] [2]"]).await;
    let listed = partitions(format!("reassignments {stalled}")).await;
    assert_eq!(listed.fields("replicas adding removing"), ["[1,3,2] [3] [2]"]);
    let other = partitions(format!("reassign {stalled} -p 0 --replicas 3,2")).await;
    assert_eq!(other.ends(0, "replaces the reassignment").fields("from"), ["[1,2]"]);
    let plan = partitions(format!("cancel-reassignments {stalled}")).await.ends(0, "--execute");
    assert_eq!(plan.fields("from to executed"), ["[1,3,2] [1,2] false"]);

    // Broker 2 becomes a replica that has had no leader to copy from.
    partitions(format!("reassign {orphan} -p 0 --replicas 3,2 --execute")).await.ends(0, "");
    partitions(format!("cancel-reassignments {stalled} --execute")).await.ends(0, "");
    java_comes_to_see(&cluster, "partitions", &stalled, &["0 1 [1, 2]"]).await;
    assert_eq!(java_sees(&cluster, "reassignments", &orphan).await, ["[2] []"]);

    all_brokers_show(&cluster, &orphan, |partitions| partitions[0].replicas() == [3, 2]).await;
    let elect = format!("elect-leaders {orphan} {stalled} --unclean");
    let plan = partitions(elect.clone()).await.ends(0, "loses the records");
    assert_eq!(plan.fields("topic from executed"), [format!("{orphan} null false")]);
    java_comes_to_see(&cluster, "partitions", &orphan, &["0 -1 [3, 2]"]).await;
    partitions(format!("{elect} --execute")).await.ends(0, "");
    java_comes_to_see(&cluster, "partitions", &orphan, &["0 2 [3, 2]"]).await;
}

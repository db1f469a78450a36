use integration::{Message, java, unique};

use super::*;

#[tokio::test]
async fn a_topic_is_created_grown_and_deleted_however_often_that_is_asked() {
    let (kafka, topic) = (Kafka::shared(), unique("grown"));
    for created in ["true", "false"] {
        let words = format!("topics create {topic} --replicas 1 --replicas 1 --if-not-exists");
        assert_eq!(succeed(&kafka, &words).await.fields("created"), [created]);
    }
    java_comes_to_see(&kafka, "partitions", &topic, &["0 1 [1]", "1 1 [1]"]).await;
    java::produce(&kafka, &topic, &[], &Message::numbered(0..7, 2)).await;

    let grow = format!("topics add-partitions {topic} --total");
    run(&kafka, &format!("{grow} 1")).await.ends(1, "has 2 partitions");
    run(&kafka, &format!("{grow} 3 --replicas 9")).await.ends(1, "INVALID_REPLICA_ASSIGNMENT");
    let rehearsed = run(&kafka, &format!("{grow} 9 --dry-run")).await.ends(0, "keys");
    assert_eq!(rehearsed.fields("from to executed"), ["2 9 false"]);
    let doomed = succeed(&kafka, &format!("topics delete {topic} --dry-run")).await;
    assert_eq!(doomed.fields("partitions records deleted"), ["2 7 false"]);

    let grown = run(&kafka, &format!("{grow} 3")).await.ends(0, "keys");
    assert_eq!(grown.fields("from to executed"), ["2 3 true"]);
    java_comes_to_see(&kafka, "partitions", &topic, &["0 1 [1]", "1 1 [1]", "2 1 [1]"]).await;
    assert_eq!(succeed(&kafka, &format!("{grow} 3")).await.fields("from to"), ["3 3"]);

    for deleted in ["true", "false"] {
        let words = format!("topics delete {topic} --if-exists");
        assert_eq!(succeed(&kafka, &words).await.fields("deleted"), [deleted]);
    }
    eventually("the topic to go", async || !java_sees(&kafka, "topics", "").await.contains(&topic))
        .await;
}

#[tokio::test]
async fn records_are_deleted_up_to_a_time_an_offset_or_the_end_once_that_is_executed() {
    const NEW_YEAR_2026: i64 = 1_767_225_600_000;
    let kafka = Kafka::shared();
    let topic = kafka.topic("trimmed", 2).await;
    let message =
        |n: i64| Message::new("x").partition(n as i32 % 2).timestamp(NEW_YEAR_2026 + n * 1000);
    java::produce(&kafka, &topic, &[], &Vec::from_iter((0..20).map(message))).await;

    let delete = format!("topics delete-records {topic} --before");
    let plan = run(&kafka, &format!("{delete} end")).await.ends(0, "--execute");
    assert_eq!(plan.fields("partition records kept executed"), ["0 10 0 false", "1 10 0 false"]);
    assert_eq!(java_sees(&kafka, "beginnings", &topic).await, ["0 0", "1 0"]);

    for (before, records, beginnings) in [
        ("@2026-01-01T00:00:05Z", &["3", "2"][..], ["0 3", "1 2"]),
        ("6 -p 1", &["4"], ["0 3", "1 6"]),
        ("-5", &["2", "0"], ["0 5", "1 6"]),
        ("end", &["5", "4"], ["0 10", "1 10"]),
    ] {
        let done = succeed(&kafka, &format!("{delete} {before} --execute")).await;
        assert_eq!(done.fields("records"), records, "{before}");
        assert_eq!(java_sees(&kafka, "beginnings", &topic).await, beginnings, "{before}");
    }

    let compacted = kafka.topic_with("compacted", 1, &[("cleanup.policy", "compact")]).await;
    let words = format!("topics delete-records {compacted} --before end");
    run(&kafka, &words).await.ends(1, "cleanup.policy");
}

#[tokio::test]
async fn kafkas_own_topics_are_not_grown() {
    let kafka = Kafka::shared();
    java::committed(&kafka, "makes the topic of offsets").await;
    let words = "topics add-partitions __consumer_offsets --total 999 --dry-run";
    run(&kafka, words).await.ends(1, "Kafka's own");
    run(&kafka, "topics delete __consumer_offsets --dry-run").await.ends(0, "every group");
}

//! `milena replay`, on the dead letters of a real handler consumer.

use integration::{
    Kafka, Message, Stored, eventually, in_time, java, milena_command, output_of, unique,
};
use milena::worker::OnFailure;

use crate::command_admin::milena_text;

/// Fails every record that the group has not read, with an error that says if its size is odd.
async fn fail_all(kafka: &Kafka, topics: &[&str], group: &str, dead: &str) {
    let consumer = (kafka.client().throttled_consumer(group).topics(topics))
        .on_failure(OnFailure::dead_letter(dead))
        .stop_at_end();
    let run = consumer.run_blocking(|batch| {
        for record in batch.iter() {
            let is_odd = record.value().is_some_and(|value| value.len() % 2 == 1);
            batch.fail(&record, if is_odd { "odd" } else { "even" });
        }
        Ok(())
    });
    in_time("the dead letters", run).await.unwrap();
}

/// Waits for `count` committed records, since a transaction's markers follow its commit.
async fn committed(kafka: &Kafka, topic: &str, count: usize) -> Vec<Stored> {
    let read =
        async || java::read_all(kafka, topic, &[("isolation.level", "read_committed")]).await;
    eventually("the records", async || read().await.len() >= count).await;
    let stored = read().await;
    assert_eq!(stored.len(), count);
    stored
}

#[tokio::test]
async fn each_letter_returns_once_to_its_own_partition_whatever_the_filters() {
    let kafka = Kafka::shared();
    let (orders, refunds) = (kafka.topic("orders", 4).await, kafka.topic("refunds", 1).await);
    let (dead, group) = (kafka.topic("dead", 2).await, unique("replay"));
    let messages = Message::numbered(0..20, 4).into_iter().map(|m| m.key("k").header("h", "v"));
    java::produce(&kafka, &orders, &[], &Vec::from_iter(messages)).await;
    java::produce(&kafka, &refunds, &[], &[Message::default().key("tombstone")]).await;
    fail_all(&kafka, &[&orders, &refunds], &group, &dead).await;
    let replay = async |options: &str| {
        let rows = milena_text(&kafka, &format!("replay {dead} --json {options}")).await.unwrap();
        let rows = rows.lines().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
        let rows = Vec::from_iter(rows);
        ["to_send", "sent_before", "sent"]
            .map(|field| rows.iter().map(|row| row[field].as_u64().unwrap()).sum::<u64>())
    };

    assert_eq!(replay("").await, [21, 0, 0]);
    assert_eq!(replay("--error odd --execute").await, [10, 0, 10]);
    assert_eq!(replay(&format!("--origin {refunds} --execute")).await, [1, 0, 1]);
    assert_eq!(replay("--since -1h --execute").await, [10, 11, 10]);
    assert_eq!(replay("--execute").await, [0, 21, 0]);

    let content =
        |it: &Stored| (it.partition, it.key.clone(), it.value.clone(), it.headers.clone());
    for (topic, each) in [(&orders, 5), (&refunds, 1)] {
        let stored = committed(&kafka, topic, if each == 1 { 2 } else { 40 }).await;
        let (first, replayed): (Vec<_>, Vec<_>) = stored.iter().partition(|it| it.offset < each);
        assert!(first.into_iter().map(content).eq(replayed.into_iter().map(content)));
    }

    // A record that fails again is a new letter.
    fail_all(&kafka, &[&orders, &refunds], &group, &dead).await;
    assert_eq!(replay("--grep ^7$ --execute").await, [1, 1, 1]);
    assert_eq!(replay("--grep ^7$ --execute --again").await, [2, 2, 2]);
    committed(&kafka, &orders, 43).await;
}

#[tokio::test]
async fn a_letter_that_its_origin_refuses_holds_back_no_other() {
    let kafka = Kafka::shared();
    let (origin, dead) = (kafka.topic("origin", 1).await, kafka.topic("dead", 1).await);
    let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(50_000));
    let messages = [
        Message::new("before").key("a"),
        Message::new(noise).key("too large"),
        Message::new("no key"),
        Message::new(vec![b'x'; 50_000]).key("fits when compressed"),
        Message::new("after").key("b"),
    ];
    java::produce(&kafka, &origin, &[], &messages).await;
    fail_all(&kafka, &[&origin], &unique("replay"), &dead).await;
    kafka.delete_topic(&origin).await;
    let configs = [("max.message.bytes", "10000"), ("cleanup.policy", "compact")];
    kafka.create_topic(&origin, 1, &configs).await;

    let errors = milena_text(&kafka, &format!("replay {dead} --execute")).await.unwrap_err();
    for phrase in ["partition 0 offset 1", "sent 3 letters; the origins refused 2"] {
        assert!(errors.contains(phrase), "{errors}");
    }
    let keys = committed(&kafka, &origin, 3).await.into_iter().map(|it| it.key.unwrap());
    assert_eq!(Vec::from_iter(keys), ["a", "fits when compressed", "b"]);
}

#[tokio::test]
async fn receipts_that_expire_before_their_letters_get_a_warning() {
    let kafka = Kafka::shared();
    let dead = kafka.topic("dead", 1).await;
    for (config, warns) in
        [(("retention.ms", "60000"), true), (("cleanup.policy", "compact"), false)]
    {
        let receipts = kafka.topic_with("receipts", 1, &[config]).await;
        let words = ["-b", kafka.bootstrap(), "replay", &dead, "--receipts", &receipts];
        let said = String::from_utf8(output_of(milena_command().args(words)).await.stderr).unwrap();
        assert!(said.contains("nothing to send"), "{said}");
        assert_eq!(said.contains("may delete a receipt"), warns, "{said}");
    }
}

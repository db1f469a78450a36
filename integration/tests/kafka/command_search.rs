//! Finding records that Java and librdkafka wrote, with the command.

use std::time::SystemTime;

use integration::{Kafka, Message, java, librdkafka, milena_command, output_of, unique};

use crate::command_admin::milena_text;

const MINUTE: i64 = 60_000;

#[tokio::test]
async fn records_are_found_by_key_header_pattern_and_time() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("search", 4).await;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    // Record N was written N hours and a half ago, so the log is in the reverse order of time.
    let messages = (0..100).map(|n| {
        (Message::new(n.to_string())
            .key(format!("u{}", n % 40))
            .header("tens", (n / 10).to_string()))
        .timestamp(now - (n * 60 + 30) * MINUTE)
    });
    java::produce(&kafka, &topic, &[], &Vec::from_iter(messages)).await;

    for (options, expected) in [
        ("-e --key u7", &[7, 47, 87][..]),
        ("-e --key u7 --header tens=4", &[47]),
        ("-e --grep ^9[0-2]$", &[90, 91, 92]),
        ("--since -5h --until @-2h", &[2, 3, 4]),
        ("-o s@-2h -o e@now", &[0, 1]),
    ] {
        let found = milena_text(&kafka, &format!("consume -t {topic} {options}")).await.unwrap();
        let mut found = Vec::from_iter(found.lines().map(|line| line.parse::<i64>().unwrap()));
        found.sort();
        assert_eq!(found, expected, "{options}");
    }
}

#[tokio::test]
async fn a_keys_partition_is_the_one_that_its_producer_chose() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("key-partition", 7).await;
    let keyed = |value| Vec::from_iter(["ann", "bob"].map(|key| Message::new(value).key(key)));
    let by_java = java::produce(&kafka, &topic, &[], &keyed("java")).await;
    let by_librdkafka = librdkafka::produce(&kafka, &topic, &[], &keyed("librdkafka")).await;
    assert_ne!(by_java[1].0, by_librdkafka[1].0, "the key must tell the two rules apart");

    let search = format!("consume {topic} -e --key bob --key-partition");
    assert_eq!(milena_text(&kafka, &search).await.unwrap(), "java\n");
    let search = format!("{search} -X partitioner=consistent_random");
    assert_eq!(milena_text(&kafka, &search).await.unwrap(), "librdkafka\n");
}

#[tokio::test]
async fn records_behind_an_open_transaction_are_not_passed_over_in_silence() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("held-back", 1).await;
    let producer = java::Producer::open(&kafka, &[("transactional.id", &unique("open"))]).await;
    producer.begin().await;
    producer.send(&topic, &[Message::new("open")]).await;
    java::produce(&kafka, &topic, &[], &[Message::new("needle")]).await;
    for words in ["consume -e --grep needle", "replay"] {
        let mut command = milena_command();
        command.args(words.split(' ')).args([&topic, "-b", kafka.bootstrap()]);
        let said = String::from_utf8(output_of(&mut command).await.stderr).unwrap();
        assert!(said.contains("behind an open transaction"), "{words}: {said}");
    }
    producer.abort().await;
}

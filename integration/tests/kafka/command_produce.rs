//! What `milena produce` stores on real Kafka, as the Java client reads it.

use std::fs;

use integration::{Kafka, Stored, eventually, in_time, java, unique};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::command::{READ_COMMITTED, milena, run};

/// Runs `produce` in a folder with these files. Gives its exit code and the lines of its messages.
async fn produce(kafka: &Kafka, words: &str, files: &[(&str, &[u8])]) -> (i32, Vec<String>) {
    let dir = TempDir::new().unwrap();
    for (name, content) in files {
        fs::write(dir.path().join(name), content).unwrap();
    }
    let mut command = milena(kafka, &format!("produce {words}"));
    let output = in_time("the command", command.current_dir(&dir).output()).await.unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), said.lines().map(String::from).collect())
}

/// Each record as `KEY=VALUE`, with escapes, and with `-` for null.
async fn stored(kafka: &Kafka, topic: &str) -> Vec<String> {
    let show = |part: Option<&[u8]>| part.map_or("-".into(), |it| it.escape_ascii().to_string());
    let pair = |it: &Stored| format!("{}={}", show(it.key.as_deref()), show(it.value.as_deref()));
    java::read_all(kafka, topic, READ_COMMITTED).await.iter().map(pair).collect()
}

fn json_line(partition: i32, value: i32) -> String {
    format!("{{\"partition\":{partition},\"value\":\"{value}\"}}\n")
}

#[tokio::test]
async fn a_copy_to_fewer_partitions_stops_with_one_message_until_it_is_repartitioned() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("narrow", 1).await;
    let lines = String::from_iter((0..4000).map(|n| json_line(n % 4, n)));
    let files = [("dump", lines.as_bytes())];

    let (code, said) = produce(&kafka, &format!("{topic} --json dump"), &files).await;
    assert_eq!((code, said.len()), (1, 2), "{said:?}");
    assert!(said[0].contains("dump, line 2") && said[0].contains("--repartition"), "{said:?}");
    assert!(said[1].contains("1 of 1 records"), "{said:?}");
    assert_eq!(stored(&kafka, &topic).await, ["-=0"]);

    let outcome = produce(&kafka, &format!("-t {topic} -J --repartition dump"), &files).await;
    assert_eq!(outcome, (0, vec![]));
    assert_eq!(stored(&kafka, &topic).await.len(), 4001);
}

#[tokio::test]
async fn a_named_partition_may_be_of_a_topic_that_is_created_or_grown_meanwhile() {
    let (kafka, topic) = (Kafka::shared(), unique("growing"));
    let mut child = milena(&kafka, &format!("produce {topic} --json")).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(json_line(0, 1).as_bytes()).await.unwrap();
    let client = kafka.client();
    eventually("the topic is created", async || client.partition_count(&topic).await.is_ok()).await;
    eventually("the line is stored", async || stored(&kafka, &topic).await == ["-=1"]).await;

    kafka.grow_topic(&topic, 8).await;
    input.write_all(json_line(7, 2).as_bytes()).await.unwrap();
    drop(input);
    let output = in_time("the command", child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let records = java::read_all(&kafka, &topic, &[]).await;
    assert!(records.iter().any(|it| (it.partition, it.text()) == (7, "2")), "{records:?}");
}

#[tokio::test]
async fn files_from_windows_make_clean_keys_and_tombstones_in_one_transaction() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("windows", 1).await;
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let files = [
        ("notepad", "\u{feff}a:1\r\ngone:\r\nb:2".as_bytes()),
        ("powershell", &utf16("\u{feff}é:3\r\n")),
        ("latin", b"c:caf\xe9\r\n"),
        ("json", &utf16("\u{feff}{\"key\":\"d\",\"value\":null}\r\n")),
    ];
    let words = format!("{topic} --text -K : -Z -X transactional.id={topic} notepad powershell");
    let (code, said) = produce(&kafka, &format!("{words} latin"), &files).await;
    assert!(code == 1 && said[0].contains("latin, line 1"), "{said:?}");
    assert_eq!(produce(&kafka, &words, &files).await, (0, vec![]));
    assert_eq!(produce(&kafka, &format!("{topic} --json json"), &files).await, (0, vec![]));

    let expected = ["a=1", "gone=-", "b=2", r"\xc3\xa9=3", "d=-"];
    let is_visible = async || stored(&kafka, &topic).await.len() >= expected.len();
    eventually("the commit's marker is in the log", is_visible).await;
    assert_eq!(stored(&kafka, &topic).await, expected);
}

#[tokio::test]
async fn a_record_ends_at_any_delimiter_or_with_its_file() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("cuts", 1).await;
    let image = Vec::from_iter((0..=255).cycle().take(900_000));
    let files = [("image", &image[..]), ("empty", b"")];
    let outcome = produce(&kafka, &format!("{topic} --whole -k logo -Z image empty"), &files).await;
    assert_eq!(outcome, (0, vec![]));
    // The input is many times a pipe's size, so that reads end within delimiters.
    let values = Vec::from_iter((0..30_000).map(|n| format!("{n}\n-")));
    let mut split = milena(&kafka, &format!(r"produce {topic} -k n -D \n-----\x00-----\n"));
    run(&mut split, values.join("\n-----\0-----\n").as_bytes()).await;

    let mut expected = vec![format!("logo={}", image.escape_ascii()), "logo=-".into()];
    expected.extend(values.iter().map(|value| format!("n={}", value.escape_default())));
    assert!(stored(&kafka, &topic).await == expected, "the records differ");
}

#[tokio::test]
async fn a_topic_that_refuses_every_record_gets_one_message_and_a_count() {
    let kafka = Kafka::shared();
    let lines = format!("{}\n", "x".repeat(300)).repeat(5000);
    for config in [("cleanup.policy", "compact"), ("max.message.bytes", "200")] {
        let topic = kafka.topic_with("refusing", 1, &[config]).await;
        let (code, said) =
            produce(&kafka, &format!("{topic} lines"), &[("lines", lines.as_bytes())]).await;
        assert_eq!((code, said.len()), (1, 2), "{:?}", said.first());
        assert!(said[0].contains("lines, line 1: ") && said[1].contains(": 0 of "), "{said:?}");
        assert!(stored(&kafka, &topic).await.is_empty());
    }
}

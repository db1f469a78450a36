//! The `milena` command on real Kafka.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Output, Stdio};

use integration::release::group_protocols;
use integration::{
    Kafka, Message, Stored, eventually, in_time, java, milena_command, output_of, unique,
};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub(crate) const READ_COMMITTED: &[(&str, &str)] = &[("isolation.level", "read_committed")];
const READ_UNCOMMITTED: &[(&str, &str)] = &[("isolation.level", "read_uncommitted")];

pub(crate) fn milena(kafka: &Kafka, words: &str) -> Command {
    let mut command = milena_command();
    command.args(words.split_whitespace()).args(["-b", kafka.bootstrap()]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) async fn run(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let mut child = command.spawn().unwrap();
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input).await.unwrap();
    }
    let Output { status, stdout, stderr } =
        in_time("the command", child.wait_with_output()).await.unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    stdout
}

/// The runtime image of the JDK that runs the broker: binary, with lines of any length.
fn java_runtime_image() -> PathBuf {
    let mut java = std::process::Command::new("java");
    let settings = java.args(["-XshowSettings:properties", "-version"]).output().unwrap().stderr;
    let settings = String::from_utf8_lossy(&settings);
    let home = settings.lines().find_map(|line| line.trim().strip_prefix("java.home = "));
    PathBuf::from(home.expect("java names its home")).join("lib/modules")
}

#[tokio::test]
async fn a_large_real_file_comes_back_whole_through_a_group() {
    let path = java_runtime_image();
    let mut file = fs::read(&path).unwrap();
    assert!(file.len() >= 100_000_000, "{} has only {} bytes", path.display(), file.len());
    if !file.ends_with(b"\n") {
        file.push(b'\n');
    }
    let lines = file.iter().filter(|&&byte| byte == b'\n').count() as i64;

    let kafka = Kafka::shared();
    let topic = kafka.topic_with("file", 1, &[("max.message.bytes", "8000000")]).await;
    let mut produce = milena(&kafka, &format!("produce {topic} -X max.request.size=8000000"));
    run(produce.stdin(File::open(&path).unwrap()), b"").await;

    // In two runs, so that the second has to start exactly where the first stopped.
    let group = unique("file");
    let consume = |until: &str| milena(&kafka, &format!("consume {topic} -g {group} {until}"));
    let mut copy = run(&mut consume("-c 123456"), b"").await;
    copy.extend(run(&mut consume("-e"), b"").await);
    assert_eq!(copy.len(), file.len());
    assert!(copy == file, "the copy differs");
    assert_eq!(java::committed(&kafka, &group).await, [((topic.clone(), 0), lines)].into());
    kafka.delete_topic(&topic).await;
}

#[tokio::test]
async fn json_copies_a_topic_byte_for_byte() {
    let kafka = Kafka::shared();
    let (source, target) = (kafka.topic("source", 2).await, kafka.topic("copy", 2).await);
    let mut tombstone = Message::new("").key("").partition(0);
    tombstone.value = None;
    tombstone.headers.push(("null".into(), None));
    let binary = Message::new(Vec::from_iter(0..=255)).key(vec![0xff]).partition(1);
    let messages = [binary.header("a", vec![0x80]).header("a", ""), tombstone, Message::new("é\n")];
    java::produce(&kafka, &source, &[], &messages).await;

    let lines = run(&mut milena(&kafka, &format!("consume {source} -e --json")), b"").await;
    run(&mut milena(&kafka, &format!("produce {target} --json -z zstd")), &lines).await;

    let read = async |topic| {
        let mut records = java::read_all(&kafka, topic, &[]).await;
        records.sort_by_key(|record| (record.partition, record.offset));
        Vec::from_iter(records.into_iter().map(|record| Stored { topic: String::new(), ..record }))
    };
    let original = read(&source).await;
    assert_eq!(original.len(), messages.len());
    assert_eq!(read(&target).await, original);
}

#[tokio::test]
async fn reading_starts_at_an_offset_a_distance_from_the_end_or_a_time() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("starts", 1, &[("retention.ms", "-1")]).await;
    let digits = Vec::from_iter((0..10).map(|n| Message::new(n.to_string()).timestamp(n * 1000)));
    java::produce(&kafka, &topic, &[], &digits).await;
    for (start, expected) in [("7", "789"), ("-2", "89"), ("@4500", "56789"), ("end", "")] {
        let in_group = |protocol| format!("-g {} -X group.protocol={protocol}", unique("g"));
        for group in group_protocols().iter().map(in_group).chain([String::new()]) {
            let words = format!("consume {topic} -e -f %s -o {start} {group}");
            assert_eq!(run(&mut milena(&kafka, &words), b"").await, expected.as_bytes(), "{words}");
        }
    }
}

#[tokio::test]
async fn a_shell_command_gets_a_failed_batch_again() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("exec", 1).await;
    java::produce(&kafka, &topic, &[], &["a", "b", "c"].map(Message::new)).await;
    let words = format!("consume {topic} -g {} -e --batch-size 1", unique("exec"));

    let mut failing = milena(&kafka, &words);
    let failure =
        in_time("the failure", failing.args(["--exec", "grep a"]).output()).await.unwrap();
    assert_eq!((failure.status.code(), &*failure.stdout), (Some(1), &b"a\n"[..]));
    assert_eq!(run(milena(&kafka, &words).args(["--exec", "cat"]), b"").await, b"b\nc\n");
}

#[tokio::test]
async fn the_input_is_one_transaction_that_an_error_aborts() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("atomic", 1).await;
    let words = format!("produce {topic} --json -X transactional.id={}", unique("command"));

    let mut failing = milena(&kafka, &words).spawn().unwrap();
    let mut input = failing.stdin.take().unwrap();
    input.write_all(b"{\"value\":\"aborted\"}\n").await.unwrap();
    let is_written = async || !java::read_all(&kafka, &topic, READ_UNCOMMITTED).await.is_empty();
    eventually("the first line is in the log", is_written).await;
    input.write_all(b"not json\n").await.unwrap();
    let failure = in_time("the failure", failing.wait_with_output()).await.unwrap();
    assert_eq!(failure.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&failure.stderr).contains("the transaction was aborted"));

    run(&mut milena(&kafka, &words), b"{\"value\":\"one\"}\n{\"value\":\"two\"}\n").await;
    let is_visible = async || !java::read_all(&kafka, &topic, READ_COMMITTED).await.is_empty();
    eventually("the commit's marker is in the log", is_visible).await;
    let visible = java::read_all(&kafka, &topic, READ_COMMITTED).await;
    assert_eq!(Vec::from_iter(visible.iter().map(Stored::text)), ["one", "two"]);
    assert_eq!(run(&mut milena(&kafka, &format!("consume {topic} -e")), b"").await, b"one\ntwo\n");
}

#[tokio::test]
async fn kcats_command_lines_work_as_they_are_typed() {
    let (kafka, group) = (Kafka::shared(), unique("kcat"));
    let topic = kafka.topic("kcat", 1).await;
    let typed = async |words: String, input: &[u8]| {
        let mut command = milena_command();
        command.args(["-b", kafka.bootstrap()]).args(words.split(' '));
        run(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), input)
            .await
    };
    typed(format!("-P -t {topic} -K :"), b"a:one\nb:two\n").await;
    let stored = java::read_all(&kafka, &topic, &[]).await;
    assert_eq!(Vec::from_iter(stored.iter().map(Stored::text)), ["one", "two"]);

    assert_eq!(typed(format!("-C -t {topic} -o earliest -e"), b"").await, b"one\ntwo\n");
    let line = typed(format!("-G {group} -J -c 1 {topic}"), b"").await;
    let record: Value = serde_json::from_slice(&line).unwrap();
    assert_eq!([&record["key"], &record["value"]], ["a", "one"]);
    assert_eq!(java::committed(&kafka, &group).await, [((topic, 0), 1)].into());
}

#[tokio::test]
async fn a_batch_past_the_decompression_limit_names_the_property_that_raises_it() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("inflating", 1).await;
    let large = [Message::new("a".repeat(200_000))];
    java::produce(&kafka, &topic, &[("compression.type", "gzip")], &large).await;
    let consume = |limit: u32| {
        milena(&kafka, &format!("consume {topic} -e -X max.decompressed.batch.bytes={limit}"))
    };

    let failure = output_of(&mut consume(100_000)).await;
    let said = String::from_utf8_lossy(&failure.stderr);
    assert_eq!(failure.status.code(), Some(1), "{said}");
    assert!(said.contains("raise max.decompressed.batch.bytes"), "{said}");
    assert_eq!(run(&mut consume(300_000), b"").await.len(), 200_001);
}

use milena::ErrorCode;
use milena_mock::{Api, Fault, Record};
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn every_line_is_a_record_whatever_its_bytes() {
    let cluster = cluster(1);
    let outcome = run(&cluster, "produce t", b"one\r\n\n\xff\0\nno newline").await;
    assert_eq!(outcome.stderr.lines().count(), 1, "only the carriage return gets a warning");
    assert_eq!(outcome.success(), b"");
    let records = cluster.records("t", 0).unwrap();
    let values: Vec<_> = records.iter().map(|record| record.value().unwrap()).collect();
    assert_eq!(values, [&b"one\r"[..], b"", b"\xff\0", b"no newline"]);
    assert!(records.iter().all(|record| record.key().is_none()));
}

#[tokio::test]
async fn the_first_separator_ends_the_key() {
    let cluster = cluster(1);
    run(&cluster, r"produce t -Z -K \t=", "k\t=v\t=w\nno key\n\t=v\ngone\t=\n").await.success();
    let records = cluster.records("t", 0).unwrap();
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| bytes.escape_ascii().to_string());
    let pairs: Vec<_> = records.iter().map(|r| (text(r.key()), text(r.value()))).collect();
    let pairs: Vec<_> = pairs.iter().map(|(k, v)| (k.as_deref(), v.as_deref())).collect();
    let expected = [
        (Some("k"), Some(r"v\t=w")),
        (None, Some("no key")),
        (Some(""), Some("v")),
        (Some("gone"), None),
    ];
    assert_eq!(pairs, expected);
}

#[tokio::test]
async fn options_choose_the_partition_headers_and_codec() {
    let cluster = cluster(3);
    run(&cluster, "produce t -p 2 -z zstd -H a=1=2 -H a= -H b", "x".repeat(1000)).await.success();
    assert_eq!(cluster.batches("t", 2).unwrap()[0].codec(), 4);
    let expected = Record::new("").with_header("a", Some(b"1=2")).with_header("a", Some(b""));
    let records = cluster.records("t", 2).unwrap();
    assert!(records[0].headers().eq(expected.with_header("b", None).headers()));
}

#[tokio::test]
async fn a_line_is_sent_without_waiting_for_the_next() {
    let cluster = cluster(1);
    let mut child = milena(&cluster, "produce t").spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"first\nunfinished").await.unwrap();
    in_time(cluster.wait_until(|cluster| values(cluster, 0) == ["first"])).await;
    finish(child).await.success();
    assert_eq!(values(&cluster, 0), ["first", "unfinished"]);
}

#[tokio::test]
async fn a_refused_record_ends_the_command_while_the_input_is_still_open() {
    let cluster = cluster(1);
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED.number();
    cluster.inject(Fault::on(Api::Produce).always().error(denied));
    let mut child = milena(&cluster, "produce t").spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"one\n").await.unwrap();
    finish(child).await.failure(1, &["line 1", "TOPIC_AUTHORIZATION_FAILED", "0 of 1"]);
}

#[tokio::test]
async fn a_failure_after_the_last_line_is_not_a_success() {
    let cluster = cluster(1);
    cluster.inject(Fault::on(Api::Produce).always().error(ErrorCode::INVALID_RECORD.number()));
    run(&cluster, "produce t", "one\n").await.failure(1, &["INVALID_RECORD"]);
    run(&cluster, "produce t -p 1", "one\n").await.failure(1, &["line 1", "partition"]);
}

#[tokio::test]
async fn a_line_over_the_limit_is_named_and_those_before_it_are_written() {
    for size in [1_000_000, 5_000_000] {
        let cluster = cluster(1);
        let input = format!("one\n{}\nthree\n", "x".repeat(size));
        run(&cluster, "produce t", input).await.failure(1, &["line 2", "max.request.size"]);
        assert_eq!(values(&cluster, 0), ["one"]);
    }
}

#[tokio::test]
async fn the_limit_on_a_line_can_be_raised() {
    let cluster = cluster(1);
    let line = "x".repeat(5_000_000);
    run(&cluster, "produce t -z lz4 -X max.request.size=6000000", &line).await.success();
    assert!(values(&cluster, 0) == [line]);
}

#[tokio::test]
async fn a_transaction_holds_the_whole_input() {
    let cluster = cluster(1);
    run(&cluster, "produce t -X transactional.id=x", "one\ntwo\n").await.success();
    assert_eq!(values(&cluster, 0), ["one", "two"]);
    let batches = cluster.batches("t", 0).unwrap();
    assert_eq!(batches.iter().filter(|batch| batch.is_control()).count(), 1);
}

#[tokio::test]
async fn a_bad_line_aborts_the_transaction() {
    let cluster = cluster(1);
    let mut child = milena(&cluster, "produce t --json -X transactional.id=x").spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"{\"value\":\"one\"}\n").await.unwrap();
    in_time(cluster.wait_until(|cluster| !cluster.records("t", 0).unwrap().is_empty())).await;
    child.stdin.as_mut().unwrap().write_all(b"oops\n").await.unwrap();
    finish(child).await.failure(1, &["line 2", "aborted"]);
    assert!(cluster.batches("t", 0).unwrap().last().unwrap().is_control());
    assert!(values(&cluster, 0).is_empty());
}

#[tokio::test]
async fn a_partition_beyond_the_topic_gets_one_message() {
    let cluster = cluster(3);
    let outcome = run(&cluster, "produce t -p 3", "line\n".repeat(5000)).await;
    outcome.failure(1, &["no partition 3, only 0 to 2", "-p"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
}

#[tokio::test]
async fn a_refusal_is_told_even_if_a_bad_line_came_first() {
    let cluster = cluster(1);
    cluster.inject(Fault::on(Api::Produce).always().error(ErrorCode::INVALID_RECORD.number()));
    let outcome = run(&cluster, "produce t --json", "{\"value\":\"one\"}\noops\n").await;
    outcome.failure(1, &["milena: line 2", "milena: line 1", "INVALID_RECORD", "0 of 1"]);
}

#[tokio::test]
async fn records_that_are_all_too_large_are_not_all_tried() {
    let cluster = cluster(1);
    cluster.inject(Fault::on(Api::Produce).always().error(ErrorCode::MESSAGE_TOO_LARGE.number()));
    let outcome = run(&cluster, "produce t -X linger.ms=60000", "x\n".repeat(5000)).await;
    outcome.failure(1, &["milena: line 1:", "max.message.bytes", "0 of"]);
    let requests = cluster.requests(Api::Produce).len();
    assert!(requests < 5000, "{requests} requests");
}

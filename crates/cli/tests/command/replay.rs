//! `replay` under faults, and on letters that it cannot send.

use std::time::Duration;

use milena_mock::{Api, Fault, MockCluster, Record};
use rustix::process::Signal;

use crate::support::*;

fn with_header(record: Record, name: &str, value: impl ToString) -> Record {
    record.with_header(format!("milena-{name}"), Some(value.to_string().as_bytes()))
}

fn letter(value: &str, topic: &str, partition: i32, offset: usize) -> Record {
    let letter = with_header(Record::new(value), "origin-topic", topic);
    let letter = with_header(letter, "origin-partition", partition);
    with_header(with_header(letter, "origin-offset", offset), "origin-timestamp", 5)
}

fn with_letters(letters: impl IntoIterator<Item = Record>) -> MockCluster {
    let cluster = cluster(1);
    cluster.create_topic("dead", 1).unwrap();
    for chunk in Vec::from_iter(letters).chunks(500) {
        cluster.append("dead", 0, chunk.to_vec()).unwrap();
    }
    cluster
}

fn numbers(count: usize) -> (MockCluster, Vec<String>) {
    let numbers = Vec::from_iter((0..count).map(|n| n.to_string()));
    (with_letters(numbers.iter().enumerate().map(|(at, n)| letter(n, "t", 0, at))), numbers)
}

#[tokio::test]
async fn letters_that_cannot_be_sent_are_named_and_hold_back_no_others() {
    let cluster = with_letters([
        Record::new("no letter"),
        with_header(letter("", "t", 0, 1), "omitted", "value"),
        with_header(letter("retry", "t", 0, 2), "not-before", 9),
        letter("deleted", "gone", 0, 3),
        letter("shrunk", "t", 1, 4),
        letter("bad name", "a/b", 0, 5),
        letter("good", "t", 0, 6),
    ]);
    let phrases = ["offset 0: no valid", "tombstone", "retry topic", "3 letters", "sent 1 letter"];
    run(&cluster, "replay dead --execute", "").await.failure(1, &phrases);
    assert_eq!(values(&cluster, 0), ["good"]);
    assert!(cluster.records("gone", 0).is_err());
}

#[tokio::test]
async fn two_letters_for_one_record_send_it_once_unless_one_was_corrected() {
    let cluster = with_letters(["same", "same", "corrected"].map(|value| letter(value, "t", 0, 7)));
    run(&cluster, "replay dead --execute", "").await.failure(0, &["leaving out 1 letter"]);
    assert_eq!(values(&cluster, 0), ["same", "corrected"]);
}

#[tokio::test]
async fn a_run_that_is_cut_short_is_finished_by_the_next() {
    for (stop, api) in
        [(Signal::KILL, Api::EndTxn), (Signal::KILL, Api::Produce), (Signal::TERM, Api::Produce)]
    {
        let (cluster, numbers) = numbers(2500);
        run(&cluster, "replay dead -c 3 --execute", "").await.failure(0, &["leaves 2497 letters"]);
        let held = cluster.inject(Fault::on(api).skip(1).after_applying().hold());
        let child = milena(&cluster, "replay dead --execute").spawn().unwrap();
        in_time(held.wait_for_hits(1)).await;
        signal(&child, stop);
        held.release();
        finish(child).await;
        run(&cluster, "replay dead --execute", "").await.success();
        assert_eq!(values(&cluster, 0), numbers);
    }
}

#[tokio::test]
async fn a_second_run_at_the_same_time_stops_the_first() {
    let (cluster, numbers) = numbers(1500);
    let held = cluster.inject(Fault::on(Api::EndTxn).hold());
    let first = milena(&cluster, "replay dead --execute").spawn().unwrap();
    in_time(held.wait_for_hits(1)).await;
    run(&cluster, "replay dead --execute", "").await.success();
    held.release();
    finish(first).await.failure(1, &["another replay"]);
    assert_eq!(values(&cluster, 0), numbers);
}

#[tokio::test]
async fn receipts_of_version_1_are_read_and_a_tombstone_takes_one_back() {
    let cluster = with_letters([0, 1, 2].map(|at| letter("123456789", "t", 0, at)));
    cluster.create_topic("milena-replayed-dead", 1).unwrap();
    let value = r#"{"offset":0,"partition":0,"receipt":1,"topic":"dead"}"#;
    let key = |offset| format!("t/0/{offset}/5/null/e3069283");
    let receipts = format!("{} {value}\n{1} {value}\n{1} \n", key(0), key(1));
    let mut produce = milena(&cluster, r"produce milena-replayed-dead -Z -K \x20");
    feed(&mut produce, receipts).await.success();
    let plan = print(&cluster, "replay dead --json").await;
    assert!(plan.contains(r#""sent_before":1"#) && plan.contains(r#""to_send":2"#), "{plan}");
}

#[tokio::test]
async fn a_topic_of_other_records_is_not_taken_for_receipts() {
    let (cluster, _) = numbers(1);
    run(&cluster, "replay dead --receipts dead --execute", "").await.failure(1, &["no receipt"]);
    run(&cluster, "replay typo --execute", "").await.failure(1, &["typo"]);
    assert!(values(&cluster, 0).is_empty());
}

#[tokio::test]
async fn a_signal_during_a_commit_is_followed_by_the_true_count() {
    let (cluster, _) = numbers(10_000);
    let slow = Fault::on(Api::EndTxn).after_applying().always().delay(Duration::from_millis(500));
    let slow = cluster.inject(slow);
    let child = milena(&cluster, "replay dead --execute --json").spawn().unwrap();
    in_time(slow.wait_for_hits(1)).await;
    signal(&child, Signal::INT);
    let (outcome, sent) = (finish(child).await, values(&cluster, 0).len());
    outcome.failure(130, &[&format!("stopped after {sent} letters;")]);
    assert!(String::from_utf8(outcome.stdout).unwrap().contains(&format!(r#""sent":{sent},"#)));
}

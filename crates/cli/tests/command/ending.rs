//! Signals, pipes and brokers that go away.

use std::fs::File;
use std::time::{Duration, Instant};

use milena_mock::{Api, Fault, MockCluster};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use crate::support::*;

const LINE_SIZE: usize = 100;
const LINE_COUNT: usize = 20_000;

/// Far more than a pipe holds.
fn filled() -> MockCluster {
    let cluster = cluster(1);
    for start in (0..LINE_COUNT).step_by(1000) {
        cluster.append("t", 0, (start..start + 1000).map(|n| format!("{n:099}"))).unwrap();
    }
    cluster
}

/// Starts the command, and reads `size` bytes of its output.
async fn printing(cluster: &MockCluster, words: &str, size: usize) -> Child {
    let mut child = milena(cluster, words).spawn().unwrap();
    in_time(child.stdout.as_mut().unwrap().read_exact(&mut vec![0; size])).await.unwrap();
    child
}

/// Starts the command, and gives it one line, which reaches the log.
async fn sending(cluster: &MockCluster, words: &str) -> Child {
    let mut child = milena(cluster, words).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"one\n").await.unwrap();
    in_time(cluster.wait_until(|cluster| !cluster.records("t", 0).unwrap().is_empty())).await;
    child
}

#[tokio::test]
async fn a_signal_commits_leaves_and_succeeds() {
    for number in [Signal::INT, Signal::TERM] {
        let cluster = cluster(1);
        cluster.append("t", 0, ["a", "b"]).unwrap();
        let child = printing(&cluster, "consume t -g g", 4).await;
        signal(&child, number);
        finish(child).await.success();
        assert_eq!(committed(&cluster), 2);
        assert!(cluster.group("g").unwrap().members().is_empty());
    }
}

#[tokio::test]
async fn a_signal_in_full_flow_commits_exactly_what_was_printed() {
    let cluster = filled();
    let child = printing(&cluster, "consume t -g g -e", 100_000).await;
    signal(&child, Signal::INT);
    let outcome = finish(child).await;
    assert_eq!(100_000 + outcome.stdout.len(), committed(&cluster) as usize * LINE_SIZE);
}

#[tokio::test]
async fn a_signal_gets_past_a_reader_that_has_stalled() {
    let cluster = filled();
    let mut child = printing(&cluster, "consume t -g g -e", 200_000).await;
    signal(&child, Signal::TERM);
    assert_eq!(in_time(child.wait()).await.unwrap().code(), Some(143));
    let written = 200_000 + finish(child).await.stdout.len();
    assert!((1..=written).contains(&(committed(&cluster) as usize * LINE_SIZE)));
}

#[tokio::test]
async fn a_closed_pipe_ends_it_without_committing_the_rest() {
    let cluster = filled();
    let mut child = printing(&cluster, "consume t -g g", 200_000).await;
    drop(child.stdout.take());
    let outcome = finish(child).await;
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
    assert!((1..LINE_COUNT as i64).contains(&committed(&cluster)));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_closed_pipe_ends_it_on_a_quiet_topic() {
    let cluster = cluster(1);
    cluster.append("t", 0, ["a"]).unwrap();
    let mut child = printing(&cluster, "consume t", 2).await;
    drop(child.stdout.take());
    finish(child).await.success();
}

#[tokio::test]
async fn output_that_cannot_be_written_commits_nothing() {
    let cluster = filled();
    let read_only = File::open("/dev/null").unwrap();
    let outcome = feed(milena(&cluster, "consume t -g g -e").stdout(read_only), "").await;
    outcome.failure(1, &["cannot write to standard output"]);
    assert_eq!(committed(&cluster), 0);
}

#[tokio::test]
async fn a_last_commit_that_fails_is_an_error() {
    let cluster = filled();
    let denied = milena::ErrorCode::GROUP_AUTHORIZATION_FAILED.number();
    cluster.inject(Fault::on(Api::OffsetCommit).always().error(denied));
    run(&cluster, "consume t -g g -c 1", "").await.failure(1, &["GROUP_AUTHORIZATION_FAILED"]);
}

#[tokio::test]
async fn a_signal_lets_produce_deliver_what_it_has_read() {
    let cluster = cluster(1);
    let mut child = milena(&cluster, "produce t -X linger.ms=100000 -X batch.num.messages=2");
    let mut child = child.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"one\ntwo\nthree\n").await.unwrap();
    in_time(cluster.wait_until(|cluster| values(cluster, 0).len() == 2)).await;
    signal(&child, Signal::TERM);
    finish(child).await.failure(143, &["3 of 3"]);
    assert_eq!(values(&cluster, 0), ["one", "two", "three"]);
}

#[tokio::test]
async fn a_signal_aborts_the_transaction_even_as_the_input_ends() {
    let cluster = cluster(1);
    let child = sending(&cluster, "produce t -X transactional.id=x").await;
    signal(&child, Signal::INT);
    finish(child).await.failure(130, &["aborted"]);
    assert!(cluster.batches("t", 0).unwrap().last().unwrap().is_control());
    assert!(values(&cluster, 0).is_empty());
}

#[tokio::test]
async fn a_signal_ends_the_wait_for_a_silent_broker() {
    for words in ["produce t --timeout 0", "consume t -g g -e --timeout 0"] {
        let cluster = cluster(1);
        let silence = cluster.inject(Fault::on_any().always().hold());
        let child = milena(&cluster, words).spawn().unwrap();
        in_time(silence.wait_for_hits(1)).await;
        signal(&child, Signal::TERM);
        finish(child).await.failure(143, &[]);
    }
}

#[tokio::test]
async fn unreachable_brokers_end_it_within_thirty_seconds() {
    let (silent, lost) = (cluster(1), cluster(1));
    silent.inject(Fault::on_any().always().hold());
    let mut producer = sending(&lost, "produce t").await;
    let consumer = printing(&lost, "consume t -g g", 4).await;
    let start = Instant::now();
    (1..=3).for_each(|broker| lost.set_reachable(broker, false).unwrap());
    producer.stdin.as_mut().unwrap().write_all(b"two\n").await.unwrap();

    let outcomes = tokio::join!(
        finish(producer),
        finish(consumer),
        run(&lost, "produce t", "one\n"),
        run(&silent, "consume t", ""),
    );
    assert!(start.elapsed() < Duration::from_secs(30), "{:?}", start.elapsed());
    outcomes.0.failure(1, &["1 of 2"]);
    for outcome in <[Outcome; 4]>::from(outcomes) {
        outcome.failure(1, &["no broker answered", "127.0.0.1"]);
    }
}

#[tokio::test]
async fn without_a_timeout_consume_reports_an_outage_and_waits_it_out() {
    let cluster = cluster(1);
    cluster.append("t", 0, ["a"]).unwrap();
    let words = "consume t -c 2 --timeout 0 -X default.api.timeout.ms=3000";
    let mut child = printing(&cluster, words, 2).await;
    (1..=3).for_each(|broker| cluster.set_reachable(broker, false).unwrap());
    let mut warnings = BufReader::new(child.stderr.take().unwrap()).lines();
    while !in_time(warnings.next_line()).await.unwrap().unwrap().ends_with("trying again") {}
    cluster.append("t", 0, ["b"]).unwrap();
    (1..=3).for_each(|broker| cluster.set_reachable(broker, true).unwrap());
    assert_eq!(finish(child).await.text(), "b\n");
}

#[tokio::test]
async fn an_advertised_address_that_leads_nowhere_is_named() {
    let (cluster, stopped) = (cluster(1), cluster(1));
    let address = stopped.address(1).unwrap();
    let (host, port) = address.split_once(':').unwrap();
    stopped.set_reachable(1, false).unwrap();
    (1..=3).for_each(|broker| cluster.advertise(broker, host, port.parse().unwrap()).unwrap());
    let bootstrap = cluster.bootstrap();
    let outcome = feed(&mut command(&format!("consume t --timeout 3 -b {bootstrap}")), "").await;
    outcome.failure(1, &[&address]);
}

use milena_mock::MockCluster;
use rustix::process::Signal;
use tokio::process::Command;

use crate::support::*;

fn exec(cluster: &MockCluster, options: &str, script: &str) -> Command {
    let mut command = milena(cluster, &format!("consume t -g g {options} --exec"));
    command.arg(script);
    command
}

fn letters() -> MockCluster {
    let cluster = cluster(1);
    cluster.append("t", 0, ["a", "b", "c", "d", "e"]).unwrap();
    cluster
}

#[tokio::test]
async fn each_batch_is_the_input_of_one_run() {
    let cluster = letters();
    cluster.append("t", 0, ["$(exit 1)"]).unwrap();
    let outcome = feed(&mut exec(&cluster, "-e -f %s --batch-records 2", "cat; echo"), "").await;
    let text = outcome.text();
    assert!(text.starts_with("ab\ncd\n"), "{text}");
    assert_eq!(text.replace('\n', ""), "abcde$(exit 1)");
    assert_eq!(committed(&cluster), 6);
}

#[tokio::test]
async fn a_failure_stops_it_with_that_batch_uncommitted() {
    let cluster = letters();
    let outcome = feed(&mut exec(&cluster, "--batch-size 2", "! grep -q c || exit 7"), "").await;
    outcome.failure(1, &["exit status: 7"]);
    assert_eq!(committed(&cluster), 2);
}

#[tokio::test]
async fn the_count_holds_over_all_partitions() {
    let cluster = cluster(3);
    (0..3).for_each(|partition| _ = cluster.append("t", partition, ["x"; 5]).unwrap());
    assert_eq!(feed(&mut exec(&cluster, "-c 7 -f %s", "cat"), "").await.text(), "x".repeat(7));
    assert_eq!(feed(&mut exec(&cluster, "-e -f %s", "cat"), "").await.text(), "x".repeat(8));
}

#[tokio::test]
async fn a_command_need_not_read_its_input() {
    let cluster = cluster(1);
    cluster.append("t", 0, ["x".repeat(500_000)]).unwrap();
    feed(&mut exec(&cluster, "-e", "true"), "").await.success();
    assert_eq!(committed(&cluster), 1);
}

#[tokio::test]
async fn a_signal_lets_the_running_command_finish() {
    let cluster = letters();
    let script = "printf started; kill -TERM $PPID; sleep 1; cat";
    let outcome = feed(&mut exec(&cluster, "-f %s", script), "").await;
    assert_eq!(outcome.text(), "startedabcde");
    assert_eq!(committed(&cluster), 5);
}

#[tokio::test]
async fn a_command_that_outlasts_a_signal_is_killed_with_its_children() {
    let cluster = letters();
    let script = "! grep -q c || { echo stuck; sleep 300 | cat; }";
    let child = started(&mut exec(&cluster, "--batch-size 2", script)).await;
    signal(&child, Signal::TERM);
    // The output ends only when everything that inherited it has gone.
    finish(child).await.failure(143, &["not committed"]);
    assert_eq!(committed(&cluster), 2);
}

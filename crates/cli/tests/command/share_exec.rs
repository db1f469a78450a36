//! `--exec` with `--share`.

use milena_mock::ShareRecordState::{Accepted, Available};
use milena_mock::{Api, Fault, MockCluster};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::support::*;

fn exec(cluster: &MockCluster, options: &str, script: &str) -> Command {
    let words = format!("consume t -g g --share -o beginning {options} --exec");
    let mut command = milena(cluster, &words);
    command.arg(script);
    command
}

#[tokio::test]
async fn each_record_is_the_input_of_one_run() {
    let cluster = queue(1, 2);
    cluster.append("t", 0, ["$(exit 1)"]).unwrap();
    let outcome = feed(&mut exec(&cluster, "-c 3 --lanes 1 -f %s", "cat; echo"), "").await;
    assert_eq!(outcome.text(), "0\n1\n$(exit 1)\n");
    assert_eq!(deliveries(&cluster, Accepted), [1; 3]);
}

#[tokio::test]
async fn each_run_of_one_record_acquires_no_other() {
    let cluster = queue(3, 20);
    for n in 0..10 {
        assert_eq!(feed(&mut exec(&cluster, "-c 1", "cat"), "").await.text(), format!("{n}\n"));
    }
    assert_eq!(deliveries(&cluster, Accepted), [1; 10]);
    assert!(deliveries(&cluster, Available).iter().all(|&count| count == 0));
}

#[tokio::test]
async fn one_partitions_records_run_side_by_side() {
    let (cluster, dir) = (queue(1, 4), tempfile::tempdir().unwrap());
    let script = r#"touch "$(cat)"; until [ "$(ls | wc -l)" -eq 4 ]; do sleep 0.02; done"#;
    feed(exec(&cluster, "-c 4 --concurrency 4", script).current_dir(&dir), "").await.success();
    assert_eq!(deliveries(&cluster, Accepted), [1; 4]);
}

#[tokio::test]
async fn a_failure_stops_it_and_names_the_delivery() {
    let cluster = queue(1, 1);
    for delivery in ["delivery 1 ", "delivery 2 "] {
        let outcome = feed(&mut exec(&cluster, "", "exit 7"), "").await;
        outcome.failure(1, &["exit status: 7", delivery]);
    }
    assert_eq!(deliveries(&cluster, Available), [2]);
}

#[tokio::test]
async fn a_failure_lets_the_other_commands_finish() {
    let (cluster, dir) = (queue(1, 2), tempfile::tempdir().unwrap());
    let script = r#"
        await() { until [ -e "$1" ]; do sleep 0.02; done; }
        if grep -q 0; then await other; echo; exit 7; else touch other; await go; fi"#;
    let child = started(exec(&cluster, "", script).current_dir(&dir)).await;
    in_time(cluster.wait_until(|cluster| deliveries(cluster, Available) == [1])).await;
    std::fs::write(dir.path().join("go"), "").unwrap();
    finish(child).await.failure(1, &["exit status: 7"]);
    assert_eq!(deliveries(&cluster, Accepted), [1]);
}

#[tokio::test]
async fn a_command_may_outlast_its_lock() {
    let (cluster, dir) = (queue(1, 1), tempfile::tempdir().unwrap());
    cluster.set_group_config("g", "share.record.lock.duration.ms", "1500").unwrap();
    let script = "cat; until [ -e go ]; do sleep 0.02; done";
    let child = started(exec(&cluster, "-c 1", script).current_dir(&dir)).await;
    in_time(cluster.wait_until(|it| it.requests(Api::ShareAcknowledge).len() > 6)).await;
    std::fs::write(dir.path().join("go"), "").unwrap();
    finish(child).await.success();
    assert_eq!(deliveries(&cluster, Accepted), [1]);
}

#[tokio::test]
async fn a_command_whose_lock_is_lost_is_killed_with_its_children() {
    let (cluster, dir) = (queue(1, 1), tempfile::tempdir().unwrap());
    cluster.set_group_config("g", "share.record.lock.duration.ms", "1500").unwrap();
    let script = "if mkdir first 2>&-; then printf 1; sleep 300 | cat; else printf 2; fi";
    let mut child = started(exec(&cluster, "", script).current_dir(&dir)).await;
    let refused = milena::ErrorCode::INVALID_RECORD_STATE.number();
    cluster.inject(Fault::on(Api::ShareAcknowledge).acknowledge_error(refused));
    assert_eq!(in_time(child.stdout.as_mut().unwrap().read_u8()).await.unwrap(), b'2');
    signal(&child, Signal::TERM);
    // The output ends only when everything that inherited it has gone.
    finish(child).await.success();
    assert_eq!(deliveries(&cluster, Accepted), [2]);
}

#[tokio::test]
async fn a_command_that_outlasts_a_signal_is_killed_and_its_record_released() {
    let cluster = queue(1, 1);
    let child = started(&mut exec(&cluster, "", "cat; sleep 300 | cat")).await;
    signal(&child, Signal::TERM);
    finish(child).await.failure(143, &["not accepted"]);
    assert_eq!(deliveries(&cluster, Available), [1]);
}

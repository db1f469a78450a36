//! Printing with `--share`.

use std::fs::File;

use milena_mock::ShareRecordState::{Accepted, Acquired, Available};
use milena_mock::{Api, Fault, MockCluster};
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

const CONSUME: &str = "consume t -g g --share -o beginning";
/// Lines of a hundred bytes or so, of which a few hundred fill a pipe.
const WIDE: &str = r"%s:______________________________________________________________________________________________\n";

/// The numbers of the whole lines.
fn numbers(output: &[u8]) -> Vec<usize> {
    let lines = str::from_utf8(output).unwrap().split_inclusive('\n');
    let whole = lines.filter(|line| line.ends_with('\n'));
    whole.map(|line| line.split([':', '\n']).next().unwrap().parse().unwrap()).collect()
}

/// A later run gets exactly the records that are not accepted yet.
async fn assert_the_rest_is_left(cluster: &MockCluster, total: usize) {
    let accepted = deliveries(cluster, Accepted).len();
    let rest = print(cluster, &format!("{CONSUME} -c {}", total - accepted)).await;
    let mut rest = numbers(rest.as_bytes());
    rest.sort();
    assert_eq!(rest, Vec::from_iter(accepted..total));
}

#[tokio::test]
async fn each_run_of_one_record_acquires_no_other() {
    let cluster = queue(3, 20);
    for n in 0..10 {
        assert_eq!(print(&cluster, &format!("{CONSUME} -c 1")).await, format!("{n}\n"));
    }
    assert_eq!(deliveries(&cluster, Accepted), [1; 10]);
    assert!(deliveries(&cluster, Available).iter().all(|&count| count == 0));
    assert!(cluster.group("g").unwrap().members().is_empty());
}

#[tokio::test]
async fn ever_smaller_counts_bring_no_record_near_its_limit() {
    let (cluster, mut printed) = (queue(1, 3000), Vec::new());
    for count in [1024, 512, 256, 128, 64, 32, 16, 8, 4, 2] {
        let output = print(&cluster, &format!("{CONSUME} -c {count}")).await;
        printed.extend(numbers(output.as_bytes()));
    }
    assert_eq!(printed, Vec::from_iter(0..2046));
    let accepted = deliveries(&cluster, Accepted);
    assert_eq!(accepted.len(), 2046);
    assert!(accepted.iter().all(|&count| count <= 2));
}

#[tokio::test]
async fn json_lines_are_those_of_any_other_consumer() {
    let cluster = queue(1, 5);
    let shared = print(&cluster, &format!("{CONSUME} -c 5 --json")).await;
    assert_eq!(shared, print(&cluster, "consume t -e --json").await);
}

#[tokio::test]
async fn a_signal_in_full_flow_accepts_exactly_what_was_printed() {
    let cluster = queue(1, 20_000);
    let child = started(&mut milena(&cluster, &format!("{CONSUME} -f 0{WIDE}"))).await;
    signal(&child, Signal::INT);
    let printed = numbers(&finish(child).await.success());
    assert_eq!(printed.len(), deliveries(&cluster, Accepted).len());
    assert_the_rest_is_left(&cluster, 20_000).await;
}

#[tokio::test]
async fn a_reader_that_stalls_costs_no_delivery_and_a_signal_gets_past_it() {
    let cluster = queue(1, 5000);
    cluster.set_group_config("g", "share.record.lock.duration.ms", "1500").unwrap();
    let mut child = started(&mut milena(&cluster, &format!("{CONSUME} -f 0{WIDE}"))).await;
    // The pipe is full long before this, so most of these requests renew what waits for it.
    let requests = |cluster: &MockCluster| cluster.requests(Api::ShareAcknowledge).len();
    in_time(cluster.wait_until(|cluster| deliveries(cluster, Accepted).len() > 100)).await;
    let before = requests(&cluster);
    in_time(cluster.wait_until(|cluster| requests(cluster) > before + 8)).await;
    let held = deliveries(&cluster, Acquired);
    assert!(!held.is_empty() && held.iter().all(|&count| count == 1), "{held:?}");

    signal(&child, Signal::TERM);
    assert_eq!(in_time(child.wait()).await.unwrap().code(), Some(0));
    assert!(deliveries(&cluster, Accepted).len() <= numbers(&finish(child).await.stdout).len());
    assert_the_rest_is_left(&cluster, 5000).await;
}

#[tokio::test]
async fn a_closed_pipe_leaves_the_rest_to_the_group() {
    let cluster = queue(1, 5000);
    let mut child = started(&mut milena(&cluster, &format!("{CONSUME} -f {WIDE}"))).await;
    drop(child.stdout.take());
    let outcome = finish(child).await;
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
    assert!(deliveries(&cluster, Accepted).len() < 1000);
    assert_the_rest_is_left(&cluster, 5000).await;
}

#[tokio::test]
async fn output_that_cannot_be_written_accepts_nothing() {
    let cluster = queue(1, 5);
    let read_only = File::open("/dev/null").unwrap();
    let outcome = feed(milena(&cluster, CONSUME).stdout(read_only), "").await;
    outcome.failure(1, &["cannot write to standard output"]);
    assert_the_rest_is_left(&cluster, 5).await;
    assert_eq!(deliveries(&cluster, Accepted), [2, 1, 1, 1, 1]);
}

#[tokio::test]
async fn a_last_acceptance_that_fails_is_an_error() {
    let cluster = queue(1, 1);
    let refused = milena::ErrorCode::INVALID_RECORD_STATE.number();
    for api in [Api::ShareFetch, Api::ShareAcknowledge] {
        cluster.inject(Fault::on(api).always().acknowledge_error(refused));
    }
    run(&cluster, &format!("{CONSUME} -c 1"), "").await.failure(1, &["may not be accepted"]);
}

/// What a terminal is told by a run that is stopped at its first fetch.
async fn told(cluster: &MockCluster, options: &str) -> String {
    let (screen, terminal) = terminal();
    let before = cluster.requests(Api::ShareFetch).len();
    let words = format!("consume t -g g --share {options}");
    let child = milena(cluster, &words).stderr(terminal).spawn().unwrap();
    in_time(cluster.wait_until(|it| it.requests(Api::ShareFetch).len() > before)).await;
    signal(&child, Signal::INT);
    finish(child).await.success();
    shown_on(screen)
}

#[tokio::test]
async fn a_terminal_is_told_only_of_a_new_group_that_starts_at_the_end_unasked() {
    let notice = "share group g starts at the end of t";
    for options in ["", "--exec cat"] {
        let cluster = queue(1, 1);
        assert!(told(&cluster, options).await.contains(notice));
        assert!(!told(&cluster, options).await.contains(notice));
    }
    assert!(!told(&queue(1, 1), "-o end").await.contains(notice));
    let cluster = queue(1, 1);
    cluster.set_group_config("g", "share.auto.offset.reset", "earliest").unwrap();
    assert!(!told(&cluster, "").await.contains(notice));
}

#[tokio::test]
async fn the_end_overrides_the_groups_config_and_a_file_does_not() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "share.auto.offset.reset=earliest\n").unwrap();
    let from_file = format!("-F {}", file.path().display());
    for (config, options) in [("earliest", "-o end"), ("latest", &from_file)] {
        let cluster = queue(1, 3);
        cluster.set_group_config("g", "share.auto.offset.reset", config).unwrap();
        let words = format!("consume t -g g --share -c 1 {options}");
        let child = milena(&cluster, &words).spawn().unwrap();
        in_time(cluster.wait_until(|it| it.requests(Api::ShareFetch).len() > 1)).await;
        cluster.append("t", 0, ["new"]).unwrap();
        let outcome = finish(child).await;
        assert_eq!(outcome.stderr, "");
        assert_eq!(outcome.text(), "new\n");
    }
}

#[tokio::test]
async fn what_a_share_group_cannot_do_is_refused_before_it_is_joined() {
    let cluster = queue(1, 1);
    for (options, phrase) in [
        ("", "-g GROUP"),
        ("-g g -e", "-e cannot be used"),
        ("-g g -p 0", "-p cannot be used"),
        ("-g g -o 5", "milena groups reset --share"),
        ("-g g -o stored --exec cat", "milena groups reset --share"),
        ("-g g --exec cat --batch-size 500", "one record"),
        ("-g g -X enable.auto.commit=false", "enable.auto.commit cannot"),
        ("-g g -X auto.offset.reset=earliest", "-o beginning"),
        ("-g g -X isolation.level=read_committed", "share.isolation.level"),
        ("-g g -o end -X share.auto.offset.reset=earliest", "cannot set it too"),
        ("-g g typo", "topic typo"),
        ("-g g typo --exec cat", "topic typo"),
    ] {
        run(&cluster, &format!("consume --share t {options}"), "").await.failure(1, &[phrase]);
    }
    assert!(cluster.requests(Api::ShareGroupHeartbeat).is_empty());
}

#[tokio::test]
async fn an_older_broker_is_told_apart_by_the_release_that_is_needed() {
    let cluster = queue(1, 1);
    for api in [Api::ShareGroupHeartbeat, Api::ShareFetch, Api::ShareAcknowledge] {
        cluster.cap_version(api, -1);
    }
    for options in ["", "-o beginning", "--exec cat"] {
        let words = format!("consume t -g g --share {options}");
        run(&cluster, &words, "").await.failure(1, &["Kafka 4.2"]);
    }
}

#[tokio::test]
async fn the_mock_command_serves_a_share_group_and_describes_it() {
    let mut mock = command("mock").spawn().unwrap();
    let mut lines = BufReader::new(mock.stdout.take().unwrap()).lines();
    let address = in_time(lines.next_line()).await.unwrap().unwrap();
    let run =
        async |words: &str, input| feed(command(words).args(["-b", &address]), input).await.text();
    run("produce t", "a\nb\nc\n").await;
    assert_eq!(run(&format!("{CONSUME} -c 2"), "").await, "a\nb\n");
    let group: Value = serde_json::from_str(&run("groups describe g --json", "").await).unwrap();
    assert_eq!((&group["protocol"], &group["lag"]), (&"share".into(), &1.into()));
}

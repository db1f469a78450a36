//! The lag of groups, deleting them and their offsets, and what a reset leaves alone.

use milena::ErrorCode;
use milena_mock::{Api, Fault, MockCluster, Record};
use serde_json::{Value, json};

use crate::support::*;

/// Ten records in each of the two partitions of `t`.
fn filled() -> MockCluster {
    let cluster = cluster(2);
    (0..2).for_each(|partition| _ = cluster.append("t", partition, ["v"; 10]).unwrap());
    cluster
}

fn objects(output: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(output).into_iter().map(Result::unwrap).collect()
}

/// The lines of a table, with one space between the cells.
fn rows(output: &[u8]) -> Vec<String> {
    let lines = str::from_utf8(output).unwrap().lines();
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

fn refusal(api: Api, code: ErrorCode) -> Fault {
    Fault::on(api).error(code.number()).always()
}

#[tokio::test]
async fn a_partition_without_a_commit_counts_from_the_beginning_as_an_upper_bound() {
    let cluster = filled();
    cluster.commit("g", "t", 0, 10).unwrap();
    cluster.delete_records("t", 1, 3).unwrap();
    let table = rows(&run(&cluster, "groups describe g", "").await.success());
    let heading = "group g: Empty, members 0, lag at most 7 (no commit in 1 of 2 partitions)";
    assert_eq!([&table[0], &table[3]], [heading, "t 1 - 10 <=7 - - -"]);

    let group = objects(&run(&cluster, "groups describe g --json", "").await.success()).remove(0);
    for it in [&group, &group["partitions"][1]] {
        let lag = json!([it["committed"], it["lag"], it["lag_is_upper_bound"], it["caveats"]]);
        assert_eq!(lag, json!([null, 7, true, ["no_commit"]]));
    }
}

#[tokio::test]
async fn one_table_has_every_group_and_no_lag_that_is_not_known() {
    let cluster = filled();
    cluster.create_topic("hidden", 50).unwrap();
    for (group, offset) in [("behind", 6), ("expired", 1), ("ahead", 11), ("denied", 6)] {
        cluster.commit(group, "t", 0, offset).unwrap();
        cluster.commit(group, "t", 1, 10).unwrap();
    }
    cluster.commit("denied", "hidden", 0, 0).unwrap();
    cluster.commit("nothing", "t", 0, 0).unwrap();
    print(&cluster, "groups delete-offsets nothing -t t --execute").await;
    print(&cluster, "groups reset workers --share -t t --to -3 --execute").await;
    cluster.delete_records("t", 0, 2).unwrap();
    cluster
        .inject(refusal(Api::ListOffsets, ErrorCode::TOPIC_AUTHORIZATION_FAILED).topic("hidden"));

    let outcome = run(&cluster, "groups lag", "").await;
    outcome.failure(1, &["hidden", "TOPIC_AUTHORIZATION_FAILED"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    let expected = [
        "GROUP STATE PROTOCOL MEMBERS LAG NOTE",
        "ahead Empty classic 0 - commit past the log's end in 1 of 2 partitions",
        "behind Empty classic 0 4 -",
        "denied Empty classic 0 - not reported in 50 of 52 partitions",
        "expired Empty classic 0 - commit before the log's beginning in 1 of 2 partitions",
        "nothing Empty classic 0 - no offsets, or none that you may see",
        "workers Empty share 0 6 -",
    ];
    assert_eq!(rows(&outcome.stdout), expected);

    let outcome = run(&cluster, "groups lag denied absent --by-topic --json", "").await;
    outcome.failure(1, &["\"absent\"", "GROUP_ID_NOT_FOUND"]);
    let lags = objects(&outcome.stdout).into_iter().map(|it| json!([it["topic"], it["lag"]]));
    assert_eq!(Value::from_iter(lags), json!([["hidden", null], ["t", 4]]));
}

#[tokio::test]
async fn a_coordinator_that_refuses_hides_no_group_of_another() {
    let cluster = filled();
    for (group, broker) in [("a", 1), ("b", 2)] {
        cluster.commit(group, "t", 0, 10).unwrap();
        cluster.move_group_coordinator(group, broker).unwrap();
    }
    cluster.inject(refusal(Api::OffsetFetch, ErrorCode::GROUP_AUTHORIZATION_FAILED).broker(1));
    let outcome = run(&cluster, "groups lag", "").await;
    outcome.failure(1, &["\"a\"", "GROUP_AUTHORIZATION_FAILED"]);
    let expected = [
        "a Empty classic 0 - not reported",
        "b Empty classic 0 <=10 no commit in 1 of 2 partitions",
    ];
    assert_eq!(rows(&outcome.stdout)[1..], expected);
}

#[tokio::test]
async fn the_lag_of_five_hundred_groups_takes_few_requests() {
    let cluster = cluster(1000);
    cluster.append("t", 999, ["v"; 500]).unwrap();
    (0..500).for_each(|n| cluster.commit(&format!("g{n:03}"), "t", 999, 500 - n).unwrap());
    let groups = objects(&run(&cluster, "groups lag --json", "").await.success());
    assert!(groups.iter().map(|group| group["lag"].as_i64().unwrap()).eq(0..500));
    let requests = cluster.all_requests().into_iter().map(|request| request.api());
    let requests = requests.filter(|api| ![Api::Metadata, Api::ApiVersions].contains(api));
    let requests = Vec::from_iter(requests);
    assert!(requests.len() < 30, "{requests:?}");
}

#[tokio::test]
async fn offsets_are_deleted_only_with_execute_and_only_where_named() {
    let cluster = filled();
    cluster.create_topic("u", 1).unwrap();
    let all = [("t", 0), ("t", 1), ("u", 0)];
    all.iter().for_each(|(topic, partition)| cluster.commit("g", topic, *partition, 0).unwrap());
    let left = || all.map(|(topic, partition)| cluster.committed("g", topic, partition).is_some());

    let plan = run(&cluster, "groups delete-offsets g -t t", "").await;
    assert!(plan.stderr.contains("--execute"));
    assert_eq!(rows(&plan.success()), ["TOPIC PARTITION OFFSET", "t 0 0", "t 1 0"]);
    for (words, phrase) in [
        ("g -t t -t typo", "no offsets in topic typo, only in: t, u"),
        ("g -t t -p 0 -p 7", "partition 7"),
        ("absent -t t", "no group \"absent\""),
    ] {
        let words = format!("groups delete-offsets {words} --execute");
        run(&cluster, &words, "").await.failure(1, &[phrase]);
    }
    assert_eq!(left(), [true; 3]);
    let done = print(&cluster, "groups delete-offsets g -t t -p 1 --execute --json").await;
    assert_eq!(done.trim(), r#"{"executed":true,"offset":0,"partition":1,"topic":"t"}"#);
    assert_eq!(left(), [true, false, true]);
}

#[tokio::test]
async fn a_deletion_can_be_rehearsed_and_can_pass_over_a_missing_group() {
    let cluster = filled();
    cluster.commit("g", "t", 0, 0).unwrap();
    let rehearsal = run(&cluster, "groups delete g absent --dry-run", "").await;
    rehearsal.failure(1, &["\"absent\"", "dry run"]);
    assert_eq!(rehearsal.stdout, b"would delete group g\n");
    assert!(cluster.group("g").is_some());
    assert_eq!(
        print(&cluster, "groups delete absent g --if-exists").await,
        "group absent does not exist\ndeleted group g\n"
    );
    run(&cluster, "groups delete g", "").await.failure(1, &["GROUP_ID_NOT_FOUND"]);
}

/// Group `g` has read the one record of each topic, and both of `t`.
fn with_letters() -> MockCluster {
    let cluster = cluster(1);
    let letter = Record::new("v").with_header("milena-origin-topic", Some(b"t"));
    let retry = letter.clone().with_header("milena-not-before", Some(b"1"));
    for (topic, record) in [("again", &retry), ("dead", &letter)] {
        cluster.create_topic(topic, 1).unwrap();
        cluster.append(topic, 0, [record.clone()]).unwrap();
        cluster.commit("g", topic, 0, 1).unwrap();
    }
    cluster.append("t", 0, [letter, retry]).unwrap();
    cluster.commit("g", "t", 0, 2).unwrap();
    cluster
}

fn commits(cluster: &MockCluster) -> [i64; 3] {
    ["again", "dead", "t"].map(|topic| cluster.committed("g", topic, 0).unwrap().offset())
}

#[tokio::test]
async fn a_reset_tells_a_retry_topic_from_dead_letters_and_from_copies_in_the_source() {
    let cluster = with_letters();
    let outcome = run(&cluster, "groups reset g --to beginning --execute", "").await;
    outcome.failure(0, &["again is a retry topic", "-t again"]);
    assert_eq!(commits(&cluster), [1, 0, 0]);
    print(&cluster, "groups reset g -t again --to beginning --execute").await;
    assert_eq!(commits(&cluster), [0, 0, 0]);
    print(&cluster, "groups reset g --to end --execute").await;
    assert_eq!(commits(&cluster), [0, 1, 2]);
}

#[tokio::test]
async fn a_topic_that_cannot_be_read_is_not_rewound_unasked_but_can_be_skipped() {
    let cluster = with_letters();
    cluster.inject(refusal(Api::Fetch, ErrorCode::TOPIC_AUTHORIZATION_FAILED).topic("dead"));
    let doubt = ["cannot tell whether dead is a retry topic", "TOPIC_AUTHORIZATION_FAILED"];
    run(&cluster, "groups reset g --to beginning", "").await.failure(0, &doubt);
    run(&cluster, "groups reset g --to beginning --execute", "").await.failure(1, &doubt);
    assert_eq!(commits(&cluster), [1, 1, 2]);
    cluster.commit("g", "dead", 0, 0).unwrap();
    run(&cluster, "groups reset g --to end --execute", "").await.failure(0, &doubt);
    assert_eq!(commits(&cluster), [1, 1, 2]);
}

#[tokio::test]
async fn a_batch_past_the_limit_names_the_property_that_lets_it_be_read() {
    let cluster = cluster(1);
    run(&cluster, "produce t -z zstd", "a".repeat(200_000)).await.success();
    let consume = |limit| format!("consume t -e -X max.decompressed.batch.bytes={limit}");
    run(&cluster, &consume(100_000), "").await.failure(1, &["raise max.decompressed.batch.bytes"]);
    assert_eq!(print(&cluster, &consume(300_000)).await.len(), 200_001);
}

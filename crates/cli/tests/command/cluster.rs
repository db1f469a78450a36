//! What the subcommands that change a cluster refuse, and how they meet faults. Their effects are
//! tested on real Kafka.

use milena::ErrorCode;
use milena_mock::{Api, Fault, MockCluster};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::support::*;

/// Ten records in partition 0 of `t`, and two in partition 1.
fn uneven() -> MockCluster {
    let cluster = cluster(2);
    cluster.append("t", 0, ["v"; 10]).unwrap();
    cluster.append("t", 1, ["v"; 2]).unwrap();
    cluster
}

fn counts(cluster: &MockCluster) -> [usize; 2] {
    [0, 1].map(|partition| values(cluster, partition).len())
}

#[tokio::test]
async fn mistakes_are_refused_with_what_to_change_and_no_secret() {
    let cluster = uneven();
    for (words, code, phrase) in [
        ("topics delete-records t --before 5 --execute", 1, "t-1 ends at 2"),
        ("topics delete-records t --before end -p 0 -p 2 --execute", 1, "no partition 2"),
        ("topics delete-records t --before stored --execute", 1, "--before takes"),
        ("topics add-partitions t", 2, "--total"),
        ("topics create u --replicas 1,1", 2, "only one replica"),
        ("configs set retention.ms=1", 2, "--topic"),
        ("configs set --broker 1 a=b ssl.key.password:hunter2", 1, "number 2"),
        ("configs unset --broker 1 ssl.key.password=hunter2", 1, "without values"),
        ("acls create --principal ann --operation read -t t", 2, "User:alice"),
        ("acls create --principal User:a --operation read", 1, "name a resource"),
        ("acls create --principal User:a --operation write -g g", 1, "group has no operation"),
        ("acls create --principal User:a --operation read -t orders*", 1, "--pattern prefixed"),
        ("acls create --principal User:a --operation read -t t --host db", 2, "IP address"),
        ("acls create --principal user:a --operation read -t t", 1, "write it as User"),
        ("quotas set --user <default> producer_byte_rate=1", 1, "--user-defaults"),
        ("acls delete --operation read --execute", 1, "say which"),
        ("users set ann hunter2", 1, "--password-file"),
        ("users set ann --password-file absent.txt", 1, "absent.txt"),
        ("quotas set producer_byte_rate=1", 1, "--user"),
        ("quotas set --user a producer_byte_rate=1MB", 2, "no unit"),
        ("quotas set --user a --ip 192.0.2.1 a=1", 2, "cannot be used with"),
        ("partitions reassign t --replicas 1", 2, "--partition"),
        ("partitions reassign absent -p 0 --replicas 1", 1, "absent"),
        ("partitions elect-leaders -p 0", 2, "<TOPIC>"),
    ] {
        let outcome = run(&cluster, words, "").await;
        outcome.failure(code, &[phrase]);
        assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("hunter2"), "{words}");
    }
    assert_eq!(counts(&cluster), [10, 2]);
}

#[tokio::test]
async fn no_record_is_deleted_on_an_incomplete_plan() {
    let cluster = uneven();
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED.number();
    cluster.inject(Fault::on(Api::ListOffsets).partition("t", 1).error(denied).always());
    let delete = "topics delete-records t --before end --execute";
    run(&cluster, delete, "").await.failure(1, &["partition 1", "incomplete"]);
    assert_eq!(counts(&cluster), [10, 2]);

    let rehearsal = run(&cluster, "topics delete t --dry-run", "").await;
    rehearsal.failure(1, &["partition 1"]);
    assert_eq!(rehearsal.stdout, b"TOPIC  PARTITIONS  RECORDS\nt      2           -\n");
}

#[tokio::test]
async fn a_partition_that_refuses_is_left_out_of_what_was_done() {
    let cluster = uneven();
    let refusal = ErrorCode::POLICY_VIOLATION.number();
    cluster.inject(Fault::on(Api::DeleteRecords).partition("t", 0).error(refusal).always());
    let outcome = run(&cluster, "topics delete-records t --before -1 --execute --json", "").await;
    outcome.failure(1, &["partition 0", "POLICY_VIOLATION"]);
    let row = r#"{"executed":true,"from":0,"kept":1,"partition":1,"records":1,"to":1,"topic":"t"}"#;
    assert_eq!(outcome.stdout.trim_ascii(), row.as_bytes());
    assert_eq!(counts(&cluster), [10, 1]);
}

#[tokio::test]
async fn a_record_that_arrives_after_the_plan_is_kept() {
    let cluster = uneven();
    let held = cluster.inject(Fault::on(Api::DeleteRecords).hold());
    let child = milena(&cluster, "topics delete-records t -p 0 --before end --execute").spawn();
    in_time(held.wait_for_hits(1)).await;
    cluster.append("t", 0, ["late"]).unwrap();
    held.release();
    finish(child.unwrap()).await.success();
    assert_eq!(values(&cluster, 0), ["late"]);
}

#[tokio::test]
async fn only_a_topics_existence_is_excused() {
    let cluster = cluster(1);
    let created = print(&cluster, "topics create t u --if-not-exists").await;
    assert_eq!(created, "topic t exists already\ncreated topic u\n");
    let deleted = print(&cluster, "topics delete u v --if-exists").await;
    assert_eq!(deleted, "deleted topic u\ntopic v does not exist\n");
    run(&cluster, "topics create v -r 9 --if-not-exists", "").await.failure(1, &["REPLICATION"]);
    cluster
        .inject(Fault::on(Api::DeleteTopics).error(ErrorCode::TOPIC_AUTHORIZATION_FAILED.number()));
    run(&cluster, "topics delete t --if-exists", "").await.failure(1, &["AUTHORIZATION"]);
}

#[tokio::test]
async fn a_file_of_reassignments_that_is_wrong_says_where() {
    let cluster = cluster(1);
    let file = |rest: &str| format!(r#"{{"partitions":[{{"topic":"t","partition":0,{rest}}}]}}"#);
    for (text, phrase) in [
        (String::new(), "expected JSON like"),
        (r#"{"topics":[{"topic":"t"}],"version":1}"#.into(), "missing field `partitions`"),
        (r#"{"version":2,"partitions":[]}"#.into(), "version 1"),
        (r#"{"partitions":[]}"#.into(), "no partitions"),
        (file(r#""replicas":[]"#), "at least one replica at line 1"),
        (file(r#""replicas":[1],"log_dirs":["/data"]"#), "log_dirs"),
        (file(r#""replicas":[1]},{"topic":"t","partition":0,"replicas":[2]"#), "t-0 twice"),
    ] {
        let outcome = run(&cluster, "partitions reassign --file - --execute", text).await;
        outcome.failure(1, &["standard input", phrase]);
    }
}

#[tokio::test]
async fn a_password_that_may_be_misread_is_refused() {
    let cluster = cluster(1);
    for (input, phrase) in [
        (&b"\r\n"[..], "no password"),
        (b"ann\nhunter2\n", "one line"),
        (b"hunter2\xe9", "UTF-8"),
        (b"h\0u\0n\0", "UTF-8"),
        (&[b'x'; 5000], "longer than"),
    ] {
        let outcome = run(&cluster, "users set ann", input).await;
        outcome.failure(1, &[phrase]);
        assert!(!outcome.stderr.contains("hunter2"));
    }

    let (_screen, terminal) = terminal();
    let child = milena(&cluster, "users set ann").stdin(terminal).spawn().unwrap();
    finish(child).await.failure(1, &["a terminal would show the password"]);
}

#[tokio::test]
async fn a_signal_ends_the_wait_for_input() {
    let cluster = cluster(1);
    let mut child = milena(&cluster, "partitions reassign --file -").spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // This is more than a pipe holds, so the command is reading by the time it is written.
    in_time(stdin.write_all(&vec![b' '; 2 << 20])).await.unwrap();
    signal(&child, Signal::INT);
    assert_eq!(finish(child).await.code, Some(130));
}

#[tokio::test]
async fn failures_beyond_the_first_few_are_counted() {
    let names = String::from_iter((0..50).map(|n| format!(" absent{n}")));
    let outcome = run(&cluster(1), &format!("topics delete{names}"), "").await;
    outcome.failure(1, &["absent19", "30 more failed"]);
    assert_eq!(outcome.stderr.lines().count(), 21);
    run(&cluster(1), &format!("topics delete -v{names}"), "").await.failure(1, &["absent49"]);
}

//! `topics`, `groups` and `cluster`. Scripts read the JSON, so its fields here must not change.

use milena_mock::{MockCluster, Record};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

/// Ten records in partition 0 of `t`, a second apart, of which group `g` has read four.
fn lagging() -> MockCluster {
    let cluster = cluster(2);
    cluster.append("t", 0, (0..10).map(|n| Record::new("v").with_timestamp(n * 1000))).unwrap();
    cluster.commit("g", "t", 0, 4).unwrap();
    cluster
}

#[tokio::test]
async fn topics_are_created_listed_described_and_deleted() {
    let cluster = lagging();
    assert_eq!(
        print(&cluster, "topics create orders --partitions 3 -r 2").await,
        "created topic orders\n"
    );
    let table =
        "TOPIC   PARTITIONS  REPLICATION-FACTOR\norders  3           2\nt       2           3\n";
    assert_eq!(print(&cluster, "topics list").await, table);
    assert_eq!(
        print(&cluster, "topics delete orders --json").await,
        "{\"deleted\":true,\"topic\":\"orders\"}\n"
    );
    assert_eq!(
        print(&cluster, "topics list --json").await,
        "{\"partitions\":2,\"replication_factor\":3,\"topic\":\"t\"}\n"
    );

    let described = print(&cluster, "topics describe t --json").await;
    let first =
        r#"{"beginning":0,"end":10,"in_sync":[1,2,3],"leader":1,"partition":0,"replicas":[1,2,3]}"#;
    assert!(
        described.starts_with(&format!(r#"{{"configs":null,"partitions":[{first},"#)),
        "{described}"
    );
}

#[tokio::test]
async fn one_failed_item_fails_the_command_but_not_the_others() {
    let cluster = cluster(1);
    let outcome = run(&cluster, "topics create t new", "").await;
    outcome.failure(1, &["\"t\"", "TOPIC_ALREADY_EXISTS"]);
    assert_eq!(outcome.stdout, b"created topic new\n");
    run(&cluster, "topics describe absent", "").await.failure(1, &["absent"]);
    run(&cluster, "groups describe absent --watch", "").await.failure(1, &["GROUP_ID_NOT_FOUND"]);
}

#[tokio::test]
async fn the_cluster_is_shown() {
    let cluster = cluster(1);
    let shown: serde_json::Value =
        serde_json::from_str(&print(&cluster, "cluster --json").await).unwrap();
    let third = &shown["brokers"][2];
    let address = format!("{}:{}", third["host"].as_str().unwrap(), third["port"]);
    assert_eq!((&third["id"], address), (&3.into(), cluster.address(3).unwrap()));
    assert!(shown["id"].is_string() && shown["controller"] == 1);
    assert_eq!(print(&cluster, "cluster").await.lines().count(), 5);
}

#[tokio::test]
async fn a_group_is_described_and_deleted() {
    let cluster = lagging();
    let table = "group g: Empty, members 0, lag 6\n\
        TOPIC  PARTITION  COMMITTED  END  LAG  CLIENT-ID  HOST  MEMBER\n\
        t      0          4          10   6    -          -     -\n\
        t      1          -          0    0    -          -     -\n";
    assert_eq!(print(&cluster, "groups describe g").await, table);
    let row = |partition, committed: Option<i64>, end, lag| {
        json!({
            "topic": "t", "partition": partition, "committed": committed, "beginning": 0,
            "end": end, "lag": lag, "lag_is_upper_bound": false, "caveats": [],
            "member": null, "client_id": null, "host": null,
        })
    };
    let group = json!({
        "group": "g", "state": "Empty", "protocol": "classic", "assignor": "", "members": [],
        "lag": 6, "lag_is_upper_bound": false, "caveats": [],
        "partitions": [row(0, Some(4), 10, 6), row(1, None, 0, 0)],
    });
    assert_eq!(print(&cluster, "groups describe g --json").await, format!("{group}\n"));
    let listed = print(&cluster, "groups list --json").await;
    assert_eq!(listed.trim(), r#"{"group":"g","protocol":"classic","state":"Empty"}"#);
    assert_eq!(print(&cluster, "groups delete g").await, "deleted group g\n");
    assert!(cluster.group("g").is_none());
}

#[tokio::test]
async fn a_name_cannot_send_escape_codes() {
    let cluster = cluster(1);
    cluster.commit("\x1b[2J\n\u{9b}", "t", 0, 0).unwrap();
    for words in ["groups list", "groups list --json"] {
        let shown = print(&cluster, words).await;
        assert!(!shown.contains(['\x1b', '\u{9b}']) && shown.lines().count() <= 2, "{shown:?}");
    }
}

#[tokio::test]
async fn watching_follows_the_lag_until_it_is_interrupted() {
    let cluster = lagging();
    let mut child = milena(&cluster, "groups describe g --watch --interval 1").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(in_time(lines.next_line()).await.unwrap().unwrap().ends_with("lag 6"));
    cluster.commit("g", "t", 0, 9).unwrap();
    while !in_time(lines.next_line()).await.unwrap().unwrap().ends_with("lag 1") {}
    signal(&child, Signal::INT);
    assert_eq!(finish(child).await.code, Some(130));
}

#[tokio::test]
async fn a_reset_changes_nothing_until_it_is_executed() {
    let cluster = lagging();
    let plan = run(&cluster, "groups reset g --to beginning --json", "").await;
    assert!(plan.stderr.contains("--execute"));
    assert_eq!(
        plan.text().trim(),
        r#"{"executed":false,"from":4,"partition":0,"to":0,"topic":"t"}"#
    );
    assert_eq!(committed(&cluster), 4);

    cluster.delete_records("t", 0, 2).unwrap();
    for (to, offset) in
        [("end", 10), ("beginning", 2), ("7", 7), ("99", 10), ("-3", 7), ("-99", 2), ("@4500", 5)]
    {
        print(&cluster, &format!("groups reset g -o {to} --execute")).await;
        assert_eq!(committed(&cluster), offset, "{to}");
    }
    assert!(cluster.committed("g", "t", 1).is_none());
    print(&cluster, "groups reset new -o end -t t -p 1 --execute").await;
    assert_eq!([0, 1].map(|p| cluster.committed("new", "t", p).is_some()), [false, true]);
    run(&cluster, "groups reset other -o end", "").await.failure(1, &["--topic"]);
    run(&cluster, "groups reset g -o end -p 5", "").await.failure(1, &["no partition 5"]);
}

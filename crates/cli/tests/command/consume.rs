use milena_mock::{MockCluster, Record};

use crate::support::*;

/// The values 0 to 9, a second apart.
fn digits() -> MockCluster {
    let cluster = cluster(1);
    let record = |n: i64| Record::new(n.to_string()).with_timestamp(n * 1000);
    cluster.append("t", 0, (0..10).map(record)).unwrap();
    cluster
}

#[tokio::test]
async fn reads_every_partition_of_every_topic_to_its_end() {
    let cluster = cluster(3);
    cluster.create_topic("u", 1).unwrap();
    cluster.append("t", 0, ["a", "b"]).unwrap();
    cluster.append("t", 2, ["c"]).unwrap();
    cluster.append("u", 0, ["d"]).unwrap();
    for words in ["consume t u t -e", "consume t u -e -g g"] {
        let outcome = run(&cluster, words, "").await;
        assert_eq!(outcome.stderr, "");
        let text = outcome.text();
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort();
        assert_eq!(lines, ["a", "b", "c", "d"]);
    }
    assert_eq!(print(&cluster, "consume t -e -p 2 -p 1").await, "c\n");
}

#[tokio::test]
async fn the_format_takes_the_tokens_of_kcat() {
    let cluster = cluster(1);
    let full =
        Record::new("value").with_key("").with_header("a", Some(b"1")).with_header("b", None);
    let records = [full.with_timestamp(7), Record::tombstone("key").with_timestamp(8)];
    cluster.append("t", 0, records).unwrap();
    let output = run(&cluster, r"consume t -e -f %t/%p/%o@%T:%k(%K)=%s(%S)%R[%h]%%\t\n", "").await;
    let expected = b"t/0/0@7:(0)=value(5)\0\0\0\x05[a=1,b=NULL]%\t\n\
                     t/0/1@8:key(3)=(-1)\xff\xff\xff\xff[]%\t\n";
    assert_eq!(output.success(), expected);
}

#[tokio::test]
async fn reading_starts_where_it_is_told() {
    let cluster = digits();
    for (start, expected) in [
        ("beginning", "0123456789"),
        ("end", ""),
        ("7", "789"),
        ("10", ""),
        ("-2", "89"),
        ("-20", "0123456789"),
        ("@4500", "56789"),
        ("@2000-01-01", ""),
    ] {
        for group in [String::new(), format!("-g group{start}")] {
            let words = format!("consume t -e -f %s -o {start} {group}");
            assert_eq!(print(&cluster, &words).await, expected, "{words}");
        }
    }
}

#[tokio::test]
async fn an_offset_outside_the_log_is_an_error() {
    run(&digits(), "consume t -e -o 11", "").await.failure(1, &["topic t, partition 0", "11"]);
}

#[tokio::test]
async fn a_group_commits_what_it_printed_and_goes_on_from_there() {
    let cluster = digits();
    assert_eq!(print(&cluster, "consume t -f %s -g g -c 3").await, "012");
    assert_eq!(committed(&cluster), 3);
    assert_eq!(print(&cluster, "consume t -f %s -g g -c 0").await, "");
    assert_eq!(print(&cluster, "consume t -f %s -g g -c 2 -o end").await, "34");
    assert_eq!(print(&cluster, "consume t -f %s -g g -c 2 -o stored -p 0").await, "56");
    assert_eq!(print(&cluster, "consume t -f %s -X group.id=g -e").await, "789");
    assert_eq!(committed(&cluster), 10);
    assert!(cluster.group("g").unwrap().members().is_empty());
}

#[tokio::test]
async fn a_group_that_started_at_the_end_misses_nothing_between_runs() {
    let cluster = digits();
    assert_eq!(print(&cluster, "consume t -g g -o end -e").await, "");
    cluster.append("t", 0, ["new"]).unwrap();
    assert_eq!(print(&cluster, "consume t -g g -o end -e").await, "new\n");
}

#[tokio::test]
async fn a_group_named_only_in_a_file_is_left_alone() {
    let cluster = digits();
    cluster.commit("g", "t", 0, 5).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "group.id=g\n").unwrap();
    let output = feed(milena(&cluster, "consume t -e -f %s -F").arg(file.path()), "").await;
    assert_eq!(output.text(), "0123456789");
    assert_eq!(committed(&cluster), 5);
}

#[tokio::test]
async fn what_does_not_exist_is_named() {
    let cluster = digits();
    run(&cluster, "consume typo", "").await.failure(1, &["topic typo"]);
    run(&cluster, "consume typo -g g", "").await.failure(1, &["topic typo"]);
    run(&cluster, "consume t -p 1", "").await.failure(1, &["no partition 1"]);
}

#[tokio::test]
async fn a_corrupt_batch_is_an_error_after_the_records_before_it() {
    let cluster = digits();
    let mut batch = cluster.batches("t", 0).unwrap()[0].bytes().to_vec();
    batch[..8].copy_from_slice(&10i64.to_be_bytes());
    *batch.last_mut().unwrap() ^= 1;
    cluster.append_raw("t", 0, batch, 10).unwrap();
    let outcome = run(&cluster, "consume t -e -g g -f %s", "").await;
    outcome.failure(1, &["offset 10", "checksum"]);
    assert_eq!(outcome.stdout, b"0123456789");
    assert_eq!(committed(&cluster), 10);
}

#[tokio::test]
async fn records_cannot_send_escape_codes_to_a_terminal() {
    let cluster = cluster(1);
    let evil = "\x1b[2J\u{9b}";
    let record = Record::new(evil).with_key(evil).with_header(evil, Some(evil.as_bytes()));
    cluster.append("t", 0, [record]).unwrap();
    assert_eq!(print(&cluster, "consume t -e -f %s").await, evil);

    for (format, escaped) in [("-f %k%s%h", r"\x1b[2J\xc2\x9b"), ("--json", r"\u001b[2J\u009b")] {
        let (screen, terminal) = terminal();
        feed(milena(&cluster, &format!("consume t -e {format}")).stdout(terminal), "")
            .await
            .success();
        let shown = shown_on(screen);
        assert_eq!(shown.matches(escaped).count(), 4, "{shown:?}");
    }
}

//! `consume` with filters, and kcat's ways to ask for it.

use std::io::Read;

use milena_mock::{MockCluster, MockRegistry, Record};
use rustix::process::Signal;

use crate::support::*;

fn orders() -> MockCluster {
    let cluster = cluster(1);
    let records = [
        Record::new("paid").with_key("u1").with_header("via", Some(&b"web"[..])),
        Record::new("Refunded").with_key("u10").with_header("via", None::<&[u8]>),
        Record::new("refund\nasked").with_key(&b"\xff"[..]),
        Record::new("paid").with_key("u2"),
    ];
    let records = records.into_iter().zip([30, 10, 40, 20]);
    cluster.append("t", 0, records.map(|(record, time)| record.with_timestamp(time))).unwrap();
    cluster
}

#[tokio::test]
async fn a_record_must_meet_every_filter() {
    let cluster = orders();
    for (filters, offsets) in [
        ("--key u1", "0"),
        ("-k u2 --key-base64 /w==", "23"),
        ("-H via", "01"),
        ("-H via=web", "0"),
        ("--grep refund", "2"),
        ("--grep (?i)^refund", "12"),
        ("--grep refund.asked", "2"),
        ("--grep ^asked$", "2"),
        ("--grep paid -H via", "0"),
        ("--since 20", "023"),
        ("--since 20 --until 40", "03"),
        ("-o s@20 -o e@40", "03"),
        ("-o 1 --grep paid", "3"),
        ("--grep a -c 2", "02"),
    ] {
        assert_eq!(
            print(&cluster, &format!("consume t -e -f %o {filters}")).await,
            offsets,
            "{filters}"
        );
    }
    run(&cluster, "consume t -e -k u3", "").await.failure(0, &["no match in the 4 records"]);
}

#[tokio::test]
async fn until_finds_late_records_and_stopping_early_passes_a_stray_time() {
    let cluster = cluster(1);
    for (count, time) in [(1, 10), (5_000, i64::MAX), (1, 11), (30_000, 99), (1, 12)] {
        for start in (0..count).step_by(1000) {
            let records =
                (start..count.min(start + 1000)).map(|_| Record::new("").with_timestamp(time));
            cluster.append("t", 0, records).unwrap();
        }
    }
    assert_eq!(print(&cluster, "consume t --until 50 -f %T, --stop-early").await, "10,11,");
    assert_eq!(print(&cluster, "consume t --until 50 -f %T,").await, "10,11,12,");
}

#[tokio::test]
async fn a_pattern_sees_the_decoded_value_and_other_keys_are_not_decoded() {
    let (cluster, registry) = (cluster(1), MockRegistry::start().unwrap());
    let schema = tempfile::Builder::new().suffix(".avsc").tempfile().unwrap();
    std::fs::write(&schema, r#""long""#).unwrap();
    let (url, schema) = (registry.url(), schema.path().display());
    run(&cluster, "produce t -K :", "other:no schema\n").await.success();
    let produce = format!("produce t -K : --registry {url} --encode value --schema {schema}");
    run(&cluster, &produce, "k:1250\nk:7\n").await.success();
    let search = format!("consume t -e --registry {url} --decode value -k k --grep 25");
    assert_eq!(print(&cluster, &search).await, "1250\n");
}

#[tokio::test]
async fn what_would_mislead_is_refused_or_pointed_out() {
    let cluster = orders();
    for (words, code, phrase) in [
        ("consume t -g g --grep x", 1, "cannot be used with a group"),
        ("consume t -X group.id=g -k x", 1, "cannot be used with a group"),
        ("consume t --since -1h --until -2h", 1, "not after"),
        ("consume t -o 1 -o 2", 1, "only one"),
        ("-t t -L", 2, "topics describe"),
        ("-t t", 2, "consume (or -C)"),
        ("consume t --grep (", 2, "unclosed group"),
        ("consume t --key-partition", 2, "--key"),
        ("consume t -k a --key-partition -X partitioner=random", 1, "any partition"),
        ("consume t -o @1767000000", 2, "looks like seconds"),
        ("groups reset g -t t --to @2027", 0, "is 1970-01-01T00:00:02.027Z"),
        ("topics delete-records t --before @17670000000000", 0, "is 2529-"),
        ("groups reset g -t t --to @1767000000", 2, "write @1767000000000"),
    ] {
        run(&cluster, words, "").await.failure(code, &[phrase]);
    }
    assert_eq!(committed(&cluster), 0);
}

#[tokio::test]
async fn progress_shares_a_terminal_with_the_matches() {
    let (cluster, (mut screen, terminal)) = (orders(), terminal());
    let mut search = milena(&cluster, "consume t --grep paid");
    let child = search.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
    let mut shown = String::new();
    let mut wait_for = |text: &str| {
        while !shown.contains(text) {
            let mut chunk = [0; 4096];
            let size = screen.read(&mut chunk).unwrap();
            shown += str::from_utf8(&chunk[..size]).unwrap();
        }
    };
    drop(search);
    wait_for("waiting for more: 2 found in 4 records");
    cluster.append("t", 0, ["paid again"]).unwrap();
    wait_for("paid again");
    assert!(shown.contains("\r\x1b[Kpaid again"), "{shown:?}");
    signal(&child, Signal::INT);
    finish(child).await.success();
}

#[tokio::test]
async fn kcats_command_lines_work() {
    let cluster = orders();
    for (words, output) in [
        ("consume -t t -o earliest -c 1", "paid\n"),
        ("-t t -C -q -u -o latest -e", ""),
        ("-C -t t -K: -c 1", "u1:paid\n"),
        ("-G g t -c 1", "paid\n"),
        ("-X group.id=g consume t -X client.id=mine -c 1", "Refunded\n"),
    ] {
        let words = format!("-b {} {words}", cluster.bootstrap());
        assert_eq!(feed(&mut command(&words), "").await.text(), output, "{words}");
    }
    assert_eq!(
        print(&cluster, "consume t -e -J").await,
        print(&cluster, "consume t -e --json").await
    );
}

#[tokio::test]
async fn what_produce_was_given_is_found_by_the_same_words() {
    let cluster = cluster(1);
    let words = r"-k CORP\tom -H h=\x41";
    run(&cluster, &format!("produce t {words}"), b"\xff id=10 \xe9 end\n\xc3\x89\n")
        .await
        .success();
    for (pattern, offsets) in
        [("id=10.*end", "0"), (r"\x20\xe9", "0"), ("(?i)^é$", "1"), ("^..$", "")]
    {
        assert_eq!(
            print(&cluster, &format!("consume t -e -f %o {words} --grep {pattern}")).await,
            offsets
        );
    }
}

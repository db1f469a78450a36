use milena_mock::Record;

use crate::support::*;

/// Files like this one are out there. It must keep opening, and may only gain fields.
const LINES: &str = r#"{"topic":"t","partition":1,"offset":0,"timestamp":5,"timestamp_type":"create","key":"é\n\"","value":{"base64":"/wA="},"headers":[{"key":"a","value":""},{"key":"a","value":null},{"key":{"base64":"gA=="},"value":"1"}]}
{"topic":"t","partition":1,"offset":1,"timestamp":-1,"timestamp_type":"create","key":"","value":null,"headers":[]}
{"topic":"t","partition":1,"offset":2,"timestamp":0,"timestamp_type":"create","key":null,"value":"","headers":[]}
"#;

fn records() -> [Record; 3] {
    let first = Record::new(b"\xff\0").with_key("é\n\"").with_timestamp(5);
    [
        first.with_header("a", Some(b"")).with_header("a", None).with_header(b"\x80", Some(b"1")),
        Record::tombstone("").with_timestamp(-1),
        Record::new("").with_timestamp(0),
    ]
}

#[tokio::test]
async fn the_format_is_fixed_and_copies_records_byte_for_byte() {
    let (source, copy) = (cluster(2), cluster(2));
    source.append("t", 1, records()).unwrap();
    assert_eq!(print(&source, "consume t -e --json").await, LINES);
    run(&copy, "produce t --json", LINES).await.success();
    assert_eq!(copy.records("t", 1).unwrap(), source.records("t", 1).unwrap());
}

#[tokio::test]
async fn a_copy_can_go_to_a_topic_with_other_partitions() {
    let cluster = cluster(1);
    run(&cluster, "produce t --json", LINES).await.failure(1, &["line 1", "partition 1"]);
    run(&cluster, "produce t --json --repartition", LINES).await.success();
    run(&cluster, "produce t --json -p 0", LINES).await.success();
    assert_eq!(cluster.records("t", 0).unwrap().len(), 6);
}

#[tokio::test]
async fn a_bad_line_is_named_and_blank_ones_are_passed_over() {
    let cluster = cluster(1);
    let input = "{\"value\":\"one\"}\r\n\n{\"\\u001bpayload\":\"two\"}\n{\"value\":\"three\"}\n";
    let outcome = run(&cluster, "produce t --json", input).await;
    outcome.failure(1, &["line 3", r"unknown field `\x1bpayload`"]);
    assert_eq!(values(&cluster, 0), ["one"]);
}

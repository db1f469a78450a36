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

#[tokio::test]
async fn a_copy_stops_at_the_first_line_whose_partition_is_missing() {
    let cluster = cluster(1);
    let line = |n: i32| format!("{{\"partition\":{},\"value\":\"{n}\"}}\n", n / 2 % 4);
    let outcome = run(&cluster, "produce t --json", String::from_iter((0..4000).map(line))).await;
    outcome.failure(1, &["line 3", "no partition 1", "--repartition", "2 of 2 records"]);
    assert_eq!(outcome.stderr.lines().count(), 2, "{}", outcome.stderr);
    assert_eq!(values(&cluster, 0), ["0", "1"]);
}

#[tokio::test]
async fn other_json_is_told_apart_from_lines() {
    let cluster = cluster(1);
    let kcat = r#"{"topic":"t","partition":0,"offset":0,"tstype":"create","ts":1,"broker":1,"key":null,"payload":"v"}"#;
    let long_array = format!("[{}", r#"{"value":"v"},"#.repeat(10_000));
    for (input, phrase) in [
        (r#"[{"value":"v"}]"#, "jq -c '.[]'"),
        (r#"[0,0,"k","v",null,null,null]"#, "jq -c '.[]'"),
        ("[\n  {\n", "jq -c '.[]'"),
        (&long_array, "jq -c '.[]'"),
        ("{\n  \"value\": \"v\"\n}\n", "pretty-printed JSON with jq -c ."),
        (r#"{"value":"v"}{"value":"w"}"#, "one JSON value"),
        (r#"{"records":[{"value":"v"}]}"#, "jq -c '.FIELD[]'"),
        (r#"{"id":7}"#, "leave out --json"),
        (kcat, "kcat -J"),
        ("{\"value\":\"v\"}\r{\"value\":\"w\"}\r", r"-D '\r'"),
        ("# orders", "no comments"),
        (r#"{"timestamp":NaN,"value":"v"}"#, "no NaN"),
    ] {
        let outcome = run(&cluster, "produce t --json -X max.request.size=10000", input).await;
        outcome.failure(1, &["line 1", phrase]);
    }
    assert!(values(&cluster, 0).is_empty());
}

#[tokio::test]
async fn seconds_and_dead_letters_get_one_warning() {
    let cluster = cluster(1);
    let letter = |origin| {
        let header = format!(r#"{{"key":"milena-origin-topic","value":"{origin}"}}"#);
        format!(r#"{{"partition":0,"value":"v","headers":[{header}]}}"#)
    };
    let at = |timestamp: i64| format!(r#"{{"timestamp":{timestamp},"value":"v"}}"#);
    for (options, line, warning) in [
        ("", at(1_767_000_000), Some("looks like seconds")),
        ("", at(1_767_000_000_000), None),
        ("", letter("t"), Some("milena replay TOPIC")),
        ("", letter("another"), None),
        ("--repartition", letter("t"), None),
        ("-p 0", letter("t"), None),
    ] {
        let input = format!("{line}\n{line}\n");
        let outcome = run(&cluster, &format!("produce t --json {options}"), input).await;
        outcome.failure(0, warning.as_slice());
        assert_eq!(outcome.stderr.lines().count(), warning.iter().len(), "{}", outcome.stderr);
    }
    assert_eq!(values(&cluster, 0).len(), 12);
}

//! Handlers that fail, under each policy.

use milena::worker::{Failure, OnFailure};
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, MockCluster, Record};
use tokio::time::{Instant, sleep};

use super::{SECOND, Seen, committed, filled, handler, offsets};
use crate::support::{assert_says, client, eventually, in_time, mock};

fn headers(record: &Record) -> Vec<String> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    record.headers().map(|(key, value)| format!("{}={}", text(key), text(value.unwrap()))).collect()
}

#[tokio::test(start_paused = true)]
async fn by_default_a_failure_stops_with_its_batch_uncommitted() {
    let (cluster, seen) = (filled(1, 9), Seen::new());
    let run = client(&cluster).batch_consumer("g").topics(["t"]).batch_size(3).run(
        handler!(seen => |batch| {
            seen.push(offsets(&batch)[0]);
            if offsets(&batch)[0] == 3 {
                Err(std::io::Error::other("disk full"))?;
            }
        }),
    );
    let error = in_time("the error", run).await.unwrap_err();
    assert_eq!(error.to_string(), "topic t, partition 0, offset 3: the handler failed: disk full");
    assert_eq!((seen.all(), committed(&cluster, 0)), (vec![0, 3], 3));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure() {
    let cluster = filled(1, 1);
    let consumer = || client(&cluster).throttled_consumer("g").topics(["t"]);
    let error = consumer()
        .run(handler!(=> |batch| { assert!(batch.is_empty(), "a bug") }))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_says(&error, "panicked: a bug");
    assert_eq!(committed(&cluster, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_catch_its_own_panic() {
    let cluster = filled(1, 1);
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end()).run(
        handler!(=> |batch| {
            let context = batch.context().clone();
            let work = || assert!(batch.is_empty() || context.is_cancelled(), "a bug");
            assert!(std::panic::catch_unwind(work).is_err());
        }),
    );
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 1);
}

#[tokio::test]
async fn a_blocking_handler_may_panic_and_be_retried() {
    let cluster = filled(1, 2);
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end())
        .on_failure(OnFailure::retry(1).backoff(SECOND / 100, SECOND))
        .run_blocking(|batch| {
            assert!(batch.iter().all(|record| batch.attempt(&record) == 2), "the first try");
            Ok(())
        });
    let summary = in_time("the end", run).await.unwrap();
    assert_eq!((summary.retried(), summary.handled(), committed(&cluster, 0)), (2, 2, 2));
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_hold_the_lane_and_then_stop() {
    let (cluster, seen, start) = (filled(1, 2), Seen::new(), Instant::now());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).batch_size(1))
        .on_failure(OnFailure::retry(3).backoff(10 * SECOND, 25 * SECOND))
        .run(handler!(seen => |batch| {
            seen.push((offsets(&batch)[0], start.elapsed().as_secs()));
            Err("no")?
        }));
    in_time("the error", run).await.unwrap_err();
    assert_eq!(seen.all(), [(0, 0), (0, 10), (0, 30), (0, 55)]);
}

#[tokio::test(start_paused = true)]
async fn only_named_records_are_retried_and_skipped() {
    let (cluster, seen) = (filled(1, 5), Seen::new());
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).stop_at_end())
        .on_failure(OnFailure::retry(2).then_skip())
        .run(handler!(seen => |batch| {
            seen.push(offsets(&batch));
            for record in &batch {
                if record.offset() == 1 || (record.offset() == 3 && batch.attempt(&record) == 1) {
                    batch.fail(&record, "bad");
                }
            }
        }));
    let summary = in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), [vec![0, 1, 2, 3, 4], vec![1, 3], vec![1]]);
    assert_eq!((summary.handled(), summary.skipped(), committed(&cluster, 0)), (4, 1, 5));
}

#[tokio::test(start_paused = true)]
async fn a_stop_commits_up_to_the_named_record() {
    let cluster = filled(1, 5);
    let run = client(&cluster).batch_consumer("g").topics(["t"]).run(handler!(=> |batch| {
        batch.fail(&batch.iter().nth(2).unwrap(), "bad");
    }));
    assert_eq!(in_time("the error", run).await.unwrap_err().offset(), Some(2));
    assert_eq!(committed(&cluster, 0), 2);
}

fn with_retry_topics() -> MockCluster {
    mock(1, &[("t", 3), ("retry", 3), ("dead", 1)])
}

/// The headers are stored data, so this test must never need to change.
#[tokio::test(start_paused = true)]
async fn a_record_goes_through_the_retry_topic_to_the_dead_letters() {
    let (cluster, seen, start) = (with_retry_topics(), Seen::new(), Instant::now());
    let record = Record::new("v").with_key("k").with_header("h", Some(b"1")).with_timestamp(77);
    cluster.append("t", 2, [record.with_header("h", Some(b"2"))]).unwrap();
    let policy = OnFailure::retry_topic("retry", 2).backoff(10 * SECOND, 60 * SECOND);
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).on_failure(policy.then_dead_letter("dead")))
        .run(handler!(seen => |batch| {
            let record = batch.iter().next().unwrap();
            seen.push((record.topic_partition().to_string(), batch.attempt(&record), start.elapsed().as_secs()));
            Err(format!("try {}", batch.attempt(&record)))?
        }));
    let _run = tokio::spawn(run);
    eventually("the last commit", || {
        cluster.committed("g", "retry", 2).is_some_and(|c| c.offset() == 2)
    })
    .await;

    let call = |partition: &str, attempt, second| (partition.to_owned(), attempt, second);
    assert_eq!(seen.all(), [call("t-2", 1, 0), call("retry-2", 2, 10), call("retry-2", 3, 30)]);
    let retry = headers(&cluster.records("retry", 2).unwrap()[1]);
    assert_eq!(retry[6..8], ["milena-error=try 2", "milena-attempts=2"]);
    assert!(retry[8].strip_prefix("milena-not-before=").unwrap().parse::<u64>().unwrap() > 1 << 40);

    let dead = &cluster.records("dead", 0).unwrap()[0];
    assert_eq!((dead.key(), dead.value()), (Some(&b"k"[..]), Some(&b"v"[..])));
    let expected = [
        "h=1",
        "h=2",
        "milena-origin-topic=t",
        "milena-origin-partition=2",
        "milena-origin-offset=0",
        "milena-origin-timestamp=77",
        "milena-error=try 3",
        "milena-attempts=3",
    ];
    assert_eq!(headers(dead), expected);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_retry_holds_up_nothing_in_its_lane_and_not_for_ever() {
    let (cluster, seen, start) = (with_retry_topics(), Seen::new(), Instant::now());
    let in_a_century = Record::new("v").with_header("milena-not-before", Some(b"4900000000000"));
    cluster.append("retry", 0, [in_a_century]).unwrap();
    let run = (client(&cluster)
        .throttled_consumer("g")
        .topics(["t"])
        .co_partitioned(["t", "retry"]))
    .on_failure(OnFailure::retry_topic("retry", 1).backoff(SECOND, 100 * SECOND))
    .run(handler!(seen => |batch| {
        seen.push((batch.iter().next().unwrap().topic().to_owned(), start.elapsed().as_secs()));
    }));
    let _run = tokio::spawn(run);
    sleep(5 * SECOND).await;
    cluster.append("t", 0, ["v"]).unwrap();
    eventually("both", || seen.len() == 2).await;
    assert_eq!(seen.all(), [("t".to_owned(), 5), ("retry".to_owned(), 100)]);
}

#[tokio::test(start_paused = true)]
async fn the_offset_moves_only_once_the_dead_letter_is_acknowledged() {
    let cluster = with_retry_topics();
    cluster.append("t", 0, ["v"]).unwrap();
    let write = cluster.inject(Fault::on(Api::Produce).hold());
    let run = (client(&cluster)
        .batch_consumer("g")
        .topics(["t"])
        .on_failure(OnFailure::dead_letter("dead")))
    .run(handler!(=> |_| { Err("no")? }));
    let _run = tokio::spawn(run);
    sleep(20 * SECOND).await;
    assert_eq!((write.hits(), committed(&cluster, 0)), (1, 0));
    write.release();
    eventually("the commit", || committed(&cluster, 0) == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_cannot_be_written_stops_the_consumer() {
    let cluster = with_retry_topics();
    cluster.append("t", 0, ["v"]).unwrap();
    cluster.inject(Fault::on(Api::Produce).error(ErrorCode::TOPIC_AUTHORIZATION_FAILED.number()));
    let run = (client(&cluster)
        .batch_consumer("g")
        .topics(["t"])
        .on_failure(OnFailure::dead_letter("dead")))
    .run(handler!(=> |_| { Err("no")? }));
    assert_eq!(in_time("the error", run).await.unwrap_err().kind(), ErrorKind::Authorization);
    assert_eq!(committed(&cluster, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_topic_with_too_few_partitions_is_refused_at_the_start() {
    let run = (client(&with_retry_topics()).batch_consumer("g").topics(["t"]))
        .on_failure(OnFailure::retry_topic("dead", 1))
        .run(handler!(=> |_| {}));
    assert_says(&in_time("the error", run).await.unwrap_err(), "has 1 partitions and t has 3");
}

#[tokio::test(start_paused = true)]
async fn at_most_once_commits_before_the_call() {
    let (cluster, seen) = (filled(1, 4), Seen::new());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).at_most_once().stop_at_end())
        .batch_size(2)
        .run(handler!(seen, cluster => |_| { seen.push(committed(&cluster, 0)) }));
    in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), [2, 4]);
}

#[tokio::test(start_paused = true)]
async fn stopping_at_the_end_waits_for_the_retries_that_were_just_written() {
    let cluster = with_retry_topics();
    cluster.append("t", 0, ["v"]).unwrap();
    cluster.inject(Fault::on(Api::Fetch).always().delay(SECOND));
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end())
        .on_failure(OnFailure::retry_topic("retry", 2))
        .run(handler!(=> |batch| {
            if batch.iter().any(|record| batch.attempt(&record) < 3) {
                Err("not yet")?;
            }
        }));
    let summary = in_time("the end", run).await.unwrap();
    assert_eq!((summary.retried(), summary.handled()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn starting_at_the_latest_offset_skips_no_waiting_retry() {
    let (cluster, seen) = (with_retry_topics(), Seen::new());
    cluster.append("t", 0, ["old"]).unwrap();
    cluster.append("retry", 0, ["waiting"]).unwrap();
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end())
        .set("auto.offset.reset", "latest")
        .on_failure(OnFailure::retry_topic("retry", 1))
        .run(handler!(seen => |batch| {
            batch.iter().for_each(|record| seen.push(record.topic().to_owned()));
        }));
    in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), ["retry"]);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_goes_to_the_dead_letters_at_once_with_its_causes() {
    #[derive(Debug)]
    struct Unreadable(std::num::ParseIntError);
    impl std::fmt::Display for Unreadable {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("unreadable")
        }
    }
    impl std::error::Error for Unreadable {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    for policy in [OnFailure::retry(3), OnFailure::retry_topic("retry", 3)] {
        let (cluster, seen) = (with_retry_topics(), Seen::new());
        cluster.append("t", 0, ["1", "x"]).unwrap();
        let run = (client(&cluster).batch_consumer("g").topics(["t"]).stop_at_end())
            .on_failure(policy.then_dead_letter("dead"))
            .run(handler!(seen => |batch| {
                for record in &batch {
                    let text = str::from_utf8(record.value().unwrap()).unwrap();
                    seen.push(text.to_owned());
                    match text.parse::<u8>() {
                        Err(error) => batch.fail(&record, Failure::permanent(Unreadable(error))),
                        Ok(_) if batch.attempt(&record) == 1 => batch.fail(&record, "busy"),
                        Ok(_) => {}
                    }
                }
            }));
        let summary = in_time("the end", run).await.unwrap();
        assert_eq!(seen.all(), ["1", "x", "1"]);
        assert_eq!((summary.handled(), summary.dead_lettered(), committed(&cluster, 0)), (1, 1, 2));
        let dead = headers(&cluster.records("dead", 0).unwrap()[0]);
        assert_eq!(dead[4], "milena-error=unreadable: invalid digit found in string");
    }
}

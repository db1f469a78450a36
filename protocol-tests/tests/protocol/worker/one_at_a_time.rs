//! Handlers of single records, and the time limit for a call.

use std::time::Duration;

use milena::ErrorKind;
use milena::worker::OnFailure;
use tokio::time::{Instant, sleep};

use super::{SECOND, Seen, committed, filled, for_each_kind, handler, start, write_keyed};
use crate::support::{assert_says, client, eventually, mock};

#[tokio::test(start_paused = true)]
async fn an_error_or_a_panic_sends_only_its_own_record_to_the_dead_letter_topic() {
    for_each_kind!(cluster = filled(1, 6), builder => {
        cluster.create_topic("dead", 1).unwrap();
        let builder = builder().on_failure(OnFailure::dead_letter("dead")).stop_at_end();
        let run = start!(builder, => |record| {
            assert_ne!(record.offset(), 4, "on purpose");
            if record.offset() == 2 {
                "x".parse::<u8>()?;
            }
        });
        let summary = run.end().await.unwrap();
        assert_eq!((summary.handled(), summary.dead_lettered(), committed(&cluster, 0)), (4, 2, 6));
        let dead = cluster.records("dead", 0).unwrap();
        assert_eq!(Vec::from_iter(dead.iter().map(|it| it.value().unwrap())), [b"2", b"4"]);
    });
}

#[tokio::test(start_paused = true)]
async fn a_record_is_retried_before_the_next_one_starts() {
    for_each_kind!(cluster = mock(1, &[("t", 1)]), builder => {
        write_keyed(&cluster, ("t", 0), (0..4).map(|n| ("key", n))).await;
        let seen = Seen::new();
        let run = start!(builder().on_failure(OnFailure::retry(5)).stop_at_end(), seen => |record| {
            seen.push((record.offset(), record.attempt()));
            if record.offset() == 1 && record.attempt() < 3 {
                return Err("not yet".into());
            }
        });
        run.end().await.unwrap();
        assert_eq!(seen.all(), [(0, 1), (1, 1), (1, 2), (1, 3), (2, 1), (3, 1)]);
    });
}

#[tokio::test(start_paused = true)]
async fn what_was_finished_before_a_failure_or_a_stop_is_committed() {
    let cluster = filled(1, 100);
    let builder = || client(&cluster).batch_consumer("g").topics(["t"]);
    let failing = start!(builder(), => |record| {
        if record.offset() == 10 {
            return Err("on purpose".into());
        }
    });
    assert_eq!(failing.end().await.unwrap_err().offset(), Some(10));
    assert_eq!(committed(&cluster, 0), 10);

    let stopping = start!(builder(), => |record| {
        if record.offset() == 20 {
            record.context().stop();
        }
    });
    assert_eq!((stopping.end().await.unwrap().handled(), committed(&cluster, 0)), (11, 21));
}

#[tokio::test(start_paused = true)]
async fn a_rate_spaces_single_records_evenly() {
    let (cluster, times) = (filled(1, 20), Seen::new());
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).records_per_second(10);
    let run = start!(builder.stop_at_end(), times => |_| { times.push(Instant::now()) });
    run.end().await.unwrap();
    let gaps = Vec::from_iter(times.all().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()));
    assert!(gaps.len() == 19 && gaps.iter().all(|gap| (90..=101).contains(gap)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_is_cancelled_and_follows_the_policy() {
    for_each_kind!(cluster = filled(1, 3), builder => {
        cluster.create_topic("dead", 1).unwrap();
        let (policy, hung) = (OnFailure::retry(1).then_dead_letter("dead"), Seen::new());
        let builder = builder().call_timeout(5 * SECOND).on_failure(policy).stop_at_end();
        let run = start!(builder, hung => |record| {
            if record.offset() == 1 {
                hung.push(record.context().clone());
                std::future::pending::<()>().await;
            }
            // Together the others take longer than the limit, which is for each call.
            sleep(4 * SECOND).await;
        });
        let summary = run.end().await.unwrap();
        assert_eq!((summary.handled(), summary.retried(), summary.dead_lettered()), (2, 1, 1));
        assert!(hung.len() == 2 && hung.all().iter().all(|context| context.is_cancelled()));
    });
}

#[tokio::test(start_paused = true)]
async fn a_timeout_aborts_what_an_exactly_once_call_has_written() {
    let cluster = filled(1, 1);
    cluster.create_topic("out", 1).unwrap();
    let builder = client(&cluster).exactly_once_consumer("g", "id").topics(["t"]);
    let run = builder.call_timeout(SECOND).run(|batch, output| async move {
        output.send(batch.iter().next().unwrap().copy_to("out")).await?;
        std::future::pending().await
    });
    let error = run.await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_says(&error, "longer than its timeout of 1s");
    assert!(cluster.committed_records("out", 0).unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_call_hears_of_a_revocation_and_of_a_shutdown_in_time_to_finish() {
    let (cluster, began, ended) = (filled(2, 10), Seen::new(), Seen::new());
    let builder = || client(&cluster).throttled_consumer("g").topics(["t"]);
    let first = builder();
    let handle = first.handle();
    let task = tokio::spawn(first.run(handler!(began, ended => |mut batch| {
        began.push(batch.context().is_draining());
        batch.context().draining().await;
        ended.push((batch.context().is_draining(), batch.context().is_cancelled()));
        batch.truncate(3);
    })));
    eventually("both calls", || began.all() == [false, false]).await;

    let second = builder();
    second.handle().pause_all();
    let _second = start!(second, => |_| {});
    eventually("the revoked call", || ended.len() == 1).await;
    sleep(Duration::from_secs(60)).await;
    assert_eq!((ended.len(), committed(&cluster, 0) + committed(&cluster, 1)), (1, 3));

    super::Running { handle, task }.stop().await;
    assert_eq!(ended.all(), [(true, false); 2]);
    assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn at_most_once_loses_no_record_when_a_slow_handler_is_stopped() {
    for_each_kind!(cluster = filled(1, 500), builder => {
        let seen = Seen::new();
        let run = start!(builder().at_most_once(), seen => |record| {
            seen.push(record.offset());
            sleep(SECOND).await;
        });
        eventually("some records", || seen.len() >= 3).await;
        assert!(run.stop().await.abandoned().is_empty());
        assert_eq!(seen.len() as i64, committed(&cluster, 0));
    });
}

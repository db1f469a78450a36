//! Applications that keep their threads busy.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use milena::Client;
use milena::worker::{Batch, OnFailure};
use milena_mock::{Api, MockCluster};
use tokio::time::{advance, sleep};
use tracing::Level;

use super::{SECOND, Seen, committed, filled, for_each_kind, start};
use crate::support::logs::Logs;
use crate::support::{client, eventually};

const CALL: Duration = Duration::from_millis(100);

/// Lets time pass on the paused clock without giving up the thread.
fn compute(time: Duration) {
    let _unfinished = advance(time).now_or_never();
}

fn total(cluster: &MockCluster, partitions: i32) -> i64 {
    (0..partitions).map(|number| committed(cluster, number)).sum()
}

#[tokio::test(start_paused = true)]
async fn handlers_that_compute_starve_neither_heartbeats_nor_commits() {
    for (partitions, waits_first) in [(4, false), (600, false), (600, true)] {
        for_each_kind!(cluster = filled(partitions, 2400 / partitions as usize), builder => {
            let (logs, at_half_time) = (Logs::capture(Level::WARN), Seen::new());
            let builder = builder().stop_at_end();
            let handle = builder.handle();
            let run = start!(builder, => |_| {
                if waits_first {
                    sleep(CALL).await;
                }
                compute(CALL);
            });
            sleep(120 * SECOND).await;
            at_half_time.push((handle.stats().summary().handled() as i64, total(&cluster, partitions)));
            assert_eq!(run.end().await.unwrap().handled(), 2400);
            let (handled, committed) = at_half_time.all()[0];
            assert!(committed > 0 && handled - committed < 200, "{committed} of {handled}");
            assert_eq!((handle.stats().client().rebalances(), logs.text().as_str()), (1, ""));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn lanes_that_wait_for_their_turn_do_not_delay_a_revocation() {
    let (cluster, logs) = (filled(1000, 5), Logs::capture(Level::WARN));
    let builder = || client(&cluster).throttled_consumer("g").topics(["t"]);
    let _first = start!(builder(), => |_| { compute(CALL) });
    sleep(8 * SECOND).await;
    let second = start!(builder(), => |_| {});
    sleep(15 * SECOND).await;
    assert_eq!((second.handle.stats().partitions().len(), logs.text().as_str()), (500, ""));
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_computes_between_reads_keeps_its_session() {
    for as_stream in [false, true] {
        let (cluster, logs) = (filled(4, 500), Logs::capture(Level::WARN));
        let kafka = client(&cluster);
        let consumer = kafka.consumer().group("g").topics(["t"]);
        let consumer = consumer.max_poll_records(if as_stream { 500 } else { 1 }).build().unwrap();
        let reader = tokio::spawn(async move {
            let mut records = consumer.records();
            for _ in 0..2000 {
                match as_stream {
                    true => records.next().await.unwrap().unwrap().done(),
                    false => consumer.recv().await.unwrap().done(),
                }
                compute(CALL);
            }
            consumer
        });
        let _consumer = reader.await.unwrap();
        assert!(total(&cluster, 4) > 1900 && cluster.request_count(Api::Heartbeat) > 55);
        assert_eq!((kafka.metrics().rebalances(), logs.text().as_str()), (1, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_a_blocked_runtime_has_cost_is_not_blamed_on_the_coordinator() {
    for protocol in ["classic", "consumer"] {
        let (cluster, logs) = (filled(1, 1), Logs::capture(Level::WARN));
        let consumer = client(&cluster).consumer().group("g").topics(["t"]);
        let consumer = consumer.set("group.protocol", protocol).build().unwrap();
        consumer.recv().await.unwrap().done();
        compute(60 * SECOND);
        sleep(SECOND).await;
        let text = logs.text();
        assert_eq!(text.matches("late, so the runtime was blocked").count(), 1, "{text}");
        assert!(text.contains("dedicated_thread") && text.contains("the session has expired"));
        assert!(!text.contains("has not answered"), "{text}");
    }
}

#[tokio::test]
async fn on_a_dedicated_thread_heartbeats_and_commits_go_on_while_the_only_runtime_is_blocked() {
    let cluster = MockCluster::builder().own_thread().start().unwrap();
    cluster.create_topic("t", 1).unwrap();
    cluster.append("t", 0, ["first", "second"]).unwrap();
    let kafka = Client::builder().brokers(cluster.bootstrap()).dedicated_thread();
    let kafka = kafka.set("heartbeat.interval.ms", "50").set("auto.commit.interval.ms", "50");
    let builder = kafka.build().unwrap().throttled_consumer("g").topics(["t"]).stop_at_end();
    let application = thread::current().id();
    let run = start!(builder, cluster => |record| {
        assert_eq!(thread::current().id(), application);
        let (began, before) = (std::time::Instant::now(), cluster.request_count(Api::Heartbeat));
        while committed(&cluster, 0) < record.offset()
            || cluster.request_count(Api::Heartbeat) < before + 3
        {
            assert!(began.elapsed() < 60 * SECOND);
            thread::sleep(Duration::from_millis(5));
        }
    });
    assert_eq!(run.end().await.unwrap().handled(), 2);
}

#[test]
fn a_dedicated_thread_needs_no_runtime_and_ends_after_a_close_in_the_background() {
    let cluster = MockCluster::builder().own_thread().start().unwrap();
    cluster.create_topic("t", 1).unwrap();
    let kafka = Client::builder().brokers(cluster.bootstrap()).dedicated_thread().build().unwrap();
    thread_local!(static UNTIL_THE_THREAD_ENDS: std::cell::Cell<Option<mpsc::Sender<()>>> = const { std::cell::Cell::new(None) });
    let (alive, ended) = mpsc::channel();
    let producer = kafka.producer().linger(60 * SECOND);
    let producer = producer.on_success(move |_| UNTIL_THE_THREAD_ENDS.set(Some(alive.clone())));
    let record = milena::producer::Record::to("t").value("last words");
    drop((producer.build().unwrap().try_enqueue(record).unwrap(), kafka));
    assert_eq!(ended.recv_timeout(60 * SECOND), Err(mpsc::RecvTimeoutError::Disconnected));
    assert_eq!(cluster.records("t", 0).unwrap().len(), 1);
}

#[tokio::test]
async fn blocking_calls_reuse_their_threads() {
    let (cluster, threads) = (filled(4, 250), Seen::new());
    let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]).lanes(4);
    let seen = threads.clone();
    let run = builder.stop_at_end().run_blocking(move |_: Batch| {
        seen.push(thread::current().id());
        Ok(())
    });
    assert_eq!(run.await.unwrap().handled(), 1000);
    // A call may begin while the thread of the last one is still on its way back to the pool.
    let distinct = HashSet::<_>::from_iter(threads.all()).len();
    assert!(distinct < 100, "{distinct} threads");
}

#[tokio::test]
async fn a_blocking_call_that_times_out_is_signalled_and_fails_when_it_returns() {
    let (cluster, attempts) = (filled(1, 1), Seen::new());
    let policy = OnFailure::retry(1).backoff(Duration::ZERO, Duration::ZERO).then_skip();
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).on_failure(policy);
    let (seen, handle) = (attempts.clone(), builder.handle());
    let _run = tokio::spawn(builder.call_timeout(CALL).run_blocking(move |batch: Batch| {
        seen.push("begins");
        while !batch.context().is_cancelled() {
            thread::sleep(Duration::from_millis(5));
        }
        thread::sleep(CALL);
        seen.push("ends");
        Ok(())
    }));
    eventually("the skip", || handle.stats().summary().skipped() == 1).await;
    assert_eq!(attempts.all(), ["begins", "ends", "begins", "ends"]);
    handle.stop();
}

//! Partitions that move while a handler is running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use milena::worker::{Builder, Context, Throttled};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::{Instant, sleep};

use super::{SECOND, Seen, committed, filled, handler, offsets, partition_of};
use crate::support::{client, eventually, in_time};

fn throttled(cluster: &MockCluster) -> Builder<Throttled> {
    client(cluster).throttled_consumer("g").topics(["t"]).batch_size(1)
}

/// Starts a member that logs each call's start and end, and takes `seconds` over it.
fn start(builder: Builder<Throttled>, name: &'static str, seconds: u32, log: &Seen<String>) {
    tokio::spawn(builder.run(handler!(log => |batch| {
        let record = format!("{}@{}", partition_of(&batch), offsets(&batch)[0]);
        log.push(format!("{name} begins {record}"));
        sleep(seconds * SECOND).await;
        log.push(format!("{name} ends {record}"));
    })));
}

fn about(log: &Seen<String>, partition: i32) -> Vec<String> {
    log.all().into_iter().filter(|line| line.contains(&format!(" {partition}@"))).collect()
}

/// The partition that the second member took, and the one that stayed.
async fn moved_and_stayed(cluster: &MockCluster, log: &Seen<String>) -> (i32, i32) {
    eventually("every commit", || (0..2).all(|partition| committed(cluster, partition) == 2)).await;
    let moved = i32::from(about(log, 1).iter().any(|line| line.starts_with("new")));
    (moved, 1 - moved)
}

fn lines(partition: i32, lines: &[&str]) -> Vec<String> {
    lines.iter().map(|line| line.replace('@', &format!("{partition}@"))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_within_the_grace_period_finishes_and_is_not_repeated() {
    let (cluster, log) = (filled(2, 2), Seen::new());
    start(throttled(&cluster), "old", 20, &log);
    sleep(SECOND).await;
    start(throttled(&cluster), "new", 1, &log);

    let (moved, _) = moved_and_stayed(&cluster, &log).await;
    let expected = ["old begins @0", "old ends @0", "new begins @1", "new ends @1"];
    assert_eq!(about(&log, moved), lines(moved, &expected));
}

#[tokio::test(start_paused = true)]
async fn a_call_past_the_grace_period_is_cancelled_and_the_others_go_on() {
    let (cluster, log) = (filled(2, 2), Seen::new());
    start(throttled(&cluster).revocation_grace(5 * SECOND), "old", 100, &log);
    sleep(SECOND).await;
    start(throttled(&cluster), "new", 1, &log);

    let (moved, stayed) = moved_and_stayed(&cluster, &log).await;
    let expected =
        ["old begins @0", "new begins @0", "new ends @0", "new begins @1", "new ends @1"];
    assert_eq!(about(&log, moved), lines(moved, &expected));
    let expected = ["old begins @0", "old ends @0", "old begins @1", "old ends @1"];
    assert_eq!(about(&log, stayed), lines(stayed, &expected));
}

#[tokio::test(start_paused = true)]
async fn the_grace_period_ends_before_the_rebalance_times_out() {
    let (cluster, log, begun) = (filled(2, 2), Seen::new(), Instant::now());
    let patient =
        || throttled(&cluster).revocation_grace(900 * SECOND).set("max.poll.interval.ms", "60000");
    start(patient(), "old", 500, &log);
    sleep(SECOND).await;
    start(patient(), "new", 1, &log);
    eventually("the new owner", || log.all().iter().any(|line| line.starts_with("new"))).await;
    assert!((50..70).contains(&begun.elapsed().as_secs()), "{:?}", begun.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_batch_comes_again_with_the_partitions_that_stay() {
    let (cluster, seen) = (filled(2, 2), Seen::new());
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).revocation_grace(SECOND))
        .set("partition.assignment.strategy", "cooperative-sticky")
        .run(handler!(seen => |batch| {
            seen.push(batch.len());
            sleep(100 * SECOND).await;
        }));
    tokio::spawn(run);
    sleep(SECOND).await;
    let log = Seen::new();
    start(throttled(&cluster), "new", 1, &log);
    moved_and_stayed(&cluster, &log).await;
    assert_eq!(seen.all(), [4, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_partition_cancels_its_call_at_once() {
    let (cluster, contexts) = (filled(1, 1), Seen::<Context>::new());
    tokio::spawn(throttled(&cluster).run(handler!(contexts => |batch| {
        contexts.push(batch.context().clone());
        sleep(100 * SECOND).await;
    })));
    sleep(SECOND).await;
    cluster.evict_member("g", cluster.group("g").unwrap().members()[0].id()).unwrap();
    sleep(5 * SECOND).await;
    assert_eq!(Vec::from_iter(contexts.all().iter().map(Context::is_cancelled)), [true, false]);
}

#[tokio::test]
async fn a_blocking_call_keeps_its_lane_and_its_late_result_never_commits() {
    let (cluster, log) = (filled(1, 1), Seen::new());
    let may_return = Arc::new(AtomicBool::new(false));
    let (calls, gate) = (log.clone(), may_return.clone());
    let consumer =
        throttled(&cluster).set("heartbeat.interval.ms", "20").set("auto.commit.interval.ms", "10");
    let run = tokio::spawn(consumer.run_blocking(move |batch| {
        calls.push("begins");
        if calls.len() > 1 {
            return Err("the second call".into());
        }
        tokio::runtime::Handle::current().block_on(batch.context().cancelled());
        calls.push("is signalled");
        while !gate.load(Ordering::SeqCst) {
            std::thread::sleep(SECOND / 100);
        }
        calls.push("returns");
        Ok(())
    }));
    eventually("the call", || log.len() == 1).await;
    cluster.evict_member("g", cluster.group("g").unwrap().members()[0].id()).unwrap();
    eventually("the partition's return", || cluster.request_count(Api::OffsetFetch) == 2).await;
    let heartbeats = cluster.request_count(Api::Heartbeat);
    eventually("time for a call", || cluster.request_count(Api::Heartbeat) > heartbeats + 10).await;
    may_return.store(true, Ordering::SeqCst);

    run.await.unwrap().unwrap_err();
    assert_eq!(log.all(), ["begins", "is signalled", "returns", "begins"]);
    assert_eq!(committed(&cluster, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn at_most_once_loses_nothing_in_a_clean_hand_over() {
    let (cluster, log) = (filled(2, 2), Seen::new());
    start(throttled(&cluster).at_most_once().lanes(1), "old", 10, &log);
    sleep(SECOND).await;
    start(throttled(&cluster).at_most_once(), "new", 1, &log);
    eventually("every record", || log.len() == 8).await;
    sleep(100 * SECOND).await;
    assert_eq!(log.len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_still_filling_does_not_delay_a_revocation() {
    let (cluster, log, begun) = (filled(2, 1), Seen::new(), Instant::now());
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).max_wait(600 * SECOND))
        .set("partition.assignment.strategy", "cooperative-sticky")
        .run(handler!(=> |_| {}));
    tokio::spawn(run);
    sleep(SECOND).await;
    start(throttled(&cluster), "new", 1, &log);
    eventually("the new owner", || log.len() > 0).await;
    assert!(begun.elapsed() < 10 * SECOND, "{:?}", begun.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stops_at_the_end_waits_for_a_share_that_is_being_handed_over() {
    for protocol in ["classic", "consumer"] {
        let cluster = filled(2, 2);
        let member = || throttled(&cluster).set("group.protocol", protocol);
        start(member(), "old", 25, &Seen::new());
        sleep(SECOND).await;
        let run = member().stop_at_end().run(handler!(=> |_| {}));
        assert_eq!(in_time("the end", run).await.unwrap().handled(), 1, "{protocol}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stops_at_the_end_takes_back_what_nobody_stayed_for() {
    let cluster = filled(2, 2);
    let run = tokio::spawn(throttled(&cluster).stop_at_end().run(handler!(=> |batch| {
        if offsets(&batch) == [0] {
            sleep(20 * SECOND).await;
        }
    })));
    sleep(SECOND).await;
    throttled(&cluster).shutdown_on(sleep(10 * SECOND)).run(handler!(=> |_| {})).await.unwrap();
    cluster.inject(Fault::on(Api::JoinGroup).always().delay(SECOND));
    assert_eq!(in_time("the end", run).await.unwrap().unwrap().handled(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_gets_no_share_still_stops() {
    let cluster = filled(1, 1);
    start(throttled(&cluster), "old", 1, &Seen::new());
    sleep(SECOND).await;
    let run = throttled(&cluster).stop_at_end().run(handler!(=> |_| {}));
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 0);
}

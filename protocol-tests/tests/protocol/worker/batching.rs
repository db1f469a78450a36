//! How batches are cut, and how lanes share the work.

use std::collections::BTreeSet;
use std::time::Duration;

use milena::ErrorKind;
use milena::worker::{Batch, Handler, HandlerResult, OnFailure};
use milena_mock::Api;
use tokio::time::{Instant, sleep};

use super::{SECOND, Seen, committed, filled, handler, offsets, partition_of};
use crate::support::{assert_says, client, eventually, in_time, mock};

#[tokio::test(start_paused = true)]
async fn a_batch_closes_at_its_size_and_the_last_at_the_wait() {
    let (cluster, seen) = (filled(2, 11), Seen::new());
    let start = Instant::now();
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).stop_at_end())
        .batch_size(5)
        .max_wait(30 * SECOND)
        .run(handler!(seen => |batch| { seen.push((batch.len(), start.elapsed().as_secs())) }));
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 22);
    assert_eq!(seen.all(), [(5, 0), (5, 0), (5, 0), (5, 0), (2, 30)]);
    assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [11, 11]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_at_its_bytes_but_always_holds_a_record() {
    let (cluster, seen) = (mock(1, &[("t", 1)]), Seen::new());
    for size in [100, 100, 100, 5000, 100] {
        cluster.append("t", 0, ["x".repeat(size)]).unwrap();
    }
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).stop_at_end().batch_bytes(250))
        .run(handler!(seen => |batch| { seen.push(offsets(&batch)) }));
    in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), [vec![0, 1], vec![2], vec![3], vec![4]]);
}

#[tokio::test(start_paused = true)]
async fn workers_are_members_with_partitions_of_their_own() {
    let (cluster, seen) = (mock(1, &[("t", 3)]), Seen::new());
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).workers(3))
        .set("group.instance.id", "pod")
        .run(handler!(seen => |batch| { seen.push((batch.context().worker_id(), partition_of(&batch))) }));
    let _run = tokio::spawn(run);
    let members = || cluster.group("g").map_or(Vec::new(), |group| group.members().to_vec());
    eventually("three members", || {
        members().iter().filter(|m| m.partitions().len() == 1).count() == 3
    })
    .await;

    (0..3).for_each(|partition| _ = cluster.append("t", partition, ["x"]).unwrap());
    eventually("three calls", || seen.len() == 3).await;
    assert_eq!(BTreeSet::from_iter(seen.all()), [(0, 0), (1, 1), (2, 2)].into());
}

#[tokio::test(start_paused = true)]
async fn a_batch_handler_past_the_poll_interval_is_told_of_the_throttled_consumer() {
    let cluster = filled(1, 3);
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).on_failure(OnFailure::skip()))
        .set("max.poll.interval.ms", "60000")
        .run(handler!(=> |_| { sleep(61 * SECOND).await }));
    let error = in_time("the error", run).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stalled);
    assert_says(&error, "throttled consumer");
    assert_eq!(committed(&cluster, 0), 0);
    assert!(cluster.group("g").unwrap().members().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_throttled_handler_far_past_the_poll_interval_keeps_its_place() {
    let (cluster, seen) = (filled(1, 3), Seen::new());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end().batch_size(1))
        .set("max.poll.interval.ms", "60000")
        .run(handler!(seen => |batch| {
            sleep(300 * SECOND).await;
            seen.push(offsets(&batch)[0]);
        }));
    in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), [0, 1, 2]);
    assert_eq!(cluster.request_count(Api::SyncGroup), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_partition_holds_up_no_other_even_with_a_full_buffer() {
    let (cluster, seen) = (mock(1, &[("t", 2)]), Seen::new());
    for index in 0..400 {
        cluster.append("t", index % 2, vec!["x".repeat(100); 10]).unwrap();
    }
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).batch_size(10))
        .consumer(|consumer| consumer.buffer_bytes(16 << 10))
        .run(handler!(seen => |batch| {
            if partition_of(&batch) == 0 {
                std::future::pending::<()>().await;
            }
            seen.push(());
        }));
    let _run = tokio::spawn(run);
    eventually("the other partition's commit", || committed(&cluster, 1) == 2000).await;
    assert_eq!(committed(&cluster, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn the_cap_on_lanes_holds() {
    let (cluster, start) = (filled(6, 1), Instant::now());
    let seen = Seen::new();
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end().lanes(2)).run(
        handler!(seen => |_| {
            seen.push(start.elapsed().as_secs());
            sleep(10 * SECOND).await;
        }),
    );
    in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), [0, 0, 10, 10, 20, 20]);
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_covers_all_lanes_and_cuts_the_batches() {
    let (cluster, start) = (filled(2, 100), Instant::now());
    let seen = Seen::new();
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end())
        .records_per_second(20)
        .run(handler!(seen => |batch| { seen.push((start.elapsed().as_secs_f32().round(), batch.len())) }));
    in_time("the end", run).await.unwrap();
    assert_eq!(seen.all(), Vec::from_iter((0..10).map(|second| (second as f32, 20))));
}

#[tokio::test(start_paused = true)]
async fn the_byte_rate_is_kept() {
    let (cluster, start) = (mock(1, &[("t", 1)]), Instant::now());
    cluster.append("t", 0, vec!["x".repeat(1000); 101]).unwrap();
    let run = (client(&cluster).key_ordered_consumer("g").topics(["t"]).stop_at_end())
        .bytes_per_second(10_000)
        .run(handler!(=> |_| {}));
    in_time("the end", run).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 10);
}

/// Reports the partitions that one clone has been given.
#[derive(Clone)]
struct Cache {
    own: BTreeSet<String>,
    seen: Seen<Vec<String>>,
}

impl Handler for Cache {
    async fn handle(&mut self, batch: Batch) -> HandlerResult {
        self.own.extend(batch.iter().map(|record| record.topic_partition().to_string()));
        self.seen.push(Vec::from_iter(self.own.clone()));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn co_partitioned_topics_share_a_lane_and_its_handler() {
    let (cluster, seen) = (mock(1, &[("a", 2), ("b", 2)]), Seen::new());
    for (topic, partition) in [("a", 0), ("a", 1), ("b", 0), ("b", 1)] {
        cluster.append(topic, partition, ["x"]).unwrap();
    }
    let run =
        (client(&cluster).throttled_consumer("g").topics(["a", "b"]).co_partitioned(["a", "b"]))
            .batch_size(1)
            .stop_at_end()
            .run_handler(Cache { own: BTreeSet::new(), seen: seen.clone() });
    in_time("the end", run).await.unwrap();

    let mut caches: Vec<_> = seen.all().into_iter().filter(|own| own.len() > 1).collect();
    caches.sort();
    assert_eq!(caches, [["a-0", "b-0"], ["a-1", "b-1"]]);
    assert_eq!(cluster.request_count(Api::SyncGroup), 1);
}

#[tokio::test(start_paused = true)]
async fn truncated_records_come_in_the_next_call() {
    let (cluster, seen) = (filled(1, 5), Seen::new());
    let run = client(&cluster).batch_consumer("g").topics(["t"]).stop_at_end().run(
        handler!(seen => |mut batch| {
            batch.truncate(2);
            seen.push(offsets(&batch));
        }),
    );
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 5);
    assert_eq!(seen.all(), [vec![0, 1], vec![2, 3], vec![4]]);
}

#[tokio::test(start_paused = true)]
async fn the_stats_follow_the_work() {
    let (cluster, seen) = (filled(1, 10), Seen::new());
    let reports = seen.clone();
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end().batch_size(4))
        .on_stats(15 * SECOND, move |stats| reports.push(stats))
        .run(handler!(=> |_| { sleep(10 * SECOND).await }));
    in_time("the end", run).await.unwrap();

    let (first, last) = (&seen.all()[0], seen.all().pop().unwrap());
    assert_eq!((first.summary().handled(), first.lag(), first.workers_alive()), (4, 6, 1));
    assert_eq!(first.paused(), [("t", 0).into()]);
    assert_eq!(first.handler_micros().max(), 10_000_000);
    assert_eq!((last.records_per_call().count(), last.records_per_call().sum()), (3, 10));
    assert_eq!((last.workers_alive(), last.client().records_delivered()), (0, 10));
}

#[tokio::test(start_paused = true)]
async fn senseless_settings_are_errors() {
    let kafka = client(&filled(2, 1));
    let throttled = || kafka.throttled_consumer("g").topics(["t"]);
    let cases = [
        (kafka.throttled_consumer("g"), "no topics"),
        (kafka.throttled_consumer("").topics(["t"]), "group"),
        (throttled().batch_records(0), "records in a batch"),
        (throttled().concurrency(0), "concurrency"),
        (throttled().records_per_second(0), "per second"),
        (throttled().shutdown_timeout(Duration::ZERO), "shutdown timeout"),
        (throttled().set("sesion.timeout.ms", "1"), "session.timeout.ms"),
        (throttled().on_failure(OnFailure::dead_letter("t")), "dead-letter topic"),
        (throttled().pattern("t.*").on_failure(OnFailure::dead_letter("t.dead")), "dead-letter"),
        (throttled().on_failure(OnFailure::dead_letter("absent")), "create it"),
        (throttled().on_failure(OnFailure::retry_topic("r", 1)).at_most_once(), "at-most-once"),
    ];
    for (builder, expected) in cases {
        assert_says(
            &in_time(expected, builder.run(handler!(=> |_| {}))).await.unwrap_err(),
            expected,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn many_lanes_close_their_batches_early_to_save_memory_unless_the_batching_is_set() {
    let cluster = crate::support::mock(1, &[("t", 60)]);
    for partition in 0..60 {
        cluster.append("t", partition, vec![vec![0; 100_000]; 5]).unwrap();
    }
    for (group, is_set) in [("default", false), ("set", true)] {
        let (started, seen) = (tokio::time::Instant::now(), Seen::new());
        let mut consumer = client(&cluster).throttled_consumer(group).topics(["t"]).stop_at_end();
        if is_set {
            consumer = consumer.batch_size(500);
        }
        consumer.run(handler!(seen => |_| { seen.push(started.elapsed()) })).await.unwrap();
        let last = seen.all().into_iter().max().unwrap();
        let early = seen.all().into_iter().filter(|&at| at + SECOND / 20 < last).count();
        // Of 30 MB, the last 16 to 20 MiB may wait.
        assert!(if is_set { early == 0 } else { (15..=30).contains(&early) }, "{early} {group}");
    }
}

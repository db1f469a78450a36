//! What waiting records keep in memory, and what a record costs in allocations.
//!
//! The counts are of the test's own thread, on which both the client and the mock run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocation_counter::measure;
use milena::Compression;
use milena::producer::Record;
use milena::worker::OnFailure;
use milena_mock::MockCluster;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep};

use super::{Running, SECOND, start};
use crate::support::{client, eventually, mock};

const MIB: i64 = 1 << 20;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Each partition gets its records in a row, so that batches are full. `key` is given the offset.
async fn filled(
    (partitions, records, size): (i32, usize, usize),
    codec: Compression,
    key: fn(usize) -> usize,
) -> MockCluster {
    let cluster = mock(1, &[("t", partitions)]);
    let producer = client(&cluster).producer().compression(codec).linger(SECOND).build().unwrap();
    let value = vec![7; size];
    for partition in 0..partitions {
        for offset in 0..records {
            let record = Record::to("t").partition(partition).key(key(offset).to_be_bytes());
            producer.enqueue(record.value(&value)).await.unwrap();
        }
    }
    producer.close().await.unwrap();
    cluster
}

/// The memory that is in use when `start` returns, in MiB.
fn held(runtime: &Runtime, start: impl Future<Output = Running>) -> i64 {
    let mut run = None;
    measure(|| run = Some(runtime.block_on(start))).bytes_current / MIB
}

#[test]
fn records_that_wait_for_a_retry_or_behind_one_keep_no_responses_alive() {
    let keys: [fn(usize) -> usize; 2] = [|n| n, |n| n % 500];
    for (codec, key) in [Compression::None, Compression::Lz4].into_iter().zip(keys) {
        let runtime = runtime();
        let cluster = runtime.block_on(filled((2, 60_000, 1000), codec, key));
        let held = held(&runtime, async {
            let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]);
            let run = start!(builder.on_failure(OnFailure::retry(100)), => |record| {
                if record.offset() % 500 == 0 {
                    return Err("it keeps failing".into());
                }
            });
            eventually("the others", || run.handle.stats().summary().handled() == 119_760).await;
            run
        });
        assert!(held < 32, "{held} MiB of 120 with {codec:?}");
    }
}

#[test]
fn calls_that_hang_keep_few_responses_alive() {
    let runtime = runtime();
    let cluster = runtime.block_on(filled((1, 120_000, 1000), Compression::None, |n| n));
    let held = held(&runtime, async {
        let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]).lanes(1000);
        let run = start!(builder, => |record| {
            if record.offset() % 500 == 0 {
                std::future::pending::<()>().await;
            }
        });
        eventually("the others", || run.handle.stats().summary().handled() == 119_760).await;
        run
    });
    assert!(held < 48, "{held} MiB of 120");
}

#[test]
fn slow_lanes_of_many_partitions_do_not_each_hold_a_poll_and_all_get_their_turn() {
    macro_rules! check {
        ($kind:ident) => {
            let runtime = runtime();
            let cluster = runtime.block_on(filled((800, 25, 10_000), Compression::Lz4, |n| n));
            let mut handle = None;
            let held = held(&runtime, async {
                let builder = client(&cluster).$kind("g").topics(["t"]).lanes(2);
                let run = start!(builder, => |_| { sleep(SECOND / 20).await });
                sleep(20 * SECOND).await;
                handle = Some(run.handle.clone());
                run
            });
            assert!(held < 64, "{held} MiB of 200 in a {}", stringify!($kind));
            let handle = handle.unwrap();
            runtime.block_on(async { sleep(490 * SECOND).await });
            assert_eq!(handle.stats().summary().handled(), 20_000);
        };
    }
    check!(key_ordered_consumer);
    check!(throttled_consumer);
}

#[test]
fn many_partitions_that_fail_or_are_paused_neither_stop_the_others_nor_each_hold_a_poll() {
    for pauses in [false, true] {
        let runtime = runtime();
        let cluster = runtime.block_on(filled((1000, 50, 5000), Compression::Lz4, |n| n));
        let held = held(&runtime, async {
            let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]);
            let run = start!(builder.on_failure(OnFailure::retry(1000)), => |record| {
                if record.partition() < 600 && pauses {
                    record.context().handle().pause([record.topic_partition()]);
                }
                if record.partition() < 600 {
                    return Err("its shard is down".into());
                }
            });
            sleep(10 * SECOND).await;
            assert_eq!(run.handle.stats().summary().handled(), 400 * 50);
            run
        });
        // The failing records are 150 MiB, and a retry for each would take 90 more.
        assert!(held < 120, "{held} MiB");
    }
}

#[test]
fn a_handler_of_single_records_costs_no_allocation_for_each() {
    macro_rules! check {
        ($($kind:ident),*) => {$(
            for waits in [false, true] {
                let runtime = runtime();
                let cluster = runtime.block_on(filled((2, 50_000, 10), Compression::None, |n| n % 100));
                let count = Arc::new(AtomicUsize::new(0));
                let counted = measure(|| runtime.block_on(async {
                    let builder = client(&cluster).$kind("g").topics(["t"]).stop_at_end();
                    let run = start!(builder, count => |_| {
                        if waits {
                            tokio::task::yield_now().await;
                        }
                        count.fetch_add(1, Relaxed);
                    });
                    run.end().await.unwrap();
                }));
                assert_eq!(count.load(Relaxed), 100_000);
                assert!(counted.count_total < 10_000, "{counted:?} in a {}", stringify!($kind));
            }
        )*};
    }
    check!(batch_consumer, throttled_consumer, key_ordered_consumer);
}

#[test]
fn an_outage_keeps_a_bounded_number_of_small_keys_waiting_to_retry() {
    runtime().block_on(async {
        let cluster = filled((100, 500, 10), Compression::None, |offset| offset).await;
        let (failed_keys, mended_at) =
            (Arc::new(AtomicUsize::new(0)), Instant::now() + 20 * SECOND);
        let policy = OnFailure::retry(1).backoff(30 * SECOND, 30 * SECOND);
        let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]).on_failure(policy);
        let run = start!(builder.stop_at_end(), failed_keys => |_| {
            if Instant::now() < mended_at {
                failed_keys.fetch_add(1, Relaxed);
                return Err("the database is down".into());
            }
        });
        assert_eq!(run.end().await.unwrap().handled(), 50_000);
        assert!((10_000..20_000).contains(&failed_keys.load(Relaxed)), "{failed_keys:?}");
    });
}

//! What at-most-once has committed and cannot handle before it lets go.

use milena::worker::OnFailure;
use tokio::time::sleep;

use super::{SECOND, Seen, committed, for_each_kind, one_key, start};
use crate::support::eventually;

const PARTITIONS: i32 = 40;
const RECORDS: usize = 60;

fn sorted(seen: &Seen<(i32, i64)>) -> Vec<(i32, i64)> {
    let mut all = seen.all();
    all.sort_unstable();
    all
}

fn below(end: impl Fn(i32) -> i64) -> Vec<(i32, i64)> {
    (0..PARTITIONS).flat_map(|number| (0..end(number)).map(move |it| (number, it))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_runs_out_of_time_takes_back_what_no_call_has_had() {
    for_each_kind!(cluster = one_key(PARTITIONS, RECORDS).await, builder => {
        let seen = Seen::new();
        let run = start!(builder().at_most_once().batch_size(50), seen => |record| {
            seen.push((record.partition(), record.offset()));
            sleep(3 * SECOND).await;
        });
        eventually("some records", || seen.len() >= 3).await;
        let summary = run.stop().await;
        assert_eq!(sorted(&seen), below(|number| committed(&cluster, number)));
        assert!(!summary.abandoned().is_empty());
        for status in summary.abandoned() {
            assert_eq!(status.done(), Some(committed(&cluster, status.partition().partition())));
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_takes_back_what_no_call_has_had() {
    for_each_kind!(cluster = one_key(PARTITIONS, RECORDS).await, builder => {
        let seen = Seen::new();
        let builder = builder().at_most_once().batch_size(50).on_failure(OnFailure::stop());
        let run = start!(builder, seen => |record| {
            seen.push((record.partition(), record.offset()));
            if record.offset() == 7 {
                return Err("no".into());
            }
        });
        run.end().await.unwrap_err();
        assert_eq!(sorted(&seen), below(|number| committed(&cluster, number)));
    });
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_that_runs_out_of_time_loses_and_repeats_nothing() {
    for protocol in ["classic", "consumer"] {
        for_each_kind!(cluster = one_key(PARTITIONS, RECORDS).await, builder => {
            let seen = Seen::new();
            let start = |time| {
                let builder = builder().at_most_once().batch_size(50).set("group.protocol", protocol);
                start!(builder, seen => |record| {
                    seen.push((record.partition(), record.offset()));
                    sleep(time).await;
                })
            };
            let slow = start(3 * SECOND);
            eventually("some records", || seen.len() >= 3).await;
            let quick = start(SECOND / 100);
            eventually("the hand-over", || quick.handle.stats().summary().handled() > 0).await;
            slow.stop().await;
            let is_at_end = |number| committed(&cluster, number) == RECORDS as i64;
            eventually("the end", || (0..PARTITIONS).all(is_at_end)).await;
            quick.stop().await;
            assert_eq!(sorted(&seen), below(|_| RECORDS as i64));
        });
    }
}

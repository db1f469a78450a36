//! The key-ordered consumer.

use std::collections::BTreeMap;

use milena::worker::OnFailure;
use milena_mock::{MockCluster, Record};
use tokio::time::{Instant, sleep};

use super::{SECOND, Seen, committed, filled, handler, offsets};
use crate::support::{client, eventually, in_time, mock};

fn keyed(keys: impl IntoIterator<Item: ToString>) -> MockCluster {
    let cluster = mock(1, &[("t", 1)]);
    let records = keys.into_iter().map(|key| Record::new("v").with_key(key.to_string()));
    cluster.append("t", 0, records).unwrap();
    cluster
}

#[tokio::test(start_paused = true)]
async fn each_key_stays_in_order_through_uneven_times_and_retries() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (cluster, seen) = (keyed((0..2000).map(|_| rng.u8(..30))), Seen::new());
    let run = (client(&cluster).key_ordered_consumer("g").topics(["t"]).stop_at_end().lanes(8))
        .batch_size(3)
        .on_failure(OnFailure::retry(1))
        .run(handler!(seen => |batch| {
            let first = batch.iter().next().unwrap();
            sleep(SECOND / 100 * (first.offset() as u32 * 7 % 13)).await;
            if first.offset() % 50 == 0 && batch.attempt(&first) == 1 {
                Err("once")?;
            }
            assert!(batch.context().worker_id() < 8);
            batch.iter().for_each(|record| seen.push((first.key().unwrap().to_vec(), record.offset())));
        }));
    in_time("the end", run).await.unwrap();

    let mut expected: BTreeMap<Vec<u8>, Vec<i64>> = BTreeMap::new();
    let mut handled = expected.clone();
    for record in cluster.records("t", 0).unwrap() {
        expected.entry(record.key().unwrap().to_vec()).or_default().push(record.offset());
    }
    seen.all().into_iter().for_each(|(key, offset)| handled.entry(key).or_default().push(offset));
    assert_eq!(handled, expected);
    assert_eq!(committed(&cluster, 0), 2000);
}

#[tokio::test(start_paused = true)]
async fn records_without_a_key_run_side_by_side_up_to_the_limit() {
    let (cluster, start) = (filled(1, 40), Instant::now());
    let run = (client(&cluster).key_ordered_consumer("g").topics(["t"]).stop_at_end().lanes(10))
        .run(handler!(=> |_| { sleep(SECOND).await }));
    in_time("the end", run).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_commit_waits_at_a_slow_record_while_other_keys_go_on() {
    let (cluster, seen) = (keyed(["a", "slow", "b", "slow", "a"]), Seen::new());
    let run =
        client(&cluster).key_ordered_consumer("g").topics(["t"]).run(handler!(seen => |batch| {
            if offsets(&batch) == [1] {
                sleep(100 * SECOND).await;
            }
            seen.push(offsets(&batch)[0]);
        }));
    let _run = tokio::spawn(run);
    sleep(50 * SECOND).await;
    assert_eq!((seen.all(), committed(&cluster, 0)), (vec![0, 2, 4], 1));
    eventually("the rest", || committed(&cluster, 0) == 5).await;
}

#[tokio::test(start_paused = true)]
async fn reading_ahead_of_a_stuck_key_is_bounded() {
    let cluster = keyed(std::iter::repeat_n("stuck", 30_000));
    let kafka = client(&cluster);
    let run = kafka.key_ordered_consumer("g").topics(["t"]);
    let _run = tokio::spawn(run.run(handler!(=> |_| { std::future::pending::<()>().await })));
    sleep(20 * SECOND).await;
    assert!((5_000..=10_500).contains(&kafka.metrics().records_delivered()));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_fills_the_gaps_so_that_nothing_repeats() {
    let (cluster, seen) = (keyed(["a", "a", "a", "b", "a", "a"]), Seen::new());
    let run = (client(&cluster).key_ordered_consumer("g").topics(["t"]).shutdown_on(sleep(SECOND)))
        .run(handler!(seen => |batch| {
            sleep(2 * SECOND).await;
            seen.push(offsets(&batch)[0]);
        }));
    in_time("the end", run).await.unwrap();
    assert_eq!((seen.len(), committed(&cluster, 0)), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_retry_is_given_up_goes_no_further() {
    let (cluster, seen) = (keyed(["a", "a", "b"]), Seen::new());
    let run = (client(&cluster).key_ordered_consumer("g").topics(["t"]).shutdown_on(sleep(SECOND)))
        .on_failure(OnFailure::retry(9).backoff(600 * SECOND, 600 * SECOND))
        .run(handler!(seen => |batch| {
            seen.push(offsets(&batch)[0]);
            if offsets(&batch) == [0] {
                Err("no")?;
            }
        }));
    let summary = in_time("the end", run).await.unwrap();
    assert_eq!((seen.all(), committed(&cluster, 0)), (vec![0, 2], 0));
    assert!(summary.abandoned().is_empty());
}

#[tokio::test(start_paused = true)]
async fn at_most_once_commits_no_more_than_its_calls_can_hold() {
    let cluster = keyed(std::iter::repeat_n("stuck", 1000));
    let run = client(&cluster).key_ordered_consumer("g").topics(["t"]).at_most_once().lanes(8);
    let _run = tokio::spawn(run.run(handler!(=> |_| { std::future::pending::<()>().await })));
    sleep(20 * SECOND).await;
    assert_eq!(committed(&cluster, 0), 8);
}

#[tokio::test(start_paused = true)]
async fn at_most_once_hands_over_what_waits_behind_a_retry_that_a_shutdown_cuts_short() {
    let (cluster, seen) = (keyed(["a", "a", "a"]), Seen::new());
    let run = (client(&cluster).key_ordered_consumer("g").topics(["t"]).at_most_once())
        .on_failure(OnFailure::retry(1).backoff(100 * SECOND, 100 * SECOND))
        .shutdown_on(sleep(10 * SECOND))
        .run(handler!(seen => |batch| {
            seen.push(offsets(&batch)[0]);
            if offsets(&batch) == [0] {
                Err("not now")?;
            }
        }));
    in_time("the shutdown", run).await.unwrap();
    assert_eq!(seen.all(), Vec::from_iter(0..committed(&cluster, 0)));
    assert!(seen.len() > 1, "no record was taken behind the first");
}

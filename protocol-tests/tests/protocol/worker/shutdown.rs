//! The ways in which a run ends.

use milena_mock::{Api, Fault};
use tokio::time::{Instant, sleep, timeout};

use super::{SECOND, Seen, committed, filled, handler, offsets, partition_of};
use crate::support::{client, eventually, in_time};

#[tokio::test(start_paused = true)]
async fn a_shutdown_finishes_commits_and_leaves() {
    let cluster = filled(2, 10);
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).batch_size(2))
        .shutdown_on(sleep(15 * SECOND))
        .run(handler!(=> |_| { sleep(10 * SECOND).await }));
    let summary = in_time("the end", run).await.unwrap();
    assert_eq!((summary.handled(), summary.abandoned().len()), (8, 0));
    assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [4, 4]);
    assert!(cluster.group("g").unwrap().members().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_stop_the_consumer_after_part_of_a_batch() {
    let (cluster, seen) = (filled(1, 10), Seen::new());
    let run =
        client(&cluster).batch_consumer("g").topics(["t"]).run(handler!(seen => |mut batch| {
            batch.truncate(3);
            seen.push(offsets(&batch));
            batch.context().stop();
        }));
    in_time("the end", run).await.unwrap();
    assert_eq!((seen.all(), committed(&cluster, 0)), (vec![vec![0, 1, 2]], 3));
}

#[tokio::test(start_paused = true)]
async fn a_stop_also_ends_a_batch_that_was_gathered_from_several_fetches() {
    let (cluster, seen) = (filled(1, 3), Seen::new());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).max_wait(10 * SECOND)).run(
        handler!(seen => |mut batch| {
            seen.push(batch.len());
            batch.truncate(1);
            batch.context().stop();
        }),
    );
    let run = tokio::spawn(run);
    sleep(SECOND).await;
    cluster.append("t", 0, ["3", "4"]).unwrap();
    in_time("the end", run).await.unwrap().unwrap();
    assert_eq!((seen.all(), committed(&cluster, 0)), (vec![5], 1));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_keeps_nothing_neither_spins_nor_holds_up_a_shutdown() {
    let (cluster, calls) = (filled(1, 3), Seen::new());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]))
        .shutdown_on(sleep(2 * SECOND))
        .run(handler!(calls => |mut batch| {
            calls.push(());
            assert!(calls.len() <= 20, "the lane spins");
            batch.truncate(0);
        }));
    assert!(in_time("the end", run).await.unwrap().abandoned().is_empty());
    assert!(calls.len() > 1);
}

#[tokio::test(start_paused = true)]
async fn under_at_most_once_records_that_were_put_off_are_offered_until_the_shutdown_ends() {
    let (cluster, calls) = (filled(1, 3), Seen::new());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).at_most_once()).run(
        handler!(calls => |mut batch| {
            calls.push(Instant::now());
            batch.context().stop();
            if calls.len() < 5 {
                batch.truncate(0);
            }
        }),
    );
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 3);
    assert!(calls.all().windows(2).all(|pair| pair[1] > pair[0]), "the lane spins");
}

#[tokio::test(start_paused = true)]
async fn a_hanging_handler_is_abandoned_within_the_timeout() {
    let (cluster, start) = (filled(2, 4), Instant::now());
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).batch_size(2))
        .shutdown_on(sleep(SECOND))
        .shutdown_timeout(10 * SECOND)
        .run(handler!(=> |batch| {
            if (partition_of(&batch), offsets(&batch)[0]) == (1, 2) {
                std::future::pending::<()>().await;
            }
        }));
    let summary = in_time("the end", run).await.unwrap();
    assert!(start.elapsed() <= 11 * SECOND);
    let abandoned = summary.abandoned().iter().map(|s| (s.partition().partition(), s.done()));
    assert_eq!(Vec::from_iter(abandoned), [(1, Some(2))]);
    assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [4, 2]);
}

#[tokio::test]
async fn a_hanging_thread_holds_up_neither_the_run_nor_the_runtime() {
    let cluster = filled(1, 1);
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).shutdown_timeout(3 * SECOND))
        .set("enable.auto.commit", "false")
        .run_blocking(|batch| {
            batch.context().stop();
            loop {
                std::thread::park();
            }
        });
    // On a busy machine the time to leave the group may run out, which is an error but no hang.
    if let Ok(summary) = in_time("the end", run).await {
        assert_eq!(summary.abandoned().len(), 1);
    }
    assert_eq!(committed(&cluster, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn a_last_commit_that_fails_is_the_result() {
    let (cluster, start) = (filled(1, 1), Instant::now());
    cluster.inject(Fault::on(Api::OffsetCommit).always().hold());
    let run = (client(&cluster).batch_consumer("g").topics(["t"]).shutdown_timeout(10 * SECOND))
        .run(handler!(=> |batch| { batch.context().stop() }));
    in_time("the end", run).await.unwrap_err();
    assert!(start.elapsed() <= 11 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_needs_no_broker() {
    let (cluster, start) = (filled(1, 1), Instant::now());
    cluster.stop_broker(1).unwrap();
    let run = client(&cluster).batch_consumer("g").topics(["t"]).shutdown_on(sleep(SECOND));
    assert_eq!(in_time("the end", run.run(handler!(=> |_| {}))).await.unwrap().handled(), 0);
    assert!(start.elapsed() <= 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_run_commits_only_what_was_finished_and_leaves() {
    let cluster = filled(1, 2);
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).batch_size(1))
        .run(handler!(=> |_| { sleep(2 * SECOND).await }));
    timeout(3 * SECOND, run).await.unwrap_err();
    eventually("the leave", || cluster.request_count(Api::LeaveGroup) == 1).await;
    assert_eq!(committed(&cluster, 0), 1);
}

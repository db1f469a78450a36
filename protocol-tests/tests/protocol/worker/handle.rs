//! Steering a running consumer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use milena::ErrorKind;
use milena::consumer::Position;
use milena::worker::{OnFailure, State};
use tokio::time::{Instant, sleep};

use super::{Running, SECOND, Seen, committed, filled, for_each_kind, handler, one_key, start};
use crate::support::{client, eventually};

fn of_partition(seen: &Seen<(i32, i64)>, partition: i32) -> Vec<i64> {
    seen.all().iter().filter(|it| it.0 == partition).map(|it| it.1).collect()
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_records_that_are_read_already_and_no_other_partition() {
    for_each_kind!(cluster = one_key(2, 50).await, builder => {
        let seen = Seen::new();
        let run = start!(builder(), seen => |record| {
            seen.push((record.partition(), record.offset()));
            if (record.partition(), record.offset()) == (0, 9) {
                record.context().handle().pause([("t", 0)]);
            }
        });
        // Longer than max.poll.interval.ms.
        sleep(400 * SECOND).await;
        assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [10, 50]);
        assert_eq!((seen.len(), run.handle.stats().client().rebalances()), (60, 1));
        assert_eq!(run.handle.stats().paused(), [("t", 0).into()]);

        run.handle.resume([("t", 0)]);
        eventually("the rest", || seen.len() == 100).await;
        assert_eq!(of_partition(&seen, 0), Vec::from_iter(0..50));
        run.stop().await;
    });
}

#[tokio::test(start_paused = true)]
async fn a_breaker_holds_back_retries_and_keeps_their_count() {
    for_each_kind!(cluster = one_key(1, 3).await, builder => {
        let (seen, began) = (Seen::new(), Instant::now());
        let builder = builder().on_failure(OnFailure::retry(2).then_skip()).stop_at_end();
        let run = start!(builder, seen => |record| {
            seen.push((record.offset(), record.attempt(), began.elapsed().as_secs() / 30));
            if record.offset() == 1 {
                record.context().handle().pause_for(30 * SECOND);
                return Err("the bank is down".into());
            }
        });
        assert_eq!(run.end().await.unwrap().skipped(), 1);
        assert_eq!(seen.all(), [(0, 1, 0), (1, 1, 0), (1, 2, 1), (1, 3, 2), (2, 1, 3)]);
    });
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_waits_for_a_paused_partition_lets_the_others_go_on() {
    let (cluster, seen) = (filled(2, 4), Seen::new());
    let builder =
        client(&cluster).batch_consumer("g").topics(["t"]).on_failure(OnFailure::retry(9));
    let handle = builder.handle();
    let task = tokio::spawn(builder.run(handler!(seen => |batch| {
        for record in &batch {
            if record.partition() == 0 && batch.attempt(&record) == 1 {
                batch.context().handle().pause([("t", 0)]);
                batch.fail(&record, "its shard is down");
            } else {
                seen.push((record.partition(), record.offset()));
            }
        }
    })));
    eventually("the first batch", || seen.len() == 4).await;
    cluster.append("t", 1, ["later"]).unwrap();
    eventually("the other partition", || committed(&cluster, 1) == 5).await;
    assert_eq!(seen.len(), 5);

    handle.resume_all();
    eventually("the retries", || committed(&cluster, 0) == 4).await;
    assert_eq!(of_partition(&seen, 0), [0, 1, 2, 3]);
    Running { handle, task }.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_lasts_over_rebalances_and_delays_neither_them_nor_a_shutdown() {
    for_each_kind!(cluster = one_key(2, 20).await, builder => {
        let seen = Seen::new();
        let first = start!(builder(), seen => |record| {
            seen.push((record.partition(), record.offset()));
            record.context().handle().pause_all();
        });
        eventually("the pause", || seen.len() == 1).await;
        let began = Instant::now();
        let second = start!(builder(), => |_| {});
        let total = || committed(&cluster, 0) + committed(&cluster, 1);
        eventually("the newcomer's share", || total() >= 20).await;
        second.stop().await;
        eventually("both back", || first.handle.stats().partitions().len() == 2).await;
        assert!(first.handle.is_paused(("t", 1)));
        assert!(first.stop().await.abandoned().is_empty());
        assert!(seen.len() == 1 && began.elapsed() < 25 * SECOND, "{:?}", began.elapsed());
    });
}

#[tokio::test(start_paused = true)]
async fn at_most_once_hands_over_what_it_has_committed_before_it_stops_even_when_paused() {
    for_each_kind!(cluster = one_key(1, 20).await, builder => {
        let seen = Seen::new();
        let run = start!(builder().at_most_once().batch_size(10), seen => |record| {
            seen.push(record.offset());
            record.context().handle().pause_all();
        });
        sleep(60 * SECOND).await;
        assert_eq!(seen.len(), 1);
        run.stop().await;
        assert_eq!(seen.all(), Vec::from_iter(0..committed(&cluster, 0)));
    });
}

#[tokio::test(start_paused = true)]
async fn at_most_once_commits_ahead_by_a_second_of_the_rate_that_is_in_force() {
    let (cluster, seen) = (filled(1, 5000), Seen::new());
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).records_per_second(20);
    let (handle, sizes) = (builder.handle(), Seen::new());
    let task = tokio::spawn(builder.at_most_once().run(handler!(seen, sizes => |batch| {
        batch.iter().for_each(|record| seen.push(record.offset()));
        sizes.push(batch.len());
    })));
    for rate in [50, 2] {
        handle.set_records_per_second(rate).unwrap();
        sleep(40 * SECOND).await;
        assert_eq!(sizes.all().pop(), Some(rate));
        let ahead = committed(&cluster, 0) as usize - seen.len();
        assert!(ahead <= 2 * rate, "{ahead} ahead at {rate} a second");
    }
    Running { handle, task }.stop().await;
    assert_eq!(seen.all(), Vec::from_iter(0..committed(&cluster, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_seek_goes_back_or_skips_and_the_commit_follows() {
    for_each_kind!(cluster = one_key(1, 100).await, builder => {
        let (seen, running) = (Seen::new(), Arc::new(AtomicUsize::new(0)));
        let run = start!(builder(), seen, running => |record| {
            assert_eq!(running.fetch_add(1, SeqCst), 0, "a call from before the seek is running");
            seen.push(record.offset());
            let handle = record.context().handle();
            match seen.len() {
                3 => handle.seek(("t", 0), Position::Beginning)?,
                5 => handle.seek(("t", 0), Position::Offset(97))?,
                _ => {}
            }
            sleep(SECOND).await;
            running.fetch_sub(1, SeqCst);
        });
        eventually("the end", || committed(&cluster, 0) == 100).await;
        assert_eq!(seen.all(), [0, 1, 2, 0, 1, 97, 98, 99]);

        run.handle.pause_all();
        run.handle.seek(("t", 0), Position::Offset(10)).unwrap();
        run.handle.seek(("t", 0), Position::Offset(40)).unwrap();
        eventually("a commit while paused", || committed(&cluster, 0) == 40).await;
        let kind = |partition, to| run.handle.seek(("t", partition), to).unwrap_err().kind();
        assert_eq!(kind(1, Position::End), ErrorKind::NotAssigned);
        assert_eq!(kind(0, Position::Offset(-5)), ErrorKind::InvalidInput);
        run.handle.resume_all();
        eventually("the next record", || seen.all().get(8) == Some(&40)).await;
        run.stop().await;
    });
}

#[tokio::test(start_paused = true)]
async fn a_seek_gets_past_a_record_that_is_being_retried_or_hangs() {
    for_each_kind!(cluster = one_key(2, 5).await, builder => {
        let run = start!(builder().on_failure(OnFailure::retry(u32::MAX)), => |record| {
            match (record.partition(), record.offset()) {
                (0, 1) => return Err("poison".into()),
                (1, 1) => std::future::pending().await,
                _ => {}
            }
        });
        sleep(20 * SECOND).await;
        (0..2).for_each(|number| run.handle.seek(("t", number), Position::Offset(2)).unwrap());
        eventually("both ends", || [0, 1].map(|it| committed(&cluster, it)) == [5, 5]).await;
        run.stop().await;
    });
}

#[tokio::test(start_paused = true)]
async fn the_number_of_calls_at_once_follows_the_handle() {
    let (cluster, running) = (filled(4, 100_000), Arc::new(AtomicUsize::new(0)));
    let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]).lanes(8);
    let run = start!(builder, running => |record| {
        running.fetch_add(1, SeqCst);
        sleep(SECOND + SECOND * (record.offset() % 7) as u32 / 7).await;
        running.fetch_sub(1, SeqCst);
    });
    for lanes in [8, 2, 30, 1, 5] {
        // Going down and up again at once must not leave permits over or missing.
        run.handle.set_lanes(1).unwrap();
        run.handle.set_lanes(lanes).unwrap();
        sleep(5 * SECOND).await;
        let mut most = 0;
        for _ in 0..50 {
            sleep(SECOND / 10).await;
            most = most.max(running.load(SeqCst));
        }
        assert_eq!(most, lanes);
    }
    assert_eq!(run.handle.set_lanes(0).unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_applies_within_a_second_even_to_batches_that_are_waiting() {
    let (cluster, seen) = (filled(4, 20_000), Seen::new());
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).records_per_second(1000);
    let handle = builder.handle();
    let task = tokio::spawn(builder.run(handler!(seen => |batch| {
        batch.iter().for_each(|record| seen.push((record.partition(), record.offset())));
    })));
    sleep(5 * SECOND).await;
    for rate in [10, 2000, 1] {
        handle.set_records_per_second(rate).unwrap();
        let before = seen.len();
        sleep(10 * SECOND).await;
        let handled = seen.len() - before;
        assert!((9 * rate..=11 * rate).contains(&handled), "{handled} at {rate} a second");
    }
    handle.set_records_per_second(None).unwrap();
    sleep(2 * SECOND).await;
    (0..4).for_each(|number| assert!(of_partition(&seen, number).into_iter().eq(0..20_000)));
    Running { handle, task }.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_handle_works_before_and_after_its_run_and_keeps_nothing_open() {
    let cluster = filled(1, 3);
    let builder = || client(&cluster).batch_consumer("g").topics(["t"]);
    let early = builder();
    early.handle().stop();
    assert_eq!(start!(early, => |_| {}).end().await.unwrap().handled(), 0);

    let run = start!(builder(), => |_| {});
    eventually("the records", || run.handle.stats().summary().handled() == 3).await;
    run.task.abort();
    sleep(SECOND).await;
    assert!(cluster.group("g").unwrap().members().is_empty());
    assert_eq!((run.handle.health().state(), committed(&cluster, 0)), (State::Stopped, 3));
    assert_eq!(run.handle.stats().summary().handled(), 3);
    assert_eq!(
        run.handle.seek(("t", 0), Position::End).unwrap_err().kind(),
        ErrorKind::NotAssigned
    );
}

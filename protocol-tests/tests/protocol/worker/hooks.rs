//! The hooks for partitions that come and go.

use milena::ErrorKind;
use milena::consumer::Position;
use milena::worker::{Builder, State};
use tokio::time::{Instant, sleep};

use super::{SECOND, Seen, committed, filled, for_each_kind, start};
use crate::support::{assert_says, client, eventually};

/// Both hooks take a while, and log when they end.
fn logging<M>(builder: Builder<M>, name: &'static str, log: &Seen<String>) -> Builder<M> {
    let (on_assigned, on_revoked) = (log.clone(), log.clone());
    builder
        .on_assigned(async move |assigned| {
            sleep(2 * SECOND).await;
            on_assigned.push(format!("{name} gets {}", assigned.partitions().len()));
            Ok(())
        })
        .on_revoked(async move |revoked| {
            sleep(2 * SECOND).await;
            let verb = if revoked.is_lost() { "loses" } else { "gives" };
            on_revoked.push(format!("{name} {verb} {}", revoked.partitions().len()));
            Ok(())
        })
}

#[tokio::test(start_paused = true)]
async fn the_hook_chooses_the_start_and_nothing_is_delivered_or_committed_before_it_returns() {
    for_each_kind!(cluster = filled(2, 10), builder => {
        cluster.commit("g", "t", 1, 8).unwrap();
        let (seen, kept) = (Seen::new(), Seen::new());
        let keep = kept.clone();
        let builder = builder().stop_at_end().on_assigned(async move |assigned| {
            sleep(60 * SECOND).await;
            assigned.seek(("t", 0), Position::Offset(7))?;
            let foreign = assigned.seek(("t", 2), Position::End).unwrap_err();
            assert_eq!(foreign.kind(), ErrorKind::NotAssigned);
            keep.push(std::sync::Arc::new(assigned));
            Ok(())
        });
        let run = start!(builder, seen => |record| { seen.push((record.partition(), record.offset())) });
        sleep(50 * SECOND).await;
        assert_eq!((seen.len(), run.handle.health().state()), (0, State::Waiting));
        assert!(!run.handle.health().is_live(40 * SECOND) && cluster.committed("g", "t", 0).is_none());
        run.end().await.unwrap();
        let mut seen = seen.all();
        seen.sort_unstable();
        assert_eq!(seen, [(0, 7), (0, 8), (0, 9), (1, 8), (1, 9)]);
        assert_says(&kept.all()[0].seek(("t", 0), Position::End).unwrap_err(), "has returned");
    });
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_only_after_its_call_and_its_hook() {
    let (cluster, log) = (filled(2, 1), Seen::new());
    let builder = || client(&cluster).throttled_consumer("g").topics(["t"]);
    let first = start!(logging(builder(), "a", &log), log => |record| {
        record.context().draining().await;
        sleep(5 * SECOND).await;
        log.push("a ends a call".into());
    });
    eventually("the calls", || first.handle.health().oldest_call() > Some(3 * SECOND)).await;
    let second = start!(logging(builder(), "b", &log), => |_| {});
    eventually("the move", || log.len() == 4).await;
    second.stop().await;
    eventually("the move back", || log.len() == 6).await;
    first.stop().await;
    let expected = [
        "a gets 2",
        "a ends a call",
        "a gives 1",
        "b gets 1",
        "b gives 1",
        "a gets 1",
        "a ends a call",
        "a gives 2",
    ];
    assert_eq!(log.all(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_loss_is_told_once_and_before_the_next_assignment() {
    let (cluster, log) = (filled(2, 1), Seen::new());
    let builder = client(&cluster).batch_consumer("g").topics(["t"]);
    let run = start!(logging(builder, "a", &log), => |_| {});
    eventually("the first assignment", || log.len() == 1).await;
    cluster.evict_member("g", cluster.group("g").unwrap().members()[0].id()).unwrap();
    eventually("the second", || log.len() == 3).await;
    run.stop().await;
    assert_eq!(log.all(), ["a gets 2", "a loses 2", "a gets 2", "a gives 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_fails_or_panics_ends_the_run_before_any_record() {
    for panics in [false, true] {
        let (cluster, seen) = (filled(1, 5), Seen::new());
        let builder = client(&cluster).batch_consumer("g").topics(["t"]);
        let builder = builder.on_assigned(async move |_| {
            assert!(!panics, "no database");
            Err("no database".into())
        });
        let error = start!(builder, seen => |_| { seen.push(()) }).end().await.unwrap_err();
        assert_says(&error, "the on_assigned hook failed");
        assert_says(&error, "no database");
        assert_eq!((seen.len(), committed(&cluster, 0)), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_that_hang_keep_neither_the_shutdown_nor_its_commit_waiting() {
    for (hangs_at_start, expected) in [(true, 0), (false, 5)] {
        let cluster = filled(1, 5);
        let builder = (client(&cluster).batch_consumer("g").topics(["t"]))
            .on_assigned(async move |_| match hangs_at_start {
                true => std::future::pending().await,
                false => Ok(()),
            })
            .on_revoked(|_| std::future::pending());
        let run = start!(builder, => |_| {});
        sleep(2 * SECOND).await;
        let began = Instant::now();
        run.handle.stop();
        assert_says(&run.end().await.unwrap_err(), "the on_revoked hook did not end in time");
        assert!(began.elapsed() < 25 * SECOND && cluster.group("g").unwrap().members().is_empty());
        assert_eq!(committed(&cluster, 0), expected);
    }
}

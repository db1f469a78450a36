//! Health, stats and what a handler consumer logs.

use milena::worker::{OnFailure, State};
use milena_mock::{Api, Fault};
use tokio::time::sleep;
use tracing::Level;

use super::{SECOND, Seen, filled, for_each_kind, start};
use crate::support::logs::Logs;
use crate::support::{client, eventually, silence};

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_shows_as_old_and_not_live() {
    for_each_kind!(cluster = filled(1, 2), builder => {
        let run = start!(builder(), => |record| {
            if record.offset() == 1 {
                sleep(100 * SECOND).await;
            }
        });
        assert_eq!(run.handle.health().state(), State::Starting);
        sleep(76 * SECOND).await;
        let health = run.handle.health();
        assert!(health.is_ready() && health.is_live(80 * SECOND) && !health.is_live(60 * SECOND));
        let seconds = [health.oldest_call(), health.since_progress()].map(|it| it.unwrap().as_secs());
        assert!(seconds.iter().all(|it| (75..=76).contains(it)), "{health}");

        sleep(30 * SECOND).await;
        let health = run.handle.health();
        assert!(health.oldest_call().is_none() && health.since_progress() < Some(7 * SECOND));
        let handle = run.handle.clone();
        run.stop().await;
        assert!(!handle.health().is_ready() && !handle.health().is_live(SECOND));
    });
}

#[tokio::test(start_paused = true)]
async fn without_a_cluster_it_is_live_but_not_ready() {
    for protocol in ["classic", "consumer"] {
        let cluster = filled(1, 1);
        cluster.set_reachable(1, false).unwrap();
        let builder = client(&cluster).batch_consumer("g").topics(["t"]);
        let run = start!(builder.set("group.protocol", protocol), => |_| {});
        let stays_disconnected = async || {
            for _ in 0..12 {
                sleep(11 * SECOND).await;
                let health = run.handle.health();
                assert_eq!(health.state(), State::Disconnected, "{protocol}");
                assert!(health.is_live(SECOND) && !health.is_ready());
            }
            assert!(run.handle.health().error().is_some());
        };
        let recovers = async || {
            cluster.set_reachable(1, true).unwrap();
            cluster.clear_faults();
            eventually("recovery", || run.handle.health().state() == State::Running).await;
        };
        stays_disconnected().await;
        recovers().await;
        cluster.set_reachable(1, false).unwrap();
        stays_disconnected().await;
        recovers().await;
        silence(&cluster, 1);
        stays_disconnected().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_rebalance_is_no_outage() {
    let cluster = filled(2, 1);
    let builder = || client(&cluster).batch_consumer("g").topics(["t"]);
    let first = start!(builder(), => |_| {});
    eventually("the first join", || first.handle.health().is_ready()).await;
    let _second = start!(builder(), => |_| {});
    sleep(SECOND / 10).await;
    cluster.inject(Fault::on(Api::JoinGroup).delay(25 * SECOND));
    sleep(20 * SECOND).await;
    assert_eq!(first.handle.health().state(), State::Rebalancing);
}

#[tokio::test(start_paused = true)]
async fn a_member_without_partitions_is_ready() {
    for protocol in ["classic", "consumer"] {
        let cluster = filled(1, 1);
        let builder = || {
            client(&cluster).throttled_consumer("g").topics(["t"]).set("group.protocol", protocol)
        };
        let members = [start!(builder(), => |_| {}), start!(builder(), => |_| {})];
        sleep(20 * SECOND).await;
        assert_eq!(members.map(|it| it.handle.health().state()), [State::Running; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_never_ready_while_a_topic_that_it_names_is_missing() {
    for protocol in ["classic", "consumer"] {
        let cluster = filled(1, 1);
        let builder = client(&cluster).throttled_consumer("g").topics(["t", "odrers"]);
        let run = start!(builder.set("group.protocol", protocol), => |_| {});
        for _ in 0..600 {
            assert!(!run.handle.health().is_ready(), "{protocol}");
            sleep(SECOND / 10).await;
        }
        let health = run.handle.health();
        assert!(health.state() == State::Waiting && health.is_live(SECOND), "{health}");
        assert!(health.to_string().contains("odrers"), "{health}");
        assert_eq!(run.handle.stats().summary().handled(), 1);

        cluster.create_topic("odrers", 1).unwrap();
        eventually("readiness", || run.handle.health().state() == State::Running).await;
        assert!(run.handle.health().error().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_at_the_end_warns_of_a_topic_that_is_missing() {
    let (cluster, logs) = (filled(1, 1), Logs::capture(Level::WARN));
    let builder = client(&cluster).batch_consumer("g").topics(["t", "odrers"]).stop_at_end();
    assert_eq!(start!(builder, => |_| {}).end().await.unwrap().handled(), 1);
    assert!(logs.text().contains("odrers"), "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn warnings_name_the_record_and_its_causes_and_retries_do_not_flood_the_log() {
    let (cluster, logs) = (filled(1, 500), Logs::capture(Level::WARN));
    let policy = OnFailure::retry(2).backoff(11 * SECOND, 11 * SECOND).then_skip();
    let builder = client(&cluster).key_ordered_consumer("g").topics(["t"]).on_failure(policy);
    let run = start!(builder.stop_at_end(), => |_| {
        Err(anyhow::anyhow!("the cause").context("the step"))?;
    });
    run.end().await.unwrap();
    let text = logs.text();
    assert_eq!((text.matches("retrying").count(), text.matches("left_out=490").count()), (20, 1));
    let is_whole =
        |line: &str| ["the step: the cause", "partition=", "offset="].map(|it| line.contains(it));
    assert!(text.lines().all(|line| is_whole(line) == [true; 3]), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_takes_an_hour_causes_no_warning() {
    let (cluster, logs) = (filled(2, 2), Logs::capture(Level::WARN));
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end();
    let run = start!(builder, => |_| { sleep(3600 * SECOND).await });
    assert_eq!(run.task.await.unwrap().unwrap().handled(), 4);
    assert_eq!(logs.text(), "");
}

#[tokio::test(start_paused = true)]
async fn every_stats_callback_is_called_and_the_last_call_has_the_lag() {
    let (cluster, often, seldom) = (filled(1, 100), Seen::new(), Seen::new());
    let note = |seen: &Seen<u64>| {
        let seen = seen.clone();
        move |stats: milena::worker::Stats| seen.push(stats.lag())
    };
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]);
    let builder = builder.on_stats(SECOND, note(&often)).on_stats(4 * SECOND, note(&seldom));
    let run = start!(builder, => |record| {
        sleep(SECOND + SECOND / 20).await;
        if record.offset() == 9 {
            record.context().stop();
        }
    });
    run.end().await.unwrap();
    assert!((11..=12).contains(&often.len()) && seldom.len() == 3, "{:?}", often.all());
    assert_eq!([often.all().pop(), seldom.all().pop()], [Some(90); 2]);
}

#[tokio::test(start_paused = true)]
async fn stats_are_exported_to_the_metrics_crate() {
    let cluster = filled(1, 5);
    let run = start!(client(&cluster).throttled_consumer("g").topics(["t"]), => |record| {
        if record.offset() == 3 {
            std::future::pending::<()>().await;
        }
    });
    eventually("the hung call", || run.handle.health().oldest_call().is_some()).await;
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || run.handle.stats().export("billing"));
    let page = recorder.handle().render();
    for (name, value) in [("records_handled_total", 3), ("lag", 2), ("ready", 1)] {
        let line = format!("milena_handler_{name}{{consumer=\"billing\"}} {value}\n");
        assert!(page.contains(&line), "{line} is not in {page}");
    }
}

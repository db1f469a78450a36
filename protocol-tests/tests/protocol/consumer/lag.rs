//! Lag while nothing is fetched, and behind records that are not finished.

use std::sync::{Arc, Mutex};

use metrics_exporter_prometheus::PrometheusBuilder;
use milena_mock::Fault;
use tokio::time::sleep;

use super::*;

/// How old an end offset may be.
const FRESH: Duration = Duration::from_secs(10);

fn lags(consumer: &Consumer) -> Vec<Option<u64>> {
    consumer.status().iter().map(|status| status.lag()).collect()
}

#[tokio::test(start_paused = true)]
async fn paused_partitions_stay_fresh_with_one_request_to_each_broker() {
    let cluster = cluster(3, 300);
    let consumer = reader(&cluster, 0..300);
    assert_silent(&consumer).await;
    consumer.pause(consumer.assignment()).unwrap();
    sleep(FRESH).await;

    for round in 1..=4 {
        // Each round meets the timer at another moment.
        sleep(Duration::from_millis(1300)).await;
        let before = cluster.requests(Api::ListOffsets).len();
        (0..300).for_each(|partition| append(&cluster, partition, 0..2));
        sleep(FRESH).await;
        assert_eq!(lags(&consumer), [Some(2 * round); 300]);
        let mut asked = Vec::from_iter(
            cluster.requests(Api::ListOffsets).split_off(before).iter().map(|it| it.broker()),
        );
        asked.sort_unstable();
        assert_eq!(asked, [1, 1, 2, 2, 3, 3]);
    }
    assert_eq!(cluster.connection_count(), 4);
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_being_fetched_cost_no_request() {
    let cluster = cluster(1, 10);
    let consumer = reader(&cluster, 0..10);
    for _ in 0..6 {
        assert_silent(&consumer).await;
    }
    assert_eq!(cluster.request_count(Api::ListOffsets), 1);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_was_never_fetched_gets_both_its_ends() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..5);
    append(&cluster, 0, 5..9);
    cluster.delete_records(TOPIC, 0, 5).unwrap();
    let consumer = reader(&cluster, 0..1);
    consumer.pause([(TOPIC, 0)]).unwrap();
    sleep(FRESH).await;
    let ends = consumer.status()[0].watermarks().unwrap();
    assert_eq!((ends.low(), ends.end(), lags(&consumer)), (5, 9, vec![Some(4)]));
    assert_eq!(cluster.request_count(Api::Fetch), 0);
}

#[tokio::test(start_paused = true)]
async fn neither_a_long_poll_nor_a_new_leader_nor_a_failure_freezes_the_lag() {
    let cluster = cluster(2, 4);
    let consumer = assigned(&client(&cluster), 0..4).fetch_max_wait(Duration::from_secs(60));
    let consumer = consumer.build().unwrap();
    consumer.pause([(TOPIC, 0)]).unwrap();
    sleep(FRESH * 20).await;
    append(&cluster, 0, 0..3);
    sleep(FRESH).await;
    assert_eq!(lags(&consumer)[0], Some(3));

    cluster.inject(Fault::on(Api::ListOffsets).disconnect());
    cluster.move_leader(TOPIC, 0, 2).unwrap();
    append(&cluster, 0, 3..7);
    eventually("the lag at the new leader", || lags(&consumer)[0] == Some(7)).await;
    assert_silent(&consumer).await;
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_is_no_lag_under_read_committed() {
    let cluster = cluster(1, 1);
    let consumer = reader(&cluster, 0..1);
    assert_silent(&consumer).await;
    consumer.pause([(TOPIC, 0)]).unwrap();
    sleep(FRESH).await;
    append(&cluster, 0, 0..2);
    cluster.append_transactional(TOPIC, 0, 7, ["a", "b", "c"]).unwrap();
    sleep(FRESH).await;
    assert_eq!(lags(&consumer), [Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_shows_its_whole_lag_in_the_stats_and_the_export() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..400);
    let (kafka, lag) = (client(&cluster), Arc::new(Mutex::new(0)));
    let seen = lag.clone();
    let consumer = (kafka.throttled_consumer(GROUP).topics([TOPIC]))
        .set("consumer.buffer.bytes", "65536")
        .on_stats(Duration::from_millis(100), move |stats| *seen.lock().unwrap() = stats.lag());
    let _running = tokio::spawn(consumer.run(|_| std::future::pending()));
    let exported = |name: &str| {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || kafka.metrics().export("app"));
        let page = recorder.handle().render();
        let line = page.lines().find(|line| line.starts_with(&format!("milena_{name}{{")));
        line.and_then(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
    };
    sleep(FRESH).await;
    assert_eq!((exported("partition_lag"), exported("partition_done_lag")), (Some(0), Some(400)));

    // The first of these fill the buffer, so no fetch sees the rest.
    for total in [30_400, 60_400] {
        (0..300).for_each(|_| append(&cluster, 0, 0..100));
        sleep(FRESH).await;
        assert_eq!((*lag.lock().unwrap(), exported("partition_done_lag")), (total, Some(total)));
    }
}

//! Figures, readiness and logs.

use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use milena::producer::Record;
use milena::{Client, ErrorCode};
use milena_mock::{Api, Fault, MockCluster};
use tracing::Level;

use crate::support::logs::Logs;
use crate::support::{assert_says, client, eventually, in_time, mock};

/// Writes this many records to `t`, reads them in a group, and commits.
async fn round_trip(kafka: &Client, records: usize) {
    let producer = kafka.producer().build().unwrap();
    for number in 0..records {
        producer.enqueue(Record::to("t").value(number.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();
    let consumer = kafka.batch_consumer("g").topics(["t"]).stop_at_end();
    in_time("the end", consumer.run(|_| async { Ok(()) })).await.unwrap();
}

fn one_partition() -> (MockCluster, Client) {
    let cluster = mock(1, &[("t", 1)]);
    let kafka = client(&cluster);
    (cluster, kafka)
}

#[tokio::test(start_paused = true)]
async fn the_figures_agree_with_what_the_broker_saw() {
    let (cluster, kafka) = one_partition();
    cluster.inject(Fault::on(Api::Produce).error(ErrorCode::NOT_ENOUGH_REPLICAS.number()));
    round_trip(&kafka, 50_000).await;

    let (metrics, batches) = (kafka.metrics(), cluster.batches("t", 0).unwrap());
    assert_eq!((metrics.records_written(), metrics.records_delivered()), (50_000, 50_000));
    assert_eq!(metrics.batch_records().count(), batches.len() as u64);
    let stored: u64 = batches.iter().map(|batch| batch.bytes().len() as u64).sum();
    assert_eq!(metrics.batch_bytes().sum(), stored);
    assert_eq!(
        (metrics.batch_retries(), metrics.records_failed(), metrics.rebalances()),
        (1, 0, 1)
    );
    let broker = &metrics.brokers()[0];
    assert_eq!(broker.batch_retries(), 1);
    assert_eq!(broker.batch_wait_micros().count(), batches.len() as u64);
    assert_eq!(metrics.commits(), cluster.request_count(Api::OffsetCommit) as u64);
    let requests: u64 = metrics.brokers().iter().map(|broker| broker.requests()).sum();
    eventually("every request to arrive", || cluster.all_requests().len() as u64 == requests).await;
    assert!(metrics.brokers()[0].bytes_sent() > metrics.batch_bytes().sum());
    assert!(metrics.brokers()[0].bytes_received() > metrics.batch_bytes().sum());
}

#[tokio::test(start_paused = true)]
async fn partitions_show_their_lag_and_what_waits_in_them() {
    let (cluster, kafka) = one_partition();
    cluster.append("t", 0, vec!["x"; 10]).unwrap();
    let consumer = kafka.consumer().group("g").topics(["t"]).max_poll_records(4).build().unwrap();
    consumer.recv().await.unwrap();
    let held = cluster.inject(Fault::on(Api::Produce).hold());
    let producer = kafka.producer().build().unwrap();
    producer.enqueue(Record::to("t").value([0; 1000])).await.unwrap();
    held.wait_for_hits(1).await;

    let metrics = kafka.metrics();
    let [consumed, produced] = metrics.partitions() else { panic!("{metrics:?}") };
    assert_eq!((consumed.is_consumed(), consumed.lag()), (true, Some(6)));
    assert!(!produced.is_consumed() && produced.buffered_bytes() > 1000);
    assert_eq!(consumer.status()[0].fetched(), Some(10));
}

#[tokio::test(start_paused = true)]
async fn a_request_is_in_flight_until_it_times_out() {
    let (cluster, kafka) = one_partition();
    assert_eq!(kafka.metrics().metadata_age(), None);
    let held = cluster.inject(Fault::on(Api::Produce).hold());
    let producer = kafka.producer().build().unwrap();
    let delivery = producer.enqueue(Record::to("t")).await.unwrap();
    held.wait_for_hits(1).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let figures = || {
        let metrics = kafka.metrics();
        (metrics.brokers()[0].requests_in_flight(), metrics.brokers()[0].timeouts())
    };
    assert_eq!(figures(), (1, 0));
    assert!(kafka.metrics().metadata_age() >= Some(Duration::from_secs(1)));

    delivery.await.unwrap();
    eventually("the retry's figures", || figures() == (0, 1)).await;
    assert_eq!(producer.id_and_epoch().map(|(_, epoch)| epoch), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_brokers_state_follows_its_connections() {
    let (cluster, kafka) = one_partition();
    kafka.ping().await.unwrap();
    assert_eq!(kafka.metrics().brokers()[0].open_connections(), 1);
    cluster.stop_broker(1).unwrap();
    kafka.ping().await.unwrap_err();
    kafka.ping().await.unwrap_err();
    let metrics = kafka.metrics();
    assert_eq!(metrics.brokers()[0].open_connections(), 0);
    assert!(metrics.brokers()[0].errors() > 0 && metrics.brokers()[0].last_error().is_some());
}

#[tokio::test(start_paused = true)]
async fn the_figures_reach_prometheus() {
    let (_cluster, kafka) = one_partition();
    round_trip(&kafka, 7).await;
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || kafka.metrics().export("app"));
    let page = recorder.handle().render();
    for line in [
        r#"milena_records_written_total{client="app"} 7"#,
        r#"milena_batch_records_sum{client="app"} 7"#,
        r#"milena_broker_errors_total{client="app",broker="1"} 0"#,
    ] {
        assert!(page.lines().any(|each| each == line), "{line} is not in {page}");
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_names_what_is_wrong() {
    let cluster = mock(2, &[("t", 2)]);
    let kafka = client(&cluster);
    let producer = kafka.producer().build().unwrap();
    producer.send(Record::to("t")).await.unwrap();
    kafka.ready().await.unwrap();

    cluster.set_reachable(2, false).unwrap();
    assert_says(&kafka.ready().await.unwrap_err(), "broker 2");
    cluster.move_leader("t", 1, None).unwrap();
    assert_says(&kafka.ready().await.unwrap_err(), "topic t, partition 1");

    let _consumer = kafka.consumer().group("g").topics(["absent"]).build().unwrap();
    eventually("the member to start", || cluster.group("g").is_some()).await;
    assert_says(&kafka.ready().await.unwrap_err(), "topic absent");
}

#[tokio::test(start_paused = true)]
async fn a_healthy_client_warns_of_nothing_and_never_logs_per_record() {
    let logs = Logs::capture(Level::TRACE);
    round_trip(&one_partition().1, 20_000).await;
    let text = logs.text();
    assert!(!text.contains("WARN") && !text.contains("ERROR"), "{text}");
    assert!((1..200).contains(&text.lines().count()), "{text}");
}

//! Addresses that lead to another cluster or another broker than the client means to reach.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use milena::admin::OffsetAt;
use milena::producer::Record;
use milena::{ClientBuilder, Error, ErrorCode};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::Instant;
use tracing::Level;

use crate::support::logs::Logs;
use crate::support::{assert_says, client, client_builder, failing_over, in_time};

/// The newest version of ApiVersions, with and without the ids of KIP-1242.
const BROKER_AGES: [i16; 2] = [5, 4];

fn cluster(id: &str, brokers: usize, newest: i16) -> MockCluster {
    let cluster = MockCluster::builder().cluster_id(id).brokers(brokers).in_memory();
    let cluster = cluster.start().unwrap();
    cluster.cap_version(Api::ApiVersions, newest);
    cluster.create_topic("t", 1).unwrap();
    cluster
}

/// The bootstrap address leads to `far`, whose broker advertises the address of `near`.
fn through_a_port_forward(near: &MockCluster, far: &MockCluster) -> ClientBuilder {
    let builder = client_builder(far).brokers("forward.test");
    let (near, far) = (near.clone(), far.clone());
    builder.connector(move |host: String, port| {
        std::future::ready(match host.as_str() {
            "forward.test" => far.connect("broker-1.invalid", port),
            _ => near.connect(&host, port),
        })
    })
}

#[track_caller]
fn assert_names_both(error: &Error) {
    assert_says(error, "cluster staging");
    assert_says(error, "cluster production");
    assert_eq!(error.code(), Some(ErrorCode::INCONSISTENT_CLUSTER_ID));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_done_in_another_cluster_at_an_advertised_address() {
    for (near_age, far_age) in [(5, 5), (5, 4), (4, 5), (4, 4)] {
        let (near, far) = (cluster("production", 1, near_age), cluster("staging", 1, far_age));
        let kafka = through_a_port_forward(&near, &far).build().unwrap();

        let start = Instant::now();
        let error = kafka.ping().await.unwrap_err();
        assert_names_both(&error);
        assert_says(&error, "advertised.listeners");
        assert_names_both(&kafka.admin().delete_topics(["t"]).await.all().unwrap_err());
        assert!(!error.is_retriable() && start.elapsed() < Duration::from_secs(5));

        let producer = kafka.producer().build().unwrap();
        let error = producer.send(Record::to("t").value("v")).await.unwrap_err();
        assert_names_both(&error);
        assert!(!error.may_have_been_written());

        let consumer = kafka.consumer().group("g").topics(["t"]).build().unwrap();
        assert_names_both(&in_time("an error", consumer.recv()).await.unwrap_err());

        let harmless = |api| matches!(api, Api::ApiVersions | Api::Metadata);
        assert!(near.all_requests().iter().all(|request| harmless(request.api())));
        assert_eq!(near.topics().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_check_can_be_turned_off() {
    let (near, far) = (cluster("production", 1, 5), cluster("staging", 1, 5));
    let kafka = through_a_port_forward(&near, &far).set("metadata.cluster.check.enable", "false");
    kafka.build().unwrap().ping().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_checks_the_ids_costs_no_further_request() {
    let cluster = cluster("only", 1, 5);
    client(&cluster).ping().await.unwrap();
    let requests: Vec<_> =
        cluster.all_requests().iter().map(|it| (it.api(), it.version())).collect();
    assert_eq!(requests, [(Api::ApiVersions, 4), (Api::Metadata, 13), (Api::ApiVersions, 5)]);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_another_broker_has_taken_over_is_not_used_for_the_first() {
    for age in BROKER_AGES {
        let logs = Logs::capture(Level::DEBUG);
        let cluster = cluster("only", 2, age);
        cluster.advertise(1, "a.test", 9092).unwrap();
        cluster.advertise(2, "b.test", 9092).unwrap();
        let kafka = client(&cluster);
        kafka.partition_count("t").await.unwrap();

        cluster.advertise(1, "b.test", 9092).unwrap();
        cluster.advertise(2, "a.test", 9092).unwrap();
        kafka.admin().list_offsets([(("t", 0), OffsetAt::End)]).await.all().unwrap();
        assert!(cluster.requests(Api::ListOffsets).iter().all(|request| request.broker() == 1));
        assert!(logs.text().contains("(a.test:9092): the address leads to broker 2"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_bootstrap_address_is_followed_to_another_cluster_however_the_old_one_goes() {
    let endings: [fn(&MockCluster); 3] = [
        |old| (1..=3).for_each(|broker| old.stop_broker(broker).unwrap()),
        |old| drop(old.inject(Fault::on_any().always().hold())),
        // Connections that are open go on working.
        |_| {},
    ];
    for (age, end) in BROKER_AGES.into_iter().flat_map(|age| endings.map(|end| (age, end))) {
        let (old, new) = (cluster("old", 3, age), cluster("new", 3, age));
        new.grow_topic("t", 2).unwrap();
        let (kafka, switched) = failing_over(&old, &new);
        kafka.ping().await.unwrap();

        switched.store(true, Ordering::Relaxed);
        end(&old);
        let start = Instant::now();
        assert_eq!(kafka.admin().describe_cluster().await.unwrap().id(), Some("new"));
        assert!(start.elapsed() < Duration::from_secs(25), "{:?}", start.elapsed());
        assert_eq!(kafka.partition_count("t").await.unwrap(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_stays_with_its_cluster_while_one_of_its_brokers_answers() {
    let (old, new) = (cluster("old", 2, 5), cluster("new", 1, 5));
    new.grow_topic("t", 2).unwrap();
    let (clusters, dials) = ([old.clone(), new], AtomicBool::new(false));
    let resolve = move |host: String, port| {
        std::future::ready(match host.as_str() {
            "kafka.test" => clusters[usize::from(dials.swap(true, Ordering::Relaxed))]
                .connect("broker-1.invalid", port),
            _ => clusters[0].connect(&host, port),
        })
    };
    let kafka = client_builder(&old).brokers("kafka.test").connector(resolve).build().unwrap();
    kafka.ping().await.unwrap();
    old.stop_broker(1).unwrap();
    old.inject(Fault::on(Api::Metadata).error(ErrorCode::REBOOTSTRAP_REQUIRED.number()));
    assert_eq!(kafka.partition_count("t").await.unwrap(), 1);
}

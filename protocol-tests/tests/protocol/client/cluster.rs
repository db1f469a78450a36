//! Following a cluster whose brokers fail, lag and move.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use milena::admin::OffsetAt;
use milena::{Client, ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{assert_says, client, client_builder, eventually, in_time, mock};

const MINUTE: Duration = Duration::from_secs(60);

async fn end_of(kafka: &Client, partition: i32) -> milena::Result<i64> {
    let ends = kafka.admin().list_offsets([(("t", partition), OffsetAt::End)]).await.all()?;
    Ok(ends[0].offset())
}

#[tokio::test(start_paused = true)]
async fn nothing_is_dialled_until_something_is_asked() {
    let cluster = mock(1, &[]);
    let _kafka = client(&cluster);
    sleep(60 * MINUTE).await;
    assert!(cluster.all_requests().is_empty());
}

#[test]
fn building_without_a_runtime_is_an_error() {
    let error = Client::builder().brokers("localhost").build().unwrap_err();
    assert_says(&error, "no tokio runtime");
}

#[test]
fn a_client_whose_runtime_is_gone_fails_at_once() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let gone = runtime();
    let kafka =
        Client::builder().brokers("localhost").runtime(gone.handle().clone()).build().unwrap();
    drop(gone);
    assert_eq!(runtime().block_on(kafka.ping()).unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_metadata_task_reaches_every_waiter() {
    let panicking = |_, _| -> std::future::Ready<std::io::Result<tokio::io::DuplexStream>> {
        panic!("a bug in the connector")
    };
    let kafka = Client::builder().brokers("localhost").connector(panicking).build().unwrap();
    for outcome in in_time("both", join_all([kafka.ping(), kafka.ping()])).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Internal);
    }
}

#[tokio::test(start_paused = true)]
async fn each_broker_is_asked_at_its_own_versions() {
    let cluster = mock(2, &[("t", 2)]);
    cluster.cap_version_on(2, Api::ListOffsets, 4).unwrap();
    let kafka = client(&cluster);
    for partition in [0, 1] {
        end_of(&kafka, partition).await.unwrap();
    }
    let requests = cluster.requests(Api::ListOffsets);
    assert!(requests[0].version() > 4);
    assert_eq!((requests[1].broker(), requests[1].version()), (2, 4));
}

#[tokio::test(start_paused = true)]
async fn a_queued_request_is_not_charged_for_those_before_it() {
    let cluster = mock(1, &[("t", 3)]);
    let kafka = client_builder(&cluster).request_timeout(Duration::from_secs(5)).build().unwrap();
    cluster.inject(Fault::on(Api::ListOffsets).always().delay(Duration::from_secs(4)));
    for end in join_all((0..3).map(|partition| end_of(&kafka, partition))).await {
        end.unwrap();
    }
    assert_eq!(cluster.request_count(Api::ListOffsets), 3);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_times_out_closes_its_connection() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.inject(Fault::on(Api::ListOffsets).hold());
    end_of(&client(&cluster), 0).await.unwrap();
    let requests = cluster.requests(Api::ListOffsets);
    assert_ne!(requests[0].connection(), requests[1].connection());
}

#[tokio::test(start_paused = true)]
async fn the_reply_to_an_abandoned_request_goes_to_nobody_else() {
    let cluster = mock(1, &[("t", 2)]);
    cluster.append("t", 1, ["a", "b"]).unwrap();
    let kafka = client(&cluster);
    cluster.inject(Fault::on(Api::ListOffsets).delay(Duration::from_secs(2)));
    timeout(Duration::from_secs(1), end_of(&kafka, 0)).await.unwrap_err();

    assert_eq!(end_of(&kafka, 1).await.unwrap(), 2);
    let requests = cluster.requests(Api::ListOffsets);
    assert_eq!(requests[0].connection(), requests[1].connection());
}

#[tokio::test(start_paused = true)]
async fn concurrent_lookups_share_a_refresh_that_outlives_the_first_caller() {
    let cluster = mock(1, &[("t", 3)]);
    let kafka = client(&cluster);
    cluster.inject(Fault::on(Api::Metadata).delay(Duration::from_secs(2)));
    let impatient = timeout(Duration::from_secs(1), kafka.partition_count("t"));
    let patient = join_all((0..50).map(|_| kafka.partition_count("t")));
    let (impatient, counts) = tokio::join!(impatient, patient);

    impatient.unwrap_err();
    assert!(counts.into_iter().all(|count| count.unwrap() == 3));
    assert!(cluster.request_count(Api::Metadata) <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_is_waited_out() {
    let cluster = mock(1, &[("t", 1)]);
    let kafka = client(&cluster);
    cluster.inject(Fault::on(Api::ListOffsets).throttle(Duration::from_secs(40)));
    for _ in 0..2 {
        end_of(&kafka, 0).await.unwrap();
    }
    let requests = cluster.requests(Api::ListOffsets);
    assert_eq!(requests[0].connection(), requests[1].connection());
    assert_eq!((requests[1].time() - requests[0].time()).as_secs(), 40);
    let throttled: Duration = kafka.metrics().brokers().iter().map(|b| b.throttled()).sum();
    assert_eq!(throttled.as_secs(), 40);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_returns_at_once_is_retried_with_backoff() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.move_leader("t", 0, None).unwrap();
    let start = Instant::now();
    let error = end_of(&client(&cluster), 0).await.unwrap_err();

    assert_eq!((error.kind(), start.elapsed().as_secs()), (ErrorKind::Timeout, 60));
    assert_eq!(error.code(), Some(ErrorCode::LEADER_NOT_AVAILABLE));
    assert!((30..100).contains(&cluster.request_count(Api::Metadata)));
}

#[tokio::test(start_paused = true)]
async fn a_dead_cluster_is_dialled_with_backoff() {
    let dials = Arc::new(AtomicUsize::new(0));
    let counter = dials.clone();
    let refuse = move |_, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        std::future::ready(Err::<tokio::io::DuplexStream, _>(std::io::Error::other("refused")))
    };
    let builder = Client::builder().brokers("localhost").connect_timeout(MINUTE);
    builder.connector(refuse).connect().await.unwrap_err();
    assert!((30..100).contains(&dials.load(Ordering::Relaxed)), "{dials:?}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_followed_though_one_broker_lags() {
    for lagging in 1..=3 {
        let cluster = mock(3, &[("t", 1)]);
        let kafka = client_builder(&cluster).brokers(cluster.address(lagging).unwrap());
        let kafka = kafka.build().unwrap();
        end_of(&kafka, 0).await.unwrap();

        cluster.freeze_metadata(lagging).unwrap();
        cluster.move_leader("t", 0, Some(2)).unwrap();
        end_of(&kafka, 0).await.unwrap();
        assert_eq!(cluster.requests(Api::ListOffsets).last().unwrap().broker(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_is_followed_to_its_new_address() {
    let cluster = mock(2, &[("t", 1)]);
    let kafka = client(&cluster);
    end_of(&kafka, 0).await.unwrap();
    let address = cluster.move_broker(1).unwrap();
    end_of(&kafka, 0).await.unwrap();
    assert_eq!(kafka.metrics().brokers()[0].address(), address);
}

#[tokio::test(start_paused = true)]
async fn brokers_that_share_an_address_are_told_apart_by_id() {
    let cluster = mock(2, &[("t", 2)]);
    for broker in [1, 2] {
        cluster.advertise(broker, "balancer.test", 9092).unwrap();
    }
    let (mock, dials) = (cluster.clone(), AtomicUsize::new(0));
    let balance = move |_: String, _: u16| {
        let (near, far) = tokio::io::duplex(1 << 16);
        let broker = 1 + dials.fetch_add(1, Ordering::Relaxed).min(1) as i32;
        std::future::ready(mock.serve(broker, far).map(|()| near))
    };
    let kafka = client_builder(&cluster).brokers("balancer.test").connector(balance);
    let kafka = kafka.build().unwrap();
    for partition in [0, 1] {
        cluster.move_leader("t", partition, 2).unwrap();
        assert_eq!(end_of(&kafka, partition).await.unwrap(), 0);
    }
    let described = kafka.admin().describe_cluster().await.unwrap();
    assert!(described.brokers().iter().map(|it| (it.id(), it.port())).eq([(1, 9092), (2, 9092)]));
}

/// A client whose one bootstrap name leads to whichever broker `target` holds, as DNS would.
fn behind_a_name(cluster: &MockCluster, target: &Arc<AtomicUsize>) -> Client {
    let (mock, target) = (cluster.clone(), target.clone());
    let resolve = move |mut host: String, mut port| {
        if host == "kafka.test" {
            let address = mock.address(target.load(Ordering::Relaxed) as i32).unwrap();
            let (real_host, real_port) = address.rsplit_once(':').unwrap();
            (host, port) = (real_host.to_owned(), real_port.parse().unwrap());
        }
        std::future::ready(mock.connect(&host, port))
    };
    client_builder(cluster).brokers("kafka.test").connector(resolve).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_bootstrap_list_is_used_again_when_every_broker_is_replaced() {
    let cluster = mock(2, &[("t", 1)]);
    let kafka = behind_a_name(&cluster, &Arc::new(AtomicUsize::new(1)));
    end_of(&kafka, 0).await.unwrap();
    for broker in [1, 2] {
        cluster.move_broker(broker).unwrap();
    }
    end_of(&kafka, 0).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_demand_to_bootstrap_again_is_obeyed() {
    let cluster = mock(3, &[("t", 1)]);
    let target = Arc::new(AtomicUsize::new(1));
    let kafka = behind_a_name(&cluster, &target);
    kafka.ping().await.unwrap();

    target.store(3, Ordering::Relaxed);
    cluster.inject(Fault::on(Api::Metadata).error(ErrorCode::REBOOTSTRAP_REQUIRED.number()));
    kafka.partition_count("t").await.unwrap();
    assert_eq!(cluster.requests(Api::Metadata).last().unwrap().broker(), 3);
    let bootstrap = kafka.metrics().brokers().last().unwrap().clone();
    assert_eq!((bootstrap.id(), bootstrap.connects()), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn a_silent_bootstrap_broker_barely_delays_the_others() {
    let cluster = mock(3, &[]);
    for broker in [1, 2] {
        cluster.inject(Fault::on_any().broker(broker).always().hold());
    }
    for _ in 0..5 {
        let start = Instant::now();
        client_builder(&cluster).connect().await.unwrap();
        assert!(start.elapsed() <= Duration::from_secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_advertised_address_is_named() {
    let cluster = mock(1, &[]);
    let mock = cluster.clone();
    let outside = move |host: String, port| {
        std::future::ready(match host.as_str() {
            "inside-the-container" => Err(std::io::Error::other("no such host")),
            _ => mock.connect(&host, port),
        })
    };
    let kafka = client_builder(&cluster).connector(outside).build().unwrap();
    cluster.advertise(1, "inside-the-container", 9092).unwrap();
    let error = kafka.ping().await.unwrap_err();
    assert_says(&error, "inside-the-container:9092");
    assert_says(&error, "advertised.listeners");
}

#[tokio::test(start_paused = true)]
async fn idle_connections_close_and_come_back_on_demand() {
    let cluster = mock(1, &[("t", 1)]);
    let kafka = client(&cluster);
    end_of(&kafka, 0).await.unwrap();
    sleep(Duration::from_secs(179)).await;
    assert_ne!(cluster.connection_count(), 0);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(cluster.connection_count(), 0);
    end_of(&kafka, 0).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn dropping_the_client_closes_its_connections() {
    let cluster = mock(3, &[("t", 3)]);
    let kafka = client(&cluster);
    end_of(&kafka, 2).await.unwrap();
    let start = Instant::now();
    drop(kafka);
    eventually("the connections to close", || cluster.connection_count() == 0).await;
    assert!(start.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn questions_to_a_silent_cluster_end_at_the_api_timeout() {
    let cluster = mock(1, &[("t", 1)]);
    let client = client_builder(&cluster).api_timeout(Duration::from_secs(2)).build().unwrap();
    let _silence = cluster.inject(Fault::on(Api::Metadata).always().hold());
    let start = Instant::now();
    let (count, ping, ready) =
        tokio::join!(client.partition_count("t"), client.ping(), client.ready());
    for outcome in [count.map(drop), ping, ready] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
    }
    assert_eq!(start.elapsed().as_secs(), 2);
}

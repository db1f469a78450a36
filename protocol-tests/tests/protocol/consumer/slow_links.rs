//! Responses that take longer to arrive than the request timeout.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use tracing::Level;

use super::*;
use crate::support::client_builder;
use crate::support::logs::Logs;

const UNLIMITED: usize = 1 << 30;

/// A client whose connections each bring it at most `speed` bytes a second.
fn behind_link(cluster: &MockCluster, speed: &Arc<AtomicUsize>) -> Client {
    let (mock, speed) = (cluster.clone(), speed.clone());
    let connector = move |host: String, port| {
        let (broker, speed) = (mock.connect(&host, port), speed.clone());
        async move {
            let (near, far) = tokio::io::duplex(1 << 20);
            let (mut from_client, mut to_client) = tokio::io::split(far);
            let (mut from_broker, mut to_broker) = tokio::io::split(broker?);
            let down = async move {
                let mut buffer = vec![0; 1 << 16];
                loop {
                    let speed = speed.load(SeqCst);
                    let piece = &mut buffer[..(speed / 10).clamp(1, 1 << 16)];
                    let length @ 1.. = from_broker.read(piece).await? else { return Ok(()) };
                    if speed < UNLIMITED {
                        sleep(Duration::from_secs_f64(length as f64 / speed as f64)).await;
                    }
                    to_client.write_all(&piece[..length]).await?;
                }
            };
            tokio::spawn(async move {
                let _: std::io::Result<()> = tokio::select! {
                    ended = down => ended,
                    ended = tokio::io::copy(&mut from_client, &mut to_broker) => ended.map(drop),
                };
            });
            Ok::<_, std::io::Error>(near)
        }
    };
    client_builder(cluster).connector(connector).build().unwrap()
}

fn last_fetch_size(cluster: &MockCluster) -> i32 {
    fetches(cluster).last().unwrap().1.max_bytes
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_brings_each_record_once_in_fetches_that_shrink_and_grow_back() {
    let (cluster, logs) = (cluster(1, 8), Logs::capture(Level::WARN));
    (0..8).for_each(|partition| append_sized(&cluster, partition, 800, 10_000));
    let speed = Arc::new(AtomicUsize::new(100_000));
    let kafka = behind_link(&cluster, &speed);
    let (consumer, started) = (assigned(&kafka, 0..8).build().unwrap(), Instant::now());

    sleep(Duration::from_secs(5)).await;
    assert!(consumer.status().iter().all(|status| status.lag() == Some(800)));
    let count = read(&consumer, 1000).await.len();
    let best = Duration::from_millis(100) * count as u32;
    assert!(started.elapsed() < best * 11 / 10, "{:?} for {count} records", started.elapsed());
    assert!((100_000..=400_000).contains(&last_fetch_size(&cluster)));
    assert_eq!(kafka.metrics().brokers().iter().map(|it| it.errors()).sum::<u64>(), 0);
    assert_eq!(logs.text().matches("the link is slow").count(), 1, "{}", logs.text());

    speed.store(UNLIMITED, SeqCst);
    let before = fetches(&cluster).len();
    read(&consumer, 6400 - count).await;
    assert!(fetches(&cluster)[before..].iter().any(|(_, fetch)| fetch.max_bytes > 4_000_000));
}

#[tokio::test(start_paused = true)]
async fn a_full_fetch_that_meets_a_link_turned_slow_outlasts_the_timeout_and_the_next_shrinks() {
    let (cluster, logs) = (cluster(1, 8), Logs::capture(Level::WARN));
    let speed = Arc::new(AtomicUsize::new(UNLIMITED));
    let kafka = behind_link(&cluster, &speed);
    let consumer = assigned(&kafka, 0..8).build().unwrap();
    assert_silent(&consumer).await;
    speed.store(100_000, SeqCst);
    (0..8).for_each(|partition| append_sized(&cluster, partition, 200, 10_000));

    read(&consumer, 800).await;
    let broker = kafka.metrics().brokers()[0].clone();
    assert!(broker.errors() == 0 && broker.round_trip_micros().quantile(1.0) > 45_000_000);
    assert!((100_000..=400_000).contains(&last_fetch_size(&cluster)));
    assert_eq!(logs.text().matches("the link is slow").count(), 1, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn one_batch_that_takes_minutes_arrives() {
    let cluster = cluster(1, 1);
    append_sized(&cluster, 0, 1, 1_000_000);
    let consumer = assigned(&behind_link(&cluster, &Arc::new(5000.into())), 0..1).build().unwrap();
    assert_eq!(read(&consumer, 1).await, [0]);
    assert_eq!(fetch_offsets(&cluster, 0).iter().filter(|&&offset| offset == 0).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_only_drips_still_times_out() {
    let cluster = cluster(1, 1);
    let speed = Arc::new(AtomicUsize::new(10_000));
    let kafka = behind_link(&cluster, &speed);
    let consumer = assigned(&kafka, 0..1).build().unwrap();
    assert_silent(&consumer).await;
    speed.store(100, SeqCst);
    append_sized(&cluster, 0, 1, 1_000_000);
    let started = Instant::now();
    eventually("a timeout", || kafka.metrics().brokers()[0].timeouts() > 0).await;
    assert!(started.elapsed() < Duration::from_secs(45), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_slow_to_answer_is_not_a_slow_link() {
    let cluster = cluster(1, 8);
    (0..8).for_each(|partition| append_sized(&cluster, partition, 200, 10_000));
    cluster.inject(milena_mock::Fault::on(Api::Fetch).always().delay(Duration::from_secs(20)));
    read(&reader(&cluster, 0..8), 1200).await;
    assert!(fetches(&cluster)[1..3].iter().all(|(_, fetch)| fetch.max_bytes > 4_000_000));
}

//! What the tests share. Most run on a paused clock against an in-memory mock cluster.

pub(crate) mod logs;
pub(crate) mod long_link;
pub(crate) mod peer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use milena::{Client, ClientBuilder};
use milena_mock::{Fault, MockCluster};

/// Longer than any of the client's own deadlines. On a paused clock, it passes at once.
const PATIENCE: Duration = Duration::from_secs(1200);

/// How soon after another broker has taken over from a silent one the client must be using it.
pub(crate) const RECOVERY: Duration = Duration::from_secs(7);

/// The broker answers nothing from now on, and closes nothing. It stays in the metadata.
pub(crate) fn silence(cluster: &MockCluster, broker: i32) {
    cluster.inject(Fault::on_any().broker(broker).always().hold());
}

/// A cluster without sockets that has these topics, each with its partition count.
pub(crate) fn mock(brokers: usize, topics: &[(&str, i32)]) -> MockCluster {
    let cluster = MockCluster::in_memory(brokers).unwrap();
    for (topic, partitions) in topics {
        cluster.create_topic(topic, *partitions).unwrap();
    }
    cluster
}

/// Each client of a test gets the next seed, so that the test repeats and members differ.
pub(crate) fn client_builder(cluster: &MockCluster) -> ClientBuilder {
    thread_local!(static SEED: AtomicU64 = const { AtomicU64::new(1) });
    let cluster = cluster.clone();
    Client::builder()
        .brokers(cluster.bootstrap())
        .seed(SEED.with(|seed| seed.fetch_add(1, Ordering::Relaxed)))
        .connector(move |host: String, port| std::future::ready(cluster.connect(&host, port)))
}

pub(crate) fn client(cluster: &MockCluster) -> Client {
    client_builder(cluster).build().unwrap()
}

/// Every address leads to `old` until the flag is set, and to `new` from then on.
pub(crate) fn failing_over(old: &MockCluster, new: &MockCluster) -> (Client, Arc<AtomicBool>) {
    let builder = client_builder(old);
    let (clusters, switched) = ([old.clone(), new.clone()], Arc::new(AtomicBool::new(false)));
    let flag = switched.clone();
    let resolve = move |host: String, port| {
        std::future::ready(clusters[usize::from(flag.load(Ordering::Relaxed))].connect(&host, port))
    };
    (builder.connector(resolve).build().unwrap(), switched)
}

/// Turns a hang into a failure.
pub(crate) async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Waits until `condition` holds.
pub(crate) async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    in_time(what, async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Asserts that the error's text has `expected` in it.
#[track_caller]
pub(crate) fn assert_says(error: &milena::Error, expected: &str) {
    assert!(error.to_string().contains(expected), "{error:?} does not say {expected:?}");
}

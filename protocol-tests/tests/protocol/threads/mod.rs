//! Stress on real threads and a real clock. Each test repeats a short round with random settings.
//!
//! `MILENA_STRESS_SECONDS` says for how long. A failure shows the settings of its round last.

mod consumers;
mod handlers;
mod producers;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use fastrand::Rng;
use milena::Client;
use milena_mock::MockCluster;
use tokio::time::{sleep, timeout};

use crate::support::client_builder;

const BROKERS: i32 = 3;
const PARTITIONS: i32 = 6;
const DEFAULT_SECONDS: u64 = 3;
/// Far more than a round takes on a busy machine, and less than the timers that would hide a hang.
const HANG: Duration = Duration::from_secs(50);

/// Runs rounds until the time is up, each with settings that `choose` makes.
fn stress<S: Debug, F: Future<Output = ()>>(choose: fn(&mut Rng) -> S, round: fn(S, Rng) -> F) {
    let seconds = std::env::var("MILENA_STRESS_SECONDS").map(|text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS));
    // With more threads than cores, the system preempts them at any instruction.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(6).enable_time().build().unwrap();
    loop {
        let mut rng = Rng::new();
        let settings = choose(&mut rng);
        println!("{settings:?}");
        let outcome = runtime.block_on(async { timeout(HANG, round(settings, rng)).await });
        outcome.expect("the round hangs");
        if Instant::now() >= end {
            return;
        }
    }
}

/// A client that gets over a cut within milliseconds.
fn hasty_client(cluster: &MockCluster, id: &str) -> Client {
    let backoffs = [
        ("retry.backoff.ms", "1"),
        ("retry.backoff.max.ms", "10"),
        ("reconnect.backoff.ms", "1"),
        ("reconnect.backoff.max.ms", "10"),
    ];
    client_builder(cluster)
        .seed(fastrand::u64(..))
        .set("client.id", id)
        .set_all(backoffs)
        .build()
        .unwrap()
}

/// Cuts the connections of one broker after another, a bounded number of times so that even the
/// slowest machine gets its work done.
async fn cut_connections(cluster: MockCluster, times: usize) {
    for _ in 0..times {
        sleep(Duration::from_millis(fastrand::u64(..20))).await;
        cluster.disconnect(fastrand::i32(1..=BROKERS)).unwrap();
    }
}

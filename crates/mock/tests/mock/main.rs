//! Tests of the mock cluster, through a bare protocol client.

mod controls;
mod dialogues;
mod faults;
mod robustness;
mod shares;
mod timeouts;

use std::time::Duration;

use dialogues::peer::Peer;
use dialogues::requests::Topic;
use milena_mock::MockCluster;

/// Whether other tests use a dialogue's broker at the same time.
const BROKER_IS_SHARED: bool = false;

/// The address of a broker for the dialogues, and what keeps it running.
fn broker() -> (String, MockCluster) {
    let cluster = MockCluster::start(1).unwrap();
    (cluster.bootstrap(), cluster)
}

/// Brokers without sockets, and a topic of two partitions that brokers 1 and 2 lead.
fn cluster(brokers: usize) -> MockCluster {
    let cluster = MockCluster::in_memory(brokers).unwrap();
    cluster.create_topic("t", 2).unwrap();
    cluster
}

fn dial(cluster: &MockCluster, broker: i32) -> std::io::Result<tokio::io::DuplexStream> {
    let address = cluster.address(broker)?;
    let (host, port) = address.split_once(':').unwrap();
    cluster.connect(host, port.parse().unwrap())
}

fn connect(cluster: &MockCluster, broker: i32) -> Peer {
    Peer::over(dial(cluster, broker).unwrap())
}

/// Whether the future is still waiting after a long time on the paused clock.
async fn hangs(future: impl Future) -> bool {
    tokio::time::timeout(Duration::from_secs(3), future).await.is_err()
}

/// The topic of [`cluster`], for versions that go by name.
fn topic() -> Topic {
    Topic { name: "t".into(), id: uuid::Uuid::nil() }
}

//! A host name with several addresses, of which only some lead to the broker.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::{Client, Connector, ErrorKind};
use milena_mock::MockCluster;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::Instant;

use crate::support::{assert_says, client_builder, mock};

const FAULTY: [&str; 5] = ["refuses", "drops-packets", "hangs-up", "says-nothing", "speaks-http"];

/// Every name has these addresses, each named for what it does.
struct Hosts {
    cluster: MockCluster,
    addresses: Vec<&'static str>,
    dialled: Arc<Mutex<Vec<String>>>,
}

impl Connector for Hosts {
    type Stream = DuplexStream;

    async fn addresses(&self, _: &str, _: u16) -> io::Result<Vec<String>> {
        Ok(self.addresses.iter().map(|&address| address.to_owned()).collect())
    }

    async fn connect(&self, host: &str, _: u16) -> io::Result<DuplexStream> {
        // Like the system, it takes a name to mean its first address.
        let address = self.addresses.iter().find(|&&it| it == host).unwrap_or(&self.addresses[0]);
        self.dialled.lock().unwrap().push((*address).to_owned());
        let (near, mut far) = tokio::io::duplex(1 << 16);
        match address.split(' ').next().unwrap() {
            "refuses" => return Err(io::ErrorKind::ConnectionRefused.into()),
            "drops-packets" => std::future::pending().await,
            "hangs-up" => drop(far),
            "speaks-http" => far.write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\n").await?,
            "says-nothing" => drop(tokio::spawn(async move {
                tokio::io::copy(&mut far, &mut tokio::io::sink()).await
            })),
            _ => self.cluster.serve(1, far)?,
        }
        Ok(near)
    }
}

fn behind(addresses: &[&'static str]) -> (Client, Arc<Mutex<Vec<String>>>) {
    let (cluster, dialled) = (mock(1, &[]), Arc::default());
    let builder = client_builder(&cluster);
    let hosts = Hosts { cluster, addresses: addresses.to_vec(), dialled: Arc::clone(&dialled) };
    (builder.connector(hosts).build().unwrap(), dialled)
}

#[tokio::test(start_paused = true)]
async fn any_failure_before_a_connection_is_ready_leads_to_the_next_address() {
    for faulty in FAULTY {
        let (kafka, _) = behind(&[faulty, "refuses", "works"]);
        let start = Instant::now();
        kafka.ping().await.unwrap_or_else(|error| panic!("{faulty}: {error}"));
        assert!(start.elapsed() <= Duration::from_secs(1), "{faulty}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_address_that_worked_is_tried_first_from_then_on() {
    let (kafka, dialled) = behind(&["hangs-up", "works", "refuses"]);
    kafka.ping().await.unwrap();
    dialled.lock().unwrap().clear();
    kafka.admin().list_topics().await.unwrap();
    assert_eq!(*dialled.lock().unwrap(), ["works"]);
}

#[tokio::test(start_paused = true)]
async fn the_error_names_each_address_and_what_it_did() {
    let error = behind(&FAULTY[..4]).0.ping().await.unwrap_err();
    for expected in [
        "broker-1.invalid:9092",
        "at refuses: cannot connect",
        "at drops-packets: no answer within 10s while connecting",
        "at hangs-up: at the first request",
        "at says-nothing: no answer within 10s while asking for the API versions",
    ] {
        assert_says(&error, expected);
    }
    assert!(error.is_retriable());
}

#[tokio::test(start_paused = true)]
async fn more_silent_addresses_than_one_dial_has_time_for_are_passed_in_the_next() {
    let silent = (0..30).map(|number| &*format!("drops-packets {number}").leak());
    let addresses: Vec<_> = silent.chain(["works"]).collect();
    let (kafka, _) = behind(&addresses);
    assert_eq!(kafka.ping().await.unwrap_err().kind(), ErrorKind::Timeout);
    kafka.ping().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_name_without_addresses_is_an_error_that_may_pass() {
    let error = behind(&[]).0.ping().await.unwrap_err();
    assert_says(&error, "has no address");
    assert!(error.is_retriable());
}

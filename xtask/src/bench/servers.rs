//! The servers that the contenders talk to, and their topics.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use kafka_launcher::{Certificate, Certificates, Cluster, Listener, Spec, run};
use serde_json::Value;

use super::catalog::{ROUND_TRIPS_MS, Server};
use super::programs::{self, Program, Resident};
use crate::workspace;

const PROPERTIES: &[(&str, &str)] = &[
    // Deleted topics must go at once, or their pages are written to disk during later runs.
    ("log.segment.delete.delay.ms", "0"),
    ("log.initial.task.delay.ms", "0"),
    // The kernel sizes the socket buffers, so that the broker holds back no client.
    ("socket.send.buffer.bytes", "-1"),
    ("socket.receive.buffer.bytes", "-1"),
    // A transaction that begins before the last one's markers are written waits this long in the
    // broker. The default of 20 ms would be most of every client's time.
    ("add.partitions.to.txn.retry.backoff.ms", "1"),
    // A KIP-848 member hears of its partitions as soon as a classic one.
    ("group.consumer.heartbeat.interval.ms", "100"),
    ("group.consumer.assignor.offload.enable", "false"),
];

pub(super) struct Servers {
    kafka: Cluster,
    certificates: Certificates,
    mock_address: String,
    _mock: Resident,
    /// By their round trips.
    proxies: BTreeMap<u64, Proxy>,
}

/// It stands before a listener of its own, which advertises its address.
struct Proxy {
    process: Resident,
    address: SocketAddr,
    listener: String,
}

impl Proxy {
    fn start(millis: u64) -> Result<Self> {
        let mut process = Resident::start(Command::new(programs::proxy()).arg(millis.to_string()))?;
        let address = process.read_line()?.parse()?;
        Ok(Self { process, address, listener: format!("AWAY{millis}") })
    }
}

impl Servers {
    pub(super) fn start() -> Result<Self> {
        let certificates = Certificates::new(&super::home().join("certificates"))?;
        certificates.issue("broker", Certificate::leaf("ca"))?;
        let spec = Spec::new().for_throughput().tls_listener("TLS", "SSL", &certificates, "broker");
        let spec = PROPERTIES.iter().fold(spec, |spec, (key, value)| spec.property(key, value));
        let proxies = ROUND_TRIPS_MS.into_iter().map(|millis| Ok((millis, Proxy::start(millis)?)));
        let proxies: BTreeMap<_, _> = proxies.collect::<Result<_>>()?;
        let spec = proxies.values().fold(spec, |spec, Proxy { address, listener, .. }| {
            spec.listener(Listener::new(listener, "PLAINTEXT").advertised_port(address.port()))
        });
        let kafka = spec.start(&workspace::kafka_home())?;
        for proxy in proxies.values() {
            proxy.process.write_line(&kafka.listeners()[&proxy.listener])?;
        }
        let mut mock = Resident::start(&mut Command::new(programs::mock()))?;
        Ok(Self { kafka, certificates, mock_address: mock.read_line()?, _mock: mock, proxies })
    }

    /// An address without TLS or delay, for the floor.
    pub(super) fn plain(&self, server: Server) -> String {
        if server == Server::Mock { self.mock_address.clone() } else { self.kafka.bootstrap() }
    }

    /// The arguments that send a job there.
    pub(super) fn arguments(&self, server: Server) -> Vec<String> {
        let (brokers, trust) = match server {
            Server::Kafka | Server::Mock => (self.plain(server), vec![]),
            Server::KafkaAway(millis) => (self.proxies[&millis].address.to_string(), vec![]),
            Server::KafkaOverTls => {
                let trust = vec!["--ca".into(), self.certificates.path("ca.crt")];
                (self.kafka.listeners()["TLS"].clone(), trust)
            }
        };
        [vec!["--brokers".into(), brokers], trust].concat()
    }
}

/// A topic that is deleted when it is dropped.
pub(super) struct Topic {
    broker: String,
    pub(super) name: String,
}

/// What the floor found in a topic.
pub(super) struct Contents(Value);

impl Topic {
    pub(super) fn create(broker: String, partitions: u32) -> Result<Self> {
        let topic = Self { broker, name: unique_name() };
        topic.command(["create", &partitions.to_string()])?;
        Ok(topic)
    }

    /// The offset at which each partition ends, set apart by white space.
    pub(super) fn ends(&self) -> Result<String> {
        self.command(["ends"])
    }

    /// Reads all that came after earlier [`ends`](Self::ends).
    pub(super) fn read_from(&self, ends: &str) -> Result<Contents> {
        let found = self.command(["read"].into_iter().chain(ends.split_whitespace()))?;
        Ok(Contents(serde_json::from_str(&found)?))
    }

    fn command<'a>(&'a self, action: impl IntoIterator<Item = &'a str>) -> Result<String> {
        floor(["topic", &self.broker, &self.name].into_iter().chain(action))
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        if let Err(error) = self.command(["delete"]) {
            eprintln!("cannot delete {}: {error:#}", self.name);
        }
    }
}

impl Contents {
    /// `records`, `checksum`, `batches`, `bytes`, `markers`, or a codec for the records that it compressed.
    pub(super) fn get(&self, name: &str) -> Result<u64> {
        self.0[name].as_u64().with_context(|| format!("no {name} in {}", self.0))
    }
}

pub(super) fn floor<'a>(args: impl IntoIterator<Item = &'a str>) -> Result<String> {
    run(Command::new(Program::Floor.path()).args(args))
}

pub(super) fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("bench-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

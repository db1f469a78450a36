//! What kind of cluster to start.

use std::path::Path;

use anyhow::Result;

use crate::process::Lifetime;
use crate::{Cluster, DEFAULT_VERSION};

/// A description of a cluster.
///
/// One broker is its own controller. Several brokers get a controller in a process of its own,
/// so that it survives whichever of them is killed. Before Kafka 3.5, ZooKeeper takes its place.
/// Broker ids count from 1.
#[derive(Clone, Debug)]
pub struct Spec {
    pub(crate) version: String,
    pub(crate) brokers: u8,
    pub(crate) properties: Vec<(String, String)>,
    pub(crate) listeners: Vec<Listener>,
    /// Each as `name=level`.
    pub(crate) features: Vec<String>,
    /// Each SCRAM user's name and password.
    pub(crate) users: Vec<(String, String)>,
    /// What follows Kafka's own jars, with a colon in front of each entry.
    pub(crate) more_class_path: String,
    pub(crate) jvm_options: Vec<String>,
    pub(crate) for_throughput: bool,
    /// The first broker's id and plaintext port, if they are not left to the launcher.
    pub(crate) first: Option<(i32, u16)>,
}

/// A client listener, beside the plaintext one that every broker has.
#[derive(Clone, Debug)]
pub struct Listener {
    pub(crate) name: String,
    pub(crate) protocol: String,
    pub(crate) advertised_host: String,
    pub(crate) advertised_port: Option<u16>,
}

impl Spec {
    /// One broker of the default release.
    pub fn new() -> Self {
        Self {
            version: DEFAULT_VERSION.to_owned(),
            brokers: 1,
            properties: Vec::new(),
            listeners: Vec::new(),
            features: Vec::new(),
            users: Vec::new(),
            more_class_path: String::new(),
            jvm_options: Vec::new(),
            for_throughput: false,
            first: None,
        }
    }

    /// The Kafka release, as Maven Central names it.
    pub fn version(mut self, version: &str) -> Self {
        self.version = version.to_owned();
        self
    }

    /// The number of brokers. From three on, topics have three replicas and a minimum ISR of two.
    pub fn brokers(mut self, count: u8) -> Self {
        self.brokers = count;
        self
    }

    /// Sets a server property on every node, over any default.
    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties.push((key.to_owned(), value.to_owned()));
        self
    }

    /// Adds a listener on a free port. Configure it with `listener.name.NAME.*` properties.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Lets the brokers load classes from this folder too.
    pub fn class_path(mut self, folder: &Path) -> Self {
        self.more_class_path += &format!(":{}", folder.display());
        self
    }

    /// Fixes the level of a feature, such as `transaction.version`, when storage is formatted.
    pub fn feature(mut self, name: &str, level: u16) -> Self {
        self.features.push(format!("{name}={level}"));
        self
    }

    /// Gives the first broker this id and plaintext port, for tests that expect them. The start
    /// fails if the port is taken.
    pub fn first_broker(mut self, id: i32, port: u16) -> Self {
        self.first = Some((id, port));
        self
    }

    /// Trades a quick start for speed later: the optimising compiler and a larger heap.
    pub fn for_throughput(mut self) -> Self {
        self.for_throughput = true;
        self
    }

    /// Starts a cluster with its files under `home`, and waits until it is ready.
    ///
    /// It stops when it is dropped or this process ends, however that happens.
    pub fn start(&self, home: &Path) -> Result<Cluster> {
        Cluster::start(self, home, Lifetime::Owned)
    }

    /// Starts a cluster that outlives this process, until [`stop_detached`](crate::stop_detached).
    pub fn start_detached(&self, home: &Path) -> Result<Cluster> {
        Cluster::start(self, home, Lifetime::Detached)
    }
}

impl Default for Spec {
    fn default() -> Self {
        Self::new()
    }
}

impl Listener {
    /// A listener with an upper-case name and a security protocol such as `SASL_SSL`.
    pub fn new(name: &str, protocol: &str) -> Self {
        Self {
            name: name.to_owned(),
            protocol: protocol.to_owned(),
            advertised_host: "127.0.0.1".to_owned(),
            advertised_port: None,
        }
    }

    /// The host that clients are told to dial, such as `localhost`. It binds 127.0.0.1 regardless.
    pub fn advertised_host(mut self, host: &str) -> Self {
        self.advertised_host = host.to_owned();
        self
    }

    /// The port that clients are told to dial, for a proxy in front of a cluster of one broker.
    /// [`Cluster::listeners`] still gives the port that the broker binds.
    pub fn advertised_port(mut self, port: u16) -> Self {
        self.advertised_port = Some(port);
        self
    }
}

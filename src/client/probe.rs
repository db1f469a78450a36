//! What `milena doctor` needs beyond the public API: single attempts at chosen addresses, which
//! tell how far they came. It is no part of that API, and may change in any release.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeGroupsRequest, GroupId, MetadataRequest};

use super::Client;
use crate::cluster::{Cluster, CoordinatorKind};
use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};
pub use crate::net::Step;
use crate::net::{Connection, Dialer, Endpoint, ExpectedIds, Trail};
use crate::wire::{self, IdentityRequest};

/// A client's way of connecting, without its retries.
pub struct Probe(Cluster);

/// An address to try.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target(Address);

/// What was found at an address.
pub struct Visit {
    /// The addresses that the host's name has.
    pub addresses: Vec<String>,
    /// The broker's answer, or the step that failed.
    pub outcome: Result<Peer, (Step, Error)>,
}

/// What a broker says of its cluster.
pub struct Peer {
    /// The cluster's id.
    pub cluster_id: Option<String>,
    /// The live brokers by id, each with the address that it advertises if that can be dialled.
    pub brokers: Vec<(i32, Option<Target>)>,
    /// Whether it compares its own id with the one that it is dialled as.
    pub checks_broker_id: bool,
}

/// What the ACLs let this client do with a topic or a group.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    /// Whether it may read.
    pub read: bool,
    /// Whether it may write.
    pub write: bool,
}

impl Probe {
    /// It has the client's settings, certificates and credentials.
    pub fn new(client: &Client) -> Self {
        Self(client.cluster().clone())
    }

    /// A client like `client`, whose only bootstrap address is `target`.
    pub fn narrow(client: &Client, target: &Target) -> Client {
        let dialer = client.cluster.dialer().afresh(&target.0);
        Client { cluster: Cluster::new(dialer, client.cluster.rng(), None), ..client.clone() }
    }

    /// The bootstrap list.
    pub fn bootstrap(&self) -> Vec<Target> {
        self.0.settings().bootstrap.addresses.iter().cloned().map(Target).collect()
    }

    /// Whether connections are encrypted.
    pub fn uses_tls(&self) -> bool {
        self.0.dialer().uses_tls()
    }

    /// The SASL mechanism, if connections log in.
    pub fn mechanism(&self) -> Option<&str> {
        self.0.dialer().sasl().map(|sasl| sasl.name())
    }

    /// The value of `metadata.cluster.check.enable`.
    pub fn checks_ids(&self) -> bool {
        self.0.settings().check_identity
    }

    /// Connects and reads the metadata. With a cluster's id, and perhaps a broker's, it also checks
    /// that the address leads there.
    pub async fn visit(&self, target: &Target, ids: Option<(&str, Option<i32>)>) -> Visit {
        let dialer = self.0.dialer().afresh(&target.0);
        let endpoint = Endpoint { broker: None, address: target.0.clone() };
        let expected = ids.map(|(cluster_id, broker)| ExpectedIds { cluster_id, broker });
        let first = visit(&dialer, &endpoint, expected).await;
        // A listener that wants SASL hangs up, and only the next dial asks whether that is why.
        match dialer.suspects_need_for_sasl() {
            true => visit(&dialer, &endpoint, expected).await,
            false => first,
        }
    }

    /// Finds a group's coordinator, connects to it, and gives its id.
    pub async fn group_coordinator(&self, group: &str) -> Result<i32> {
        self.coordinator(CoordinatorKind::Group, group).await
    }

    /// The same for a transactional id, whose producer is not fenced by it.
    pub async fn transaction_coordinator(&self, id: &str) -> Result<i32> {
        self.coordinator(CoordinatorKind::Transaction, id).await
    }

    async fn coordinator(&self, kind: CoordinatorKind, key: &str) -> Result<i32> {
        let connection = self.0.coordinator(kind, key).connection().await?;
        Ok(connection.endpoint().broker.unwrap_or(-1))
    }

    /// `None` if the broker does not say, as before Kafka 2.3.
    pub async fn topic_access(&self, name: &str) -> Option<Access> {
        let topic = MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)));
        let request = &MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        let ask = |connection: Connection| async move {
            let version = connection.versions().pick_in::<MetadataRequest>(8..)?;
            connection.send(request, version, self.0.settings().request_timeout).await
        };
        Access::from_bits(
            self.0.look_up(ask).await.ok()?.topics.first()?.topic_authorized_operations,
        )
    }

    /// `None` if the broker does not say, as before Kafka 2.3.
    pub async fn group_access(&self, id: &str) -> Option<Access> {
        let connection = self.0.coordinator(CoordinatorKind::Group, id).connection().await.ok()?;
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![GroupId(wire::str_bytes(id))])
            .with_include_authorized_operations(true);
        // Later versions answer only for a classic group that exists.
        let version = connection.versions().pick_in::<DescribeGroupsRequest>(3..=5).ok()?;
        let response = connection.send(&request, version, self.0.settings().request_timeout).await;
        Access::from_bits(response.ok()?.groups.first()?.authorized_operations)
    }
}

async fn visit(dialer: &Dialer, endpoint: &Endpoint, expected: Option<ExpectedIds<'_>>) -> Visit {
    let trail = Trail::default();
    let outcome = match dialer.dial_with_trail(endpoint, expected, &trail).await {
        Ok(connection) => describe(&connection).await.map_err(|error| (Step::Identity, error)),
        Err(error) => Err((trail.furthest(), error)),
    };
    let outcome = outcome.map_err(|(step, error)| match (step, error.kind()) {
        // Only the first request finds a TLS listener, or in TLS 1.3 a refused client certificate.
        (Step::ApiVersions, ErrorKind::Tls) => (Step::Tls, error),
        _ => (step, error),
    });
    Visit { addresses: trail.addresses(), outcome }
}

async fn describe(connection: &Connection) -> Result<Peer> {
    // Unlike the call's own, this error does not repeat the address.
    connection.versions().pick::<MetadataRequest>()?;
    let response = connection.call(&MetadataRequest::default().with_topics(Some(vec![]))).await?;
    Error::check(response.error_code)?;
    let mut brokers: Vec<_> = (response.brokers.iter())
        .map(|it| (it.node_id.0, Address::advertised(&it.host, it.port).map(Target)))
        .collect();
    brokers.sort();
    Ok(Peer {
        cluster_id: response.cluster_id.map(|id| id.to_string()),
        brokers,
        checks_broker_id: connection.versions().pick::<IdentityRequest>().is_ok(),
    })
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Access {
    /// Each operation has the bit of its code. A broker that does not say sets only the sign.
    fn from_bits(bits: i32) -> Option<Self> {
        const READ: i32 = 1 << 3;
        const WRITE: i32 = 1 << 4;
        (bits > 0).then_some(Self { read: bits & READ != 0, write: bits & WRITE != 0 })
    }
}

//! A description of the cluster's brokers and topics.

use std::fmt;

use milena::admin::{ClusterDescription, TopicDescription};

use crate::error::{CodeExt, RDKafkaErrorCode};
use crate::types::RDKafkaRespErr;

/// One broker.
#[derive(Debug)]
pub struct MetadataBroker {
    id: i32,
    host: String,
    port: i32,
}

impl MetadataBroker {
    /// Its id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The host that it announces.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port that it announces.
    pub fn port(&self) -> i32 {
        self.port
    }
}

/// One partition.
pub struct MetadataPartition {
    id: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
}

impl MetadataPartition {
    /// Its number.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The broker that leads it, or -1.
    pub fn leader(&self) -> i32 {
        self.leader.unwrap_or(-1)
    }

    /// An error if it has no leader.
    pub fn error(&self) -> Option<RDKafkaRespErr> {
        self.leader.is_none().then_some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE)
    }

    /// The brokers that hold it.
    pub fn replicas(&self) -> &[i32] {
        &self.replicas
    }

    /// The replicas that are up to date.
    pub fn isr(&self) -> &[i32] {
        &self.isr
    }
}

impl fmt::Debug for MetadataPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("MetadataPartition");
        fields.field("id", &self.id);
        self.error().map(|error| fields.field("error", &error));
        fields.field("leader", &self.leader()).field("replicas", &self.replicas);
        fields.field("isr", &self.isr).finish()
    }
}

/// One topic.
pub struct MetadataTopic {
    name: String,
    error: Option<RDKafkaRespErr>,
    partitions: Vec<MetadataPartition>,
}

impl MetadataTopic {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its partitions, by number. There are none if it has an error.
    pub fn partitions(&self) -> &[MetadataPartition] {
        &self.partitions
    }

    /// Why it could not be described.
    pub fn error(&self) -> Option<RDKafkaRespErr> {
        self.error
    }

    pub(crate) fn described(topic: &TopicDescription) -> Self {
        let partitions = topic.partitions().iter().map(|partition| MetadataPartition {
            id: partition.partition(),
            leader: partition.leader(),
            replicas: partition.replicas().to_vec(),
            isr: partition.in_sync_replicas().to_vec(),
        });
        Self { name: topic.name().to_owned(), error: None, partitions: partitions.collect() }
    }

    pub(crate) fn failed(name: &str, code: RDKafkaErrorCode) -> Self {
        Self { name: name.to_owned(), error: Some(code.to_c()), partitions: Vec::new() }
    }
}

impl fmt::Debug for MetadataTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("MetadataTopic");
        fields.field("name", &self.name);
        self.error.map(|error| fields.field("error", &error));
        fields.field("partitions", &self.partitions).finish()
    }
}

/// The answer of [`Client::fetch_metadata`](crate::client::Client::fetch_metadata).
#[derive(Debug)]
pub struct Metadata {
    orig_broker_name: String,
    orig_broker_id: i32,
    brokers: Vec<MetadataBroker>,
    topics: Vec<MetadataTopic>,
}

impl Metadata {
    /// The id of the broker that takes admin requests, or -1.
    pub fn orig_broker_id(&self) -> i32 {
        self.orig_broker_id
    }

    /// That broker, as `host:port/id`.
    pub fn orig_broker_name(&self) -> &str {
        &self.orig_broker_name
    }

    /// The live brokers.
    pub fn brokers(&self) -> &[MetadataBroker] {
        &self.brokers
    }

    /// The topics that were asked for.
    pub fn topics(&self) -> &[MetadataTopic] {
        &self.topics
    }

    pub(crate) fn new(cluster: &ClusterDescription, topics: Vec<MetadataTopic>) -> Self {
        let brokers = Vec::from_iter(cluster.brokers().iter().map(|broker| MetadataBroker {
            id: broker.id(),
            host: broker.host().to_owned(),
            port: broker.port().into(),
        }));
        let controller = brokers.iter().find(|broker| Some(broker.id) == cluster.controller());
        let (orig_broker_id, orig_broker_name) = match controller.or(brokers.first()) {
            Some(MetadataBroker { id, host, port }) => (*id, format!("{host}:{port}/{id}")),
            None => (-1, String::new()),
        };
        Self { orig_broker_name, orig_broker_id, brokers, topics }
    }
}

//! Telling why a cluster has no coordinator.
//!
//! Coordinators keep their state in internal topics, which a broker creates on first use. With
//! fewer brokers than such a topic's replication factor that fails, and only the broker's log says
//! why. Clients get the same answer as while the topic is being created.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use tokio::time::Instant;

use super::{Cluster, CoordinatorKind};
use crate::error::{Error, ErrorCode};
use crate::net::Connection;
use crate::sync::lock;
use crate::wire::topic_name;

/// Longer than a healthy cluster takes to create an internal topic.
pub(crate) const TIME_TO_CREATE: Duration = Duration::from_secs(5);
/// After so long without a look-up, nobody knows whether the coordinator was missing all along.
const LONGEST_GAP: Duration = Duration::from_secs(30);
const DEFAULT_REPLICATION_FACTOR: usize = 3;

/// An internal topic, and the brokers' property that sets its replication factor.
pub(crate) struct StateTopic {
    name: &'static str,
    property: &'static str,
    /// Its default is 2, with which older brokers refuse to write to a topic of one replica.
    min_isr: Option<&'static str>,
}

impl StateTopic {
    const GROUPS: Self = Self {
        name: "__consumer_offsets",
        property: "offsets.topic.replication.factor",
        min_isr: None,
    };
    const TRANSACTIONS: Self = Self {
        name: "__transaction_state",
        property: "transaction.state.log.replication.factor",
        min_isr: Some("transaction.state.log.min.isr"),
    };
    pub(crate) const SHARE_GROUPS: Self = Self {
        name: "__share_group_state",
        property: "share.coordinator.state.topic.replication.factor",
        min_isr: Some("share.coordinator.state.topic.min.isr"),
    };

    pub(super) fn of(kind: CoordinatorKind) -> Self {
        match kind {
            CoordinatorKind::Group => Self::GROUPS,
            CoordinatorKind::Transaction => Self::TRANSACTIONS,
        }
    }

    /// What to look at, in a cluster of this many brokers.
    pub(crate) fn advice(&self, brokers: usize) -> String {
        let Self { name, property, min_isr } = self;
        if brokers < DEFAULT_REPLICATION_FACTOR {
            let also = min_isr.map(|min_isr| format!(" and {min_isr}=1")).unwrap_or_default();
            format!(
                "if no broker is down, set {property}={}{also} on the brokers, since by default it \
                 takes {DEFAULT_REPLICATION_FACTOR} brokers to create {name}",
                brokers.max(1)
            )
        } else {
            format!(
                "check that each partition of {name} has a leader, and that {property} is no more \
                 than the {brokers} brokers that are up"
            )
        }
    }
}

/// For how long each kind of coordinator has been missing, so that a client warns once.
#[derive(Default)]
pub(super) struct Absences(Mutex<BTreeMap<CoordinatorKind, Absence>>);

struct Absence {
    /// `None` once the warning has been given.
    warn_at: Option<Instant>,
    last_seen: Instant,
}

impl Absences {
    pub(super) fn end(&self, kind: CoordinatorKind) {
        lock(&self.0).remove(&kind);
    }

    /// Notes a look-up that found no coordinator, and says whether it is time for the warning.
    pub(super) fn note(&self, kind: CoordinatorKind, now: Instant) -> bool {
        let new = || Absence { warn_at: Some(now + TIME_TO_CREATE), last_seen: now };
        let mut absences = lock(&self.0);
        let absence = absences.entry(kind).or_insert_with(new);
        if now > absence.last_seen + LONGEST_GAP {
            *absence = new();
        }
        absence.last_seen = now;
        absence.warn_at.take_if(|at| *at <= now).is_some()
    }
}

impl Cluster {
    /// Whether the cluster seems too small to create the topic of share groups. Their members get
    /// no error then, only no partitions, since it is the brokers that look for that coordinator.
    pub(crate) async fn lacks_share_state(&self) -> bool {
        if self.metadata().brokers().count() >= DEFAULT_REPLICATION_FACTOR {
            return false;
        }
        let ask = async |connection: Connection| {
            let topics = [StateTopic::GROUPS, StateTopic::SHARE_GROUPS]
                .map(|it| MetadataRequestTopic::default().with_name(Some(topic_name(it.name))));
            let request = MetadataRequest::default()
                .with_topics(Some(topics.into()))
                .with_allow_auto_topic_creation(false);
            Ok::<_, Error>(connection.call(&request).await?.topics)
        };
        let Ok(topics) = self.look_up(ask).await else { return false };
        let has = |topic: StateTopic, code: ErrorCode| {
            let name = Some(topic_name(topic.name));
            topics.iter().any(|it| it.name == name && it.error_code == code.number())
        };
        // Some services have neither topic, and need none.
        has(StateTopic::GROUPS, ErrorCode::NONE)
            && has(StateTopic::SHARE_GROUPS, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}

//! The settings of a consumer group's member.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Key, Value};

/// How the members of a group agree on who reads what.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member computes the assignment, in a rebalance that all members take part in. Every
    /// broker has it.
    #[default]
    Classic,
    /// The coordinator computes the assignment and moves partitions one member at a time
    /// (KIP-848). It needs Kafka 4.0 or later.
    Consumer,
}

/// A built-in assignor, as `partition.assignment.strategy` names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    Range,
    RoundRobin,
    Sticky,
    CooperativeSticky,
}

#[derive(Debug, Clone)]
pub(crate) struct GroupSettings {
    pub(crate) id: Option<String>,
    pub(crate) instance_id: Option<String>,
    pub(crate) protocol: GroupProtocol,
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    /// Also the rebalance timeout.
    pub(crate) max_poll_interval: Duration,
    /// `None` leaves the choice to the member, which depends on `co_partitioned`.
    pub(crate) strategies: Option<Vec<Strategy>>,
    pub(crate) remote_assignor: Option<String>,
    /// Sets of topics whose partition N must go to one member.
    pub(crate) co_partitioned: Vec<BTreeSet<String>>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            id: None,
            instance_id: None,
            protocol: GroupProtocol::Classic,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            strategies: None,
            remote_assignor: None,
            co_partitioned: Vec::new(),
        }
    }
}

pub(super) const KEYS: &[Key<GroupSettings>] = &[
    Key {
        names: &["group.id"],
        default: "",
        about: "The consumer group. Subscribing and committing need one.",
        apply: |settings, value| {
            settings.id = value.optional();
            Ok(())
        },
    },
    Key {
        names: &["group.instance.id"],
        default: "",
        about: "Makes the consumer a static member, which keeps its partitions over a restart \
                shorter than the session timeout. No two members may share one.",
        apply: |settings, value| {
            settings.instance_id = value.optional();
            Ok(())
        },
    },
    Key {
        names: &["group.protocol"],
        default: "classic",
        about: "`classic`, or `consumer` for assignment by the broker (KIP-848, Kafka 4.0 on).",
        apply: |settings, value| {
            settings.protocol = value.choice(&[
                ("classic", GroupProtocol::Classic),
                ("consumer", GroupProtocol::Consumer),
            ])?;
            Ok(())
        },
    },
    Key {
        names: &["session.timeout.ms"],
        default: "45000",
        about: "How long a member may be out of touch with the coordinator before its partitions \
                are lost. With `group.protocol=consumer` the broker decides that, and this should \
                match its `group.consumer.session.timeout.ms`.",
        apply: |settings, value| value.millis().map(|time| settings.session_timeout = time),
    },
    Key {
        names: &["heartbeat.interval.ms"],
        default: "3000",
        about: "The time between heartbeats, and so how soon a member hears of a rebalance. With \
                `group.protocol=consumer` the broker decides it.",
        apply: |settings, value| value.millis().map(|time| settings.heartbeat_interval = time),
    },
    Key {
        names: &["max.poll.interval.ms"],
        default: "300000",
        about: "How long the application may stay away from the consumer before it gives up its \
                partitions, and how long a rebalance waits for it.",
        apply: |settings, value| value.millis().map(|time| settings.max_poll_interval = time),
    },
    Key {
        names: &["partition.assignment.strategy"],
        default: "range,cooperative-sticky",
        about: "The assignors that a classic member offers, best first: `range`, `roundrobin`, \
                `sticky`, `cooperative-sticky`, or the names of Java's classes. Rebalances are \
                cooperative only if all of them are.",
        apply: |settings, value| {
            let list = value.list().map(strategy).collect::<Result<Vec<_>, _>>()?;
            settings.strategies = Some(list).filter(|list| !list.is_empty());
            Ok(())
        },
    },
    Key {
        names: &["group.remote.assignor"],
        default: "",
        about: "The broker's assignor to ask for with `group.protocol=consumer`: `uniform` or \
                `range` on Apache Kafka.",
        apply: |settings, value| {
            settings.remote_assignor = value.optional();
            Ok(())
        },
    },
];

fn strategy(value: Value<'_>) -> Result<Strategy, String> {
    match value.text().strip_prefix("org.apache.kafka.clients.consumer.") {
        Some(class) => Value::new(class).choice(&[
            ("RangeAssignor", Strategy::Range),
            ("RoundRobinAssignor", Strategy::RoundRobin),
            ("StickyAssignor", Strategy::Sticky),
            ("CooperativeStickyAssignor", Strategy::CooperativeSticky),
        ]),
        None => value.choice(&[
            ("range", Strategy::Range),
            ("roundrobin", Strategy::RoundRobin),
            ("sticky", Strategy::Sticky),
            ("cooperative-sticky", Strategy::CooperativeSticky),
        ]),
    }
}

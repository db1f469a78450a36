//! The `server.properties` of one node.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::node::{Controller, Node};
use crate::{Release, Spec, zookeeper};

const DEFAULTS: &[(&str, &str)] = &[
    // Little memory and few threads.
    ("num.network.threads", "2"),
    ("num.io.threads", "4"),
    ("background.threads", "2"),
    ("group.coordinator.threads", "1"),
    ("log.cleaner.dedupe.buffer.size", "8388608"),
    ("log.index.size.max.bytes", "1048576"),
    ("offsets.topic.num.partitions", "3"),
    ("transaction.state.log.num.partitions", "3"),
    ("share.coordinator.state.topic.num.partitions", "3"),
    // Groups form at once, and tests may choose short timeouts.
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "100"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.min.heartbeat.interval.ms", "50"),
    ("group.consumer.heartbeat.interval.ms", "250"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    ("group.consumer.session.timeout.ms", "15000"),
    ("group.consumer.regex.refresh.interval.ms", "10000"),
    ("group.share.assignment.interval.ms", "0"),
    ("group.share.min.heartbeat.interval.ms", "50"),
    ("group.share.heartbeat.interval.ms", "250"),
    ("group.share.min.session.timeout.ms", "1000"),
    ("group.share.session.timeout.ms", "15000"),
    ("group.share.min.record.lock.duration.ms", "1000"),
    // Failures are noticed, and housekeeping is done, within seconds.
    ("broker.heartbeat.interval.ms", "500"),
    ("replica.lag.time.max.ms", "10000"),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "1000"),
    ("log.cleaner.backoff.ms", "1000"),
    // Tests write records with timestamps from long ago.
    ("log.retention.ms", "-1"),
    ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector"),
    // ACLs can be managed, and bind only authenticated users.
    ("allow.everyone.if.no.acl.found", "true"),
    ("super.users", "User:ANONYMOUS"),
    ("inter.broker.listener.name", "PLAINTEXT"),
];

/// How long a killed broker keeps its partitions.
const SESSION_TIMEOUT_MS: &str = "5000";

pub(crate) fn render(spec: &Spec, release: Release, node: &Node, controller: Controller) -> String {
    if release.uses_zookeeper() && !node.is_broker() {
        return to_text(zookeeper::properties(node, controller.port).into_iter().collect());
    }
    let mut all: BTreeMap<&str, String> =
        DEFAULTS.iter().map(|&(key, value)| (key, value.to_owned())).collect();
    all.insert("log.dirs", node.data_dir().display().to_string());
    all.insert("authorizer.class.name", release.authorizer().to_owned());
    all.extend(membership(spec, release, node, controller));
    all.extend(listeners(spec, node));
    all.extend(replication(spec.brokers));
    if node.is_broker() {
        all.insert("broker.rack", format!("rack-{}", node.id));
    }
    all.extend(spec.properties.iter().map(|(key, value)| (key.as_str(), value.clone())));
    to_text(all)
}

fn membership(
    spec: &Spec,
    release: Release,
    node: &Node,
    Controller { id, port }: Controller,
) -> Vec<(&'static str, String)> {
    if release.uses_zookeeper() {
        return vec![
            ("broker.id", node.id.to_string()),
            ("zookeeper.connect", format!("127.0.0.1:{port}")),
            ("zookeeper.connection.timeout.ms", "120000".to_owned()),
            ("zookeeper.session.timeout.ms", SESSION_TIMEOUT_MS.to_owned()),
        ];
    }
    let roles = [node.is_broker().then_some("broker"), (node.id == id).then_some("controller")];
    let mut properties = vec![
        ("node.id", node.id.to_string()),
        ("process.roles", Vec::from_iter(roles.into_iter().flatten()).join(",")),
        ("controller.quorum.voters", format!("{id}@127.0.0.1:{port}")),
        ("controller.listener.names", "CONTROLLER".to_owned()),
    ];
    if spec.brokers > 1 {
        properties.push(("broker.session.timeout.ms", SESSION_TIMEOUT_MS.to_owned()));
    }
    properties
}

fn to_text(all: BTreeMap<&str, String>) -> String {
    all.iter().fold(String::new(), |mut text, (key, value)| {
        let _ = writeln!(text, "{key}={}", value.replace('\\', "\\\\").replace('\n', "\\n"));
        text
    })
}

fn listeners(spec: &Spec, node: &Node) -> Vec<(&'static str, String)> {
    let (mut bound, mut advertised) = (Vec::new(), Vec::new());
    for (listener, port) in &node.listeners {
        bound.push(format!("{}://127.0.0.1:{}", listener.name, port.number));
        let port = listener.advertised_port.unwrap_or(port.number);
        advertised.push(format!("{}://{}:{port}", listener.name, listener.advertised_host));
    }
    if let Some(port) = &node.controller_port {
        bound.push(format!("CONTROLLER://127.0.0.1:{}", port.number));
    }
    let mut protocols = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT".to_owned();
    for listener in &spec.listeners {
        let _ = write!(protocols, ",{}:{}", listener.name, listener.protocol);
    }

    let mut properties =
        vec![("listeners", bound.join(",")), ("listener.security.protocol.map", protocols)];
    if node.is_broker() {
        properties.push(("advertised.listeners", advertised.join(",")));
    }
    properties
}

fn replication(brokers: u8) -> Vec<(&'static str, String)> {
    let replicas = brokers.min(3);
    let in_sync = if replicas == 3 { 2 } else { 1 };
    vec![
        ("default.replication.factor", replicas.to_string()),
        ("offsets.topic.replication.factor", replicas.to_string()),
        ("transaction.state.log.replication.factor", replicas.to_string()),
        ("share.coordinator.state.topic.replication.factor", replicas.to_string()),
        ("min.insync.replicas", in_sync.to_string()),
        ("transaction.state.log.min.isr", in_sync.to_string()),
        ("share.coordinator.state.topic.min.isr", in_sync.to_string()),
    ]
}

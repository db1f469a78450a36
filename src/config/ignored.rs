//! Properties that other clients' files carry, and that change nothing here.

use super::Key;

#[derive(Debug, Clone, Default)]
pub(crate) struct Ignored;

const fn ignored(names: &'static [&'static str], about: &'static str) -> Key<Ignored> {
    Key { names, default: "", about, apply: |_, _| Ok(()) }
}

pub(super) const KEYS: &[Key<Ignored>] = &[
    ignored(
        &["key.serializer", "value.serializer", "key.deserializer", "value.deserializer"],
        "Keys and values are bytes.",
    ),
    ignored(
        &["schema.registry.url", "basic.auth.credentials.source", "basic.auth.user.info"],
        "These are for a schema registry client, and are never used with a broker.",
    ),
    ignored(
        &["client.dns.lookup", "broker.address.ttl"],
        "A name is resolved on every dial, and each of its addresses is tried.",
    ),
    ignored(&["socket.keepalive.enable", "socket.nagle.disable"], "Both are always on."),
    ignored(
        &["socket.connection.setup.timeout.max.ms"],
        "Every dial has `socket.connection.setup.timeout.ms`.",
    ),
    ignored(
        &["api.version.request", "api.version.fallback.ms", "broker.version.fallback"],
        "Versions are negotiated on every connection.",
    ),
    ignored(
        &["metadata.recovery.strategy", "metadata.recovery.rebootstrap.trigger.ms"],
        "The bootstrap list is tried whenever no known broker answers.",
    ),
    ignored(
        &["debug", "log_level", "log.connection.close"],
        "The application's `tracing` subscriber decides what is logged.",
    ),
    ignored(
        &[
            "enable.metrics.push",
            "metric.reporters",
            "metrics.num.samples",
            "metrics.recording.level",
            "metrics.sample.window.ms",
            "statistics.interval.ms",
        ],
        "Metrics are read with `Client::metrics`.",
    ),
];

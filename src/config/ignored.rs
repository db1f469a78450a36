//! Properties of the Java client and of librdkafka that change nothing here.

use super::Key;

#[derive(Debug, Clone, Default)]
pub(crate) struct Ignored;

const fn ignored(names: &'static [&'static str], about: &'static str) -> Key<Ignored> {
    Key { names, default: "", about, apply: |_, _| Ok(()) }
}

/// A row whose other values than its default would change what the other client does with records.
macro_rules! noticed {
    ($($name:literal)|+, $default:literal, $about:literal) => {
        Key {
            names: &[$($name),+],
            default: $default,
            about: concat!($about, " Another value gets a warning."),
            apply: |_, value| {
                if !value.text().is_empty() && !value.text().eq_ignore_ascii_case($default) {
                    tracing::warn!("{} is ignored. {}", [$($name),+].join(" or "), $about);
                }
                Ok(())
            },
        }
    };
}

pub(super) const KEYS: &[Key<Ignored>] = &[
    ignored(
        &["key.serializer", "value.serializer", "key.deserializer", "value.deserializer"],
        "Codecs are chosen in code.",
    ),
    ignored(
        &["client.dns.lookup", "broker.address.ttl", "bootstrap.resolve.timeout.ms"],
        "A name is resolved on every dial, and each of its addresses is tried.",
    ),
    ignored(&["socket.keepalive.enable", "socket.nagle.disable"], "Both are always on."),
    ignored(
        &["socket.connection.setup.timeout.max.ms", "api.version.request.timeout.ms"],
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
        &["debug", "log_level", "log.connection.close", "log.queue", "log.thread.name"],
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
    ignored(
        &["client.software.name", "client.software.version"],
        "Brokers are told `milena` and its version.",
    ),
    ignored(
        &[
            "buffer.memory.allocation.strategy",
            "internal.throw.on.fetch.stable.offset.unsupported",
            "partitioner.adaptive.partitioning.enable",
            "partitioner.availability.timeout.ms",
            "partitioner.rack.aware",
        ],
        "These tune the Java client's internals.",
    ),
    ignored(
        &[
            "builtin.features",
            "coordinator.query.interval.ms",
            "delivery.report.only.error",
            "enable.random.seed",
            "enable.sparse.connections",
            "enabled_events",
            "fetch.error.backoff.ms",
            "fetch.queue.backoff.ms",
            "group.protocol.type",
            "internal.termination.signal",
            "message.copy.max.bytes",
            "queue.buffering.backpressure.threshold",
            "queued.min.messages",
            "queuing.strategy",
            "socket.max.fails",
            "sticky.partitioning.linger.ms",
            "test.mock.broker.rtt",
            "test.mock.num.brokers",
            "topic.metadata.refresh.fast.interval.ms",
            "topic.metadata.refresh.sparse",
            "topic.request.timeout.ms",
        ],
        "These tune librdkafka's internals.",
    ),
    ignored(
        &[
            "auto.commit.enable",
            "consume.callback.max.messages",
            "metadata.request.timeout.ms",
            "offset.store.method",
            "offset.store.path",
            "offset.store.sync.interval.ms",
            "produce.offset.report",
            "reconnect.backoff.jitter.ms",
            "socket.blocking.max.ms",
            "topic.auto.commit.interval.ms",
            "topic.enable.auto.commit",
            "topic.metadata.refresh.fast.cnt",
        ],
        "librdkafka no longer uses these, or only in its legacy consumer.",
    ),
    ignored(&["enable.auto.offset.store"], "`commit.guarantee` decides what is committed."),
    ignored(
        &["share.acknowledgement.mode"],
        "A share consumer accepts only the records that the application does.",
    ),
    ignored(
        &["config.providers"],
        "In a file, a value with a placeholder for one of these is an error.",
    ),
    ignored(
        &[
            "ssl.keymanager.algorithm",
            "ssl.secure.random.implementation",
            "ssl.ca.certificate.stores",
        ],
        "These choose among the parts of Java or Windows that do the same thing.",
    ),
    ignored(
        &["sasl.kerberos.kinit.cmd", "sasl.kerberos.min.time.before.relogin"],
        "No command is run. Tickets are fetched when they are needed, and renewed before they end.",
    ),
    ignored(
        &[
            "sasl.oauthbearer.jwt.validator.class",
            "sasl.oauthbearer.scope.claim.name",
            "sasl.oauthbearer.sub.claim.name",
            "sasl.oauthbearer.allow.unverified.audience",
            "sasl.oauthbearer.allow.unverified.issuer",
            "sasl.oauthbearer.clock.skew.seconds",
            "sasl.oauthbearer.expected.audience",
            "sasl.oauthbearer.expected.issuer",
            "sasl.oauthbearer.jwks.endpoint.url",
            "sasl.oauthbearer.jwks.endpoint.refresh.ms",
            "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms",
            "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms",
        ],
        "It is the broker that checks a token.",
    ),
    ignored(
        &[
            "ssl.client.auth",
            "ssl.principal.mapping.rules",
            "sasl.enabled.mechanisms",
            "sasl.kerberos.principal.to.local.rules",
            "sasl.mechanism.controller.protocol",
            "sasl.mechanism.inter.broker.protocol",
            "sasl.server.callback.handler.class",
            "security.inter.broker.protocol",
        ],
        "These are a broker's, and are often copied into a client's file.",
    ),
    noticed!("exclude.internal.topics", "true", "A pattern never matches an internal topic."),
    noticed!("bootstrap.controllers", "", "Only brokers are contacted."),
    noticed!("interceptor.classes" | "plugin.library.paths", "", "Interceptors cannot run here."),
    ignored(
        &[
            "background_event_cb",
            "closesocket_cb",
            "connect_cb",
            "consume_cb",
            "default_topic_conf",
            "dr_cb",
            "dr_msg_cb",
            "error_cb",
            "interceptors",
            "log_cb",
            "msg_order_cmp",
            "oauthbearer_token_refresh_cb",
            "offset_commit_cb",
            "opaque",
            "open_cb",
            "partitioner_cb",
            "rebalance_cb",
            "resolve_cb",
            "socket_cb",
            "stats_cb",
            "throttle_cb",
        ],
        "These take a C pointer, which no text can be.",
    ),
];

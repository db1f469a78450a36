//! Every property of librdkafka 2.16, and how this crate supports it.

use Support::{Harmless, Honoured, Passed, Refused};

use super::value::Kind::{self, Acks, Bool, Flags, Float, Int, OneOf, Pointer, Text};

pub(super) struct Key {
    /// The name, and then any aliases.
    pub(super) names: &'static [&'static str],
    pub(super) kind: Kind,
    pub(super) default: &'static str,
    pub(super) support: Support,
}

#[derive(Clone, Copy)]
pub(super) enum Support {
    /// milena takes it by the same name.
    Passed,
    /// This crate acts on it. The text says how that differs, if it does.
    Honoured(&'static str),
    /// It is accepted and has no effect. The text says why.
    Harmless(&'static str),
    /// Any value but the default is an error.
    Refused(&'static str),
}

/// Which clients a property applies to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    Producer,
    Consumer,
    Tls,
    Password,
    Bearer,
    Oidc,
    Kerberos,
}

pub(super) const SECTIONS: [(Scope, &[Key]); 8] = [
    (Scope::All, ALL),
    (Scope::Producer, PRODUCER),
    (Scope::Consumer, CONSUMER),
    (Scope::Tls, TLS),
    (Scope::Password, PASSWORD),
    (Scope::Bearer, BEARER),
    (Scope::Oidc, OIDC),
    (Scope::Kerberos, KERBEROS),
];

/// These may also be written with `topic.` in front.
const TOPIC_PROPERTIES: &str = "acks auto.commit.enable auto.offset.reset compression.codec \
    compression.level compression.type consume.callback.max.messages delivery.timeout.ms \
    message.timeout.ms offset.store.method offset.store.path offset.store.sync.interval.ms \
    partitioner produce.offset.report queuing.strategy request.required.acks request.timeout.ms";

pub(super) fn find(name: &str) -> Option<&'static Key> {
    let name = match name.strip_prefix("topic.") {
        Some("enable.auto.commit") => "auto.commit.enable",
        Some(rest) if TOPIC_PROPERTIES.split(' ').any(|key| key == rest) => rest,
        _ => name,
    };
    SECTIONS.iter().flat_map(|(_, keys)| *keys).find(|key| key.names.contains(&name))
}

macro_rules! keys {
    ($($($name:literal)|+, $kind:expr, $default:expr, $support:expr;)*) => {
        &[$(Key { names: &[$($name),+], kind: $kind, default: $default, support: $support },)*]
    };
}

const MAX: i64 = i32::MAX as i64;
const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
const BILLION: i64 = 1_000_000_000;

const AS_LIBRDKAFKA: Support = Honoured("");
const INTERNAL: Support = Harmless("It tunes librdkafka's internals.");
const OBSOLETE: Support = Harmless("librdkafka no longer uses it.");
const VERSIONS: Support = Harmless("Brokers are always asked for their versions.");
const LEGACY: Support = Harmless("It belongs to the legacy consumer, which rdkafka does not use.");
const SHARE: Support = Harmless("It belongs to share consumers, which rdkafka does not have.");
const SOFTWARE: Support = Harmless("Brokers are told `milena` and its version.");
const C_ONLY: Support = Refused("It takes a C pointer.");
const OPENSSL: Support = Refused("It belongs to OpenSSL.");

#[cfg(not(feature = "gssapi"))]
const FEATURES: &str =
    "gzip,snappy,ssl,sasl,regex,lz4,sasl_plain,sasl_scram,zstd,sasl_oauthbearer,http,oidc";
#[cfg(feature = "gssapi")]
const FEATURES: &str = "gzip,snappy,ssl,sasl,regex,lz4,sasl_gssapi,sasl_plain,sasl_scram,zstd,\
    sasl_oauthbearer,http,oidc";
const DEBUG_CONTEXTS: &str = "generic broker topic metadata feature queue msg protocol cgrp \
    security fetch interceptor plugin consumer admin eos mock assignor conf telemetry all";

const ALL: &[Key] = keys! {
    "allow.auto.create.topics", Bool, "false", Honoured("True by default but for consumers.");
    "api.version.fallback.ms", Int(0, 7 * DAY), "0", VERSIONS;
    "api.version.request", Bool, "true", VERSIONS;
    "api.version.request.timeout.ms", Int(1, 300_000), "10000",
        Harmless("`socket.connection.setup.timeout.ms` covers it.");
    "background_event_cb", Pointer, "", C_ONLY;
    "bootstrap.servers" | "metadata.broker.list", Text, "", AS_LIBRDKAFKA;
    "broker.address.family", OneOf("any v4 v6"), "any", Passed;
    "broker.address.ttl", Int(0, DAY), "1000", Harmless("Hosts are resolved at every dial.");
    "broker.version.fallback", Text, "0.10.0", VERSIONS;
    "builtin.features", Flags(FEATURES), FEATURES,
        Honoured("It has `sasl_gssapi` with the `gssapi` feature, and never `plugins`.");
    "client.dns.lookup", OneOf("use_all_dns_ips resolve_canonical_bootstrap_servers_only"),
        "use_all_dns_ips",
        Harmless("Every address is tried, and Kerberos finds canonical names itself.");
    "client.id", Text, "rdkafka", Passed;
    "client.rack", Text, "", Passed;
    "client.software.name", Text, "", SOFTWARE;
    "client.software.version", Text, "", SOFTWARE;
    "closesocket_cb", Pointer, "", C_ONLY;
    "connect_cb", Pointer, "", C_ONLY;
    "connections.max.idle.ms", Int(0, MAX), "0", Passed;
    "debug", Flags(DEBUG_CONTEXTS), "",
        Honoured("Any value logs rebalances. milena's details are `tracing` events.");
    "default_topic_conf", Pointer, "", C_ONLY;
    "enable.metrics.push", Bool, "true", Harmless("No telemetry is sent to brokers.");
    "enable.random.seed", Bool, "true", INTERNAL;
    "enable.sparse.connections", Bool, "true", Harmless("Connections are made on demand.");
    "enabled_events", Int(0, MAX), "0", INTERNAL;
    "error_cb", Pointer, "", C_ONLY;
    "interceptors", Pointer, "", C_ONLY;
    "internal.termination.signal", Int(0, 128), "0", INTERNAL;
    "log.connection.close", Bool, "true", Harmless("An idle connection's end is never logged.");
    "log.queue", Bool, "false", Harmless("Log lines always wait for a poll, as in rdkafka.");
    "log.thread.name", Bool, "true", INTERNAL;
    "log_cb", Pointer, "", C_ONLY;
    "log_level", Int(0, 7), "6", Harmless("`ClientConfig::log_level` decides, as in rdkafka.");
    "message.copy.max.bytes", Int(0, BILLION), "65535", INTERNAL;
    "message.max.bytes", Int(1000, BILLION), "1000000", AS_LIBRDKAFKA;
    "metadata.max.age.ms", Int(1, DAY), "900000", Harmless("Metadata is kept until replaced.");
    "metadata.recovery.rebootstrap.trigger.ms", Int(0, MAX), "300000", INTERNAL;
    "metadata.recovery.strategy", OneOf("none rebootstrap"), "rebootstrap",
        Harmless("The bootstrap addresses are always tried when no known broker answers.");
    "metadata.request.timeout.ms", Int(10, 900_000), "10", OBSOLETE;
    "opaque", Pointer, "", C_ONLY;
    "open_cb", Pointer, "", C_ONLY;
    "plugin.library.paths", Text, "", Refused("Plugins are C libraries.");
    "receive.message.max.bytes", Int(1000, MAX), "100000000", Passed;
    "reconnect.backoff.jitter.ms", Int(0, HOUR), "0", OBSOLETE;
    "reconnect.backoff.max.ms", Int(0, HOUR), "10000", Passed;
    "reconnect.backoff.ms", Int(0, HOUR), "100", Passed;
    "resolve_cb", Pointer, "", C_ONLY;
    "retry.backoff.max.ms", Int(1, 300_000), "1000", Passed;
    "retry.backoff.ms", Int(1, 300_000), "100", Passed;
    "sasl.mechanisms" | "sasl.mechanism", Text, "GSSAPI",
        Honoured("`GSSAPI` needs the `gssapi` feature. `aws-credentials` adds `AWS_MSK_IAM`.");
    "security.protocol", OneOf("plaintext ssl sasl_plaintext sasl_ssl"), "plaintext", Passed;
    "socket.blocking.max.ms", Int(1, 60_000), "1000", OBSOLETE;
    "socket.connection.setup.timeout.ms", Int(1000, MAX), "30000", Passed;
    "socket.keepalive.enable", Bool, "false", Harmless("Keep-alives are always on.");
    "socket.max.fails", Int(0, 1_000_000), "1", Harmless("One timeout closes a connection.");
    "socket.nagle.disable", Bool, "true", Harmless("Nagle's algorithm is always off.");
    "socket.receive.buffer.bytes", Int(0, 100_000_000), "0", Passed;
    "socket.send.buffer.bytes", Int(0, 100_000_000), "0", Passed;
    "socket.timeout.ms", Int(10, 300_000), "60000", Passed;
    "socket_cb", Pointer, "", C_ONLY;
    "statistics.interval.ms", Int(0, DAY), "0", AS_LIBRDKAFKA;
    "stats_cb", Pointer, "", C_ONLY;
    "test.mock.broker.rtt", Int(0, HOUR), "0", AS_LIBRDKAFKA;
    "test.mock.num.brokers", Int(0, 10_000), "0", AS_LIBRDKAFKA;
    "throttle_cb", Pointer, "", C_ONLY;
    "topic.blacklist", Text, "", Passed;
    "topic.metadata.propagation.max.ms", Int(0, HOUR), "30000", Passed;
    "topic.metadata.refresh.fast.cnt", Int(0, 1000), "10", OBSOLETE;
    "topic.metadata.refresh.fast.interval.ms", Int(1, 60_000), "100",
        Harmless("`retry.backoff.ms` paces the search for a leader.");
    "topic.metadata.refresh.interval.ms", Int(-1, HOUR), "300000", AS_LIBRDKAFKA;
    "topic.metadata.refresh.sparse", Bool, "true", Harmless("Only topics in use are asked for.");
};

const PARTITIONERS: &str =
    "random consistent consistent_random murmur2 murmur2_random fnv1a fnv1a_random";

const PRODUCER: &[Key] = keys! {
    "batch.num.messages", Int(1, 1_000_000), "10000", Passed;
    "batch.size", Int(1, MAX), "1000000", Passed;
    "compression.codec" | "compression.type", OneOf("none gzip snappy lz4 zstd"), "none", Passed;
    "compression.level", Int(-1, 12), "-1", Honoured("zstd stops at 4, and lz4 has one level.");
    "delivery.report.only.error", Bool, "false", Honoured("`FutureProducer` reports everything.");
    "dr_cb", Pointer, "", C_ONLY;
    "dr_msg_cb", Pointer, "", C_ONLY;
    "enable.gapless.guarantee", Bool, "false", AS_LIBRDKAFKA;
    "enable.idempotence", Bool, "false", Passed;
    "max.in.flight.requests.per.connection" | "max.in.flight", Int(1, 1_000_000), "1000000",
        Honoured("More than 1000 counts as 1000. At 1, retries keep their order.");
    "message.send.max.retries" | "retries", Int(0, MAX), "2147483647", Passed;
    "message.timeout.ms" | "delivery.timeout.ms", Int(0, MAX), "300000",
        Honoured("Less than 500 counts as 500. librdkafka looks once a second.");
    "msg_order_cmp", Pointer, "", C_ONLY;
    "partitioner", OneOf(PARTITIONERS), "consistent_random", Passed;
    "partitioner_cb", Pointer, "", C_ONLY;
    "produce.offset.report", Bool, "false", OBSOLETE;
    "queue.buffering.backpressure.threshold", Int(1, 1_000_000), "1", INTERNAL;
    "queue.buffering.max.kbytes", Int(1, MAX), "1048576", AS_LIBRDKAFKA;
    "queue.buffering.max.messages", Int(0, MAX), "100000", AS_LIBRDKAFKA;
    "queue.buffering.max.ms" | "linger.ms", Float(0.0, 900_000.0), "5", Passed;
    "queuing.strategy", OneOf("fifo lifo"), "fifo", Harmless("Messages are sent in order.");
    "request.required.acks" | "acks", Acks, "-1", Honoured("More than 1 counts as `all`.");
    "request.timeout.ms", Int(1, 900_000), "30000",
        Harmless("A broker may wait nine tenths of `socket.timeout.ms` for its replicas.");
    "sticky.partitioning.linger.ms", Int(0, 900_000), "10",
        Honoured("0 turns stickiness off. Otherwise it lasts for one batch.");
    "transaction.timeout.ms", Int(1000, MAX), "60000", Passed;
    "transactional.id", Text, "", Passed;
};

const FETCH_QUEUE: Support = Harmless("`queued.max.messages.kbytes` alone limits prefetching.");

const CONSUMER: &[Key] = keys! {
    "auto.commit.enable", Bool, "true", LEGACY;
    "auto.commit.interval.ms", Int(0, DAY), "5000", AS_LIBRDKAFKA;
    "auto.offset.reset", OneOf("smallest|earliest|beginning largest|latest|end error"), "largest",
        Passed;
    "check.crcs", Bool, "false", Passed;
    "consume.callback.max.messages", Int(0, 1_000_000), "0", LEGACY;
    "consume_cb", Pointer, "", C_ONLY;
    "coordinator.query.interval.ms", Int(1, HOUR), "600000",
        Harmless("The coordinator is looked up again when it fails or moves.");
    "enable.auto.commit", Bool, "true", AS_LIBRDKAFKA;
    "enable.auto.offset.store", Bool, "true", AS_LIBRDKAFKA;
    "enable.partition.eof", Bool, "false", Passed;
    "fetch.error.backoff.ms", Int(0, 300_000), "500",
        Honoured("It paces fetches of an unreadable batch, and `retry.backoff.ms` the others.");
    "fetch.max.bytes", Int(0, 2_147_483_135), "52428800", Passed;
    "fetch.message.max.bytes" | "max.partition.fetch.bytes", Int(1, BILLION), "1048576", Passed;
    "fetch.min.bytes", Int(0, MAX), "1", Passed;
    "fetch.queue.backoff.ms", Int(0, 300_000), "1000", FETCH_QUEUE;
    "fetch.wait.max.ms", Int(0, 300_000), "500", Passed;
    "group.id", Text, "", Passed;
    "group.instance.id", Text, "", Passed;
    "group.protocol", OneOf("classic consumer"), "classic", Passed;
    "group.protocol.type", Text, "consumer", Harmless("Every group's type is `consumer`.");
    "group.remote.assignor", Text, "", AS_LIBRDKAFKA;
    "heartbeat.interval.ms", Int(1, HOUR), "3000",
        Honoured("One as long as the session timeout becomes a third of that.");
    "isolation.level", OneOf("read_uncommitted read_committed"), "read_committed", Passed;
    "max.poll.interval.ms", Int(1, DAY), "300000", Passed;
    "max.poll.records", Int(1, MAX), "500", SHARE;
    "offset.store.method", OneOf("none file broker"), "broker", LEGACY;
    "offset.store.path", Text, ".", LEGACY;
    "offset.store.sync.interval.ms", Int(-1, DAY), "-1", LEGACY;
    "offset_commit_cb", Pointer, "", C_ONLY;
    "partition.assignment.strategy", Text, "range,roundrobin", AS_LIBRDKAFKA;
    "queued.max.messages.kbytes", Int(1, 2_097_151), "65536", Passed;
    "queued.min.messages", Int(1, 10_000_000), "100000", FETCH_QUEUE;
    "rebalance_cb", Pointer, "", C_ONLY;
    "session.timeout.ms", Int(1, HOUR), "45000", AS_LIBRDKAFKA;
    "share.acknowledgement.mode", Text, "implicit", SHARE;
    "topic.auto.commit.interval.ms", Int(10, DAY), "60000", LEGACY;
};

const TLS: &[Key] = keys! {
    "enable.ssl.certificate.verification", Bool, "true", Passed;
    "ssl.ca.certificate.stores", Text, "Root", Harmless("Only the system's roots are used.");
    "ssl.ca.location", Text, "", Passed;
    "ssl.ca.pem", Text, "", Passed;
    "ssl.certificate.location", Text, "", Passed;
    "ssl.certificate.pem", Text, "", Passed;
    "ssl.certificate.verify_cb", Pointer, "", C_ONLY;
    "ssl.cipher.suites", Text, "",
        Honoured("TLS 1.2 has only the suites with ECDHE and AES-GCM or ChaCha20.");
    "ssl.crl.location", Text, "", Passed;
    "ssl.curves.list", Text, "", Harmless("rustls chooses among X25519, P-256 and P-384.");
    "ssl.endpoint.identification.algorithm", OneOf("none https"), "https", Passed;
    "ssl.engine.id", Text, "dynamic", OPENSSL;
    "ssl.engine.location", Text, "", OPENSSL;
    "ssl.key.location", Text, "", Passed;
    "ssl.key.password", Text, "", AS_LIBRDKAFKA;
    "ssl.key.pem", Text, "", Passed;
    "ssl.keystore.location", Text, "", Passed;
    "ssl.keystore.password", Text, "", AS_LIBRDKAFKA;
    "ssl.providers", Text, "", Harmless("Old ciphers of key stores are read without providers.");
    "ssl.sigalgs.list", Text, "", Harmless("rustls offers none with SHA-1 or MD5.");
    "ssl_ca", Pointer, "", C_ONLY;
    "ssl_certificate", Pointer, "", C_ONLY;
    "ssl_engine_callback_data", Pointer, "", C_ONLY;
    "ssl_key", Pointer, "", C_ONLY;
};

const PASSWORD: &[Key] = keys! {
    "sasl.password", Text, "", Passed;
    "sasl.username", Text, "", Passed;
};

const BEARER: &[Key] = keys! {
    "enable.sasl.oauthbearer.unsecure.jwt", Bool, "false", AS_LIBRDKAFKA;
    "oauthbearer_token_refresh_cb", Pointer, "", C_ONLY;
    "sasl.oauthbearer.config", Text, "", AS_LIBRDKAFKA;
    "sasl.oauthbearer.method", OneOf("default oidc"), "default",
        Honoured("`oidc` needs the `curl` feature.");
};

const OIDC: &[Key] = keys! {
    "https.ca.location", Text, "", Passed;
    "https.ca.pem", Text, "", Passed;
    "sasl.oauthbearer.assertion.algorithm", OneOf("RS256 ES256"), "RS256", Passed;
    "sasl.oauthbearer.assertion.claim.aud", Text, "", Passed;
    "sasl.oauthbearer.assertion.claim.exp.seconds", Int(1, MAX), "300", Passed;
    "sasl.oauthbearer.assertion.claim.iss", Text, "", Passed;
    "sasl.oauthbearer.assertion.claim.jti.include", Bool, "false", Passed;
    "sasl.oauthbearer.assertion.claim.nbf.seconds", Int(0, MAX), "60", Passed;
    "sasl.oauthbearer.assertion.claim.sub", Text, "", Passed;
    "sasl.oauthbearer.assertion.file", Text, "", Passed;
    "sasl.oauthbearer.assertion.jwt.template.file", Text, "", Passed;
    "sasl.oauthbearer.assertion.private.key.file", Text, "", Passed;
    "sasl.oauthbearer.assertion.private.key.passphrase", Text, "", Passed;
    "sasl.oauthbearer.assertion.private.key.pem", Text, "", Passed;
    "sasl.oauthbearer.client.id" | "sasl.oauthbearer.client.credentials.client.id", Text, "",
        Passed;
    "sasl.oauthbearer.client.secret" | "sasl.oauthbearer.client.credentials.client.secret", Text,
        "", Passed;
    "sasl.oauthbearer.extensions", Text, "", Passed;
    "sasl.oauthbearer.grant.type",
        OneOf("client_credentials urn:ietf:params:oauth:grant-type:jwt-bearer"),
        "client_credentials", Passed;
    "sasl.oauthbearer.metadata.authentication.type", OneOf("none azure_imds aws_iam"), "none",
        Passed;
    "sasl.oauthbearer.scope", Text, "", Passed;
    "sasl.oauthbearer.sub.claim.name", Text, "sub", Harmless("Only the broker reads the subject.");
    "sasl.oauthbearer.token.endpoint.url", Text, "", Passed;
};

const KERBEROS: &[Key] = keys! {
    "sasl.kerberos.keytab", Text, "", Passed;
    "sasl.kerberos.kinit.cmd", Text, "",
        Harmless("No command is run. Tickets come from the keytab, or else the credential cache.");
    "sasl.kerberos.min.time.before.relogin", Int(0, DAY), "60000",
        Harmless("Tickets are renewed before they end.");
    "sasl.kerberos.principal", Text, "kafkaclient", Passed;
    "sasl.kerberos.service.name", Text, "kafka", Passed;
};

//! Setting up a [`Client`].

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::Client;
use crate::cluster::Cluster;
use crate::config::{Config, Value, bounded};
use crate::error::{Error, Result};
use crate::net::{Connector, Dialer, DynConnector, SecurityChoices, Tcp};
use crate::sync::RuntimeThread;

/// The settings for a new [`Client`]. A bad setting is reported by [`build`](Self::build) or
/// [`connect`](Self::connect).
///
/// ```no_run
/// # async fn example() -> milena::Result<()> {
/// let kafka = milena::Client::builder()
///     .brokers("kafka-1:9092,kafka-2:9092")
///     .client_id("billing")
///     .set("compression.type", "zstd") // The default for this client's producers.
///     .load_env() // `KAFKA_*` variables override the lines above.
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[doc(alias = "ClientConfig")]
#[must_use]
pub struct ClientBuilder {
    pub(super) config: Config,
    pub(super) security: SecurityChoices,
    connector: Option<Arc<dyn DynConnector>>,
    runtime: Runtime,
    propagates_traces: bool,
    first_error: Option<Error>,
}

/// Where the client's tasks run.
enum Runtime {
    Current,
    Given(Handle),
    DedicatedThread,
}

impl From<Config> for ClientBuilder {
    fn from(config: Config) -> Self {
        let security = SecurityChoices::default();
        Self {
            config,
            security,
            connector: None,
            runtime: Runtime::Current,
            propagates_traces: false,
            first_error: None,
        }
    }
}

impl ClientBuilder {
    /// The brokers to ask for the rest of the cluster: a comma-separated list of `host:port`.
    #[doc(alias("bootstrap.servers", "metadata.broker.list"))]
    pub fn brokers(self, brokers: impl AsRef<str>) -> Self {
        self.configure(|config| config.client.set_brokers(brokers.as_ref()))
    }

    /// The name that brokers use in logs, metrics and quotas. The default is `milena`.
    #[doc(alias = "client.id")]
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.config.client.client_id = id.into();
        self
    }

    /// Where this client runs, so that its consumers can fetch from the nearest replica.
    #[doc(alias = "client.rack")]
    pub fn rack(mut self, rack: impl AsRef<str>) -> Self {
        self.config.client.rack = Value::new(rack.as_ref()).optional();
        self
    }

    /// The time for DNS, TCP, TLS and SASL together. The default is 10 seconds.
    #[doc(alias = "socket.connection.setup.timeout.ms")]
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.config.client.connect_timeout = bounded(timeout);
        self
    }

    /// How long a broker may take over one request. The default is 30 seconds.
    #[doc(alias("request.timeout.ms", "socket.timeout.ms"))]
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.config.client.request_timeout = bounded(timeout);
        self
    }

    /// The deadline, retries included, of calls that have none of their own. The default is a
    /// minute.
    #[doc(alias = "default.api.timeout.ms")]
    pub fn api_timeout(mut self, timeout: Duration) -> Self {
        self.config.client.api_timeout = bounded(timeout);
        self
    }

    /// Sets a property by its Java or librdkafka name. Those of producers and consumers become the
    /// defaults of the ones built from this client.
    #[doc(alias(
        "connections.max.idle.ms",
        "retry.backoff.ms",
        "retry.backoff.max.ms",
        "reconnect.backoff.ms",
        "reconnect.backoff.max.ms",
        "metadata.max.age.ms",
        "topic.metadata.refresh.interval.ms",
        "topic.metadata.propagation.max.ms",
        "metadata.cluster.check.enable",
        "receive.message.max.bytes",
        "send.buffer.bytes",
        "socket.send.buffer.bytes",
        "receive.buffer.bytes",
        "socket.receive.buffer.bytes",
        "broker.address.family",
        "ssl.truststore.type",
        "ssl.keystore.type",
        "ssl.protocol",
        "ssl.enabled.protocols",
        "ssl.cipher.suites",
        "sasl.login.callback.handler.class",
        "sasl.client.callback.handler.class",
        "sasl.oauthbearer.method",
        "sasl.oauthbearer.header.urlencode",
        "sasl.oauthbearer.grant.type",
        "sasl.oauthbearer.jwt.retriever.class",
        "sasl.oauthbearer.metadata.authentication.type",
        "sasl.oauthbearer.config",
        "sasl.oauthbearer.assertion.file",
        "sasl.oauthbearer.assertion.private.key.file",
        "sasl.oauthbearer.assertion.private.key.pem",
        "sasl.oauthbearer.assertion.private.key.passphrase",
        "sasl.oauthbearer.assertion.algorithm",
        "sasl.oauthbearer.assertion.template.file",
        "sasl.oauthbearer.assertion.jwt.template.file",
        "sasl.oauthbearer.assertion.claim.iss",
        "sasl.oauthbearer.assertion.claim.sub",
        "sasl.oauthbearer.assertion.claim.aud",
        "sasl.oauthbearer.assertion.claim.exp.seconds",
        "sasl.oauthbearer.assertion.claim.nbf.seconds",
        "sasl.oauthbearer.assertion.claim.jti.include",
        "sasl.login.connect.timeout.ms",
        "sasl.login.read.timeout.ms",
        "sasl.login.retry.backoff.ms",
        "sasl.login.retry.backoff.max.ms",
        "sasl.login.refresh.window.factor",
        "sasl.kerberos.ticket.renew.window.factor",
        "sasl.login.refresh.window.jitter",
        "sasl.kerberos.ticket.renew.jitter",
        "sasl.login.refresh.min.period.seconds",
        "sasl.login.refresh.buffer.seconds",
        "sasl.kerberos.service.name",
        "sasl.kerberos.principal",
        "sasl.kerberos.keytab",
        "sasl.login.class",
        "enable.sasl.oauthbearer.unsecure.jwt",
        "ssl.trustmanager.algorithm",
        "ssl.provider",
        "ssl.providers",
        "ssl.engine.id",
        "ssl.engine.factory.class",
        "security.providers",
        "ssl.engine.location",
        "ssl.curves.list",
        "ssl.sigalgs.list",
        "ssl_ca",
        "ssl_certificate",
        "ssl_key",
        "ssl_engine_callback_data",
        "ssl.certificate.verify_cb"
    ))]
    pub fn set(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.configure(|config| config.set(key.as_ref(), value.as_ref()))
    }

    /// Sets each of these properties, in order.
    pub fn set_all(
        self,
        properties: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        properties.into_iter().fold(self, |builder, (key, value)| builder.set(key, value))
    }

    /// Sets the properties in a file, which is read now. See [`Config::load_file`].
    pub fn load_file(self, path: impl AsRef<Path>) -> Self {
        self.configure(|config| config.load_file(path))
    }

    /// Sets the properties that `KAFKA_` environment variables name. See [`Config::load_env`].
    pub fn load_env(self) -> Self {
        self.configure(Config::load_env)
    }

    pub(super) fn configure(mut self, change: impl FnOnce(&mut Config) -> Result<()>) -> Self {
        let outcome = change(&mut self.config);
        self.first_error = self.first_error.or(outcome.err());
        self
    }

    /// Opens connections through `connector`, in place of plain TCP.
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.connector = Some(Arc::new(connector));
        self
    }

    /// The runtime for the client's tasks, with I/O and time enabled. The default is the one on
    /// which the client is built.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Runtime::Given(runtime);
        self
    }

    /// Runs the client's tasks on a thread of their own, so that heartbeats and commits go on
    /// whatever blocks the application's runtime. Handlers stay on the runtime that runs them. The
    /// thread ends when the client and everything built from it are dropped and closed.
    ///
    /// The producer's success and failure handlers run on that thread, and must not block.
    pub fn dedicated_thread(mut self) -> Self {
        self.runtime = Runtime::DedicatedThread;
        self
    }

    /// Carries traces through Kafka in the W3C headers `traceparent` and `tracestate`. Producers
    /// write the context of the current `tracing` span. A handler's span continues the trace of its
    /// one record, or links to those of its batch. The subscriber needs the layer of
    /// `tracing-opentelemetry` 0.34.
    #[cfg(feature = "opentelemetry")]
    pub fn propagate_traces(mut self) -> Self {
        self.propagates_traces = true;
        self
    }

    /// Fixes the client's random choices, such as jitter and member ids, so that a test repeats.
    /// Clients in one group need different seeds. Cryptography never depends on it. A seeded
    /// client's producers also compress on one thread only.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.client.seed = Some(seed);
        self
    }

    /// Builds the client, and reads its certificates and keys. It connects when it is first used.
    pub fn build(self) -> Result<Client> {
        if let Some(error) = self.first_error {
            return Err(error);
        }
        let settings = &self.config.client;
        settings.validate()?;
        let mut thread = None;
        let runtime = match self.runtime {
            Runtime::Given(runtime) => runtime,
            Runtime::DedicatedThread => {
                thread.insert(RuntimeThread::start("milena-client")?).handle().clone()
            }
            Runtime::Current => Handle::try_current().map_err(|_| {
                Error::config("there is no tokio runtime").advise(
                    "build the client on one, or use ClientBuilder::runtime or dedicated_thread",
                )
            })?,
        };
        let connector = self.connector.unwrap_or_else(|| Arc::new(Tcp::new(settings)));
        let security = self.security.resolve(&self.config)?;
        let mut rng = Rng::with_seed(self.config.client.seed.unwrap_or_else(random_seed));
        let dialer = Dialer::new(settings.clone(), security, connector, runtime, rng.fork());
        Ok(Client {
            cluster: Cluster::new(dialer, rng, thread),
            config: Arc::new(self.config),
            propagates_traces: self.propagates_traces,
        })
    }

    /// Builds the client and waits until a broker has answered.
    ///
    /// An unreachable cluster is tried again until the connect timeout has passed. A failure that
    /// waiting cannot cure, such as a wrong password or an HTTP port, ends it at once.
    /// Cancel-safe.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        let cluster = client.cluster.clone();
        let first_contact = async move {
            cluster.refresh_until(Instant::now() + cluster.settings().connect_timeout).await
        };
        client.cluster.run(first_contact).await?;
        Ok(client)
    }
}

/// `fastrand` seeds from the clock and the thread id, which replicas started together can share.
/// The standard hasher's keys come from the operating system.
fn random_seed() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}

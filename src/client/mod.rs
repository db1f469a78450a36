//! The client that producers and consumers are built from.

mod builder;
mod health;
#[doc(hidden)]
pub mod probe;
mod security;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

pub use builder::ClientBuilder;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::Metrics;
use crate::topic::TopicPartition;

/// How long a topic that was just created may take to show in the metadata.
const NEW_TOPIC_WAIT: Duration = Duration::from_secs(5);

/// A handle to one Kafka cluster, from which producers and consumers are built.
///
/// Clones share the metadata and the settings. There is nothing to close: the client's task and
/// connections end when it and everything built from it have been dropped.
///
/// ```no_run
/// # async fn example() -> milena::Result<()> {
/// let kafka = milena::Client::connect("localhost:9092").await?;
///
/// let producer = kafka.producer().build()?;
/// let consumer = kafka.consumer().group("billing").topics(["orders"]).build()?;
/// let topics = kafka.admin().list_topics().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    cluster: Cluster,
    config: Arc<Config>,
    propagates_traces: bool,
}

impl Client {
    /// Connects with the default settings to a comma-separated list of `host:port`. See
    /// [`ClientBuilder::connect`].
    pub async fn connect(brokers: impl AsRef<str>) -> Result<Self> {
        Self::builder().brokers(brokers).connect().await
    }

    /// Starts a client with other settings than the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::from(Config::new())
    }

    /// How many partitions a topic has, by a fresh answer from the cluster. A topic that was made a
    /// moment ago may still be unknown. Cancel-safe.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        crate::topic::check_name(topic)?;
        let (cluster, topic) = (self.cluster.clone(), topic.to_owned());
        let count = async move {
            let _interest = cluster.track(&topic, false);
            let give_up = Instant::now() + cluster.settings().api_timeout;
            let metadata = cluster.refresh_until(give_up).await?;
            match metadata.topic(&topic) {
                Some(topic) => Ok(topic.partitions.len() as i32),
                None => Err(metadata.why_unknown(&topic)),
            }
        };
        self.run_in_time(count).await
    }

    /// Like [`partition_count`](Self::partition_count), but gives a new topic time to show.
    pub(crate) async fn await_partition_count(&self, topic: &str) -> Result<i32> {
        let give_up = Instant::now() + NEW_TOPIC_WAIT;
        loop {
            match self.partition_count(topic).await {
                Err(error) if error.is_retriable() && Instant::now() < give_up => {}
                outcome => return outcome,
            }
        }
    }

    /// The broker that led a partition when the client last heard. It does no I/O, and knows only
    /// the topics that producers and consumers use.
    pub fn leader(&self, partition: &TopicPartition) -> Option<i32> {
        self.cluster.metadata().leader(partition).ok()
    }

    /// How many partitions a topic had when the client last heard. Like [`leader`](Self::leader),
    /// it does no I/O.
    #[doc(hidden)]
    pub fn known_partition_count(&self, topic: &str) -> Option<i32> {
        self.cluster.metadata().topic(topic)?.partitions.len().try_into().ok()
    }

    /// The id and `host:port` of each broker when the client last heard. It does no I/O.
    #[doc(hidden)]
    pub fn known_brokers(&self) -> Vec<(i32, String)> {
        self.cluster.metadata().brokers().map(|it| (it.id, it.address.to_string())).collect()
    }

    /// The metrics so far, for this client and everything built from it. It does no I/O.
    pub fn metrics(&self) -> Metrics {
        self.cluster.meters().snapshot()
    }

    /// Runs `work` under `default.api.timeout.ms`. Without that limit, an unresponsive broker could
    /// delay the call by a further `request.timeout.ms`.
    async fn run_in_time<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let cluster = self.cluster.clone();
        let bounded = async move {
            timeout(cluster.settings().api_timeout, work).await.unwrap_or_else(|_| {
                let error =
                    Error::new(ErrorKind::Timeout, "no answer within default.api.timeout.ms");
                Err(cluster
                    .metadata()
                    .last_error()
                    .cloned()
                    .into_iter()
                    .fold(error, Error::caused_by))
            })
        };
        self.cluster.run(bounded).await
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn propagates_traces(&self) -> bool {
        self.propagates_traces
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("id", &self.config.client.client_id).finish_non_exhaustive()
    }
}

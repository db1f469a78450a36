//! Where a cluster is, and its topics. Librdkafka does the work, so none of it rests on milena.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{env, iter};

use kafka_launcher::{BROKERS_VARIABLE, Spec, TRANSACTION_VERSION_1_VARIABLE};
use milena::{Client, ClientBuilder};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaResult;
use tokio::sync::Mutex;
use tracing::Level;

use crate::{Cluster, PATIENCE, Properties, blocking, eventually, librdkafka, release};

/// Short, so that a request to a broker that was just killed is soon tried elsewhere.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// A running cluster.
#[derive(Clone, Debug)]
pub struct Kafka {
    bootstrap: String,
    /// The addresses of any further listeners, by name.
    listeners: Arc<BTreeMap<String, String>>,
}

/// Where a partition lives.
#[derive(Clone, Debug)]
pub struct PartitionState {
    /// The id of its leader, or -1.
    pub leader: i32,
    /// The brokers that hold a copy.
    pub replicas: Vec<i32>,
    /// Those of them that are up to date.
    pub in_sync: Vec<i32>,
}

/// A name for a topic, a group or a transactional id that no other test or run uses.
pub fn unique(prefix: &str) -> String {
    let suffix: String = iter::repeat_with(fastrand::lowercase).take(10).collect();
    format!("{prefix}-{suffix}")
}

impl Kafka {
    /// The one broker that all tests share. They must not stop it or change its settings.
    pub fn shared() -> Self {
        let bootstrap = env::var(BROKERS_VARIABLE).unwrap_or_else(|_| {
            panic!(
                "this test needs real Kafka. Run `cargo xtask test`, or run `cargo xtask kafka up` \
                 and set {BROKERS_VARIABLE} to the address that it prints"
            )
        });
        Self::new(bootstrap, BTreeMap::new())
    }

    /// A cluster that the first test to ask for `name` starts, and that stays for all the others.
    pub async fn named(name: &'static str, spec: impl FnOnce() -> Spec) -> Self {
        static RUNNING: Mutex<BTreeMap<&str, Cluster>> = Mutex::const_new(BTreeMap::new());
        let mut running = RUNNING.lock().await;
        if !running.contains_key(name) {
            running.insert(name, Cluster::start(spec()).await);
        }
        Self::clone(&running[name])
    }

    /// A shared broker from before KIP-890, with `transaction.version` 1.
    pub async fn with_transaction_version_1() -> Self {
        if let Ok(bootstrap) = env::var(TRANSACTION_VERSION_1_VARIABLE) {
            return Self::new(bootstrap, BTreeMap::new());
        }
        if !release::since(4, 0) {
            return Self::shared();
        }
        Self::named("transaction-version-1", || Cluster::spec().feature("transaction.version", 1))
            .await
    }

    pub(crate) fn new(bootstrap: String, listeners: BTreeMap<String, String>) -> Self {
        show_logs();
        Self { bootstrap, listeners: Arc::new(listeners) }
    }

    /// The plaintext addresses, separated by commas.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// The addresses of a listener that its [`Spec`] added.
    pub fn bootstrap_for(&self, listener: &str) -> &str {
        self.listeners.get(listener).unwrap_or_else(|| panic!("there is no listener {listener}"))
    }

    /// A milena client with default settings.
    pub fn client(&self) -> Client {
        self.client_builder().build().expect("the default settings are valid")
    }

    /// A builder of milena clients, with the brokers set.
    pub fn client_builder(&self) -> ClientBuilder {
        Client::builder().brokers(&self.bootstrap)
    }

    /// Creates a topic with a unique name that starts with `prefix`, and returns the name.
    pub async fn topic(&self, prefix: &str, partitions: i32) -> String {
        self.topic_with(prefix, partitions, &[]).await
    }

    /// Like [`topic`](Self::topic), with topic properties such as `cleanup.policy`.
    pub async fn topic_with(
        &self,
        prefix: &str,
        partitions: i32,
        config: Properties<'_>,
    ) -> String {
        let name = unique(prefix);
        self.create_topic(&name, partitions, config).await;
        name
    }

    /// Creates a topic of exactly this name, and waits until its partitions have leaders.
    pub async fn create_topic(&self, name: &str, partitions: i32, config: Properties<'_>) {
        // Only from Kafka 2.4 can this be left to the broker.
        let replicas = self.bootstrap.split(',').count().min(3) as i32;
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
        topic.config = config.to_vec();
        let results = self.admin().create_topics([&topic], &options()).await;
        results.expect("cannot reach Kafka").remove(0).expect("cannot create the topic");
        self.wait_for_partitions(name, partitions).await;
    }

    /// Grows a topic to `total` partitions.
    pub async fn grow_topic(&self, name: &str, total: i32) {
        let growth = NewPartitions::new(name, total as usize);
        let results = self.admin().create_partitions([&growth], &options()).await;
        results.expect("cannot reach Kafka").remove(0).expect("cannot add partitions");
        self.wait_for_partitions(name, total).await;
    }

    /// Deletes a topic.
    pub async fn delete_topic(&self, name: &str) {
        let results = self.admin().delete_topics(&[name], &options()).await;
        results.expect("cannot reach Kafka").remove(0).expect("cannot delete the topic");
        self.wait_for_partitions(name, 0).await;
        // ZooKeeper holds on to the name for a while after the brokers have dropped it.
        let again = NewTopic::new(name, 1, TopicReplication::Fixed(1));
        eventually("the topic's name to be free", async || {
            let results =
                self.admin().create_topics([&again], &options().validate_only(true)).await;
            results.expect("cannot reach Kafka")[0].is_ok()
        })
        .await;
    }

    /// A topic's partitions in order, or none if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Vec<PartitionState> {
        self.topics(Some(topic)).await.remove(topic).unwrap_or_default()
    }

    /// One topic or all of them.
    pub(crate) async fn topics(&self, only: Option<&str>) -> BTreeMap<String, Vec<PartitionState>> {
        let (admin, only) = (self.admin(), only.map(str::to_owned));
        blocking(move || {
            let attempts = PATIENCE.as_secs() / METADATA_TIMEOUT.as_secs();
            let attempt = || describe(&admin, only.as_deref());
            let last = (1..attempts).fold(attempt(), |last, _| last.or_else(|_| attempt()));
            last.expect("cannot reach Kafka")
        })
        .await
    }

    async fn wait_for_partitions(&self, topic: &str, count: i32) {
        eventually(&format!("{topic} to have {count} partitions with leaders"), async || {
            let partitions = self.partitions(topic).await;
            partitions.len() == count as usize && partitions.iter().all(|each| each.leader >= 0)
        })
        .await;
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        let config = librdkafka::config(self, &[("allow.auto.create.topics", "false")]);
        config.create().expect("cannot create an admin client")
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

fn describe(
    admin: &AdminClient<DefaultClientContext>,
    only: Option<&str>,
) -> KafkaResult<BTreeMap<String, Vec<PartitionState>>> {
    let metadata = admin.inner().fetch_metadata(only, METADATA_TIMEOUT)?;
    let topics = metadata.topics().iter().map(|topic| {
        let mut partitions: Vec<_> = topic.partitions().iter().collect();
        partitions.sort_by_key(|partition| partition.id());
        let states = partitions.iter().map(|partition| PartitionState {
            leader: partition.leader(),
            replicas: partition.replicas().to_vec(),
            in_sync: partition.isr().to_vec(),
        });
        (topic.name().to_owned(), states.collect())
    });
    Ok(topics.collect())
}

/// Shows milena's log beside a failing test: warnings, or the level in `RUST_LOG`.
fn show_logs() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let level = env::var("RUST_LOG").ok().and_then(|level| level.parse().ok());
        let logger = tracing_subscriber::fmt().with_max_level(level.unwrap_or(Level::WARN));
        // A test may have installed its own.
        let _ = logger.with_test_writer().try_init();
    });
}

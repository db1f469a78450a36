//! Gives an example a cluster: the one in `KAFKA_BROKERS`, or else a mock.

use std::time::SystemTime;

use milena::admin::NewTopic;
use milena::producer::Record;
use milena::{Client, ClientBuilder};
use milena_mock::MockCluster;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub(crate) struct Demo {
    pub(crate) kafka: Client,
    /// Keeps apart the topics and groups of runs on one cluster.
    run: u128,
    _mock: Option<MockCluster>,
}

impl Demo {
    #[allow(dead_code, reason = "an example uses only one of the two ways to start")]
    pub(crate) async fn start() -> Result<Self> {
        Self::start_with(|client| client).await
    }

    pub(crate) async fn start_with(change: fn(ClientBuilder) -> ClientBuilder) -> Result<Self> {
        let (builder, mock) = match std::env::var("KAFKA_BROKERS") {
            Ok(brokers) if !brokers.trim().is_empty() => {
                println!("using the cluster at {brokers}");
                (Client::builder().load_env(), None)
            }
            _ => {
                println!("using a mock cluster; set KAFKA_BROKERS for a real one");
                let mock = MockCluster::start(3)?;
                (Client::builder().brokers(mock.bootstrap()), Some(mock))
            }
        };
        let run = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
        // Members learn of a rebalance from their heartbeats.
        let kafka = change(builder).set("heartbeat.interval.ms", "200").connect().await?;
        Ok(Self { kafka, run, _mock: mock })
    }

    pub(crate) fn name(&self, name: &str) -> String {
        format!("{name}-{}", self.run)
    }

    /// Creates a topic with these keys and values in it, and gives its name.
    pub(crate) async fn topic(
        &self,
        name: &str,
        partitions: i32,
        records: impl IntoIterator<Item = (String, String)>,
    ) -> Result<String> {
        let name = self.name(name);
        self.kafka
            .admin()
            .create_topics([NewTopic::new(&name).partitions(partitions)])
            .await
            .all()?;
        let producer = self.kafka.producer().build()?;
        for (key, value) in records {
            producer.enqueue(Record::to(&name).key(key).value(value)).await?;
        }
        producer.close().await?;
        Ok(name)
    }
}

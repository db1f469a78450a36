//! Stands in for the file of rdkafka's test suite that starts Kafka in a container.

use std::env;
use std::sync::Arc;

#[derive(Debug)]
pub struct KafkaContext {
    pub bootstrap_servers: String,
    pub version: String,
}

impl KafkaContext {
    pub async fn shared() -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            bootstrap_servers: env::var("MILENA_TEST_BROKERS")?,
            version: env::var("MILENA_TEST_KAFKA_VERSION")?,
        }))
    }
}

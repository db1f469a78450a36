use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use milena_rdkafka::client::OAuthToken;
use milena_rdkafka::config::RDKafkaLogLevel;
use milena_rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use milena_rdkafka::error::KafkaError;
use milena_rdkafka::mocking::MockCluster;
use milena_rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, DeliveryResult, Producer, ProducerContext,
};
use milena_rdkafka::util::current_time_millis;
use milena_rdkafka::{ClientConfig, ClientContext, Message, Statistics};

pub(crate) const TOPIC: &str = "events";
pub(crate) const POLL: Duration = Duration::from_millis(20);
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Mock = MockCluster<'static, DefaultProducerContext>;
pub(crate) type Properties<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn config(properties: Properties<'_>) -> ClientConfig {
    let owned = properties.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
    let mut config = ClientConfig::from_iter(owned);
    config.set_log_level(RDKafkaLogLevel::Warning);
    config
}

pub(crate) fn on(mock: &Mock, properties: Properties<'_>) -> ClientConfig {
    let mut config = config(properties);
    config.set("bootstrap.servers", mock.bootstrap_servers());
    config
}

/// One broker, and one partition with this many messages.
pub(crate) fn mock_holding(count: usize) -> Mock {
    let mock = MockCluster::new(1).unwrap();
    mock.create_topic(TOPIC, 1, 1).unwrap();
    let producer: BaseProducer = on(&mock, &[]).create().unwrap();
    (0..count)
        .for_each(|_| producer.send(BaseRecord::to(TOPIC).key("k").payload("value")).unwrap());
    producer.flush(PATIENCE).unwrap();
    mock
}

pub(crate) fn subscribed<C: ConsumerContext>(
    mock: &Mock,
    properties: Properties<'_>,
    context: C,
) -> BaseConsumer<C> {
    let mut config = on(mock, properties);
    config.set("group.id", "readers").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer<C> = config.create_with_context(context).unwrap();
    consumer.subscribe(&[TOPIC]).unwrap();
    consumer
}

#[track_caller]
pub(crate) fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub(crate) fn next_offset<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> i64 {
    until("a message", || consumer.poll(POLL)).unwrap().offset()
}

/// A context that keeps what it is told.
#[derive(Clone, Default)]
pub(crate) struct Diary(Arc<Mutex<Entries>>);

#[derive(Clone, Default)]
pub(crate) struct Entries {
    pub(crate) logs: Vec<String>,
    pub(crate) errors: Vec<KafkaError>,
    pub(crate) statistics: Vec<Statistics>,
    pub(crate) token_requests: Vec<Option<String>>,
    pub(crate) deliveries: Vec<usize>,
}

impl Diary {
    /// The delivery callback panics for a message with this opaque value, after noting it.
    pub(crate) const POISON: usize = 13;

    pub(crate) fn read(&self) -> Entries {
        self.0.lock().unwrap().clone()
    }
}

impl ClientContext for Diary {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        self.0.lock().unwrap().logs.push(line.to_owned());
    }

    fn stats(&self, statistics: Statistics) {
        self.0.lock().unwrap().statistics.push(statistics);
    }

    fn error(&self, error: KafkaError, _: &str) {
        self.0.lock().unwrap().errors.push(error);
    }

    /// The config is the token's life in milliseconds.
    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.0.lock().unwrap().token_requests.push(config.map(str::to_owned));
        let lifetime_ms = current_time_millis() + config.ok_or("no config")?.parse::<i64>()?;
        Ok(OAuthToken { token: "token".to_owned(), principal_name: String::new(), lifetime_ms })
    }
}

impl ConsumerContext for Diary {}

impl ProducerContext for Diary {
    type DeliveryOpaque = usize;

    fn delivery(&self, _: &DeliveryResult<'_>, id: usize) {
        self.0.lock().unwrap().deliveries.push(id);
        assert_ne!(id, Self::POISON, "the callback panics on purpose");
    }
}

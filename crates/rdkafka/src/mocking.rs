//! A Kafka cluster inside the process, on loopback sockets, for tests.
//!
//! ```
//! use milena_rdkafka::ClientConfig;
//! use milena_rdkafka::mocking::MockCluster;
//! use milena_rdkafka::producer::BaseProducer;
//!
//! let cluster = MockCluster::new(3)?;
//! cluster.create_topic("orders", 6, 3)?;
//! let producer: BaseProducer =
//!     ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create()?;
//! # Ok::<(), milena_rdkafka::error::KafkaError>(())
//! ```

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena_mock::{Api, Fault, FaultHandle, TopicSpec};

use crate::client::{ClientContext, creation};
use crate::config::NativeClientConfig;
use crate::error::{IsError, KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use crate::producer::DefaultProducerContext;
use crate::types::{RDKafkaApiKey, RDKafkaRespErr};
use crate::wait::lock;

/// How many partitions a topic gets when it is made by being used.
const DEFAULT_PARTITIONS: i32 = 4;

pub(crate) struct Mock {
    cluster: milena_mock::MockCluster,
    brokers: i32,
    faults: Mutex<BTreeMap<Purpose, Vec<FaultHandle>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    RequestErrors(i16),
    TopicError(String),
    RoundTrip(i32),
}

impl Mock {
    /// The cluster that a client's properties ask for, if any.
    pub(crate) fn configured(config: &NativeClientConfig) -> KafkaResult<Option<Arc<Self>>> {
        let brokers @ 1.. = config.number("test.mock.num.brokers") as i32 else { return Ok(None) };
        let mock = Self::start(brokers).map_err(creation)?;
        if let Some(delay) = config.interval("test.mock.broker.rtt") {
            (1..=brokers).for_each(|broker| mock.delay(broker, delay));
        }
        Ok(Some(mock))
    }

    pub(crate) fn bootstrap(&self) -> String {
        self.cluster.bootstrap()
    }

    fn start(brokers: i32) -> io::Result<Arc<Self>> {
        let cluster = milena_mock::MockCluster::builder()
            .brokers(brokers.try_into().map_err(|_| io::ErrorKind::InvalidInput)?)
            .own_thread()
            .auto_create_topics(DEFAULT_PARTITIONS)
            .min_session_timeout(Duration::ZERO)
            .start()?;
        Ok(Arc::new(Self { cluster, brokers, faults: Mutex::default() }))
    }

    fn add(&self, purpose: Purpose, fault: Fault) {
        lock(&self.faults).entry(purpose).or_default().push(self.cluster.inject(fault));
    }

    fn clear(&self, purpose: Purpose) {
        lock(&self.faults).remove(&purpose).iter().flatten().for_each(FaultHandle::release);
    }

    /// The port is closed for all the time that the broker is down, so that nobody is hung up on.
    fn set_up(&self, broker: i32, is_up: bool) -> io::Result<()> {
        if !is_up {
            self.cluster.set_listening(broker, false)?;
        }
        self.cluster.set_reachable(broker, is_up)?;
        self.cluster.set_listening(broker, is_up)
    }

    fn delay(&self, broker: i32, delay: Duration) {
        self.clear(Purpose::RoundTrip(broker));
        let fault = Fault::on_any().broker(broker).always().after_applying().delay(delay);
        self.add(Purpose::RoundTrip(broker), fault);
    }
}

/// A running cluster, whose brokers have ids from 1. It creates topics when they are used.
pub struct MockCluster<'c, C: ClientContext> {
    mock: Arc<Mock>,
    client: PhantomData<&'c C>,
}

/// What a coordinator looks after.
pub enum MockCoordinator {
    /// This transactional id.
    Transaction(String),
    /// This group.
    Group(String),
}

impl MockCluster<'static, DefaultProducerContext> {
    /// Starts a cluster, which stops when this is dropped.
    pub fn new(broker_count: i32) -> KafkaResult<Self> {
        Mock::start(broker_count).map(Self::of).map_err(|_| KafkaError::MockCluster(Code::Fail))
    }
}

impl<C: ClientContext> MockCluster<'_, C> {
    /// The value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.mock.bootstrap()
    }

    /// Forgets the errors that [`request_errors`](Self::request_errors) has yet to return.
    pub fn clear_request_errors(&self, api_key: RDKafkaApiKey) {
        self.mock.clear(Purpose::RequestErrors(api_key.into()));
    }

    /// Answers the next requests of one kind with these errors, one each.
    /// `RD_KAFKA_RESP_ERR__TRANSPORT` closes the connection, and `NO_ERROR` lets a request pass.
    pub fn request_errors(&self, api_key: RDKafkaApiKey, errors: &[RDKafkaRespErr]) {
        let Some(api) = Api::from_key(api_key.into()) else { return };
        for &error in errors {
            let fault = match error {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT => Fault::on(api).disconnect(),
                error => Fault::on(api).error(error as i16),
            };
            self.mock.add(Purpose::RequestErrors(api_key.into()), fault);
        }
    }

    /// Gives a topic this error in metadata, until it is given `NO_ERROR`.
    pub fn topic_error(&self, topic: &str, error: RDKafkaRespErr) -> KafkaResult<()> {
        self.ensure(topic, 0)?;
        self.mock.clear(Purpose::TopicError(topic.to_owned()));
        if error.is_error() {
            let fault = Fault::on(Api::Metadata).topic(topic).always().error(error as i16);
            self.mock.add(Purpose::TopicError(topic.to_owned()), fault);
        }
        Ok(())
    }

    /// Creates a topic, on no more replicas than there are brokers.
    pub fn create_topic(
        &self,
        topic: &str,
        partition_count: i32,
        replication_factor: i32,
    ) -> KafkaResult<()> {
        let replicas = replication_factor.min(self.mock.brokers).max(1).unsigned_abs();
        let spec = TopicSpec::new(topic, partition_count).replication(replicas as usize);
        // librdkafka's mock takes messages of any size.
        let spec = spec.max_message_bytes(i32::MAX as usize);
        self.mock.cluster.create_topic_with(spec).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => KafkaError::MockCluster(Code::TopicAlreadyExists),
            _ => KafkaError::MockCluster(Code::InvalidArgument),
        })
    }

    /// Gives a partition another leader, or none. A missing topic is created.
    pub fn partition_leader(
        &self,
        topic: &str,
        partition: i32,
        broker_id: Option<i32>,
    ) -> KafkaResult<()> {
        self.ensure(topic, partition)?;
        let leader = broker_id.filter(|&id| id != -1);
        self.mock.cluster.move_leader(topic, partition, leader).map_err(no_broker)
    }

    /// Has the leader send consumers on to this broker, or with -1 to none. A missing topic is
    /// created.
    pub fn partition_follower(
        &self,
        topic: &str,
        partition: i32,
        broker_id: i32,
    ) -> KafkaResult<()> {
        self.ensure(topic, partition)?;
        let follower = Some(broker_id).filter(|&id| id != -1);
        self.mock.cluster.prefer_follower(topic, partition, follower).map_err(no_broker)
    }

    /// Sets the ends of the follower's log. `None` follows the leader's.
    pub fn follower_watermarks(
        &self,
        topic: &str,
        partition: i32,
        low_watermark: Option<i64>,
        high_watermark: Option<i64>,
    ) -> KafkaResult<()> {
        self.ensure(topic, partition)?;
        let [low, high] = [low_watermark, high_watermark].map(|end| end.filter(|&it| it != -1));
        self.mock.cluster.limit_followers(topic, partition, low, high).map_err(no_broker)
    }

    /// Closes a broker's connections and refuses new ones. It keeps its partitions. -1 is all.
    pub fn broker_down(&self, broker_id: i32) -> KafkaResult<()> {
        self.each(broker_id, |id| self.mock.set_up(id, false))
    }

    /// Undoes [`broker_down`](Self::broker_down).
    pub fn broker_up(&self, broker_id: i32) -> KafkaResult<()> {
        self.each(broker_id, |id| self.mock.set_up(id, true))
    }

    /// Delays each of a broker's answers. -1 is all brokers.
    pub fn broker_round_trip_time(&self, broker_id: i32, delay: Duration) -> KafkaResult<()> {
        self.each(broker_id, |id| self.mock.cluster.address(id).map(|_| self.mock.delay(id, delay)))
    }

    /// Puts a broker in a rack. -1 is all brokers.
    pub fn broker_rack(&self, broker_id: i32, rack: &str) -> KafkaResult<()> {
        self.each(broker_id, |id| self.mock.cluster.set_rack(id, rack))
    }

    /// Hands a group or a transactional id to a broker.
    pub fn coordinator(&self, coordinator: MockCoordinator, broker_id: i32) -> KafkaResult<()> {
        let cluster = &self.mock.cluster;
        let moved = match coordinator {
            MockCoordinator::Transaction(id) => {
                cluster.move_transaction_coordinator(&id, broker_id)
            }
            MockCoordinator::Group(id) => cluster.move_group_coordinator(&id, broker_id),
        };
        moved.map_err(no_broker)
    }

    /// Offers no version of a request above `max_version`, or with `None` withdraws the request.
    /// The oldest version stays as it is, since a client takes the newest.
    pub fn apiversion(
        &self,
        api_key: RDKafkaApiKey,
        _min_version: Option<i16>,
        max_version: Option<i16>,
    ) -> KafkaResult<()> {
        let api = Api::from_key(api_key.into());
        let api = api.ok_or(KafkaError::MockCluster(Code::InvalidArgument))?;
        self.mock.cluster.cap_version(api, max_version.unwrap_or(-1));
        Ok(())
    }

    pub(crate) fn of(mock: Arc<Mock>) -> Self {
        Self { mock, client: PhantomData }
    }

    fn each(&self, broker: i32, change: impl Fn(i32) -> io::Result<()>) -> KafkaResult<()> {
        let mut ids = if broker == -1 { 1..=self.mock.brokers } else { broker..=broker };
        ids.try_for_each(change).map_err(no_broker)
    }

    fn ensure(&self, topic: &str, partition: i32) -> KafkaResult<()> {
        if !self.mock.cluster.topics().iter().any(|(name, _)| name == topic) {
            let count = DEFAULT_PARTITIONS.max(partition.saturating_add(1));
            self.create_topic(topic, count, 3)?;
        }
        let found = self.mock.cluster.leader(topic, partition);
        found.map(drop).map_err(|_| KafkaError::MockCluster(Code::UnknownTopicOrPartition))
    }
}

fn no_broker(_: io::Error) -> KafkaError {
    KafkaError::MockCluster(Code::BrokerNotAvailable)
}

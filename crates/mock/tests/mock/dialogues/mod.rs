//! Dialogues with one broker. The integration tests run these same files against Apache Kafka, so
//! whatever they assert is known to be true of both.

mod admin;
mod classic_group;
mod consumer_group;
mod log;
pub(crate) mod peer;
pub(crate) mod requests;
mod share_group;
pub(crate) mod share_member;
mod share_records;
mod transaction;

use std::any::Any;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, FindCoordinatorRequest};
use peer::{Peer, is_transient};
use requests::{Topic, list_offsets, offset_fetch, text};

/// A broker with a fresh topic and a fresh group.
struct Scene {
    address: String,
    topic: Topic,
    /// Also serves as a transactional id.
    group: String,
    _broker: Box<dyn Any>,
}

impl Scene {
    async fn new(partitions: i32) -> (Self, Peer) {
        Self::with_config(partitions, &[]).await
    }

    async fn with_config(partitions: i32, config: &[(&str, &str)]) -> (Self, Peer) {
        let (address, broker) = super::broker();
        let mut peer = Peer::dial(&address).await;
        let (name, group) = (unique(), unique());
        let created = peer.call(&create_topic(&name, partitions, config), 7).await;
        assert_eq!(created.topics[0].error_code, 0);
        let topic = Topic { name, id: created.topics[0].topic_id };
        for partition in 0..partitions {
            let ready = list_offsets(&topic, partition, -1);
            peer.until(&ready, 7, |it| it.topics[0].partitions[0].error_code == 0).await;
        }
        for key_type in [0, 1] {
            let find =
                FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(&group));
            peer.until(&find, 3, |it| it.error_code == 0).await;
        }
        peer.until(&offset_fetch(&group, &topic), 7, |it| !is_transient(it.error_code)).await;
        (Self { address, topic, group, _broker: Box::new(broker) }, peer)
    }

    async fn peer(&self) -> Peer {
        Peer::dial(&self.address).await
    }
}

fn create_topic(name: &str, partitions: i32, config: &[(&str, &str)]) -> CreateTopicsRequest {
    let config = config.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(config.collect());
    CreateTopicsRequest::default().with_topics(vec![topic])
}

fn unique() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("dialogue-{now}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

#[track_caller]
pub(crate) fn assert_code(actual: i16, expected: Code) {
    assert_eq!(Code::try_from_code(actual), Some(expected));
}

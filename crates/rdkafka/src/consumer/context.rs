//! The callbacks of a consumer.

use std::time::Duration;

use super::{BaseConsumer, Consumer, RebalanceProtocol};
use crate::TopicPartitionList;
use crate::client::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::logging::error;
use crate::types::RDKafkaRespErr;
use crate::util::Timeout;

/// A change to a member's partitions.
#[derive(Debug, Clone)]
pub enum Rebalance<'a> {
    /// These are offered. Offsets set in the list before the assignment are where reading starts.
    Assign(&'a TopicPartitionList),
    /// These must be given up. They can be committed until the callback returns.
    Revoke(&'a TopicPartitionList),
    /// The rebalance failed.
    Error(KafkaError),
}

/// The callbacks of a consumer. They run inside a poll of its main queue, or when it is dropped.
pub trait ConsumerContext: ClientContext + Sized {
    /// Answers a rebalance. `err` is `_ASSIGN_PARTITIONS` or `_REVOKE_PARTITIONS`.
    ///
    /// The default assigns or unassigns `tpl`, between [`pre_rebalance`](Self::pre_rebalance) and
    /// [`post_rebalance`](Self::post_rebalance). With an override, only what it assigns is read.
    fn rebalance(
        &self,
        base_consumer: &BaseConsumer<Self>,
        err: RDKafkaRespErr,
        tpl: &mut TopicPartitionList,
    ) {
        let change = match err {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(tpl),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS => Rebalance::Revoke(tpl),
            code => Rebalance::Error(KafkaError::Rebalance(code.into())),
        };
        self.pre_rebalance(base_consumer, &change);
        let outcome = match (&change, base_consumer.rebalance_protocol()) {
            (Rebalance::Assign(list), RebalanceProtocol::Cooperative) => {
                base_consumer.incremental_assign(list)
            }
            (Rebalance::Revoke(list), RebalanceProtocol::Cooperative) => {
                base_consumer.incremental_unassign(list)
            }
            (Rebalance::Assign(list), _) => base_consumer.assign(list),
            _ => base_consumer.unassign(),
        };
        if let Err(cause) = outcome {
            error!(target: "rdkafka::consumer", "Error rebalancing: {cause}");
        }
        self.post_rebalance(base_consumer, &change);
    }

    /// Runs before the assignment changes.
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn pre_rebalance(&self, base_consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {}

    /// Runs after the assignment has changed.
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn post_rebalance(&self, base_consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {}

    /// Takes the outcome of an automatic commit, or of one made with
    /// [`CommitMode::Async`](super::CommitMode::Async).
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {}

    /// Never asked: a waiting poll is woken as soon as a callback is due.
    fn main_queue_min_poll_interval(&self) -> Timeout {
        Timeout::After(Duration::from_secs(1))
    }
}

/// A context that only logs.
#[derive(Debug, Clone, Default)]
pub struct DefaultConsumerContext;

impl ClientContext for DefaultConsumerContext {}

impl ConsumerContext for DefaultConsumerContext {}

//! The callbacks of a consumer.

use std::time::Duration;

#[cfg(not(before_0_37))]
use super::BaseConsumer;
use crate::TopicPartitionList;
use crate::client::{ClientContext, ClientInner};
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

impl<'a> Rebalance<'a> {
    fn new(code: RDKafkaRespErr, list: &'a TopicPartitionList) -> Self {
        match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Self::Assign(list),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS => Self::Revoke(list),
            code => Self::Error(KafkaError::Rebalance(code.into())),
        }
    }

    fn carry_out(&self, client: &ClientInner) {
        if let Some(Err(code)) = client.consumer().map(|consumer| consumer.follow(self)) {
            error!(target: "rdkafka::consumer", "Error rebalancing: {code}");
        }
    }
}

/// The callbacks of a consumer. They run inside a poll of its main queue, or when it is dropped.
pub trait ConsumerContext: ClientContext + Sized {
    /// Announces a rebalance. `err` is `_ASSIGN_PARTITIONS` or `_REVOKE_PARTITIONS`.
    ///
    /// The default assigns or unassigns `tpl`, between [`pre_rebalance`](Self::pre_rebalance) and
    /// [`post_rebalance`](Self::post_rebalance). With an override, only what the application assigns
    /// is read, and the rebalance waits for its next call that assigns or unassigns.
    #[cfg(not(before_0_37))]
    fn rebalance(
        &self,
        base_consumer: &BaseConsumer<Self>,
        err: RDKafkaRespErr,
        tpl: &mut TopicPartitionList,
    ) {
        let change = Rebalance::new(err, tpl);
        self.pre_rebalance(base_consumer, &change);
        change.carry_out(&base_consumer.client.inner);
        self.post_rebalance(base_consumer, &change);
    }

    /// Runs before the assignment changes.
    #[cfg(not(before_0_37))]
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn pre_rebalance(&self, base_consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {}

    /// Runs after the assignment has changed.
    #[cfg(not(before_0_37))]
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn post_rebalance(&self, base_consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {}

    /// Announces a rebalance, as in later series, but without the consumer at hand.
    #[cfg(before_0_37)]
    fn rebalance(
        &self,
        native_client: &crate::client::NativeClient,
        err: RDKafkaRespErr,
        tpl: &mut TopicPartitionList,
    ) {
        let change = Rebalance::new(err, tpl);
        self.pre_rebalance(&change);
        let client: &dyn std::any::Any = milena_rdkafka_sys::internal::backend(native_client);
        client.downcast_ref().into_iter().for_each(|client| change.carry_out(client));
        self.post_rebalance(&change);
    }

    /// Runs before the assignment changes.
    #[cfg(before_0_37)]
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn pre_rebalance(&self, rebalance: &Rebalance<'_>) {}

    /// Runs after the assignment has changed.
    #[cfg(before_0_37)]
    #[allow(unused_variables, reason = "the names are for the docs")]
    fn post_rebalance(&self, rebalance: &Rebalance<'_>) {}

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

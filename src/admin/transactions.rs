//! Transactions and producers, as brokers see them. This is how a hanging transaction is found.

use std::time::Duration;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest, TransactionalId,
};

use super::dispatch::{Call, ItemResults, Route, without_input};
use super::{Admin, Outcomes};
use crate::cluster::CoordinatorKind;
use crate::error::{Error, Result};
use crate::topic::{self, TopicPartition, by_topic};
use crate::wire::{str_bytes, topic_name};

description! {
    /// A transactional id, as the cluster lists it.
    pub struct TransactionListing {
        /// The `transactional.id`.
        id: String => &str,
        /// The producer that holds it.
        producer_id: i64,
        /// The state of its latest transaction. An open one is `Ongoing`.
        state: String => &str,
    }
}

description! {
    /// The latest transaction of a transactional id.
    pub struct TransactionDescription {
        /// The producer that holds the id.
        producer_id: i64,
        /// That producer's epoch.
        producer_epoch: i16,
        /// The transaction's state. An open one is `Ongoing`.
        state: String => &str,
        /// How long it may stay open.
        timeout: Duration,
        /// When it began, in milliseconds since 1970.
        started_at: Option<i64>,
        /// The partitions that it has written to, and that do not have its commit or abort marker
        /// yet.
        partitions: Vec<TopicPartition> => &[TopicPartition],
    }
}

description! {
    /// An idempotent or transactional producer that a partition remembers.
    pub struct ActiveProducer {
        /// Its id.
        id: i64,
        /// Its epoch.
        epoch: i32,
        /// The sequence number of its last record.
        last_sequence: i32,
        /// The time of its last write, in milliseconds since 1970.
        last_timestamp: i64,
        /// The first offset of its open transaction, at which `read_committed` readers wait.
        open_transaction_offset: Option<i64>,
    }
}

impl Admin {
    /// Every transactional id, in order. It needs Kafka 3.0, and fails unless all brokers answer.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionListing>> {
        let mut listings = self.on_all_brokers(list).await?;
        listings.sort_by(|a, b| a.id.cmp(&b.id));
        listings.dedup_by(|a, b| a.id == b.id);
        Ok(listings)
    }

    /// Describes the latest transaction of each id. It needs Kafka 3.0.
    pub async fn describe_transactions(
        &self,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Outcomes<String, TransactionDescription> {
        let route = |id: &String| Route::Coordinator(CoordinatorKind::Transaction, id.clone());
        self.dispatch(without_input(ids), route, describe).await
    }

    /// The producers that each partition remembers, by id. It needs Kafka 2.8.
    pub async fn describe_producers(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition, Vec<ActiveProducer>> {
        self.dispatch(
            without_input(partitions),
            |p: &TopicPartition| Route::Leader(p.clone()),
            producers,
        )
        .await
    }
}

async fn list(call: Call) -> Result<Vec<TransactionListing>> {
    let response = call.read(&ListTransactionsRequest::default()).await?;
    Error::check(response.error_code)?;
    let listings = response.transaction_states.iter().map(|entry| TransactionListing {
        id: entry.transactional_id.to_string(),
        producer_id: entry.producer_id.0,
        state: entry.transaction_state.to_string(),
    });
    Ok(listings.collect())
}

async fn describe(
    call: Call,
    ids: Vec<(String, ())>,
) -> ItemResults<String, TransactionDescription> {
    let ids = ids.iter().map(|(id, ())| TransactionalId(str_bytes(id)));
    let request = DescribeTransactionsRequest::default().with_transactional_ids(ids.collect());
    let answers = call.read(&request).await?.transaction_states.into_iter().map(|entry| {
        let partitions =
            entry.topics.iter().flat_map(|t| topic::partitions_of(&t.topic, &t.partitions));
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort();
        let description = TransactionDescription {
            producer_id: entry.producer_id.0,
            producer_epoch: entry.producer_epoch,
            state: entry.transaction_state.to_string(),
            timeout: Duration::from_millis(entry.transaction_timeout_ms.try_into().unwrap_or(0)),
            started_at: Some(entry.transaction_start_time_ms).filter(|&time| time >= 0),
            partitions,
        };
        (entry.transactional_id.to_string(), Error::check(entry.error_code).map(|()| description))
    });
    Ok(answers.collect())
}

async fn producers(
    call: Call,
    partitions: Vec<(TopicPartition, ())>,
) -> ItemResults<TopicPartition, Vec<ActiveProducer>> {
    let numbers = partitions.iter().map(|(partition, ())| (partition, partition.partition()));
    let topics = by_topic(numbers).into_iter().map(|(name, numbers)| {
        TopicRequest::default().with_name(topic_name(&name)).with_partition_indexes(numbers)
    });
    let request = DescribeProducersRequest::default().with_topics(topics.collect());

    let mut answers = Vec::new();
    for topic in call.read(&request).await?.topics {
        for result in &topic.partitions {
            let producers = result.active_producers.iter().map(|producer| ActiveProducer {
                id: producer.producer_id.0,
                epoch: producer.producer_epoch,
                last_sequence: producer.last_sequence,
                last_timestamp: producer.last_timestamp,
                open_transaction_offset: Some(producer.current_txn_start_offset)
                    .filter(|&o| o >= 0),
            });
            let mut producers: Vec<_> = producers.collect();
            producers.sort_by_key(ActiveProducer::id);
            let outcome = Error::check_with(result.error_code, result.error_message.as_deref());
            let partition = TopicPartition::new(topic.name.as_str(), result.partition_index);
            answers.push((partition, outcome.map(|()| producers)));
        }
    }
    Ok(answers)
}

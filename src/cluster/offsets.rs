//! Asking partitions' leaders for the offset at the start, at the end or at a time.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::{Instant, timeout_at};

use super::{BrokerLink, Cluster, Metadata};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;
use crate::{config, wire};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OffsetQuery {
    Earliest,
    Latest,
    /// The first record at or after this time, in milliseconds since 1970.
    Time(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ListedOffset {
    pub(crate) offset: i64,
    pub(crate) timestamp: Option<i64>,
}

/// `None` answers a time that no record has reached.
pub(crate) type ListedOffsets = BTreeMap<TopicPartition, Result<Option<ListedOffset>>>;

type Queries = BTreeMap<TopicPartition, OffsetQuery>;

impl Cluster {
    /// An answer for every partition, with retries until the deadline. A topic or partition that
    /// a fresh refresh does not know fails without waiting for it.
    pub(crate) async fn list_offsets(
        &self,
        mut queries: Queries,
        read_committed: bool,
        deadline: Instant,
    ) -> ListedOffsets {
        let topics: BTreeSet<&str> = queries.keys().map(TopicPartition::topic).collect();
        let _interests: Vec<_> = topics.into_iter().map(|topic| self.track(topic, false)).collect();

        let mut answers = ListedOffsets::new();
        let rounds = async {
            let mut backoff = self.backoff();
            let mut fresh = false;
            loop {
                let metadata = self.metadata();
                if fresh || queries.keys().all(|partition| metadata.leader(partition).is_ok()) {
                    answers.extend(self.list_offsets_once(&queries, read_committed).await);
                    queries.retain(|partition, _| match answers.get(partition) {
                        Some(Err(_)) if is_unknown_topic(&self.metadata(), partition.topic()) => {
                            false
                        }
                        Some(Err(error)) => error.is_retriable(),
                        _ => false,
                    });
                    if queries.is_empty() {
                        return;
                    }
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                // A failure shows in the next round, as the reason why there is no leader.
                let _ = self.refresh().await;
                fresh = true;
            }
        };
        let _ = timeout_at(deadline, rounds).await;

        for partition in queries.into_keys() {
            let error = Error::new(ErrorKind::Timeout, "no offset was found in time");
            let error = match answers.remove(&partition) {
                Some(Err(cause)) => error.caused_by(cause),
                _ => error,
            };
            answers.insert(partition.clone(), Err(error.in_partition(&partition)));
        }
        answers
    }

    /// One request to each leader, side by side, and an answer for every partition.
    pub(crate) async fn list_offsets_once(
        &self,
        queries: &Queries,
        read_committed: bool,
    ) -> ListedOffsets {
        let metadata = self.metadata();
        let mut answers = ListedOffsets::new();
        let mut by_leader: BTreeMap<i32, Queries> = BTreeMap::new();
        for (partition, &query) in queries {
            match metadata.leader(partition) {
                Ok(leader) => {
                    by_leader.entry(leader).or_default().insert(partition.clone(), query);
                }
                Err(error) => {
                    answers.insert(partition.clone(), Err(error));
                }
            }
        }
        let asks = by_leader.iter().map(|(&leader, queries)| async move {
            self.list_offsets_at(&self.shared_link(leader), queries, read_committed).await
        });
        answers.extend(join_all(asks).await.into_iter().flatten());
        answers
    }

    /// One request to the leader of all these partitions, and an answer for every one.
    pub(crate) async fn list_offsets_at(
        &self,
        leader: &BrokerLink,
        queries: &Queries,
        read_committed: bool,
    ) -> ListedOffsets {
        let request = request(&self.metadata(), queries)
            .with_isolation_level(i8::from(read_committed))
            .with_timeout_ms(config::wire_millis(self.settings().request_timeout));
        let response = async { leader.connection().await?.call(&request).await };
        read(response.await, queries)
    }
}

fn is_unknown_topic(metadata: &Metadata, topic: &str) -> bool {
    metadata.topic_error(topic).is_some_and(|error| error.kind() == ErrorKind::UnknownTopic)
}

fn request(metadata: &Metadata, queries: &Queries) -> ListOffsetsRequest {
    let partitions = queries.iter().map(|(partition, query)| {
        let epoch = metadata.partition(partition).and_then(|known| known.leader_epoch);
        let timestamp = match *query {
            OffsetQuery::Earliest => -2,
            OffsetQuery::Latest => -1,
            OffsetQuery::Time(millis) => millis.max(0),
        };
        let entry = ListOffsetsPartition::default()
            .with_partition_index(partition.partition())
            .with_current_leader_epoch(epoch.unwrap_or(-1))
            .with_timestamp(timestamp);
        (partition, entry)
    });
    let topics = crate::topic::by_topic(partitions).into_iter().map(|(name, partitions)| {
        ListOffsetsTopic::default().with_name(wire::topic_name(&name)).with_partitions(partitions)
    });
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect())
}

fn read(response: Result<ListOffsetsResponse>, queries: &Queries) -> ListedOffsets {
    let mut entries = BTreeMap::new();
    for topic in response.iter().flat_map(|response| &response.topics) {
        for entry in &topic.partitions {
            entries.insert((topic.name.as_str(), entry.partition_index), entry);
        }
    }
    let answer = |partition: &TopicPartition, query: OffsetQuery| {
        response.as_ref().map_err(Error::clone)?;
        let left_out = || Error::protocol("the leader gave no offset").retriable(true);
        let entry =
            entries.get(&(partition.topic(), partition.partition())).ok_or_else(left_out)?;
        Error::check(entry.error_code)?;
        match query {
            _ if entry.offset >= 0 => Ok(Some(ListedOffset {
                offset: entry.offset,
                timestamp: Some(entry.timestamp).filter(|&time| time >= 0),
            })),
            OffsetQuery::Time(_) => Ok(None),
            OffsetQuery::Earliest | OffsetQuery::Latest => Err(left_out()),
        }
    };
    (queries.iter())
        .map(|(partition, &query)| {
            let answer = answer(partition, query).map_err(|error| error.in_partition(partition));
            (partition.clone(), answer)
        })
        .collect()
}

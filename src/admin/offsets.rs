//! Finding offsets in partitions, and deleting the records before one.

use std::collections::BTreeMap;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::dispatch::{Call, ItemResults, Route};
use super::{Admin, Outcomes};
use crate::cluster::OffsetQuery;
use crate::error::Error;
use crate::topic::{TopicPartition, by_topic};
use crate::wire::topic_name;

/// A place in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetAt {
    /// The oldest record that is kept.
    Beginning,
    /// Where the next record will go: the high watermark.
    End,
    /// The end for a `read_committed` reader, which stops at the oldest open transaction.
    StableEnd,
    /// The first record at or after this time, in milliseconds since 1970, or else the end.
    Time(i64),
}

description! {
    /// The answer to an [`OffsetAt`].
    pub struct FoundOffset {
        /// The offset.
        offset: i64,
        /// The time of the record there, if a time was asked for and a record has reached it.
        timestamp: Option<i64>,
    }
}

impl Admin {
    /// Finds an offset in each partition.
    pub async fn list_offsets(
        &self,
        partitions: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetAt)>,
    ) -> Outcomes<TopicPartition, FoundOffset> {
        let partitions: Vec<_> = partitions.into_iter().map(|(p, at)| (p.into(), at)).collect();
        let admin = self.clone();
        let ask = move |_: Call, partitions| admin.clone().find_offsets(partitions);
        self.dispatch(partitions, |partition| Route::Leader(partition.clone()), ask).await
    }

    /// Deletes the records before an offset in each partition, and gives its new beginning. An
    /// offset of -1 deletes all of them.
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition, i64> {
        let before: Vec<_> = before.into_iter().map(|(p, offset)| (p.into(), offset)).collect();
        self.dispatch(before, |partition| Route::Leader(partition.clone()), delete).await
    }

    async fn find_offsets(
        self,
        partitions: Vec<(TopicPartition, OffsetAt)>,
    ) -> ItemResults<TopicPartition, FoundOffset> {
        type QueryFor = fn(OffsetAt) -> Option<OffsetQuery>;
        // The end is read before the search by time. The other way round, a record written in
        // between would lie before the answer.
        let passes: [(bool, QueryFor); 3] = [
            (true, |at| (at == OffsetAt::StableEnd).then_some(OffsetQuery::Latest)),
            (false, |at| match at {
                OffsetAt::Beginning => Some(OffsetQuery::Earliest),
                OffsetAt::End | OffsetAt::Time(_) => Some(OffsetQuery::Latest),
                OffsetAt::StableEnd => None,
            }),
            (false, |at| match at {
                OffsetAt::Time(millis) => Some(OffsetQuery::Time(millis)),
                _ => None,
            }),
        ];
        let mut found = BTreeMap::new();
        for (read_committed, query) in passes {
            let queries = (partitions.iter())
                .filter_map(|(partition, at)| Some((partition.clone(), query(*at)?)))
                .collect();
            let answers = self.cluster().list_offsets_once(&queries, read_committed).await;
            found.extend(answers.into_iter().filter_map(|(partition, answer)| {
                let answer = answer.transpose()?.map(|listed| FoundOffset {
                    offset: listed.offset,
                    timestamp: listed.timestamp,
                });
                Some((partition, answer.map_err(|error| error.maybe_written(false))))
            }));
        }
        Ok(found.into_iter().collect())
    }
}

async fn delete(
    call: Call,
    before: Vec<(TopicPartition, i64)>,
) -> ItemResults<TopicPartition, i64> {
    let partitions = before.iter().map(|(partition, offset)| {
        let entry = DeleteRecordsPartition::default().with_partition_index(partition.partition());
        (partition, entry.with_offset(*offset))
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        DeleteRecordsTopic::default().with_name(topic_name(&name)).with_partitions(partitions)
    });
    let request = DeleteRecordsRequest::default()
        .with_topics(topics.collect())
        .with_timeout_ms(call.timeout_ms());

    let mut answers = Vec::new();
    for topic in call.change(&request).await?.topics {
        answers.extend(topic.partitions.iter().map(|result| {
            let partition = TopicPartition::new(topic.name.as_str(), result.partition_index);
            (partition, Error::check(result.error_code).map(|()| result.low_watermark))
        }));
    }
    Ok(answers)
}

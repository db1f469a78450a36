//! Reading a topic up to a fixed end.

use std::collections::BTreeMap;

use anyhow::Result;
use milena::admin::OffsetAt;
use milena::consumer::{Batch, Consumer, Event, Isolation, Position, ResetPolicy};
use milena::{Client, TopicPartition};

/// Where each partition of a topic ended, for a reader of committed records, at one moment.
pub(super) struct Extent(BTreeMap<TopicPartition, i64>);

impl Extent {
    pub(super) async fn of(client: &Client, topic: &str) -> milena::Result<Self> {
        let (admin, count) = (client.admin(), client.partition_count(topic).await?);
        let find = |at| admin.list_offsets((0..count).map(move |index| ((topic, index), at)));
        // In this order, a record that is written in between is not taken to be held back.
        let (ends, stable_ends) = (find(OffsetAt::End).await, find(OffsetAt::StableEnd).await);
        let (mut extent, mut is_held_back) = (BTreeMap::new(), false);
        for ((partition, stable_end), (_, end)) in stable_ends.into_iter().zip(ends) {
            let stable_end = stable_end?.offset();
            is_held_back |= stable_end < end?.offset();
            extent.insert(partition, stable_end);
        }
        if is_held_back {
            crate::report(format!("what is behind an open transaction in {topic} is left out"));
        }
        Ok(Self(extent))
    }

    pub(super) fn scan(&self, client: &Client) -> Result<Scan> {
        let consumer = (client.consumer().set("group.id", ""))
            .isolation(Isolation::ReadCommitted)
            .reset(ResetPolicy::Earliest)
            .end_of_partition_events(true)
            .assign(self.0.keys().map(|partition| (partition.clone(), Position::Beginning)))
            .build()?;
        Ok(Scan { consumer, unfinished: self.0.clone() })
    }
}

pub(super) struct Scan {
    consumer: Consumer,
    unfinished: BTreeMap<TopicPartition, i64>,
}

impl Scan {
    pub(super) async fn next(&mut self) -> Result<Option<Batch>> {
        while !self.unfinished.is_empty() {
            match self.consumer.next_event().await? {
                Event::Records(mut batch) => {
                    let Some(&end) = self.unfinished.get(batch.topic_partition()) else { continue };
                    let wanted = batch.iter().take_while(|record| record.offset() < end).count();
                    let wanted = batch.take_front(wanted);
                    if !batch.is_empty() {
                        self.finish(batch.topic_partition())?;
                    }
                    return Ok(Some(wanted));
                }
                // The last offsets may hold no record, but a transaction's marker.
                Event::EndOfPartition { partition, offset, .. }
                    if self.unfinished.get(&partition).is_some_and(|&end| offset >= end) =>
                {
                    self.finish(&partition)?;
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn finish(&mut self, partition: &TopicPartition) -> Result<()> {
        self.unfinished.remove(partition);
        Ok(self.consumer.pause([partition])?)
    }
}

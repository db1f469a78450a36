//! Controls for topics and their logs.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::brokers::check_running;
use super::{MockCluster, invalid, not_found, topic_error};
use crate::log::Log;
use crate::{Batch, Record, TopicSpec};

/// Topics and leaders.
impl MockCluster {
    /// Creates a topic with up to three replicas. Broker `n % brokers + 1` leads partition `n`.
    pub fn create_topic(&self, name: &str, partitions: i32) -> io::Result<()> {
        self.create_topic_with(TopicSpec::new(name, partitions))
    }

    /// Creates a topic with settings of its own.
    pub fn create_topic_with(&self, spec: TopicSpec) -> io::Result<()> {
        let name = spec.name.clone();
        self.state().create_topic(spec).map(drop).map_err(|code| topic_error(&name, code))
    }

    /// Adds partitions until the topic has `total`.
    pub fn grow_topic(&self, name: &str, total: i32) -> io::Result<()> {
        self.state().grow_topic(name, total).map_err(|code| topic_error(name, code))
    }

    /// Deletes a topic with its records and committed offsets. Created again, it has a new id.
    pub fn delete_topic(&self, name: &str) -> io::Result<()> {
        self.state().delete_topic(name).map_err(|code| topic_error(name, code))
    }

    /// Every topic's name and partition count, in order.
    pub fn topics(&self) -> Vec<(String, i32)> {
        let topics = &self.state().layout.topics;
        topics.iter().map(|(name, topic)| (name.clone(), topic.partitions.len() as i32)).collect()
    }

    /// A partition's leader, if it has one.
    pub fn leader(&self, topic: &str, partition: i32) -> io::Result<Option<i32>> {
        let leader = self.state().layout.placement(topic, partition).map(|it| it.leader);
        leader.map_err(|_| no(topic, partition))
    }

    /// A partition's leader epoch, which rises even if the same broker is elected again.
    pub fn leader_epoch(&self, topic: &str, partition: i32) -> io::Result<i32> {
        let epoch = self.state().layout.placement(topic, partition).map(|it| it.epoch);
        epoch.map_err(|_| no(topic, partition))
    }

    /// Gives a partition a new leader, or none, in a new leader epoch.
    pub fn move_leader(
        &self,
        topic: &str,
        partition: i32,
        leader: impl Into<Option<i32>>,
    ) -> io::Result<()> {
        let leader = leader.into();
        let mut state = self.state();
        leader.map_or(Ok(()), |leader| check_running(&state, leader))?;
        state.elect(topic, partition, leader).map_err(|_| no(topic, partition))
    }

    /// Has the leader send every consumer on to this broker, which becomes a replica if it is not
    /// one. With `None`, racks decide again.
    pub fn prefer_follower(
        &self,
        topic: &str,
        partition: i32,
        follower: impl Into<Option<i32>>,
    ) -> io::Result<()> {
        let follower = follower.into();
        let mut state = self.state();
        follower.map_or(Ok(()), |follower| check_running(&state, follower))?;
        let placement =
            state.layout.placement_mut(topic, partition).map_err(|_| no(topic, partition))?;
        placement.replicas.extend(follower.filter(|id| !placement.replicas.contains(id)));
        placement.following.preferred = follower;
        Ok(())
    }

    /// Makes a partition's followers serve only the offsets from `start` up to `end`, as if they
    /// had deleted more than the leader, or lagged. `None` is the leader's.
    pub fn limit_followers(
        &self,
        topic: &str,
        partition: i32,
        start: Option<i64>,
        end: Option<i64>,
    ) -> io::Result<()> {
        let mut state = self.state();
        let placement =
            state.layout.placement_mut(topic, partition).map_err(|_| no(topic, partition))?;
        (placement.following.start, placement.following.end) = (start, end);
        Ok(())
    }
}

/// Reading and writing logs directly.
impl MockCluster {
    /// A partition's first offset up to the next that will be written.
    pub fn offsets(&self, topic: &str, partition: i32) -> io::Result<Range<i64>> {
        self.read_log(topic, partition, |log| log.start()..log.end())
    }

    /// A partition's batches, transaction markers included.
    pub fn batches(&self, topic: &str, partition: i32) -> io::Result<Vec<Batch>> {
        self.read_log(topic, partition, |log| log.batches().cloned().collect())
    }

    /// A partition's records as a `read_uncommitted` consumer gets them.
    pub fn records(&self, topic: &str, partition: i32) -> io::Result<Vec<Record>> {
        self.visible_records(topic, partition, false)
    }

    /// A partition's records as a `read_committed` consumer gets them.
    pub fn committed_records(&self, topic: &str, partition: i32) -> io::Result<Vec<Record>> {
        self.visible_records(topic, partition, true)
    }

    /// Appends records, or plain values, as one batch. Gives the first offset.
    pub fn append(
        &self,
        topic: &str,
        partition: i32,
        records: impl IntoIterator<Item = impl Into<Record>>,
    ) -> io::Result<i64> {
        let records = batch_of(records)?;
        self.write_log(topic, partition, |log, now| log.append(Batch::build(records, now, None)))
    }

    /// Appends a batch to this producer's transaction, which holds back `read_committed` consumers
    /// until [`append_marker`](Self::append_marker) ends it. Clients get ids from 1000 up.
    pub fn append_transactional(
        &self,
        topic: &str,
        partition: i32,
        producer_id: u16,
        records: impl IntoIterator<Item = impl Into<Record>>,
    ) -> io::Result<i64> {
        let (records, id) = (batch_of(records)?, producer_id.into());
        self.write_log(topic, partition, |log, now| {
            let sequence = log.producers.next_sequence(id);
            log.append(Batch::build(records, now, Some((id, 0, sequence))))
        })
    }

    /// Appends the marker that commits or aborts this producer's transaction. Gives its offset.
    pub fn append_marker(
        &self,
        topic: &str,
        partition: i32,
        producer_id: u16,
        commit: bool,
    ) -> io::Result<i64> {
        self.write_log(topic, partition, |log, now| {
            log.append(Batch::marker(producer_id.into(), 0, commit, now))
        })
    }

    /// Appends bytes that fetches return untouched, such as a corrupt or old-format batch.
    /// They take up the next `offsets` offsets, which should be the ones that they state.
    pub fn append_raw(
        &self,
        topic: &str,
        partition: i32,
        bytes: impl Into<Bytes>,
        offsets: u32,
    ) -> io::Result<i64> {
        if offsets == 0 {
            return Err(invalid("raw bytes must take up at least one offset"));
        }
        let batch = Batch::unplaced(bytes.into(), offsets.into());
        self.write_log(topic, partition, |log, _| log.append_raw(batch))
    }

    /// Removes the records that `keep` refuses, as compaction would. Offsets do not change, and an
    /// emptied batch stays as a header.
    pub fn compact(
        &self,
        topic: &str,
        partition: i32,
        mut keep: impl FnMut(&Record) -> bool,
    ) -> io::Result<()> {
        let records = self.records(topic, partition)?;
        let gone: BTreeSet<i64> =
            records.iter().filter(|it| !keep(it)).map(Record::offset).collect();
        self.write_log(topic, partition, |log, _| log.remove(&gone))?
    }

    /// Moves the start of the log up to this offset, as retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) -> io::Result<()> {
        self.write_log(topic, partition, |log, _| log.delete_before(before))
    }

    /// Cuts off the batch that holds this offset and all after it, and starts a new leader epoch,
    /// as an unclean election would.
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) -> io::Result<()> {
        let mut state = self.state();
        let leader = state.layout.placement(topic, partition).map(|it| it.leader);
        let truncated = leader.and_then(|leader| {
            state.log_mut(topic, partition)?.truncate(offset);
            state.elect(topic, partition, leader)
        });
        truncated.map_err(|_| no(topic, partition))
    }

    /// Has a partition forget its producers' sequence numbers, as it does when they expire.
    pub fn expire_producers(&self, topic: &str, partition: i32) -> io::Result<()> {
        self.write_log(topic, partition, |log, _| log.producers.expire())
    }

    fn visible_records(&self, topic: &str, index: i32, committed: bool) -> io::Result<Vec<Record>> {
        let (start, batches) =
            self.read_log(topic, index, |log| (log.start(), log.visible(committed)))?;
        let mut records = Vec::new();
        for batch in batches {
            records.extend(batch.records()?.into_iter().filter(|it| it.offset() >= start));
        }
        Ok(records)
    }

    fn read_log<T>(&self, topic: &str, index: i32, read: impl FnOnce(&Log) -> T) -> io::Result<T> {
        self.state().log(topic, index).map(read).map_err(|_| no(topic, index))
    }

    /// `write` also gets the cluster's time.
    fn write_log<T>(
        &self,
        topic: &str,
        index: i32,
        write: impl FnOnce(&mut Log, i64) -> T,
    ) -> io::Result<T> {
        let mut state = self.state();
        let now = state.timestamp();
        state.log_mut(topic, index).map(|log| write(log, now)).map_err(|_| no(topic, index))
    }
}

fn batch_of(records: impl IntoIterator<Item = impl Into<Record>>) -> io::Result<Vec<Record>> {
    let records: Vec<Record> = records.into_iter().map(Into::into).collect();
    if records.is_empty() { Err(invalid("a batch needs at least one record")) } else { Ok(records) }
}

pub(super) fn no(topic: &str, partition: i32) -> io::Error {
    not_found(format!("partition {partition} of topic {topic:?}"))
}

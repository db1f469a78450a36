//! Which records to read: the partitions, where they start, and when to stop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use milena::consumer::{Assignment, Consumer, Event, Position};
use milena::{Client, ErrorKind, TopicPartition};

use super::Args;
use super::end::End;
use super::search::Search;
use super::source::{Records, Source};

pub(super) struct Reader<'a> {
    args: &'a Args,
    client: &'a Client,
    consumer: Consumer,
    has_group: bool,
    /// What is left of `-c`, unless that counts the matches of a search.
    remaining: u64,
    search: Option<Arc<Search>>,
    end: End,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        args: &'a Args,
        client: &'a Client,
        search: Option<Arc<Search>>,
    ) -> Result<Self> {
        let group = args.group();
        ensure!(
            group.is_some() || args.offset != Some(Position::Committed),
            "-o stored needs the group whose offsets are stored; pass -g GROUP"
        );
        let builder = client.consumer().set("group.id", group.unwrap_or_default());
        Ok(Self {
            args,
            client,
            consumer: builder.end_of_partition_events(args.exit || search.is_some()).build()?,
            has_group: group.is_some(),
            remaining: args.count.filter(|_| search.is_none()).unwrap_or(u64::MAX),
            search,
            end: End::default(),
        })
    }

    async fn partitions(&self) -> Result<Vec<TopicPartition>> {
        let mut partitions = Vec::new();
        for topic in &self.args.topics {
            let count = self.client.partition_count(topic).await?;
            if let Some(missing) = self.args.partitions.iter().find(|&&chosen| chosen >= count) {
                bail!("topic {topic} has no partition {missing}; its last is {}", count - 1);
            }
            let only = match self.args.key_partition {
                true => self.partitions_of_keys(topic).await?,
                false => self.args.partitions.clone(),
            };
            let chosen = |index: &i32| only.is_empty() || only.contains(index);
            partitions
                .extend((0..count).filter(chosen).map(|index| (topic.as_str(), index).into()));
        }
        partitions.sort();
        partitions.dedup();
        Ok(partitions)
    }

    async fn partitions_of_keys(&self, topic: &str) -> Result<Vec<i32>> {
        let mut partitions = Vec::new();
        for key in self.args.filter.keys() {
            partitions.push(self.client.partition_of_key(topic, key).await?.context(
                "under this partitioner the key may be in any partition; leave out --key-partition",
            )?);
        }
        Ok(partitions)
    }

    fn follow_search(&mut self, event: &Event) -> Result<()> {
        match (&self.search, event) {
            (Some(search), Event::Records(batch)) if search.is_past_after(batch) => {
                self.consumer.pause([batch.topic_partition()])?;
                self.end.give_up(batch.topic_partition());
            }
            (Some(search), Event::EndOfPartition { partition, .. }) => {
                search.reached_end_of(partition);
            }
            _ => {}
        }
        Ok(())
    }

    /// What lies behind one looks as if it had never been written.
    fn report_open_transactions(&self) {
        let watermarks = self.consumer.status().into_iter().filter_map(|it| it.watermarks());
        let hidden = watermarks.map(|it| it.high().saturating_sub(it.end()));
        if let hidden @ 1.. = hidden.fold(0, i64::saturating_add) {
            crate::report(format!(
                "the last {hidden} offsets are behind an open transaction, and were not read; \
                 -X isolation.level=read_uncommitted reads them"
            ));
        }
    }

    /// A commit comes first, and `-o` applies to the partitions without one.
    async fn starts(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Vec<(TopicPartition, Position)>> {
        let chosen = self.args.offset.unwrap_or(Position::Committed);
        let mut committed = BTreeMap::new();
        if self.has_group && chosen != Position::Committed {
            committed = self.consumer.committed(partitions.to_vec()).await?;
        }
        let start = |p| if committed.contains_key(p) { Position::Committed } else { chosen };
        Ok(partitions.iter().map(|partition| (partition.clone(), start(partition))).collect())
    }

    async fn choose_starts(&self, assignment: Assignment) -> Result<()> {
        for (partition, start) in self.starts(assignment.partitions()).await? {
            if start != Position::Committed {
                match self.consumer.seek(partition, start) {
                    // The group has moved on in the meantime, and says so in a later event.
                    Err(error) if error.kind() == ErrorKind::NotAssigned => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }
}

impl Source for Reader<'_> {
    const FINISHED: &'static str = "committed";

    async fn start(&mut self) -> Result<()> {
        // Also for a group, which would wait in silence for a mistyped topic to appear.
        let partitions = self.partitions().await?;
        if self.has_group && self.args.partitions.is_empty() {
            self.consumer.subscribe(&self.args.topics)?;
        } else {
            let starts = self.starts(&partitions).await?;
            self.consumer.assign(starts.clone())?;
            if let Some(search) = &self.search {
                search.measure(self.client, &starts).await;
            }
            self.end.assigned(&partitions);
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Records>> {
        while self.remaining > 0 && !self.search.as_ref().is_some_and(|it| it.has_enough()) {
            let event = tokio::select! {
                biased;
                () = self.end.reached(), if self.args.stops_at_end() => {
                    self.report_open_transactions();
                    break;
                }
                event = self.consumer.next_event() => event,
            };
            let event = match event {
                Err(error) if self.args.waits_out(&error) => continue,
                event => event?,
            };
            self.end.observe(&event);
            self.follow_search(&event)?;
            match event {
                Event::Records(mut batch) => {
                    let wanted = batch.take_front(super::at_most(self.remaining));
                    self.remaining -= wanted.len() as u64;
                    return Ok(Some(Records { batch: wanted, locks: Vec::new() }));
                }
                Event::Assigned(assignment) => self.choose_starts(assignment).await?,
                _ => {}
            }
        }
        Ok(None)
    }

    async fn close_within(&self, timeout: Duration) -> milena::Result<()> {
        self.consumer.close_within(timeout).await
    }
}

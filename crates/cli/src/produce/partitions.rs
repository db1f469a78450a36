//! Whether the topic has the partition that a record names.
//!
//! A producer takes any record while it waits for a topic's metadata, and fails the misplaced ones
//! later. By then the lines after the first of them would have been sent.

use std::time::Duration;

use anyhow::{Result, bail};
use milena::producer::Producer;
use milena::{Client, ErrorKind};
use tokio::time::{Instant, sleep};

use super::Args;

/// How long a broker is given to learn that the topic has just been grown.
const GROWTH_WAIT: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Partitions<'a> {
    args: &'a Args,
    client: &'a Client,
    producer: &'a Producer,
    /// It is 0 until a record names a partition, so that empty input creates no topic.
    count: i32,
}

impl<'a> Partitions<'a> {
    pub(super) fn new(args: &'a Args, client: &'a Client, producer: &'a Producer) -> Self {
        Self { args, client, producer, count: 0 }
    }

    #[inline]
    pub(super) fn is_known(&self, partition: i32) -> bool {
        (0..self.count).contains(&partition)
    }

    /// Asks the cluster, and fails unless the topic has the partition.
    pub(super) async fn confirm(&mut self, partition: i32) -> Result<()> {
        let topic = self.args.topic();
        self.count = self.load().await?;
        let give_up = Instant::now() + GROWTH_WAIT;
        while partition >= self.count && Instant::now() < give_up {
            sleep(INTERVAL).await;
            // Only the client asks afresh, and the producer then shares the answer. If there is
            // none, the last one stands.
            let _ = self.client.partition_count(&topic).await;
            self.count = self.load().await?;
        }
        if self.is_known(partition) {
            return Ok(());
        }
        let existing = match self.count {
            1 => "only partition 0".to_owned(),
            count => format!("only 0 to {}", count - 1),
        };
        let advice = match self.args.partition {
            Some(_) => "change -p, or leave it out",
            None => "pass --repartition",
        };
        bail!(
            "topic {topic} has no partition {partition}, {existing}; {advice} to place records by \
             their keys"
        )
    }

    /// Has the topic created, where a record would.
    async fn load(&self) -> Result<i32> {
        let waits = self.args.connection.waits_for_ever();
        loop {
            match self.producer.partition_count(&self.args.topic()).await {
                Err(error) if waits && error.kind() == ErrorKind::Timeout => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

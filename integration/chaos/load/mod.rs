//! Steady traffic over many partitions, into handler consumers. A [`Tally`] checks it.

mod group;
mod writer;

use std::time::Duration;

use integration::{Cutter, Kafka};
use milena::Client;
use proof::history::Recorder;
use tokio::time::{Instant, sleep};

use self::group::{Group, Kind};
use self::writer::Writer;
use crate::stage::{RECOVERY, TIMING};
use crate::truth;

pub(crate) const TOPIC: &str = "load";
/// The records of a partition take turns at so many keys.
const KEYS: i64 = 2;

/// How much traffic there is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Size {
    /// Records a second, over all partitions.
    pub(crate) rate: i64,
    pub(crate) partitions: i32,
}

impl Size {
    /// What an unoptimised build carries on two cores, beside the brokers.
    pub(crate) const LIGHT: Self = Self { rate: 1000, partitions: 20 };
    pub(crate) const FULL: Self = Self { rate: 100_000, partitions: 500 };

    /// The most calls that the key-ordered group can have waiting, each on a task.
    pub(crate) fn keys(self) -> u64 {
        self.partitions as u64 * KEYS as u64
    }
}

pub(crate) struct Load {
    size: Size,
    writer: Writer,
    groups: Vec<Group>,
}

impl Load {
    pub(crate) async fn start(kafka: &Kafka, history: &Recorder, size: Size) -> Self {
        kafka.create_topic(TOPIC, size.partitions, &[]).await;
        let groups = Vec::from(Kind::ALL.map(|kind| Group::start(kind, kafka, history, size)));
        let tallies = groups.iter().map(Group::tally).collect();
        Self { size, writer: Writer::start(kafka, size, tallies), groups }
    }

    pub(crate) fn cutters(&self) -> impl Iterator<Item = &Cutter> {
        self.groups.iter().flat_map(Group::cutters).chain([&self.writer.cutter])
    }

    /// The network of some member of some group.
    pub(crate) fn any_members_cutter(&self) -> &Cutter {
        let cutters: Vec<_> = self.groups.iter().flat_map(Group::cutters).collect();
        cutters[fastrand::usize(..cutters.len())]
    }

    /// Hands the partitions of one member of each group over, and back.
    pub(crate) async fn restart_members(&mut self) {
        for group in &mut self.groups {
            group.restart_a_member().await;
        }
    }

    pub(crate) fn allow_repeats(&self) {
        self.groups.iter().for_each(|group| group.tally().lock().unwrap().allow_repeats());
    }

    /// Whether every group, within the time for recovery, handles a record of every partition that
    /// is sent after this call.
    pub(crate) async fn flows(&self) -> bool {
        let (sent, deadline) = (self.writer.rounds(), Instant::now() + RECOVERY);
        let has_passed = |group: &Group| group.tally().lock().unwrap().reached() > sent + 1;
        while !self.groups.iter().all(has_passed) {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(Duration::from_millis(100)).await;
        }
        true
    }

    /// Gives the lowest offset that any group has committed for any partition.
    pub(crate) async fn check_commits(&self, client: &Client) -> i64 {
        let mut lowest = i64::MAX;
        for group in &self.groups {
            lowest = lowest.min(group.check_commits(client, self.size).await);
        }
        lowest
    }

    /// Stops the writer, waits until the groups have committed all, and gives what went wrong.
    pub(crate) async fn finish(&mut self, kafka: &Kafka, client: &Client) -> Vec<String> {
        let mut violations = self.writer.stop().await;
        let (count, deadline) = (self.writer.rounds(), Instant::now() + RECOVERY);
        while self.check_commits(client).await < count {
            if Instant::now() >= deadline {
                violations.push(format!("the load's groups have not committed {count} records"));
                break;
            }
            sleep(Duration::from_secs(1)).await;
        }
        for group in &mut self.groups {
            violations.extend(group.stop(count).await);
        }
        let ends = truth::ends(kafka, TOPIC, self.size.partitions).await;
        let wrong = ends.iter().enumerate().find(|(_, end)| **end != count);
        violations.extend(wrong.map(|(at, end)| format!("{TOPIC}-{at} holds {end} of {count}")));
        violations
    }
}

fn client(kafka: &Kafka, cutter: &Cutter, id: &str) -> Client {
    let builder = kafka.client_builder().set_all(TIMING.properties()).set("client.id", id);
    builder.connector(cutter.clone()).build().expect("valid settings")
}

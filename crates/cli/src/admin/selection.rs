//! The arguments that choose partitions, and the brokers to hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Result, ensure};
use milena::TopicPartition;
use milena::admin::PartitionDescription;
use serde_json::Value;

use super::Session;

pub(super) type Partitions = BTreeMap<TopicPartition, PartitionDescription>;

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The topics [default: all]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,

    /// Only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N", requires = "topics")]
    partitions: Vec<i32>,
}

impl Selection {
    pub(super) async fn find(&self, session: &Session) -> Result<Partitions> {
        find(session, &self.topics, &self.partitions).await
    }
}

/// The partitions with these numbers in these topics. An empty list stands for all.
pub(super) async fn find(
    session: &Session,
    topics: &[String],
    numbers: &[i32],
) -> Result<Partitions> {
    let topics = match topics {
        [] => session.admin.list_topics().await?,
        names => session.admin.describe_topics(names).await.all()?,
    };
    let mut found = Partitions::new();
    for topic in &topics {
        let name = |number| TopicPartition::new(topic.name(), number);
        let chosen = (topic.partitions().iter())
            .filter(|it| numbers.is_empty() || numbers.contains(&it.partition()));
        found.extend(chosen.map(|it| (name(it.partition()), it.clone())));
        for &number in numbers {
            ensure!(found.contains_key(&name(number)), no_such_partition(&name(number)));
        }
    }
    Ok(found)
}

pub(super) fn no_such_partition(partition: &TopicPartition) -> String {
    format!("topic {} has no partition {}", partition.topic(), partition.partition())
}

/// Adds the partition's name to an object.
pub(super) fn row(partition: &TopicPartition, mut fields: Value) -> Value {
    fields["topic"] = partition.topic().into();
    fields["partition"] = partition.partition().into();
    fields
}

/// The brokers of one partition, the preferred leader first.
#[derive(Clone, serde::Deserialize)]
#[serde(try_from = "Vec<i32>")]
pub(crate) struct Replicas(Vec<i32>);

impl TryFrom<Vec<i32>> for Replicas {
    type Error = &'static str;

    fn try_from(brokers: Vec<i32>) -> Result<Self, Self::Error> {
        if brokers.is_empty() {
            Err("a partition needs at least one replica")
        } else if brokers.iter().any(|&id| id < 0) {
            Err("a broker's id cannot be negative")
        } else if BTreeSet::from_iter(&brokers).len() < brokers.len() {
            Err("a broker can hold only one replica of a partition")
        } else {
            Ok(Self(brokers))
        }
    }
}

impl FromStr for Replicas {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let brokers: Result<Vec<i32>, _> = text.split(',').map(|id| id.trim().parse()).collect();
        brokers.map_err(|_| "expected the ids of brokers, such as 1,2,3")?.try_into()
    }
}

impl From<&Replicas> for Vec<i32> {
    fn from(replicas: &Replicas) -> Self {
        replicas.0.clone()
    }
}

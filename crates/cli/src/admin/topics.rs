//! `milena topics`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use milena::TopicPartition;
use milena::admin::{ConfigResource, ConfigSource, NewTopic, OffsetAt, TopicDescription};
use serde_json::{Value, json};

use super::{Common, Session};
use crate::connection::property;
use crate::signals::Signals;
use crate::table::{Table, line};

/// List, describe, create and delete topics
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the topics
    List {
        /// Include Kafka's own, such as __consumer_offsets
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show each partition's leader, replicas and offsets, and the configs set on the topic
    Describe {
        /// The topics
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Create topics
    Create {
        /// The topics
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// How many partitions each has [default: the broker's]
        #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// How many brokers hold each partition [default: the broker's]
        #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// Set a config of the topic, such as retention.ms; may be repeated
        #[arg(short = 'c', long = "topic-config", value_name = "KEY=VALUE", value_parser = property)]
        configs: Vec<(String, String)>,
        #[command(flatten)]
        common: Common,
    },
    /// Delete topics, with all their records
    Delete {
        /// The topics
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List { internal, common } => {
            common.run(signals, async |s| list(s, internal).await).await
        }
        Args::Describe { names, common } => {
            common.run(signals, async |s| describe(s, names).await).await
        }
        Args::Create { names, partitions, replication_factor, configs, common } => {
            let topics = names.into_iter().map(|name| {
                let topic = NewTopic::new(name);
                let topic = partitions.into_iter().fold(topic, NewTopic::partitions);
                let topic =
                    replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
                configs.iter().fold(topic, |topic, (key, value)| topic.config(key, value))
            });
            let create = async |session: &mut Session| {
                let outcomes = session.admin.create_topics(topics).await;
                session.confirm("created", "topic", outcomes)
            };
            common.run(signals, create).await
        }
        Args::Delete { names, common } => {
            let delete = async |session: &mut Session| {
                let outcomes = session.admin.delete_topics(names).await;
                session.confirm("deleted", "topic", outcomes)
            };
            common.run(signals, delete).await
        }
    }
}

async fn list(session: &mut Session, internal: bool) -> Result<()> {
    let topics = session.admin.list_topics().await?;
    let topics = topics.iter().filter(|topic| internal || !topic.is_internal()).map(|topic| {
        let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min();
        json!({"topic": topic.name(), "partitions": topic.partitions().len(), "replication_factor": replicas})
    });
    session.print(&["topic", "partitions", "replication_factor"], &Vec::from_iter(topics)).map(drop)
}

async fn describe(session: &mut Session, names: Vec<String>) -> Result<()> {
    let topics = session.admin.describe_topics(names).await;
    for (name, topic) in session.successes(topics) {
        let partitions = partitions(session, &topic).await;
        let configs = own_configs(session, &name).await;
        let object = json!({"topic": name, "partitions": partitions, "configs": configs});
        session.print_either(&[object], || {
            let configs = configs.iter().flatten().map(|(key, value)| format!(", {key}={value}"));
            let heading = format!(
                "topic {name}: {} partitions{}",
                partitions.len(),
                String::from_iter(configs)
            );
            let columns = ["partition", "leader", "replicas", "in_sync", "beginning", "end"];
            [line(&heading), Table::of(&columns, &partitions).render()].concat()
        })?;
    }
    Ok(())
}

async fn partitions(session: &mut Session, topic: &TopicDescription) -> Vec<Value> {
    let name = |number| TopicPartition::new(topic.name(), number);
    // A partition without a leader has nobody to ask, and its row says so.
    let led = topic.partitions().iter().filter(|partition| partition.leader().is_some());
    let led: Vec<_> = led.map(|partition| name(partition.partition())).collect();
    let beginnings = session.offsets(&led, OffsetAt::Beginning).await;
    let ends = session.offsets(&Vec::from_iter(beginnings.keys().cloned()), OffsetAt::End).await;
    let rows = topic.partitions().iter().map(|partition| {
        json!({
            "partition": partition.partition(),
            "leader": partition.leader(),
            "replicas": partition.replicas(),
            "in_sync": partition.in_sync_replicas(),
            "beginning": beginnings.get(&name(partition.partition())),
            "end": ends.get(&name(partition.partition())),
        })
    });
    rows.collect()
}

/// Reading configs takes a right of its own, and some services have none, so this may go without.
async fn own_configs(session: &Session, topic: &str) -> Option<BTreeMap<String, String>> {
    let configs = session.admin.describe_configs([ConfigResource::Topic(topic.to_owned())]).await;
    let configs = configs.all().inspect_err(|error| tracing::info!("{error}")).ok()?;
    let own = configs.iter().flatten().filter(|config| config.source() == ConfigSource::Topic);
    Some(own.map(|c| (c.name().to_owned(), c.value().unwrap_or_default().to_owned())).collect())
}

impl Session {
    pub(super) async fn offsets(
        &mut self,
        partitions: &[TopicPartition],
        at: OffsetAt,
    ) -> BTreeMap<TopicPartition, i64> {
        let found =
            self.admin.list_offsets(partitions.iter().map(|partition| (partition, at))).await;
        self.successes(found).into_iter().map(|(partition, at)| (partition, at.offset())).collect()
    }
}

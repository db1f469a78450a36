//! `milena topics create`.

use anyhow::Result;
use milena::ErrorCode;
use milena::admin::NewTopic;

use crate::admin::selection::Replicas;
use crate::admin::{Common, Session};
use crate::connection::property;

/// Create topics
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topics
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// How many partitions each has [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many brokers hold each partition [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,

    /// The brokers of one partition, such as 1,2,3; give it once for each partition
    #[arg(long, value_name = "IDS", conflicts_with_all = ["partitions", "replication_factor"])]
    replicas: Vec<Replicas>,

    /// Set a config of the topic, such as retention.ms; may be repeated
    #[arg(short = 'c', long = "topic-config", value_name = "KEY=VALUE", value_parser = property)]
    configs: Vec<(String, String)>,

    /// Leave a topic that exists as it is, and do not fail
    #[arg(long)]
    if_not_exists: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let topics = args.names.iter().map(|name| {
        let topic = NewTopic::new(name).replicas(&args.replicas);
        let topic = args.partitions.into_iter().fold(topic, NewTopic::partitions);
        let topic = args.replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
        args.configs.iter().fold(topic, |topic, (key, value)| topic.config(key, value))
    });
    let outcomes = session.admin.create_topics(topics).await;
    super::confirm(session, "created", outcomes, |error| {
        let exists = error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS);
        (exists && args.if_not_exists).then_some("exists already")
    })
}

//! `milena topics list` and `describe`.

use std::collections::BTreeMap;

use anyhow::Result;
use milena::TopicPartition;
use milena::admin::{ConfigResource, ConfigSource, OffsetAt, TopicDescription};
use serde_json::{Value, json};

use crate::admin::Session;
use crate::table::{Table, line};

pub(super) async fn list(session: &mut Session, internal: bool) -> Result<()> {
    let topics = session.admin.list_topics().await?;
    let topics = topics.iter().filter(|topic| internal || !topic.is_internal()).map(|topic| {
        let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min();
        json!({"topic": topic.name(), "partitions": topic.partitions().len(), "replication_factor": replicas})
    });
    session.print(&["topic", "partitions", "replication_factor"], &Vec::from_iter(topics)).map(drop)
}

pub(super) async fn describe(session: &mut Session, names: Vec<String>) -> Result<()> {
    let topics = session.admin.describe_topics(names).await;
    for (name, topic) in session.successes(topics) {
        let partitions = partitions(session, &topic).await;
        let configs = own_configs(session, &name).await;
        let object = json!({"topic": name, "partitions": partitions, "configs": configs});
        session.print_either(&[object], || {
            let configs = match &configs {
                Some(all) => all.iter().map(|(key, value)| format!(", {key}={value}")).collect(),
                None => ", and configs that cannot be read".to_owned(),
            };
            let heading = format!("topic {name}: {} partitions{configs}", partitions.len());
            let columns = ["partition", "leader", "replicas", "in_sync", "beginning", "end"];
            [line(&heading), Table::of(&columns, &partitions).render()].concat()
        })?;
    }
    Ok(())
}

pub(super) async fn partitions(session: &mut Session, topic: &TopicDescription) -> Vec<Value> {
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

//! The check of a topic: whether it exists, can take records, and may be used.

use std::collections::BTreeSet;

use milena::ErrorKind;
use milena::admin::{ConfigResource, PartitionDescription, TopicDescription};
use milena::probe::Access;

use super::Cluster;
use super::finding::{Finding, Subject, counted, named};

pub(super) async fn check(cluster: &Cluster, name: &str) -> Finding {
    let subject = Subject::Topic(name.to_owned());
    let denied = |message| {
        let advice = "allow this user to read or write the topic";
        subject.clone().fail(message).advise(advice)
    };
    let topic = match describe(cluster, name).await {
        Ok(topic) => topic,
        Err(error) if error.kind() == ErrorKind::UnknownTopic => {
            let advice = "check the name, or make it with `milena topics create`";
            return subject.fail("there is no such topic").advise(advice);
        }
        Err(error) if error.kind() == ErrorKind::Authorization => {
            return denied("the ACLs deny access, and hide whether it exists");
        }
        Err(error) => return subject.fail(error),
    };
    let access = match cluster.in_time(cluster.probe.topic_access(name)).await.flatten() {
        None => "",
        Some(Access { read: true, write: true }) => "; may be read and written",
        Some(Access { read: true, write: false }) => "; may be read, but not written",
        Some(Access { read: false, write: true }) => "; may be written, but not read",
        Some(_) => return denied("the ACLs allow neither reading nor writing"),
    };
    let count = topic.partitions().len();
    let leaders = format!("leaders for {count} of {}", counted(count, "partition"));
    let fault = fault(cluster, &topic, subject.clone()).await;
    fault.unwrap_or_else(|| subject.ok(format!("{leaders}{access}")))
}

pub(super) async fn describe(cluster: &Cluster, name: &str) -> milena::Result<TopicDescription> {
    Ok(cluster.admin.describe_topics([name]).await.all()?.remove(0))
}

/// The worst thing that keeps a client from using some of the partitions.
pub(super) async fn fault(
    cluster: &Cluster,
    topic: &TopicDescription,
    subject: Subject,
) -> Option<Finding> {
    let those = |is_faulty: &dyn Fn(&PartitionDescription) -> bool| {
        let faulty = topic.partitions().iter().filter(|it| is_faulty(it));
        let numbers = Vec::from_iter(faulty.map(PartitionDescription::partition));
        (!numbers.is_empty()).then(|| named("partition", &numbers))
    };
    if let Some(partitions) = those(&|it| it.leader().is_none()) {
        let finding = subject.fail(format!("there is no leader for {partitions}"));
        let leaderless = topic.partitions().iter().filter(|it| it.leader().is_none());
        let holders = BTreeSet::from_iter(leaderless.flat_map(|it| it.replicas()).copied());
        let holders = named("broker", &Vec::from_iter(holders));
        return Some(finding.advise(format!("start {holders}, where the replicas are")));
    }
    if let Some(partitions) =
        those(&|it| it.leader().is_some_and(|id| !cluster.reachable.contains(&id)))
    {
        let finding = subject.fail(format!("there is no way to the leader of {partitions}"));
        return Some(finding.advise("see to the brokers that fail above"));
    }

    let lacks_replicas =
        |it: &PartitionDescription| it.in_sync_replicas().len() < it.replicas().len();
    those(&lacks_replicas)?;
    let resource = ConfigResource::Topic(topic.name().to_owned());
    let minimum = cluster.config(resource, "min.insync.replicas").await?;
    let partitions = those(&|it| lacks_replicas(it) && it.in_sync_replicas().len() < minimum)?;
    let message = format!("fewer than min.insync.replicas={minimum} are in sync for {partitions}");
    Some(subject.fail(message).advise("writes with acks=all fail until more replicas are back"))
}

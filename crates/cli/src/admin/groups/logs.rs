//! Where the logs of some topics begin and end, asked once however many groups read them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use milena::admin::{Admin, OffsetAt};
use milena::{ErrorKind, TopicPartition};

use crate::admin::Session;

/// Time for an election, and no more, so that a partition that is offline does not hold up the rest.
const WAIT_FOR_A_LEADER: Duration = Duration::from_secs(2);

/// One partition's bounds, where they could be read.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Log {
    pub(super) beginning: Option<i64>,
    pub(super) end: Option<i64>,
}

pub(super) type Partitions = BTreeMap<TopicPartition, Log>;

/// A topic that does not exist has no partitions, and one that cannot be described is left out.
/// Failures are reported, once for each topic.
pub(super) async fn read(
    session: &mut Session,
    topics: BTreeSet<&str>,
) -> BTreeMap<String, Partitions> {
    let (mut logs, mut led, mut leaderless) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (name, topic) in session.admin.describe_topics(topics).await {
        match topic {
            Ok(topic) => topic.partitions().iter().for_each(|it| {
                let list = if it.leader().is_some() { &mut led } else { &mut leaderless };
                list.push(TopicPartition::new(topic.name(), it.partition()));
            }),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
            Err(error) => {
                session.fail(&error);
                continue;
            }
        }
        logs.insert(name, Partitions::new());
    }

    let hasty = session.admin.with_timeout(WAIT_FOR_A_LEADER);
    let (led, leaderless) = tokio::join!(bounds(&session.admin, &led), bounds(&hasty, &leaderless));
    let mut reported = BTreeSet::new();
    for (partition, log, error) in led.into_iter().chain(leaderless) {
        if let Some(error) = error.filter(|_| reported.insert(partition.topic().to_owned())) {
            session.fail(&error);
        }
        logs.entry(partition.topic().to_owned()).or_default().insert(partition, log);
    }
    logs
}

async fn bounds(
    admin: &Admin,
    partitions: &[TopicPartition],
) -> Vec<(TopicPartition, Log, Option<milena::Error>)> {
    let list = |at| admin.list_offsets(partitions.iter().map(move |partition| (partition, at)));
    let (beginnings, ends) = tokio::join!(list(OffsetAt::Beginning), list(OffsetAt::End));
    let bounds = beginnings.into_iter().zip(ends).map(|((partition, beginning), (_, end))| {
        let error = end.as_ref().and(beginning.as_ref()).err().cloned();
        let [beginning, end] = [beginning, end].map(|found| found.ok().map(|it| it.offset()));
        (partition, Log { beginning, end }, error)
    });
    bounds.collect()
}

//! Gathering what is known of many groups' progress, in few requests.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use milena::TopicPartition;

use super::group::{Group, is_not_found};
use super::lag::{Lag, PartitionLag, Progress};
use super::logs::{self, Log, Partitions};
use crate::admin::Session;

/// Each share group's offsets take a request of their own.
const SHARE_GROUPS_AT_ONCE: usize = 32;

type Offsets = BTreeMap<TopicPartition, Progress>;

/// One group, with every partition of the topics that it reads or has offsets in.
pub(super) struct Surveyed {
    pub(super) id: String,
    /// A group of another kind, such as that of Kafka Streams, is not found but may have commits.
    pub(super) group: milena::Result<Group>,
    /// In order.
    pub(super) partitions: Vec<PartitionLag>,
    /// Those whose partitions could not be listed.
    pub(super) unread_topics: BTreeSet<String>,
    pub(super) has_unread_offsets: bool,
}

impl Surveyed {
    pub(super) fn lag(&self) -> Lag {
        let is_incomplete = self.has_unread_offsets || !self.unread_topics.is_empty();
        Lag::of(&self.partitions).or_unknown(is_incomplete)
    }
}

/// Reports each failure, except that to describe a group.
pub(super) async fn survey(session: &mut Session, ids: &[String]) -> Vec<Surveyed> {
    let groups = Group::describe_all(&session.admin, ids).await;
    let offsets = offsets(session, &groups).await;
    // The ends are read after the commits, so that a group that keeps up does not seem past them.
    let all_topics = groups.iter().flat_map(|(id, group)| topics(group, offsets.get(id)));
    let logs = logs::read(session, all_topics.collect()).await;

    let surveyed = groups.into_iter().map(|(id, group)| {
        let offsets = offsets.get(&id);
        let (mut partitions, mut unread_topics) = (Partitions::new(), BTreeSet::new());
        for topic in topics(&group, offsets) {
            match logs.get(topic) {
                Some(logs) => partitions.extend(logs.iter().map(|(it, log)| (it.clone(), *log))),
                None => _ = unread_topics.insert(topic.to_owned()),
            }
        }
        let members = group.iter().flat_map(Group::members);
        let assigned = members.flat_map(|member| member.assignment());
        for partition in assigned.chain(offsets.into_iter().flat_map(Offsets::keys)) {
            partitions.entry(partition.clone()).or_insert_with(Log::default);
        }
        let partitions = partitions.into_iter().map(|(partition, log)| {
            let progress = offsets.map_or(Progress::Unread, |offsets| {
                offsets.get(&partition).copied().unwrap_or(Progress::None)
            });
            PartitionLag { partition, progress, log }
        });
        let (partitions, has_unread_offsets) = (partitions.collect(), offsets.is_none());
        Surveyed { id, group, partitions, unread_topics, has_unread_offsets }
    });
    surveyed.collect()
}

fn topics<'a>(group: &'a milena::Result<Group>, offsets: Option<&'a Offsets>) -> BTreeSet<&'a str> {
    let mut topics = group.as_ref().map(Group::topics).unwrap_or_default();
    topics.extend(offsets.into_iter().flat_map(Offsets::keys).map(TopicPartition::topic));
    topics
}

/// Leaves out the groups whose offsets cannot be read.
async fn offsets(
    session: &mut Session,
    groups: &[(String, milena::Result<Group>)],
) -> BTreeMap<String, Offsets> {
    let (mut sharing, mut committing) = (Vec::new(), Vec::new());
    for (id, group) in groups {
        match group {
            Ok(Group::Share(_)) => sharing.push(id),
            Err(error) if !is_not_found(error) => {}
            _ => committing.push(id),
        }
    }
    let admin = session.admin.clone();
    let starts = stream::iter(sharing)
        .map(|id| async { (id.clone(), admin.list_share_group_offsets(id).await) })
        .buffered(SHARE_GROUPS_AT_ONCE);
    let (commits, starts) =
        tokio::join!(admin.list_offsets_of_groups(committing), starts.collect::<Vec<_>>());

    let mut all = BTreeMap::new();
    for (id, commits) in commits {
        match commits {
            Ok(commits) => {
                let progress = commits
                    .into_iter()
                    .map(|(it, commit)| (it, Progress::Committed(commit.offset())));
                all.insert(id, progress.collect());
            }
            Err(error) if is_not_found(&error) => _ = all.insert(id, Offsets::new()),
            Err(error) => session.fail(&error),
        }
    }
    for (id, starts) in starts {
        let mut first_error = starts.as_ref().err().cloned();
        if let Ok(starts) = starts {
            let progress = starts.into_iter().map(|(partition, offset)| {
                let progress = match offset.map(|it| (it.start_offset(), it.lag())) {
                    Ok((Some(start), lag)) => Progress::Shared { start, lag },
                    Ok((None, _)) => Progress::None,
                    Err(error) => {
                        first_error.get_or_insert(error);
                        Progress::Unread
                    }
                };
                (partition, progress)
            });
            all.insert(id.clone(), progress.collect());
        }
        if let Some(error) = first_error {
            session.fail(&format!("{id:?}: {error}"));
        }
    }
    all
}

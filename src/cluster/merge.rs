//! Merges Metadata responses into the snapshot, without letting a lagging broker roll it back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use tokio::time::Instant;

use super::metadata::{Broker, Metadata, Partition, Topic, TopicEntry};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;
use crate::wire::broker_ids;

/// Before this version, brokers sent stale leader epochs during a reassignment.
const RELIABLE_EPOCHS: i16 = 9;

/// What one broker said, in one or more responses.
#[derive(Default)]
pub(super) struct MetadataUpdate {
    cluster_id: Option<String>,
    controller: Option<i32>,
    brokers: BTreeMap<i32, Broker>,
    pub(super) topics: BTreeMap<Arc<str>, Result<Topic>>,
    pub(super) lists_all_topics: bool,
}

impl MetadataUpdate {
    pub(super) fn add(&mut self, response: MetadataResponse, version: i16) -> Result<()> {
        Error::check(response.error_code)?;
        self.brokers = (response.brokers.iter())
            .filter_map(|b| Broker::advertised(b.node_id.0, &b.host, b.port, b.rack.as_deref()))
            .map(|broker| (broker.id, broker))
            .collect();
        if self.brokers.is_empty() {
            return Err(Error::new(
                ErrorKind::Connection,
                "the broker knows of no live broker yet",
            ));
        }
        self.cluster_id = response.cluster_id.map(|id| id.to_string());
        self.controller = Some(response.controller_id.0).filter(|&id| id >= 0);
        for topic in response.topics {
            let Some(name) = topic.name.as_ref().map(|name| Arc::<str>::from(name.as_str())) else {
                continue;
            };
            let topic = self.read_topic(&name, topic, version);
            self.topics.insert(name.clone(), topic.map_err(|error| error.in_topic(name)));
        }
        Ok(())
    }

    /// The id of the cluster that gave the update and that of the known one, if they differ.
    pub(super) fn other_cluster_than<'a>(
        &'a self,
        known: &'a Metadata,
    ) -> Option<(&'a str, &'a str)> {
        let ids = self.cluster_id.as_deref().zip(known.cluster_id.as_deref());
        ids.filter(|(reported, known)| reported != known)
    }

    /// Treats a topic that the responses leave out as UNKNOWN_TOPIC_OR_PARTITION.
    pub(super) fn mark_unknown_if_absent(&mut self, name: &Arc<str>) {
        self.topics.entry(name.clone()).or_insert_with(|| {
            Err(Error::from_code(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None)
                .in_topic(name.clone()))
        });
    }

    fn read_topic(
        &self,
        name: &Arc<str>,
        mut topic: MetadataResponseTopic,
        version: i16,
    ) -> Result<Topic> {
        Error::check(topic.error_code)?;
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let numbered =
            topic.partitions.iter().zip(0..).all(|(p, index)| p.partition_index == index);
        if topic.partitions.is_empty() || !numbered {
            let explanation = "the broker's list of partitions is incomplete";
            return Err(Error::from_code(ErrorCode::LEADER_NOT_AVAILABLE, Some(explanation)));
        }
        let partitions = topic.partitions.into_iter().map(|partition| Partition {
            leader: Some(partition.leader_id.0).filter(|id| self.brokers.contains_key(id)),
            leader_epoch: Some(partition.leader_epoch)
                .filter(|&epoch| epoch >= 0 && version >= RELIABLE_EPOCHS),
            replicas: broker_ids(&partition.replica_nodes),
        });
        Ok(Topic {
            name: name.clone(),
            id: Some(topic.topic_id).filter(|id| !id.is_nil()),
            internal: topic.is_internal,
            partitions: partitions.collect(),
        })
    }
}

impl Metadata {
    /// The snapshot with `update` applied. Topics that it does not mention are dropped, since
    /// nobody tracks them any more.
    pub(super) fn merged(&self, update: MetadataUpdate, now: Instant, grace: Duration) -> Self {
        let same_cluster = update.other_cluster_than(self).is_none();
        let mut merged = Self {
            cluster_id: update.cluster_id.or_else(|| self.cluster_id.clone()),
            cluster_epoch: self.cluster_epoch.wrapping_add(u32::from(!same_cluster)),
            former_cluster_id: match same_cluster {
                true => self.former_cluster_id.clone(),
                false => self.cluster_id.clone(),
            },
            controller: update.controller,
            brokers: update.brokers,
            lists_all_topics: update.lists_all_topics,
            lost_leadership_at: self.lost_leadership_at.clone(),
            ..Self::default()
        };
        for (name, answer) in update.topics {
            let known = self.topics.get(&name).filter(|_| same_cluster);
            let entry = merge_topic(known, answer, now, grace);
            if let (Some(Ok(old)), Ok(new)) = (known.map(|it| &it.view), &entry.view) {
                let pairs = old.partitions.iter().zip(&new.partitions);
                let former =
                    pairs.filter_map(|(old, new)| old.leader.filter(|_| old.leader != new.leader));
                merged.lost_leadership_at.extend(former.map(|broker| (broker, now)));
            }
            if let Ok(topic) = &entry.view {
                // A leader kept from the old view may be one that this broker has not heard of.
                let leaders = topic.partitions.iter().filter_map(|p| self.broker(p.leader?));
                for leader in leaders {
                    merged.brokers.entry(leader.id).or_insert_with(|| leader.clone());
                }
            }
            merged.topics.insert(name, entry);
        }
        merged.lost_leadership_at.retain(|broker, _| merged.brokers.contains_key(broker));
        merged
    }

    /// Whether the topic exists, every partition has a leader, and the last response agreed with
    /// the snapshot. Until then, refreshes repeat.
    pub(super) fn is_fully_known(&self, name: &str) -> bool {
        self.topics.get(name).is_some_and(|entry| {
            let led = |topic: &Arc<Topic>| topic.partitions.iter().all(|p| p.leader.is_some());
            entry.doubted_since.is_none() && entry.view.as_ref().is_ok_and(led)
        })
    }

    /// Adopts the leader that a Produce or Fetch response named, if its epoch is newer. Returns
    /// whether it did.
    pub(super) fn hint_leader(
        &mut self,
        partition: &TopicPartition,
        leader: i32,
        epoch: i32,
        broker: Option<Broker>,
        now: Instant,
    ) -> bool {
        let newer = self.partition(partition).is_some_and(|known| known.leader_epoch < Some(epoch));
        if !newer || epoch < 0 {
            return false;
        }
        self.brokers.extend(broker.map(|broker| (broker.id, broker)));
        if self.brokers.contains_key(&leader)
            && let Some(TopicEntry { view: Ok(topic), .. }) = self.topics.get_mut(partition.topic())
        {
            let known = &mut Arc::make_mut(topic).partitions[partition.partition() as usize];
            let former = known.leader.filter(|&former| former != leader);
            self.lost_leadership_at.extend(former.map(|broker| (broker, now)));
            (known.leader, known.leader_epoch) = (Some(leader), Some(epoch));
            return true;
        }
        false
    }
}

fn merge_topic(
    known: Option<&TopicEntry>,
    answer: Result<Topic>,
    now: Instant,
    grace: Duration,
) -> TopicEntry {
    let former_id = known.and_then(|entry| entry.former_id);
    let doubted_since = known.and_then(|entry| entry.doubted_since).unwrap_or(now);
    let in_grace = now < doubted_since + grace;
    let doubted =
        |view| TopicEntry { view, former_id, doubted_since: Some(doubted_since), missing: false };
    let trusted = |topic, former_id| TopicEntry {
        view: Ok(Arc::new(topic)),
        former_id,
        doubted_since: None,
        missing: false,
    };

    match (known.and_then(|entry| entry.view.as_ref().ok()), answer) {
        (_, Err(error)) if error.kind() == ErrorKind::UnknownTopic && !in_grace => {
            TopicEntry { missing: true, ..doubted(Err(error)) }
        }
        (Some(old), Err(error)) if error.is_retriable() => doubted(Ok(old.clone())),
        (_, Err(error)) => doubted(Err(error)),
        (None, Ok(new)) => trusted(new, former_id),
        (Some(old), Ok(new)) if new.id.is_some() && new.id == former_id && in_grace => {
            doubted(Ok(old.clone()))
        }
        (Some(old), Ok(new)) if old.id.is_some() && new.id.is_some() && old.id != new.id => {
            trusted(new, old.id)
        }
        (Some(old), Ok(new)) => {
            let newest = newest_of(old, &new);
            if newest.partitions == new.partitions {
                trusted(newest, former_id)
            } else if new.id.is_none() && !in_grace {
                // Without ids, only time tells a lagging broker from a topic that was recreated.
                trusted(new, former_id)
            } else {
                doubted(Ok(Arc::new(newest)))
            }
        }
    }
}

/// The new view, except that it keeps the old state of partitions that it lacks or for which it has
/// a lower leader epoch.
fn newest_of(old: &Topic, new: &Topic) -> Topic {
    let mut newest = Topic { id: new.id.or(old.id), ..new.clone() };
    for (new, old) in newest.partitions.iter_mut().zip(&old.partitions) {
        if new.leader_epoch.is_some() && new.leader_epoch < old.leader_epoch {
            new.clone_from(old);
        }
    }
    newest.partitions.extend(old.partitions.iter().skip(new.partitions.len()).cloned());
    newest
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const GRACE: Duration = Duration::from_secs(30);

    /// A topic whose partitions have these leaders and epochs.
    fn topic(id: u128, partitions: &[(i32, i32)]) -> Result<Topic> {
        let partitions = partitions.iter().map(|&(leader, epoch)| Partition {
            leader: Some(leader),
            leader_epoch: Some(epoch),
            ..Partition::default()
        });
        Ok(Topic {
            name: "t".into(),
            id: (id != 0).then(|| Uuid::from_u128(id)),
            internal: false,
            partitions: partitions.collect(),
        })
    }

    fn topic_error(code: ErrorCode) -> Result<Topic> {
        Err(Error::from_code(code, None))
    }

    /// The entry after these answers, each at its second.
    fn after(answers: impl IntoIterator<Item = (u64, Result<Topic>)>) -> TopicEntry {
        let start = Instant::now();
        let merge = |known: Option<TopicEntry>, (second, answer)| {
            Some(merge_topic(known.as_ref(), answer, start + Duration::from_secs(second), GRACE))
        };
        answers.into_iter().fold(None, merge).unwrap()
    }

    fn assert_view(entry: TopicEntry, expected: Result<Topic>) {
        assert_eq!(*entry.view.unwrap(), expected.unwrap());
    }

    #[test]
    fn a_lower_epoch_is_ignored_and_an_equal_one_accepted() {
        let entry = after([(0, topic(1, &[(1, 5), (1, 5)])), (99, topic(1, &[(2, 4), (2, 5)]))]);
        assert_view(entry, topic(1, &[(1, 5), (2, 5)]));
    }

    #[test]
    fn partitions_never_disappear_under_one_id() {
        let fewer = || topic(1, &[(1, 0)]);
        let entry = after([(0, topic(1, &[(1, 0), (2, 0)])), (1, fewer()), (99, fewer())]);
        assert_view(entry, topic(1, &[(1, 0), (2, 0)]));
    }

    #[test]
    fn a_new_id_starts_over_and_the_old_one_does_not_come_back() {
        let old = || topic(1, &[(1, 9), (1, 9)]);
        let entry = after([(0, old()), (1, topic(2, &[(2, 0)])), (2, old())]);
        assert_view(entry, topic(2, &[(2, 0)]));
    }

    #[test]
    fn without_ids_a_lower_epoch_is_believed_after_the_grace_period() {
        let answers = |last| {
            [(0, topic(0, &[(1, 9)])), (1, topic(0, &[(2, 0)])), (last, topic(0, &[(2, 0)]))]
        };
        assert_view(after(answers(30)), topic(0, &[(1, 9)]));
        assert_view(after(answers(31)), topic(0, &[(2, 0)]));
    }

    #[test]
    fn a_denied_topic_is_kept_for_the_grace_period() {
        let unknown = || topic_error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let answers = |last| [(0, topic(1, &[(1, 0)])), (1, unknown()), (last, unknown())];
        assert_view(after(answers(30)), topic(1, &[(1, 0)]));
        let entry = after(answers(31));
        assert!(entry.missing && entry.view.is_err());
    }

    #[test]
    fn a_refusal_of_access_shows_at_once() {
        let entry = after([
            (0, topic(1, &[(1, 0)])),
            (1, topic_error(ErrorCode::TOPIC_AUTHORIZATION_FAILED)),
        ]);
        assert_eq!(entry.view.unwrap_err().kind(), ErrorKind::Authorization);
    }
}

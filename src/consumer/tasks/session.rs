//! An incremental fetch session (KIP-227), in which a request names only what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::consumer::core::{PartitionFetch, SessionEntry};
use crate::topic::TopicPartition;

const FIRST_VERSION_WITH_SESSIONS: i16 = 7;

/// The session's part of one request.
#[derive(Debug, Default)]
pub(super) struct Delta {
    pub(super) id: i32,
    pub(super) epoch: i32,
    /// In the order in which the broker should serve them.
    pub(super) changed: Vec<(TopicPartition, SessionEntry)>,
    pub(super) forgotten: Vec<(TopicPartition, SessionEntry)>,
}

/// The partitions that the core wants fetched from one broker, and what the broker knows of them.
///
/// The calls for one fetch are [`update`](Self::update), [`next`](Self::next), and then
/// [`confirm`](Self::confirm) or [`restart`](Self::restart).
#[derive(Default)]
pub(super) struct Session {
    /// Zero while there is no session.
    id: i32,
    /// Zero asks for a full fetch, which also closes session `id`.
    epoch: i32,
    version: i16,
    wanted: BTreeMap<TopicPartition, PartitionFetch>,
    /// What the broker holds for the partitions that were updated or removed since the last request.
    before: BTreeMap<TopicPartition, Option<SessionEntry>>,
    /// A response names topics by id. With each name is the number of its wanted partitions.
    topics: BTreeMap<Option<Uuid>, (Arc<str>, usize)>,
}

impl Session {
    pub(super) fn update(&mut self, removed: &[TopicPartition], updated: &[PartitionFetch]) {
        for name in removed {
            let old = self.wanted.remove(name);
            self.note_replaced(name, old);
        }
        for fetch in updated {
            let topic = self.topics.entry(fetch.entry.topic_id);
            topic.or_insert_with(|| (fetch.name.shared_topic().clone(), 0)).1 += 1;
            let old = self.wanted.insert(fetch.name.clone(), fetch.clone());
            self.note_replaced(&fetch.name, old);
        }
    }

    pub(super) fn has_all_topic_ids(&self) -> bool {
        !self.topics.contains_key(&None)
    }

    pub(super) fn next(&mut self, version: i16) -> Delta {
        let before = std::mem::take(&mut self.before);
        // A session cannot go from one topic id to another under the same name. Nor does the broker
        // repeat watermarks within one, even for a partition that has been assigned anew.
        let needs_restart = |(name, known): (&TopicPartition, &Option<SessionEntry>)| {
            let both = known.zip(self.wanted.get(name));
            both.is_some_and(|(known, it)| {
                known.topic_id != it.entry.topic_id || it.lacks_watermarks
            })
        };
        if version < FIRST_VERSION_WITH_SESSIONS
            || version != self.version
            || before.iter().any(needs_restart)
        {
            self.restart();
        }
        self.version = version;

        let (mut changed, mut forgotten) = (Vec::new(), Vec::new());
        if self.epoch == 0 {
            changed.extend(self.wanted.values());
        } else {
            for (name, known) in before {
                match self.wanted.get(&name) {
                    Some(fetch) => changed.extend(Some(fetch).filter(|it| Some(it.entry) != known)),
                    None => forgotten.extend(known.map(|entry| (name, entry))),
                }
            }
        }
        changed.sort_by_key(|fetch| fetch.turn);
        let changed = changed.into_iter().map(|fetch| (fetch.name.clone(), fetch.entry)).collect();
        Delta { id: self.id, epoch: self.epoch, changed, forgotten }
    }

    /// Takes the session id of a successful response. Zero means that the broker keeps none.
    pub(super) fn confirm(&mut self, id: i32) {
        let is_ours = self.epoch == 0 || id == self.id;
        self.id = id;
        if id != 0 && is_ours {
            self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        } else {
            self.restart();
        }
    }

    /// Makes the next fetch a full one, since what the broker remembers is in doubt.
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
        self.before.clear();
    }

    pub(super) fn topic_name(&self, id: Uuid) -> Option<&Arc<str>> {
        self.topics.get(&Some(id)).map(|(name, _)| name)
    }

    pub(super) fn get(&self, name: &TopicPartition) -> Option<&PartitionFetch> {
        self.wanted.get(name)
    }

    pub(super) fn partitions(&self) -> Vec<PartitionFetch> {
        self.wanted.values().cloned().collect()
    }

    fn note_replaced(&mut self, name: &TopicPartition, old: Option<PartitionFetch>) {
        let old = old.map(|fetch| fetch.entry);
        self.before.entry(name.clone()).or_insert(old);
        let Some(id) = old.map(|entry| entry.topic_id) else { return };
        match self.topics.get_mut(&id) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(self.topics.remove(&id)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Updates partitions, given with their offsets in the order of their turns, and removes others.
    fn fetch(
        session: &mut Session,
        offsets: &[(i32, i64)],
        removed: &[i32],
    ) -> (i32, i32, Vec<i32>, Vec<i32>) {
        let name = |number| TopicPartition::new("t", number);
        let updated = (0..).zip(offsets).map(|(turn, &(number, offset))| {
            let entry = SessionEntry { topic_id: None, offset, max_bytes: 1, leader_epoch: None };
            PartitionFetch::example(name(number), entry, turn)
        });
        let removed: Vec<_> = removed.iter().copied().map(name).collect();
        session.update(&removed, &updated.collect::<Vec<_>>());
        let Delta { id, epoch, changed, forgotten } = session.next(12);
        let numbers = |list: Vec<(TopicPartition, SessionEntry)>| {
            list.iter().map(|(partition, _)| partition.partition()).collect()
        };
        (id, epoch, numbers(changed), numbers(forgotten))
    }

    #[test]
    fn only_changes_and_removals_follow_the_first_fetch() {
        let mut session = Session::default();
        let first = fetch(&mut session, &[(2, 0), (0, 0), (1, 0)], &[]);
        assert_eq!(first, (0, 0, vec![2, 0, 1], vec![]));
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[(0, 5), (1, 0)], &[2]), (7, 1, vec![0], vec![2]));
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[(2, 0)], &[]), (7, 2, vec![2], vec![]));
    }

    #[test]
    fn a_partition_that_goes_and_comes_back_is_not_forgotten() {
        let mut session = Session::default();
        fetch(&mut session, &[(0, 0)], &[]);
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[(0, 3)], &[0]), (7, 1, vec![0], vec![]));
    }

    #[test]
    fn a_lost_reply_leads_to_a_full_fetch_that_closes_the_old_session() {
        let mut session = Session::default();
        fetch(&mut session, &[(0, 0), (1, 0)], &[]);
        session.confirm(7);
        fetch(&mut session, &[(0, 5)], &[]);
        session.restart();
        assert_eq!(fetch(&mut session, &[], &[]), (7, 0, vec![0, 1], vec![]));
    }

    #[test]
    fn a_broker_that_keeps_no_session_gets_full_fetches() {
        let mut session = Session::default();
        assert_eq!(fetch(&mut session, &[(0, 0)], &[]), (0, 0, vec![0], vec![]));
        session.confirm(0);
        assert_eq!(fetch(&mut session, &[], &[]), (0, 0, vec![0], vec![]));
    }

    #[test]
    fn the_epoch_wraps_to_one() {
        let mut session = Session { id: 7, epoch: i32::MAX, version: 12, ..Session::default() };
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[], &[]), (7, 1, vec![], vec![]));
    }
}

//! An incremental fetch session (KIP-227), in which a request names only what has changed.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::topic::TopicPartition;

/// What the broker remembers about one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) topic_id: Option<Uuid>,
    pub(crate) offset: i64,
    pub(crate) max_bytes: i32,
    pub(crate) leader_epoch: Option<i32>,
}

/// The session's part of one request.
#[derive(Debug, Default)]
pub(crate) struct Delta {
    pub(crate) id: i32,
    pub(crate) epoch: i32,
    /// In the order in which the broker should serve them.
    pub(crate) changed: Vec<(TopicPartition, Entry)>,
    pub(crate) forgotten: Vec<(TopicPartition, Entry)>,
}

#[derive(Default)]
pub(crate) struct Session {
    /// Zero while there is no session.
    id: i32,
    /// Zero asks for a full fetch, which also closes session `id`.
    epoch: i32,
    version: i16,
    entries: BTreeMap<TopicPartition, Entry>,
}

impl Session {
    /// Describes a fetch of exactly `wanted`. Call `confirm` or `restart` before the next.
    pub(crate) fn next(&mut self, wanted: Vec<(TopicPartition, Entry)>, version: i16) -> Delta {
        // A session cannot go from names to ids, or from one id to another under the same name.
        let renamed = |(partition, entry): &(TopicPartition, Entry)| {
            self.entries.get(partition).is_some_and(|known| known.topic_id != entry.topic_id)
        };
        if self.version != version || wanted.iter().any(renamed) {
            self.restart();
        }
        self.version = version;
        let mut known = std::mem::replace(&mut self.entries, wanted.iter().cloned().collect());
        let mut changed = wanted;
        changed.retain(|(partition, entry)| known.remove(partition) != Some(*entry));
        Delta { id: self.id, epoch: self.epoch, changed, forgotten: known.into_iter().collect() }
    }

    pub(crate) fn contains(&self, partition: &TopicPartition) -> bool {
        self.entries.contains_key(partition)
    }

    /// Takes the session id of a successful response. Zero means that the broker keeps none.
    pub(crate) fn confirm(&mut self, id: i32) {
        let is_ours = self.epoch == 0 || id == self.id;
        self.id = id;
        if id != 0 && is_ours {
            self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        } else {
            self.restart();
        }
    }

    /// Makes the next fetch a full one, since what the broker remembers is in doubt.
    pub(crate) fn restart(&mut self) {
        self.epoch = 0;
        self.entries.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(session: &mut Session, offsets: &[(i32, i64)]) -> (i32, i32, Vec<i32>, Vec<i32>) {
        let entry = |offset| Entry { topic_id: None, offset, max_bytes: 1, leader_epoch: None };
        let wanted = offsets.iter().map(|&(n, offset)| (("t", n).into(), entry(offset))).collect();
        let Delta { id, epoch, changed, forgotten } = session.next(wanted, 12);
        let numbers = |list: Vec<(TopicPartition, Entry)>| {
            list.iter().map(|(partition, _)| partition.partition()).collect()
        };
        (id, epoch, numbers(changed), numbers(forgotten))
    }

    #[test]
    fn only_changes_and_removals_follow_the_first_fetch() {
        let mut session = Session::default();
        assert_eq!(fetch(&mut session, &[(2, 0), (0, 0), (1, 0)]), (0, 0, vec![2, 0, 1], vec![]));
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[(0, 5), (1, 0)]), (7, 1, vec![0], vec![2]));
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[(0, 5), (1, 0), (2, 0)]), (7, 2, vec![2], vec![]));
    }

    #[test]
    fn a_lost_reply_leads_to_a_full_fetch_that_closes_the_old_session() {
        let mut session = Session::default();
        fetch(&mut session, &[(0, 0), (1, 0)]);
        session.confirm(7);
        fetch(&mut session, &[(0, 5), (1, 0)]);
        session.restart();
        assert_eq!(fetch(&mut session, &[(0, 5), (1, 0)]), (7, 0, vec![0, 1], vec![]));
    }

    #[test]
    fn a_broker_that_keeps_no_session_gets_full_fetches() {
        let mut session = Session::default();
        for _ in 0..2 {
            assert_eq!(fetch(&mut session, &[(0, 0)]), (0, 0, vec![0], vec![]));
            session.confirm(0);
        }
    }

    #[test]
    fn the_epoch_wraps_to_one() {
        let mut session = Session { id: 7, epoch: i32::MAX, version: 12, ..Session::default() };
        session.confirm(7);
        assert_eq!(fetch(&mut session, &[]), (7, 1, vec![], vec![]));
    }
}

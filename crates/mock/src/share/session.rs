//! A broker's share sessions, of which each member has one.

use std::collections::{BTreeMap, BTreeSet};

use super::PartitionId;
use crate::Code;

pub(crate) const OPENING_EPOCH: i32 = 0;
pub(crate) const CLOSING_EPOCH: i32 = -1;

/// `group.share.max.share.sessions`
const MAX_SESSIONS: usize = 2000;

/// A session also keeps partitions that do not exist, so the cluster's size is no bound.
const MAX_PARTITIONS: usize = 200_000;

/// A group id and a member id.
pub(crate) type SessionKey = (String, String);

#[derive(Default)]
pub(crate) struct ShareSessions(BTreeMap<SessionKey, ShareSession>);

pub(crate) struct ShareSession {
    /// In the order in which they are served, each with whether the next answer must list it.
    pub(crate) partitions: Vec<(PartitionId, bool)>,
    next_epoch: i32,
    /// The connection that opened it, with which it ends.
    connection: u64,
}

impl ShareSessions {
    /// Takes the place of the member's earlier session, whose records stay acquired.
    pub(crate) fn open(
        &mut self,
        key: &SessionKey,
        connection: u64,
    ) -> Result<&mut ShareSession, Code> {
        self.0.remove(key);
        if self.0.len() >= MAX_SESSIONS {
            return Err(Code::ShareSessionLimitReached);
        }
        let session = ShareSession { partitions: Vec::new(), next_epoch: 1, connection };
        Ok(self.0.entry(key.clone()).or_insert(session))
    }

    /// Counts a request in an open session.
    pub(crate) fn advance(
        &mut self,
        key: &SessionKey,
        epoch: i32,
    ) -> Result<&mut ShareSession, Code> {
        if epoch == OPENING_EPOCH {
            return Err(Code::InvalidShareSessionEpoch);
        }
        let session = self.0.get_mut(key).ok_or(Code::ShareSessionNotFound)?;
        if epoch == session.next_epoch {
            session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        } else if epoch != CLOSING_EPOCH {
            return Err(Code::InvalidShareSessionEpoch);
        }
        Ok(session)
    }

    pub(crate) fn get(&self, key: &SessionKey) -> Option<&ShareSession> {
        self.0.get(key)
    }

    pub(crate) fn get_mut(&mut self, key: &SessionKey) -> Option<&mut ShareSession> {
        self.0.get_mut(key)
    }

    pub(super) fn remove(&mut self, key: &SessionKey) -> Option<ShareSession> {
        self.0.remove(key)
    }

    pub(super) fn opened_by(&self, connection: u64) -> Vec<SessionKey> {
        let opened = self.0.iter().filter(|(_, session)| session.connection == connection);
        opened.map(|(key, _)| key.clone()).collect()
    }
}

impl ShareSession {
    pub(crate) fn update(
        &mut self,
        added: impl Iterator<Item = PartitionId>,
        forgotten: &BTreeSet<PartitionId>,
    ) {
        let mut known: BTreeSet<_> = self.partitions.iter().map(|it| it.0).collect();
        self.partitions.extend(added.filter(|&id| known.insert(id)).map(|id| (id, true)));
        self.partitions.retain(|(id, _)| !forgotten.contains(id));
        self.partitions.truncate(MAX_PARTITIONS);
    }
}

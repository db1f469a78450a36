//! Share groups (KIP-932): their members, and what partition leaders keep for them.

mod acknowledge;
mod acquire;
mod config;
mod group;
mod leader;
mod partition;
mod session;
mod view;

pub(crate) use acknowledge::Acknowledgement;
pub(crate) use acquire::{Acquired, Demand};
pub(crate) use config::GroupConfig;
pub(crate) use group::{ShareGroup, ShareHeartbeat};
pub(crate) use partition::SharePartition;
pub(crate) use session::{CLOSING_EPOCH, OPENING_EPOCH, SessionKey, ShareSessions};
pub use view::{ShareRecord, ShareRecordState};

use crate::Code;
use crate::group::{GroupEntry, Membership};
use crate::state::State;

/// A topic's id and a partition's index.
pub(crate) type PartitionId = (uuid::Uuid, i32);

impl State {
    pub(crate) fn group_config(&self, group_id: &str) -> &GroupConfig {
        self.group_configs.get(group_id).unwrap_or(GroupConfig::DEFAULT)
    }

    pub(crate) fn share_group(&self, group_id: &str) -> Result<&ShareGroup, Code> {
        match self.groups.get(group_id).map(|entry| &entry.membership) {
            Some(Membership::Share(group)) => Ok(group),
            _ => Err(Code::GroupIdNotFound),
        }
    }

    /// A group of another type keeps its id, even while it is empty.
    pub(crate) fn create_share_group(&mut self, group_id: &str) {
        self.groups.entry(group_id.to_owned()).or_insert_with(|| GroupEntry {
            membership: Membership::Share(ShareGroup::default()),
            ..GroupEntry::default()
        });
    }
}

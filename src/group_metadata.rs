//! A consumer's group membership, as a transactional producer needs it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::cluster::LogId;
use crate::group_offset::GroupOffset;
use crate::sync::Flag;
use crate::topic::TopicPartition;

/// Who a consumer is in its group at one moment.
///
/// A producer sends it along with the offsets of a transaction, so that the coordinator can refuse
/// them if the consumer has since been removed from the group or is in an old generation (KIP-447).
/// Take a fresh one for each transaction.
#[derive(Clone)]
pub struct GroupMetadata {
    pub(crate) group_id: String,
    pub(crate) generation: i32,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    /// The log that the application is reading under each of its partitions' names.
    pub(crate) logs: Arc<BTreeMap<TopicPartition, LogId>>,
    /// Raised when the member loses its partitions, or hands some on under KIP-848. It may go on
    /// under the same id and generation, so that the coordinator cannot tell that this is from before.
    pub(crate) loss: Arc<Flag>,
}

impl GroupMetadata {
    /// Names a group without being a member of it. Offsets sent with this are not fenced.
    pub fn new(group_id: impl Into<String>) -> Self {
        Self {
            group_id: group_id.into(),
            generation: -1,
            member_id: String::new(),
            instance_id: None,
            logs: Arc::default(),
            loss: Arc::default(),
        }
    }

    /// The group's id.
    pub fn group_id(&self) -> &str {
        &self.group_id
    }

    /// The generation, or under KIP-848 the member's epoch. It is -1 outside the group.
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// The member's id. It is empty outside the group.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The `group.instance.id` of a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// The log that `offset` belongs to, if the offset or its consumer knows.
    pub(crate) fn log_of(&self, offset: &GroupOffset) -> Option<LogId> {
        offset.log.or_else(|| self.logs.get(&offset.partition).copied())
    }
}

impl PartialEq for GroupMetadata {
    fn eq(&self, other: &Self) -> bool {
        (&self.group_id, self.generation, &self.member_id, &self.instance_id)
            == (&other.group_id, other.generation, &other.member_id, &other.instance_id)
    }
}

impl Eq for GroupMetadata {}

impl fmt::Debug for GroupMetadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupMetadata")
            .field("group_id", &self.group_id)
            .field("generation", &self.generation)
            .field("member_id", &self.member_id)
            .field("instance_id", &self.instance_id)
            .finish_non_exhaustive()
    }
}

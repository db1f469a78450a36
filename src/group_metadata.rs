//! A consumer's place in its group, as a transactional producer needs it.

/// Who a consumer is in its group at one moment.
///
/// A producer sends it along with the offsets of a transaction, so that the coordinator can refuse
/// them if the consumer has since lost its place (KIP-447). Take a fresh one for each transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupMetadata {
    pub(crate) group_id: String,
    pub(crate) generation: i32,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
}

impl GroupMetadata {
    /// Names a group without being a member of it. Offsets sent with this are not fenced.
    pub fn new(group_id: impl Into<String>) -> Self {
        Self {
            group_id: group_id.into(),
            generation: -1,
            member_id: String::new(),
            instance_id: None,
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
}

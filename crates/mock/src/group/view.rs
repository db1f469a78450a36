//! What a test sees of a group.

use bytes::Bytes;

use crate::TopicPartition;

/// A group as its coordinator saw it at one moment.
#[derive(Clone, Debug)]
pub struct Group {
    pub(crate) state: GroupState,
    pub(crate) generation: i32,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    pub(crate) is_classic: bool,
    pub(crate) leader: Option<String>,
    pub(crate) members: Vec<Member>,
}

impl Group {
    /// How far it is with rebalancing.
    pub fn state(&self) -> GroupState {
        self.state
    }

    /// Its generation, or its group epoch under the consumer protocol and in a share group.
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// The name of its assignor, which is empty until one is chosen.
    pub fn assignor(&self) -> &str {
        &self.protocol
    }

    /// Whether it uses the classic protocol, and not that of KIP-848 or of share groups.
    pub fn is_classic(&self) -> bool {
        self.is_classic
    }

    /// The member id of a classic group's leader.
    pub fn leader(&self) -> Option<&str> {
        self.leader.as_deref()
    }

    /// Its members, in the order of their ids.
    pub fn members(&self) -> &[Member] {
        &self.members
    }
}

/// The states of a group, under Kafka's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    /// A classic group waits for its members to join.
    PreparingRebalance,
    /// A classic group waits for its leader's assignment.
    CompletingRebalance,
    /// Members of a group on the consumer protocol are on their way to a new assignment.
    Reconciling,
    /// No rebalance is under way.
    Stable,
}

impl GroupState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// A member of a [`Group`].
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) partitions: Vec<TopicPartition>,
    pub(crate) metadata: Bytes,
    pub(crate) assignment: Bytes,
}

impl Member {
    /// Its member id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A static member's instance id.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its client id.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// The topics and partitions assigned to it, in order.
    pub fn partitions(&self) -> &[(String, i32)] {
        &self.partitions
    }

    /// The subscription that a classic member sent for the group's assignor.
    pub fn metadata(&self) -> &[u8] {
        &self.metadata
    }
}

/// A committed offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
}

impl Committed {
    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The leader epoch that came with it, or -1.
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    /// The metadata that came with it.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }
}

//! A description of groups and their members.

use std::fmt;

use milena::admin::{GroupDescription, MemberDescription};

/// One member of a group.
pub struct GroupMemberInfo(MemberDescription);

impl GroupMemberInfo {
    /// Its member id.
    pub fn id(&self) -> &str {
        self.0.id()
    }

    /// Its `client.id`.
    pub fn client_id(&self) -> &str {
        self.0.client_id()
    }

    /// Where it connects from.
    pub fn client_host(&self) -> &str {
        self.0.host()
    }

    /// What it sent when it joined, as protocol bytes.
    pub fn metadata(&self) -> Option<&[u8]> {
        Some(self.0.raw_metadata()).filter(|bytes| !bytes.is_empty())
    }

    /// What the group's leader gave it, as protocol bytes.
    pub fn assignment(&self) -> Option<&[u8]> {
        Some(self.0.raw_assignment()).filter(|bytes| !bytes.is_empty())
    }
}

/// One group. `Debug` shows its name.
pub struct GroupInfo {
    group: GroupDescription,
    members: Vec<GroupMemberInfo>,
}

impl GroupInfo {
    /// Its id.
    pub fn name(&self) -> &str {
        self.group.id()
    }

    /// Its members.
    pub fn members(&self) -> &[GroupMemberInfo] {
        &self.members
    }

    /// Its state, such as `Stable` or `Empty`.
    pub fn state(&self) -> &str {
        self.group.state()
    }

    /// The assignor in use.
    pub fn protocol(&self) -> &str {
        self.group.assignor()
    }

    /// What its members are, such as `consumer`.
    pub fn protocol_type(&self) -> &str {
        self.group.protocol_type()
    }
}

impl fmt::Debug for GroupInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The answer of [`Client::fetch_group_list`](crate::client::Client::fetch_group_list).
pub struct GroupList(Vec<GroupInfo>);

impl GroupList {
    /// The groups, by name.
    pub fn groups(&self) -> &[GroupInfo] {
        &self.0
    }

    pub(crate) fn new(groups: Vec<GroupDescription>) -> Self {
        let info = |group: GroupDescription| {
            let members = group.members().iter().cloned().map(GroupMemberInfo).collect();
            GroupInfo { group, members }
        };
        Self(groups.into_iter().map(info).collect())
    }
}

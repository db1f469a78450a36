//! Finding out what kind of group an id stands for.

use std::collections::BTreeSet;

use milena::admin::{Admin, GroupDescription, MemberDescription, ShareGroupDescription};
use milena::{ErrorCode, ErrorKind};

use super::{SHARE, protocol_name};

pub(super) enum Group {
    Consumer(GroupDescription),
    Share(ShareGroupDescription),
}

impl Group {
    /// Each group once, in the order given.
    pub(super) async fn describe_all(
        admin: &Admin,
        ids: &[String],
    ) -> Vec<(String, milena::Result<Self>)> {
        let groups = admin.describe_groups(ids).await.into_iter();
        let mut groups = Vec::from_iter(groups.map(|(id, group)| (id, group.map(Self::Consumer))));
        let others = groups.iter_mut().filter(|(_, it)| it.as_ref().is_err_and(is_not_found));
        let others = Vec::from_iter(others);
        let shares = admin.describe_share_groups(others.iter().map(|(id, _)| id)).await;
        for ((_, group), (_, share)) in others.into_iter().zip(shares) {
            if !share.as_ref().is_err_and(is_no_share_group) {
                *group = share.map(Self::Share);
            }
        }
        groups
    }

    /// `None` if there is no such group.
    pub(super) async fn find(admin: &Admin, id: &str) -> milena::Result<Option<Self>> {
        let found = Self::describe_all(admin, &[id.to_owned()]).await.pop();
        found.map(|(_, group)| group).filter(|it| !it.as_ref().is_err_and(is_not_found)).transpose()
    }

    pub(super) fn is_share(&self) -> bool {
        matches!(self, Self::Share(_))
    }

    pub(super) fn state(&self) -> &str {
        match self {
            Self::Consumer(group) => group.state(),
            Self::Share(group) => group.state(),
        }
    }

    pub(super) fn protocol(&self) -> String {
        match self {
            Self::Consumer(group) => protocol_name(group.protocol()),
            Self::Share(_) => SHARE.to_owned(),
        }
    }

    pub(super) fn members(&self) -> &[MemberDescription] {
        match self {
            Self::Consumer(group) => group.members(),
            Self::Share(group) => group.members(),
        }
    }

    /// Those that its members subscribe to or are assigned. A pattern shows only in the second.
    pub(super) fn topics(&self) -> BTreeSet<&str> {
        let topics = self.members().iter().flat_map(|member| {
            let assigned = member.assignment().iter().map(|partition| partition.topic());
            member.subscription().iter().map(String::as_str).chain(assigned)
        });
        topics.collect()
    }

    /// Why it cannot be `changed`, if it has members.
    pub(super) fn in_use(&self, id: &str, changed: &str) -> Option<String> {
        let (noun, members) =
            (if self.is_share() { "share group" } else { "group" }, self.members());
        (!members.is_empty()).then(|| {
            let count = members.len();
            format!(
                "{noun} {id:?} has members ({count}), and must have none {changed}; stop them first"
            )
        })
    }
}

/// Brokers also say this of a group that is of another kind than was asked for.
pub(super) fn is_not_found(error: &milena::Error) -> bool {
    error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND)
}

/// A cluster that is too old for share groups has none, and only a classic group may have an
/// empty id.
fn is_no_share_group(error: &milena::Error) -> bool {
    is_not_found(error)
        || error.kind() == ErrorKind::Unsupported
        || error.code() == Some(ErrorCode::INVALID_GROUP_ID)
}

//! The check of a group: whether it exists, and may be joined.

use milena::{ErrorCode, ErrorKind};

use super::Cluster;
use super::finding::{Finding, Subject, counted};

pub(super) async fn check(cluster: &Cluster, id: &str) -> Finding {
    let subject = Subject::Group(id.to_owned());
    let (access, state) =
        tokio::join!(cluster.in_time(cluster.probe.group_access(id)), state(cluster, id));
    let access = access.flatten();
    let is_denied = access.is_some_and(|access| !access.read)
        || state.as_ref().is_err_and(|error| error.kind() == ErrorKind::Authorization);
    match state {
        _ if is_denied => {
            subject.fail("the ACLs deny joining it").advise("allow this user to read the group")
        }
        Ok(state) if access.is_some() => subject.ok(format!("{state}; may be joined")),
        Ok(state) => subject.ok(state),
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => subject
            .fail("there is no such consumer group or share group")
            .advise("check the name; a new group exists once its first member has joined"),
        Err(error) => subject.fail(error),
    }
}

async fn state(cluster: &Cluster, id: &str) -> milena::Result<String> {
    let summary = |state: &str, members| format!("{state}, with {}", counted(members, "member"));
    match cluster.admin.describe_groups([id]).await.all() {
        Ok(groups) => Ok(summary(groups[0].state(), groups[0].members().len())),
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => {
            let groups = cluster.admin.describe_share_groups([id]).await.all().or(Err(error))?;
            Ok(format!("a share group, {}", summary(groups[0].state(), groups[0].members().len())))
        }
        Err(error) => Err(error),
    }
}

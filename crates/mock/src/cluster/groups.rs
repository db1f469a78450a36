//! Controls for groups and transactions.

use std::io;

use tokio::time::Instant;

use super::brokers::check_running;
use super::{MockCluster, invalid, not_found, topics};
use crate::state::Coordinated;
use crate::{Committed, Group, ShareRecord};

/// Groups and transactions.
impl MockCluster {
    /// A group of any type as it is now, if anyone has joined it or committed to it.
    pub fn group(&self, group: &str) -> Option<Group> {
        let state = self.state();
        state.groups.get(group).map(|entry| entry.membership.view(&state.layout))
    }

    /// Removes a member from its group, as if its session had timed out.
    pub fn evict_member(&self, group: &str, member_id: &str) -> io::Result<()> {
        let mut state = self.state();
        let evicted =
            state.groups.get_mut(group).map(|it| it.membership.evict(member_id, Instant::now()));
        evicted.and_then(Result::ok).ok_or_else(|| not_found(format!("{member_id:?} in {group:?}")))
    }

    /// A group's committed offset for a partition.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<Committed> {
        self.state().groups.get(group)?.offsets.fetch(topic, partition, false).ok()?.cloned()
    }

    /// Sets a group's committed offset, whoever owns the partition.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) -> io::Result<()> {
        let mut state = self.state();
        state.log(topic, partition).map_err(|_| topics::no(topic, partition))?;
        let committed = Committed { offset, leader_epoch: -1, metadata: String::new() };
        let entry = state.groups.entry(group.to_owned()).or_default();
        entry.offsets.commit((topic.to_owned(), partition), committed);
        Ok(())
    }

    /// Sets one of a group's `share.*` configs, such as `share.auto.offset.reset`. The group need
    /// not exist yet. An unknown name or an invalid value is [`io::ErrorKind::InvalidInput`].
    pub fn set_group_config(&self, group: &str, name: &str, value: &str) -> io::Result<()> {
        let mut state = self.state();
        let set = state.group_configs.entry(group.to_owned()).or_default().set(name, Some(value));
        set.map_err(|_| {
            invalid(format!("{name}={value} is not a group config that the mock takes"))
        })
    }

    /// What has become of each offset that a share group has reached in a partition, in order.
    /// Altering or deleting the group's offsets empties this.
    pub fn share_records(
        &self,
        group: &str,
        topic: &str,
        partition: i32,
    ) -> io::Result<Vec<ShareRecord>> {
        let state = self.state();
        let id = state.log(topic, partition).and(state.layout.topic(topic).map(|it| it.id));
        let id = (id.map_err(|_| topics::no(topic, partition))?, partition);
        let found = state.share_group(group).ok().and_then(|group| group.partitions.get(&id));
        Ok(found.map(|it| it.records()).unwrap_or_default())
    }

    /// The broker that coordinates a group, unless none runs.
    pub fn group_coordinator(&self, group: &str) -> Option<i32> {
        self.state().find_coordinator(Coordinated::Group, group)
    }

    /// Hands a group to another broker, with its members and offsets.
    pub fn move_group_coordinator(&self, group: &str, broker: i32) -> io::Result<()> {
        self.move_coordinator(Coordinated::Group, group, broker)
    }

    /// The broker that coordinates a transactional id, unless none runs.
    pub fn transaction_coordinator(&self, id: &str) -> Option<i32> {
        self.state().find_coordinator(Coordinated::Transaction, id)
    }

    /// Hands a transactional id to another broker.
    pub fn move_transaction_coordinator(&self, id: &str, broker: i32) -> io::Result<()> {
        self.move_coordinator(Coordinated::Transaction, id, broker)
    }

    /// Whether a transactional id has a transaction open.
    pub fn has_open_transaction(&self, id: &str) -> bool {
        self.state().transactors.get(id).is_some_and(|it| it.deadline().is_some())
    }

    /// Aborts an open transaction and fences its producer, as if it had timed out.
    pub fn expire_transaction(&self, id: &str) -> io::Result<()> {
        let mut state = self.state();
        let open = state.transactors.get(id).and_then(|transactor| transactor.deadline());
        open.ok_or_else(|| not_found(format!("open transaction of {id:?}")))?;
        state.fence_transaction(id);
        Ok(())
    }

    /// Changes the finalized level of `transaction.version`. Clients see it when they next connect.
    pub fn set_transaction_version(&self, level: i16) {
        let settings = &mut self.state().settings;
        settings.transaction_version = level;
        settings.features_epoch += 1;
    }

    fn move_coordinator(&self, kind: Coordinated, key: &str, broker: i32) -> io::Result<()> {
        let mut state = self.state();
        check_running(&state, broker)?;
        state.set_coordinator(kind, key, broker);
        Ok(())
    }
}

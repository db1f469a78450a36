//! The work of a partition's leader for share groups.

use tokio::time::Instant;

use super::{
    Acknowledgement, Acquired, Demand, GroupConfig, PartitionId, SessionKey, SharePartition,
};
use crate::Code;
use crate::group::GroupEntry;
use crate::log::Log;
use crate::state::State;

impl State {
    /// How many bytes a fetch would find, up to about `enough`. `None` if the locks are used up.
    pub(crate) fn share_backlog(
        &mut self,
        broker: i32,
        group_id: &str,
        id: PartitionId,
        enough: usize,
    ) -> Result<Option<usize>, Code> {
        let (partition, log, config) = self.load_share_partition(broker, group_id, id)?;
        Ok(partition.readable(log, config).map(|mut batches| {
            let mut bytes = 0;
            while bytes < enough
                && let Some(batch) = batches.next()
            {
                bytes += batch.bytes().len();
            }
            bytes
        }))
    }

    pub(crate) fn acquire(
        &mut self,
        broker: i32,
        group_id: &str,
        id: PartitionId,
        demand: Demand<'_>,
    ) -> Result<Acquired, Code> {
        let (partition, log, config) = self.load_share_partition(broker, group_id, id)?;
        let start = partition.start;
        let acquired = partition.acquire(log, config, demand, Instant::now());
        // Passing over aborted records frees locks.
        self.logs_changed |= partition.start != start;
        Ok(acquired)
    }

    pub(crate) fn acknowledge(
        &mut self,
        broker: i32,
        (group_id, member_id): &SessionKey,
        id: PartitionId,
        batches: &[Acknowledgement<'_>],
    ) -> Result<(), Code> {
        // Kafka only looks among the partitions that it has loaded, so it does not name the leader.
        let unknown = Code::UnknownTopicOrPartition;
        let (partition, _, config) = self.led(broker, group_id, id).map_err(|_| unknown)?;
        let partition = partition.filter(|it| it.loaded).ok_or(unknown)?;
        let start = partition.start;
        partition.acknowledge(member_id, batches, config, Instant::now())?;
        // Kafka wakes waiting fetches only if the start offset moves, so a release does not.
        self.logs_changed |= partition.start != start;
        Ok(())
    }

    /// Releases the member's records, but only in the partitions that are still in its session.
    pub(crate) fn close_share_session(&mut self, broker: i32, key: &SessionKey) {
        let session = self.nodes.get_mut(&broker).and_then(|node| node.share_sessions.remove(key));
        for (id, _) in session.into_iter().flat_map(|session| session.partitions) {
            if let Ok((Some(partition), _, config)) = self.led(broker, &key.0, id) {
                let start = partition.start;
                partition.release(config, |lock| *lock.member_id == key.1);
                self.logs_changed |= partition.start != start;
            }
        }
    }

    pub(crate) fn close_share_sessions_of(&mut self, broker: i32, connection: u64) {
        let keys = self.nodes.get(&broker).map(|node| node.share_sessions.opened_by(connection));
        keys.iter().flatten().for_each(|key| self.close_share_session(broker, key));
    }

    pub(crate) fn expire_locks(&mut self, now: Instant) {
        for (group_id, entry) in &mut self.groups {
            let config = self.group_configs.get(group_id).unwrap_or(GroupConfig::DEFAULT);
            for partition in entry.share_mut().into_iter().flat_map(|it| it.partitions.values_mut())
            {
                self.logs_changed |= partition.release(config, |lock| lock.expiry <= now);
            }
        }
    }

    pub(crate) fn unload_share_partitions(&mut self, id: PartitionId) {
        let groups = self.groups.values_mut().filter_map(GroupEntry::share_mut);
        groups.filter_map(|group| group.partitions.get_mut(&id)).for_each(SharePartition::unload);
    }

    fn load_share_partition(
        &mut self,
        broker: i32,
        group_id: &str,
        id: PartitionId,
    ) -> Result<(&mut SharePartition, &Log, &GroupConfig), Code> {
        let timestamp = self.timestamp();
        let (partition, log, config) = self.led(broker, group_id, id)?;
        let partition = partition.ok_or(Code::UnknownServerError)?;
        partition.load(log, config, timestamp);
        Ok((partition, log, config))
    }

    /// A partition that this broker leads, with the group's state if that has been initialized.
    fn led(
        &mut self,
        broker: i32,
        group_id: &str,
        id: PartitionId,
    ) -> Result<(Option<&mut SharePartition>, &Log, &GroupConfig), Code> {
        let topic = self.layout.name_of(id.0).map_err(|_| Code::UnknownTopicOrPartition)?;
        self.layout.placement(topic, id.1)?.check_leader(broker, -1)?;
        let log = self.logs.get(topic).and_then(|logs| logs.get(id.1 as usize));
        let group = self.groups.get_mut(group_id).and_then(GroupEntry::share_mut);
        let config = self.group_configs.get(group_id).unwrap_or(GroupConfig::DEFAULT);
        let partition = group.and_then(|group| group.partitions.get_mut(&id));
        Ok((partition, log.ok_or(Code::UnknownTopicOrPartition)?, config))
    }
}

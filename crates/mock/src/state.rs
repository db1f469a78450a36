//! Everything that the cluster knows, behind one lock.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use crate::fault::Faults;
use crate::group::GroupEntry;
use crate::layout::{Layout, Placement, Topic, TopicSpec};
use crate::log::Log;
use crate::request::RequestLog;
use crate::session::Sessions;
use crate::share::{GroupConfig, ShareSessions};
use crate::transaction::Transactor;
use crate::{Api, Code};

/// What the cluster's clock shows when it starts, in milliseconds since 1970.
const START_TIMESTAMP: i64 = 1_700_000_000_000;

/// Bounds the memory that one request can claim.
const MAX_PARTITIONS: usize = 200_000;

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Fires after any change.
    pub(crate) changed: Notify,
    /// Fires after a change to logs, leaders or record locks, which waiting fetches care about.
    pub(crate) logs_changed: Notify,
}

impl Shared {
    pub(crate) fn new(state: State) -> Self {
        Self { state: Mutex::new(state), changed: Notify::new(), logs_changed: Notify::new() }
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        Locked { shared: self, state, changed: false }
    }

    /// Waits until `check` gives a value, asking again after each change.
    pub(crate) async fn wait<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = check() {
                return value;
            }
            changed.await;
        }
    }

    /// Expires members, record locks and transactions. Never returns.
    pub(crate) async fn run_timers(&self) {
        loop {
            let changed = self.changed.notified();
            let next = self.lock().next_deadline();
            match next {
                None => changed.await,
                Some(deadline) if deadline <= Instant::now() => {
                    self.lock().expire(Instant::now());
                    tokio::task::yield_now().await;
                }
                Some(deadline) => _ = tokio::time::timeout_at(deadline, changed).await,
            }
        }
    }
}

/// The locked state. Waiters are woken on release if it was borrowed mutably.
pub(crate) struct Locked<'a> {
    shared: &'a Shared,
    state: MutexGuard<'a, State>,
    changed: bool,
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.changed = true;
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if std::mem::take(&mut self.state.logs_changed) {
            self.shared.logs_changed.notify_waiters();
        }
        if self.changed {
            self.shared.changed.notify_waiters();
        }
    }
}

/// The cluster's counterparts of broker properties.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` for the default.
    pub(crate) cluster_id: Option<String>,
    pub(crate) auto_create_partitions: Option<i32>,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) min_session_timeout: Duration,
    pub(crate) consumer_protocol: bool,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) transaction_version: i16,
    pub(crate) features_epoch: i64,
    pub(crate) retention_bytes: Option<usize>,
}

impl Settings {
    pub(crate) fn cluster_id(&self) -> &str {
        self.cluster_id.as_deref().unwrap_or("milena-mock-cluster-id")
    }
}

/// What a broker keeps to itself.
#[derive(Default)]
pub(crate) struct Node {
    /// Where it listens, which need not be what it advertises.
    pub(crate) address: (String, u16),
    pub(crate) unreachable: bool,
    pub(crate) version_caps: BTreeMap<Api, i16>,
    pub(crate) frozen_layout: Option<Layout>,
    pub(crate) sessions: Sessions,
    pub(crate) share_sessions: ShareSessions,
    /// The open connections by id. Dropping a sender closes its connection.
    pub(crate) connections: BTreeMap<u64, tokio::sync::oneshot::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coordinated {
    Group,
    Transaction,
}

/// Hands out identifiers that look random and are the same in every run.
#[derive(Default)]
pub(crate) struct Ids {
    uuids: u128,
    producers: i64,
    connections: u64,
}

impl Ids {
    /// Two clusters give their topics different ids, though both count producers from one start.
    fn of_cluster(id: Option<&str>) -> Self {
        let mix = |hash: u64, byte| hash.wrapping_mul(257).wrapping_add(u64::from(byte));
        let hash = id.unwrap_or_default().bytes().fold(0, mix);
        Self { uuids: u128::from(hash) << 32, ..Self::default() }
    }

    pub(crate) fn uuid(&mut self) -> Uuid {
        self.uuids += 1;
        Uuid::from_u128(self.uuids.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
    }

    pub(crate) fn producer(&mut self) -> i64 {
        self.producers += 1;
        999 + self.producers
    }

    pub(crate) fn connection(&mut self) -> u64 {
        self.connections += 1;
        self.connections
    }
}

pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) layout: Layout,
    pub(crate) nodes: BTreeMap<i32, Node>,
    pub(crate) groups: BTreeMap<String, GroupEntry>,
    /// A config does not need its group to exist.
    pub(crate) group_configs: BTreeMap<String, GroupConfig>,
    pub(crate) transactors: BTreeMap<String, Transactor>,
    pub(crate) faults: Faults,
    pub(crate) requests: RequestLog,
    pub(crate) ids: Ids,
    pub(crate) logs: BTreeMap<String, Vec<Log>>,
    /// Set to wake the fetches that wait.
    pub(crate) logs_changed: bool,
    coordinators: BTreeMap<(Coordinated, String), i32>,
    started: Instant,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            ids: Ids::of_cluster(settings.cluster_id.as_deref()),
            settings,
            layout: Layout::default(),
            nodes: BTreeMap::new(),
            groups: BTreeMap::new(),
            group_configs: BTreeMap::new(),
            transactors: BTreeMap::new(),
            faults: Faults::default(),
            requests: RequestLog::default(),
            logs: BTreeMap::new(),
            logs_changed: false,
            coordinators: BTreeMap::new(),
            started: Instant::now(),
        }
    }

    pub(crate) fn timestamp(&self) -> i64 {
        START_TIMESTAMP + self.started.elapsed().as_millis() as i64
    }

    pub(crate) fn log(&self, topic: &str, partition: i32) -> Result<&Log, Code> {
        let log = self.logs.get(topic).and_then(|logs| logs.get(partition as usize));
        log.ok_or(Code::UnknownTopicOrPartition)
    }

    pub(crate) fn log_mut(&mut self, topic: &str, partition: i32) -> Result<&mut Log, Code> {
        self.logs_changed = true;
        let log = self.logs.get_mut(topic).and_then(|logs| logs.get_mut(partition as usize));
        log.ok_or(Code::UnknownTopicOrPartition)
    }

    /// Checks that a topic could be created, and gives its replication factor.
    pub(crate) fn check_new_topic(&self, spec: &TopicSpec) -> Result<usize, Code> {
        crate::layout::check_name(&spec.name)?;
        if self.layout.topics.contains_key(&spec.name) {
            return Err(Code::TopicAlreadyExists);
        }
        self.check_room(spec.partitions)?;
        let brokers = self.layout.brokers.len();
        match spec.replication.unwrap_or(brokers.min(3)) {
            factor if (1..=brokers).contains(&factor) => Ok(factor),
            _ => Err(Code::InvalidReplicationFactor),
        }
    }

    pub(crate) fn check_room(&self, new_partitions: i32) -> Result<(), Code> {
        let room = MAX_PARTITIONS - self.logs.values().map(Vec::len).sum::<usize>();
        let fits = (1..=room).contains(&(new_partitions as usize));
        fits.then_some(()).ok_or(Code::InvalidPartitions)
    }

    pub(crate) fn create_topic(&mut self, spec: TopicSpec) -> Result<Uuid, Code> {
        let replication = self.check_new_topic(&spec)?;
        let id = self.ids.uuid();
        let topic = Topic { id, replication, config: spec.config, partitions: Vec::new() };
        self.layout.insert_topic(&spec.name, topic);
        self.grow_topic(&spec.name, spec.partitions)?;
        Ok(id)
    }

    pub(crate) fn grow_topic(&mut self, name: &str, total: i32) -> Result<(), Code> {
        let topic = self.layout.topic(name)?;
        let present = topic.partitions.len() as i32;
        self.check_room(total.saturating_sub(present))?;
        let added: Vec<Placement> =
            (present..total).map(|index| self.layout.place(index, topic.replication)).collect();
        self.layout.topic_mut(name)?.partitions.extend(added);
        let retention = self.settings.retention_bytes;
        let logs = self.logs.entry(name.to_owned()).or_default();
        logs.resize_with(total as usize, || Log::new(retention));
        Ok(())
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> Result<(), Code> {
        let id = self.layout.topic(name)?.id;
        for group in self.groups.values_mut().filter_map(GroupEntry::share_mut) {
            group.partitions.retain(|key, _| key.0 != id);
        }
        self.layout.remove_topic(name)?;
        self.logs.remove(name);
        self.logs_changed = true;
        self.groups.values_mut().for_each(|group| group.offsets.delete(|it| it.0 == name));
        Ok(())
    }

    /// Starts a new leader epoch. A leader from outside the replicas takes the first one's place.
    pub(crate) fn elect(
        &mut self,
        topic: &str,
        partition: i32,
        leader: Option<i32>,
    ) -> Result<(), Code> {
        let placement = self.layout.placement_mut(topic, partition)?;
        if let Some(leader) = leader.filter(|leader| !placement.replicas.contains(leader)) {
            placement.replicas[0] = leader;
        }
        placement.leader = leader;
        placement.epoch += 1;
        let epoch = placement.epoch;
        self.log_mut(topic, partition)?.begin_epoch(epoch);
        self.unload_share_partitions((self.layout.topic(topic)?.id, partition));
        Ok(())
    }

    /// Stops or starts a broker, and moves its duties as the controller would.
    pub(crate) fn set_running(&mut self, id: i32, running: bool) {
        let (Some(broker), Some(node)) =
            (self.layout.brokers.get_mut(&id), self.nodes.get_mut(&id))
        else {
            return;
        };
        broker.running = running;
        if !running {
            node.connections.clear();
            node.sessions.clear();
            node.share_sessions = ShareSessions::default();
        }
        let layout = &self.layout;
        let mut elections = Vec::new();
        for (name, topic) in &layout.topics {
            for (index, placement) in (0..).zip(&topic.partitions) {
                let orphaned = if running { None } else { Some(id) };
                if placement.leader == orphaned && placement.replicas.contains(&id) {
                    elections.push((name.clone(), index, layout.in_sync(placement).next()));
                }
            }
        }
        for (topic, partition, leader) in elections {
            _ = self.elect(&topic, partition, leader);
        }
        if !self.layout.is_running(self.layout.controller) {
            let successor = self.layout.running().next();
            self.layout.controller = successor.map_or(-1, |(id, _)| id);
        }
        let keys: Vec<_> = self.coordinators.keys().cloned().collect();
        for (kind, key) in keys {
            self.coordinator(kind, &key);
        }
    }

    /// The key's coordinator. It stays where it is for as long as that broker runs.
    pub(crate) fn coordinator(&mut self, kind: Coordinated, key: &str) -> Option<i32> {
        let broker = self.find_coordinator(kind, key)?;
        self.set_coordinator(kind, key, broker);
        Some(broker)
    }

    pub(crate) fn find_coordinator(&self, kind: Coordinated, key: &str) -> Option<i32> {
        let current = self.coordinators.get(&(kind, key.to_owned())).copied();
        current.filter(|&id| self.layout.is_running(id)).or_else(|| {
            let hash = crc32c::crc32c(key.as_bytes()) as usize;
            let index = hash.checked_rem(self.layout.running().count())?;
            self.layout.running().nth(index).map(|(id, _)| id)
        })
    }

    pub(crate) fn set_coordinator(&mut self, kind: Coordinated, key: &str, broker: i32) {
        let moved = self.coordinators.insert((kind, key.to_owned()), broker) != Some(broker);
        if moved
            && kind == Coordinated::Group
            && let Some(group) = self.groups.get_mut(key)
        {
            group.membership.coordinator_moved(Instant::now());
        }
    }

    pub(crate) fn check_coordinator(
        &mut self,
        kind: Coordinated,
        key: &str,
        broker: i32,
    ) -> Result<(), Code> {
        (self.coordinator(kind, key) == Some(broker)).then_some(()).ok_or(Code::NotCoordinator)
    }

    fn next_deadline(&self) -> Option<Instant> {
        let groups = self.groups.values().filter_map(|group| group.membership.next_deadline());
        groups.chain(self.transactors.values().filter_map(Transactor::deadline)).min()
    }

    fn expire(&mut self, now: Instant) {
        self.groups.values_mut().for_each(|group| group.membership.expire(now));
        self.expire_locks(now);
        self.expire_transactions(now);
    }
}

/// A duration from the wire, where a negative one means none.
pub(crate) fn millis(milliseconds: i32) -> Duration {
    Duration::from_millis(milliseconds.max(0) as u64)
}

/// A duration for the wire.
pub(crate) fn to_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Caps a caller's duration at what the wire can carry, so that adding it cannot overflow.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(millis(i32::MAX))
}

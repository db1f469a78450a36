//! A member's validated settings, and the assignors that it offers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;

use super::membership::MIN_HEARTBEAT_INTERVAL;
use crate::config::{ClientSettings, GroupProtocol, GroupSettings, Strategy};
use crate::consumer::assignor::{Assignor, CooperativeSticky, Range, RoundRobin, Sticky};
use crate::error::{Error, Result};
use crate::topic::check_name;
use crate::wire::str_bytes;

/// The one assignor, in the client or the broker, that keeps co-partitioned topics together.
const RANGE: &str = "range";

/// The most that the protocol's strings hold.
const MAX_ID_BYTES: usize = i16::MAX as usize;

pub(super) struct GroupConfig {
    pub(super) group_id: String,
    pub(super) instance_id: Option<String>,
    pub(super) rack: Option<String>,
    pub(super) protocol: GroupProtocol,
    /// A share group's members behave as under KIP-848, with another request for the heartbeat.
    pub(super) is_share_group: bool,
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_interval: Duration,
    pub(super) rebalance_timeout: Duration,
    pub(super) api_timeout: Duration,
    /// Best first. There are none under KIP-848.
    pub(super) assignors: Vec<OfferedAssignor>,
    /// Whether the assignors are the application's, and so may block.
    pub(super) custom_assignors: bool,
    pub(super) remote_assignor: Option<String>,
    pub(super) co_partitioned: Vec<BTreeSet<String>>,
}

/// An assignor with its name and protocol cached, so that the member's task never calls the
/// application's code.
pub(super) struct OfferedAssignor {
    pub(super) name: String,
    cooperative: bool,
    pub(super) assignor: Arc<dyn Assignor>,
}

impl GroupConfig {
    pub(super) fn new(
        settings: &GroupSettings,
        client: &ClientSettings,
        custom: Vec<Arc<dyn Assignor>>,
    ) -> Result<Self> {
        let group_id = settings.id.clone().filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        let group_id = group_id.ok_or_else(|| {
            Error::config(format!("a group needs a group.id of 1 to {MAX_ID_BYTES} bytes"))
        })?;
        check(settings)?;
        let custom_assignors = !custom.is_empty();
        let (assignors, remote_assignor) = match settings.protocol {
            GroupProtocol::Classic => (offers(settings, custom)?, None),
            GroupProtocol::Consumer => (Vec::new(), remote_assignor(settings, custom_assignors)?),
        };
        Ok(Self {
            group_id,
            instance_id: settings.instance_id.clone(),
            rack: client.rack.clone(),
            protocol: settings.protocol,
            is_share_group: false,
            session_timeout: settings.session_timeout,
            heartbeat_interval: settings.heartbeat_interval.max(MIN_HEARTBEAT_INTERVAL),
            rebalance_timeout: settings.max_poll_interval,
            api_timeout: client.api_timeout,
            assignors,
            custom_assignors,
            remote_assignor,
            co_partitioned: settings.co_partitioned.clone(),
        })
    }

    /// Leaves out the settings that a share group does not have. They may be meant for the
    /// client's other consumers.
    pub(super) fn of_share_group(
        settings: &GroupSettings,
        client: &ClientSettings,
    ) -> Result<Self> {
        let settings = GroupSettings {
            id: settings.id.clone(),
            protocol: GroupProtocol::Consumer,
            session_timeout: settings.session_timeout,
            max_poll_interval: settings.max_poll_interval,
            ..GroupSettings::default()
        };
        Ok(Self { is_share_group: true, ..Self::new(&settings, client, Vec::new())? })
    }

    /// The group may pick any assignor on offer, and an eager one assumes that nothing is owned.
    pub(super) fn is_cooperative(&self) -> bool {
        self.assignors.iter().all(|offer| offer.cooperative)
    }

    pub(super) fn wire_group_id(&self) -> GroupId {
        GroupId(str_bytes(&self.group_id))
    }

    pub(super) fn wire_instance_id(&self) -> Option<StrBytes> {
        self.instance_id.as_deref().map(str_bytes)
    }
}

fn check(settings: &GroupSettings) -> Result<()> {
    if settings.instance_id.as_ref().is_some_and(|id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
        return Err(Error::config(format!("group.instance.id must be 1 to {MAX_ID_BYTES} bytes")));
    }
    if settings.max_poll_interval.as_millis() == 0 {
        return Err(Error::config("max.poll.interval.ms must be at least 1"));
    }
    let heartbeat = match settings.protocol {
        GroupProtocol::Classic => settings.heartbeat_interval.max(MIN_HEARTBEAT_INTERVAL),
        GroupProtocol::Consumer => MIN_HEARTBEAT_INTERVAL,
    };
    if settings.session_timeout <= heartbeat {
        return Err(Error::config(format!(
            "session.timeout.ms ({}) must be longer than heartbeat.interval.ms ({})",
            settings.session_timeout.as_millis(),
            heartbeat.as_millis()
        )));
    }
    for set in &settings.co_partitioned {
        set.iter().try_for_each(|topic| check_name(topic))?;
        if set.len() < 2 {
            return Err(Error::config(format!("co-partitioning needs two topics, not {set:?}")));
        }
    }
    Ok(())
}

fn offers(
    settings: &GroupSettings,
    custom: Vec<Arc<dyn Assignor>>,
) -> Result<Vec<OfferedAssignor>> {
    if settings.remote_assignor.is_some() {
        return Err(Error::config("group.remote.assignor needs group.protocol=consumer"));
    }
    let assignors = if custom.is_empty() {
        let default = [Strategy::Range, Strategy::CooperativeSticky];
        settings.strategies.as_deref().unwrap_or(&default).iter().map(built_in).collect()
    } else {
        custom
    };
    let mut offers: Vec<OfferedAssignor> = Vec::new();
    for assignor in assignors {
        let name = assignor.name().to_owned();
        if !(1..=MAX_ID_BYTES).contains(&name.len()) {
            return Err(Error::config(format!(
                "an assignor's name must be 1 to {MAX_ID_BYTES} bytes"
            )));
        }
        if offers.iter().any(|offer| offer.name == name) {
            return Err(Error::config(format!("the assignor {name} is listed twice")));
        }
        offers.push(OfferedAssignor { name, cooperative: assignor.is_cooperative(), assignor });
    }
    if !settings.co_partitioned.is_empty() {
        // Drop the built-in assignors that split topics. A custom one stays, and its assignments
        // are checked.
        let splitting = [RoundRobin.name(), Sticky.name(), CooperativeSticky.name()];
        offers.retain(|offer| !splitting.contains(&offer.name.as_str()));
        if offers.is_empty() {
            return Err(needs_range("partition.assignment.strategy"));
        }
    }
    Ok(offers)
}

fn remote_assignor(settings: &GroupSettings, custom: bool) -> Result<Option<String>> {
    if custom || settings.strategies.is_some() {
        return Err(Error::config(
            "with group.protocol=consumer the broker assigns; use group.remote.assignor in place \
             of partition.assignment.strategy",
        ));
    }
    match settings.remote_assignor.as_deref() {
        chosen if settings.co_partitioned.is_empty() => Ok(chosen.map(str::to_owned)),
        None | Some(RANGE) => Ok(Some(RANGE.to_owned())),
        Some(_) => Err(needs_range("group.remote.assignor")),
    }
}

fn needs_range(key: &str) -> Error {
    Error::config(format!("co-partitioned topics need the range assignor, which {key} leaves out"))
}

fn built_in(strategy: &Strategy) -> Arc<dyn Assignor> {
    match strategy {
        Strategy::Range => Arc::new(Range),
        Strategy::RoundRobin => Arc::new(RoundRobin),
        Strategy::Sticky => Arc::new(Sticky),
        Strategy::CooperativeSticky => Arc::new(CooperativeSticky),
    }
}

//! What a seed decides about a share group.

use std::io;
use std::time::Duration;

use fastrand::Rng;
use milena_mock::{Api, MockCluster};
use proof::apps::{Job, ShareStyle};
use proof::history::Replacement;
use proof::payload::DEAD;
use proof::share_history::ShareGroup;

use crate::scenario::{GROUP, Release, Scenario, Weather, pick};

impl Scenario {
    pub(crate) fn with_share_group(rng: &mut Rng) -> Self {
        let weather = match rng.u8(..20) {
            0 => Weather::Restarts,
            1 => Weather::Takeover,
            2 => Weather::Outage,
            3 => Weather::Replacement(Replacement::Topic),
            4..9 => Weather::Calm,
            9..13 => Weather::Fair,
            _ => Weather::Storm,
        };
        let release = match rng.u8(..8) {
            0 => Release::Kafka4_1,
            1 | 2 => Release::TransactionVersion1,
            _ => Release::Kafka4,
        };
        let group = ShareGroup {
            name: GROUP,
            lock: Duration::from_millis(pick(rng, &[1500, 3000, 6000])),
            delivery_limit: pick(rng, &[2, 3, 5, 5]),
            max_locks: pick(rng, &[10, 2000, 2000]),
            read_committed: rng.bool(),
            can_renew: release != Release::Kafka4_1 && rng.u8(..12) > 0,
            needs_reset: rng.bool(),
        };
        let writer = pick(rng, &[Job::Write(true), Job::Transact]);
        let jobs = vec![writer, member(rng, group), member(rng, group)];
        let rest = Self::around(rng, weather, release, None, None, jobs);
        Self { share_group: Some(group), is_static: false, ..rest }
    }

    pub(crate) fn set_up(&self, group: ShareGroup, cluster: &MockCluster) -> io::Result<()> {
        let set = |name, value: &dyn ToString| {
            cluster.set_group_config(group.name, name, &value.to_string())
        };
        set("share.record.lock.duration.ms", &group.lock.as_millis())?;
        set("share.delivery.count.limit", &group.delivery_limit)?;
        set("share.partition.max.record.locks", &group.max_locks)?;
        set("share.heartbeat.interval.ms", &self.heartbeat.as_millis())?;
        set("share.session.timeout.ms", &self.timing.session.as_millis())?;
        if group.read_committed {
            set("share.isolation.level", &"read_committed")?;
        }
        if !group.needs_reset {
            set("share.auto.offset.reset", &"earliest")?;
        }
        if self.release == Release::Kafka4_1 {
            cluster.cap_version(Api::ShareFetch, 1);
            cluster.cap_version(Api::ShareAcknowledge, 1);
        } else {
            set("share.renew.acknowledge.enable", &group.can_renew)?;
        }
        cluster.create_topic(DEAD, 1)
    }
}

pub(crate) fn member(rng: &mut Rng, group: ShareGroup) -> Job {
    Job::Share(group, pick(rng, &[ShareStyle::Consumer, ShareStyle::Queue]))
}

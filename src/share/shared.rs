//! The lock around the core, and the carrying out of its actions.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::core::{Actions, Core, Settings};
use super::outcome::Outcome;
use crate::cluster::Cluster;
use crate::config::{AcquireMode, Config, ConsumerSettings};
use crate::consumer::Member;
use crate::error::Error;
use crate::record::Decompressor;
use crate::sync::{Notify, lock};
use crate::warning_limit::WarningLimit;

/// In an outage every lock is lost, and a warning for each would drown the log.
const WARNINGS_IN_INTERVAL: u64 = 5;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What a share consumer's handles, its records and its task share.
pub(super) struct Shared {
    core: Mutex<Core>,
    pub(super) cluster: Cluster,
    pub(super) settings: ConsumerSettings,
    pub(super) member: Member,
    pub(super) group: String,
    pub(super) wake_driver: Notify,
    pub(super) wake_readers: Notify,
    /// One for each reader that has ever been decompressing at the same moment.
    pub(super) decompressors: Mutex<Vec<Decompressor>>,
    pub(super) closed: Outcome,
    /// Why the consumer has not asked to join yet, if an error is known.
    pub(super) start_failure: Mutex<Option<(Instant, Error)>>,
    warnings: Mutex<WarningLimit>,
}

impl Shared {
    pub(super) fn new(cluster: &Cluster, config: &Config, member: Member) -> Self {
        let settings = Settings {
            max_records: config.consumer.max_poll_records,
            max_wait: config.consumer.fetch_max_wait,
            max_poll_interval: config.group.max_poll_interval,
            api_timeout: cluster.settings().api_timeout,
            auto_renew: config.share.auto_renew,
            limits_records: config.share.acquire_mode == AcquireMode::RecordLimit,
        };
        Self {
            core: Core::new(settings, cluster.backoff(), Instant::now()).into(),
            cluster: cluster.clone(),
            settings: config.consumer.clone(),
            member,
            group: config.group.id.clone().unwrap_or_default(),
            wake_driver: Notify::default(),
            wake_readers: Notify::default(),
            decompressors: Mutex::default(),
            closed: Outcome::default(),
            start_failure: Mutex::default(),
            warnings: WarningLimit::new(WARNINGS_IN_INTERVAL, WARNING_INTERVAL).into(),
        }
    }

    pub(super) fn with_core<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        let now = Instant::now();
        let (output, actions) = {
            let mut core = lock(&self.core);
            core.set_time(now);
            (step(&mut core), core.take_actions())
        };
        self.carry_out(actions, now);
        output
    }

    fn carry_out(&self, actions: Actions, now: Instant) {
        actions.outcomes.into_iter().for_each(|(outcome, result)| outcome.set(result));
        if actions.wake_driver {
            self.wake_driver.notify_one();
        }
        if actions.wake_readers {
            self.wake_readers.notify_waiters();
        }
        if actions.refresh_metadata {
            self.cluster.request_refresh();
        }
        for warning in actions.warnings {
            let left_out = lock(&self.warnings).admit(now);
            if let Some(left_out) = left_out {
                let warnings_left_out = Some(left_out).filter(|&count| count > 0);
                tracing::warn!(group = self.group, warnings_left_out, "{warning}");
            }
        }
    }
}

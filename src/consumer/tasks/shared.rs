//! The lock around the core, and the carrying out of its actions.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::log;
use crate::cluster::{Cluster, Metadata, TrackedTopic};
use crate::config::{Config, ConsumerSettings};
use crate::consumer::batch::{Decompressed, Decompression, KeptAlive, Unreadable};
use crate::consumer::core::{Actions, Core, LeaderHint, Settings};
use crate::consumer::group::Member;
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{PartitionGauges, PartitionMetrics};
use crate::record::Decompressor;
use crate::sync::{Flag, MutexGuard, lock};

/// What a consumer's handles and tasks share.
///
/// The core's lock is taken once or twice for a batch, and never for a record. No other lock is
/// taken while it is held.
pub(crate) struct Shared {
    core: Mutex<Core>,
    cluster: Cluster,
    settings: ConsumerSettings,
    member: Option<Member>,
    kept_alive: KeptAlive,
    wake_driver: Notify,
    wake_committer: Notify,
    /// Keeps the assigned topics in the metadata.
    tracked_topics: Mutex<BTreeMap<Arc<str>, TrackedTopic>>,
    /// One for each reader that has ever been decompressing at the same moment.
    decompressors: Mutex<Vec<Decompressor>>,
    close_outcome: OnceLock<Result<()>>,
    has_closed: Flag,
}

impl Shared {
    pub(super) fn new(
        cluster: &Cluster,
        config: &Config,
        member: Option<Member>,
        metadata: Arc<Metadata>,
    ) -> Self {
        let settings = Settings::new(config, cluster.settings());
        let core = Core::new(settings, metadata, cluster.backoff(), Instant::now());
        Self {
            kept_alive: core.kept_alive(),
            core: Mutex::new(core),
            cluster: cluster.clone(),
            settings: config.consumer.clone(),
            member,
            wake_driver: Notify::new(),
            wake_committer: Notify::new(),
            tracked_topics: Mutex::default(),
            decompressors: Mutex::default(),
            close_outcome: OnceLock::new(),
            has_closed: Flag::default(),
        }
    }

    pub(in crate::consumer) fn lock(&self) -> Locked<'_> {
        let now = Instant::now();
        let mut core = lock(&self.core);
        core.set_time(now);
        Locked { shared: self, core: Some(core) }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn settings(&self) -> &ConsumerSettings {
        &self.settings
    }

    pub(crate) fn kept_alive(&self) -> &KeptAlive {
        &self.kept_alive
    }

    /// For questions to the group. Whatever changes it goes through the core, to stay in order.
    pub(crate) fn member(&self) -> Option<&Member> {
        self.member.as_ref()
    }

    pub(crate) fn decompress(&self, work: &Decompression) -> Result<Decompressed, Unreadable> {
        let mut decompressor = lock(&self.decompressors).pop().unwrap_or_default();
        let outcome = work.run(&mut decompressor);
        lock(&self.decompressors).push(decompressor);
        outcome
    }

    /// Waits until the last commit and the leaving have ended. Every caller gets the same outcome.
    pub(crate) async fn closed(&self) -> Result<()> {
        self.has_closed.wait().await;
        self.close_outcome.get().cloned().unwrap_or(Ok(()))
    }

    /// Only the first outcome counts.
    pub(super) fn finish_close(&self, outcome: Result<()>) {
        self.close_outcome.get_or_init(|| outcome);
        self.has_closed.raise();
    }

    pub(super) async fn driver_woken(&self) {
        self.wake_driver.notified().await;
    }

    pub(super) async fn committer_woken(&self) {
        self.wake_committer.notified().await;
    }

    fn carry_out(&self, actions: Actions) {
        if actions.track_topics {
            self.track_topics();
        }
        for LeaderHint { partition, leader, epoch, broker } in actions.leader_hints {
            self.cluster.hint_leader(&partition, leader, epoch, broker);
        }
        if actions.refresh_metadata {
            self.cluster.request_refresh();
        }
        if actions.wake_committer {
            self.wake_committer.notify_one();
        }
        if actions.wake_driver {
            self.wake_driver.notify_one();
        }
        // The rest is the application's code. A warning is logged before a reader can see its cause.
        actions.logs.into_iter().for_each(log::write);
        actions.wake.into_iter().for_each(Waker::wake);
        drop(actions.drop);
    }

    /// Reads the topics afresh under its own lock, so that two threads cannot undo each other.
    fn track_topics(&self) {
        let mut tracked = lock(&self.tracked_topics);
        let topics = lock(&self.core).topics();
        tracked.retain(|topic, _| topics.binary_search(topic).is_ok());
        for topic in topics {
            let track =
                |topic: &Arc<str>| self.cluster.track(topic, self.settings.auto_create_topics);
            tracked.entry(topic).or_insert_with_key(track);
        }
    }
}

impl PartitionGauges for Shared {
    fn report(&self, into: &mut Vec<PartitionMetrics>) {
        let all = self.lock().status();
        into.extend(all.into_iter().map(|status| {
            let (lag, done_lag) = (status.lag(), status.done_lag());
            PartitionMetrics::consumed(status.partition, status.buffered_bytes, lag, done_lag)
        }));
    }
}

/// The locked core. Dropping it releases the lock, and then carries out the core's actions.
pub(in crate::consumer) struct Locked<'a> {
    shared: &'a Shared,
    core: Option<MutexGuard<'a, Core>>,
}

impl Deref for Locked<'_> {
    type Target = Core;

    fn deref(&self) -> &Core {
        self.core.as_ref().expect("the guard is present until the drop")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Core {
        self.core.as_mut().expect("the guard is present until the drop")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let actions = self.take_actions();
        self.core = None;
        self.shared.carry_out(actions);
    }
}

pub(crate) fn close_timed_out() -> Error {
    Error::new(ErrorKind::Timeout, "the consumer could not commit and leave its group in time")
}

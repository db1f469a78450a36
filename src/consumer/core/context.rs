//! What every part of the core is handed with each input.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::actions::Actions;
use super::group_requests::GroupRequests;
use super::notices::Notices;
use super::partitions::Partitions;
use crate::cluster::Metadata;
use crate::config::{ClientSettings, Config, ConsumerSettings};
use crate::consumer::batch::KeptAlive;

/// The inputs that all parts share, the partitions, and the three ways out of the core: to the
/// application, to the group, and to whoever releases the lock.
pub(super) struct Context {
    pub(super) settings: Settings,
    pub(super) now: Instant,
    pub(super) metadata: Arc<Metadata>,
    pub(super) partitions: Partitions,
    pub(super) notices: Notices,
    pub(super) group: GroupRequests,
    pub(super) actions: Actions,
    pub(super) kept_alive: KeptAlive,
}

impl Context {
    pub(super) fn new(settings: Settings, metadata: Arc<Metadata>, now: Instant) -> Self {
        Self {
            settings,
            now,
            metadata,
            partitions: Partitions::default(),
            notices: Notices::default(),
            group: GroupRequests::default(),
            actions: Actions::default(),
            kept_alive: KeptAlive::default(),
        }
    }
}

/// The part of the configuration that the core follows.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) consumer: ConsumerSettings,
    pub(super) has_group: bool,
    pub(super) max_poll_interval: Duration,
    pub(super) api_timeout: Duration,
    pub(super) missing_topic_grace: Duration,
    pub(super) metadata_max_age: Duration,
    pub(super) max_response_bytes: usize,
}

impl Settings {
    pub(crate) fn new(config: &Config, client: &ClientSettings) -> Self {
        Self {
            consumer: config.consumer.clone(),
            has_group: config.group.id.is_some(),
            max_poll_interval: config.group.max_poll_interval,
            api_timeout: client.api_timeout,
            missing_topic_grace: client.missing_topic_grace,
            metadata_max_age: client.metadata_max_age,
            max_response_bytes: client.max_frame_bytes,
        }
    }
}

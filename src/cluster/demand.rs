//! Which metadata is wanted, and whether it is wanted now.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::sync::lock;

#[derive(Default)]
pub(super) struct MetadataDemand {
    state: Mutex<State>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct State {
    interests: BTreeMap<Tracked, usize>,
    urgency: Urgency,
    refreshes_begun: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tracked {
    AllTopics,
    Topic { name: Arc<str>, auto_create: bool },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    #[default]
    None,
    /// Something failed, so the refresh is a retry and backs off.
    AfterBackoff,
    /// A first request for something, which need not back off.
    Now,
}

impl MetadataDemand {
    pub(super) fn request_refresh(&self) {
        self.raise(Urgency::AfterBackoff);
    }

    /// Gives the number of the first refresh that begins after this call.
    pub(super) fn raise(&self, urgency: Urgency) -> u64 {
        let mut state = lock(&self.state);
        if urgency > state.urgency {
            state.urgency = urgency;
            self.changed.notify_one();
        }
        state.refreshes_begun + 1
    }

    /// Whether a refresh has begun since the one with this number.
    pub(super) fn has_begun_after(&self, refresh: u64) -> bool {
        lock(&self.state).refreshes_begun > refresh
    }

    pub(super) fn urgency(&self) -> Urgency {
        lock(&self.state).urgency
    }

    pub(super) fn has_interests(&self) -> bool {
        !lock(&self.state).interests.is_empty()
    }

    /// One refresh serves every request made before it began.
    pub(super) fn begin_refresh(&self) -> (u64, Vec<Tracked>) {
        let mut state = lock(&self.state);
        state.urgency = Urgency::None;
        state.refreshes_begun += 1;
        (state.refreshes_begun, state.interests.keys().cloned().collect())
    }

    pub(super) fn tracked(&self) -> Vec<Tracked> {
        lock(&self.state).interests.keys().cloned().collect()
    }

    pub(super) fn add(self: &Arc<Self>, item: Tracked) -> TrackedTopic {
        *lock(&self.state).interests.entry(item.clone()).or_default() += 1;
        // With no topic tracked, the refresher sleeps without a timer. Wake it so that it sets one.
        self.changed.notify_one();
        TrackedTopic { demand: self.clone(), item }
    }
}

/// Keeps a topic, or the list of all topics, in the metadata for as long as it lives.
#[must_use]
pub(crate) struct TrackedTopic {
    demand: Arc<MetadataDemand>,
    item: Tracked,
}

impl Drop for TrackedTopic {
    fn drop(&mut self) {
        let mut state = lock(&self.demand.state);
        match state.interests.get_mut(&self.item) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(state.interests.remove(&self.item)),
        }
    }
}

//! The brokers that have stopped responding and may be down.

use std::collections::BTreeMap;

use crate::net::Endpoint;
use crate::watch;

/// Each suspect, with the number of [`SuspectGuard`]s against it.
#[derive(Default)]
pub(super) struct Suspects(watch::Sender<BTreeMap<Endpoint, usize>>);

impl Suspects {
    pub(super) fn add<'a>(&'a self, endpoint: &'a Endpoint) -> SuspectGuard<'a> {
        self.0.send_modify(|suspects| *suspects.entry(endpoint.clone()).or_default() += 1);
        SuspectGuard { suspects: self, endpoint }
    }

    pub(super) fn contains(&self, endpoint: &Endpoint) -> bool {
        self.0.borrow().contains_key(endpoint)
    }

    /// A bootstrap address may lead to any broker, and so to any suspect.
    pub(super) fn may_include(&self, endpoint: &Endpoint) -> bool {
        self.contains(endpoint) || (endpoint.broker.is_none() && !self.0.borrow().is_empty())
    }

    pub(super) async fn wait_for(&self, endpoint: &Endpoint) {
        self.0.subscribe().wait_for(|suspects| suspects.contains_key(endpoint)).await;
    }
}

/// Keeps a broker among the suspects for as long as it lives.
#[must_use]
pub(super) struct SuspectGuard<'a> {
    suspects: &'a Suspects,
    endpoint: &'a Endpoint,
}

impl Drop for SuspectGuard<'_> {
    fn drop(&mut self) {
        self.suspects.0.send_modify(|suspects| match suspects.get_mut(self.endpoint) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(suspects.remove(self.endpoint)),
        });
    }
}

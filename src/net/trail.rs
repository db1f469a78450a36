//! The steps of a dial, and how far one has come.

use std::sync::{Mutex, OnceLock};

use crate::sync::lock;

/// The steps from an address to a connection that is ready for requests, in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Looking up the host.
    #[default]
    Dns,
    /// Opening the byte stream.
    Tcp,
    /// The TLS handshake.
    Tls,
    /// The first request.
    ApiVersions,
    /// The login, or finding out that the listener wants one.
    Sasl,
    /// Learning which cluster and broker the peer is.
    Identity,
}

impl Step {
    /// What a dial was doing, for the error if its time runs out.
    pub(super) fn activity(self) -> &'static str {
        match self {
            Self::Dns => "looking up the host",
            Self::Tcp => "connecting",
            Self::Tls => "setting up TLS",
            Self::ApiVersions => "asking for the API versions",
            Self::Sasl => "authenticating, or getting the credentials for it",
            Self::Identity => "asking which cluster it belongs to",
        }
    }
}

/// What one dial has done, at all of its host's addresses together.
#[derive(Default)]
pub(crate) struct Trail {
    addresses: OnceLock<Vec<String>>,
    furthest: Mutex<Step>,
}

impl Trail {
    pub(super) fn resolved(&self, addresses: &[String]) {
        self.addresses.get_or_init(|| addresses.to_vec());
    }

    pub(super) fn begin(&self, step: Step) {
        let mut furthest = lock(&self.furthest);
        *furthest = step.max(*furthest);
    }

    /// The addresses that the host's name has.
    pub(crate) fn addresses(&self) -> Vec<String> {
        self.addresses.get().cloned().unwrap_or_default()
    }

    /// The last step that was begun at any of them.
    pub(crate) fn furthest(&self) -> Step {
        *lock(&self.furthest)
    }
}

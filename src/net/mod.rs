//! One connection: dialling, the handshake, correlation and deadlines.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
#[cfg(feature = "registry-transport")]
pub(crate) mod registry;
pub(crate) mod sasl;
#[cfg(feature = "tls")]
pub(crate) mod tls;

mod addresses;
mod buffers;
mod channel;
mod connection;
mod connector;
mod dialer;
mod driver;
mod frames;
#[cfg(any(feature = "oidc", feature = "aws-credentials"))]
mod http;
mod identity;
mod mismatch;
mod monitor;
mod race;
mod security;
mod tcp;
mod trail;
mod transfer;

pub(crate) use connection::{Connection, Reply};
pub use connector::Connector;
pub(crate) use connector::DynConnector;
pub(crate) use dialer::{Dialer, Endpoint};
pub(crate) use identity::{ExpectedIds, wrong_cluster};
pub(crate) use monitor::{Monitor, OVERDUE_AFTER};
pub(crate) use race::first_success;
pub(crate) use security::SecurityChoices;
pub(crate) use tcp::Tcp;
pub use trail::Step;
pub(crate) use trail::Trail;
pub(crate) use transfer::Transfer;

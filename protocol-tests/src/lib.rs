//! What the simulation and the chaos run share.
//!
//! The [`apps`] use milena as a service would, and write all that they see to a [`history`]. The
//! [`check`] holds that history, and the brokers' logs, against the guarantees.

pub mod apps;
pub mod check;
pub mod history;
pub mod payload;
pub mod share_history;
pub mod tally;

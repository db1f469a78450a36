//! Connections and metadata.

mod addresses;
mod cluster;
mod coordinators;
mod identity;
mod silence;
mod strangers;

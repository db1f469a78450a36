//! Connections and metadata.

mod addresses;
mod cluster;
mod identity;
mod silence;
mod strangers;

//! Connections and metadata.

mod cluster;
mod strangers;

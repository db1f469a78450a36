//! The API and behaviour of the `rdkafka` crate on the pure-Rust `milena` client.
//!
//! An application switches by adding `git` to its dependency, on any series from 0.36 to 0.40:
//!
//! ```toml
//! rdkafka = { git = "URL of this repository", version = "0.40" }
//! ```
//!
//! Each client does its I/O on a thread of its own, so every call works from any thread and under
//! any executor. Callbacks run on the thread that polls. The page `milena::manual::migrating` lists
//! the differences from rdkafka, and what becomes of each librdkafka property.
//!
//! This source is also built as rdkafka 0.36, 0.37 and 0.38, with the `before_0_37` to
//! `before_0_39` settings of `cfg` that `series.rs` gives them.

pub mod admin;
pub mod client;
pub mod config;
pub mod consumer;
pub mod error;
pub mod groups;
pub mod message;
pub mod metadata;
pub mod mocking;
pub mod producer;
pub mod statistics;
pub mod topic_partition_list;
pub mod util;

mod logging;
mod unwind;
mod wait;

pub use client::ClientContext;
pub use config::ClientConfig;
pub use message::{Message, Timestamp};
pub use milena_rdkafka_sys::{bindings, helpers, types};
pub use statistics::Statistics;
pub use topic_partition_list::{Offset, TopicPartitionList};
pub use util::IntoOpaque;

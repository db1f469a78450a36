//! An Apache Kafka client in pure Rust, on tokio. It compiles no C, TLS and zstd included.
//!
//! Everything is built from one [`Client`]:
//!
//! | to | start with | see |
//! |---|---|---|
//! | write records | [`Client::producer`] | [`producer`] |
//! | have a handler called with records | [`Client::throttled_consumer`] or another handler consumer | [`worker`] |
//! | read records in a loop of your own | [`Client::consumer`] | [`consumer`] |
//! | use a topic as a work queue | [`Client::queue_consumer`], [`Client::share_consumer`] | [`share`] |
//! | send and receive your own types | [`Producer::typed`](producer::Producer::typed), [`Builder::values`](worker::Builder::values) | [`typed`] |
//! | look up the latest value of a key | [`Client::table`] | [`table`] |
//! | manage the cluster | [`Client::admin`] | [`admin`] |
//! | connect with TLS or SASL | [`Client::builder`] | [`security`] |
//! | watch it run | [`Client::metrics`], [`Client::ready`] | [`metrics`](mod@metrics) |
//!
//! ```no_run
//! use milena::Client;
//! use milena::producer::Record;
//!
//! # async fn example() -> milena::Result<()> {
//! let kafka = Client::connect("localhost:9092").await?;
//!
//! let producer = kafka.producer().build()?;
//! producer.send(Record::to("orders").key("u1").value("paid")).await?;
//!
//! let consumer = kafka.consumer().group("billing").topics(["orders"]).build()?;
//! let batch = consumer.recv().await?;
//! println!("{} records", batch.len());
//! batch.done();
//! consumer.close().await?;
//! # Ok(()) }
//! ```
//!
//! The defaults lose nothing: records are acknowledged by all in-sync replicas and never written
//! twice, checksums and certificates are checked, only finished work is committed, and a new group
//! starts at the earliest offset.

pub mod admin;
pub mod consumer;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod metrics;
pub mod producer;
#[cfg(feature = "registry-transport")]
#[doc(hidden)]
pub mod registry;
pub mod security;
pub mod share;
pub mod table;
#[cfg(feature = "test-util")]
pub mod testing;
pub mod typed;
pub mod worker;

mod client;
mod cluster;
mod config;
mod copy_to;
mod error;
mod file;
mod group_metadata;
mod group_offset;
mod net;
mod record;
mod sync;
mod topic;
mod warning_limit;
mod watch;
mod wire;

#[doc(hidden)]
pub use client::probe;
pub use client::{Client, ClientBuilder};
pub use config::{Compression, Config, GroupProtocol};
pub use error::{Error, ErrorCode, ErrorKind, Result};
pub use group_metadata::GroupMetadata;
pub use net::Connector;
pub use record::{Header, Headers, TimestampType};
pub use topic::TopicPartition;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

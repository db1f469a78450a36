//! An in-process Apache Kafka cluster for tests.
//!
//! [`MockCluster`] runs any number of brokers on loopback sockets, or with no sockets at all. Any
//! Kafka client can use it. A test can move leaders, stop brokers, inject a [`Fault`] into chosen
//! requests, and then look at the logs, groups and requests.
//!
//! ```
//! use milena_mock::{Api, Fault, MockCluster};
//!
//! # fn main() -> std::io::Result<()> {
//! let cluster = MockCluster::start(3)?;
//! cluster.create_topic("orders", 6)?;
//! cluster.append("orders", 0, ["placed", "paid"])?;
//!
//! // The next produce is written, but its answer never arrives.
//! cluster.inject(Fault::on(Api::Produce).disconnect().after_applying());
//!
//! // ... run the code under test against `cluster.bootstrap()` ...
//!
//! assert_eq!(cluster.records("orders", 0)?[1].value(), Some(&b"paid"[..]));
//! # Ok(())
//! # }
//! ```
//!
//! Time is tokio's and nothing is random, so a test on a paused clock repeats exactly.
//!
//! With the `registry` feature, `MockRegistry` is a schema registry to go with it.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
mod cluster;
mod fault;
mod group;
mod layout;
mod log;
mod net;
#[cfg(feature = "registry")]
mod registry;
mod request;
mod session;
mod shape;
mod share;
mod state;
mod transaction;

pub use api::Api;
pub use cluster::{Builder, MockCluster};
pub use fault::{Fault, FaultHandle};
pub use group::{Committed, Group, GroupState, Member};
pub use layout::TopicSpec;
pub use log::{Batch, Record};
#[cfg(feature = "registry")]
pub use registry::MockRegistry;
pub use request::Request;
pub use share::{ShareRecord, ShareRecordState};

/// An error code of the protocol.
type Code = kafka_protocol::ResponseError;

/// A topic's name and a partition's index.
type TopicPartition = (String, i32);

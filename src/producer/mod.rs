//! Writing records to Kafka.
//!
//! ```no_run
//! use milena::Client;
//! use milena::producer::Record;
//!
//! # async fn example() -> milena::Result<()> {
//! let kafka = Client::connect("localhost:9092").await?;
//! let producer = kafka.producer().build()?;
//!
//! let receipt = producer.send(Record::to("orders").key("u1").value("paid")).await?;
//! println!("written to partition {}", receipt.partition());
//!
//! for n in 0..1_000_000 {
//!     producer.enqueue(Record::to("clicks").value(format!("click {n}"))).await?;
//! }
//! producer.close().await?; // Reports any of them that failed.
//! # Ok(()) }
//! ```

// Application threads encode records into the `accumulator`. One task, the `driver`, takes batches
// from there to the brokers, as the state machines in `sequencer` and `transaction` decide, and
// completes each `delivery`.
mod accumulator;
mod builder;
mod commands;
mod delivery;
mod driver;
mod handle;
#[cfg(test)]
mod models;
mod owner;
mod partitioner;
mod record;
mod record_sink;
mod report;
mod sequencer;
#[cfg(feature = "opentelemetry")]
mod trace;
mod transaction;
mod unreported;

pub use accumulator::Buffered;
pub use builder::ProducerBuilder;
pub use delivery::{Delivery, Receipt};
pub use handle::Producer;
pub use partitioner::{Partitioner, Partitions};
pub use record::{Data, Record, Rejected};
pub use record_sink::RecordSink;
pub use report::{Discarded, Failed, PartitionCountChange, Purge, Written};
pub use transaction::Transaction;

pub use crate::config::{Acks, KeyHash, Unkeyed};
pub use crate::group_offset::GroupOffset;

//! Reading records, alone or in a group.
//!
//! ```no_run
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! let consumer = kafka.consumer().group("billing").topics(["orders"]).build()?;
//! loop {
//!     let batch = match consumer.recv().await {
//!         Ok(batch) => batch,
//!         Err(error) if error.is_fatal() => return Err(error),
//!         Err(error) => {
//!             eprintln!("{error}");
//!             continue;
//!         }
//!     };
//!     for record in &batch {
//!         println!("{}: {:?}", record.offset(), record.value());
//!     }
//!     batch.done();
//! }
//! # }
//! ```

// Each folder uses only those after it: api, tasks, core, group, and then assignor and batch. The
// files beside them are plain data.
mod api;
pub mod assignor;
mod batch;
mod core;
mod group;
#[cfg(test)]
mod layers;
mod offset;
mod position;
mod reset;
mod status;
mod tasks;

pub use self::api::{
    Assignment, CommitReport, Consumer, ConsumerBuilder, Event, EventStream, PendingCommit, Queue,
    RecordStream, Revocation,
};
pub(crate) use self::batch::{AcquiredData, AcquiredRange, Content, Piece, ReadStamp};
pub use self::batch::{Batch, IntoIter, Iter, Record, RecordRef};
pub(crate) use self::group::{
    Member, MemberEvent, MemberHealth, Subscription, split_assignment, unequal_counts,
};
pub use self::offset::Offset;
pub use self::position::Position;
pub use self::reset::{Reset, ResetReason};
pub use self::status::{PartitionStatus, Watermarks};
pub use crate::config::{Guarantee, Isolation, ResetPolicy};

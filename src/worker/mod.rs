//! Consumers that you hand a handler. They fetch, batch, commit, rebalance and shut down for it.
//!
//! | start with | for | order |
//! |---|---|---|
//! | [`batch_consumer`](crate::Client::batch_consumer) | fast handlers and high throughput | by partition |
//! | [`throttled_consumer`](crate::Client::throttled_consumer) | slow or blocking handlers | by partition |
//! | [`key_ordered_consumer`](crate::Client::key_ordered_consumer) | more calls at once than there are partitions | by key |
//! | [`exactly_once_consumer`](crate::Client::exactly_once_consumer) | reading from Kafka and writing to it | by partition |
//! | [`queue_consumer`](crate::Client::queue_consumer) | slow jobs, with more workers than partitions | none |
//!
//! ```no_run
//! # async fn store(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! kafka
//!     .throttled_consumer("billing")
//!     .topics(["orders"])
//!     .shutdown_on_signal()
//!     .run_each(|record| async move {
//!         store(record.value()).await?;
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```

mod admission;
mod assignment;
mod batch;
mod blocking;
mod builder;
mod call;
mod caller;
mod co_partitioning;
mod context;
mod control;
mod engine;
mod failure;
mod forward;
mod gathering;
mod handle;
mod handler;
mod health;
mod hooks;
mod job;
mod keyed;
mod keys;
mod lane;
mod lanes;
mod letter;
mod limiter;
mod member;
mod member_state;
mod mode_settings;
#[cfg(test)]
mod models;
mod modes;
mod policy;
mod process;
mod queue;
mod read_ahead;
mod reader;
mod record;
mod registry_faults;
mod run;
#[cfg(feature = "tower")]
mod service;
mod span;
mod stand_ins;
mod started;
mod stats;
mod tables;
#[cfg(feature = "test-util")]
pub(crate) mod test_call;
mod transactional;
mod turns;
mod typed;

pub use batch::{Batch, Iter};
pub use builder::Builder;
pub use context::Context;
pub use failure::Failure;
pub use handle::Handle;
pub use handler::{Handler, HandlerResult, Input};
pub use health::{Health, State};
pub use hooks::{Assigned, Revoked};
pub use modes::{Batched, ExactlyOnce, KeyOrdered, Plain, Queued, Throttled};
pub use policy::OnFailure;
pub use record::Record;
pub use stats::{Stats, Summary};
pub use typed::{Typed, TypedBatch, TypedRecord, TypedRecordRef};

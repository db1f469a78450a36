//! Consumers that you hand a handler. They fetch, batch, commit, rebalance and shut down for it.
//!
//! | start with | for | order |
//! |---|---|---|
//! | [`batch_consumer`](crate::Client::batch_consumer) | fast handlers and high throughput | by partition |
//! | [`throttled_consumer`](crate::Client::throttled_consumer) | slow or blocking handlers | by partition |
//! | [`key_ordered_consumer`](crate::Client::key_ordered_consumer) | more calls at once than there are partitions | by key |
//! | [`exactly_once_consumer`](crate::Client::exactly_once_consumer) | reading from Kafka and writing to it | by partition |
//!
//! ```no_run
//! # async fn store(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! kafka
//!     .throttled_consumer("billing")
//!     .topics(["orders"])
//!     .shutdown_on_signal()
//!     .run(|batch| async move {
//!         for record in &batch {
//!             store(record.value()).await?;
//!         }
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```

mod assignment;
mod batch;
mod builder;
mod call;
mod caller;
mod engine;
mod failure;
mod forward;
mod gathering;
mod handler;
mod keyed;
mod keys;
mod lane;
mod limiter;
mod member;
#[cfg(test)]
mod models;
mod modes;
mod policy;
mod process;
mod reader;
mod run;
mod stats;
mod transactional;

pub use batch::{Batch, Context, Iter};
pub use builder::Builder;
pub use failure::Failure;
pub use handler::{Handler, HandlerResult};
pub use modes::{Batched, ExactlyOnce, KeyOrdered, Plain, Throttled};
pub use policy::OnFailure;
pub use stats::{Stats, Summary};

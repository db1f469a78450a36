//! Share groups (KIP-932), which make a topic a work queue. They need Kafka 4.2.
//!
//! Any number of members read the same partition, and no order is kept. The broker *acquires* each
//! record for one member, under a *lock* that lasts 30 seconds by default. The member then
//! *acknowledges* it:
//!
//! | acknowledgement | says | the record |
//! |---|---|---|
//! | [`accept`](ShareRecord::accept) | the work is done | is never delivered again |
//! | [`release`](ShareRecord::release), or dropping it | another try may work | is delivered again |
//! | [`reject`](ShareRecord::reject) | no try can work | is never delivered again |
//! | [`renew`](ShareRecord::renew) | the work goes on | stays locked for another period |
//!
//! A record whose lock runs out is delivered again too. **The broker drops a record that has been
//! delivered five times**, or as often as the group's `share.delivery.count.limit` says.
//!
//! ```no_run
//! # use milena::consumer::ResetPolicy;
//! # async fn render(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! let jobs = kafka.share_consumer().group("renderers").topics(["jobs"]);
//! let consumer = jobs.reset(ResetPolicy::Earliest).build()?;
//! loop {
//!     let batch = match consumer.recv().await {
//!         Ok(batch) => batch,
//!         Err(error) if error.is_fatal() => return Err(error),
//!         Err(error) => {
//!             eprintln!("{error}");
//!             continue;
//!         }
//!     };
//!     for job in batch {
//!         match render(job.value()).await {
//!             Ok(()) => job.accept(),
//!             Err(_) => job.release(),
//!         };
//!     }
//! }
//! # }
//! ```
//!
//! [`Client::queue_consumer`](crate::Client::queue_consumer) runs such a loop for you, with many
//! records at once.

mod builder;
mod consumer;
mod core;
mod driver;
mod group_config;
mod messages;
mod outcome;
mod records;
mod shared;

pub use self::builder::ShareConsumerBuilder;
pub(crate) use self::builder::reset_value;
pub use self::consumer::ShareConsumer;
pub(crate) use self::group_config::delivery_limit;
pub use self::records::{Acknowledgement, IntoIter, ShareBatch, ShareRecord};
pub use crate::config::AcquireMode;

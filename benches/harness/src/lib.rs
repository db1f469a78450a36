//! What every client in the benchmark shares: the job, the data and the measuring.
//!
//! A contender is a program that takes a [`Job`] as its arguments, does it, and prints a
//! [`Report`] as one line of JSON. One in Rust implements [`Client`] and calls [`run`]. Linking this
//! crate installs the allocator that counts.

mod allocator;
mod client;
mod data;
mod job;
mod latency;
mod report;
mod share;
mod steady;
mod transactions;

pub use allocator::set_counting;
pub use client::{Client, Receiver, Sender, main, run};
pub use data::{Corpus, Record, Tally, key};
pub use job::{BUFFER_BYTES, Call, Job, PARTITION_FETCH_BYTES, Scenario};
pub use report::{Meter, Report, cpu_time};
pub use share::{SHARE_FETCH_RECORDS, ShareReceiver};
pub use steady::Queue;
pub use transactions::{TRANSACTION_RECORDS, Transactional};

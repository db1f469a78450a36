//! Helpers for the tests on real Apache Kafka. Where one fails, it panics with the cause.
//!
//! | to | use |
//! |---|---|
//! | reach the broker that all tests share, and make topics | [`Kafka::shared`] |
//! | kill and restart brokers | [`Cluster::three_brokers`] |
//! | have a broker with other settings or listeners | [`Kafka::named`], [`Cluster::start`] |
//! | produce, read or join a group with another client | [`java`], [`librdkafka`] |
//! | produce or read a whole topic with milena | [`native`] |
//! | run milena in a process that can be killed | [`child`], [`milena_command`] |
//! | reach a schema registry, or Confluent's serializers | [`registry`] |
//! | cut milena's connections | [`Cutter`] |
//! | allow for an older broker | [`release`] |
//! | wait | [`eventually`], [`in_time`], [`output_of`] |

pub mod child;
pub mod java;
pub mod librdkafka;
pub mod native;
pub mod registry;
pub mod release;

mod cluster;
mod command;
mod cutter;
mod kafka;
mod member;
mod message;
mod wait;

use std::path::{Path, PathBuf};

pub use cluster::Cluster;
pub use command::{milena_command, output_of};
pub use cutter::Cutter;
pub use kafka::{Kafka, PartitionState, unique};
pub use kafka_launcher::{Listener, Spec};
pub use member::{Change, Member, MemberEvent, Partition};
pub use message::{Message, Stored};
pub use wait::{PATIENCE, eventually, in_time};

/// Client or topic properties, under the names that their reader knows.
pub type Properties<'a> = &'a [(&'a str, &'a str)];

/// Runs blocking work where it does not hold up the test's runtime, and passes on its panic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the checkout")
}

/// Where clusters and the Java peer keep their files and logs.
fn kafka_home() -> PathBuf {
    checkout().join("target/kafka")
}

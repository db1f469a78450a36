//! An Apache Kafka client in pure Rust, on tokio. It compiles no C, TLS and zstd included.
//!
//! New here? The [tutorial](manual::tutorial) builds a service in fifteen minutes. The [`manual`] also
//! has [recipes](manual::recipes), [troubleshooting](manual::troubleshooting) and a page on each subject.
//! To find the method for a property such as `auto.offset.reset`, search for its name.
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
//! // Joins the group, calls the handler, and commits what it has finished, until SIGINT or SIGTERM.
//! kafka
//!     .throttled_consumer("billing")
//!     .topics(["orders"])
//!     .shutdown_on_signal()
//!     .run_each(|record| async move {
//!         println!("{}", str::from_utf8(record.value().unwrap_or_default())?);
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! The defaults lose nothing: records are acknowledged by all in-sync replicas and never written
//! twice, checksums and certificates are checked, only finished work is committed, and a new consumer
//! group starts at the earliest offset.
//!
//! # Features
//!
//! Only `tls` is on by default. Every compression codec, and SASL with PLAIN, SCRAM or your own OAuth
//! tokens, needs no feature.
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | TLS on rustls, with the young [graviola](manual::security#crypto-providers) for crypto on x86_64 and aarch64 |
//! | `rustcrypto` | TLS crypto for other CPUs, such as armv7 and the Raspberry Pi 4. It is alpha. |
//! | `oidc` | OAuth tokens from a token endpoint |
//! | `aws-msk-iam` | IAM authentication for Amazon MSK |
//! | `aws-credentials` | that, with credentials from wherever the AWS SDK finds them |
//! | `kerberos` | the GSSAPI mechanism |
//! | `json` | keys and values as JSON, through serde |
//! | `metrics` | export to the `metrics` crate, as for Prometheus |
//! | `opentelemetry` | W3C trace context in record headers |
//! | `tower` | a `tower::Service` as a handler |
//! | `test-util` | `milena::testing`, to test handlers without a cluster |
//! | `registry-transport` | what `milena-registry` is built on. That crate turns it on. |
//! | `aws-lc-rs`, `ring` | TLS crypto from that crate. **Both compile C.** |
//! | `c-zstd` | zstd from the reference library. **It compiles C.** |
//!
//! # Other crates
//!
//! | crate | is |
//! |---|---|
//! | `milena-mock` | a Kafka cluster inside [your tests](manual::testing) |
//! | `milena-registry` | Avro, Protobuf and JSON Schema behind a [schema registry](manual::registry) |
//! | `milena-rdkafka` | a [drop-in](manual::migrating) for the `rdkafka` crate |
//! | `milena-cli` | the [`milena` command](manual::command) |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod admin;
pub mod consumer;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(doc, doctest))]
#[cfg_attr(docsrs, doc(auto_cfg = false))]
pub mod manual;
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

#[test]
fn the_front_page_lists_every_feature() {
    let tables = include_str!("../Cargo.toml").split("\n[");
    let table = tables.filter_map(|table| table.strip_prefix("features]")).collect::<String>();
    let features: Vec<_> = table.lines().filter_map(|line| line.split_once(" = [")).collect();
    assert!(features.len() > 1);
    let rows = include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("//! | "));
    let listed: String = rows.filter_map(|row| row.split('|').next()).collect();
    for (feature, _) in features {
        assert!(feature == "default" || listed.contains(&format!("`{feature}`")), "{feature}");
    }
}

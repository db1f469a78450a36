//! Fetches Apache Kafka and runs clusters of it on loopback, for tests and benchmarks.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let mut cluster = kafka_launcher::Spec::new().brokers(3).start("target/kafka".as_ref())?;
//! println!("{}", cluster.bootstrap());
//! cluster.kill(2)?;
//! cluster.restart(2)?;
//! # Ok(()) }
//! ```

mod apicurio;
mod certificates;
mod clock;
mod cluster;
mod distribution;
mod kdc;
mod kraft;
mod node;
mod port;
mod probe;
mod process;
mod properties;
mod python;
mod release;
mod spec;
mod wait;
mod zookeeper;

pub use apicurio::Apicurio;
pub use certificates::{Certificate, Certificates, LOOPBACK};
pub use cluster::{Cluster, stop_detached};
pub use distribution::{Distribution, cache_dir};
pub use kdc::{Kdc, Realm};
pub use process::{run, signal};
pub use python::python_with;
pub use release::Release;
pub use spec::{Listener, Spec};
pub use wait::wait_for;

/// The Kafka release that runs unless another is asked for.
pub const DEFAULT_VERSION: &str = "4.4.0";

/// The environment variable that tells the integration tests where their shared broker is.
pub const BROKERS_VARIABLE: &str = "MILENA_TEST_BROKERS";

/// The environment variable that gives those tests a broker with transaction version 1, which they
/// otherwise start themselves.
pub const TRANSACTION_VERSION_1_VARIABLE: &str = "MILENA_TEST_TRANSACTION_VERSION_1_BROKERS";

/// The environment variable that chooses the release for the clusters that tests start.
pub const VERSION_VARIABLE: &str = "MILENA_TEST_KAFKA_VERSION";

const SCRAM_MECHANISMS: [&str; 2] = ["SCRAM-SHA-256", "SCRAM-SHA-512"];

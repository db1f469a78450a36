//! Metrics about what a client is doing.

mod distribution;
#[cfg(feature = "metrics")]
mod export;
mod meters;
mod snapshot;

pub use distribution::Distribution;
#[cfg(feature = "metrics")]
pub(crate) use export::{export_distribution, export_totals};
pub(crate) use meters::{BrokerMeter, InFlight, Meters, PartitionGauges};
pub use snapshot::{BrokerMetrics, Metrics, PartitionMetrics};

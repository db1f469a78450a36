//! The logging macros of `log`, or of `tracing` under that feature.

#[cfg(not(feature = "tracing"))]
pub(crate) use log::{debug, error, info, warn};
#[cfg(feature = "tracing")]
pub(crate) use tracing::{debug, error, info, warn};

use crate::config::RDKafkaLogLevel;

/// The most detailed level that the application's logger takes from the target `librdkafka`.
pub(crate) fn enabled_level() -> RDKafkaLogLevel {
    #[cfg(not(feature = "tracing"))]
    let enabled = [log::Level::Debug, log::Level::Info, log::Level::Warn]
        .map(|level| log::log_enabled!(target: "librdkafka", level));
    #[cfg(feature = "tracing")]
    let enabled = [
        tracing::enabled!(target: "librdkafka", tracing::Level::DEBUG),
        tracing::enabled!(target: "librdkafka", tracing::Level::INFO),
        tracing::enabled!(target: "librdkafka", tracing::Level::WARN),
    ];
    match enabled {
        [true, ..] => RDKafkaLogLevel::Debug,
        [_, true, _] => RDKafkaLogLevel::Info,
        [.., true] => RDKafkaLogLevel::Warning,
        _ => RDKafkaLogLevel::Error,
    }
}

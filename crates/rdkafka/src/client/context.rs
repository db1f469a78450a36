//! The callbacks that every client has.

use std::error::Error;

use crate::config::RDKafkaLogLevel;
use crate::error::KafkaError;
use crate::logging::{debug, error, info, warn};
use crate::statistics::Statistics;

/// The application's callbacks for logs, statistics, errors and tokens.
///
/// They run inside a consumer's or a base producer's poll, or on the polling thread of a threaded
/// or future producer. No lock is held meanwhile.
pub trait ClientContext: Send + Sync {
    /// Whether OAUTHBEARER tokens come from [`generate_oauth_token`](Self::generate_oauth_token).
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = false;

    /// Takes a log line. The default logs it under the target `librdkafka`.
    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        let line = format_args!("librdkafka: {fac} {log_message}");
        match level as u8 {
            ..=3 => error!(target: "librdkafka", "{line}"),
            4 => warn!(target: "librdkafka", "{line}"),
            5 | 6 => info!(target: "librdkafka", "{line}"),
            7.. => debug!(target: "librdkafka", "{line}"),
        }
    }

    /// Takes the metrics, every `statistics.interval.ms`. The default logs them.
    fn stats(&self, statistics: Statistics) {
        info!(target: "rdkafka::client", "Client stats: {statistics:?}");
    }

    /// Takes the metrics as JSON. The default passes them on to [`stats`](Self::stats).
    fn stats_raw(&self, statistics: &[u8]) {
        match serde_json::from_slice(statistics) {
            Ok(statistics) => self.stats(statistics),
            Err(cause) => {
                error!(target: "rdkafka::client", "Could not parse statistics JSON: {cause}");
            }
        }
    }

    /// Takes a failure that belongs to no call, such as an unreachable broker. The client keeps
    /// trying, unless it has a [fatal error](super::Client::fatal_error). The default logs it.
    fn error(&self, error: KafkaError, reason: &str) {
        error!(target: "rdkafka::client", "librdkafka: {error}: {reason}");
    }

    /// Makes a token from the text of `sasl.oauthbearer.config`. It is called by the first poll,
    /// when four fifths of the last token's life are over, and ten seconds after an error.
    fn generate_oauth_token(
        &self,
        _oauthbearer_config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn Error>> {
        Err("Default implementation of generate_oauth_token must be overridden".into())
    }
}

/// A context that only logs.
#[derive(Debug, Clone, Default)]
pub struct DefaultClientContext;

impl ClientContext for DefaultClientContext {}

/// A token for OAUTHBEARER.
pub struct OAuthToken {
    /// What is sent to the broker.
    pub token: String,
    /// Whom it stands for. This is not sent, and may be empty.
    pub principal_name: String,
    /// When it expires, in milliseconds since the Unix epoch.
    pub lifetime_ms: i64,
}

//! What happens to records whose handler fails.

use std::sync::Arc;
use std::time::Duration;

use super::Failure;
use crate::config::bounded;

/// What to do when a handler returns an error, panics, or [names](super::Batch::fail) a record:
/// how often to try again, and what to do after that.
///
/// ```
/// use std::time::Duration;
/// use milena::worker::OnFailure;
///
/// let patient = OnFailure::retry(5).then_skip();
/// let thorough = OnFailure::retry_topic("orders.retry", 3)
///     .backoff(Duration::from_secs(10), Duration::from_secs(600))
///     .then_dead_letter("orders.dead");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct OnFailure {
    pub(super) retries: u32,
    pub(super) retry_topic: Option<Arc<str>>,
    pub(super) first_delay: Duration,
    pub(super) max_delay: Duration,
    pub(super) final_action: FinalAction,
}

#[derive(Debug, Clone)]
pub(super) enum FinalAction {
    Stop,
    Skip,
    DeadLetter(String),
}

impl OnFailure {
    /// Stops the consumer, whose `run` returns the error. The failed records stay uncommitted.
    /// This is the default.
    pub fn stop() -> Self {
        Self::retry(0)
    }

    /// Logs the error and goes on, as if the records had been handled.
    pub fn skip() -> Self {
        Self::stop().then_skip()
    }

    /// Writes the records to this topic, and goes on once that is acknowledged.
    #[doc(alias = "dlq")]
    pub fn dead_letter(topic: impl Into<String>) -> Self {
        Self::stop().then_dead_letter(topic)
    }

    /// Calls the handler again with the failed records, up to `retries` times, and then stops.
    /// The records behind them wait meanwhile, so order holds.
    pub fn retry(retries: u32) -> Self {
        Self {
            retries,
            retry_topic: None,
            first_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            final_action: FinalAction::Stop,
        }
    }

    /// Writes the failed records to the same partition number of `topic`, up to `retries` times,
    /// and then stops. The consumer reads that topic too, each record no sooner than its backoff
    /// allows. Later records go ahead meanwhile.
    pub fn retry_topic(topic: impl AsRef<str>, retries: u32) -> Self {
        Self { retry_topic: Some(topic.as_ref().into()), ..Self::retry(retries) }
    }

    /// The wait before the first retry, which doubles up to `max`. The default is 1 to 60 seconds.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        Self { first_delay: bounded(first), max_delay: bounded(max.max(first)), ..self }
    }

    /// After the last retry, [skips](Self::skip) the records.
    pub fn then_skip(self) -> Self {
        Self { final_action: FinalAction::Skip, ..self }
    }

    /// After the last retry, writes the records to a [dead-letter topic](Self::dead_letter).
    pub fn then_dead_letter(self, topic: impl Into<String>) -> Self {
        Self { final_action: FinalAction::DeadLetter(topic.into()), ..self }
    }

    /// Whether a record that has now failed this often is tried again where it is.
    pub(super) fn retries_in_place(&self, failure: &Failure, failures: u32) -> bool {
        self.retry_topic.is_none() && failures <= self.retries && !failure.is_permanent()
    }

    pub(super) fn delay_after(&self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first_delay.saturating_mul(factor).min(self.max_delay)
    }

    pub(super) fn dead_letter_topic(&self) -> Option<&str> {
        match &self.final_action {
            FinalAction::DeadLetter(topic) => Some(topic),
            FinalAction::Stop | FinalAction::Skip => None,
        }
    }
}

impl Default for OnFailure {
    fn default() -> Self {
        Self::stop()
    }
}

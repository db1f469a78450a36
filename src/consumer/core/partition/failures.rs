//! What has gone wrong with a partition: a run of retries, or a stop that only the application can
//! end.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Backoff;
use crate::error::Error;

#[derive(Default)]
pub(crate) struct Failures {
    retry: Option<Retry>,
    stop: Option<Stop>,
    /// What the partition's next reader gets.
    unreported: Option<Error>,
}

struct Retry {
    failing_since: Instant,
    at: Instant,
    backoff: Backoff,
}

struct Stop {
    error: Error,
    reported_at: Instant,
    /// Set when an unreadable batch is the cause.
    resume_at: Option<i64>,
}

impl Failures {
    /// When the next request may go. It stays set, in the past, until a request has succeeded.
    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.retry.as_ref().map(|retry| retry.at)
    }

    /// Counts a failure, and returns when the first of this run was.
    pub(crate) fn note(&mut self, backoff: &Backoff, now: Instant) -> Instant {
        let first = || Retry { failing_since: now, at: now, backoff: backoff.clone() };
        self.retry.get_or_insert_with(first).failing_since
    }

    /// Puts off the next request, after [`note`](Self::note).
    pub(crate) fn back_off(&mut self, now: Instant) {
        if let Some(retry) = &mut self.retry {
            retry.at = now + retry.backoff.next_delay();
        }
    }

    pub(crate) fn report(&mut self, error: Error) {
        self.unreported = Some(error);
    }

    /// Why the partition has stopped, if it has.
    pub(crate) fn stop_error(&self) -> Option<&Error> {
        self.stop.as_ref().map(|stop| &stop.error)
    }

    /// The offset after the unreadable batch at which the partition has stopped.
    pub(crate) fn resume_at(&self) -> Option<i64> {
        self.stop.as_ref()?.resume_at
    }

    /// Reports a stop again after `interval`. An error that the application logged and forgot must
    /// not leave a partition stuck in silence.
    pub(crate) fn repeat_stop(&mut self, interval: Duration, now: Instant) {
        if let Some(stop) = self.stop.as_mut().filter(|stop| now >= stop.reported_at + interval) {
            stop.reported_at = now;
            self.unreported = Some(stop.error.clone());
        }
    }

    pub(super) fn end_retries(&mut self) {
        self.retry = None;
    }

    pub(super) fn stop(&mut self, error: Error, resume_at: Option<i64>, now: Instant) {
        self.unreported = Some(error.clone());
        self.stop = Some(Stop { error, reported_at: now, resume_at });
    }

    pub(super) fn has_unreported(&self) -> bool {
        self.unreported.is_some()
    }

    pub(super) fn take_unreported(&mut self) -> Option<Error> {
        self.unreported.take()
    }
}

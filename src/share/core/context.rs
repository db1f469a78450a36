//! What every part of the core is passed: the settings, the time, and the actions so far.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Backoff;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::share::outcome::Outcome;

/// An application that does not read is not told of more errors than this.
const MAX_ERRORS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) max_records: usize,
    pub(crate) max_wait: Duration,
    pub(crate) max_poll_interval: Duration,
    pub(crate) api_timeout: Duration,
    pub(crate) auto_renew: bool,
    pub(crate) limits_records: bool,
}

/// What is to be done once the core is unlocked.
#[derive(Default)]
pub(crate) struct Actions {
    pub(crate) outcomes: Vec<(Arc<Outcome>, Result<()>)>,
    pub(crate) warnings: Vec<Error>,
    pub(crate) wake_driver: bool,
    pub(crate) wake_readers: bool,
    pub(crate) refresh_metadata: bool,
}

pub(super) struct Context {
    pub(super) settings: Settings,
    pub(super) now: Instant,
    pub(super) actions: Actions,
    /// What `recv` has yet to return.
    pub(super) errors: VecDeque<Error>,
    /// The first acknowledgement to fail since the last commit.
    pub(super) failed_ack: Option<Error>,
    pub(super) backoff: Backoff,
}

impl Context {
    pub(super) fn report(&mut self, error: Error) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push_back(error);
        }
        self.actions.wake_readers = true;
    }
}

pub(super) fn lock_lost(why: &str) -> Error {
    Error::new(ErrorKind::LockLost, format!("{why}, so the record may be delivered again"))
}

/// A run of failures of one broker or partition.
pub(super) struct Failures {
    since: Instant,
    backoff: Backoff,
    retry_at: Instant,
    /// What the application has been told, which it is not told twice in a row.
    reported: Option<(ErrorKind, Option<ErrorCode>)>,
}

impl Failures {
    pub(super) fn new(cx: &Context) -> Self {
        Self { since: cx.now, backoff: cx.backoff.clone(), retry_at: cx.now, reported: None }
    }

    pub(super) fn retry_at(&self) -> Instant {
        self.retry_at
    }

    pub(super) fn back_off(&mut self, cx: &Context) {
        self.retry_at = cx.now + self.backoff.next_delay();
    }

    /// Backs off. An error that may pass is reported only once it has lasted.
    pub(super) fn note(&mut self, error: Error, cx: &mut Context) {
        self.back_off(cx);
        cx.actions.refresh_metadata = true;
        let error = match error.is_retriable() {
            true if cx.now < self.since + cx.settings.api_timeout => return,
            true => {
                Error::new(ErrorKind::Timeout, "cannot fetch, and is still trying").caused_by(error)
            }
            false => error,
        };
        let kind = (error.kind(), error.code().filter(|_| !error.is_retriable()));
        if self.reported.replace(kind) != Some(kind) {
            cx.report(error);
        }
    }
}

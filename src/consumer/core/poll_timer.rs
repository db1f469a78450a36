//! Leaves the group when the application has not read for `max.poll.interval.ms`.

use std::time::Duration;

use tokio::time::Instant;

use super::actions::Log;
use super::commit::Commits;
use super::context::Context;
use super::group_requests::GroupRequest;
use super::notices::Notice;
use crate::error::{Error, ErrorKind};

pub(super) struct PollTimer {
    read_at: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Reading,
    /// The time is up, and what is done is being committed.
    Overdue,
    /// The member has left, until the next read.
    Stalled,
}

impl PollTimer {
    pub(super) fn new(now: Instant) -> Self {
        Self { read_at: now, stage: Stage::Reading }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stage == Stage::Stalled
    }

    pub(super) fn note_read(&mut self, cx: &mut Context) {
        self.read_at = cx.now;
        if std::mem::replace(&mut self.stage, Stage::Reading) == Stage::Stalled {
            cx.group.push(GroupRequest::Resume);
        }
    }

    /// A reader that waits for records is alive, so `waited_at` counts as a read.
    pub(super) fn check(&mut self, cx: &mut Context, commits: &mut Commits, waited_at: Instant) {
        let limit = cx.settings.max_poll_interval;
        match self.stage {
            _ if cx.now < self.read_at.max(waited_at) + limit => {}
            // Leaving voids the commits under way, so this one gets until the next check.
            Stage::Reading if cx.settings.consumer.auto_commit => {
                self.stage = Stage::Overdue;
                commits.auto_commit(cx);
            }
            Stage::Reading | Stage::Overdue => {
                self.stage = Stage::Stalled;
                cx.group.push(GroupRequest::Stall);
                cx.actions.logs.push(Log::Stalled(stalled(limit)));
                cx.notices.push(Notice::Failed(stalled(limit)));
            }
            Stage::Stalled => {}
        }
    }
}

fn stalled(limit: Duration) -> Error {
    let text = format!(
        "the application did not come back for records within {limit:?}, so the consumer left its \
         group"
    );
    Error::new(ErrorKind::Stalled, text)
        .retriable(true)
        .advise("raise max.poll.interval.ms, lower max.poll.records, or use the throttled consumer")
}

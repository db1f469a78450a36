//! The task that passes the core's requests to the group member, in order, and brings back the
//! outcomes of commits.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, timeout_at};

use super::shared::{Shared, close_timed_out};
use crate::consumer::core::{CommitRequest, GroupRequest};
use crate::consumer::group::Member;
use crate::error::{Error, Result};

pub(super) struct Committer {
    shared: Arc<Shared>,
    commits: FuturesUnordered<BoxFuture<'static, ()>>,
    closing: Option<BoxFuture<'static, Result<()>>>,
}

impl Committer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, commits: FuturesUnordered::new(), closing: None }
    }

    pub(super) async fn run(mut self) {
        while self.pass_on_requests() {
            tokio::select! {
                biased;
                Some(()) = self.commits.next() => {}
                () = self.shared.committer_woken() => {}
            }
        }
        // After a fatal error nobody answers rebalances any more, so the member must go too.
        let closing = self.closing.take().unwrap_or_else(|| {
            self.leave_without_waiting();
            async { Ok(()) }.boxed()
        });
        let closed = closing.map(|outcome| self.shared.finish_close(outcome));
        join(closed, (&mut self.commits).collect::<()>()).await;
    }

    /// Returns whether more may follow.
    fn pass_on_requests(&mut self) -> bool {
        let (requests, is_open) = {
            let mut core = self.shared.lock();
            (core.take_group_requests(), core.check_open().is_ok())
        };
        let shared = self.shared.clone();
        for request in requests {
            match (request, shared.member()) {
                (GroupRequest::Close { last_commit, timeout }, Some(member)) => {
                    self.closing = Some(self.close(member, last_commit, timeout).boxed());
                }
                (GroupRequest::Commit(request, reply), Some(member)) => {
                    let outcome = self.commit(member, request);
                    let answer = |outcome| drop(reply.map(|reply| reply.send(outcome)));
                    self.commits.push(outcome.map(answer).boxed());
                }
                (GroupRequest::Subscribe(subscription), Some(member)) => {
                    member.subscribe(subscription)
                }
                (GroupRequest::Unsubscribe, Some(member)) => member.unsubscribe(),
                (GroupRequest::Stall, Some(member)) => member.stalled(),
                (GroupRequest::Resume, Some(member)) => member.resume(),
                // The member finishes the commits that it was given before it lets go.
                (GroupRequest::Release(release), _) => drop(release),
                (_, None) => {}
            }
        }
        is_open
    }

    /// Queues the commit with the member at once, whether or not the future is polled.
    fn commit(
        &self,
        member: &Member,
        CommitRequest { commits, sent }: CommitRequest,
    ) -> impl Future<Output = Result<()>> + use<> {
        let commit = OptionFuture::from((!commits.is_empty()).then(|| member.commit(commits)));
        let shared = self.shared.clone();
        async move {
            let outcome = commit.await.unwrap_or(Ok(()));
            if outcome.is_err() && sent.is_retried_at_once() {
                sleep(shared.cluster().backoff().next_delay()).await;
            }
            shared.lock().on_commit(sent, outcome)
        }
    }

    fn close(
        &self,
        member: &Member,
        last_commit: Option<CommitRequest>,
        timeout: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        let deadline = Instant::now() + timeout;
        let commit = OptionFuture::from(last_commit.map(|request| self.commit(member, request)));
        let leave = member.leave(deadline);
        let both = async move {
            let committed = commit.await.unwrap_or(Ok(()));
            committed.and(leave.await)
        };
        timeout_at(deadline, both).map(|outcome| outcome.unwrap_or_else(|_| Err(close_timed_out())))
    }

    fn leave_without_waiting(&self) {
        let deadline = Instant::now() + self.shared.cluster().settings().request_timeout;
        drop(self.shared.member().map(|member| member.leave(deadline)));
    }
}

/// However the task ends, by a panic or with its runtime, no commit or close may wait for ever.
impl Drop for Committer {
    fn drop(&mut self) {
        let error = Error::task_ended(std::thread::panicking());
        let unsent = {
            let mut core = self.shared.lock();
            core.end(error.clone().fatal());
            core.take_group_requests()
        };
        drop(unsent);
        self.leave_without_waiting();
        self.shared.finish_close(Err(error));
    }
}

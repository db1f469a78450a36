//! A queue consumer, with jobs that outlast their locks, fail, panic and overrun.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use milena::consumer::ResetPolicy;
use milena::worker::{Handle, HandlerResult, OnFailure, Record};
use milena::{Client, Result};
use tokio::time::{Instant, sleep, sleep_until};

use super::App;
use super::handlers::Steered;
use super::share_work::ShareWork;
use crate::history::{Event, Id};
use crate::payload::{DEAD, INPUT, entry};
use crate::share_history::{ShareEvent, ShareGroup, Verdict};

/// What the calls of a handler share.
#[derive(Clone)]
struct Queue {
    app: Arc<Mutex<App>>,
    member: Id,
    group: ShareGroup,
    retries: u32,
    has_dead_letters: bool,
    call_timeout: Option<Duration>,
    shutdown_timeout: Duration,
    stopped_at: Arc<OnceLock<Instant>>,
}

impl Queue {
    fn on_failure(&self, backoff: Duration) -> OnFailure {
        let retry = OnFailure::retry(self.retries).backoff(backoff, backoff * 2);
        if self.has_dead_letters { retry.then_dead_letter(DEAD) } else { retry.then_skip() }
    }

    /// What the policy must make of a failure at this delivery.
    fn verdict_on_failure(&self, count: u32) -> Verdict {
        let is_last = count >= self.group.delivery_limit;
        match self.has_dead_letters {
            true if count > self.retries || is_last => Verdict::DeadLetter,
            false if count > self.retries => Verdict::Reject,
            _ => Verdict::Release,
        }
    }

    async fn handle(self, record: Record) -> HandlerResult {
        let mut app = self.app.lock().unwrap_or_else(PoisonError::into_inner).fork();
        let mut work =
            ShareWork::on(&app.history, self.member, [record.to_ref()], record.attempt());
        let failed = self.verdict_on_failure(record.attempt());
        let time = app.work_time(self.group);
        match self.call_timeout {
            Some(limit) if time >= limit => {
                self.spend(limit - app.timing.slack, &app, &work).await;
                work.verdict = failed;
                return std::future::pending().await;
            }
            _ => self.spend(time, &app, &work).await,
        }
        // Some records fail every time, and so use up their retries or their deliveries.
        if entry(&record.to_ref()).content.id.is_multiple_of(11) || app.one_in(10) {
            work.end(failed);
            if app.one_in(4) {
                // This leaves out the panic hook, which is there for the client's own panics.
                std::panic::resume_unwind(Box::new("on purpose"));
            }
            return Err("on purpose".into());
        }
        work.end(Verdict::Accept);
        Ok(())
    }

    /// Works for this long, even if that outlasts a shutdown.
    async fn spend(&self, time: Duration, app: &App, work: &ShareWork) {
        let overrun = async {
            app.stop.clone().raised().await;
            // A record on its last delivery may get its call late in a shutdown.
            let stopped_at = *self.stopped_at.get_or_init(Instant::now);
            sleep_until(stopped_at + self.shutdown_timeout / 2).await;
            work.neglect();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = sleep(time) => {}
            never = overrun => never,
        }
    }
}

impl App {
    pub(super) async fn queue(&mut self, client: &Client, group: ShareGroup) -> Result<()> {
        let queue = Queue {
            app: Arc::new(Mutex::new(self.fork())),
            member: self.history.id(),
            group,
            retries: self.pick(&[0, 1, 2, u32::MAX]),
            has_dead_letters: self.one_in(2),
            call_timeout: self.one_in(4).then_some(group.lock * 2),
            shutdown_timeout: self.pick(&[Duration::from_secs(4), self.timing.api]),
            stopped_at: Arc::default(),
        };
        let (member, lanes) = (queue.member, self.pick(&[1, 3, 16]));
        // Where a partition has few locks, a record that backs off holds up all those behind it.
        let is_patient = group.max_locks > 100 && self.one_in(2);
        let backoff = if is_patient { group.lock / 2 } else { Duration::from_millis(20) };
        let (history, stopped_at) = (self.history.clone(), queue.stopped_at.clone());
        let closing = move |()| {
            stopped_at.get_or_init(Instant::now);
            history.record(Event::Share(ShareEvent::Closing));
        };
        let mut builder = (client.queue_consumer(group.name).topics([INPUT]).lanes(lanes))
            .set("share.acquire.mode", self.pick(&["record_limit", "batch_optimized"]))
            .on_failure(queue.on_failure(backoff))
            .shutdown_timeout(queue.shutdown_timeout)
            .shutdown_on(self.stop.clone().raised().map(closing));
        if group.needs_reset {
            builder = builder.reset(ResetPolicy::Earliest);
        }
        if let Some(limit) = queue.call_timeout {
            builder = builder.call_timeout(limit);
        }
        self.report_lanes(member, lanes);
        let (handle, limit) = (builder.handle(), queue.shutdown_timeout);
        let run = builder.run_each(move |record| queue.handle(record));
        let steer = self.fork().steer_queue(handle, member);
        tokio::select! {
            biased;
            ended = self.time_shutdown(run, limit) => ended.map(drop),
            never = steer => never,
        }
    }

    async fn steer_queue(mut self, handle: Handle, member: Id) -> Result<()> {
        if self.one_in(2) {
            let app = self.clone();
            let report = |steered| match steered {
                Steered::Lanes(lanes) => app.report_lanes(member, lanes),
                Steered::Paused(partition, paused) => {
                    app.history.record(Event::Share(ShareEvent::Paused {
                        member,
                        partition,
                        paused,
                    }));
                }
            };
            self.steer_until(&handle, app.healed.clone().raised(), report).await;
        }
        std::future::pending().await
    }

    fn report_lanes(&self, member: Id, lanes: usize) {
        self.history.record(Event::Share(ShareEvent::Lanes { member, lanes }));
    }
}

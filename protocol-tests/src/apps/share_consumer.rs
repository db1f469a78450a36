//! A share consumer, which acknowledges in every way there is, by batch and by record.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use milena::consumer::ResetPolicy;
use milena::share::{Acknowledgement, AcquireMode, ShareBatch, ShareConsumer, ShareRecord};
use milena::{Client, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::share_work::ShareWork;
use super::{App, tolerate};
use crate::history::{Event, Id};
use crate::payload::INPUT;
use crate::share_history::{ShareEvent, ShareGroup, Verdict};

/// An acknowledgement may have to wait behind a fetch for this long.
const LONGEST_FETCH_WAIT: Duration = Duration::from_secs(2);

/// What is acknowledged in one call.
enum Held {
    Batch(ShareBatch),
    Record(ShareRecord),
}

macro_rules! either {
    ($held:expr, $method:ident) => {
        match $held {
            Held::Batch(batch) => batch.$method(),
            Held::Record(record) => record.$method(),
        }
    };
}

/// What a member's tasks share.
#[derive(Clone)]
struct Member {
    id: Id,
    group: ShareGroup,
    auto_renew: bool,
    /// The deliveries that were accepted or rejected, and that no commit has answered for.
    uncommitted: Arc<Mutex<Vec<Id>>>,
}

impl Member {
    fn uncommitted(&self) -> MutexGuard<'_, Vec<Id>> {
        self.uncommitted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl App {
    pub(super) async fn acquire(&mut self, client: &Client, group: ShareGroup) -> Result<()> {
        let (id, auto_renew) = (self.history.id(), self.one_in(3));
        let member = Member { id, group, auto_renew, uncommitted: Arc::default() };
        let wait = self.pick(&[LONGEST_FETCH_WAIT / 4, LONGEST_FETCH_WAIT]);
        let builder = (client.share_consumer().group(group.name).topics([INPUT]))
            .acquire_mode(self.pick(&[AcquireMode::RecordLimit, AcquireMode::BatchOptimized]))
            .max_poll_records(self.pick(&[1, 4, 500]))
            .set("fetch.max.wait.ms", wait.as_millis().to_string())
            .auto_renew(auto_renew);
        let builder =
            if group.needs_reset { builder.reset(ResetPolicy::Earliest) } else { builder };
        let consumer = builder.build()?;

        let (mut tasks, most_tasks) = (JoinSet::new(), self.pick(&[1, 4, 64]));
        while !self.stop.is_raised() {
            let patience = if self.one_in(6) { self.timing.work } else { self.timing.api };
            let next = async {
                while tasks.len() >= most_tasks {
                    tasks.join_next().await;
                }
                timeout(patience, consumer.recv()).await
            };
            let next = tokio::select! {
                biased;
                () = self.stop.clone().raised() => break,
                next = next => next,
            };
            match next {
                Ok(Ok(batch)) => self.hand_out(batch, &member, &mut tasks),
                Ok(Err(error)) => tolerate(&self.history, error)?,
                // What the dropped call has asked for must stay locked meanwhile.
                Err(_) if self.one_in(4) && !self.healed.is_raised() => {
                    sleep(self.up_to(group.lock * 2)).await;
                }
                Err(_) => {}
            }
            if self.one_in(6) {
                self.commit_acknowledgements(&consumer, &member).await;
            }
        }
        self.close_share_consumer(consumer, tasks).await;
        Ok(())
    }

    fn hand_out(&mut self, batch: ShareBatch, member: &Member, tasks: &mut JoinSet<()>) {
        let (history, count) = (self.history.clone(), batch.delivery_count());
        if self.one_in(2) {
            let work = ShareWork::on(&history, member.id, batch.records(), count);
            tasks.spawn(self.fork().work_through(Held::Batch(batch), work, member.clone()));
            return;
        }
        let report = |record| ShareWork::on(&history, member.id, [record], count);
        let mut works = Vec::from_iter(batch.records().iter().map(report));
        if self.one_in(8) {
            let kept = self.rng.usize(..works.len());
            works.drain(kept..).for_each(|work| _ = work.end(Verdict::Release));
        }
        for (work, record) in works.into_iter().zip(batch) {
            tasks.spawn(self.fork().work_through(Held::Record(record), work, member.clone()));
        }
    }

    async fn work_through(mut self, held: Held, work: ShareWork, member: Member) {
        let (group, time) = (member.group, self.work_time(member.group));
        let end = Instant::now() + time;
        // A record that has waited in the consumer comes with over half of its lock left.
        if time > group.lock / 4 && !member.auto_renew {
            if self.one_in(3) {
                work.neglect();
            } else {
                while Instant::now() < end {
                    self.outcome(either!(&held, renew), group).await;
                    sleep_until(end.min(Instant::now() + group.lock / 4)).await;
                }
            }
        } else if self.one_in(12) {
            drop(either!(&held, renew));
        }
        sleep_until(end).await;

        let verdict = match self.rng.u8(..12) {
            0 => Verdict::Reject,
            1 | 2 => Verdict::Release,
            _ => Verdict::Accept,
        };
        let mut deliveries = work.end(verdict);
        let acknowledgement = match verdict {
            Verdict::Accept => either!(held, accept),
            Verdict::Reject => either!(held, reject),
            _ if self.one_in(2) => return drop(held),
            _ => either!(held, release),
        };
        deliveries.retain(|_| verdict != Verdict::Release);
        member.uncommitted().extend(&deliveries);
        if self.one_in(2) && self.outcome(acknowledgement, group).await {
            self.report_confirmed(deliveries);
        }
    }

    /// Whether the broker has confirmed it.
    async fn outcome(&self, acknowledgement: Acknowledgement, group: ShareGroup) -> bool {
        let (outcome, limit) = (acknowledgement.into_future(), self.outcome_limit(group));
        let outcome = self.history.timed("an acknowledgement", limit, outcome).await;
        outcome.inspect_err(|error| self.history.record(Event::Note(format!("{error:?}")))).is_ok()
    }

    /// An acknowledgement is tried for as long as its lock lasts, and the last try may time out.
    fn outcome_limit(&self, group: ShareGroup) -> Duration {
        group.lock + LONGEST_FETCH_WAIT + self.timing.request + self.timing.slack
    }

    async fn commit_acknowledgements(&mut self, consumer: &ShareConsumer, member: &Member) {
        let (count, limit) = (member.uncommitted().len(), self.outcome_limit(member.group));
        let patience = if self.one_in(6) { self.timing.work } else { limit * 2 };
        let commit = timeout(patience, consumer.commit());
        match self.history.timed("a share consumer's commit", limit, commit).await {
            Ok(Ok(())) => self.report_confirmed(member.uncommitted().drain(..count)),
            // The failure may be that of an acknowledgement that was made during the commit.
            Ok(Err(_)) => member.uncommitted().clear(),
            Err(_dropped) => {}
        }
    }

    fn report_confirmed(&self, deliveries: impl IntoIterator<Item = Id>) {
        for delivery in deliveries {
            self.history.record(Event::Share(ShareEvent::Confirmed { delivery }));
        }
    }

    async fn close_share_consumer(&mut self, consumer: ShareConsumer, mut tasks: JoinSet<()>) {
        // A reckless application closes under its own tasks, whose acknowledgements must then fail.
        if !(self.reckless && self.one_in(2)) {
            while tasks.join_next().await.is_some() {}
        }
        self.history.record(Event::Share(ShareEvent::Closing));
        let api = self.timing.api;
        let time = if self.reckless { self.up_to(api) } else { api };
        if !self.one_in(4) {
            let (close, limit) = (consumer.close_within(time), time + self.timing.slack);
            let _lost = self.history.timed("a share consumer's close", limit, close).await;
        }
        drop(consumer);
        tasks.join_all().await;
    }
}

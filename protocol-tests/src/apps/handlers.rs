//! The handler consumers, with handlers that are slow, fail, panic and cut their batches short.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use milena::producer::Producer;
use milena::worker::{Batch, Builder, Handle, HandlerResult, OnFailure, Plain, Record, Summary};
use milena::{Client, Result};
use tokio::runtime::{self, RuntimeFlavor};
use tokio::time::sleep;

use super::writers::reporting;
use super::{App, Style, Tenant, Work};
use crate::history::{Event, Id, Origin, Partition, Promise, Role, Sight};
use crate::payload::{DEAD, INPUT, OUTPUT, Payload, RETRY, entry, place_of};

/// What has been changed through a handle.
pub(super) enum Steered {
    Paused(Partition, bool),
    Lanes(usize),
}

/// What the clones of a handler share.
#[derive(Clone)]
struct Desk {
    app: Arc<Mutex<App>>,
    /// One for each of a batch consumer's workers.
    members: Vec<Id>,
    role: Role,
}

impl Desk {
    /// The application, with choices of its own.
    fn app(&self) -> App {
        self.app.lock().unwrap_or_else(PoisonError::into_inner).fork()
    }

    fn begin(&self, app: &mut App, batch: &mut Batch) -> Work {
        let member = self.members[batch.context().worker_id() % self.members.len()];
        if app.one_in(8) {
            let kept = app.rng.usize(..=batch.len());
            // A revocation leaves a refused call to the next owner, as it does a failed one, and
            // the later records of other keys then come again. The checker must know the reason.
            if kept == 0
                && self.role.sight == Sight::Keys
                && self.role.promise == Promise::AtLeastOnce
            {
                drop(Work::on(&app.history, member, batch.iter().take(1)));
            }
            batch.truncate(kept);
        }
        Work::on(&app.history, member, &*batch)
    }

    async fn handle(self, mut batch: Batch) -> HandlerResult {
        let mut app = self.app();
        let mut work = self.begin(&mut app, &mut batch);
        sleep(app.up_to(app.timing.work)).await;
        // Under at-most-once a retry would be a repeat that the application asked for.
        if self.role.promise == Promise::AtLeastOnce && !batch.is_empty() {
            app.go_wrong().await?;
            if self.role.sight == Sight::Records && app.one_in(12) {
                let index = app.rng.usize(..batch.len());
                batch.iter().nth(index).inspect(|record| batch.fail(record, "on purpose"));
                work.spoil(index);
            }
        }
        if matches!(self.role.promise, Promise::Retried { .. }) && !batch.is_empty() {
            app.go_wrong().await?;
            let records: Vec<_> = batch.iter().enumerate().collect();
            for (index, record) in records.iter().rev() {
                // Some records fail every time, and so reach the dead-letter topic.
                if entry(record).content.id.is_multiple_of(11) || app.one_in(8) {
                    batch.fail(record, "on purpose");
                    work.spoil(*index);
                }
            }
        }
        work.finish();
        Ok(())
    }

    async fn handle_one(self, record: Record) -> HandlerResult {
        let mut app = self.app();
        let member = self.members[record.context().worker_id() % self.members.len()];
        let work = Work::on(&app.history, member, [record.to_ref()]);
        sleep(app.up_to(app.timing.work / 4)).await;
        if self.role.promise != Promise::AtMostOnce {
            app.go_wrong().await?;
        }
        work.finish();
        Ok(())
    }

    async fn copy(self, mut batch: Batch, output: Producer) -> HandlerResult {
        let mut app = self.app();
        // It is never finished here: only the commit of its transaction can say so.
        let _work = self.begin(&mut app, &mut batch);
        for record in &batch {
            let payload = Payload::new(app.history.id());
            let source = place_of(record.topic_partition());
            let origin = Origin::Copy(self.role.group, source, record.offset());
            let sent = Event::Sent { content: payload.content(), writer: self.members[0], origin };
            output.enqueue(payload.into_record(OUTPUT)).await?;
            app.history.record(sent);
        }
        sleep(app.up_to(app.timing.work)).await;
        if batch.is_empty() { Ok(()) } else { app.go_wrong().await }
    }
}

impl App {
    /// Now and then fails, panics, or outlasts a revocation's grace.
    pub(super) async fn go_wrong(&mut self) -> HandlerResult {
        match self.rng.u8(..50) {
            0 | 1 => Err("on purpose".into()),
            // This leaves out the panic hook, which is there for the client's own panics.
            2 => std::panic::resume_unwind(Box::new("on purpose")),
            3 if !self.healed.is_raised() => {
                sleep(self.timing.grace * 2).await;
                Err("slow on purpose".into())
            }
            _ => Ok(()),
        }
    }

    /// Pauses and resumes the input's first partitions and changes the limits, until `end`. Then it
    /// lifts all that.
    pub(super) async fn steer_until(
        &mut self,
        handle: &Handle,
        end: impl Future,
        report: impl Fn(Steered),
    ) {
        let partitions = [0, 1, 2].map(|number| (INPUT, number));
        let report_pauses = || {
            partitions.into_iter().for_each(|it| report(Steered::Paused(it, handle.is_paused(it))))
        };
        let steer = async {
            loop {
                sleep(self.up_to(self.timing.pause / 2)).await;
                let (partition, rate) = (self.pick(&partitions), self.pick(&[None, Some(20)]));
                match self.rng.u8(..8) {
                    0 | 1 => handle.pause([partition]),
                    2 => handle.resume([partition]),
                    3 => handle.pause_all(),
                    4 => {
                        let lanes = self.pick(&[2, 64]);
                        handle.set_lanes(lanes).expect("it is above zero");
                        report(Steered::Lanes(lanes));
                    }
                    5 => handle.set_records_per_second(rate).expect("it is above zero"),
                    _ => handle.resume_all(),
                }
                report_pauses();
            }
        };
        tokio::select! {
            biased;
            _ = end => {}
            () = steer => {}
        }
        handle.set_records_per_second(None).expect("none is allowed");
        handle.resume_all();
        report_pauses();
    }

    fn desk(&mut self, role: Role, workers: usize) -> Desk {
        let members = (0..workers).map(|_| Tenant::join(&self.history, role).id).collect();
        Desk { app: Arc::new(Mutex::new(self.fork())), members, role }
    }

    fn prepare<M>(&mut self, builder: Builder<M>, promise: Promise) -> Builder<M> {
        let retry = Duration::from_millis(20);
        let on_failure = match promise {
            Promise::Retried { retries, backoff } => OnFailure::retry_topic(RETRY, retries as u32)
                .backoff(backoff, backoff * 2)
                .then_dead_letter(DEAD),
            _ => OnFailure::retry(u32::MAX).backoff(retry, retry * 4),
        };
        // Under at-most-once, the retry after a timeout would be a repeat.
        let has_timeout = promise != Promise::AtMostOnce && self.one_in(3);
        (if has_timeout { builder.call_timeout(self.timing.grace * 3 / 2) } else { builder })
            .topics([INPUT])
            .batch_size(self.pick(self.timing.batch_sizes))
            .consumer(|consumer| self.vary(consumer, promise))
            .on_failure(on_failure)
            .shutdown_timeout(self.timing.api)
            .shutdown_on(self.stop.clone().raised())
    }

    /// Runs a handler consumer, and times its shutdown.
    pub(super) async fn time_shutdown<F: Future>(&self, run: F, timeout: Duration) -> F::Output {
        let (mut run, limit) = (std::pin::pin!(run), timeout + self.timing.slack);
        tokio::select! {
            biased;
            ended = &mut run => ended,
            () = self.stop.clone().raised() => self.history.timed("shutdown", limit, run).await,
        }
    }

    /// Runs a handler consumer, which must have the time to finish its calls.
    async fn see_out(&self, run: impl Future<Output = Result<Summary>>) -> Result<()> {
        let summary = self.time_shutdown(run, self.timing.api).await?;
        if !summary.abandoned().is_empty() {
            self.history.record(Event::Failed(format!("{} abandons its work", self.name)));
        }
        Ok(())
    }

    pub(super) async fn handle(
        &mut self,
        client: &Client,
        group: &'static str,
        promise: Promise,
        style: Style,
    ) -> Result<()> {
        let sight = if style == Style::KeyOrdered { Sight::Keys } else { Sight::Records };
        let workers = if style == Style::Batched && self.one_in(4) { 2 } else { 1 };
        let desk = self.desk(Role { group, promise, sight }, workers);
        let lanes = self.pick(&[2, 64]);
        match style {
            Style::Batched => self.serve(client.batch_consumer(group).workers(workers), desk).await,
            Style::Throttled => {
                self.serve(client.throttled_consumer(group).lanes(lanes), desk).await
            }
            _ => self.serve(client.key_ordered_consumer(group).lanes(lanes), desk).await,
        }
    }

    async fn serve<M: Plain>(&mut self, builder: Builder<M>, desk: Desk) -> Result<()> {
        let (promise, members) = (desk.role.promise, desk.members.clone());
        let builder = self.prepare(builder, promise);
        let (handle, mut app) = (builder.handle(), self.fork());
        // Where members may not come and go, their waits are timed, and a pause would count.
        let steers = self.resubscribes && self.one_in(3);
        let takes_one_record = !matches!(promise, Promise::Retried { .. }) && self.one_in(3);

        // On several threads, a call that has begun may be reported after the pause. At-most-once
        // hands over what it has committed, even when paused.
        let has_one_thread =
            runtime::Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
        let report_pause = |steered| {
            let Steered::Paused(partition, paused) = steered else { return };
            for &member in
                members.iter().filter(|_| has_one_thread && promise != Promise::AtMostOnce)
            {
                self.history.record(Event::Paused { member, partition, paused });
            }
        };
        let steer = async {
            if steers {
                app.steer_until(&handle, self.healed.clone().raised(), report_pause).await;
            }
            std::future::pending().await
        };
        let run = match takes_one_record {
            true => builder.run_each(move |record| desk.handle_one(record)).left_future(),
            false => builder.run(move |batch| desk.clone().handle(batch)).right_future(),
        };
        tokio::select! {
            biased;
            ended = self.see_out(run) => ended,
            never = steer => never,
        }
    }

    pub(super) async fn copy(&mut self, client: &Client, group: &'static str) -> Result<()> {
        let promise = Promise::ExactlyOnce;
        let desk = self.desk(Role { group, promise, sight: Sight::Records }, 1);
        let builder = self.prepare(client.exactly_once_consumer(group, &self.name), promise);
        let builder = builder.producer(|producer| reporting(producer, &self.history));
        self.see_out(builder.run(move |batch, output| desk.clone().copy(batch, output))).await
    }
}

//! The handler consumers, with handlers that are slow, fail, panic and cut their batches short.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use milena::producer::Producer;
use milena::worker::{Batch, Builder, HandlerResult, OnFailure, Summary};
use milena::{Client, Result};
use tokio::time::sleep;

use super::writers::reporting;
use super::{App, Style, Tenant, Work};
use crate::history::{Event, Id, Origin, Promise, Role, Sight};
use crate::payload::{DEAD, INPUT, OUTPUT, Payload, RETRY, entry, place_of};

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
        let mut app = self.app.lock().unwrap_or_else(PoisonError::into_inner);
        App { rng: app.rng.fork(), ..app.clone() }
    }

    fn begin(&self, app: &mut App, batch: &mut Batch) -> Work {
        if app.one_in(8) {
            batch.truncate(app.rng.usize(..=batch.len()));
        }
        let member = self.members[batch.context().worker_id() % self.members.len()];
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
    async fn go_wrong(&mut self) -> HandlerResult {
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

    fn desk(&mut self, role: Role, workers: usize) -> Desk {
        let members = (0..workers).map(|_| Tenant::join(&self.history, role).id).collect();
        Desk {
            app: Arc::new(Mutex::new(App { rng: self.rng.fork(), ..self.clone() })),
            members,
            role,
        }
    }

    fn prepare<M>(&mut self, builder: Builder<M>, promise: Promise) -> Builder<M> {
        let retry = Duration::from_millis(20);
        let on_failure = match promise {
            Promise::Retried { retries, backoff } => OnFailure::retry_topic(RETRY, retries as u32)
                .backoff(backoff, backoff * 2)
                .then_dead_letter(DEAD),
            _ => OnFailure::retry(u32::MAX).backoff(retry, retry * 4),
        };
        builder
            .topics([INPUT])
            .batch_size(self.pick(self.timing.batch_sizes))
            .consumer(|consumer| self.vary(consumer, promise))
            .on_failure(on_failure)
            .shutdown_timeout(self.timing.api)
            .shutdown_on(self.stop.clone().raised())
    }

    /// Runs a handler consumer, and times its shutdown.
    async fn see_out(&self, run: impl Future<Output = Result<Summary>>) -> Result<()> {
        let mut run = std::pin::pin!(run);
        let summary = tokio::select! {
            biased;
            ended = &mut run => ended,
            () = self.stop.clone().raised() => self.call("shutdown", run).await,
        }?;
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
        let handler = move |batch| desk.clone().handle(batch);
        let lanes = self.pick(&[2, 64]);
        match style {
            Style::Batched => {
                let builder = self.prepare(client.batch_consumer(group), promise);
                self.see_out(builder.workers(workers).run(handler)).await
            }
            Style::Throttled => {
                let builder = self.prepare(client.throttled_consumer(group), promise);
                self.see_out(builder.lanes(lanes).run(handler)).await
            }
            _ => {
                let builder = self.prepare(client.key_ordered_consumer(group), promise);
                self.see_out(builder.lanes(lanes).run(handler)).await
            }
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

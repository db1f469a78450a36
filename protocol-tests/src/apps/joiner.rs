//! A handler consumer that seeks, pauses, and joins the input topic to a table of that same topic.
//!
//! So every key that it reads must be in the table, with that record or a later one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use milena::consumer::Position;
use milena::table::Table;
use milena::worker::{Assigned, Builder, HandlerResult, OnFailure, Plain, Record};
use milena::{Client, Result};
use tokio::time::sleep;

use super::App;
use super::handlers::Steered;
use crate::history::{Event, Id, JoinerStep, Partition};
use crate::payload::{INPUT, content, place_of};

const GROUP: &str = "joiners";

struct Joiner {
    member: Id,
    table: Table,
    is_ordered: bool,
    state: Mutex<State>,
}

struct State {
    app: App,
    /// The highest offset that it has been called with in each partition, now and as of the
    /// partition's last assignment. The table must have read the latter before any call.
    highest: BTreeMap<Partition, i64>,
    highest_at_assignment: BTreeMap<Partition, i64>,
}

impl Joiner {
    fn with<T>(&self, step: impl FnOnce(&mut State) -> T) -> T {
        step(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn app(&self) -> App {
        self.with(|state| state.app.fork())
    }

    fn report(&self, partition: Partition, step: JoinerStep) {
        self.with(|it| {
            it.app.history.record(Event::Joiner { member: self.member, partition, step })
        });
    }

    async fn on_assigned(self: Arc<Self>, assigned: Assigned) -> HandlerResult {
        let mut app = self.app();
        sleep(app.up_to(app.timing.work)).await;
        for name in assigned.partitions() {
            let partition = place_of(name);
            let highest = self.with(|state| {
                let highest = state.highest.get(&partition).copied().unwrap_or(-1);
                state.highest_at_assignment.insert(partition, highest);
                highest
            });
            let start = (highest - app.rng.i64(0..4)).max(0);
            assigned.seek(name, Position::Offset(start))?;
            self.report(partition, JoinerStep::Sought(start));
        }
        Ok(())
    }

    async fn handle(self: Arc<Self>, record: Record) -> HandlerResult {
        let (mut app, context) = (self.app(), record.context());
        let (partition, offset) = (place_of(record.topic_partition()), record.offset());
        self.report(partition, JoinerStep::Called { offset, is_ordered: self.is_ordered });
        let was_there_at_assignment = self.with(|state| {
            let highest = state.highest.entry(partition).or_default();
            *highest = offset.max(*highest);
            state.highest_at_assignment.get(&partition) >= Some(&offset)
        });

        if let Some(key) = record.key() {
            let has_caught_up = was_there_at_assignment || app.one_in(10);
            if has_caught_up && !was_there_at_assignment {
                self.table.caught_up().await?;
            }
            let value =
                if has_caught_up { self.table.get(key) } else { self.table.join(&record).await? };
            // The rows of a partition that is lost go at once.
            if !context.is_draining() {
                let record = value.map(|value| content(None, Some(&value), [].into_iter()).id);
                self.report(partition, JoinerStep::Found { offset, record, has_caught_up });
            }
        }
        sleep(app.up_to(app.timing.work / 4)).await;
        if app.one_in(12) && !app.healed.is_raised() && !context.is_draining() {
            let target = app.rng.i64((offset - 3).max(0)..=offset + 1);
            if context.handle().seek(partition, Position::Offset(target)).is_ok() {
                self.report(partition, JoinerStep::Sought(target));
            }
        }
        app.go_wrong().await
    }
}

impl App {
    pub(super) async fn join(&mut self, client: &Client) -> Result<()> {
        match self.rng.u8(..3) {
            0 => self.join_with(client, client.batch_consumer(GROUP), true).await,
            1 => self.join_with(client, client.throttled_consumer(GROUP), true).await,
            _ => self.join_with(client, client.key_ordered_consumer(GROUP), false).await,
        }
    }

    async fn join_with<M: Plain>(
        &mut self,
        client: &Client,
        builder: Builder<M>,
        is_ordered: bool,
    ) -> Result<()> {
        let table = client.table(INPUT);
        let table = if self.one_in(4) { table.whole() } else { table.co_partitioned() }?;
        let state = State {
            app: self.fork(),
            highest: BTreeMap::new(),
            highest_at_assignment: BTreeMap::new(),
        };
        let (member, state) = (self.history.id(), Mutex::new(state));
        let joiner = Arc::new(Joiner { member, table: table.clone(), is_ordered, state });

        let (retry, hook) = (Duration::from_millis(20), joiner.clone());
        let builder = (builder.topics([INPUT]).table(&table))
            .on_assigned(move |assigned| hook.on_assigned(assigned))
            .on_failure(OnFailure::retry(u32::MAX).backoff(retry, retry * 4))
            .revocation_grace(self.timing.grace)
            .shutdown_timeout(self.timing.api);
        let (handle, mut app) = (builder.handle(), self.fork());
        let report = |steered| {
            if let Steered::Paused(partition, is_paused) = steered {
                joiner.report(partition, JoinerStep::Paused(is_paused));
            }
        };
        let steer = async {
            app.steer_until(&handle, self.stop.clone().raised(), report).await;
            // It shows that it works again: it is back in its group, and reads all of its share.
            let has_caught_up = || {
                let stats = handle.stats();
                let is_read = stats.partitions().iter().all(|it| it.lag() == Some(0));
                stats.health().is_ready() && is_read && stats.lag() == 0
            };
            while self.healed.is_raised() && !has_caught_up() {
                sleep(self.timing.pause).await;
            }
            handle.stop();
            std::future::pending().await
        };
        let handler = joiner.clone();
        tokio::select! {
            biased;
            ended = builder.run_each(move |record| handler.handle(record)) => ended.map(drop),
            never = steer => never,
        }
    }
}

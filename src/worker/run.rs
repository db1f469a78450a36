//! From a builder to a result: checks the settings, starts the members, and waits for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, select_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::builder::{RunSettings, StatsCallback};
use super::control::Running;
use super::engine::{ConsumerConfig, Engine, Mode, Options};
use super::handler::DynHandler;
use super::hooks::Hooks;
use super::member::Member;
use super::{Failure, Input, Stats, Summary, queue};
use crate::Client;
use crate::config::GroupProtocol;
use crate::consumer::{Consumer, ConsumerBuilder, Guarantee};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::{Acks, Producer};
use crate::share::ShareConsumerBuilder;
use crate::sync::{AbortOnDrop, RuntimeThread, lock};
use crate::table::Table;

/// More members than this in one process is a mistake, and each costs sockets.
const MAX_MEMBERS: usize = 1024;
/// The lowest `max.poll.records`. A poll costs the same for one record as for many, so small
/// batches are cut from larger polls.
const MIN_POLL_RECORDS: usize = 500;

/// Makes the handler, given the producer if the run has one.
type MakeHandler<'a> =
    Box<dyn FnOnce(Option<&Producer>) -> Result<Box<dyn DynHandler>> + Send + 'a>;

pub(super) async fn start<I: Input>(
    settings: RunSettings,
    make_handler: impl FnOnce(Option<&Producer>) -> Result<Box<dyn DynHandler>> + Send,
) -> Result<Summary> {
    let running = Running(settings.control.clone());
    let result = run(settings, I::IS_ONE_RECORD, Box::new(make_handler)).await;
    // The handle shows why the run has ended, even if that was before it began.
    result.inspect_err(|error| running.0.fail(error.clone()))
}

async fn run(
    mut settings: RunSettings,
    takes_one_record: bool,
    make_handler: MakeHandler<'_>,
) -> Result<Summary> {
    check(&settings)?;
    check_for_queue(&settings)?;
    let consumer_config = consumer_config(&settings);
    let options = &mut settings.options;
    if takes_one_record && consumer_config.at_most_once && !options.has_own_batching {
        // A slow handler could not get through a whole committed batch before a shutdown ends.
        options.batch_records = 1;
    }
    let consumer = configure(settings.consumer, &settings.topics, options, &consumer_config);
    if takes_one_record {
        options.batch_records = 1;
    }

    let policy = &options.on_failure;
    let producer = match options.mode {
        Mode::Transactional => Some(settings.producer.build()?),
        _ if policy.retry_topic.is_none() && policy.dead_letter_topic().is_none() => None,
        _ => Some(settings.producer.set("transactional.id", "").acks(Acks::All).build()?),
    };
    let handler = make_handler(producer.as_ref())?;

    // Handlers belong on the caller's runtime, which need not be the client's. Without one, they
    // must still stay off a thread that is dedicated to the client.
    let (cluster, mut thread) = (settings.client.cluster(), None);
    let runtime = match Handle::try_current() {
        Ok(runtime) => runtime,
        Err(_) if cluster.has_dedicated_thread() => {
            thread.insert(RuntimeThread::start("milena-handlers")?).handle().clone()
        }
        Err(_) => cluster.runtime().clone(),
    };
    let run = Run {
        consumer,
        client: settings.client,
        topics: settings.topics,
        hooks: settings.hooks,
        tables: settings.tables,
        on_stats: settings.on_stats,
    };
    let RunSettings { options, control, mut shutdown, on_signal, .. } = settings;
    let task = runtime.spawn(async move {
        if on_signal {
            shutdown.push(signals()?);
        }
        let engine = Engine::new(options, consumer_config, handler, producer, control);
        run.run(Arc::new(engine), shutdown).await
    });
    AbortOnDrop(task).join().await
}

fn check(settings: &RunSettings) -> Result<()> {
    settings.control.limiter.limits().check()?;
    let options = &settings.options;
    let guarantee = settings.consumer.config.consumer.guarantee;
    let policy = &options.on_failure;
    let problems = [
        (settings.topics.is_empty() && !settings.has_pattern, "there are no topics to read"),
        (options.batch_records == 0, "the records in a batch must be at least 1"),
        (options.batch_bytes == 0, "the batch bytes must be at least 1"),
        (!(1..=MAX_MEMBERS).contains(&options.members), "the members must number 1 to 1,024"),
        (options.shutdown_timeout.is_zero(), "the shutdown timeout must be above zero"),
        (
            settings.on_stats.iter().any(|(interval, _)| interval.is_zero()),
            "the stats interval must be above zero",
        ),
        (options.call_timeout == Some(Duration::ZERO), "the call timeout must be above zero"),
        (guarantee == Guarantee::HandedOver, "a handler consumer commits only finished records"),
        (
            guarantee == Guarantee::AtMostOnce && options.mode == Mode::Transactional,
            "an exactly-once consumer cannot commit ahead, as at-most-once does",
        ),
        (
            guarantee == Guarantee::AtMostOnce && policy.retry_topic.is_some(),
            "at-most-once would lose the records that wait in a retry topic",
        ),
        (
            policy.dead_letter_topic().is_some_and(|t| reads(settings, t)),
            "the dead-letter topic must not be one that this consumer reads",
        ),
    ];
    problems.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, text)| Err(Error::config(*text)))
}

/// The builder is that of the other kinds, and some of its settings need a partition's sole owner.
fn check_for_queue(settings: &RunSettings) -> Result<()> {
    let (options, config) = (&settings.options, &settings.consumer.config);
    let unusable = [
        (options.batch_records > 1, "batches"),
        (options.on_failure.retry_topic.is_some(), "retry topic, since the broker delivers again"),
        (options.stop_at_end, "stop_at_end, since a share group does not tell where the end is"),
        (settings.has_pattern, "pattern"),
        (config.consumer.guarantee == Guarantee::AtMostOnce, "at-most-once"),
        (!config.group.co_partitioned.is_empty(), "co-partitioned topics"),
        (!settings.tables.is_empty(), "tables to wait for"),
        (!settings.hooks.is_empty(), "on_assigned or on_revoked hooks"),
    ];
    let found = unusable.iter().find(|(found, _)| *found && options.mode == Mode::Queued);
    found.map_or(Ok(()), |(_, what)| Err(Error::config(format!("a queue consumer has no {what}"))))
}

fn reads(settings: &RunSettings, topic: &str) -> bool {
    let retry_topic = &settings.options.on_failure.retry_topic;
    settings.consumer.clone().topics(&settings.topics).topics(retry_topic).subscribes_to(topic)
}

fn consumer_config(settings: &RunSettings) -> ConsumerConfig {
    let config = &settings.consumer.config;
    let mut co_partitioned = config.group.co_partitioned.clone();
    co_partitioned.iter_mut().for_each(|set| set.retain(|topic| reads(settings, topic)));
    ConsumerConfig {
        at_most_once: config.consumer.guarantee == Guarantee::AtMostOnce,
        grace: config.consumer.grace(),
        max_poll_interval: config.group.max_poll_interval,
        co_partitioned,
    }
}

fn configure(
    mut consumer: ConsumerBuilder,
    topics: &[String],
    options: &Options,
    consumer_config: &ConsumerConfig,
) -> ConsumerBuilder {
    if options.mode == Mode::Queued {
        return consumer.topics(topics);
    }
    consumer.config.consumer.serves_handlers = true;
    // The retry topic must be read from its beginning whatever `auto.offset.reset` says, because
    // the originals of its records are committed already.
    consumer.config.consumer.retry_topic = options.on_failure.retry_topic.clone();
    let group = &consumer.config.group;
    let prefers_cooperative = matches!(options.mode, Mode::Throttled | Mode::KeyOrdered)
        && group.protocol == GroupProtocol::Classic
        && group.strategies.is_none()
        && group.co_partitioned.is_empty();
    // At-most-once commits whatever is polled, and a crash loses it. So poll one batch at a time.
    let max_poll_records =
        options.batch_records.max(if consumer_config.at_most_once { 1 } else { MIN_POLL_RECORDS });
    let consumer = (consumer.topics(topics).topics(&options.on_failure.retry_topic))
        .auto_commit(options.mode != Mode::Transactional)
        .max_poll_records(max_poll_records)
        .end_of_partition_events(options.stop_at_end);
    if prefers_cooperative {
        consumer.set("partition.assignment.strategy", "cooperative-sticky")
    } else {
        consumer
    }
}

#[cfg(unix)]
fn signals() -> Result<BoxFuture<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen =
        |kind| signal(kind).map_err(|e| Error::config("cannot listen for signals").caused_by(e));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(Box::pin(async move {
        futures_util::future::select(pin!(interrupt.recv()), pin!(terminate.recv())).await;
    }))
}

#[cfg(not(unix))]
fn signals() -> Result<BoxFuture<'static, ()>> {
    Ok(Box::pin(async { drop(tokio::signal::ctrl_c().await) }))
}

struct Run {
    client: Client,
    consumer: ConsumerBuilder,
    topics: Vec<String>,
    hooks: Hooks,
    tables: Vec<Table>,
    on_stats: Vec<(Duration, StatsCallback)>,
}

impl Run {
    async fn run(
        mut self,
        engine: Arc<Engine>,
        shutdown: Vec<BoxFuture<'static, ()>>,
    ) -> Result<Summary> {
        let (control, mut shutdown) = (&engine.control, FuturesUnordered::from_iter(shutdown));
        let mut members = tokio::select! {
            biased;
            Some(()) = shutdown.next() => return Ok(Summary::default()),
            () = control.stopping() => return Ok(Summary::default()),
            members = self.start_members(&engine) => members?,
        };

        let mut next_stats = Vec::from_iter(self.on_stats.iter().map(|it| Instant::now() + it.0));
        let mut timed_pauses = pin!(control.end_timed_pauses());
        let mut table_failure = pin!(first_failure(self.tables.clone()));
        while !members.is_empty() {
            let due = next_stats.iter().copied().enumerate().min_by_key(|(_, at)| *at);
            let due = due.map(|(index, at)| sleep_until(at).map(move |()| index));
            tokio::select! {
                biased;
                Some(()) = shutdown.next() => control.stop(),
                Some(ended) = members.join_next() => {
                    ended.unwrap_or_else(|end| engine.fail(Error::from_join(end)));
                }
                error = &mut table_failure, if !control.is_stopping() => engine.fail(error),
                () = &mut timed_pauses => {}
                Some(index) = OptionFuture::from(due) => {
                    report(&engine, &mut self.on_stats[index].1);
                    next_stats[index] = Instant::now() + self.on_stats[index].0;
                }
            }
        }
        self.on_stats.iter_mut().for_each(|(_, callback)| report(&engine, callback));
        control.error().cloned().map_or_else(|| Ok(lock(&control.metrics).summary.clone()), Err)
    }

    /// Once a member has started, this does not wait again, so it is never cancelled half way.
    async fn start_members(&mut self, engine: &Arc<Engine>) -> Result<JoinSet<()>> {
        prepare(&self.client, &self.topics, engine).await?;
        let mut members = JoinSet::new();
        if engine.options.mode == Mode::Queued {
            let group = self.consumer.config.group.id.clone().unwrap_or_default();
            let builder = ShareConsumerBuilder::from_settings(&self.client, self.consumer.clone());
            let consumer = builder.auto_renew(true).build()?;
            members.spawn(queue::run(engine.clone(), consumer, self.client.clone(), group));
            return Ok(members);
        }
        let consumers = (0..engine.options.members).map(|number| self.member(number, engine));
        let consumers: Vec<Consumer> = consumers.collect::<Result<_>>()?;
        for (number, consumer) in consumers.into_iter().enumerate() {
            let Self { client, hooks, tables, .. } = &self;
            members
                .spawn(Member::new(engine.clone(), client, consumer, number, hooks, tables).run());
        }
        Ok(members)
    }

    fn member(&self, number: usize, engine: &Engine) -> Result<Consumer> {
        let consumer = self.consumer.clone();
        match &self.consumer.config.group.instance_id {
            Some(id) if engine.options.members > 1 => {
                consumer.instance_id(format!("{id}-{number}"))
            }
            _ => consumer,
        }
        .build()
    }
}

fn report(engine: &Engine, callback: &mut StatsCallback) {
    let stats = Stats::of(&engine.control);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| callback(stats))) {
        let error = Error::new(ErrorKind::Handler, "the stats callback failed");
        engine.fail(error.caused_by_shared(Failure::from_panic(&*panic).into_source()));
    }
}

/// A table that has failed is no longer kept up to date, so the handler must not go on with it.
async fn first_failure(tables: Vec<Table>) -> Error {
    if tables.is_empty() {
        return std::future::pending().await;
    }
    select_all(tables.iter().map(|table| Box::pin(table.failed()))).await.0
}

/// Checks the failure policy's topics and initializes transactions, so that a mistake shows at the
/// start and not at the first failure or commit.
async fn prepare(client: &Client, topics: &[String], engine: &Engine) -> Result<()> {
    let policy = &engine.options.on_failure;
    if let Some(topic) = policy.dead_letter_topic() {
        existing_partitions(client, topic).await?;
    }
    if let Some(retry_topic) = &policy.retry_topic {
        // Operators grow the retry topic before its sources. Counting it last avoids a false error
        // while they do.
        let mut needs = Vec::new();
        let sets = &engine.consumer_config.co_partitioned;
        // The members wait for a topic that is declared co-partitioned with it.
        let is_declared =
            |it: &str| sets.iter().any(|set| set.contains(it) && set.contains(&**retry_topic));
        for topic in topics.iter().filter(|topic| !is_declared(topic)) {
            needs.push((topic, client.partition_count(topic).await.ok()));
        }
        let have = existing_partitions(client, retry_topic).await?;
        for (topic, need) in needs {
            if let Some(need) = need.filter(|&need| need > have) {
                return Err(Error::config(format!(
                    "the retry topic {retry_topic} has {have} partitions and {topic} has {need}, \
                     but a retry keeps its partition number"
                )));
            }
        }
    }
    match &engine.producer {
        // This ends a transaction that a previous instance left open. Until then the coordinator
        // would not return the group's offsets as stable.
        Some(producer) if producer.is_transactional() => producer.init_transactions().await,
        _ => Ok(()),
    }
}

async fn existing_partitions(client: &Client, topic: &str) -> Result<i32> {
    client.await_partition_count(topic).await.map_err(|error| match error.kind() {
        ErrorKind::UnknownTopic => error.advise("create it, since the failure policy writes to it"),
        _ => error,
    })
}

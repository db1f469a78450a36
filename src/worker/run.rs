//! From a builder to a result: checks the settings, starts the members, and waits for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::builder::{RunSettings, StatsCallback};
use super::engine::{ConsumerConfig, Engine, Mode, Options};
use super::handler::DynHandler;
use super::member::{AssignedPartitions, Member};
use super::{Failure, Stats, Summary};
use crate::Client;
use crate::config::GroupProtocol;
use crate::consumer::{Consumer, ConsumerBuilder, Guarantee};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::{Acks, Producer};
use crate::sync::{AbortOnDrop, lock};

/// More members than this in one process is a mistake, and each costs sockets.
const MAX_MEMBERS: usize = 1024;
/// The lowest `max.poll.records`. A poll costs the same for one record as for many, so small
/// batches are cut from larger polls.
const MIN_POLL_RECORDS: usize = 500;
/// How long a retry or dead-letter topic that was just created may take to show.
const TOPIC_WAIT: Duration = Duration::from_secs(5);

pub(super) async fn start(
    mut settings: RunSettings,
    make_handler: impl FnOnce(Option<&Producer>) -> Box<dyn DynHandler>,
) -> Result<Summary> {
    check(&settings)?;
    let consumer_config = consumer_config(&settings);
    let options = &mut settings.options;
    options.batch_size =
        options.batch_size.min(options.limits.records_per_second.unwrap_or(usize::MAX));
    options.batch_bytes =
        options.batch_bytes.min(options.limits.bytes_per_second.unwrap_or(usize::MAX));

    let policy = &options.on_failure;
    let producer = match options.mode {
        Mode::Transactional => Some(settings.producer.build()?),
        _ if policy.retry_topic.is_none() && policy.dead_letter_topic().is_none() => None,
        _ => Some(settings.producer.set("transactional.id", "").acks(Acks::All).build()?),
    };
    let handler = make_handler(producer.as_ref());

    // Handlers belong on the caller's runtime, which need not be the client's.
    let runtime =
        Handle::try_current().unwrap_or_else(|_| settings.client.cluster().runtime().clone());
    let run = Run {
        consumer: configure(settings.consumer, &settings.topics, options, &consumer_config),
        client: settings.client,
        topics: settings.topics,
        on_stats: settings.on_stats,
    };
    let mut task = AbortOnDrop(runtime.spawn(async move {
        let mut shutdown = settings.shutdown;
        if settings.on_signal {
            shutdown.push(signals()?);
        }
        run.run(
            Arc::new(Engine::new(settings.options, consumer_config, handler, producer)),
            shutdown,
        )
        .await
    }));
    (&mut task.0).await.unwrap_or_else(|end| Err(Error::from_join(end)))
}

fn check(settings: &RunSettings) -> Result<()> {
    let options = &settings.options;
    let guarantee = settings.consumer.config.consumer.guarantee;
    let policy = &options.on_failure;
    let reads =
        |topic: &str| settings.consumer.clone().topics(&settings.topics).subscribes_to(topic);
    let problems = [
        (settings.topics.is_empty() && !settings.has_pattern, "there are no topics to read"),
        (options.batch_size == 0, "the batch size must be at least 1"),
        (options.batch_bytes == 0, "the batch bytes must be at least 1"),
        (!(1..=MAX_MEMBERS).contains(&options.members), "the workers must number 1 to 1,024"),
        (options.limits.calls == Some(0), "the lanes must number at least 1"),
        (options.limits.records_per_second == Some(0), "the records per second must be at least 1"),
        (options.limits.bytes_per_second == Some(0), "the bytes per second must be at least 1"),
        (options.shutdown_timeout.is_zero(), "the shutdown timeout must be above zero"),
        (
            settings.on_stats.as_ref().is_some_and(|s| s.0.is_zero()),
            "the stats interval must be above zero",
        ),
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
            policy
                .dead_letter_topic()
                .is_some_and(|t| reads(t) || Some(t) == policy.retry_topic.as_deref()),
            "the dead-letter topic must not be one that this consumer reads",
        ),
    ];
    problems.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, text)| Err(Error::config(*text)))
}

fn consumer_config(settings: &RunSettings) -> ConsumerConfig {
    let config = &settings.consumer.config;
    let has_limit = matches!(settings.options.mode, Mode::Batched | Mode::Transactional);
    ConsumerConfig {
        at_most_once: config.consumer.guarantee == Guarantee::AtMostOnce,
        grace: config.consumer.grace(),
        call_timeout: has_limit.then_some(config.group.max_poll_interval),
        co_partitioned: config.group.co_partitioned.clone(),
    }
}

fn configure(
    mut consumer: ConsumerBuilder,
    topics: &[String],
    options: &Options,
    consumer_config: &ConsumerConfig,
) -> ConsumerBuilder {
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
        options.batch_size.max(if consumer_config.at_most_once { 1 } else { MIN_POLL_RECORDS });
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
    on_stats: Option<(Duration, StatsCallback)>,
}

impl Run {
    async fn run(
        mut self,
        engine: Arc<Engine>,
        shutdown: Vec<BoxFuture<'static, ()>>,
    ) -> Result<Summary> {
        let mut shutdown = FuturesUnordered::from_iter(shutdown);
        tokio::select! {
            biased;
            Some(()) = shutdown.next() => return Ok(Summary::default()),
            prepared = prepare(&self.client, &self.topics, &engine) => prepared?,
        }

        let members: Vec<Member> = (0..engine.options.members)
            .map(|number| Ok(Member::new(engine.clone(), self.member(number, &engine)?, number)))
            .collect::<Result<_>>()?;
        let stats_sources: Vec<_> = members.iter().map(Member::stats_source).collect();
        let mut members: JoinSet<()> = members.into_iter().map(Member::run).collect();

        let interval = self.on_stats.as_ref().map(|(interval, _)| *interval);
        let mut next_stats = pin!(tokio::time::sleep(interval.unwrap_or_default()));
        while !members.is_empty() {
            tokio::select! {
                biased;
                Some(()) = shutdown.next() => engine.stopping.raise(),
                Some(ended) = members.join_next() => {
                    if let Err(end) = ended {
                        engine.fail(Error::from_join(end));
                    }
                }
                () = &mut next_stats, if interval.is_some() => {
                    self.report(&engine, &stats_sources, members.len());
                    next_stats.as_mut().reset(Instant::now() + interval.unwrap_or_default());
                }
            }
        }
        self.report(&engine, &stats_sources, 0);
        engine.error().cloned().map_or_else(|| Ok(lock(&engine.metrics).summary.clone()), Err)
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

    fn report(
        &mut self,
        engine: &Engine,
        stats_sources: &[(Consumer, AssignedPartitions)],
        workers: usize,
    ) {
        let Some((_, report)) = &mut self.on_stats else { return };
        let mut paused = Vec::new();
        for (_, assignments) in stats_sources {
            let assignments = lock(assignments);
            paused.extend(
                assignments
                    .iter()
                    .filter(|(_, l)| l.has_records_in_flight())
                    .map(|(p, _)| p.clone()),
            );
        }
        let metrics = lock(&engine.metrics).clone();
        let partitions = stats_sources.iter().flat_map(|(consumer, _)| consumer.status()).collect();
        let stats = Stats { metrics, workers, partitions, paused, client: self.client.metrics() };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| report(stats))) {
            let cause = Failure::from_panic(&*panic).into_source();
            engine.fail(
                Error::new(ErrorKind::Handler, "the stats callback failed").caused_by_shared(cause),
            );
        }
    }
}

/// Checks the failure policy's topics and initializes transactions, so that a mistake shows at the
/// start and not at the first failure or commit.
async fn prepare(client: &Client, topics: &[String], engine: &Engine) -> Result<()> {
    let policy = &engine.options.on_failure;
    if let Some(topic) = policy.dead_letter_topic() {
        partitions_of_target(client, topic).await?;
    }
    if let Some(retry_topic) = &policy.retry_topic {
        // Operators grow the retry topic before its sources. Counting it last avoids a false error
        // while they do.
        let mut needs = Vec::new();
        for topic in topics {
            needs.push((topic, client.partition_count(topic).await.ok()));
        }
        let have = partitions_of_target(client, retry_topic).await?;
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

async fn partitions_of_target(client: &Client, topic: &str) -> Result<i32> {
    let give_up = Instant::now() + TOPIC_WAIT;
    loop {
        match client.partition_count(topic).await {
            Err(error) if error.is_retriable() && Instant::now() < give_up => {}
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                return Err(error.advise("create it, since the failure policy writes to it"));
            }
            outcome => return outcome,
        }
    }
}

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

use super::builder::{Plan, StatsCallback};
use super::engine::{Engine, Mode, Options, Terms};
use super::handler::DynHandler;
use super::member::{Leases, Member};
use super::{Failure, Stats, Summary};
use crate::Client;
use crate::config::GroupProtocol;
use crate::consumer::{Consumer, ConsumerBuilder, Guarantee};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::{Acks, Producer};
use crate::sync::{AbortOnDrop, lock};

/// More members than this in one process is a mistake, and each costs sockets.
const MAX_MEMBERS: usize = 1024;
/// Taking records from the consumer costs the same for one as for many.
const MIN_INTAKE: usize = 500;
/// How long a retry or dead-letter topic that was just created may take to show.
const TOPIC_WAIT: Duration = Duration::from_secs(5);

pub(super) async fn start(
    mut plan: Plan,
    make_handler: impl FnOnce(Option<&Producer>) -> Box<dyn DynHandler>,
) -> Result<Summary> {
    check(&plan)?;
    let terms = terms(&plan);
    let options = &mut plan.options;
    options.batch_size =
        options.batch_size.min(options.limits.records_per_second.unwrap_or(usize::MAX));
    options.batch_bytes =
        options.batch_bytes.min(options.limits.bytes_per_second.unwrap_or(usize::MAX));

    let policy = &options.on_failure;
    let producer = match options.mode {
        Mode::Transactional => Some(plan.producer.build()?),
        _ if policy.retry_topic.is_none() && policy.dead_letter_topic().is_none() => None,
        _ => Some(plan.producer.set("transactional.id", "").acks(Acks::All).build()?),
    };
    let handler = make_handler(producer.as_ref());

    // Handlers belong on the caller's runtime, which need not be the client's.
    let runtime = Handle::try_current().unwrap_or_else(|_| plan.client.cluster().runtime().clone());
    let run = Run {
        consumer: configure(plan.consumer, &plan.topics, options, &terms),
        client: plan.client,
        topics: plan.topics,
        on_stats: plan.on_stats,
    };
    let mut task = AbortOnDrop(runtime.spawn(async move {
        let mut shutdown = plan.shutdown;
        if plan.on_signal {
            shutdown.push(signals()?);
        }
        run.run(Arc::new(Engine::new(plan.options, terms, handler, producer)), shutdown).await
    }));
    (&mut task.0).await.unwrap_or_else(|end| Err(Error::from_join(end)))
}

fn check(plan: &Plan) -> Result<()> {
    let options = &plan.options;
    let guarantee = plan.consumer.config.consumer.guarantee;
    let policy = &options.on_failure;
    let reads = |topic: &str| plan.consumer.clone().topics(&plan.topics).subscribes_to(topic);
    let problems = [
        (plan.topics.is_empty() && !plan.has_pattern, "there are no topics to read"),
        (options.batch_size == 0, "the batch size must be at least 1"),
        (options.batch_bytes == 0, "the batch bytes must be at least 1"),
        (!(1..=MAX_MEMBERS).contains(&options.members), "the workers must number 1 to 1,024"),
        (options.limits.calls == Some(0), "the lanes must number at least 1"),
        (options.limits.records_per_second == Some(0), "the records per second must be at least 1"),
        (options.limits.bytes_per_second == Some(0), "the bytes per second must be at least 1"),
        (options.shutdown_timeout.is_zero(), "the shutdown timeout must be above zero"),
        (
            plan.on_stats.as_ref().is_some_and(|s| s.0.is_zero()),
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

fn terms(plan: &Plan) -> Terms {
    let config = &plan.consumer.config;
    let has_limit = matches!(plan.options.mode, Mode::Batched | Mode::Transactional);
    Terms {
        at_most_once: config.consumer.guarantee == Guarantee::AtMostOnce,
        grace: config.consumer.grace(),
        call_limit: has_limit.then_some(config.group.max_poll_interval),
        co_partitioned: config.group.co_partitioned.clone(),
    }
}

fn configure(
    mut consumer: ConsumerBuilder,
    topics: &[String],
    options: &Options,
    terms: &Terms,
) -> ConsumerBuilder {
    // Its records are unfinished work, whose originals are committed.
    consumer.config.consumer.retry_topic = options.on_failure.retry_topic.clone();
    let group = &consumer.config.group;
    let prefers_cooperative = matches!(options.mode, Mode::Throttled | Mode::KeyOrdered)
        && group.protocol == GroupProtocol::Classic
        && group.strategies.is_none()
        && group.co_partitioned.is_empty();
    // Under at-most-once, whatever is taken is committed, and a crash loses it.
    let intake = options.batch_size.max(if terms.at_most_once { 1 } else { MIN_INTAKE });
    let consumer = (consumer.topics(topics).topics(&options.on_failure.retry_topic))
        .auto_commit(options.mode != Mode::Transactional)
        .max_poll_records(intake)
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
        let views: Vec<_> = members.iter().map(Member::view).collect();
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
                    self.report(&engine, &views, members.len());
                    next_stats.as_mut().reset(Instant::now() + interval.unwrap_or_default());
                }
            }
        }
        self.report(&engine, &views, 0);
        engine.error().cloned().map_or_else(|| Ok(lock(&engine.tally).summary.clone()), Err)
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

    fn report(&mut self, engine: &Engine, views: &[(Consumer, Leases)], workers: usize) {
        let Some((_, report)) = &mut self.on_stats else { return };
        let mut paused = Vec::new();
        for (_, leases) in views {
            let leases = lock(leases);
            paused.extend(leases.iter().filter(|(_, l)| l.is_held()).map(|(p, _)| p.clone()));
        }
        let tally = lock(&engine.tally).clone();
        let partitions = views.iter().flat_map(|(consumer, _)| consumer.status()).collect();
        let stats = Stats { tally, workers, partitions, paused, client: self.client.metrics() };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| report(stats))) {
            let cause = Failure::from_panic(&*panic).into_source();
            engine.fail(
                Error::new(ErrorKind::Handler, "the stats callback failed").caused_by_shared(cause),
            );
        }
    }
}

/// Finds at the start what would otherwise show only at the first failure, or the first commit.
async fn prepare(client: &Client, topics: &[String], engine: &Engine) -> Result<()> {
    let policy = &engine.options.on_failure;
    if let Some(topic) = policy.dead_letter_topic() {
        partitions_of_target(client, topic).await?;
    }
    if let Some(retry_topic) = &policy.retry_topic {
        // A retry topic is grown first, so it is counted last.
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
        // Ends a predecessor's open transaction, whose offsets the consumer would wait for.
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

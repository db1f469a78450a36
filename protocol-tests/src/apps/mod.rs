//! Applications that use milena's public API at random, and record what they see.

mod flushers;
mod handlers;
mod joiner;
mod members;
mod queue;
mod reader;
mod share_consumer;
mod share_work;
mod work;
mod writers;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use milena::{Client, ErrorKind, Result};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::history::{Event, Origin, Promise, Recorder};
use crate::share_history::ShareGroup;
pub use work::{Tenant, Work};

/// What an application does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    /// Sends records with idempotence, or without.
    Write(bool),
    /// Sends records with `acks=0`.
    WriteBlindly,
    /// Sends records through clones of one producer, and trusts each clone's flush.
    Flush,
    /// Sends records in transactions.
    Transact,
    /// Reads without a group, and seeks.
    Browse,
    /// Joins the input to a table, in a group of its own, and seeks and pauses.
    Join,
    /// Reads in this group.
    Consume(&'static str, Promise, Style),
    /// Reads in this share group.
    Share(ShareGroup, ShareStyle),
}

impl Job {
    /// Whether it is done in a group with others.
    pub fn is_member(self) -> bool {
        matches!(self, Self::Consume(..) | Self::Share(..))
    }
}

/// How a share group's member reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShareStyle {
    /// With a share consumer.
    Consumer,
    /// With a queue consumer.
    Queue,
}

/// How a group's member reads. An exactly-once group has only one way, and ignores this. One with
/// a retry topic needs a handler consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// With `next_event`, finishing records out of order.
    Events,
    /// With `recv` and the record stream.
    Loop,
    /// With a batch consumer.
    Batched,
    /// With a throttled consumer.
    Throttled,
    /// With a key-ordered consumer.
    KeyOrdered,
}

impl Style {
    /// Every style.
    pub const ALL: [Self; 5] =
        [Self::Events, Self::Loop, Self::Batched, Self::Throttled, Self::KeyOrdered];
    /// Those of the handler consumers.
    pub const HANDLERS: [Self; 3] = [Self::Batched, Self::Throttled, Self::KeyOrdered];
}

/// The timeouts of a run, and its pace.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// `session.timeout.ms`
    pub session: Duration,
    /// `max.poll.interval.ms`
    pub max_poll: Duration,
    /// `request.timeout.ms`
    pub request: Duration,
    /// `default.api.timeout.ms`, which is also the time to close and to wait for room.
    pub api: Duration,
    /// `delivery.timeout.ms`
    pub delivery: Duration,
    /// `transaction.timeout.ms`
    pub transaction: Duration,
    /// `revocation.grace.ms`
    pub grace: Duration,
    /// How late a call may end, for the sake of timers and a busy machine.
    pub slack: Duration,
    /// The longest pause between a writer's bursts.
    pub pause: Duration,
    /// The longest time that handling a batch usually takes.
    pub work: Duration,
    /// The batch sizes of handler consumers. They must let a group keep up with the writers.
    pub batch_sizes: &'static [usize],
}

impl Timing {
    /// The client properties that set these timeouts.
    pub fn properties(&self) -> [(&'static str, String); 9] {
        [
            ("session.timeout.ms", self.session),
            ("heartbeat.interval.ms", (self.session / 6).min(Duration::from_secs(1))),
            ("max.poll.interval.ms", self.max_poll),
            ("request.timeout.ms", self.request),
            ("socket.connection.setup.timeout.ms", self.request),
            ("default.api.timeout.ms", self.api),
            ("max.block.ms", self.api),
            ("delivery.timeout.ms", self.delivery),
            ("transaction.timeout.ms", self.transaction),
        ]
        .map(|(name, time)| (name, time.as_millis().to_string()))
    }
}

/// A signal that stays raised. Unlike a watch channel, it wakes its waiters in a fixed order.
#[derive(Clone)]
pub struct Signal(Arc<Semaphore>);

impl Default for Signal {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }
}

impl Signal {
    /// Raises it.
    pub fn raise(&self) {
        self.0.close();
    }

    /// Whether it is raised.
    pub fn is_raised(&self) -> bool {
        self.0.is_closed()
    }

    /// Waits until it is raised.
    pub async fn raised(self) {
        let _closed = self.0.acquire().await;
    }
}

/// One application, and what it needs to run.
#[derive(Clone)]
pub struct App {
    /// Its transactional id, if it needs one.
    pub name: String,
    /// Where it reports.
    pub history: Recorder,
    /// Must match its clients' properties.
    pub timing: Timing,
    /// Makes all its choices.
    pub rng: Rng,
    /// Ends it cleanly.
    pub stop: Signal,
    /// If this is raised by then, it shows before it stops that it works again.
    pub healed: Signal,
    /// Whether it may misbehave in ways that cost it its partitions.
    pub reckless: bool,
    /// Whether it may leave its group and join again, which rebalances it.
    pub resubscribes: bool,
}

impl App {
    /// Does the job until it is stopped, and starts again with a new client after an error.
    pub async fn run(mut self, job: Job, mut client: impl FnMut() -> Client) {
        while let Err(error) = self.attempt(job, client()).await {
            // Brokers before 2.5 cannot raise an epoch, so there any lost answer ends the producer.
            let is_expected = job == Job::Transact && error.kind() == ErrorKind::Unsupported;
            let event = if is_expected { Event::Note } else { Event::Failed };
            self.history.record(event(format!("{}: {error:?}", self.name)));
            if self.stop.is_raised() && !self.healed.is_raised() {
                return;
            }
            sleep(self.timing.pause).await;
        }
    }

    async fn attempt(&mut self, job: Job, client: Client) -> Result<()> {
        match job {
            Job::Write(true) => self.write(&client, Origin::Idempotent).await,
            Job::Write(false) => self.write(&client, Origin::Plain).await,
            Job::WriteBlindly => self.write(&client, Origin::Unacknowledged).await,
            Job::Flush => self.share(&client).await,
            Job::Transact => self.transact(&client).await,
            Job::Join => self.join(&client).await,
            Job::Browse => self.browse(&client).await,
            Job::Consume(group, Promise::ExactlyOnce, _) => self.copy(&client, group).await,
            Job::Consume(group, promise, Style::Events) => {
                self.follow(&client, group, promise).await
            }
            Job::Consume(group, promise, Style::Loop) => self.poll(&client, group, promise).await,
            Job::Consume(group, promise, style) => {
                self.handle(&client, group, promise, style).await
            }
            Job::Share(group, ShareStyle::Consumer) => self.acquire(&client, group).await,
            Job::Share(group, ShareStyle::Queue) => self.queue(&client, group).await,
        }
    }

    /// The same application, with choices of its own.
    fn fork(&mut self) -> Self {
        Self { rng: self.rng.fork(), ..self.clone() }
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A time up to `limit`.
    pub fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_millis(self.rng.u64(..=limit.as_millis() as u64))
    }

    /// Waits for a call that has `default.api.timeout.ms` to end.
    async fn call<F: Future>(&self, what: &'static str, call: F) -> F::Output {
        self.history.timed(what, self.timing.api + self.timing.slack, call).await
    }

    /// Like [`call`](Self::call), but now and then drops the future half way.
    async fn call_or_drop<F: Future>(&mut self, what: &'static str, call: F) -> Option<F::Output> {
        if self.one_in(6) {
            return timeout(self.up_to(Duration::from_millis(30)), call).await.ok();
        }
        Some(self.call(what, call).await)
    }
}

/// Passes over an error that leaves the consumer usable and that faults explain.
fn tolerate(history: &Recorder, error: milena::Error) -> Result<()> {
    if error.is_retriable() || error.kind() == ErrorKind::NotAssigned {
        history.record(Event::Note(format!("{error:?}")));
        return Ok(());
    }
    Err(error)
}

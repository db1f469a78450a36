//! What the applications and the cluster did, in one order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::share_history::ShareEvent;

/// Names a record, a writer, a transaction or a member. No two of a run share one.
pub type Id = u32;

/// A topic and a partition's number.
pub type Partition = (&'static str, i32);

/// Every event with its time since the start.
pub type History = Vec<(Duration, Event)>;

/// All that the brokers hold at the end, in order of offset and without transaction markers.
pub type Logs = BTreeMap<Partition, Vec<Entry>>;

/// One thing that happened.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Event {
    /// A record has been enqueued. On several threads, its outcome may be recorded first.
    Sent { content: Content, writer: Id, origin: Origin },
    /// The producer says what became of a record.
    Settled { record: Id, outcome: Outcome },
    /// A flush or a close has succeeded on the handle that enqueued these records, whose
    /// deliveries were dropped.
    Flushed { records: Vec<Id> },
    /// The application is through with this producer, which owes every record an outcome.
    Closed { writer: Id },
    /// What the producer knows of a transaction. The last word counts, and silence means aborted.
    Decided { transaction: Id, fate: Fate },

    /// A consumer starts.
    Joined { member: Id, role: Role },
    /// The member hears that a partition is its own.
    Assigned { member: Id, partition: Partition },
    /// The member hears that it must give a partition up.
    Revoked { member: Id, partition: Partition },
    /// The member has let a partition go, or has heard that it is lost.
    Released { member: Id, partition: Partition },
    /// A pause or a resume has returned.
    Paused { member: Id, partition: Partition, paused: bool },
    /// A seek has returned.
    Sought { member: Id, partition: Partition, offset: i64 },
    /// The consumer gives this as its position.
    Reached { member: Id, partition: Partition, offset: i64 },
    /// The application has a record in hand, after `nth` others of the same batch.
    Delivered { member: Id, partition: Partition, offset: i64, content: Content, nth: usize },
    /// The application is through with a record, which it has finished or dropped.
    Handled { member: Id, partition: Partition, offset: i64, record: Id, finished: bool },
    /// The consumer says that it has committed this offset.
    Confirmed { member: Id, partition: Partition, offset: i64 },
    /// The coordinator holds this offset.
    Committed { group: &'static str, partition: Partition, offset: i64 },
    /// The cluster that has taken another's place came with this commit.
    Mirrored { group: &'static str, partition: Partition, offset: i64 },
    /// The coordinator has begun another generation.
    Rebalanced { group: &'static str },

    /// A consumer that has a handle, hooks and a table has done something in one partition.
    Joiner { member: Id, partition: Partition, step: JoinerStep },
    /// Something has happened in the share group.
    Share(ShareEvent),

    /// A fault that must cost no member its place, or anything else that helps a reader.
    Note(String),
    /// A fault that may cost a member its place or its last commit. Hand-overs before the first of
    /// these are clean.
    Upset(String),
    /// Like an upset, but it gives no application a reason to end with an error.
    Outage(String),
    /// Begins or ends a time in which brokers restart or are taken over, and nothing else happens.
    OnlyRestarts(bool),
    /// Other brokers have all the duties of one whose host is silent. From now on, nothing may
    /// wait for longer than this.
    TakenOver { within: Duration },
    /// The input topic is gone, and another takes its name. The logs list the old one as
    /// [`FORMER`](crate::payload::FORMER).
    Replaced(Replacement),
    /// The faults have stopped for good.
    Healed,
    /// An application has ended with an error.
    Failed(String),
    /// Something did not recover in the time allowed after the faults.
    Stuck(String),
    /// A call that has a deadline has ended, or was dropped.
    Called { what: &'static str, took: Duration, limit: Duration },
    /// A figure that has a bound.
    Measured { what: &'static str, value: u64, limit: u64 },
    /// Some task or thread has panicked.
    Panicked(String),
}

/// What a consumer does that joins the input topic to a table of that same topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum JoinerStep {
    /// Its hook or its handle has moved it to this offset.
    Sought(i64),
    /// A pause or a resume has returned.
    Paused(bool),
    /// A call begins, in a lane that keeps the partition's order or only that of its keys.
    Called { offset: i64, is_ordered: bool },
    /// The table has given this record for the key of the one at `offset`. If `has_caught_up`, it
    /// must have read that far.
    Found { offset: i64, record: Option<Id>, has_caught_up: bool },
}

/// How a topic comes to be another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replacement {
    /// It is deleted and made again.
    Topic,
    /// The bootstrap addresses lead to another cluster.
    Cluster,
}

/// A record's identity, and a digest of its key, value and headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Content {
    /// Which record it is.
    pub id: Id,
    /// Differs if any part does.
    pub digest: u64,
}

/// How a record was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// With `acks=0`.
    Unacknowledged,
    /// Without idempotence.
    Plain,
    /// With idempotence, outside any transaction.
    Idempotent,
    /// In this transaction.
    Transaction(Id),
    /// By an exactly-once group, for the record at this place.
    Copy(&'static str, Partition, i64),
}

/// What became of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It is in this partition, at this offset if the broker gave one.
    Written(Partition, Option<i64>, Stamp),
    /// It is certainly not in the log.
    NotWritten,
    /// It may be in the log.
    Unknown,
}

/// A record's timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stamp {
    /// The producer's.
    Created(i64),
    /// The broker's.
    Appended,
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// All of it must show.
    Committed,
    /// None of it may show.
    Aborted,
    /// All of it or none.
    Unknown,
}

/// What a consumer is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Role {
    /// Its group, unless it reads alone.
    pub group: &'static str,
    /// The same for all of a group.
    pub promise: Promise,
    /// How much of the rebalances it sees.
    pub sight: Sight,
}

/// What a consumer promises its application.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    /// Only finished work is committed.
    AtLeastOnce,
    /// No record is handed over twice.
    AtMostOnce,
    /// Outputs and offsets commit together.
    ExactlyOnce,
    /// A record that fails goes through the retry topic, and in the end to the dead-letter topic.
    Retried {
        /// How often it is tried again.
        retries: usize,
        /// The least time before each retry.
        backoff: Duration,
    },
    /// It has no group, and reads from where it seeks.
    Alone {
        /// Whether it also sees aborted and open transactions.
        uncommitted: bool,
    },
}

/// What an application can tell of its ownership.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// It reports assignments and revocations.
    Events,
    /// It gets each partition's records in order, and nothing else.
    Records,
    /// It gets each key's records in order, and nothing else.
    Keys,
}

/// A record in a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    /// Its place.
    pub offset: i64,
    /// What it holds.
    pub content: Content,
    /// A digest of its key, if it has one.
    pub key: Option<u64>,
    /// Its timestamp.
    pub stamp: Stamp,
    /// Whether `read_committed` shows it.
    pub visible: bool,
}

/// Collects a history from any task or thread.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    start: Instant,
    last_id: AtomicU32,
    events: Mutex<History>,
}

thread_local! {
    static WITNESS: std::cell::RefCell<Option<Recorder>> = const { std::cell::RefCell::new(None) };
}

impl Recorder {
    /// Starts a history at tokio's present time.
    pub fn start() -> Self {
        Self(Arc::new(Shared {
            start: Instant::now(),
            last_id: 0.into(),
            events: Mutex::default(),
        }))
    }

    /// A new id.
    pub fn id(&self) -> Id {
        self.0.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Adds an event.
    pub fn record(&self, event: Event) {
        self.events().push((self.elapsed(), event));
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.0.start.elapsed()
    }

    /// The memory that the events so far take.
    pub fn bytes(&self) -> usize {
        size_of_val(self.events().as_slice())
    }

    /// Takes the events so far.
    pub fn take(&self) -> History {
        std::mem::take(&mut self.events())
    }

    /// Records the panics of this thread, which tokio would otherwise keep inside their tasks.
    pub fn witness_panics(&self) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                if let Ok(Some(witness)) = WITNESS.try_with(|witness| witness.borrow().clone()) {
                    witness.record(Event::Panicked(panic.to_string()));
                }
                usual(panic);
            }));
        });
        WITNESS.set(Some(self.clone()));
    }

    /// Records the panics of every thread, the client's own included.
    pub fn witness_all_panics(&self) {
        let (history, usual) = (self.clone(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            history.record(Event::Panicked(panic.to_string()));
            usual(panic);
        }));
    }

    /// Runs a call that must end within `limit`. It is measured even if it is dropped.
    pub async fn timed<F: Future>(
        &self,
        what: &'static str,
        limit: Duration,
        call: F,
    ) -> F::Output {
        let _stopwatch = Stopwatch { history: self, what, limit, since: Instant::now() };
        call.await
    }

    fn events(&self) -> MutexGuard<'_, History> {
        self.0.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Stopwatch<'a> {
    history: &'a Recorder,
    what: &'static str,
    limit: Duration,
    since: Instant,
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        let Self { what, limit, .. } = *self;
        self.history.record(Event::Called { what, took: self.since.elapsed(), limit });
    }
}

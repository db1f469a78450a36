//! Makes a consumer's calls, and polls it until it has read all that it can.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use milena_mock::{Api, FaultHandle};

use super::kafka::consumer::RebalanceProtocol;
use super::kafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use super::kafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use super::kafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use super::run::{PATIENCE, is_of_connection};
use crate::script::consuming::{Call, Round, Start};
use crate::script::{Change, GROUP, PARTITIONS, TOPIC};
use crate::stage::Stage;

/// How long the consumer is watched after the last thing that was expected of it.
const AFTERMATH: Duration = Duration::from_millis(200);
/// The same where something may follow that nothing announces: an automatic commit, or a second
/// member's search for the coordinator.
const LONG_AFTERMATH: Duration = Duration::from_millis(1500);
/// How long something that is expected may take, before the trace says that it never came.
const EXPECTATION: Duration = Duration::from_secs(6);

#[derive(Default)]
struct Callbacks {
    rebalances: Mutex<Vec<String>>,
    /// The order of these is up to timing.
    others: Mutex<BTreeSet<String>>,
}

impl ClientContext for Callbacks {
    fn error(&self, error: KafkaError, _: &str) {
        let code = error.rdkafka_error_code();
        if !is_of_connection(&error) && code != Some(RDKafkaErrorCode::PartitionEOF) {
            self.others.lock().unwrap().insert(format!("error {code:?}"));
        }
    }
}

impl ConsumerContext for Callbacks {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.rebalances.lock().unwrap().push(match rebalance {
            Rebalance::Assign(list) => format!("assign {:?}", entries(list)),
            Rebalance::Revoke(list) => {
                format!("revoke {:?} lost={}", entries(list), consumer.assignment_lost())
            }
            Rebalance::Error(error) => format!("{error:?}"),
        });
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        self.others.lock().unwrap().insert(format!("commit {result:?} {:?}", entries(offsets)));
    }
}

/// What the polls of one round gave. The order between partitions is up to timing.
#[derive(Debug, Default)]
struct Seen {
    messages: BTreeMap<i32, Vec<i64>>,
    errors: BTreeSet<String>,
    callbacks: Vec<String>,
}

struct Run<'a> {
    stage: &'a mut Stage,
    consumer: BaseConsumer<Callbacks>,
    peer: Option<BaseConsumer>,
    config: &'a ClientConfig,
    seen: Seen,
    paused: BTreeSet<i32>,
    /// The partitions that have not said since their last change that they are at their end.
    behind: BTreeSet<i32>,
    is_subscribed: bool,
    /// The start of the callback that the last call should lead to.
    awaited: Option<&'static str>,
}

pub(super) fn run(stage: &mut Stage, config: &mut ClientConfig, rounds: &[Round]) {
    (0..PARTITIONS).for_each(|partition| stage.append(partition, 5));
    config.set("group.id", GROUP).set("enable.partition.eof", "true");
    config.set("fetch.wait.max.ms", "100").set("fetch.error.backoff.ms", "20");
    // Automatic commits are then made only at a revocation and at the close.
    config.set("auto.commit.interval.ms", "3600000");
    if config.get("group.protocol").is_none() {
        config.set("heartbeat.interval.ms", "200");
    }
    let consumer = config.create_with_context(Callbacks::default()).unwrap();
    let (seen, paused, behind) = Default::default();
    let mut run = Run {
        stage,
        consumer,
        peer: None,
        config,
        seen,
        paused,
        behind,
        is_subscribed: false,
        awaited: None,
    };
    rounds.iter().for_each(|round| run.round(round));

    let callbacks = run.consumer.context().clone();
    drop((run.consumer, run.peer));
    run.stage
        .note("close", (callbacks.rebalances.lock().unwrap(), callbacks.others.lock().unwrap()));
}

impl Run<'_> {
    fn round(&mut self, round: &Round) {
        if let Some(partition) = round.half_read.filter(|it| self.being_read().contains(it)) {
            self.change(Change::Append { partition, count: 3 });
            self.poll_until(|run| !run.seen.messages.is_empty(), Duration::ZERO);
        }
        if let Some(trouble) = round.trouble {
            let fault = self.stage.inject(trouble);
            let is_read = trouble.partition.is_some_and(|it| self.being_read().contains(&it));
            if trouble.api == Api::Fetch && is_read {
                self.wait_for(&fault);
            }
        }
        if let Some(change) = round.change {
            self.change(change);
        }
        for call in &round.calls {
            let result = self.call(call);
            self.stage.note(call, result);
        }
        self.stage.cluster.clear_faults();
        let is_long = round.calls.iter().any(Call::may_revoke)
            || matches!(round.change, Some(Change::MoveGroupCoordinator(_)));
        self.poll_until(Self::is_done, if is_long { LONG_AFTERMATH } else { AFTERMATH });

        self.stage.note("polled", std::mem::take(&mut self.seen));
        self.stage
            .note("told", std::mem::take(&mut *self.consumer.context().others.lock().unwrap()));
        self.stage.note("position", self.consumer.position().map(|it| entries(&it)));
        self.stage.note("commits", self.stage.commits());
    }

    fn wait_for(&mut self, fault: &FaultHandle) {
        self.poll_until(|_| fault.hits() > 0, AFTERMATH);
    }

    fn change(&mut self, change: Change) {
        self.stage.change(change);
        if let Change::Append { partition, .. } | Change::AppendTransaction { partition, .. } =
            change
        {
            self.behind.insert(partition);
        }
    }

    fn assigned(&self) -> BTreeSet<i32> {
        self.consumer.assignment().unwrap().elements().iter().map(|it| it.partition()).collect()
    }

    fn being_read(&self) -> BTreeSet<i32> {
        &self.assigned() - &self.paused
    }

    fn is_done(&self) -> bool {
        let is_awaited = |start| self.seen.callbacks.iter().any(|it| it.starts_with(start));
        self.awaited.is_none_or(is_awaited) && self.being_read().is_disjoint(&self.behind)
    }

    /// Polls until the condition has held, with nothing happening, for the aftermath.
    fn poll_until(&mut self, condition: impl Fn(&Self) -> bool, aftermath: Duration) {
        let mut last_news = Instant::now();
        loop {
            if self.poll() {
                last_news = Instant::now();
            }
            if last_news.elapsed() >= if condition(self) { aftermath } else { EXPECTATION } {
                break;
            }
        }
        self.behind.retain(|it| self.paused.contains(it) || aftermath.is_zero());
        self.awaited = None;
    }

    fn poll(&mut self) -> bool {
        while self.peer.as_ref().is_some_and(|peer| peer.poll(Duration::ZERO).is_some()) {}
        let polled = self.consumer.poll(Duration::from_millis(50));
        let callbacks = std::mem::take(&mut *self.consumer.context().rebalances.lock().unwrap());
        let is_news = polled.is_some() || !callbacks.is_empty();
        if callbacks.iter().any(|it| it.starts_with("assign")) {
            self.behind.extend(0..PARTITIONS);
        }
        self.seen.callbacks.extend(callbacks);
        match polled {
            Some(Ok(message)) => {
                assert_eq!(message.payload(), Some(message.offset().to_string().as_bytes()));
                self.behind.insert(message.partition());
                self.seen.messages.entry(message.partition()).or_default().push(message.offset());
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = self.behind.remove(&partition),
            Some(Err(error)) if !is_of_connection(&error) => {
                self.seen.errors.insert(format!("{error:?}"));
            }
            _ => {}
        }
        is_news
    }

    fn call(&mut self, call: &Call) -> KafkaResult<Vec<String>> {
        let consumer = &self.consumer;
        let unplaced =
            |partitions: &[i32]| list(partitions.iter().map(|&it| (it, Offset::Invalid)));
        let placed = |starts: &[(i32, Start)]| list(starts.iter().map(|it| (it.0, offset(it.1))));
        match *call {
            Call::Assign(ref starts) => {
                consumer.assign(&placed(starts))?;
                self.behind.extend(starts.iter().map(|it| it.0));
            }
            Call::IncrementalAssign(partition, start) => {
                consumer.incremental_assign(&placed(&[(partition, start)]))?;
                self.behind.insert(partition);
            }
            Call::IncrementalUnassign(it) => consumer.incremental_unassign(&unplaced(&[it]))?,
            Call::Unassign => consumer.unassign()?,
            Call::Subscribe => {
                consumer.subscribe(&[TOPIC])?;
                let is_eager = matches!(consumer.rebalance_protocol(), RebalanceProtocol::Eager);
                self.awaited = (is_eager || !self.is_subscribed).then_some("assign");
                self.is_subscribed = true;
            }
            Call::Unsubscribe => {
                consumer.unsubscribe();
                self.awaited = std::mem::take(&mut self.is_subscribed).then_some("revoke");
            }
            Call::TogglePeer
                if self.config.get("partition.assignment.strategy") == Some("range") =>
            {
                if self.peer.take().is_none() {
                    // Its id sorts last, so that each crate gives it the same partition.
                    let mut config = self.config.clone();
                    let peer: BaseConsumer =
                        config.set("client.id", "z").set("enable.auto.commit", "false").create()?;
                    peer.subscribe(&[TOPIC])?;
                    self.peer = Some(peer);
                }
                self.awaited = Some("assign");
            }
            Call::Evict if self.is_subscribed && self.peer.is_none() => {
                for member in self.stage.cluster.group(GROUP).unwrap().members() {
                    self.stage.cluster.evict_member(GROUP, member.id()).unwrap();
                }
                self.awaited = Some("assign");
            }
            Call::Evict | Call::TogglePeer => {}
            Call::Seek(partition, start) => {
                consumer.seek(TOPIC, partition, offset(start), PATIENCE)?;
                self.behind.insert(partition);
            }
            Call::SeekPartitions(ref starts) => {
                let results = consumer.seek_partitions(placed(starts), PATIENCE)?;
                self.behind.extend(starts.iter().map(|it| it.0));
                return Ok(entries(&results));
            }
            Call::Pause(ref partitions) => {
                let list = unplaced(partitions);
                consumer.pause(&list)?;
                self.paused.extend(partitions);
                return Ok(entries(&list));
            }
            Call::Resume(ref partitions) => {
                let list = unplaced(partitions);
                consumer.resume(&list)?;
                self.paused.retain(|it| !partitions.contains(it));
                return Ok(entries(&list));
            }
            Call::Store(partition, offset) => consumer.store_offset(TOPIC, partition, offset)?,
            Call::Commit(ref offsets) => {
                let offsets = offsets.iter().map(|&(it, offset)| (it, Offset::Offset(offset)));
                consumer.commit(&list(offsets), CommitMode::Sync)?;
            }
            Call::CommitState => consumer.commit_consumer_state(CommitMode::Sync)?,
            Call::Committed => return Ok(entries(&consumer.committed(PATIENCE)?)),
            Call::Metadata => _ = consumer.fetch_metadata(Some(TOPIC), PATIENCE)?,
            Call::Watermarks(partition) => {
                let (low, high) = consumer.fetch_watermarks(TOPIC, partition, PATIENCE)?;
                return Ok(vec![format!("{low}..{high}")]);
            }
            Call::OffsetsForTime(time) => {
                return Ok(entries(&consumer.offsets_for_timestamp(time, PATIENCE)?));
            }
        }
        Ok(Vec::new())
    }
}

fn offset(start: Start) -> Offset {
    match start {
        Start::Beginning => Offset::Beginning,
        Start::End => Offset::End,
        Start::Stored => Offset::Stored,
        Start::Invalid => Offset::Invalid,
        Start::Tail(count) => Offset::OffsetTail(count),
        Start::At(offset) => Offset::Offset(offset),
    }
}

fn list(entries: impl Iterator<Item = (i32, Offset)>) -> TopicPartitionList {
    entries.map(|(partition, offset)| (TOPIC.to_owned(), partition, offset)).collect()
}

fn entries(list: &TopicPartitionList) -> Vec<String> {
    let mut entries = Vec::from_iter(list.elements().iter().map(|it| {
        let error = it.error().err().and_then(|error| error.rdkafka_error_code());
        let error = error.map(|code| format!(" {code:?}")).unwrap_or_default();
        format!("{}@{:?}{error}", it.partition(), it.offset())
    }));
    entries.sort();
    entries
}

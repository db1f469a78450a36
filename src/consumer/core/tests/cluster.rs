//! The core's surroundings: its tasks, and brokers whose partitions all hold the same log.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use milena_mock::MockCluster;
use tokio::time::Instant;

use crate::cluster::{Backoff, Metadata, OffsetQuery};
use crate::config::{ClientSettings, Config, ConsumerSettings};
use crate::consumer::batch::{AbortedTransactions, scan};
use crate::consumer::core::{
    Answer, Core, EndOffset, Fetch, Fetched, Link, Lookup, Need, PartitionFetch, Plan, Settings,
};
use crate::consumer::offset::Offset;
use crate::consumer::status::Watermarks;
use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;

pub(super) const PARTITIONS: usize = 5;
pub(super) const BROKERS: usize = 2;
pub(super) const LOG_END: i64 = 40;
const LARGEST_BATCH: usize = 700;

/// Record batches of uneven sizes, with their offsets.
static LOG: LazyLock<Vec<(Range<i64>, Bytes)>> = LazyLock::new(make_log);

#[tokio::main(flavor = "current_thread")]
async fn make_log() -> Vec<(Range<i64>, Bytes)> {
    let mock = MockCluster::in_memory(1).unwrap();
    mock.create_topic("t", 1).unwrap();
    let counts = [3, 1, 5, 2, 9, 1, 1, 4, 3, 8, 3];
    counts.iter().for_each(|&count| _ = mock.append("t", 0, vec![vec![0u8; 60]; count]).unwrap());
    let mut end = 0;
    let with_offsets = |(batch, count): (&milena_mock::Batch, usize)| {
        end += count as i64;
        (end - count as i64..end, batch.bytes().clone())
    };
    mock.batches("t", 0).unwrap().iter().zip(counts).map(with_offsets).collect()
}

pub(super) fn name(partition: usize) -> TopicPartition {
    TopicPartition::new("t", partition as i32)
}

pub(super) fn outage() -> Error {
    Error::new(ErrorKind::Connection, "an outage")
}

/// A waker that notes that it was called.
#[derive(Default)]
pub(super) struct Woken(AtomicBool);

impl Woken {
    pub(super) fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[derive(Default)]
struct Fetcher {
    session: BTreeMap<TopicPartition, PartitionFetch>,
    in_flight: Option<Fetch>,
    asleep: Option<(Arc<Woken>, Option<Instant>)>,
}

pub(super) struct Cluster {
    pub(super) core: Core,
    pub(super) now: Instant,
    /// What the group's coordinator holds.
    pub(super) committed: [Option<i64>; PARTITIONS],
    buffer_bytes: usize,
    /// Each partition's leader and leader epoch.
    leaders: [(i32, i32); PARTITIONS],
    fetchers: BTreeMap<i32, Fetcher>,
    lookups: VecDeque<Lookup>,
    driver_due_at: Option<Instant>,
}

impl Cluster {
    pub(super) fn new(buffer_bytes: usize) -> Self {
        let mut config = Config::new();
        config.group.id = Some("g".into());
        config.group.max_poll_interval = Duration::from_secs(86_400);
        (config.consumer.buffer_bytes, config.consumer.max_poll_records) = (buffer_bytes, 4);
        let leaders = std::array::from_fn(|partition| ((partition % BROKERS) as i32, 0));
        let (metadata, now) = (Arc::new(Metadata::with_leaders("t", &leaders)), Instant::now());
        let delay = Duration::from_millis(100);
        let backoff = Backoff::new(delay, delay, fastrand::Rng::with_seed(1));
        let settings = Settings::new(&config, &ClientSettings::default());
        Self {
            core: Core::new(settings, metadata, backoff, now),
            now,
            committed: [None; PARTITIONS],
            buffer_bytes,
            leaders,
            fetchers: BTreeMap::new(),
            lookups: VecDeque::new(),
            driver_due_at: Some(now),
        }
    }

    /// Carries out the core's actions, and runs the driver if it is woken or due. Returns whether
    /// the committer was woken.
    pub(super) fn unlock(&mut self) -> bool {
        let mut wakes_committer = false;
        loop {
            let actions = self.core.take_actions();
            actions.wake.into_iter().for_each(Waker::wake);
            wakes_committer |= actions.wake_committer;
            if !actions.wake_driver && self.driver_due_at.is_none_or(|at| at > self.now) {
                return wakes_committer;
            }
            let work = self.core.run_due().unwrap();
            for broker in work.fetchers {
                assert!(self.fetchers.insert(broker, Fetcher::default()).is_none());
            }
            self.lookups.extend(work.lookups);
            self.driver_due_at = work.next_at;
        }
    }

    pub(super) fn wait(&mut self, time: Duration) {
        self.now += time;
        self.core.set_time(self.now);
    }

    pub(super) fn move_leader(&mut self, partition: usize) {
        let (leader, epoch) = self.leaders[partition];
        self.leaders[partition] = ((leader + 1) % BROKERS as i32, epoch + 1);
        self.core.on_metadata(Arc::new(Metadata::with_leaders("t", &self.leaders)));
    }

    /// Says whether there was one to answer.
    pub(super) fn answer_lookup(&mut self, fails: bool) -> bool {
        let Some(lookup) = self.lookups.pop_front() else { return false };
        let answers = lookup.questions.iter().map(|(name, question)| {
            let offset = match question.need {
                Need::CommittedOffset => self.committed[name.partition() as usize],
                Need::Offset(OffsetQuery::Earliest) => Some(0),
                _ => Some(LOG_END),
            };
            (name.clone(), Ok(offset.map(Offset::new)))
        });
        let answers = if fails { Err(outage()) } else { Ok(answers.collect()) };
        self.core.on_lookup(lookup, &answers);
        true
    }

    /// Has the fetcher ask for a plan, unless it is waiting for an answer. One that is asleep must
    /// find nothing to fetch, or it should have been woken.
    pub(super) fn run_fetcher(&mut self, broker: i32) {
        let Some(fetcher) = self.fetchers.get_mut(&broker) else { return };
        let is_asleep = |(woken, until): &(Arc<Woken>, Option<Instant>)| {
            !woken.is_set() && until.is_none_or(|until| self.now < until)
        };
        if fetcher.in_flight.is_some() {
            return;
        }
        let was_asleep = fetcher.asleep.take().as_ref().is_some_and(is_asleep);
        let woken = Arc::new(Woken::default());
        // The odd brokers are at the end of a link that no fetch can fill.
        let to_fill = if broker % 2 == 0 { 0 } else { usize::MAX };
        let link = Link { limit: usize::MAX, to_fill, round_trip: Duration::ZERO };
        match self.core.plan_fetch(broker, link, &woken.clone().into()) {
            Plan::Fetch(fetch) => {
                assert!(!was_asleep, "a fetcher's wake-up was lost");
                fetch.removed.iter().for_each(|name| _ = fetcher.session.remove(name).unwrap());
                fetcher
                    .session
                    .extend(fetch.updated.iter().map(|it| (it.name.clone(), it.clone())));
                assert!(!fetcher.session.is_empty() && fetch.max_bytes > 0, "a fetch of nothing");
                fetcher.in_flight = Some(fetch);
            }
            Plan::ListEndOffsets(queries) => {
                let answer = |query| EndOffset { query, start: Some(0), end: LOG_END };
                self.core.on_end_offsets(broker, queries.into_iter().map(answer).collect());
            }
            Plan::Copy(data) => {
                let copy =
                    |(id, data): (_, Bytes)| (id, data.clone(), Bytes::copy_from_slice(&data));
                self.core.on_copied(&Vec::from_iter(data.into_iter().map(copy)));
            }
            Plan::Wait(until) => fetcher.asleep = Some((woken, until)),
            Plan::Stop => drop(self.fetchers.remove(&broker)),
        }
    }

    pub(super) fn answer_fetch(&mut self, broker: i32, fails: bool) {
        let Some(fetcher) = self.fetchers.get_mut(&broker) else { return };
        let Some(fetch) = fetcher.in_flight.take() else { return };
        let mut asked = Vec::from_iter(fetcher.session.values().cloned());
        if fails {
            return self.core.on_fetch_failed(broker, &asked, &outage());
        }
        asked.sort_by_key(|it| it.turn);
        let mut fetched = Fetched::default();
        for asked in asked {
            let room = asked.entry.max_bytes.min(fetch.max_bytes.saturating_sub(fetched.size));
            let data = read(asked.entry.offset, room, fetched.size == 0);
            fetched.size += data.len();
            let aborted = AbortedTransactions::new([]);
            let scan = scan(&data, asked.entry.offset, aborted, &ConsumerSettings::default());
            let watermarks = Some(Watermarks { low: 0, high: LOG_END, end: LOG_END });
            fetched.answers.push((asked, Answer::Data { data, scan, watermarks, follower: None }));
        }
        fetched.record_bytes = fetched.size;
        self.core.on_fetched(broker, fetched);
    }

    /// A broker sends a first batch whatever its size, so each may pass the budget by one.
    pub(super) fn check_budget(&self) {
        let buffered: usize = self.core.cx.partitions.iter().map(|(_, it)| it.buffer.bytes()).sum();
        assert!(
            buffered <= self.buffer_bytes / 6 * 4 + BROKERS * LARGEST_BATCH,
            "{buffered} bytes"
        );
    }
}

/// Whole batches, as many as fit. The first of a response comes even if it does not.
fn read(offset: i64, room: usize, is_first: bool) -> Bytes {
    let mut data = Vec::new();
    for (_, batch) in LOG.iter().skip_while(|(offsets, _)| offsets.end <= offset) {
        if data.len() + batch.len() > room && !(is_first && data.is_empty()) {
            break;
        }
        data.extend_from_slice(batch);
    }
    data.into()
}

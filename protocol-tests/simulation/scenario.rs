//! What a seed decides before its run starts.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use fastrand::Rng;
use milena_mock::{MockCluster, TopicSpec};
use proof::apps::{Job, Style, Timing};
use proof::history::{Promise, Replacement};
use proof::payload::{self, DEAD, INPUT, OUTPUT, RETRY};
use proof::share_history::ShareGroup;

use crate::network::{self, Deadness};
use crate::share_scenario;

pub(crate) const GROUP: &str = "group";
/// The domain of the names that clients are given.
pub(crate) const BOOTSTRAP: &str = "broker";
pub(crate) const PORT: u16 = 9092;
/// One seed in so many has a share group.
const SHARE_EVERY: u64 = 5;

/// Which faults there are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Weather {
    /// Members come and go, and there is no fault at all. No lock of a share group may be lost.
    Calm,
    /// Brokers restart one at a time, and the group must not notice.
    Restarts,
    /// Members come and go, and faults are brief. Every hand-over must be clean.
    Fair,
    /// Anything, crashes and long outages included.
    Storm,
    /// A host goes silent for good, under the default timeouts. Work must soon go on without it.
    Takeover,
    /// No broker answers for longer than a session, and no application may fail for that.
    Outage,
    /// The input topic becomes another.
    Replacement(Replacement),
}

/// The cluster's age.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    Kafka2_1,
    TransactionVersion1,
    /// Its share groups have no renewal and no strict limit on a fetch.
    Kafka4_1,
    Kafka4,
}

#[derive(Debug, Clone)]
pub(crate) struct Scenario {
    pub(crate) weather: Weather,
    pub(crate) release: Release,
    pub(crate) brokers: i32,
    /// Of the names that the brokers advertise.
    pub(crate) domain: &'static str,
    /// Dead addresses of these brokers' names, and whether each comes before the live one.
    pub(crate) decoys: Vec<(i32, Deadness, bool)>,
    pub(crate) partitions: i32,
    pub(crate) log_append_time: bool,
    /// Whether the input topic refuses batches that are a little larger than its largest record.
    pub(crate) splits_batches: bool,
    pub(crate) reads_followers: bool,
    /// An assignor of the classic protocol, or `None` for KIP-848.
    pub(crate) assignor: Option<&'static str>,
    pub(crate) is_static: bool,
    /// `None` if nobody reads in a consumer group.
    pub(crate) promise: Option<Promise>,
    pub(crate) share_group: Option<ShareGroup>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) latency: u64,
    pub(crate) heartbeat: Duration,
    pub(crate) timing: Timing,
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    /// A seed's scenario, and the source of all its further choices.
    pub(crate) fn of(seed: u64) -> (Self, Rng) {
        // Each kind is numbered by itself, so that its scenarios do not depend on the mixture.
        let shares_before = seed / SHARE_EVERY;
        if seed % SHARE_EVERY == SHARE_EVERY - 1 {
            let mut rng = Rng::with_seed(payload::digest(("share", shares_before)));
            return (Self::with_share_group(&mut rng), rng);
        }
        let mut rng = Rng::with_seed(payload::digest(seed - shares_before));
        (Self::new(&mut rng), rng)
    }

    fn new(rng: &mut Rng) -> Self {
        let weather = match rng.u8(..40) {
            0..2 => Weather::Restarts,
            2..4 => Weather::Takeover,
            4..6 => Weather::Outage,
            6..8 => Weather::Replacement(Replacement::Topic),
            8..10 => Weather::Replacement(Replacement::Cluster),
            10..21 => Weather::Fair,
            _ => Weather::Storm,
        };
        let release = match rng.u8(..10) {
            // Without topic ids, a client cannot tell a topic from the one before it.
            0 if weather != Weather::Replacement(Replacement::Topic) => Release::Kafka2_1,
            0..5 => Release::TransactionVersion1,
            _ => Release::Kafka4,
        };
        let is_old = release == Release::Kafka2_1;
        let promise = promise(rng, weather, is_old);
        let assignor = match rng.u8(..3) {
            0 => Some(pick(rng, &["range", "roundrobin", "sticky"])),
            1 if !is_old => None,
            _ => Some("cooperative-sticky"),
        };
        let jobs = jobs(rng, weather, promise);
        Self::around(rng, weather, release, assignor, promise, jobs)
    }

    /// Chooses a cluster, a network and a pace for these jobs.
    pub(crate) fn around(
        rng: &mut Rng,
        weather: Weather,
        release: Release,
        assignor: Option<&'static str>,
        promise: Option<Promise>,
        jobs: Vec<Job>,
    ) -> Self {
        let is_old = release == Release::Kafka2_1;
        let brokers = rng.i32(2..=3);
        let is_switch = weather == Weather::Replacement(Replacement::Cluster);
        let is_slow = weather == Weather::Takeover && rng.bool();
        Self {
            weather,
            release,
            brokers,
            domain: if is_switch && rng.bool() { "first" } else { BOOTSTRAP },
            decoys: if rng.u8(..8) == 0 { decoys(rng, weather, brokers) } else { Vec::new() },
            partitions: rng.i32(2..=3),
            log_append_time: rng.u8(..8) == 0,
            // With `acks=0` nobody hears that a batch is too large.
            splits_batches: !jobs.contains(&Job::WriteBlindly)
                && (jobs.contains(&Job::Flush) || rng.u8(..5) == 0),
            reads_followers: rng.u8(..8) == 0,
            assignor,
            is_static: !is_old && rng.u8(..if weather == Weather::Outage { 2 } else { 5 }) == 0,
            promise,
            share_group: None,
            jobs,
            latency: pick(rng, &[2, 10, 40]),
            heartbeat: Duration::from_millis(match (is_slow, assignor) {
                (true, None) => 5000,
                (true, Some(_)) => 3000,
                (false, _) => 800,
            }),
            timing: timing(rng, weather, promise),
        }
    }

    /// The job of one more member, if there is a group.
    pub(crate) fn member(&self, rng: &mut Rng) -> Option<Job> {
        let in_share_group = self.share_group.map(|group| share_scenario::member(rng, group));
        in_share_group.or_else(|| self.promise.map(|promise| member(rng, promise)))
    }

    pub(crate) fn has_group(&self) -> bool {
        self.promise.is_some() || self.share_group.is_some()
    }

    /// Whether members may come and go.
    pub(crate) fn has_churn(&self) -> bool {
        !matches!(self.weather, Weather::Restarts | Weather::Takeover)
    }

    pub(crate) fn start_cluster(&self) -> io::Result<MockCluster> {
        let cluster = self.start_brokers("first", self.domain)?;
        self.create_input(&cluster, self.partitions)?;
        cluster.create_topic(OUTPUT, 2)?;
        if matches!(self.promise, Some(Promise::Retried { .. })) {
            cluster.create_topic(RETRY, self.partitions)?;
            cluster.create_topic(DEAD, 1)?;
        }
        if let Some(group) = self.share_group {
            self.set_up(group, &cluster)?;
        }
        Ok(cluster)
    }

    pub(crate) fn start_mirror(&self, domain: &str, partitions: i32) -> io::Result<MockCluster> {
        let cluster = self.start_brokers("mirror", domain)?;
        cluster.create_topic(OUTPUT, 2)?;
        self.create_input(&cluster, partitions)?;
        Ok(cluster)
    }

    fn start_brokers(&self, id: &str, domain: &str) -> io::Result<MockCluster> {
        let builder = (MockCluster::builder().in_memory().brokers(self.brokers as usize))
            .cluster_id(id)
            .min_session_timeout(Duration::ZERO)
            .consumer_session_timeout(self.timing.session)
            .consumer_heartbeat_interval(self.heartbeat);
        let cluster = match self.release {
            Release::Kafka2_1 => builder.kafka_2_1(),
            Release::TransactionVersion1 => builder.transaction_version(1),
            Release::Kafka4_1 | Release::Kafka4 => builder,
        }
        .start()?;
        for broker in 1..=self.brokers {
            cluster.advertise(broker, &network::name(domain, broker), PORT)?;
        }
        if self.reads_followers {
            cluster.set_rack(2, "near")?;
        }
        Ok(cluster)
    }

    pub(crate) fn create_input(&self, cluster: &MockCluster, partitions: i32) -> io::Result<()> {
        let mut input = TopicSpec::new(INPUT, partitions);
        if self.log_append_time {
            input = input.log_append_time();
        }
        if self.splits_batches {
            input = input.max_message_bytes(560);
        }
        cluster.create_topic_with(input)
    }

    /// The client properties of the process with this name and job.
    pub(crate) fn properties(&self, name: &str, job: Job) -> Vec<(&'static str, String)> {
        let mut properties = BTreeMap::from(self.timing.properties());
        let mut set = |key, value: &str| properties.insert(key, value.to_owned());
        set("client.id", name);
        set("client.rack", "near");
        set("fetch.max.wait.ms", "2000");
        set("auto.commit.interval.ms", "900");
        match self.assignor {
            Some(assignor) => set("partition.assignment.strategy", assignor),
            None => set("group.protocol", "consumer"),
        };
        if self.is_static && name.starts_with("member") {
            set("group.instance.id", name);
        }
        if self.weather == Weather::Takeover {
            set("heartbeat.interval.ms", &self.heartbeat.as_millis().to_string());
            set("socket.connection.setup.timeout.ms", "10000");
        }
        // Elsewhere, refreshes by age would hide a client that fails to ask for one.
        if self.weather != Weather::Takeover && job != Job::WriteBlindly {
            set("metadata.max.age.ms", "5000");
        }
        properties.into_iter().collect()
    }
}

fn promise(rng: &mut Rng, weather: Weather, is_old: bool) -> Option<Promise> {
    // The checker cannot follow copies of records from one input topic to the next.
    let may_copy = !matches!(weather, Weather::Replacement(_));
    match rng.u8(..20) {
        0..6 => None,
        6 | 7 => Some(Promise::AtMostOnce),
        8..12 if may_copy && !is_old => Some(Promise::ExactlyOnce),
        12 | 13 if may_copy => {
            let backoff = Duration::from_millis(pick(rng, &[20, 400]));
            Some(Promise::Retried { retries: rng.usize(1..=2), backoff })
        }
        _ => Some(Promise::AtLeastOnce),
    }
}

fn jobs(rng: &mut Rng, weather: Weather, promise: Option<Promise>) -> Vec<Job> {
    let is_replaced = matches!(weather, Weather::Replacement(_));
    let writer = match rng.u8(..12) {
        0 | 1 => Job::Write(false),
        // It never hears from a host, and so cannot notice one that is silent for good.
        2 if weather != Weather::Takeover && !is_replaced => Job::WriteBlindly,
        3 => Job::Flush,
        2..8 => Job::Write(true),
        _ => Job::Transact,
    };
    let may_join = matches!(weather, Weather::Fair | Weather::Storm | Weather::Outage);
    match promise {
        None if may_join && rng.u8(..3) == 0 => vec![writer, Job::Join, Job::Join],
        Some(promise) => vec![writer, member(rng, promise), member(rng, promise)],
        // A reader's seeks would carry offsets from one topic to the next.
        None if is_replaced => vec![writer, pick(rng, &[Job::Write(true), Job::Transact])],
        None => vec![writer, pick(rng, &[Job::Browse, Job::Write(true), Job::Transact])],
    }
}

fn member(rng: &mut Rng, promise: Promise) -> Job {
    let style = match promise {
        Promise::Retried { .. } => pick(rng, &Style::HANDLERS),
        _ if rng.u8(..4) == 0 => Style::Events,
        _ => pick(rng, &Style::ALL),
    };
    Job::Consume(GROUP, promise, style)
}

fn decoys(rng: &mut Rng, weather: Weather, brokers: i32) -> Vec<(i32, Deadness, bool)> {
    use Deadness::{DropsPackets, HangsUp, Refuses, SaysNothing};
    // A silent address costs time, which only a storm has to spare.
    let kinds: &[_] = match weather {
        Weather::Storm => &[Refuses, HangsUp, SaysNothing, DropsPackets],
        _ => &[Refuses, HangsUp, HangsUp],
    };
    let decoy = |rng: &mut Rng| (rng.i32(1..=brokers), pick(rng, kinds), rng.u8(..4) > 0);
    (0..rng.u8(1..=4)).map(|_| decoy(rng)).collect()
}

fn timing(rng: &mut Rng, weather: Weather, promise: Option<Promise>) -> Timing {
    let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
    let usual = Timing {
        session: seconds(9),
        max_poll: seconds(20),
        request: seconds(3),
        api: seconds(25),
        delivery: seconds(20),
        transaction: seconds(30),
        // Under at-most-once, a call that outlasts it loses the records behind it.
        grace: seconds(if promise == Some(Promise::AtMostOnce) { 12 } else { 1 }),
        slack: millis(5),
        pause: millis(if promise.is_some() { 1500 } else { 600 }),
        work: millis(pick(rng, &[5, 60, 200])),
        batch_sizes: &[1, 4, 50],
    };
    match weather {
        Weather::Storm => Timing {
            session: seconds(pick(rng, &[3, 6])),
            max_poll: seconds(5),
            request: seconds(1),
            api: seconds(4),
            delivery: millis(pick(rng, &[1500, 4000])),
            transaction: seconds(5),
            grace: seconds(1),
            ..usual
        },
        // These are the defaults, under which a client that waits out its timeouts is far too late.
        Weather::Takeover => Timing {
            session: seconds(45),
            max_poll: seconds(300),
            request: seconds(30),
            api: seconds(60),
            delivery: seconds(120),
            transaction: seconds(60),
            pause: seconds(2),
            work: usual.work.min(millis(60)),
            ..usual
        },
        _ => usual,
    }
}

//! What a seed decides before its run starts.

use std::time::Duration;

use fastrand::Rng;
use milena_mock::{MockCluster, TopicSpec};
use proof::apps::{Job, Style, Timing};
use proof::history::Promise;
use proof::payload::{INPUT, OUTPUT};

pub(crate) const GROUP: &str = "group";

/// Which faults there are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weather {
    /// Brokers restart one at a time, and the group must not notice.
    Restarts,
    /// Members come and go, and faults are brief. Every hand-over must be clean.
    Fair,
    /// Anything, crashes and long outages included.
    Storm,
}

/// The cluster's age.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    Kafka2_1,
    TransactionVersion1,
    Kafka4,
}

#[derive(Debug, Clone)]
pub(crate) struct Scenario {
    pub(crate) weather: Weather,
    pub(crate) release: Release,
    pub(crate) brokers: i32,
    pub(crate) partitions: i32,
    pub(crate) log_append_time: bool,
    /// Whether the input topic refuses batches that are a little larger than its largest record.
    pub(crate) splits_batches: bool,
    pub(crate) reads_followers: bool,
    /// An assignor of the classic protocol, or `None` for KIP-848.
    pub(crate) assignor: Option<&'static str>,
    pub(crate) is_static: bool,
    /// `None` if nobody reads in a group.
    pub(crate) promise: Option<Promise>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) latency: u64,
    pub(crate) timing: Timing,
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        use Promise::{AtLeastOnce, AtMostOnce, ExactlyOnce};
        let weather = match rng.u8(..20) {
            0 => Weather::Restarts,
            1..8 => Weather::Fair,
            _ => Weather::Storm,
        };
        let release = match rng.u8(..10) {
            0 => Release::Kafka2_1,
            1..5 => Release::TransactionVersion1,
            _ => Release::Kafka4,
        };
        let is_old = release == Release::Kafka2_1;
        let promise = match rng.u8(..10) {
            0..3 => None,
            3 => Some(AtMostOnce),
            4 | 5 if !is_old => Some(ExactlyOnce),
            _ => Some(AtLeastOnce),
        };
        let assignor = match rng.u8(..3) {
            0 => Some(pick(rng, &["range", "roundrobin", "sticky"])),
            1 if !is_old => None,
            _ => Some("cooperative-sticky"),
        };
        let writers =
            [Job::Write(false), Job::Write(true), Job::Write(true), Job::Transact, Job::Transact];
        let mut jobs = vec![pick(rng, &writers)];
        match promise {
            Some(promise) => jobs.extend([(); 2].map(|()| member(rng, promise))),
            None => jobs.push(pick(rng, &[Job::Browse, Job::Write(true), Job::Transact])),
        }
        let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
        let is_storm = weather == Weather::Storm;
        let timing = Timing {
            session: seconds(if is_storm { pick(rng, &[3, 6]) } else { 9 }),
            max_poll: seconds(if is_storm { 5 } else { 20 }),
            request: seconds(if is_storm { 1 } else { 3 }),
            api: seconds(if is_storm { 4 } else { 25 }),
            delivery: millis(if is_storm { pick(rng, &[1500, 4000]) } else { 20_000 }),
            transaction: seconds(if is_storm { 5 } else { 30 }),
            // Under at-most-once, a call that outlasts it loses the records behind it.
            grace: seconds(if promise == Some(AtMostOnce) && !is_storm { 12 } else { 1 }),
            slack: millis(5),
            pause: millis(if promise.is_some() { 1500 } else { 600 }),
            work: millis(pick(rng, &[5, 60, 200])),
            batch_sizes: &[1, 4, 50],
        };
        Self {
            weather,
            release,
            brokers: rng.i32(2..=3),
            partitions: rng.i32(2..=3),
            log_append_time: rng.u8(..8) == 0,
            splits_batches: rng.u8(..5) == 0,
            reads_followers: rng.u8(..8) == 0,
            assignor,
            is_static: !is_old && rng.u8(..5) == 0,
            promise,
            jobs,
            latency: pick(rng, &[2, 10, 40]),
            timing,
        }
    }

    pub(crate) fn start_cluster(&self) -> std::io::Result<MockCluster> {
        let builder = (MockCluster::builder().in_memory().brokers(self.brokers as usize))
            .min_session_timeout(Duration::ZERO)
            .consumer_session_timeout(self.timing.session)
            .consumer_heartbeat_interval(Duration::from_millis(800));
        let cluster = match self.release {
            Release::Kafka2_1 => builder.kafka_2_1(),
            Release::TransactionVersion1 => builder.transaction_version(1),
            Release::Kafka4 => builder,
        }
        .start()?;
        let mut input = TopicSpec::new(INPUT, self.partitions);
        if self.log_append_time {
            input = input.log_append_time();
        }
        if self.splits_batches {
            input = input.max_message_bytes(560);
        }
        cluster.create_topic_with(input)?;
        cluster.create_topic(OUTPUT, 2)?;
        if self.reads_followers {
            cluster.set_rack(2, "near")?;
        }
        Ok(cluster)
    }

    /// The client properties of the process with this name.
    pub(crate) fn properties(&self, name: &str) -> Vec<(&'static str, String)> {
        let mut properties = vec![
            ("client.id", name),
            ("client.rack", "near"),
            ("metadata.max.age.ms", "5000"),
            ("fetch.max.wait.ms", "2000"),
            ("auto.commit.interval.ms", "900"),
            self.assignor.map_or(("group.protocol", "consumer"), |assignor| {
                ("partition.assignment.strategy", assignor)
            }),
        ];
        if self.is_static && name.starts_with("member") {
            properties.push(("group.instance.id", name));
        }
        let own = properties.into_iter().map(|(key, value)| (key, value.to_owned()));
        own.chain(self.timing.properties()).collect()
    }
}

pub(crate) fn member(rng: &mut Rng, promise: Promise) -> Job {
    let style = if rng.u8(..4) == 0 { Style::Events } else { pick(rng, &Style::ALL) };
    Job::Consume(GROUP, promise, style)
}

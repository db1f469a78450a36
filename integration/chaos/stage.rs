//! The cluster and the applications on it, from their start to the end of their recovery.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use integration::{Cluster, Cutter, eventually};
use milena::Client;
use proof::apps::{App, Job, Signal, Style, Timing};
use proof::history::{Event, Logs, Partition, Promise, Recorder};
use proof::payload::{INPUT, OUTPUT, place_of};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::load::{Load, Size};
use crate::{dropin, truth};

pub(crate) const TIMING: Timing = Timing {
    session: Duration::from_secs(20),
    max_poll: Duration::from_secs(60),
    request: Duration::from_secs(8),
    api: Duration::from_secs(40),
    delivery: Duration::from_secs(40),
    transaction: Duration::from_secs(60),
    grace: Duration::from_secs(1),
    slack: Duration::from_secs(5),
    pause: Duration::from_millis(400),
    work: Duration::from_millis(10),
    batch_sizes: &[100, 500],
};

/// How long the applications have to catch up after the faults.
pub(crate) const RECOVERY: Duration = Duration::from_secs(180);

/// Each group, and the property that chooses its protocol.
const GROUPS: [(&str, (&str, &str)); 3] = [
    ("cooperative", ("partition.assignment.strategy", "cooperative-sticky")),
    ("server-side", ("group.protocol", "consumer")),
    ("exactly-once", ("partition.assignment.strategy", "range")),
];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Api {
    Native,
    DropIn,
}

const CAST: [(Api, Job); 10] = [
    (Api::Native, Job::Write(true)),
    (Api::Native, Job::Transact),
    (Api::DropIn, Job::Write(true)),
    (Api::Native, Job::Consume("cooperative", Promise::AtLeastOnce, Style::Events)),
    (Api::Native, Job::Consume("cooperative", Promise::AtLeastOnce, Style::Throttled)),
    (Api::DropIn, Job::Consume("cooperative", Promise::AtLeastOnce, Style::Events)),
    (Api::Native, Job::Consume("server-side", Promise::AtLeastOnce, Style::Loop)),
    (Api::Native, Job::Consume("server-side", Promise::AtLeastOnce, Style::KeyOrdered)),
    (Api::Native, Job::Consume("exactly-once", Promise::ExactlyOnce, Style::Batched)),
    (Api::Native, Job::Consume("exactly-once", Promise::ExactlyOnce, Style::Batched)),
];

pub(crate) struct Stage {
    pub(crate) cluster: Cluster,
    pub(crate) history: Recorder,
    /// For the run's own questions and changes.
    pub(crate) client: Client,
    pub(crate) actors: Vec<Actor>,
    pub(crate) load: Load,
    pub(crate) partitions: i32,
    healed: Signal,
    commits: BTreeMap<(&'static str, Partition), i64>,
}

pub(crate) struct Actor {
    pub(crate) cutter: Cutter,
    client: Arc<Mutex<Option<Client>>>,
    stop: Signal,
    task: Option<JoinHandle<()>>,
}

impl Stage {
    pub(crate) async fn set(history: Recorder, size: Size) -> Self {
        let session = TIMING.session.as_millis().to_string();
        let spec = (Cluster::spec().brokers(3))
            .property("group.consumer.session.timeout.ms", &session)
            .property("group.consumer.heartbeat.interval.ms", "1000");
        let spec = if size == Size::FULL { spec.for_throughput() } else { spec };
        let (cluster, partitions) = (Cluster::start(spec).await, 4);
        cluster.create_topic(INPUT, partitions, &[]).await;
        cluster.create_topic(OUTPUT, 2, &[]).await;
        let load = Load::start(&cluster, &history, size).await;
        let (client, actors, healed, commits) =
            (cluster.client(), Vec::new(), Signal::default(), BTreeMap::new());
        let mut stage =
            Self { cluster, history, client, actors, load, partitions, healed, commits };
        stage.actors = (0..CAST.len()).map(|index| stage.start(index)).collect();
        stage.settle().await;
        stage
    }

    fn start(&self, index: usize) -> Actor {
        let (api, job) = CAST[index];
        let app = App {
            name: format!("app-{index}"),
            history: self.history.clone(),
            timing: TIMING,
            rng: Rng::new(),
            stop: Signal::default(),
            healed: self.healed.clone(),
            reckless: false,
            resubscribes: false,
        };
        let protocol =
            GROUPS.iter().find(|it| matches!(job, Job::Consume(name, ..) if name == it.0));
        let others = [
            ("bootstrap.servers", self.cluster.bootstrap()),
            ("client.id", &app.name),
            ("metadata.max.age.ms", "10000"),
        ];
        let others = others.into_iter().chain(protocol.map(|it| it.1));
        let properties: Vec<_> = others.map(|(key, value)| (key, value.to_owned())).collect();

        let (cutter, client, stop) = (Cutter::new(), Arc::new(Mutex::new(None)), app.stop.clone());
        let (connector, latest) = (cutter.clone(), client.clone());
        let task = match api {
            Api::DropIn => tokio::spawn(dropin::run(app, job, properties, connector)),
            Api::Native => tokio::spawn(app.run(job, move || {
                let builder =
                    Client::builder().set_all(properties.clone()).set_all(TIMING.properties());
                let client = builder.connector(connector.clone()).build().expect("valid settings");
                latest.lock().unwrap().insert(client).clone()
            })),
        };
        Actor { cutter, client, stop, task: Some(task) }
    }

    /// Waits until every group commits, and none has rebalanced for a while.
    async fn settle(&mut self) {
        eventually("the groups to settle", async || {
            let before = self.rebalances();
            sleep(Duration::from_secs(5)).await;
            self.sample_commits().await;
            let commits = |group| self.commits.keys().any(|(name, _)| *name == group);
            GROUPS.iter().all(|group| commits(group.0)) && self.rebalances() == before
        })
        .await;
    }

    /// The networks of all the applications.
    pub(crate) fn cutters(&self) -> impl Iterator<Item = &Cutter> {
        self.actors.iter().map(|actor| &actor.cutter).chain(self.load.cutters())
    }

    /// How many the native members have seen.
    pub(crate) fn rebalances(&self) -> u64 {
        let clients = self.actors.iter().filter_map(|actor| actor.client.lock().unwrap().clone());
        clients.map(|client| client.metrics().rebalances()).sum()
    }

    /// Only a whole cluster may be asked: a coordinator that was frozen can answer with old offsets.
    pub(crate) async fn sample_commits(&mut self) {
        for (group, _) in GROUPS {
            let offsets = self.client.admin().list_group_offsets(group).await.unwrap_or_default();
            for (partition, commit) in offsets {
                let (partition, offset) = (place_of(&partition), commit.offset());
                if self.commits.insert((group, partition), offset) != Some(offset) {
                    self.history.record(Event::Committed { group, partition, offset });
                }
            }
        }
    }

    pub(crate) async fn restart_app(&mut self, index: usize) {
        self.stop(|other, _| other == index).await;
        self.actors[index] = self.start(index);
    }

    async fn stop(&mut self, chosen: impl Fn(usize, Job) -> bool) {
        let actors = self.actors.iter_mut().enumerate().filter(|(at, _)| chosen(*at, CAST[*at].1));
        let tasks: Vec<_> = (actors.inspect(|(_, actor)| actor.stop.raise()))
            .filter_map(|(index, actor)| Some((index, actor.task.take()?)))
            .collect();
        let deadline = Instant::now() + RECOVERY;
        for (index, mut task) in tasks {
            if timeout_at(deadline, &mut task).await.is_err() {
                self.history.record(Event::Stuck(format!("{:?}", CAST[index])));
                task.abort();
            }
        }
    }

    /// Stops the writers, waits until the groups have committed all, and gives the logs.
    pub(crate) async fn catch_up(&mut self) -> Logs {
        self.history.record(Event::Healed);
        self.healed.raise();
        self.stop(|_, job| !matches!(job, Job::Consume(..))).await;
        let mut logs = truth::read(&self.cluster, INPUT).await;
        let deadline = Instant::now() + RECOVERY;
        while !self.has_committed(&logs) && Instant::now() < deadline {
            sleep(Duration::from_secs(1)).await;
            self.sample_commits().await;
        }
        self.stop(|_, _| true).await;
        logs.extend(truth::read(&self.cluster, OUTPUT).await);
        self.sample_commits().await;
        logs
    }

    fn has_committed(&self, logs: &Logs) -> bool {
        logs.iter().all(|(&partition, log)| {
            let last = log.iter().rfind(|entry| entry.visible).map(|entry| entry.offset);
            let commit = |group| self.commits.get(&(group, partition)).copied();
            last.is_none() || GROUPS.iter().all(|group| commit(group.0) > last)
        })
    }
}

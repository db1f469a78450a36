//! One run: the cluster, the processes that use it, and the course from start to verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use milena::Client;
use milena_mock::{GroupState, MockCluster};
use proof::apps::{App, Job, Signal};
use proof::check::{Terms, Violation, check};
use proof::history::{Entry, Event, History, Logs, Promise, Recorder, Stamp};
use proof::payload::{self, INPUT};
use tokio::runtime::{Builder, Handle};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::faults::LONGEST_DELAY;
use crate::network::Host;
use crate::scenario::{GROUP, Scenario, Weather};

/// How long faults go on.
const TROUBLE: Duration = Duration::from_secs(6);
/// How long the applications then have to catch up, and again to end.
const RECOVERY: Duration = Duration::from_secs(90);
/// A client that does more than this in a second, on average, is spinning.
const MAX_RATE: u64 = 100;

/// All that came of a seed.
pub(crate) struct Run {
    pub(crate) scenario: Scenario,
    pub(crate) history: History,
    pub(crate) logs: Logs,
    pub(crate) requests: usize,
    pub(crate) violations: Vec<Violation>,
}

/// Runs a seed on this thread. `started` is called on the virtual clock, before anything happens.
pub(crate) fn simulate<T>(seed: u64, started: impl FnOnce(&Recorder) -> T) -> Run {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O starts").block_on(async {
        let mut rng = Rng::with_seed(payload::digest(seed));
        let scenario = Scenario::new(&mut rng);
        let world = World {
            cluster: scenario.start_cluster().expect("the scenario is valid"),
            history: Recorder::start(),
            partitions: scenario.partitions,
            scenario,
            rng,
            processes: Vec::new(),
            former: Vec::new(),
            healed: Signal::default(),
            repairs: JoinSet::new(),
        };
        world.history.witness_panics();
        let _guard = started(&world.history);
        world.run().await
    })
}

pub(crate) struct World {
    pub(crate) scenario: Scenario,
    pub(crate) cluster: MockCluster,
    pub(crate) history: Recorder,
    pub(crate) rng: Rng,
    /// Of the input topic.
    pub(crate) partitions: i32,
    pub(crate) processes: Vec<Process>,
    /// Those that were told to stop, or have crashed.
    former: Vec<Process>,
    healed: Signal,
    /// The ends of the faults that last.
    pub(crate) repairs: JoinSet<()>,
}

/// One application on a host of its own.
pub(crate) struct Process {
    pub(crate) name: String,
    pub(crate) job: Job,
    pub(crate) host: Host,
    stop: Signal,
    task: AbortHandle,
    ended: Shared<BoxFuture<'static, ()>>,
}

impl Process {
    pub(crate) fn is_member(&self) -> bool {
        matches!(self.job, Job::Consume(..))
    }

    pub(crate) fn crash(&self) {
        self.host.kill();
        self.drop_future();
    }

    /// Its clients go on in the background.
    pub(crate) fn drop_future(&self) {
        self.task.abort();
    }
}

impl World {
    async fn run(mut self) -> Run {
        let watcher = tokio::spawn(watch_commits(self.cluster.clone(), self.history.clone()));
        let idle_tasks = Handle::current().metrics().num_alive_tasks();
        self.scenario.jobs.clone().into_iter().for_each(|job| self.add(job));
        self.make_trouble().await;
        self.heal().await;
        self.catch_up().await;
        self.measure(idle_tasks).await;
        watcher.abort();

        let (history, logs) = (self.history.take(), self.logs());
        let session = self.scenario.timing.session;
        let terms = Terms { session, recovery: RECOVERY, sees_every_commit: true };
        let violations = check(&history, &logs, terms);
        let requests = self.cluster.all_requests().len();
        Run { scenario: self.scenario, history, logs, requests, violations }
    }

    async fn make_trouble(&mut self) {
        if self.scenario.weather == Weather::Restarts {
            sleep(Duration::from_secs(5)).await;
            let generation =
                |it: &MockCluster| it.group(GROUP).map(|it| (it.generation(), it.state()));
            let give_up = Instant::now() + RECOVERY;
            while generation(&self.cluster).is_some_and(|(_, state)| state != GroupState::Stable) {
                if Instant::now() >= give_up {
                    return self.history.record(Event::Stuck("the first rebalance".to_owned()));
                }
                sleep(Duration::from_secs(5)).await;
            }
            let before = generation(&self.cluster);
            self.history.record(Event::OnlyRestarts(true));
            self.restart_brokers().await;
            sleep(self.scenario.timing.session).await;
            if generation(&self.cluster) != before {
                self.history.record(Event::Rebalanced { group: GROUP });
            }
            return self.history.record(Event::OnlyRestarts(false));
        }
        let (end, gap) = (Instant::now() + TROUBLE, self.rng.u64(400..1600));
        while Instant::now() < end {
            self.strike();
            // Faults that come together find what single ones do not.
            let longest = if self.rng.u8(..3) == 0 { 60 } else { gap };
            sleep(self.up_to(longest)).await;
        }
    }

    async fn heal(&mut self) {
        while self.repairs.join_next().await.is_some() {}
        let hosts = self.processes.iter().chain(&self.former).map(|process| process.host.heal());
        sleep_until(hosts.fold(Instant::now(), Instant::max)).await;
        self.cluster.clear_faults();
        self.history.record(Event::Healed);
    }

    /// Stops the writers, waits until the group has committed all that they wrote, and stops it.
    async fn catch_up(&mut self) {
        let deadline = Instant::now() + RECOVERY;
        self.see_out(|_| false, deadline).await;
        self.healed.raise();
        self.see_out(|process| !process.is_member(), deadline).await;
        // A request that was held up can still write.
        if self.scenario.weather == Weather::Storm && self.scenario.promise.is_some() {
            sleep(Duration::from_millis(LONGEST_DELAY)).await;
        }
        // A commit that is made ahead does not show that its records have been handed over.
        let mut looks = if self.scenario.promise == Some(Promise::AtMostOnce) { 40 } else { 1 };
        while looks > 0 {
            looks -= u32::from(self.is_caught_up());
            if Instant::now() >= deadline {
                self.history.record(Event::Stuck("the group or a transaction".to_owned()));
                break;
            }
            sleep(Duration::from_millis(250)).await;
        }
        self.see_out(|_| true, Instant::now() + RECOVERY).await;
    }

    /// Stops the chosen processes, and waits for them and for all that were stopped before.
    async fn see_out(&mut self, chosen: impl Fn(&Process) -> bool, deadline: Instant) {
        self.former.extend(self.processes.extract_if(.., |process| chosen(process)));
        self.former.iter().for_each(|process| process.stop.raise());
        for process in &self.former {
            if timeout_at(deadline, process.ended.clone()).await.is_err() {
                self.history.record(Event::Stuck(process.name.clone()));
                process.crash();
            }
        }
    }

    fn is_caught_up(&self) -> bool {
        let is_committed = |partition| {
            let records = self.cluster.committed_records(INPUT, partition).expect("it exists");
            let commit =
                self.cluster.committed(GROUP, INPUT, partition).map_or(0, |it| it.offset());
            records.last().is_none_or(|last| last.offset() < commit)
        };
        let writers = self.former.iter().filter(|process| !process.is_member());
        writers.into_iter().all(|process| !self.cluster.has_open_transaction(&process.name))
            && (self.scenario.promise.is_none() || (0..self.partitions).all(is_committed))
    }

    /// Once every client is dropped, nothing of them may be left.
    async fn measure(&self, idle_tasks: usize) {
        let seconds = self.history.elapsed().as_secs();
        let tasks = || Handle::current().metrics().num_alive_tasks().saturating_sub(idle_tasks);
        let is_open = || self.former.iter().any(|it| self.cluster.has_open_transaction(&it.name));
        let deadline = Instant::now() + RECOVERY;
        while (tasks() > 0 || is_open()) && Instant::now() < deadline {
            sleep(Duration::from_secs(1)).await;
        }
        let mut rates: BTreeMap<_, u64> = BTreeMap::new();
        for request in self.cluster.all_requests() {
            *rates.entry(request.client_id().to_owned()).or_default() += 1;
        }
        let dials = self.former.iter().map(|process| process.host.dials()).max();
        for (what, value, limit) in [
            ("tasks left", tasks() as u64, 0),
            ("connections left", self.cluster.connection_count() as u64, 0),
            ("requests of one client", rates.into_values().max().unwrap_or(0), seconds * MAX_RATE),
            ("dials of one client", dials.unwrap_or(0), seconds * MAX_RATE / 4),
        ] {
            self.history.record(Event::Measured { what, value, limit });
        }
    }

    /// As the mock reads them, which shares no code with the client.
    fn logs(&self) -> Logs {
        let mut logs = Logs::new();
        for (topic, count) in self.cluster.topics() {
            for number in 0..count {
                let committed = self.cluster.committed_records(&topic, number).expect("it exists");
                let visible: BTreeSet<_> = committed.iter().map(|it| it.offset()).collect();
                let records = self.cluster.records(&topic, number).expect("it exists");
                let entries = records.iter().map(|record| Entry {
                    offset: record.offset(),
                    content: payload::content(record.key(), record.value(), record.headers()),
                    key: record.key().map(payload::digest),
                    stamp: match self.scenario.log_append_time && topic == INPUT {
                        true => Stamp::Appended,
                        false => Stamp::Created(record.timestamp()),
                    },
                    visible: visible.contains(&record.offset()),
                });
                logs.insert(payload::place(&topic, number), entries.collect());
            }
        }
        logs
    }

    pub(crate) fn add(&mut self, job: Job) {
        let kind = if matches!(job, Job::Consume(..)) { "member" } else { "client" };
        let process = self.start(format!("{kind}-{}", self.history.id()), job, None);
        self.processes.push(process);
    }

    pub(crate) fn retire(&mut self, index: usize) {
        let process = self.processes.remove(index);
        self.history.record(Event::Note(format!("{} is told to stop", process.name)));
        process.stop.raise();
        self.former.push(process);
    }

    /// Stops a process, and starts another of its name, if it `waits` only once that has ended.
    pub(crate) fn replace(&mut self, index: usize, waits: bool) {
        let Process { name, job, ended, .. } = &self.processes[index];
        let successor = self.start(name.clone(), *job, waits.then(|| ended.clone()));
        self.retire(index);
        self.processes.push(successor);
    }

    fn start(
        &mut self,
        name: String,
        job: Job,
        after: Option<Shared<BoxFuture<'static, ()>>>,
    ) -> Process {
        let host = Host::new(&self.cluster, self.rng.fork(), self.scenario.latency);
        let app = App {
            name: name.clone(),
            history: self.history.clone(),
            timing: self.scenario.timing,
            rng: self.rng.fork(),
            stop: Signal::default(),
            healed: self.healed.clone(),
            reckless: self.scenario.weather == Weather::Storm,
            resubscribes: self.scenario.weather != Weather::Restarts,
        };
        let (stop, delay, mut seeds) = (app.stop.clone(), self.up_to(400), self.rng.fork());
        let (brokers, properties) = (self.cluster.bootstrap(), self.scenario.properties(&name));
        let connector = host.clone();
        let client = move || {
            let builder = Client::builder().brokers(&brokers).set_all(properties.iter().cloned());
            builder
                .connector(connector.clone())
                .seed(seeds.u64(..))
                .build()
                .expect("valid settings")
        };
        let task = tokio::spawn(async move {
            if let Some(predecessor) = after {
                predecessor.await;
            }
            sleep(delay).await;
            app.history.record(Event::Note(format!("{} starts: {job:?}", app.name)));
            app.run(job, client).await;
        });
        Process {
            name,
            job,
            host,
            stop,
            task: task.abort_handle(),
            ended: task.map(drop).boxed().shared(),
        }
    }
}

/// Records each commit as the coordinator takes it.
async fn watch_commits(cluster: MockCluster, history: Recorder) {
    let mut known = Vec::new();
    let look = |cluster: &MockCluster| {
        let exists = |number: usize| cluster.leader(INPUT, number as i32).is_ok();
        while exists(known.len()) {
            known.push(None);
        }
        for (number, known) in (0..).zip(&mut known) {
            let offset = cluster.committed(GROUP, INPUT, number).map(|commit| commit.offset());
            if let Some(offset) = offset.filter(|_| std::mem::replace(known, offset) != offset) {
                history.record(Event::Committed {
                    group: GROUP,
                    partition: (INPUT, number),
                    offset,
                });
            }
        }
        false
    };
    cluster.wait_until(look).await;
}

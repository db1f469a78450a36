//! One run: the cluster, the processes that use it, and the course from start to verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use milena::Client;
use milena_mock::MockCluster;
use proof::apps::{App, Job, Signal};
use proof::check::{Terms, Violation, check};
use proof::history::{Event, History, Logs, Promise, Recorder};
use proof::payload::{INPUT, RETRY};
use proof::share_history::ShareEvent;
use tokio::runtime::{Builder, Handle};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::faults::LONGEST_DELAY;
use crate::network::{self, Host, Network};
use crate::scenario::{BOOTSTRAP, PORT, Scenario, Weather};
use crate::truth;

/// How long the applications then have to catch up, and again to end.
pub(crate) const RECOVERY: Duration = Duration::from_secs(90);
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
        let (scenario, rng) = Scenario::of(seed);
        let world = World {
            cluster: scenario.start_cluster().expect("the scenario is valid"),
            former_cluster: None,
            former_logs: Logs::new(),
            network: Network::default(),
            domain: scenario.domain,
            history: Recorder::start(),
            watcher: None,
            partitions: scenario.partitions,
            scenario,
            rng,
            processes: Vec::new(),
            former: Vec::new(),
            healed: Signal::default(),
            repairs: JoinSet::new(),
            heartbeats_struck: BTreeSet::new(),
        };
        world.history.witness_panics();
        let _guard = started(&world.history);
        world.run().await
    })
}

pub(crate) struct World {
    pub(crate) scenario: Scenario,
    pub(crate) cluster: MockCluster,
    /// The cluster that a mirror has replaced.
    pub(crate) former_cluster: Option<MockCluster>,
    /// Of an input topic that has been replaced.
    pub(crate) former_logs: Logs,
    pub(crate) network: Network,
    /// Of the names that the brokers advertise.
    pub(crate) domain: &'static str,
    pub(crate) history: Recorder,
    watcher: Option<AbortHandle>,
    pub(crate) rng: Rng,
    /// Of the input topic.
    pub(crate) partitions: i32,
    pub(crate) processes: Vec<Process>,
    /// Those that were told to stop, or have crashed.
    former: Vec<Process>,
    healed: Signal,
    /// The ends of the faults that last.
    pub(crate) repairs: JoinSet<()>,
    /// The names of the KIP-848 members whose heartbeats have had a fault.
    pub(crate) heartbeats_struck: BTreeSet<String>,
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
        self.job.is_member()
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
        self.lay_out_the_network();
        self.watch_commits();
        let idle_tasks = Handle::current().metrics().num_alive_tasks();
        self.scenario.jobs.clone().into_iter().for_each(|job| self.add(job));
        self.make_trouble().await;
        self.heal().await;
        self.catch_up().await;
        self.measure(idle_tasks).await;
        self.stop_watching_commits();

        let (history, mut logs) = (self.history.take(), truth::logs(&self.cluster, &self.scenario));
        logs.append(&mut self.former_logs);
        let session = self.scenario.timing.session;
        let terms = Terms { session, recovery: RECOVERY, sees_every_commit: true };
        let violations = check(&history, &logs, terms);
        let requests = self.clusters().map(|cluster| cluster.all_requests().len()).sum();
        Run { scenario: self.scenario, history, logs, requests, violations }
    }

    fn lay_out_the_network(&self) {
        self.network.attach(BOOTSTRAP, &self.cluster);
        self.network.attach(self.domain, &self.cluster);
        for &(broker, how, is_first) in &self.scenario.decoys {
            self.network.add_decoy(&self.name_of(broker), how, is_first);
        }
    }

    pub(crate) fn watch_commits(&mut self) {
        let (cluster, history) = (self.cluster.clone(), self.history.clone());
        let watcher = match self.scenario.share_group {
            Some(group) => {
                let max_poll = self.scenario.timing.max_poll;
                let has_faults = self.scenario.weather != Weather::Calm;
                history.record(Event::Share(ShareEvent::Configured {
                    group,
                    has_faults,
                    max_poll,
                }));
                tokio::spawn(truth::watch_share_records(cluster, history))
            }
            None => tokio::spawn(truth::watch_commits(cluster, history)),
        };
        self.watcher = Some(watcher.abort_handle());
    }

    pub(crate) fn stop_watching_commits(&mut self) {
        self.watcher.take().inspect(|watcher| watcher.abort());
    }

    pub(crate) fn brokers(&self) -> RangeInclusive<i32> {
        1..=self.scenario.brokers
    }

    /// The host name that a broker advertises.
    pub(crate) fn name_of(&self, broker: i32) -> String {
        network::name(self.domain, broker)
    }

    /// Those of all processes so far, which are also their transactional ids.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.processes.iter().chain(&self.former).map(|process| process.name.as_str())
    }

    fn clusters(&self) -> impl Iterator<Item = &MockCluster> {
        self.former_cluster.iter().chain([&self.cluster])
    }

    async fn heal(&mut self) {
        while self.repairs.join_next().await.is_some() {}
        let hosts = self.processes.iter().chain(&self.former).map(|process| process.host.heal());
        sleep_until(hosts.fold(Instant::now(), Instant::max)).await;
        self.cluster.clear_faults();
        // A broker that still sits on a request leaves the next ones unread, and with `acks=0`
        // their sender may close before it is through.
        if self.scenario.jobs.contains(&Job::WriteBlindly) {
            sleep(Duration::from_millis(LONGEST_DELAY)).await;
        }
        self.history.record(Event::Healed);
    }

    /// Stops the writers, waits until the group has committed all that they wrote, and stops it.
    async fn catch_up(&mut self) {
        let deadline = Instant::now() + RECOVERY;
        self.see_out(|_| false, deadline).await;
        self.healed.raise();
        self.see_out(|process| !process.is_member(), deadline).await;
        // A request that was held up can still write.
        if self.scenario.weather == Weather::Storm && self.scenario.has_group() {
            sleep(Duration::from_millis(LONGEST_DELAY)).await;
        }
        // A producer that was dropped goes on in the background, and may yet find the mirror.
        if self.former_cluster.is_some() {
            sleep(self.scenario.timing.delivery).await;
        }
        // Records that nobody acknowledges may still be on their way.
        sleep(Duration::from_millis(self.scenario.latency * 10)).await;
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
        let writers = self.former.iter().filter(|process| !process.is_member());
        writers.into_iter().all(|process| !self.cluster.has_open_transaction(&process.name))
            && (self.scenario.promise.is_none()
                || [INPUT, RETRY].iter().all(|topic| truth::is_committed(&self.cluster, topic)))
            && self.scenario.share_group.is_none_or(|it| truth::is_worked_off(&self.cluster, it))
    }

    /// Once every client is dropped, nothing of them may be left.
    async fn measure(&self, idle_tasks: usize) {
        let seconds = self.history.elapsed().as_secs();
        // A mirror has a task for its timers, like the first cluster.
        let idle_tasks = idle_tasks + usize::from(self.former_cluster.is_some());
        let tasks = || Handle::current().metrics().num_alive_tasks().saturating_sub(idle_tasks);
        let is_open = || self.names().any(|name| self.cluster.has_open_transaction(name));
        let deadline = Instant::now() + RECOVERY;
        while (tasks() > 0 || is_open()) && Instant::now() < deadline {
            sleep(Duration::from_secs(1)).await;
        }
        let mut rates: BTreeMap<_, u64> = BTreeMap::new();
        for request in self.clusters().flat_map(MockCluster::all_requests) {
            *rates.entry(request.client_id().to_owned()).or_default() += 1;
        }
        let dials = self.former.iter().map(|process| process.host.dials()).max();
        // An attempt to connect may dial each of a name's addresses.
        let dials = dials.map(|dials| dials / (1 + self.scenario.decoys.len() as u64));
        for (what, value, limit) in [
            ("tasks left", tasks() as u64, 0),
            ("connections left", self.clusters().map(|it| it.connection_count() as u64).sum(), 0),
            ("requests of one client", rates.into_values().max().unwrap_or(0), seconds * MAX_RATE),
            ("dials of one client", dials.unwrap_or(0), seconds * MAX_RATE / 4),
        ] {
            self.history.record(Event::Measured { what, value, limit });
        }
    }

    pub(crate) fn add(&mut self, job: Job) {
        let kind = if job.is_member() { "member" } else { "client" };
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
        let host = Host::new(&self.network, self.rng.fork(), self.scenario.latency);
        let app = App {
            name: name.clone(),
            history: self.history.clone(),
            timing: self.scenario.timing,
            rng: self.rng.fork(),
            stop: Signal::default(),
            healed: self.healed.clone(),
            reckless: self.scenario.weather == Weather::Storm,
            resubscribes: self.scenario.has_churn(),
        };
        let (stop, delay, mut seeds) = (app.stop.clone(), self.up_to(400), self.rng.fork());
        let brokers = self.brokers().map(|id| format!("{}:{PORT}", network::name(BOOTSTRAP, id)));
        let brokers = brokers.collect::<Vec<_>>().join(",");
        let properties = self.scenario.properties(&name, job);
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

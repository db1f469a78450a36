//! A group of two handler consumers that reads the load.

use std::sync::{Arc, Mutex};

use integration::{Cutter, Kafka};
use milena::Client;
use milena::worker::{Batch, Builder, Handler, HandlerResult, Summary};
use proof::apps::Signal;
use proof::history::{Event, Recorder};
use proof::tally::Tally;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{KEYS, Size, TOPIC, client};
use crate::stage::{RECOVERY, TIMING};

/// Small, so that a backlog fills it and does not look like a leak.
const BUFFER_BYTES: usize = 8 << 20;

pub(super) type SharedTally = Arc<Mutex<Tally>>;

/// The kinds of handler consumer. Between them they use each way to rebalance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Batched,
    Throttled,
    KeyOrdered,
}

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Batched, Self::Throttled, Self::KeyOrdered];

    fn group(self) -> &'static str {
        match self {
            Self::Batched => "load-batched",
            Self::Throttled => "load-throttled",
            Self::KeyOrdered => "load-key-ordered",
        }
    }
}

pub(super) struct Group {
    job: Job,
    members: [Member; 2],
}

struct Member {
    cutter: Cutter,
    stop: Signal,
    task: JoinHandle<()>,
}

/// What each member does.
#[derive(Clone)]
struct Job {
    kind: Kind,
    kafka: Kafka,
    history: Recorder,
    tally: SharedTally,
}

impl Group {
    pub(super) fn start(kind: Kind, kafka: &Kafka, history: &Recorder, size: Size) -> Self {
        let keys = if kind == Kind::KeyOrdered { KEYS } else { 1 };
        let tally = Arc::new(Mutex::new(Tally::new(size.partitions, keys)));
        let job = Job { kind, kafka: kafka.clone(), history: history.clone(), tally };
        Self { members: [job.start(), job.start()], job }
    }

    pub(super) fn tally(&self) -> SharedTally {
        self.job.tally.clone()
    }

    pub(super) fn cutters(&self) -> impl Iterator<Item = &Cutter> {
        self.members.iter().map(|member| &member.cutter)
    }

    pub(super) async fn restart_a_member(&mut self) {
        let member = &mut self.members[fastrand::usize(..2)];
        member.stop(&self.job).await;
        *member = self.job.start();
    }

    /// Gives the lowest commit, which is 0 if a partition has none.
    pub(super) async fn check_commits(&self, client: &Client, size: Size) -> i64 {
        let admin = client.admin();
        let commits = admin.list_group_offsets(self.job.kind.group()).await.unwrap_or_default();
        let mut offsets = vec![0; size.partitions as usize];
        let mut tally = self.job.tally.lock().unwrap();
        for (partition, commit) in commits {
            tally.committed(partition.partition(), commit.offset());
            offsets[partition.partition() as usize] = commit.offset();
        }
        offsets.into_iter().min().unwrap_or(0)
    }

    /// Gives what went wrong, if `count` records were written to each partition.
    pub(super) async fn stop(&mut self, count: i64) -> Vec<String> {
        for member in &mut self.members {
            member.stop(&self.job).await;
        }
        let (group, mut tally) = (self.job.kind.group(), self.job.tally.lock().unwrap());
        println!("{group}: {} records were handled again after a fault", tally.repeats());
        tally.finish(count).iter().map(|violation| format!("{group}: {violation}")).collect()
    }
}

impl Member {
    async fn stop(&mut self, job: &Job) {
        self.stop.raise();
        if timeout(RECOVERY, &mut self.task).await.is_err() {
            job.history.record(Event::Stuck(job.kind.group().to_owned()));
            self.task.abort();
        }
    }
}

impl Job {
    /// The member starts again after an error, which the checker allows only after a severe fault.
    fn start(&self) -> Member {
        let (cutter, stop) = (Cutter::new(), Signal::default());
        let (job, connector, stopped) = (self.clone(), cutter.clone(), stop.clone());
        let task = tokio::spawn(async move {
            let group = job.kind.group();
            while let Err(error) = job.run(&client(&job.kafka, &connector, group), &stopped).await {
                job.history.record(Event::Failed(format!("{group}: {error:?}")));
                sleep(TIMING.pause).await;
            }
        });
        Member { cutter, stop, task }
    }

    async fn run(&self, client: &Client, stop: &Signal) -> milena::Result<Summary> {
        let (group, handler) = (self.kind.group(), Count(self.tally.clone()));
        match self.kind {
            Kind::Batched => {
                configure(client.batch_consumer(group), stop).run_handler(handler).await
            }
            Kind::Throttled => {
                configure(client.throttled_consumer(group), stop).run_handler(handler).await
            }
            Kind::KeyOrdered => {
                let builder = client.key_ordered_consumer(group).set("group.protocol", "consumer");
                configure(builder, stop).run_handler(handler).await
            }
        }
    }
}

fn configure<M>(builder: Builder<M>, stop: &Signal) -> Builder<M> {
    (builder.topics([TOPIC]).batch_size(500).shutdown_on(stop.clone().raised()))
        .consumer(|consumer| consumer.buffer_bytes(BUFFER_BYTES))
}

#[derive(Clone)]
struct Count(SharedTally);

impl Handler for Count {
    async fn handle(&mut self, batch: Batch) -> HandlerResult {
        let mut tally = self.0.lock().unwrap();
        for record in &batch {
            tally.handled(record.partition(), record.offset(), record.value().unwrap_or_default());
        }
        Ok(())
    }
}

//! The runs of one workload: interleaved, and each verified.

use std::thread;

use anyhow::{Result, ensure};
use bench_harness::{Corpus, Report, Scenario, TRANSACTION_RECORDS, Tally};

use super::catalog::{Server, Workload};
use super::contender::{Contender, Variant};
use super::job::{self, USUAL_HEARTBEAT_MS};
use super::programs::{Program, Runner};
use super::results::{self, Figures, Run};
use super::servers::{self, Contents, Servers, Topic};

/// The unmeasured runs that bring the Java client to its full speed. A share consumer spends its
/// time in code that runs once for each small fetch, which the JVM takes longer to compile.
const USUAL_JAVA_WARM_UPS: usize = 2;
const SHARE_JAVA_WARM_UPS: usize = 5;
/// A topic with more partitions takes too long to create for every run.
const FEW_PARTITIONS: u32 = 100;

pub(super) struct Trial<'a> {
    servers: &'a Servers,
    runner: &'a Runner,
    /// `KEY=VALUE` for every measured client.
    properties: &'a [String],
    corpus: String,
    measured: Task,
    warming: Task,
    /// The topic of all the runs, unless each gets a new one.
    topic: Option<Topic>,
    /// What is in it, if the runs only read.
    contents: Option<Contents>,
}

/// A workload, and what its records add up to.
struct Task {
    workload: Workload,
    expected: Tally,
}

impl Task {
    fn new(workload: Workload, corpus: &str) -> Result<Self> {
        let records = workload.records;
        let checksum =
            servers::floor(["checksum", corpus, &records.to_string()])?.trim().parse()?;
        Ok(Self { workload, expected: Tally { records, checksum } })
    }
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        servers: &'a Servers,
        runner: &'a Runner,
        workload: Workload,
        properties: &'a [String],
    ) -> Result<Self> {
        let path = super::home().join(format!("corpus-{}", workload.value_bytes));
        Corpus::generate(workload.value_bytes).save(&path)?;
        let corpus = path.display().to_string();
        let measured = Task::new(workload, &corpus)?;
        let warming = Task::new(workload.warm_up(), &corpus)?;
        let (topic, contents) = (None, None);
        let mut trial =
            Self { servers, runner, properties, corpus, measured, warming, topic, contents };

        if let Some(writer) = writer(&workload) {
            let topic = trial.new_topic()?;
            let filling = Task { workload: workload.filling(), ..trial.measured };
            let job = trial.job(&filling.workload, &topic, &servers::unique_name());
            trial.contents = Some(trial.write(writer.into(), &filling, &job, &topic)?.1);
            trial.topic = Some(topic);
        } else if workload.partitions > FEW_PARTITIONS {
            trial.topic = Some(trial.new_topic()?);
        }
        Ok(trial)
    }

    /// Each round starts with a different contender. One that fails takes no further part.
    pub(super) fn run(&self, contenders: &[Contender]) -> Vec<Result<Figures>> {
        let workload = &self.measured.workload;
        let mut outcomes: Vec<_> = contenders.iter().map(|&each| self.warm_up(each)).collect();
        for round in 0..workload.rounds {
            let mut turns: Vec<_> = contenders.iter().zip(&mut outcomes).collect();
            turns.rotate_left(round % contenders.len());
            if workload.scenario == Scenario::Idle {
                // Idle clients do not disturb one another, so they may all wait together.
                thread::scope(|scope| {
                    for (&contender, outcome) in turns {
                        scope.spawn(move || self.take_turn(contender, outcome));
                    }
                });
            } else {
                turns.into_iter().for_each(|(&each, outcome)| self.take_turn(each, outcome));
            }
        }
        outcomes
    }

    fn take_turn(&self, contender: Contender, outcome: &mut Result<Figures>) {
        if let Ok(figures) = outcome {
            match self.measure(contender, &self.measured, false) {
                Ok(run) => results::add(figures, &self.measured.workload, &run),
                Err(error) => *outcome = Err(error),
            }
        }
    }

    /// Runs that are not timed. They warm the JVMs of the broker and of the Java client, and count
    /// milena's allocations.
    fn warm_up(&self, contender: Contender) -> Result<Figures> {
        let (workload, mut figures) = (&self.measured.workload, Figures::new());
        match contender.program {
            _ if workload.scenario == Scenario::Idle || contender.variant.is_some() => {}
            Program::Milena => {
                // A proxy's first run is slow too, and must be nobody's measured one.
                let task = if workload.is_remote() { &self.measured } else { &self.warming };
                let whole = self.measure(contender, task, true)?;
                if workload.is_flat_out() {
                    results::add_allocations(&mut figures, &whole, &self.start_up()?);
                }
            }
            Program::Java => {
                let is_share = workload.scenario == Scenario::ShareGroup;
                for _ in 0..if is_share { SHARE_JAVA_WARM_UPS } else { USUAL_JAVA_WARM_UPS } {
                    self.measure(contender, &self.warming, false)?;
                }
            }
            _ => {}
        }
        Ok(figures)
    }

    /// A quarter of a run, whose allocations stand for those of starting up.
    fn start_up(&self) -> Result<Report> {
        let (whole, mut own_topic) = (self.measured.workload, None);
        let quarter = Workload { records: whole.records / 4, ..whole };
        let mut job = self.job(&quarter, self.topic(&mut own_topic)?, &self.new_group()?);
        job.push("--count-allocations".to_owned());
        self.runner.run(Program::Milena.into(), &job)
    }

    fn topic<'t>(&'t self, own: &'t mut Option<Topic>) -> Result<&'t Topic> {
        match &self.topic {
            Some(topic) => Ok(topic),
            None => Ok(own.insert(self.new_topic()?)),
        }
    }

    fn measure(&self, contender: Contender, task: &Task, counts_allocations: bool) -> Result<Run> {
        use Scenario::{Awaited, Produce, Shared, Transactions};

        let mut own_topic = None;
        let topic = self.topic(&mut own_topic)?;
        let (scenario, group) = (task.workload.scenario, self.new_group()?);
        let mut job = self.job(&task.workload, topic, &group);
        job.extend(contender.variant.map(Variant::argument));
        job.extend(self.properties.iter().flat_map(|each| ["-X".to_owned(), each.clone()]));
        job.extend(counts_allocations.then(|| "--count-allocations".to_owned()));

        if matches!(scenario, Produce | Shared | Awaited | Transactions) {
            let (report, contents) = self.write(contender, task, &job, topic)?;
            return Run::new(report, Some(&contents));
        }
        let report = self.runner.run(contender, &job)?;
        let (read, expected) = (report.tally, task.expected);
        ensure!(read == expected, "it read {read:?}, and not {expected:?}");
        if scenario == Scenario::ShareGroup {
            let lag = servers::floor(["lag", &self.servers.plain(Server::Kafka), &group])?;
            ensure!(lag.trim() == "0", "it left {} records unacknowledged", lag.trim());
        }
        Run::new(report, self.contents.as_ref())
    }

    /// Runs a producer, and has the floor read back what it wrote.
    fn write(
        &self,
        contender: Contender,
        &Task { ref workload, expected }: &Task,
        job: &[String],
        topic: &Topic,
    ) -> Result<(Report, Contents)> {
        let ends = topic.ends()?;
        let report = self.runner.run(contender, job)?;
        let contents = topic.read_from(&ends)?;
        let acknowledged = report.tally.records;
        ensure!(acknowledged == expected.records, "{acknowledged} records were acknowledged");
        let stored =
            Tally { records: contents.get("records")?, checksum: contents.get("checksum")? };
        ensure!(stored == expected, "it stored {stored:?}, and not {expected:?}");
        // A client may leave alone a batch that is too small to shrink.
        let (codec, enough) = (workload.compression, stored.records * 99 / 100);
        let has_codec = workload.keeps_defaults || contents.get(codec)? >= enough;
        ensure!(has_codec, "its codec was not {codec}");
        if workload.scenario == Scenario::Transactions {
            // The keys of each reach every partition. The last one's markers may come after the
            // floor has looked for the ends.
            let committed = contents.get("markers")? / u64::from(workload.partitions);
            let wanted = stored.records / TRANSACTION_RECORDS as u64;
            ensure!(committed + 1 >= wanted, "it committed {committed} transactions of {wanted}");
        }
        Ok((report, contents))
    }

    fn job(&self, workload: &Workload, topic: &Topic, group: &str) -> Vec<String> {
        let job = job::arguments(workload, &self.corpus, &topic.name, group);
        [job, self.servers.arguments(workload.server)].concat()
    }

    /// Names a group, and gives it any setting that its members cannot choose.
    fn new_group(&self) -> Result<String> {
        let group = servers::unique_name();
        let (key, value) = match self.measured.workload.scenario {
            Scenario::Idle => ("consumer.heartbeat.interval.ms", USUAL_HEARTBEAT_MS.to_string()),
            Scenario::ShareGroup => ("share.auto.offset.reset", "earliest".to_owned()),
            _ => return Ok(group),
        };
        servers::floor(["configure", &self.servers.plain(Server::Kafka), &group, key, &value])?;
        Ok(group)
    }

    fn new_topic(&self) -> Result<Topic> {
        let workload = &self.measured.workload;
        Topic::create(self.servers.plain(workload.server), workload.partitions)
    }
}

/// Who fills the topic, if the workload only reads. It is never milena.
pub(super) fn writer(workload: &Workload) -> Option<Program> {
    let writer = if workload.compression == "none" { Program::Floor } else { Program::Rdkafka };
    matches!(workload.scenario, Scenario::Consume | Scenario::Stream | Scenario::ShareGroup)
        .then_some(writer)
}

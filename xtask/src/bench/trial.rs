//! The runs of one workload: interleaved, and each verified.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use bench_harness::{Corpus, Report, Scenario, Tally};

use super::catalog::{Server, Workload};
use super::programs::{Program, Runner, value_name};
use super::results::{self, Figures, Run};
use super::servers::{self, Contents, Servers, Topic};

/// The heartbeat of every client's defaults, and the one that brings news of a rebalance quickly.
const USUAL_HEARTBEAT_MS: &str = "3000";
const QUICK_HEARTBEAT_MS: &str = "100";
/// Most clients' default, and franz-go's, which suits an idle client best.
const USUAL_FETCH_WAIT_MS: &str = "500";
const IDLE_FETCH_WAIT_MS: &str = "5000";
/// A share consumer that fetches ahead has a fetch waiting at the end of the topic, and its last
/// acknowledgements queue behind that. This is the shortest wait that franz-go allows.
const SHARE_FETCH_WAIT_MS: &str = "10";
/// The unmeasured runs that bring the Java client to its full speed. A share consumer spends its
/// time in code that runs once for each small fetch, which the JVM takes longer to compile.
const USUAL_JAVA_WARM_UPS: usize = 2;
const SHARE_JAVA_WARM_UPS: usize = 5;
/// A topic with more partitions takes too long to create for every run.
const FEW_PARTITIONS: u32 = 100;

pub(super) struct Trial<'a> {
    servers: &'a Servers,
    runner: &'a Runner,
    workload: &'a Workload,
    /// `KEY=VALUE` for every measured client.
    properties: &'a [String],
    corpus: String,
    expected: Tally,
    /// The topic of all the runs, unless each gets a new one.
    topic: Option<Topic>,
    /// What is in it, if the runs only read.
    contents: Option<Contents>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        servers: &'a Servers,
        runner: &'a Runner,
        workload: &'a Workload,
        properties: &'a [String],
    ) -> Result<Self> {
        let path = super::home().join(format!("corpus-{}", workload.value_bytes));
        Corpus::generate(workload.value_bytes).save(&path)?;
        let (corpus, records) = (path.display().to_string(), workload.records);
        let checksum =
            servers::floor(["checksum", &corpus, &records.to_string()])?.trim().parse()?;
        let expected = Tally { records, checksum };
        let (topic, contents) = (None, None);
        let mut trial =
            Self { servers, runner, workload, properties, corpus, expected, topic, contents };

        if let Some(writer) = writer(workload) {
            let topic = trial.new_topic()?;
            let mut job = trial.job(Scenario::Produce, records, &topic, &servers::unique_name());
            job.extend(["--brokers".into(), servers.plain(workload.server)]);
            trial.contents = Some(trial.write(writer, &job, &topic)?.1);
            trial.topic = Some(topic);
        } else if workload.partitions > FEW_PARTITIONS {
            trial.topic = Some(trial.new_topic()?);
        }
        Ok(trial)
    }

    /// Each round starts with a different program. One that fails takes no further part.
    pub(super) fn run(&self, programs: &[Program], rounds: usize) -> Vec<Result<Figures>> {
        if self.workload.scenario == Scenario::Idle {
            // Idle clients do not disturb one another, so they may all wait together.
            return thread::scope(|scope| {
                let alone = |&program| scope.spawn(move || self.interleave(&[program], rounds));
                let threads: Vec<_> = programs.iter().map(alone).collect();
                let panicked = |_| vec![Err(anyhow!("its thread panicked"))];
                threads.into_iter().flat_map(|each| each.join().unwrap_or_else(panicked)).collect()
            });
        }
        self.interleave(programs, rounds)
    }

    fn interleave(&self, programs: &[Program], rounds: usize) -> Vec<Result<Figures>> {
        let mut outcomes: Vec<_> = programs.iter().map(|&program| self.warm_up(program)).collect();
        for round in 0..rounds {
            for turn in 0..programs.len() {
                let index = (round + turn) % programs.len();
                if let Ok(figures) = &mut outcomes[index] {
                    match self.measure(programs[index], false) {
                        Ok(run) => results::add(figures, self.workload, &run),
                        Err(error) => outcomes[index] = Err(error),
                    }
                }
            }
        }
        outcomes
    }

    /// Runs that are not timed. They warm the JVMs of the broker and of the Java client, and count
    /// milena's allocations.
    fn warm_up(&self, program: Program) -> Result<Figures> {
        let mut figures = Figures::new();
        match program {
            _ if self.workload.scenario == Scenario::Idle => {}
            Program::Milena => {
                let whole = self.measure(program, true)?;
                if self.workload.is_flat_out() {
                    results::add_allocations(&mut figures, &whole, &self.start_up()?);
                }
            }
            Program::Java => {
                let is_share = self.workload.scenario == Scenario::ShareGroup;
                let runs = if is_share { SHARE_JAVA_WARM_UPS } else { USUAL_JAVA_WARM_UPS };
                (0..runs).try_for_each(|_| self.measure(program, false).map(drop))?;
            }
            _ => {}
        }
        Ok(figures)
    }

    /// A quarter of a run, whose allocations stand for those of starting up.
    fn start_up(&self) -> Result<Report> {
        let mut own_topic = None;
        let (topic, records) = (self.topic(&mut own_topic)?, self.workload.records / 4);
        let mut job = self.job(self.workload.scenario, records, topic, &self.new_group()?);
        job.extend(self.servers.arguments(self.workload.server));
        job.push("--count-allocations".to_owned());
        self.runner.run(Program::Milena, &job)
    }

    fn topic<'t>(&'t self, own: &'t mut Option<Topic>) -> Result<&'t Topic> {
        match &self.topic {
            Some(topic) => Ok(topic),
            None => Ok(own.insert(self.new_topic()?)),
        }
    }

    fn measure(&self, program: Program, counts_allocations: bool) -> Result<Run> {
        let mut own_topic = None;
        let topic = self.topic(&mut own_topic)?;
        let (scenario, group) = (self.workload.scenario, self.new_group()?);
        let mut job = self.job(scenario, self.workload.records, topic, &group);
        job.extend(self.servers.arguments(self.workload.server));
        job.extend(self.properties.iter().flat_map(|each| ["-X".to_owned(), each.clone()]));
        job.extend(counts_allocations.then(|| "--count-allocations".to_owned()));

        if matches!(scenario, Scenario::Produce | Scenario::Shared | Scenario::Awaited) {
            let (report, contents) = self.write(program, &job, topic)?;
            return Run::new(report, Some(&contents));
        }
        let report = self.runner.run(program, &job)?;
        let (read, expected) = (report.tally, self.expected);
        ensure!(read == expected, "it read {read:?}, and not {expected:?}");
        if scenario == Scenario::ShareGroup {
            let lag = servers::floor(["lag", &self.servers.plain(Server::Kafka), &group])?;
            ensure!(lag.trim() == "0", "it left {} records unacknowledged", lag.trim());
        }
        Run::new(report, self.contents.as_ref())
    }

    /// Runs a producer, and has the floor read back what it wrote.
    fn write(&self, program: Program, job: &[String], topic: &Topic) -> Result<(Report, Contents)> {
        let ends = topic.ends()?;
        let report = self.runner.run(program, job)?;
        let (contents, expected) = (topic.read_from(&ends)?, self.expected);
        let acknowledged = report.tally.records;
        ensure!(acknowledged == expected.records, "{acknowledged} records were acknowledged");
        let stored =
            Tally { records: contents.get("records")?, checksum: contents.get("checksum")? };
        ensure!(stored == expected, "it stored {stored:?}, and not {expected:?}");
        // A client may leave alone a batch that is too small to shrink.
        let (codec, enough) = (self.workload.compression, stored.records * 99 / 100);
        ensure!(contents.get(codec)? >= enough, "its codec was not {codec}");
        Ok((report, contents))
    }

    fn job(&self, scenario: Scenario, records: u64, topic: &Topic, group: &str) -> Vec<String> {
        let workload = self.workload;
        let is_rebalance = scenario == Scenario::Rebalance;
        let heartbeat = if is_rebalance { QUICK_HEARTBEAT_MS } else { USUAL_HEARTBEAT_MS };
        let fetch_wait = match scenario {
            Scenario::Idle => IDLE_FETCH_WAIT_MS,
            Scenario::ShareGroup => SHARE_FETCH_WAIT_MS,
            _ => USUAL_FETCH_WAIT_MS,
        };
        let options: [(_, &dyn ToString); _] = [
            ("--topic", &topic.name),
            ("--group", &group),
            ("--records", &records),
            ("--corpus", &self.corpus),
            ("--compression", &workload.compression),
            ("--batch-bytes", &workload.batch_bytes),
            ("--linger-ms", &workload.linger_ms),
            ("--heartbeat-ms", &heartbeat),
            ("--fetch-wait-ms", &fetch_wait),
        ];
        let options =
            options.iter().flat_map(|(name, value)| [name.to_string(), value.to_string()]);
        [value_name(&scenario)].into_iter().chain(options).collect()
    }

    /// Names a group, and gives it any setting that its members cannot choose.
    fn new_group(&self) -> Result<String> {
        let group = servers::unique_name();
        let (key, value) = match self.workload.scenario {
            Scenario::Idle => ("consumer.heartbeat.interval.ms", USUAL_HEARTBEAT_MS),
            Scenario::ShareGroup => ("share.auto.offset.reset", "earliest"),
            _ => return Ok(group),
        };
        servers::floor(["configure", &self.servers.plain(Server::Kafka), &group, key, value])?;
        Ok(group)
    }

    fn new_topic(&self) -> Result<Topic> {
        Topic::create(self.servers.plain(self.workload.server), self.workload.partitions)
    }
}

/// Who fills the topic, if the workload only reads. It is never milena.
pub(super) fn writer(workload: &Workload) -> Option<Program> {
    let writer = if workload.compression == "none" { Program::Floor } else { Program::Rdkafka };
    matches!(workload.scenario, Scenario::Consume | Scenario::Stream | Scenario::ShareGroup)
        .then_some(writer)
}
